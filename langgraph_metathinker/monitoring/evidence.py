"""Statistics that stay valid however often they are looked at.

Both tools bet on observations from -1 to 1. A gambler whose bets cannot gain on average multiplies their
money by 20 with a chance of at most 1 in 20, however long they play (Ville's inequality). So a gambler who
bets that the mean is above some limit, and grows rich, has shown that it is.
"""

from collections import Counter
from collections.abc import Iterable
from math import exp, log, sqrt
from typing import NamedTuple

CONFIDENCE = 0.9
"""Of each bound, as in `tune`."""
_STAKES = (0.03, 0.1, 0.2, 0.4, 0.7, 0.99)

HORIZON = 100_000
"""The chance of a false alarm holds for this many observations. Ten times as many add a seventh to it."""
_OPENING_SHARE = 0.55
_RECENT = 30


class Bounded(NamedTuple):
    mean: float
    low: float
    high: float


def bounded_mean(observations: Counter[float]) -> Bounded:
    """The mean, and a confidence sequence for it. `observations` counts each value."""
    mean = sum(value * count for value, count in observations.items()) / observations.total()
    mirrored = Counter({-value: count for value, count in observations.items()})
    return Bounded(mean, _lower_bound(observations, mean), -_lower_bound(mirrored, -mean))


def _lower_bound(observations: Counter[float], mean: float) -> float:
    def is_ruled_out(limit: float) -> bool:
        growths = (
            sum(n * log(1 + stake * (x - limit) / (1 + limit)) for x, n in observations.items())
            for stake in _STAKES
        )
        return sum(exp(min(growth, 50)) for growth in growths) / len(_STAKES) >= 1 / (1 - CONFIDENCE)

    low, high = -1.0, mean
    while high - low > 1e-5:
        middle = (low + high) / 2
        low, high = (middle, high) if is_ruled_out(middle) else (low, middle)
    return low


class Detector:
    """Raises an alarm once the mean is shown to have passed a limit, from the start or from some later time.

    It is a Shiryaev-Roberts e-detector. One unit of money is handed out over time, so that fresh bets begin
    at every observation and a long healthy run cannot hide a change. A few sizes of stake run side by side,
    since small ones find a small excess soonest, and large ones a large excess.

    Args:
        limit: The highest mean that is healthy, from 0 to 1.
        false_alarms: The chance of an alarm while the mean stays within the limit.
    """

    def __init__(self, limit: float, false_alarms: float) -> None:
        self.is_alarmed = False
        self._limit, self._goal = limit, 1 / false_alarms
        all_in = 0.98 / (1 + limit)
        bold = (min(stake, 0.5 / max(limit, 1e-9)) for stake in (3, 10, 30))
        self._stakes = [0.1 * all_in, 0.3 * all_in, 0.65 * all_in, all_in, *bold]
        # A policy that is broken from its first day is the case to catch soonest.
        self._wealth = [_OPENING_SHARE if stake == all_in else 0.0 for stake in self._stakes[:4]] + [0.0] * 3
        self._count = 0
        self._negative = self._recent_negative = 0.0

    def observe(self, observations: Iterable[float]) -> None:
        for value in observations:
            if self.is_alarmed:
                return
            self._bet(value)
            self.is_alarmed = sum(self._wealth) >= self._goal

    def _bet(self, value: float) -> None:
        self._count += 1
        fresh = (1 - _OPENING_SHARE) / log(1 + HORIZON / 100) / (self._count + 100) / len(self._stakes)
        # A bold stake could lose more than it has. It stays fair by paying for that risk in advance, at a
        # cautious estimate of how common negative values are. That is cheap where the baseline is steady.
        risk = max((self._negative + 2 * sqrt(self._negative) + 3) / self._count, self._recent_negative)
        for index, stake in enumerate(self._stakes):
            premium = risk * max(0, stake * (1 + self._limit) - 1)
            gain = max(0, 1 + stake * (value - self._limit)) / (1 + premium)
            self._wealth[index] = (self._wealth[index] + fresh) * gain
        self._negative += max(0, -value)
        self._recent_negative += (max(0, -value) - self._recent_negative) / _RECENT
