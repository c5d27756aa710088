"""The regressions of a cascade.

A fit solves thousands of these small problems, some with a prior or a leave-one-out prediction, so they
are written in NumPy: scikit-learn's checks on each call would take longer than the solutions.
"""

from collections.abc import Iterable

import numpy as np

from langgraph_metathinker.selection.routers.lines import Line, Vector, sigmoid

_NEWTON_STEPS = 20


def logistic(
    features: Vector, outcomes: Vector, penalty: Vector | float, prior: Vector, weights: Vector | float = 1
) -> Vector:
    """The weights of a logistic regression, pulled toward `prior`. With no rows they are the prior."""
    fitted, pull = np.zeros_like(prior), penalty * np.ones_like(prior)
    for _ in range(_NEWTON_STEPS):
        chances = sigmoid(features @ fitted)
        slope = features.T @ (weights * (outcomes - chances)) - pull * (fitted - prior)
        curvature = (features.T * (weights * chances * (1 - chances))) @ features + np.diag(pull)
        step = np.linalg.solve(curvature, slope)
        fitted += step
        if np.abs(step).max() < 0.01:
            break
    return fitted


class Ridge:
    """Ridge regression on one set of features, for any targets. Of several penalties, it takes the best.

    The penalty is on the features times `scales`, which by default standardize them.
    """

    def __init__(self, features: Vector, penalties: Iterable[float], scales: Vector | None = None) -> None:
        self._count = max(len(features), 1)
        self._means = features.sum(axis=0) / self._count
        centred = features - self._means
        gram = centred.T @ centred
        if scales is None:
            # The floor stops a feature that hardly varies here from being trusted where it varies more.
            scales = np.maximum(gram.diagonal() / self._count, (0.01 * self._means) ** 2 + 1e-6) ** -0.5
        squares, axes = np.linalg.eigh(gram * np.outer(scales, scales))
        self._axes = axes * scales[:, None]
        self._rotated = centred @ self._axes
        self._shrinkages = 1 / np.add.outer(list(penalties), squares)[:, :, None]
        self._leverages = self._rotated**2 @ self._shrinkages

    def fit(self, targets: Vector) -> tuple[Vector, Vector, Vector]:
        """The biases and weights for each column of `targets`, and each row's prediction if it is left out.

        Later regressions learn from those predictions, and so never trust a forecast more than it deserves.
        """
        means = targets.sum(axis=0) / self._count
        deviations = targets - means
        solutions = self._shrinkages * (self._rotated.T @ deviations)
        errors = (self._rotated @ solutions - deviations) / (1 - self._leverages)
        best = np.square(errors).sum(axis=(1, 2)).argmin() if len(errors) > 1 else 0
        weights = self._axes @ solutions[best]
        return means - self._means @ weights, weights, targets + errors[best]


def rounded(value: float) -> float:
    """To six digits, which keeps the file short."""
    return float(f"{value:.6g}")


def as_line(bias: float, weights: Vector) -> Line:
    return Line(bias=rounded(bias), weights=tuple(map(rounded, weights)))


def mean_and_error(values: Vector) -> tuple[float, float]:
    """The mean of the values that are not NaN, and its standard error. With none, both are NaN."""
    known = values[~np.isnan(values)]
    return (float(known.mean()), float(known.std() / len(known) ** 0.5)) if len(known) else (np.nan, np.nan)
