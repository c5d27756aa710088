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
from langgraph_metathinker.tuning.fitting.arms import FittedArm
from langgraph_metathinker.tuning.fitting.regression import as_line, logistic, ridge, rounded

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
    moves: Mapping[str, tuple[Vector, Vector]]

    def stored(self) -> Stage:
        moves = {
            name: Move(
                gain=as_line(biases[_MERIT], weights[:, _MERIT]),
                cost=as_line(biases[_COST], weights[:, _COST]),
            )
            for name, (biases, weights) in self.moves.items()
        }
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

    @cached_property
    def mean_cost(self) -> float:
        return float(np.nanmean(self.cost))

    @property
    def utility(self) -> Vector:
        return self.merit - price(self.cost_weight) * self.cost

    def cascade(self) -> Cascade:
        stages = tuple(stage.stored() for stage in self.stages)
        return Cascade(caps=dict(self.lineup), cost_weight=rounded(self.cost_weight), stages=stages)


class _Vote(NamedTuple):
    weights: Vector
    stands: Mask
    results: Vector
    """Of stopping here."""
    state: tuple[Tally, list[Evidence]] | None = None


class StageFitter:
    """Fits cascades on one set of questions. Votes do not depend on the price, so they are cached."""

    def __init__(self, arms: Mapping[str, FittedArm], is_open: Mask) -> None:
        self.arms, self._is_open, self._questions = arms, is_open, np.arange(len(is_open))
        self._vote = lru_cache(512)(self._fit_vote)
        self.attempt = lru_cache(512)(self._capped_attempt)

    def recorded(self, lineup: Lineup) -> Mask:
        """The questions that have a reply from every arm."""
        return np.array(~np.isnan(sum(self.arms[name].cost for name, _ in lineup)))

    def estimate(self, lineup: Lineup, cost_weight: float, climbs: bool = True) -> Estimated:
        """Do what the router's policy would, on all questions at once.

        Unless it `climbs`, it keeps the first answer, and tries another arm only after a failure.
        """
        lineup, recorded = tuple(sorted(lineup, key=lambda each: each[0])), self.recorded(lineup)
        results: dict[frozenset[Capped], Vector] = {}
        stages = []
        for tried in (each for size in range(len(lineup), -1, -1) for each in combinations(lineup, size)):
            vote, untried = self._vote(tried), [each for each in lineup if each not in tried]
            moves, result = {}, vote.results
            if untried:
                names = [name for name, _ in untried]
                onward = np.stack([results[frozenset((*tried, each))] for each in untried])
                onward[:, :, _COST] += [self.attempt(each)[1] for each in untried]
                best = utilities([self.arms[name].forecast for name in names], price(cost_weight)).argmax(0)
                result = np.where(vote.stands[:, None], vote.results, onward[best, self._questions])
                if climbs or not tried:
                    rows = np.flatnonzero(recorded & vote.stands if tried else recorded)
                    moves, result[rows] = self._fit_moves(vote, names, onward[:, rows], rows, cost_weight)
            results[frozenset(tried)] = result
            if climbs or not tried:
                stages.append(_FittedStage(tried, vote.weights, moves))
        merit, score, cost = np.where(recorded[:, None], results[frozenset()], np.nan).T
        return Estimated(lineup, cost_weight, merit, score, cost, tuple(reversed(stages)))

    def by_forecast(self, cost_weight: float) -> Estimated:
        """One attempt, by whichever arm has the best forecast."""
        alone = [self.estimate(((name, None),), cost_weight) for name in self.arms]
        best = utilities([each.forecast for each in self.arms.values()], price(cost_weight)).argmax(axis=0)
        merit, score, cost = np.array([(e.merit, e.score, e.cost) for e in alone])[best, :, self._questions].T
        return Estimated(tuple((name, None) for name in self.arms), cost_weight, merit, score, cost)

    def _fit_moves(
        self, vote: _Vote, untried: list[str], onward: Vector, rows: Indices, cost_weight: float
    ) -> tuple[dict[str, tuple[Vector, Vector]], Vector]:
        """Each untried arm's regressions, and the results of following them. A row does not teach itself."""
        forecasts, here = [self.arms[name].forecast for name in untried], vote.results[rows]
        is_start = vote.state is None
        features = (
            start_features(self._is_open, forecasts) if is_start else move_features(*vote.state, forecasts)
        )
        biases, weights, expected = ridge(features[rows], np.hstack(list(onward - here)), _MOVE_PENALTY)
        worths = expected[:, _MERIT::3] - price(cost_weight) * expected[:, _COST::3].clip(0)
        goes_on = (worths.max(axis=1) > 0) | is_start
        results = np.where(goes_on[:, None], onward[worths.argmax(axis=1), np.arange(len(rows))], here)
        lines = zip(np.hsplit(biases, len(untried)), np.hsplit(weights, len(untried)), strict=True)
        return dict(zip(untried, lines, strict=True)), results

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
