"""The plain JSON that a run gives back: `reasoning`, and the events of `custom` stream mode."""

from typing import Any, Literal, NotRequired, TypeAlias

from typing_extensions import TypedDict

from langgraph_metathinker.budget import Usage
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


class Attempt(TypedDict):
    style: str
    rationale: str
    answer: str | None
    outcome: Outcome
    usage: Usage
    text: str
    """The model's reply, or a search's winning path."""
    reason: NotRequired[str]
    """Why the answer was refuted."""
    tree: NotRequired[list[TreeNode]]
    definition: NotRequired[dict[str, Any]]
    """Arguments for `Style`, if the style was not on offer."""


class Reasoning(TypedDict):
    answer: str | None
    status: Status
    stopped: Stop | None
    error: str | None
    kind: Kind
    style: str
    rationale: str
    confidence: float | None
    usage: Usage
    attempts: list[Attempt]


class StyleChosen(TypedDict):
    type: Literal["style_chosen"]
    kind: Kind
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
    style: str
    answer: str | None
    outcome: Outcome
    reason: str | None


Progress: TypeAlias = StyleChosen | SearchStepped | AttemptChecked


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
                f"An earlier attempt answered: {attempt['answer']:.2000}\nThat is wrong: {reason:.2000}"
            )
        elif attempt["outcome"] == "cut_off":
            lines.append("An earlier attempt was cut off before its answer, so be brief.")
        elif attempt["outcome"] == "no_answer":
            lines.append("An earlier attempt gave no answer.")
    return "\n".join(dict.fromkeys(lines))
