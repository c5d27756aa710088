"""The middleware with candidates: where it starts, when it climbs, and what the next provider is sent."""

import json
from itertools import permutations

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from langgraph_metathinker import Budget, Candidate, MetaThinkerMiddleware, Price
from langgraph_metathinker.styles import BUILT_IN
from tests.integrations.strict_providers import STRICT, strict
from tests.integrations.support import EGGS, POEM, both_ways, invoke, thread
from tests.mock_provider import Fail, Say


@tool
def look(name: str) -> str:
    """Look something up."""
    return f"Error: there is no {name}" if name.startswith("bad") else f"Found {name}."


def looks(name):
    return Say("", tool_call=("look", {"name": name}))


CUT = Say("Let me", finish="length")
PRICES = {"a": Price(input=1, output=4), "b": Price(input=10, output=40), "c": Price(input=100, output=400)}


def first(problem):
    return "a"


def agent_with(candidates, selector=first, tools=(look,), **settings):
    middleware = MetaThinkerMiddleware(candidates=candidates, selector=selector)
    own = candidates[0].model
    return create_agent(own, tools, middleware=[middleware], checkpointer=InMemorySaver(), **settings)


def ladder(provider):
    return [Candidate(provider.model(model=n, max_retries=0), name=n, price=PRICES[n]) for n in PRICES]


def path(provider):
    return "".join(request.body["model"] for request in provider.requests)


def ask(agent, question=EGGS):
    return agent.invoke({"messages": [("user", question)]}, thread())


@pytest.mark.parametrize("question", [EGGS, POEM])
def test_with_no_router_or_selector_it_keeps_the_last(provider, question):
    provider.script = [looks("x"), "Done."]
    result = ask(agent_with(ladder(provider), "auto"), question)
    assert path(provider) == "cc" and result["reasoning_style"]["candidate"] == "c"
    assert all(request.body["tools"] and "Confidence" not in request.text for request in provider.requests)


@both_ways
@pytest.mark.parametrize(
    ("script", "expected", "why"),
    [
        ([looks("x"), looks("y"), looks("z")], "aaaa", None),
        ([looks("bad1"), looks("x"), looks("bad2")], "aaaa", None),
        ([looks("bad1"), looks("bad2"), looks("x")], "aabb", "two tool errors"),
        ([Say("", tool_call=("nothing", {})), Say("", tool_call=("look", {}))], "aab", "invalid calls"),
        ([looks("x"), looks("x"), looks("y")], "aabb", "repeated a call to look"),
        ([looks("x"), looks("y"), looks("x")], "aaab", "repeated a call to look"),
        ([looks("x"), CUT, looks("y")], "aabb", "a was cut off, so b took over"),
        ([looks(f"bad{n}") for n in range(7)], "aabbcccc", "two tool errors"),
        ([CUT, CUT], "abc", "cut off"),
    ],
)
async def test_it_climbs_only_when_stuck(provider, way, script, expected, why):
    provider.script = [*script, "Done."]
    result = await invoke(way, agent_with(ladder(provider)), {"messages": [("user", EGGS)]}, thread())
    chosen = result["reasoning_style"]
    assert path(provider) == expected and result["messages"][-1].text == "Done."
    assert chosen["candidate"] == expected[-1] and len(chosen["climbs"]) == len(set(expected)) - 1
    assert not why or why in chosen["climbs"][0]
    assert "Let me" not in str(result["messages"])
    prices = [(PRICES[each.body["model"]], each) for each in provider.requests]
    dollars = sum(p.input * each.input_tokens + p.output * each.output_tokens for p, each in prices) / 1e6
    assert chosen["cost"] == pytest.approx(dollars) and chosen["turn_usage"]["calls"] == len(expected)
    assert json.loads(json.dumps(chosen)) == chosen


def test_a_call_repeated_with_a_new_result_after_other_work_is_progress(provider):
    results = iter(["3 failed", "1 failed"])

    @tool
    def run_tests() -> str:
        """Run the tests."""
        return next(results)

    run = Say("", tool_call=("run_tests", {}))
    provider.script = [run, looks("x"), run, "Done."]
    ask(agent_with(ladder(provider), tools=[look, run_tests]))
    assert path(provider) == "aaaa"


def test_arguments_that_are_not_json_do_not_end_the_turn(provider, monkeypatch):
    calls = provider.wire._tool_calls

    def broken(say):
        return json.loads(json.dumps(calls(say)).replace('"{\\"name', '"name'))

    monkeypatch.setattr(provider.wire, "_tool_calls", broken)
    provider.script = [looks("x"), looks("y"), "Done."]
    result = ask(agent_with(ladder(provider)))
    assert path(provider) == "abc" and result["messages"][-1].text == "Done."


def test_the_last_candidates_cut_off_reply_stands(provider):
    provider.script = CUT
    assert ask(agent_with(ladder(provider)))["messages"][-1].text == "Let me" and path(provider) == "abc"


def test_it_chooses_once_a_turn_and_each_turn_afresh(provider):
    asked = []
    provider.script = [looks("x"), looks("x"), "Done.", looks("x"), "Done."]
    agent = agent_with(ladder(provider), lambda problem: asked.append(problem.question) or "a")
    ask(agent)
    chosen = ask(agent, POEM)["reasoning_style"]
    assert path(provider) == "aabaa" and asked == [EGGS, POEM]
    assert chosen["climbs"] == [] and chosen["turn_usage"]["calls"] == 2


def test_a_climb_outlasts_a_pause_and_a_trimmed_history(provider):
    provider.script = [looks("x"), looks("x"), looks("y"), "Done."]
    agent = agent_with(ladder(provider))
    agent.invoke({"messages": [("user", EGGS)]}, thread(), interrupt_before=["tools"])
    for _ in range(2):
        state = agent.invoke(None, thread(), interrupt_before=["tools"])
    removed = [{"role": "remove", "id": each.id, "content": ""} for each in state["messages"][1:5]]
    agent.update_state(thread(), {"messages": removed})
    agent.invoke(None, thread())
    assert path(provider) == "aabb"


def test_a_providers_fault_is_raised(provider):
    provider.script = Fail(500, "Out of order.")
    with pytest.raises(Exception, match="Out of order"):
        ask(agent_with(ladder(provider)))


def test_a_candidate_brings_its_level_style_and_wrappers(provider):
    model = provider.model().bind(user="shop").with_retry()
    candidates = [Candidate(model, name="a", reasoning_effort="low", style="cod")]
    middleware = MetaThinkerMiddleware(candidates=candidates)
    create_agent(provider.model(model="own"), [look], middleware=[middleware]).invoke({"messages": EGGS})
    (request,) = provider.requests
    assert (request.body["reasoning_effort"], request.body["user"]) == ("low", "shop")
    assert request.body["tools"] and BUILT_IN["cod"].instructions in request.text
    with pytest.raises(ValueError, match=r"cannot run a search \(tot\)"):
        MetaThinkerMiddleware(candidates=[Candidate(model, style="tot")])


class Count(BaseModel):
    eggs: int


@pytest.mark.parametrize(
    ("strategy", "script", "expected"),
    [
        (ToolStrategy, [Say("", tool_call=("Count", {"eggs": n})) for n in ("few", "many", 15)], "aab"),
        (ProviderStrategy, [Say('{"eggs"', finish="length"), '{"eggs": 15}'], "ab"),
    ],
)
def test_the_response_format_goes_to_each_candidate(provider, strategy, script, expected):
    provider.script = script
    result = ask(agent_with(ladder(provider), response_format=strategy(Count)))
    assert result["structured_response"] == Count(eggs=15) and path(provider) == expected


def thinking(model, name):
    return Candidate(model, name=name, reasoning_effort="low")


@pytest.mark.parametrize(("lower", "higher"), list(permutations(STRICT, 2)))
def test_any_provider_can_take_over_from_any_other_and_hand_back(lower, higher):
    stuck = [looks("x"), looks("x")]
    with (
        strict(lower, [*stuck, looks("y"), "Two.", *stuck]) as (low, a),
        strict(higher, [looks("y"), "One.", "Three."]) as (high, b),
    ):
        agent = agent_with([thinking(a, "a"), thinking(b, "b")])
        replies = [ask(agent, question)["messages"][-1].text for question in (EGGS, POEM, EGGS)]
    assert replies == ["One.", "Two.", "Three."] and (len(low.requests), len(high.requests)) == (6, 3)
    assert json.dumps(high.requests[0].body).count("Found x.") == 2


def test_claude_keeps_its_thinking_through_turns_and_levels():
    with strict("anthropic", [looks("x"), looks("x"), "One.", looks("y"), "Two."]) as (server, model):
        agent = agent_with([thinking(model, "a"), Candidate(model, name="b", reasoning_effort="high")])
        ask(agent, EGGS)
        ask(agent, EGGS)
    budgets = [request.body["thinking"]["budget_tokens"] for request in server.requests]
    assert budgets[0] == budgets[1] == budgets[3] < budgets[2]
    assert json.dumps(server.requests[-1].body).count('"signature"') == 4


@pytest.mark.parametrize(
    "lower",
    [{"reasoning_effort": "none"}, {"reasoning_effort": "low", "model": "claude-sonnet-4-5"}],
    ids=["did not think", "another model"],
)
def test_claude_does_not_start_to_think_in_the_middle_of_a_loop(lower):
    with strict("anthropic", [looks("x"), looks("x"), looks("y"), "One.", "Two."]) as (server, model):
        cheap = model.model_copy(update={"model": lower.get("model", model.model)})
        candidates = [Candidate(cheap, name="a", reasoning_effort=lower["reasoning_effort"])]
        agent = agent_with([*candidates, thinking(model, "b")], lambda p: "a" if p.question == EGGS else "b")
        ask(agent, EGGS)
        ask(agent, POEM)
    kinds = [request.body["thinking"]["type"] for request in server.requests[2:]]
    assert kinds == ["disabled", "disabled", "enabled"]


@pytest.mark.parametrize("name", STRICT)
def test_call_ids_that_are_long_or_repeated_are_replaced(name):
    history = [HumanMessage(EGGS)]
    for call_id in ("call_0", "call_0", "x" * 64):
        call = {"name": "look", "args": {"name": str(len(history))}, "id": call_id}
        history += [AIMessage("", tool_calls=[call]), ToolMessage("Found.", tool_call_id=call_id)]
    with strict(name, "Done.") as (_, model):
        result = agent_with([thinking(model, "a")]).invoke({"messages": history}, thread())
    assert result["messages"][-1].text == "Done." and result["messages"][3].tool_calls[0]["id"] == "call_0"


@pytest.mark.parametrize("limit", [{"max_calls": 3}, {"max_tokens": 3000}, {"max_cost": 0.006}])
def test_a_budget_holds_for_the_agents_whole_turn(provider, limit):
    provider.script = lambda request: Say("", 300, tool_call=("look", {"name": str(len(request.messages))}))
    middleware = MetaThinkerMiddleware(candidates=ladder(provider)[:1], budget=Budget(**limit))
    agent = create_agent(provider.model(), [look], middleware=[middleware], checkpointer=InMemorySaver())
    for _ in range(2):
        result = agent.invoke({"messages": [("user", EGGS)]}, {**thread(), "recursion_limit": 60})
        reply, usage = result["messages"][-1], result["reasoning_style"]["turn_usage"]
        ((name, most),) = limit.items()
        tokens = usage["input_tokens"] + usage["output_tokens"]
        assert (
            0 < {"max_calls": usage["calls"], "max_tokens": tokens, "max_cost": usage["cost"]}[name] <= most
        )
        assert reply.response_metadata["reasoning"]["stopped"] == name and not reply.tool_calls
