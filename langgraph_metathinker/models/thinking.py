"""How long a model may think and write. Its thinking is spent from the output cap before its reply is."""

import re
from dataclasses import dataclass
from typing import Any
from weakref import finalize

from langgraph_metathinker.answers import strip_thinking
from langgraph_metathinker.models.loading import ChatModel
from langgraph_metathinker.models.providers import Changes, Provider, providers_of, reconfigured, with_each
from langgraph_metathinker.models.replies import Reply
from langgraph_metathinker.models.wrappers import is_configurable

THINKING_ROOM = 16_000

# Enough for a model that cannot stop thinking to choose a style or give a score at a low level.
BRIEF_THINKING_ROOM = 4_000

MIN_OUTPUT_TOKENS = 16

# How OpenAI, vLLM, Anthropic and Text Generation Inference word a refusal of the cap.
_OUTPUT_LIMIT = re.compile(r"(?:supports at most|max_tokens: \d+ >) (\d{1,9})(?: completion tokens|,)")
_CONTEXT_LIMIT = re.compile(
    r"(?:maximum context length is |exceed context limit: \d+ \+ \d+ > |`max_new_tokens` must be <= "
    r"|cannot be greater than max_model_len[^\d.]{1,24})(\d{1,9})"
)
_PROMPT_SIZE = re.compile(
    r"\((\d{1,9}) in the messages|(?:your request has|exceed context limit:|Given:|resulted in) (\d{1,9})"
)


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


def capped(model: Any, cap: int) -> ChatModel:
    """A copy that writes at most `cap` tokens, reports its usage and notices a cut stream."""

    def with_cap(provider: Provider) -> Provider:
        return provider.prepared().changed(provider.set_cap(min(cap, highest_cap(provider) or cap)))

    return with_each(model, with_cap)


def highest_cap(provider: Provider) -> int | None:
    """The cap that the user set on the model, or else the most that it can write."""
    return provider.own_cap or provider.profile.get("max_output_tokens")


@dataclass(frozen=True)
class ServerLimit:
    """A limit that a server named when it refused a cap."""

    tokens: int
    includes_prompt: bool
    prompt_tokens: int | None = None
    """The size of the refused prompt, if the server gave it."""

    @classmethod
    def named_in(cls, error: Exception) -> "ServerLimit | None":
        text = str(error)
        if output := _OUTPUT_LIMIT.search(text):
            return cls(int(output[1]), includes_prompt=False)
        if context := _CONTEXT_LIMIT.search(text):
            prompt = _PROMPT_SIZE.search(text)
            return cls(int(context[1]), True, int(prompt[1] or prompt[2]) if prompt else None)
        return None

    def cap_for(self, prompt_tokens: int) -> int:
        """The largest cap that the server accepts with a prompt of this size."""
        return self.tokens - prompt_tokens if self.includes_prompt else self.tokens


@dataclass
class Observed:
    """Kept for as long as the model object lives, and shared by every turn that uses it."""

    thinks: bool = False
    """Many reasoning models have no profile and think by default."""
    omits_opening_tag: bool = False
    """Its chat template writes `<think>`, so thoughts look like the reply until `</think>` arrives."""
    limit: ServerLimit | None = None

    def learn_from(self, reply: Reply) -> None:
        counts: Any = reply.message.usage_metadata or {}
        details = counts.get("output_token_details", {})
        counted = any(tokens for name, tokens in details.items() if name.endswith("reasoning"))
        wrote = reply.text.strip() or counts.get("output_tokens")
        only_thought = wrote and not (
            reply.finished or reply.message.tool_calls or strip_thinking(reply.text)
        )
        if counted or only_thought:
            self.thinks = True
        if _closes_unopened_thinking(reply.text):
            self.omits_opening_tag = self.thinks = True


# By id, as models are not hashable.
_observed: dict[int, Observed] = {}


def observed(model: Any) -> Observed:
    """What is known of this model object so far."""
    if id(model) not in _observed:
        _observed[id(model)] = Observed()
        finalize(model, _observed.pop, id(model), None)
    return _observed[id(model)]


def _closes_unopened_thinking(text: str) -> bool:
    """Whether the text starts as a reply would, and a later tag turns that start into thinking."""
    start = text.lstrip()
    if start.startswith(("<", "[")) and not start.startswith(("</", "[/")):
        return False
    return not strip_thinking(f"\0{text}").startswith("\0")
