"""Draw the figures of `eval` and `collect` in the terminal."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from rich.table import Column, Table

from langgraph_metathinker.cli.common import out
from langgraph_metathinker.evaluation import figures

if TYPE_CHECKING:
    from langgraph_metathinker.evaluation.collect import StyleSummary
    from langgraph_metathinker.evaluation.summary import Summary


def print_summaries(summaries: Sequence["Summary"]) -> None:
    """Two tables a data set, so that each fits in 80 columns."""
    for dataset, group in groupby(summaries, lambda row: row["dataset"]):
        quality = _table(dataset, "Policy", "n", "Accuracy % (95%)", "Against cot (95%)", "No answer")
        cost = _table("", "Policy", "In", "Out", "Priced", "Calls", "Seconds")
        cost.add_column("Styles")
        for row in group:
            quality.add_row(
                row["policy"],
                f"{row['n']:,}",
                figures.accuracy(row),
                figures.gain(row),
                f"{row['no_answer_rate']:.1%}",
            )
            cost.add_row(row["policy"], *figures.costs(row), figures.shares(row["styles"]))
        out.print(quality, "", cost, "")
    out.print("Costs are means for a question. Priced tokens are input + 4 × output.", style="dim")
    if any(row["estimated"] for row in summaries):
        out.print("~ marks estimated counts.", style="dim")


def print_labels(summaries: Sequence["StyleSummary"]) -> None:
    for dataset, group in groupby(summaries, lambda row: row["dataset"]):
        table = _table(dataset, "Style", "n", "Accuracy % (95%)", "Out", "Label of")
        for row in group:
            written = figures.tokens(row["output_tokens"], row["estimated"])
            labelled = f"{row['labels']:,} ({row['labels'] / row['n']:.0%})"
            table.add_row(row["style"], f"{row['n']:,}", figures.accuracy(row), written, labelled)
        out.print(table, "")


def _table(title: str, name: str, *numbers: str) -> Table:
    columns = (
        Column(name, overflow="fold"),
        *(Column(each, justify="right", no_wrap=True) for each in numbers),
    )
    return Table(*columns, title=title, title_justify="left", title_style="bold", box=None, pad_edge=False)
