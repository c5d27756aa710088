"""Load a model, call it and price it. This is the only package that knows one provider from another."""

from langgraph_metathinker.models.ladder import load_model
from langgraph_metathinker.models.loading import DEFAULT_LOCAL_MODEL, default_model_name
from langgraph_metathinker.models.local.model import LocalChatModel

__all__ = ["DEFAULT_LOCAL_MODEL", "LocalChatModel", "default_model_name", "load_model"]
