"""The recorded replies that the selection benchmarks replay, and how their figures are printed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from langgraph_metathinker.tuning.collected import Collected, read_collected
from langgraph_metathinker.tuning.statistics import paired_difference, proportion

RECORDED = Path(__file__).parents[2] / "shared" / "data" / "recorded"
DATASETS = ("gsm8k", "commonsenseqa")
# The signs and the router's settings were chosen on the first 300 rows of each file.
DEVELOPMENT_ROWS = 300


def read_styles(folder: Path) -> tuple[list[Collected], set[str]]:
    """Every row, and the ids of those in the development split."""
    files = {name: folder / f"styles-{name}.jsonl" for name in DATASETS}
    if missing := [str(file) for file in files.values() if not file.is_file()]:
        raise SystemExit(f"Missing: {', '.join(missing)}. Name the folder of recorded replies with --data.")
    sets = [[replace(row, dataset=name) for row in read_collected(file)] for name, file in files.items()]
    development = {row.question.id for rows in sets for row in rows[:DEVELOPMENT_ROWS]}
    return [row for rows in sets for row in rows], development


def accuracy(outcomes: Sequence[bool]) -> str:
    return "{:.1f} ({:.1f} to {:.1f})".format(*(100 * each for each in proportion(outcomes)))


def gain(ours: Sequence[bool], theirs: Sequence[bool]) -> str:
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * each for each in paired_difference(ours, theirs)))


def print_heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print("|" + "---|" * len(columns))


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
