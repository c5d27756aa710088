"""Which candidate runs an agent's tool loop: one choice a turn, and the next one up when it is stuck.

These are functions of the messages, so the middleware and the stateless OpenAI routes choose alike.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from pydantic_core import from_json

from langgraph_metathinker.jobs import Routine
from langgraph_metathinker.models.caller import Caller
from langgraph_metathinker.models.history import turn_start
from langgraph_metathinker.models.replies import Reply
from langgraph_metathinker.problem import read_problem
from langgraph_metathinker.selection.climbing import LadderPolicy
from langgraph_metathinker.selection.policy import Policy
from langgraph_metathinker.selection.view import Choice, TurnView, by_table
from langgraph_metathinker.styles import DIRECT, Style

# OpenAI's tool messages have no status, and many tools return an error as text.
_ERROR_TEXT = re.compile(
    r"\W{0,8}(?:[\w.]{0,60}(?:error|exception)\s?[:(\]>]|(?:error|failed)\W*\Z|failed(?::| to )"
    r"|error (?:\w+ing|while|in|\d{3})\b|an error occurred|traceback \(most recent call last\))",
    re.IGNORECASE,
)
_LONGEST_JSON_ERROR = 10_000


def choose(
    policy: Policy,
    styles: Mapping[str, Style],
    messages: Sequence[AnyMessage],
    caller: Caller | None,
    *,
    cheapest: bool = False,
) -> Routine[Choice]:
    """The policy's best single attempt at the user's last message. The tool loop since then has no say.

    Args:
        policy: The graph's or the middleware's.
        styles: The styles on offer.
        messages: The conversation.
        caller: Lets a selector ask a model.
        cheapest: With no evidence for any candidate, take the first and not the last.
    """
    last = next(reversed(list(policy.rungs)), None)
    try:
        problem = read_problem(messages[: turn_start(messages)])
    except ValueError as error:  # an agent may run on input that is no question
        return Choice(DIRECT, "open", str(error), candidate=last)
    # An agent's reply has no stated confidence and no second opinion that could justify a cheaper model.
    keeps_last = isinstance(policy, LadderPolicy) and not (policy.selector.picks_candidate or cheapest)
    view = TurnView(problem, styles, caller, effort="low", named_candidate=last if keeps_last else None)
    choice = yield from policy.next_attempt(view)
    assert choice is not None, "A policy always makes a first attempt."
    if choice.style.search:
        linear = by_table(view, choice.kind, f"{choice.style.name} is a search, so the kind decides")
        choice = replace(choice, style=linear.style, rationale=linear.rationale)
    if keeps_last:
        why = f"{choice.rationale} With no router or selector to name a cheaper candidate, {last} runs."
        return replace(choice, rationale=why)
    return choice


def next_up(policy: Policy, candidate: str) -> str | None:
    return dict(pairwise(policy.rungs)).get(candidate)


def climb(policy: Policy, candidate: str, loop: Sequence[AnyMessage]) -> tuple[str, list[str]]:
    """The candidate for the next call, and a sentence for each climb on the way to it.

    Args:
        policy: Has the ladder.
        candidate: The one that wrote the first reply in `loop`.
        loop: Replies and tool results of one turn.
    """
    rounds, climbs = _rounds(loop), []
    while (higher := next_up(policy, candidate)) and (stuck := _first_stuck(rounds)):
        index, reason = stuck
        climbs.append(f"{candidate} {reason}, so {higher} took over.")
        candidate, rounds = higher, rounds[index + 1 :]  # the next candidate starts with a clean record
    return candidate, climbs


_Round = tuple[AIMessage, dict[str | None, ToolMessage]]
"""A reply, and the results of its calls by id."""


def _rounds(loop: Sequence[AnyMessage]) -> list[_Round]:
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
    earlier: dict[str, tuple[int, object]] = {}  # for each call, its latest round and result
    for index, (reply, results) in enumerate(rounds):
        if not Reply.of(reply).finished:
            return index, "was cut off"
        failures = [_is_error(results.get(call["id"])) for call in reply.tool_calls]
        for failed in [*failures, *(True for _ in reply.invalid_tool_calls)]:
            if failed and last_failed:
                return index, "had two tool errors or invalid calls in a row"
            last_failed = failed
        for call in reply.tool_calls:
            key = json.dumps([call["name"], call["args"]], sort_keys=True, default=str)
            result = results[call["id"]].content if call["id"] in results else None
            when, before = earlier.get(key, (index, None))
            # To run the tests again after an edit is no repeat, unless their result is the same too.
            if when == index - 1 or (when < index and before == result):
                return index, f"repeated a call to {call['name']}"
            earlier[key] = index, result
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
