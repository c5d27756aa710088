"""The policy: given the question and the attempts so far, the next attempt or none, and the winner.

The loop and cross-validation both run this code. Callers use `next_attempt`,
`stop_reason` and `decide`. A ladder or a router overrides `first_attempt`, `enough`, `follow_up` and `vote`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from langgraph_metathinker.answers import same_answer, states_an_answer
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.jobs import Routine, drive
from langgraph_metathinker.models.ladder import Ladder
from langgraph_metathinker.results import Attempt, Turn, answered, stated
from langgraph_metathinker.selection.table import pays, reliability
from langgraph_metathinker.selection.view import Plan, Selector, TurnView, without_model
from langgraph_metathinker.styles import NONE, Style
from langgraph_metathinker.vocabulary import Effort, Status

MAX_ATTEMPTS: dict[Effort, int] = {"low": 1, "medium": 3, "high": 6}
FAILURES_BEFORE_SYNTHESIS = 2
MAX_COMPARED = 200
"""Longer answers agree only if they are the same to the letter."""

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

    is_fitted = False
    routes_tool_loops = False
    """It was measured on an app's own requests, so it plans every step of a tool loop."""

    def __init__(self, selector: Selector, ladder: Ladder | None = None) -> None:
        self.selector, self.ladder = selector, ladder
        self.rungs = ladder.by_name if ladder else {}

    def next_attempt(self, view: TurnView) -> Routine[Plan | None]:
        """The attempt to make now, or None if the turn is over."""
        plan = yield from (self._later_attempt(view) if view.attempts else self.first_attempt(view))
        return plan and self._on_rung(plan, view)

    def has_fallback(self, view: TurnView, outage: bool = True) -> bool:
        """Whether another candidate would take over if the planned attempt met a provider's fault."""
        if len(self.rungs) < 2:
            return False
        failed: Attempt = {**view.turn["plan"], "outcome": "error", "outage": outage}
        after = view.changed(attempts=[*view.attempts, failed])
        return not self.stop_reason(after) and self.follow_up(after) is not None

    def stop_reason(self, view: TurnView) -> str | None:
        """Why the turn needs or may have no further attempt, as a sentence. None if it should go on."""
        turn, last = view.turn, view.attempts[-1] if view.attempts else None
        # A styled reply that calls a tool which was bound to the model goes to the user.
        calls_tools = last and last["answer"] is None and _calls_tools(turn)
        is_over = turn["stopped"] or turn["streamed_id"] or calls_tools
        if any(attempt["outcome"] == "confirmed" for attempt in view.attempts):
            return "Code confirmed the answer."
        if turn["unsolvable"]:
            return "Code proved that there is no answer."
        if last is None:
            return "The turn was ended before its first attempt." if is_over else None
        # An app needs a reply, so for its request a provider's fault does not use up the one attempt.
        may_fail_over = (view.is_plain or not view.request.is_bare) and last["outcome"] == "error"
        if view.effort == "low" and not may_fail_over:
            return "Low effort makes one attempt."
        return self.enough(view) or ("The turn was ended early." if is_over else None)

    def decide(self, view: TurnView) -> Decision:
        """The turn's status and its winning attempt."""
        standing = answered(view.attempts)
        if confirmed := [attempt for attempt in standing if attempt["outcome"] == "confirmed"]:
            return Decision("verified", confirmed[0])
        if view.turn["unsolvable"]:
            return Decision("unsolvable")
        if standing:
            winner, confidence = self.vote(view)
            return Decision("agreed" if votes_for(winner, standing) > 1 else "unchecked", winner, confidence)
        refuted = any(attempt["outcome"] == "refuted" for attempt in view.attempts)
        return Decision("refuted" if refuted else "no_answer")

    def is_sure_to_be_reply(self, view: TurnView, candidate: str | None) -> bool:
        """Whether the planned attempt will be the reply whatever it says, so that it can be streamed."""
        return not view.has_checks and (view.effort == "low" or _gets_one_reply(view))

    def first_attempt(self, view: TurnView) -> Routine[Plan]:
        return self.selector.choose(view, list(self.rungs) if len(self.rungs) > 1 else ())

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

    def follow_up(self, view: TurnView) -> Plan | None:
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

    def untried_above(self, view: TurnView, candidate: str | None) -> list[str]:
        names, tried = list(self.rungs), {attempt["candidate"] for attempt in view.attempts}
        position = names.index(candidate) if candidate in names else 0
        return [name for name in names[position + 1 :] if name not in tried]

    def highest_untried(self, view: TurnView) -> str | None:
        tried = {attempt["candidate"] for attempt in view.attempts}
        return next((name for name in reversed(list(self.rungs)) if name not in tried), None)

    def _later_attempt(self, view: TurnView) -> Routine[Plan | None]:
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

    def _needs_new_style(self, view: TurnView, planned: Plan | None) -> bool:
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
        """The candidate that made the last attempt, or else the first."""
        names = [*(each["candidate"] for each in reversed(view.attempts)), *self.rungs]
        return next((self.rungs[name] for name in names if name and name in self.rungs), None)

    def _on_rung(self, plan: Plan, view: TurnView) -> Plan:
        """The plan with its candidate filled in, and with that candidate's own style if it has one."""
        rung = self.rungs.get(plan.candidate or "") or self._current_rung(view)
        if rung is None:
            return plan
        plan = replace(plan, candidate=rung.name)
        if not isinstance(rung.style, Style):
            return plan
        if plan.style == NONE:  # a style's prompt depends on the kind
            guessed = without_model(view.changed(is_plain=False, kind=None, attempts=[]))
            plan = replace(plan, kind=guessed.kind, may_be_open=guessed.may_be_open)
        note = "" if plan.style == rung.style else f" {rung.name} always uses {rung.style.name}."
        return replace(plan, style=rung.style, as_written=True, rationale=plan.rationale + note)


def _calls_tools(turn: Turn) -> bool:
    return bool(turn["replies"].get(str(len(turn["attempts"]) - 1), {}).get("tool_calls"))


def _gets_one_reply(view: TurnView) -> bool:
    """An open reply cannot be put to a vote. One that may be open gets a vote only at `high` effort."""
    return view.kind == "open" or (view.may_be_open and view.effort != "high")


def simulate(policy: Policy, view: TurnView, attempt: Callable[[Plan], Attempt]) -> TurnView:
    """Run a whole turn with no model, as cross-validation does. `attempt` gives each plan's result."""
    while not policy.stop_reason(view) and (plan := drive(policy.next_attempt(view))):
        attempts = [*view.attempts, made := attempt(plan)]
        is_settled = answered(view.attempts) or made["outcome"] == "error" or states_an_answer(made["text"])
        view = view.changed(
            kind="open" if plan.may_be_open and not is_settled else plan.kind,
            may_be_open=plan.may_be_open,
            memo=plan.memo or view.memo,
            attempts=attempts,
        )
    return view


def next_style(view: TurnView, style: Style) -> Plan:
    """Another style, with a rationale that says how the last attempt ended."""
    last = view.attempts[-1]
    return Plan(style, view.likely_kind, f"{ending(last, last['style'])}, so {style.name} is next.")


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


def is_json(answer: str) -> bool:
    """JSON and tool calls are in one canonical form by the time that they are answers."""
    return answer.startswith(('{"', "[{", '["', "{}", "[]"))


@lru_cache(256)  # a router tallies the same answers several times a turn
def _is_same(a: str, b: str) -> bool:
    return a == b or (not is_json(a) and max(len(a), len(b)) <= MAX_COMPARED and same_answer(a, b))


def answer_numbers(answers: Sequence[str]) -> list[int]:
    """For each answer, the index of the first that is the same.

    "5" matches both "5 g" and "5 mg", so an answer joins a group only if it matches every member.
    """
    groups: dict[int, list[str]] = {}
    numbers = []
    for index, answer in enumerate(answers):
        matching = (n for n, group in groups.items() if all(_is_same(answer, each) for each in group))
        numbers.append(next(matching, index))
        groups.setdefault(numbers[-1], []).append(answer)
    return numbers
