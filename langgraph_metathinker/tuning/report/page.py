"""Write the page, for `report` and for `tune`."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from langgraph_metathinker.results import TreeNode
from langgraph_metathinker.tuning import figures
from langgraph_metathinker.tuning.questions import Question
from langgraph_metathinker.tuning.report.comparison import Comparison, by_policy
from langgraph_metathinker.tuning.report.findings import Section, cost_ratio, sections
from langgraph_metathinker.tuning.report.plots import Point, as_data_url, cost_plot, reliability_plot
from langgraph_metathinker.tuning.results import Result
from langgraph_metathinker.tuning.statistics import expected_calibration_error, frontier, reliability
from langgraph_metathinker.tuning.summary import ALL, Summary, confidences

MOST_POINTS = 8
"""A plot with more labelled points cannot be read at a glance."""
_PROVIDER = re.compile(r"(?:^|(?<=\())[a-z_]+:(?!low|medium|high)")

Curve = Sequence[tuple[float, float]]


def write_page(comparison: Comparison, path: Path) -> None:
    """Write the report on some runs. It opens with a conclusion for the pooled data sets, or for each."""
    parts = sections(comparison)
    if len(parts) == 1 or (parts[0].rows[0]["dataset"] == ALL and len(parts[0].choices) > 1):
        conclusion = parts[0].conclusion()
    else:
        conclusion = [f"{part.name}: {part.conclusion()[0]}" for part in parts]
    _write(path, comparison, parts, conclusion)


def write_tuning_page(
    path: Path,
    conclusion: Sequence[str],
    results: Sequence[Result],
    summaries: Sequence[Summary],
    descriptions: Mapping[str, str],
    code: str,
    against: str | None = None,
    curve: Curve = (),
) -> None:
    """Write the page of `tune`.

    Args:
        path: The page.
        conclusion: The lines that the terminal shows. The first is the headline.
        results: One for each question, under the policy "router" and under each candidate.
        summaries: A row for each of those policies.
        descriptions: A sentence on each policy.
        code: The code that deploys the result.
        against: The best single candidate, which the others are compared with.
        curve: The router's (cost, accuracy) at other targets. Cost is a question's, as in the summaries.
    """
    comparison = Comparison(results, summaries, descriptions)
    _write(path, comparison, sections(comparison, against), conclusion, code, curve, highlight="router")


def section_plot(
    section: Section, curve: Curve = (), highlight: str | None = None, *, wide: bool = False
) -> Figure:
    """A section's accuracy against cost. The `highlight` policy is in colour, or else the frontier."""
    scale = 1000 if section.in_dollars else 1
    costs = {row["policy"]: cost for row in section.rows if (cost := section.cost(row)) is not None}
    best = frontier([(costs[row["policy"]], row["accuracy"]) for row in section.choices])

    def importance(row: Summary) -> tuple[bool, bool, float]:
        is_named = row["policy"] in (highlight, section.against, section.best["policy"])
        return is_named, (costs[row["policy"]], row["accuracy"]) in best, row["accuracy"]

    shown = sorted((row for row in section.rows if row["policy"] in costs), key=importance, reverse=True)
    labels = _short_names(list(costs))
    points = [
        Point(
            _printable(labels[row["policy"]]),
            scale * costs[row["policy"]],
            row["accuracy"],
            (row["accuracy_low"], row["accuracy_high"]),
            highlight=row["policy"] == highlight
            if highlight
            else row in section.choices and importance(row)[1],
            hollow=row not in section.choices,
        )
        for row in shown[:MOST_POINTS]
    ]
    part = f", {len(points)} of {len(section.rows)} policies" if len(points) < len(section.rows) else ""
    return cost_plot(
        points,
        x_label="Dollars per 1,000 requests" if section.in_dollars else "Priced tokens a question",
        y_label=_printable(f"{section.measure}, %"),
        title=_printable(f"{section.name} (n\xa0=\xa0{max(row['n'] for row in section.rows):,}{part})"),
        curve=[(scale * cost, accuracy) for cost, accuracy in curve],
        dollars=section.in_dollars,
        wide=wide,
    )


def _write(
    path: Path,
    comparison: Comparison,
    parts: Sequence[Section],
    conclusion: Sequence[str],
    code: str = "",
    curve: Curve = (),
    highlight: str | None = None,
) -> None:
    environment = Environment(
        loader=PackageLoader(__package__ or "", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"dollars": figures.dollars, "cost_ratio": cost_ratio, "thousands": "{:,}".format}
    policies, questions = by_policy(comparison.results), defaultdict(list)
    for result in comparison.results:
        questions[result["dataset"], result["id"]].append(result)
    rated = {policy: pairs for policy, results in policies.items() if (pairs := confidences(results))[0]}

    page = environment.get_template("page.html").stream(
        comparison=comparison,
        conclusion=conclusion,
        code=code,
        is_tuning=highlight is not None,
        has_curve=bool(curve),
        sections=parts,
        plots=[
            as_data_url(section_plot(part, curve if part is parts[0] else (), highlight)) for part in parts
        ],
        numbers={policy: number for number, policy in enumerate(policies)},
        styles={policy: _styles_by_kind(results) for policy, results in policies.items()},
        calibration=[
            (policy, len(pairs[0]), expected_calibration_error(*pairs), _reliability(policy, *pairs))
            for policy, pairs in rated.items()
        ],
        questions=questions.values(),
        figures=figures,
        transcript=_transcript,
        depth_first=_depth_first,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", errors="replace") as file:  # a reply may hold half a character
        file.writelines(page)


def _short_names(policies: Sequence[str]) -> dict[str, str]:
    """Each name without its model's provider, if they then still differ."""
    short = {policy: _PROVIDER.sub("", policy) for policy in policies}
    return short if len(set(short.values())) == len(short) else {policy: policy for policy in policies}


def _printable(text: str) -> str:
    """SVG is XML, which refuses control characters."""
    return "".join(each if each.isprintable() or each == "\xa0" else " " for each in text)


def _reliability(policy: str, said: Sequence[float], right: Sequence[bool]) -> str:
    return as_data_url(reliability_plot(reliability(said, right), _printable(policy)))


def _transcript(result: Result) -> str:
    messages = tuple(result.get("messages", ()))
    return Question(
        result["id"], result["question"], choices=tuple(result["choices"]), messages=messages
    ).transcript()


def _styles_by_kind(results: Sequence[Result]) -> dict[str, dict[str, int]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for result in results:
        counts[result["reasoning"]["kind"]][result["reasoning"]["style"]] += 1
    return {kind: dict(styles.most_common()) for kind, styles in sorted(counts.items())}


def _depth_first(tree: Sequence[TreeNode]) -> list[TreeNode]:
    """Each node after its parent, as an outline is read."""
    paths: dict[int | None, tuple[int, ...]] = {None: ()}
    for node in tree:
        paths[node["id"]] = (*paths[node["parent"]], node["id"])
    return sorted(tree, key=lambda node: paths[node["id"]])
