"""Choose a policy's arms, its caps and its cost weight, so that it meets a target."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from langgraph_metathinker.selection.table import checked_weight, price
from langgraph_metathinker.tuning.fitting.regression import mean_and_error
from langgraph_metathinker.tuning.fitting.stages import Capped, Estimated, Lineup, StageFitter
from langgraph_metathinker.tuning.statistics import best_mix

DEFAULT_MAX_LOSS = 1.0
MAX_ARMS = 4
"""The most arms in a cascade. A fifth gained nothing on the recorded data, and doubles the work."""
WORTHWHILE_SAVING = 0.1
_LINEUP_ROUNDS, _WEIGHT_ROUNDS = 5, 12
_SHORTLIST = 8
_MIN_SHARED_QUESTIONS = 10
_MIN_CAP, _CAP_RATIO, _MIN_CUT_OFF = 300, 1.5, 2
# Each must gain this many standard errors, or it is probably fitted to noise.
_ARM_MARGIN, _CAP_MARGIN, CLEAR_MARGIN = 0.5, 1.0, 1.28
# New questions differ from the fitted ones, so a router aims a little inside the target.
_LOSS_MARGIN, _MAX_COST_MARGIN = 0.5, 0.03
_SAFETY_FACTORS, _SAFETY_COST = (4, 3, 2, 1.5, 1.2), 0.05


@dataclass(frozen=True)
class Target:
    """What a policy is fitted for. With nothing given, it is a loss of at most one point.

    Args:
        max_cost: Be as accurate as possible at this mean cost a question, or less.
        max_loss: Be as cheap as possible within this many points of the baseline.
        cost_weight: Spend where 100 priced tokens buy this many points.
    """

    max_cost: float | None = None
    max_loss: float | None = None
    cost_weight: float | None = None

    def __post_init__(self) -> None:
        given = [f"--{name.replace('_', '-')}" for name, value in vars(self).items() if value is not None]
        if len(given) > 1:
            raise ValueError(f"Give one target, not {' and '.join(given)}.")
        if not given:
            object.__setattr__(self, "max_loss", DEFAULT_MAX_LOSS)
        if self.max_cost is not None and not 0 <= self.max_cost < math.inf:
            raise ValueError(f"--max-cost must be a number from 0 up, not {self.max_cost}.")
        if self.max_loss is not None and not 0 <= self.max_loss <= 100:
            raise ValueError(f"--max-loss must be from 0 to 100 points, not {self.max_loss}.")
        if self.cost_weight is not None:
            checked_weight(self.cost_weight)


class Search:
    """Compares policies on one set of questions, and looks for the best.

    Args:
        target: With its cost on the scale of the estimates.
        singles: Each arm alone.
        baseline: The one of them that a loss is measured from.
        losses: Each arm's loss, where it is not simply the difference in scores.
    """

    def __init__(
        self, target: Target, singles: Sequence[Estimated], baseline: Estimated, losses: Mapping[str, float]
    ) -> None:
        self._target, self._singles, self._baseline, self._losses = target, singles, baseline, losses
        costs = [max(each.mean_cost, 1e-6) for each in singles]
        # From paying the dearest arm for a fifth of a point, to paying for nothing but the cheapest.
        self.weights = 0.002 / max(costs) / price(1), 2 / max(min(costs), max(costs) / 1000) / price(1)

    def best(self, options: Sequence[Estimated]) -> Estimated:
        """The best for the target, or the nearest if none meets it."""
        return max(options, key=self._rank)

    def simplest(self, simple: Estimated, *others: Estimated, margin: float = _ARM_MARGIN) -> Estimated:
        """Each policy replaces the simpler ones before it only if it is clearly better."""
        for other in others:
            simple = other if self._is_clearly_better(other, simple, margin) else simple
        return simple

    def or_mix(self, found: Estimated, arms: Collection[str]) -> Estimated:
        """A random mix, if that spends a budget better. It does when nothing tells the requests apart."""
        if self._target.max_cost is None:
            return found
        mix = self._mix((1 - _MAX_COST_MARGIN) * self._target.max_cost)
        is_usable = mix.mix and all(name in arms for name, _ in mix.lineup) and not np.isnan(mix.cost).all()
        return self.simplest(found, mix, margin=CLEAR_MARGIN) if is_usable else found

    def routers(self, fitter: StageFitter) -> list[Estimated]:
        """The best router that keeps its first answer, and the best that may take a second look."""
        if (weight := self._target.cost_weight) is not None:
            lineups = [choose_lineup(fitter, weight).lineup]
        else:
            # The best arms depend on the weight, so a coarse bisection proposes lineups for a fine one.
            proposed = list(self._bisect(partial(choose_lineup, fitter), _LINEUP_ROUNDS))
            # A target between two lineups may need the arms of both, at weights too narrow to hit.
            sides = {self._excess(each) > 0: each.lineup for each in proposed}
            both = tuple(sorted({arm[0]: arm for lineup in sides.values() for arm in lineup}.values()))
            joined = [both] if len(both) <= MAX_ARMS and _is_usable(fitter, both) else []
            lineups = list(dict.fromkeys([*(each.lineup for each in proposed), *joined]))
        lineups = sorted((lineup for lineup in lineups if len(lineup) > 1), key=len)
        return [self.tuned(fitter, lineups, climbs) for climbs in (False, True) if lineups]

    def tuned(self, fitter: StageFitter, lineups: Sequence[Lineup], climbs: bool) -> Estimated:
        """The best of the lineups, at the weight that meets the target."""
        at = partial(fitter.estimate, climbs=climbs)
        if self._target.cost_weight is not None:
            return self.best([at(lineup, self._target.cost_weight) for lineup in lineups])
        tuned = [self.best(list(self._bisect(partial(at, lineup), _WEIGHT_ROUNDS))) for lineup in lineups]
        by_size = [self.best(list(alike)) for _, alike in groupby(tuned, key=lambda each: len(each.lineup))]
        return self._off_the_edge(at, self.simplest(*by_size))

    def _off_the_edge(self, at: Callable[[Lineup, float], Estimated], found: Estimated) -> Estimated:
        """Move to the safe side of the target, as far as that hardly changes the cost.

        Bisection ends where some decision is a toss-up. If many questions share that decision, slightly
        different traffic would tip them all at once. And a loss right at the target can never be shown.
        """
        has_budget = self._target.max_cost is not None
        stake = found.mean_cost if has_budget else self._baseline.mean_cost - found.mean_cost

        def furthest(moves: Iterable[Estimated], start: Estimated) -> Estimated:
            near = (each for each in moves if abs(each.mean_cost - found.mean_cost) <= _SAFETY_COST * stake)
            return next((each for each in near if self._excess(each) <= 0), start)

        # The weight goes first, since the last requests that it sends down are the worst buy.
        weights = (found.cost_weight * (each if has_budget else 1 / each) for each in _SAFETY_FACTORS)
        moved = furthest((at(found.lineup, weight) for weight in weights), found)
        looser = (
            tuple((name, cap and _round_up(cap * factor)) for name, cap in found.lineup)
            for factor in (() if has_budget else _SAFETY_FACTORS)
        )
        return furthest((at(lineup, moved.cost_weight) for lineup in looser), moved)

    def _bisect(self, at: Callable[[float], Estimated], rounds: int) -> Iterator[Estimated]:
        """A higher cost weight gives a cheaper policy."""
        low, high = self.weights
        for _ in range(rounds):
            yield (result := at(middle := math.sqrt(low * high)))
            should_spend_less = (self._excess(result) > 0) == (self._target.max_cost is not None)
            low, high = (middle, high) if should_spend_less else (low, middle)

    def _excess(self, result: Estimated) -> float:
        """How far a result is over the target's cost or loss. A single arm needs no margin."""
        is_router = len(result.lineup) > 1
        if (limit := self._target.max_cost) is not None:
            margin = min(mean_and_error(result.cost)[1], _MAX_COST_MARGIN * limit)
            return result.mean_cost + is_router * margin - limit * (1 + 1e-9)
        if self._target.max_loss is None:
            return 0
        loss, error = mean_and_error(self._baseline.score - result.score)
        loss = loss + _LOSS_MARGIN * error if is_router else self._losses.get(result.lineup[0][0], loss)
        excess = loss - self._target.max_loss / 100 - 1e-9
        return 1 if math.isnan(excess) else excess

    def _rank(self, result: Estimated) -> tuple[float, float, float]:
        shortfall, accuracy = -max(0, self._excess(result)), round(float(np.nanmean(result.merit)), 9)
        if self._target.max_loss is not None:
            return shortfall, -result.mean_cost, accuracy
        return (
            shortfall,
            accuracy - price(self._target.cost_weight or 0) * result.mean_cost,
            -result.mean_cost,
        )

    def _is_clearly_better(self, result: Estimated, other: Estimated, margin: float) -> bool:
        if self._excess(result) > 0 or self._excess(other) > 0:
            return self._excess(result) < self._excess(other)
        is_first_router = len(other.lineup) == 1
        is_cheaper = result.mean_cost < (1 - WORTHWHILE_SAVING) * other.mean_cost
        if is_cheaper and is_first_router:
            # Sending a random share to a cheaper arm saves money too, and needs no router.
            gain, error = mean_and_error(result.score - self._mix(result.mean_cost).score)
            is_cheaper = gain > CLEAR_MARGIN * error
        if self._target.max_loss is not None:
            return is_cheaper
        spent = price(self._target.cost_weight or 0) * (result.cost - other.cost)
        # Merit is the less noisy, but a single arm has only its score.
        gains = result.score - other.score if is_first_router else result.merit - other.merit
        gain, error = mean_and_error(gains - spent)
        return gain > (CLEAR_MARGIN if is_first_router else margin) * error or (is_cheaper and gain >= 0)

    def _mix(self, cost: float) -> Estimated:
        """The best random split between one or two arms, at this mean cost."""
        singles = {each.lineup[0][0]: each for each in self._singles}
        points = {name: (each.mean_cost, float(np.nanmean(each.score))) for name, each in singles.items()}
        shares = best_mix(points, cost)
        parts = np.array([(singles[name].score, singles[name].cost) for name in shares])
        score, costs = np.tensordot(list(shares.values()), parts, 1)
        lineup = tuple((name, None) for name in shares)
        return Estimated(lineup, 0, score, score, costs, mix=1 - shares[lineup[0][0]])


def choose_lineup(fitter: StageFitter, weight: float) -> Estimated:
    """Start with the best arm, then add arms and change caps for as long as that clearly pays."""
    alone = [fitter.estimate(((name, None),), weight) for name in fitter.arms]
    best, *others = sorted(alone, key=_best_first)
    if not others:
        return best
    first = _with_cap(fitter, best, others[0])
    pool = [_with_cap(fitter, each, best) for each in others]
    while pool and len(best.lineup) < MAX_ARMS:
        lineups = [(*best.lineup, arm) for arm in pool]
        if len(best.lineup) == 1 and first[1]:
            lineups += [(first, (name, None)) for name, _ in pool]
        options = [fitter.estimate(lineup, weight) for lineup in lineups if _is_usable(fitter, lineup)]
        if (grown := _best_change(best, options, _ARM_MARGIN)) is best:
            break
        ranked = [name for each in sorted(options, key=_best_first) for name, _ in each.lineup]
        left = [arm for arm in pool if arm[0] in ranked and arm[0] not in dict(grown.lineup)]
        best, pool = grown, sorted(left, key=lambda arm: ranked.index(arm[0]))[:_SHORTLIST]
    for name, cap in best.lineup if len(best.lineup) > 1 else ():
        rest = [each for each in best.lineup if each[0] != name]
        lineups = [(*rest, (name, other)) for other in (None, *_caps(fitter, name)) if other != cap]
        options = [fitter.estimate(lineup, weight) for lineup in lineups if _is_usable(fitter, lineup)]
        best = _best_change(best, options, 0 if cap else _CAP_MARGIN)
    return best


def _best_first(result: Estimated) -> float:
    return -float(np.nanmean(result.utility))


def _with_cap(fitter: StageFitter, arm: Estimated, fallback: Estimated) -> Capped:
    """The arm with the cap that clearly pays, if any does, when `fallback` answers what is cut off."""
    name, options = arm.lineup[0][0], []
    for cap in _caps(fitter, name):
        evidence, cost = fitter.attempt((name, cap))
        is_cut = evidence.output_tokens < fitter.arms[name].evidence.output_tokens
        merit = np.where(is_cut, fallback.merit, arm.merit)
        options.append(
            Estimated(((name, cap),), arm.cost_weight, merit, merit, cost + is_cut * fallback.cost)
        )
    return _best_change(arm, options, _CAP_MARGIN).lineup[0]


def _is_usable(fitter: StageFitter, lineup: Lineup) -> bool:
    """Its arms must have replied to the same questions, and one must have no cap."""
    return not all(cap for _, cap in lineup) and fitter.recorded(lineup).sum() >= _MIN_SHARED_QUESTIONS


def _best_change(current: Estimated, options: Sequence[Estimated], margin: float) -> Estimated:
    """The option with the clearest gain in utility, or `current` if none gains `margin` standard errors."""

    def sure_gain(option: Estimated) -> float:
        gain, error = mean_and_error(option.utility - current.utility)
        return gain - margin * error

    best = max(options, key=sure_gain, default=current)
    return best if sure_gain(best) > 1e-5 else current


def _caps(fitter: StageFitter, name: str) -> list[int]:
    """Caps worth trying: from the arm's median reply up, while they still cut off some replies."""
    arm = fitter.arms[name]
    lengths = arm.evidence.output_tokens[~np.isnan(arm.cost)]
    caps, cap = [], max(_MIN_CAP, float(np.median(lengths)))
    while arm.can_be_capped and (lengths > (whole := _round_up(cap))).sum() >= _MIN_CUT_OFF:
        caps.append(whole)
        cap *= _CAP_RATIO
    return caps


def _round_up(cap: float) -> int:
    return math.ceil(cap / 100) * 100
