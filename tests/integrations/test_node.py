"""The graph as a node of a parent."""

import operator
import os
import subprocess
import sys
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph_supervisor import create_supervisor

from langgraph_metathinker import create_metathinker
from tests.docs_runner import ROOT
from tests.fakes import scripted
from tests.integrations.support import EGGS, PNG, PUZZLE, SELECTION, SKETCH, both_ways, invoke, thread
from tests.mock_provider import MockProvider, Say


class Parent(MessagesState):
    question: str
    options: dict
    reasoning: dict
    # Names that our working state also has, with a reducer that would show a second write.
    turn: Annotated[list, operator.add]
    attempts: Annotated[list, operator.add]


def parent_of(model):
    graph = StateGraph(Parent).add_node("think", create_metathinker(model)).add_edge(START, "think")
    return graph.compile(checkpointer=InMemorySaver())


@both_ways
async def test_nothing_leaks_from_one_turn_into_the_next(way, caplog):
    model = scripted(reason=SKETCH, select=SELECTION)
    parent = parent_of(model)
    turns = [
        ({"messages": [("user", EGGS)], "options": {"style": "cot"}}, "unchecked", ["cot"]),
        ({"messages": [("user", EGGS)]}, "unchecked", ["sot"]),
        ({"question": EGGS, "options": {"effort": "high"}}, "agreed", ["sot", "cot"]),
        ({"messages": [("user", PUZZLE)]}, "verified", ["aot", "solver"]),
    ]
    for number, (request, status, styles) in enumerate(turns * 3, 1):
        model.calls.clear()
        state = await invoke(way, parent, {**request, "turn": [number], "attempts": ["own"]}, thread())

        assert [message.type for message in state["messages"]] == ["human", "ai"] * number
        assert state["messages"][-2].text == (PUZZLE if status == "verified" else EGGS)
        assert state["turn"] == list(range(1, number + 1)) and state["attempts"] == ["own"] * number
        reasoning = state["reasoning"]
        assert (reasoning["status"], [each["style"] for each in reasoning["attempts"]]) == (status, styles)
        assert reasoning["usage"]["calls"] == len(model.calls)
        assert reasoning["usage"]["input_tokens"] == sum(call.input_tokens for call in model.calls)
    assert not caplog.records  # a checkpointer warns of each class that it does not know


def test_turns_survive_strict_checkpoints():
    """LangGraph reads the variable on import, so this takes a new process."""
    test = f"{__file__}::{test_nothing_leaks_from_one_turn_into_the_next.__name__}[sync]"
    env = os.environ | {"LANGGRAPH_STRICT_MSGPACK": "true"}
    run = subprocess.run([sys.executable, "-m", "pytest", test], env=env, cwd=ROOT, capture_output=True)
    assert run.returncode == 0, run.stdout.decode()


def test_a_turn_that_failed_is_not_charged_to_the_next():
    model = scripted(reason=ConnectionError("down"), select=SELECTION)
    parent = parent_of(model)
    with pytest.raises(ConnectionError):
        parent.invoke({"messages": [("user", EGGS)]}, thread())
    model.script["reason"] = SKETCH
    reasoning = parent.invoke({"messages": [("user", EGGS)]}, thread())["reasoning"]
    assert (reasoning["answer"], reasoning["usage"]["calls"], reasoning["error"]) == ("15", 1, None)


def test_a_rich_history_and_an_image_reach_the_model(provider):
    history = [
        SystemMessage([{"type": "text", "text": "You work in a shop."}]),
        HumanMessage("What is in stock?"),
        AIMessage("", tool_calls=[{"name": "stock", "args": {"item": "eggs"}, "id": "1"}]),
        ToolMessage("4 boxes", tool_call_id="1", name="stock"),
        AIMessage([{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "Four boxes."}]),
        HumanMessage(
            [{"type": "text", "text": EGGS}, {"type": "image", "base64": PNG, "mime_type": "image/png"}]
        ),
    ]
    state = parent_of(provider.model()).invoke({"messages": history}, thread())

    assert state["messages"][:-1] == history and state["reasoning"]["answer"] == "15"
    request = provider.requests[-1]
    assert all(text in request.text for text in ("You work in a shop.", "4 boxes", "Four boxes."))
    roles = [message["role"] for message in request.body["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "user"]
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
    assert image in request.body["messages"][-1]["content"]


@both_ways
async def test_it_works_under_a_supervisor(way):
    model = scripted(reason=SKETCH, select=SELECTION)
    with MockProvider([Say("", tool_call=("transfer_to_thinker", {})), "Done."] * 2) as boss:
        worker = create_metathinker(model, name="thinker", selector="auto")
        team = create_supervisor([worker], model=boss.model())
        team = team.compile(checkpointer=InMemorySaver())
        for question in (EGGS, EGGS.replace("Ana", "Ben")):
            state = await invoke(way, team, {"messages": [("user", question)]}, thread())
            assert model.calls[-1].last == question

    assert [message.name for message in state["messages"] if message.text == SKETCH] == ["thinker"] * 2
    assert state["messages"][-1].text == "Done."
