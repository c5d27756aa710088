"""Run files: a line with the version and the settings, then a line for each question under each policy."""

import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from langgraph_metathinker.evaluation.files import Row, at_line, json_lines
from langgraph_metathinker.evaluation.journal import check_stamp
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


_RESULT = TypeAdapter(Result)


@dataclass(frozen=True)
class Run:
    settings: Row
    results: list[Result]


def read_run(path: Path) -> Run:
    lines = json_lines(path, may_be_torn=True)
    line, stamp = next(lines, (1, {}))
    with at_line(path, line):
        check_stamp(stamp, "run")
    results = {}
    for line, row in lines:
        if row == stamp:  # two commands began the file at once
            continue
        with at_line(path, line):
            result = _RESULT.validate_python(row)
        results[result["dataset"], result["policy"], result["id"]] = result
    return Run(stamp["settings"], list(results.values()))
