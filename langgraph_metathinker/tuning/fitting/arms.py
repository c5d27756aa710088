"""Fit each arm by itself: what to expect from the question, and how far to trust its reply."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from langgraph_metathinker.selection.routers.cascade import (
    AUTO,
    SIGNAL_SCALES,
    SIZE_FEATURES,
    Arm,
    Evidence,
    Forecast,
    SignalWeight,
    as_forecast,
    forecast_signals,
    standardized,
)
from langgraph_metathinker.selection.routers.lines import Line, Vector
from langgraph_metathinker.styles import NONE
from langgraph_metathinker.tuning.fitting.cases import Case, column, has_open, scores_of
from langgraph_metathinker.tuning.fitting.regression import Ridge, as_line, logistic, rounded

# The spread that the size features are scaled to, near that of the embedding's main directions.
_SIZE_SPREAD = 0.1
_FORECAST_PENALTIES = np.logspace(3, -1, 9)
_BIAS_PENALTY, _SIGNAL_PENALTY = 0.3, 8.0
LEAST_SPREAD = 0.12
"""A size whose logarithm varies less is not used: an id two digits longer would tip every request."""


@dataclass(frozen=True)
class FittedArm:
    """An arm, with arrays that have an entry for each question. `cost` is NaN where it has no reply."""

    arm: Arm
    forecast: Forecast
    evidence: Evidence
    score: Vector
    ceiling: Vector
    """The most that a turn can score once it has read this reply. Repeating the reference earns no more."""
    cost: Vector
    input_tokens: Vector
    can_be_capped: bool


def fit_arms(
    cases: Sequence[Case], names: Sequence[str], features: Vector, unit: float
) -> dict[str, FittedArm]:
    """`features` describes each question. Costs are divided by `unit`."""
    scores = np.stack([scores_of(cases, name) for name in names], axis=1)
    costs = np.stack([column(cases, name, "cost") for name in names], axis=1) / unit
    scales, spreads = np.ones(features.shape[1]), features[:, -SIZE_FEATURES:].std(axis=0)
    scales[-SIZE_FEATURES:] = _SIZE_SPREAD / spreads.clip(0.3) * (spreads >= LEAST_SPREAD)
    ridge = Ridge(features, _FORECAST_PENALTIES, scales)
    accuracy_lines, accuracies = _forecast(ridge, scores)
    cost_lines, log_costs = _forecast(ridge, np.log1p(costs))
    fitted = {}
    for index, name in enumerate(names):
        has, score = ~np.isnan(costs[:, index]), np.nan_to_num(scores[:, index])
        # The mean of logarithms understates a cost with a long tail, so shift it to give the true mean.
        shift = np.log((1 + costs[has, index]).mean() / np.exp(log_costs[has, index]).mean())
        cost_line = cost_lines[index].model_copy(update={"bias": rounded(cost_lines[index].bias + shift)})
        forecast = as_forecast(accuracies[:, index], log_costs[:, index] + shift)
        arm, evidence = _weigh_signals(name, cases, score, forecast, accuracy_lines[index], cost_line)
        fitted[name] = FittedArm(
            arm,
            forecast,
            evidence,
            score,
            np.where(has & np.isnan(column(cases, name, "score")), score, 1),
            costs[:, index],
            column(cases, name, "input_tokens"),
            can_be_capped=bool(np.nanmax(column(cases, name, "calls")) <= 1),
        )
    return fitted


def _forecast(ridge: Ridge, values: Vector) -> tuple[list[Line], Vector]:
    """Each arm's line, and its leave-one-out predictions. A value is NaN where the reply is missing.

    What all arms share, such as a hard topic, is easier to learn than how they differ, so each of the
    two gets its own penalty.
    """
    recorded, means = ~np.isnan(values), np.nanmean(values, axis=0)
    centred = np.nan_to_num(values - means)
    shared = centred.sum(axis=1, keepdims=True) / recorded.sum(axis=1, keepdims=True).clip(1)
    # A missing reply counts as 0, and the others are scaled up to make good the loss.
    own = (centred - shared) * recorded / recorded.mean(axis=0)
    biases, weights, predicted = map(np.add, ridge.fit(shared), ridge.fit(own + means))
    return list(map(as_line, biases, weights.T)), predicted


def _weigh_signals(
    name: str, cases: Sequence[Case], score: Vector, forecast: Forecast, accuracy: Line, log_cost: Line
) -> tuple[Arm, Evidence]:
    answers = np.array([case.answers.get(name, -1) for case in cases])
    stands, read = answers >= 0, [case.signals.get(name, {}) for case in cases]
    signals = {
        signal: np.array([each.get(signal, np.nan) for each in read], dtype=float) for signal in SIGNAL_SCALES
    } | forecast_signals(forecast)
    scales = {
        signal: (rounded(seen.mean()), rounded(max(seen.std(), SIGNAL_SCALES[signal])))
        for signal, values in signals.items()
        if len(seen := values[stands & ~np.isnan(values)]) and seen.min() < seen.max()
        if signal not in ("length", "output_tokens") or seen.std() >= LEAST_SPREAD
    }
    columns = [standardized(signals[signal], *scale) for signal, scale in scales.items()]
    features = np.stack([np.ones(len(cases)), *columns], axis=1)[stands]
    penalties = np.array([_BIAS_PENALTY] + [_SIGNAL_PENALTY] * len(scales))
    bias, *weights = map(rounded, logistic(features, score[stands], penalties, np.zeros(len(penalties))))

    replies = [case.replies[name] for case in cases if name in case.replies]
    own = [case for case in cases if case.keys.get(name) == name and not case.replies[name].is_auto]
    style = own[0].replies[name].style if own else AUTO
    was_asked = style == NONE.name and any(each.asked_confidence for each in replies)
    arm = Arm(
        candidate=replies[0].candidate,
        style=style,
        asks_confidence=was_asked or "confidence" in scales,
        seen_open=style == NONE.name or has_open(own),
        longest_output=max(each.output_tokens // max(each.calls, 1) for each in replies),
        accuracy=accuracy,
        log_cost=log_cost,
        reliability=bias,
        signals={
            signal: SignalWeight(mean=mean, spread=spread, weight=weight)
            for (signal, (mean, spread)), weight in zip(scales.items(), weights, strict=True)
        },
    )
    tokens = np.nan_to_num(column(cases, name, "output_tokens"))
    return arm, Evidence(stands, answers, arm.log_odds(signals), tokens)
