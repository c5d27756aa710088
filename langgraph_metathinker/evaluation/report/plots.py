"""Accuracy against cost, and confidence against accuracy."""

import base64
import io
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from langgraph_metathinker.evaluation.results import BASELINE, ORACLE, bare_name
from langgraph_metathinker.evaluation.statistics import Bin, Estimate, frontier
from langgraph_metathinker.evaluation.summary import ALL, Summary

_STYLE: Any = {
    "text.parse_math": False,  # a name may have a $ in it
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "svg.hashsalt": "metathinker",  # the same figures give the same file
}
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b3294")
_MARKERS = "os^DvPXp"
_REFERENCES = {ORACLE: ("#222222", "*"), BASELINE: ("#777777", "x")}


@matplotlib.rc_context(_STYLE)
def frontier_plot(rows: Sequence[Summary], policies: Sequence[str], *, wide: bool = False) -> Figure:
    """One data set. A policy's place in `policies` gives its look, which is thus the same in every plot."""
    figure, axes = _figure(wide)
    for row in rows:
        accuracy = Estimate(row["accuracy"], row["accuracy_low"], row["accuracy_high"])
        _draw(axes, [row["priced_tokens"]], [accuracy], row["policy"], policies)
    # The oracle knows the answers, so nobody can choose it.
    choices = [row for row in rows if bare_name(row["policy"]) != ORACLE]
    if points := [(row["priced_tokens"], 100 * row["accuracy"]) for row in choices]:
        axes.plot(*zip(*frontier(points), strict=True), "--", color="#999999", zorder=1, label="frontier")

    costs = [row["priced_tokens"] for row in rows]
    if 0 < 10 * min(costs) < max(costs):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_xlim(0, 1.08 * max(costs) or 1)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    name = "All data sets" if rows[0]["dataset"] == ALL else rows[0]["dataset"]
    sizes = sorted({row["n"] for row in rows})
    size = f"{sizes[0]:,}" + (f" to {sizes[-1]:,}" if sizes[1:] else "")
    estimated = ", estimated" if any(row["estimated"] for row in rows) else ""
    # Matplotlib's own wrapping would read the text between two $ as mathematics.
    axes.set_title(textwrap.fill(f"{name} (n\xa0=\xa0{size})", 42), loc="left")
    axes.set(xlabel=f"Priced tokens a question (input + 4 × output{estimated})")
    return _finished(figure, axes, wide)


@matplotlib.rc_context(_STYLE)
def reliability_plot(bins: Mapping[str, Sequence[Bin]], policies: Sequence[str]) -> Figure:
    figure, axes = _figure(wide=False)
    axes.plot([0, 100], [0, 100], "--", color="#999999", label="calibrated")
    for policy, groups in bins.items():
        said = [100 * group.confidence for group in groups]
        _draw(axes, said, [group.accuracy for group in groups], policy, policies)
    axes.set(xlabel="Confidence %")
    return _finished(figure, axes, wide=False)


@matplotlib.rc_context(_STYLE)
def as_data_url(figure: Figure) -> str:
    """As an image, the plot can run no script in the page."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


@matplotlib.rc_context(_STYLE)
def save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, format=path.suffix.removeprefix(".") or "png", dpi=160)


def _figure(wide: bool) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(8, 4.2) if wide else (5, 4.6), layout="constrained")
    return figure, figure.subplots()


def _draw(
    axes: Axes, x: Sequence[float], y: Sequence[Estimate], policy: str, policies: Sequence[str]
) -> None:
    place = policies.index(policy)
    colour, marker = _REFERENCES.get(
        bare_name(policy), (_COLOURS[place % len(_COLOURS)], _MARKERS[place % len(_MARKERS)])
    )
    axes.vlines(x, [100 * each.low for each in y], [100 * each.high for each in y], colour, alpha=0.6)
    size = 11 if bare_name(policy) == ORACLE else 7
    axes.plot(x, [100 * each.value for each in y], marker, color=colour, markersize=size, label=policy)


def _finished(figure: Figure, axes: Axes, wide: bool) -> Figure:
    axes.set(ylabel="Accuracy %, with 95% interval")
    names = [str(line.get_label()) for line in axes.lines]
    columns = 1 if wide else max(1, min(4, 56 // (max(map(len, names)) + 6)))
    place: Any = "outside right center" if wide else "outside lower center"
    figure.legend(axes.lines, names, loc=place, ncols=columns)
    return figure
