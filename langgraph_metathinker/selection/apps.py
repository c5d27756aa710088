"""The policy for an app's request: one candidate answers, and another only for a reason."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langgraph_metathinker.jobs import Routine
from langgraph_metathinker.results import Attempt, answered, stated
from langgraph_metathinker.selection.policy import MAX_ATTEMPTS, Policy, ending, is_json, two_agree, votes_for
from langgraph_metathinker.selection.stuck import climb
from langgraph_metathinker.selection.view import Plan, TurnView
from langgraph_metathinker.styles import BUILT_IN, DIRECT, NONE, Style

MAX_VOTED_WORDS = 12
"""A longer reply is prose, and two never match word for word."""


class AppPolicy(Policy):
    """Starts at the baseline, unless there is evidence for another candidate.

    Args:
        styled: The policy for a bare question. Its selector or router has the first word.
        baseline: The candidate that the app used before.
        start: A candidate that was measured on this feature, or the baseline for a control group.
        style: The style that it was measured in.
        ask_confidence: It was measured with the request for a Confidence line.
    """

    def __init__(
        self,
        styled: Policy,
        baseline: str,
        start: str | None = None,
        style: Style | None = None,
        ask_confidence: bool = False,
    ) -> None:
        super().__init__(styled.selector, styled.ladder)
        self.styled, self.baseline, self.start = styled, baseline, start
        self.style, self.ask_confidence = style, ask_confidence
        self.names = list(self.rungs)

    def first_attempt(self, view: TurnView) -> Routine[Plan]:
        request, previous = view.request, view.previous
        reply = request.last_reply_in_loop
        record = reply.response_metadata.get("reasoning") if reply else None
        if previous and isinstance(record, dict):  # the choice was made when the loop began
            style = _style_of(record["attempts"][-1] if record["attempts"] else record, view)
            has_own_style = self.rungs[previous.candidate].style is not None
            style = NONE if has_own_style and view.is_plain else style
            plan = Plan(style, record["kind"], "", candidate=self.start, as_written=True)
        else:
            plan = yield from self._choose(view)
        since = request.loop_start
        # A switch loses the prompt cache. Only a step down, made in an outage, is undone.
        if previous and (reply or self.start) and not self._is_step_down(view, previous.candidate):
            since = max(since, previous.since)
            plan = replace(plan, candidate=previous.candidate, rationale=f"It stays on {previous.candidate}.")
        candidate, climbs = climb(self.names, plan.candidate or self._start(view), request.messages[since:])
        return replace(
            plan,
            candidate=candidate,
            rationale=" ".join(climbs) or plan.rationale or f"It goes to {candidate}.",
            ask_confidence=self.ask_confidence and candidate == self.start,
            output_limit=None,
        )

    def is_sure_to_be_reply(self, view: TurnView, candidate: str | None) -> bool:
        return not view.has_checks and view.effort != "high"

    def enough(self, view: TurnView) -> str | None:
        return None if self.follow_up(view) else "No other attempt is needed or left."

    def follow_up(self, view: TurnView) -> Plan | None:
        last = view.attempts[-1]
        if len(view.attempts) == view.max_attempts or not (name := self._next_candidate(view, last)):
            return None
        why = ending(last, str(last["candidate"]))
        if last["outcome"] == "cut_off":
            why = f"{last['candidate']} was cut off"
        # A candidate's own style stays with that candidate.
        style = NONE if view.is_plain else _style_of(last, view)
        taken = "tried again" if name == last["candidate"] else "took over"
        why = f"{why}, so {name} {taken}."
        return Plan(
            style, view.likely_kind, why, candidate=name, may_be_open=view.may_be_open, as_written=True
        )

    def vote(self, view: TurnView) -> tuple[Attempt, float | None]:
        standing = answered(view.attempts)
        # Of equals, `max` takes the first, and attempts that stand were made from the bottom up.
        return max(reversed(standing), key=lambda attempt: votes_for(attempt, standing)), None

    def _choose(self, view: TurnView) -> Routine[Plan]:
        if self.style and (self.style != NONE or view.is_plain):
            kind = "open" if self.style == NONE else view.closed_kind
            plan = Plan(self.style, kind, f"The style {self.style.name} was measured.", as_written=True)
        elif self.styled.is_fitted:
            plan = yield from self.styled.first_attempt(replace(view, effort="low"))
        else:
            plan = yield from super().first_attempt(view)
        if plan.candidate in self.rungs and not self.start:
            return plan
        start = self._start(view)
        role = "the baseline, " if start == self.baseline else ""
        return replace(plan, candidate=start, rationale=f"{plan.rationale} It goes to {role}{start}.")

    def _start(self, view: TurnView) -> str:
        has_evidence = view.has_checks or view.effort == "low" or self.selector.picks_candidate
        return self.start or (self.names[0] if has_evidence else self.baseline)

    def _is_step_down(self, view: TurnView, candidate: str) -> bool:
        return not self.styled.is_fitted and self.names.index(candidate) < self.names.index(self._start(view))

    def _next_candidate(self, view: TurnView, last: Attempt) -> str | None:
        name, standing = last["candidate"], answered(view.attempts)
        higher = self.untried_above(view, name)
        if last["outcome"] == "error":
            # A lower candidate would refuse a bad request too, and the app needs that error.
            lower = self.highest_untried(view) if last.get("outage") and not standing else None
            return next(iter(higher), lower or self._only_skipped_above(view, last))
        if two_agree(view.attempts):
            return None
        has_room = len(view.attempts) < MAX_ATTEMPTS[view.effort]
        # The baseline's reply is what the app would have had, so only a checker sends a turn past it.
        is_below = self.baseline in higher
        if last["outcome"] == "refuted":
            is_new = all(stated(each) != stated(last) for each in view.attempts[:-1])
            return next(iter(higher), name if has_room and is_new else None)
        if last["outcome"] != "unchecked":
            is_own_cap = view.request.max_tokens or "max_output_tokens" in view.turn["options"]
            return higher[0] if is_below and not (last["outcome"] == "cut_off" and is_own_cap) else None
        was_only_tried = view.has_checks and not (self.start or self.selector.picks_candidate)
        wants_vote = view.effort == "high" and _can_be_voted_on(last)
        if is_below and (was_only_tried or wants_vote):
            return higher[0]
        return name if wants_vote and has_room else None

    def _only_skipped_above(self, view: TurnView, last: Attempt) -> str | None:
        """A candidate that is being left alone may be back, and is worth a call before the turn fails."""
        called = {each["candidate"] for each in view.attempts if each["usage"]["calls"]}
        above = self.names[self.names.index(str(last["candidate"])) + 1 :]
        return next((name for name in reversed(above) if name not in called), None)


def _style_of(attempt: Mapping[str, Any], view: TurnView) -> Style:
    if "definition" in attempt:
        return Style(**attempt["definition"])
    return view.styles.get(attempt["style"]) or BUILT_IN.get(attempt["style"], DIRECT)


def _can_be_voted_on(attempt: Attempt) -> bool:
    answer = attempt["answer"] or ""
    return is_json(answer) or len(answer.split(maxsplit=MAX_VOTED_WORDS)) <= MAX_VOTED_WORDS
