"""The thread that talks to the database, so that no request waits for it. A process has one for each log."""

import atexit
import logging
import multiprocessing
import os
import threading
import time
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from contextvars import Context
from itertools import islice
from typing import Any
from uuid import uuid4

from sqlalchemy import URL, Connection, Table

from langgraph_metathinker.monitoring import database
from langgraph_metathinker.monitoring.guard import Guard

logger = logging.getLogger(__name__)

Row = Mapping[str, Any]
Rows = Callable[[], list[tuple[Table, Row]]]
"""Makes the rows of one request, audit or score. They are written together or not at all."""

MAX_WAITING = 10_000
MAX_WAITING_WITH_TEXT = 2_000
MAX_WAITING_AUDITS = 500
AUDIT_THREADS = 16
POLL_SECONDS = 1.0
"""How soon a process learns of another's revert, and tries a database that was down."""
EXIT_SECONDS = 10.0
_GATHER_SECONDS = 0.4
"""Rows wait this long for others, since a transaction costs far more than a row."""
_BATCH = 1_000

_writers: weakref.WeakValueDictionary[URL, "Writer"] = weakref.WeakValueDictionary()
_busy: set["Writer"] = set()
"""Keeps a writer alive until its rows are written, even if the app has let go of its model."""
_registry_lock = threading.Lock()
_forking: list["Writer"] = []


def writer_for(url: URL) -> "Writer":
    with _registry_lock:
        return _writers.get(url) or _writers.setdefault(url, Writer(url))


def open_writers() -> list["Writer"]:
    with _registry_lock:
        return list(_writers.values())


def flush(seconds: float = 30) -> bool:
    """Wait until this process's audits have ended, its logs are written, and the guard has weighed them.

    This also happens at exit. Returns False if a database is down, or the time ran out.
    """
    deadline = time.monotonic() + seconds
    flushed = [writer.flush(deadline - time.monotonic()) for writer in open_writers()]
    return all(flushed)


class Writer:
    """Queues rows and audits. While the database is down rows wait, up to a limit, and audits pause."""

    def __init__(self, url: URL) -> None:
        self.url, self.guard = url, Guard()
        self.fault: str | None = None
        self._engine = database.engine_for(url)
        self._has_schema = False
        self._deployed: dict[str, Row] = {}
        self._reset()

    def _reset(self) -> None:
        self.dropped = Counter[str]()
        """How many requests, audits and scores this process could not keep."""
        self.audits, self.audit_cost = 0, 0.0
        self.recent = deque[str](maxlen=MAX_WAITING)
        """The latest requests' ids, by which `feedback` tells several logs apart."""
        self._unreported = Counter[str]()
        self._report_id = uuid4().hex
        self._waiting: deque[tuple[str, Rows]] = deque()
        self._audits: deque[Callable[[], Row | None]] = deque()
        self._auditors = self._asked = self._answered = 0
        self._changed, self._wake = threading.Condition(), threading.Event()
        self._is_started, self._next_poll = False, 0.0
        self.in_file = threading.Lock()
        """A fork waits for this, or the child would inherit SQLite's locks and nothing to release them."""

    def start(self) -> None:
        """Start the thread, if this process has none yet."""
        if self._is_started:
            return
        with self._changed:
            if not self._is_started:
                _start_thread(_keep_writing, weakref.ref(self), self._wake)
                self._is_started = True
        if multiprocessing.parent_process():  # its workers end without running `atexit`
            threading.Thread(target=_flush_after_main, name="metathinker-exit", daemon=False).start()

    def announce(self, deployed: Row) -> None:
        """Have a config's terms in the log no later than its first row. They are never dropped."""
        self._deployed.setdefault(deployed["config"], deployed)
        self.guard.running.add(deployed["config"])

    def write(self, kind: str, rows: Rows, *, has_text: bool = False) -> None:
        self.start()
        with self._changed:
            if len(self._waiting) >= (MAX_WAITING_WITH_TEXT if has_text else MAX_WAITING):
                self.drop(kind, f"too many rows are waiting ({self.fault or 'the database is slow'})")
                return
            self._waiting.append((kind, rows))
            _busy.add(self)

    def audit(self, job: Callable[[], Row | None]) -> None:
        """Run a job in the background, and write the row that it gives."""
        with self._changed:
            if self.fault or len(self._audits) >= MAX_WAITING_AUDITS:
                self.drop("audits", self.fault or "they come faster than the models answer them")
                return
            self._audits.append(job)
            if self._auditors < AUDIT_THREADS:
                _start_thread(self._run_audits)
                self._auditors += 1

    def drop(self, kind: str, cause: str, count: int = 1) -> None:
        with self._changed:
            if not self.dropped[kind]:
                logger.warning("The log %s is dropping %s: %s.", database.name_of_log(self.url), kind, cause)
            self.dropped[kind] += count
            self._unreported[kind] += count

    def flush(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        with self._changed:
            is_audited = self._changed.wait_for(lambda: not self._auditors, seconds)
        return self.catch_up(deadline - time.monotonic()) and is_audited

    def catch_up(self, seconds: float) -> bool:
        """Wait until the rows that are queued now are written, and the guard has read the log."""
        self.start()
        with self._changed:
            self._asked = asked = self._asked + 1
            self._wake.set()
            return self._changed.wait_for(lambda: self._answered >= asked, seconds) and not self.fault

    def close(self) -> None:
        """At exit: wait a while for audits, write what there is, and say what is lost."""
        if not (self._waiting or self._auditors or self._unreported):
            return
        with self._changed:
            if not self._changed.wait_for(lambda: not self._auditors, EXIT_SECONDS):
                self.drop("audits", "the program ended first", len(self._audits) + self._auditors)
                self._audits.clear()
        if not self.catch_up(EXIT_SECONDS) and self._waiting:
            name, cause = database.name_of_log(self.url), self.fault or "the database is slow"
            logger.warning("%d rows for %s were dropped at exit: %s.", len(self._waiting), name, cause)

    def _run_audits(self) -> None:
        while True:
            with self._changed:
                if not self._audits:
                    self._auditors -= 1
                    self._changed.notify_all()
                    return
                job = self._audits.popleft()
            try:
                if row := job():
                    self._keep_audit(row)
            except Exception as error:
                self.drop("audits", type(error).__name__)

    def _keep_audit(self, row: Row) -> None:
        with self._changed:
            self.write("audits", lambda: [(database.audits, row)])
            self.audits += 1
            self.audit_cost += row["cost"] or 0
        self._wake.set()  # the guard weighs it at once, so that few requests pass meanwhile

    def step(self) -> None:
        """Write what is waiting, and bring the guard up to date."""
        with self._changed:
            self._wake.clear()
            asked, count = self._asked, len(self._waiting)
        is_urgent = asked > self._answered
        if not (is_urgent or (count and not self.fault) or time.monotonic() > self._next_poll):
            return
        self._next_poll = time.monotonic() + POLL_SECONDS
        try:
            self._exchange(count, is_urgent=is_urgent)
        except Exception as error:
            fault = database.cause_of(error, self.url)
            if not self.fault:
                name = database.name_of_log(self.url)
                logger.warning("The log %s cannot be written: %s. Requests go on without it.", name, fault)
            self.fault, self._has_schema = fault, False
        else:
            self.fault = None
        with self._changed:
            self._answered = asked
            if not self._waiting:
                _busy.discard(self)
            self._changed.notify_all()

    def _exchange(self, count: int, *, is_urgent: bool) -> None:
        file = database.file_of(self.url)
        if file and not file.exists():
            if self._has_schema and not count:  # it was deleted, and there is nothing to put in a new one
                return
            self._has_schema = False
            file.parent.mkdir(parents=True, exist_ok=True)
        with self.in_file if file else nullcontext(), self._engine.connect() as connection:
            if not self._has_schema:
                database.create_schema(connection)
                self._has_schema = True
            try:
                for start in range(0, count or bool(self._unreported), _BATCH):
                    self._write_batch(connection, min(_BATCH, count - start))
            finally:  # a database that is full can still say what is reverted
                connection.rollback()
                self.guard.refresh(connection, is_urgent=is_urgent)

    def _write_batch(self, connection: Connection, count: int) -> None:
        with self._changed:
            batch, unreported = list(islice(self._waiting, count)), self._unreported.copy()
        tables = defaultdict[Table, list[Row]](list)
        unmade: list[tuple[str, str]] = []
        for kind, make in batch:
            try:
                for table, row in make():
                    tables[table].append(row)
            except Exception as error:
                unmade.append((kind, type(error).__name__))
        configs = {row["config"] for table in (database.requests, database.audits) for row in tables[table]}
        tables[database.events] += [self._deployed[config] for config in sorted(configs - {None})]
        if unreported:
            report = {"id": self._report_id, "time": time.time(), "kind": "dropped", "details": unreported}
            tables[database.events].append({**report, "feature": None, "config": None})
        for table, rows in tables.items():
            if rows:
                database.insert(connection, table, rows)
        connection.commit()
        with self._changed:
            for _ in batch:
                self._waiting.popleft()
            self._unreported -= unreported
            self._report_id = uuid4().hex
        for kind, cause in unmade:
            self.drop(kind, cause)

    def leave_parent(self) -> None:
        """After a fork. What was queued is the parent's to write, and its connections are its own."""
        self._engine.dispose(close=False)
        self._reset()
        _busy.discard(self)


def _start_thread(function: Callable[..., None], *arguments: Any) -> None:
    """In an empty context, so that none of the app's callbacks see what it does."""
    name = "metathinker-log"
    threading.Thread(target=Context().run, args=(function, *arguments), name=name, daemon=True).start()


def _keep_writing(reference: weakref.ref[Writer], wake: threading.Event) -> None:
    """Runs for as long as something else holds the writer."""
    while writer := reference():
        writer.step()
        del writer
        wake.wait(_GATHER_SECONDS)


@atexit.register
def _close_all() -> None:
    for writer in open_writers():
        writer.close()


def _flush_after_main() -> None:
    threading.main_thread().join()
    _close_all()


def _before_fork() -> None:
    _registry_lock.acquire()
    _forking.extend(_writers.values())
    for writer in _forking:
        writer.in_file.acquire()


def _after_fork(*, is_child: bool) -> None:
    while _forking:
        writer = _forking.pop()
        writer.in_file.release()
        if is_child:
            writer.leave_parent()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(is_child=False),
        after_in_child=lambda: _after_fork(is_child=True),
    )
