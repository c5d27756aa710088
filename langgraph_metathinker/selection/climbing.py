"""The policy for several candidates and no router: start cheap, and climb until there is evidence."""

import re
from dataclasses import replace

from langgraph_metathinker.jobs import Routine
from langgraph_metathinker.models.wrappers import model_name
from langgraph_metathinker.results import Attempt, answered
from langgraph_metathinker.selection.policy import (
    MAX_ATTEMPTS,
    Decision,
    Policy,
    ending,
    two_agree,
    votes_for,
)
from langgraph_metathinker.selection.view import Choice, TurnView
from langgraph_metathinker.styles import DIRECT, Style

# The lowest threshold that did no worse than a fixed mix of models: see benchmarks/README.md.
CONFIDENCE_THRESHOLD = 0.95
# The confidence of a 4B model told its right answers from its wrong ones, and that of a 3B model did not.
_MIN_BILLIONS = 4
_SIZE_IN_NAME = re.compile(r"(?<![a-z\d.])(?:(?P<billions>\d+(?:\.\d+)?)b|\d{3}m)(?![a-z\d])")


class LadderPolicy(Policy):
    """A request that names a candidate gets the policy for one model, so each method defers in that case."""

    def first_attempt(self, view: TurnView) -> Routine[Choice]:
        names = list(self.rungs)
        choice = yield from super().first_attempt(
            view if view.named_candidate else replace(view, candidates=names)
        )
        if view.named_candidate:
            return choice
        unverifiable = (choice.kind == "open" or choice.may_be_open) and not view.has_checks
        if choice.candidate:
            start, why = choice.candidate, ""
        elif unverifiable and view.effort != "low" and not self.selector.picks_candidate:
            start, why = names[-1], f" Nothing could check a cheaper reply, so it goes to {names[-1]}."
        else:
            start, why = names[0], f" The ladder starts at {names[0]}."
        style = choice.style
        return replace(
            choice,
            candidate=start,
            rationale=choice.rationale + why,
            ask_confidence=not unverifiable and self._confidence_matters(view, start),
            memo={
                "style": style.name if view.styles.get(style.name) == style else style.definition(),
                "as_written": choice.as_written,
            },
        )

    def is_sure_to_be_reply(self, view: TurnView, candidate: str | None) -> bool:
        if view.named_candidate or view.effort == "low":
            return super().is_sure_to_be_reply(view, candidate)
        return _is_unverifiable(view) and not self._untried_above(view, candidate)

    def enough(self, view: TurnView) -> str | None:
        if view.named_candidate:
            return super().enough(view)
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

    def follow_up(self, view: TurnView) -> Choice | None:
        if view.named_candidate or not (name := self._next_rung(view)):
            return super().follow_up(view)
        # The notes are missing only if the request was changed during a pause.
        notes = view.memo if isinstance(view.memo, dict) else {}
        style = notes.get("style") or view.attempts[-1].get("definition") or view.attempts[0]["style"]
        return Choice(
            Style(**style) if isinstance(style, dict) else view.styles.get(style, DIRECT),
            view.likely_kind,
            f"{self._shortfall(_last_by_model(view), view)}, so {name} is next.",
            candidate=name,
            may_be_open=view.may_be_open,
            as_written=notes.get("as_written", False),
            ask_confidence=not _is_unverifiable(view) and self._confidence_matters(view, name),
        )

    def vote(self, view: TurnView) -> tuple[Attempt, float | None]:
        if view.named_candidate:
            return super().vote(view)
        standing = answered(view.attempts)
        # Of equals, `max` takes the first, and attempts that stand were made from the bottom up.
        return max(reversed(standing), key=lambda attempt: votes_for(attempt, standing)), None

    def decide(self, view: TurnView) -> Decision:
        decision = super().decide(view)
        if view.named_candidate or view.named_style or not view.attempts:
            return decision
        return replace(decision, why_stopped=self.stop_reason(view) or "No other attempt is worth making.")

    def _next_rung(self, view: TurnView) -> str | None:
        """The next rung up, or the highest untried one if the top is down and nothing has answered."""
        last, tried = _last_by_model(view), {attempt["candidate"] for attempt in view.attempts}
        if higher := self._untried_above(view, last["candidate"]):
            return higher[-1] if len(view.attempts) + 1 == view.max_attempts else higher[0]
        if last["outcome"] == "error" and not answered(view.attempts):
            return next((name for name in reversed(list(self.rungs)) if name not in tried), None)
        return None

    def _may_try_another_style(self, view: TurnView) -> bool:
        """At the top with no answer, the turn goes on as it would with that model alone."""
        return (
            not answered(view.attempts)
            and len(view.attempts) < MAX_ATTEMPTS[view.effort]
            and super().enough(view) is None
        )

    def _untried_above(self, view: TurnView, candidate: str | None) -> list[str]:
        names, tried = list(self.rungs), {attempt["candidate"] for attempt in view.attempts}
        position = names.index(candidate) if candidate in names else 0
        return [name for name in names[position + 1 :] if name not in tried]

    def _confidence_matters(self, view: TurnView, candidate: str) -> bool:
        can_climb = view.effort == "medium" and bool(self._untried_above(view, candidate))
        return can_climb and not self._is_too_small(candidate)

    def _is_confident(self, attempt: Attempt) -> bool:
        stated = round(attempt.get("stated_confidence", 0), 6)
        return stated >= CONFIDENCE_THRESHOLD and not self._is_too_small(attempt["candidate"])

    def _is_too_small(self, candidate: str | None) -> bool:
        """Whether its model's name gives a size at which stated confidence is no evidence."""
        rung = self.rungs.get(candidate or "")
        size = _SIZE_IN_NAME.search(model_name(rung.model).lower()) if rung else None
        return size is not None and float(size["billions"] or 0) < _MIN_BILLIONS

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
