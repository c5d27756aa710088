"""Fit the stages of a cascade for given arms, caps and price of cost, and estimate how it would do.

The fit runs backwards. With every arm tried there is only the vote. With one arm fewer, a regression learns
what trying it added to the vote's accuracy and to the cost; and so on, back to the choice of the first arm.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from langgraph_metathinker.budget import OUTPUT_PRICE
from langgraph_metathinker.selection.routers.cascade import (
    Cascade,
    Evidence,
    Mask,
    Move,
    Stage,
    Tally,
    move_features,
    start_features,
    subsets,
    tally,
    utilities,
    vote_features,
)
from langgraph_metathinker.selection.routers.lines import Vector
from langgraph_metathinker.selection.table import price
from langgraph_metathinker.tuning.fitting.arms import FittedArm
from langgraph_metathinker.tuning.fitting.regression import as_line, logistic, ridge, rounded

_VOTE_PENALTY, _MOVE_PENALTY = 4.0, 20.0
# The columns of an array of results. Merit is the mean of the outcome and its fitted chance, which is
# less noisy to learn from than the outcome alone.
_MERIT, _SCORE, _COST = range(3)


class Capped(NamedTuple):
    """An arm with a cap on its output tokens, or with none."""

    name: str
    cap: int | None = None


Lineup = tuple[Capped, ...]


@dataclass(frozen=True)
class Estimated:
    """A cascade, and what it achieves on each question that it was fitted on."""

    lineup: Lineup
    cost_weight: float
    results: Vector
    stages: tuple["_FittedStage", ...] = ()

    @property
    def merit(self) -> Vector:
        return self.results[:, _MERIT]

    @property
    def score(self) -> Vector:
        return self.results[:, _SCORE]

    @property
    def cost(self) -> Vector:
        return self.results[:, _COST]

    @property
    def utility(self) -> Vector:
        return self.merit - price(self.cost_weight) * self.cost

    def cascade(self) -> Cascade:
        stages = tuple(stage.stored() for stage in self.stages)
        return Cascade(caps=dict(self.lineup), cost_weight=rounded(self.cost_weight), stages=stages)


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
        return Stage(
            tried=tuple(name for name, _ in self.tried), vote=tuple(map(rounded, self.vote)), moves=moves
        )


class _Vote(NamedTuple):
    weights: Vector
    tally: Tally | None
    recorded: Mask
    stands: Mask
    results: Vector
    """Of stopping here."""


class CascadeFitter:
    """Fits cascades on one set of questions. Votes do not depend on the price, so they are cached."""

    def __init__(self, arms: Mapping[str, FittedArm], is_open: Mask) -> None:
        self.arms, self._is_open = arms, is_open
        self._questions = np.arange(len(is_open))
        self._vote = lru_cache(512)(self._fit_vote)
        self._attempt = lru_cache(512)(self._capped_attempt)
        self._alone = lru_cache(512)(self._results_alone)

    def recorded(self, lineup: Lineup) -> Mask:
        """The questions that have a reply from every arm."""
        return np.array(np.all([self.arms[name].recorded for name, _ in lineup], axis=0))

    def single(self, lineup: Lineup, cost_weight: float) -> Estimated:
        """One attempt, by the arm with the best forecast."""
        results = self._by_forecast(lineup, np.stack([self._alone(each) for each in lineup]), cost_weight)
        return Estimated(lineup, cost_weight, results)

    def cascade(self, lineup: Lineup, cost_weight: float) -> Estimated:
        """Fit every stage. This mirrors `CascadePolicy`, on all questions at once."""
        lineup = tuple(sorted(lineup, key=lambda each: list(self.arms).index(each.name)))
        results: dict[frozenset[Capped], Vector] = {}
        stages = []
        for subset in subsets(len(lineup)):
            tried = tuple(lineup[index] for index in subset)
            untried = tuple(each for each in lineup if each not in tried)
            onward = [results[frozenset((*tried, each))] + self._attempt(each)[1] for each in untried]
            stage, results[frozenset(tried)] = self._fit_stage(tried, untried, onward, cost_weight)
            stages.append(stage)
        return Estimated(lineup, cost_weight, results[frozenset()], tuple(reversed(stages)))

    def _fit_stage(
        self, tried: Lineup, untried: Lineup, onward: list[Vector], cost_weight: float
    ) -> tuple[_FittedStage, Vector]:
        """`onward` has the results of trying each untried arm next. Gives the results from this stage on."""
        vote = self._vote(tried)
        if not untried:
            # If no answer stands, the policy turns to an arm outside the cascade.
            others = tuple(Capped(name) for name in self.arms if name not in dict(tried))
            failed = self.single(others, cost_weight).results if others else vote.results
            return _FittedStage(tried, vote.weights, {}), np.where(vote.stands[:, None], vote.results, failed)

        forecasts = [self.arms[name].forecast for name, _ in untried]
        if vote.tally:
            features = move_features(vote.tally, [self._attempt(each)[0] for each in tried], forecasts)
            decides = vote.stands & ~self._is_open
        else:
            features, decides = start_features(self._is_open, forecasts), np.ones_like(self._is_open)
        moves, worths = {}, []
        for (name, _), results in zip(untried, onward, strict=True):
            recorded = self.arms[name].recorded
            rows = decides & vote.recorded & recorded
            biases, weights = moves[name] = ridge(
                features[rows], (results - vote.results)[rows], _MOVE_PENALTY
            )
            expected = biases + features @ weights
            expected[:, _COST] = expected[:, _COST].clip(0)
            worths.append(expected[:, _MERIT] - price(cost_weight) * expected[:, _COST])
            # Where the arm's reply is missing, what is expected of it stands in for it.
            if not recorded.all():
                guess = np.where(decides[:, None], vote.results + expected, self._alone(Capped(name)))
                results[~recorded] = guess[~recorded]

        choices, best = np.stack(onward), np.argmax(worths, axis=0)
        goes_on = decides & ((np.max(worths, axis=0) > 0) | (not tried))
        otherwise = np.where(
            vote.stands[:, None], vote.results, self._by_forecast(untried, choices, cost_weight)
        )
        results = np.where(goes_on[:, None], choices[best, self._questions], otherwise)
        return _FittedStage(tried, vote.weights, moves), results

    def _by_forecast(self, lineup: Lineup, results: Vector, cost_weight: float) -> Vector:
        """On each question, the results of the arm whose forecast is best."""
        forecasts = [self.arms[name].forecast for name, _ in lineup]
        return np.array(results[utilities(forecasts, price(cost_weight)).argmax(axis=0), self._questions])

    def _results_alone(self, capped: Capped) -> Vector:
        """The results of one attempt by an arm, or its forecast where its reply is missing."""
        fitted = self.arms[capped.name]
        results = self._vote((capped,)).results + self._attempt(capped)[1]
        if fitted.recorded.all():
            return results
        accuracy, cost = fitted.forecast
        return np.where(fitted.recorded[:, None], results, np.stack([accuracy, accuracy, cost], axis=1))

    def _capped_attempt(self, capped: Capped) -> tuple[Evidence, Vector]:
        """What an attempt tells, and what it adds to the results. Past its cap it is cut off."""
        fitted = self.arms[capped.name]
        whole = fitted.evidence.output_tokens
        tokens = np.minimum(whole, capped.cap or np.inf)
        read = fitted.input_tokens
        share = (read + OUTPUT_PRICE * tokens) / np.maximum(read + OUTPUT_PRICE * whole, 1)
        added = np.zeros((len(whole), 3))
        added[:, _COST] = fitted.cost * share
        stands = fitted.evidence.stands & (tokens == whole)
        return fitted.evidence._replace(stands=stands, output_tokens=tokens), added

    def _fit_vote(self, tried: Lineup) -> _Vote:
        count = len(self._questions)
        if not tried:
            return _Vote(
                np.zeros(0),
                None,
                np.ones(count, dtype=bool),
                np.zeros(count, dtype=bool),
                np.zeros((count, 3)),
            )
        evidence, recorded = [self._attempt(each)[0] for each in tried], self.recorded(tried)
        features = vote_features(evidence)
        stands = np.stack([each.stands for each in evidence])
        correct = np.stack([self.arms[name].correct for name, _ in tried]) * stands
        # An open request stops at its first answer, so it never has a vote between several.
        rows = stands & recorded & ~(self._is_open & (stands.sum(axis=0) > 1))
        # Without data, each reply counts by its own log-odds, agreement helps and a reliable rival hurts.
        prior = np.array([-0.7, 0.5, *[0.7, len(tried) ** -0.5, -0.3, 0] * len(tried)])
        backers = features[rows][:, 2::4].sum(axis=1)  # an answer that several gave counts once
        weights = logistic(features[rows], correct[rows], _VOTE_PENALTY, prior, 1 / backers)
        vote = tally(evidence, features @ weights)
        credit = np.min([self.arms[name].credit for name, _ in tried], axis=0)
        right = correct[vote.winner, self._questions]
        results = np.stack([credit * (vote.chance + right) / 2, credit * right, np.zeros(count)], axis=1)
        return _Vote(weights, vote, recorded, np.asarray(stands.any(axis=0)), results)
