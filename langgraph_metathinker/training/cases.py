"""Collected replies, reduced to what a router learns from."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from langgraph_metathinker.budget import priced_tokens
from langgraph_metathinker.evaluation.collected import Collected
from langgraph_metathinker.llm.replies import TOKENS_PER_MESSAGE
from langgraph_metathinker.llm.tokens import count_tokens
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.routing.policy import answer_numbers
from langgraph_metathinker.routing.signals import Sign, read_signs
from langgraph_metathinker.routing.style_router import Vector
from langgraph_metathinker.styles import BUILT_IN
from langgraph_metathinker.vocabulary import Kind

# A kind with fewer questions than both of these is a few misread ones, and is better left to the table.
MIN_QUESTIONS, MIN_SHARE = 20, 0.05
_ANSWER_FORMAT_TOKENS = 25


@dataclass(frozen=True)
class Trial:
    """One style's reply to one question."""

    correct: bool
    answer: int | None
    """Equal answers have the same number."""
    signs: Mapping[Sign, float]
    cost: float
    output_tokens: int


@dataclass(frozen=True)
class Case:
    row: Collected
    embedding: Vector
    trials: Mapping[str, Trial]


def make_cases(rows: Sequence[Collected], embed: Callable[[str], Vector]) -> list[Case]:
    return [
        Case(row, embed(Problem(row.question.text, row.question.choices).text), trials_of(row))
        for row in rows
    ]


def by_kind(cases: Sequence[Case]) -> dict[Kind, tuple[list[str], list[Case]]]:
    """For each kind, the styles that most of its questions have, and the questions that have them all."""
    groups: dict[Kind, list[Case]] = defaultdict(list)
    for case in cases:
        groups[case.row.kind].append(case)
    found = {}
    for kind, group in groups.items():
        counts = Counter(style for case in group for style in case.trials)
        styles = [style for style, count in counts.items() if count > len(group) / 2]
        whole = [case for case in group if all(style in case.trials for style in styles)]
        if not (styles and whole):
            raise ValueError(f"The {kind} questions do not share their styles. Collect the same for each.")
        if len(whole) >= min(MIN_QUESTIONS, MIN_SHARE * len(cases)):
            found[kind] = styles, whole
    return found


def trials_of(row: Collected) -> dict[str, Trial]:
    answers = {style: each.answer for style, each in row.responses.items() if each.answer is not None}
    numbers = dict(zip(answers, answer_numbers(list(answers.values())), strict=True))
    return {
        style: Trial(
            response.correct,
            numbers.get(style),
            read_signs(response.text, response.answer or ""),
            priced_tokens(response.input_tokens or _prompt_tokens(row, style), response.output_tokens),
            response.output_tokens,
        )
        for style, response in row.responses.items()
    }


def _prompt_tokens(row: Collected, style: str) -> int:
    """An estimate, for a reply whose prompt was not counted."""
    texts = [Problem(row.question.text, row.question.choices).text]
    if style in BUILT_IN:
        notation = BUILT_IN[style].notation(row.kind)
        texts += [notation.instructions, *(text for example in notation.examples for text in example)]
    return _ANSWER_FORMAT_TOKENS + sum(count_tokens(text) + TOKENS_PER_MESSAGE for text in texts)
