"""Keep rejected text, hidden thinking and providers' error texts from clients.

Each function copies only the keys that it names, so a key that the record gains later stays private.
"""

from collections.abc import Mapping
from typing import Any, cast

from langchain_core.messages import AIMessage

from langgraph_metathinker.answers import strip_thinking
from langgraph_metathinker.results import STEPPED_DOWN, Attempt, Reasoning

WITHHELD = "Withheld by the server."

_OF_A_TURN = (
    *("id", "feature", "group", "status", "stopped", "kind"),
    *("candidate", "style", "confidence", "usage"),
)
_OF_AN_ATTEMPT = (
    *("arm", "candidate", "reasoning_effort", "style"),
    *("outcome", "usage", "stated_confidence", "finish_reason"),
)
_OF_AN_EVENT = ("type", "kind", "candidate", "style", "outcome", "step", "states", "depth", "usage")


def public_reasoning(reasoning: Reasoning) -> Reasoning:
    is_refuted = any(attempt["outcome"] == "refuted" for attempt in reasoning["attempts"])
    shown = _only(reasoning, _OF_A_TURN) | _texts(reasoning, True, is_refuted)
    if (reasoning["error"] or "").startswith(STEPPED_DOWN):
        shown["error"] = reasoning["error"]
    attempts = [_public_attempt(attempt, is_refuted) for attempt in reasoning["attempts"]]
    return cast(Reasoning, shown | {"attempts": attempts})


def public_event(event: Mapping[str, Any], after_refutation: bool) -> dict[str, Any]:
    return _only(event, _OF_AN_EVENT) | _texts(event, _stands(event), after_refutation)


def public_message(message: AIMessage) -> AIMessage:
    """A message or a chunk with its text and tool calls, and none of a provider's other blocks or fields."""
    metadata = _only(message.response_metadata, ("finish_reason", "normalized_finish_reason"))
    shown = {"content": str(message.text), "additional_kwargs": {}, "response_metadata": metadata}
    return message.model_copy(update=shown)


def _public_attempt(attempt: Attempt, is_refuted: bool) -> dict[str, Any]:
    return _only(attempt, _OF_AN_ATTEMPT) | _texts(attempt, _stands(attempt), is_refuted) | {"text": ""}


def _texts(record: Mapping[str, Any], stands: bool, is_refuted: bool) -> dict[str, Any]:
    texts = {key: record[key] and WITHHELD for key in ("error", "reason") if key in record}
    for key in record.keys() & {"answer", "stated_answer"}:
        texts[key] = record[key] and strip_thinking(record[key]) if stands else None
    if "rationale" in record:  # a model may have written it, in a rejected reply or after reading one
        texts["rationale"] = WITHHELD if is_refuted else record["rationale"]
    return texts


def _stands(record: Mapping[str, Any]) -> bool:
    return record.get("outcome") in ("confirmed", "unchecked")


def _only(record: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: record[key] for key in keys if key in record}
