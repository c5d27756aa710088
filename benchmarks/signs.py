"""Measure the signs that a reply is wrong, those kept and those not: `python -m benchmarks.signs`.

Routers are cross-validated and played without the graph, so selector calls are left out of the costs.
"""

import argparse
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from string import ascii_uppercase

from sklearn.metrics import log_loss, roc_auc_score  # type: ignore[import-untyped]

from benchmarks.recorded import DATASETS, RECORDED, accuracy, print_heading, print_row, read_styles
from langgraph_metathinker.evaluation.collected import Collected
from langgraph_metathinker.routing.encoder import DEFAULT_ENCODER, load_encoder
from langgraph_metathinker.routing.signals import Sign, is_close, numbers_in, read_signs, redo_sums
from langgraph_metathinker.training.cases import Case, make_cases
from langgraph_metathinker.training.reliability import SIGNS
from langgraph_metathinker.training.router import fit_router
from langgraph_metathinker.training.validation import cross_validate, play

STYLE = "sot"
"""The router's first attempt on these replies, so the one whose signs matter most."""
THRIFTY_WEIGHT = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=RECORDED)
    rows, development = read_styles(parser.parse_args().data)
    for dataset in DATASETS:
        unseen = [row for row in rows if row.dataset == dataset and row.question.id not in development]
        _print_signs(dataset, [row for row in unseen if row.responses[STYLE].answer is not None])

    cases = make_cases(rows, load_encoder(DEFAULT_ENCODER).embed)
    columns = ("`high`", "Priced", f"`high`, weight {THRIFTY_WEIGHT}", "Priced")
    print_heading("Cross-validated routers", "Signs", "n", "Log loss at `low`", *columns)
    _print_router("all", cases, SIGNS)
    _print_router("none", cases, ())
    for left_out in SIGNS:
        _print_router(f"without `{left_out}`", cases, [sign for sign in SIGNS if sign != left_out])


def _print_signs(dataset: str, rows: Sequence[Collected]) -> None:
    wrong = [not row.responses[STYLE].correct for row in rows]
    title = f"{dataset}, `{STYLE}`, outside the development split: {sum(wrong)} wrong of {len(rows)}"
    print_heading(title, "Sign", "Kept", "Errors caught", "False alarms", "AUC")
    signs = [_all_signs(row) for row in rows]
    for name in signs[0]:
        values = [each[name] for each in signs]
        if len(set(values)) > 1:
            flagged = [is_wrong for is_wrong, value in zip(wrong, values, strict=True) if value]
            counts = (sum(flagged), flagged.count(False)) if isinstance(values[0], bool) else ("", "")
            print_row(
                f"`{name}`", "yes" if name in SIGNS else "no", *counts, f"{roc_auc_score(wrong, values):.2f}"
            )


def _all_signs(row: Collected) -> Mapping[str, float]:
    text, answer = row.responses[STYLE].text, row.responses[STYLE].answer or ""
    given, written, results = numbers_in(row.question.text), numbers_in(text), redo_sums(text).results
    prose = text.casefold().replace("_", " ")
    choices = zip(ascii_uppercase, row.question.choices, strict=False)
    named = {letter for letter, choice in choices if choice.casefold() in prose}
    return {
        **{str(name): value for name, value in read_signs(text, answer).items()},
        "unused_number": any(not any(is_close(number, each) for each in written) for number in given),
        "new_fraction": any(each % 1 for each in results) and not any(number % 1 for number in given),
        "answer_was_given": any(number in given for number in numbers_in(answer)),
        "number_of_steps": len(results),
        "choice_not_named": bool(row.question.choices) and answer not in named,
        "other_choice_named": bool(named - {answer}),
    }


def _print_router(name: str, cases: Sequence[Case], signs: Sequence[Sign]) -> None:
    held_out = cross_validate(cases, partial(fit_router, encoder=DEFAULT_ENCODER, signs=signs))
    low = [each for router, case in held_out if (each := play(router, case, "low")).confidence is not None]
    cells = [f"{log_loss([each.correct for each in low], [each.confidence for each in low]):.3f}"]
    for update in ({}, {"cost_weight": THRIFTY_WEIGHT}):
        high = [play(router.model_copy(update=update), case, "high") for router, case in held_out]
        cells += [accuracy([each.correct for each in high]), f"{fmean(each.cost for each in high):.0f}"]
    print_row(name, f"{len(held_out):,}", *cells)


if __name__ == "__main__":
    main()
