"""Fit each arm by itself: what to expect from the question, and how far to trust its reply."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from langgraph_metathinker.selection.routers.cascade import (
    SIGNAL_SCALES,
    SIZE_FEATURES,
    Arm,
    Evidence,
    Forecast,
    Mask,
    SignalWeight,
    as_forecast,
    forecast_signals,
    standardized,
)
from langgraph_metathinker.selection.routers.lines import Line, Vector
from langgraph_metathinker.tuning.fitting.cases import Case, Recording, arm_names
from langgraph_metathinker.tuning.fitting.regression import QuestionRidge, as_line, logistic, rounded

# The spread that the size features are scaled to, near that of the embedding's main directions.
_SIZE_SPREAD = 0.1
_BIAS_PENALTY, _SIGNAL_PENALTY = 0.3, 8.0


@dataclass(frozen=True)
class FittedArm:
    """An arm, with arrays that have an entry for each question. They are 0 where it has no reply."""

    arm: Arm
    recorded: Mask
    forecast: Forecast
    evidence: Evidence
    correct: Vector
    credit: Vector
    """What a right answer is worth to a policy that read this reply: see `Collected.score`."""
    cost: Vector
    input_tokens: Vector
    can_be_capped: bool


def fit_arms(cases: Sequence[Case], unit: float) -> dict[str, FittedArm]:
    """Fit every arm. Costs are divided by `unit`."""
    names = arm_names(cases)
    columns = [[case.replies.get(name) for case in cases] for name in names]
    recorded = np.array([[each is not None for each in column] for column in columns]).T
    correct = np.array(
        [[bool(each and each.correct) for each in column] for column in columns], dtype=float
    ).T
    costs = np.array(
        [[each.cost / unit if each else 0 for each in column] for column in columns], dtype=float
    ).T

    forecaster = _Forecaster(np.array([case.embedding for case in cases]), recorded)
    accuracy_lines, accuracies = forecaster.fit(correct)
    cost_lines, log_costs = forecaster.fit(np.log1p(costs))
    fitted = {}
    for index, (name, column) in enumerate(zip(names, columns, strict=True)):
        has = recorded[:, index]
        # The mean of logarithms understates a cost with a long tail, so shift it to give the true mean.
        shift = np.log((1 + costs[has, index]).mean() / np.exp(log_costs[has, index]).mean())
        cost_line = cost_lines[index].model_copy(update={"bias": rounded(cost_lines[index].bias + shift)})
        forecast = as_forecast(accuracies[:, index], log_costs[:, index] + shift)
        arm, evidence = _fit_replies(name, cases, column, forecast, accuracy_lines[index], cost_line)
        fitted[name] = FittedArm(
            arm,
            has,
            forecast,
            evidence,
            correct[:, index],
            np.array(
                [
                    case.row.score(True, [each.key] if each else [])
                    for case, each in zip(cases, column, strict=True)
                ]
            ),
            costs[:, index],
            np.array([each.input_tokens if each else 0 for each in column], dtype=float),
            can_be_capped=all(each.response.calls == 1 for each in column if each),
        )
    return fitted


class _Forecaster:
    """Predicts a number for each arm from the question's features."""

    def __init__(self, features: Vector, recorded: Mask) -> None:
        self._recorded, self._means = recorded, features.mean(axis=0)
        self._scales = np.ones(features.shape[1])
        self._scales[-SIZE_FEATURES:] = _SIZE_SPREAD / np.maximum(
            features[:, -SIZE_FEATURES:].std(axis=0), 0.3
        )
        self._ridge = QuestionRidge((features - self._means) * self._scales)

    def fit(self, values: Vector) -> tuple[list[Line], Vector]:
        """Each arm's line, and its leave-one-out predictions.

        What all arms share, such as a hard topic, is easier to learn than how they differ, so each of the
        two gets its own penalty.
        """
        recorded = self._recorded
        means = values.sum(axis=0) / recorded.sum(axis=0)
        centred = (values - means) * recorded
        shared = centred.sum(axis=1, keepdims=True) / recorded.sum(axis=1, keepdims=True)
        # A missing reply counts as 0, and the others are scaled up to make good the loss.
        own = (centred - shared) * recorded / recorded.mean(axis=0)
        (shared_weights, shared_fit), (own_weights, own_fit) = self._ridge.fit(shared), self._ridge.fit(own)
        weights = (shared_weights + own_weights).T * self._scales
        lines = [as_line(mean - each @ self._means, each) for mean, each in zip(means, weights, strict=True)]
        return lines, means + shared_fit + own_fit


def _fit_replies(
    name: str,
    cases: Sequence[Case],
    column: Sequence[Recording | None],
    forecast: Forecast,
    accuracy: Line,
    log_cost: Line,
) -> tuple[Arm, Evidence]:
    """Weigh the signals in one arm's replies."""
    replies = [each for each in column if each]
    stands = np.array([each is not None and each.answer is not None for each in column])
    signals = forecast_signals(forecast) | {
        signal: np.array([each.signals[signal] if each else np.nan for each in column])
        for signal in replies[0].signals
    }
    scales = {
        signal: (rounded(seen.mean()), rounded(max(seen.std(), SIGNAL_SCALES[signal])))
        for signal, values in signals.items()
        if len(seen := values[stands & ~np.isnan(values)]) and seen.min() < seen.max()
    }
    columns = [standardized(signals[signal], *scale) for signal, scale in scales.items()]
    features = np.stack([np.ones(len(column)), *columns], axis=1)
    correct = np.array([bool(each and each.correct) for each in column], dtype=float)
    penalties = np.array([_BIAS_PENALTY] + [_SIGNAL_PENALTY] * len(scales))
    bias, *weights = map(
        rounded, logistic(features[stands], correct[stands], penalties, np.zeros(len(penalties)))
    )

    own = [(case, each) for case, each in zip(cases, column, strict=True) if each and each.key == name]
    arm = Arm(
        candidate=replies[0].response.candidate,
        style=own[0][1].response.style if own else None,
        seen_open=any(case.row.kind == "open" for case, _ in own),
        longest_output=max(each.response.output_tokens // each.response.calls for each in replies),
        accuracy=accuracy,
        log_cost=log_cost,
        reliability=bias,
        signals={
            signal: SignalWeight(mean=mean, spread=spread, weight=weight)
            for (signal, (mean, spread)), weight in zip(scales.items(), weights, strict=True)
        },
    )
    answers = np.array([each.answer or 0 if each else 0 for each in column])
    tokens = np.array([each.response.output_tokens if each else 0 for each in column], dtype=float)
    return arm, Evidence(stands, answers, arm.log_odds(signals), tokens)
