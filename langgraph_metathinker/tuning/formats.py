"""Read a file of questions: JSON Lines, JSON, CSV, Excel, or a benchmark as its authors published it."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from langgraph_metathinker.tuning.files import Row, at_line, read_text
from langgraph_metathinker.tuning.questions import Question, read_questions
from langgraph_metathinker.tuning.reading import review
from langgraph_metathinker.tuning.reading.fields import read_entry
from langgraph_metathinker.tuning.reading.layout import Layout, has_role, plain_name
from langgraph_metathinker.tuning.reading.spreadsheets import read_csv, read_workbook

_BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")
_LISTS_OF_ROWS = ("examples", "data", "questions", "rows", "items", "records", "results")
_LOGIQA_LABEL = re.compile(r"([A-Da-d])(?:\s*[.?．,]\s*|\s+)")
_LOGIQA_LINES = 7


def read_file(
    path: Path, layout: Layout | None = None, tell: Callable[[str], object] = lambda note: None
) -> list[Question]:
    """The questions in a file. Raises ValueError, with the line, if it is damaged or ambiguous.

    Args:
        path: The file. Its suffix gives the format, and any other than those known is read as JSON.
        layout: What the user said about the file's fields.
        tell: Is called with each note on how the file was read.
    """
    layout, suffix, delimiter, notes = layout or Layout(), path.suffix.lower(), "", []
    if suffix in (".csv", ".tsv"):
        rows, delimiter = read_csv(path, layout)
    elif suffix in (".xlsx", ".xlsm"):
        rows, sheet = read_workbook(path, layout)
        notes.append(f"The questions are from the sheet {sheet!r}.")
    elif suffix in (".xls", ".ods", ".numbers", ".parquet"):
        raise ValueError(f"{path}: {suffix} files cannot be read. Save it as .xlsx, .csv or .jsonl.")
    else:
        rows = list(_logiqa(path) if suffix == ".txt" else _json_rows(path))

    entries = []
    for line, row in rows:
        with at_line(path, line):
            entries.append((line, read_entry(row, layout)))
    for name in layout.mapped:
        if entries and not any(name in entry.names for _, entry in entries):
            raise ValueError(f"{path} has no field `{name}`. It has: {', '.join(entries[0][1].names):.300}.")
    notes += review.settle_indexes(path, entries, layout)
    notes += review.settle_decimals(path, entries, layout, delimiter)
    questions = read_questions(path, [(line, entry.stored) for line, entry in entries])
    notes += review.check_unused(path, entries, questions, layout)
    for note in notes:
        tell(note)
    return questions


def _json_rows(path: Path) -> Iterator[tuple[int, Row]]:
    """Each object with its line, from JSON Lines, an array, or an object that holds the array."""
    with path.open("rb") as file:
        text = read_text(path, json.detect_encoding(file.read(4)))
    line, counted = 1, 0
    for start, value in _json_values(path, text, 0, len(text)):
        line, counted = line + text.count("\n", counted, start), start
        if not isinstance(value, dict):
            raise ValueError(
                f'{path}, line {line}: a row must be a JSON object, such as {{"question": "Why?"}}.'
            )
        yield line, value


def _json_values(
    path: Path, text: str, start: int, stop: int, *, nested: bool = False
) -> Iterator[tuple[int, object]]:
    """The values in a stretch of text, each with its offset. A list of rows is opened."""
    decoder = json.JSONDecoder()
    while (gap := _BETWEEN_ROWS.match(text, start)) and (start := gap.end()) < stop:
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise _not_json(path, text, start, error) from None
        if isinstance(value, list) and not nested:
            yield from _json_values(path, text, start + 1, end - 1, nested=True)
        elif not nested and (key := _key_of_rows(value)):
            opening = re.compile(rf'"{key}"\s*:\s*(?=\[)').search(text, start)
            inner = opening.end() if opening else start
            yield from _json_values(
                path, text, inner + 1, decoder.raw_decode(text, inner)[1] - 1, nested=True
            )
        else:
            yield start, value
        start = end


def _key_of_rows(value: object) -> str | None:
    if not isinstance(value, dict):
        return None
    keys = [key for key in _LISTS_OF_ROWS if isinstance(value.get(key), list)]
    is_row = any(has_role(plain_name(name), "question", "messages") for name in value if name not in keys)
    return keys[0] if keys and not is_row else None


def _not_json(path: Path, text: str, start: int, error: Exception) -> ValueError:
    line = text.count("\n", 0, start) + 1
    cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
    if isinstance(error, json.JSONDecodeError):
        cause = f"{error.msg}, column {error.colno}"
        # A row of JSON Lines that lacks its end is noticed only on the next line.
        if not text.startswith('{"', start):
            line = error.lineno
        elif error.lineno > line:
            cause = "the row does not end on its line"
    return ValueError(f"{path}, line {line}: this is not JSON ({cause}).")


def _logiqa(path: Path) -> Iterator[tuple[int, Row]]:
    """Blocks of the right letter, a passage, a question and four choices."""
    lines = [
        (number, line.strip()) for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip()
    ]
    for start in range(0, len(lines), _LOGIQA_LINES):
        line, block = lines[start][0], [text for _, text in lines[start : start + _LOGIQA_LINES]]
        if len(block) < _LOGIQA_LINES or block[0].lower() not in ("a", "b", "c", "d"):
            raise ValueError(
                f"{path}, line {line}: a .txt file is read as LogiQA, where a question is seven lines and "
                "the first is a letter. Put your own questions in a .jsonl or .csv file."
            )
        letter, passage, question, *choices = block
        yield (
            line,
            {"question": f"{passage}\n{question}", "choices": _by_label(choices), "answer": letter.upper()},
        )


def _by_label(choices: list[str]) -> list[str]:
    """Order the choices by their labels, which the answer follows, unless a label is missing or repeated."""
    labels = [match[1].upper() if (match := _LOGIQA_LABEL.match(choice)) else "" for choice in choices]
    bare = [
        _LOGIQA_LABEL.sub("", choice, count=1) if label else choice
        for label, choice in zip(labels, choices, strict=True)
    ]
    if sorted(labels) == ["A", "B", "C", "D"]:
        return [choice for _, choice in sorted(zip(labels, bare, strict=True))]
    return bare
