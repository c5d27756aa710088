"""The OpenAI routes: a body becomes a `Request`, the loop answers it, and the reply goes on the wire."""

import json
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable
from contextlib import aclosing
from typing import Any
from uuid import uuid4

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.routing import APIRoute
from langgraph.graph.state import CompiledStateGraph
from openai.types import Model
from starlette.types import Receive, Scope, Send

from langgraph_metathinker.chat_format import Json
from langgraph_metathinker.graph.machine import settings_of_graph
from langgraph_metathinker.integrations.openai.chat_api import ChatExchange
from langgraph_metathinker.integrations.openai.completion import Completion, Deltas
from langgraph_metathinker.integrations.openai.responses_api import ResponsesExchange
from langgraph_metathinker.integrations.openai.service import OUR_MODEL, Service
from langgraph_metathinker.integrations.server.access import (
    flushing_the_log,
    in_own_task,
    read_json,
    read_key,
    require_key,
    unless_client_leaves,
)
from langgraph_metathinker.integrations.server.errors import Fault, explain_fault, log_fault

KEEP_ALIVE_SECONDS = 3.0

Exchange = ChatExchange | ResponsesExchange


def add_openai_routes(
    app: FastAPI, graph: CompiledStateGraph[Any, Any, Any, Any], *, path: str = "", show_details: bool = False
) -> None:
    """Add /v1/chat/completions, /v1/responses, /v1/models and /v1/feedback, for any OpenAI client.

    If METATHINKER_API_KEY is set, the routes ask for that key.

    Args:
        app: The app that gets the routes. Its other routes are left as they are.
        graph: A graph from `create_metathinker`.
        path: A prefix for the routes. With "/think", a client's base URL ends in "/think/v1".
        show_details: Also send clients rejected replies, hidden thinking and providers' error texts.

    Example:
        app = FastAPI()
        add_openai_routes(app, create_metathinker(config_file="tuned/metathinker.toml"))
    """
    service, created = Service(settings_of_graph(graph), show_details), int(time.time())
    guarded = _guarded_route(read_key(), show_details)
    router = APIRouter(prefix=f"{path.rstrip('/')}/v1", route_class=guarded, lifespan=flushing_the_log)

    def describe(name: str) -> Json:
        return Model(id=name, created=created, object="model", owned_by=OUR_MODEL).to_dict()

    async def answer(request: Request, api: type[Exchange]) -> Response:
        id = str(uuid4())
        exchange = api(await _read_object(request), id)
        return await unless_client_leaves(request, _respond(service, exchange, id))

    @router.get("/models")
    async def list_models() -> Response:
        return JSONResponse({"object": "list", "data": [describe(name) for name in service.models]})

    @router.get("/models/{name:path}")
    async def retrieve_model(name: str) -> Response:
        service.candidate_for(name)
        return JSONResponse(describe(name))

    @router.post("/chat/completions")
    async def create_chat_completion(request: Request) -> Response:
        return await answer(request, ChatExchange)

    @router.post("/responses")
    async def create_response(request: Request) -> Response:
        return await answer(request, ResponsesExchange)

    @router.post("/feedback")
    async def give_feedback(request: Request) -> Response:
        given = await _read_object(request)
        id = str(given.get("id")).removeprefix(ChatExchange.ID_PREFIX)
        id = id.removeprefix(ResponsesExchange.ID_PREFIX)
        if not service.settings.monitor:
            raise Fault(400, "no_log", "Feedback needs a request log: start the server with --log, or log=.")
        try:
            service.settings.monitor.feedback(id, given.get("score", ""))
        except ValueError as error:
            raise Fault(400, "invalid_value", str(error)) from None
        return JSONResponse({"id": id, "score": given["score"]})

    app.include_router(router)


def _guarded_route(key: str | None, show_details: bool) -> type[APIRoute]:
    """A route class, since exception handlers would also apply to the rest of the user's app."""

    class GuardedRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def guard(request: Request) -> Response:
                try:
                    require_key(request, key)
                    return await handle(request)
                except Exception as error:
                    log_fault(error)
                    return error_response(explain_fault(error, show_details))

            return guard

    return GuardedRoute


def error_response(fault: Fault) -> Response:
    return Response(_json({"error": fault.as_json()}), fault.status, fault.headers, "application/json")


async def _read_object(request: Request) -> Json:
    if not isinstance(given := await read_json(request), dict):
        raise Fault(400, "invalid_request", "The request body must be a JSON object.")
    return given


async def _respond(service: Service, exchange: Exchange, id: str) -> Response:
    if not exchange.body.stream:
        completion = await service.complete(exchange.body.model, exchange.request, id)
        return Response(_json(exchange.whole(completion)), media_type="application/json")
    events = _events(service, exchange, id)
    # The status waits for the first token or keep-alive, so that an early fault gets its own.
    return _EventStream(await anext(events), events)


async def _events(service: Service, exchange: Exchange, id: str) -> AsyncGenerator[bytes, None]:
    async def work(emit: Callable[[Any], None]) -> None:
        emit(await service.complete(exchange.body.model, exchange.request, id, on_chunk=emit))

    def framed(deltas: Iterable[Json]) -> bytes:
        return _frames(event for delta in deltas for event in exchange.delta(delta))

    deltas, opening = Deltas(service.shows_thinking(exchange.request)), _frames(exchange.opening())
    try:
        async with aclosing(in_own_task(work, KEEP_ALIVE_SECONDS)) as steps:
            async for step in steps:
                if isinstance(step, Completion):
                    frames = framed(deltas.rest(step.message)) + _frames(exchange.closing(step))
                else:
                    frames = b": keep-alive\n\n" if step is None else framed(deltas.of(step))
                if frames:
                    yield opening + frames
                    opening = b""
    except Exception as error:
        if opening:
            raise
        log_fault(error)
        yield _frames([exchange.failure(explain_fault(error, service.show_details))])
    yield exchange.END_OF_STREAM


def _frames(events: Iterable[Json]) -> bytes:
    """Server-sent events. Those of the Responses API are named after their type."""
    return b"".join(
        (b"event: %s\n" % event["type"].encode() if "type" in event else b"") + b"data: %s\n\n" % _json(event)
        for event in events
    )


def _json(value: Json) -> bytes:
    """In ASCII, since a chunk may end in half of an emoji, which UTF-8 cannot encode."""
    return json.dumps(value, separators=(",", ":")).encode()


class _EventStream(StreamingResponse):
    """Closes its events as soon as the client leaves. Starlette may not notice until the next write."""

    def __init__(self, first: bytes, rest: AsyncGenerator[bytes, None]) -> None:
        async def events() -> AsyncGenerator[bytes, None]:
            yield first
            async for event in rest:
                yield event

        unbuffered = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        super().__init__(events(), headers=unbuffered, media_type="text/event-stream")
        self._rest = rest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write() -> Response:
            async with aclosing(self._rest):
                await self.stream_response(send)
            return self

        await unless_client_leaves(Request(scope, receive), write())
