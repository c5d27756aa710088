"""The record, in plain JSON: a turn under way, its `reasoning` once it ends, and its progress events."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypeAlias, cast
from uuid import uuid4

from langchain_core.exceptions import ModelError
from typing_extensions import TypedDict

from langgraph_metathinker.budget import NO_USAGE, Usage, upgrade_usage
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.request import Group
from langgraph_metathinker.styles import Style
from langgraph_metathinker.vocabulary import Kind, Outcome, Status, Stop, check_version

TURN_VERSION = 3

SOLVER = "solver"
"""The style of an attempt that code made."""

STEPPED_DOWN = "The turn stepped down"
"""Opens the one `error` that quotes no provider, so that a server may show it."""


class TreeNode(TypedDict):
    """One move or thought. A tree is a list of these, the root first, and `id` is the index."""

    id: int
    parent: int | None
    depth: int
    text: str
    status: Literal["new", "open", "expanded", "pruned", "dead_end", "illegal", "repeat", "win"]
    score: float | None
    answer: str | None
    state: Any


class Structured(TypedDict):
    """A structured response as the model wrote it, before it is validated."""

    name: str | None
    """The schema, if the model named one."""
    json: str


class Attempt(TypedDict):
    """One candidate's try at a request in one style, and what came of it."""

    arm: str
    """Its candidate and style in one name, as in a collect file."""
    candidate: str | None
    """None for an attempt that code made."""
    reasoning_effort: str | None
    style: str
    rationale: str
    definition: NotRequired[dict[str, Any]]
    """Arguments for `Style`, if the style was not on offer."""
    answer: str | None
    outcome: Outcome
    usage: Usage
    text: str
    """The model's reply, or a search's winning path."""
    stated_answer: NotRequired[str]
    """The answer as the model gave it, such as "5 mg", where `answer` is only its normal form."""
    stated_confidence: NotRequired[float]
    """The model's own estimate, from 0 to 1."""
    reason: NotRequired[str]
    """Why the answer was refuted."""
    error: NotRequired[str]
    """The provider's fault."""
    outage: NotRequired[bool]
    """The fault says that the model is down, and nothing about this request."""
    refusal: NotRequired[str]
    """Why the model or its provider refused."""
    finish_reason: NotRequired[str]
    """Why the reply was cut off: `length`, `content_filter` or the provider's own word."""
    declined: NotRequired[bool]
    """The model said that it cannot tell, or asked a question back."""
    tree: NotRequired[list[TreeNode]]
    structured: NotRequired[Structured]


class Turn(TypedDict):
    """One request being answered. The graph checkpoints it, and clears it at the end."""

    version: int
    id: str
    message_id: str
    """The id of the turn's last input message."""
    options: dict[str, Any]
    feature: str
    group: Group
    is_plain: bool
    """The request is sent as it was written, unless a plan names a style."""
    kind: Kind | None
    """None until the user, a domain or a plan has settled it."""
    may_be_open: bool
    """The selector could not tell whether the request has a definite answer, so the reply will."""
    domain: int | None
    """The index of the domain that recognised the question."""
    start: Any
    """That domain's starting state."""

    plan: Attempt
    """The attempt that is next, or was last, without its result. The three keys below belong to it."""
    output_limit: int | None
    ask_confidence: bool
    as_written: bool

    memo: Any
    """The policy's own notes."""
    attempts: list[Attempt]
    replies: dict[str, dict[str, Any]]
    """The fields of the provider's message, by its attempt's index, for those that are returned whole."""
    checked: int
    """How many of the attempts `check` has seen."""
    usage: Usage
    done: bool
    stopped: Stop | None
    error: str | None
    unsolvable: bool
    streamed_id: str | None
    """The id of the message whose tokens have gone to the user."""


class Reasoning(TypedDict):
    id: str
    feature: str
    group: Group
    answer: str | None
    status: Status
    stopped: Stop | None
    error: str | None
    kind: Kind
    candidate: str | None
    style: str
    rationale: str
    confidence: float | None
    usage: Usage
    attempts: list[Attempt]


class NoReplyError(ModelError):
    """The budget ended a turn before any model had replied."""

    def __init__(self, reasoning: Reasoning) -> None:
        super().__init__(f"The turn reached its {reasoning['stopped']} limit before any model had replied.")
        self.reasoning = reasoning


class StyleChosen(TypedDict):
    type: Literal["style_chosen"]
    kind: Kind
    candidate: str | None
    style: str
    rationale: str


class SearchStepped(TypedDict):
    type: Literal["search_stepped"]
    style: str
    step: Literal["propose", "evaluate"]
    states: int
    depth: int
    usage: Usage


class AttemptChecked(TypedDict):
    type: Literal["attempt_checked"]
    candidate: str | None
    style: str
    answer: str | None
    outcome: Outcome
    reason: str | None


Progress: TypeAlias = StyleChosen | SearchStepped | AttemptChecked


def arm_name(rung: Candidate, style: str, alone: bool) -> str:
    """The candidate's name if the style is its own, the style if there is no other candidate, else both."""
    own = rung.style.name if isinstance(rung.style, Style) else rung.style
    return rung.name if own == style else style if alone else f"{rung.name}/{style}"


def new_attempt(style: str, candidate: str | None = None, rationale: str = "") -> Attempt:
    """An attempt that has not been made yet."""
    return Attempt(
        arm=style,
        candidate=candidate,
        reasoning_effort=None,
        style=style,
        rationale=rationale,
        answer=None,
        outcome="no_answer",
        usage=NO_USAGE,
        text="",
    )


def new_turn(**given: Any) -> Turn:
    blank = Turn(
        version=TURN_VERSION,
        id=str(uuid4()),
        message_id="",
        options={},
        feature="",
        group="tuned",
        is_plain=False,
        kind=None,
        may_be_open=False,
        domain=None,
        start=None,
        plan=new_attempt("direct"),
        output_limit=None,
        ask_confidence=False,
        as_written=False,
        memo=None,
        attempts=[],
        replies={},
        checked=0,
        usage=NO_USAGE,
        done=False,
        stopped=None,
        error=None,
        unsolvable=False,
        streamed_id=None,
    )
    return cast(Turn, {**blank, **given})


def upgrade_turn(stored: Mapping[str, Any]) -> Turn:
    """A checkpoint's turn in today's format. Raises ValueError for one from a newer release."""
    check_version("This thread's checkpoint", stored["version"], TURN_VERSION)
    if stored["version"] == TURN_VERSION:
        return cast(Turn, stored)
    kept = {key: stored[key] for key in new_turn().keys() - {"version", "id"} if key in stored}
    attempts, tool_request = list(map(upgrade_attempt, stored["attempts"])), stored.get("tool_request")
    changed = {
        "message_id": stored["id"],
        "plan": {**new_attempt(stored["plan"]["style"]), **stored["plan"]},
        "attempts": attempts,
        "replies": {str(len(attempts) - 1): tool_request["data"]} if tool_request else {},
        "usage": upgrade_usage(stored["usage"]),
    }
    return new_turn(**kept | changed)


def upgrade_attempt(stored: Mapping[str, Any]) -> Attempt:
    """Fill in the keys that an attempt from an earlier release lacks."""
    added = {"arm": stored["style"], "candidate": None, "reasoning_effort": None}
    return cast(Attempt, {**added, **stored, "usage": upgrade_usage(stored["usage"])})


def stated(attempt: Attempt) -> str:
    """All of an attempt's answer, units included, which is what a vote compares."""
    return attempt.get("stated_answer") or attempt["answer"] or ""


def answered(attempts: list[Attempt]) -> list[Attempt]:
    """The attempts whose answers still stand."""
    return [attempt for attempt in attempts if attempt["outcome"] in ("confirmed", "unchecked")]


def failures(attempts: list[Attempt]) -> str:
    """Tells a model why earlier attempts failed. Answers that stand are left out, or it would copy them."""
    lines = []
    for attempt in attempts:
        if attempt["outcome"] == "refuted":
            reason = attempt.get("reason") or "it failed a check"
            lines.append(
                f"An earlier attempt answered: {stated(attempt):.2000}\nThat is wrong: {reason:.2000}"
            )
        elif attempt["outcome"] == "cut_off":
            lines.append("An earlier attempt was cut off before its answer, so be brief.")
        elif attempt["outcome"] == "no_answer":
            lines.append("An earlier attempt gave no answer.")
    return "\n".join(dict.fromkeys(lines))
