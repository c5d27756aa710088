"""A router's file, and the features that it decides by.

An *arm* is a candidate with a style. A *cascade* is a few arms, and the regressions that say, after each
subset of them has replied, which answer to keep and what trying each other arm would gain and cost.

The feature functions work on arrays with one entry for each question. Fitting gives them thousands of
questions and the policy gives them one, so both compute the same thing.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, model_validator

from langgraph_metathinker.features import varying_text
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.request import Request
from langgraph_metathinker.selection.routers.lines import Cost, Line, Number, Vector, sigmoid
from langgraph_metathinker.selection.routers.signals import read_signals
from langgraph_metathinker.styles import NONE
from langgraph_metathinker.vocabulary import Effort, Kind, Record

Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

AUTO = "auto"
SIZE_FEATURES = 3
SIGNAL_SCALES = {
    "confidence": 0.05,
    "certainty": 0.3,
    "output_tokens": 0.3,
    "length": 0.3,
    "slip": 0.4,
    "unreached": 0.4,
    "odd_answer": 0.4,
    "hedge": 0.4,
    "expected_accuracy": 0.3,
    "expected_cost": 0.3,
}
"""Each signal, with the smallest spread that it is scaled by, so that a near constant is not magnified."""
_MAX_DEVIATIONS = 4


class Forecast(NamedTuple):
    """What an arm is expected to achieve and cost, from the question alone."""

    accuracy: Vector
    cost: Vector


class Evidence(NamedTuple):
    """What one attempt tells about each question."""

    stands: Mask
    """It gave an answer that was not cut off or refuted."""
    answer: Indices
    """Equal answers have the same number."""
    log_odds: Vector
    """That the answer is right, judged by its own reply alone."""
    output_tokens: Vector


class Tally(NamedTuple):
    """The result of a vote on each question."""

    winner: Indices
    chance: Vector
    """That the winner is right. It is 0 if no answer stands."""
    rival: Vector
    """The chance of the best other answer."""


class SignalWeight(Record):
    mean: Number
    spread: Number = Field(gt=0)
    weight: Number


class Arm(Record):
    """What was learned about one way to answer. It names its candidate, which the app defines."""

    candidate: str | None
    """None in a router of one model's styles."""
    style: str | None
    """`auto` if it varied with the question. None if the replies did not say, so the request decides."""
    asks_confidence: bool = False
    """It was measured with our request for a Confidence line."""
    seen_open: bool
    """The style was measured on open requests too."""
    longest_output: int = Field(ge=0)
    accuracy: Line
    log_cost: Line
    reliability: Number
    """The log-odds that an answer is right when every signal is at its mean."""
    signals: dict[str, SignalWeight]

    def log_odds(self, signals: Mapping[str, Vector]) -> Vector:
        """The log-odds that each answer is right. A signal that is NaN is absent, and has no effect."""
        total = np.full(len(signals["length"]), self.reliability)
        for name, each in self.signals.items():
            total += each.weight * standardized(signals[name], each.mean, each.spread)
        return total


class Move(Record):
    """What trying an arm, and going on from there, adds to the chance of being right and to the cost."""

    gain: Line
    cost: Line


class Stage(Record):
    """What to do once the arms in `tried` have replied, in any order."""

    tried: tuple[str, ...]
    vote: tuple[Number, ...]
    moves: dict[str, Move]
    """Every other arm, or none if an answer that stands is kept."""


class Cascade(Record):
    caps: dict[str, PositiveInt | None] = Field(min_length=1)
    """The arms in use, each with its cap on output tokens."""
    cost_weight: Cost
    stages: tuple[Stage, ...] = ()
    """The first answer is kept, unless there is a stage for the arms tried so far."""
    mix: float = Field(default=0, ge=0, le=1)
    """In a random mix of two arms, the share of requests that start with the second."""

    @property
    def climbs(self) -> bool:
        return any(stage.tried and stage.moves for stage in self.stages)

    def stage(self, tried: Sequence[str]) -> Stage | None:
        return next((stage for stage in self.stages if set(stage.tried) == set(tried)), None)


class RouterFile(Record):
    """A router of version 3. Its costs are in priced tokens, or in dollars divided by `token_dollars`."""

    version: Literal[3] = 3
    encoder: str | None = Field(min_length=1)
    """None if the router does without an embedding."""
    dimensions: int = Field(ge=0)
    signature: dict[str, Any] | None = None
    """The feature's template, which is left out of what the router reads."""
    model: str | None
    """The models whose replies it was fitted on. It is only a record."""
    kinds: dict[Kind, PositiveInt]
    """How many questions of each kind it was fitted on."""
    seen_open: bool = False
    """Those questions include requests that need prose."""
    token_dollars: Cost | None = None
    """The mean price of a priced token in the data, or None if the data had no prices."""
    arms: dict[str, Arm] = Field(min_length=1)
    unmeasured: tuple[str, ...] = ()
    """Other candidates that were collected. The graph may have them, and the router never asks them."""
    cascade: Cascade
    single: Cascade
    """For turns of one attempt."""
    by_effort: bool = False
    """It was fitted with no target, so only `high` effort follows `cascade`."""
    softmax: dict[str, Line] = Field(default_factory=dict)
    """Each arm's score in the paper's Algorithm 1, which then picks the first one."""

    climbs_on_open: bool = Field(default=True, exclude=True)
    """This and the fields below are set only by `upgrade.py`. Version 2 gave an open request one attempt."""
    majority: dict[str, float] = Field(default_factory=dict, exclude=True)
    """The weights of version 1's vote."""
    by_kind: dict[Kind, "RouterFile"] = Field(default_factory=dict, exclude=True)
    """Version 1 had weights of its own for each kind."""

    @property
    def is_from_version_1(self) -> bool:
        """It embeds the start of the question with its choices, and its cost lines are not logarithms."""
        return bool(self.majority)

    @cached_property
    def is_plain(self) -> bool:
        """Every arm sends the request as it was written, so what the request reads as does not matter."""
        return all(arm.style == NONE.name for arm in self.arms.values())

    @property
    def cost_weight(self) -> float:
        return (self.single if self.by_effort else self.cascade).cost_weight

    def cascade_at(self, effort: Effort) -> Cascade:
        return self.single if effort == "low" or (self.by_effort and effort != "high") else self.cascade

    def forecasts(self, question: Vector) -> dict[str, tuple[float, float]]:
        """Each arm's expected accuracy and cost on a question, given its embedding and sizes."""
        biases, weights = self._forecast_lines
        accuracy, cost = (biases + weights @ question).T
        if self.is_from_version_1:
            accuracy, cost = accuracy.clip(0.05, 0.95), np.log1p(cost.clip(0))
        accuracy, cost = as_forecast(accuracy, cost)
        return dict(zip(self.arms, zip(accuracy.tolist(), cost.tolist(), strict=True), strict=True))

    @cached_property
    def _forecast_lines(self) -> tuple[Vector, Vector]:
        pairs = [(arm.accuracy, arm.log_cost) for arm in self.arms.values()]
        biases = np.array([[line.bias for line in pair] for pair in pairs])
        return biases, np.array([[line.weights for line in pair] for pair in pairs])

    @model_validator(mode="after")
    def _check_parts_fit(self) -> Self:
        width = self.dimensions + SIZE_FEATURES
        if bool(self.encoder) != bool(self.dimensions):
            raise ValueError("`encoder` and `dimensions` do not go together")
        if any(name not in self.arms or len(line.weights) != width for name, line in self.softmax.items()):
            raise ValueError("`softmax` does not fit the arms")
        for name, arm in self.arms.items():
            if {len(arm.accuracy.weights), len(arm.log_cost.weights)} != {width}:
                raise ValueError(f"a forecast of {name} does not have {width} weights")
            if strange := sorted(set(arm.signals) - set(SIGNAL_SCALES)):
                raise ValueError(f"{name} has the unknown signal {strange[0]}")
        for cascade in (self.cascade, self.single):
            if strange := sorted(set(cascade.caps) - set(self.arms)):
                raise ValueError(f"a cascade uses {strange[0]}, which is not among the arms")
            for stage in cascade.stages:
                _check_stage(stage, list(cascade.caps))
        return self


def _check_stage(stage: Stage, arms: Sequence[str]) -> None:
    tried, untried = len(stage.tried), len(stage.moves)
    widths = {len(line.weights) for move in stage.moves.values() for line in (move.gain, move.cost)}
    if (
        not set(stage.tried) <= set(arms)
        or (stage.moves and sorted([*stage.tried, *stage.moves]) != sorted(arms))
        or len(stage.vote) != (4 * tried + 2 if tried else 0)
        or widths - {4 + tried + 3 * untried if tried else 1 + 2 * untried}
    ):
        raise ValueError(f"the stage after {list(stage.tried)} does not fit its cascade's arms")


def describe(problem: Problem, request: Request, signature: dict[str, Any] | None) -> tuple[str, Vector]:
    """The text to embed, and the logarithms of the question's length, digits and number of choices."""
    if signature is not None:
        problem = Problem(varying_text(request, signature))
    text = problem.text
    sizes = [len(text), sum(map(text.count, "0123456789")), len(problem.choices)]
    return problem.question, np.log1p(sizes)


def as_forecast(accuracy: Vector, log_cost: Vector) -> Forecast:
    """Bound what the two lines give, since a line overshoots on an unusual question."""
    return Forecast(accuracy.clip(0.02, 0.98), np.expm1(log_cost.clip(0, 30)))


def reply_signals(text: str, answer: str, confidence: float | None, output_tokens: int) -> dict[str, float]:
    """The signals in one reply. `text` is without its Confidence line."""
    stated = math.nan if confidence is None else confidence
    return {
        "confidence": stated,
        # Models crowd their estimates just under 100, and this spreads those out.
        "certainty": -math.log(1.03 - stated),
        "output_tokens": math.log1p(output_tokens),
        **read_signals(text.strip(), answer),
    }


def forecast_signals(forecast: Forecast) -> dict[str, Vector]:
    accuracy = forecast.accuracy
    return {"expected_accuracy": np.log(accuracy / (1 - accuracy)), "expected_cost": np.log1p(forecast.cost)}


def standardized(values: Vector, mean: float, spread: float) -> Vector:
    deviations = ((values - mean) / spread).clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
    return np.where(np.isnan(deviations), 0, deviations)


def vote_features(attempts: Sequence[Evidence]) -> Vector:
    """For each attempt and question: which attempts back its answer, which differ, and how reliably."""
    features = []
    for own in attempts:
        agreeing = [each.stands & (each.answer == own.answer) for each in attempts]
        columns = [np.ones(len(own.stands)), np.sum(agreeing, axis=0) > 1]
        for each, agrees in zip(attempts, agreeing, strict=True):
            differs = each.stands & ~agrees
            columns += [agrees, agrees * each.log_odds, differs * each.log_odds, ~each.stands]
        features.append(np.stack(columns, axis=1))
    return np.stack(features)


def tally(attempts: Sequence[Evidence], log_odds: Vector) -> Tally:
    """Keep the likeliest answer, in its most reliable reply. `log_odds` has a row for each attempt."""
    stands, answers, own_log_odds, _ = map(np.stack, zip(*attempts, strict=True))
    chances = sigmoid(log_odds) * stands
    winner = np.where(stands, log_odds + 1e-6 * own_log_odds, -np.inf).argmax(axis=0)
    questions = np.arange(len(winner))
    rivals = chances * (answers != answers[winner, questions])
    return Tally(winner, chances[winner, questions], rivals.max(axis=0))


def majority_tally(attempts: Sequence[Evidence], weights: Mapping[str, float]) -> Tally:
    """Version 1's vote on one question: the commonest answer wins, in its most reliable reply."""
    _, answers, log_odds, _ = map(np.concatenate, zip(*attempts, strict=True))
    winner = max(range(len(answers)), key=lambda each: ((answers == answers[each]).sum(), log_odds[each]))
    own, *seconders = sorted(log_odds[answers == answers[winner]], reverse=True)
    rivals = log_odds[answers != answers[winner]]
    support = {"bias": 1, "winner": own, "agreed": bool(seconders), "seconder": max(seconders, default=0)}
    support |= {"rivals": len(rivals), "best_rival": max(rivals, default=0)}
    total = sum(weight * support[name] for name, weight in weights.items()) if len(answers) > 1 else own
    return Tally(np.array([winner]), sigmoid(np.array([total])), np.zeros(1))


def start_features(is_open: Mask, arms: Sequence[Forecast]) -> Vector:
    """What the first arm is chosen by."""
    return np.stack([is_open, *(column for forecast in arms for column in forecast)], axis=1)


def move_features(vote: Tally, attempts: Sequence[Evidence], untried: Sequence[Forecast]) -> Vector:
    """What the worth of a further attempt is predicted from."""
    doubt = 1 - vote.chance
    columns = [doubt, doubt**2, np.log(doubt + 0.01), vote.rival]
    columns += [np.log1p(each.output_tokens) for each in attempts]
    columns += [column for accuracy, cost in untried for column in (accuracy, cost, doubt * accuracy)]
    return np.stack(columns, axis=1)


def utilities(forecasts: Sequence[Forecast], price: float) -> Vector:
    """Each arm's expected accuracy less the price of its cost, with a row for each arm."""
    return np.stack([accuracy - price * cost for accuracy, cost in forecasts])
