"""Threads that went wrong, and what a conversation looks like when it reaches the model."""

from contextlib import suppress
from itertools import pairwise

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_metathinker import create_metathinker
from langgraph_metathinker.problem import MAX_HISTORY_MESSAGES, MAX_QUESTION_CHARACTERS, split_choices
from tests.fakes import APPLES, scripted

THREAD = {"configurable": {"thread_id": "1"}}
PEARS = "Ana has 7 pears and eats 3. How many pears are left?"
MARKED = {"type": "text", "text": "You work in a shop.", "cache_control": {"type": "ephemeral"}}
FAILING_INPUTS = {
    "selector fault": {"messages": [("user", PEARS)]},
    "bad option": {"messages": [("user", PEARS)], "options": {"style": "cto"}},
    "too long": {"messages": [("user", "x " * MAX_QUESTION_CHARACTERS)]},
    "too many": {"messages": [("user", PEARS)] * (MAX_HISTORY_MESSAGES + 1)},
    "empty": {"messages": [("user", " ")]},
    "too long a question": {"question": "x " * MAX_QUESTION_CHARACTERS},
}


def thread_after(given):
    model = scripted(select=ConnectionError("down"), reason="Answer: 5")
    graph = create_metathinker(model, selector="prompted", checkpointer=InMemorySaver())
    with pytest.raises((ValueError, ConnectionError)):
        graph.invoke(given, THREAD)
    model.script["select"] = "Kind: arithmetic\nStyle: sot"
    return graph, model


@pytest.mark.parametrize("failed", FAILING_INPUTS)
def test_a_new_question_wins_over_a_message_that_a_failed_turn_left(failed):
    graph, model = thread_after(FAILING_INPUTS[failed])
    result = graph.invoke({"question": APPLES}, THREAD)
    assert model.calls[-1].last == APPLES
    assert [message.text for message in result["messages"][-2:]] == [APPLES, "Answer: 5"]
    assert set(graph.get_state(THREAD).values) <= {"messages", "reasoning", "turn", "options"}


@pytest.mark.parametrize("failed", FAILING_INPUTS)
def test_resuming_a_failed_turn_frees_the_thread(failed):
    graph, _ = thread_after(FAILING_INPUTS[failed])
    reasoning = graph.invoke(None, THREAD)["reasoning"]
    assert reasoning["answer"] == "5" if failed == "selector fault" else reasoning["error"]
    assert not graph.get_state(THREAD).next
    assert graph.invoke({"question": APPLES}, THREAD)["reasoning"]["answer"] == "5"


def test_a_question_that_failed_in_its_turn_is_the_one_resumed():
    graph, model = thread_after(FAILING_INPUTS["bad option"])
    model.script["select"], working = ConnectionError("down"), model.script["select"]
    with suppress(ConnectionError):
        graph.invoke({"question": APPLES}, THREAD)
    model.script["select"] = working
    graph.invoke(None, THREAD)
    assert model.calls[-1].last == APPLES


def calls(*ids):
    return AIMessage("", tool_calls=[{"name": "stock", "args": {}, "id": each} for each in ids])


@pytest.mark.parametrize(
    "messages",
    [
        [HumanMessage(PEARS), HumanMessage(APPLES)],
        [AIMessage("Hello!"), HumanMessage(APPLES)],
        [HumanMessage(APPLES), calls("1"), ToolMessage("Transferred.", tool_call_id="1")],
        [
            HumanMessage("Stock?"),
            calls("1", "2"),
            *(ToolMessage("4", tool_call_id=each) for each in "12"),
            AIMessage("Four."),
            AIMessage("Anything else?"),
            HumanMessage(APPLES),
        ],
    ],
)
def test_roles_alternate_in_every_call(messages):
    model = scripted(reason="Answer: 5", format='{"apples": 5}')
    create_metathinker(model, selector="auto", response_format={"type": "object"}).invoke(
        {"messages": messages}
    )
    assert model.steps == ["reason", "format"]
    for call in model.calls:
        roles = [message.type for message in call.messages if message.type != "system"]
        assert roles[0] == roles[-1] == "human" and all(a != b for a, b in pairwise(roles))


@pytest.mark.parametrize("as_setting", [True, False])
def test_the_user_s_system_blocks_and_markers_come_first_for_every_style(as_setting):
    model, system = scripted(reason="Answer: 5"), SystemMessage([MARKED])
    graph = create_metathinker(
        model, selector="auto", effort="high", system_prompt=system if as_setting else None
    )
    graph.invoke({"messages": [*([] if as_setting else [system]), HumanMessage(APPLES)]})
    assert [call.messages[0].content[0] for call in model.calls] == [MARKED, MARKED]


@pytest.mark.parametrize("earlier", [[MARKED], "A long document. " * 300])
def test_a_conversation_that_can_be_cached_is_the_same_prefix_for_every_style(earlier):
    model = scripted(reason="Answer: 5")
    history = [SystemMessage("Be kind."), HumanMessage(earlier), AIMessage("Noted.")]
    graph = create_metathinker(model, selector="auto", effort="high")
    graph.invoke({"messages": [*history, HumanMessage(APPLES)]})
    first, second = (call.messages for call in model.calls)
    assert [each.content for each in first[:-1]] == [each.content for each in history]
    assert first[:-1] == second[:-1] and first[-1].text.endswith(APPLES) and first[-1] != second[-1]


def test_a_question_back_is_the_reply_in_one_call():
    model = scripted(reason="I can't tell. Which plan are you on?")
    result = create_metathinker(model, effort="high").invoke({"question": APPLES})
    assert (result["messages"][-1].text, len(model.calls)) == ("I can't tell. Which plan are you on?", 1)


def test_a_call_to_the_model_s_own_tool_is_the_reply():
    model = scripted(reason=calls("1"))
    result = create_metathinker(model).invoke({"question": APPLES})
    assert (result["messages"][-1].tool_calls, len(model.calls)) == (calls("1").tool_calls, 1)


@pytest.mark.parametrize(
    ("text", "choices"),
    [
        ("哪个行星最大？\nA．火星\nB．金星", ("火星", "金星")),
        ("どれですか。\n（A）火星\n（B）金星", ("火星", "金星")),
        ("Which is liquid? A. Iron B. Mercury C. Vitamin D. Zinc", ("Iron", "Mercury", "Vitamin", "Zinc")),
        ("Which is largest? (A) Mars (B) Venus (C) Jupiter", ("Mars", "Venus", "Jupiter")),
        ("Can you help? (a) Where is it? (b) When does it come? (c) Who pays?", ()),
        ("Is plan A. better than plan B. for me?", ()),
    ],
)
def test_choices_as_people_type_them(text, choices):
    assert split_choices(text)[1] == choices
