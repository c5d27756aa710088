"""Turn a model's name into a chat model."""

import os
from typing import Any, TypeAlias

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable

from langgraph_metathinker.models.local import LocalChatModel

__all__ = ["DEFAULT_LOCAL_MODEL", "ChatModel", "default_model_name", "load_model"]

ChatModel: TypeAlias = Runnable[LanguageModelInput, AIMessage]
"""A chat model, or one inside a wrapper such as `.bind()` or `.with_retry()`."""

DEFAULT_LOCAL_MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"

# In order of preference: each provider's small model, and the variables that can hold its key.
_HOSTED_DEFAULTS = {
    "openai": ("gpt-5.4-mini", ["OPENAI_API_KEY"]),
    "anthropic": ("claude-haiku-4-5", ["ANTHROPIC_API_KEY"]),
    "google_genai": ("gemini-flash-lite-latest", ["GOOGLE_API_KEY", "GEMINI_API_KEY"]),
}

_HOW_TO_NAME = 'use "provider:name", as in "openai:gpt-5.4-mini", or "local:<hub id or folder>"'


def default_model_name() -> str:
    """`METATHINKER_MODEL`, else a small model of a provider whose key is set, else the local one."""
    if name := os.getenv("METATHINKER_MODEL", "").strip():
        return name
    for provider, (name, key_variables) in _HOSTED_DEFAULTS.items():
        if any(map(os.getenv, key_variables)):
            return f"{provider}:{name}"
    return DEFAULT_LOCAL_MODEL


def load_model(model: str | Runnable[Any, Any]) -> ChatModel:
    if isinstance(model, Runnable):
        return model
    if not isinstance(model, str):
        raise ValueError(f"{model!r} is not a model: pass a LangChain chat model, or {_HOW_TO_NAME}.")
    provider, _, name = model.strip().partition(":")
    if not provider or not name:
        raise ValueError(f"{model!r} does not name a model: {_HOW_TO_NAME}.")
    if provider == "local":
        return LocalChatModel(model=name)
    from langchain.chat_models import init_chat_model

    settings: dict[str, Any] = {}
    if provider == "openai" and os.getenv("OPENAI_BASE_URL"):
        settings = {"api_key": os.getenv("OPENAI_API_KEY") or "unused", "stream_usage": True}
    return init_chat_model(name, model_provider=provider, **settings)
