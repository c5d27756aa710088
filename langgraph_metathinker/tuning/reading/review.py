"""Settle what only a whole file can show: fields that were left out, indexes, and the decimal mark."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from langgraph_metathinker.tuning.files import at_line
from langgraph_metathinker.tuning.questions import Question
from langgraph_metathinker.tuning.reading.fields import Entry
from langgraph_metathinker.tuning.reading.gold import (
    AnswerAs,
    Numbered,
    decimal_marks,
    letter_of_text,
    meaning_of_numbers,
    read_choices,
    whole_numbers,
    with_decimal_point,
)
from langgraph_metathinker.tuning.reading.layout import Layout, is_ignored

Entries = Sequence[tuple[int, Entry]]

_MEANINGS = {"text": "a choice's text", "index0": "an index from 0", "index1": "an index from 1"}


def _words(text: str) -> frozenset[str]:
    return frozenset(form for word in text.split() for form in (word, f"{word}s"))


# A field's name is judged by its words.
_ATTACHMENT = _words("image audio video attachment")
_SOLUTION = _words("solution rationale explanation justification reasoning cot") | {"answer"}
_NOT_ASKED = _words(
    "id uuid idx index reason support label tag metadata meta url response reply completion output "
    "prediction setting usage feedback header agent stop canary extra event time timestamp date at concept "
    "token latency ms"
)
_LABEL = _words(
    "category categories subject topic domain subdomain type kind level difficulty source src split dataset "
    "task title name author license language lang year grade group class skill keyword note comment remark "
    "model version format status rank score rate method user"
)
_LIKE_AN_ANSWER = _words("answer gold expected correct truth target ideal result")
_SHORT_LABEL = re.compile(r"[\w.,/&:@%#'+-]+(?: [\w.,/&:@%#'+-]+){0,2}")
_LONGEST_LABEL = 8
"""In words, for a field whose name says that it is a label."""


def check_unused(
    path: Path, entries: Entries, questions: Sequence[Question], layout: Layout
) -> Iterator[str]:
    """Refuse a file with an unused field that may be the answer or part of the question. Yields notes."""
    cells: dict[str, list[tuple[int, Any, Question]]] = defaultdict(list)
    for (line, entry), question in zip(entries, questions, strict=True):
        for name, value in entry.unused.items():
            if not is_ignored(name, layout):
                cells[name].append((line, value, question))

    if doubts := {name: cell for name in cells if (cell := _part_of_question(name, cells[name]))}:
        name, (line, value) = next(iter(doubts.items()))
        others = f" The same goes for {', '.join(list(doubts)[1:]):.300}." if len(doubts) > 1 else ""
        raise ValueError(
            f"{path}, line {line}: `{name}` ({value!r:.60}) may be a part of the question, and the model "
            f"would not see it.{others} Add it with --field context={name} or --field choices={name}, "
            f"or leave it out with --field ignore={name}."
        )
    if all(question.gold is None for question in questions) and not layout.fields.get("answer"):
        for name in cells:
            if "." not in name and _LIKE_AN_ANSWER.intersection(re.split(r"[_\d]", name)):
                raise ValueError(
                    f"{path}, line {cells[name][0][0]}: `{name}` may be the answer. "
                    f"Use it with --field answer={name}, or leave it out with --field ignore={name}."
                )
        for name in cells.keys() & {"label", "response", "output"}:
            yield f"`{name}` is not taken for the answer. If it is one, give --field answer={name}."
    if cells:
        yield f"Fields that are not used: {', '.join(cells):.300}."


def _part_of_question(name: str, cells: Sequence[tuple[int, Any, Question]]) -> tuple[int, Any] | None:
    """The line and value of a cell that the model may need, if the field has one."""
    words = re.split(r"[._]", name)
    outer = name.split(".")[0]
    if _ATTACHMENT.intersection(words[-2:]) and outer not in _NOT_ASKED and words[-1] != "id":
        return cells[0][:2]
    is_apart = bool({outer, words[-1]} & _NOT_ASKED or _SOLUTION.intersection(words))
    is_label = is_apart or words[-1] in _LABEL
    unseen = [cell for cell in cells if not _is_shown(cell[1], cell[2])]
    for line, value, _ in () if is_apart else unseen:
        if not _looks_like_label(value, is_label):
            return line, value

    # Any other field matters if the questions point at it, or if they make no sense without it.
    pointer = r"(?:\{|\b(?:this|these|following) )" if is_label else r"\b"
    named = re.compile(rf"{pointer}{re.escape(words[-1])}\b", re.IGNORECASE)
    needed = sum(bool(named.search(question.text)) for _, _, question in unseen) > len(cells) / 2
    if unseen and not is_label and not name.startswith("column_"):
        asked = [question for _, _, question in unseen]
        one_template = len({q.transcript() for q in asked}) == 1 < len({str(cell[1]) for cell in unseen})
        lacks_choices = all(not q.choices and q.gold in tuple("ABCDE") for q in asked)
        needed |= one_template or (lacks_choices and isinstance(unseen[0][1], str))
    return unseen[0][:2] if needed else None


def _is_shown(value: Any, question: Question) -> bool:
    if isinstance(value, dict):
        return False
    parts = value if isinstance(value, list) else [value]
    shown = (question.text, *question.choices, question.gold or "")
    return all(any(str(part).strip() in text for text in shown) for part in parts)


def _looks_like_label(value: Any, named_as_one: bool) -> bool:
    if isinstance(value, list):
        return named_as_one and all(_looks_like_label(each, True) for each in value)
    text = str(value).strip()
    # Chinese and Japanese have no spaces, and about two characters a word.
    length = max(len(text.split()), len(re.findall(r"[\u3040-\u9fff]", text)) // 2)
    return length <= _LONGEST_LABEL if named_as_one else length <= 3 and bool(_SHORT_LABEL.fullmatch(text))


def settle_indexes(path: Path, entries: Entries, layout: Layout) -> Iterator[str]:
    """Turn answers that are whole numbers into the letters of their choices. Yields notes."""
    numbered = []
    for line, entry in entries:
        golds, choices = entry.stored["answer"], entry.stored.get("choices")
        if choices and (numbers := whole_numbers(golds)):
            numbered.append((entry, Numbered(line, numbers, read_choices(choices), _usual_meanings(entry))))
        elif choices and layout.answer_as == "text":
            with at_line(path, line):
                entry.stored["answer"] = [letter_of_text(str(g), read_choices(choices)) or g for g in golds]
    if not numbered:
        return
    rows = [row for _, row in numbered]
    with at_line(path, rows[0].line):
        meaning = layout.answer_as or meaning_of_numbers(rows)
        if meaning is None:
            raise ValueError(
                f"the answer {rows[0].numbers[0]} is ambiguous: it may be an index from 0, an index from 1 "
                "or a choice's text. Say which with --answer-as index0, index1 or text."
            )
    for entry, row in numbered:
        with at_line(path, row.line):
            entry.stored["answer"] = row.letters(meaning)
            if entry.stored["answer"] is None:
                raise ValueError(
                    f"the answer {', '.join(map(str, row.numbers))} fits none of the {len(row.choices)} "
                    f"choices as {_MEANINGS[meaning]}. Correct it, or change --answer-as."
                )
    if meaning != "text" and not layout.answer_as:
        yield f"An answer that is a number is read as {_MEANINGS[meaning]}. --answer-as changes that."


def _usual_meanings(entry: Entry) -> tuple[AnswerAs, ...]:
    gold, choice = entry.stored["answer"][0], entry.stored["choices"][0]
    index: AnswerAs = "index1" if entry.first_number == 1 else "index0"
    if re.search("index|idx|label", entry.answer_field):
        return (index,)
    if isinstance(gold, str):  # a spreadsheet's author may count from 1, and a program from 0
        return ("text",) if entry.first_number is None else ("text", index)
    return ("text", index) if isinstance(choice, str) else ("text",)


def settle_decimals(path: Path, entries: Entries, layout: Layout, delimiter: str) -> Iterator[str]:
    """Rewrite answers that have a decimal comma. `delimiter` is a CSV file's, or empty. Yields notes."""
    plain = [(line, entry) for line, entry in entries if "choices" not in entry.stored]
    amounts = [
        (line, gold, marks)
        for line, entry in plain
        for gold in entry.stored["answer"]
        if isinstance(gold, str) and (marks := decimal_marks(gold.strip()))
    ]
    seen = {mark for _, _, marks in amounts if len(marks) == 1 for mark in marks}
    # Spreadsheets save with semicolons where the comma is the decimal mark.
    mark = layout.decimal or ("comma" if delimiter == ";" and seen == {"comma"} else None)
    if mark is None and (seen != {"point"} if delimiter == ";" else delimiter and seen == {"comma"}):
        for line, gold, marks in amounts:
            if len(marks) == 2:
                raise ValueError(
                    f"{path}, line {line}: the answer {gold.strip()} is ambiguous, as its mark may stand "
                    "before decimals or thousands. Name the decimal mark: --decimal comma or --decimal point."
                )
    if mark == "point" or (mark is None and "comma" not in seen):
        return
    for _, entry in plain:
        golds = entry.stored["answer"]
        for index, gold in enumerate(list(golds)):
            if not isinstance(gold, str):
                continue
            if mark == "comma":
                golds[index] = with_decimal_point(gold.strip())
            elif decimal_marks(gold.strip()) == {"comma"}:  # "2,5" may also be two numbers
                golds.append(with_decimal_point(gold.strip()))
    if not layout.decimal:
        also = "" if mark else " also"
        yield f"An answer such as 2,5 is{also} read as 2.5. --decimal point changes that."
