"""Fit a router of version 1, which chooses among one model's styles for each kind of question."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from math import sqrt
from statistics import fmean
from typing import get_args

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV  # type: ignore[import-untyped]

from langgraph_metathinker.selection.routers.lines import Line, Vector
from langgraph_metathinker.selection.routers.signals import Signal
from langgraph_metathinker.selection.routers.style_router import (
    FollowUp,
    Method,
    Opinion,
    Profile,
    StyleProfile,
    StyleRouterFile,
    Support,
    support,
    winner,
)
from langgraph_metathinker.selection.table import DEFAULT_COST_WEIGHT, price
from langgraph_metathinker.tuning.fitting.cases import Case, model_of
from langgraph_metathinker.vocabulary import Kind

SIGNALS: tuple[Signal, ...] = get_args(Signal)
# A kind with fewer questions than both of these is probably a few misread ones, so it is left to `auto`.
_RARE_KIND_QUESTIONS, _RARE_KIND_SHARE = 20, 0.05
_PENALTIES = np.logspace(-1, 3, 9)
_MIN_QUESTIONS = 30
_STANDARD_ERRORS = 2
_MAX_VOTERS = 4
_SHORTLIST = 5
# Scaling a feature up weakens the penalty on its weight.
_BARELY_PENALISED = 10
# Until the data says otherwise, another attempt is taken to repair one of three wrong answers.
_PRIOR_REPAIRED, _PRIOR_WRONG = 1, 3


def fit_style_router(
    cases: Sequence[Case],
    encoder: str,
    method: Method = "utility",
    cost_weight: float = DEFAULT_COST_WEIGHT,
    signals: Sequence[Signal] = SIGNALS,
) -> StyleRouterFile:
    """Fit a router on the cases. `encoder` names the one that embedded them."""
    kinds = {kind: _fit_profile(whole, styles, signals) for kind, (styles, whole) in _by_kind(cases).items()}
    styles = tuple(dict.fromkeys(style for profile in kinds.values() for style in profile.styles))
    return StyleRouterFile(
        version=1,
        method=method,
        encoder=encoder,
        dimensions=len(cases[0].embedding),
        model=model_of(cases),
        styles=styles,
        cost_weight=cost_weight,
        kinds=kinds,
        softmax=_fit_softmax([case for case in cases if case.row.label() in styles])
        if method == "softmax"
        else {},
    )


def _fit_profile(cases: Sequence[Case], styles: Sequence[str], signals: Sequence[Signal]) -> Profile:
    """Fit the styles first, then the vote between them, then the follow-up attempts."""
    fitted = zip(
        styles,
        _fit_accuracies(cases, styles),
        _fit_costs(cases, styles),
        _fit_reliability(cases, styles, signals),
        strict=True,
    )
    profile = Profile(
        questions=len(cases),
        styles={
            name: StyleProfile(
                mean_accuracy=round(fmean(accuracy.at(case.embedding) for case in cases), 5),
                accuracy=accuracy,
                cost=cost,
                reliability=reliability,
                signs=weights,
            )
            for name, accuracy, cost, (reliability, weights) in fitted
        },
        confidence_bias=0,
        confidence={},
        steps=(),
    )
    voters = _shortlist(cases, profile)
    bias, weights = _fit_confidence(cases, voters)
    voters = voters.model_copy(update={"confidence_bias": bias, "confidence": weights})
    return _fit_follow_ups(cases, voters).model_copy(update={"styles": profile.styles})


def _shortlist(cases: Sequence[Case], profile: Profile) -> Profile:
    """The profile with only its best buys, since the votes to measure grow exponentially with the styles."""
    if len(profile.styles) <= _SHORTLIST:
        return profile
    typical = np.mean([case.embedding for case in cases], axis=0)
    first, *_ = profile.forecasts(typical, price())
    ranked = [first.style, *(each.style for each in profile.forecasts(typical, price(effort="high")))]
    best = list(dict.fromkeys(ranked))[:_SHORTLIST]
    return profile.model_copy(update={"styles": {name: profile.styles[name] for name in best}})


def _by_kind(cases: Sequence[Case]) -> dict[Kind, tuple[list[str], list[Case]]]:
    """For each kind, the styles that most of its questions have, and the questions that have them all."""
    groups: dict[Kind, list[Case]] = defaultdict(list)
    for case in cases:
        groups[case.row.kind].append(case)
    found = {}
    for kind, group in groups.items():
        counts = Counter(style for case in group for style in case.replies)
        styles = [style for style, count in counts.items() if count > len(group) / 2]
        whole = [case for case in group if all(style in case.replies for style in styles)]
        if not (styles and whole):
            raise ValueError(f"The {kind} questions do not share their styles. Collect the same for each.")
        if len(whole) >= min(_RARE_KIND_QUESTIONS, _RARE_KIND_SHARE * len(cases)):
            found[kind] = styles, whole
    return found


def _fit_accuracies(cases: Sequence[Case], styles: Sequence[str]) -> list[Line]:
    correct = np.array([[case.replies[style].correct for style in styles] for case in cases], dtype=float)
    # Adding one right and one wrong answer keeps a small sample from promising 0% or 100%.
    return _fit_lines(cases, correct, (correct.sum(axis=0) + 1) / (len(cases) + 2))


def _fit_costs(cases: Sequence[Case], styles: Sequence[str]) -> list[Line]:
    costs = np.array([[case.replies[style].priced_tokens for style in styles] for case in cases], dtype=float)
    return _fit_lines(cases, costs, costs.mean(axis=0))


def _fit_softmax(cases: Sequence[Case]) -> dict[str, Line]:
    """The paper's Algorithm 1: cross-entropy on each question's best style."""
    labels = [case.row.label() for case in cases]
    if len(set(labels)) == 1:
        return {labels[0]: Line(bias=0)}
    model = LogisticRegression(max_iter=1000).fit([case.embedding for case in cases], labels)
    lines = [_line(bias, weights) for bias, weights in zip(model.intercept_, model.coef_, strict=True)]
    if len(lines) == 1:  # of two classes, scikit-learn scores only the second
        lines.insert(0, Line(bias=0))
    return dict(zip(map(str, model.classes_), lines, strict=True))


def _fit_lines(cases: Sequence[Case], targets: Vector, means: Vector) -> list[Line]:
    """Each style's mean, adjusted by the embedding only if that clearly predicts held-out questions better.

    A choice depends on how the styles differ, so only that is learned. Otherwise a hard question,
    which lowers every style's accuracy, would pass for a reason to switch.
    """
    constants = [Line(bias=round(float(mean), 5)) for mean in means]
    n = len(cases)
    if n < _MIN_QUESTIONS:
        return constants
    differences = targets - targets.mean(axis=1, keepdims=True)
    differences -= differences.mean(axis=0)
    model = RidgeCV(_PENALTIES, store_cv_results=True).fit([case.embedding for case in cases], differences)
    errors = model.cv_results_.reshape(n, -1, len(_PENALTIES)).sum(axis=1)
    saved = ((differences * n / (n - 1)) ** 2).sum(axis=1) - errors[:, errors.mean(axis=0).argmin()]
    if saved.mean() <= _STANDARD_ERRORS * saved.std() / np.sqrt(n):
        return constants
    return [_line(*each) for each in zip(means + model.intercept_, model.coef_, strict=True)]


def _line(bias: float, weights: Vector) -> Line:
    return Line(bias=round(float(bias), 5), weights=tuple(weights.round(5).tolist()))


def _fit_reliability(
    cases: Sequence[Case], styles: Sequence[str], signals: Sequence[Signal]
) -> list[tuple[float, dict[Signal, float]]]:
    """Each style's log-odds and weights. A weight is one that all styles share, plus the style's own."""
    count, rows, outcomes, centres = len(styles), [], [], []
    for index, style in enumerate(styles):
        replies = [case.replies[style] for case in cases if case.replies[style].answer is not None]
        values = np.array([[reply.signals[name] for name in signals] for reply in replies], dtype=float)
        values = values.reshape(len(replies), len(signals))
        centres.append(values.sum(axis=0) / max(1, len(replies)))
        # Adding one right and one wrong reply keeps the odds finite.
        centred = np.vstack([values - centres[-1], np.zeros((2, len(signals)))])
        outcomes += [*(reply.correct for reply in replies), True, False]
        which = np.eye(count)[index]
        rows += [[*which * _BARELY_PENALISED, *each, *np.outer(which, each).flat] for each in centred]
    fitted = LogisticRegression(fit_intercept=False, max_iter=1000).fit(rows, outcomes).coef_[0]
    biases, shared, own = np.split(fitted, [count, count + len(signals)])
    weights = shared + own.reshape(count, len(signals))
    return [
        (
            round(float(bias * _BARELY_PENALISED - each @ centre), 5),
            dict(zip(signals, _plain(each), strict=True)),
        )
        for bias, each, centre in zip(biases, weights, centres, strict=True)
    ]


def _fit_confidence(cases: Sequence[Case], profile: Profile) -> tuple[float, dict[Support, float]]:
    """A logistic model of the vote's winner, over every set of replies that a turn could end on."""
    names: tuple[Support, ...] = get_args(Support)
    rows, outcomes, weights = [[0.0] * len(names)] * 2, [True, False], [1.0, 1.0]
    for case in cases:
        opinions = list(_opinions(case, profile).values())
        votes = [
            vote
            for size in range(2, _MAX_VOTERS + 1)
            for vote in combinations(opinions, size)
            if len({opinion.answer for opinion in vote}) >= size - 1  # a turn stops when two agree
        ]
        for vote in votes:
            features = support(vote)
            rows.append([features[name] for name in names])
            outcomes.append(case.replies[winner(vote).style].correct)
            weights.append(1 / len(votes))  # each question counts once
    model = LogisticRegression(max_iter=1000).fit(rows, outcomes, sample_weight=weights)
    return _plain(model.intercept_)[0], dict(zip(names, _plain(model.coef_[0]), strict=True))


def _opinions(case: Case, profile: Profile) -> dict[str, Opinion]:
    return {
        style: profile.opinion(
            style, reply.answer, reply.signals, profile.styles[style].accuracy.at(case.embedding)
        )
        for style, reply in case.replies.items()
        if reply.answer is not None and style in profile.styles
    }


def _plain(weights: Vector) -> list[float]:
    return [round(float(weight), 5) for weight in weights]


def _fit_follow_ups(cases: Sequence[Case], profile: Profile) -> Profile:
    """Fit the last attempts first, because a second opinion's value depends on the tie-breaker after it."""
    opinions = [_opinions(case, profile) for case in cases]
    for size in range(_MAX_VOTERS - 1, 0, -1):
        steps = [
            _measure(cases, opinions, profile, after, style)
            for after in combinations(profile.styles, size)
            for style in profile.styles
            if style not in after
        ]
        profile = profile.model_copy(update={"steps": (*steps, *profile.steps)})
    return profile


def _finish_turn(
    profile: Profile, opinions: Mapping[str, Opinion], tried: Sequence[str], token_price: float
) -> tuple[list[str], list[Opinion]]:
    """The styles tried and the answers standing once a turn at high effort has run its course."""
    standing = [opinions[style] for style in tried if style in opinions]
    undecided = len({opinion.answer for opinion in standing}) == len(standing) > 0
    if undecided and (step := profile.follow_up(standing, tried, token_price)):
        return _finish_turn(profile, opinions, [*tried, step.style], token_price)
    return list(tried), standing


def _measure(
    cases: Sequence[Case],
    opinions: Sequence[Mapping[str, Opinion]],
    profile: Profile,
    after: tuple[str, ...],
    style: str,
) -> FollowUp:
    changes, wrong = [], float(_PRIOR_WRONG)
    costs = [fmean(case.replies[style].priced_tokens for case in cases)]
    for case, given in zip(cases, opinions, strict=True):
        before = [given[name] for name in after if name in given]
        if len({opinion.answer for opinion in before}) < len(after):
            continue
        tried, standing = _finish_turn(profile, given, [*after, style], price(effort="high"))
        changes.append(
            case.replies[winner(standing).style].correct - case.replies[winner(before).style].correct
        )
        wrong += 1 - profile.chance(before)
        costs.append(sum(case.replies[name].priced_tokens for name in tried[len(after) :]))
    # A cheap style would be tried for any gain at all, so a gain below its standard error counts as zero.
    gain, error = sum(changes), sqrt(sum(map(abs, changes)))
    repaired = _PRIOR_REPAIRED + (gain if gain > error else min(0, gain))
    return FollowUp(after=after, style=style, repairs=round(repaired / wrong, 5), cost=round(fmean(costs), 1))
