import json
import threading

import pytest

from langgraph_metathinker import Router, Style, Verdict, create_metathinker
from tests.fakes import scripted
from tests.selection.replies import APPLES, DISTANCE, FRIDGE, MONEY, reply, sums
from tests.tuning.support import STORED


def answering(**answers):
    return scripted(**{style: reply(style, 12, 5, answer) for style, answer in answers.items()})


def tried(reasoning):
    return [attempt["style"] for attempt in reasoning["attempts"]]


def test_it_picks_the_best_buy_with_no_selector_call(router, run):
    model = answering(sot=17)
    reasoning = run(create_metathinker(model, selector=router), APPLES)
    assert (reasoning["style"], reasoning["answer"], model.steps) == ("sot", "17", ["reason"])
    assert reasoning["confidence"] > 0.9
    assert json.loads(json.dumps(reasoning)) == reasoning


def test_cost_weight_moves_the_choice_without_a_refit(fitted, run):
    path = fitted(sums(60, {"cot": 1, "sot": 0.9, "cod": 0.3}), cost_weight=100)

    def style(*weight):
        return run(create_metathinker(scripted(reason="Answer: 17"), selector=Router(path, *weight)), APPLES)

    assert [style(weight)["style"] for weight in (0, 10, 1000)] == ["cot", "sot", "cod"]
    assert style()["style"] == "cod"


@pytest.mark.parametrize("weight", [-1, float("nan"), float("inf"), "1"])
def test_a_bad_cost_weight_is_refused(router, weight):
    with pytest.raises(ValueError, match="cost weight must be a number"):
        Router(router, weight)


@pytest.mark.parametrize("method", ["utility", "softmax"])
def test_it_learns_a_difference_within_a_kind(fitted, run, method):
    rows = [*sums(40, {"cod": 1, "cot": 0}, MONEY), *sums(40, {"cod": 0, "cot": 1}, DISTANCE)]
    graph = create_metathinker(scripted(reason="Answer: 17"), selector=fitted(rows, method=method))
    assert run(graph, "Ann has $30 and spends $13. How many dollars are left?")["style"] == "cod"
    assert run(graph, "A bus drives 9 miles, then 8 miles. How far does it travel?")["style"] == "cot"


def test_a_slip_lowers_confidence_but_only_high_effort_acts_on_it(router, run):
    graph = create_metathinker(answering(sot=19, cot=17, tot_prompt=17, cod=17), selector=router)
    medium, high = run(graph, APPLES), run(graph, APPLES, effort="high")
    assert (tried(medium), medium["answer"]) == (["sot"], "19")
    assert (tried(high)[0], high["answer"]) == ("sot", "17")
    assert medium["confidence"] < 0.5 < high["confidence"]


def test_high_effort_skips_a_second_opinion_that_would_not_pay(router, run):
    def attempts(answer, weight):
        graph = create_metathinker(
            scripted(reason=reply("sot", 12, 5, answer)), selector=Router(router, weight)
        )
        return len(run(graph, APPLES, effort="high")["attempts"])

    assert (attempts(19, 1), attempts(17, 1), attempts(19, 1000)) == (2, 1, 1)


def test_after_a_failure_the_next_best_style_is_tried(router, run):
    def refute(problem, answer):
        return Verdict(False, "too many") if answer == "19" else None

    graph = create_metathinker(answering(sot=19, cot=17), selector=router, checkers=[refute])
    reasoning = run(graph, APPLES)
    assert (tried(reasoning), reasoning["answer"]) == (["sot", "cot"], "17")


def test_when_its_own_styles_fail_the_table_goes_on_with_no_confidence(fitted, run):
    graph = create_metathinker(answering(sot=17), selector=fitted(sums(5, {"cod": 1})))
    reasoning = run(graph, APPLES)
    assert (tried(reasoning), reasoning["confidence"]) == (["cod", "sot"], None)


@pytest.mark.parametrize(
    ("question", "first"),
    [("Write a haiku about rain", "direct"), ("Make 24 from 3 3 8 8", "aot"), (FRIDGE, "cod")],
)
def test_what_it_has_no_data_for_is_left_to_the_table(router, run, question, first):
    reasoning = run(create_metathinker(scripted(reason="Answer: B"), selector=router), question)
    assert (tried(reasoning)[0], reasoning["confidence"]) == (first, None)


def test_a_recognised_puzzle_is_searched_even_if_puzzles_were_fitted(fitted, run):
    rows = [{"question": "4 4 6 8", "answer": "24", "responses": {"cot": {"text": "Answer: (4+8)*(6-4)"}}}]
    reasoning = run(create_metathinker(scripted(), selector=fitted(rows)), "Make 24 from 3 3 8 8")
    assert tried(reasoning)[0] == "aot"


def test_a_question_of_unclear_kind_gets_one_call_in_prose(router, run):
    model = scripted(reason="Answer: 17")
    reasoning = run(
        create_metathinker(model, selector=router), "Tom hat zwölf Äpfel und kauft fünf. Wie viele?"
    )
    assert (model.steps, reasoning["style"], reasoning["answer"]) == (["reason"], "adaptive", "17")


def test_a_named_style_has_a_confidence_only_if_it_was_measured(router, run):
    graph = create_metathinker(scripted(reason="Answer: 17"), selector=router)
    assert run(graph, APPLES, style="cod")["confidence"] == pytest.approx(0.3, abs=0.1)
    assert run(graph, APPLES, style="meta")["confidence"] is None


def test_a_missing_style_is_named(router):
    own = Style(name="units", description="physics", instructions="Carry units.")
    with pytest.raises(ValueError, match=r"not on offer: cod, tot_prompt\. .* offered: cot, sot, units"):
        create_metathinker(scripted(), selector=router, styles=["cot", "sot", own])


async def test_embedding_stays_off_the_event_loop(encoder, monkeypatch):
    threads, embed = [], encoder.embed
    monkeypatch.setattr(encoder, "embed", lambda text: threads.append(threading.get_ident()) or embed(text))
    graph = create_metathinker(answering(sot=17, cod=17), selector=STORED / "router-v1.json")
    threads.clear()
    await graph.ainvoke({"question": APPLES})
    assert len(threads) == 1
    assert threads != [threading.get_ident()]


@pytest.mark.parametrize("text", ["", "\ud800", "word " * 80_000], ids=["empty", "surrogate", "long"])
def test_any_text_embeds_to_a_unit_vector(encoder, text):
    vector = encoder.embed(text)
    assert vector @ vector == pytest.approx(1)
