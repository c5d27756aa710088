"""Measure the kind classifier: `python -m benchmarks.kinds [held-out | unseen-source | cross-validate]`.

Tune with `cross-validate` only: it reads nothing but the training examples.
"""

import argparse
import json
import math
import statistics
import timeit
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from langchain_core.messages import HumanMessage

from langgraph_metathinker.problem import read_problem
from langgraph_metathinker.selection.kinds import Guess, guess_kind
from langgraph_metathinker.selection.selectors import resolve_styles
from langgraph_metathinker.selection.view import TurnView, without_model
from scripts.kinds.corpus import (
    DATA,
    HERE,
    MODEL_LABELLED,
    RESERVED_ROWS,
    Example,
    read_model_labelled,
    read_public,
    training_examples,
)
from scripts.kinds.train import train

FOLDS = 5
EVERYDAY_CASES = Path(__file__).parents[1] / "tests" / "cases" / "everyday-requests.jsonl"
NUMBERS = ("12", "18", "24", "30")

Result = tuple[Example, Guess]


def held_out(data: Path) -> Iterator[Result]:
    """The shipped weights, on rows that neither training nor tuning reads."""
    sets = data / "benchmarks"
    commonsense = read_public(sets / "commonsenseqa-dev.jsonl", "commonsense")
    arithmetic = read_public(sets / "gsm8k-test.jsonl", "arithmetic")
    logic = read_public(sets / "logiqa-test.jsonl", "logic")
    examples = [
        *read_public(sets / "gsm8k-train.jsonl", "arithmetic")[:RESERVED_ROWS],
        *arithmetic,
        *(replace(row, source=f"{row.source}, with choices", choices=NUMBERS) for row in arithmetic),
        *read_public(sets / "commonsenseqa-train.jsonl", "commonsense")[:RESERVED_ROWS],
        *commonsense,
        *logic,
        *(replace(row, source=f"{row.source}, no choices", choices=()) for row in commonsense + logic),
        *read_public(sets / "aime-2024.jsonl", "math"),
        *read_public(sets / "aime-2025.jsonl", "math"),
        *read_public(data / "recorded" / "math-qwen-samples.jsonl", "math"),
        *read_model_labelled(HERE / "held_out.txt"),
    ]
    return ((example, guess_kind(example.question, example.choices)) for example in examples)


def unseen_source(data: Path) -> Iterator[Result]:
    """Each public set of prose questions, by a classifier trained without it."""
    examples = training_examples(data)
    for source in ("gsm8k-train", "commonsenseqa-train", "aime-1983-2023", "logiqa-dev"):
        yield from _train_and_test(examples, {example for example in examples if example.source == source})


def cross_validate(data: Path) -> Iterator[Result]:
    examples = training_examples(data)
    for fold in range(FOLDS):
        yield from _train_and_test(examples, set(examples[fold::FOLDS]))


def _train_and_test(examples: list[Example], test: set[Example]) -> Iterator[Result]:
    classifier = train([example for example in examples if example not in test])
    return ((row, classifier.guess(row.question, row.choices)) for row in examples if row in test)


def print_table(results: Iterable[Result]) -> None:
    groups: defaultdict[str, list[Result]] = defaultdict(list)
    for example, guess in results:
        name = f"{example.source} {example.label}" if example.source == MODEL_LABELLED else example.source
        groups[name].append((example, guess))
    print("| Questions | n | Sure and right, % | Sure and wrong, % | Wrongly sure of commonsense or open |")
    print("|---|---|---|---|---|")
    for name, group in groups.items():
        n = len(group)
        right = sum(guess.sure and guess.kind == example.label for example, guess in group)
        wrong = [guess.kind for example, guess in group if guess.sure and guess.kind != example.label]
        costly = wrong.count("commonsense") + wrong.count("open")
        print(f"| {name} | {n:,} | {percent(right, n)} | {percent(len(wrong), n)} | {costly} |")


def print_everyday() -> None:
    """Which style `auto` gives to everyday requests, by whether they need prose."""
    rows = [json.loads(line) for line in EVERYDAY_CASES.read_text("utf-8").splitlines()]
    cases = [Example("prose" if row["needs_prose"] else "bare", "", row["request"]) for row in rows]
    held_out = read_model_labelled(HERE / "everyday_held_out.txt")
    print("| Requests | n | A terse style, % | direct | adaptive | cot |")
    print("|---|---|---|---|---|---|")
    for source, examples in {"everyday_held_out.txt": held_out, EVERYDAY_CASES.name: cases}.items():
        for label in ("prose", "bare"):
            problems = [read_problem([HumanMessage(row.question)]) for row in examples if row.label == label]
            styles = Counter(
                without_model(TurnView(each, resolve_styles(None))).style.name for each in problems
            )
            terse = percent(styles["cod"] + styles["sot"], len(problems))
            others = " | ".join(str(styles[name]) for name in ("direct", "adaptive", "cot"))
            print(f"| {source}, {label} | {len(problems)} | {terse} | {others} |")
    print()


def percent(count: int, n: int, z: float = 1.96) -> str:
    """A share with its 95% Wilson interval."""
    centre = (count + z**2 / 2) / (n + z**2)
    margin = z * math.sqrt(count * (n - count) / n + z**2 / 4) / (n + z**2)
    return f"{100 * count / n:.1f} ({100 * max(centre - margin, 0):.1f}–{100 * (centre + margin):.1f})"


def print_times() -> None:
    first = timeit.timeit(partial(guess_kind, ""), number=1)
    print(f"First call, which loads the weights: {1000 * first:.0f} ms")
    for name, text in {
        "A sum": "What is 17 * 23?",
        "100,000 characters of prose": (HERE / "examples.txt").read_text("utf-8") * 2,
        "100,000 signs": "+-*/?" * 20_000,
    }.items():
        seconds = timeit.repeat(partial(guess_kind, text[:100_000]), number=1, repeat=200)
        print(f"{name}: {1000 * statistics.median(seconds):.2f} ms")
    print()


if __name__ == "__main__":
    runs = {"held-out": held_out, "unseen-source": unseen_source, "cross-validate": cross_validate}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", choices=runs, default="held-out")
    parser.add_argument("--data", type=Path, default=DATA)
    arguments = parser.parse_args()
    if arguments.run == "held-out":
        print_times()
        print_everyday()
    print_table(runs[arguments.run](arguments.data))
