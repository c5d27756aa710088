"""The regressions of a cascade.

A fit solves thousands of these small problems, some with a prior or a leave-one-out prediction, so they
are written in NumPy: scikit-learn's checks on each call would take longer than the solutions.
"""

import numpy as np

from langgraph_metathinker.selection.routers.lines import Line, Vector, sigmoid

_PENALTIES = np.logspace(-1, 3, 9)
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


def ridge(features: Vector, targets: Vector, penalty: float) -> tuple[Vector, Vector, Vector]:
    """The biases and weights for each column of `targets`, and each row's prediction if it is left out.

    The penalty is on standardized features.
    """
    if not len(features):
        return np.zeros(targets.shape[1]), np.zeros((features.shape[1], targets.shape[1])), targets
    means, target_means = features.mean(axis=0), targets.mean(axis=0)
    centred, deviations = features - means, targets - target_means
    gram = centred.T @ centred
    # The floor stops a feature that hardly varies here from being trusted where it varies more.
    variances = np.maximum(gram.diagonal() / len(features), (0.01 * means) ** 2 + 1e-6)
    solver = centred @ np.linalg.inv(gram + np.diag(penalty * variances))
    weights, leverage = solver.T @ deviations, np.einsum("ij,ij->i", solver, centred)[:, None]
    left_out = target_means + (centred @ weights - leverage * deviations) / (1 - leverage)
    return target_means - means @ weights, weights, left_out


class QuestionRidge:
    """Ridge regression on the questions' features, with the penalty chosen by leave-one-out error."""

    def __init__(self, centred_features: Vector) -> None:
        self._u, self._singular, self._vt = np.linalg.svd(centred_features, full_matrices=False)

    def fit(self, centred_targets: Vector) -> tuple[Vector, Vector]:
        """The weights, and what each row would be predicted as if it had been left out.

        Later regressions learn from those predictions, and so never trust a forecast more than it deserves.
        """
        u, squares, projected = self._u, self._singular**2, self._u.T @ centred_targets

        def left_out(penalty: float) -> Vector:
            kept = squares / (squares + penalty)
            leverage = (u**2 @ kept)[:, None]
            return np.array((u @ (kept[:, None] * projected) - leverage * centred_targets) / (1 - leverage))

        best = min(_PENALTIES[::-1], key=lambda penalty: ((left_out(penalty) - centred_targets) ** 2).sum())
        return self._vt.T @ ((self._singular / (squares + best))[:, None] * projected), left_out(best)


def rounded(value: float) -> float:
    """To six digits, which keeps the file short."""
    return float(f"{value:.6g}")


def as_line(bias: float, weights: Vector) -> Line:
    return Line(bias=rounded(bias), weights=tuple(map(rounded, weights)))


def mean_and_error(values: Vector) -> tuple[float, float]:
    """The mean of the values that are not NaN, and its standard error. With none, both are NaN."""
    known = values[~np.isnan(values)]
    return (float(known.mean()), float(known.std() / len(known) ** 0.5)) if len(known) else (np.nan, np.nan)
