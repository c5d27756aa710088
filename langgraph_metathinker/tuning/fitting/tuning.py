"""What `tune` says once its router is fitted: the conclusion, the code to paste, and the report."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from langgraph_metathinker.models.prices import dollars
from langgraph_metathinker.styles import Style
from langgraph_metathinker.tuning import figures
from langgraph_metathinker.tuning.collected import Collected, Response
from langgraph_metathinker.tuning.fitting.fit import Fit
from langgraph_metathinker.tuning.fitting.prediction import Prediction
from langgraph_metathinker.tuning.fitting.validation import ENOUGH_QUESTIONS, Figures, Played
from langgraph_metathinker.tuning.policies import Conditions
from langgraph_metathinker.tuning.replay import recorded_reasoning, recorded_result
from langgraph_metathinker.tuning.report.page import write_tuning_page
from langgraph_metathinker.tuning.results import Result
from langgraph_metathinker.tuning.summary import summarize

# Below this, the reference says too little about a request for agreement with it to mean much.
_LOW_SELF_AGREEMENT = 0.5


def with_prices(rows: Sequence[Collected], conditions: Conditions) -> list[Collected]:
    """Price the replies that were collected before their model's price was given."""

    def priced(response: Response) -> Response:
        if response.cost is not None or not conditions.prices:
            return response
        cost = dollars(
            conditions.ladder.by_name[str(response.candidate)],
            input_tokens=response.input_tokens or 0,
            output_tokens=response.output_tokens,
            cache_read_tokens=response.cached_tokens,
        )
        return replace(response, cost=cost)

    return [
        replace(row, responses={key: priced(each) for key, each in row.responses.items()}) for row in rows
    ]


def agreement_with(rows: Sequence[Collected]) -> str | None:
    """The reference model, if some rows have no answer."""
    return next((row.reference_reply["candidate"] for row in rows if row.reference_reply), None)


def conclusion(fit: Fit, rows: Sequence[Collected], router_file: Path) -> list[str]:
    """What to deploy, its figures beside the best single model's, and whether the difference is noise."""
    prediction, reference = fit.prediction, agreement_with(rows)
    measure = f"agreement with {reference}" if reference else "accuracy"

    def result(row: Figures) -> str:
        if prediction.unit == "dollars":
            cost = f"{figures.dollars(1000 * row['cost'])} per 1,000 requests"
        else:
            cost = f"{row['cost']:,.0f} priced tokens a request"
        return f"{row['accuracy']:.1%} {measure}, at {cost}"

    lines = [
        _advice(fit, len(rows), router_file),
        f"Router: {result(prediction.router)}.",
        f"Best single model, {prediction.best['policy']}: {result(prediction.best)}.",
        _difference(prediction),
    ]
    if repeats := [row for row in rows if row.asked_twice]:
        share = repeats[0].self_agreement
        doubt = " That is too seldom to tune on: give answers, a --checker or a better --judge."
        lines.append(
            f"Asked twice on {len(repeats):,} of the rows, {reference} agreed with itself on {share:.0%}, "
            f"so the loss is measured from that.{doubt if share < _LOW_SELF_AGREEMENT else ''}"
        )
    if prediction.unit != "dollars":
        lines.append(
            "No prices are known, so cost is priced tokens: input + 4 × output, whatever the model's size. "
            "Give --price to compare dollars."
        )
    return lines


def deploy_code(conditions: Conditions, router_file: Path) -> str:
    """The Python that builds the tuned graph."""
    imports, candidates = {"Router", "create_metathinker"}, []
    for name in conditions.models:
        if price := conditions.prices.get(name):
            imports |= {"Candidate", "Price"}
            rates = ", ".join(f"{key}={rate!r}" for key, rate in price.model_dump(exclude_none=True).items())
            candidates.append(f"Candidate({_quoted(name)}, price=Price({rates}))")
        else:
            candidates.append(_quoted(name))
    arguments = [f"[{', '.join(candidates)}]", f"selector=Router({_quoted(router_file.as_posix())})"]
    if conditions.styles:
        imports.add("Style")
        styles = (
            f"Style(**{each.definition()!r})" if isinstance(each, Style) else _quoted(each)
            for each in conditions.styles
        )
        arguments.append(f"styles=[{', '.join(styles)}]")
    lines = [
        f"from langgraph_metathinker import {', '.join(sorted(imports))}",
        "",
        "graph = create_metathinker(",
        *(f"    {argument}," for argument in arguments),
        ")",
    ]
    return "\n".join(lines)


def write_report(path: Path, fit: Fit, lines: Sequence[str], code: str) -> None:
    """Write the page, with the router's held-out results beside each single model's."""
    prediction = fit.prediction
    played = {"router": prediction.outcomes, **prediction.alone}
    results = [_result(name, each, prediction) for name, group in played.items() for each in group]
    several = len({result["dataset"] for result in results}) > 1
    descriptions = dict.fromkeys(prediction.alone, "This candidate alone, asked once.")
    descriptions["router"] = f"{fit.summary} Each question was scored by a router fitted without it."
    summaries = [*(summarize(results, pooled=True) if several else ()), *summarize(results)]
    write_tuning_page(path, lines, results, summaries, descriptions, code, prediction.best["policy"])


def _advice(fit: Fit, rows: int, router_file: Path) -> str:
    used = list(fit.router.cascade.caps)
    if not fit.prediction.enough:
        return (
            f"Too few rows to tell: there are {rows:,}, and it takes {ENOUGH_QUESTIONS} or more. "
            f"Take {router_file} and these figures as a first look. {fit.summary}"
        )
    if len(used) == 1 and not any(fit.router.cascade.caps.values()):
        return f"Deploy {used[0]} alone: routing gains nothing here. {router_file} does just that."
    return f"Deploy the router in {router_file}. {fit.summary}"


def _difference(prediction: Prediction) -> str:
    points, low, high = (100 * each for each in prediction.gain_over_best)
    verdict = "within noise" if low <= 0 <= high else "beyond noise"
    interval = f"95% interval {low:+.1f} to {high:+.1f}"
    text = f"The difference is {points:+.1f} points ({interval}), which is {verdict}."
    if not prediction.best["cost"] or not (
        change := round(100 * (prediction.router["cost"] / prediction.best["cost"] - 1))
    ):
        return f"{text} The cost is the same."
    return f"{text} The router costs {abs(change)}% {'less' if change < 0 else 'more'}."


def _result(policy: str, played: Played, prediction: Prediction) -> Result:
    reasoning = recorded_reasoning(played.row, played.tried, played.winner)
    reasoning["confidence"] = played.confidence
    # A reply that the router's cap cuts off costs less than it did when it was recorded.
    reasoning["usage"] = {
        **reasoning["usage"],
        "output_tokens": played.output_tokens,
        "cost": played.cost if prediction.unit == "dollars" else None,
    }
    effort = "medium" if policy == "router" else "low"
    return recorded_result(played.row, policy, effort, reasoning, played.correct, played.tried, played.winner)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
