"""Intervals at 95%, calibration, and the best that a fixed choice can do at each cost."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from math import sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple

from typing_extensions import TypedDict

_Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Bin(NamedTuple):
    n: int
    confidence: float
    accuracy: Estimate


class Accuracy(TypedDict):
    """The accuracy on `n` questions, from 0 to 1, with its interval. Every table's rows extend this."""

    n: int
    accuracy: float
    accuracy_low: float
    accuracy_high: float


def accuracy_summary(outcomes: Sequence[float]) -> Accuracy:
    """Summarize one outcome for each question: right or wrong, or a score from 0 to 1."""
    accuracy, low, high = proportion(outcomes)
    return Accuracy(n=len(outcomes), accuracy=accuracy, accuracy_low=low, accuracy_high=high)


def proportion(outcomes: Sequence[float]) -> Estimate:
    """The mean, with Wilson's interval, which holds for few questions and near 0 or 1."""
    n, share = len(outcomes), fmean(outcomes)
    shrink = 1 + _Z**2 / n
    centre = (share + _Z**2 / (2 * n)) / shrink
    reach = _Z * sqrt(share * (1 - share) / n + _Z**2 / (4 * n**2)) / shrink
    return Estimate(share, max(0, min(share, centre - reach)), min(1, max(share, centre + reach)))


def mean_cost(costs: Sequence[float | None]) -> float | None:
    """The mean in dollars, or None if any price is unknown."""
    known = [cost for cost in costs if cost is not None]
    return fmean(known) if len(known) == len(costs) else None


def paired_difference(ours: Sequence[float], theirs: Sequence[float]) -> Estimate:
    """The gain in accuracy on the same questions.

    The interval is Bonett and Price's: it adds one win and one loss, so its width is never zero.
    """
    gains = [float(a) - float(b) for a, b in zip(ours, theirs, strict=True)]
    wins, losses, n = sum(max(gain, 0) for gain in gains), sum(max(-gain, 0) for gain in gains), len(gains)
    won, lost = (wins + 1) / (n + 2), (losses + 1) / (n + 2)
    reach = _Z * sqrt((won + lost - (won - lost) ** 2) / (n + 2))
    return Estimate((wins - losses) / n, max(-1, won - lost - reach), min(1, won - lost + reach))


def reliability(confidences: Sequence[float], outcomes: Sequence[bool], bins: int = 10) -> list[Bin]:
    """Confidence against accuracy in bins of equal width. Empty bins are left out."""
    groups: list[list[tuple[float, bool]]] = [[] for _ in range(bins)]
    for confidence, outcome in zip(confidences, outcomes, strict=True):
        groups[min(int(confidence * bins), bins - 1)].append((confidence, outcome))
    return [
        Bin(len(group), fmean(said for said, _ in group), proportion([right for _, right in group]))
        for group in groups
        if group
    ]


def expected_calibration_error(
    confidences: Sequence[float], outcomes: Sequence[bool], bins: int = 10
) -> float:
    """The mean gap between confidence and accuracy, with each bin weighted by its size."""
    groups = reliability(confidences, outcomes, bins)
    return fmean([abs(each.confidence - each.accuracy.value) for each in groups], [each.n for each in groups])


def frontier(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """The (cost, accuracy) points that no other beats on both, cheapest first."""
    best: list[tuple[float, float]] = []
    for cost, accuracy in sorted(points, key=lambda point: (point[0], -point[1])):
        if not best or accuracy > best[-1][1]:
            best.append((cost, accuracy))
    return best


def best_mix(arms: Mapping[str, tuple[float, float]], cost: float) -> dict[str, float]:
    """The shares of the one or two arms whose random mix is the most accurate at this mean cost, or less.

    Each arm is its (cost, accuracy). If all of them cost more, it is the cheapest alone.
    """
    names = {point: name for name, point in reversed(list(arms.items()))}
    points = frontier(list(names))
    cost = max(cost, points[0][0])
    mixes = [{point: 1.0} for point in points if point[0] <= cost]
    for cheap, dear in combinations(points, 2):
        if cheap[0] < cost < dear[0]:
            share = (cost - cheap[0]) / (dear[0] - cheap[0])
            mixes.append({cheap: 1 - share, dear: share})
    best = max(mixes, key=lambda mix: sum(accuracy * share for (_, accuracy), share in mix.items()))
    return {names[point]: share for point, share in best.items()}
