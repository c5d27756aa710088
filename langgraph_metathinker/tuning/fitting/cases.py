"""Collected rows, reduced to what a router learns from."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from statistics import fmean

from langgraph_metathinker.budget import priced_tokens
from langgraph_metathinker.models.tokens import TOKENS_PER_MESSAGE, count_tokens
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.selection.policy import answer_numbers
from langgraph_metathinker.selection.routers.cascade import reply_signals
from langgraph_metathinker.selection.routers.lines import Vector
from langgraph_metathinker.styles import BUILT_IN, DIRECT
from langgraph_metathinker.tuning.collected import Collected, Response

_ANSWER_FORMAT_TOKENS = 25
_MIN_REPLIES = 20


@dataclass(frozen=True)
class Recording:
    """One recorded reply, with what is derived from it."""

    key: str
    response: Response
    answer: int | None
    """Equal answers have the same number."""
    signals: Mapping[str, float]
    input_tokens: int
    """Estimated if it was not recorded."""
    cost: float
    """In dollars if the fit is, and otherwise in priced tokens."""

    @property
    def correct(self) -> bool:
        """A reply with no answer that the graph can read is of no use, whatever its label says."""
        return self.response.correct and self.answer is not None

    @property
    def priced_tokens(self) -> float:
        return priced_tokens(self.input_tokens, self.response.output_tokens)

    def cost_within(self, output_tokens: int) -> float:
        """The cost if the reply had been cut off after this many tokens."""
        if output_tokens >= self.response.output_tokens:
            return self.cost
        return self.cost * priced_tokens(self.input_tokens, output_tokens) / self.priced_tokens


@dataclass(frozen=True)
class Case:
    """A question with its features, and its recorded replies by arm."""

    row: Collected
    embedding: Vector
    replies: Mapping[str, Recording]


def make_cases(rows: Sequence[Collected], embed: Callable[[Problem], Vector]) -> list[Case]:
    """Cases whose arms are the file's keys, with costs in priced tokens."""
    # The encoder releases the GIL, so its threads run while this one reads the replies.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        try:
            embeddings = pool.map(embed, map(problem_of, rows))
            replies = [recordings_of(row) for row in rows]
            return [Case(*each) for each in zip(rows, embeddings, replies, strict=True)]
        finally:
            pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the rest


def problem_of(row: Collected) -> Problem:
    return Problem(row.question.text, row.question.choices)


def recordings_of(row: Collected) -> dict[str, Recording]:
    stated = {key: each.stated_answer or each.answer for key, each in row.responses.items()}
    distinct = list(dict.fromkeys(answer for answer in stated.values() if answer is not None))
    numbers: dict[str | None, int] = dict(zip(distinct, answer_numbers(distinct), strict=True))
    recordings = {}
    for key, each in row.responses.items():
        signals = reply_signals(each.text, each.answer or "", each.stated_confidence, each.output_tokens)
        read = each.input_tokens or _prompt_tokens(row, each.style)
        cost = priced_tokens(read, each.output_tokens)
        recordings[key] = Recording(key, each, numbers.get(stated[key]), signals, read, cost)
    return recordings


def is_priced(rows: Sequence[Collected]) -> bool:
    """Whether the replies have costs in dollars. Raises ValueError if only some candidates' do."""
    responses = [(each.candidate or key, each) for row in rows for key, each in row.responses.items()]
    priced = dict.fromkeys(name for name, each in responses if each.cost is not None)
    if priced and (unpriced := dict.fromkeys(name for name, _ in responses if name not in priced)):
        raise ValueError(
            f"The replies of {', '.join(priced)} have a cost in dollars, and those of {', '.join(unpriced)} "
            "have none, so they cannot be compared. Collect with a price for each, or leave some out."
        )
    return bool(priced)


def in_dollars(cases: Sequence[Case]) -> list[Case]:
    """The cases with their recorded costs. A reply that lacks one is charged at its candidate's mean rate."""
    rates = defaultdict(list)
    for each in (each for case in cases for each in case.replies.values()):
        if each.response.cost is not None:
            rates[each.response.candidate or each.key].append(each.response.cost / each.priced_tokens)
    mean_rates = {name: fmean(each) for name, each in rates.items()}

    def priced(each: Recording) -> Recording:
        estimate = mean_rates[each.response.candidate or each.key] * each.priced_tokens
        return replace(each, cost=estimate if each.response.cost is None else each.response.cost)

    return [
        replace(case, replies={key: priced(each) for key, each in case.replies.items()}) for case in cases
    ]


def by_arm(cases: Sequence[Case]) -> list[Case]:
    """The cases with their replies under the names of arms.

    A candidate that replied once to each question, in whichever style `auto` chose, is one arm. A
    candidate's `direct` reply to an open request stands in for its other arms, as it would in the graph.
    """
    keys: dict[str | None, dict[str, None]] = defaultdict(dict)
    compared: set[str | None] = {None}
    for case in cases:
        counts = Counter(each.response.candidate for each in case.replies.values())
        compared.update(candidate for candidate, count in counts.items() if count > 1)
        for key, each in case.replies.items():
            keys[each.response.candidate][key] = None

    def arms(case: Case, each: Recording) -> list[str]:
        candidate = each.response.candidate
        if candidate and candidate not in compared and len(keys[candidate]) > 1:
            return [candidate]
        lacking = [key for key in keys[candidate] if key not in case.replies]
        return (
            lacking
            if lacking and each.response.style == DIRECT.name and case.row.kind == "open"
            else [each.key]
        )

    return [
        replace(case, replies={name: each for each in case.replies.values() for name in arms(case, each)})
        for case in cases
    ]


def without_rare_arms(cases: Sequence[Case]) -> list[Case]:
    """Drop arms with too few replies to be measured, and then any case that has none left."""
    counts = Counter(name for case in cases for name in case.replies)
    enough = min(_MIN_REPLIES, max(counts.values()) / 2)
    kept = ({name: each for name, each in case.replies.items() if counts[name] >= enough} for case in cases)
    return [replace(case, replies=replies) for case, replies in zip(cases, kept, strict=True) if replies]


def arm_names(cases: Sequence[Case]) -> list[str]:
    """Every arm, in the order of the case that has the most."""
    fullest_first = sorted(cases, key=lambda case: -len(case.replies))
    return list(dict.fromkeys(name for case in fullest_first for name in case.replies))


def model_of(cases: Sequence[Case]) -> str | None:
    return ", ".join(sorted({case.row.model for case in cases if case.row.model})) or None


def _prompt_tokens(row: Collected, style: str | None) -> int:
    """An estimate, for a reply whose prompt was not counted."""
    texts = [problem_of(row).text]
    if style in BUILT_IN:
        notation = BUILT_IN[style].notation(row.kind)
        texts += [notation.instructions, *(text for example in notation.examples for text in example)]
    return _ANSWER_FORMAT_TOKENS + sum(count_tokens(text) + TOKENS_PER_MESSAGE for text in texts)
