"""The tables of the request log, and how to reach them in SQLite or PostgreSQL.

Times are seconds since 1970, and costs are dollars, or NULL where a price is unknown.
"""

import re
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy import JSON, URL, BigInteger, Boolean, Column, Connection, Date, Double, Integer, Table, Text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError

from langgraph_metathinker.vocabulary import check_version

VERSION = 1
USAGE = ("input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens", "seconds")
_SETUP_LOCK = 0x6D657461  # any number that every process agrees on

_schema = sql.MetaData()

versions = Table("metathinker_version", _schema, Column("version", Integer, primary_key=True))

requests = Table(
    "metathinker_requests",
    _schema,
    Column("id", Text, primary_key=True),
    Column("time", Double, nullable=False),
    Column("day", Date, nullable=False),  # in UTC
    Column("feature", Text, nullable=False),
    Column("config", Text),  # a digest of the feature's part of the config; NULL if it has none
    Column("rollout", Double),
    Column("group", Text),  # NULL if the rollout had no say
    Column("conversation", Text),  # a digest
    Column("is_tool_loop", Boolean),
    Column("candidate", Text),  # the one that answered
    Column("candidates", JSON),  # all that were asked, in order
    Column("outcome", Text),
    Column("error", Text),  # only its class: a provider's message may quote the request
    Column("has_fault", Boolean),  # some call failed, even if another candidate then answered
    Column("seconds", Double),
    Column("input_tokens", BigInteger),
    Column("cached_tokens", BigInteger),
    Column("output_tokens", BigInteger),
    Column("reasoning_tokens", BigInteger),
    Column("cost", Double),
    Column("baseline_cost", Double),  # an estimate in the tuned group
    sql.Index("metathinker_requests_by_feature", "feature", "time"),
    # It holds all that `status` adds up, in the order of its groups, so a million rows need no sorting.
    sql.Index(
        "metathinker_requests_by_day",
        *("day", "feature", "config", "group", "candidate"),
        *("time", "cost", "baseline_cost", "has_fault", "is_tool_loop"),
    ),
)

texts = Table(
    "metathinker_texts",
    _schema,
    Column("id", Text, primary_key=True),
    Column("time", Double, nullable=False),
    Column("feature", Text),  # NULL if neither the app nor the config names it
    Column("request", Text),  # JSON in OpenAI's chat form, as is the reply
    Column("reply", Text),
    Column("is_baseline", Boolean),
    sql.Index("metathinker_texts_by_time", "time"),
)

audits = Table(
    "metathinker_audits",
    _schema,
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("id", Text, nullable=False, unique=True),  # the request's, as are the next five
    Column("time", Double, nullable=False),
    Column("day", Date, nullable=False),
    Column("feature", Text, nullable=False),
    Column("config", Text, nullable=False),
    Column("group", Text, nullable=False),
    Column("loss", Integer),  # see `Audit`; NULL if the audit failed
    Column("error", Text),
    Column("cost", Double),  # of the audit itself
    Column("tuned_cost", Double),
    Column("baseline_cost", Double),
    Column("estimated_cost", Double),  # the request's `baseline_cost`, which this audit puts to the test
    Column("reference", Text),  # with text on, JSON: the baseline's reply, if the audit asked for it
    sqlite_autoincrement=True,  # the guard reads on from the last number, so a pruned one must not return
)

scores = Table(
    "metathinker_feedback",
    _schema,
    Column("id", Text, primary_key=True),  # the request's
    Column("time", Double, nullable=False, index=True),
    Column("score", Double, nullable=False),
)

events = Table(
    "metathinker_events",
    _schema,
    Column("id", Text, primary_key=True),  # two processes that see the same event give it the same id
    Column("time", Double, nullable=False),
    Column("kind", Text, nullable=False, index=True),  # deployed, reverted, lifted or dropped
    Column("feature", Text),
    Column("config", Text),
    Column("details", JSON),
)


def read_location(location: str | PathLike[str]) -> URL:
    """The address of a SQLite file or a PostgreSQL database. No error repeats it: it may hold a password."""
    text = fspath(location) if isinstance(location, str | PathLike) else ""
    # A URL that went through `Path` has lost one of its slashes.
    if text.strip() and not re.match(r"[\w+]{2,}:/|.*\b(password|dbname)\s*=", text.strip()):
        return URL.create("sqlite", database=str(Path(text).expanduser().resolve()))
    try:
        url = sql.make_url(text.strip())
    except (ArgumentError, ValueError):
        url = URL.create("unknown")
    if url.get_backend_name() == "sqlite" and url.database:
        return read_location(url.database)
    if url.get_backend_name() not in ("postgresql", "postgres") or "@" in f"{url.host}{url.database}":
        raise ValueError(
            "The log must be the path of a SQLite file, or a URL like postgresql://user:password@host/name "
            "given as a string. In a password, write @ as %40."
        )
    if not find_spec("psycopg"):
        raise ImportError('A log in PostgreSQL needs psycopg: pip install "langgraph-metathinker[postgres]"')
    return url.set(drivername="postgresql+psycopg")


def file_of(url: URL) -> Path | None:
    return Path(str(url.database)) if url.drivername == "sqlite" else None


def name_of_log(url: URL) -> str:
    """The log's name in messages, with no password."""
    return str(file_of(url) or url.set(drivername="postgresql", query={}).render_as_string())


def cause_of(error: Exception, url: URL) -> str:
    """Why the database failed, on one line, with no password and none of the rows that it refused."""
    cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0] or type(error).__name__
    for password in filter(None, [url.password, *url.normalized_query.get("password", ())]):
        cause = cause.replace(password, "***")
    return cause.rstrip(".")


def engine_for(url: URL) -> sql.Engine:
    """It connects on first use."""
    if file_of(url):
        # No connection is kept, so none is carried through a fork, and a file that was moved is made anew.
        return sql.create_engine(url, poolclass=sql.NullPool, connect_args={"timeout": 10})
    limits = {"connect_timeout": "5", "tcp_user_timeout": "30000"}
    return sql.create_engine(url.set(query={**limits, **url.query}), pool_pre_ping=True)


def check_schema(connection: Connection) -> bool:
    """Whether the database holds a log. Raises ValueError if a newer release wrote it."""
    if not sql.inspect(connection).has_table(versions.name):
        return False
    check_version("The request log", connection.scalar(sql.select(sql.func.max(versions.c.version))), VERSION)
    return True


def create_schema(connection: Connection) -> None:
    """Make the tables if there are none. Several processes may start at once, so they take turns."""
    if check_schema(connection):
        return
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_SETUP_LOCK)))
    _schema.create_all(connection)
    insert(connection, versions, [{"version": VERSION}])
    connection.commit()


def insert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Add rows. One that is there already is not added twice, so a write in doubt can be tried again."""
    statement = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)
    if table is scores:  # a second score for a request replaces the first
        newer = {"score": statement.excluded.score, "time": statement.excluded.time}
        connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=newer), rows)
    else:
        connection.execute(statement.on_conflict_do_nothing(), rows)
