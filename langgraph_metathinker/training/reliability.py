"""Fit how likely an answer is to be right: from its own reply, and then from the replies beside it."""

from collections.abc import Sequence
from itertools import combinations
from typing import get_args

import numpy as np
from sklearn.linear_model import LogisticRegression  # type: ignore[import-untyped]

from langgraph_metathinker.routing.signals import Sign
from langgraph_metathinker.routing.style_router import Opinion, Profile, Support, Vector, support, winner
from langgraph_metathinker.training.cases import Case

SIGNS: tuple[Sign, ...] = get_args(Sign)
MAX_OPINIONS = 4
# Scaling a feature up weakens the penalty on its weight.
_BARELY_PENALISED = 10


def fit_signs(
    cases: Sequence[Case], styles: Sequence[str], signs: Sequence[Sign]
) -> list[tuple[float, dict[Sign, float]]]:
    """Each style's log-odds and weights. A weight is one that all styles share, plus the style's own."""
    count, rows, outcomes, centres = len(styles), [], [], []
    for index, style in enumerate(styles):
        trials = [case.trials[style] for case in cases if case.trials[style].answer is not None]
        values = np.array([[trial.signs[sign] for sign in signs] for trial in trials], dtype=float)
        values = values.reshape(len(trials), len(signs))
        centres.append(values.sum(axis=0) / max(1, len(trials)))
        # One right and one wrong reply more keep the odds finite.
        centred = np.vstack([values - centres[-1], np.zeros((2, len(signs)))])
        outcomes += [*(trial.correct for trial in trials), True, False]
        which = np.eye(count)[index]
        rows += [[*which * _BARELY_PENALISED, *each, *np.outer(which, each).flat] for each in centred]
    fitted = LogisticRegression(fit_intercept=False, max_iter=1000).fit(rows, outcomes).coef_[0]
    biases, shared, own = np.split(fitted, [count, count + len(signs)])
    weights = shared + own.reshape(count, len(signs))
    return [
        (
            round(float(bias * _BARELY_PENALISED - each @ centre), 5),
            dict(zip(signs, _plain(each), strict=True)),
        )
        for bias, each, centre in zip(biases, weights, centres, strict=True)
    ]


def fit_confidence(cases: Sequence[Case], profile: Profile) -> tuple[float, dict[Support, float]]:
    """A logistic model of the vote's winner, over every set of replies that a turn could end on."""
    names: tuple[Support, ...] = get_args(Support)
    rows, outcomes, weights = [[0.0] * len(names)] * 2, [True, False], [1.0, 1.0]
    for case in cases:
        opinions = list(opinions_of(case, profile).values())
        votes = [
            vote
            for size in range(2, MAX_OPINIONS + 1)
            for vote in combinations(opinions, size)
            if len({opinion.answer for opinion in vote}) >= size - 1  # it stops when two agree
        ]
        for vote in votes:
            features = support(vote)
            rows.append([features[name] for name in names])
            outcomes.append(case.trials[winner(vote).style].correct)
            weights.append(1 / len(votes))  # a question is one piece of evidence
    model = LogisticRegression(max_iter=1000).fit(rows, outcomes, sample_weight=weights)
    return _plain(model.intercept_)[0], dict(zip(names, _plain(model.coef_[0]), strict=True))


def opinions_of(case: Case, profile: Profile) -> dict[str, Opinion]:
    return {
        style: profile.opinion(
            style, trial.answer, trial.signs, profile.styles[style].accuracy.at(case.embedding)
        )
        for style, trial in case.trials.items()
        if trial.answer is not None and style in profile.styles
    }


def _plain(weights: Vector) -> list[float]:
    return [round(float(weight), 5) for weight in weights]
