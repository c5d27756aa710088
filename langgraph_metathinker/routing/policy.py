"""The policy: given the question and the attempts so far, the next attempt or none, and the winner.

The graph, the middleware, replay and cross-validation all run this code. Callers use `next_attempt`,
`stop_reason` and `decide`. A ladder or a router overrides `first_attempt`, `enough`, `follow_up` and `vote`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from langgraph_metathinker.answers import same_answer
from langgraph_metathinker.jobs import Routine, drive
from langgraph_metathinker.results import Attempt, answered
from langgraph_metathinker.selection.base import Choice, Selector, TurnView
from langgraph_metathinker.selection.table import pays, reliability
from langgraph_metathinker.styles import Style
from langgraph_metathinker.vocabulary import Effort, Status

MAX_ATTEMPTS: dict[Effort, int] = {"low": 1, "medium": 3, "high": 6}
FAILURES_BEFORE_SYNTHESIS = 2

_ENDINGS = {
    "unchecked": "The answer of {} needs a second opinion",
    "refuted": "The answer of {} was refuted",
    "cut_off": "The {} attempt was cut off",
    "no_answer": "The {} attempt gave no answer",
}


@dataclass(frozen=True)
class Decision:
    """How a turn ends."""

    status: Status
    winner: Attempt | None = None
    confidence: float | None = None
    """The probability that the winner is right, if a router was fitted to tell."""


class Policy:
    """The policy for one model: the selector's style first, then the table's others while they are needed."""

    def __init__(self, selector: Selector) -> None:
        self.selector = selector

    def next_attempt(self, view: TurnView) -> Routine[Choice | None]:
        """The attempt to make now, or None if the turn is over."""
        if style := view.named_style:
            return Choice(style, view.closed_kind, f"The request named {style.name}.")
        if not view.attempts:
            return (yield from self.first_attempt(view))
        if self.stop_reason(view):
            return None
        planned = self.follow_up(view)
        if not self._needs_new_style(view, planned):
            return planned
        if written := (yield from self.selector.new_style(view)):
            return written
        if planned is None:
            return None
        rationale = f"The selector's new style was not usable. {planned.rationale}"
        return replace(planned, rationale=rationale, memo={"synthesis_failed": True})

    def stop_reason(self, view: TurnView) -> str | None:
        """Why the turn needs or may have no further attempt, as a sentence. None if it should go on."""
        if any(attempt["outcome"] == "confirmed" for attempt in view.attempts):
            return "Code confirmed the answer."
        if view.unsolvable:
            return "Code proved that there is no answer."
        if view.interrupted:
            return "A limit or a fault ended the turn."
        if view.effort == "low":
            return "The turn allows one attempt."
        return self.enough(view)

    def decide(self, view: TurnView) -> Decision:
        """The turn's status and its winning attempt."""
        standing = answered(view.attempts)
        if confirmed := [attempt for attempt in standing if attempt["outcome"] == "confirmed"]:
            return Decision("verified", confirmed[0])
        if view.unsolvable:
            return Decision("unsolvable")
        if standing:
            winner, confidence = self.vote(view)
            return Decision("agreed" if votes_for(winner, standing) > 1 else "unchecked", winner, confidence)
        refuted = any(attempt["outcome"] == "refuted" for attempt in view.attempts)
        return Decision("refuted" if refuted else "no_answer")

    def is_sure_to_be_reply(self, view: TurnView) -> bool:
        """Whether the planned attempt will be the reply whatever it says, so that it can be streamed."""
        return not view.has_checks and (view.effort == "low" or view.kind == "open")

    def first_attempt(self, view: TurnView) -> Routine[Choice]:
        return self.selector.choose(view)

    def enough(self, view: TurnView) -> str | None:
        """Why the attempts so far are enough at `medium` or `high` effort, or None if they are not."""
        if view.kind == "open" and not view.has_checks:
            return "Nothing can check an open reply."
        if len(view.attempts) >= MAX_ATTEMPTS[view.effort]:
            return f"{view.effort.capitalize()} effort allows no more attempts."
        # Two open replies never match word for word, so they are not put to a vote.
        if view.effort == "high" and view.kind != "open":
            return "Two attempts agree." if two_agree(view.attempts) else None
        return "The answer stands." if answered(view.attempts) else None

    def follow_up(self, view: TurnView) -> Choice | None:
        """The attempt after one that was not enough, or None if no other is worth making."""
        kind = view.likely_kind
        untried = view.untried(kind)
        if standing := [attempt["style"] for attempt in answered(view.attempts)]:
            # A search costs too much for a second opinion.
            untried = [style for style in untried if not style.search and pays(style.name, kind, standing)]
        return next_style(view, untried[0]) if untried else None

    def vote(self, view: TurnView) -> tuple[Attempt, float | None]:
        """The best attempt whose answer stands, and the probability that it is right if that is known."""
        standing = answered(view.attempts)

        def weight(attempt: Attempt) -> tuple[int, tuple[float, int]]:
            return votes_for(attempt, standing), reliability(attempt["style"], view.likely_kind)

        return max(standing, key=weight), None

    def _needs_new_style(self, view: TurnView, planned: Choice | None) -> bool:
        """The selector may write one style a turn, once those on offer keep failing or have run out."""
        if not self.selector.synthesize or answered(view.attempts):
            return False
        has_tried = view.memo or any("definition" in attempt for attempt in view.attempts)
        return not has_tried and (planned is None or len(view.attempts) >= FAILURES_BEFORE_SYNTHESIS)


def simulate(policy: Policy, view: TurnView, attempt: Callable[[Choice], Attempt]) -> TurnView:
    """Run a whole turn without the graph, as cross-validation does. `attempt` gives each choice's result."""
    while not (view.attempts and policy.stop_reason(view)) and (choice := drive(policy.next_attempt(view))):
        attempts = [*view.attempts, attempt(choice)]
        view = replace(view, kind=choice.kind, memo=choice.memo or view.memo, attempts=attempts)
    return view


def next_style(view: TurnView, style: Style) -> Choice:
    """Another style, with a rationale that says how the last attempt ended."""
    last = view.attempts[-1]
    ending = _ENDINGS[last["outcome"]].format(last["style"])
    return Choice(style, view.likely_kind, f"{ending}, so {style.name} is next.")


def votes_for(attempt: Attempt, standing: Sequence[Attempt]) -> int:
    """How many of the standing attempts have this attempt's answer, itself included."""
    return sum(same_answer(attempt["answer"] or "", other["answer"] or "") for other in standing)


def two_agree(attempts: list[Attempt]) -> bool:
    standing = answered(attempts)
    return any(votes_for(attempt, standing) > 1 for attempt in standing)


def answer_numbers(answers: Sequence[str]) -> list[int]:
    """The same number for answers that differ only in how they are written."""
    return [next(i for i, other in enumerate(answers) if same_answer(answer, other)) for answer in answers]
