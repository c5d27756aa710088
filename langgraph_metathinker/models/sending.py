"""Send one call. It is one exchange with a provider, or several if the model has retries or fallbacks."""

import sys
from asyncio import CancelledError
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import reduce
from json import JSONDecodeError
from threading import Event
from typing import Any, cast

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.exceptions import IncompleteStreamError, ModelAPIError
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    UsageMetadata,
    message_chunk_to_message,
)
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import LLMResult
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config

from langgraph_metathinker.budget import NO_USAGE, Usage, add_usage
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.jobs import Job, OutOfTime
from langgraph_metathinker.models.binding import cut_off_reply
from langgraph_metathinker.models.faults import hide_keys, hide_keys_in
from langgraph_metathinker.models.loading import ChatModel
from langgraph_metathinker.models.providers import Provider, provider_of, providers_of
from langgraph_metathinker.models.providers.openai import OpenAI
from langgraph_metathinker.models.relay import RELAYED, OnChunk
from langgraph_metathinker.models.replies import Reply, usage_of
from langgraph_metathinker.models.wrappers import rewrapped, with_arguments

# The metadata that LangChain needs to read a provider's content blocks.
_ORIGIN = ("model_provider", "output_version")

Send = Callable[[ChatModel, Sequence[BaseMessage], RunnableConfig], Job]
"""Makes a call to a model in our place, as an agent does. The job gives the reply."""


@dataclass(frozen=True)
class Delivery:
    """Who makes a call, and who sees its tokens. By default we do, and nobody."""

    on_chunk: OnChunk | None = None
    show: Callable[[AIMessageChunk], AIMessageChunk] = lambda chunk: chunk
    """What `on_chunk` gets of each chunk."""
    send: Send | None = None
    is_shown: bool = False
    """LangGraph may stream the call itself."""
    written_for: type[Provider] | None = None
    """The provider that the app wrote its messages for."""


class Exchange(BaseCallbackHandler):
    """One request to one model, watched as that model's first callback handler.

    Being first, it can hide keys and correct counts before a tracer reads them. It also ends a stream that
    nobody waits for, which is the only way to stop a thread.
    """

    run_inline = True

    def __init__(self, provider: Provider, prompt: Sequence[BaseMessage], abandoned: Event) -> None:
        self.message: AIMessage | None = None
        self.error: BaseException | None = None
        self.has_tokens = False
        self.stand_in: str | None = None
        """The name of a model that an agent's own fallback called in place of ours."""
        self._provider, self._prompt, self._abandoned = provider, prompt, abandoned
        self._streamed: list[str] = []
        self._counts: list[UsageMetadata] = []
        self._last_metadata: dict[str, Any] = {}
        self._is_empty = False
        self._ended: AIMessage | None = None
        self._ended_usage: UsageMetadata | None = None

    def watching(self, config: RunnableConfig | None) -> RunnableConfig:
        """The config with this handler first."""
        config = config or {}
        callbacks = config["callbacks"] if "callbacks" in config else ensure_config()["callbacks"]
        if not isinstance(callbacks, BaseCallbackManager):
            return {**config, "callbacks": [self, *(callbacks or ())]}
        manager = callbacks.copy()
        for handlers in (manager.handlers, manager.inheritable_handlers):
            handlers.insert(0, self)
        return {**config, "callbacks": manager}

    def joined(self, chunks: Sequence[Any]) -> Any:
        """The message that a stream adds up to. A model that cannot stream gives it whole."""
        self._restore_usage()
        if not (chunks and isinstance(chunks[0], AIMessageChunk)):
            return chunks[-1] if chunks else None
        message = cast(AIMessage, message_chunk_to_message(add_ai_message_chunks(*chunks)))
        message.usage_metadata = self._running_count() or message.usage_metadata
        return message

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
        finally:
            self._restore_usage()

    def usage(self, rung: Candidate, timed_out: bool) -> Usage:
        """A provider bills a request that it began to answer, and not one that it refused."""
        # An agent raises if it cannot parse a reply, which was paid for all the same.
        unparsed = self._ended or (isinstance(self.error, Exception) and cut_off_reply(self.error))
        began = unparsed or self._streamed or isinstance(self.error, IncompleteStreamError)
        if not (self.message or began or (timed_out and not isinstance(self.error, Exception))):
            return {**NO_USAGE, "calls": 1}
        received = self.message or unparsed
        received = received or AIMessage("".join(self._streamed), usage_metadata=self._running_count())
        if self.stand_in:
            return {**usage_of(None, received, self._prompt), "calls": 2}
        return usage_of(rung, received, self._prompt, self._provider.model)

    def on_chat_model_start(self, serialized: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        self._counts = []  # a chain may hold several models
        name = (kwargs.get("metadata") or {}).get("ls_model_name") or "a fallback"
        if self.error and self._provider.fields and name != self._provider.name:
            self.stand_in = name
        hide_keys_in(serialized, self._provider.model)  # LangChain shows a key among a model's headers

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        self._streamed.append(chunk.text if chunk else str(token))
        if message := getattr(chunk, "message", None):
            self._last_metadata = message.response_metadata
            if counts := getattr(message, "usage_metadata", None):
                self._counts.append(counts)
        self.on_stream_event()

    def on_stream_event(self, *args: Any, **kwargs: Any) -> None:
        self.has_tokens = True
        if self._abandoned.is_set():
            raise CancelledError

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        generations = [generation for each in response.generations for generation in each]
        self._is_empty = not generations
        if not (generations and isinstance(message := getattr(generations[0], "message", None), AIMessage)):
            return
        self._ended, self._ended_usage = message, self._running_count() or message.usage_metadata
        message.usage_metadata = self._ended_usage
        if RELAYED in (kwargs.get("tags") or ()):  # the run around this one reports these tokens
            message.usage_metadata = response.llm_output = None

    def _restore_usage(self) -> None:
        if self._ended:
            self._ended.usage_metadata = self._ended_usage

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        self.error = error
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


class _NoMoreExchanges(BaseException):
    """Not an Exception, which a retry or a fallback would catch."""


class RunningCall:
    """A call on its way. No exchange starts once its job is abandoned.

    Args:
        model: The model, with its cap set.
        prompt: The messages to send.
        take_spare_call: Asks the budget for one more call. Each exchange after the first needs one.
        delivery: Who makes the call, and who sees its tokens.
    """

    def __init__(
        self,
        model: ChatModel,
        prompt: Sequence[BaseMessage],
        take_spare_call: Callable[[], bool],
        delivery: Delivery,
    ) -> None:
        self._model, self._prompt, self._take_spare_call = model, prompt, take_spare_call
        self.delivery = delivery
        self.exchanges: list[Exchange] = []
        self._has_passed_on = False
        self._abandoned = Event()

    @property
    def was_shown(self) -> bool:
        """Whether the user has seen any of it."""
        return self._has_passed_on or (self.delivery.is_shown and self._has_tokens())

    def job(self, config: RunnableConfig, seconds: float | None) -> Job:
        model: ChatModel = rewrapped(self._model, lambda inner, bound: _Watched(inner, bound, self))

        def run() -> AIMessage:
            with self._limits(seconds):
                return model.invoke(self._prompt, config)

        async def arun() -> AIMessage:
            with self._limits(seconds):
                return await model.ainvoke(self._prompt, config)

        return Job(run, arun, self._abandoned.set, self._has_tokens)

    def usage(self, rung: Candidate, outcome: AIMessage | Exception) -> Usage:
        """What all of its exchanges cost. A call that ran out of time before it started counts as one."""
        exchanges = self.exchanges or [Exchange(providers_of(self._model)[0], self._prompt, self._abandoned)]
        return reduce(add_usage, [each.usage(rung, isinstance(outcome, OutOfTime)) for each in exchanges])

    def new_exchange(self, provider: Provider) -> Exchange:
        if self._abandoned.is_set():
            raise CancelledError
        # A second reply cannot follow the part of one that the user has seen.
        if self.exchanges and (self._has_passed_on or not self._take_spare_call()):
            raise _NoMoreExchanges
        self.exchanges.append(Exchange(provider, self._prompt, self._abandoned))
        return self.exchanges[-1]

    def pass_on(self, chunk: Any) -> Any:
        """Give a chunk to whoever waits for it. The counts and the finish reason go out once, at the end."""
        if self._abandoned.is_set():
            raise CancelledError
        if isinstance(chunk, AIMessageChunk) and self.delivery.on_chunk:
            shown = self.delivery.show(chunk)
            if shown.content or shown.tool_call_chunks or shown.additional_kwargs:
                origin = {key: value for key, value in chunk.response_metadata.items() if key in _ORIGIN}
                blank = {"chunk_position": None, "usage_metadata": None, "response_metadata": origin}
                self._has_passed_on = True
                self.delivery.on_chunk(shown.model_copy(update=blank))
        return chunk

    def _has_tokens(self) -> bool:
        return any(exchange.has_tokens for exchange in self.exchanges)

    @contextmanager
    def _limits(self, seconds: float | None) -> Iterator[None]:
        try:
            with _rate_limit_waits_within(seconds):
                yield
        except _NoMoreExchanges as stop:
            raise self.exchanges[-1].error or stop from None


class _Watched(Runnable[Any, Any]):
    """Sits inside the wrappers, where it sees every exchange and they can no longer reorder the callbacks."""

    def __init__(self, model: ChatModel, bound: Mapping[str, Any], call: RunningCall) -> None:
        self.model, self.bound, self.call, self.name = model, bound, call, type(model).__name__
        self.provider, self.delivery = provider_of(model, bound), call.delivery

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        exchange, arguments = self.call.new_exchange(self.provider), {**self.bound, **kwargs}
        with exchange.sending():
            messages, config = self._acceptable(input), exchange.watching(config)
            if send := self.delivery.send:
                exchange.message = send(with_arguments(self.model, arguments), messages, config).run()
            elif self.delivery.on_chunk:
                chunks = self.model.stream(messages, config, **arguments)
                exchange.message = exchange.joined(list(map(self.call.pass_on, chunks)))
            else:
                exchange.message = self.model.invoke(messages, config, **arguments)
        return exchange.message

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        exchange, arguments = self.call.new_exchange(self.provider), {**self.bound, **kwargs}
        with exchange.sending():
            messages, config = self._acceptable(input), exchange.watching(config)
            if send := self.delivery.send:
                exchange.message = await send(with_arguments(self.model, arguments), messages, config).arun()
            elif self.delivery.on_chunk:
                chunks = self.model.astream(messages, config, **arguments)
                exchange.message = exchange.joined([self.call.pass_on(chunk) async for chunk in chunks])
            else:
                exchange.message = await self.model.ainvoke(messages, config, **arguments)
        return exchange.message

    def _acceptable(self, messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
        """A gateway or an unknown model may read cache markers, unless they were meant for another."""
        provider = self.provider
        is_open = type(provider) is Provider or (isinstance(provider, OpenAI) and not provider.uses_responses)
        is_as_written = is_open and self.delivery.written_for in (None, Provider, OpenAI)
        return messages if is_as_written else provider.acceptable(messages)


def _rate_limit_waits_within(seconds: float | None) -> AbstractContextManager[None]:
    """Keeps OpenAI's SDK from sleeping past the deadline and then sending again. Older ones cannot."""
    budget = getattr(sys.modules.get("openai.lib"), "rate_limit_retry_budget", None)
    return budget(max(seconds, 0)) if budget and seconds is not None else nullcontext()
