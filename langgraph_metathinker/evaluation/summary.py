"""Summarize results as one row of figures for each data set and policy."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from typing_extensions import TypedDict

from langgraph_metathinker.budget import priced_tokens
from langgraph_metathinker.evaluation.results import BASELINE, Result, bare_name
from langgraph_metathinker.evaluation.statistics import (
    Accuracy,
    accuracy_summary,
    expected_calibration_error,
    paired_difference,
)

ALL = "all"


class Difference(TypedDict):
    n: int
    accuracy: float
    low: float
    high: float


class Summary(Accuracy):
    """Rates run from 0 to 1. Costs are means for a question."""

    dataset: str
    policy: str
    effort: str
    input_tokens: float
    output_tokens: float
    priced_tokens: float
    calls: float
    seconds: float
    estimated: bool
    no_answer_rate: float
    stopped_rate: float
    """The share of questions that a budget ended."""
    styles: dict[str, int]
    """How often each style gave the answer."""
    versus_cot: Difference | None
    calibration_error: float | None


def summarize(results: Sequence[Result], *, pooled: bool = False) -> list[Summary]:
    """Rows in the order of the results.

    With `pooled`, the data sets count as one, named "all", for the policies that ran on each of them.
    """
    groups: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        groups[ALL if pooled else result["dataset"]][result["policy"]].append(result)
    datasets = {result["dataset"] for result in results}
    return [
        _summary(dataset, group, _cot_results(policies))
        for dataset, policies in groups.items()
        for group in policies.values()
        if not pooled or {result["dataset"] for result in group} == datasets
    ]


def confidences(results: Sequence[Result]) -> tuple[list[float], list[bool]]:
    """The confidences that were given, and whether those answers were right."""
    pairs = [
        (said, each["correct"]) for each in results if (said := each["reasoning"]["confidence"]) is not None
    ]
    return [said for said, _ in pairs], [right for _, right in pairs]


def _cot_results(policies: dict[str, list[Result]]) -> list[Result]:
    """The results of `cot`, or else of a replay's baseline, which has the same replies."""
    return next(
        (policies[name] for wanted in ("cot", BASELINE) for name in policies if bare_name(name) == wanted), []
    )


def _summary(dataset: str, results: list[Result], cot: list[Result]) -> Summary:
    reasonings = [result["reasoning"] for result in results]
    usages = [reasoning["usage"] for reasoning in reasonings]
    read, written = fmean(u["input_tokens"] for u in usages), fmean(u["output_tokens"] for u in usages)
    said, right = confidences(results)
    return Summary(
        dataset=dataset,
        policy=results[0]["policy"],
        effort=results[0]["effort"],
        **accuracy_summary([result["correct"] for result in results]),
        input_tokens=read,
        output_tokens=written,
        priced_tokens=priced_tokens(read, written),
        calls=fmean(usage["calls"] for usage in usages),
        seconds=fmean(usage["seconds"] for usage in usages),
        estimated=any(usage["estimated"] for usage in usages),
        no_answer_rate=fmean(reasoning["answer"] is None for reasoning in reasonings),
        stopped_rate=fmean(reasoning["stopped"] is not None for reasoning in reasonings),
        styles=dict(Counter(reasoning["style"] for reasoning in reasonings).most_common()),
        versus_cot=None if results is cot else _difference(results, cot),
        calibration_error=expected_calibration_error(said, right) if said else None,
    )


def _difference(results: list[Result], others: list[Result]) -> Difference | None:
    theirs = {(other["dataset"], other["id"]): other["correct"] for other in others}
    pairs = [
        (each["correct"], theirs[key]) for each in results if (key := (each["dataset"], each["id"])) in theirs
    ]
    if not pairs:
        return None
    gain = paired_difference([ours for ours, _ in pairs], [other for _, other in pairs])
    return Difference(n=len(pairs), accuracy=gain.value, low=gain.low, high=gain.high)
