"""The log itself: what a row holds, and what happens when the database fails."""

import gc
import multiprocessing
import socket
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import Engine, event, select, update

from langgraph_metathinker import RequestLog, flush
from langgraph_metathinker.monitoring import database, writer
from tests.mock_provider import wait_until
from tests.monitoring.app import (
    BIG_COST,
    SMALL_COST,
    Model,
    ask,
    command,
    deploy,
    messages,
    serve,
    status,
    write_config,
)
from tests.monitoring.conftest import POSTGRES

STORED = Path(__file__).parents[1] / "stored"


def rows(log, table=database.requests):
    with RequestLog(log).connect() as connection:
        return connection.execute(select(table)).all()


def test_a_row(config, log):
    reasoning = ask(deploy(config, log, audit=0), 1)
    (row,) = rows(log)
    assert row.id.replace("-", "") == reasoning["id"].replace("-", "")
    assert (row.feature, row.group, row.candidate, row.candidates) == ("triage", "tuned", "small", ["small"])
    assert (row.outcome, row.input_tokens, row.output_tokens) == ("unchecked", 100, 10)
    assert (row.cost, row.baseline_cost) == pytest.approx((SMALL_COST, BIG_COST))
    assert row.config and row.seconds >= 0 and abs(row.time - time.time()) < 600


def test_rows_are_written_without_being_asked_for(config, sqlite):
    model = deploy(config, sqlite, audit=0)
    ask(model, 1)
    del model
    gc.collect()
    with closing(sqlite3.connect(sqlite, timeout=60)) as reader:
        wait_until(lambda: reader.execute("SELECT count(*) FROM metathinker_requests").fetchall() == [(1,)])


def test_a_log_s_thread_ends_with_its_last_model(config, sqlite):
    before = set(threading.enumerate())
    serve(deploy(config, sqlite, audit=1), [1])
    wait_until(lambda: gc.collect() is not None and set(threading.enumerate()) <= before)


def test_no_text_is_kept_by_default(config, sqlite):
    def small(ticket, feature):
        replies = ["A secret reply in some words.", '{"secret key": 1}', ValueError("Bad input: secret")]
        return replies[ticket]

    big = Model(script=lambda ticket, _: "A secret baseline, in words." if ticket != 1 else "{}")
    big.judge = lambda *_: "no"
    model = deploy(config, sqlite, Model(script=small), big, audit=1)
    for ticket in range(3):
        ask(model, ticket, thread_id="secret@example.com")
    model.invoke(messages(0, "secret"))
    assert status(sqlite)["requests"] == 4 and len(rows(sqlite, database.audits)) == 3
    assert b"secret" not in Path(sqlite).read_bytes().lower()
    with pytest.raises(ValueError, match="holds no text"):
        next(RequestLog(sqlite).rows_with_text())


def test_with_text_on_the_baseline_s_reply_is_the_reference(config, log, monkeypatch):
    monkeypatch.setattr("langgraph_metathinker.monitoring.request_log._PAGE", 2)
    small = Model(script=lambda *_: "other")
    ask(deploy(config, RequestLog(log, text=True), small, audit=0), 0)
    ask(deploy(config, RequestLog(log, text=True), small, audit=1), 1)
    deploy(config, RequestLog(log, text=True)).invoke(messages(2, "new\0\ud800"))

    unaudited, audited, unknown = RequestLog(log).rows_with_text()
    assert unaudited["request"]["messages"][1]["content"] == "Ticket 0: my secret parcel"
    assert (unaudited["feature"], unaudited["reply"]) == ("triage", None)
    assert (audited["reply"]["content"], audited["model"]) == ("shipping", "big")
    assert (unknown["feature"], unknown["reply"]["content"]) == (None, "returns")


def test_a_request_that_no_model_answers_is_a_fault(config, sqlite):
    down = Model(script=lambda *_: ConnectionError("down"))
    ask(deploy(config, sqlite, down, audit=0), 1)
    with pytest.raises(ConnectionError):
        ask(deploy(config, sqlite, down, down, audit=0), 1)
    feature = status(sqlite)["features"]["triage"]
    assert (feature["requests"], feature["faults"], feature["unanswered"]) == (2, 2, 1)


def test_an_odd_name_holds_up_no_row(config, log):
    model = deploy(config, log)
    for name in ("a\0b", "\ud800", "x" * 10_000, "'; DROP TABLE metathinker_requests; --"):
        model.invoke(messages(1), {"metadata": {"feature": name}})
    assert status(log)["requests"] == 4


def test_threads_lose_nothing_and_count_nothing_twice(config, log):
    model = deploy(config, log, audit=0.5)
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda ticket: ask(model, ticket)["id"].replace("-", ""), range(100)))
    assert {row.id.replace("-", "") for row in rows(log)} == ids and len(ids) == 100


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_write_their_own_rows_once(config, log):
    model = deploy(config, log, audit=0)
    ask(model, 0)  # this row is still waiting at the fork
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=lambda: [ask(model, ticket) for ticket in range(5)]) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(120)
    assert [worker.exitcode for worker in workers] == [0, 0]
    assert status(log)["requests"] == 11


def test_while_the_database_is_down_rows_wait_and_the_rest_are_counted(config, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(writer, "MAX_WAITING", 3)
    (blocker := tmp_path / "folder").write_text("")
    model = deploy(config, log := blocker / "requests.db", audit=1)
    assert [ask(model, ticket)["candidate"] for ticket in range(5)] == ["small"] * 5
    assert not flush()
    assert caplog.text.count("cannot be written") == 1

    blocker.unlink()
    found = status(log)
    assert (found["requests"], found["dropped"]) == (3, {"requests": 2, "audits": 5})
    assert "The log dropped 5 audits and 2 requests" in command("status", "--log", log).stdout


def test_a_full_database_fails_no_request_and_loses_no_row_that_can_wait(config, sqlite, caplog):
    def fill(connection, record):
        if isinstance(connection, sqlite3.Connection):
            connection.execute("PRAGMA max_page_count = 1")  # no more pages than it has

    model = deploy(config, RequestLog(sqlite, text=True), audit=0)
    flush()
    event.listen(Engine, "connect", fill)
    try:
        assert {ask(model, ticket)["candidate"] for ticket in range(50)} == {"small"}
        assert not flush() and "database or disk is full" in caplog.text
    finally:
        event.remove(Engine, "connect", fill)
    assert status(sqlite)["requests"] == 50


def test_a_locked_database_holds_up_no_request(config, sqlite):
    model = deploy(config, sqlite, audit=0)
    flush()
    with closing(sqlite3.connect(sqlite, timeout=60)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert [ask(model, ticket)["candidate"] for ticket in range(3)] == ["small"] * 3
    assert status(sqlite)["requests"] == 3


def test_a_database_that_refuses_writes_still_says_what_is_reverted(config, postgres):
    serve(deploy(config, postgres, Model(script=lambda *_: "other"), audit=1), range(10))
    read_only = f"{postgres}?options=-c default_transaction_read_only%3Don"
    model = deploy(config, read_only)
    assert ask(model, 1)["candidate"] == "big" and not flush()
    assert ask(model, 2)["candidate"] == "big"
    writer.writer_for(RequestLog(read_only).url).leave_parent()  # its rows can never be written


def test_writing_goes_on_after_postgres_cuts_the_connection(config, postgres):
    serve(model := deploy(config, postgres, audit=0), [1])
    with psycopg.connect(POSTGRES, autocommit=True) as admin:
        name = postgres.rpartition("/")[2]
        admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
    ask(model, 2)
    wait_until(lambda: status(postgres)["requests"] == 2)


def test_no_message_shows_a_password(config, caplog):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unused.getsockname()[1]}/log"
        for url in (f"postgresql://app:hunter2@{place}", f"postgres://app@{place}?password=hunter2"):
            model = deploy(config, url)
            said = command("status", "--log", url).stderr
            assert "cannot be used" in said and "cannot be written" in caplog.text
            assert "hunter2" not in f"{said} {caplog.text} {RequestLog(url)!r} {model!r} {model.asdict()}"
    mistyped = (
        "mysql://app:hunter2@host/log",
        "postgresql://app:a@hunter2@host/log",
        "host=a password=hunter2",
    )
    for location in (*mistyped, Path("postgresql://app:hunter2@host/log"), "", 5):
        with pytest.raises(ValueError, match="The log must be") as raised:
            RequestLog(location)
        assert "hunter2" not in str(raised.value)


def test_pruning_deletes_old_rows_and_keeps_reverts(config, log):
    model = deploy(config, RequestLog(log, text=True), Model(script=lambda *_: "other"), audit=1)
    model.feedback(ask(model, 0)["id"], 1)
    serve(model, range(9))
    with RequestLog(log).connect() as connection:
        for table in (database.requests, database.texts, database.audits):
            connection.execute(update(table).values(time=table.c.time - timedelta(days=100).total_seconds()))
        connection.commit()
    ask(model, 10)
    assert (status(log)["requests"], status(log, "--since", "7d")["requests"]) == (11, 1)

    assert command("prune", "--log", log, "--older-than", "90d").stdout == "Deleted 10 requests.\n"
    tables = database.requests, database.texts, database.audits, database.scores
    assert [len(rows(log, table)) for table in tables] == [1, 1, 0, 0]
    assert ask(model, 11)["candidate"] == "big"


def test_a_stored_log_of_version_1_opens_whole(tmp_path, sqlite):
    with closing(sqlite3.connect(sqlite)) as connection:
        connection.executescript((STORED / "request-log-v1.sql").read_text())
    found = status(sqlite)
    assert (found["requests"], found["features"]["triage"]["state"]) == (9, "reverted")
    assert found["features"]["triage"]["feedback"]["tuned"]["score"] == 0.5
    assert len(list(RequestLog(sqlite).rows_with_text())) == 9
    # The config's digest is stored too: if it changed, an upgrade would lift every revert.
    assert ask(deploy(write_config(tmp_path / "same.toml"), sqlite), 1)["candidate"] == "big"


def test_a_log_from_a_newer_release_is_left_alone(config, sqlite, caplog):
    with closing(sqlite3.connect(sqlite)) as connection:
        connection.executescript("CREATE TABLE metathinker_version AS SELECT 2 AS version")
    before = Path(sqlite).read_bytes()
    model = deploy(config, sqlite)
    assert "format version 2" in command("status", "--log", sqlite).stderr
    assert "format version 2" in caplog.text and model
    assert Path(sqlite).read_bytes() == before
