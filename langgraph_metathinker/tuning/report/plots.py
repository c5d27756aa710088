"""Plots of accuracy against cost and confidence, and of figures by day."""

import base64
import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import Bbox

from langgraph_metathinker.tuning.statistics import Bin

MOST_POINTS = 8
"""A plot with more labelled points cannot be read at a glance."""
_PROVIDER = re.compile(r"(?:^|(?<=\())[a-z_]+:(?!low|medium|high)")
_STYLE: Any = {
    "text.parse_math": False,  # a name may have a $ in it
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "metathinker",  # the same figures give the same file
}
_ACCENT, _PLAIN, _FAINT = "#0b62a4", "#333333", "#999999"
_LINES = (_ACCENT, "#c2571a", "#2e8b57", "#8a4fb0", "#b3261e", "#6b6b6b")
_LABEL_WIDTH = 24
_DIRECTIONS = ((1, 0), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1), (0, 1), (0, -1))
_PLACES = [(distance, direction) for distance in (7, 16, 28, 44, 64, 90, 120) for direction in _DIRECTIONS]
"""Where a label may stand, nearest first: typographic points from its point, and (right, up)."""


@dataclass(frozen=True)
class Point:
    """A policy in a plot.

    Args:
        label: Its name.
        cost: In the unit of the plot's axis.
        accuracy: From 0 to 1.
        interval: The accuracy's low and high ends, drawn as a vertical line.
        highlight: Draws it in colour, with a bold label.
        hollow: Marks what cannot be deployed, such as an oracle.
    """

    label: str
    cost: float
    accuracy: float
    interval: tuple[float, float] | None = None
    highlight: bool = False
    hollow: bool = False


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


@_styled()
def cost_plot(
    points: Sequence[Point],
    *,
    x_label: str,
    y_label: str = "Accuracy, %",
    title: str = "",
    curve: Sequence[tuple[float, float]] = (),
    dollars: bool = False,
    wide: bool = False,
) -> Figure:
    """Accuracy against cost, with each point's label beside it. It reads best with up to ten points.

    Args:
        points: The policies.
        x_label: The cost axis's label.
        y_label: The accuracy axis's label.
        title: Stands above the plot.
        curve: (cost, accuracy) pairs to join with a dashed line, such as a frontier.
        dollars: Puts $ before the costs.
        wide: For a README or a slide. The default suits a phone.
    """
    figure = Figure(figsize=(8, 4.4) if wide else (5.2, 4.6), layout="constrained")
    axes = figure.subplots()
    points = _merged(points)
    if curve:
        costs, accuracies = zip(*sorted(curve), strict=True)
        axes.plot(costs, [100 * each for each in accuracies], "--", color=_ACCENT, alpha=0.45, linewidth=1.2)
    for point in points:
        colour = _colour(point)
        if point.interval:
            axes.vlines(point.cost, 100 * point.interval[0], 100 * point.interval[1], colour, alpha=0.3)
        fill = "white" if point.hollow else colour
        axes.plot(point.cost, 100 * point.accuracy, "o", color=colour, markerfacecolor=fill, markersize=7)

    every_cost = [*(point.cost for point in points), *(cost for cost, _ in curve)]
    axes.margins(0.12)
    if 0 < 10 * min(every_cost) < max(every_cost):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1, 3) if max(every_cost) < 300 * min(every_cost) else (1,))
        )
        axes.xaxis.set_minor_locator(NullLocator())
        x_label += ", log scale"
    else:
        axes.set_xlim(0, 1.2 * max(every_cost) or 1)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda cost, _: _tick(cost, dollars))
    low, high = axes.get_ylim()
    axes.set_ylim(top=min(high, 100 + 0.12 * (100 - low)))
    axes.set_yticks([tick for tick in axes.get_yticks() if max(low, 0) <= tick <= min(high, 100)])
    # Matplotlib's own wrapping would read the text between two $ as mathematics.
    axes.set_title(_fill(title, 70 if wide else 42), loc="left", fontsize=12)
    axes.set(xlabel=x_label, ylabel=_fill(y_label, 40))
    _label_points(figure, axes, points)
    return figure


@_styled()
def reliability_plot(bins: Sequence[Bin], title: str) -> Figure:
    """How often one policy was right, by the confidence that it gave."""
    figure = Figure(figsize=(5.2, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 100], [0, 100], "--", color=_FAINT)
    said = [100 * each.confidence for each in bins]
    lows, highs = [100 * each.accuracy.low for each in bins], [100 * each.accuracy.high for each in bins]
    axes.vlines(said, lows, highs, _ACCENT, alpha=0.3)
    axes.plot(said, [100 * each.accuracy.value for each in bins], "o", color=_ACCENT)
    axes.set_title(_fill(title, 42), loc="left", fontsize=12)
    axes.set(xlabel="Confidence %", ylabel="Right, %")
    return figure


@_styled()
def day_plot(
    series: Mapping[str, Sequence[tuple[date, float]]], *, title: str, y_label: str, dollars: bool = False
) -> Figure:
    """A line for each label. It reads best with up to six."""
    figure = Figure(figsize=(5.2, 3.6), layout="constrained")
    axes = figure.subplots()
    lines = [
        axes.plot([day.toordinal() for day, _ in own], [value for _, value in own], "o-", color=colour, ms=3)[
            0
        ]
        for own, colour in zip(series.values(), cycle(_LINES))
    ]
    days = [day.toordinal() for own in series.values() for day, _ in own]
    axes.set_xlim(min(days) - 0.5, max(days) + 0.5)
    axes.set_xticks(range(min(days), max(days) + 1, (max(days) - min(days)) // 5 + 1))
    axes.xaxis.set_major_formatter(lambda day, _: f"{date.fromordinal(int(day)):%b %d}")
    axes.axhline(0, color=_FAINT, linewidth=0.8)
    axes.yaxis.set_major_formatter(lambda value, _: _tick(value, dollars))
    axes.set_title(_fill(title, 42), loc="left", fontsize=12)
    axes.set(ylabel=y_label)
    if list(series) != [y_label]:
        figure.legend(lines, map(_wrapped, series), loc="outside lower center", ncols=2, frameon=False)
    return figure


def short_names(names: Sequence[str]) -> dict[str, str]:
    """Each name without its model's provider, if they then still differ."""
    short = {name: _PROVIDER.sub("", name) for name in names}
    return short if len(set(short.values())) == len(short) else {name: name for name in names}


@_styled()
def as_data_url(figure: Figure) -> str:
    """The plot as an image's address. As an image, it can run no script in the page."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None}, transparent=True)
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


@_styled()
def save(figure: Figure, path: Path) -> None:
    """Write the plot in the format that the suffix names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, format=path.suffix.removeprefix(".") or "png", dpi=160)


def _fill(text: str, width: int) -> str:
    """Wrap a text. SVG is XML, which refuses control characters."""
    return textwrap.fill(
        "".join(each if each.isprintable() or each == "\xa0" else " " for each in text), width
    )


def _tick(value: float, dollars: bool) -> str:
    return f"{'$' * dollars}{value:,.8f}".rstrip("0").rstrip(".")


def _colour(point: Point) -> str:
    return _ACCENT if point.highlight else "#6b6b6b" if point.hollow else _PLAIN


def _merged(points: Sequence[Point]) -> list[Point]:
    """Points in the same place share one marker and one label. Highlighted ones come first."""
    places: dict[tuple[str, float], Point] = {}
    for point in sorted(points, key=lambda point: (not point.highlight, point.hollow)):
        place = f"{point.cost:.3g}", round(point.accuracy, 3)
        label = _wrapped(point.label)
        first = places.get(place)
        places[place] = replace(first or point, label=f"{first.label},\n{label}" if first else label)
    return list(places.values())


def _wrapped(label: str) -> str:
    """A long name keeps both ends, as names of models often differ only at the end."""
    if len(label) > 2.5 * _LABEL_WIDTH:
        label = f"{label[:_LABEL_WIDTH]}…{label[-_LABEL_WIDTH - 6 :]}"
    return _fill(label, _LABEL_WIDTH)


def _label_points(figure: Figure, axes: Axes, points: Sequence[Point]) -> None:
    """Put each label in the nearest place where it covers no point, label or joining line."""
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # the axes must not move once the labels are placed
    scale = figure.dpi / 72
    frame = axes.get_window_extent()
    centres = [axes.transData.transform((point.cost, 100 * point.accuracy)) for point in points]
    markers = [Bbox([centre, centre]).padded(6 * scale) for centre in centres]
    taken: list[Bbox] = []
    for point, (x, y), marker in zip(points, centres, markers, strict=True):
        style: Any = {"color": _colour(point), "fontsize": 10, "weight": "bold" if point.highlight else None}
        probe = axes.text(0, 0, point.label, transform=None, **style)
        width, height = probe.get_window_extent().size
        probe.remove()

        obstacles = [*taken, *(each for each in markers if each is not marker)]
        places = []
        for distance, (right, up) in _PLACES:
            dx, dy = distance * right * scale, distance * up * scale
            box = Bbox.from_bounds(
                x + dx - width * (1 - right) / 2, y + dy - height * (1 - up) / 2, width, height
            )
            steps = [(x + dx * step / distance, y + dy * step / distance) for step in range(8, distance, 4)]
            covered = width * height - _overlap(box, frame) + sum(_overlap(box, each) for each in obstacles)
            crossed = sum(each.contains(*step) for each in obstacles for step in steps)
            # With no joining line, a label beside another point would be read as that point's.
            misleads = not steps and any(
                box.padded(8 * scale).overlaps(m) for m in markers if m is not marker
            )
            places.append((round(covered) + crossed + misleads, distance, right, up, box, steps))
            if not places[-1][0]:
                break
        _, distance, right, up, box, steps = min(places, key=lambda place: place[0])
        taken += [box.padded(2 * scale), *(Bbox([step, step]).padded(scale) for step in steps)]
        line = {"arrowstyle": "-", "color": _colour(point), "linewidth": 0.6, "shrinkA": 0, "shrinkB": 4}
        axes.annotate(
            point.label,
            (point.cost, 100 * point.accuracy),
            (distance * right, distance * up),
            textcoords="offset points",
            ha=("right", "center", "left")[right + 1],
            va=("top", "center", "bottom")[up + 1],
            arrowprops={**line, "relpos": ((1 - right) / 2, (1 - up) / 2)} if steps else None,
            bbox={"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.5},
            **style,
        )


def _overlap(one: Bbox, other: Bbox) -> float:
    width, height = (
        min(one.x1, other.x1) - max(one.x0, other.x0),
        min(one.y1, other.y1) - max(one.y0, other.y0),
    )
    return max(width, 0) * max(height, 0)
