"""Serve a graph to any OpenAI client. Needs FastAPI, but not LangServe."""

from langgraph_metathinker.integrations.openai.routes import add_openai_routes

__all__ = ["add_openai_routes"]
