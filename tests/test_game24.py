import json
from fractions import Fraction
from itertools import combinations_with_replacement, count, permutations
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langgraph_metathinker.domains.game24 import Game24, expression, question, solver, verify
from tests.shared import DATA, needs_data, read_rows

CASES = Path(__file__).parent / "cases"
GAME = Game24()

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def puzzle(*numbers, target=24):
    return {"numbers": list(numbers), "target": target}


@pytest.mark.parametrize(
    "case", read_rows(CASES / "puzzle-questions.jsonl"), ids=lambda case: case["question"]
)
def test_small_question_cases(case):
    expected = case["numbers"] and puzzle(*case["numbers"], target=case["target"])
    assert GAME.recognize(case["question"]) == expected


@pytest.mark.parametrize(
    "text",
    [
        "3 3 8 8 -> 24",
        "24 from 3 3 8 8",
        "pls make 24 w/ 3,3,8,8",
        "Make twenty-four from 3 3 8 8",
        "Solve the 24 game for [3, 3, 8, 8]",
        "How can 3, 3, 8 and 8 be combined to make 24?",
        "Use each one of the four numbers 3 3 8 8 and the four operations to get 24",
        "Use numbers and basic arithmetic operations (+ - * /) to obtain 24. Input: 3 3 8 8",
        "Make **24** from 3 3 8 8, no powers",
        "Obtén 24 con 3, 3, 8 y 8",
        "用3 3 8 8算24点",
    ],
)
def test_the_puzzle_as_people_type_it(text):
    assert GAME.recognize(text) == puzzle(3, 3, 8, 8)


@pytest.mark.parametrize(
    "text",
    [
        "3 3 8 8",
        "Make 24 from 24",
        "Make 24 from 1 2 3 4 5 6 7",
        "Make 24 from -3 3 8 8",
        "Make 24 from 1.5 2 4 2",
        "Make 24 from 2² 3 4",
        "Make 24 from 2**3 4 3**2",
        "Make 24 from 3 3 8 8 using only + and -",
        "Make 24 from 3 3 8 8, factorials allowed",
        "Make 24 from 3 3 8 8 with one operation",
        "Make 24 using two of the numbers 3 4 6 8",
        "Make 24 using 3 numbers from 3 4 6 8 9",
        "How many ways are there to make 24 from 1 2 3 4?",
        "Do 3 and 4 make 12?",
    ],
)
def test_other_questions_and_other_rules_are_left_alone(text):
    assert GAME.recognize(text) is None


@seeded
@given(
    st.lists(st.integers(0, 9999), min_size=2, max_size=6),
    st.integers(-9999, 9999),
    st.sampled_from([" ", ", "]),
)
def test_two_to_six_numbers_and_any_target(numbers, target, gap):
    text = f"Make {target} from {gap.join(map(str, numbers))}"
    assert GAME.recognize(text) == puzzle(*numbers, target=target)


def test_question_length_limit():
    longest = "Make 24 from 3 3 8 8".ljust(question.MAX_LENGTH)
    assert GAME.recognize(longest) == puzzle(3, 3, 8, 8)
    assert GAME.recognize(longest + " ") is None


@needs_data
@pytest.mark.parametrize("name", ["gsm8k", "commonsenseqa", "logiqa", "aime"])
def test_no_benchmark_question_is_taken_for_the_puzzle(name):
    rows = [row for path in (DATA / "benchmarks").glob(f"{name}-*.jsonl") for row in read_rows(path)]
    assert rows
    assert [row["id"] for row in rows if GAME.recognize(row["question"])] == []


@pytest.mark.parametrize("case", read_rows(CASES / "game24.jsonl"), ids=lambda case: case["why"])
def test_small_expression_cases(case):
    verdict = verify(case["expression"], case["numbers"])
    assert verdict.ok == case["valid"]
    assert bool(verdict.reason) != case["valid"]


@pytest.mark.parametrize(
    ("text", "numbers", "reason"),
    [
        ("(6+3)*4/2 = 24", [2, 3, 4, 6], "comes to 18, not 24"),
        ("4*6*7/7", [4, 6, 7, 9], "uses 7 too often; leaves out 9"),
        ("24*1*1", [1, 1, 2, 4], "uses 24, which is not given; leaves out 2 and 4"),
        ("4*6/(1-1)", [1, 1, 4, 6], "divides by zero"),
        ("(1*2*3*4", [1, 2, 3, 4], "has unbalanced brackets"),
        ("4*6 = 25", [4, 6], "is said to equal something else"),
        ("4 6", [4, 6], "has no operator between 4 and 6"),
        ("4!", [4], "has '!'"),
        ("48 / ½", [48, 1, 2], "only whole numbers"),
        ("", [4, 6], "ends where a number should be"),
    ],
)
def test_a_refusal_says_why(text, numbers, reason):
    verdict = verify(text, numbers)
    assert not verdict.ok
    assert reason in verdict.reason


def test_expression_length_limit():
    longest = "4 * 6".ljust(expression.MAX_LENGTH)
    assert verify(longest, [4, 6]).ok
    assert verify(longest + " ", [4, 6]).reason == "is longer than 500 characters"


def test_nesting_limit():
    deepest = "(" * expression.MAX_NESTING + "4 * 6" + ")" * expression.MAX_NESTING
    assert verify(deepest, [4, 6]).ok
    assert verify(f"({deepest})", [4, 6]).reason == "is nested more than 30 deep"
    assert verify("-" * 400 + "4 * 6", [4, 6]).reason == "is nested more than 30 deep"


@needs_data
def test_verdicts_match_every_recorded_label():
    rows = read_rows(DATA / "recorded" / "game24-gpt4.jsonl")
    assert len(rows) == 7934
    for row in rows:
        answer = GAME.find_answer(puzzle(*row["numbers"]), row["text"], finished=True)
        assert verify(answer or "", row["numbers"]).ok == row["correct"], row["text"]


@pytest.mark.parametrize(
    ("reply", "finished", "expected"),
    [
        ("Answer: 8/(3-8/3) = 24", True, "8 / (3 - 8 / 3)"),
        ("\\boxed{\\frac{8}{3 - \\frac{8}{3}}}", True, "8 / (3 - 8 / 3)"),
        ("We find that **8/(3-8/3) = 24**.\nAnswer: 24", True, "8 / (3 - 8 / 3)"),
        ("Try 8/(3-8/3).\nAnswer: 8 * 3", True, "8 * 3"),
        ("Answer: 8/(3-8/3) = 24\nTo check, 3 - 8", False, "8 / (3 - 8 / 3)"),
        ("Try 8/(3-8/3), or else", False, None),
        ("I give up.", True, None),
    ],
)
def test_the_expression_in_a_reply(reply, finished, expected):
    assert GAME.find_answer(puzzle(3, 3, 8, 8), reply, finished) == expected


def test_moves_lead_to_a_checked_answer_through_plain_json():
    start = puzzle(3, 3, 8, 8)
    first = GAME.play(start, "1. 8 ÷ 3 = 2.67 (left: 2.67 3 8)")
    assert (first.text, first.answer) == ("8 / 3 = 8/3 (left: 8/3 3 8)", None)
    assert GAME.describe(first.state) == "Numbers: 8/3 3 8. Target: 24"
    second = GAME.play(json.loads(json.dumps(first.state)), "3 - 2.67 = 0.33")
    assert second.text.endswith("then 8 / (1/3) = 24 (found by code)")
    assert GAME.check(start, second.answer).ok


def test_a_move_is_worked_out_in_code_whatever_it_claims():
    move = GAME.play(puzzle(1, 2, 3), "1 + 2 = 8 (left: 3 8)")
    assert (move.text, move.answer, move.dead_end) == ("1 + 2 = 3 (left: 3 3)", None, True)


@pytest.mark.parametrize(
    "line", ["4 * 6 = 24", "8 + 8 = 16", "8 / 0 = 0", "8 ^ 3 = 512", "3 + 5 + 8 = 16", "Hm."]
)
def test_illegal_moves(line):
    assert GAME.play(puzzle(0, 3, 5, 8), line) is None


@needs_data
def test_the_solver_agrees_on_all_hands_of_four_cards():
    solvable = {tuple(sorted(row["numbers"])) for row in read_rows(DATA / "benchmarks" / "game24.jsonl")}
    hands = list(combinations_with_replacement(range(1, 14), 4))
    assert (len(hands), len(solvable)) == (1820, 1362)
    for hand in hands:
        answer = GAME.solve(puzzle(*hand), seconds=600)
        assert verify(answer, hand).ok if hand in solvable else answer is None, hand


def reachable(values):
    """Every value of a hand by brute force, with none of the solver's short cuts."""
    if len(values) == 1:
        return set(values)
    found = set()
    for a, b, *rest in set(permutations(values)):
        if rest == sorted(rest):
            for value in {a + b, a - b, a * b, a / b if b else a + b}:
                found |= reachable([value, *rest])
    return found


@seeded
@given(st.lists(st.integers(0, 9), min_size=2, max_size=4), st.integers(-30, 60))
def test_the_solver_agrees_with_brute_force(numbers, target):
    values = reachable([Fraction(number) for number in numbers])
    answer = GAME.solve(puzzle(*numbers, target=target), seconds=600)
    assert (answer is not None) == (target in values or -target in values)
    assert answer is None or verify(answer, numbers, target).ok


@seeded
@given(st.lists(st.integers(0, 13), min_size=5, max_size=6), st.randoms(use_true_random=False))
def test_the_solver_finds_a_target_that_was_built_from_the_hand(numbers, rng):
    terms = list(numbers)
    while len(terms) > 1:
        rng.shuffle(terms)
        a, b = terms.pop(), terms.pop()
        terms.append(rng.choice([a + b, a - b, a * b]))
    assert verify(GAME.solve(puzzle(*numbers, target=terms[0]), seconds=600), numbers, terms[0]).ok


def test_the_solver_stops_at_its_deadline(monkeypatch):
    clock = count()
    monkeypatch.setattr(solver, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    with pytest.raises(TimeoutError):
        GAME.solve(puzzle(2, 3, 5, 7, 11, 13, target=999_999_937), seconds=50)
    assert next(clock) == 51


def test_without_finish_there_is_no_solver():
    with pytest.raises(NotImplementedError):
        Game24(finish=False).solve(puzzle(3, 3, 8, 8), seconds=600)
