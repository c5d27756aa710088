"""The app behind `metathinker serve`."""

from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import RedirectResponse
from langgraph.graph.state import CompiledStateGraph

from langgraph_metathinker.integrations.langserve import add_metathinker_routes
from langgraph_metathinker.integrations.server.guard import read_key, require_key


def create_app(graph: CompiledStateGraph[Any, Any, Any, Any], host: str) -> FastAPI:
    """`host` is the address that the server listens on, as a URL would have it."""
    key = read_key()

    async def check_key(request: Request) -> None:
        require_key(request, key)

    # FastAPI's documentation pages are off, since they skip dependencies and would not ask for the key.
    app = FastAPI(title=graph.get_name(), dependencies=[Depends(check_key)], openapi_url=None)
    if key is None:  # otherwise a web page could reach the server by pointing its own name at loopback
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=[host, "localhost", "127.0.0.1", "[::1]"])
    add_metathinker_routes(app, graph)

    @app.get("/", include_in_schema=False)
    async def home() -> RedirectResponse:
        return RedirectResponse("playground/")

    @app.get("/openapi.json", include_in_schema=False)
    async def openapi() -> dict[str, Any]:
        return app.openapi()

    return app
