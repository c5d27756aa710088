"""A person looks at the analysis, and may change it."""

import time

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from langgraph_metathinker import Budget, create_metathinker
from tests.fakes import scripted
from tests.integrations.support import EGGS, SELECTION, SKETCH, both_ways, invoke, thread


@pytest.fixture
def model():
    return scripted(reason=SKETCH, select=SELECTION)


@pytest.fixture
def paused(model):
    budget = Budget(max_seconds=600)
    graph = create_metathinker(model, selector="prompted", budget=budget, checkpointer=InMemorySaver())
    (chosen,) = graph.stream({"question": EGGS}, thread(), stream_mode="custom", interrupt_after=["analyze"])
    assert chosen["style"] == "cod" and model.steps == ["select"]
    return graph


@both_ways
async def test_resuming_keeps_the_choice(paused, model, way):
    result = await invoke(way, paused, None, thread())
    assert result["reasoning"]["style"] == "cod" and model.steps == ["select", "reason"]


@both_ways
@pytest.mark.parametrize("style", ["cot", "aot"])
async def test_a_person_can_change_the_style(paused, model, way, style):
    paused.update_state(thread(), {"options": {"style": style}})
    result = await invoke(way, paused, None, thread())

    assert [message.type for message in result["messages"]] == ["human", "ai"]
    assert {call.style for call in model.calls[1:]} == {style} == {result["reasoning"]["style"]}
    assert result["reasoning"]["usage"]["calls"] == len(model.calls)
    assert paused.invoke({"question": EGGS}, thread())["reasoning"]["style"] == "cod"


def test_a_mistyped_style_can_be_corrected(paused):
    paused.update_state(thread(), {"options": {"style": "cto"}})
    with pytest.raises(ValueError, match="Unknown style 'cto'"):
        paused.invoke(None, thread())
    paused.update_state(thread(), {"options": {"style": "cot"}})
    assert paused.invoke(None, thread())["reasoning"]["style"] == "cot"


def test_a_new_question_drops_the_paused_one(paused, model):
    paused.update_state(thread(), {"options": {"style": "cot"}})
    reasoning = paused.invoke({"question": "And if she breaks 10?"}, thread())["reasoning"]
    assert (reasoning["style"], reasoning["usage"]["calls"]) == ("cod", 2)
    assert model.calls[-1].last == "And if she breaks 10?"


def test_paused_time_is_free(paused, monkeypatch):
    for clock in (time.monotonic, time.time):
        monkeypatch.setattr(time, clock.__name__, lambda clock=clock: clock() + 86_400)
    reasoning = paused.invoke(None, thread())["reasoning"]
    assert (reasoning["answer"], reasoning["stopped"]) == ("15", None)


def test_a_node_of_a_parent_can_be_paused_and_changed(model):
    pausing = create_metathinker(model).builder.compile(interrupt_after=["analyze"])
    parent = StateGraph(MessagesState).add_node("think", pausing).add_edge(START, "think")
    parent = parent.compile(checkpointer=InMemorySaver())
    parent.invoke({"messages": [("user", EGGS)]}, thread())

    inner = parent.get_state(thread(), subgraphs=True).tasks[0].state
    parent.update_state(inner.config, {"options": {"style": "cot"}})
    while parent.get_state(thread()).next:  # it pauses again, on the new choice
        state = parent.invoke(None, thread())
    assert [call.style for call in model.calls] == ["cot"] and state["messages"][-1].text == SKETCH


@both_ways
async def test_a_linear_call_that_raised_is_resumed_without_choosing_again(way):
    replies = [ConnectionError("down"), SKETCH]
    model = scripted(select=SELECTION, reason=lambda call: replies.pop(0))
    graph = create_metathinker(model, selector="prompted", checkpointer=InMemorySaver())
    with pytest.raises(ConnectionError):
        await invoke(way, graph, {"question": EGGS}, thread())
    result = await invoke(way, graph, None, thread())
    assert result["messages"][-1].text == SKETCH and model.steps == ["select", "reason", "reason"]
