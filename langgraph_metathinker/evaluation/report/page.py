"""Fill the page's template."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from langgraph_metathinker.evaluation import figures
from langgraph_metathinker.evaluation.report.comparison import Comparison
from langgraph_metathinker.evaluation.report.plots import as_data_url, frontier_plot, reliability_plot
from langgraph_metathinker.evaluation.results import Result
from langgraph_metathinker.evaluation.statistics import expected_calibration_error, reliability
from langgraph_metathinker.evaluation.summary import confidences
from langgraph_metathinker.problem import lettered
from langgraph_metathinker.results import TreeNode


def write_page(comparison: Comparison, path: Path) -> None:
    environment = Environment(
        loader=PackageLoader(__package__ or "", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    policies = comparison.policies
    by_policy, by_question = defaultdict(list), defaultdict(list)
    for result in comparison.results:
        by_policy[result["policy"]].append(result)
        by_question[result["dataset"], result["id"]].append(result)
    rated = {policy: pairs for policy, results in by_policy.items() if (pairs := confidences(results))[0]}
    bins = {policy: reliability(*pairs) for policy, pairs in rated.items()}

    page = environment.get_template("page.html").stream(
        runs=comparison.runs,
        policies=policies,
        datasets=comparison.datasets,
        plots={
            name: as_data_url(frontier_plot(rows, policies)) for name, rows in comparison.datasets.items()
        },
        choices={policy: _styles_by_kind(results) for policy, results in by_policy.items()},
        calibration={
            policy: (len(pairs[0]), expected_calibration_error(*pairs)) for policy, pairs in rated.items()
        },
        reliability_plot=bins and as_data_url(reliability_plot(bins, policies)),
        questions=list(by_question.values()),
        figures=figures,
        lettered=lettered,
        depth_first=_depth_first,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", errors="replace") as file:  # a reply may hold half a character
        file.writelines(page)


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
