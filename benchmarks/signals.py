"""Measure the signals that a reply is wrong: `python -m benchmarks.signals`."""

import argparse
from pathlib import Path
from typing import get_args

from sklearn.metrics import roc_auc_score  # type: ignore[import-untyped]

from benchmarks.recorded import DATASETS, RECORDED, print_heading, print_row, read_styles
from langgraph_metathinker.selection.routers.signals import Signal, read_signals

STYLE = "sot"
"""The router's first attempt on these replies, so the one whose signals matter most."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=RECORDED)
    rows, development = read_styles(parser.parse_args().data)
    for dataset in DATASETS:
        unseen = (row for row in rows if row.dataset == dataset and row.question.id not in development)
        replies = [reply for row in unseen if (reply := row.responses[STYLE]).answer is not None]
        wrong = [not reply.correct for reply in replies]
        signals = [read_signals(reply.text.strip(), reply.answer) for reply in replies]
        title = f"{dataset}, `{STYLE}`, outside the development split: {sum(wrong)} wrong of {len(replies)}"
        print_heading(title, "Signal", "Errors caught", "False alarms", "AUROC")
        for name in get_args(Signal):
            if len(set(values := [each[name] for each in signals])) > 1:
                flagged = [is_wrong for is_wrong, value in zip(wrong, values, strict=True) if value]
                counts = ("", "") if name == "length" else (sum(flagged), flagged.count(False))
                print_row(f"`{name}`", *counts, f"{roc_auc_score(wrong, values):.2f}")


if __name__ == "__main__":
    main()
