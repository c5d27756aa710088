"""Report the cross-validated results of a router of version 1, beside each fixed style."""

from collections.abc import Callable, Sequence

import numpy as np
from typing_extensions import TypedDict

from langgraph_metathinker.selection.routers.style_router import StyleRouterFile
from langgraph_metathinker.selection.table import price
from langgraph_metathinker.tuning.fitting.cases import Case
from langgraph_metathinker.tuning.fitting.prediction import most_accurate
from langgraph_metathinker.tuning.fitting.search import standard_error
from langgraph_metathinker.tuning.fitting.validation import (
    ENOUGH_QUESTIONS,
    Figures,
    Played,
    covers,
    figures,
    folds,
    play,
    play_alone,
)

HeldOut = Sequence[tuple[StyleRouterFile, Case]]


class StyleReport(TypedDict):
    policies: list[Figures]
    best_fixed_style: str | None
    """The most accurate."""
    warnings: list[str]


def cross_validate(cases: Sequence[Case], fit: Callable[[Sequence[Case]], StyleRouterFile]) -> HeldOut:
    """Each case with a router that was fitted without it, if that router has data for such a case."""
    routers = ((fit(train), test) for train, test in folds(cases))
    return [(router, case) for router, test in routers for case in test if covers(router, case)]


def style_report(router: StyleRouterFile, cases: Sequence[Case], held_out: HeldOut) -> StyleReport:
    warnings = _data_warnings(router, cases)
    if not held_out:
        warnings.append("There are too few questions to cross-validate, so the router is untested.")
        return StyleReport(policies=[], best_fixed_style=None, warnings=warnings)
    low = [play(fold, case, "low") for fold, case in held_out]
    high = [play(fold, case, "high") for fold, case in held_out]
    fixed = {
        style: [play_alone(style, case) for _, case in held_out]
        for style in router.styles
        if all(style in case.replies for _, case in held_out)
    }
    if matched := [style for style in fixed if not _is_better(low, fixed[style], price(router.cost_weight))]:
        warnings.append(
            f"With one attempt, the router does no better than always using {' or '.join(matched)}, "
            "counting accuracy and cost."
        )
    styles = [figures(style, played) for style, played in fixed.items()]
    return StyleReport(
        policies=[figures("router@low", low), figures("router@high", high), *styles],
        best_fixed_style=most_accurate(styles)["policy"] if styles else None,
        warnings=warnings,
    )


def _is_better(ours: Sequence[Played], theirs: Sequence[Played], token_price: float) -> bool:
    """Whether utility is higher by more than its standard error."""
    pairs = zip(ours, theirs, strict=True)
    gains = np.array([a.correct - b.correct - token_price * (a.cost - b.cost) for a, b in pairs])
    return bool(gains.mean() > standard_error(gains))


def _data_warnings(router: StyleRouterFile, cases: Sequence[Case]) -> list[str]:
    warnings = [
        f"Only {profile.questions} {kind} questions: collect {ENOUGH_QUESTIONS} or more "
        "before trusting the choices and the confidence."
        for kind, profile in router.kinds.items()
        if profile.questions < ENOUGH_QUESTIONS
    ]
    if len({case.row.model for case in cases if case.row.model}) > 1:
        warnings.append(f"The replies are from several models ({router.model}), and a router suits one.")
    if rare := sorted({style for case in cases for style in case.replies} - set(router.styles)):
        warnings.append(f"Too few questions have a reply in {', '.join(rare)}, so it is left out.")
    if unused := sum(not covers(router, case) for case in cases):
        warnings.append(
            f"{unused} of {len(cases)} questions are left out: their kind is rare, or they lack a style."
        )
    return warnings
