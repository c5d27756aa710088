"""Routers of candidates in the graph. The replies are made up, so these test only control flow."""

import json
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_metathinker import Candidate, Router, Verdict, create_metathinker
from langgraph_metathinker.selection.routers.router import read_router, write_router
from langgraph_metathinker.tuning.fitting.fitter import Target, fit
from tests.fakes import scripted
from tests.selection import ladders
from tests.selection.ladders import CODE, POEM, candidates, graph_of, questions, response
from tests.selection.replies import APPLES, DISTANCE, collected, reply, sums

# Fitted on `knows_its_limits`. Never refit it: it stands for the files that users already have.
STORED = Path(__file__).parents[1] / "stored" / "router-v2.json"
SURE = {"tiny": "Answer: 20", "small": "Answer: 17\nConfidence: 95", "large": "Answer: 17\nConfidence: 90"}
UNSURE = {**SURE, "small": "Answer: 18\nConfidence: 40"}


@pytest.fixture(scope="module")
def learn(encoder, tmp_path_factory):
    def learn(rows, **target):
        folder = tmp_path_factory.mktemp("cascade")
        write_router(fit(collected(folder, rows), Target(**target)).router, folder / "router.json")
        return folder / "router.json"

    return learn


@pytest.fixture(scope="module")
def ladder(learn):
    return learn(questions(150, ladders.knows_its_limits))


@pytest.fixture(scope="module")
def capped(learn):
    return learn(questions(150, ladders.runs_away))


def tried(reasoning):
    return [attempt["candidate"] for attempt in reasoning["attempts"]]


@pytest.mark.parametrize("effort", ["medium", "high"])
def test_it_stops_at_a_sure_reply_and_climbs_from_an_unsure_one(ladder, run, effort):
    sure, unsure = (run(graph_of(ladder, each, effort=effort), APPLES) for each in (SURE, UNSURE))
    assert (tried(sure), tried(unsure)) == (["small"], ["small", "large"])
    assert (unsure["answer"], unsure["candidate"]) == ("17", "large")
    assert sure["confidence"] > 0.9
    assert "No other attempt is worth its cost" in sure["rationale"]
    assert "going on to large" in unsure["rationale"]
    assert json.loads(json.dumps(unsure)) == unsure


def test_a_version_2_file_still_makes_the_same_choices(encoder, run):
    assert [tried(run(graph_of(STORED, each), APPLES)) for each in (SURE, UNSURE)] == [
        ["small"],
        ["small", "large"],
    ]


def test_low_effort_is_one_attempt_that_keeps_to_the_target(ladder, run):
    assert tried(run(graph_of(ladder, UNSURE, effort="low"), APPLES)) == ["large"]


def test_it_asks_for_confidence_only_from_a_candidate_whose_confidence_it_uses(ladder):
    given = candidates(**UNSURE | {"large": "Answer: 17"})
    message = create_metathinker(given, selector=ladder).invoke({"question": APPLES})["messages"][-1]
    asked = ["Confidence:" in str(each.model.calls[0]["messages"]) for each in given[1:]]
    assert (asked, "Confidence" in message.text) == ([True, False], False)


def test_cost_weight_moves_the_decision_without_a_refit(ladder, run):
    assert tried(run(graph_of(Router(ladder, cost_weight=1e4), UNSURE), APPLES)) == ["small"]


def test_a_checker_ends_the_turn_or_sends_it_on(ladder, run):
    def check(problem, answer):
        return Verdict(answer == "18", "wrong")

    confirmed = run(graph_of(ladder, UNSURE, checkers=[check]), APPLES)
    refuted = run(graph_of(ladder, {**SURE, "large": "Answer: 18"}, checkers=[check]), APPLES)
    assert (tried(confirmed), tried(refuted), refuted["status"]) == (
        ["small"],
        ["small", "large"],
        "verified",
    )


def test_when_its_candidates_are_down_one_that_was_left_out_answers(ladder, run):
    down = ConnectionError("down")
    reasoning = run(graph_of(ladder, {**SURE, "small": down, "large": down}), APPLES)
    assert (tried(reasoning), reasoning["answer"]) == (["small", "large", "tiny"], "20")
    assert reasoning["confidence"] < 0.3


def test_an_unsure_answer_stands_if_the_next_candidate_is_down(ladder, run):
    reasoning = run(graph_of(ladder, {**UNSURE, "large": ConnectionError("down")}), APPLES)
    assert (reasoning["answer"], reasoning["confidence"] < 0.3) == ("18", True)


def test_a_named_candidate_runs_alone(ladder, run):
    assert tried(run(graph_of(ladder, UNSURE), APPLES, candidate="small")) == ["small"]


def test_each_turn_of_a_thread_is_routed_afresh(ladder):
    graph, config = (
        graph_of(ladder, UNSURE, checkpointer=InMemorySaver()),
        {"configurable": {"thread_id": "1"}},
    )
    turns = [tried(graph.invoke({"question": APPLES}, config)["reasoning"]) for _ in range(2)]
    assert turns == [["small", "large"]] * 2


def test_runaway_thinking_is_cut_off_and_another_attempt_answers(capped, run):
    reasoning = run(
        graph_of(capped, {"off": "Answer: 17", "think": response("think", "Answer: 19", 40_000)}), APPLES
    )
    thinking = next(each for each in reasoning["attempts"] if each["candidate"] == "think")
    assert (thinking["outcome"], reasoning["answer"], reasoning["stopped"]) == ("cut_off", "17", None)
    assert 7000 <= thinking["usage"]["output_tokens"] < 20_000


@pytest.mark.parametrize(("effort", "tokens"), [("medium", 6500), ("low", 30_000)])
def test_a_model_that_is_not_known_to_think_gets_the_room_it_was_seen_to_need(capped, run, effort, tokens):
    responses = {"off": "Answer: 18", "think": response("think", "Answer: 17", tokens)}
    assert run(graph_of(capped, responses, effort=effort), APPLES)["answer"] == "17"


def test_with_no_signal_in_the_replies_the_question_decides(learn, run):
    graph = graph_of(learn(ladders.by_topic(80)), {"small": "Answer: 17", "large": "Answer: 17"})
    assert [run(graph, each)["candidate"] for each in (APPLES, DISTANCE.format(12, 5))] == ["small", "large"]


def test_open_requests_get_one_attempt_unless_a_checker_refutes_it(learn, run):
    router, responses = learn(ladders.open_requests(80)), {"small": "Short.", "large": "Fine."}
    poem, code = (run(graph_of(router, responses), each.format(3, 4)) for each in (POEM, CODE))
    assert (tried(poem), tried(code), poem["kind"]) == (["small"], ["large"], "open")
    assert poem["confidence"] > 0.8
    picky = graph_of(router, responses, checkers=[lambda problem, answer: Verdict(answer == "Fine.", "dull")])
    assert tried(run(picky, POEM.format(3, 4))) == ["small", "large"]


def test_an_open_request_to_a_router_of_closed_questions_gets_prose_and_no_confidence(ladder, run):
    reasoning = run(graph_of(ladder, dict.fromkeys(SURE, "Roses are red.")), POEM.format(3, 4))
    assert (tried(reasoning), reasoning["style"], reasoning["confidence"]) == (["large"], "direct", None)


@pytest.mark.parametrize(
    ("names", "difference"),
    [
        (["tiny", "small", "big"], "Missing: large. Not fitted: big."),
        (["small", "large"], "Missing: tiny."),
        (["tiny", "small", "large", "huge"], "Not fitted: huge."),
    ],
)
def test_other_candidates_than_it_was_fitted_on_are_named(ladder, names, difference):
    with pytest.raises(ValueError, match=difference):
        graph_of(ladder, dict.fromkeys(names, ""))


def test_a_router_of_styles_refuses_a_ladder(router):
    with pytest.raises(ValueError, match=r"one model's styles .* not on the candidates tiny, small, large"):
        graph_of(router, SURE)


def test_a_target_makes_one_models_styles_a_cascade(learn, run):
    path = learn(sums(150, {"cot": 0.95, "sot": 0.7}), max_loss=1)
    model = scripted(sot=reply("sot", 12, 5, 19), cot=reply("cot", 12, 5, 17))
    reasoning = run(create_metathinker(model, selector=path), APPLES)
    assert ([each["style"] for each in reasoning["attempts"]], reasoning["answer"]) == (["sot", "cot"], "17")


def test_a_key_is_matched_to_a_candidates_name_before_a_style(learn, run):
    path = learn(sums(30, {"cot": 1, "sot": 0.2}), max_loss=1)
    given = [Candidate(scripted(reason="Answer: 17"), name=name, style="cod") for name in ("sot", "cot")]
    reasoning = run(create_metathinker(given, selector=path), APPLES)
    assert (reasoning["candidate"], reasoning["style"]) == ("cot", "cod")


def test_a_key_with_a_style_runs_that_style_and_an_open_request_gets_prose(learn, run):
    path = learn(questions(30, ladders.by_chance(**{"small/cot": 0.1, "small/cod": 1, "large/cot": 0.5})))
    graph = graph_of(path, {"small": "Answer: 17", "large": "Answer: 17"})
    assert [run(graph, each)["attempts"][0]["arm"] for each in (APPLES, POEM.format(3, 4))] == [
        "small/cod",
        "small/direct",
    ]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda r: r["arms"].pop("small"), "uses small, which is not among the arms"),
        (lambda r: r["arms"]["small"]["accuracy"]["weights"].pop(), "does not have 387 weights"),
        (
            lambda r: r["arms"]["small"]["signals"].update(luck={"mean": 0, "spread": 1, "weight": 1}),
            "signal luck",
        ),
        (lambda r: r["cascade"]["stages"][1]["vote"].pop(), "does not fit its cascade"),
        (lambda r: r["cascade"]["caps"].update(small=0), "caps.small"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, damage, cause):
    stored = json.loads(STORED.read_bytes())
    damage(stored)
    (path := tmp_path / "router.json").write_text(json.dumps(stored))
    with pytest.raises(ValueError, match=cause):
        Router(path)


def test_where_the_question_tells_all_a_turn_makes_one_attempt(learn):
    cascade = read_router(learn(ladders.by_topic(60))).cascade
    assert (set(cascade.caps), cascade.climbs) == ({"small", "large"}, False)
