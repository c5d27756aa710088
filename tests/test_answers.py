from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langgraph_metathinker.answers import find_marked, read_answer, same_answer, strip_thinking
from tests.shared import DATA, needs_data, read_rows

CASES = read_rows(Path(__file__).parent / "cases" / "answers.jsonl")
CLOSED_KINDS = ["arithmetic", "math", "commonsense", "logic", "puzzle"]
CHOICES = ["a bank", "a river bank", "an oven", "12"]


def value_in(reply, **asked):
    answer = read_answer(reply, **asked)
    return answer and answer.value


seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["reply"][:40])
def test_small_cases(case):
    choices = case.get("choices", ())
    kind = "commonsense" if choices else "arithmetic"
    assert value_in(case["reply"], kind=kind, choices=choices) == case["expected"]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ('```json\n{"steps": 3, "answer": "1,250"}\n```', "1250"),
        ("### Final Answer\n\n\\[\n\\boxed{72}\n\\]", "72"),
        ("**Answer: 5**", "5"),
        ("Respuesta: 7 manzanas", "7"),
        ("答案：42", "42"),
        ("Answer: 1 1/2 cups", "3/2"),
        ("Answer: $2.5 million", "2500000"),
        ("Answer: 3,5", "3,5"),
        ("Answer: 3:45", "3:45"),
        ("Answer: 1/0x", "1/0x"),
        ("Answer: 4 blue and 6 red", "4 blue and 6 red"),
        ("Answer: 2\\sqrt{3}", "2sqrt(3)"),
        ("Answer: 50 / 3 = 16.67 ≈ 17", "17"),
        ("Answer: Ann eats 12 slices of pizza.", "12"),
        ("Answer: After one, two, and then 3 more, **9 pens** are left.", "9"),
        ("Answer: Ann has $70 after spending $30.", "70"),
        ("Answer: 42\nSix sevens make it.\n\nHope this helps!", "42"),
        ("Answer:\n42\nThis is 6 * 7.", "42"),
        ("Answer: 6 * 7 = 42\nSix bags hold seven each.", "42"),
        ("Answer: Ann buys 3 bags.\nEach bag holds 4.\nSo she has 12 pears.", "12"),
        ("Answer: Add up the bags.\nThey hold 3 and 4. The answer is 7.", "7"),
        ("Final answer: What's left for Ann?\nShe keeps 9 - 4 = 5 pens.", "5"),
        ("We have to answer: find the total.\nIt is 3 + 4 = 7.", "7"),
        ("Answer: 8\nThis answer is exact.", "8"),
        ("She earns 990 dollars in 2 weeks.", "990"),
        ("```python\nprint(6 * 3)\n```\nSo she has 18 eggs.", "18"),
        ("They meet at 3:45.", None),
        ("Answer: Ann sends 320 letters in a 5-day week.", "320"),
        ("So she gets 40 cups from a 2-gallon jug.", "40"),
        ("Answer: Ann will need 7 pounds of butter to make 28 dozen rolls.", "7"),
        ("It takes 3 hours to drive 120 miles.", "3"),
        ("Ann spends $3 and has to earn 5 dollars.", "5"),
        ("We add 3 pens to get 7 pens.", "7"),
        ("The correct answer is actually:\n42", "42"),
        ("The answer is as follows: 42", "42"),
        ("Answer: It is a 5-day trip.", "5"),
        ("Answer: The winner, Ann, waits 4 minutes before the loser, Bob, arrives.", "4"),
        ("Answer: Ann, Bob, and 2 others", "Ann, Bob, and 2 others"),
    ],
)
def test_numeric_replies(reply, expected):
    assert value_in(reply, kind="arithmetic") == expected


def test_words_that_lead_up_to_an_answer_that_was_cut_off_are_no_answer():
    reply = "The correct answer is actually:\n- 3 items: 59.97\n- tax: 4.79"
    assert value_in(reply, kind="arithmetic", finished=False) is None


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ("8 pens will cost $12.00", "12"),
        ("8 boxes of pens cost 12 dollars", "12"),
        ("9 pens will cost $12", None),
        ("8 pens are in the 3 boxes", None),
        ("8 dollars 50 cents", None),
        ("8 pens cost $12 or $13", None),
    ],
)
def test_a_sentence_may_open_with_a_count_that_the_question_gave(stated, expected):
    question = "A shop has 3 boxes of pens at $1.50 a pen. How much do 8 pens cost?"
    assert value_in(f"Answer: {stated}", kind="arithmetic", question=question) == (expected or stated)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Answer: a river bank", "B"),
        ("Answer: 12", "D"),
        ("You would fish from the river bank.", "B"),
        ('So the correct answer is:\nAction: Answer("C")', "C"),
        ("<answer> A, C </answer>", None),
        ("Answer: none of these", None),
    ],
)
def test_choices(reply, expected):
    assert value_in(reply, kind="commonsense", choices=CHOICES) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Answer: Paris\nThe Seine runs through it.", "Paris"),
        ("Yes, because all of them are.", "Yes"),
        ("Bo is older than Al. So the eldest is **Cy**.", "Cy"),
    ],
)
def test_phrases(reply, expected):
    assert value_in(reply, kind="logic") == expected


@pytest.mark.parametrize("kind", CLOSED_KINDS)
@pytest.mark.parametrize("reply", ["Answer: <number>", "Answer: ...", "Answer:", "Sorry, I am not sure."])
def test_no_answer(reply, kind):
    assert value_in(reply, kind=kind) is None


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("First 6 * 7 = 42, and then", None),
        ("Answer: 12", None),
        ("\\boxed{12", None),
        ("Answer: 14\nWait.\nAnswer: 1", None),
        ("Answer:\n```sql\nSELECT 1", None),
        ("Answer:\n1. Boil water.\n2. Add", None),
        ("Answer: 12\nThis is bec", "12"),
        ("<answer>12</answer> To check", "12"),
    ],
)
def test_a_cut_off_reply_counts_only_if_its_answer_ended(reply, expected):
    assert value_in(reply, kind="arithmetic", finished=False) == expected


VERBATIM = {
    "sql": "SELECT name\nFROM users\nWHERE id = ?",
    "sql on one line": "SELECT * FROM t WHERE a = 'X  y'",
    "sql with a blank line": "WITH t AS (\n  SELECT 1\n)\n\nSELECT * FROM t;",
    "program": "import os\n\n\ndef f():\n    return 1\n\nprint(f())",
    "assignments": "x = 5\ny = 6",
    "markers in strings": 'print("Answer: 5")\nprint("<think>")',
    "numbered plan": "1. Boil water.\n2. Add 3 eggs.\n\n3. Wait 10 minutes.",
    "bulleted plan": "- Pack 2 bags\n- Leave at 9",
    "plan by day": "Day 1: Rome\n\nDay 2: Florence",
    "plan with a marker": "Step 1: read\nStep 2: copy the answer: 5 times",
    "bare plan": "Take the goat across\nReturn alone\nTake the wolf",
    "plan in sentences": "Fill the 5 litre jug.\nPour 3 litres out.\n\nThen empty the small jug.",
    "long program": "\n".join(f"total_{n} = add({n}, 1)" for n in range(2000)),
}


@pytest.mark.parametrize("body", VERBATIM.values(), ids=VERBATIM)
@pytest.mark.parametrize(
    "layout",
    [
        "Answer: {}",
        "Answer:\n{}",
        "Answer:\n{}\n\nThis takes 2 steps.",
        "Answer:\n```\n{}\n```\nThis takes 2 steps.",
        "Answer:\n~~~\n{}\n~~~",
        "<answer>\n{}\n</answer>",
        "```text\n{}\n```",
        "```text\n{}\n```\nThat should do it.",
        "```text\n{}\n```\nAnswer: see the code above",
    ],
)
def test_code_and_plans_come_back_verbatim(layout, body):
    for kind in CLOSED_KINDS:
        assert value_in(f"It needs 2 things.\n{layout.format(body)}", kind=kind) == body


def test_the_first_line_of_code_keeps_its_indentation():
    assert value_in("Answer:\n    x = 1\n    y = 2", kind="logic") == "    x = 1\n    y = 2"


@pytest.mark.parametrize("body", VERBATIM.values(), ids=VERBATIM)
def test_an_open_answer_is_the_last_block_or_the_whole_reply(body):
    assert value_in(f"```\nold\n```\nBetter:\n```\n{body}\n```\nEnjoy.", kind="open") == body
    assert value_in(f"<think>Hm.</think>Answer:\n{body}", kind="open") == f"Answer:\n{body}"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("<think>a</think> b", "b"),
        ("a</think>b", "b"),
        ("b. <think>a", "b."),
        ("Use `<think>` tags.", "Use `<think>` tags."),
    ],
)
def test_strip_thinking(reply, expected):
    assert strip_thinking(reply) == expected


def test_find_marked_keeps_the_wording_and_never_guesses():
    assert find_marked("Answer: $1,250.00") == "$1,250.00"
    assert find_marked("It is 1250.") is None


@pytest.mark.parametrize(
    ("a", "b"),
    [("0.75", "\\frac{3}{4}"), ("10{,}000", "10000"), ("The Nile", "nile"), ("2\\sqrt{3}", "2 * sqrt(3)")],
)
def test_same_answers(a, b):
    assert same_answer(a, b)


@pytest.mark.parametrize(
    ("a", "b"),
    [("3,5", "35"), ("0.33", "1/3"), ("-4", "4"), ("2\\pi", "2"), ("40%", "0.4"), ("f('A')", "f('a')")],
)
def test_different_answers(a, b):
    assert not same_answer(a, b)


@seeded
@given(st.integers(-(10**30), 10**30), st.sampled_from(["{}", "{:,}", "{}.00", "**{:,}** apples"]))
def test_a_whole_number_survives_its_formatting(number, layout):
    assert value_in(f"2 + 2 = 4\nAnswer: {layout.format(number)}", kind="arithmetic") == str(number)


@seeded
@given(st.integers(-999, 999), st.integers(1, 999))
def test_a_fraction_is_put_in_lowest_terms(top, bottom):
    assert value_in(f"Answer: \\frac{{{top}}}{{{bottom}}}", kind="math") == str(Fraction(top, bottom))


@seeded
@given(st.text(), st.booleans())
def test_any_text_gives_a_listed_choice_or_none(text, finished):
    assert value_in(f"Answer: {text}", kind="logic", choices=CHOICES, finished=finished) in (None, *"ABCD")


@seeded
@given(st.integers(0, 10**9), st.integers(0, 40))
def test_a_cut_never_changes_the_answer(number, cut):
    reply = f"3 * 4 = 12\nAnswer: {number}\nThis is 2 more."
    assert value_in(reply[:cut], kind="arithmetic", finished=False) in (None, str(number))


@needs_data
def test_verdicts_match_the_labels_published_with_gsm8k():
    for row in read_rows(DATA / "recorded" / "gsm8k-gpt3.jsonl")[::2]:
        for response in row["responses"].values():
            answer = value_in(response["text"], kind="arithmetic")
            assert same_answer(answer or "", row["answer"]) == response["correct"], row["id"]


def test_half_a_character_in_json_does_not_reach_the_answer():
    assert value_in(r'{"answer": "a\ud800b"}', kind="logic") == "a?b"


def test_a_marked_derivation_gives_its_conclusion():
    reply = r"The final answer is \(p = 3\) and \(q = 16\), so \(p+q = 19\)."
    assert value_in(reply, kind="math") == "19"
