"""Fit a router."""

from collections.abc import Sequence
from statistics import fmean

from langgraph_metathinker.routing.signals import Sign
from langgraph_metathinker.routing.style_router import Method, Profile, RouterFile, StyleProfile
from langgraph_metathinker.selection.table import DEFAULT_COST_WEIGHT
from langgraph_metathinker.training.cases import Case, by_kind
from langgraph_metathinker.training.forecasts import fit_accuracies, fit_costs, fit_softmax
from langgraph_metathinker.training.reliability import SIGNS, fit_confidence, fit_signs
from langgraph_metathinker.training.steps import fit_steps


def fit_router(
    cases: Sequence[Case],
    encoder: str,
    method: Method = "utility",
    cost_weight: float = DEFAULT_COST_WEIGHT,
    signs: Sequence[Sign] = SIGNS,
) -> RouterFile:
    """`encoder` names the one that embedded the cases."""
    kinds = {kind: _fit_profile(whole, styles, signs) for kind, (styles, whole) in by_kind(cases).items()}
    styles = tuple(dict.fromkeys(style for profile in kinds.values() for style in profile.styles))
    return RouterFile(
        version=1,
        method=method,
        encoder=encoder,
        dimensions=len(cases[0].embedding),
        model=", ".join(sorted({case.row.model for case in cases if case.row.model})) or None,
        styles=styles,
        cost_weight=cost_weight,
        kinds=kinds,
        softmax=fit_softmax([case for case in cases if case.row.label() in styles])
        if method == "softmax"
        else {},
    )


def _fit_profile(cases: Sequence[Case], styles: Sequence[str], signs: Sequence[Sign]) -> Profile:
    """Each part is fitted on what the parts before it predict."""
    fitted = zip(
        styles,
        fit_accuracies(cases, styles),
        fit_costs(cases, styles),
        fit_signs(cases, styles, signs),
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
    bias, weights = fit_confidence(cases, profile)
    return fit_steps(cases, profile.model_copy(update={"confidence_bias": bias, "confidence": weights}))
