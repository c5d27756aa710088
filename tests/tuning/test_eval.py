"""`metathinker eval` on a scripted server. These prove the bookkeeping, not any accuracy."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from langgraph_metathinker.tuning.runs import read_run
from tests.mock_provider import KEY, Fail, Hang, MockProvider, wait_until
from tests.tuning.support import STORED, adder, apples_in, command, rows_of, sums, write_rows

RUN = Path("run.jsonl")
EVAL = ["eval", "sums.jsonl", "--policy", "cot", "--out", "run.jsonl", "--json"]


@pytest.fixture(autouse=True)
def questions(scratch):
    write_rows("sums.jsonl", sums(4))


def evaluate(*arguments, script=adder):
    with MockProvider(script) as provider:
        return command(*EVAL, *arguments, provider=provider), provider.requests


def test_rows_have_what_the_provider_counted():
    result, requests = evaluate(
        script=lambda request: {1: "", 2: "Answer: 0"}.get(apples_in(request), adder(request))
    )
    row = rows_of(result)["cot"]
    assert (row["dataset"], row["n"], row["accuracy"], row["no_answer_rate"]) == ("sums", 4, 0.5, 0.25)
    assert row["input_tokens"] == sum(request.input_tokens for request in requests) / 4
    assert row["priced_tokens"] == row["input_tokens"] + sum(request.output_tokens for request in requests)
    assert (row["calls"], row["styles"], row["estimated"]) == (1, {"cot": 4}, False)


def test_policies_repeat_or_take_commas_and_an_effort():
    rows = rows_of(evaluate("--policy", "auto@low, auto@medium", "-p", "auto", "--effort", "high")[0])
    assert {name: (row["effort"], row["calls"]) for name, row in rows.items()} == {
        "cot": ("low", 1),
        "auto@low": ("low", 1),
        "auto@medium": ("medium", 1),
        "auto": ("high", 2),
    }
    assert rows["cot"]["versus_cot"] is None
    assert (rows["auto"]["versus_cot"]["n"], rows["auto"]["versus_cot"]["accuracy"]) == (4, 0)


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ("router.json", "Unknown policy 'router.json'"),
        ("auto@max", "Unknown effort 'max'"),
        ("auto:high", "@EFFORT"),
    ],
)
def test_a_bad_policy_is_refused_before_any_call(policy, cause):
    result, requests = evaluate("--policy", policy)
    assert (result.exit_code, requests) == (2, [])
    assert cause in result.stderr


def test_a_bad_row_is_named_before_any_call():
    write_rows("sums.jsonl", [*sums(2), {"question": "", "answer": 1}])
    result, requests = evaluate("--limit", "1")
    assert (result.exit_code, requests) == (2, [])
    assert "sums.jsonl, line 3: " in result.stderr


def test_the_default_file_is_printed_and_found_again():
    with MockProvider(adder) as provider:
        first, second = (command("eval", "sums.jsonl", "-p", "cot", provider=provider) for _ in range(2))
    (path,) = Path("runs").iterdir()
    assert str(path) in first.stderr
    assert "100.0 (51.0–100.0)" in first.stdout
    assert (second.stdout, len(provider.requests)) == (first.stdout, 4)


def test_a_larger_limit_extends_the_seeded_sample():
    write_rows("sums.jsonl", sums(30))
    _, first = evaluate("--seed", "1", "--limit", "3")
    result, second = evaluate("--seed", "1", "--limit", "5")
    assert (len(first), len(second), rows_of(result)["cot"]["n"]) == (3, 2, 5)
    assert set(map(apples_in, first)) != {1, 2, 3}


@pytest.mark.parametrize(
    ("change", "calls"),
    [
        (["--model", "openai:other"], 4),
        (["--max-calls", "2"], 4),
        (["--policy", "cod"], 4),
        (["--seed", "1"], 0),
        (["--max-seconds", "99"], 0),
        (["--styles", STORED / "styles-v1.toml"], 0),
    ],
)
def test_other_settings_pay_for_what_they_change_and_lose_nothing(change, calls):
    evaluate()
    result, requests = evaluate(*change)
    assert (rows_of(result)["cot"]["n"], len(requests)) == (4, calls)
    assert len(read_run(RUN).results) == 4 * len(rows_of(result))
    assert evaluate()[1] == []


def test_of_edited_questions_only_the_new_one_is_asked_and_a_new_answer_is_graded():
    evaluate()
    write_rows("sums.jsonl", [row | {"answer": 3} for row in sums(5)[1:]])
    result, requests = evaluate()
    assert (list(map(apples_in, requests)), rows_of(result)["cot"]["accuracy"]) == ([5], 0.25)
    assert len(read_run(RUN).results) == 4


def test_a_changed_price_is_recomputed():
    for rate in (1, 2):
        result, _ = evaluate("-p", "auto@high", "--price", f"{rate}000000,0")
        assert [row["cost"] / row["input_tokens"] for row in rows_of(result).values()] == pytest.approx(
            [rate] * 2
        )
    assert rows_of(evaluate()[0])["cot"]["cost"] is None


def test_a_timeout_is_retried_and_is_not_a_wrong_answer():
    result, _ = evaluate("--limit", "1", "--max-seconds", "0.2", script=Hang())
    assert (result.exit_code, json.loads(result.stdout)) == (2, [])
    assert rows_of(evaluate("--limit", "1")[0])["cot"]["accuracy"] == 1


def test_a_line_torn_in_the_middle_of_the_file_does_not_block_it():
    evaluate()
    first, second, *rest = RUN.read_text().splitlines()
    RUN.write_text("\n".join([first, second[:200], *rest, ""]))
    result, requests = evaluate()
    assert (list(map(apples_in, requests)), rows_of(result)["cot"]["n"]) == ([2], 4)


@pytest.mark.parametrize("content", ['{"question": "Mine", "answer": 1}\n', '{"question": "Mi', "notes"])
def test_someone_elses_file_is_left_alone(content):
    RUN.write_text(content)
    result, requests = evaluate()
    assert (result.exit_code, requests, RUN.read_text()) == (2, [], content)


@pytest.mark.parametrize(("kept", "repeated"), [(-1, 0), (-40, 1), (30, 4), (1, 4), (0, 4)])
def test_a_torn_last_line_is_mended(kept, repeated):
    evaluate()
    RUN.write_bytes(RUN.read_bytes()[:kept])
    write_rows("sums.jsonl", sums(4))
    result, requests = evaluate()
    assert (len(requests), rows_of(result)["cot"]["n"]) == (repeated, 4)
    assert len([json.loads(line) for line in RUN.read_text().splitlines()]) == 4


def test_a_whole_last_line_without_its_newline_is_kept():
    evaluate("--limit", "2")
    RUN.write_bytes(RUN.read_bytes().rstrip())
    assert len(evaluate()[1]) == 2
    assert len(read_run(RUN).results) == 4


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_stopped_run_resumes(stop, status):
    with MockProvider([adder, adder, Hang()]) as provider:
        arguments = [
            sys.executable,
            "-m",
            "langgraph_metathinker",
            *EVAL,
            "-m",
            "openai:mock",
            "--concurrency",
            "1",
        ]
        with subprocess.Popen(
            arguments,
            env=os.environ | provider.env,
            # A shell starts a background job with Ctrl-C ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            wait_until(lambda: len(provider.requests) == 3 or process.poll() is not None, seconds=300)
            process.send_signal(stop)
    assert process.returncode == status
    result, requests = evaluate()
    assert (sorted(map(apples_in, requests)), rows_of(result)["cot"]["n"]) == ([3, 4], 4)


def test_a_fault_is_not_scored_and_is_retried():
    refusal = Fail(401, f"Bad key {KEY}")
    result, _ = evaluate(script=lambda request: refusal if apples_in(request) == 2 else adder(request))
    (row,) = json.loads(result.stdout)
    assert (result.exit_code, row["n"], row["accuracy"]) == (2, 3, 1)
    assert "3 of 4 are done" in result.stderr
    assert KEY not in result.output + RUN.read_text()
    assert "127.0.0.1" not in RUN.read_text()
    result, requests = evaluate()
    assert (list(map(apples_in, requests)), rows_of(result)["cot"]["n"]) == ([2], 4)


def test_a_fault_after_a_first_answer_is_retried_too():
    with MockProvider(["Answer: 7", Fail(401)]) as provider:
        result = command("eval", "sums.jsonl", "-p", "auto@high", "--limit", "1", "--json", provider=provider)
    assert (result.exit_code, json.loads(result.stdout)) == (2, [])


@pytest.mark.parametrize(("status", "calls"), [(401, 5), (400, 12)])
def test_a_run_gives_up_on_a_provider_but_not_for_refused_questions(status, calls):
    write_rows("sums.jsonl", sums(12))
    result, requests = evaluate("--concurrency", "1", script=Fail(status))
    assert (result.exit_code, len(requests)) == (2, calls)
    assert evaluate("--model", "openai:other")[0].exit_code == 0


def test_the_total_cap_counts_what_the_file_has_already_cost():
    result, requests = evaluate("--concurrency", "1", "--max-total-tokens", "1")
    assert (len(requests), rows_of(result)["cot"]["n"]) == (1, 1)
    assert "Raise --max-total-tokens" in result.stderr
    assert evaluate("--max-total-tokens", "1")[1] == []
    assert len(evaluate()[1]) == 3


def test_the_output_cap_reaches_the_provider():
    result, requests = evaluate("--max-output-tokens", "3", script="one two three four Answer: 2")
    assert {request.cap for request in requests} == {3}
    assert rows_of(result)["cot"]["no_answer_rate"] == 1


def test_a_spent_budget_is_scored():
    row = rows_of(evaluate("--max-tokens", "5")[0])["cot"]
    assert (row["n"], row["accuracy"], row["stopped_rate"]) == (4, 0, 1)


def test_game_of_24_is_graded_by_the_verifier_with_the_solver_off():
    write_rows("sums.jsonl", [{"question": hand, "answer": 24} for hand in ("3 3 8 8", "1 1 4 6")])
    result, _ = evaluate(
        "-p",
        "aot",
        script=lambda request: "Answer: 8 / (3 - 8/3)" if "3 3 8 8" in request.last else "Answer: 24",
    )
    rows = rows_of(result)
    assert (rows["cot"]["accuracy"], rows["aot"]["accuracy"]) == (0.5, 0)
