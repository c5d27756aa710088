"""Summarize a run as one row of figures for each data set and policy, or each recorded style."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import reduce
from statistics import fmean

from typing_extensions import TypedDict

from langgraph_metathinker.budget import NO_USAGE, add_usage, priced_tokens
from langgraph_metathinker.tuning.collected import Collected, fixed_choices
from langgraph_metathinker.tuning.runs import BASELINE, Result, bare_name, score
from langgraph_metathinker.tuning.statistics import (
    Accuracy,
    accuracy_summary,
    expected_calibration_error,
    mean_cost,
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
    cost: float | None
    """In dollars, or None if a price is unknown."""
    input_tokens: float
    output_tokens: float
    reasoning_tokens: float
    priced_tokens: float
    calls: float
    seconds: float
    estimated: bool
    no_answer_rate: float
    stopped_rate: float
    """The share of questions that a budget ended."""
    styles: dict[str, int]
    """How often each style gave the answer."""
    candidates: dict[str, int]
    """How often each candidate gave the answer."""
    agreement_with: str | None
    """The reference model, if some questions had no answer. `accuracy` is then agreement with it."""
    judged: int
    """How many replies the judge graded. What it spent on them in all is not a part of `cost`."""
    judge_cost: float | None
    judge_tokens: int
    versus_cot: Difference | None
    calibration_error: float | None


class StyleSummary(Accuracy):
    """One style or candidate on one data set. Costs are means for a question."""

    dataset: str
    style: str
    """The name of the style, the candidate or both."""
    candidate: str
    cost: float | None
    output_tokens: float
    estimated: bool
    labels: int
    """How many questions have this one as their label."""
    agreement_with: str | None


def summarize_styles(rows: Sequence[Collected], accuracy_weight: float) -> list[StyleSummary]:
    """The baseline's own figure is from the rows on which it was asked twice."""
    datasets = defaultdict(list)
    for row in rows:
        datasets[row.dataset].append(row)
    summaries = []
    for dataset, group in datasets.items():
        reference = next((row.reference_reply["candidate"] for row in group if row.reference_reply), None)
        for name in fixed_choices(group):
            keyed = [(row, key) for row in group if (key := row.key_of(name))]
            responses = [row.responses[key] for row, key in keyed]
            if scores := [each.score for each in responses if each.score is not None]:
                summaries.append(
                    StyleSummary(
                        dataset=dataset,
                        style=name,
                        candidate=responses[0].candidate,
                        **accuracy_summary(scores),
                        cost=mean_cost([each.cost for each in responses]),
                        output_tokens=fmean(each.output_tokens for each in responses),
                        estimated=any(each.estimated for each in responses),
                        labels=sum(key == row.label(accuracy_weight) for row, key in keyed),
                        agreement_with=reference,
                    )
                )
    return summaries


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
    judgements = [each["grade"] for each in results if "grade" in each and each["grade"]["by"] == "judge"]
    judge = reduce(add_usage, (each["usage"] for each in judgements), NO_USAGE)
    return Summary(
        dataset=dataset,
        policy=results[0]["policy"],
        effort=results[0]["effort"],
        **accuracy_summary([score(result) for result in results]),
        cost=mean_cost([usage["cost"] for usage in usages]),
        input_tokens=read,
        output_tokens=written,
        reasoning_tokens=fmean(usage["reasoning_tokens"] for usage in usages),
        priced_tokens=priced_tokens(read, written),
        calls=fmean(usage["calls"] for usage in usages),
        seconds=fmean(usage["seconds"] for usage in usages),
        estimated=any(usage["estimated"] for usage in usages),
        no_answer_rate=fmean(reasoning["answer"] is None for reasoning in reasonings),
        stopped_rate=fmean(reasoning["stopped"] is not None for reasoning in reasonings),
        styles=dict(Counter(reasoning["style"] for reasoning in reasonings).most_common()),
        candidates=dict(Counter(filter(None, (each["candidate"] for each in reasonings))).most_common()),
        agreement_with=next(
            (each["reference"]["candidate"] for each in results if "reference" in each), None
        ),
        judged=len(judgements),
        judge_cost=judge["cost"],
        judge_tokens=judge["input_tokens"] + judge["output_tokens"],
        versus_cot=None if results is cot else _difference(results, cot),
        calibration_error=expected_calibration_error(said, right) if said else None,
    )


def _difference(results: list[Result], others: list[Result]) -> Difference | None:
    theirs = {(other["dataset"], other["id"]): score(other) for other in others}
    pairs = [
        (score(each), theirs[key]) for each in results if (key := (each["dataset"], each["id"])) in theirs
    ]
    if not pairs:
        return None
    gain = paired_difference([ours for ours, _ in pairs], [other for _, other in pairs])
    return Difference(n=len(pairs), accuracy=gain.value, low=gain.low, high=gain.high)
