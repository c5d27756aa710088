"""Fit what the question alone can tell: each style's accuracy and cost, or the paper's softmax."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV  # type: ignore[import-untyped]

from langgraph_metathinker.routing.style_router import Line, Vector
from langgraph_metathinker.training.cases import Case

_PENALTIES = np.logspace(-1, 3, 9)
_MIN_QUESTIONS = 30
_STANDARD_ERRORS = 2


def fit_accuracies(cases: Sequence[Case], styles: Sequence[str]) -> list[Line]:
    correct = np.array([[case.trials[style].correct for style in styles] for case in cases], dtype=float)
    # One right and one wrong answer more, so that a few questions never promise 0% or 100%.
    return _fit_lines(cases, correct, (correct.sum(axis=0) + 1) / (len(cases) + 2))


def fit_costs(cases: Sequence[Case], styles: Sequence[str]) -> list[Line]:
    costs = np.array([[case.trials[style].cost for style in styles] for case in cases], dtype=float)
    return _fit_lines(cases, costs, costs.mean(axis=0))


def fit_softmax(cases: Sequence[Case]) -> dict[str, Line]:
    """The paper's Algorithm 1: cross-entropy on each question's best style."""
    labels = [case.row.label() for case in cases]
    if len(set(labels)) == 1:
        return {labels[0]: Line(bias=0)}
    model = LogisticRegression(max_iter=1000).fit([case.embedding for case in cases], labels)
    lines = [_line(bias, weights) for bias, weights in zip(model.intercept_, model.coef_, strict=True)]
    if len(lines) == 1:  # of two classes, scikit-learn scores only the second
        lines.insert(0, Line(bias=0))
    return dict(zip(map(str, model.classes_), lines, strict=True))


def _fit_lines(cases: Sequence[Case], targets: Vector, means: Vector) -> list[Line]:
    """The kind's means, moved by the embedding only if that clearly predicts left-out questions better.

    A choice depends on how the styles differ, so only that is learned. Otherwise a hard question,
    which lowers every style's accuracy, would pass for a reason to switch.
    """
    constants = [Line(bias=round(float(mean), 5)) for mean in means]
    n = len(cases)
    if n < _MIN_QUESTIONS:
        return constants
    differences = targets - targets.mean(axis=1, keepdims=True)
    differences -= differences.mean(axis=0)
    model = RidgeCV(_PENALTIES, store_cv_results=True).fit([case.embedding for case in cases], differences)
    errors = model.cv_results_.reshape(n, -1, len(_PENALTIES)).sum(axis=1)
    saved = ((differences * n / (n - 1)) ** 2).sum(axis=1) - errors[:, errors.mean(axis=0).argmin()]
    if saved.mean() <= _STANDARD_ERRORS * saved.std() / np.sqrt(n):
        return constants
    return [_line(*each) for each in zip(means + model.intercept_, model.coef_, strict=True)]


def _line(bias: float, weights: Vector) -> Line:
    return Line(bias=round(float(bias), 5), weights=tuple(weights.round(5).tolist()))
