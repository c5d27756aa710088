from statistics import fmean

import pytest

from langgraph_metathinker import Style, create_metathinker
from langgraph_metathinker.selection.table import MEASURED
from langgraph_metathinker.tuning.collected import read_collected
from tests.fakes import scripted
from tests.selection.replies import APPLES, FRIDGE
from tests.shared import DATA, needs_data

QUIZ = Style(name="quiz", description="trivia", instructions="Recall the fact.")


def high(run, question, styles=None, **answers):
    model = scripted(**{style: f"Answer: {answer}" for style, answer in answers.items()})
    reasoning = run(create_metathinker(model, styles=styles, effort="high"), question)
    return [attempt["style"] for attempt in reasoning["attempts"]], reasoning["answer"], reasoning["status"]


def test_two_answers_that_agree_end_the_turn(run):
    assert high(run, APPLES, sot=17, cot="$17") == (["sot", "cot"], "17", "agreed")


def test_two_answers_that_differ_get_a_tie_breaker(run):
    assert high(run, APPLES, sot=17, cot=18, tot_prompt=17) == (["sot", "cot", "tot_prompt"], "17", "agreed")
    assert high(run, FRIDGE, cod="B", sot="A", cot="B") == (["cod", "sot", "cot"], "B", "agreed")


def test_an_attempt_that_did_not_pay_is_skipped_and_the_most_reliable_style_wins(run):
    assert high(run, FRIDGE, cod="A", sot="B", cot="C") == (["cod", "sot", "cot"], "B", "unchecked")
    assert high(run, APPLES, sot=1, cot=2, tot_prompt=3, cod=4)[1:] == ("2", "unchecked")


def test_a_style_is_skipped_only_where_it_was_measured(run):
    assert high(run, FRIDGE, ["cod", "tot_prompt"], cod="B", tot_prompt="B")[2] == "agreed"
    assert high(run, FRIDGE, cod="A", sot="B", tot_prompt="B")[0] == ["cod", "sot", "cot", "tot_prompt"]
    offer = ["cod", "sot", "cot", "tot_prompt", QUIZ]
    assert high(run, FRIDGE, offer, cod="A", sot="B", cot="C", quiz="C")[0] == ["cod", "sot", "cot", "quiz"]


@needs_data
@pytest.mark.parametrize(("kind", "dataset"), [("arithmetic", "gsm8k"), ("commonsense", "commonsenseqa")])
def test_the_tables_accuracies_are_those_of_the_recorded_replies(kind, dataset):
    rows = read_collected(DATA / "recorded" / f"styles-{dataset}.jsonl")
    for style, measured in MEASURED[kind].items():
        assert measured.accuracy == pytest.approx(
            fmean(row.responses[style].correct for row in rows), abs=0.005
        )
