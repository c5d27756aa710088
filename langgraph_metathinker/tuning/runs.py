"""A run, as the tables and the report see it: one result for each question under each policy."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NotRequired

from typing_extensions import TypedDict

from langgraph_metathinker.answers import final_answer, split_confidence
from langgraph_metathinker.grading import Grade
from langgraph_metathinker.results import Attempt, Reasoning, TreeNode
from langgraph_metathinker.tuning.collected import Collected, Response, read_collected
from langgraph_metathinker.tuning.collected import Reference as Reference
from langgraph_metathinker.tuning.files import Row
from langgraph_metathinker.tuning.questions import Question
from langgraph_metathinker.vocabulary import Outcome

ORACLE = "oracle"
BASELINE = "baseline"
REFERENCE = "reference"
"""The reference model's second reply to some of the questions that have no answer."""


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
    """From 0 to 1, where that says more than `correct`."""


@dataclass(frozen=True)
class Run:
    settings: Row
    results: list[Result]
    planned: dict[str, int] = field(default_factory=dict)
    """For each data set, how many questions the run began with, if the file says."""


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


def results_of(rows: Sequence[Collected]) -> list[Result]:
    """A result for each graded reply, with its key as the policy. They are grouped by data set and key."""
    results = [
        _result(row, key, each)
        for row in rows
        for key, each in row.responses.items()
        if each.score is not None
    ]
    datasets = list(dict.fromkeys(row.dataset for row in rows))
    keys = list(dict.fromkeys(key for row in rows for key in row.responses))
    return sorted(results, key=lambda each: (datasets.index(each["dataset"]), keys.index(each["policy"])))


def response_of(reasoning: Reasoning) -> Response:
    """A turn as a reply that is not yet graded."""
    attempt, answer = answering_attempt(reasoning), final_answer(reasoning)
    text, confidence = (attempt["text"], attempt.get("stated_confidence")) if attempt else ("", None)
    if attempt and "tree" in attempt:  # a path does not always end in its answer, and a dead end has none
        text = "" if attempt["answer"] is None else f"{text}\nAnswer: {attempt['answer']}"
    return Response(
        text if confidence is None else split_confidence(text)[0],
        answer.value if answer else None,
        None,
        **reasoning["usage"],
        stated_answer=answer.stated if answer else None,
        stated_confidence=confidence,
        asked_confidence=confidence is not None,
        finished=attempt is not None and attempt["outcome"] != "cut_off",
        candidate=reasoning["candidate"] or "",
        style=reasoning["style"],
        kind=reasoning["kind"],
        reasoning=reasoning,
    )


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
    """Read any file of replies as a run. A damaged one is refused, with the place and the cause."""
    rows = read_collected(path)
    results = results_of(rows)
    for result in results:
        try:
            _check(result["reasoning"])
        except ValueError as error:
            raise ValueError(f"{path}, question {result['id']}, {result['policy']}: {error}") from None
    settings: Row = {"model": None, "replay": False, "datasets": {}, "routers": {}}
    for row in rows:
        settings |= {
            name: {**settings.get(name, {}), **each} if isinstance(each, Mapping) else each
            for name, each in row.settings.items()
        }
    planned = settings.pop("planned", {})
    return Run(settings, results, planned)


def _result(row: Collected, key: str, response: Response) -> Result:
    reasoning = response.reasoning or _one_attempt(row, key, response)
    result = new_result(row.dataset, row.question, key, response.effort, reasoning, response.correct)
    if response.grade:
        result["grade"] = response.grade
    if response.score is not None and 0 < response.score < 1:
        result["score"] = response.score
    if reference := row.reference_reply:
        result["reference"], result["gold"] = reference, reference["answer"] or ""
    return result


def _one_attempt(row: Collected, key: str, response: Response) -> Reasoning:
    """The record of a reply that was stored without one."""
    lacking: Outcome = "no_answer" if response.finished else "cut_off"
    attempt = Attempt(
        arm=key,
        candidate=response.candidate,
        reasoning_effort=None,
        style=response.style or "none",
        rationale="",
        answer=response.answer,
        outcome=lacking if response.answer is None else "unchecked",
        usage=response.usage,
        text=response.text,
    )
    return Reasoning(
        id="",
        feature=row.question.feature or "",
        group="tuned",
        answer=response.answer,
        status="no_answer" if response.answer is None else "unchecked",
        stopped=None,
        error=None,
        kind=response.kind or row.kind,
        candidate=response.candidate,
        style=attempt["style"],
        rationale="",
        confidence=None,
        usage=response.usage,
        attempts=[attempt],
    )


def _check(reasoning: Reasoning) -> None:
    confidence = reasoning["confidence"]
    if confidence is not None and not 0 <= confidence <= 1:
        raise ValueError(f"the confidence is {confidence}, and must be from 0 to 1.")
    for attempt in reasoning["attempts"]:
        _check_tree(attempt.get("tree", []))


def _check_tree(tree: list[TreeNode]) -> None:
    seen: set[int | None] = {None}
    for node in tree:
        if node["parent"] not in seen:
            raise ValueError(
                f"node {node['id']} of a search tree has the parent {node['parent']}, which is not before it."
            )
        seen.add(node["id"])
