"""Ladders and routers on recorded replies, through the real graph: `python -m benchmarks.ladders`.

Each file is shuffled and halved. The method was developed on the first half, routers are fitted on it, and
every figure is from the second. Name parts to run only those.
"""

import argparse
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks.recorded import RECORDED, accuracy, gain, print_heading, print_row
from langgraph_metathinker.budget import priced_tokens
from langgraph_metathinker.selection.routers.cascade import RouterFile
from langgraph_metathinker.selection.routers.router import write_router
from langgraph_metathinker.tuning.collected import Collected, read_collected
from langgraph_metathinker.tuning.fitting.fitter import Target, fit
from langgraph_metathinker.tuning.policies import PolicySpec
from langgraph_metathinker.tuning.replay import replay
from langgraph_metathinker.tuning.report.plots import Point, cost_plot, save
from langgraph_metathinker.tuning.statistics import best_mix, expected_calibration_error

PLOT = Path(__file__).with_name("six-models.png")
BEST = "gpt-4.1"
TWO = ("gpt-4.1-mini", BEST)
FOUR = ("gemini-2.0-flash", "deepseek-chat", *TWO)
SIX = ("gpt-4.1-nano", *FOUR, "claude-3.7-sonnet")
PRO = "gemini-3.1-pro-preview"
FIVE = ("gpt-5-mini", "gemini-3-flash-preview", "claude-opus-4.6-thinking", "gpt-5.2-high", PRO)
LEVELS = ("o3-mini-low", "o3-mini-medium", "o3-mini-high")
COLUMNS = ("Policy", "Accuracy %", "Cost", "Against the reference", "Against the mix", "Calibration error")


@dataclass(frozen=True)
class Outcome:
    """A policy's score on each question, and its mean cost."""

    scores: Sequence[float]
    cost: float
    calibration_error: float | None = None


def halves(path: Path, keys: Sequence[str], seed: int = 0) -> tuple[list[Collected], list[Collected]]:
    rows = [replace(row, responses={key: row.responses[key] for key in keys}) for row in _read(path)]
    random.Random(seed).shuffle(rows)
    return rows[: len(rows) // 2], rows[len(rows) // 2 :]


def alone(rows: Sequence[Collected], key: str) -> Outcome:
    replies = [row.responses[key] for row in rows]
    return Outcome([each.correct for each in replies], fmean(_cost(each.usage) for each in replies))


def played(rows: Sequence[Collected], router: RouterFile | None = None, effort: str = "medium") -> Outcome:
    with TemporaryDirectory() as folder:
        if router:
            write_router(router, path := Path(folder) / "router.json")
        results = replay(rows, PolicySpec("policy", path if router else None, effort))
    rated = [each for each in results if each["reasoning"]["confidence"] is not None]
    said, right = [each["reasoning"]["confidence"] for each in rated], [each["correct"] for each in rated]
    return Outcome(
        [each["correct"] for each in results],
        fmean(_cost(each["reasoning"]["usage"]) for each in results),
        expected_calibration_error(said, right) if rated else None,
    )


def mixed(singles: dict[str, Outcome], cost: float) -> list[float]:
    """The expected scores of the random mix that does best on these rows at this cost."""
    shares = best_mix({key: (each.cost, fmean(each.scores)) for key, each in singles.items()}, cost)
    parts = [[share * score for score in singles[key].scores] for key, share in shares.items()]
    return [sum(scores) for scores in zip(*parts, strict=True)]


def compare(
    path: Path, keys: Sequence[str], reference: str, shares: Sequence[float], mix_of: Sequence[str] = ()
) -> dict[str, Outcome]:
    """Print each candidate alone, and a router for each share of the reference's cost."""
    train, test = halves(path, keys)
    singles, routers = {key: alone(test, key) for key in keys}, {}
    mix = {key: singles[key] for key in mix_of or keys}
    print_heading(f"{path.name}, n = {len(test):,}, against {reference}", *COLUMNS)
    for key, outcome in singles.items():
        _print(key, outcome, singles[reference])
    for share in shares:
        fitted = fit(train, Target(max_cost=share * alone(train, reference).cost))
        outcome = routers[f"Router for {share:g}"] = played(test, fitted.router)
        _print(f"Router for {share:g}", outcome, singles[reference], mix)
        print(f"  {outcome.cost / (share * alone(train, reference).cost):.2f} of --max-cost. {fitted.words}")
    return singles | routers


def models(folder: Path) -> None:
    outcomes = compare(folder / "models-mmlupro.jsonl", SIX, BEST, (0.25, 0.3, 0.6))
    points = [
        Point(name, 1000 * each.cost, fmean(each.scores), highlight=name not in SIX)
        for name, each in outcomes.items()
        if name != "Router for 0.25"
    ]
    title = f"MMLU-Pro, {len(outcomes[BEST].scores):,} held-out questions, recorded replies"
    points = [replace(each, label=each.label.replace("for", "at")) for each in points]
    save(cost_plot(points, x_label="Cost of 1,000 questions", title=title, dollars=True, wide=True), PLOT)
    compare(folder / "models-mmlupro.jsonl", TWO, BEST, (0.6,))


def simpleqa(folder: Path) -> None:
    train, test = halves(folder / "models-simpleqa.jsonl", FIVE)
    singles, fitted = {key: alone(test, key) for key in FIVE}, fit(train, Target(max_loss=1), baseline=PRO)
    print_heading(f"SimpleQA, n = {len(test):,}, against {PRO}", *COLUMNS)
    for key, outcome in singles.items():
        _print(key, outcome, singles[PRO])
    _print("Router for a loss of 1", played(test, fitted.router), singles[PRO], singles)
    print(f"  {fitted.words}")


def splits(folder: Path) -> None:
    """SimpleQA's router again on other halvings, to show how much one of them is luck."""
    print_heading(f"SimpleQA, other halves, against {PRO}", *COLUMNS)
    for seed in (1, 2, 3):
        train, test = halves(folder / "models-simpleqa.jsonl", FIVE, seed)
        router = fit(train, Target(max_loss=1), baseline=PRO).router
        _print(str(router.cascade.caps), played(test, router), alone(test, PRO))


def unfitted(folder: Path) -> None:
    """Every pair of the six models with the cheaper first, and each Qwen3 with thinking off and then on."""
    print_heading("Ladders with no router, at medium effort, against the last candidate alone", *COLUMNS)
    thinkers = [(f"qwen3-{size}-off", f"qwen3-{size}-think") for size in ("4b", "14b", "30b-a3b")]
    for name, ladders in {"models": [*combinations(SIX, 2), FOUR], "thinking": thinkers}.items():
        for keys in ladders:
            _, test = halves(folder / f"{name}-mmlupro.jsonl", keys)
            singles = {key: alone(test, key) for key in keys}
            _print(" → ".join(keys), played(test), singles[keys[-1]], singles)


def thinking(folder: Path) -> None:
    for size, share in (("4b", 0.6), ("14b", 0.8)):
        keys = f"qwen3-{size}-off", f"qwen3-{size}-think"
        compare(folder / "thinking-mmlupro.jsonl", keys, keys[1], (share,))


def chemiq(folder: Path) -> None:
    compare(folder / "thinking-chemiq.jsonl", LEVELS, LEVELS[-1], (0.5, 0.65, 0.8), mix_of=LEVELS[1:])


@cache
def _read(path: Path) -> list[Collected]:
    return read_collected(path)


def _cost(usage: dict) -> float:
    tokens = priced_tokens(usage["input_tokens"], usage["output_tokens"])
    return tokens if usage["cost"] is None else usage["cost"]


def _print(name: str, outcome: Outcome, reference: Outcome, mix: dict[str, Outcome] | None = None) -> None:
    print_row(
        name,
        accuracy(outcome.scores),
        f"{outcome.cost / reference.cost:.2f}",
        "" if outcome is reference else gain(outcome.scores, reference.scores),
        gain(outcome.scores, mixed(mix, outcome.cost)) if mix else "",
        "" if outcome.calibration_error is None else f"{outcome.calibration_error:.3f}",
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (models, simpleqa, splits, thinking, chemiq, unfitted)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--data", type=Path, default=RECORDED)
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](arguments.data)
