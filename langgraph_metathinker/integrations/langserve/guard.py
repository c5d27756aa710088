"""What every request passes before LangServe sees it, and the watch for a client that leaves."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, Field, ValidationError, create_model
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from langgraph_metathinker.integrations.langserve.keys import require_key

MAX_BODY_BYTES = 10_000_000
MAX_JSON_VALUES = 100_000
MAX_BATCH_SIZE = 100
MAX_ERRORS_SHOWN = 20
CLIENT_LEFT = 499

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


def guarded_route(query: type[BaseModel], key: str | None) -> type[APIRoute]:
    """A route class, not middleware, so that the rest of a user's app is left alone."""
    single = create_model("Single", input=query)
    inputs = Field(min_length=1, max_length=MAX_BATCH_SIZE, fail_fast=True)
    batch = create_model("Batch", inputs=(list[query], inputs))  # type: ignore[valid-type]

    class GuardedRoute(APIRoute):
        def get_route_handler(self) -> Handler:
            handle = super().get_route_handler()

            async def guard(request: Request) -> Response:
                require_key(request, key)
                if request.method != "POST":
                    return await handle(request)
                try:
                    body = await _read_body(request)
                except ClientDisconnect:
                    return Response(status_code=CLIENT_LEFT)
                _validate(request, body, batch if self.path.endswith("/batch") else single)
                return await _unless_client_leaves(request, handle(_replayed(request, body)))

            return guard

    return GuardedRoute


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"The request body is over the limit of {MAX_BODY_BYTES:,} bytes.")
    return bytes(body)


def _validate(request: Request, body: bytes, schema: type[BaseModel]) -> None:
    """LangServe would answer a bad batch or bad UTF-8 with a 500, and repeat the whole input in a 422."""
    # Any web page can make a browser post a form here, but not JSON.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(422, "Send JSON, with the header Content-Type: application/json.")
    try:
        schema.model_validate(_parse(body))
    except ValidationError as error:
        findings = error.errors(include_url=False, include_context=False, include_input=False)
        raise HTTPException(422, findings[:MAX_ERRORS_SHOWN]) from None


def _parse(body: bytes) -> Any:
    """Each value takes time on the event loop, and a body within the limit could hold millions."""
    try:
        values = [from_json(body, allow_inf_nan=False)]
    except ValueError as error:
        raise HTTPException(422, f"The request body is not JSON: {error}.") from None
    for value in values:
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        elif isinstance(value, int) and value.bit_length() > 63:  # LangServe could not write it back
            raise HTTPException(422, "The request has an integer that does not fit in 64 bits.")
        if len(values) > MAX_JSON_VALUES:
            raise HTTPException(
                413, f"The request body is over the limit of {MAX_JSON_VALUES:,} JSON values."
            )
    return values[0]


def _replayed(request: Request, body: bytes) -> Request:
    async def receive() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    return Request(request.scope, receive)


async def _unless_client_leaves(request: Request, work: Coroutine[Any, Any, Response]) -> Response:
    """A server does not cancel a handler whose client has gone. A stream, once begun, watches for itself."""
    # With the body read, the only message still to come is the disconnect.
    response, left = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([response, left], return_when=asyncio.FIRST_COMPLETED)
        return response.result() if response.done() else Response(status_code=CLIENT_LEFT)
    finally:
        response.cancel()
        left.cancel()
