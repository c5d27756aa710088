"""What a policy loses against the baseline, and how far the truth may be from that.

The bounds are Gaffke's. Conversations are given random weights, as in a Bayesian bootstrap, after one more
is added that goes wholly the wrong way. For single rows that are right or wrong this is Clopper and
Pearson's bound, so it holds even if no row differs.

Where the baseline's own reply is the reference, it would not always pass against itself. Its second replies
tell how often, separately for the rows that the policy passed and for those that it failed.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from langgraph_metathinker.tuning.collected import Collected

_DRAWS = 8000
_MOST_ROWS = 1_000_000


class Pair(NamedTuple):
    """A policy's score on one row, beside the baseline's. Both run from 0 to 1."""

    conversation: str
    score: float
    baseline: float
    is_reference: bool = False
    """Another model's reply was graded against the baseline's, which scores 1 only by definition."""
    second: float | None = None
    """Then this is the score of the baseline's second reply, if it was asked again."""


def pair(row: Collected, baseline: str, winner: str | None, score: float | None) -> Pair:
    """The pair for a row on which the arm `winner` answered, with this score."""
    conversation = row.question.conversation or f"{row.dataset} {row.question.id}"
    own = row.responses[baseline].score
    if row.reference != baseline:
        return Pair(conversation, 1 if score is None else score, 1 if own is None else own)
    if winner == baseline or score is None:
        return Pair(conversation, 1, 1)
    return Pair(conversation, score, 1, is_reference=True, second=own)


def second_scores(rows: Iterable[Collected], baseline: str) -> list[float]:
    """How the baseline's second replies scored against its first."""
    replies = (row.responses.get(baseline) for row in rows if row.reference == baseline)
    return [reply.score for reply in replies if reply and reply.score is not None]


class Loss:
    """The mean loss over some pairs, from -1 to 1. It is `(losses - wins - excused) / n`.

    Attributes:
        n: The rows.
        losses: Those on which the policy scored below the baseline. Half a point counts as half a row.
        wins: Those on which it scored above.
        excused: How many of the rows the baseline would lose against its own earlier replies.
    """

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self.n = len(pairs)
        self.losses = sum(max(each.baseline - each.score, 0) for each in pairs)
        self.wins = sum(max(each.score - each.baseline, 0) for each in pairs)
        conversations = defaultdict(list)
        for each in pairs:
            conversations[each.conversation].append(_tally(each))
        sums = [tuple(map(sum, zip(*tallies, strict=True))) for tallies in conversations.values()]
        self.value = float(_mean_loss(np.sum(sums, axis=0)))
        self.excused = self.losses - self.wins - self.value * self.n
        # Conversations that went alike are drawn as one, which makes thousands of rows as quick as ten.
        alike = Counter(tuple(round(figure, 2) for figure in each) for each in sums)
        self._tallies, self._counts = np.array(list(alike), float), np.array(list(alike.values()), float)
        self._usual_size = fmean([each[0] for each in sums], [each[0] for each in sums])

    def at_most(self, confidence: float) -> float:
        """The loss is below this, with that confidence."""
        return self._quantile(confidence)

    def at_least(self, confidence: float) -> float:
        return self._quantile(1 - confidence)

    def rows_to_show(self, target: float, confidence: float) -> int | None:
        """About how many such rows would bring the bound within the target. None if it is over a million."""
        rows = float(self.n)
        while self.value < target and rows <= _MOST_ROWS:
            if self._quantile(confidence, rows / self.n) <= target:
                return int(float(f"{rows:.2g}"))
            rows *= 1.15
        return None

    def _quantile(self, level: float, scale: float = 1) -> float:
        """`scale` counts each conversation that many times."""
        is_upper = level > 0.5
        # The added conversation, laid out as `_tally`: all lost and none excused, or the reverse.
        missed = 0 if is_upper else 1
        adverse = self._usual_size * np.array([1, 1 if is_upper else -1, 0, 1, missed, 0, 1, missed])
        tallies, counts = np.vstack([self._tallies, adverse]), [*(scale * self._counts), 1]
        weights = np.random.default_rng(0).standard_gamma(counts, (_DRAWS, len(counts)))
        return float(np.clip(np.quantile(_mean_loss(weights @ tallies), level), -1, 1))


def _tally(each: Pair) -> tuple[float, ...]:
    """The row, its loss, and (rows, second replies, their misses) if it failed or passed."""
    repeat = (1, 0, 0) if each.second is None else (1, 1, 1 - each.second)
    failed = repeat if each.is_reference and each.score < 0.5 else (0, 0, 0)
    passed = repeat if each.is_reference and each.score >= 0.5 else (0, 0, 0)
    return (1, each.baseline - each.score, *failed, *passed)


def _mean_loss(tallies: NDArray[np.float64]) -> NDArray[np.float64]:
    rows, loss, *groups = tallies.T
    for size, repeats, misses in (groups[:3], groups[3:]):
        loss = loss - size * misses / np.maximum(repeats, 1e-12)
    return np.asarray(loss / rows)
