"""The file that `eval`, `collect` and `tune` keep their replies in, so that nothing is paid for twice.

Each line is a request with its graded `responses`. Replies that were paid for and are not in use stay under
`earlier`, and the judge's under `verdicts`. While a command runs it appends each addition as a short line
with the row's `key`, and when it ends it folds those into their rows.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from langgraph_metathinker.budget import NO_USAGE, Budget, add_usage
from langgraph_metathinker.tuning.files import Row
from langgraph_metathinker.vocabulary import digest

FORMAT_VERSION = 3


def request_keys(rows: Iterable[Row]) -> Iterator[str]:
    """Name each row by its request alone, so that it is found again in a longer or a renamed file."""
    seen: Counter[str] = Counter()
    for row in rows:
        parts = (row.get(name) or None for name in ("choices", "tools", "request_settings", "task"))
        request = digest([row.get("messages") or row.get("question"), *parts])
        seen[request] += 1  # a request that is made twice gets two replies
        yield digest([request, seen[request]])


def reply_id(models: Sequence[Any], budget: Budget | None = None, **how: Any) -> str:
    """Names one way to get a reply. Two replies to a request with the same id can stand in for each other."""
    # A reply that runs out of time is never stored, so that limit changes no reply.
    limits = budget and budget.model_dump(exclude_defaults=True, exclude={"max_seconds"})
    return digest(
        [list(models), {name: value for name, value in (how | {"budget": limits}).items() if value}]
    )


def verdict_id(judge: Any, reply: Any, reference: Any) -> str:
    return digest([judge, reply, reference])


def replies_of(row: Row) -> dict[str, Row]:
    """Every reply of a row by its id, whether it is in use or not."""
    replies = [*row.get("earlier", ()), *row.get("responses", {}).values()]
    return {each["id"]: each for each in replies if "id" in each}


def fold(row: Row, addition: Mapping[str, Any]) -> None:
    """Add a short line to its row. A reply that loses its place among the responses is kept as earlier."""
    replies = replies_of(row) | replies_of(dict(addition))
    row["responses"] = row.get("responses", {}) | addition.get("responses", {})
    shown = {each.get("id") for each in row["responses"].values()}
    row["earlier"] = [each for id, each in replies.items() if id not in shown and not each.get("logged")]
    row["verdicts"] = row.get("verdicts", {}) | addition.get("verdicts", {})
    if "wasted" in addition:
        row["wasted"] = add_usage(row.get("wasted", NO_USAGE), addition["wasted"])
    row.update({name: addition[name] for name in ("reference", "kind") if name in addition})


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
    """The rows of one file, by their keys.

    Args:
        path: The file. Creating this writes nothing.
        rows: What it holds, in the current version.
    """

    def __init__(self, path: Path, rows: Iterable[Row] = ()) -> None:
        self.path = path
        self.rows = {row["key"]: row for row in rows}
        self._is_ready = False

    @classmethod
    def of(cls, path: Path, rows: Mapping[str, Row], settings: Row) -> "Journal":
        """A new file of these rows, by their keys."""
        return cls(path, (_stamped(key, settings) | row for key, row in rows.items()))

    def prepare(self) -> None:
        """Fail before anything is spent if the file cannot be written. This also drops torn lines."""
        if not self._is_ready:
            self.save()

    def add(self, key: str, addition: Row, request: Row) -> None:
        """Append to a row, which starts as `request` if it is new."""
        self.prepare()
        is_new = key not in self.rows
        line = {"version": FORMAT_VERSION, "key": key, **(request if is_new else {})}
        try:
            with self.path.open("ab") as file:
                file.write(_encoded(line | addition))
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from None
        fold(self.rows.setdefault(key, line), addition)

    def finish(self, rows: Mapping[str, Row], settings: Row, method: Row) -> None:
        """Save a run's graded rows. Responses from before stay in view only if their method was the same."""
        if not rows:
            return self.save() if self._is_ready else None
        names = {(row["dataset"], row["id"]) for row in rows.values()}
        for key, old in self.rows.items():
            before, new = old.get("settings", {}), rows.get(key, {})
            was_edited = not new and (old.get("dataset"), old.get("id")) in names
            is_stale = was_edited or any(before.get(name) != each for name, each in method.items())
            is_stale |= bool(new) and any(old.get(name) != new.get(name) for name in ("answer", "logged"))
            shown = new.get("responses", {})
            kept = {} if is_stale else old.get("responses", {})
            old["earlier"], old["responses"] = list(replies_of(old).values()), {}
            fold(old, {"responses": shown | {name: each for name, each in kept.items() if name not in shown}})
            if new:
                paid = {
                    name: old[name] for name in ("responses", "earlier", "verdicts", "wasted") if name in old
                }
                self.rows[key] = _stamped(key, settings) | new | paid
        self.rows = {key: self.rows[key] for key in [*rows, *self.rows]}
        return self.save()

    def save(self) -> None:
        """Write one line for each row. The old file stays until the new one is whole."""
        target = self.path.resolve()
        draft = target.with_name(f"{target.name}.tmp")
        try:
            with draft.open("wb") as file:
                for row in self.rows.values():
                    file.write(
                        _encoded({name: each for name, each in row.items() if each not in ([], {}, None)})
                    )
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        self._is_ready = True


def _stamped(key: str, settings: Row) -> Row:
    # Every line is stamped, so that every line is a question, and files can be joined.
    return {"version": FORMAT_VERSION, "key": key, "settings": settings}


def _encoded(row: Row) -> bytes:
    # The line is ASCII, so one that is cut short cannot end in half a character.
    return json.dumps(row).encode() + b"\n"
