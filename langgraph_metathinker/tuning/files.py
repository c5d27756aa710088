"""Read text, cells and JSON Lines, with errors that name the file and the line."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from langgraph_metathinker.vocabulary import explain

Row = dict[str, Any]

_OUR_LINES = ('{"version"', '{"dataset"')
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")


def read_text(path: Path, encoding: str = "utf-8-sig") -> str:
    """A file's text. An error gives the line of the first byte that is not in the encoding."""
    try:
        return path.read_text(encoding=encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


@contextmanager
def at_line(path: Path, line: int) -> Iterator[None]:
    """Put the file and the line before the message of any ValueError."""
    try:
        yield
    except ValueError as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise ValueError(f"{path}, line {line}: {cause}") from None


def as_text(value: Any, name: str) -> str:
    """A field's text or number as text. `name` is for the error."""
    if isinstance(value, list | dict):
        raise ValueError(f"{name} must be text or a number.")
    if value is None or not str(value).strip():
        raise ValueError(f"{name} is empty.")
    return str(value).strip()


def literal(cell: Any) -> Any:
    """The list or object that a cell holds as JSON or as Python prints it. Any other cell is unchanged."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    text = cell.strip()
    if text.startswith("[") and _QUOTED.sub("", text[1:-1]).isspace():  # NumPy prints no commas
        text = f"[{', '.join(_QUOTED.findall(text))}]"
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        return value if isinstance(value, list | dict) else cell
    return cell


def json_lines(path: Path, *, may_be_torn: bool = False) -> Iterator[tuple[int, Row]]:
    """Each object with its line number. With `may_be_torn`, a line of ours that was cut short is skipped."""
    lines = read_text(path).split("\n")  # `splitlines` would also split at U+2028 inside a string
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        with at_line(path, number):
            try:
                row = json.loads(line)
            except json.JSONDecodeError as error:
                is_ours = line.startswith(_OUR_LINES) or '{"version"'.startswith(line)
                if may_be_torn and (is_ours or (number == len(lines) and line.startswith("{"))):
                    continue
                raise ValueError(
                    f"this is not JSON ({error.msg}, column {error.colno}). Each line must be one object."
                ) from None
            if not isinstance(row, dict):
                raise ValueError("each line must be one JSON object.")
        yield number, row
