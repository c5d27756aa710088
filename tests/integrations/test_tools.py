import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_metathinker import Style, create_metathinker, create_reasoning_tool, verify_game24
from tests.fakes import scripted
from tests.integrations.support import EGGS, POEM, PUZZLE, SELECTION, SKETCH, both_ways, invoke, thread
from tests.mock_provider import MockProvider, Say


def reasoning_tool(**settings):
    model = scripted(reason=SKETCH, select=SELECTION, direct="Grey waves roll in.")
    return create_reasoning_tool(create_metathinker(model, **settings))


async def tool_message(tool, arguments, way="sync"):
    """What an agent is told when it makes the call. The agent must live to reply."""
    with MockProvider([Say("", tool_call=(tool.name, arguments)), "Done."]) as provider:
        result = await invoke(way, create_agent(provider.model(), [tool]), {"messages": [("user", "Go.")]})
    _, _, message, reply = result["messages"]
    assert reply.text == "Done."
    return message


@both_ways
async def test_the_agent_gets_a_short_result_and_the_reasoning_as_an_artifact(way):
    message = await tool_message(reasoning_tool(), {"question": EGGS}, way)
    assert message.text == "Answer: 15 (not checked)"
    assert message.artifact["attempts"][0]["text"] == SKETCH


@pytest.mark.parametrize(
    ("question", "told", "status"),
    [
        (PUZZLE, "(verified by code)", "verified"),
        ("Make 24 from 1 1 1 1", "no solution", "unsolvable"),
        (POEM, "Grey waves roll in.", "unchecked"),
    ],
)
async def test_the_result_says_how_the_run_ended(question, told, status):
    message = await tool_message(reasoning_tool(), {"question": question})
    assert told in message.text and message.artifact["status"] == status


def test_a_search_outlasts_the_recursion_limit_of_a_tool():
    model = scripted(propose=lambda call: f"Think of {len(model.calls)}.", reason=SKETCH)
    deep = {
        "name": "deep",
        "description": "",
        "instructions": "",
        "search": {"frontier": "depth", "depth": 30},
    }
    tool = create_reasoning_tool(create_metathinker(model, selector=lambda problem: Style(**deep)))
    assert tool.invoke({"question": EGGS}).startswith("Answer: 15") and len(model.calls) > 25


async def test_a_graph_with_a_checkpointer_needs_no_thread():
    message = await tool_message(reasoning_tool(checkpointer=InMemorySaver()), {"question": EGGS})
    assert message.artifact["answer"] == "15"


def test_calls_on_one_thread_do_not_see_each_other():
    model = scripted(reason=SKETCH, select=SELECTION)
    tool = create_reasoning_tool(create_metathinker(model, checkpointer=InMemorySaver()))
    for name in ("Zoe", "Ben"):
        tool.invoke({"question": EGGS.replace("Ana", name)}, thread())
    assert "Ben" in model.calls[-1].text and "Zoe" not in model.calls[-1].text


def test_the_tool_does_not_speak_in_the_stream_of_the_agent(provider):
    tool = create_reasoning_tool(create_metathinker(provider.model(), effort="low"))
    with MockProvider([Say("", tool_call=("reason", {"question": EGGS})), "Done."]) as boss:
        events = list(create_agent(boss.model(), [tool]).stream({"messages": "Go."}, stream_mode="messages"))
    assert "".join(message.text for message, _ in events) == "Answer: 15 (not checked)Done."


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ({"expression": "8 / (3 - 8 / 3)", "numbers": [3, 3, 8, 8]}, "Correct"),
        ({"expression": "2 * 5", "numbers": [2, 5], "target": 10}, "makes 10"),
        ({"expression": "3 * 8", "numbers": [3, 3, 8, 8]}, "Wrong: the expression leaves out 3 and 8."),
        ({"expression": "8 / (3 - 3) + 8", "numbers": [3, 3, 8, 8]}, "divides by zero"),
    ],
)
async def test_verify_game24(arguments, told):
    assert told in (await tool_message(verify_game24, arguments)).text


@both_ways
@pytest.mark.parametrize(
    ("tool", "arguments", "named"),
    [
        (reasoning_tool(), {}, "question: Field required"),
        (reasoning_tool(), {"question": "  "}, "at least 1 character"),
        (reasoning_tool(), {"question": "x" * 400_001}, "at most 400000"),
        (reasoning_tool(), {"question": EGGS, "model": "other"}, "Valid values: question"),
        (verify_game24, {"expression": "3 * 8", "numbers": "three"}, "numbers: Input should be a valid list"),
        (verify_game24, {"expression": "3 * 8", "numbers": []}, "at least 1 item"),
    ],
)
async def test_bad_arguments_come_back_as_a_message(tool, arguments, named, way):
    message = await tool_message(tool, arguments, way)
    assert message.status == "error" and named in message.text and len(message.text) < 200


@pytest.mark.parametrize("answer", ["Vendor A, by $100", "5 mg", "No, it is 3 times 5"])
def test_the_agent_gets_all_of_the_answer(answer):
    tool = create_reasoning_tool(create_metathinker(scripted(reason=f"Answer: {answer}")))
    assert tool.invoke({"question": EGGS}) == f"Answer: {answer} (not checked)"
