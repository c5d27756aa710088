"""Grading with a reference, a judge or a checker. A scripted server proves the bookkeeping only."""

import json
import sys
from pathlib import Path

import pytest
from pytest import approx

from langgraph_metathinker.tuning.collected import Response, read_collected
from langgraph_metathinker.tuning.questions import Question
from langgraph_metathinker.tuning.runs import read_run
from langgraph_metathinker.tuning.scoring import compare
from tests.mock_provider import Fail, MockProvider, Say
from tests.tuning.support import (
    BIG,
    LADDER,
    SMALL,
    adder,
    apples_in,
    billed,
    command,
    model_of,
    read_rows,
    rows_of,
    small_misses_every,
    sums,
    unanswered,
    write_rows,
)

OUT = Path("out.jsonl")
REQUEST = "Write a short note that explains why the sky is blue."
GOLD = "Air scatters blue light more than red light."
PARAPHRASE = "Short wavelengths are spread about the most by the atmosphere."


def run(name, rows, script, *arguments):
    with MockProvider(script) as provider:
        data = write_rows("rows.jsonl", rows)
        return command(name, data, *arguments, "--out", OUT, "--json", provider=provider), provider.requests


def is_judge(request):
    return "You grade a reply" in request.text


def verdict(word):
    return json.dumps({"reason": "Both name scattering.", "verdict": word})


def judged_by(judge, reply=PARAPHRASE):
    return lambda request: judge(json.loads(request.last)) if is_judge(request) else reply


def test_a_row_with_no_answer_is_compared_with_the_last_model():
    result, requests = run("eval", unanswered(12), small_misses_every(4), *LADDER, "-p", SMALL)
    rows = rows_of(result)
    assert (rows[SMALL]["accuracy"], rows[SMALL]["agreement_with"]) == (0.75, BIG)
    assert rows["reference"]["accuracy"] == 1
    assert 0 < rows["reference"]["n"] < 12
    assert sum(model_of(each) == BIG for each in requests) == 12 + rows["reference"]["n"]
    assert not any(map(is_judge, requests))


def test_policies_share_one_reference_even_across_runs():
    arguments = "eval", unanswered(6), adder, "-p", "cot,sot"
    result, first = run(*arguments, "--max-total-tokens", "1", "--concurrency", "1")
    result, second = run(*arguments)
    assert len(first) + len(second) == 6 * 3 + rows_of(result)["reference"]["n"]


def test_the_loss_is_measured_from_how_often_the_reference_agrees_with_itself():
    seen = set()

    def changes_its_mind(request):
        is_repeat = (key := (model_of(request), apples_in(request))) in seen
        seen.add(key)
        return "Answer: 0" if is_repeat and apples_in(request) % 2 else adder(request)

    rows = rows_of(run("collect", unanswered(40), changes_its_mind, *LADDER)[0], "style")
    repeats = [row for row in read_collected(OUT) if row.asked_twice]
    agreement = sum(int(row.question.id) % 2 == 0 for row in repeats) / len(repeats)
    assert 0 < rows[BIG]["accuracy"] == approx(agreement)
    assert rows[SMALL]["accuracy"] == 1


def test_a_question_that_the_reference_does_not_answer_is_unscored_and_not_asked_again():
    def script(request):
        return Say("So", finish="length") if apples_in(request) == 2 else adder(request)

    result, _ = run("collect", unanswered(3), script, *LADDER)
    assert rows_of(result, "style")[SMALL]["n"] == 2
    assert "no answer either: 1." in result.stderr
    assert run("collect", unanswered(3), script, *LADDER)[1] == []


def test_a_paraphrase_is_judged_in_both_orders_and_the_judge_is_counted_apart():
    script = judged_by(lambda data: verdict("yes"))
    arguments = "--model", SMALL, "--judge", BIG, "-p", "auto"
    result, requests = run("eval", [{"question": REQUEST, "answer": GOLD}], script, *arguments)
    row, (reply, *verdicts) = rows_of(result)["auto"], requests
    assert [list(json.loads(each.last)) for each in verdicts] == [
        ["request", "reference", "reply"],
        ["request", "reply", "reference"],
    ]
    assert (row["accuracy"], row["judged"], row["calls"]) == (1, 1, 1)
    assert (row["cost"], row["judge_cost"]) == approx((billed([reply]), billed(verdicts)))
    assert read_run(OUT).results[0]["grade"]["reason"] == "Both name scattering."


def test_a_judge_that_prefers_whatever_comes_first_passes_nothing():
    script = judged_by(lambda data: verdict("yes" if list(data)[1] == "reply" else "no"))
    result, _ = run("collect", [{"question": REQUEST, "answer": GOLD}], script, "--style", "cot")
    assert rows_of(result, "style")["cot"]["accuracy"] == 0
    assert "changed with the order" in result.stderr
    assert read_rows(OUT)[0]["responses"]["cot"]["grade"]["unclear"]


def test_a_changed_judge_is_asked_and_the_replies_are_kept():
    rows = [{"question": REQUEST, "answer": GOLD}]
    for judge, word, calls in [(SMALL, "no", 3), (BIG, "yes", 2), (SMALL, "no", 0)]:
        result, requests = run(
            "eval", rows, judged_by(lambda data, word=word: verdict(word)), "-p", "cot", "--judge", judge
        )
        assert (rows_of(result)["cot"]["accuracy"], len(requests)) == (word == "yes", calls)


def test_a_judge_that_is_down_costs_no_reply():
    rows = [{"question": REQUEST, "answer": GOLD}]
    assert run("eval", rows, judged_by(lambda data: Fail(401)), "-p", "cot")[0].exit_code == 2
    result, requests = run("eval", rows, judged_by(lambda data: verdict("yes")), "-p", "cot")
    assert (list(map(is_judge, requests)), rows_of(result)["cot"]["accuracy"]) == ([True, True], 1)


@pytest.mark.parametrize(
    ("question", "text", "expected"),
    [
        (Question("1", "What is 6 x 2?", "12"), "Six times two makes 12.", True),
        (Question("1", "What is 6 x 2?", "12"), "13", False),
        (Question("1", "What is 6 x 2?", "12"), "It is a dozen of them in all.", None),
        (
            Question("1", "What cuts?", "B", ("a spoon", "scissors")),
            "The answer is (B), as they have blades.",
            True,
        ),
        (
            Question("1", "What cuts?", "B", ("a spoon", "scissors")),
            "The answer is (A), as it has an edge.",
            False,
        ),
        (Question("1", "Make 24 from 4 5 6 10.", "24"), "Try this one: 5 * (10 - 4) - 6 = 24", True),
        (Question("1", "Label it.", "billing"), "Billing.", True),
        (Question("1", "Label it.", "billing"), "bug", False),
        (Question("1", REQUEST, GOLD), PARAPHRASE, None),
    ],
)
def test_a_reply_in_no_style_is_read_for_its_answer_and_only_prose_needs_a_judge(question, text, expected):
    assert compare(question, Response(text, text, None, 1, style="none"), None) is expected


@pytest.fixture
def checks(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_checks.py").write_text(
        "from langgraph_metathinker import Verdict\n"
        "def even(problem, answer):\n"
        "    print('checking', problem.question)\n"
        "    return Verdict(int(answer) % 2 == 0, 'parity')\n"
        "async def not_three(problem, answer):\n"
        "    return Verdict(False) if answer == '3' else None\n"
        "def odd_one(problem, answer):\n"
        "    return Verdict(int(answer) % 2 == 1)\n"
        "def broken(problem, answer):\n"
        "    return {}[99]\n"
    )
    yield
    sys.modules.pop("my_checks", None)


@pytest.mark.parametrize(
    ("checker", "rows", "accuracy"),
    [
        ("my_checks:even", unanswered(4), 0.5),
        ("my_checks.py:even", sums(4), 0.5),
        ("my_checks:not_three", unanswered(4), 0.75),
        ("my_checks:not_three", [row | {"answer": 2} for row in sums(4)], 0.25),
    ],
)
@pytest.mark.parametrize(("name", "flag", "key"), [("eval", "-p", "policy"), ("collect", "--style", "style")])
def test_the_users_checker_grades(checks, checker, rows, accuracy, name, flag, key):
    result, requests = run(name, rows, adder, flag, "cot", "--checker", checker)
    assert (rows_of(result, key)["cot"]["accuracy"], len(requests)) == (accuracy, 4)


@pytest.mark.parametrize("checker", ["my_checks", "my_checks:odd", "absent:even", "my_checks:__name__"])
def test_a_checker_that_cannot_be_loaded_is_refused_before_any_call(checks, checker):
    result, requests = run("eval", sums(1), adder, "--checker", checker)
    assert (result.exit_code, requests) == (2, [])
    assert checker in result.stderr


def test_a_failing_checker_is_named_and_its_replies_are_kept(checks):
    result, _ = run("eval", sums(1), adder, "-p", "cot", "--checker", "my_checks:broken")
    assert "The checker failed on question 1: KeyError: 99" in result.stderr
    result, requests = run("eval", sums(1), adder, "-p", "cot", "--checker", "my_checks:even")
    assert (rows_of(result)["cot"]["accuracy"], requests) == (1, [])
    result, requests = run("eval", sums(1), adder, "-p", "cot", "--checker", "my_checks:odd_one")
    assert (rows_of(result)["cot"]["accuracy"], requests) == (0, [])
