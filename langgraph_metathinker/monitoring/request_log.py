"""The request log as its users see it: name it, give feedback, lift a revert, prune it, read it back."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from numbers import Real
from os import PathLike
from typing import Any, TypeAlias
from uuid import UUID

from sqlalchemy import Connection, delete, select, tuple_
from sqlalchemy.exc import SQLAlchemyError

from langgraph_metathinker.monitoring import database
from langgraph_metathinker.monitoring.database import audits, events, requests, scores, texts
from langgraph_metathinker.monitoring.guard import event, read_histories, read_terms
from langgraph_metathinker.monitoring.writer import Writer, open_writers, writer_for
from langgraph_metathinker.monitoring.writer import flush as flush

_PAGE = 200
_PRUNED_AT_ONCE = 20_000


class RequestLog:
    """Where requests are logged. `log=` takes one of these, or only its location.

    Args:
        location: The path of a SQLite file, or a `postgresql://` URL.
        text: Also keep each request and its reply, so that `tune` can read the log.

    Example:
        ChatMetaThinker(config_file="metathinker.toml", log=RequestLog("requests.db", text=True))
    """

    def __init__(self, location: str | PathLike[str], *, text: bool = False) -> None:
        self.url, self.text = database.read_location(location), text

    def __str__(self) -> str:
        return database.name_of_log(self.url)

    def __repr__(self) -> str:
        return f"RequestLog({str(self)!r}, text={self.text})"

    def lift(self, feature: str) -> None:
        """Give a reverted feature its policy again, in every process. The guard starts afresh."""
        with self.connect() as connection:
            terms, histories = read_terms(connection), read_histories(connection)
            reverted = {config: terms[config][0] for config, past in histories.items() if past.is_reverted}
            lifts = [
                event("lifted", name, config, len(histories[config].lifts))
                for config, name in reverted.items()
                if name == feature
            ]
            if not lifts:
                names = ", ".join(sorted(set(reverted.values())))
                others = f"These are: {names}." if names else "No feature is."
                raise ValueError(f"The feature {feature!r:.80} is not reverted. {others}")
            database.insert(connection, events, lifts)
            connection.commit()
        self._catch_up()

    def prune(self, older_than: timedelta) -> int:
        """Delete old requests, with their text, audits and feedback, and return how many. Reverts stay."""
        if older_than < timedelta(0):
            raise ValueError(f"older_than must not be negative, and it is {older_than}.")
        cutoff, count = time.time() - older_than.total_seconds(), 0
        with self.connect() as connection:
            connection.execute(delete(events).where(events.c.kind == "dropped", events.c.time < cutoff))
            late = select(requests.c.id).where(requests.c.id == scores.c.id, requests.c.time < cutoff)
            connection.execute(delete(scores).where(late.exists()))
            for table in (texts, audits, scores, requests):
                # A little at a time, so that a running app can write in between.
                old = select(table.c.id).where(table.c.time < cutoff).limit(_PRUNED_AT_ONCE)
                while deleted := connection.execute(delete(table).where(table.c.id.in_(old))).rowcount:
                    connection.commit()
                    count += deleted if table is requests else 0
            connection.commit()
        return count

    def rows_with_text(self) -> Iterator[dict[str, Any]]:
        """The requests that were logged with text, oldest first, for `tune`.

        `reply` is the baseline's, from the request itself or from its audit, and otherwise None.
        """
        place = texts.c.time, texts.c.id
        query = (
            select(texts, *requests.c[("conversation", "candidate", *database.USAGE)], audits.c.reference)
            .join_from(texts, requests, texts.c.id == requests.c.id)
            .outerjoin(audits, audits.c.id == texts.c.id)
            .order_by(*place)
            .limit(_PAGE)
        )
        with self.connect() as connection:
            if not (page := connection.execute(query).all()):
                raise ValueError(
                    f"The log {self} holds no text of requests. To keep it from now on, "
                    "use log=RequestLog(..., text=True), or serve --log-text."
                )
            while page:
                yield from map(_with_text, page)
                page = connection.execute(query.where(tuple_(*place) > (page[-1].time, page[-1].id))).all()

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Open a log that exists, once this process has written what it has. Faults are ValueErrors."""
        self._catch_up()
        self.require_file()
        engine = database.engine_for(self.url)
        try:
            with engine.connect() as connection:
                if not database.check_schema(connection):
                    raise ValueError(f"{self} is not a request log: nothing has been logged to it.")
                yield connection
        except SQLAlchemyError as error:
            cause = database.cause_of(error, self.url)
            raise ValueError(f"The log {self} cannot be used: {cause}.") from None
        finally:
            engine.dispose()

    def require_file(self) -> None:
        if (file := database.file_of(self.url)) and not file.is_file():
            raise ValueError(f"There is no log at {self}. Give the path that your app passes as log=.")

    def _catch_up(self) -> None:
        for writer in open_writers():
            if writer.url == self.url:
                writer.flush(10)


Log: TypeAlias = str | PathLike[str] | RequestLog


def as_log(log: Log) -> RequestLog:
    return log if isinstance(log, RequestLog) else RequestLog(log)


def feedback(id: str, score: float, log: Log | None = None) -> None:
    """Score a reply. It returns at once, and a second score for the same reply replaces the first.

    Args:
        id: The reply's `reasoning["id"]`. It may come from another process.
        score: From 0, for a bad reply, to 1.
        log: Needed only if this process has no log open, or several.

    Raises:
        ValueError: The id, the score or the log is wrong.
    """
    writers = open_writers()
    if log is not None:
        named = as_log(log)
        if all(writer.url != named.url for writer in writers):
            named.require_file()
        writers = [writer_for(named.url)]
    elif len(writers) > 1:
        writers = [writer for writer in writers if read_id(id) in writer.recent]
    if len(writers) != 1:
        raise ValueError("Say which log this request is in: feedback(id, score, log=...).")
    write_score(writers[0], id, score)


def write_score(writer: Writer, id: str, score: float) -> None:
    if not (isinstance(score, Real) and 0 <= float(score) <= 1):
        raise ValueError(f"A score must be a number from 0 to 1, not {score!r:.80}.")
    row = {"id": read_id(id), "time": time.time(), "score": float(score)}
    writer.write("scores", lambda: [(scores, row)])


def read_id(id: object) -> str:
    try:
        return str(UUID(str(id).strip()))
    except ValueError:
        raise ValueError(f'{id!r:.80} is not the id of a request. Give reasoning["id"].') from None


def _with_text(row: Any) -> dict[str, Any]:
    answer = json.loads(row.reference) if row.reference else {"reply": None, "model": None, "usage": None}
    if row.is_baseline:
        usage = {name: getattr(row, name) for name in database.USAGE}
        answer = {"reply": json.loads(row.reply), "model": row.candidate, "usage": usage}
    named = {name: getattr(row, name) for name in ("id", "time", "feature", "conversation")}
    seconds = answer["usage"] and answer["usage"]["seconds"]
    return {**named, "request": json.loads(row.request), **answer, "seconds": seconds}
