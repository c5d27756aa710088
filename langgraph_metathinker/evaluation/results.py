"""One question under one policy: a line of a run file."""

import re

from typing_extensions import TypedDict

from langgraph_metathinker.evaluation.questions import Question
from langgraph_metathinker.results import Reasoning

ORACLE = "oracle"
BASELINE = "baseline"


class Result(TypedDict):
    dataset: str
    policy: str
    effort: str
    id: str
    question: str
    choices: list[str]
    gold: str
    correct: bool
    reasoning: Reasoning


def bare_name(policy: str) -> str:
    """The name without its effort, or the file that a report puts after it."""
    return re.split(r"[@:]| \(", policy)[0]


def graded(dataset: str, question: Question, policy: str, effort: str, reasoning: Reasoning) -> Result:
    return Result(
        dataset=dataset,
        policy=policy,
        effort=effort,
        id=question.id,
        question=question.text,
        choices=list(question.choices),
        gold=question.gold,
        correct=question.is_right(reasoning["answer"]),
        reasoning=reasoning,
    )
