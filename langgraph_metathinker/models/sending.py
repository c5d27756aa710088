"""Send one call. It makes one request, or several if the model has retries or fallbacks."""

import sys
from asyncio import CancelledError
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce
from json import JSONDecodeError
from threading import Event
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.exceptions import IncompleteStreamError, ModelAPIError
from langchain_core.messages import AIMessage, BaseMessage, UsageMetadata
from langchain_core.outputs import LLMResult
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config

from langgraph_metathinker.budget import NO_USAGE, Usage, add_usage
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.jobs import Job, OutOfTime
from langgraph_metathinker.models.loading import ChatModel
from langgraph_metathinker.models.providers import Provider, provider_of, providers_of
from langgraph_metathinker.models.replies import Reply, usage_of
from langgraph_metathinker.models.secrets import hide_keys, hide_keys_in
from langgraph_metathinker.models.streaming import StreamFilter, filtered, is_user_stream
from langgraph_metathinker.models.wrappers import rewrapped


class Request(BaseCallbackHandler):
    """One request to one model, watched as that model's first callback handler.

    Being first, it can hide keys and correct counts before a tracer reads them. It also ends a stream that
    nobody waits for, which is the only way to stop a thread.
    """

    run_inline = True

    def __init__(self, provider: Provider, prompt: Sequence[BaseMessage], abandoned: Event) -> None:
        self.message: AIMessage | None = None
        self.error: BaseException | None = None
        self.filters: list[StreamFilter] = []
        self._provider, self._prompt, self._abandoned = provider, prompt, abandoned
        self._streamed: list[str] = []
        self._counts: list[UsageMetadata] = []
        self._last_metadata: dict[str, Any] = {}
        self._is_empty = False

    def watching(self, config: RunnableConfig | None, new_filter: Callable[[], StreamFilter] | None) -> Any:
        """The config with this handler first, and with the user's streams filtered if that is asked for."""
        config = config or {}
        callbacks = config.get("callbacks") or ensure_config()["callbacks"]
        if not isinstance(callbacks, BaseCallbackManager):
            return {**config, "callbacks": [self, *(callbacks or ())]}
        stand_ins = {}
        for handler in callbacks.handlers:
            if new_filter and is_user_stream(handler):
                self.filters.append(new_filter())
                stand_ins[id(handler)] = filtered(handler, self.filters[-1])
        manager = callbacks.copy()
        for handlers in (manager.handlers, manager.inheritable_handlers):
            handlers[:] = [self, *(stand_ins.get(id(handler), handler) for handler in handlers)]
        return {**config, "callbacks": manager}

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Surrounds the model's call, which sets `message`. Any fault leaves here with a clear cause."""
        try:
            self._provider.check_prompt(self._prompt)
            try:
                yield
            except IncompleteStreamError:
                # Gemini ends the stream of a blocked prompt with no finish reason.
                blocked = AIMessage("", response_metadata=self._last_metadata)
                if not Reply.of(blocked).refusal:
                    raise
                self.message = blocked.model_copy(update={"usage_metadata": next(iter(self._counts), None)})
            except IndexError as error:
                if not self._is_empty:
                    raise
                raise ModelAPIError("The provider's reply is empty: it has no choices.") from error
            if not isinstance(self.message, AIMessage):
                returned, self.message = type(self.message).__name__, None
                raise TypeError(f"The model returned {returned}, not a message: pass a chat model.")
            self._provider.check_reply(self._prompt, self.message)
        except Exception as error:
            hide_keys(error, self._provider.model)  # not every runnable tells its callbacks
            if isinstance(error, JSONDecodeError):  # most often a base URL that serves a web page
                error.args = (f"The provider's reply is not valid JSON: {error}",)
            elif isinstance(error, IncompleteStreamError) and not any(self._streamed):
                error.args = (f"The provider's stream had no choices or no text. {error}",)
            self.error = error
            raise

    def usage(self, rung: Candidate, timed_out: bool) -> Usage:
        """A provider bills a request that it began to answer, and not one that it refused."""
        began = self._streamed or isinstance(self.error, IncompleteStreamError)
        if not (self.message or began or (timed_out and not self.error)):
            return {**NO_USAGE, "calls": 1}
        received = self.message or AIMessage("".join(self._streamed), usage_metadata=self._running_count())
        return usage_of(rung, received, self._prompt, self._provider.model)

    def on_chat_model_start(self, serialized: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        self._counts = []  # a chain may hold several models
        hide_keys_in(serialized, self._provider.model)  # LangChain shows a key among a model's headers

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        self._streamed.append(chunk.text if chunk else str(token))
        if message := getattr(chunk, "message", None):
            self._last_metadata = message.response_metadata
            if counts := getattr(message, "usage_metadata", None):
                self._counts.append(counts)
        self.on_stream_event()

    def on_stream_event(self, *args: Any, **kwargs: Any) -> None:
        if self._abandoned.is_set():
            raise CancelledError

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        generations = [generation for each in response.generations for generation in each]
        self._is_empty = not generations
        if generations and (counts := self._running_count()):
            generations[0].message.usage_metadata = counts  # type: ignore[attr-defined]

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        hide_keys(error, self._provider.model)
        for generations in kwargs["response"].generations if kwargs.get("response") else ():
            for generation in generations:
                hide_keys_in(generation.message.response_metadata, self._provider.model)

    def _running_count(self) -> UsageMetadata | None:
        """The last count, if chunks carry running totals, which LangChain would add up.

        Running totals repeat the prompt's tokens. Increments count them once.
        """
        totals = [counts for counts in self._counts if counts["input_tokens"]]
        return (
            totals[-1]
            if len(totals) > 1 and totals[0]["input_tokens"] <= totals[-1]["input_tokens"]
            else None
        )


class _NoCallsLeft(BaseException):
    """Not an Exception, which a retry or a fallback would catch."""


class RunningCall:
    """A call on its way. No request starts once its job is abandoned.

    Args:
        model: The model, with its cap set.
        prompt: The messages to send.
        take_spare_call: Asks the budget for one more call. Each request after the first needs one.
        new_filter: Makes a filter for each stream to the user, if the reply is streamed.
    """

    def __init__(
        self,
        model: ChatModel,
        prompt: Sequence[BaseMessage],
        take_spare_call: Callable[[], bool],
        new_filter: Callable[[], StreamFilter] | None,
    ) -> None:
        self._model, self._prompt, self._take_spare_call = model, prompt, take_spare_call
        self.new_filter = new_filter
        self._requests: list[Request] = []
        self._abandoned = Event()

    def job(self, config: RunnableConfig, seconds: float) -> Job:
        model: ChatModel = rewrapped(self._model, lambda inner, bound: _Watched(inner, bound, self))

        def run() -> AIMessage:
            with self._limits(seconds):
                return model.invoke(self._prompt, config)

        async def arun() -> AIMessage:
            with self._limits(seconds):
                return await model.ainvoke(self._prompt, config)

        return Job(run, arun, self._abandoned.set)

    def usage(self, rung: Candidate, outcome: AIMessage | Exception) -> Usage:
        """What all of its requests cost. A call that ran out of time before it started counts as one."""
        requests = self._requests or [Request(providers_of(self._model)[0], self._prompt, self._abandoned)]
        return reduce(add_usage, [each.usage(rung, isinstance(outcome, OutOfTime)) for each in requests])

    def streamed_only(self, text: str) -> bool:
        """Whether every stream to the user got this text from the last request, and nothing else."""
        return all(each.text.sent == text for each in self._requests[-1].filters)

    def new_request(self, provider: Provider) -> Request:
        if self._abandoned.is_set():
            raise CancelledError
        if self._requests and not self._take_spare_call():
            raise _NoCallsLeft
        self._requests.append(Request(provider, self._prompt, self._abandoned))
        return self._requests[-1]

    @contextmanager
    def _limits(self, seconds: float) -> Iterator[None]:
        try:
            with _rate_limit_waits_within(seconds):
                yield
        except _NoCallsLeft as stop:
            raise self._requests[-1].error or stop from None


class _Watched(Runnable[Any, Any]):
    """Sits inside the wrappers, where it sees every request and they can no longer reorder the callbacks."""

    def __init__(self, model: ChatModel, bound: Mapping[str, Any], call: RunningCall) -> None:
        self.model, self.bound, self.call, self.name = model, bound, call, type(model).__name__

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        request = self.call.new_request(provider_of(self.model, self.bound))
        with request.sending():
            watched = request.watching(config, self.call.new_filter)
            request.message = self.model.invoke(input, watched, **{**self.bound, **kwargs})
        return request.message

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        request = self.call.new_request(provider_of(self.model, self.bound))
        with request.sending():
            watched = request.watching(config, self.call.new_filter)
            request.message = await self.model.ainvoke(input, watched, **{**self.bound, **kwargs})
        return request.message


def _rate_limit_waits_within(seconds: float) -> AbstractContextManager[None]:
    """Keeps OpenAI's SDK from sleeping past the deadline and then sending again. Older ones cannot."""
    budget = getattr(sys.modules.get("openai.lib"), "rate_limit_retry_budget", None)
    return budget(max(seconds, 0)) if budget else nullcontext()
