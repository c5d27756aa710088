"""Turn a model's name into a chat model, with errors that name their remedy."""

import os
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable

from langgraph_metathinker.models.local.model import LocalChatModel

KEY_VARIABLES = {
    "openai": ["OPENAI_API_KEY"],
    "anthropic": ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
    "google_genai": ["GOOGLE_API_KEY", "GEMINI_API_KEY"],
}

_OWN_DOMAINS = {"openai": ".openai.com", "anthropic": ".anthropic.com", "google_genai": ".googleapis.com"}

# Any of these means that the user signs in another way, which the provider's package judges.
_OTHER_SIGN_INS = ["LANGSMITH_GATEWAY", "GOOGLE_GENAI_USE_VERTEXAI"]

ChatModel: TypeAlias = Runnable[LanguageModelInput, AIMessage]
"""A chat model, or one inside a wrapper such as `.bind()` or `.with_retry()`."""

DEFAULT_LOCAL_MODEL = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"

# Each provider's small model, in order of preference.
_HOSTED_DEFAULTS = {
    "openai": "gpt-6-luna",
    "anthropic": "claude-haiku-5-5",
    "google_genai": "gemini-flash-lite-latest",
}

_HOW_TO_NAME = 'use "provider:name", as in "openai:gpt-6-luna", or "local:<hub id or folder>"'


def default_model_name() -> str:
    """`METATHINKER_MODEL`, else a small model of a provider whose key is set, else the local one."""
    if name := os.getenv("METATHINKER_MODEL", "").strip():
        return name
    for provider, name in _HOSTED_DEFAULTS.items():
        if has_key(provider):
            return f"{provider}:{name}"
    return DEFAULT_LOCAL_MODEL


def load_as_named(
    model: str | Runnable[Any, Any], base_url: str | None = None, api_key_env: str | None = None
) -> ChatModel:
    """The chat model for `"provider:name"` or `"local:<hub id or folder>"`. Any @ is part of the name."""
    if isinstance(model, Runnable):
        return model
    if not isinstance(model, str):
        raise ValueError(f"{model!r} is not a model: pass a LangChain chat model, or {_HOW_TO_NAME}.")
    provider, _, name = model.strip().partition(":")
    if not provider or not name:
        raise ValueError(f"{model!r} does not name a model: {_HOW_TO_NAME}.")
    if provider == "local":
        if base_url or api_key_env:
            raise ValueError(f"{model!r} runs in this process, so it takes no base_url or api_key_env.")
        return LocalChatModel(model=name)
    return _load_hosted(provider, name, _connection(provider, name, base_url, api_key_env))


def has_key(provider: str) -> bool:
    return any(map(os.getenv, KEY_VARIABLES[provider]))


def _connection(provider: str, name: str, base_url: str | None, api_key_env: str | None) -> dict[str, Any]:
    """The address and the key to give a provider's class, where it should not find its own."""
    settings: dict[str, Any] = {}
    if base_url:
        settings["azure_endpoint" if provider == "azure_openai" else "base_url"] = base_url
    if api_key_env:
        if not (key := os.getenv(api_key_env, "").strip()):
            raise ValueError(f'"{provider}:{name}" needs a key: set {api_key_env}.')
        if provider == "ollama":
            return settings | {"client_kwargs": {"headers": {"Authorization": f"Bearer {key}"}}}
        return settings | {"api_key": key}
    if provider not in KEY_VARIABLES:
        return settings
    # The clients insist on a key, and would send the provider's own to any server.
    if base_url and not (urlsplit(base_url).hostname or "").endswith(_OWN_DOMAINS[provider]):
        return settings | {"api_key": "unused"}
    if provider == "openai" and (os.getenv("OPENAI_BASE_URL") or os.getenv("OPENAI_API_BASE")):
        return settings | {"api_key": os.getenv("OPENAI_API_KEY") or "unused"}
    if not has_key(provider) and not any(map(os.getenv, _OTHER_SIGN_INS)):
        # Some packages would notice only at the first call.
        raise ValueError(
            f'"{provider}:{name}" needs a key: set {KEY_VARIABLES[provider][0]}, or name a "local:" model.'
        )
    return settings


def _load_hosted(provider: str, name: str, settings: dict[str, Any]) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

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
