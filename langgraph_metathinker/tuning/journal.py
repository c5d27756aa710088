"""Files that grow a line at a time, so that a killed run can go on where it stopped."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from langgraph_metathinker.tuning.files import Row, at_line, json_lines
from langgraph_metathinker.vocabulary import check_version

Format = Literal["run", "collect"]
FORMAT_VERSION = 2


def digest(value: Any) -> str:
    """A short hash, which stands in the settings for something large, such as a data set."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other commands from writing to `path`. The system frees the lock of a killed command."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give --out a file's name.")
    lock = FileLock(f"{path.resolve()}.lock", blocking=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock.acquire()
    except Timeout:
        raise ValueError(
            f"{path} is in use by another metathinker command. Wait for it to end, or give another --out."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot remove an open file
            Path(lock.lock_file).unlink()
        lock.release()


class Journal:
    """A run or collect file. Creating this writes nothing, and refuses a file with other settings."""

    def __init__(self, path: Path, format: Format, settings: Row) -> None:
        self.path = path
        self.stamp: Row = {"version": FORMAT_VERSION, "format": format, "settings": settings}
        lines = list(json_lines(path, may_be_torn=True)) if path.exists() else []
        self.is_empty = not lines
        if lines:
            with at_line(path, lines[0][0]):
                check_stamp(lines[0][1], format)
            _check_settings(path, lines[0][1]["settings"], settings)
        elif path.exists() and not b'{"version"'.startswith(path.read_bytes()[:10]):
            raise ValueError(f"{path} is not a {format} file. Give another --out.")

    def append(self, row: Mapping[str, Any]) -> None:
        append_line(self.path, row)
        self.is_empty = False


def prepare(path: Path) -> None:
    """Fail before anything is spent if the file cannot be written, and drop a half-written last line."""
    with path.open("a+b") as file:
        file.seek(0)
        tail = file.read().rpartition(b"\n")[2]
        try:
            json.loads(tail)
            file.write(b"\n")
        except ValueError:
            file.truncate(file.tell() - len(tail))


def append_line(path: Path, row: Mapping[str, Any]) -> None:
    # The line is ASCII, so one that is cut short cannot end in half a character.
    with path.open("ab") as file:
        file.write(json.dumps(row).encode() + b"\n")


def check_row_version(row: Row) -> None:
    version = row.get("version", FORMAT_VERSION)
    if not isinstance(version, int):
        raise ValueError(f"the format version is {version!r:.40}, which is not a whole number.")
    check_version("the file", version, FORMAT_VERSION)


def check_stamp(row: Row, format: Format) -> None:
    check_row_version(row)
    if row.get("format") != format or not isinstance(row.get("settings"), dict):
        command = "eval" if format == "run" else format
        raise ValueError(f"this is not a {format} file, which `metathinker {command}` writes.")


def _check_settings(path: Path, stored: Row, given: Row) -> None:
    changes = [
        f"{name} was {json.dumps(stored.get(name))}, and is now {json.dumps(given.get(name))}"
        for name in given | stored
        if stored.get(name) != given.get(name)
    ]
    if changes:
        raise ValueError(
            f"{path} was made with different settings: {'; '.join(changes)}. "
            "Use the same settings to resume, or give another --out."
        )
