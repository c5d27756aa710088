"""What `metathinker fit` prints: the held-out results, beside each arm and the best fixed mix."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from langgraph_metathinker.tuning.fitting.fitter import Fit, Played, Target, written_cost
from langgraph_metathinker.tuning.loss import Loss, Pair, pair, second_scores
from langgraph_metathinker.tuning.statistics import (
    Estimate,
    accuracy_summary,
    best_mix,
    expected_calibration_error,
    paired_difference,
)

ENOUGH_QUESTIONS = 100
_COST_TOLERANCE = 0.1
_MEANS = ("accuracy", "cost", "output_tokens", "priced_tokens")


def prediction(fit: Fit, target: Target) -> dict[str, Any]:
    """The figures as JSON. Rates run from 0 to 1, and costs are means for a question."""
    singles = {arm: _figures(arm, played, fit) for arm, played in fit.alone.items()}
    rivals = {arm: each for arm, each in singles.items() if arm in fit.router.arms}
    name, low = "router@high" if fit.router.by_effort else "router", fit.held_out_at("low")
    printed = {
        "unit": fit.unit,
        "best_fixed_style": max(rivals, key=lambda arm: (rivals[arm]["accuracy"], -rivals[arm]["cost"])),
        "summary": fit.words,
    }
    if not fit.held_out:
        warning = "No question has every reply that the router needs, so it is untested."
        return printed | {"policies": list(singles.values()), "warnings": [*fit.warnings, warning]}

    router = _figures(name, fit.held_out, fit)
    shares = best_mix({arm: (each["cost"], each["accuracy"]) for arm, each in rivals.items()}, router["cost"])
    mix = {key: sum(share * singles[arm][key] for arm, share in shares.items()) for key in _MEANS}
    mix |= accuracy_summary([mix["accuracy"]] * min(singles[arm]["n"] for arm in shares))
    over_baseline, over_mix = _gain(fit, {fit.baseline: 1}), _gain(fit, shares)

    price = singles[fit.baseline]["cost"]
    share = f", at {router['cost'] / price:.0%} of its cost" if price else ""
    conclusion = f"Against always using {fit.baseline}, the router {_in_words(over_baseline)}{share}."
    if list(shares) != [fit.baseline]:
        parts = " and ".join(f"{part:.0%} {arm}" for arm, part in shares.items())
        conclusion += f" Against the best fixed mix at its cost ({parts}), it {_in_words(over_mix)}."
    return printed | {
        "policies": [
            router,
            *([_figures("router@low", low, fit)] if low else []),
            {"policy": "best fixed mix", **mix, "attempts": 1, "calibration_error": None},
            *singles.values(),
        ],
        "mix": shares,
        "gain_over_best": over_baseline._asdict(),
        "gain_over_mix": over_mix._asdict(),
        "conclusion": conclusion,
        "warnings": _warnings(fit, target, router["cost"], -100 * over_baseline.value),
    }


def _figures(name: str, played: Sequence[Played], fit: Fit) -> dict[str, Any]:
    scores = [each.score for each in played if each.score is not None]
    if any(each.row.reference == fit.baseline for each in played) and (pairs := _pairs(played, fit)):
        # Agreement is measured down from how often the baseline agrees with itself.
        ceiling = fmean(second_scores((each.row for each in played), fit.baseline) or [1])
        own = [
            ceiling if each.row.reference else pairs[id(each.row)].baseline
            for each in played
            if id(each.row) in pairs
        ]
        scores = [min(1, max(0, fmean(own) - Loss(list(pairs.values())).value))] * len(pairs)
    rated = [each for each in played if each.confidence is not None and each.score is not None]
    said, right = [each.confidence or 0 for each in rated], [(each.score or 0) >= 0.5 for each in rated]
    return {
        "policy": name,
        **accuracy_summary(scores or [1]),
        **{key: fmean(getattr(each, key) for each in played) for key in _MEANS[1:]},
        "attempts": fmean(len(each.tried) for each in played),
        "calibration_error": expected_calibration_error(said, right) if rated else None,
    }


def _pairs(played: Sequence[Played], fit: Fit) -> dict[int, Pair]:
    keys = {id(each.row): each.tried[0] for each in fit.alone[fit.baseline]}
    both = (each for each in played if id(each.row) in keys)
    return {id(each.row): pair(each.row, keys[id(each.row)], each.winner, each.score) for each in both}


def _gain(fit: Fit, shares: Mapping[str, float]) -> Estimate:
    """The router's gain over a mix of arms, on the rows that have them all."""
    ours, theirs = _pairs(fit.held_out, fit), {arm: _pairs(fit.alone[arm], fit) for arm in shares}
    if not (rows := [row for row in ours if all(row in each for each in theirs.values())]):
        return Estimate(0, -1, 1)
    mixed = [sum(share * theirs[arm][row].score for arm, share in shares.items()) for row in rows]
    raw = paired_difference([ours[row].score for row in rows], mixed)
    # The two differ where the baseline is excused for disagreeing with itself.
    losses = (share * Loss([theirs[arm][row] for row in rows]).value for arm, share in shares.items())
    shift = sum(losses) - Loss([ours[row] for row in rows]).value - raw.value
    return Estimate(*(each + shift for each in raw))


def _warnings(fit: Fit, target: Target, cost: float, loss: float) -> list[str]:
    questions, tested = sum(fit.router.kinds.values()), len(fit.held_out)
    is_dear = target.max_cost is not None and cost > (1 + _COST_TOLERANCE) * target.max_cost
    is_poor = target.max_loss is not None and loss > target.max_loss + 1e-6 and not fit.router.by_effort
    found = {
        f"Only {questions} questions: collect {ENOUGH_QUESTIONS} or more before trusting the choices and "
        "the confidence.": questions < ENOUGH_QUESTIONS,
        **dict.fromkeys(fit.warnings, True),
        f"Routing gains nothing here: it does no better than always using {fit.fixed}, the best single "
        "choice for this target. So the router uses that.": fit.fixed,
        f"The prediction rests on the {tested:,} questions that have every reply it needs.": tested
        < questions,
        f"On held-out questions the router cost {written_cost(cost, fit.unit)} a question, which is over "
        "the target.": is_dear,
        f"On held-out questions the router lost {loss:.1f} points, which is over the target.": is_poor,
    }
    return [warning for warning, applies in found.items() if applies]


def _in_words(gain: Estimate) -> str:
    points, low, high = (100 * each for each in gain)
    change = f"{'gains' if points > 0 else 'loses'} {abs(points):.1f} points"
    noise = ", within noise" if low <= 0 <= high else ""
    return f"{'is as accurate' if abs(points) < 0.05 else change} ({low:+.1f} to {high:+.1f}{noise})"
