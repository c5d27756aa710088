"""Collected rows, reduced to what a router learns from."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import numpy as np

from langgraph_metathinker.budget import priced_tokens
from langgraph_metathinker.features import Signature, signature_of, varying_text
from langgraph_metathinker.models.tokens import TOKENS_PER_MESSAGE, count_tokens
from langgraph_metathinker.problem import problem_in
from langgraph_metathinker.results import new_turn
from langgraph_metathinker.selection.policy import answer_numbers
from langgraph_metathinker.selection.routers.cascade import describe, reply_signals
from langgraph_metathinker.selection.routers.encoder import Encoder
from langgraph_metathinker.selection.routers.lines import Vector
from langgraph_metathinker.selection.routers.router_policy import wants_prose
from langgraph_metathinker.selection.view import TurnView
from langgraph_metathinker.styles import BUILT_IN, DIRECT
from langgraph_metathinker.tuning.collected import Collected, Response
from langgraph_metathinker.tuning.fitting.regression import Ridge

_ANSWER_FORMAT_TOKENS = 25
_EASE_PENALTY = 2.0
_LEAST_PROSE = 0.05
_TEMPLATE_ROWS = 500


@dataclass(frozen=True, eq=False)
class Case:
    """A row with its replies by arm. Each has input tokens and a cost, in the unit of the fit."""

    row: Collected
    replies: Mapping[str, Response]
    keys: Mapping[str, str]
    """The row's own key for each arm's reply."""
    signature: Signature | None

    @cached_property
    def view(self) -> TurnView:
        """The request as a policy sees it before any attempt."""
        request = self.row.question.request
        turn = new_turn(is_plain=not request.is_bare)
        return TurnView(problem_in(request.messages, request.loop_start), BUILT_IN, turn, request)

    @cached_property
    def description(self) -> tuple[str, Vector]:
        return describe(self.view.problem, self.view.request, self.signature)

    @cached_property
    def answers(self) -> dict[str, int]:
        """A number for each arm that gave an answer. Equal answers have the same number."""
        stated = {arm: each.stated_answer or each.answer for arm, each in self.replies.items()}
        given = {arm: answer for arm, answer in stated.items() if answer is not None}
        distinct = list(dict.fromkeys(given.values()))
        numbers = dict(zip(distinct, answer_numbers(distinct), strict=True))
        return {arm: numbers[answer] for arm, answer in given.items()}

    @cached_property
    def signals(self) -> dict[str, dict[str, float]]:
        return {
            arm: reply_signals(each.text, each.answer or "", each.stated_confidence, each.output_tokens)
            for arm, each in self.replies.items()
        }


def make_cases(rows: Sequence[Collected], signature: Signature | None = None) -> list[Case]:
    """Costs are dollars if any reply has a price, and otherwise priced tokens."""
    counted = [{key: _with_input_tokens(row, each) for key, each in row.responses.items()} for row in rows]
    rates = _token_rates([each for replies in counted for each in replies.values()])

    def with_cost(reply: Response) -> Response:
        if reply.cost is not None:
            return reply
        return replace(reply, cost=rates.get(reply.candidate, 1) * tokens_of(reply))

    return [
        Case(row, {arm: with_cost(replies[key]) for arm, key in keys.items()}, keys, signature)
        for row, replies, keys in zip(rows, counted, _keys_by_arm(rows), strict=True)
    ]


def template_of(rows: Sequence[Collected], given: Signature | None) -> Signature | None:
    """The signature of a template that the user's messages share, if there is one to leave out."""
    requests = [row.question.request for row in rows[:: 1 + len(rows) // _TEMPLATE_ROWS]]
    signature = given or signature_of(requests)
    # Which of several templates a request has may be the very thing to route by.
    if not signature or (not given and len(signature["forms"]) > 1):
        return None
    shortened = sum(varying_text(each, signature) != varying_text(each) for each in requests)
    return signature if 2 * shortened > len(requests) else None


def tokens_of(reply: Response) -> float:
    return priced_tokens(reply.input_tokens or 0, reply.output_tokens)


def arm_names(cases: Sequence[Case]) -> list[str]:
    """Every arm, in the order of the case that has the most."""
    fullest_first = sorted(cases, key=lambda case: -len(case.replies))
    return list(dict.fromkeys(name for case in fullest_first for name in case.replies))


def has_open(cases: Sequence[Case]) -> bool:
    """Whether some requests are open, or more than a stray few read as if they needed prose."""
    if any(case.row.kind == "open" for case in cases):
        return True
    return sum(wants_prose(case.view) for case in cases) > _LEAST_PROSE * len(cases)


def column(cases: Sequence[Case], arm: str, field: str) -> Vector:
    """One field of an arm's replies. It is NaN where the reply or its value is missing."""
    return np.array([getattr(case.replies.get(arm), field, None) for case in cases], dtype=float)


def scores_of(cases: Sequence[Case], arm: str) -> Vector:
    """An arm's scores, for choosing a policy and never for reporting one. NaN where it has no reply.

    The reference's only reply has no score. It gets what the reference scored when it was asked twice on
    rows like this one: it agrees with itself more often where the other arms agree with it.
    """
    scores = column(cases, arm, "score")
    is_known = ~np.isnan(scores)
    is_reference = np.array([arm in case.replies for case in cases]) & ~is_known
    if not is_reference.any():
        return scores
    if not (twice := is_known & np.array([case.row.asked_twice for case in cases])).any():
        return np.where(is_reference, 1, scores)
    others = [[each.score or 0 for name, each in case.replies.items() if name != arm] for case in cases]
    ease = np.array([[fmean(each or [0.5])] for each in others])
    bias, weights, _ = Ridge(ease[twice], [_EASE_PENALTY]).fit(scores[twice, None])
    return np.where(is_reference, (bias + ease @ weights)[:, 0].clip(0, 1), scores)


def embed(cases: Sequence[Case], encoder: Encoder) -> dict[Case, Vector]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # the encoder releases the GIL
        try:
            vectors = pool.map(encoder.embed_ends, [case.description[0] for case in cases])
            return dict(zip(cases, vectors, strict=True))
        finally:
            pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the rest


def _token_rates(replies: Sequence[Response]) -> dict[str, float]:
    """Each candidate's mean dollars for a priced token, which stands in where a reply lacks its cost."""
    rates = defaultdict(list)
    for reply in replies:
        if reply.cost is not None:
            rates[reply.candidate].append(reply.cost / max(tokens_of(reply), 1))
    if rates and (
        unpriced := dict.fromkeys(each.candidate for each in replies if each.candidate not in rates)
    ):
        raise ValueError(
            f"The replies of {', '.join(rates)} have a cost in dollars, and those of {', '.join(unpriced)} "
            "have none, so they cannot be compared. Collect with a price for each, or leave some out."
        )
    return {name: fmean(each) for name, each in rates.items()}


def _keys_by_arm(rows: Sequence[Collected]) -> list[dict[str, str]]:
    """For each row, the key of each arm's reply. The two have the same name, but for two cases.

    A candidate that replied once to each question, in whichever style `auto` chose, is one arm. And a
    candidate's `direct` reply to an open request stands in for its other styles, as it would in the graph.
    """
    keys: dict[str, dict[str, None]] = defaultdict(dict)
    compared: set[str] = set()
    for row in rows:
        counts = Counter(each.candidate for each in row.responses.values())
        compared.update(candidate for candidate, count in counts.items() if count > 1)
        for key, each in row.responses.items():
            keys[each.candidate][key] = None

    def arms(row: Collected, key: str, reply: Response) -> list[str]:
        own = keys[reply.candidate]
        if reply.candidate not in compared and len(own) > 1:
            return [reply.candidate]
        is_direct = reply.style == DIRECT.name and row.kind == "open"
        return [other for other in own if is_direct and other not in row.responses] or [key]

    return [{arm: key for key, each in row.responses.items() for arm in arms(row, key, each)} for row in rows]


def _with_input_tokens(row: Collected, reply: Response) -> Response:
    """Estimate the prompt, if it was not counted."""
    if reply.input_tokens:
        return reply
    texts = [row.question.text, *row.question.choices]
    if reply.style in BUILT_IN:
        notation = BUILT_IN[reply.style].notation(row.kind)
        texts += [notation.instructions, *(text for example in notation.examples for text in example)]
    tokens = _ANSWER_FORMAT_TOKENS + sum(count_tokens(text) + TOKENS_PER_MESSAGE for text in texts)
    return replace(reply, input_tokens=tokens)
