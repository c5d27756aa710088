"""See through the wrappers around a chat model: bindings, retries, fallbacks and configurable models."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.configurable import DynamicRunnable

# A model's fields that go into the request as they are, and win over its other fields.
PASSED_ON = ("model_kwargs", "extra_body", "options")


def resolved(model: Any, config: RunnableConfig) -> Any:
    """The model that a run's configuration picks."""
    if isinstance(model, RunnableBindingBase):
        own = model.config.get("configurable", {})
        bound = resolved(model.bound, {"configurable": own | config.get("configurable", {})})
        return model if bound is model.bound else model.model_copy(update={"bound": bound})
    if isinstance(model, RunnableWithFallbacks):
        return with_each(model, lambda each: resolved(each, config))
    if isinstance(model, DynamicRunnable):
        return resolved(model.prepare(config)[0], config)
    if type(model).__name__ == "_ConfigurableModel":  # from `init_chat_model`, with no public way in
        return resolved(model._model(config), config)
    return model


def with_innermost(model: Any, replace: Callable[[Any], Any]) -> Any:
    """A copy of the wrappers, with each model inside them replaced."""
    if isinstance(model, RunnableBindingBase):
        return model.model_copy(update={"bound": with_innermost(model.bound, replace)})
    if isinstance(model, RunnableWithFallbacks):
        return with_each(model, lambda each: with_innermost(each, replace))
    return replace(model)


def with_each(model: RunnableWithFallbacks[Any, Any], replace: Callable[[Any], Any]) -> Any:
    first, *rest = map(replace, model.runnables)
    return model.model_copy(update={"runnable": first, "fallbacks": rest})


def settings_of(model: Any) -> Iterator[Mapping[str, Any]]:
    """Every group of settings in the model and its wrappers, those that win first."""
    if isinstance(model, RunnableBindingBase):
        yield from _with_passed_on(model.kwargs)
        yield from settings_of(model.bound)
    elif isinstance(model, RunnableWithFallbacks):
        for each in model.runnables:
            yield from settings_of(each)
    else:
        yield from _with_passed_on(vars(model))


def _with_passed_on(settings: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [*(settings[name] for name in PASSED_ON if isinstance(settings.get(name), dict)), settings]


def innermost(model: Any) -> list[Any]:
    """The models inside the wrappers: the first choice, then its fallbacks."""
    if isinstance(model, RunnableBindingBase):
        return innermost(model.bound)
    if isinstance(model, RunnableWithFallbacks):
        return [inner for each in model.runnables for inner in innermost(each)]
    if isinstance(model, DynamicRunnable):
        return innermost(model.default)
    return [model]


def own_name(model: Any) -> str | None:
    """The name that an unwrapped model sends to its provider."""
    fields = vars(model).get("_default_config") or vars(model)
    names = (fields.get(field) for field in ("model_name", "model", "model_id", "deployment_name"))
    return next((name for name in names if name and isinstance(name, str)), None)


def model_name(model: Any) -> str:
    """What to call a model in results: its own name, or else that of its class."""
    first = innermost(model)[0]
    return own_name(first) or type(first).__name__
