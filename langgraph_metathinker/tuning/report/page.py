"""Write the page of `metathinker report`, which compares the policies of some runs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from langgraph_metathinker.results import TreeNode
from langgraph_metathinker.tuning.questions import Question
from langgraph_metathinker.tuning.report.comparison import Comparison, by_policy
from langgraph_metathinker.tuning.report.findings import Section, cost_ratio, sections
from langgraph_metathinker.tuning.report.plots import (
    MOST_POINTS,
    Point,
    as_data_url,
    cost_plot,
    reliability_plot,
    short_names,
)
from langgraph_metathinker.tuning.report.rendering import write_html
from langgraph_metathinker.tuning.runs import Result
from langgraph_metathinker.tuning.statistics import expected_calibration_error, frontier, reliability
from langgraph_metathinker.tuning.summary import ALL, Summary, confidences


def write_page(comparison: Comparison, path: Path) -> None:
    """Write the report on some runs. It opens with a conclusion for the pooled data sets, or for each."""
    parts = sections(comparison)
    if len(parts) == 1 or (parts[0].rows[0]["dataset"] == ALL and len(parts[0].choices) > 1):
        conclusion = parts[0].conclusion()
    else:
        conclusion = [f"{part.name}: {part.conclusion()[0]}" for part in parts]
    policies, questions = by_policy(comparison.results), defaultdict(list)
    for result in comparison.results:
        questions[result["dataset"], result["id"]].append(result)
    rated = {policy: pairs for policy, results in policies.items() if (pairs := confidences(results))[0]}
    write_html(
        path,
        "page.html",
        comparison=comparison,
        conclusion=conclusion,
        sections=parts,
        plots=[as_data_url(section_plot(part)) for part in parts],
        numbers={policy: number for number, policy in enumerate(policies)},
        datasets={name: number for number, name in enumerate(dict.fromkeys(name for name, _ in questions))},
        styles={policy: _styles_by_kind(results) for policy, results in policies.items()},
        calibration=[
            (policy, len(pairs[0]), expected_calibration_error(*pairs), _reliability(policy, *pairs))
            for policy, pairs in rated.items()
        ],
        questions=questions.values(),
        cost_ratio=cost_ratio,
        transcript=_transcript,
        depth_first=_depth_first,
    )


def section_plot(section: Section, *, wide: bool = False) -> Figure:
    """A section's accuracy against cost, with the frontier in colour."""
    scale = 1000 if section.in_dollars else 1
    costs = {row["policy"]: cost for row in section.rows if (cost := section.cost(row)) is not None}
    best = frontier([(costs[row["policy"]], row["accuracy"]) for row in section.choices])

    def importance(row: Summary) -> tuple[bool, bool, float]:
        is_named = row["policy"] in (section.against, section.best["policy"])
        return is_named, (costs[row["policy"]], row["accuracy"]) in best, row["accuracy"]

    shown = sorted((row for row in section.rows if row["policy"] in costs), key=importance, reverse=True)
    labels = short_names(list(costs))
    points = [
        Point(
            labels[row["policy"]],
            scale * costs[row["policy"]],
            row["accuracy"],
            (row["accuracy_low"], row["accuracy_high"]),
            highlight=row in section.choices and importance(row)[1],
            hollow=row not in section.choices,
        )
        for row in shown[:MOST_POINTS]
    ]
    part = f", {len(points)} of {len(section.rows)} policies" if len(points) < len(section.rows) else ""
    return cost_plot(
        points,
        x_label="Dollars per 1,000 requests" if section.in_dollars else "Priced tokens a question",
        y_label=f"{section.measure}, %",
        title=(f"{section.name} (n\xa0=\xa0{max(row['n'] for row in section.rows):,}{part})"),
        dollars=section.in_dollars,
        wide=wide,
    )


def _reliability(policy: str, said: Sequence[float], right: Sequence[bool]) -> str:
    return as_data_url(reliability_plot(reliability(said, right), policy))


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
