"""One try of one chat model. A call has several if the model has retries or fallbacks."""

from asyncio import CancelledError
from collections.abc import Sequence
from threading import Event
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig, ensure_config

from langgraph_metathinker.budget import NO_USAGE, Usage
from langgraph_metathinker.calls.replies import usage_of
from langgraph_metathinker.calls.secrets import hide_keys, hide_keys_in
from langgraph_metathinker.jobs import OutOfTime


class Try(BaseCallbackHandler):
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

    def cost(self, prompt: Sequence[BaseMessage], outcome: AIMessage | Exception) -> Usage:
        """A provider bills a try that it began to answer, and not one that it refused."""
        ending = self.error or outcome
        if isinstance(ending, AIMessage):
            return usage_of(prompt, ending)
        if self._streamed or isinstance(ending, OutOfTime | IncompleteStreamError):
            return usage_of(
                prompt, getattr(ending, "raw_message", None) or AIMessage("".join(self._streamed))
            )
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
