"""The middleware beside LangChain's own, and with subagents."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelFallbackMiddleware
from langchain.tools import ToolRuntime
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from langgraph_metathinker import Candidate, MetaThinkerMiddleware, Price
from tests.integrations.strict_providers import strict
from tests.integrations.support import EGGS, both_ways, invoke, thread
from tests.integrations.test_middleware_ladder import first, ladder, look, looks, path
from tests.mock_provider import Fail

either_order = pytest.mark.parametrize("order", [list, lambda both: both[::-1]], ids=["outside", "inside"])
QUESTION = {"messages": [("user", EGGS)]}


@both_ways
@either_order
async def test_a_fallback_is_called_once_and_not_billed_at_our_price(provider, order, way):
    provider.script = lambda request: "The spare's." if request.body["model"] == "s" else Fail(503)
    dead = Candidate(provider.model(model="d", max_retries=0), price=Price(input=1000, output=1000))
    both = [MetaThinkerMiddleware(candidates=[dead]), ModelFallbackMiddleware(provider.model(model="s"))]
    state = await invoke(way, create_agent(dead.model, middleware=order(both)), QUESTION)

    assert path(provider) == "ds" and state["messages"][-1].text == "The spare's."
    assert (state["reasoning_style"]["candidate"], state["reasoning_style"]["cost"]) == ("s", None)


@pytest.mark.filterwarnings("ignore:AnthropicPromptCachingMiddleware")
@either_order
@pytest.mark.parametrize("chosen", ["gpt", "claude"])
def test_cache_markers_reach_only_claude(order, chosen):
    with strict("openai", "Done.") as (openai, gpt), strict("anthropic", "Done.") as (anthropic, claude):
        candidates = [Candidate(gpt, name="gpt"), Candidate(claude, name="claude")]
        ours = MetaThinkerMiddleware(candidates=candidates, selector=lambda problem: chosen)
        middleware = order([ours, AnthropicPromptCachingMiddleware()])
        agent = create_agent(claude, [look], system_prompt="Count things.", middleware=middleware)
        assert agent.invoke(QUESTION)["messages"][-1].text == "Done."
    (request,) = (openai if chosen == "gpt" else anthropic).requests
    assert ("cache_control" in str(request.body)) == (chosen == "claude")


@pytest.mark.parametrize("count", [1, 2])
def test_subagents_leave_their_parents_choice_alone(provider, count):
    small, middle, _ = ladder(provider)
    provider.script = "Done."
    child = create_agent(small.model, middleware=[MetaThinkerMiddleware(candidates=[small])])

    @tool
    def delegate(runtime: ToolRuntime) -> Command:
        """Hand the task to a subagent, and take over its state."""
        state = child.invoke(QUESTION)
        return Command(
            update={**state, "messages": [ToolMessage("Done.", tool_call_id=runtime.tool_call_id)]}
        )

    calls = [{"name": "delegate", "args": {}, "id": str(n)} for n in range(count)]
    ours = MetaThinkerMiddleware(candidates=[middle])
    parent = create_agent(middle.model, [delegate], middleware=[ours], checkpointer=InMemorySaver())
    config = thread()
    parent.invoke(QUESTION, config)
    parent.update_state(config, {"messages": [AIMessage("", tool_calls=calls)]}, as_node="model")
    choice = parent.invoke(None, config)["reasoning_style"]

    assert path(provider) == "b" + "a" * count + "b"
    assert (choice["candidate"], choice["climbs"], choice["turn_usage"]["calls"]) == ("b", [], 2)


def test_a_persons_rejections_are_not_being_stuck(provider):
    provider.script = [looks("eggs"), looks("eggs"), "Then I will stop."]
    both = [
        MetaThinkerMiddleware(candidates=ladder(provider), selector=first),
        HumanInTheLoopMiddleware({"look": True}),
    ]
    agent, config = (
        create_agent(provider.model(), [look], middleware=both, checkpointer=InMemorySaver()),
        thread(),
    )
    agent.invoke(QUESTION, config)
    for message in ({}, {"message": "Not that one."}):
        agent.invoke(Command(resume={"decisions": [{"type": "reject", **message}]}), config)
    assert path(provider) == "aaa"
