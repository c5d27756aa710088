"""Cap a model's output. No per-call argument does that for every provider, so the model is copied."""

from collections.abc import Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from langgraph_metathinker.vocabulary import Step

CAP_FIELDS = ("max_tokens", "num_predict", "max_output_tokens")

# A reasoning model spends its cap on hidden tokens before it writes a word.
THINKING_ROOM = 16_000


def output_cap(model: Any, step: Step, visible_tokens: int) -> int:
    """The cap before the budget has its say. One that the user set on the model is never passed."""
    own = None
    while isinstance(model, RunnableBindingBase | RunnableWithFallbacks):
        if isinstance(model, RunnableWithFallbacks):
            model = model.runnable
        else:
            own, model = own or _cap_in(model.kwargs), model.bound
    own = own or _cap_in(vars(model))
    if own and step == "reason":
        return own
    thinks = (getattr(model, "profile", None) or {}).get("reasoning_output")
    wanted = visible_tokens + (THINKING_ROOM if thinks else 0)
    return min(wanted, own or wanted)


def capped(model: Any, cap: int) -> Any:
    """A copy that writes at most `cap` tokens and reports its usage, through any wrappers around it."""
    if isinstance(model, RunnableBindingBase):
        kwargs = {key: value for key, value in model.kwargs.items() if key not in CAP_FIELDS}
        return model.model_copy(update={"bound": capped(model.bound, cap), "kwargs": kwargs})
    if isinstance(model, RunnableWithFallbacks):
        fallbacks = [capped(fallback, cap) for fallback in model.fallbacks]
        return model.model_copy(update={"runnable": capped(model.runnable, cap), "fallbacks": fallbacks})
    if not isinstance(model, BaseChatModel):
        return model
    fields = type(model).model_fields
    update: dict[str, Any] = {field: cap for field in CAP_FIELDS if field in fields}
    # With a custom base URL, ChatOpenAI leaves this unset and a streamed reply has no counts.
    if "stream_usage" in fields and vars(model)["stream_usage"] is None:
        update["stream_usage"] = True
    return model.model_copy(update=update) if update else model


def _cap_in(settings: Mapping[str, Any]) -> int | None:
    caps = (settings.get(field) for field in CAP_FIELDS)
    return next((cap for cap in caps if isinstance(cap, int) and cap > 0), None)
