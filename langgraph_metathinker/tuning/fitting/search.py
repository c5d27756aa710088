"""Choose a cascade's arms, its caps and its cost weight, so that it meets a target."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from langgraph_metathinker.selection.routers.cascade import MAX_ARMS, SIZE_FEATURES, CascadeFile
from langgraph_metathinker.selection.routers.lines import Vector
from langgraph_metathinker.selection.table import checked_weight, price
from langgraph_metathinker.tuning.fitting.arms import FittedArm, fit_arms
from langgraph_metathinker.tuning.fitting.cascade import Capped, CascadeFitter, Estimated, Lineup
from langgraph_metathinker.tuning.fitting.cases import Case, model_of

DEFAULT_MAX_LOSS = 1.0
WORTHWHILE_SAVING = 0.1
_LINEUP_ROUNDS, _WEIGHT_ROUNDS = 5, 16
_SHORTLIST = 8
_MIN_SHARED_QUESTIONS = 10
_MIN_CAP, _CAP_RATIO, _MIN_CUT_OFF = 300, 1.5, 2
# An arm or a cap must gain this many standard errors, or it is probably fitted to noise.
_ARM_MARGIN, _CAP_MARGIN = 0.5, 1.0
# New questions differ from the fitted ones, so the search aims a little inside the target.
_LOSS_MARGIN, _MAX_COST_MARGIN = 0.5, 0.03
_SAFETY_FACTORS, _SAFETY_COST = (2, 1.5, 1.2), 0.05

Estimate = Callable[[Lineup, float], Estimated]


@dataclass(frozen=True)
class Target:
    """What a router is fitted for. With nothing given, it is a loss of at most one point.

    Args:
        max_cost: Be as accurate as possible at this mean cost a question, or less.
        max_loss: Be as cheap as possible within this many points of the best single arm.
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


def token_dollars(cases: Sequence[Case]) -> float:
    """The mean cost of a priced token. Dividing by it puts dollars on the scale of `cost_weight`."""
    replies = [each for case in cases for each in case.replies.values()]
    return sum(each.cost for each in replies) / sum(each.priced_tokens for each in replies) or 1


def standard_error(values: Vector) -> float:
    return float(values.std() / math.sqrt(len(values)))


def fit_cascade_file(
    cases: Sequence[Case], target: Target, encoder: str, priced: bool, only: str | None = None
) -> CascadeFile:
    """Fit a router of version 2. With `only`, it uses that arm and keeps the others for failures."""
    unit = token_dollars(cases)
    fitter = CascadeFitter(fit_arms(cases, unit), np.array([case.row.kind == "open" for case in cases]))
    search = _Search(fitter, target, unit)
    if only and only in fitter.arms:
        lineup = (Capped(only),)
        weight = search.weights[0] if target.cost_weight is None else target.cost_weight
        cascade, single = fitter.cascade(lineup, weight), fitter.single(lineup, weight)
    else:
        cascade = search.run(fitter.cascade, with_caps=True)
        single = search.run(fitter.single, with_caps=False)
    return CascadeFile(
        version=2,
        encoder=encoder,
        dimensions=len(cases[0].embedding) - SIZE_FEATURES,
        model=model_of(cases),
        kinds=Counter(case.row.kind for case in cases),
        token_dollars=unit if priced else None,
        arms={name: fitted.arm for name, fitted in fitter.arms.items()},
        unmeasured=(),
        cascade=cascade.cascade(),
        single=single.cascade(),
    )


class _Search:
    """A higher cost weight gives a cheaper cascade, so bisection finds the weight that meets a target."""

    def __init__(self, fitter: CascadeFitter, target: Target, unit: float) -> None:
        self._fitter, self._target, self._unit = fitter, target, unit
        self._singles = [fitter.single((Capped(name),), 0) for name in fitter.arms]
        self._best = max(self._singles, key=lambda each: each.score.mean())
        costs = [max(float(each.cost.mean()), 1e-6) for each in self._singles]
        # From paying the dearest arm for a fifth of a point, to paying for nothing but the cheapest.
        self.weights = 0.002 / max(costs) / price(1), 2 / max(min(costs), max(costs) / 1000) / price(1)

    def run(self, estimate: Estimate, with_caps: bool) -> Estimated:
        """The best cascade that `estimate` gives for the target, or the nearest if none meets it."""
        if self._target.cost_weight is not None:
            return self._choose_lineup(estimate, self._target.cost_weight, with_caps)
        # The best arms depend on the weight. A coarse bisection proposes lineups, and a fine one tunes each.
        choose = partial(self._choose_lineup, estimate, with_caps=with_caps)
        proposed = list(self._bisect(choose, _LINEUP_ROUNDS))
        lineups = [each.lineup for each in (*proposed, max(self._singles, key=self._rank))]
        best = max((self._tuned(estimate, lineup) for lineup in dict.fromkeys(lineups)), key=self._rank)
        # A target between two lineups may take the arms of both, in a range of weights too narrow to hit.
        sides = {self._excess(each) > 0: each.lineup for each in proposed}
        both = tuple({arm.name: arm for lineup in sides.values() for arm in lineup}.values())
        if len(both) <= MAX_ARMS and self._is_usable(both):
            joined = self._tuned(estimate, both)
            best = joined if self._is_clearly_better(joined, best) else best
        return self._off_the_edge(estimate, best)

    def _tuned(self, estimate: Estimate, lineup: Lineup) -> Estimated:
        return max(self._bisect(partial(estimate, lineup), _WEIGHT_ROUNDS), key=self._rank)

    def _is_clearly_better(self, result: Estimated, other: Estimated) -> bool:
        if self._rank(result) <= self._rank(other):
            return False
        if self._target.max_cost is None:
            return bool(result.cost.mean() < (1 - WORTHWHILE_SAVING) * other.cost.mean())
        gains = result.merit - other.merit
        return float(gains.mean()) > _ARM_MARGIN * standard_error(gains)

    def _off_the_edge(self, estimate: Estimate, found: Estimated) -> Estimated:
        """Move the weight toward the safe side of the target, as far as that hardly changes the cost.

        Bisection ends where some decision is a toss-up. If many questions share that decision, slightly
        different traffic would tip them all at once.
        """
        for factor in _SAFETY_FACTORS:
            moved = estimate(
                found.lineup, found.cost_weight * (1 / factor if self._target.max_cost is None else factor)
            )
            is_alike = abs(moved.cost.mean() - found.cost.mean()) <= _SAFETY_COST * found.cost.mean()
            if is_alike and self._excess(moved) <= 0:
                return moved
        return found

    def _bisect(self, at: Callable[[float], Estimated], rounds: int) -> Iterator[Estimated]:
        low, high = self.weights
        for _ in range(rounds):
            yield (result := at(middle := math.sqrt(low * high)))
            should_spend_less = (self._excess(result) > 0) == (self._target.max_cost is not None)
            low, high = (middle, high) if should_spend_less else (low, middle)

    def _excess(self, result: Estimated) -> float:
        """How far a result is over the target's cost or loss."""
        if self._target.max_cost is not None:
            limit = self._target.max_cost / self._unit
            return (
                float(result.cost.mean()) + min(standard_error(result.cost), _MAX_COST_MARGIN * limit) - limit
            )
        losses = self._best.score - result.score
        return (
            float(losses.mean()) + _LOSS_MARGIN * standard_error(losses) - (self._target.max_loss or 0) / 100
        )

    def _rank(self, result: Estimated) -> tuple[float, float, float]:
        accuracy, thrift = float(result.merit.mean()), -float(result.cost.mean())
        shortfall = -max(0, self._excess(result))
        return (
            (shortfall, thrift, accuracy) if self._target.max_cost is None else (shortfall, accuracy, thrift)
        )

    def _choose_lineup(self, estimate: Estimate, weight: float, with_caps: bool) -> Estimated:
        """Start with the best arm, then add arms and change caps for as long as that clearly pays."""

        def capped(result: Estimated) -> Estimated:
            for arm in result.lineup if with_caps else ():
                others = tuple(each for each in result.lineup if each != arm)
                lineups = [
                    (*others, Capped(arm.name, cap)) for cap in (None, *_caps(self._fitter.arms[arm.name]))
                ]
                options = [estimate(lineup, weight) for lineup in lineups if self._is_usable(lineup)]
                result = _best_change(result, options, 0 if arm.cap else _CAP_MARGIN)
            return result

        alone = [capped(estimate((Capped(name),), weight)) for name in self._fitter.arms]
        best = max(alone, key=lambda each: each.utility.mean())
        pool = [each.lineup[0] for each in alone if each is not best]
        while pool and len(best.lineup) < MAX_ARMS:
            options = {}
            for arm in pool:
                usable = (each for each in (arm, Capped(arm.name)) if self._is_usable((*best.lineup, each)))
                if added := next(usable, None):
                    options[arm] = estimate((*best.lineup, added), weight)
            if (grown := _best_change(best, list(options.values()), _ARM_MARGIN)) is best:
                break
            ranked = sorted(options, key=lambda arm: -options[arm].utility.mean())
            best, pool = grown, [arm for arm in ranked if options[arm] is not grown][:_SHORTLIST]
        return capped(best) if len(best.lineup) > 1 else best

    def _is_usable(self, lineup: Lineup) -> bool:
        """Its arms must have replied to the same questions, and a turn must have some arm with no cap."""
        leaves_one_uncapped = sum(each.cap is not None for each in lineup) < len(self._fitter.arms)
        shared = self._fitter.recorded(lineup).sum()
        return leaves_one_uncapped and (len(lineup) == 1 or shared >= _MIN_SHARED_QUESTIONS)


def _best_change(current: Estimated, options: Sequence[Estimated], margin: float) -> Estimated:
    """The option with the clearest gain in utility, or `current` if none gains `margin` standard errors."""

    def sure_gain(option: Estimated) -> float:
        gains = option.utility - current.utility
        return float(gains.mean()) - margin * standard_error(gains)

    best = max(options, key=sure_gain, default=current)
    return best if sure_gain(best) > 1e-5 else current


def _caps(arm: FittedArm) -> list[int]:
    """Caps worth trying: from the arm's median reply up, while they still cut off some replies."""
    lengths = arm.evidence.output_tokens[arm.recorded]
    caps, cap = [], max(_MIN_CAP, float(np.median(lengths)))
    while arm.can_be_capped and (lengths > (whole := math.ceil(cap / 100) * 100)).sum() >= _MIN_CUT_OFF:
        caps.append(whole)
        cap *= _CAP_RATIO
    return caps
