"""The small cases, end to end: what two styles agree on, and what the user is told."""

from itertools import chain, repeat
from pathlib import Path

import pytest

from langgraph_metathinker import create_metathinker
from tests.fakes import scripted
from tests.shared import read_rows

CASES = Path(__file__).parent / "cases"


def ask(question, *replies, **options):
    script = chain(replies, repeat(replies[-1]))
    graph = create_metathinker(scripted(reason=lambda call: next(script)), styles=["cot", "cod"])
    return graph.invoke({"question": question, "options": options})


@pytest.mark.parametrize("pair", read_rows(CASES / "answer-pairs.jsonl"), ids=lambda pair: pair["a"])
def test_two_styles_agree_only_on_the_same_answer(pair):
    replies = (f"Answer: {pair[side]}" for side in "ab")
    reasoning = ask("What is the result?", *replies, kind="math", effort="high")["reasoning"]
    assert len(reasoning["attempts"]) == 2
    assert (reasoning["status"] == "agreed") == pair["same"]


@pytest.mark.parametrize("case", read_rows(CASES / "replies.jsonl"), ids=lambda case: case["fault"])
def test_the_answer_in_a_reply(case):
    answer = ask(case["question"], case["reply"], style="cot")["reasoning"]["answer"]
    assert answer == {"5, 4": "x = 5, y = 4"}.get(case["expected"], case["expected"])


@pytest.mark.parametrize(
    "reply", ["8/(3-8/3) doesn't work. Answer: No solution exists.", "Answer: 8/(3-8/3) = 23"]
)
def test_the_user_reads_what_was_verified(reply):
    result = ask("Make 24 from 3 3 8 8", reply, style="cot")
    assert result["reasoning"]["status"] == "verified"
    assert result["messages"][-1].text.endswith("Answer: 8 / (3 - 8 / 3)")
    assert reply not in result["messages"][-1].text
