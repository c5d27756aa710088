"""Write the page of `tune`: its conclusion, each feature's candidates, and every request."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from langgraph_metathinker.chat_format import message_from_json, transcript
from langgraph_metathinker.tuning.collected import Collected, Response
from langgraph_metathinker.tuning.conclusion import Conclusion
from langgraph_metathinker.tuning.loss import pair
from langgraph_metathinker.tuning.report.plots import MOST_POINTS, Point, as_data_url, cost_plot, short_names
from langgraph_metathinker.tuning.report.rendering import write_html
from langgraph_metathinker.tuning.statistics import best_mix
from langgraph_metathinker.tuning.verdicts import Assessment

_PAGE_CHARACTERS = 20_000_000
"""About what a browser opens with ease. Long texts lose their middles to keep a page under it."""
_LEAST_CHARACTERS = 2000


class _Request(NamedTuple):
    row: Collected
    goes_to: str | None
    """The arm that answers it under the config."""
    scored_on: str | None
    """The arm that answered when the row was left out of the fit."""
    change: float
    """That arm's score less the baseline's."""


def write_tuning_page(path: Path, conclusion: Conclusion) -> None:
    requests = [list(_requests(feature)) for feature in conclusion.features]
    texts = sum(1 + len(each.row.responses) for own in requests for each in own)
    limit = max(_PAGE_CHARACTERS // max(texts, 1), _LEAST_CHARACTERS)
    arms = dict.fromkeys(arm for feature in conclusion.features for arm in feature.fit.alone)
    write_html(
        path,
        "tuning.html",
        conclusion=conclusion,
        plots=[_plot(conclusion, feature) for feature in conclusion.features],
        requests=requests,
        answered=[Counter(each.goes_to for each in own) for own in requests],
        in_use={each.goes_to for own in requests for each in own},
        numbers={arm: number for number, arm in enumerate(arms)},
        asked=lambda row: transcript(row.question.request.messages, limit),
        written=lambda reply: _written(reply, limit),
    )


def _requests(feature: Assessment) -> Iterator[_Request]:
    fit = feature.fit
    held_out = {id(each.row): each for each in feature.held_out}
    final = {id(each.row): each.winner for each in fit.final}
    for row in (each.row for each in fit.alone[fit.baseline]):
        goes_to = fit.baseline if feature.verdict == "keep" else final.get(id(row))
        if played := held_out.get(id(row)):
            scores = pair(row, fit.baseline, played.winner, played.score)
            yield _Request(row, goes_to, played.winner, scores.score - scores.baseline)
        else:
            yield _Request(row, goes_to, goes_to, 0)


def _written(reply: Response, limit: int) -> str:
    """An agent's whole run, or else the reply with its tool calls."""
    own = {"role": "assistant", "content": reply.text, "tool_calls": list(reply.tool_calls)}
    return transcript([message_from_json(each) for each in reply.transcript or [own]], limit)


def _plot(conclusion: Conclusion, feature: Assessment) -> str | None:
    """The policy beside the arms that had most of the rows, and their best mix at each cost."""
    fit, scale = feature.fit, conclusion.scale
    arms = {arm: (scale * each.cost, each.accuracy) for arm, each in feature.rivals.items()}
    if len(arms) < 2:
        return None
    chosen = fit.baseline if feature.verdict == "keep" else fit.fixed
    ranked = sorted(arms, key=lambda arm: (arm not in (chosen, fit.baseline), -arms[arm][1]))
    names = short_names(ranked)
    names[fit.baseline] += " (baseline)"
    points = [Point(names[arm], *arms[arm], highlight=arm == chosen) for arm in ranked[: MOST_POINTS - 1]]
    if not fit.fixed:
        points.append(
            Point("policy", scale * feature.policy.cost, feature.policy.accuracy, highlight=not chosen)
        )
    # Between two arms a mix is a straight line, which a log scale bends.
    costs = sorted(cost for cost, _ in arms.values())
    steps = [cost for low, high in pairwise(costs) for cost in np.linspace(low, high, 20).tolist()]
    curve = [
        (cost, sum(share * arms[arm][1] for arm, share in best_mix(arms, cost).items())) for cost in steps
    ]
    figure = cost_plot(
        points,
        x_label=f"{'Dollars' if conclusion.in_dollars else 'Priced tokens'} {conclusion.per}",
        y_label=f"{conclusion.measure(feature)}, %",
        curve=curve,
        dollars=conclusion.in_dollars,
    )
    return as_data_url(figure)
