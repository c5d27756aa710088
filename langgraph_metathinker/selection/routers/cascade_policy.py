"""The policy that follows a router of version 2."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from langgraph_metathinker.jobs import Routine, function_job
from langgraph_metathinker.models.ladder import Ladder
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.results import SOLVER, Attempt, answered, stated
from langgraph_metathinker.selection.policy import MAX_ATTEMPTS, Decision, Policy, answer_numbers, ending
from langgraph_metathinker.selection.routers.cascade import (
    Cascade,
    CascadeFile,
    Evidence,
    Forecast,
    Stage,
    Tally,
    forecast_signals,
    move_features,
    reply_signals,
    start_features,
    tally,
    utilities,
    vote_features,
)
from langgraph_metathinker.selection.routers.lines import Vector
from langgraph_metathinker.selection.routers.style_router import wants_prose
from langgraph_metathinker.selection.selectors import Auto
from langgraph_metathinker.selection.table import price
from langgraph_metathinker.selection.view import Choice, TurnView, without_model
from langgraph_metathinker.styles import Style

# A call's usual cap, without and with room to think. An arm that was seen to need more gets more.
_USUAL_OUTPUT, _THINKING_OUTPUT = 4096, 20_096


@dataclass(frozen=True)
class Match:
    """The candidate and the style that an arm stands for in one graph."""

    candidate: str | None
    style: Style | None


class CascadePolicy(Policy):
    """Starts where the question suggests, and goes on while another arm should gain more than it costs.

    A turn's memo holds each arm's forecast, which cascade it follows, and the arms planned so far.
    """

    def __init__(
        self,
        file: CascadeFile,
        describe: Callable[[Problem], Vector],
        matches: Mapping[str, Match],
        ladder: Ladder | None = None,
        cost_weight: float | None = None,
    ) -> None:
        super().__init__(Auto(), ladder)
        self.file, self.describe, self.matches, self.cost_weight = file, describe, matches, cost_weight

    def first_attempt(self, view: TurnView) -> Routine[Choice]:
        has_one_model = len({match.candidate for match in self.matches.values()}) == 1
        is_new = "open" not in self.file.kinds and wants_prose(view)
        if view.named_candidate or (has_one_model and (view.recognised or is_new)):
            return (yield from super().first_attempt(view))
        # With no evidence on such a request, the router makes one attempt and does not cap it.
        is_single = view.recognised or (is_new and (view.guess.sure or view.needs_prose))
        question = yield function_job(partial(self.describe, view.problem))
        forecasts = self.file.forecasts(question)
        view = replace(view, memo={"forecasts": forecasts, "single": is_single, "arms": []})
        cascade = self._cascade(view)
        if stage := cascade.stage([]):
            is_open = np.array([view.likely_kind == "open"])
            features = start_features(is_open, [_forecast(view, name) for name in stage.moves])
            name, _, _ = self._best_move(view, stage, features)
        else:
            name = self._best_by_forecast(view, list(cascade.caps))
        accuracy, _ = forecasts[name]
        why = (
            f"The router starts with {name}, which it expects to get {accuracy:.0%} of such questions right."
        )
        return self._choice(view, name, why)

    def enough(self, view: TurnView) -> str | None:
        if not _is_routed(view):
            return super().enough(view)
        last = view.attempts[-1]
        if last.get("declined") and ("?" in last["text"] or "？" in last["text"]):
            return "The model asked a question back."
        if len(view.attempts) >= min(MAX_ATTEMPTS["high"], view.max_attempts or math.inf):
            return "The turn allows no more attempts."
        if self._next_arm(view):
            return None
        if not answered(view.attempts):
            return "No other candidate is left to try."
        _, chance = self.vote(view)
        likely = "" if chance is None else f"The answer is {chance:.0%} likely to be right. "
        return f"{likely}No other attempt is worth its cost."

    def follow_up(self, view: TurnView) -> Choice | None:
        if not _is_routed(view):
            return super().follow_up(view)
        planned = self._next_arm(view)
        return planned and self._choice(view, *planned)

    def vote(self, view: TurnView) -> tuple[Attempt, float | None]:
        attempts = self._attempts_by_arm(view)
        if any(attempt not in attempts.values() for attempt in answered(view.attempts)):
            return super().vote(view)
        names, _, vote = self._tally(view, attempts)
        # Closed questions say nothing of how often an open reply is good.
        is_known = view.kind != "open" or "open" in self.file.kinds
        return attempts[names[vote.winner[0]]], round(float(vote.chance[0]), 4) if is_known else None

    def decide(self, view: TurnView) -> Decision:
        decision = super().decide(view)
        if not (_is_routed(view) and view.attempts):
            return decision
        return replace(decision, why_stopped=self.stop_reason(view) or "")

    def is_sure_to_be_reply(self, view: TurnView, candidate: str | None) -> bool:
        if _is_routed(view) and (cascade := self._cascade(view)).stages:
            may_go_on = view.kind != "open" and len(cascade.caps) > 1
            if may_go_on or cascade.caps.get(view.memo["arms"][-1]):
                return False
        return super().is_sure_to_be_reply(view, candidate)

    def _cascade(self, view: TurnView) -> Cascade:
        makes_one_attempt = view.effort == "low" or not _is_routed(view) or view.memo["single"]
        return self.file.single if makes_one_attempt else self.file.cascade

    def _price(self, view: TurnView) -> float:
        return price(self._cascade(view).cost_weight if self.cost_weight is None else self.cost_weight)

    def _next_arm(self, view: TurnView) -> tuple[str, str] | None:
        """The arm to try next and why, or None if none is worth trying."""
        cascade, attempts = self._cascade(view), self._attempts_by_arm(view)
        if not answered(view.attempts):
            untried = self._untried(view, list(cascade.caps)) or self._untried(view, list(self.matches))
            if not untried:
                return None
            name = self._best_by_forecast(view, untried)
            return name, f"{ending(view.attempts[-1], view.memo['arms'][-1])}, so {name} is next."
        stage = cascade.stage(list(attempts))
        if view.kind == "open" or not (stage and self._untried(view, list(stage.moves))):
            return None
        _, evidence, vote = self._tally(view, attempts)
        features = move_features(vote, evidence, [_forecast(view, name) for name in stage.moves])
        name, gain, cost = self._best_move(view, stage, features)
        if gain <= self._price(view) * cost:
            return None
        return name, (
            f"The best answer so far is {vote.chance[0]:.0%} likely to be right, and going on to {name} "
            f"should add {100 * gain:.1f} points, which is worth its cost."
        )

    def _untried(self, view: TurnView, names: Sequence[str]) -> list[str]:
        """A candidate that is down or has refused is not asked again in another style."""
        failed = {
            each["candidate"] for each in view.attempts if each["outcome"] == "error" or "refusal" in each
        }
        tried = self._attempts_by_arm(view)
        return [name for name in names if name not in tried and self.matches[name].candidate not in failed]

    def _best_by_forecast(self, view: TurnView, names: Sequence[str]) -> str:
        return names[int(utilities([_forecast(view, name) for name in names], self._price(view)).argmax())]

    def _best_move(self, view: TurnView, stage: Stage, features: Vector) -> tuple[str, float, float]:
        """The arm whose expected gain is highest for its cost, with that gain and cost."""
        moves = [
            (name, stage.moves[name].gain.at(features[0]), max(0, stage.moves[name].cost.at(features[0])))
            for name in self._untried(view, list(stage.moves))
        ]
        return max(moves, key=lambda move: move[1] - self._price(view) * move[2])

    def _tally(
        self, view: TurnView, attempts: Mapping[str, Attempt]
    ) -> tuple[list[str], list[Evidence], Tally]:
        """The arms in the vote's order, what each attempt tells, and the result."""
        stage = self._cascade(view).stage(list(attempts))
        names = list(stage.tried if stage else attempts)
        numbers = answer_numbers([stated(attempts[name]) for name in names])
        evidence = [
            self._evidence(view, name, attempts[name], number)
            for name, number in zip(names, numbers, strict=True)
        ]
        own = np.stack([each.log_odds for each in evidence])
        return names, evidence, tally(evidence, vote_features(evidence) @ stage.vote if stage else own)

    def _evidence(self, view: TurnView, name: str, attempt: Attempt, answer: int) -> Evidence:
        tokens = attempt["usage"]["output_tokens"]
        read = reply_signals(
            attempt["text"], attempt["answer"] or "", attempt.get("stated_confidence"), tokens
        )
        signals = {signal: np.array([value]) for signal, value in read.items()}
        log_odds = self.file.arms[name].log_odds(signals | forecast_signals(_forecast(view, name)))
        return Evidence(
            np.array([bool(answered([attempt]))]),
            np.array([answer]),
            log_odds,
            np.array([tokens], dtype=float),
        )

    def _attempts_by_arm(self, view: TurnView) -> dict[str, Attempt]:
        """The attempts that the router knows. One that the request named is found by candidate and style."""
        made = [attempt for attempt in view.attempts if attempt["style"] != SOLVER]
        if _is_routed(view):
            return dict(zip(view.memo["arms"], made, strict=False))
        return {
            name: attempt
            for attempt in made
            for name, match in self.matches.items()
            if match.candidate == attempt["candidate"]
            and (not match.style or match.style.name == attempt["style"])
        }

    def _choice(self, view: TurnView, name: str, why: str) -> Choice:
        arm, match = self.file.arms[name], self.matches[name]
        choice = without_model(replace(view, kind=None if view.may_be_open else view.kind, attempts=[]))
        # A puzzle that code can check is searched, and a person who needs prose gets it.
        if match.style and not view.recognised and (arm.seen_open or not wants_prose(view)):
            may_be_open = choice.may_be_open and wants_prose(view)
            choice = replace(choice, style=match.style, as_written=True, may_be_open=may_be_open)
        has_fallback = answered(view.attempts) or len(self._untried(view, list(self.matches))) > 1
        cap = self._cascade(view).caps.get(name) if has_fallback else None
        room = max(arm.longest_output, _THINKING_OUTPUT) if arm.longest_output > _USUAL_OUTPUT else None
        return replace(
            choice,
            rationale=why,
            candidate=match.candidate,
            ask_confidence=choice.kind != "open" and "confidence" in arm.signals,
            output_limit=cap or room,
            memo={**view.memo, "arms": [*self._attempts_by_arm(view), name]},
        )


def _is_routed(view: TurnView) -> bool:
    """Whether the router planned this turn, and not the request or the default policy."""
    return (
        isinstance(view.memo, dict)
        and "forecasts" in view.memo
        and not (view.named_candidate or view.named_style)
    )


def _forecast(view: TurnView, name: str) -> Forecast:
    """NaN if the request named its arm, since the question was then not embedded."""
    accuracy, cost = view.memo["forecasts"][name] if _is_routed(view) else (math.nan, math.nan)
    return Forecast(np.array([accuracy]), np.array([cost]))
