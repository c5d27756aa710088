"""A question with its gold answer, and how an answer to it is graded."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from langgraph_metathinker.answers import same_answer
from langgraph_metathinker.domains.game24 import Game24
from langgraph_metathinker.evaluation.files import Row, at_line
from langgraph_metathinker.problem import MAX_CHOICES, MAX_QUESTION_CHARACTERS, split_choices

GAME24 = Game24(finish=False)
"""With the solver on, every policy would score 100%."""

_BARE_HAND = re.compile(r"\d+(?: +\d+){3,5}")


@dataclass(frozen=True)
class Question:
    id: str
    text: str
    gold: str
    """A letter if there are choices."""
    choices: tuple[str, ...] = ()

    def is_right(self, answer: str | None) -> bool:
        if answer is None:
            return False
        if self.choices:
            # Some questions list the gold choice twice.
            wording = dict(zip(ascii_uppercase, self.choices, strict=False))
            return wording.get(answer) == wording[self.gold]
        if puzzle := GAME24.recognize(self.text):
            return GAME24.check(puzzle, answer).ok
        return same_answer(answer, self.gold)


def read_questions(path: Path, rows: Iterable[tuple[int, Row]]) -> list[Question]:
    """Questions from numbered rows that have `question`, `answer`, and perhaps `choices` and `id`."""
    questions = []
    seen: Counter[tuple[str, str]] = Counter()
    for position, (line, row) in enumerate(rows, 1):
        with at_line(path, line):
            question = _question(row, default_id=str(position))
        key = str(row.get("dataset")), question.id  # a collect file may hold several data sets
        seen[key] += 1
        # Results are stored by id, so a question that is asked again needs its own.
        questions.append(question if seen[key] == 1 else replace(question, id=f"{question.id} #{seen[key]}"))
    if not questions:
        raise ValueError(f"{path} has no questions.")
    return questions


def _question(row: Row, default_id: str) -> Question:
    for name in ("question", "answer"):
        if name not in row:
            raise ValueError(f"`{name}` is missing. The row has: {', '.join(row):.200}.")
    text, gold = _text(row["question"], "`question`"), _text(row["answer"], "`answer`")
    listed = row.get("choices") or []
    if not isinstance(listed, list) or len(listed) == 1 or len(listed) > MAX_CHOICES:
        raise ValueError(f"`choices` must be a list of 2 to {MAX_CHOICES} texts.")
    choices = tuple(_text(choice, "a choice") for choice in listed)
    if (length := len(text) + sum(map(len, choices))) > MAX_QUESTION_CHARACTERS:
        raise ValueError(f"the question has {length:,} characters; the limit is {MAX_QUESTION_CHARACTERS:,}.")
    if not choices and (typed := split_choices(text))[1]:  # the graph will answer with a letter
        text, choices = typed
    if choices:
        gold = _gold_letter(gold, choices)
    elif gold == "24" and _BARE_HAND.fullmatch(text):
        text = f"Make 24 from {text}."
    given_id = row.get("id")
    return Question(default_id if given_id in (None, "") else _text(given_id, "`id`"), text, gold, choices)


def _text(value: Any, name: str) -> str:
    if isinstance(value, list | dict):
        raise ValueError(f"{name} must be text or a number.")
    if value is None or not str(value).strip():
        raise ValueError(f"{name} is empty.")
    return str(value).strip()


def _gold_letter(gold: str, choices: tuple[str, ...]) -> str:
    wording = dict(zip(ascii_uppercase, choices, strict=False))
    if gold in wording:
        return gold
    for letter, choice in wording.items():
        if same_answer(gold, choice):
            return letter
    if (letter := gold.strip("().").upper()) in wording:
        return letter
    raise ValueError(f"the answer {gold!r:.80} is neither a letter from A to {max(wording)} nor a choice.")
