"""Tell from a tool loop's messages that its model is stuck, so that the next candidate takes over."""

import json
import re
from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from pydantic_core import from_json

from langgraph_metathinker.models.replies import Reply

# OpenAI's tool messages have no status, and many tools return an error as text.
_ERROR_TEXT = re.compile(
    r"\W{0,8}(?:[\w.]{0,60}(?:error|exception)\s?[:(\]>]|(?:error|failed)\W*\Z|failed(?::| to )"
    r"|error (?:\w+ing|while|in|\d{3})\b|an error occurred|traceback \(most recent call last\))",
    re.IGNORECASE,
)
_LONGEST_JSON_ERROR = 10_000
_REJECTED = re.compile(
    r"\W{0,8}(?:(?:the )?(?:user|human) (?:has )?(?:rejected|denied|declined)"
    r"|[^\n]{0,80}(?:rejected|denied|declined) by (?:the |a )?(?:user|human))",
    re.IGNORECASE,
)


def climb(ladder: Sequence[str], candidate: str, loop: Sequence[BaseMessage]) -> tuple[str, list[str]]:
    """The candidate for the next call, and a sentence for each climb on the way to it.

    Args:
        ladder: The candidates' names, lowest first.
        candidate: The one that wrote the first reply in `loop`.
        loop: Replies and tool results of one turn.
    """
    climbs, above = [], ladder[ladder.index(candidate) + 1 :]
    rounds = _rounds(loop) if above else []
    for higher in above:
        if not (stuck := _first_stuck(rounds)):
            break
        index, reason = stuck
        climbs.append(f"{candidate} {reason}, so {higher} took over.")
        candidate, rounds = higher, rounds[index + 1 :]  # the next candidate starts with a clean record
    return candidate, climbs


_Round = tuple[AIMessage, dict[str | None, ToolMessage]]
"""A reply, and the results of its calls by id."""


def _rounds(loop: Sequence[BaseMessage]) -> list[_Round]:
    rounds: list[_Round] = []
    for message in loop:
        if isinstance(message, AIMessage):
            rounds.append((message, {}))
        elif isinstance(message, ToolMessage) and rounds:
            rounds[-1][1][message.tool_call_id] = message
    return rounds


def _first_stuck(rounds: Sequence[_Round]) -> tuple[int, str] | None:
    """The index of the first round that shows the model to be stuck, and how it does."""
    last_failed = False
    earlier: dict[str, object] = {}  # each call's latest result
    for index, (reply, results) in enumerate(rounds):
        if not Reply.of(reply).finished:
            return index, "was cut off"
        # A person who rejects a call has not shown the model to be at fault.
        ran = [(call, results.get(call["id"])) for call in reply.tool_calls]
        ran = [(call, result) for call, result in ran if not (result and _REJECTED.match(result.text))]
        for failed in [*(_is_error(result) for _, result in ran), *(True for _ in reply.invalid_tool_calls)]:
            if failed and last_failed:
                return index, "had two tool errors or invalid calls in a row"
            last_failed = failed
        latest = {
            json.dumps([call["name"], call["args"]], sort_keys=True, default=str): (call, result.content)
            for call, result in ran
            if result
        }
        for key, (call, content) in latest.items():
            # To poll a job, or to run the tests again, is progress as long as the result changes.
            if earlier.get(key) == content:
                return index, f"repeated a call to {call['name']}"
            earlier[key] = content
    return None


def _is_error(result: ToolMessage | None) -> bool:
    if result is None:
        return False
    text = result.text.strip()
    if result.status == "error" or _ERROR_TEXT.match(text):
        return True
    try:
        fields = from_json(text) if text.startswith("{") and len(text) <= _LONGEST_JSON_ERROR else {}
    except ValueError:
        return False
    return bool(fields.get("error") or fields.get("isError") or fields.get("status") == "error")
