"""Put a graph's routes on a FastAPI app."""

from typing import Any

from fastapi import APIRouter, FastAPI
from langgraph.graph.state import CompiledStateGraph
from langserve import add_routes

from langgraph_metathinker.integrations.langserve.guard import guarded_route
from langgraph_metathinker.integrations.langserve.keys import read_key
from langgraph_metathinker.integrations.langserve.served import ServedGraph


def add_metathinker_routes(
    app: FastAPI, graph: CompiledStateGraph[Any, Any, Any, Any], *, path: str = ""
) -> None:
    """Add /invoke, /batch, /stream, /stream_events and /playground for a graph from `create_metathinker`.

    If METATHINKER_API_KEY is set, each of them asks for that key.

    Example:
        app = FastAPI()
        add_metathinker_routes(app, create_metathinker("openai:gpt-5.4-mini"), path="/think")
    """
    served = ServedGraph(graph)
    router = APIRouter(route_class=guarded_route(served.InputType, read_key()))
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
