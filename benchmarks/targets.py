"""Replay the recorded questions through the real graph and check the targets: `python -m benchmarks.targets`.

Routers are cross-validated: each question is played by one that was fitted without it.
The exit status is 1 if a target is missed. `metathinker report` draws the run files.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks.recorded import RECORDED, accuracy, gain, print_heading, print_row, read_styles
from langgraph_metathinker.selection.routers.encoder import DEFAULT_ENCODER, load_encoder
from langgraph_metathinker.selection.routers.router import Router, write_router
from langgraph_metathinker.selection.routers.style_router import Method
from langgraph_metathinker.tuning.collected import Collected, recorded_styles
from langgraph_metathinker.tuning.fitting.cases import make_cases
from langgraph_metathinker.tuning.fitting.style_router import fit_style_router
from langgraph_metathinker.tuning.fitting.validation import FOLDS, folds
from langgraph_metathinker.tuning.journal import Journal
from langgraph_metathinker.tuning.policies import PolicySpec
from langgraph_metathinker.tuning.replay import Player, baseline, replay
from langgraph_metathinker.tuning.results import BASELINE, ORACLE, Result
from langgraph_metathinker.tuning.summary import Summary, summarize
from langgraph_metathinker.vocabulary import Effort

Run = dict[str, list[Result]]
Variant = tuple[str, Effort, float | None]

DEFAULTS: list[Variant] = [("router@low", "low", None), ("router@high", "high", None)]
THRIFTY: list[Variant] = [(f"router@high, weight {weight}", "high", weight) for weight in (2, 4, 8)]
SOFTMAX: list[Variant] = [("softmax@low", "low", None)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=RECORDED)
    parser.add_argument("--out", type=Path, default=Path("build/targets"), help="a folder for the run files")
    arguments = parser.parse_args()
    rows, development = read_styles(arguments.data)
    print(f"Replaying {len(rows):,} questions under each policy takes some minutes.", file=sys.stderr)
    encoder = load_encoder(DEFAULT_ENCODER)
    encoder.embed = cache(encoder.embed)  # type: ignore[method-assign]  # every policy embeds the same texts

    run = {**_unlearned(rows), **_learned(rows, DEFAULTS + THRIFTY), **_learned(rows, SOFTMAX, "softmax")}
    swapped_rows = [_swapped(row) for row in rows]
    swapped = {**_fixed(swapped_rows), **_learned(swapped_rows, DEFAULTS)}
    _write(run, arguments.out / "recorded.jsonl")
    _write(swapped, arguments.out / "swapped.jsonl")

    _print_policies(f"Replayed, routers {FOLDS}-fold cross-validated", run)
    for dataset in dict.fromkeys(row.dataset for row in rows):
        _print_policies(dataset, _only(run, {row.question.id for row in rows if row.dataset == dataset}))
    styles, everything = recorded_styles(rows), {row.question.id for row in rows}
    met = []
    for title, ids in (
        ("All questions", everything),
        ("Outside the development split", everything - development),
    ):
        print_heading(f"{title}, n = {len(ids):,}", "Target", "Measured", "Met")
        for target, measured, is_met in _targets(_only(run, ids), _only(swapped, ids), styles):
            print_row(target, measured, "yes" if is_met else "NO")
            met.append(is_met)
    raise SystemExit(0 if all(met) else 1)


def _fixed(rows: Sequence[Collected]) -> Run:
    return {
        style: replay(rows, PolicySpec(style, effort="low", style=style)) for style in recorded_styles(rows)
    }


def _unlearned(rows: Sequence[Collected]) -> Run:
    oracle = Player(PolicySpec(ORACLE, effort="low"), recorded_styles(rows))
    return {
        BASELINE: [baseline(row) for row in rows],
        **_fixed(rows),
        ORACLE: [oracle.play(row, row.label()) for row in rows],
        "auto": replay(rows, PolicySpec("auto")),
        "auto@high": replay(rows, PolicySpec("auto@high", effort="high")),
    }


def _learned(rows: Sequence[Collected], variants: Sequence[Variant], method: Method = "utility") -> Run:
    run: Run = {name: [] for name, _, _ in variants}
    with TemporaryDirectory() as folder:
        path = Path(folder) / "router.json"
        for train, test in folds(
            make_cases(rows, lambda problem: load_encoder(DEFAULT_ENCODER).embed(problem.text))
        ):
            write_router(fit_style_router(train, DEFAULT_ENCODER, method), path)
            for name, effort, weight in variants:
                run[name] += replay(
                    [case.row for case in test], PolicySpec(name, Router(path, weight), effort)
                )
    place = {row.question.id: index for index, row in enumerate(rows)}
    return {name: sorted(results, key=lambda each: place[each["id"]]) for name, results in run.items()}


def _swapped(row: Collected) -> Collected:
    """A model on which `cod` is the better short style. A router must learn that; a table cannot."""
    return replace(row, responses={**row.responses, "cod": row.responses["sot"], "sot": row.responses["cod"]})


def _targets(run: Run, swapped: Run, styles: Sequence[str]) -> Iterator[tuple[str, str, bool]]:
    def ahead(of: Run, policy: str, other: str, floor: float, note: str = "") -> tuple[str, str, bool]:
        ours, theirs = _correct(of[policy]), _correct(of[other])
        points = 100 * (fmean(ours) - fmean(theirs))
        return (
            f"`{policy}`{note}: at least {floor:+} points on `{other}`",
            gain(ours, theirs),
            points >= floor,
        )

    def within(share: float, target: str, ceiling: float) -> tuple[str, str, bool]:
        return target.format(f"at most {ceiling:.0%}"), f"{share:.1%}", share <= ceiling

    auto = _summary(run["auto"])
    yield ahead(run, "auto", "cot", -0.5)
    yield ahead(run, "auto", "sot", -1.5)
    share = auto["priced_tokens"] / _summary(run[BASELINE])["priced_tokens"]
    yield within(share, "`auto`: {} of the baseline's priced tokens", 0.5)
    share = auto["output_tokens"] / _summary(run["sot"])["output_tokens"]
    yield within(share, "`auto`: {} of `sot`'s output tokens", 0.85)
    share = fmean(
        each["reasoning"]["usage"]["calls"] > len(each["reasoning"]["attempts"]) for each in run["auto"]
    )
    yield within(share, "`auto`: a selector call on {} of questions", 0.1)
    for of, note in ((run, ""), (swapped, ", swapped")):
        best = max(styles, key=lambda style: sum(_correct(of[style])))
        for policy, floor, ceiling in (("router@low", -1.5, 0.3), ("router@high", 2, 1.1)):
            summary = _summary(of[policy])
            yield ahead(of, policy, best, floor, note)
            share = summary["output_tokens"] / _summary(of["cot"])["output_tokens"]
            yield within(share, f"`{policy}`{note}: {{}} of `cot`'s output tokens", ceiling)
            error = summary["calibration_error"]
            assert error is not None
            yield f"`{policy}`{note}: calibration error at most 0.05", f"{error:.3f}", error <= 0.05


def _print_policies(title: str, run: Run) -> None:
    columns = ("Accuracy % (95%)", "Against `cot`", "Output tokens", "Priced tokens", "Calls")
    print_heading(f"{title}, n = {len(run['cot']):,}", "Policy", *columns)
    for name, results in run.items():
        summary, correct = _summary(results), _correct(results)
        print_row(
            f"`{name}`",
            accuracy(correct),
            "" if name in ("cot", BASELINE) else gain(correct, _correct(run["cot"])),
            f"{summary['output_tokens']:.0f}",
            f"{summary['priced_tokens']:.0f}",
            f"{summary['calls']:.2f}",
        )


def _write(run: Run, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    policies = {name: results[0]["effort"] for name, results in run.items()}
    settings = {"model": None, "replay": True, "folds": FOLDS, "policies": policies}
    # This keeps the two runs apart if they are reported together.
    datasets = {result["dataset"]: path.stem for result in run["cot"]}
    journal = Journal(path, "run", {**settings, "datasets": datasets, "routers": {}})
    for row in (journal.stamp, *(result for results in run.values() for result in results)):
        journal.append(row)


def _only(run: Run, ids: set[str]) -> Run:
    return {name: [each for each in results if each["id"] in ids] for name, results in run.items()}


def _correct(results: Sequence[Result]) -> list[bool]:
    return [each["correct"] for each in results]


def _summary(results: Sequence[Result]) -> Summary:
    return summarize(results, pooled=True)[0]


if __name__ == "__main__":
    main()
