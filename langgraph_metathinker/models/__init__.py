"""Turn a model's name into a chat model."""

import os
from typing import Any, TypeAlias

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable

from langgraph_metathinker.models.hosted import has_key, load_hosted
from langgraph_metathinker.models.local import LocalChatModel

__all__ = ["DEFAULT_LOCAL_MODEL", "ChatModel", "LocalChatModel", "default_model_name", "load_model"]

ChatModel: TypeAlias = Runnable[LanguageModelInput, AIMessage]
"""A chat model, or one inside a wrapper such as `.bind()` or `.with_retry()`."""

DEFAULT_LOCAL_MODEL = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"

# Each provider's small model, in order of preference.
_HOSTED_DEFAULTS = {
    "openai": "gpt-5.4-mini",
    "anthropic": "claude-haiku-4-5",
    "google_genai": "gemini-flash-lite-latest",
}

_HOW_TO_NAME = 'use "provider:name", as in "openai:gpt-5.4-mini", or "local:<hub id or folder>"'


def default_model_name() -> str:
    """`METATHINKER_MODEL`, else a small model of a provider whose key is set, else the local one."""
    if name := os.getenv("METATHINKER_MODEL", "").strip():
        return name
    for provider, name in _HOSTED_DEFAULTS.items():
        if has_key(provider):
            return f"{provider}:{name}"
    return DEFAULT_LOCAL_MODEL


def load_model(model: str | Runnable[Any, Any]) -> ChatModel:
    """The chat model for `"provider:name"` or `"local:<hub id or folder>"`; a chat model is returned as is.

    Args:
        model: A name, which may end in a thinking level such as `@low`, or a chat model.

    Raises:
        ImportError: A package is missing. The one-line message names the remedy.
        ValueError: The name, its level, a key or the model's files are wrong. Likewise.
    """
    if isinstance(model, str) and "@" in model:
        # Only `llm` knows how each provider takes a level, and it imports this module.
        from langgraph_metathinker.llm.ladder import load_ladder

        return load_ladder(model).rungs[0].model
    return load_as_named(model)


def load_as_named(model: str | Runnable[Any, Any]) -> ChatModel:
    """Like `load_model`, but any @ is part of the name."""
    if isinstance(model, Runnable):
        return model
    if not isinstance(model, str):
        raise ValueError(f"{model!r} is not a model: pass a LangChain chat model, or {_HOW_TO_NAME}.")
    provider, _, name = model.strip().partition(":")
    if not provider or not name:
        raise ValueError(f"{model!r} does not name a model: {_HOW_TO_NAME}.")
    if provider == "local":
        return LocalChatModel(model=name)
    return load_hosted(provider, name)
