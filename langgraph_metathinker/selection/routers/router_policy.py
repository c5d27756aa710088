"""The policy that follows a router's file."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256

import numpy as np

from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.jobs import Routine, function_job
from langgraph_metathinker.models.ladder import Ladder
from langgraph_metathinker.results import SOLVER, Attempt, answered, stated
from langgraph_metathinker.selection.policy import MAX_ATTEMPTS, Decision, Policy, answer_numbers, ending
from langgraph_metathinker.selection.routers.cascade import (
    AUTO,
    Cascade,
    Evidence,
    Forecast,
    RouterFile,
    Stage,
    Tally,
    describe,
    forecast_signals,
    majority_tally,
    move_features,
    reply_signals,
    start_features,
    tally,
    utilities,
    vote_features,
)
from langgraph_metathinker.selection.routers.lines import Vector
from langgraph_metathinker.selection.selectors import Auto
from langgraph_metathinker.selection.stuck import climb
from langgraph_metathinker.selection.table import price
from langgraph_metathinker.selection.view import Plan, TurnView, without_model
from langgraph_metathinker.styles import NONE, Style

# A call's usual cap, without and with room to think. An arm that was seen to need more gets more.
_USUAL_OUTPUT, _THINKING_OUTPUT = 4096, 20_096


class RouterPolicy(Policy):
    """Starts where the request suggests, and goes on while another arm should gain more than it costs.

    A turn's memo holds each arm's forecast, which cascade it follows, and the arms planned so far.

    Args:
        file: What was fitted.
        embed: Gives a text's embedding, if the file has an encoder.
        arms: For each arm, its candidate and the style that was measured, if it was a fixed one.
        ladder: The candidates.
        cost_weight: In place of the file's.
    """

    def __init__(
        self,
        file: RouterFile,
        embed: Callable[[str], Vector] | None,
        arms: Mapping[str, Candidate],
        ladder: Ladder | None = None,
        cost_weight: float | None = None,
    ) -> None:
        super().__init__(Auto(), ladder)
        self.file, self.embed, self.arms, self.cost_weight = file, embed, arms, cost_weight
        self.routes_tool_loops = any(arm.style == NONE.name for arm in file.arms.values())

    def first_attempt(self, view: TurnView) -> Routine[Plan]:
        file = self._file(view)
        is_new = self._is_new(view)
        if is_new and len({each.name for each in self.arms.values()}) == 1:
            return (yield from super().first_attempt(view))
        text, question = describe(view.problem, view.request, file.signature)
        if self.embed:
            text = view.problem.text if file.is_from_version_1 else text
            question = np.concatenate([(yield function_job(partial(self.embed, text))), question])
        # With no evidence on such a request, the router makes one attempt and does not cap it.
        is_single = is_new and bool(view.domain or view.guess.sure or view.needs_prose or view.request.tools)
        memo = {"forecasts": file.forecasts(question), "single": is_single, "plain": view.is_plain}
        view = view.changed(memo=memo | {"arms": []})
        cascade = self._cascade(view)
        if file.softmax:
            name = max(file.softmax, key=lambda arm: file.softmax[arm].at(question))
        elif cascade.mix and self.cost_weight is None:
            draw = int.from_bytes(sha256(text.encode(errors="replace")).digest()[:4]) / 2**32
            name = list(cascade.caps)[-1 if draw < cascade.mix else 0]
        elif stage := cascade.stage([]):
            is_open = np.array([not file.is_plain and view.likely_kind == "open"])
            features = start_features(is_open, [_forecast(view, name) for name in stage.moves])
            name, _, _ = self._best_move(view, stage, features)
        else:
            is_reweighed = file.by_effort and self.cost_weight is not None
            names = file.arms if is_reweighed else file.single.caps
            name = self._best_by_forecast(replace(view, effort="low"), list(names))
        accuracy, _ = view.memo["forecasts"][name]
        why = f"The router starts with {name}, which it expects to get {accuracy:.0%} of such requests right."
        return self._plan(view, *(self._stay(view, name) or (name, why)))

    def enough(self, view: TurnView) -> str | None:
        if self.file.by_effort or not _is_routed(view):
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

    def follow_up(self, view: TurnView) -> Plan | None:
        if not _is_routed(view):
            return super().follow_up(view)
        if self._knows_all(view) and (planned := self._next_arm(view)):
            return self._plan(view, *planned)
        # Once its own styles have all failed, a router of styles leaves the turn to the table.
        is_spent = self.file.by_effort and not (answered(view.attempts) and self._knows_all(view))
        return super().follow_up(view) if is_spent else None

    def vote(self, view: TurnView) -> tuple[Attempt, float | None]:
        if not self._knows_all(view):
            return super().vote(view)
        attempts = self._voters(view)
        names, _, vote = self._tally(view, attempts)
        # Closed questions say nothing of how often an open reply is good.
        is_known = view.kind != "open" or self.file.seen_open
        return attempts[names[vote.winner[0]]], round(float(vote.chance[0]), 4) if is_known else None

    def decide(self, view: TurnView) -> Decision:
        decision = super().decide(view)
        if not (_is_routed(view) and view.attempts):
            return decision
        return replace(decision, why_stopped=self.stop_reason(view) or "No other attempt is worth its cost.")

    def is_sure_to_be_reply(self, view: TurnView, candidate: str | None) -> bool:
        if not _is_routed(view):
            return super().is_sure_to_be_reply(view, candidate)
        if self._may_climb(view) or self._cascade(view).caps.get(view.memo["arms"][-1]):
            return False
        return not view.has_checks if view.is_plain else super().is_sure_to_be_reply(view, candidate)

    def _file(self, view: TurnView) -> RouterFile:
        return self.file.by_kind.get(view.closed_kind, self.file) if self.file.by_kind else self.file

    def _is_new(self, view: TurnView) -> bool:
        """Whether the request is unlike those that the router was fitted on."""
        file = self.file
        if file.is_plain:
            return False
        if view.domain or (file.by_effort and (wants_prose(view) or view.closed_kind not in file.kinds)):
            return True
        is_step = view.request.tools and not (self.routes_tool_loops or file.by_effort)
        return bool(is_step) or (not file.seen_open and wants_prose(view))

    def _stay(self, view: TurnView, start: str) -> tuple[str, str] | None:
        """An app's conversation keeps its candidate, since a switch loses the prompt cache.

        It does go back to an arm with a cap, for which another had only stood in.
        """
        if not (view.is_plain or self.file.is_plain):
            return None
        caps, request = self._cascade(view).caps, view.request
        by_candidate = {self.arms[name].name: name for name in (*self.arms, *caps, start)}
        previous, since = view.previous or ("", 0)
        stays = previous and by_candidate.get(previous) in caps and not caps.get(start)
        ladder = [name for name in self.rungs or by_candidate if name in by_candidate]
        loop = request.messages[max(request.loop_start, since) :]
        candidate, climbs = climb(ladder, previous if stays else self.arms[start].name, loop)
        why = " ".join(climbs) or (f"It stays on {candidate}." if stays else "")
        return (by_candidate[candidate], why) if why else None

    def _cascade(self, view: TurnView) -> Cascade:
        file = self._file(view)
        return file.cascade_at(view.effort) if _is_routed(view) and not view.memo["single"] else file.single

    def _may_climb(self, view: TurnView) -> bool:
        return self._cascade(view).climbs and (self.file.climbs_on_open or view.kind != "open")

    def _price(self, view: TurnView) -> float:
        if self.cost_weight is None:
            return price(self._cascade(view).cost_weight)
        return price(self.cost_weight, view.effort if self.file.by_effort else "low")

    def _next_arm(self, view: TurnView) -> tuple[str, str] | None:
        """The arm to try next and why, or None if none is worth trying."""
        cascade, attempts = self._cascade(view), self._voters(view)
        if not answered(view.attempts):
            untried = self._untried(view, list(cascade.caps)) or self._untried(
                view, list(self._file(view).arms)
            )
            if not untried:
                return self._uncapped(view)
            name = self._best_by_forecast(view, untried)
            return name, f"{ending(view.attempts[-1], view.memo['arms'][-1])}, so {name} is next."
        stage = cascade.stage(list(attempts))
        if not (self._may_climb(view) and stage and self._untried(view, list(stage.moves))):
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

    def _uncapped(self, view: TurnView) -> tuple[str, str] | None:
        """The arm that a cap cut off, if its stand-in is down. The cap must not cost the app its reply."""
        caps, attempts = self._cascade(view).caps, self._attempts_by_arm(view)
        cut = [name for name, each in attempts.items() if each["outcome"] == "cut_off" and caps.get(name)]
        if not cut or view.attempts[-1]["outcome"] != "error" or len(attempts) < len(view.memo["arms"]):
            return None
        return cut[0], f"No other candidate answered, so {cut[0]} goes again with no cap."

    def _untried(self, view: TurnView, names: Sequence[str]) -> list[str]:
        """A candidate that is down or has refused is not asked again in another style."""
        failed = {
            each["candidate"] for each in view.attempts if each["outcome"] == "error" or "refusal" in each
        }
        tried = self._attempts_by_arm(view)
        return [name for name in names if name not in tried and self.arms[name].name not in failed]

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
        if weights := self._file(view).majority:
            return names, evidence, majority_tally(evidence, weights)
        own = np.stack([each.log_odds for each in evidence])
        return names, evidence, tally(evidence, vote_features(evidence) @ stage.vote if stage else own)

    def _evidence(self, view: TurnView, name: str, attempt: Attempt, answer: int) -> Evidence:
        tokens = attempt["usage"]["output_tokens"]
        read = reply_signals(
            attempt["text"], attempt["answer"] or "", attempt.get("stated_confidence"), tokens
        )
        signals = {signal: np.array([value]) for signal, value in read.items()}
        log_odds = self._file(view).arms[name].log_odds(signals | forecast_signals(_forecast(view, name)))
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
            for attempt in (made if "style" in view.turn["options"] else ())
            for name, arm in self._file(view).arms.items()
            if self.arms[name].name == attempt["candidate"] and arm.style in (None, attempt["style"])
        }

    def _voters(self, view: TurnView) -> dict[str, Attempt]:
        """A failed attempt is evidence too, except to version 1."""
        attempts = self._attempts_by_arm(view).items()
        return {name: each for name, each in attempts if answered([each]) or not self.file.majority}

    def _knows_all(self, view: TurnView) -> bool:
        """Whether every answer that stands is from one of the router's arms."""
        known = self._attempts_by_arm(view).values()
        return all(attempt in known for attempt in answered(view.attempts))

    def _plan(self, view: TurnView, name: str, why: str) -> Plan:
        file, style, options = self._file(view), self.arms[name].style, view.turn["options"]
        arm, room = file.arms[name], None
        # A request that goes as written gets a style only if one was measured.
        keeps_plain = view.memo.get("plain") and not (style or arm.style == AUTO)
        if style == NONE or keeps_plain or options.get("style") == NONE.name or not view.problem.message:
            plan = Plan(NONE, "open" if file.is_plain else view.likely_kind, why)
        else:
            kind = options.get("kind") if view.is_plain or view.may_be_open else view.kind
            fresh = view.changed(is_plain=False, kind=kind, attempts=[])
            plan = without_model(fresh)
            # A puzzle that code can check is searched, and a person who needs prose gets it.
            if isinstance(style, Style) and not view.domain and (arm.seen_open or not wants_prose(fresh)):
                may_be_open = plan.may_be_open and wants_prose(fresh)
                plan = replace(plan, style=style, as_written=True, may_be_open=may_be_open)
            if arm.longest_output > _USUAL_OUTPUT:
                room = max(arm.longest_output, _THINKING_OUTPUT)
        cap = self._cascade(view).caps.get(name)
        has_fallback = answered(view.attempts) or len(self._untried(view, list(self.arms))) > 1
        # A cap never raises the one that the app set.
        is_lower = cap and (plan.style != NONE or cap < (view.request.max_tokens or math.inf))
        weighs_open = file.seen_open and file.climbs_on_open
        return replace(
            plan,
            rationale=why,
            candidate=self.arms[name].name,
            ask_confidence=arm.asks_confidence and (plan.kind != "open" or weighs_open),
            output_limit=cap if has_fallback and is_lower else room,
            memo={**view.memo, "arms": [*self._attempts_by_arm(view), name]},
        )


def wants_prose(view: TurnView) -> bool:
    """Whether a terse style could fail the person who asks, however well it did on closed questions."""
    return view.likely_kind == "open" or view.may_be_open or (not view.guess.sure and view.needs_prose)


def planned_arm(plan: Plan) -> str | None:
    """The arm that a router planned, or None if it left the attempt to `auto`."""
    return plan.memo["arms"][-1] if isinstance(plan.memo, dict) and "arms" in plan.memo else None


def _is_routed(view: TurnView) -> bool:
    """Whether the router planned this turn, and not the request or the default policy."""
    return isinstance(view.memo, dict) and "forecasts" in view.memo


def _forecast(view: TurnView, name: str) -> Forecast:
    """NaN if the request named its arm, since the question was then not embedded."""
    accuracy, cost = view.memo["forecasts"][name] if _is_routed(view) else (math.nan, math.nan)
    return Forecast(np.array([accuracy]), np.array([cost]))
