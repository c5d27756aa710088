"""One try of one chat model. A call has several if the model has retries or fallbacks."""

import sys
from asyncio import CancelledError
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce
from json import JSONDecodeError
from threading import Event
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config

from langgraph_metathinker.budget import NO_USAGE, Usage, add_usage
from langgraph_metathinker.candidates import Rung
from langgraph_metathinker.jobs import Job, OutOfTime
from langgraph_metathinker.llm.replies import usage_of
from langgraph_metathinker.llm.secrets import hide_keys, hide_keys_in
from langgraph_metathinker.llm.wrappers import innermost, with_innermost
from langgraph_metathinker.models import ChatModel


class Request(BaseCallbackHandler):
    """As the model's first callback handler, it hides keys before a tracer reads them.

    It also ends a stream that nobody waits for, which is the only way to stop a thread.
    """

    run_inline = True

    def __init__(self, model: Any, abandoned: Event) -> None:
        self.error: BaseException | None = None
        self._model, self._abandoned = model, abandoned
        self._from_ollama = False
        self._streamed: list[str] = []

    def first_in(self, config: RunnableConfig | None) -> RunnableConfig:
        config = config or {}
        callbacks = config.get("callbacks") or ensure_config()["callbacks"]
        if not isinstance(callbacks, BaseCallbackManager):
            return {**config, "callbacks": [self, *(callbacks or ())]}
        manager = callbacks.copy()
        manager.handlers.insert(0, self)
        manager.inheritable_handlers.insert(0, self)
        return {**config, "callbacks": manager}

    def whole(self, message: Any) -> AIMessage:
        if not isinstance(message, AIMessage):
            raise TypeError(f"The model returned {type(message).__name__}, not a message: pass a chat model.")
        # `require_finish_signal` does not know Ollama's name for a finish reason.
        must_finish = self._from_ollama and getattr(self._model, "require_finish_signal", None) is not False
        if must_finish and not message.response_metadata.get("done_reason"):
            raise IncompleteStreamError(raw_message=message)
        return message

    def cost(self, rung: Rung, prompt: Sequence[BaseMessage], outcome: AIMessage | Exception) -> Usage:
        """A provider bills a try that it began to answer, and not one that it refused."""
        ending = self.error or outcome
        if isinstance(ending, AIMessage):
            return usage_of(rung, ending, prompt, self._model)
        if self._streamed or isinstance(ending, OutOfTime | IncompleteStreamError):
            received = getattr(ending, "raw_message", None) or AIMessage("".join(self._streamed))
            return usage_of(rung, received, prompt, self._model)
        return {**NO_USAGE, "calls": 1}

    def on_chat_model_start(self, serialized: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        self._from_ollama = (kwargs.get("metadata") or {}).get("ls_provider") == "ollama"
        hide_keys_in(serialized, self._model)  # LangChain shows a key that is among a model's headers

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        self._streamed.append(chunk.text if chunk else str(token))
        self.on_stream_event()

    def on_stream_event(self, *args: Any, **kwargs: Any) -> None:
        if self._abandoned.is_set():
            raise CancelledError

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        hide_keys(error, self._model)
        for generations in kwargs["response"].generations if kwargs.get("response") else ():
            for generation in generations:
                hide_keys_in(generation.message.response_metadata, self._model)


class _NoCallsLeft(BaseException):
    """Not an Exception, which a retry or a fallback would catch."""


class RunningCall:
    """Each try after the first takes a spare call from the budget. None starts once the job is abandoned."""

    def __init__(
        self, model: ChatModel, messages: Sequence[BaseMessage], take_spare_call: Callable[[], bool]
    ) -> None:
        self._model, self._messages, self._take_spare_call = model, messages, take_spare_call
        self._requests: list[Request] = []
        self._abandoned = Event()

    def job(self, config: RunnableConfig, seconds: float) -> Job:
        model: ChatModel = with_innermost(self._model, lambda inner: _Watched(inner, self))

        def run() -> AIMessage:
            with self._limits(seconds):
                return model.invoke(self._messages, config)

        async def arun() -> AIMessage:
            with self._limits(seconds):
                return await model.ainvoke(self._messages, config)

        return Job(run, arun, self._abandoned.set)

    def cost(self, rung: Rung, outcome: AIMessage | Exception) -> Usage:
        requests = self._requests or [Request(innermost(self._model)[0], self._abandoned)]
        return reduce(add_usage, [each.cost(rung, self._messages, outcome) for each in requests])

    @contextmanager
    def new_request(self, model: ChatModel) -> Iterator[Request]:
        if self._abandoned.is_set():
            raise CancelledError
        if self._requests and not self._take_spare_call():
            raise _NoCallsLeft
        self._requests.append(this := Request(model, self._abandoned))
        try:
            yield this
        except Exception as error:
            hide_keys(error, model)  # not every runnable tells its callbacks
            if isinstance(error, JSONDecodeError):  # most often a base URL that serves a web page
                error.args = (f"The provider's reply is not valid JSON: {error}",)
            this.error = error
            raise

    @contextmanager
    def _limits(self, seconds: float) -> Iterator[None]:
        try:
            with _rate_limit_waits_within(seconds):
                yield
        except _NoCallsLeft as stop:
            raise self._requests[-1].error or stop from None


class _Watched(Runnable[Any, AIMessage]):
    """Sits inside the wrappers, where it sees every try and they can no longer reorder the callbacks."""

    def __init__(self, model: ChatModel, running_call: RunningCall) -> None:
        self.model, self.running_call, self.name = model, running_call, type(model).__name__

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        with self.running_call.new_request(self.model) as this:
            return this.whole(self.model.invoke(input, this.first_in(config), **kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        with self.running_call.new_request(self.model) as this:
            return this.whole(await self.model.ainvoke(input, this.first_in(config), **kwargs))


def _rate_limit_waits_within(seconds: float) -> AbstractContextManager[None]:
    """Keeps OpenAI's SDK from sleeping past the deadline and then sending again. Older ones cannot."""
    budget = getattr(sys.modules.get("openai.lib"), "rate_limit_retry_budget", None)
    return budget(max(seconds, 0)) if budget else nullcontext()
