"""Read rows from CSV and Excel files, as spreadsheets save them."""

import csv
import io
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

from charset_normalizer import CharsetMatch, from_bytes

from langgraph_metathinker.tuning.files import Row, at_line
from langgraph_metathinker.tuning.reading.layout import NAMES, Layout, has_role, plain_name

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp1250", "cp1251", "cp1253", "cp1255", "cp1256"]
# Signs of the wrong code page: a word of only accented letters, or a symbol or another alphabet in a word.
_GARBLED = re.compile(r"[À-ſ]{4}|[a-z][£¥¯³¹¾¿][a-z]|[a-z][Ͱ-ۿ]|[Ͱ-ۿ][a-z]")
_DELIMITERS = ",;\t"
_NO_DELIMITER = "\x1f"
_TITLE_ROWS = 30
"""The most rows that may stand above the header."""

Lines = Iterable[tuple[int, Sequence[Any]]]
Rows = Iterator[tuple[int, Row]]


def read_csv(path: Path, layout: Layout, tell: Callable[[str], object]) -> tuple[Rows, str]:
    """The rows with their line numbers, and the file's delimiter."""
    # Formulas and code look like noise to the library, so no text is too noisy, and none names its encoding.
    encodings = [layout.encoding] if layout.encoding else _ENCODINGS
    readings = from_bytes(path.read_bytes(), cp_isolation=encodings, threshold=10, preemptive_behaviour=False)
    decoded = min(readings, key=_rank, default=None)
    if decoded is None or "\0" in str(decoded)[:10]:
        tried = layout.encoding or "UTF-8, UTF-16 or a Windows code page"
        raise ValueError(
            f"{path}, line 1: this is not text in {tried}. "
            "Save it as UTF-8, or name its encoding with --encoding."
        )
    if decoded.encoding.startswith("cp") and not layout.encoding:
        page = min(decoded.could_be_from_charset, key=_ENCODINGS.index)
        tell(f"{path.name} is read as {page}. If its letters look wrong, give --encoding.")
    text = io.StringIO(str(decoded), newline=None).read()
    csv.field_size_limit(max(len(text), csv.field_size_limit()))  # the default is below our own limit

    top = [line[:10_000] for line in text.split("\n", _TITLE_ROWS)[:_TITLE_ROWS]]
    splits = [(each, next(csv.reader([line], delimiter=each), [])) for line in top for each in _DELIMITERS]
    delimiter, header = max(splits, key=lambda split: (_header_score(split[1], layout), len(split[1])))
    if len(header) == 1:  # in a single column, a comma is part of the question
        delimiter = _NO_DELIMITER
    return _rows(path, _csv_lines(path, text, delimiter), layout), delimiter


def _rank(reading: CharsetMatch) -> tuple[bool, int, bool]:
    """The library's own order can put a code page before UTF-8, and reads French as Czech."""
    garbled = len(_GARBLED.findall(str(reading)[:100_000]))
    return reading.encoding.startswith("cp"), garbled, "cp1252" not in reading.could_be_from_charset


def _csv_lines(path: Path, text: str, delimiter: str) -> Lines:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: this is not valid CSV ({error}). Check its quotes.") from None


def read_workbook(path: Path, layout: Layout, tell: Callable[[str], object]) -> Rows:
    """The rows of the first visible sheet that has questions."""
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            book = openpyxl.load_workbook(file, data_only=True)
        except Exception as error:  # a damaged file raises whatever its zip or XML reader does
            raise ValueError(f"{path} is not an Excel workbook that can be opened ({error}).") from None
    sheets = {
        sheet.title: [(line, [_shown(cell) for cell in row]) for line, row in enumerate(sheet.iter_rows(), 1)]
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
    }
    name = max(
        sheets, key=lambda name: any(_header_score(cells, layout) for _, cells in sheets[name][:_TITLE_ROWS])
    )
    tell(f"The questions are from the sheet {name!r}.")
    return _rows(path, sheets[name], layout)


def _shown(cell: Any) -> str:
    """A cell as text, with numbers in one notation whatever the reader's language."""
    value = cell.value
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, time):
        return value.isoformat("seconds" if value.second else "minutes")
    if type(value) in (int, float):
        return f"{100 * value:.15g}%" if "%" in cell.number_format else f"{value:.15g}"
    return "" if value is None else str(value).replace("_x000D_", "")


def _header_score(cells: Sequence[str], layout: Layout) -> int:
    """How many cells are fields' names. It is 0 if none of them can hold the question."""
    if layout.is_plain:  # the header is the first of the widest rows
        return sum(bool(cell.strip()) for cell in cells)
    names = {plain_name(cell) for cell in cells if len(cell) < 100}
    mapped = names & {part for name in layout.mapped for part in (name, name.split(".")[0])}
    asking = mapped or [name for name in names if has_role(name, "question", "messages")]
    if not asking and not names & {"puzzles", "num1"}:
        return 0
    return 1 + len(mapped | {name for name in names if has_role(name, *NAMES)})


def _rows(path: Path, lines: Lines, layout: Layout) -> Rows:
    filled = ((line, cells) for line, cells in lines if any(cell.strip() for cell in cells))
    top = list(islice(filled, _TITLE_ROWS))
    if not top:
        return
    start = max(range(len(top)), key=lambda index: _header_score(top[index][1], layout))
    if not _header_score(top[start][1], layout):
        line, cells = max(top[:5], key=lambda row: sum(map(bool, row[1])))
        raise ValueError(
            f"{path}, line {line}: no column is named `question`. The row has: {list(cells)!s:.200}. "
            "Add a header row, or name the column with --field question=NAME."
        )
    line, header = top[start]
    spell = str.strip if layout.is_plain else plain_name
    names = [spell(cell) or f"column_{number}" for number, cell in enumerate(header, 1)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{path}, line {line}: there are two columns named `{repeated[0]}`.")
    for line, cells in (*top[start + 1 :], *filled):
        with at_line(path, line):
            _check_width(names, cells)
        if cells != header:  # files that were joined repeat it
            yield line, dict(zip(names, cells, strict=False))


def _check_width(names: list[str], cells: Sequence[str]) -> None:
    count = f"the row has {len(cells)} cells and the header {len(names)}"
    if any(cell.strip() for cell in cells[len(names) :]):
        raise ValueError(f"{count}. Quote any cell that has a comma.")
    if any(has_role(name, "answer") for name in names[len(cells) :]):
        raise ValueError(
            f"{count}, so its answer is missing. If it has none, end the row with an empty cell."
        )
