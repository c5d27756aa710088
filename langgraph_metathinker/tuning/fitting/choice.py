"""Choose and fit one policy on a set of cases. Cross-validation repeats all of this in each fold."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from langgraph_metathinker.selection.routers.cascade import SIZE_FEATURES, Cascade, RouterFile
from langgraph_metathinker.selection.routers.lines import Line, Vector
from langgraph_metathinker.selection.table import DEFAULT_COST_WEIGHT, HIGH_EFFORT_DISCOUNT
from langgraph_metathinker.styles import NONE
from langgraph_metathinker.tuning.fitting.arms import fit_arms
from langgraph_metathinker.tuning.fitting.cases import Case, column, has_open, scores_of
from langgraph_metathinker.tuning.fitting.lineups import (
    CLEAR_MARGIN,
    MAX_ARMS,
    WORTHWHILE_SAVING,
    Search,
    Target,
    choose_lineup,
)
from langgraph_metathinker.tuning.fitting.regression import as_line, mean_and_error
from langgraph_metathinker.tuning.fitting.stages import Estimated, StageFitter
from langgraph_metathinker.tuning.loss import Loss, pair

MIN_QUESTIONS = 15
"""With fewer, no router is fitted."""
_MIN_TO_EMBED = 40
_EMBEDDING_MARGIN, _TIE = 2, 0.001

Embedded = tuple[str, Mapping[Case, Vector]]
"""An encoder's name, and each case's vector."""
Method = Literal["utility", "softmax"]
Policy = str | RouterFile
"""One arm, or a router."""


@dataclass(frozen=True)
class Chooser:
    """What stays the same in every fold.

    Args:
        target: With its cost divided by `unit`.
        arms: Those that may be chosen.
        baseline: The arm that a loss is measured from.
        unit: The mean cost of a priced token, which puts dollars on the scale of `cost_weight`.
        embedded: Runs the encoder, the first time that it is called. None if there is no encoder.
        keeps_spares: A router also holds the arms that it does not plan with, for when the others fail.
        routing: False chooses one arm.
        by_effort: The method for one model's styles, if the spending is left to `effort`.
    """

    target: Target
    arms: Sequence[str]
    baseline: str
    unit: float
    embedded: Callable[[], Embedded | None]
    keeps_spares: bool
    routing: bool
    by_effort: Method | None

    def choose(self, cases: Sequence[Case]) -> Policy:
        """One arm, or a router if that is clearly better, with an embedding if that is better still."""
        if self.by_effort:
            return self._of_styles(cases)
        if self.keeps_spares and len(cases) < MIN_QUESTIONS and self.target.max_loss is not None:
            return self.baseline
        singles = self._singles(cases)
        search = Search(self.target, list(singles.values()), singles[self.baseline], self._losses(cases))
        best = search.best(list(singles.values()))
        if not self.routing or len(cases) < MIN_QUESTIONS or len(singles) == 1:
            return best.lineup[0][0]
        fitter = self._fitter(cases, list(singles))
        best = search.simplest(best, *search.routers(fitter))
        # An embedding can only move questions to a cheaper arm.
        floor = min(each.mean_cost for each in singles.values())
        is_settled = self.target.max_loss is not None and (1 - WORTHWHILE_SAVING) * best.mean_cost <= floor
        if not is_settled and (embedding := self._if_embedding_tells(cases, fitter)):
            routers = search.routers(embedding)
            # Where the request alone decides, its meaning wins a tie: length does not carry to new wording.
            options = [*routers, best] if best.is_by_request else [best, *routers]
            chosen = search.simplest(*options, margin=CLEAR_MARGIN)
            best, fitter = (best, fitter) if chosen is best else (chosen, embedding)
        if len((best := search.or_mix(best, singles)).lineup) == 1:
            return best.lineup[0][0]
        kept = [name for name in singles if self.keeps_spares or name in (*dict(best.lineup), self.baseline)]
        uncapped = tuple((name, None) for name, _ in best.lineup)
        fixed = search.best([singles[name] for name in kept])
        single = search.simplest(fixed, search.tuned(fitter, [uncapped], climbs=False))
        return self._file(cases, fitter, best.cascade(), search.or_mix(single, kept).cascade(), kept)

    def refit(self, cases: Sequence[Case], like: RouterFile) -> RouterFile:
        """A router with the same arms, caps and cost weight, and weights from these cases."""
        fitter = self._fitter(cases, list(like.arms), self.embedded() if like.encoder else None)
        cascade, single = (
            fitter.estimate(tuple(each.caps.items()), each.cost_weight, each.climbs).cascade()
            if each.stages
            else each
            for each in (like.cascade, like.single)
        )
        return self._file(cases, fitter, cascade, single, list(like.arms))

    def always(self, cases: Sequence[Case], arm: str) -> RouterFile:
        """A router that uses one arm."""
        kept = [name for name in self._singles(cases) if self.keeps_spares or name in (arm, self.baseline)]
        if not self.keeps_spares:  # so that the replies of dozens of others are not read
            cases = [
                replace(case, replies={k: case.replies[k] for k in kept if k in case.replies})
                for case in cases
            ]
        only = Cascade(caps={arm: None}, cost_weight=self.target.cost_weight or 0)
        return self._file(cases, self._fitter(cases, kept), only, only, kept)

    def _of_styles(self, cases: Sequence[Case]) -> RouterFile:
        """A router of styles, which makes one attempt, or at `high` effort as many as pay."""
        weight = DEFAULT_COST_WEIGHT if self.target.cost_weight is None else self.target.cost_weight
        names = list(self._singles(cases))
        fitter, scores = self._fitter(cases, names), {}
        if self.by_effort == "softmax" and (embedded := self.embedded()):
            fitter, scores = self._fitter(cases, names, embedded), _fit_softmax(cases, names, embedded[1])
        elif embedding := self._if_embedding_tells(cases, fitter):
            gain, _ = mean_and_error(
                embedding.by_forecast(weight).utility - fitter.by_forecast(weight).utility
            )
            fitter = embedding if gain > -_TIE and len(_first_styles(embedding, weight)) > 1 else fitter
        if scores:
            lineup = tuple((name, None) for name in list(scores)[:MAX_ARMS])
            cascade = fitter.estimate(lineup, HIGH_EFFORT_DISCOUNT * weight)
        else:
            cascade = choose_lineup(fitter, HIGH_EFFORT_DISCOUNT * weight)
        single = Cascade(caps=dict.fromkeys(_first_styles(fitter, weight)), cost_weight=weight)
        file = self._file(cases, fitter, cascade.cascade(), single, names)
        return file.model_copy(update={"by_effort": True, "softmax": scores})

    def _singles(self, cases: Sequence[Case]) -> dict[str, Estimated]:
        singles = {}
        for name in self.arms:
            if not np.isnan(cost := column(cases, name, "cost") / self.unit).all():
                scores = scores_of(cases, name)
                singles[name] = Estimated(((name, None),), self.target.cost_weight or 0, scores, scores, cost)
        return singles

    def _losses(self, cases: Sequence[Case]) -> dict[str, float]:
        """Each arm's loss as a verdict reckons it, if the baseline's own replies are the reference."""
        cases = [case for case in cases if self.baseline in case.replies]
        if not any(case.row.reference == case.keys[self.baseline] for case in cases):
            return {}
        pairs = {
            arm: [
                pair(case.row, case.keys[self.baseline], case.keys[arm], case.replies[arm].score)
                for case in cases
                if arm in case.replies
            ]
            for arm in self.arms
        }
        return {arm: Loss(each).value for arm, each in pairs.items() if each}

    def _fitter(
        self, cases: Sequence[Case], names: Sequence[str], embedded: Embedded | None = None
    ) -> StageFitter:
        features = np.array([case.description[1] for case in cases])
        if embedded:
            features = np.hstack([[embedded[1][case] for case in cases], features])
        arms = fit_arms(cases, names, features, self.unit)
        is_styled = any(each.arm.style != NONE.name for each in arms.values())
        return StageFitter(arms, np.array([is_styled and case.view.likely_kind == "open" for case in cases]))

    def _if_embedding_tells(self, cases: Sequence[Case], without: StageFitter) -> StageFitter | None:
        """The arms fitted with an embedding, if it clearly improves the forecasts of accuracy or cost."""
        if len(cases) < _MIN_TO_EMBED or not (embedded := self.embedded()):
            return None
        fitter = self._fitter(cases, list(without.arms), embedded)
        gains = map(mean_and_error, _forecast_errors(without) - _forecast_errors(fitter))
        return fitter if any(gain > _EMBEDDING_MARGIN * error for gain, error in gains) else None

    def _file(
        self,
        cases: Sequence[Case],
        fitter: StageFitter,
        cascade: Cascade,
        single: Cascade,
        kept: Sequence[str],
    ) -> RouterFile:
        arms = {name: fitter.arms[name].arm for name in kept}
        dimensions = len(arms[kept[0]].accuracy.weights) - SIZE_FEATURES
        embedded = self.embedded() if dimensions else None
        return RouterFile(
            encoder=embedded[0] if embedded else None,
            dimensions=dimensions,
            signature=cases[0].signature,
            model=", ".join(dict.fromkeys(str(arm.candidate) for arm in arms.values())),
            kinds=Counter(case.row.kind for case in cases),
            seen_open=all(arm.style == NONE.name for arm in arms.values()) or has_open(cases),
            arms=arms,
            cascade=cascade,
            single=single,
        )


def _first_styles(fitter: StageFitter, weight: float) -> list[str]:
    """Every style, if choosing by the forecasts is clearly better than always the best one."""
    alone = {name: fitter.estimate(((name, None),), weight).utility for name in fitter.arms}
    best = max(alone, key=lambda name: np.nanmean(alone[name]))
    gain, error = mean_and_error(fitter.by_forecast(weight).utility - alone[best])
    return list(alone) if gain > _EMBEDDING_MARGIN * error else [best]


def _forecast_errors(fitter: StageFitter) -> Vector:
    """For each question, the squared errors in accuracy and in the logarithm of cost, over all arms."""
    errors = [
        np.where(
            np.isnan(arm.cost),
            0,
            [arm.forecast.accuracy - arm.score, np.log1p(arm.forecast.cost) - np.log1p(arm.cost)],
        )
        for arm in fitter.arms.values()
    ]
    return np.array(np.square(errors).sum(axis=0))


def _fit_softmax(
    cases: Sequence[Case], names: Sequence[str], vectors: Mapping[Case, Vector]
) -> dict[str, Line]:
    """The paper's Algorithm 1: cross-entropy on each question's shortest right style, commonest first."""
    from sklearn.linear_model import LogisticRegression  # type: ignore[import-untyped]

    choices = {case: among for case in cases if (among := [n for n in names if case.keys.get(n) == n])}
    labels = [case.row.label(among=among) for case, among in choices.items()]
    features = np.array([[*vectors[case], *[0] * SIZE_FEATURES] for case in choices])
    lines = [as_line(0, np.zeros(features.shape[1]))]
    if len(classes := sorted(set(labels))) > 1:
        model = LogisticRegression(max_iter=1000).fit(features, labels)
        # Of two classes, scikit-learn scores only the second.
        lines = [*lines, *map(as_line, model.intercept_, model.coef_)][-len(classes) :]
    return {name: lines[classes.index(name)] for name, _ in Counter(labels).most_common()}
