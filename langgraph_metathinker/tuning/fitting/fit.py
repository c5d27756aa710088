"""From collected rows and a target to a router of version 2 and its held-out prediction. Start here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from langgraph_metathinker.selection.routers.cascade import CascadeFile, question_features
from langgraph_metathinker.selection.routers.encoder import DEFAULT_ENCODER, load_encoder
from langgraph_metathinker.selection.table import price
from langgraph_metathinker.tuning.collected import Collected, recorded_candidates
from langgraph_metathinker.tuning.fitting.cases import (
    Case,
    arm_names,
    by_arm,
    in_dollars,
    is_priced,
    make_cases,
    without_rare_arms,
)
from langgraph_metathinker.tuning.fitting.prediction import (
    Prediction,
    Shares,
    Unit,
    most_accurate,
    written_cost,
)
from langgraph_metathinker.tuning.fitting.search import (
    WORTHWHILE_SAVING,
    fit_cascade_file,
    standard_error,
    token_dollars,
)
from langgraph_metathinker.tuning.fitting.search import Target as Target
from langgraph_metathinker.tuning.fitting.validation import (
    ENOUGH_QUESTIONS,
    Figures,
    covers,
    figures,
    folds,
    play,
    play_alone,
)

_MIN_QUESTIONS = 15
# A held-out gain of this many standard errors comes by chance one time in ten.
_CLEAR = 1.28
_COST_TOLERANCE = 0.1
_SIMILAR_COST = 1.03


@dataclass(frozen=True)
class Fit:
    router: CascadeFile
    prediction: Prediction

    @property
    def summary(self) -> str:
        """What the router does, in a sentence or two."""
        caps = self.router.cascade.caps
        used = [f"{name} (cut off at {cap:,} tokens)" if cap else name for name, cap in caps.items()]
        spare = [name for name in self.router.arms if name not in caps]
        kept = f" Left out unless those fail: {', '.join(spare)}." if spare else ""
        return f"The router uses {', '.join(used)}.{kept}"


def prepare_encoder(encoder: str | None = None) -> str:
    """Load an encoder, downloading it if need be, and give the name under which a router stores it."""
    name = encoder or DEFAULT_ENCODER
    if Path(name).is_dir():  # the router may be used from another folder
        name = str(Path(name).resolve())
    load_encoder(name)
    return name


def fit(rows: Sequence[Collected], target: Target, encoder: str | None = None) -> Fit:
    """Fit a router, and predict its results by cross-validation.

    Raises:
        ValueError: No arm is cheap enough for the target, or only some candidates have prices.
    """
    priced, encoder = is_priced(rows), prepare_encoder(encoder)
    cases = make_cases(rows, partial(question_features, load_encoder(encoder)))
    return fit_cases(in_dollars(cases) if priced else cases, target, encoder, priced)


def fit_cases(recorded: Sequence[Case], target: Target, encoder: str, priced: bool) -> Fit:
    unit: Unit = "dollars" if priced else "priced tokens"
    every_arm = by_arm(recorded)
    cases = without_rare_arms(every_arm)
    alone = {
        name: [play_alone(name, case) for case in cases if name in case.replies] for name in arm_names(cases)
    }
    singles = [figures(name, played) for name, played in alone.items()]
    plain = _best_single(singles, target, unit, token_dollars(cases))

    @cache
    def fitted_folds(only: str | None) -> list[tuple[CascadeFile, Sequence[Case]]]:
        splits: Sequence[tuple[Sequence[Case], Sequence[Case]]] = list(folds(cases)) or [(cases, cases)]
        return [(fit_cascade_file(train, target, encoder, priced, only), test) for train, test in splits]

    @cache
    def predict(only: str | None, climbs: bool) -> Prediction:
        held_out = []
        for router, test in fitted_folds(only):
            router = router if climbs else _without_climbing(router)
            held_out += [(router, case) for case in test if covers(router, case)]
        low = [(each, case) for each, case in held_out if set(each.single.caps) <= set(case.replies)]
        return Prediction(
            unit, [play(*each, "medium") for each in held_out], [play(*each, "low") for each in low], alone
        )

    only, warnings = None, _data_warnings(every_arm, cases)
    climbs = len(cases) < _MIN_QUESTIONS or _climbing_pays(predict(None, True))
    if len(cases) < _MIN_QUESTIONS:
        # With so little evidence, do not move down from the dearest of the most accurate arms.
        affordable = [each for each in singles if target.max_cost is None or each["cost"] <= target.max_cost]
        only = max(affordable, key=lambda each: (each["accuracy"], each["cost"]))["policy"]
        warnings.append(f"There are too few questions to learn from, so the router always uses {only}.")
    elif not _routing_pays(prediction := predict(None, climbs), plain, target, token_dollars(cases)):
        only = plain["policy"]
        warnings.append(
            f"Routing gains nothing here: on held-out questions it did no better than always using {only}, "
            "the best single choice for this target. So the router uses that."
        )
    if only:
        prediction = predict(only, True)
    router = fit_cascade_file(cases, target, encoder, priced, only)
    router = router if climbs or only else _without_climbing(router)
    measured = {arm.candidate for arm in router.arms.values()}
    unmeasured = [
        name for name in recorded_candidates([case.row for case in recorded]) if name not in measured
    ]
    warnings += _result_warnings(prediction, target, len(cases))
    return Fit(
        router.model_copy(update={"unmeasured": tuple(unmeasured)}), replace(prediction, warnings=warnings)
    )


def _best_single(singles: Sequence[Figures], target: Target, unit: Unit, token_cost: float) -> Figures:
    """The arm that serves the target best by itself, which is what routing has to beat."""
    if target.cost_weight is not None:
        weight = price(target.cost_weight) / token_cost
        return max(singles, key=lambda each: (each["accuracy"] - weight * each["cost"], -each["cost"]))
    if target.max_cost is None:
        floor = most_accurate(singles)["accuracy"] - (target.max_loss or 0) / 100 - 1e-9
        return min((each for each in singles if each["accuracy"] >= floor), key=lambda each: each["cost"])
    if affordable := [each for each in singles if each["cost"] <= target.max_cost * (1 + 1e-9)]:
        return most_accurate(affordable)
    cheapest = min(singles, key=lambda each: each["cost"])
    raise ValueError(
        f"A mean cost of {written_cost(target.max_cost, unit)} a question cannot be met. "
        f"The cheapest choice, {cheapest['policy']}, costs {written_cost(cheapest['cost'], unit)} and gets "
        f"{cheapest['accuracy']:.1%} right: give --max-cost {cheapest['cost'] * 1.005:.3g} or more."
    )


def _without_climbing(router: CascadeFile) -> CascadeFile:
    """The router that chooses from the question alone, and tries again only after a failure."""
    return router.model_copy(update={"cascade": router.single})


def _climbing_pays(prediction: Prediction) -> bool:
    """A cascade has many more weights than a single choice, so with few questions it can do worse."""
    if not prediction.outcomes or len(prediction.low_outcomes) < len(prediction.outcomes):
        return True
    cascade, single = prediction.router, figures("router@low", prediction.low_outcomes)
    return cascade["accuracy"] > single["accuracy"] or single["cost"] > _SIMILAR_COST * cascade["cost"]


def _routing_pays(prediction: Prediction, plain: Figures, target: Target, token_cost: float) -> bool:
    """Whether the held-out results justify routing, rather than always using the arm `plain`."""

    def gain(shares: Shares) -> tuple[float, float]:
        """The mean gain over a mix, and how much of one noise could explain."""
        gains = np.array([ours - theirs for ours, theirs in prediction.paired(shares)])
        return (float(gains.mean()), _CLEAR * standard_error(gains)) if len(gains) else (-1, 0)

    if not prediction.outcomes:
        return False
    over_plain, plain_noise = gain({plain["policy"]: 1})
    saving = plain["cost"] - prediction.router["cost"]
    if target.cost_weight is not None:
        return over_plain + price(target.cost_weight) / token_cost * saving > plain_noise
    over_mix, mix_noise = gain(prediction.shares)
    beats_mix, is_cheaper = over_mix > mix_noise + 1e-9, saving > WORTHWHILE_SAVING * plain["cost"]
    if target.max_cost is not None:
        return over_plain > plain_noise or (is_cheaper and beats_mix and over_plain >= -plain_noise)
    over_best, best_noise = gain({prediction.best["policy"]: 1})
    slack = over_best + (target.max_loss or 0) / 100 + 1e-9
    return is_cheaper and slack >= (-best_noise if beats_mix else 0)


def _data_warnings(recorded: Sequence[Case], cases: Sequence[Case]) -> list[str]:
    warnings = []
    if len(cases) < ENOUGH_QUESTIONS:
        warnings.append(
            f"Only {len(cases)} questions: collect {ENOUGH_QUESTIONS} or more before trusting the choices "
            "and the confidence."
        )
    if rare := [name for name in arm_names(recorded) if name not in arm_names(cases)]:
        warnings.append(f"Too few questions have a reply from {', '.join(rare)}, so it is left out.")
    if len({case.row.model for case in cases if case.row.model and not case.row.candidates}) > 1:
        warnings.append("The replies are from several models, and a router of styles suits one.")
    return warnings


def _result_warnings(prediction: Prediction, target: Target, questions: int) -> list[str]:
    router, warnings = prediction.router, []
    if router["n"] < questions:
        warnings.append(
            f"The prediction rests on the {router['n']:,} questions that have every reply it needs."
        )
    if target.max_cost is not None and router["cost"] > (1 + _COST_TOLERANCE) * target.max_cost:
        cost = written_cost(router["cost"], prediction.unit)
        warnings.append(f"On held-out questions the router cost {cost} a question, which is over the target.")
    if (
        target.max_loss is not None
        and (loss := -100 * prediction.gain_over_best.value) > target.max_loss + 1e-6
    ):
        warnings.append(f"On held-out questions the router lost {loss:.1f} points, which is over the target.")
    return warnings
