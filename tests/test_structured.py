import json

import pytest
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from langgraph_metathinker import Budget, create_metathinker
from tests.fakes import APPLES, scripted
from tests.mock_provider import MockProvider, Say


class Count(BaseModel):
    apples: int


AS_TOOL_CALL = AIMessage("", tool_calls=[{"name": "Count", "args": {"apples": 5}, "id": "1"}])


@pytest.mark.parametrize("response_format", [Count, ToolStrategy(Count), ProviderStrategy(Count)])
@pytest.mark.parametrize("restated", [AS_TOOL_CALL, '```json\n{"apples": 5}\n```'])
def test_the_result_has_a_structured_response_and_its_call_is_counted(response_format, restated):
    model = scripted(reason="Answer: 5", format=restated)
    result = create_metathinker(model, response_format=response_format).invoke({"question": APPLES})
    assert result["structured_response"] == Count(apples=5)
    assert (model.steps, result["reasoning"]["usage"]["calls"]) == (["reason", "format"], 2)
    assert result["messages"][-1].text == "Answer: 5"


@pytest.mark.parametrize("restated", ['{"apples": "some"}', "five", RuntimeError("down")])
def test_a_bad_restatement_loses_no_answer(restated):
    graph = create_metathinker(scripted(reason="Answer: 5", format=restated), response_format=Count)
    result = graph.invoke({"question": APPLES})
    assert result["structured_response"] is None
    assert (result["reasoning"]["answer"], result["reasoning"]["stopped"]) == ("5", "error")


def test_reasoning_leaves_it_the_last_call():
    model = scripted(reason="Answer: 5", format=AS_TOOL_CALL)
    graph = create_metathinker(model, response_format=Count, effort="high", budget=Budget(max_calls=2))
    assert graph.invoke({"question": APPLES})["structured_response"] == Count(apples=5)


def test_it_does_not_outlive_its_turn():
    model = scripted(reason="Answer: 5", format='{"apples": 5}')
    graph = create_metathinker(model, response_format=Count.model_json_schema(), checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    assert graph.invoke({"question": APPLES}, thread)["structured_response"] == {"apples": 5}
    model.script["reason"] = ""
    assert graph.invoke({"question": APPLES}, thread)["structured_response"] is None


BOTH = {"reply": "3 + 2 = 5\nAnswer: 5", "result": {"apples": 5}}


def ask_provider(replies, profile, **settings):
    with MockProvider(replies) as provider:
        graph = create_metathinker(provider.model(profile=profile), response_format=Count, **settings)
        return graph.invoke({"question": APPLES}), [request.body for request in provider.requests]


@pytest.mark.parametrize("native", [True, False])
def test_one_call_gives_the_result_and_a_reply_for_a_person_and_forces_no_tool(native):
    reply = json.dumps(BOTH) if native else Say("", tool_call=("Count", BOTH))
    result, (body,) = ask_provider([reply], {"structured_output": native})
    assert (result["structured_response"], result["reasoning"]["answer"]) == (Count(apples=5), "5")
    assert (result["messages"][-1].text, result["messages"][-1].tool_calls) == (BOTH["reply"], [])
    assert ("response_format" in body, bool(body.get("tools"))) == (native, not native)
    assert "tool_choice" not in body


def test_a_result_with_no_reply_is_shown_as_lines():
    result, _ = ask_provider(['{"apples": 5}'], {"structured_output": True})
    assert (result["structured_response"], result["messages"][-1].text) == (Count(apples=5), "Apples: 5")


@pytest.mark.parametrize(("repaired", "expected"), [(5, Count(apples=5)), ("many", None)])
def test_an_invalid_result_is_repaired_once(repaired, expected):
    replies = [json.dumps(BOTH | {"result": {"apples": "some"}}), json.dumps({"apples": repaired})]
    result, (_, repair) = ask_provider(replies, {"structured_output": True})
    assert (result["structured_response"], result["reasoning"]["answer"]) == (expected, "5")
    assert "valid integer" in repair["messages"][-1]["content"]


def test_a_json_schema_is_enforced_too():
    replies = iter(['{"apples": "some"}', '{"apples": 5}'])
    model = scripted(reason="Answer: 5", format=lambda call: next(replies))
    graph = create_metathinker(model, response_format=Count.model_json_schema())
    assert graph.invoke({"question": APPLES})["structured_response"] == {"apples": 5}


def test_a_call_of_its_own_sees_the_system_prompt_and_the_history():
    model = scripted(reason="Answer: 5", format='{"apples": 5}')
    graph = create_metathinker(model, response_format=Count, system_prompt="Count in dozens.")
    graph.invoke({"messages": [("user", "I am Tom."), ("ai", "Hello, Tom."), ("user", APPLES)]})
    assert all(text in model.calls[-1].text for text in ("Count in dozens.", "I am Tom.", APPLES))
