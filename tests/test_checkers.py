import asyncio
import sqlite3
import threading

import pytest

from graphs.text_to_sql import create_database, create_sql_writer, run_query
from langgraph_metathinker import Verdict, create_metathinker
from tests.fakes import APPLES, scripted


def is_five(problem, answer):
    return Verdict(answer == "5", f"{answer} apples is too {{many}}")


async def is_five_later(problem, answer):
    await asyncio.sleep(0)
    return is_five(problem, answer)


@pytest.mark.parametrize("checker", [is_five, is_five_later])
def test_a_refutation_reaches_the_next_attempt_and_a_confirmation_ends_the_turn(run, checker):
    model = scripted(sot="Answer: 6", reason="Answer: 5")
    reasoning = run(create_metathinker(model, checkers=[checker], effort="high"), APPLES)
    assert (reasoning["answer"], reasoning["status"]) == ("5", "verified")
    assert [each["outcome"] for each in reasoning["attempts"]] == ["refuted", "confirmed"]
    assert "6 apples is too {many}" in model.calls[1].last


def test_a_refuted_answer_is_never_the_answer(run):
    checkers = [lambda problem, answer: Verdict(True), is_five]
    reasoning = run(create_metathinker(scripted(reason="Answer: 6"), checkers=checkers), APPLES)
    assert (reasoning["answer"], reasoning["status"]) == (None, "refuted")
    assert [each["answer"] for each in reasoning["attempts"]] == ["6"] * 3


def test_a_checker_gets_the_problem_and_the_config(run):
    seen = []

    def no_objection(problem, answer, config):
        seen.append((problem.question, problem.kind, answer, config["configurable"]["tenant"]))

    graph = create_metathinker(scripted(reason="Answer: 5"), checkers=[no_objection])
    assert run(graph, APPLES, {"configurable": {"tenant": "a"}})["status"] == "unchecked"
    assert seen == [(APPLES, "arithmetic", "5", "a")]


def test_the_config_may_go_by_another_name(run):
    checkers = [lambda problem, answer, settings: Verdict("configurable" in settings)]
    assert (
        run(create_metathinker(scripted(reason="Answer: 5"), checkers=checkers), APPLES)["status"]
        == "verified"
    )


def raises(problem, answer):
    raise RuntimeError("database is down")


async def hangs_later(problem, answer):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("checker", "stopped", "error"),
    [
        (raises, "error", "database is down"),
        (lambda problem, answer: next(iter(())), "error", "StopIteration"),
        (lambda problem, answer: True, "error", "must return a Verdict"),
        (lambda problem, answer: threading.Event().wait(), "max_seconds", "deadline"),
        (hangs_later, "max_seconds", "deadline"),
    ],
)
def test_a_broken_checker_verifies_nothing_and_loses_no_attempt(run, checker, stopped, error):
    graph = create_metathinker(scripted(reason="Answer: 5"), checkers=[is_five, checker])
    reasoning = run(graph, APPLES, budget={"max_seconds": 2})
    assert (reasoning["answer"], reasoning["status"], reasoning["stopped"]) == ("5", "unchecked", stopped)
    assert error in reasoning["error"]


@pytest.fixture
def shop(tmp_path):
    return create_database(tmp_path / "shop.db")


@pytest.mark.parametrize("options", [{"kind": "open"}, {"style": "cot"}])
def test_a_long_query_reaches_the_database_verbatim(run, shop, options):
    query = (
        "SELECT name, 'A.  b'\n  FROM customers\n WHERE id IN (" + ",\n".join(map(str, range(2, 1500))) + ");"
    )
    reasoning = run(
        create_sql_writer(scripted(reason=f"```sql\n{query}\n```"), shop), "List them.", **options
    )
    assert reasoning["answer"] == query
    assert run_query(shop, query) == [("Globex", "A.  b")]


def test_the_database_error_goes_to_the_next_attempt(run, shop):
    model = scripted(
        direct="```sql\nSELECT nom FROM customers\n```", reason="```sql\nSELECT name FROM customers\n```"
    )
    reasoning = run(create_sql_writer(model, shop), "Write a query that lists the customers.", kind="open")
    assert reasoning["answer"] == "SELECT name FROM customers"
    assert "no such column: nom" in model.calls[1].last
    assert "Answer:" not in model.calls[1].text


@pytest.mark.parametrize(
    "sql", ["DROP TABLE orders", "ATTACH '{}/x.db' AS x", "VACUUM INTO '{}/x.db'", "-- nothing"]
)
def test_the_example_only_reads(shop, sql):
    with pytest.raises(sqlite3.Error):
        run_query(shop, sql.format(shop.parent))
    assert list(shop.parent.iterdir()) == [shop]
