"""The policy: given the question and the attempts so far, the next attempt or none, and the winner.

The graph, the middleware, replay and cross-validation all run this code. Callers use `next_attempt`,
`stop_reason` and `decide`. A ladder or a router overrides `first_attempt`, `enough`, `follow_up` and `vote`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from langgraph_metathinker.answers import same_answer, states_an_answer
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.jobs import Routine, drive
from langgraph_metathinker.models.ladder import Ladder
from langgraph_metathinker.results import Attempt, answered, stated
from langgraph_metathinker.selection.table import pays, reliability
from langgraph_metathinker.selection.view import Choice, Selector, TurnView
from langgraph_metathinker.styles import Style
from langgraph_metathinker.vocabulary import Effort, Status

MAX_ATTEMPTS: dict[Effort, int] = {"low": 1, "medium": 3, "high": 6}
FAILURES_BEFORE_SYNTHESIS = 2

_ENDINGS = {
    "unchecked": "The answer of {} needs a second opinion",
    "refuted": "The answer of {} was refuted",
    "cut_off": "The {} attempt was cut off",
    "no_answer": "The {} attempt gave no answer",
    "error": "The call to {} failed",
}


@dataclass(frozen=True)
class Decision:
    """How a turn ends."""

    status: Status
    winner: Attempt | None = None
    confidence: float | None = None
    """The probability that the winner is right, if a router was fitted to tell."""
    why_stopped: str = ""
    """A sentence to add to the winner's rationale."""


class Policy:
    """The policy for one model: the selector's style first, then the table's others while they are needed."""

    def __init__(self, selector: Selector, ladder: Ladder | None = None) -> None:
        self.selector, self.ladder = selector, ladder
        self.rungs = ladder.by_name if ladder else {}

    def next_attempt(self, view: TurnView) -> Routine[Choice | None]:
        """The attempt to make now, or None if the turn is over."""
        if style := view.named_style:
            candidate = view.named_candidate or next(iter(self.rungs), None)
            why = f"The request named {style.name}."
            return Choice(style, view.closed_kind, why, candidate=candidate, as_written=True)
        choice = yield from (self._later_attempt(view) if view.attempts else self.first_attempt(view))
        return choice and self._on_rung(choice, view)

    def has_fallback(self, view: TurnView, failed: Attempt) -> bool:
        """Whether another candidate would take over if the planned attempt met a provider's fault."""
        if len(self.rungs) < 2 or view.named_candidate:
            return False
        after = replace(view, attempts=[*view.attempts, failed])
        return not self.stop_reason(after) and self.follow_up(after) is not None

    def stop_reason(self, view: TurnView) -> str | None:
        """Why the turn needs or may have no further attempt, as a sentence. None if it should go on."""
        if any(attempt["outcome"] == "confirmed" for attempt in view.attempts):
            return "Code confirmed the answer."
        if view.unsolvable:
            return "Code proved that there is no answer."
        if view.effort == "low":
            return "Low effort makes one attempt."
        if not view.attempts:
            return "The turn was ended before its first attempt." if view.interrupted else None
        return self.enough(view) or ("The turn was ended early." if view.interrupted else None)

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

    def is_sure_to_be_reply(self, view: TurnView, candidate: str | None) -> bool:
        """Whether the planned attempt will be the reply whatever it says, so that it can be streamed."""
        return not view.has_checks and (view.effort == "low" or _gets_one_reply(view))

    def first_attempt(self, view: TurnView) -> Routine[Choice]:
        return self.selector.choose(view)

    def enough(self, view: TurnView) -> str | None:
        """Why the attempts so far are enough at `medium` or `high` effort, or None if they are not."""
        if _gets_one_reply(view) and not view.has_checks:
            return "Nothing can check this reply."
        if "refusal" in view.attempts[-1]:
            return "The model refused."
        if view.attempts[-1].get("declined"):
            return "The model needs to know more."
        if len(view.attempts) >= MAX_ATTEMPTS[view.effort]:
            return f"{view.effort.capitalize()} effort allows no more attempts."
        # Two open replies never match word for word, so they are not put to a vote.
        if view.effort == "high" and view.kind != "open":
            return "Two attempts agree." if two_agree(view.attempts) else None
        return "The answer stands." if answered(view.attempts) else None

    def follow_up(self, view: TurnView) -> Choice | None:
        """The attempt after one that was not enough, or None if no other is worth making."""
        rung = self._current_rung(view)
        if (rung and rung.style) or view.attempts[-1]["outcome"] == "error":
            return None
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

    def _later_attempt(self, view: TurnView) -> Routine[Choice | None]:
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

    def _needs_new_style(self, view: TurnView, planned: Choice | None) -> bool:
        """The selector may write one style a turn, once those on offer keep failing or have run out."""
        if not self.selector.synthesize or answered(view.attempts) or (planned and planned.candidate):
            return False
        rung = self._current_rung(view)
        has_tried = "synthesis_failed" in (view.memo or ()) or any(
            "definition" in each for each in view.attempts
        )
        is_stuck = planned is None or len(view.attempts) >= FAILURES_BEFORE_SYNTHESIS
        return is_stuck and not has_tried and not (rung and rung.style)

    def _current_rung(self, view: TurnView) -> Candidate | None:
        """The candidate that the request names, else the one that made the last attempt, else the first."""
        names = [view.named_candidate, *(each["candidate"] for each in reversed(view.attempts)), *self.rungs]
        return next((self.rungs[name] for name in names if name and name in self.rungs), None)

    def _on_rung(self, choice: Choice, view: TurnView) -> Choice:
        """The choice with its candidate filled in, and with that candidate's own style if it has one."""
        rung = self.rungs.get(view.named_candidate or choice.candidate or "") or self._current_rung(view)
        if rung is None:
            return choice
        choice = replace(choice, candidate=rung.name)
        if not isinstance(rung.style, Style):
            return choice
        note = "" if choice.style == rung.style else f" {rung.name} always uses {rung.style.name}."
        return replace(choice, style=rung.style, as_written=True, rationale=choice.rationale + note)


def _gets_one_reply(view: TurnView) -> bool:
    """An open reply cannot be put to a vote. One that may be open gets a vote only at `high` effort."""
    return view.kind == "open" or (view.may_be_open and view.effort != "high")


def simulate(policy: Policy, view: TurnView, attempt: Callable[[Choice], Attempt]) -> TurnView:
    """Run a whole turn without the graph, as cross-validation does. `attempt` gives each choice's result."""
    while not (view.attempts and policy.stop_reason(view)) and (choice := drive(policy.next_attempt(view))):
        attempts = [*view.attempts, made := attempt(choice)]
        is_settled = answered(view.attempts) or made["outcome"] == "error" or states_an_answer(made["text"])
        view = replace(
            view,
            kind="open" if choice.may_be_open and not is_settled else choice.kind,
            may_be_open=choice.may_be_open,
            memo=choice.memo or view.memo,
            attempts=attempts,
        )
    return view


def next_style(view: TurnView, style: Style) -> Choice:
    """Another style, with a rationale that says how the last attempt ended."""
    last = view.attempts[-1]
    return Choice(style, view.likely_kind, f"{ending(last, last['style'])}, so {style.name} is next.")


def ending(attempt: Attempt, name: str) -> str:
    """How an attempt ended, as the start of a sentence that calls it `name`."""
    return f"{name} refused" if "refusal" in attempt else _ENDINGS[attempt["outcome"]].format(name)


def votes_for(attempt: Attempt, standing: Sequence[Attempt]) -> int:
    """How many of the standing attempts have this attempt's answer, itself included."""
    numbers = answer_numbers([stated(each) for each in standing])
    return numbers.count(numbers[standing.index(attempt)])


def two_agree(attempts: list[Attempt]) -> bool:
    numbers = answer_numbers([stated(each) for each in answered(attempts)])
    return len(set(numbers)) < len(numbers)


def answer_numbers(answers: Sequence[str]) -> list[int]:
    """For each answer, the index of the first that is the same.

    "5" matches both "5 g" and "5 mg", so an answer joins a group only if it matches every member.
    """
    groups: dict[int, list[str]] = {}
    numbers = []
    for index, answer in enumerate(answers):
        matching = (n for n, group in groups.items() if all(same_answer(answer, each) for each in group))
        numbers.append(next(matching, index))
        groups.setdefault(numbers[-1], []).append(answer)
    return numbers
