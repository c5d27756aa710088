import asyncio
import itertools
import json
import threading

import pytest
from langchain_core.messages import AIMessage

from benchmarks import game24_replay
from graphs.river_crossing import QUESTION as RIVER
from graphs.river_crossing import RiverCrossing
from langgraph_metathinker import Candidate, Game24, Search, Style, create_metathinker
from langgraph_metathinker.domains.game24 import verify
from langgraph_metathinker.graph import search
from langgraph_metathinker.graph.spaces import read_scores
from langgraph_metathinker.models.replies import Reply
from tests.fakes import APPLES, cut_off, every_move, hand_in, moves_from, scripted
from tests.shared import needs_data, read_rows

UNAIDED = [Game24(finish=False)]


def expanded_hands(model):
    return [hand_in(call) for call in model.calls if call.step == "propose"]


def fresh_thoughts(each_call):
    numbers = itertools.count()
    return lambda call: "\n".join(f"idea {next(numbers)}" for _ in range(each_call))


BRANCHES = {
    "1 1 1 4 6": "1 + 1\n4 + 6",
    "1 2 4 6": "4 + 6\n2 + 6",
    "1 1 1 10": "1 * 1",
}


def test_tot_goes_level_by_level_and_aot_backtracks(run):
    orders = {}
    for style in ("tot", "aot"):
        model = scripted(propose=moves_from(BRANCHES), evaluate="1: 9\n2: 6\n3: 3")
        run(create_metathinker(model, domains=UNAIDED), "Make 24 from 1 1 1 4 6", style=style)
        orders[style] = expanded_hands(model)
    assert orders["aot"] == ["1 1 1 4 6", "1 2 4 6", "1 2 10", "1 4 8", "1 1 1 10", "1 1 10"]
    assert [len(hand.split()) for hand in orders["tot"]] == [5, 4, 4, 3, 3, 3]


def test_the_best_score_goes_first_and_the_first_win_ends_the_search():
    table = {"4 5 6 10": "4 + 5\n10 - 4", "5 6 6": "5 * 6\n6 + 6"}
    model = scripted(propose=moves_from(table), evaluate="1: 2\n2: 8")
    result = create_metathinker(model).invoke({"question": "Make 24 from 4 5 6 10"})
    reasoning = result["reasoning"]

    assert model.steps == ["propose", "evaluate", "propose"]
    assert (reasoning["status"], reasoning["style"]) == ("verified", "aot")
    assert verify(reasoning["answer"], [4, 5, 6, 10]).ok
    assert result["messages"][-1].text.startswith("10 - 4 = 6")
    assert result["messages"][-1].text.endswith(reasoning["answer"])
    assert json.loads(json.dumps(reasoning)) == reasoning


def test_illegal_moves_and_repeats_are_dropped_and_no_state_is_scored_twice(run):
    model = scripted(propose="4 + 5 = 24\n5 + 4\n7 * 7\n10 - 6\nhello")
    reasoning = run(create_metathinker(model, domains=UNAIDED), "Make 24 from 4 5 6 10", style="tot")
    first_level = [node["status"] for node in reasoning["attempts"][0]["tree"] if node["depth"] == 1]
    assert first_level == ["expanded", "repeat", "illegal", "expanded", "illegal"]
    assert [call.last.count("Numbers:") for call in model.calls if call.step == "evaluate"] == [2]


def test_a_level_is_proposed_concurrently():
    all_three_in_flight = threading.Barrier(3, timeout=30)

    def propose(call):
        if "4 5 6 10" in call.last:
            return "4 + 5\n4 + 6\n4 + 10"
        all_three_in_flight.wait()
        return ""

    graph = create_metathinker(scripted(propose=propose), domains=UNAIDED)
    assert (
        graph.invoke({"question": "Make 24 from 4 5 6 10", "options": {"style": "tot"}})["reasoning"]["error"]
        is None
    )
    assert not all_three_in_flight.broken


@pytest.mark.parametrize("options", [{}, {"budget": {"max_calls": 1}}, {"budget": {"max_tokens": 10}}])
def test_code_finishes_a_search_that_fails_or_runs_out(run, options):
    reasoning = run(create_metathinker(scripted(propose="3 + 3\n8 + 8")), "Make 24 from 3 3 8 8", **options)
    assert (reasoning["style"], reasoning["status"]) == ("solver", "verified")
    assert reasoning["stopped"] == next(iter(options.get("budget", [None])))


@pytest.mark.parametrize(("finish", "style", "calls"), [(True, "solver", 1), (False, "aot", 3)])
def test_a_slow_search_is_handed_to_the_solver_if_there_is_one(run, monkeypatch, finish, style, calls):
    monkeypatch.setattr(search, "MIN_SECONDS_BEFORE_SOLVER", 0)
    monkeypatch.setattr(search, "SHARE_OF_TIME_BEFORE_SOLVER", 0)
    model = scripted(propose=moves_from({"4 5 6 10": "10 - 4\n4 + 5", "5 6 6": "5 * 6"}))
    reasoning = run(create_metathinker(model, domains=[Game24(finish=finish)]), "Make 24 from 4 5 6 10")
    assert (reasoning["status"], reasoning["stopped"]) == ("verified", None)
    assert (reasoning["style"], reasoning["usage"]["calls"]) == (style, calls)
    assert [each["style"] for each in reasoning["attempts"]] == list(dict.fromkeys(["aot", style]))


def test_code_proves_a_hand_unsolvable(run):
    reasoning = run(create_metathinker(scripted(), effort="high"), "Make 24 from 1 1 1 1")
    assert (reasoning["answer"], reasoning["status"], reasoning["usage"]["calls"]) == (None, "unsolvable", 1)


def test_a_linear_style_gets_no_help_and_its_word_verifies_nothing(run):
    model = scripted(reason="I verified it.\nAnswer: 8 * 3 = 24")
    reasoning = run(create_metathinker(model), "Make 24 from 3 3 8 8", style="cot")
    assert (reasoning["answer"], reasoning["status"]) == (None, "refuted")
    assert reasoning["attempts"][0]["answer"] == "8 * 3"


@pytest.mark.parametrize("style", ["tot", "aot"])
def test_thoughts_end_on_the_best_answer(run, style):
    model = scripted(
        propose=lambda call: (
            "3 * 2. Answer: 6\n3 + 2. Answer: 5" if "Steps so far" in call.last else "1. Add them"
        ),
        evaluate="1: 3\n2: 9",
    )
    reasoning = run(create_metathinker(model), APPLES, style=style)
    assert (reasoning["answer"], reasoning["status"]) == ("5", "unchecked")
    assert reasoning["attempts"][0]["text"] == "Add them\n3 + 2. Answer: 5"


def test_a_winning_thought_keeps_its_answer_as_stated(run):
    reasoning = run(create_metathinker(scripted(propose="3 + 2. Answer: 5 mg")), APPLES, style="tot")
    assert (reasoning["answer"], reasoning["attempts"][0]["stated_answer"]) == ("5", "5 mg")


def test_a_refusal_ends_a_search_and_is_not_retried(run):
    model = scripted(propose=AIMessage("", additional_kwargs={"refusal": "Not this one."}))
    reasoning = run(create_metathinker(model, styles=["tot", "aot"]), APPLES)
    assert (reasoning["attempts"][0]["refusal"], model.steps) == ("Not this one.", ["propose"])


@pytest.mark.parametrize("step", ["propose", "evaluate"])
def test_a_search_on_a_model_that_is_down_goes_on_to_the_next(run, step):
    down = scripted(**{"propose": "4 + 5\n10 - 4", step: ConnectionError("down")})
    working = scripted(propose=moves_from({"4 5 6 10": "10 - 4", "5 6 6": "5 * 6"}))
    graph = create_metathinker([Candidate(down, name="small"), Candidate(working, name="big")])
    reasoning = run(graph, "Make 24 from 4 5 6 10")
    assert (reasoning["status"], reasoning["candidate"], reasoning["stopped"]) == ("verified", "big", None)
    assert "down" in reasoning["attempts"][0]["error"]


def test_layout_is_not_a_thought(run):
    model = scripted(propose="Options:\n```text\n<step>\n---\n3 + 2. Answer: 5\n```")
    reasoning = run(create_metathinker(model), APPLES, style="tot")
    assert (reasoning["attempts"][0]["text"], model.steps) == ("3 + 2. Answer: 5", ["propose"])


def test_thoughts_keep_the_last_call_to_conclude(run):
    model = scripted(propose=fresh_thoughts(2), reason="Answer: 5")
    reasoning = run(create_metathinker(model), APPLES, style="tot", budget={"max_calls": 3})
    assert model.steps == ["propose", "evaluate", "reason"]
    assert (reasoning["answer"], reasoning["stopped"]) == ("5", "max_calls")


@pytest.mark.parametrize(("propose", "calls"), [("", 1), ("Think harder.", 3), (cut_off("Add the"), 1)])
@pytest.mark.parametrize("style", ["tot", "aot"])
def test_a_model_that_says_nothing_or_repeats_itself_ends_the_search(run, style, propose, calls):
    reasoning = run(create_metathinker(scripted(propose=propose)), APPLES, style=style)
    assert (reasoning["status"], reasoning["stopped"], reasoning["usage"]["calls"]) == (
        "no_answer",
        None,
        calls,
    )


def test_a_long_search_survives_the_recursion_limit_of_batch_and_events():
    deep = Style(name="deep", description="", instructions="", search=Search(frontier="depth", depth=35))
    graph = create_metathinker(scripted(propose=fresh_thoughts(1), reason="Answer: 5"), styles=[deep])
    given = {"question": APPLES}

    async def last_event():
        return [event async for event in graph.astream_events(given)][-1]["data"]["output"]

    for result in (graph.batch([given])[0], asyncio.run(last_event())):
        assert (result["reasoning"]["answer"], result["reasoning"]["usage"]["calls"]) == ("5", 36)


@pytest.mark.parametrize("style", ["tot", "aot"])
def test_a_second_domain_runs_on_the_same_engine(run, style):
    model = scripted(propose="take wolf\ntake goat\ntake cabbage\ntake nothing")
    reasoning = run(create_metathinker(model, domains=[RiverCrossing()]), RIVER, style=style)
    assert reasoning["status"] == "verified"
    assert reasoning["answer"] == "goat, nothing, wolf, goat, cabbage, nothing, goat"


def test_the_second_domain_refutes_a_linear_answer(run):
    graph = create_metathinker(
        scripted(reason="Answer: goat, nothing, wolf, nothing"), domains=[RiverCrossing()]
    )
    assert run(graph, RIVER, style="cot")["attempts"][0]["reason"] == "crossing 4 cannot take nothing"


def test_a_wide_level_is_scored_in_several_calls(run):
    model = scripted(propose=every_move)
    run(create_metathinker(model), "Make 24 from 2 3 7 11", style="aot", budget={"max_calls": 3})
    assert model.steps == ["propose", "evaluate", "evaluate"]


@pytest.mark.parametrize(
    ("reply", "scores"),
    [
        ("1: 7\n2: 3.5", [7, 3.5]),
        ("**2**: 4/10 - far off\n1) 9", [9, 4]),
        ("[8, 2]", [8, 2]),
        ("1: Numbers: 4 5 6. Target: 24\n2. 3 + 4 is promising (score: 6)", [None, 6]),
        ("1: 24\n3: 5", [None, None]),
    ],
)
def test_scores_are_read_and_never_invented(reply, scores):
    assert read_scores(Reply.of(AIMessage(reply)), 2) == scores


@needs_data
def test_aot_solves_three_quarters_of_the_recorded_puzzles_in_few_calls():
    result = game24_replay.replay(read_rows(game24_replay.LOG), "aot")
    assert result["solved"] >= 75 and result["propose_calls"] <= 4 and result["scored_states"] <= 12
