import math

import pytest

from langgraph_metathinker.selection.routers.signals import check_arithmetic, read_signals


@pytest.mark.parametrize(
    ("reply", "slips"),
    [
        ("total = 4 * 6 = 24", 0),
        ("total = 4 * 6 = 25", 1),
        ("pens = 3\ntotal cost = pens × 4 = 12\nleft = 20 - total cost = 9", 1),
        ("So she pays $1,200 + $300 = $1,400.", 1),
        (r"\[ \frac{100}{4} = 20 \text{ dollars} \]", 1),
        ("5 boxes × 24 pens/box = 120 pens", 0),
        ("time = 2 hours = 120 minutes", 0),
        ("tip = 20% * 50 = 10", 0),
        ("share = 3 / 4 = 75%", 0),
        ("each = 10 / 3 = 3.33", 0),
        ("each = 10 / 3 = 3", 1),
        ("2x + 4 = 10", 0),
        ("x = 1\nx = y + 1\nz = x + 1 = 9", 0),
    ],
)
def test_slips_are_counted(reply, slips):
    assert check_arithmetic(reply).slips == slips


@pytest.mark.parametrize(
    "side",
    [
        "1 / 0",
        "9 ^ 9 ^ 9",
        "print(1)",
        "(" * 140 + "1" + ")" * 140 + "(",
        "-" * 280,
        "1..2",
        "()",
        "1" * 5000,
    ],
    ids=lambda side: side[:12],
)
def test_what_is_not_a_plain_sum_is_passed_over(side):
    assert check_arithmetic(f"x = {side}").results == []


def test_runaway_numbers_stay_finite():
    results = check_arithmetic("x = 99\n" + "x = x * x * x\n" * 50).results
    assert len(results) > 2
    assert all(map(math.isfinite, results))


@pytest.mark.parametrize(
    ("reply", "answer", "raised"),
    [
        ("left = 24 - 9 = 15\nAnswer: 15", "15", set()),
        ("left = 24 - 9 = 16\nAnswer: 16", "16", {"slip"}),
        ("a = 24\nleft = a - 9\nAnswer: 16", "16", {"unreached"}),
        ("left = 9 - 24 = -15\nAnswer: -15", "-15", {"odd_answer"}),
        ("Assuming 3 boxes.\nAnswer: 3", "3", {"hedge"}),
        ("milk -> cold -> fridge\nAnswer: B", "B", set()),
    ],
)
def test_signs_are_read(reply, answer, raised):
    assert {name for name, value in read_signals(reply, answer).items() if value is True} == raised
