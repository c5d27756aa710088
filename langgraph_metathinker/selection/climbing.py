"""The policy for a styled turn on several candidates: start cheap, and climb until there is evidence."""

from dataclasses import replace

from langgraph_metathinker.jobs import Routine
from langgraph_metathinker.models.ladder import states_useful_confidence
from langgraph_metathinker.results import Attempt, answered
from langgraph_metathinker.selection.policy import (
    MAX_ATTEMPTS,
    Decision,
    Policy,
    ending,
    two_agree,
    votes_for,
)
from langgraph_metathinker.selection.view import Plan, TurnView
from langgraph_metathinker.styles import DIRECT, Style

# The lowest threshold that did no worse than a fixed mix of models: see benchmarks/README.md.
CONFIDENCE_THRESHOLD = 0.95


class LadderPolicy(Policy):
    def first_attempt(self, view: TurnView) -> Routine[Plan]:
        names = list(self.rungs)
        plan = yield from super().first_attempt(view)
        unverifiable = (plan.kind == "open" or plan.may_be_open) and not view.has_checks
        if plan.candidate:
            start, why = plan.candidate, ""
        elif unverifiable and view.effort != "low" and not self.selector.picks_candidate:
            start, why = names[-1], f" Nothing could check a cheaper reply, so it goes to {names[-1]}."
        else:
            start, why = names[0], f" The ladder starts at {names[0]}."
        style = plan.style
        return replace(
            plan,
            candidate=start,
            rationale=plan.rationale + why,
            ask_confidence=not unverifiable and self._confidence_matters(view, start),
            memo={
                "style": style.name if view.styles.get(style.name) == style else style.definition(),
                "as_written": plan.as_written,
            },
        )

    def is_sure_to_be_reply(self, view: TurnView, candidate: str | None) -> bool:
        if view.effort == "low":
            return super().is_sure_to_be_reply(view, candidate)
        return _is_unverifiable(view) and not self.untried_above(view, candidate)

    def enough(self, view: TurnView) -> str | None:
        last = view.attempts[-1]
        if two_agree(view.attempts):
            return "Two attempts agree."
        if last["outcome"] == "unchecked" and _is_unverifiable(view):
            return "Nothing can check this reply."
        if view.effort == "medium" and last["outcome"] == "unchecked" and self._is_confident(last):
            return f"{last['candidate']} stated {last['stated_confidence']:.0%} confidence, which is enough."
        # A weak model that cannot tell may only be weak, but a question for the user is the reply.
        if last.get("declined") and ("?" in last["text"] or "？" in last["text"]):
            return "The model asked a question back."
        if view.max_attempts and len(view.attempts) >= view.max_attempts:
            return "The recursion limit allows no more attempts."
        if self._next_rung(view) or (self._may_try_another_style(view) and last["outcome"] != "error"):
            return None
        return "No other candidate is left to try."

    def follow_up(self, view: TurnView) -> Plan | None:
        if not (name := self._next_rung(view)):
            return super().follow_up(view)
        # The notes are missing only if the request was changed during a pause.
        notes = view.memo if isinstance(view.memo, dict) else {}
        style = notes.get("style") or view.attempts[-1].get("definition") or view.attempts[0]["style"]
        return Plan(
            Style(**style) if isinstance(style, dict) else view.styles.get(style, DIRECT),
            view.likely_kind,
            f"{self._shortfall(_last_by_model(view), view)}, so {name} is next.",
            candidate=name,
            may_be_open=view.may_be_open,
            as_written=notes.get("as_written", False),
            ask_confidence=not _is_unverifiable(view) and self._confidence_matters(view, name),
        )

    def vote(self, view: TurnView) -> tuple[Attempt, float | None]:
        standing = answered(view.attempts)
        # Of equals, `max` takes the first, and attempts that stand were made from the bottom up.
        return max(reversed(standing), key=lambda attempt: votes_for(attempt, standing)), None

    def decide(self, view: TurnView) -> Decision:
        decision = super().decide(view)
        if "style" in view.turn["options"] or not view.attempts:
            return decision
        return replace(decision, why_stopped=self.stop_reason(view) or "No other attempt is worth making.")

    def _next_rung(self, view: TurnView) -> str | None:
        """The next rung up, or the highest untried one if the top is down and nothing has answered."""
        last = _last_by_model(view)
        if higher := self.untried_above(view, last["candidate"]):
            return higher[-1] if len(view.attempts) + 1 == view.max_attempts else higher[0]
        if last["outcome"] == "error" and not answered(view.attempts):
            return self.highest_untried(view)
        return None

    def _may_try_another_style(self, view: TurnView) -> bool:
        """At the top with no answer, the turn goes on as it would with that model alone."""
        return (
            not answered(view.attempts)
            and len(view.attempts) < MAX_ATTEMPTS[view.effort]
            and super().enough(view) is None
        )

    def _confidence_matters(self, view: TurnView, candidate: str) -> bool:
        can_climb = view.effort == "medium" and bool(self.untried_above(view, candidate))
        return can_climb and not self._is_too_small(candidate)

    def _is_confident(self, attempt: Attempt) -> bool:
        stated = round(attempt.get("stated_confidence", 0), 6)
        return stated >= CONFIDENCE_THRESHOLD and not self._is_too_small(attempt["candidate"])

    def _is_too_small(self, candidate: str | None) -> bool:
        rung = self.rungs.get(candidate or "")
        return rung is not None and not states_useful_confidence(rung)

    def _shortfall(self, attempt: Attempt, view: TurnView) -> str:
        """Why an attempt was not enough, as the start of a sentence."""
        name = attempt["candidate"]
        if attempt["outcome"] != "unchecked":
            return ending(attempt, str(name))
        if view.effort == "high":
            return f"The answer of {name} needs a second opinion"
        if self._is_too_small(name):
            return f"{name} is too small a model for its own confidence to count"
        if "stated_confidence" not in attempt:
            return f"{name} stated no confidence"
        stated = attempt["stated_confidence"]
        return f"{name} stated {stated:.0%} confidence, below {CONFIDENCE_THRESHOLD:.0%}"


def _is_unverifiable(view: TurnView) -> bool:
    return (view.kind == "open" or view.may_be_open) and not view.has_checks


def _last_by_model(view: TurnView) -> Attempt:
    """A domain's solver makes attempts too, and they have no candidate."""
    return next((each for each in reversed(view.attempts) if each["candidate"]), view.attempts[-1])
