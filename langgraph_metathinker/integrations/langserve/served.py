"""A graph as its clients see it: typed, with no threads, and with its working state hidden."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, get_config_list
from langchain_core.runnables.utils import AddableDict
from langgraph.constants import TAG_NOSTREAM
from langgraph.graph.state import CompiledStateGraph

from langgraph_metathinker.graph import settings_of_graph
from langgraph_metathinker.integrations.langserve.schemas import Query, Result, StructuredResult, query_type

_SUMMARY = """

Status: {status}
Style: {style}. {rationale}
Calls: {usage[calls]}. Tokens: {usage[input_tokens]} in, {usage[output_tokens]} out."""


class ServedGraph(Runnable[Query, dict[str, Any]]):
    def __init__(self, graph: CompiledStateGraph[Any, Any, Any, Any]) -> None:
        settings = settings_of_graph(graph)
        # One key admits every client, so a thread could not be kept from the others.
        self.graph: Any = graph.copy({"checkpointer": None})
        self.name = graph.name
        self._query = query_type(settings)
        self._result = StructuredResult if settings.formatter else Result

    @property
    def InputType(self) -> type[Query]:
        return self._query

    @property
    def OutputType(self) -> Any:
        return self._result

    def invoke(self, input: Query, config: RunnableConfig | None = None, **kwargs: Any) -> dict[str, Any]:
        return self._public(self.graph.invoke(input.as_input(), config))

    async def ainvoke(
        self, input: Query, config: RunnableConfig | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        return self._public(await self.graph.ainvoke(input.as_input(), config))

    async def abatch(self, inputs: list[Query], config: Any = None, **kwargs: Any) -> list[dict[str, Any]]:
        """One failure loses the whole response, so it cancels the other runs, which `gather` would not."""
        configs = get_config_list(config, len(inputs))
        async with asyncio.TaskGroup() as group:
            runs = [group.create_task(self.ainvoke(*each)) for each in zip(inputs, configs, strict=True)]
        return [run.result() for run in runs]

    async def astream(
        self, input: Query, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[dict[str, Any]]:
        """Chunks that add up: `progress` events, the reply's `text`, and last what `invoke` returns."""
        modes = ["custom", "messages", "values"]
        keys = list(self._result.model_fields)
        output = {}
        stream = self.graph.astream(input.as_input(), config, stream_mode=modes, output_keys=keys)
        async with aclosing(_in_own_task(stream)) as events:
            async for mode, event in events:
                if mode == "values":
                    output = event
                elif mode == "custom":
                    yield AddableDict(progress=[event])
                elif text := str(event[0].text):
                    yield AddableDict(text=text)
        yield AddableDict(output)

    async def astream_events(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:  # type: ignore[override]
        """Inner runs show when they start and end, but their data would give away prompts and state."""
        events = super().astream_events(*args, **kwargs)
        ending = []  # the graph ends before our last chunk, and clients read the result off the last event
        async with aclosing(events):
            async for event in events:
                is_reply = event["event"] == "on_chat_model_stream" and TAG_NOSTREAM not in event["tags"]
                if event["event"] == "on_chain_end" and not event["parent_ids"]:
                    ending.append(event)
                elif is_reply or not event["parent_ids"]:
                    yield event
                elif not event["event"].endswith("_stream"):
                    yield {**event, "data": {}}
        for event in ending:
            yield event

    def astream_log(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """The playground's stream. It prints chunks as they come, so they are text; and no inner runs."""
        return RunnableLambda(self._as_text, name="playground").astream_log(input, config, include_names=[])

    async def _as_text(self, query: Query, config: RunnableConfig) -> AsyncIterator[str]:
        async for chunk in self.astream(query, config):
            if "text" in chunk:
                yield chunk["text"]
            elif "reasoning" in chunk:
                yield _SUMMARY.format(**chunk["reasoning"])

    def _public(self, output: dict[str, Any]) -> dict[str, Any]:
        return {key: output[key] for key in self._result.model_fields}


async def _in_own_task(stream: AsyncIterator[Any]) -> AsyncGenerator[Any, None]:
    """When a client leaves, Starlette cancels every await, LangGraph's clean-up too, and the run goes on.

    A task of its own is cancelled only once.
    """
    queue: asyncio.Queue[Any] = asyncio.Queue()

    async def pump() -> None:
        async for event in stream:
            queue.put_nowait(event)

    task = asyncio.create_task(pump())
    task.add_done_callback(queue.put_nowait)
    try:
        while (event := await queue.get()) is not task:
            yield event
        task.result()
    finally:
        task.cancel()
