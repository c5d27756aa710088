"""The plain JSON that a run gives back: `reasoning`, and the events of `custom` stream mode."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypeAlias, cast

from typing_extensions import TypedDict

from langgraph_metathinker.budget import Usage, upgrade_usage
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.styles import Style
from langgraph_metathinker.vocabulary import Kind, Outcome, Status, Stop

SOLVER = "solver"
"""The style of an attempt that code made."""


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


class Plan(TypedDict):
    """Which model is to make an attempt, in which style, and why."""

    arm: str
    """The attempt's identity: its candidate and style, named as in a collect file."""
    candidate: str | None
    """None for an attempt that code made."""
    reasoning_effort: str | None
    style: str
    rationale: str
    definition: NotRequired[dict[str, Any]]
    """Arguments for `Style`, if the style was not on offer."""


class Structured(TypedDict):
    """A structured response as the model wrote it, before it is validated."""

    name: str | None
    """The schema, if the model named one."""
    json: str


class Attempt(Plan):
    """A plan, and what came of it."""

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
    refusal: NotRequired[str]
    """Why the model or its provider refused."""
    declined: NotRequired[bool]
    """The model said that it cannot tell, or asked a question back."""
    tree: NotRequired[list[TreeNode]]
    structured: NotRequired[Structured]


class Reasoning(TypedDict):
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


def arm_name(rung: Candidate, style: str, plain: bool) -> str:
    """The style for one plain model, the candidate's name if the style is its own, and otherwise both."""
    if plain:
        return style
    own = rung.style.name if isinstance(rung.style, Style) else rung.style
    return rung.name if own == style else f"{rung.name}/{style}"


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
