"""What differs from one provider to the next: one class for each, on top of a base for all others."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from langgraph_metathinker.models.loading import ChatModel
from langgraph_metathinker.models.local.model import LocalChatModel
from langgraph_metathinker.models.providers.anthropic import Anthropic, Bedrock
from langgraph_metathinker.models.providers.google import Google
from langgraph_metathinker.models.providers.openai import OpenAI, OpenRouter
from langgraph_metathinker.models.providers.provider import Changes, Provider
from langgraph_metathinker.models.providers.self_hosted import Local, Ollama
from langgraph_metathinker.models.wrappers import rewrapped, unwrapped

__all__ = [
    "Changes",
    "Provider",
    "for_tools",
    "provider_of",
    "providers_of",
    "reconfigured",
    "with_bound",
    "with_each",
    "without_retries",
]

# Matched by name, so that no provider's package has to be imported.
_BY_PACKAGE: dict[str, type[Provider]] = {
    "langchain_anthropic": Anthropic,
    "langchain_google_genai": Google,
    "langchain_ollama": Ollama,
    "langchain_openai": OpenAI,
    "langchain_openrouter": OpenRouter,
}


def provider_of(model: Any, bound: Mapping[str, Any]) -> Provider:
    """The provider of an unwrapped model that is called with these arguments."""
    model_class: type = type(model)
    return _provider_class(model_class)(model, bound)


def providers_of(model: Any) -> list[Provider]:
    """The provider of a model that may be wrapped, followed by those of its fallbacks."""
    return [provider_of(inner, bound) for inner, bound in unwrapped(model)]


def with_each(model: Any, change: Callable[[Provider], Provider]) -> ChatModel:
    """The wrappers around what `change` makes of the model, and of each of its fallbacks."""
    copy: ChatModel = rewrapped(model, lambda inner, bound: change(provider_of(inner, bound)).runnable())
    return copy


def reconfigured(model: Any, changes_for: Callable[[Provider], Changes]) -> ChatModel:
    """A copy of the model and its fallbacks, each with the changes that its provider calls for."""
    return with_each(model, lambda provider: provider.changed(changes_for(provider)))


def without_retries(model: Any) -> ChatModel:
    """A copy whose SDK neither retries nor waits on Retry-After. The user's `.with_retry()` stays."""
    return with_each(model, lambda provider: provider.without_retries())


def for_tools(model: Any) -> ChatModel:
    """A copy of the model that takes tools at its thinking level."""
    return reconfigured(model, lambda provider: provider.allow_tools())


def with_bound(model: Any, bind: Callable[[Any], Any]) -> ChatModel:
    """Apply `bind` inside the wrappers. Called on a wrapper, `bind_tools` would drop what that adds."""

    def finished(provider: Provider) -> Any:
        return provider.changed(provider.allow_tools() if provider.bound.get("tools") else {}).finished()

    def replace(inner: Any, bound: Mapping[str, Any]) -> Any:
        return rewrapped(bind(inner), lambda each, added: finished(provider_of(each, {**bound, **added})))

    copy: ChatModel = rewrapped(model, replace)
    return copy


@cache
def _provider_class(model_class: type) -> type[Provider]:
    if issubclass(model_class, LocalChatModel):
        return Local
    for base in model_class.__mro__:
        if provider := _BY_PACKAGE.get(base.__module__.partition(".")[0]):
            return provider
    # Several packages reach Bedrock, and all name this field alike.
    is_bedrock = "additional_model_request_fields" in getattr(model_class, "model_fields", ())
    return Bedrock if is_bedrock else Provider
