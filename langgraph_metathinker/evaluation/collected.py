"""Collect files: every style's reply to each question. Replay and training read them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from langgraph_metathinker.answers import find_answer
from langgraph_metathinker.evaluation.files import at_line, check_row_version, json_lines
from langgraph_metathinker.evaluation.questions import GAME24, Question, read_questions
from langgraph_metathinker.llm.tokens import count_tokens
from langgraph_metathinker.selection.kinds import guess_kind
from langgraph_metathinker.vocabulary import Kind

ACCURACY_WEIGHT = 0.7
"""λ in the paper's label. Anywhere from 0.5 to just under 1, the label is the shortest right reply."""


@dataclass(frozen=True)
class Response:
    text: str
    answer: str | None
    correct: bool
    output_tokens: int
    input_tokens: int | None = None
    """None if it was not recorded."""
    finished: bool = True
    estimated: bool = False
    """The counts are not a provider's."""
    calls: int = 1
    seconds: float = 0


@dataclass(frozen=True)
class Collected:
    dataset: str
    question: Question
    kind: Kind
    """As the graph guesses it for a named style."""
    responses: Mapping[str, Response]
    model: str | None = None

    def label(self, accuracy_weight: float = ACCURACY_WEIGHT, among: Sequence[str] = ()) -> str:
        """The style with the highest λ·correct − (1−λ)·length/longest, of all or `among` some."""
        styles = among or list(self.responses)
        longest = max(self.responses[style].output_tokens for style in styles) or 1

        def score(style: str) -> float:
            response = self.responses[style]
            length = response.output_tokens / longest
            return accuracy_weight * response.correct - (1 - accuracy_weight) * length

        return max(styles, key=score)


class _StoredResponse(BaseModel):
    text: str
    finished: bool = True
    input_tokens: NonNegativeInt | None = None
    output_tokens: NonNegativeInt | None = None
    estimated: bool = False
    calls: PositiveInt = 1
    seconds: NonNegativeFloat = 0


class _StoredRow(BaseModel):
    dataset: str | None = None
    model: str | None = None
    responses: dict[str, _StoredResponse] = Field(min_length=1)


def read_collected(path: Path) -> list[Collected]:
    """Replies are graded here, so a file gains from a better answer reader."""
    rows = list(json_lines(path, may_be_torn=True))
    stored = []
    for line, row in rows:
        with at_line(path, line):
            check_row_version(row)
            if "responses" not in row:
                raise ValueError("`responses` is missing. Make this file with `metathinker collect`.")
            stored.append(_StoredRow.model_validate(row))
    questions = read_questions(path, rows)
    return [_graded(row, question, path) for row, question in zip(stored, questions, strict=True)]


def recorded_styles(rows: Sequence[Collected]) -> list[str]:
    """The styles that every row has."""
    styles = [style for style in rows[0].responses if all(style in row.responses for row in rows)]
    if not styles:
        raise ValueError("No style was recorded for every question.")
    return styles


def _graded(row: _StoredRow, question: Question, path: Path) -> Collected:
    puzzle = None if question.choices else GAME24.recognize(question.text)
    kind = "puzzle" if puzzle else cast(Kind, guess_kind(question.text, question.choices).closed_kind)
    responses = {}
    for style, stored in row.responses.items():
        answer = (puzzle and GAME24.find_answer(puzzle, stored.text, stored.finished)) or find_answer(
            stored.text, kind=kind, choices=question.choices, finished=stored.finished
        )
        fields = stored.model_dump()
        if stored.output_tokens is None:
            fields |= {"output_tokens": count_tokens(stored.text), "estimated": True}
        responses[style] = Response(answer=answer, correct=question.is_right(answer), **fields)
    return Collected(row.dataset or path.stem, question, kind, responses, row.model)
