"""Spend only where the choice is open: decide, round by round, which arms are asked on more rows.

All arms start on a few rows. One that is clearly too poor stops. One that is clearly dearer than an arm that
looks good enough waits, and goes on if that arm falls short.
"""

from collections.abc import Sequence
from functools import cached_property
from math import ceil, sqrt
from statistics import fmean, stdev
from typing import Literal, NamedTuple

from langgraph_metathinker.budget import priced_tokens
from langgraph_metathinker.tuning.collected import Collected, Response
from langgraph_metathinker.tuning.loss import Loss, pair

FIRST_ROUND = 12
GROWTH = 1.25
CONFIDENCE = 0.95
"""How sure it must be that an arm is too poor. It is high because each round is another chance to err."""
_ERRORS = 1.5
"""A difference in cost or score is clear if it is this many standard errors."""
_WORTH_A_RUNG = 0.9
"""A cascade must have a chance to cost under this share of the cheapest arm that is good enough."""
_BETTER_RUNG = 0.1
"""A rung that may score this much above a cheaper one is worth trying beside it."""


class Drop(NamedTuple):
    """Why an arm was not asked on every row."""

    n: int
    """The rows that it had by then."""
    reason: Literal["too poor", "dearer"]
    words: str


class _Standing:
    """An arm's figures on the rows that it was asked on."""

    def __init__(self, arm: str, rows: Sequence[Collected], baseline: str, in_dollars: bool) -> None:
        self.arm, self._baseline = arm, baseline
        self._rows = {
            i: row for i, row in enumerate(rows) if arm in row.responses and baseline in row.responses
        }
        replies = {i: row.responses[arm] for i, row in self._rows.items()}
        self.scores = {i: 1 if each.score is None else each.score for i, each in replies.items()}
        self.costs = {i: _cost(each, in_dollars) for i, each in replies.items()}
        self.cost = fmean(self.costs.values() or [0])

    @cached_property
    def loss(self) -> Loss:
        return Loss([pair(row, self._baseline, self.arm, self.scores[i]) for i, row in self._rows.items()])

    @cached_property
    def least_loss(self) -> float:
        return self.loss.at_least(CONFIDENCE)

    def is_dearer_than(self, other: "_Standing") -> bool:
        extra, error = _difference(self.costs, other.costs)
        return self.cost > other.cost and extra > _ERRORS * error

    def may_beat(self, other: "_Standing") -> bool:
        gain, error = _difference(self.scores, other.scores)
        return gain + _ERRORS * error > _BETTER_RUNG


class Rounds:
    """The rounds of one feature. The same replies always lead to the same decisions, so a run can resume.

    Args:
        arms: The keys of what may be tried.
        baseline: The key of what they are compared with.
        total: How many rows there are.
        max_loss: The target, in points. With None, every arm is asked on every row.
        cascades: Whether a cheap arm may be asked first, and its reply checked. An agent's cannot.
        exhaustive: Ask every arm on every row.

    Attributes:
        dropped: The arms that have stopped, and why.
        contenders: Among how many picks the bound's chance of error is shared.
    """

    def __init__(
        self,
        arms: Sequence[str],
        baseline: str,
        total: int,
        *,
        max_loss: float | None,
        cascades: bool = False,
        exhaustive: bool = False,
    ) -> None:
        self.baseline, self.total = baseline, total
        self.dropped: dict[str, Drop] = {}
        self.contenders = 1
        self._asked = dict.fromkeys([*arms, baseline], 0)
        self._target = (max_loss or 0) / 100 + 1e-9
        self._cascades, self._exhaustive = cascades, exhaustive or max_loss is None
        self._picks_the_cheapest = max_loss is not None
        self._standings: dict[str, tuple[int, _Standing]] = {}

    @property
    def survivors(self) -> list[str]:
        return [arm for arm in self._asked if arm not in self.dropped]

    def next(self, rows: Sequence[Collected]) -> dict[str, int]:
        """For each arm of the next round, how many of the first rows it should have. Empty at the end.

        A reply that `rows` lacks although it was asked for met a fault. It is left out, and is no loss.
        """
        if any(self._asked.values()):
            self._decide(rows)
        # An arm that met only faults waits for the next run, and if that is the baseline, they all do.
        silent = {arm for arm, (_, standing) in self._standings.items() if not standing.costs}
        others = [arm for arm in self._asked if arm != self.baseline]
        going = [arm for arm in others or [self.baseline] if arm not in self.dropped and arm not in silent]
        wanted = {arm: self._next_size(self._asked[arm]) for arm in going if self._asked[arm] < self.total}
        if wanted and max(wanted.values()) > self._asked[self.baseline]:
            wanted[self.baseline] = max(wanted.values())
        self._asked |= wanted
        return wanted

    def _next_size(self, asked: int) -> int:
        size = max(FIRST_ROUND, ceil(GROWTH * asked))
        return self.total if self._exhaustive or size > 0.9 * self.total else size

    def _decide(self, rows: Sequence[Collected]) -> None:
        first = [
            each for row in rows[:FIRST_ROUND] for key, each in row.responses.items() if key in self._asked
        ]
        in_dollars = all(each.cost is not None for each in first)
        for arm, asked in self._asked.items():
            if asked != self._standings.get(arm, (None,))[0]:
                self._standings[arm] = asked, _Standing(arm, rows[:asked], self.baseline, in_dollars)
        # On a tie in cost, the order in which the user listed them decides.
        known = sorted(
            (each for _, each in self._standings.values() if each.costs), key=lambda each: each.cost
        )
        good = [each for each in known if each.arm == self.baseline or each.loss.value <= self._target]
        if not good:
            return
        leader, self.dropped = good[0], {}
        others = [each for each in known if each.arm != self.baseline]
        for each in (each for each in others if self._asked[each.arm] < self.total):
            # Priced tokens do not show that one model is dearer than another.
            if in_dollars and each.is_dearer_than(leader):
                self.dropped[each.arm] = Drop(len(each.costs), "dearer", self._dearer(each, leader))
            elif each.least_loss > self._target and not self._may_be_rung(each, leader, others, in_dollars):
                words = f"It loses {100 * each.loss.value:.0f} points, which is clearly over the target."
                self.dropped[each.arm] = Drop(len(each.costs), "too poor", words)
        self.contenders = self._count_contenders(others, leader)

    def _may_be_rung(
        self, arm: _Standing, leader: _Standing, others: Sequence[_Standing], in_dollars: bool
    ) -> bool:
        if not self._cascades:
            return False
        # Even if it knew when it was wrong, it would have to pass on this share of the requests.
        passed_on = (1 - fmean(arm.scores.values())) * (1 - self._target / arm.loss.value)
        if not in_dollars:
            return passed_on < _WORTH_A_RUNG
        is_outdone = any(arm.is_dearer_than(other) and not arm.may_beat(other) for other in others)
        return not is_outdone and arm.cost + passed_on * leader.cost < _WORTH_A_RUNG * leader.cost

    def _count_contenders(self, others: Sequence[_Standing], leader: _Standing) -> int:
        """The bound's 10% chance of error is divided by this, so that it holds for whichever arm is picked.

        Arms are tried from the cheapest up, and the nth gets 1/(n(n+1)) of that chance: 1/2, 1/6, 1/12 and
        so on, which add up to 1 however many there are. With few rivals, equal shares are tighter.
        """
        if not self._picks_the_cheapest:
            return max(len(others), 1)
        rivals = [each for each in others if each is not leader and each.least_loss <= self._target]
        # Of arms that cost the same the most accurate is picked, so they all count as ahead.
        place = 1 + sum(each.cost <= leader.cost * (1 + 1e-9) for each in rivals)
        if place == 1 and not leader.loss.losses:  # the first in line never missed, so nothing was picked
            return 1
        return min(1 + len(rivals), place * (place + 1))

    def _dearer(self, arm: _Standing, leader: _Standing) -> str:
        shared = arm.costs.keys() & leader.costs.keys()
        own, theirs = (sum(each.costs[i] for i in shared) for each in (arm, leader))
        what = "the baseline" if leader.arm == self.baseline else f"{leader.arm}, which looks good enough"
        times = f"{own / theirs:.1f} times as much as" if theirs else "more than"
        return f"It costs {times} {what}."


def _cost(reply: Response, in_dollars: bool) -> float:
    return reply.cost or 0 if in_dollars else priced_tokens(reply.input_tokens or 0, reply.output_tokens)


def _difference(ours: dict[int, float], theirs: dict[int, float]) -> tuple[float, float]:
    """The mean difference on the rows that both have, and its standard error."""
    gaps = [figure - theirs[i] for i, figure in ours.items() if i in theirs]
    if len(gaps) < FIRST_ROUND / 2:
        return 0, float("inf")
    return fmean(gaps), stdev(gaps) / sqrt(len(gaps))
