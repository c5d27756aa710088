"""Fit the stages of a cascade for given arms, caps and price of cost, and estimate how it would do.

The fit runs backwards. With every arm tried there is only the vote. With one arm fewer, a regression learns
what trying it added to the vote's accuracy and to the cost; and so on, back to the choice of the first arm.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from langgraph_metathinker.budget import OUTPUT_PRICE
from langgraph_metathinker.selection.routers.cascade import (
    Cascade,
    Evidence,
    Indices,
    Mask,
    Move,
    Stage,
    Tally,
    move_features,
    start_features,
    tally,
    utilities,
    vote_features,
)
from langgraph_metathinker.selection.routers.lines import Vector
from langgraph_metathinker.selection.table import price
from langgraph_metathinker.tuning.fitting.arms import LEAST_SPREAD, FittedArm
from langgraph_metathinker.tuning.fitting.regression import Ridge, as_line, logistic, rounded

_VOTE_PENALTY, _MOVE_PENALTY = 4.0, 20.0
# The columns of an array of results. Merit is the mean of the score and its fitted chance, which is
# less noisy to learn from than the score alone.
_MERIT, _SCORE, _COST = range(3)

Capped = tuple[str, int | None]
"""An arm, with a cap on its output tokens or with none."""
Lineup = tuple[Capped, ...]


class _FittedStage(NamedTuple):
    tried: Lineup
    vote: Vector
    untried: Lineup = ()
    biases: Vector = np.zeros(0)
    weights: Vector = np.zeros(0)
    """A column for each of the three results of each untried arm."""

    def stored(self) -> Stage:
        lines = list(map(as_line, self.biases, self.weights.T))
        pairs = zip(self.untried, lines[_MERIT::3], lines[_COST::3], strict=True)
        moves = {name: Move(gain=gain, cost=cost) for (name, _), gain, cost in pairs}
        return Stage(tried=tuple(dict(self.tried)), vote=tuple(map(rounded, self.vote)), moves=moves)


@dataclass(frozen=True, eq=False)
class Estimated:
    """A policy, and what it achieves on each question that it was fitted on: NaN where a reply is missing."""

    lineup: Lineup
    cost_weight: float
    merit: Vector
    score: Vector
    cost: Vector
    stages: tuple[_FittedStage, ...] = ()
    mix: float = 0

    @cached_property
    def mean_cost(self) -> float:
        return float(np.nanmean(self.cost))

    @property
    def utility(self) -> Vector:
        return self.merit - price(self.cost_weight) * self.cost

    @property
    def is_by_request(self) -> bool:
        """It has a choice of arms, and no reply has any part in it."""
        return len(self.stages) == 1

    def cascade(self) -> Cascade:
        stages = tuple(stage.stored() for stage in self.stages)
        weight, mix = rounded(self.cost_weight), rounded(self.mix)
        return Cascade(caps=dict(self.lineup), cost_weight=weight, stages=stages, mix=mix)


class _Vote(NamedTuple):
    weights: Vector
    stands: Mask
    results: Vector
    """Of stopping here."""
    state: tuple[Tally, list[Evidence]] | None = None


class StageFitter:
    """Fits cascades on one set of questions. What does not depend on the price is cached."""

    def __init__(self, arms: Mapping[str, FittedArm], is_open: Mask) -> None:
        self.arms, self._is_open, self._questions = arms, is_open, np.arange(len(is_open))
        self._vote = lru_cache(512)(self._fit_vote)
        self._moves = lru_cache(256)(self._move_regression)
        self.attempt = lru_cache(512)(self._capped_attempt)

    def recorded(self, lineup: Lineup) -> Mask:
        """The questions that have a reply from every arm."""
        return np.array(~np.isnan(sum(self.arms[name].cost for name, _ in lineup)))

    def estimate(self, lineup: Lineup, cost_weight: float, climbs: bool = True) -> Estimated:
        """Do what the router's policy would, on all questions at once.

        Unless it `climbs`, it keeps the first answer, and tries another arm only after a failure.
        """
        lineup, per_token = tuple(sorted(lineup, key=lambda each: each[0])), price(cost_weight)
        worth = {each: utilities([self.arms[each[0]].forecast], per_token)[0] for each in lineup}
        results: dict[frozenset[Capped], Vector] = {}
        stages = []
        for tried in (each for size in range(len(lineup), -1, -1) for each in combinations(lineup, size)):
            vote, untried = self._vote(tried), tuple(each for each in lineup if each not in tried)
            stage, result = _FittedStage(tried, vote.weights), vote.results
            if untried:
                onward = np.stack([results[frozenset((*tried, each))] for each in untried], axis=1)
                for index, each in enumerate(untried):
                    onward[:, index, _COST] += self.attempt(each)[1]
                # With no answer yet, the arm with the best forecast is next.
                chosen, goes_on = np.argmax([worth[each] for each in untried], axis=0), ~vote.stands
                if climbs or not tried:
                    rows, ridge = self._moves(tried, tuple(dict(untried)))
                    gains = (onward - result[:, None])[rows].reshape(len(rows), 3 * len(untried))
                    biases, weights, expected = ridge.fit(gains)
                    net = expected[:, _MERIT::3] - per_token * expected[:, _COST::3].clip(0)
                    chosen[rows], goes_on[rows] = net.argmax(axis=1), (net.max(axis=1) > 0) | (not tried)
                    stage = _FittedStage(tried, vote.weights, untried, biases, weights)
                result = np.where(goes_on[:, None], onward[self._questions, chosen], result)
            results[frozenset(tried)] = result
            # That one arm was cut off says much about another's answer, so caps need their votes too.
            if climbs or not tried or any(cap for _, cap in lineup):
                stages.append(stage)
        merit, score, cost = np.where(self.recorded(lineup)[:, None], results[frozenset()], np.nan).T
        return Estimated(lineup, cost_weight, merit, score, cost, tuple(reversed(stages)))

    def by_forecast(self, cost_weight: float) -> Estimated:
        """One attempt, by whichever arm has the best forecast."""
        alone = [self.estimate(((name, None),), cost_weight) for name in self.arms]
        best = utilities([each.forecast for each in self.arms.values()], price(cost_weight)).argmax(axis=0)
        merit, score, cost = np.array([(e.merit, e.score, e.cost) for e in alone])[best, :, self._questions].T
        return Estimated(tuple((name, None) for name in self.arms), cost_weight, merit, score, cost)

    def _move_regression(self, tried: Lineup, untried: tuple[str, ...]) -> tuple[Indices, Ridge]:
        """The questions on which there is a move to choose, and the regression on their features."""
        vote, forecasts = self._vote(tried), [self.arms[name].forecast for name in untried]
        rows = self.recorded((*tried, *((name, None) for name in untried)))
        if vote.state:
            rows, features = rows & vote.stands, move_features(*vote.state, forecasts)
            for sizes in features.T[4 : 4 + len(tried)]:  # each attempt's output tokens
                sizes *= rows.any() and sizes[rows].std() >= LEAST_SPREAD
        else:
            features = start_features(self._is_open, forecasts)
        return np.flatnonzero(rows), Ridge(features[rows], [_MOVE_PENALTY])

    def _capped_attempt(self, capped: Capped) -> tuple[Evidence, Vector]:
        """What an attempt tells, and what it costs. Past its cap it is cut off."""
        fitted = self.arms[capped[0]]
        whole, read = fitted.evidence.output_tokens, fitted.input_tokens
        tokens = np.minimum(whole, capped[1] or np.inf)
        cost = fitted.cost * (read + OUTPUT_PRICE * tokens) / (read + OUTPUT_PRICE * whole)
        stands = fitted.evidence.stands & (tokens == whole)
        return fitted.evidence._replace(stands=stands, output_tokens=tokens), cost

    def _fit_vote(self, tried: Lineup) -> _Vote:
        count = len(self._questions)
        if not tried:
            return _Vote(np.zeros(0), np.zeros(count, dtype=bool), np.zeros((count, 3)))
        evidence = [self.attempt(each)[0] for each in tried]
        features, stands = vote_features(evidence), np.stack([each.stands for each in evidence])
        scores = np.stack([self.arms[name].score for name, _ in tried]) * stands
        rows = stands & self.recorded(tried)
        # Without data, each reply counts by its own log-odds, agreement helps and a reliable rival hurts.
        prior = np.array([-0.7, 0.5, *[0.7, len(tried) ** -0.5, -0.3, 0] * len(tried)])
        backers = features[rows][:, 2::4].sum(axis=1)  # an answer that several gave counts once
        weights = logistic(features[rows], scores[rows], _VOTE_PENALTY, prior, 1 / backers)
        vote = tally(evidence, features @ weights)
        ceiling = np.where(stands, [self.arms[name].ceiling for name, _ in tried], 1).min(axis=0)
        score = np.minimum(scores[vote.winner, self._questions], ceiling)
        results = np.stack([(np.minimum(vote.chance, ceiling) + score) / 2, score, np.zeros(count)], axis=1)
        return _Vote(weights, np.asarray(stands.any(axis=0)), results, (vote, evidence))
