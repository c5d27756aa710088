"""`messages` mode carries the reply once and nothing else. `custom` mode carries progress."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import TypeAdapter

from langgraph_metathinker import Verdict, create_metathinker
from langgraph_metathinker.results import Progress
from tests.integrations.support import EGGS, POEM, PUZZLE, SKETCH, both_ways, stream, thread
from tests.mock_provider import Say

# A question, its options, and whether one call is sure to be the reply.
CASES = {
    "low": (EGGS, {"effort": "low"}, True),
    "named": (EGGS, {"style": "cot"}, True),
    "open": (POEM, {"kind": "open"}, True),
    "medium": (EGGS, {}, False),
    "high": (EGGS, {"effort": "high"}, False),
    "thoughts": (EGGS, {"style": "tot"}, False),
    "puzzle": (PUZZLE, {"effort": "low"}, False),
}


class Parent(MessagesState):
    options: dict
    reasoning: dict


async def streamed(way, graph, request, subgraphs=False):
    """The messages, the progress events and the final state."""
    events = await stream(
        way, graph, request, thread(), stream_mode=["messages", "custom"], subgraphs=subgraphs
    )
    messages = [event[-1][0] for event in events if event[-2] == "messages"]
    return (
        messages,
        [event[-1] for event in events if event[-2] == "custom"],
        graph.get_state(thread()).values,
    )


def metathinker(provider, **settings):
    return create_metathinker(provider.model(), checkpointer=InMemorySaver(), **settings)


@both_ways
@pytest.mark.parametrize("subgraphs", [False, True])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("case", CASES)
async def test_the_reply_is_streamed_exactly_once(provider, case, nested, subgraphs, way):
    question, options, is_sure = CASES[case]
    graph = create_metathinker(provider.model(), selector="prompted")
    if nested:
        graph = StateGraph(Parent).add_node("think", graph).add_edge(START, "think").compile()
    graph.checkpointer = InMemorySaver()
    request = {"messages": [("user", question)], "options": options}
    messages, progress, state = await streamed(way, graph, request, subgraphs)

    reply = state["messages"][-1]
    assert "".join(message.text for message in messages) == reply.text != ""
    assert {message.id for message in messages} == {reply.id}
    # LangGraph shows what happens inside a parent's node only when it is asked to.
    visible = subgraphs or not nested
    assert (len(messages) > 1) == (is_sure and visible)
    assert sum(event["type"] == "style_chosen" for event in progress) == visible * (
        2 if case == "high" else 1
    )
    usage = state["reasoning"]["usage"]
    assert not usage["estimated"] and usage["calls"] == len(provider.requests)
    assert usage["input_tokens"] == sum(request.input_tokens for request in provider.requests)
    assert usage["output_tokens"] == sum(request.output_tokens for request in provider.requests)


@pytest.mark.parametrize("subgraphs", [False, True])
async def test_neither_the_question_nor_an_earlier_turn_is_echoed(provider, subgraphs):
    graph = metathinker(provider)
    for _ in range(2):
        messages, _, _ = await streamed("sync", graph, {"question": EGGS}, subgraphs)
        assert [message.text for message in messages] == [SKETCH]


async def test_a_reply_that_a_checker_may_refute_is_held_back(provider):
    graph = metathinker(provider, effort="low", checkers=[lambda problem, answer: Verdict(False, "no")])
    messages, progress, _ = await streamed("sync", graph, {"question": EGGS})
    assert len(messages) == 1 and "15" not in messages[0].text
    assert (progress[-1]["outcome"], progress[-1]["reason"]) == ("refuted", "no")


async def test_a_streamed_call_with_no_answer_is_the_reply(provider):
    provider.script = Say("First I count the", finish="length")
    tokens, _, state = await streamed("sync", metathinker(provider, effort="low"), {"question": EGGS})
    assert "".join(token.text for token in tokens) == state["messages"][-1].text == "First I count the"
    assert state["reasoning"]["status"] == "no_answer"


async def test_the_call_for_a_structured_response_is_not_streamed(provider):
    provider.script = [SKETCH, '{"eggs": 15}']
    schema = {"title": "Count", "type": "object", "properties": {"eggs": {"type": "integer"}}}
    graph = metathinker(provider, effort="low", response_format=schema)
    messages, _, state = await streamed("sync", graph, {"question": EGGS})
    assert "".join(message.text for message in messages) == SKETCH
    assert state["structured_response"] == {"eggs": 15}


@both_ways
async def test_progress_events_are_typed_and_in_order(provider, way):
    _, progress, _ = await streamed(way, metathinker(provider), {"question": PUZZLE})
    assert TypeAdapter(list[Progress]).validate_python(progress, strict=True) == progress
    assert [event["type"] for event in progress] == ["style_chosen", "search_stepped", "attempt_checked"]
