"""What `fit` reports: the cross-validated router beside each fixed style, and any cause for doubt."""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean, pstdev

from typing_extensions import TypedDict

from langgraph_metathinker.evaluation.statistics import expected_calibration_error, proportion
from langgraph_metathinker.routing.style_router import RouterFile
from langgraph_metathinker.selection.table import price
from langgraph_metathinker.training.cases import Case
from langgraph_metathinker.training.validation import Played, covers, play

ENOUGH_QUESTIONS = 100


class Figures(TypedDict):
    """Rates run from 0 to 1. Costs are means for a question."""

    policy: str
    n: int
    accuracy: float
    accuracy_low: float
    accuracy_high: float
    output_tokens: float
    priced_tokens: float
    attempts: float
    calibration_error: float | None


class Verdict(TypedDict):
    policies: list[Figures]
    best_fixed_style: str | None
    """The most accurate."""
    warnings: list[str]


def judge(router: RouterFile, cases: Sequence[Case], held_out: Sequence[tuple[RouterFile, Case]]) -> Verdict:
    warnings = _data_warnings(router, cases)
    if not held_out:
        warnings.append("There are too few questions to cross-validate, so the router is untested.")
        return Verdict(policies=[], best_fixed_style=None, warnings=warnings)
    low = [play(fold, case, "low") for fold, case in held_out]
    high = [play(fold, case, "high") for fold, case in held_out]
    fixed = {
        style: [Played(case, [style], case.trials[style].correct) for _, case in held_out]
        for style in router.styles
        if all(style in case.trials for _, case in held_out)
    }
    if matched := [style for style in fixed if not _is_better(low, fixed[style], price(router.cost_weight))]:
        warnings.append(
            f"With one attempt, the router does no better than always using {' or '.join(matched)}, "
            "counting accuracy and cost."
        )
    styles = [_figures(style, played) for style, played in fixed.items()]
    best = max(styles, key=lambda each: (each["accuracy"], -each["priced_tokens"]), default=None)
    return Verdict(
        policies=[_figures("router@low", low), _figures("router@high", high), *styles],
        best_fixed_style=best["policy"] if best else None,
        warnings=warnings,
    )


def _is_better(ours: Sequence[Played], theirs: Sequence[Played], token_price: float) -> bool:
    """Whether utility is higher by more than its standard error."""
    gains = [
        a.correct - b.correct - token_price * (a.cost - b.cost) for a, b in zip(ours, theirs, strict=True)
    ]
    return fmean(gains) > pstdev(gains) / sqrt(len(gains))


def _figures(policy: str, played: Sequence[Played]) -> Figures:
    accuracy = proportion([each.correct for each in played])
    said = [each.confidence for each in played if each.confidence is not None]
    right = [each.correct for each in played if each.confidence is not None]
    return Figures(
        policy=policy,
        n=len(played),
        accuracy=accuracy.value,
        accuracy_low=accuracy.low,
        accuracy_high=accuracy.high,
        output_tokens=fmean(each.output_tokens for each in played),
        priced_tokens=fmean(each.cost for each in played),
        attempts=fmean(len(each.tried) for each in played),
        calibration_error=expected_calibration_error(said, right) if said else None,
    )


def _data_warnings(router: RouterFile, cases: Sequence[Case]) -> list[str]:
    warnings = [
        f"Only {profile.questions} {kind} questions: collect {ENOUGH_QUESTIONS} or more "
        "before trusting the choices and the confidence."
        for kind, profile in router.kinds.items()
        if profile.questions < ENOUGH_QUESTIONS
    ]
    if len({case.row.model for case in cases if case.row.model}) > 1:
        warnings.append(f"The replies are from several models ({router.model}), and a router suits one.")
    if rare := sorted({style for case in cases for style in case.trials} - set(router.styles)):
        warnings.append(f"Too few questions have a reply in {', '.join(rare)}, so it is left out.")
    if unused := sum(not covers(router, case) for case in cases):
        warnings.append(
            f"{unused} of {len(cases)} questions are left out: their kind is rare, or they lack a style."
        )
    return warnings
