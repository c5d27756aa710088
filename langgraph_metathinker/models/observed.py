"""What a model's replies have shown about it that its settings do not say."""

from dataclasses import dataclass
from typing import Any
from weakref import finalize

from langgraph_metathinker.answers import strip_thinking
from langgraph_metathinker.models.caps import ServerLimit
from langgraph_metathinker.models.replies import Reply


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
