"""See through the wrappers around a chat model: bindings, retries, fallbacks and configurable models."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextvars import Context
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import ensure_config
from langchain_core.runnables.configurable import DynamicRunnable


class Deferred(Runnable[Any, Any]):
    """A change to a configurable model, which has to wait until a run's configuration picks the model."""

    def __init__(self, model: Any, change: Callable[[Any], Any]) -> None:
        self.model, self.change = model, change

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return resolved(self, ensure_config(config)).invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await resolved(self, ensure_config(config)).ainvoke(input, config, **kwargs)

    def bind_tools(self, *args: Any, **kwargs: Any) -> "Deferred":
        return Deferred(self, lambda model: model.bind_tools(*args, **kwargs))


class AskedForJson(RunnableBindingBase[Any, Any]):
    """A model that cannot be held to a format, and is asked for it at the end of the system prompt."""

    instruction: str

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return _unfenced(super().invoke(self._asking(input), config, **kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return _unfenced(await super().ainvoke(self._asking(input), config, **kwargs))

    stream, astream = Runnable.stream, Runnable.astream  # in one piece, since a code fence may have to go

    def _asking(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        start = next((i for i, each in enumerate(messages) if each.type != "system"), len(messages))
        return [*messages[:start], SystemMessage(self.instruction), *messages[start:]]


def _unfenced(message: BaseMessage) -> BaseMessage:
    """Models put JSON in a code fence even when told not to."""
    if not (fenced := re.fullmatch(r"```(?:json)?\n(.*)```", message.text.strip(), re.DOTALL)):
        return message
    others = [block for block in message.content if isinstance(block, dict) and block.get("type") != "text"]
    text = fenced[1].strip()
    return message.model_copy(
        update={"content": [*others, {"type": "text", "text": text}] if others else text}
    )


def resolved(model: Any, config: RunnableConfig) -> Any:
    """The model that a run's configuration picks."""
    if isinstance(model, RunnableBindingBase):
        own = model.config.get("configurable", {})
        bound = resolved(model.bound, {"configurable": own | config.get("configurable", {})})
        return model if bound is model.bound else model.model_copy(update={"bound": bound})
    if isinstance(model, RunnableWithFallbacks):
        return _with_each(model, lambda each: resolved(each, config))
    if isinstance(model, Deferred):
        return model.change(resolved(model.model, config))
    if isinstance(model, DynamicRunnable):
        return resolved(model.prepare(config)[0], config)
    if is_configurable(model):  # from `init_chat_model`, which hands any attribute on to the model it picks
        # The empty context keeps the current run's callbacks out of the copy.
        picked = Context().run(model.with_config, configurable=config.get("configurable", {}))
        return resolved(picked.model_copy(), config)
    return model


def is_configurable(model: Any) -> bool:
    """Whether a run's configuration decides what this unwrapped model is."""
    return isinstance(model, Deferred | DynamicRunnable) or type(model).__name__ == "_ConfigurableModel"


def unwrapped(model: Any, bound: Mapping[str, Any] = {}) -> list[tuple[Any, Mapping[str, Any]]]:
    """Each model inside the wrappers, with the arguments bound to it: the first choice, then fallbacks."""
    if isinstance(model, RunnableBindingBase):
        return unwrapped(model.bound, {**model.kwargs, **bound})
    if isinstance(model, RunnableWithFallbacks):
        return [inner for each in model.runnables for inner in unwrapped(each, bound)]
    if isinstance(model, DynamicRunnable):
        return unwrapped(model.default, bound)
    if isinstance(model, Deferred):
        return unwrapped(model.model, bound)
    return [(model, bound)]


def innermost(model: Any) -> list[Any]:
    """The models inside the wrappers: the first choice, then its fallbacks."""
    return [inner for inner, _ in unwrapped(model)]


def rewrapped(
    model: Any, replace: Callable[[Any, Mapping[str, Any]], Any], bound: Mapping[str, Any] = {}
) -> Any:
    """A copy of the wrappers around `replace(model, bound_arguments)`, for each model inside them.

    The wrappers lose their bound arguments, so `replace` has to bind those that it wants to keep.
    """
    if isinstance(model, RunnableBindingBase):
        inner = rewrapped(model.bound, replace, {**model.kwargs, **bound})
        only_binds = isinstance(model, RunnableBinding) and not (model.config or model.config_factories)
        return inner if only_binds else model.model_copy(update={"bound": inner, "kwargs": {}})
    if isinstance(model, RunnableWithFallbacks):
        return _with_each(model, lambda each: rewrapped(each, replace, bound))
    if is_configurable(model):
        return Deferred(model, lambda picked: rewrapped(picked, replace, bound))
    return replace(model, bound)


def with_arguments(model: Any, arguments: Mapping[str, Any]) -> Any:
    """The model with these arguments bound, if there are any."""
    return model.bind(**arguments) if arguments else model


def own_name(model: Any) -> str | None:
    """The name that an unwrapped model sends to its provider."""
    fields = vars(model).get("_default_config") or vars(model)
    names = (fields.get(field) for field in ("model_name", "model", "model_id", "deployment_name"))
    return next((name for name in names if name and isinstance(name, str)), None)


def model_name(model: Any) -> str:
    """What to call a model in results: its own name, or else that of its class."""
    first = innermost(model)[0]
    return own_name(first) or type(first).__name__


def _with_each(model: RunnableWithFallbacks[Any, Any], replace: Callable[[Any], Any]) -> Any:
    first, *rest = map(replace, model.runnables)
    return model.model_copy(update={"runnable": first, "fallbacks": rest})
