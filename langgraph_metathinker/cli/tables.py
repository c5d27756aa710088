"""Draw the figures of `eval` and `collect` in the terminal."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import groupby
from typing import TYPE_CHECKING, Any

from rich.table import Column, Table

from langgraph_metathinker.budget import add_usage
from langgraph_metathinker.cli.common import err, out, warn
from langgraph_metathinker.tuning import figures

if TYPE_CHECKING:
    from langgraph_metathinker.tuning.collected import Collected
    from langgraph_metathinker.tuning.summary import StyleSummary, Summary

_DOLLARS = "$ per 1,000"


def print_summaries(summaries: Sequence["Summary"]) -> None:
    """Two or three tables a data set, so that each fits in 80 columns."""
    for dataset, group in groupby(summaries, lambda row: row["dataset"]):
        rows = list(group)
        quality = {
            "n": [f"{row['n']:,}" for row in rows],
            _accuracy_heading(rows): [figures.accuracy(row) for row in rows],
            "Against cot (95%)": [figures.gain(row) for row in rows],
            "No answer": [f"{row['no_answer_rate']:.1%}" for row in rows],
        }
        counts = zip(*map(figures.costs, rows), strict=True)
        cost = {
            _DOLLARS: _dollars(rows),
            **dict(zip(("In", "Out", "Priced", "Calls", "Seconds"), counts, strict=True)),
        }
        is_ladder = any(len(row["candidates"]) > 1 or row["policy"] in row["candidates"] for row in rows)
        policies = [row["policy"] for row in rows]
        out.print(_table(dataset, "Policy", policies, quality), "", _table("", "Policy", policies, cost), "")
        for row in rows:
            if len(sources := row["candidates"] if is_ladder else row["styles"]) > 1:
                out.print(f"{row['policy']} answered with {figures.shares(sources)}.", soft_wrap=True)
    out.print("Costs are means for a question. Priced tokens are input + 4 × output.", style="dim")
    if any(row["estimated"] for row in summaries):
        out.print("~ marks estimated counts.", style="dim")
    _explain_agreement(summaries)
    if any(row["agreement_with"] and row["policy"] == "reference" for row in summaries):
        out.print(
            "The row `reference` is that model asked again: how often it agrees with itself.", style="dim"
        )


def print_labels(summaries: Sequence["StyleSummary"]) -> None:
    for dataset, group in groupby(summaries, lambda row: row["dataset"]):
        rows = list(group)
        columns = {
            "n": [f"{row['n']:,}" for row in rows],
            _accuracy_heading(rows): [figures.accuracy(row) for row in rows],
            _DOLLARS: _dollars(rows),
            "Out": [figures.tokens(row["output_tokens"], row["estimated"]) for row in rows],
            "Label of": [f"{row['labels']:,} ({row['labels'] / row['n']:.0%})" for row in rows],
        }
        heading = "Candidate" if len({row["candidate"] for row in rows}) > 1 else "Style"
        out.print(_table(dataset, heading, [row["style"] for row in rows], columns), "")
    _explain_agreement(summaries)


def print_judging(rows: Sequence["Collected"]) -> None:
    """Say on standard error what the judge spent, and whether its verdicts can be trusted."""
    if not (judged := [grade for row in rows for grade in row.verdicts]):
        return
    spent = figures.spending(reduce(add_usage, (grade["usage"] for grade in judged)))
    err.print(
        f"The judge graded {len(judged):,} of the replies for {spent}, which is counted apart.",
        soft_wrap=True,
    )
    if unclear := sum(grade.get("unclear", False) for grade in judged):
        warn(
            f"On {unclear:,} of them its verdict changed with the order of the two texts. "
            "Those count as wrong. If that is many, name a stronger --judge."
        )


def _accuracy_heading(rows: Sequence[Mapping[str, Any]]) -> str:
    return f"{'Agreement' if any(row['agreement_with'] for row in rows) else 'Accuracy'} % (95%)"


def _dollars(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    return ["" if row["cost"] is None else figures.dollars(1000 * row["cost"]) for row in rows]


def _explain_agreement(rows: Sequence[Mapping[str, Any]]) -> None:
    if model := next(filter(None, (row["agreement_with"] for row in rows)), None):
        out.print(
            f"Where a question has no answer, the figure is agreement with {model}.",
            style="dim",
            soft_wrap=True,
        )


def _table(title: str, heading: str, names: Sequence[str], columns: Mapping[str, Sequence[str]]) -> Table:
    """A row for each name. An empty column is left out."""
    filled = {heading: cells for heading, cells in columns.items() if any(cells)}
    table = Table(
        Column(heading, overflow="fold"),
        *(Column(each, justify="right", no_wrap=True) for each in filled),
        title=title,
        title_justify="left",
        title_style="bold",
        box=None,
        pad_edge=False,
    )
    for cells in zip(names, *filled.values(), strict=True):
        table.add_row(*cells)
    return table
