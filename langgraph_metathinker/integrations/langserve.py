"""Serve a graph with LangServe. Needs the `serve` extra."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine
from contextlib import aclosing
from functools import partial
from typing import Any

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.routing import APIRoute
from langchain_core.messages import AnyMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, get_config_list
from langchain_core.runnables.utils import AddableDict
from langgraph.constants import TAG_NOSTREAM
from langgraph.graph.state import CompiledStateGraph
from langserve import add_routes
from pydantic import BaseModel, Field, ValidationError, create_model
from pydantic_core import to_json
from sse_starlette import EventSourceResponse

from langgraph_metathinker.graph.machine import settings_of_graph
from langgraph_metathinker.integrations.server import playground
from langgraph_metathinker.integrations.server.access import (
    flushing_the_log,
    in_own_task,
    read_json,
    read_key,
    require_key,
    unless_client_leaves,
)
from langgraph_metathinker.integrations.server.errors import explain_fault, log_fault
from langgraph_metathinker.integrations.server.metrics import count_request, counting_faults
from langgraph_metathinker.integrations.server.query import Query, query_type
from langgraph_metathinker.integrations.server.redaction import public_event, public_message, public_reasoning
from langgraph_metathinker.results import Reasoning

__all__ = ["add_metathinker_routes"]

MAX_BATCH_SIZE = 100
MAX_ERRORS_SHOWN = 20


def add_metathinker_routes(
    app: FastAPI, graph: CompiledStateGraph[Any, Any, Any, Any], *, path: str = "", show_details: bool = False
) -> None:
    """Add /invoke, /batch, /stream, /stream_events and /playground for a graph from `create_metathinker`.

    If METATHINKER_API_KEY is set, each of them asks for that key.

    Args:
        app: The app that gets the routes. Its other routes are left as they are.
        graph: A graph from `create_metathinker`.
        path: A prefix for the routes, such as "/think".
        show_details: Also send clients rejected replies, hidden thinking and providers' error texts.

    Example:
        app = FastAPI()
        add_metathinker_routes(app, create_metathinker("openai:gpt-6-luna"), path="/think")
    """
    served = ServedGraph(graph, show_details)
    router = APIRouter(route_class=_guarded_route(served.InputType, read_key()), lifespan=flushing_the_log)
    add_routes(
        router,
        served,
        path=path.rstrip("/"),
        config_keys=(),  # a client's config could name a thread, or a configurable model
        enabled_endpoints=[
            "invoke",
            "batch",
            "stream",
            "stream_events",
            "stream_log",
            "playground",
            "input_schema",
            "output_schema",
            "config_schema",
        ],
    )
    app.include_router(router)


def _guarded_route(query: type[BaseModel], key: str | None) -> type[APIRoute]:
    """The checks go in a route class, since middleware would also apply to the rest of the user's app."""
    single = create_model("Single", input=query)
    inputs = Field(min_length=1, max_length=MAX_BATCH_SIZE, fail_fast=True)
    batch = create_model("Batch", inputs=(list[query], inputs))  # type: ignore[valid-type]

    class GuardedRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def guard(request: Request) -> Response:
                require_key(request, key)
                if request.method != "POST":
                    return await handle(request)
                try:
                    body = await read_json(
                        request, small_integers=True
                    )  # LangServe could not write others back
                    _validate(body, batch if self.path.endswith("/batch") else single)
                except HTTPException as error:
                    wants_events = "text/event-stream" in request.headers.get("accept", "")
                    if wants_events and self.path.endswith("/stream_log"):
                        return playground.refusal(error)
                    raise
                body.pop("config", None)  # we use none of it, and LangServe fails on a null
                response = await unless_client_leaves(request, handle(_with_body(request, body)))
                if isinstance(response, EventSourceResponse):
                    response.body_iterator = _ending_cleanly(response.body_iterator)
                return response

            return guard

    return GuardedRoute


def _validate(body: Any, schema: type[BaseModel]) -> None:
    """LangServe would answer a bad batch with a 500, and repeat the whole input in a 422."""
    try:
        schema.model_validate(body)
    except ValidationError as error:
        findings = error.errors(include_url=False, include_context=False, include_input=False)
        raise HTTPException(422, findings[:MAX_ERRORS_SHOWN]) from None


def _with_body(request: Request, body: Any) -> Request:
    """A copy of a request whose body has been read, for LangServe to read again."""

    async def receive() -> dict[str, Any]:
        return {"type": "http.request", "body": to_json(body)}

    return Request(request.scope, receive)


async def _ending_cleanly(events: AsyncIterable[Any]) -> AsyncIterator[Any]:
    """LangServe raises after its error event. That cuts the connection, and a browser may lose the end."""
    try:
        async for event in events:
            yield event
    except Exception as error:
        log_fault(error)


class Result(BaseModel):
    messages: list[AnyMessage]
    reasoning: Reasoning


class StructuredResult(Result):
    structured_response: Any


class ServedGraph(Runnable[Query, dict[str, Any]]):
    """A graph as its clients see it: typed, with no threads, and with its working state hidden."""

    def __init__(self, graph: CompiledStateGraph[Any, Any, Any, Any], show_details: bool) -> None:
        self._settings, self._show_details = settings_of_graph(graph), show_details
        # All clients share one key, so any of them could read another's thread.
        self.graph: Any = graph.copy({"checkpointer": None})
        self.name = graph.name
        self._query = query_type(self._settings)
        self._result = StructuredResult if self._settings.formatter else Result

    @property
    def InputType(self) -> type[Query]:
        return self._query

    @property
    def OutputType(self) -> Any:
        return self._result

    def invoke(self, input: Query, config: RunnableConfig | None = None, **kwargs: Any) -> dict[str, Any]:
        return self._finish(self.graph.invoke(input.as_input(), config))

    async def ainvoke(
        self, input: Query, config: RunnableConfig | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        with counting_faults(self._settings):
            return self._finish(await self.graph.ainvoke(input.as_input(), config))

    async def abatch(self, inputs: list[Query], config: Any = None, **kwargs: Any) -> list[dict[str, Any]]:
        """One failure fails the whole response, so a TaskGroup cancels the other runs to save their cost."""
        configs = get_config_list(config, len(inputs))
        async with asyncio.TaskGroup() as group:
            runs = [group.create_task(self.ainvoke(*each)) for each in zip(inputs, configs, strict=True)]
        return [run.result() for run in runs]

    async def astream(
        self, input: Query, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[dict[str, Any]]:
        """Chunks that add up: `progress` events, the reply's `text`, and last what `invoke` returns."""
        async with aclosing(in_own_task(partial(self._emit_chunks, input, config))) as chunks:
            async for chunk in chunks:
                yield AddableDict(chunk)

    async def _emit_chunks(
        self, query: Query, config: RunnableConfig | None, emit: Callable[[Any], None]
    ) -> None:
        modes, output, is_refuted = ["custom", "messages", "values"], {}, False
        with counting_faults(self._settings):
            async for mode, event in self.graph.astream(query.as_input(), config, stream_mode=modes):
                if mode == "values":
                    output = event
                elif mode == "messages" and (text := str(event[0].text)):
                    emit({"text": text})
                elif mode == "custom" and self._show_details:
                    emit({"progress": [event]})
                elif mode == "custom" and isinstance(event, dict):
                    is_refuted |= event.get("outcome") == "refuted"
                    emit({"progress": [public_event(event, is_refuted)]})
        emit(self._finish(output))

    async def astream_events(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:  # type: ignore[override]
        """Inner runs show when they start and end. Their data would give away prompts and state."""
        events = RunnableLambda(self.astream, name=self.name).astream_events(*args, **kwargs)
        async with aclosing(events):
            async for event in events:
                if not event["parent_ids"]:
                    yield event
                elif event["event"] == "on_chat_model_stream" and TAG_NOSTREAM not in event["tags"]:
                    chunk = event["data"]["chunk"]
                    yield event if self._show_details else {**event, "data": {"chunk": public_message(chunk)}}
                elif not event["event"].endswith("_stream"):
                    yield {**event, "data": {}}

    def astream_log(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """The playground's stream. The page prints each chunk as it comes, so this sends only text."""
        return RunnableLambda(self._as_text, name="playground").astream_log(input, config, include_names=[])

    async def _as_text(self, query: Query, config: RunnableConfig) -> AsyncIterator[str]:
        gap = ""
        try:
            async for chunk in self.astream(query, config):
                if "text" in chunk:
                    gap = "\n\n"
                    yield chunk["text"]
                elif "reasoning" in chunk:
                    yield gap + playground.summary(chunk["reasoning"])
        except Exception as error:
            yield gap + explain_fault(error, self._show_details).message
            raise

    def _finish(self, output: dict[str, Any]) -> dict[str, Any]:
        """Count the run, and give what a client may see of it."""
        count_request(self._settings, output["reasoning"])
        result = {key: output[key] for key in self._result.model_fields}
        if self._show_details:
            return result
        *history, reply = result["messages"]
        shown = {
            "messages": [*history, public_message(reply)],
            "reasoning": public_reasoning(result["reasoning"]),
        }
        return result | shown
