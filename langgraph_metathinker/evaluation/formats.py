"""Read questions from JSON Lines, CSV, or a benchmark's file as its authors published it."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path

from langgraph_metathinker.evaluation.files import Row, at_line, json_lines, read_text
from langgraph_metathinker.evaluation.questions import Question, read_questions

_DELIMITERS = ",;\t"
_GSM8K_ANSWER = re.compile(r"####\s*(-?[\d,.]+)\s*$")
_LOGIQA_LABEL = re.compile(r"([A-Da-d])(?:\s*[.?．,]\s*|\s+)")
_LOGIQA_LINES = 7


def read_file(path: Path) -> list[Question]:
    readers = {".csv": _table, ".tsv": _table, ".txt": _logiqa}
    rows = []
    for line, row in readers.get(path.suffix.lower(), json_lines)(path):
        with at_line(path, line):
            rows.append((line, _in_our_terms({name.strip().lower(): value for name, value in row.items()})))
    return read_questions(path, rows)


def _in_our_terms(row: Row) -> Row:
    row.pop("dataset", None)  # the file is one data set, so its ids must differ
    if "answerkey" in row:  # CommonsenseQA
        try:
            choices = sorted(row["question"]["choices"], key=lambda choice: choice["label"])
            asked = {"question": row["question"]["stem"], "choices": [choice["text"] for choice in choices]}
        except (KeyError, TypeError):
            raise ValueError("with `answerKey`, `question` needs a `stem` and labelled `choices`.") from None
        return {**row, **asked, "answer": row["answerkey"]}
    if "puzzles" in row:  # Game of 24, from Tree of Thoughts
        return _hand(row.get("rank"), str(row["puzzles"]).split())
    if "num1" in row and "question" not in row:  # Game of 24, from Meta Thinker
        return _hand(
            row.get("id"), [str(row[name]).strip() for name in sorted(row) if name.startswith("num")]
        )
    if isinstance(row.get("answer"), str) and (final := _GSM8K_ANSWER.search(row["answer"])):
        return {**row, "answer": final[1].replace(",", "")}
    return {"question": row["problem"], **row} if "problem" in row else row  # AIME


def _hand(id: object, numbers: list[str]) -> Row:
    if len(numbers) < 4 or not all(map(str.isdecimal, numbers)):
        raise ValueError(f"a hand is four or more whole numbers, not {numbers!s:.200}.")
    return {"id": id, "question": " ".join(numbers), "answer": "24"}


def _table(path: Path) -> Iterator[tuple[int, Row]]:
    text = read_text(path)
    delimiter = max(_DELIMITERS, key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    header: list[str] = []
    line = 1
    while True:
        with at_line(path, line):
            try:
                cells = next(reader, None)
            except csv.Error as error:
                raise ValueError(f"this is not valid CSV ({error}). Check its quotes.") from None
            if cells is None:
                return
            if not header and any(map(str.strip, cells)):
                header = _header(cells)
            elif any(map(str.strip, cells)):
                yield line, _cells_by_name(header, cells, delimiter)
        line = reader.line_num + 1


def _header(cells: list[str]) -> list[str]:
    names = [cell.strip().lower() for cell in cells]
    if not {"question", "problem", "puzzles", "num1"} & set(names):
        raise ValueError(
            f"the first row must name the columns `question` and `answer`. It has: {cells!s:.200}"
        )
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"there are two columns named `{repeated[0]}`.")
    return names


def _cells_by_name(header: list[str], cells: list[str], delimiter: str) -> Row:
    if any(cells[len(header) :]):
        raise ValueError(
            f"the row has {len(cells)} cells and the header {len(header)}. Quote any cell that has a comma."
        )
    row: Row = dict(zip(header, cells, strict=False))
    # Spreadsheets save with semicolons where the comma is the decimal mark.
    if delimiter == ";" and re.fullmatch(r"-?[\d.]+,\d+", answer := row.get("answer", "").strip()):
        raise ValueError(f"the comma in {answer} is ambiguous. Write numbers as 1250 or 2.5.")
    if listed := row.get("choices", "").strip():
        try:
            row["choices"] = json.loads(listed) if listed.startswith("[") else listed.split("|")
        except json.JSONDecodeError:
            row["choices"] = [listed]
        if len(row["choices"]) < 2:
            raise ValueError('write `choices` as red|green|blue, or as JSON: ["red", "green", "blue"].')
    return row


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
    """Some questions print A, C, B, D, and their answer follows the labels. Some labels are wrong."""
    labels = [match[1].upper() if (match := _LOGIQA_LABEL.match(choice)) else "" for choice in choices]
    bare = [
        _LOGIQA_LABEL.sub("", choice, count=1) if label else choice
        for label, choice in zip(labels, choices, strict=True)
    ]
    if sorted(labels) == ["A", "B", "C", "D"]:
        return [choice for _, choice in sorted(zip(labels, bare, strict=True))]
    return bare
