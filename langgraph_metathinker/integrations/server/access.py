"""What every route does: check the key, limit the body, and stop the run when the client leaves."""

import asyncio
import os
from base64 import b64decode
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from secrets import compare_digest
from typing import Any

from fastapi import HTTPException, Request, Response
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from langgraph_metathinker.monitoring.request_log import flush

KEY_VARIABLE = "METATHINKER_API_KEY"
MAX_BODY_BYTES = 10_000_000
MAX_JSON_VALUES = 100_000
CLIENT_LEFT = 499


def read_key() -> str | None:
    return os.getenv(KEY_VARIABLE, "").strip() or None


def require_key(request: Request, key: str | None) -> None:
    if key is None or any(compare_digest(sent, key.encode()) for sent in _keys_sent(request)):
        return
    raise HTTPException(
        401,
        "Send the server's key as a Bearer token, or in the X-API-Key header.",
        # Basic makes a browser ask for a password, which is how the playground gets the key.
        headers={"WWW-Authenticate": 'Basic realm="metathinker"'},
    )


def _keys_sent(request: Request) -> list[bytes]:
    keys = [request.headers.get("x-api-key", "").encode("latin-1")]
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        keys.append(credentials.strip().encode("latin-1"))
    elif scheme.lower() == "basic":
        try:
            keys.append(b64decode(credentials).partition(b":")[2])
        except ValueError:
            return keys
    return keys


async def read_json(request: Request, small_integers: bool = False) -> Any:
    """The request's body. Raises a 413 if it is too large, and a 422 if it is not JSON."""
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise HTTPException(413, f"The request body is over the limit of {MAX_BODY_BYTES:,} bytes.")
    except ClientDisconnect:
        raise HTTPException(CLIENT_LEFT, "The client left before it had sent the whole body.") from None
    # Any web page can make a browser post a form to this server, but it cannot make it post JSON.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(422, "Send JSON, with the header Content-Type: application/json.")
    try:
        parsed = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise HTTPException(422, f"The request body is not JSON: {error}.") from None
    _check_values(parsed, small_integers)
    return parsed


def _check_values(parsed: Any, small_integers: bool) -> None:
    """A body within the size limit can hold millions of values, and each one takes time on the event loop."""
    values = [parsed]
    for value in values:
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        elif small_integers and isinstance(value, int) and value.bit_length() > 63:
            raise HTTPException(422, "The request has an integer that does not fit in 64 bits.")
        if len(values) > MAX_JSON_VALUES:
            raise HTTPException(
                413, f"The request body is over the limit of {MAX_JSON_VALUES:,} JSON values."
            )


async def unless_client_leaves(request: Request, work: Coroutine[Any, Any, Response]) -> Response:
    """Cancel the work if the client disconnects, which the server would not do. Read the body first.

    Once a streaming response has been returned, Starlette watches for the disconnect.
    """
    # After the body, the only message that can still arrive is the disconnect.
    response, left = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([response, left], return_when=asyncio.FIRST_COMPLETED)
        return response.result() if response.done() else Response(status_code=CLIENT_LEFT)
    finally:
        response.cancel()
        left.cancel()


async def in_own_task(
    work: Callable[[Callable[[Any], None]], Coroutine[Any, Any, None]], idle_seconds: float | None = None
) -> AsyncGenerator[Any, None]:
    """Run `work(emit)` in a separate task and yield what it emits. Closing this generator stops the work.

    When a client leaves, Starlette cancels every await in the response's task, including those in LangGraph's
    clean-up, and the model calls carry on. A separate task is cancelled once, so its clean-up can finish.
    With `idle_seconds`, it yields None whenever nothing has been emitted for that long.
    """
    queue: asyncio.Queue[Any] = asyncio.Queue()

    async def next_event() -> Any:
        with suppress(TimeoutError):
            async with asyncio.timeout(idle_seconds):
                return await queue.get()

    task = asyncio.create_task(work(queue.put_nowait))
    task.add_done_callback(queue.put_nowait)
    try:
        while (event := await next_event()) is not task:
            yield event
        task.result()
    finally:
        task.cancel()


@asynccontextmanager
async def flushing_the_log(app: object) -> AsyncIterator[None]:
    """The routes' lifespan. uvicorn ends by raising its signal again, so no exit handler would run."""
    yield
    await asyncio.to_thread(flush)
