"""`verified` is said only of what code checked, and the user reads that."""

import re

import numpy as np
import pytest

from graphs import code_repair
from langgraph_metathinker import Game24, Problem, Verdict, create_metathinker
from langgraph_metathinker.domains.checkers import supports_answer
from tests.fakes import APPLES, scripted

GAME = Game24()
START = {"numbers": [3, 3, 8, 8], "target": 24}
SOLUTION = "8 / (3 - 8 / 3)"


@pytest.mark.parametrize(
    "wrapped",
    [
        *("log({})", "log {}", "log2({})", "\\log_2({})", "\\ln\\left({}\\right)", "math.floor({})", "f({})"),
        *("round({})", "\\lfloor {} \\rfloor", "⌈{}⌉", "|{}|", "√({})", "({})!", "({})²", "({}) squared"),
        *("{} mod 5", "{} % 5", "{} - n", "k * {}", "π({})"),
    ],
)
@pytest.mark.parametrize("layout", ["Answer: {}", "It is {} = 24."])
def test_no_solution_is_lifted_out_of_something_larger(wrapped, layout):
    found = GAME.find_answer(START, layout.format(wrapped.format("8/(3-8/3)")), True)
    assert not (found and GAME.check(START, found).ok)


@pytest.mark.parametrize(
    ("reply", "supported"),
    [
        ("Answer: 8/(3-8/3) = 24\nConfidence: 90", True),
        ("(3+3)*8/8 doesn't work.\n**Answer:** 8 ÷ (3 − 8 ÷ 3) = 8 / (1/3) = 24\nNo number is left.", True),
        ("8 * 3 is not enough. So $\\boxed{\\frac{8}{3 - \\frac{8}{3}}}$", True),
        ("Try this:\n\n8/(3-8/3) = 24\n\nEach number is used once.", True),
        ("8/(3-8/3) doesn't work. Answer: No solution exists.", False),
        ("8/(3-8/3) no funciona.\nRespuesta: Imposible.", False),
        ("Try 8/(3-8/3).\nAnswer: 23", False),
        ("Answer: 8/(3-8/3) = 23", False),
        ("Answer: 8/(3-8/3) ≠ 24", False),
        ("Answer: 8/(3-8/3) is not a solution", False),
        ("Answer: 8/(3-8/3)\nWait, that's wrong.", False),
        ("The closest is 8/(3-8/3).", False),
        ("I tried 8/(3-8/3). It is impossible.", False),
        ("8/(3-8/3) 不等于24，无解。", False),
    ],
)
def test_whether_a_reply_stands_by_its_solution(reply, supported):
    assert GAME.find_answer(START, reply, True) == SOLUTION
    assert supports_answer(reply, SOLUTION, Problem("3 3 8 8", kind="puzzle"), GAME, START) == supported


@pytest.mark.parametrize(
    ("reply", "answer", "supported"),
    [
        ("6 is wrong.\nAnswer: 5\nThis does not include tax.", "5", True),
        ("Answer: impossible", "impossible", True),
        ("I get 5. But that is wrong, and there is no solution.", "5", False),
        ("Answer: 5\nActually, that doesn't work.", "5", False),
    ],
)
def test_whether_a_reply_stands_by_a_checked_answer(reply, answer, supported):
    assert supports_answer(reply, answer, Problem(APPLES, kind="arithmetic")) == supported


@pytest.mark.parametrize("ok", ["False", "no", b"0", Verdict(False), str.isdigit])
def test_a_verdict_that_only_looks_true_confirms_nothing(run, ok):
    graph = create_metathinker(scripted(reason="Answer: 5"), checkers=[lambda problem, answer: Verdict(ok)])
    reasoning = run(graph, APPLES)
    assert reasoning["status"] == "unchecked" and "takes True or False" in reasoning["error"]


def test_other_truth_values_still_work():
    assert all(Verdict(ok).ok is True for ok in (np.True_, 1, re.match("5", "5"), [("row",)]))
    assert all(Verdict(ok).ok is False for ok in (np.False_, 0, None, [], ""))


@pytest.mark.parametrize(
    "checker",
    [
        lambda problem, answer, *, reply: Verdict(reply == "3 + 2\nAnswer: 5"),
        lambda problem, answer, reply=None: Verdict(reply == "3 + 2\nAnswer: 5"),
        lambda problem, answer, reply, config: Verdict("3 + 2" in reply and "configurable" in config),
        lambda problem, answer, settings, reply: Verdict("3 + 2" in reply and "configurable" in settings),
        lambda problem, reply: Verdict(reply == "5"),
    ],
)
def test_a_checker_may_ask_for_the_whole_reply(run, checker):
    model = scripted(reason="<think>Or 6?</think>3 + 2\nAnswer: 5")
    assert run(create_metathinker(model, checkers=[checker]), APPLES)["status"] == "verified"


MERGE = """\
def merge(intervals):
    merged = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    return merged"""


def test_the_example_repairs_code_that_is_followed_by_its_usage():
    layout = "```python\n{}\n```\nUse it like this:\n```python\nprint(merge([[1, 2]]))\n```"
    replies = iter([MERGE.replace("sorted(intervals)", "intervals"), MERGE])
    model = scripted(reason=lambda call: layout.format(next(replies)))
    result = code_repair.create_coder(model).invoke({"question": code_repair.REQUEST})
    assert [attempt["outcome"] for attempt in result["reasoning"]["attempts"]] == ["refuted", "confirmed"]
    assert "test_unsorted_and_nested" in model.calls[1].text and MERGE in result["messages"][-1].text


def test_code_that_exits_early_does_not_pass():
    assert code_repair.run_tests("raise SystemExit(0)")
