"""Serve a graph with LangServe. Needs the `serve` extra."""

from langgraph_metathinker.integrations.langserve.routes import add_metathinker_routes

__all__ = ["add_metathinker_routes"]
