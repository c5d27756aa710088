"""Replay the recorded questions through the real graph and check the targets: `python -m benchmarks.targets`.

Routers are cross-validated: each question is played by one that was fitted without it.
The exit status is 1 if a target is missed.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks.recorded import RECORDED, accuracy, gain, print_heading, print_row, read_styles
from langgraph_metathinker.selection.routers.router import Router, write_router
from langgraph_metathinker.tuning.collected import Collected, recorded_styles
from langgraph_metathinker.tuning.fitting.cases import make_cases
from langgraph_metathinker.tuning.fitting.choice import Method
from langgraph_metathinker.tuning.fitting.fitter import Target, fit
from langgraph_metathinker.tuning.fitting.validation import FOLDS, folds
from langgraph_metathinker.tuning.policies import Conditions, PolicySpec
from langgraph_metathinker.tuning.replay import players, replay
from langgraph_metathinker.tuning.runs import BASELINE, Result
from langgraph_metathinker.tuning.summary import Summary, summarize
from langgraph_metathinker.vocabulary import Effort

Run = dict[str, list[Result]]
Variant = tuple[str, Effort, float | None]

UTILITY: list[Variant] = [
    ("router@low", "low", None),
    ("router@high", "high", None),
    ("router@high, cost weight 8", "high", 8),
]
SOFTMAX: list[Variant] = [("softmax@low", "low", None)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=RECORDED)
    rows, development = read_styles(parser.parse_args().data)
    styles = recorded_styles(rows)
    policies = [PolicySpec(style, effort="low", style=style) for style in styles]
    policies += [PolicySpec("auto"), PolicySpec("auto@high", effort="high")]
    run = {name: list(map(each.play, rows)) for name, each in players(rows, policies, Conditions()).items()}
    run |= _learned(rows, UTILITY, "utility") | _learned(rows, SOFTMAX, "softmax")

    met = []
    unseen = _only(run, {row.question.id for row in rows} - development)
    for title, part in {"All questions": run, "Outside the development split": unseen}.items():
        _print_policies(f"{title}, routers {FOLDS}-fold cross-validated", part)
        print_heading(title, "Target", "Measured", "Met")
        for target, measured, is_met in _targets(part, styles):
            print_row(target, measured, "yes" if is_met else "NO")
            met.append(is_met)
    raise SystemExit(0 if all(met) else 1)


def _learned(rows: Sequence[Collected], variants: Sequence[Variant], method: Method) -> Run:
    run: Run = {name: [] for name, _, _ in variants}
    with TemporaryDirectory() as folder:
        path = Path(folder) / "router.json"
        for train, test in folds(make_cases(rows)):
            write_router(fit([case.row for case in train], Target(), by_effort=method).router, path)
            for name, effort, weight in variants:
                policy = PolicySpec(name, Router(path, weight), effort)
                run[name] += replay([case.row for case in test], policy)
    place = {row.question.id: index for index, row in enumerate(rows)}
    return {name: sorted(results, key=lambda each: place[each["id"]]) for name, results in run.items()}


def _targets(run: Run, styles: Sequence[str]) -> Iterator[tuple[str, str, bool]]:
    def ahead(policy: str, other: str, floor: float) -> tuple[str, str, bool]:
        ours, theirs = _correct(run[policy]), _correct(run[other])
        is_met = 100 * (fmean(ours) - fmean(theirs)) >= floor
        return f"`{policy}`: at least {floor:+} points on `{other}`", gain(ours, theirs), is_met

    def within(policy: str, other: str, figure: str, ceiling: float) -> tuple[str, str, bool]:
        share = _summary(run[policy])[figure] / _summary(run[other])[figure]
        return (
            f"`{policy}`: at most {ceiling:.0%} of the {figure} of `{other}`",
            f"{share:.1%}",
            share <= ceiling,
        )

    yield ahead("auto", "cot", -0.5)
    yield ahead("auto", "sot", -1.5)
    yield within("auto", BASELINE, "priced_tokens", 0.5)
    best = max(styles, key=lambda style: sum(_correct(run[style])))
    for policy, floor, ceiling in (("router@low", -1.5, 0.3), ("router@high", 2, 1.1)):
        yield ahead(policy, best, floor)
        yield within(policy, "cot", "output_tokens", ceiling)
        error = _summary(run[policy])["calibration_error"]
        yield f"`{policy}`: calibration error at most 0.05", f"{error:.3f}", error <= 0.05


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


def _only(run: Run, ids: set[str]) -> Run:
    return {name: [each for each in results if each["id"] in ids] for name, results in run.items()}


def _correct(results: Sequence[Result]) -> list[bool]:
    return [each["correct"] for each in results]


def _summary(results: Sequence[Result]) -> Summary:
    return summarize(results, pooled=True)[0]


if __name__ == "__main__":
    main()
