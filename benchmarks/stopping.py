"""Measure when another attempt pays: `python -m benchmarks.stopping`.

The first table is the source of `selection/table.py`. The second tries the rule "stop when two agree" on
other models' recorded samples, which played no part in choosing it.
"""

import argparse
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.recorded import RECORDED, accuracy, gain, print_heading, print_row, read_styles
from langgraph_metathinker.selection.policy import MAX_ATTEMPTS, answer_numbers
from langgraph_metathinker.selection.table import MEASURED, reliability
from langgraph_metathinker.tuning.files import json_lines
from langgraph_metathinker.tuning.fitting.cases import Case, make_cases
from langgraph_metathinker.vocabulary import Kind

KINDS: Mapping[str, Kind] = {"gsm8k": "arithmetic", "commonsenseqa": "commonsense"}
# Prompts take turns, as styles do.
SAMPLES = {
    "gsm8k-gpt4-samples": ("cot1", "cot2"),
    "logiqa-gpt4-samples": ("cot", "concise"),
    "logiqa-gpt35-samples": ("cot", "concise"),
}
WITH_A_TIE_BREAKER = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=RECORDED)
    folder = parser.parse_args().data
    rows, _ = read_styles(folder)
    columns = ("Accuracy % (95%)", "Questions that reach it", "Gain in points (95%)", "Priced tokens")
    print_heading("The table's order, in-sample", "Kind", "Style", *columns)
    for dataset, kind in KINDS.items():
        _print_order(kind, make_cases([row for row in rows if row.dataset == dataset]))
    rules = ("One sample", "Until two agree", "Gain", "Samples", "Vote of six", "Against the vote")
    print_heading("Other models, on the answers that the sources extracted", "Replies", "n", *rules)
    for name, prompts in SAMPLES.items():
        _print_samples(folder / f"{name}.jsonl", prompts)


def _print_order(kind: Kind, questions: Sequence[Case]) -> None:
    order = list(MEASURED[kind])
    for index, style in enumerate(order):
        # A second opinion alone settles nothing, so it is measured with the tie-breaker after it.
        onward = order[: WITH_A_TIE_BREAKER if index == 1 else index + 1]
        reached = [case for case in questions if style in _tried(case, onward)]
        after = [_is_right(case, onward, kind) for case in reached]
        before = [_is_right(case, order[:index], kind) for case in reached]
        cost = fmean(
            sum(case.replies[each].cost for each in _tried(case, onward)[index:]) for case in reached
        )
        alone = accuracy([case.replies[style].correct for case in questions])
        print_row(kind, f"`{style}`", alone, len(reached), gain(after, before), f"{cost:.0f}")


def _tried(case: Case, order: Sequence[str]) -> Sequence[str]:
    return order[: _until_two_agree([case.answers.get(style) for style in order])]


def _is_right(case: Case, order: Sequence[str], kind: Kind) -> bool:
    standing = [style for style in _tried(case, order) if case.answers.get(style) is not None]
    votes = Counter(case.answers.get(style) for style in standing)
    ranked = sorted(standing, key=lambda style: (votes[case.answers.get(style)], reliability(style, kind)))
    return bool(ranked) and case.replies[ranked[-1]].correct


def _print_samples(path: Path, prompts: Sequence[str]) -> None:
    first, stopped, everything, taken = [], [], [], []
    for _, row in json_lines(path):
        turns = zip(*(row["responses"][prompt]["upstream_votes"] for prompt in prompts), strict=False)
        given = [answer for turn in turns for answer in turn][: MAX_ATTEMPTS["high"]]
        numbers = answer_numbers([row["answer"], *map(str, given)])[1:]  # the gold answer is number 0
        answers = [None if text in (None, "") else n for text, n in zip(given, numbers, strict=True)]
        taken.append(_until_two_agree(answers))
        first.append(_vote(answers[:1]) == 0)
        stopped.append(_vote(answers[: taken[-1]]) == 0)
        everything.append(_vote(answers) == 0)
    figures = accuracy(first), accuracy(stopped), gain(stopped, first), f"{fmean(taken):.2f}"
    print_row(path.stem, f"{len(first):,}", *figures, accuracy(everything), gain(stopped, everything))


def _until_two_agree(answers: Sequence[int | None]) -> int:
    agreeing = (i for i, answer in enumerate(answers) if answer is not None and answer in answers[:i])
    return next(agreeing, len(answers) - 1) + 1


def _vote(answers: Sequence[int | None]) -> int | None:
    votes = Counter(answer for answer in answers if answer is not None)
    return votes.most_common(1)[0][0] if votes else None


if __name__ == "__main__":
    main()
