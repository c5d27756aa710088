"""Read a log or a file of questions: JSON Lines, JSON, CSV, Excel, or a benchmark as it was published."""

import gzip
import json
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from langgraph_metathinker.tuning.files import Row, at_line, read_text
from langgraph_metathinker.tuning.questions import Question, read_questions
from langgraph_metathinker.tuning.reading import review
from langgraph_metathinker.tuning.reading.fields import Entry, read_entry
from langgraph_metathinker.tuning.reading.layout import Layout, has_role, plain_name
from langgraph_metathinker.tuning.reading.logs import NOT_A_CALL, Call, Skipped, read_call, spans_of
from langgraph_metathinker.tuning.reading.spreadsheets import read_csv, read_workbook

Tell = Callable[[str], object]

_BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")
_LISTS_OF_ROWS = ("examples", "data", "questions", "rows", "items", "records", "results", "runs", "spans")
_CHUNK = 1 << 20
_CONVERSATIONS_AT_ONCE = 1_000
_LOGIQA_LABEL = re.compile(r"([A-Da-d])(?:\s*[.?．,]\s*|\s+)")
_LOGIQA_LINES = 7


def read_file(path: Path, layout: Layout | None = None, tell: Tell = lambda note: None) -> list[Question]:
    """The questions in a file. Raises ValueError, with the line, if it is damaged or ambiguous.

    Args:
        path: The file. Its suffix gives the format, and any other than those known is read as JSON.
        layout: What the user said about the file's fields.
        tell: Is called with each note on how the file was read.
    """
    return list(stream_file(path, layout or Layout(), tell))


def stream_file(path: Path, layout: Layout, tell: Tell) -> Iterator[Question]:
    """The same, without holding all of a log in memory."""
    rows, delimiter = _rows(path, layout, tell)
    seen: Counter[tuple[str, str]] = Counter()
    for entries in _batches(_entries(path, rows, layout, tell)):
        for name in () if seen else layout.mapped:
            if not any(name in entry.names for _, entry in entries):
                raise ValueError(
                    f"{path} has no field `{name}`. It has: {', '.join(entries[0][1].names):.300}."
                )
        notes = [*review.settle_indexes(path, entries, layout)]
        notes += review.settle_decimals(path, entries, layout, delimiter)
        questions = read_questions(path, [(line, entry.stored) for line, entry in entries], seen)
        for note in [*notes, *review.check_unused(path, entries, questions, layout)]:
            tell(note)
        yield from questions
    if not seen:
        raise ValueError(f"{path} has no questions.")


def read_rows(path: Path, encoding: str | None = None) -> list[Row]:
    """A file's rows as they are, with no role given to any field."""
    return [row for _, row in _rows(path, Layout(encoding=encoding, is_plain=True), lambda note: None)[0]]


def _rows(path: Path, layout: Layout, tell: Tell) -> tuple[Iterable[tuple[int, Row]], str]:
    """Each row with its line, and a CSV file's delimiter."""
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        return read_csv(path, layout, tell)
    if suffix in (".xlsx", ".xlsm"):
        return read_workbook(path, layout, tell), ""
    if suffix in (".xls", ".ods", ".numbers", ".parquet"):
        raise ValueError(f"{path}: {suffix} files cannot be read. Save it as .xlsx, .csv or .jsonl.")
    return _logiqa(path) if suffix == ".txt" else _json_rows(path, layout.encoding), ""


def _entries(
    path: Path, rows: Iterable[tuple[int, Row]], layout: Layout, tell: Tell, *, of_calls: bool = True
) -> Iterator[tuple[int, Entry]]:
    """In a log, a row with no request to replay is counted. In a file of questions it is an error."""
    skipped: Counter[str] = Counter()
    firsts: dict[str, str] = {}
    fault, is_log, read = None, False, 0
    for position, (line, row) in enumerate(rows, 1):
        with at_line(path, line):
            try:
                call = read_call(row) if of_calls else Call()
                entry = read_entry(row, layout, call)
            except Skipped as skip:
                skipped[skip.reason] += 1
                firsts.setdefault(
                    skip.reason, f"line {line}" + (f": {skip.fault:.120}" if skip.fault else "")
                )
                fault = fault or (skip.fault and f"{path}, line {line}: {skip.fault}")
                continue
        is_log, read = is_log or call.is_logged, read + 1
        if entry.stored["id"] in (None, ""):
            entry.stored["id"] = position
        yield line, entry
    if fault and not is_log:
        raise ValueError(fault)
    counts = "".join(
        f"\n  {reason}: {count:,}, the first on {firsts[reason]}" for reason, count in skipped.items()
    )
    if not read and list(skipped) == [NOT_A_CALL]:  # an export of an app's own inputs, without its calls
        yield from _entries(path, _rows(path, layout, tell)[0], layout, tell, of_calls=False)
    elif skipped and not read:
        raise ValueError(f"{path} has no request that can be replayed. Its rows were skipped:{counts}")
    elif skipped:
        tell(
            f"{skipped.total():,} of the {read + skipped.total():,} rows in {path.name} were skipped:{counts}"
        )


def _batches(entries: Iterable[tuple[int, Entry]]) -> Iterator[list[tuple[int, Entry]]]:
    """Rows are reviewed together. Only conversations are too large for that to be the whole file."""
    batch, conversations = [], 0
    for line, entry in entries:
        batch.append((line, entry))
        conversations += "messages" in entry.stored and "choices" not in entry.stored
        if conversations == _CONVERSATIONS_AT_ONCE:
            yield batch
            batch, conversations = [], 0
    if batch:
        yield batch


def _json_rows(path: Path, encoding: str | None) -> Iterator[tuple[int, Row]]:
    """Each object with its line, from JSON Lines, an array, or an object that holds the array."""
    opened: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opened(path, "rb") as head:
            encoding = encoding or json.detect_encoding(head.read(4))
        with opened(path, "rt", encoding=encoding) as file:
            for line, value in _json_values(path, "", file):
                if not isinstance(value, dict):
                    example = '{"question": "Why?"}'
                    raise ValueError(f"{path}, line {line}: a row must be a JSON object, such as {example}.")
                yield from ((line, row) for row in spans_of(value))
    except UnicodeDecodeError:
        read_text(path, str(encoding))  # its error has the line
        raise
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} cannot be unzipped: {error}") from None


def _json_values(path: Path, text: str, file: TextIO | None, line: int = 1) -> Iterator[tuple[int, Any]]:
    """The values in the text and then in the file, each with its line. A list of rows is opened."""
    decoder, start, in_list = json.JSONDecoder(), 0, False
    while True:
        gap = _BETWEEN_ROWS.match(text, start)
        line, start = line + text.count("\n", start, end := gap.end() if gap else start), end
        if text[start : start + 1] == ("]" if in_list else "["):
            start, in_list = start + 1, not in_list
            continue
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            # A chunk ends with a line, so a value that goes on in the next one fails at the very end.
            is_unfinished = getattr(error, "pos", None) == len(text)
            if (
                is_unfinished
                and file
                and (more := file.read(max(_CHUNK, len(text) - start)) + file.readline())
            ):
                text, start = text[start:] + more, 0
                continue
            if start == len(text) and not in_list:
                return
            raise _not_json(path, text, start, line, error) from None
        key = None if in_list else _key_of_rows(value)
        if key and (opening := re.compile(rf'"{key}"\s*:\s*(?=\[)').search(text, start)):
            rows = text[opening.end() : decoder.raw_decode(text, opening.end())[1]]
            yield from _json_values(path, rows, None, line + text.count("\n", start, opening.end()))
        else:
            yield line, value
        line, start = line + text.count("\n", start, end), end


def _key_of_rows(value: object) -> str | None:
    if not isinstance(value, dict):
        return None
    keys = [key for key in _LISTS_OF_ROWS if isinstance(value.get(key), list)]
    is_row = any(has_role(plain_name(name), "question", "messages") for name in value if name not in keys)
    return keys[0] if keys and not is_row else None


def _not_json(path: Path, text: str, start: int, line: int, error: Exception) -> ValueError:
    cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
    if isinstance(error, json.JSONDecodeError):
        cause, later = f"{error.msg}, column {error.colno}", text.count("\n", start, error.pos)
        # A row of JSON Lines that lacks its end is noticed only on the next line.
        if not text.startswith('{"', start):
            line += later
        elif later:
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
