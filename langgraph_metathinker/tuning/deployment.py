"""What `tune` leaves for the app and for programs: the config, the routers, and the figures of `--json`."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import eq
from pathlib import Path
from statistics import fmean
from typing import Any

from langgraph_metathinker.answers import same_answer
from langgraph_metathinker.chat_format import message_from_json
from langgraph_metathinker.config import Config, Feature, write_config
from langgraph_metathinker.selection.routers.router import write_router
from langgraph_metathinker.tuning.collected import Response
from langgraph_metathinker.tuning.fitting.fitter import Played, Target
from langgraph_metathinker.tuning.policies import AUTO, NONE
from langgraph_metathinker.tuning.statistics import accuracy_summary, best_mix, paired_difference
from langgraph_metathinker.tuning.tuner import Study, Tuner
from langgraph_metathinker.tuning.verdicts import Assessment
from langgraph_metathinker.vocabulary import digest

CONFIG, ROUTER = "metathinker.toml", "router.json"

Outcomes = Sequence[tuple[Study, Assessment]]


def write_deployment(
    folder: Path, tuner: Tuner, outcomes: Outcomes, given: Config | None, styles_file: Path | None
) -> None:
    """Write the config and its routers. `given` is the config that the run started from."""
    features = {}
    for study, found in outcomes:
        features[study.name] = feature = _feature(study, found)
        if found.verdict != "keep" and not found.fit.fixed:
            name = ROUTER if len(outcomes) == 1 else _router_name(study.name)
            write_router(found.fit.router, folder / name)
            features[study.name] = feature.model_copy(update={"router": Path(name)})
    _write_one_router(folder / ROUTER, tuner, outcomes)

    conditions = tuner.conditions
    baseline, judge = conditions.baseline_name, conditions.judge_name
    # Only what is used is listed, since the app needs a key for each, and may fall back on any of them.
    used = {name for feature in features.values() for name in feature.candidates}
    names = [name for name in conditions.by_name if name in {*used, judge} and name != baseline]
    config = Config(
        baseline=baseline,
        candidates=[replace(conditions.by_name[name], style=None) for name in [*names, baseline]],
        judge=None if judge == baseline else judge,
        styles=styles_file and Path(os.path.relpath(styles_file, folder)),
        checkers=given.checkers if given else (),
        audit=given.audit if given else None,
        features=features,
    )
    write_config(config, folder / CONFIG)


def _feature(study: Study, found: Assessment) -> Feature:
    is_kept = found.verdict == "keep"
    arm = study.arms.get(found.fit.baseline if is_kept else found.fit.fixed or "")
    # An agent's reply is a whole task, and the request log prices each call.
    replies = [each.row.responses[found.fit.baseline] for each in found.fit.alone[found.fit.baseline]]
    written, calls = sum(each.output_tokens for each in replies), sum(each.calls for each in replies)
    return Feature(
        policy=f"Keep {found.baseline_name}." if is_kept else found.fit.words,
        verdict=found.verdict,
        rollout=found.rollout,
        candidates=tuple(found.candidates),
        style=(arm.style or AUTO) if arm and arm.style != NONE else None,
        confidence=bool(arm and arm.confidence),
        max_loss=found.max_loss,
        n=found.n,
        accuracy=round(found.accuracy, 4),
        cost=_dollars(found, found.cost),
        baseline_accuracy=round(found.baseline_accuracy, 4),
        baseline_cost=_dollars(found, found.baseline_cost),
        loss_bound=None if is_kept else round(found.loss_bound, 2),
        self_agreement=found.self_agreement and round(found.self_agreement, 4),
        agreement=None if is_kept or found.is_agreement else round(_agreement(found), 4),
        baseline_output_tokens=round(written / max(calls, 1), 1),
        signature=study.sample.signature,
    )


def _dollars(found: Assessment, cost: float) -> float | None:
    return float(f"{cost:.4g}") if found.fit.unit == "dollars" else None


def _agreement(found: Assessment) -> float:
    """What an audit will find if all is well. It sees one step of an agent, which may take its own path."""

    def agrees(played: Played) -> float:
        replies = played.row.responses
        ours, theirs = replies.get(played.winner or ""), replies[found.fit.baseline]
        if ours is None or ours.answer is None or theirs.answer is None:
            return False
        if steps := _steps(ours):
            return sum(map(eq, steps, _steps(theirs))) / len(steps)
        return (ours.correct and theirs.correct) or same_answer(ours.answer, theirs.answer)

    return fmean(map(agrees, found.fit.held_out))


def _steps(run: Response) -> list[Any]:
    """Each reply of an agent's model: its calls, or else its text."""
    replies = [message_from_json(each) for each in run.transcript if each["role"] == "assistant"]
    return [
        [(call["name"], call["args"]) for call in getattr(reply, "tool_calls", ())] or reply.text
        for reply in replies
    ]


def _router_name(feature: str) -> str:
    """A feature's name comes from the log, so it may hold anything."""
    safe = re.sub(r"[^a-z0-9]+", "-", feature.lower()).strip("-")[:40]
    return f"router-{safe}.json" if safe == feature else f"router-{safe}-{digest(feature)[:6]}.json"


def _write_one_router(path: Path, tuner: Tuner, outcomes: Outcomes) -> None:
    """`Router(...)` knows no features, so of several it gets only an arm that suits them all."""
    study, found = outcomes[0]
    chosen = {each.fit.baseline if each.verdict == "keep" else each.fit.fixed for _, each in outcomes}
    if found.verdict != "keep" and (len(outcomes) == 1 or (len(chosen) == 1 and None not in chosen)):
        write_router(found.fit.router, path)
        return
    baseline = found.fit.baseline
    rows = [
        replace(each.row, responses={baseline: each.row.responses[baseline]})
        for each in found.fit.alone[baseline]
    ]
    router = replace(tuner, target=Target()).fit(rows, study).router
    others = tuple(name for name in tuner.conditions.names if name != baseline)
    write_router(router.model_copy(update={"unmeasured": others}), path)


def pooled_figures(features: Sequence[Assessment]) -> dict[str, Any]:
    """The policies together, beside each arm alone and the best mix of arms, over all features' rows."""
    router = _figures("router", [(found.n, found.accuracy, found.cost) for found in features])
    shared = [arm for arm in features[0].arms if all(arm in found.arms for found in features)]
    singles = {
        arm: _figures(
            arm, [(each.n, each.accuracy, each.cost) for each in (found.arms[arm] for found in features)]
        )
        for arm in shared
    }
    rivals = {arm: each for arm, each in singles.items() if all(arm in found.rivals for found in features)}
    best = max(rivals.values(), key=lambda each: (each["accuracy"], -each["cost"]))
    shares = best_mix({arm: (each["cost"], each["accuracy"]) for arm, each in rivals.items()}, router["cost"])
    mixed = [
        (share * router["n"], rivals[arm]["accuracy"], rivals[arm]["cost"]) for arm, share in shares.items()
    ]
    return {
        "router": router,
        "best": best,
        "candidates": list(singles.values()),
        "mix": _figures(" + ".join(shares), mixed),
        "unit": features[0].fit.unit,
        "difference": _difference(features, best["policy"], router["accuracy"] - best["accuracy"]),
    }


def _figures(name: str, parts: Sequence[tuple[float, float, float]]) -> dict[str, Any]:
    counts, accuracies, costs = zip(*parts, strict=True)
    scores = [fmean(accuracies, counts)] * round(sum(counts))
    return {"policy": name, **accuracy_summary(scores), "cost": fmean(costs, counts)}


def _difference(features: Sequence[Assessment], arm: str, gain: float) -> Mapping[str, Any]:
    """The interval's width is from the rows on which both have a score of their own."""
    pairs = [
        (each.score, theirs.score)
        for found in features
        for each in (found.fit.alone[found.fit.baseline] if found.verdict == "keep" else found.fit.held_out)
        if each.score is not None and (theirs := each.row.responses.get(arm)) and theirs.score is not None
    ]
    value, low, high = paired_difference(*zip(*pairs, strict=True)) if pairs else (0, -1, 1)
    low, high = max(gain + low - value, -1), min(gain + high - value, 1)
    return {"accuracy": gain, "low": low, "high": high, "noise": low <= 0 <= high}
