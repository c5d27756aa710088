"""The app behind `metathinker serve`."""

from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import RedirectResponse
from langgraph.graph.state import CompiledStateGraph
from prometheus_client import CONTENT_TYPE_LATEST

from langgraph_metathinker.graph.machine import settings_of_graph
from langgraph_metathinker.integrations.openai.routes import add_openai_routes, error_response
from langgraph_metathinker.integrations.server.access import read_key, require_key
from langgraph_metathinker.integrations.server.errors import Fault
from langgraph_metathinker.integrations.server.metrics import metrics_page


def create_app(
    graph: CompiledStateGraph[Any, Any, Any, Any], host: str, show_details: bool = False
) -> FastAPI:
    """`host` is the address that the server listens on, as a URL would have it."""
    key, settings = read_key(), settings_of_graph(graph)

    async def check_key(request: Request) -> None:
        require_key(request, key)

    # FastAPI's documentation pages are off, since they skip dependencies and would not ask for the key.
    app = FastAPI(title=graph.get_name(), dependencies=[Depends(check_key)], openapi_url=None)
    if key is None:  # otherwise a web page could reach the server by pointing its own name at loopback
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=[host, "localhost", "127.0.0.1", "[::1]"])
    add_openai_routes(app, graph, show_details=show_details)
    app.state.has_playground = _add_langserve(app, graph, show_details)

    @app.api_route("/v1/{path:path}", methods=["GET", "POST", "DELETE"], include_in_schema=False)
    async def other_openai_route() -> Response:
        message = (
            "This server has POST /v1/chat/completions, /v1/responses and /v1/feedback, and GET /v1/models."
        )
        return error_response(Fault(404, "unknown_url", message))

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """Always a 200, since requests are answered even while the log is down."""
        if not settings.monitor:
            return {"status": "ok", "log": "off"}
        state = settings.monitor.health()
        log = "down" if state["fault"] else "ok"
        return {"status": "ok", "log": log, "dropped": state["dropped"], "reverted": state["reverted"]}

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(metrics_page(settings), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def home() -> RedirectResponse:
        return RedirectResponse("playground/" if app.state.has_playground else "v1/models")

    @app.get("/openapi.json", include_in_schema=False)
    async def openapi() -> dict[str, Any]:
        return app.openapi()

    return app


def _add_langserve(app: FastAPI, graph: CompiledStateGraph[Any, Any, Any, Any], show_details: bool) -> bool:
    """Add LangServe's routes, or return False if it is not installed."""
    try:
        from langgraph_metathinker.integrations.langserve import add_metathinker_routes
    except ImportError:
        return False
    add_metathinker_routes(app, graph, show_details=show_details)
    return True
