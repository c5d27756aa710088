"""The HTTP side of the OpenAI routes: the key, errors in OpenAI's shape, and event streams."""

import time
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.routing import APIRoute
from langgraph.graph.state import CompiledStateGraph
from openai.types import ErrorObject, Model
from pydantic import BaseModel
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from langgraph_metathinker.integrations.openai.reply import Completion, ReplyWriter
from langgraph_metathinker.integrations.openai.request import ChatRequest
from langgraph_metathinker.integrations.openai.runner import MODEL, Runner
from langgraph_metathinker.integrations.server.faults import Fault, explain_fault, log_fault
from langgraph_metathinker.integrations.server.guard import (
    in_own_task,
    read_json,
    read_key,
    require_key,
    unless_client_leaves,
)

KEEP_ALIVE_SECONDS = 3.0


def add_openai_routes(app: FastAPI, graph: CompiledStateGraph[Any, Any, Any, Any], *, path: str = "") -> None:
    """Add /v1/chat/completions and /v1/models, so that any OpenAI client can use a graph.

    The model "metathinker" is the graph, and a candidate's name is that candidate alone. If
    METATHINKER_API_KEY is set, the routes ask for that key.

    Args:
        app: The app that gets the routes. Its other routes are left as they are.
        graph: A graph from `create_metathinker`.
        path: A prefix for the routes. With "/think", a client's base URL ends in "/think/v1".

    Example:
        app = FastAPI()
        add_openai_routes(app, create_metathinker(["openai:gpt-5.4-nano", "openai:gpt-5.4-mini@low"]))
    """
    runner, created = Runner(graph), int(time.time())
    models = {name: Model(id=name, created=created, object="model", owned_by=MODEL) for name in runner.models}
    router = APIRouter(prefix=f"{path.rstrip('/')}/v1", route_class=_guarded_route(read_key()))

    def find(name: str) -> Model:
        if name not in models:
            message = f"The model {name!r:.80} does not exist. This server has: {', '.join(models)}."
            raise Fault(404, "model_not_found", message, "model")
        return models[name]

    @router.get("/models")
    async def list_models() -> Response:
        return JSONResponse({"object": "list", "data": [model.to_dict() for model in models.values()]})

    @router.get("/models/{name:path}")
    async def retrieve_model(name: str) -> Response:
        return JSONResponse(find(name).to_dict())

    @router.post("/chat/completions")
    async def create_chat_completion(request: Request) -> Response:
        chat = ChatRequest.read(await read_json(request))
        find(chat.model)
        return await unless_client_leaves(request, _respond(runner, chat))

    app.include_router(router)


def _guarded_route(key: str | None) -> type[APIRoute]:
    """A route class, since exception handlers would also apply to the rest of the user's app."""

    class GuardedRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def guard(request: Request) -> Response:
                try:
                    require_key(request, key)
                    return await handle(request)
                except Exception as error:
                    return error_response(error)

            return guard

    return GuardedRoute


def error_response(error: Exception) -> Response:
    fault = _as_fault(error)
    return Response(_error_body(fault), fault.status, fault.headers, "application/json")


def _as_fault(error: Exception) -> Fault:
    if isinstance(error, Fault):
        return error
    if isinstance(error, HTTPException):
        status = 400 if error.status_code == 422 else error.status_code
        code = "invalid_api_key" if status == 401 else "invalid_request"
        return Fault(status, code, str(error.detail), headers=error.headers)
    log_fault(error)
    return explain_fault(error)


def _error_body(fault: Fault) -> bytes:
    kind = "rate_limit_error" if fault.status == 429 else "invalid_request_error"
    error = ErrorObject(
        message=fault.message,
        type="server_error" if fault.status >= 500 else kind,
        param=fault.param,
        code=fault.code,
    )
    return to_json({"error": error.to_dict()})


async def _respond(runner: Runner, chat: ChatRequest) -> Response:
    if not chat.stream:
        (completion,) = [event async for event in runner.run(chat) if isinstance(event, Completion)]
        return Response(_json(ReplyWriter(chat.model).whole(completion)), media_type="application/json")
    events = _events(runner, chat)
    # The status waits for the first token or keep-alive, so that an early fault gets its own.
    return _EventStream(await anext(events), events)


async def _events(runner: Runner, chat: ChatRequest) -> AsyncGenerator[bytes, None]:
    writer, begun = ReplyWriter(chat.model), False
    try:
        async with aclosing(in_own_task(runner.run(chat), KEEP_ALIVE_SECONDS)) as events:
            async for event in events:
                chunks = [] if begun else [writer.opening()]
                if isinstance(event, Completion):
                    chunks += writer.closing(event, chat.stream_options.get("include_usage", False))
                elif event is not None:
                    chunks += writer.tokens(event)
                begun = True
                yield b"".join(b"data: %s\n\n" % _json(chunk) for chunk in chunks) or b": keep-alive\n\n"
    except Exception as error:
        if not begun:
            raise
        yield b"data: %s\n\n" % _error_body(_as_fault(error))
    yield b"data: [DONE]\n\n"


def _json(reply: BaseModel) -> bytes:
    return reply.model_dump_json(exclude_unset=True).encode()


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
