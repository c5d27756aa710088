"""One table of behaviours, through the chat model, the middleware, the graph and the server."""

import json
import logging
from contextlib import ExitStack
from dataclasses import dataclass

import openai
import pytest
from fastapi import FastAPI
from langchain.agents import create_agent

from langgraph_metathinker import (
    Budget,
    Candidate,
    ChatMetaThinker,
    MetaThinkerMiddleware,
    Price,
    Verdict,
    create_metathinker,
)
from langgraph_metathinker.integrations.openai import add_openai_routes
from tests.integrations.support import EGGS, PUZZLE, serving
from tests.mock_provider import Fail, Hang, MockProvider, Say

PRICES = {"small": Price(input=1, output=4), "large": Price(input=10, output=40)}
LOOK = {
    "type": "function",
    "function": {
        "name": "look",
        "description": "Look something up.",
        "parameters": {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]},
    },
}


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def tool_round(id, result, name="eggs"):
    call = {"id": id, "type": "function", "function": {"name": "look", "arguments": f'{{"name": "{name}"}}'}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": result, "tool_call_id": id},
    ]


def looks(name):
    return Say("", tool_call=("look", {"name": name}))


TICKET = [system("Label the ticket, label only."), user("I paid $12 for 3 seats and not $9. What do I owe?")]


@dataclass
class Got:
    text: str
    calls: list
    finish: str
    reasoning: dict

    @classmethod
    def of(cls, message, reasoning):
        calls = [call["args"] for call in message.tool_calls]
        return cls(message.text, calls, message.response_metadata["finish_reason"], reasoning)


def chat_model(stack, provider, candidates, arguments):
    model = ChatMetaThinker(candidates=candidates, **arguments)

    def ask(messages, tools=(), **settings):
        reply = (model.bind_tools(tools) if tools else model).invoke(messages, **settings)
        return Got.of(reply, reply.response_metadata["reasoning"])

    return ask


def middleware(stack, provider, candidates, arguments):
    ours = MetaThinkerMiddleware(candidates=candidates, **arguments)

    def ask(messages, tools=(), **settings):
        agent = create_agent(provider.model(model="own", **settings), tools, middleware=[ours])
        reply = agent.invoke({"messages": messages})["messages"][-1]
        return Got.of(reply, reply.response_metadata["reasoning"])

    return ask


def graph(stack, provider, candidates, arguments):
    compiled = create_metathinker(candidates, **arguments)

    def ask(messages):
        result = compiled.invoke({"messages": messages})
        return Got.of(result["messages"][-1], result["reasoning"])

    return ask


def server(stack, provider, candidates, arguments):
    app = FastAPI()
    add_openai_routes(app, create_metathinker(candidates, **arguments), path="")
    url = stack.enter_context(serving(app))
    client = stack.enter_context(openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0))

    def ask(messages, **settings):
        reply = client.chat.completions.create(model="large", messages=messages, **settings)
        choice = reply.choices[0]
        calls = [json.loads(call.function.arguments) for call in choice.message.tool_calls or ()]
        return Got(choice.message.content or "", calls, choice.finish_reason, reply.reasoning)

    return ask


everywhere = pytest.mark.parametrize("entry", [chat_model, middleware, graph, server])
# The graph's input is only messages.
with_call_settings = pytest.mark.parametrize("entry", [chat_model, middleware, server])


@pytest.fixture
def start(entry):
    """Gives a function that asks through the entry point, and the requests that the provider has had."""
    with ExitStack() as stack:

        def start(small="small's", large="large's", timeout=None, **arguments):
            replies = {"small": small, "large": large}

            def script(request):
                reply = replies[request.body["model"]]
                return reply.pop(0) if isinstance(reply, list) else reply

            provider = stack.enter_context(MockProvider(script))
            candidates = [
                Candidate(provider.model(model=name), price=price, timeout=timeout)
                for name, price in PRICES.items()
            ]
            return entry(stack, provider, candidates, arguments), provider.requests

        yield start


def asked(requests):
    return [request.body["model"] for request in requests]


def only_billing(problem, answer):
    return Verdict(answer == "billing", "that is no label")


@everywhere
@pytest.mark.parametrize(
    ("messages", "reply"),
    [
        (TICKET, "billing"),
        ([system("Only discuss our orders."), user(PUZZLE)], "I can only help with orders."),
        ([user(EGGS), *tool_round("call_1", "15 eggs")], "There are 15."),
        ([system("Be brief."), {**user("Hello"), "name": "ana"}], "<think>Hm.</think> Hi.\nConfidence: 9"),
        ([system("Write."), user("A long story.")], "word " * 6000),
    ],
    ids=["label", "refusal", "tool result", "name", "long"],
)
def test_the_baseline_gets_the_request_as_written_and_its_reply_comes_back(start, messages, reply):
    ask, requests = start(large=reply)
    got = ask(messages)
    (request,) = requests
    assert request.body == {"model": "large", "messages": messages, "stream": False}
    assert (got.text, got.finish) == (reply, "stop")
    assert (got.reasoning["style"], got.reasoning["candidate"]) == ("none", "large")
    dollars = (request.input_tokens * 10 + request.output_tokens * 40) / 1e6
    assert got.reasoning["usage"]["cost"] == pytest.approx(dollars)


@with_call_settings
def test_tools_and_sampling_settings_are_kept(start):
    ask, requests = start(large=looks("eggs"))
    got = ask(TICKET, tools=[LOOK], temperature=0.2, seed=7, max_tokens=99)
    body = requests[0].body
    assert (body["tools"], body["temperature"], body["seed"], requests[0].cap) == ([LOOK], 0.2, 7, 99)
    assert (got.calls, got.finish) == ([{"name": "eggs"}], "tool_calls")


@everywhere
def test_a_reply_that_is_cut_off_is_returned(start):
    ask, requests = start(large=Say("Once upon a", finish="length"))
    got = ask(TICKET)
    assert (got.text, got.finish, len(requests)) == ("Once upon a", "length", 1)


@everywhere
def test_low_effort_takes_the_first_candidate(start):
    ask, _ = start(effort="low")
    assert ask(TICKET).text == "small's"


@everywhere
def test_a_selector_function_names_the_candidate_and_adds_no_style(start):
    ask, requests = start(selector=lambda problem: "small")
    assert ask(TICKET).text == "small's"
    assert requests[0].body["messages"] == TICKET


@everywhere
def test_a_style_applies_when_it_is_asked_for(start):
    ask, requests = start(large="Answer: 15", small="Answer: 15", selector=lambda problem: "cot")
    got = ask([system("Be kind."), user(EGGS)])
    assert (got.reasoning["style"], got.reasoning["answer"]) == ("cot", "15")
    assert requests[0].text.startswith("Be kind.") and "step" in requests[0].text


@everywhere
@pytest.mark.parametrize(("small", "expected"), [("billing", ["small"]), ("Sorry!", ["small", "large"])])
def test_a_checker_lets_the_cheap_candidate_try(start, small, expected):
    ask, requests = start(small=small, large="billing", checkers=[only_billing])
    got = ask(TICKET)
    assert (got.text, got.reasoning["status"], asked(requests)) == ("billing", "verified", expected)
    assert all(request.body["messages"] == TICKET for request in requests)


@everywhere
def test_json_is_voted_on_by_its_values(start):
    replies = ['{"a": 1, "b": 2}', '{"a": 1, "b": 3}', '{"b":2,"a":1}']
    ask, requests = start(large=replies.copy(), effort="high")
    got = ask(TICKET)
    assert (json.loads(got.text), got.reasoning["status"], len(requests)) == ({"a": 1, "b": 2}, "agreed", 3)


@with_call_settings
def test_tool_calls_are_voted_on(start):
    ask, _ = start(large=[looks("eggs"), looks("ham"), looks("eggs")], effort="high")
    got = ask(TICKET, tools=[LOOK])
    assert (got.calls, got.reasoning["status"]) == ([{"name": "eggs"}], "agreed")


@everywhere
def test_a_budget_that_the_user_gives_holds(start):
    ask, requests = start(large="word " * 900, budget=Budget(max_tokens=400))
    got = ask(TICKET)
    assert requests[0].cap < 400 and got.finish == "length" and got.text.startswith("word")


@everywhere
@pytest.mark.parametrize(
    ("results", "expected"),
    [
        (["Error: no such order", "Error: no such order"], "large"),
        (["running", "running"], "large"),
        (["10% done", "60% done", "90% done"], "small"),
        (["User rejected the tool call for `look`"] * 2, "small"),
    ],
    ids=["errors", "a repeated call", "polling", "rejections"],
)
def test_a_tool_loop_climbs_only_when_it_is_stuck(start, results, expected):
    ask, requests = start(selector=lambda problem: "small")
    rounds = [each for index, result in enumerate(results) for each in tool_round(f"call_{index}", result)]
    ask([*TICKET, *rounds])
    assert asked(requests) == [expected]


@everywhere
@pytest.mark.parametrize("fault", [Fail(500), Fail(404, code="model_not_found")], ids=["500", "retired"])
def test_a_dead_candidate_is_passed_at_once_and_then_left_alone(start, fault, caplog):
    ask, requests = start(small=fault, selector=lambda problem: "small")
    with caplog.at_level(logging.WARNING, "langgraph_metathinker"):
        assert [ask(TICKET).text for _ in range(4)] == ["large's"] * 4
    assert asked(requests) == ["small", "large", "small", "large", "large", "large"]
    assert "small is down" in caplog.text


@everywhere
@pytest.mark.parametrize("fault", [Fail(429, headers={"Retry-After": "20"}), Hang()], ids=["429", "hang"])
def test_a_candidate_that_says_to_wait_or_hangs_is_not_waited_for(start, fault):
    ask, requests = start(small=fault, timeout=3, selector=lambda problem: "small")
    assert [ask(TICKET).text for _ in range(2)] == ["large's"] * 2
    assert asked(requests) == ["small", "large", "large"]


@everywhere
def test_a_candidate_is_probed_after_its_pause(start, monkeypatch, caplog):
    now = [0]
    monkeypatch.setattr("langgraph_metathinker.selection.outages.monotonic", lambda: now[0])
    ask, _ = start(small=[Fail(503), Fail(503), "back", "back"], selector=lambda problem: "small")
    assert [ask(TICKET).text for _ in range(3)] == ["large's"] * 3
    now[0] = 11
    assert [ask(TICKET).text for _ in range(2)] == ["back"] * 2
    assert "small is answering again" in caplog.text


@everywhere
def test_a_turn_that_steps_down_says_so(start):
    ask, _ = start(large=Fail(503))
    got = ask(TICKET)
    assert got.text == "small's"
    assert got.reasoning["error"] == "The turn stepped down to small, because large failed."


@everywhere
def test_a_request_that_the_baseline_refuses_is_the_apps_error(start):
    ask, requests = start(large=Fail(400, "Too long.", code="context_length_exceeded"))
    with pytest.raises(openai.BadRequestError) as raised:
        ask(TICKET)
    assert (raised.value.code, asked(requests)) == ("context_length_exceeded", ["large"])


@everywhere
def test_no_reply_from_any_candidate_is_an_error(start):
    ask, _ = start(small=Fail(401), large=Fail(401))
    with pytest.raises(openai.APIStatusError):
        ask(TICKET)


@everywhere
def test_a_candidate_that_is_left_alone_is_asked_before_the_turn_fails(start):
    ask, requests = start(
        small=["small's", Fail(503)], large=[Fail(429, headers={"Retry-After": "20"}), "back"]
    )
    assert [ask(TICKET).text for _ in range(2)] == ["small's", "back"]
    assert asked(requests) == ["large", "small", "small", "large"]


@everywhere
def test_an_apps_request_in_a_style_fails_over_at_low_effort(start):
    ask, _ = start(small=Fail(404, code="model_not_found"), effort="low", styles=["cot"])
    assert ask(TICKET).text == "large's"


@everywhere
@pytest.mark.parametrize("messages", [TICKET, [user(EGGS)]], ids=["app", "bare"])
def test_with_only_none_on_offer_nothing_is_added(start, messages):
    ask, requests = start(styles=["none"])
    assert ask(messages).reasoning["style"] == "none"
    assert [request.body for request in requests] == [
        {"model": "large", "messages": messages, "stream": False}
    ]
