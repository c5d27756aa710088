import pytest
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from langgraph_metathinker import Budget, create_metathinker
from tests.fakes import APPLES, scripted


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
