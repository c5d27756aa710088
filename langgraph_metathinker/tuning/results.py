"""Run files: a line with the version and the settings, then a line for each question under each policy."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NotRequired

from pydantic import BaseModel, NonNegativeInt, TypeAdapter
from typing_extensions import TypedDict

from langgraph_metathinker.budget import Usage
from langgraph_metathinker.results import Attempt, Reasoning, TreeNode, upgrade_attempt
from langgraph_metathinker.tuning.files import Row, at_line, json_lines
from langgraph_metathinker.tuning.journal import check_stamp
from langgraph_metathinker.tuning.questions import Question
from langgraph_metathinker.vocabulary import Kind

ORACLE = "oracle"
BASELINE = "baseline"
REFERENCE = "reference"
"""The reference model's second reply to some of the questions that have no answer."""


class Grade(TypedDict):
    """Who graded a reply, and why it is right or wrong."""

    by: Literal["answer", "judge", "checker", "recorded"]
    reason: str
    usage: Usage
    """What the judge spent. It is never a part of a policy's cost."""
    unclear: NotRequired[bool]
    """The judge's verdict could not be read, or changed with the order of the replies."""


class Reference(TypedDict):
    """The reply that stands in for a question's missing answer."""

    candidate: str
    text: str
    answer: str | None
    kind: Kind
    usage: Usage


class Result(TypedDict):
    """One question under one policy."""

    dataset: str
    policy: str
    effort: str
    id: str
    question: str
    choices: list[str]
    gold: str
    """The right answer or the reference's. Empty if there is neither."""
    correct: bool
    reasoning: Reasoning
    messages: NotRequired[list[dict[str, Any]]]
    grade: NotRequired[Grade]
    """Left out if the answer was simply compared with `gold`."""
    reference: NotRequired[Reference]
    score: NotRequired[float]
    """Replaces `correct` in the figures. See `Collected.score`."""


@dataclass(frozen=True)
class Run:
    settings: Row
    results: list[Result]
    planned: dict[str, int] = field(default_factory=dict)
    """For each data set, how many questions the run began with. Version 1 did not record it."""


class _Settings(BaseModel):
    """The settings that readers rely on."""

    model: str | None
    replay: bool
    datasets: dict[str, Any]
    routers: dict[str, Any]


_RESULT = TypeAdapter(Result)
_PLANNED = TypeAdapter(dict[str, NonNegativeInt])


def new_result(
    dataset: str, question: Question, policy: str, effort: str, reasoning: Reasoning, correct: bool
) -> Result:
    result = Result(
        dataset=dataset,
        policy=policy,
        effort=effort,
        id=question.id,
        question=question.text,
        choices=list(question.choices),
        gold=question.gold or "",
        correct=correct,
        reasoning=reasoning,
    )
    if question.messages:
        result["messages"] = list(question.messages)
    return result


def score(result: Result) -> float:
    return result.get("score", result["correct"])


def bare_name(policy: str) -> str:
    """The name without its effort, or the file that a report puts after it."""
    return re.split(r"[@:]| \(", policy)[0]


def answering_attempt(reasoning: Reasoning) -> Attempt | None:
    """The attempt that gave the answer, or the last one if there is no answer."""
    attempts = reasoning["attempts"]
    source = reasoning["answer"], reasoning["style"], reasoning["candidate"]
    winners = (each for each in attempts if (each["answer"], each["style"], each["candidate"]) == source)
    return next(winners, attempts[-1]) if reasoning["answer"] is not None else next(reversed(attempts), None)


def read_run(path: Path) -> Run:
    """Read a run file. A damaged line is refused, with its number and the cause."""
    lines = json_lines(path, may_be_torn=True)
    line, stamp = next(lines, (1, {}))
    with at_line(path, line):
        check_stamp(stamp, "run")
        _Settings.model_validate(stamp["settings"])
        planned = _PLANNED.validate_python(stamp.get("planned", {}))
    results: dict[tuple[str, str, str], Result] = {}
    for line, row in lines:
        with at_line(path, line):
            if "settings" in row:  # two commands of the first release began the file at once
                check_stamp(row, "run")
                if row["settings"] != stamp["settings"]:
                    raise ValueError("a run with other settings starts here. Keep each run in its own file.")
                continue
            result = _RESULT.validate_python(_upgraded(row))
            _check_result(result)
        results[result["dataset"], result["policy"], result["id"]] = result
    return Run(stamp["settings"], list(results.values()), planned)


def _upgraded(row: Row) -> Row:
    """A result with the keys that version 1 lacks. What is damaged is left for validation to name."""
    with suppress(KeyError, TypeError, AttributeError):
        attempts = [upgrade_attempt(each) for each in row["reasoning"]["attempts"]]
        return row | {"reasoning": {"candidate": None, **row["reasoning"], "attempts": attempts}}
    return row


def _check_result(result: Result) -> None:
    confidence = result["reasoning"]["confidence"]
    if confidence is not None and not 0 <= confidence <= 1:
        raise ValueError(f"the confidence is {confidence}, and must be from 0 to 1.")
    for attempt in result["reasoning"]["attempts"]:
        _check_tree(attempt.get("tree", []))


def _check_tree(tree: list[TreeNode]) -> None:
    seen: set[int | None] = {None}
    for node in tree:
        if node["parent"] not in seen:
            raise ValueError(
                f"node {node['id']} of a search tree has the parent {node['parent']}, which is not before it."
            )
        seen.add(node["id"])
