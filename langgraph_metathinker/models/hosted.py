"""A provider's chat model, through LangChain, with errors that name their remedy."""

import os
from typing import Any

from langchain_core.language_models import BaseChatModel

KEY_VARIABLES = {
    "openai": ["OPENAI_API_KEY"],
    "anthropic": ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
    "google_genai": ["GOOGLE_API_KEY", "GEMINI_API_KEY"],
}

# Any of these means that the user signs in another way, which the provider's package judges.
_OTHER_SIGN_INS = ["LANGSMITH_GATEWAY", "GOOGLE_GENAI_USE_VERTEXAI"]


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
