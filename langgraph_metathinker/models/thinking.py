"""Set how long a model thinks, and leave room for it: thinking is spent from the cap before the reply is."""

from typing import Any

from langgraph_metathinker.models.providers import Changes, Provider, providers_of, reconfigured
from langgraph_metathinker.models.wrappers import is_configurable

THINKING_ROOM = 16_000

# Enough for a model that cannot stop thinking to choose a style or give a score at a low level.
BRIEF_THINKING_ROOM = 4_000


def with_level(model: Any, level: str) -> Any:
    """A copy of the model, and of its fallbacks, that thinks at this level.

    Args:
        model: A chat model, which may be wrapped.
        level: A level such as `"low"`, or `"none"` for no thinking. It is sent as it is to a model whose
            levels are unknown.

    Raises:
        ValueError: The model is known not to take the level. The message lists those that it takes.
    """
    return reconfigured(model, lambda provider: _set_level(provider, level))


def at_lowest_level(model: Any) -> Any:
    """The model at the lowest level that it is known to take. With no such level, the model itself."""
    may_change = is_configurable(model) or any(each.set_lowest_level() for each in providers_of(model))
    return reconfigured(model, lambda provider: provider.set_lowest_level()) if may_change else model


def levels_of(model: Any) -> list[str] | None:
    """The thinking levels that a model takes, lowest first, or None if that is unknown."""
    levels = providers_of(model)[0].levels
    return list(levels) if levels else None


def thinks(model: Any) -> bool:
    """Whether the model reasons before it replies, by its settings or by default."""
    provider = providers_of(model)[0]
    return provider.thinks and (provider.level or provider.default_level) != "minimal"


def thinking_room(provider: Provider, *, brief: bool = False, if_sure: bool = False) -> int:
    """How many tokens to add to a cap for the model's thinking.

    Args:
        provider: The model and its settings.
        brief: The call only chooses, scores or formats.
        if_sure: Leave no room for a model that can think but by default does not.
    """
    level = provider.level or provider.default_level
    if not provider.level and provider.profile.get("reasoning_output") and level == "none" and not if_sure:
        return THINKING_ROOM  # a gateway or a new version may change the default
    if level in (None, "none"):
        return 0
    is_low = level in ("minimal", "low") or 0 < provider.thinking_budget <= BRIEF_THINKING_ROOM
    return max(provider.thinking_budget, BRIEF_THINKING_ROOM if brief and is_low else THINKING_ROOM)


def _set_level(provider: Provider, level: str) -> Changes:
    levels = provider.levels
    if levels and level not in levels:
        raise ValueError(
            f"{provider.name or type(provider.model).__name__} cannot take the thinking level {level!r}. "
            f"Valid levels: {', '.join(levels)}."
        )
    # A model that cannot think may refuse the setting itself.
    return {} if levels == ["none"] else provider.set_level(level)
