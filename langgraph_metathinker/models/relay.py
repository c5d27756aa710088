"""One chat model run around any number of calls, which is all that callbacks and streams get to see.

An app counts one call and reads one stream of tokens, however many attempts there were. The calls inside go
only to tracers, as children of this run, and their tokens are counted here and not there.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing
from queue import SimpleQueue
from threading import Event
from typing import Any, Literal, TypeAlias

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager, CallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import set_config_context
from langchain_core.tracers import BaseTracer, LangChainTracer
from langsmith import RunTree, get_current_run_tree

from langgraph_metathinker.jobs import Routine, adrive, drive, start_thread

OnChunk: TypeAlias = Callable[[AIMessageChunk], None]

RELAYED = "metathinker:relayed"
"""The tag of a call inside a relay."""


class _Run(BaseCallbackHandler):
    """Carries a call's config to `_generate` and `_stream`, which LangChain does not give it to."""

    run_inline = True

    def __init__(self, config: RunnableConfig) -> None:
        self.config, self.id = config, None

    def on_chat_model_start(self, *args: Any, run_id: Any, **kwargs: Any) -> None:
        self.id = run_id

    def inner_config(self) -> RunnableConfig:
        given = self.config.get("callbacks")
        handlers = given.inheritable_handlers if isinstance(given, BaseCallbackManager) else given or []
        tracers: list[BaseCallbackHandler] = [each for each in handlers if isinstance(each, BaseTracer)]
        return {
            "callbacks": CallbackManager(tracers, tracers.copy(), self.id),
            "tags": [*self.config.get("tags", []), RELAYED],
            "metadata": self.config.get("metadata", {}),
            "configurable": self.config.get("configurable", {}),
        }


class Relay(BaseChatModel):
    """A chat model whose reply comes from `answer`."""

    cache: Literal[False] = False
    """A cache belongs on the models inside, so that a hit is still a turn with its own record."""

    def answer(
        self, messages: list[BaseMessage], config: RunnableConfig, on_chunk: OnChunk | None, **kwargs: Any
    ) -> Routine[AIMessage]:
        """The whole reply. Any chunks that went to `on_chunk` are the start of it."""
        raise NotImplementedError

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return super().invoke(input, **self._carrying(config, kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return await super().ainvoke(input, **self._carrying(config, kwargs))

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        return super().stream(input, **self._carrying(config, kwargs))

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        stream: Any = super().astream(input, **self._carrying(config, kwargs))
        async with aclosing(stream):
            async for chunk in stream:
                yield chunk

    def _carrying(self, config: RunnableConfig | None, kwargs: dict[str, Any]) -> dict[str, Any]:
        if "relay_run" in kwargs:  # with streaming turned off, `stream` calls `invoke`
            return {"config": config, **kwargs}
        config = ensure_config(config)
        run = _Run({**config, "metadata": (self.metadata or {}) | config.get("metadata", {})})
        given = config.get("callbacks")
        if isinstance(given, BaseCallbackManager):
            given = given.copy()
            given.add_handler(run, inherit=False)
        else:
            given = [*(given or ()), run]
        return {"config": {**config, "callbacks": given}, "relay_run": run, **kwargs}

    def _get_invocation_params(self, stop: list[str] | None = None, **kwargs: Any) -> dict[str, Any]:
        kwargs.pop("relay_run", None)
        return super()._get_invocation_params(stop, **kwargs)

    def _routine(
        self,
        messages: list[BaseMessage],
        on_chunk: OnChunk | None,
        relay_run: _Run | None = None,
        **kwargs: Any,
    ) -> Routine[AIMessage]:
        kwargs.pop("stream", None)
        manager = kwargs.pop("run_manager", None)
        if relay_run is None:  # it came through `generate`, or version 3 of the event stream
            given = (
                {"callbacks": manager.inheritable_handlers, "metadata": manager.metadata} if manager else {}
            )
            relay_run = _Run(ensure_config(given))  # type: ignore[arg-type]
            relay_run.id = manager and manager.run_id
        return self.answer(messages, relay_run.inner_config(), on_chunk, **kwargs)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        message = drive(self._routine(messages, None, stop=stop, run_manager=run_manager, **kwargs))
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        message = await adrive(self._routine(messages, None, stop=stop, run_manager=run_manager, **kwargs))
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        queue: SimpleQueue[Any] = SimpleQueue()
        closed, sent = Event(), []

        def on_chunk(chunk: AIMessageChunk) -> None:
            if closed.is_set():
                raise asyncio.CancelledError
            queue.put(chunk)

        routine = self._routine(messages, on_chunk, stop=stop, run_manager=run_manager, **kwargs)
        work = start_thread(lambda: drive(routine))
        work.add_done_callback(queue.put)
        try:
            while (chunk := queue.get()) is not work:
                sent.append(chunk.text)
                yield ChatGenerationChunk(message=chunk)
        finally:
            closed.set()
        yield ChatGenerationChunk(message=_rest_of(work.result(), sent))

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        queue: asyncio.Queue[Any] = asyncio.Queue()
        routine = self._routine(messages, queue.put_nowait, stop=stop, run_manager=run_manager, **kwargs)
        work, sent = asyncio.ensure_future(adrive(routine)), []
        work.add_done_callback(queue.put_nowait)
        try:
            while (chunk := await queue.get()) is not work:
                sent.append(chunk.text)
                yield ChatGenerationChunk(message=chunk)
        finally:
            work.cancel()
        yield ChatGenerationChunk(message=_rest_of(work.result(), sent))


def _rest_of(message: AIMessage, sent: list[str]) -> AIMessageChunk:
    """The last chunk: what has not been streamed of the message, with its counts and its metadata."""
    closing: dict[str, Any] = {
        "id": message.id,
        "usage_metadata": message.usage_metadata,
        "response_metadata": message.response_metadata,
        "chunk_position": "last",
    }
    if sent:
        text, start = str(message.text), "".join(sent)
        rest = text.removeprefix(start) if text.startswith(start) else ""
        return AIMessageChunk(content=rest, **closing)
    calls = [
        tool_call_chunk(
            name=call["name"],
            args=call["args"] if isinstance(call["args"], str | None) else json.dumps(call["args"]),
            id=call["id"],
            index=index,
        )
        for index, call in enumerate([*message.tool_calls, *message.invalid_tool_calls])
    ]
    return AIMessageChunk(
        content=message.content,
        additional_kwargs=message.additional_kwargs,
        tool_call_chunks=calls,
        **closing,
    )


def is_streamed(config: RunnableConfig) -> bool:
    """Whether a handler waits for tokens, as those of `stream_mode="messages"` and `astream_events` do."""
    handlers = getattr(config.get("callbacks"), "handlers", ())
    return any(hasattr(handler, "tap_output_iter") for handler in handlers)


def label_run(config: RunnableConfig, labels: Mapping[str, Any], *, of_parent: bool = False) -> None:
    """Add metadata in LangSmith to the run that a config is for, or to its parent. It has already begun."""
    given = config.get("callbacks")
    if not isinstance(given, BaseCallbackManager):
        return
    manager = CallbackManager.configure(given)  # this adds the tracer that the environment turns on
    if not any(isinstance(handler, LangChainTracer) for handler in manager.handlers):
        return
    run = _parent_of(manager)
    if run and of_parent:
        manager.parent_run_id = run.parent_run_id
        run = _parent_of(manager)
    if run:
        run.add_metadata(dict(labels))


def _parent_of(manager: CallbackManager) -> RunTree | None:
    with set_config_context({"callbacks": manager}) as context:
        run = context.run(get_current_run_tree)
    return run if run and run.id == manager.parent_run_id else None
