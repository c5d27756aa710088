"""A thread that this or an earlier release left in the middle of a turn must resume."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from benchmarks.scaling import search, size_of
from langgraph_metathinker import create_metathinker
from langgraph_metathinker.results import TURN_VERSION
from tests.fakes import hand_in, scripted
from tests.production.running import PUZZLE, QUESTION, ainvoke, asking, invoke
from tests.production.stored_threads import (
    DOWN,
    SCRIPT,
    STOPS,
    THREAD,
    first_move_only,
    read_search,
    read_stop,
    restore,
    sample_of,
    stopped,
    stopped_while_scoring,
)

VERSIONS = range(1, TURN_VERSION + 1)


def graph_from(sample, model, **settings):
    return create_metathinker(model, checkpointer=restore(sample, InMemorySaver()), **settings)


@pytest.mark.parametrize("version", [*VERSIONS, "today"])
def test_a_stored_search_resumes_where_it_stopped_and_the_thread_goes_on(version):
    model = scripted(**SCRIPT)
    graph = graph_from(
        sample_of(stopped_while_scoring()) if version == "today" else read_search(version), model
    )
    reasoning = graph.invoke(None, THREAD)["reasoning"]
    assert (reasoning["status"], reasoning["style"], reasoning["usage"]["calls"]) == ("verified", "aot", 3)
    assert (model.steps, hand_in(model.calls[-1])) == (["evaluate", "propose"], "4 4 10")

    result = graph.invoke(asking(style="cot"), THREAD)
    assert [message.text for message in result["messages"][::2]] == [QUESTION, PUZZLE, QUESTION]
    assert (result["reasoning"]["answer"], result["reasoning"]["usage"]["calls"]) == ("7", 1)


@pytest.mark.parametrize("version", [*VERSIONS, "today"])
@pytest.mark.parametrize("name", STOPS)
def test_a_thread_stopped_at_any_node_resumes_and_repeats_no_call(version, name):
    stop, model = STOPS[name], scripted(**SCRIPT)
    sample = sample_of(stopped(stop)) if version == "today" else read_stop(version, name)
    graph = graph_from(sample, model, **stop.settings)
    result = graph.invoke(Command(resume=True) if "checkers" in stop.settings else None, THREAD)
    question, reply = result["messages"]
    assert (question.text, model.steps) == (stop.request["question"], stop.calls_left)
    assert result["reasoning"]["answer"] in reply.text
    assert result["reasoning"]["stopped"] is None

    # Whatever this release adds to a result, a resumed turn has it too.
    fresh = create_metathinker(model).invoke(stop.request)["reasoning"]
    assert result["reasoning"].keys() == fresh.keys()
    for each in [result["reasoning"], *result["reasoning"]["attempts"]]:
        assert each["usage"].keys() == fresh["usage"].keys()


@pytest.mark.parametrize("run", [invoke, ainvoke])
def test_a_released_search_can_be_stopped_again(run):
    saver = restore(read_search(1), InMemorySaver())
    with pytest.raises(ConnectionError):
        run(create_metathinker(scripted(**SCRIPT | {"propose": DOWN}), checkpointer=saver), None, THREAD)
    model = scripted(**SCRIPT)
    reasoning = run(create_metathinker(model, checkpointer=saver), None, THREAD)["reasoning"]
    assert (reasoning["status"], reasoning["usage"]["calls"], model.steps) == ("verified", 3, ["propose"])


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_resumed_search_has_the_tree_of_an_undisturbed_one(durability):
    saver = InMemorySaver()
    request = asking(PUZZLE)
    for faults in ({"evaluate": DOWN}, {"propose": first_move_only}):
        graph = create_metathinker(scripted(**SCRIPT | faults), checkpointer=saver)
        with pytest.raises(ConnectionError):
            graph.invoke(request, THREAD, durability=durability)
        request = None
    model = scripted(**SCRIPT)
    resumed = create_metathinker(model, checkpointer=saver).invoke(None, THREAD, durability=durability)
    assert model.steps == ["propose"]
    expected = create_metathinker(model).invoke(asking(PUZZLE))
    assert resumed["reasoning"]["attempts"][0]["tree"] == expected["reasoning"]["attempts"][0]["tree"]


def test_a_search_starts_again_if_only_its_latest_checkpoint_was_kept():
    outer, *_, latest = sample_of(stopped_while_scoring())
    model = scripted(**SCRIPT)
    reasoning = graph_from([outer, latest | {"parent_config": None}], model).invoke(None, THREAD)["reasoning"]
    assert (reasoning["status"], reasoning["usage"]["calls"]) == ("verified", 4)
    assert model.steps == ["propose", "evaluate", "propose"]


def test_a_search_stores_in_proportion_to_its_length():
    short, long = InMemorySaver(), InMemorySaver()
    search(12, short)()
    search(120, long)()
    assert size_of(long) < 12 * size_of(short)


def test_a_checkpoint_from_a_newer_release_gets_a_clear_error():
    sample, model = read_search(1), scripted()
    for saved in sample:
        saved["checkpoint"]["channel_values"]["turn"] = {"version": TURN_VERSION + 1}
    with pytest.raises(ValueError, match=f"format version {TURN_VERSION + 1}.*Upgrade"):
        graph_from(sample, model).invoke(None, THREAD)
    assert not model.calls
