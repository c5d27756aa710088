"""Candidates and dollars in `eval` and `collect`: nothing is paid for or counted twice."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pytest import approx

from langgraph_metathinker.tuning.collected import read_collected
from langgraph_metathinker.tuning.journal import locked
from langgraph_metathinker.tuning.runs import read_run
from tests.mock_provider import Fail, MockProvider
from tests.tuning.support import (
    BIG,
    LADDER,
    SMALL,
    STORED,
    adder,
    apples_in,
    billed,
    command,
    model_of,
    read_rows,
    rows_of,
    small_misses_every,
    sums,
    write_rows,
)

OUT = Path("out.jsonl")


@pytest.fixture(autouse=True)
def questions(scratch):
    write_rows("sums.jsonl", sums(8))


def run(name, *arguments, script=adder):
    with MockProvider(script) as provider:
        result = command(name, "sums.jsonl", *arguments, "--out", OUT, "--json", provider=provider)
    return result, provider.requests


def test_eval_measures_each_candidate_and_the_ladder_in_dollars():
    result, requests = run("eval", *LADDER, script=small_misses_every(4))
    rows = rows_of(result)
    assert {name: row["accuracy"] for name, row in rows.items()} == {SMALL: 0.75, BIG: 1, "auto": 1}
    assert rows["auto"]["candidates"] == {SMALL: 6, BIG: 2}
    assert sum(8 * row["cost"] for row in rows.values()) == approx(billed(requests))


def test_a_replay_of_a_ladder_gives_the_live_figures():
    live = rows_of(run("eval", *LADDER, "-p", "auto", script=small_misses_every(4))[0])["auto"]
    OUT.unlink()
    _, requests = run("collect", *LADDER, script=small_misses_every(4))
    assert len(requests) == 16
    assert all("Confidence" in request.text for request in requests)
    replayed = rows_of(command("eval", OUT, "--replay", "--json"))
    assert list(replayed) == [SMALL, BIG, "auto", "oracle"]
    read = [each for each in requests if model_of(each) == SMALL or apples_in(each) % 4 == 0]
    assert 8 * replayed["auto"]["cost"] == approx(billed(read))
    for key in ("accuracy", "candidates", "calls"):
        assert replayed["auto"][key] == live[key]


def test_the_keys_of_one_candidate_are_its_styles():
    _, requests = run("collect", "--model", "openai:o3@low", "--style", "cot,sot", "--limit", "1")
    assert list(read_rows(OUT)[0]["responses"]) == ["cot", "sot"]
    assert {request.body["reasoning_effort"] for request in requests} == {"low"}


def test_an_unknown_price_is_none_until_one_is_given():
    assert rows_of(run("eval", "-p", "cot")[0])["cot"]["cost"] is None
    OUT.unlink()
    result, requests = run("collect", "--style", "cot", "--price", "openai:mock=1000000,0")
    assert rows_of(result, "style")["cot"]["cost"] == approx(requests[0].input_tokens)


def test_a_fault_between_two_candidates_loses_no_reply():
    def big_is_down(request):
        return Fail(401) if model_of(request) == BIG and apples_in(request) > 6 else adder(request)

    assert run("collect", *LADDER, script=big_is_down)[0].exit_code == 2
    result, requests = run("collect", *LADDER)
    assert sorted((model_of(each), apples_in(each)) for each in requests) == [(BIG, 7), (BIG, 8)]
    assert rows_of(result, "style")[SMALL]["n"] == 8
    assert list(Path().glob("out*")) == [OUT]


def test_a_ladder_that_met_a_fault_is_not_scored():
    def small_is_down(request):
        return Fail(401) if model_of(request) == SMALL else adder(request)

    result, _ = run("eval", *LADDER, "-p", "auto", "--limit", "1", script=small_is_down)
    assert (result.exit_code, json.loads(result.stdout)) == (2, [])


@pytest.mark.parametrize("name", ["eval", "collect"])
@pytest.mark.parametrize("total", [0.00001, 0.002, 0.005])
def test_the_total_cost_holds_across_runs(name, total):
    def wordy(request):
        return f"{'so ' * 100}\n{adder(request)}\nConfidence: 99"

    result, first = run(name, *LADDER, "--max-total-cost", total, script=wordy)
    _, second = run(name, *LADDER, "--max-total-cost", total, script=wordy)
    assert result.exit_code == 0
    assert "Raise --max-total-cost" in result.stderr
    assert total - 0.0015 < billed(first + second) <= total
    result, _ = run(name, *LADDER, script=wordy)
    assert {(row["n"], row["accuracy"]) for row in json.loads(result.stdout)} == {(8, 1)}


def test_a_total_cost_needs_prices():
    result, requests = run("collect", "--max-total-cost", "1")
    assert (result.exit_code, requests) == (2, [])
    assert "none is known for openai:mock" in result.stderr


@pytest.mark.parametrize("name", ["eval", "collect"])
def test_a_second_command_on_one_file_is_told(name):
    Path("link.jsonl").symlink_to(OUT)
    with locked(Path("link.jsonl")), ThreadPoolExecutor() as pool:
        result, requests = pool.submit(run, name).result()
    assert (result.exit_code, requests, OUT.exists()) == (2, [], False)
    assert "in use by another metathinker command" in result.stderr


def test_a_question_that_was_collected_twice_counts_once():
    run("collect", "--style", "cot")
    OUT.write_text(OUT.read_text() * 2)
    assert len(read_collected(OUT)) == 8


def with_tree(row):
    node = {"id": 0, "parent": 99, "depth": 0, "text": "", "status": "new", "score": None, "answer": None}
    row["reasoning"]["attempts"][0]["tree"] = [node | {"state": None}]


@pytest.mark.parametrize(
    ("index", "damage", "cause"),
    [
        (2, with_tree, "node 0 of a search tree has the parent 99"),
        (2, lambda row: row["reasoning"].update(confidence=7), "the confidence is 7"),
        (2, lambda row: row["reasoning"].pop("usage"), "line 3: 'usage' is missing"),
        (2, lambda row: row.update(format="run", settings={}), "line 3: a run with other settings"),
        (0, lambda row: row["settings"].pop("routers"), "line 1: 'routers' is missing"),
    ],
)
def test_a_damaged_run_file_gets_its_line_and_the_cause(index, damage, cause):
    rows = read_rows(STORED / "run-v1.jsonl")
    damage(rows[index])
    with pytest.raises(ValueError, match=cause):
        read_run(write_rows(OUT, rows))


@pytest.mark.parametrize(
    ("name", "file", "arguments"),
    [
        ("eval", "run-v1.jsonl", ["-p", "cot,auto"]),
        ("collect", "collect-v1.jsonl", ["--style", "cot,cod,aot"]),
        ("eval", "run-v2.jsonl", [*LADDER, "-p", "auto"]),
        ("collect", "collect-v2.jsonl", LADDER),
        ("eval", "run-v3.jsonl", [*LADDER, "-p", "auto"]),
        ("collect", "collect-v3.jsonl", LADDER),
    ],
)
def test_a_stored_file_opens_whole_and_resumes(name, file, arguments):
    def graded(path):
        return {
            (each["id"], each["policy"]): (each["correct"], each["reasoning"]["usage"])
            for each in read_run(path).results
        }

    keys = "id", "question", "choices", "answer"
    asked = sorted(read_rows(STORED / file.replace("run", "collect")), key=lambda row: row["id"])
    rows = [{key: row.get(key) for key in keys} for row in asked]
    write_rows("sample.jsonl", [*rows, {"id": "new", **sums(9)[-1]}])
    OUT.write_bytes((STORED / file).read_bytes())
    before = graded(OUT)
    assert len(before) >= 4
    with MockProvider("Answer: 10") as provider:
        result = command(name, "sample.jsonl", *arguments, "--out", OUT, "--json", provider=provider)
    assert result.exit_code == 0, result.output
    assert {
        "Tom has 9" in each.text or "Tom has 2 apples and buys 1" in each.text for each in provider.requests
    } == {True}
    assert {row["version"] for row in read_rows(OUT)} == {3}
    after = graded(OUT)
    kept = [key for key in before if key[0] != "2"]
    assert [after[key] for key in kept] == [before[key] for key in kept]


@pytest.mark.parametrize(("is_edited", "asked"), [(False, [BIG]), (True, [SMALL, BIG])])
def test_a_reply_that_version_2_left_unfinished_is_used_for_the_same_question(is_edited, asked):
    for suffix in ("", ".partial"):
        Path(f"{OUT}{suffix}").write_bytes((STORED / f"interrupted-v2.jsonl{suffix}").read_bytes())
    write_rows("sums.jsonl", sums(3)[::2] if is_edited else sums(2))
    result, requests = run("collect", *LADDER)
    assert (list(map(model_of, requests)), rows_of(result, "style")[SMALL]["n"]) == (asked, 2)
