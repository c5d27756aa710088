"""Measure the signals that a reply is wrong: `python -m benchmarks.signals`.

Routers are cross-validated and played without the graph, so selector calls are left out of the costs.
"""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

from sklearn.metrics import log_loss, roc_auc_score  # type: ignore[import-untyped]

from benchmarks.recorded import DATASETS, RECORDED, accuracy, print_heading, print_row, read_styles
from langgraph_metathinker.selection.routers.encoder import DEFAULT_ENCODER, load_encoder
from langgraph_metathinker.selection.routers.signals import Signal
from langgraph_metathinker.tuning.fitting.cases import Case, Recording, make_cases
from langgraph_metathinker.tuning.fitting.style_report import cross_validate
from langgraph_metathinker.tuning.fitting.style_router import SIGNALS, fit_style_router
from langgraph_metathinker.tuning.fitting.validation import play

STYLE = "sot"
"""The router's first attempt on these replies, so the one whose signals matter most."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=RECORDED)
    rows, development = read_styles(parser.parse_args().data)
    encoder = load_encoder(DEFAULT_ENCODER)
    cases = make_cases(rows, lambda problem: encoder.embed(problem.text))
    unseen = [case for case in cases if case.row.question.id not in development]
    for dataset in DATASETS:
        replies = [case.replies[STYLE] for case in unseen if case.row.dataset == dataset]
        _print_signals(dataset, [reply for reply in replies if reply.answer is not None])

    print_heading("Cross-validated routers", "Signals", "n", "Log loss at `low`", "`high`", "Priced tokens")
    _print_router("all", cases, SIGNALS)
    _print_router("none", cases, ())


def _print_signals(dataset: str, replies: Sequence[Recording]) -> None:
    wrong = [not reply.correct for reply in replies]
    title = f"{dataset}, `{STYLE}`, outside the development split: {sum(wrong)} wrong of {len(replies)}"
    print_heading(title, "Signal", "Errors caught", "False alarms", "AUC")
    for name in SIGNALS:
        values = [reply.signals[name] for reply in replies]
        if len(set(values)) > 1:
            flagged = [is_wrong for is_wrong, value in zip(wrong, values, strict=True) if value]
            counts = ("", "") if name == "length" else (sum(flagged), flagged.count(False))
            print_row(f"`{name}`", *counts, f"{roc_auc_score(wrong, values):.2f}")


def _print_router(name: str, cases: Sequence[Case], signals: Sequence[Signal]) -> None:
    held_out = cross_validate(cases, partial(fit_style_router, encoder=DEFAULT_ENCODER, signals=signals))
    low = [each for router, case in held_out if (each := play(router, case, "low")).confidence is not None]
    high = [play(router, case, "high") for router, case in held_out]
    loss = log_loss([each.correct for each in low], [each.confidence for each in low])
    cost = fmean(each.cost for each in high)
    print_row(
        name, f"{len(held_out):,}", f"{loss:.3f}", accuracy([each.correct for each in high]), f"{cost:.0f}"
    )


if __name__ == "__main__":
    main()
