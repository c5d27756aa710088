"""Turn a model's name into a chat model, with errors that name their remedy."""

import os
from typing import Any, TypeAlias

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable

from langgraph_metathinker.models.local.model import LocalChatModel

KEY_VARIABLES = {
    "openai": ["OPENAI_API_KEY"],
    "anthropic": ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
    "google_genai": ["GOOGLE_API_KEY", "GEMINI_API_KEY"],
}

# Any of these means that the user signs in another way, which the provider's package judges.
_OTHER_SIGN_INS = ["LANGSMITH_GATEWAY", "GOOGLE_GENAI_USE_VERTEXAI"]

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


def load_as_named(model: str | Runnable[Any, Any]) -> ChatModel:
    """The chat model for `"provider:name"` or `"local:<hub id or folder>"`. Any @ is part of the name."""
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


def has_key(provider: str) -> bool:
    return any(map(os.getenv, KEY_VARIABLES[provider]))


def load_hosted(provider: str, name: str) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

    settings: dict[str, Any] = {}
    if provider == "openai" and (os.getenv("OPENAI_BASE_URL") or os.getenv("OPENAI_API_BASE")):
        # The client insists on a key, and asks another server for a stream's usage only when told to.
        settings = {"api_key": os.getenv("OPENAI_API_KEY") or "unused", "stream_usage": True}
    elif provider in KEY_VARIABLES and not has_key(provider) and not any(map(os.getenv, _OTHER_SIGN_INS)):
        # Some packages would notice only at the first call.
        raise ValueError(
            f'"{provider}:{name}" needs a key: set {KEY_VARIABLES[provider][0]}, or name a "local:" model.'
        )
    try:
        model: BaseChatModel = init_chat_model(name, model_provider=provider, **settings)
    except ImportError:
        raise  # Already one line, with the `pip install` command.
    except Exception as error:  # Each provider has its own exception for a missing setting.
        reason = " ".join(str(error).split())
        if reason.startswith("Unsupported provider"):
            providers = reason.rpartition(": ")[2]
            raise ValueError(f"Unknown provider {provider!r}: use one of local, {providers}.") from None
        raise ValueError(f'Cannot set up "{provider}:{name}": {reason}') from error
    return model
