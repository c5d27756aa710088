"""Leave room for a reasoning model, which spends its cap on hidden tokens before it writes a word."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakValueDictionary

from langchain_core.messages import AIMessage

from langgraph_metathinker.answers import strip_thinking
from langgraph_metathinker.llm.replies import Reply
from langgraph_metathinker.llm.wrappers import settings_of, with_innermost

THINKING_ROOM = 16_000
MIN_ANTHROPIC_BUDGET = 1_024

_SWITCHES = ("reasoning", "reasoning_effort", "thinking", "thinking_budget", "thinking_level")
_OFF = (None, False, "none", {"effort": "none"}, {"type": "disabled"})

# By id, as models are not hashable.
_seen_thinking: WeakValueDictionary[int, Any] = WeakValueDictionary()


def thinking_room(model: Any) -> int:
    """What the model's profile or settings call for."""
    return max(map(_room_for, settings_of(model)))


def was_seen_thinking(model: Any) -> bool:
    return id(model) in _seen_thinking


def note_thinking(model: Any, reply: Reply) -> None:
    """Many reasoning models have no profile and think by default. Only their replies give them away."""
    counts = reply.message.usage_metadata
    hidden = counts and counts.get("output_token_details", {}).get("reasoning")
    if hidden or (not reply.finished and _wrote_only_thoughts(reply.message)):
        _seen_thinking[id(model)] = model


def thinking_within(thinking: Any, cap: int) -> Any:
    """Anthropic refuses a thinking budget that is not below the cap. Half the cap is left for the reply."""
    if _budget_in(thinking) < cap:
        return thinking
    return (
        {**thinking, "budget_tokens": cap // 2} if cap // 2 >= MIN_ANTHROPIC_BUDGET else {"type": "disabled"}
    )


def _room_for(settings: Mapping[str, Any]) -> int:
    budget = max(_budget_in(settings.get("thinking")), settings.get("thinking_budget") or 0)
    switched_on = any(settings.get(switch) not in _OFF for switch in _SWITCHES)
    thinks = switched_on or (settings.get("profile") or {}).get("reasoning_output")
    return max(budget, THINKING_ROOM) if thinks else 0


def _budget_in(thinking: Any) -> int:
    return thinking.get("budget_tokens", 0) if isinstance(thinking, dict) else 0


def _wrote_only_thoughts(message: AIMessage) -> bool:
    wrote = message.text.strip() or (message.usage_metadata and message.usage_metadata["output_tokens"])
    return bool(wrote) and not strip_thinking(message.text) and not message.tool_calls


def with_level(model: Any, level: str) -> Any:
    """A copy of the model that thinks at this level."""
    return with_innermost(model, lambda inner: inner.model_copy(update={"reasoning_effort": level}))


def at_lowest_level(model: Any) -> Any:
    return model


def thinks(model: Any) -> bool:
    return any(group.get(switch) not in _OFF for group in settings_of(model) for switch in _SWITCHES)
