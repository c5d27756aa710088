"""A deployment as its users run it, through each entry point, on a provider over HTTP."""

import asyncio
import json
import re
import sqlite3
from contextlib import ExitStack, aclosing, closing
from unittest.mock import Mock

import pytest
from fastapi.testclient import TestClient
from langchain.agents import create_agent
from langchain_core.messages import convert_to_messages
from langchain_core.tracers import LangChainTracer
from pydantic import BaseModel

from langgraph_metathinker import (
    Candidate,
    ChatMetaThinker,
    MetaThinkerMiddleware,
    RequestLog,
    create_metathinker,
    feedback,
    flush,
)
from langgraph_metathinker.integrations.server.app import create_app
from tests.docs_runner import run_page
from tests.integrations.support import EGGS, PUZZLE, SKETCH, both_ways
from tests.mock_provider import Hang, MockProvider, Say, wait_until
from tests.monitoring.app import PRICES, command, right, status, wrong_on

PROMPTS = {
    "triage": "Sort each ticket for the triage desk. Reply with billing, shipping or returns and no more.",
    "routing": "You pass mail on to a team, as our routing clerk. Name the team in a single word.",
}


def asked(ticket, feature="triage"):
    return [{"role": "system", "content": PROMPTS[feature]}, {"role": "user", "content": f"Ticket {ticket}"}]


def script(small):
    def reply(request):
        ticket = int(re.findall(r"Ticket (\d+)", request.text)[-1])
        feature = next(name for name in PROMPTS if name in request.text)
        return (small if request.body["model"] == "small" else right)(ticket, feature)

    return reply


def bill(provider):
    prices = ((call, PRICES[call.body["model"]]) for call in provider.requests)
    return sum(call.input_tokens * at.input + call.output_tokens * at.output for call, at in prices) / 1e6


def ladder(provider):
    return [Candidate(provider.model(model=name), name=name, price=price) for name, price in PRICES.items()]


def chat_model(stack, provider, **arguments):
    model = ChatMetaThinker(candidates=ladder(provider), **arguments)

    def ask(messages, **metadata):
        return model.invoke(messages, {"metadata": metadata}).response_metadata["reasoning"]

    return ask, model.feedback


def middleware(stack, provider, **arguments):
    ours = MetaThinkerMiddleware(candidates=ladder(provider), **arguments)
    agent = create_agent(provider.model(model="big"), middleware=[ours])

    def ask(messages, **metadata):
        result = agent.invoke({"messages": messages}, {"metadata": metadata})
        return result["messages"][-1].response_metadata["reasoning"]

    return ask, feedback


def graph(stack, provider, **arguments):
    compiled = create_metathinker(ladder(provider), **arguments)

    def ask(messages, **metadata):
        return compiled.invoke({"messages": messages}, {"metadata": metadata})["reasoning"]

    return ask, feedback


def server(stack, provider, **arguments):
    app = create_app(create_metathinker(ladder(provider), **arguments), "testserver")
    client = stack.enter_context(TestClient(app))

    def post(route, **body):
        return client.post(f"/v1/{route}", json=body).raise_for_status().json()

    def ask(messages, **metadata):
        return post("chat/completions", model="big", messages=messages, metadata=metadata)["reasoning"]

    return ask, lambda id, score: post("feedback", id=id, score=score)


everywhere = pytest.mark.parametrize("entry", [chat_model, middleware, graph, server])


@pytest.fixture
def start(sqlite):
    """Gives the provider, and the entry point's functions to ask and to give feedback."""
    with ExitStack() as stack:

        def start(entry, replies, **arguments):
            provider = stack.enter_context(MockProvider(replies))
            return provider, *entry(stack, provider, log=sqlite, **{"audit": 1, **arguments})

        yield start


@everywhere
@pytest.mark.parametrize("has_config", [True, False], ids=["config", "no config"])
def test_a_feature_that_goes_wrong_returns_to_the_baseline(start, entry, has_config, config, sqlite):
    policy = {"config_file": config} if has_config else {"effort": "low"}
    provider, ask, score = start(entry, script(wrong_on("triage")), **policy)
    for ticket in range(31):
        triage, routing = (ask(asked(ticket, name), feature=name) for name in PROMPTS)
        flush()
        assert routing["candidate"] == "small"
        if triage["candidate"] == "big":
            break
    assert (triage["candidate"], triage["group"]) == ("big", "control")

    score(routing["id"], 1)
    found = status(sqlite)
    assert "triage went back to the baseline" in found["summary"]
    assert found["features"]["routing"]["feedback"] == {"tuned": {"conversations": 1, "score": 1}}
    assert (found["requests"], found["cost"]) == (2 * (ticket + 1), pytest.approx(bill(provider)))


@everywhere
def test_a_shadow_run_tries_the_policy_in_a_conversation_that_the_baseline_holds(
    start, entry, config, sqlite
):
    _, ask, _ = start(entry, script(wrong_on("triage", 1)), config_file=config, rollout=0)
    history = asked(0)
    for ticket in range(1, 4):
        assert ask(history, feature="triage", thread_id="1")["candidate"] == "big"
        history += [{"role": "assistant", "content": "billing"}, asked(ticket)[1]]
    assert status(sqlite)["features"]["triage"]["audited_loss"]["loss"] == 100


def test_a_conversation_keeps_its_side_as_the_rollout_grows(start, config):
    def tuned_at(rollout):
        _, ask, _ = start(chat_model, script(right), config_file=config, rollout=rollout, audit=0)
        return {
            n for n in range(30) if ask(asked(0), feature="triage", thread_id=f"c{n}")["group"] == "tuned"
        }

    few, many = tuned_at(0.2), tuned_at(0.7)
    assert few < many and 1 <= len(few) <= 12 and 15 <= len(many) <= 27


def test_a_trace_has_the_feature_and_the_group(config, sqlite):
    tracer = LangChainTracer(client=(langsmith := Mock()))
    with MockProvider(script(right)) as provider:
        model = ChatMetaThinker(candidates=ladder(provider), config_file=config, log=sqlite, audit=0)
        model.invoke(asked(0), {"metadata": {"feature": "triage"}, "callbacks": [tracer]})
    metadata = langsmith.update_run.call_args.kwargs["extra"]["metadata"]
    assert (metadata["metathinker_feature"], metadata["metathinker_group"]) == ("triage", "tuned")


def test_the_manual_s_page(config, monkeypatch):
    names = run_page("docs/monitoring.md", monkeypatch, replace={"tuned/metathinker.toml": str(config)})
    assert "Served 1 request" in names["shell"] and "Deleted 0 requests." in names["shell"]


class Label(BaseModel):
    label: str


@pytest.mark.parametrize("method", ["json_schema", "function_calling", "middleware"])
async def test_an_audit_sends_the_app_s_schema_and_compares_fields(method, config, sqlite):
    def reply(request):
        fields = {"label": "other" if "Ticket 1" in request.text else "billing"}
        fields = fields if request.body["model"] == "small" else {"label": "billing"}
        return Say("", tool_call=("Label", fields)) if "tools" in request.body else json.dumps(fields)

    with MockProvider(reply) as provider:
        given = {"candidates": ladder(provider), "config_file": config, "log": sqlite, "audit": 1}
        if method == "middleware":
            ours = MetaThinkerMiddleware(**given)
            agent = create_agent(provider.model(model="big"), middleware=[ours], response_format=Label)
            app = (lambda messages: {"messages": messages}) | agent
        else:
            app = ChatMetaThinker(**given).with_structured_output(Label, method=method)
        for ticket in range(2):
            await app.ainvoke(asked(ticket), {"metadata": {"feature": "triage"}})
            flush()
    served, audit = (call.body | {"model": ""} for call in provider.requests[:2])
    assert audit == served
    assert status(sqlite)["features"]["triage"]["audited_loss"]["loss"] == 50


async def test_an_audit_stays_out_of_the_app_s_events(config, sqlite):
    with MockProvider(script(wrong_on("triage", 1))) as provider:
        model = ChatMetaThinker(candidates=ladder(provider), config_file=config, log=sqlite, audit=1)
        chain = model | (lambda reply: flush() and reply)
        events = [each async for each in chain.astream_events(asked(0), {"metadata": {"feature": "triage"}})]
    assert [call.body["model"] for call in provider.requests] == ["small", "big", "big"]
    assert "other" in str(events) and "content='billing'" not in str(events)


@pytest.mark.parametrize("rollout", [0, 1])
@pytest.mark.parametrize(("plain", "loss"), [("15", 0), ("Ana has 24 eggs at first.\nAnswer: 16", 100)])
def test_a_styled_reply_is_graded_by_its_answer(start, sqlite, rollout, plain, loss):
    provider, ask, _ = start(graph, lambda call: plain if call.text == EGGS else SKETCH, rollout=rollout)
    ask([{"role": "user", "content": EGGS}])
    (feature,) = status(sqlite)["features"].values()
    assert feature["audited_loss"]["loss"] == loss
    assert {call.text == EGGS for call in provider.requests} == {True, False}


def test_an_answer_that_code_verified_is_no_loss_and_worth_its_cost(start, sqlite):
    _, ask, _ = start(graph, "Answer: 3 * 8")
    for _ in range(8):
        assert ask([{"role": "user", "content": PUZZLE}])["status"] == "verified"
        flush()
    (feature,) = status(sqlite)["features"].values()
    assert (feature["state"], feature["audited_loss"]["loss"]) == ("live", 0)


def test_a_log_alone_changes_nothing_where_no_policy_was_chosen(sqlite, monkeypatch):
    monkeypatch.setattr("langgraph_metathinker.monitoring.monitor.DEFAULT_AUDIT", 1)
    with MockProvider(SKETCH) as provider:
        create_metathinker(ladder(provider)[1], log=sqlite).invoke({"question": EGGS})
        ChatMetaThinker(candidates=ladder(provider), log=sqlite).invoke(asked(0))
        found = status(sqlite)
    assert len(provider.requests) == 2 and (found["saving"], found["advice"]) == (0, [])
    assert [each["state"] for each in found["features"].values()] == ["baseline"] * 2


def test_from_the_log_through_tune_and_back(tmp_path, sqlite, monkeypatch):
    """No request names its feature, and nothing waits for the audits."""
    with MockProvider(script(right)) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        small, big = "openai:gpt-4.1-nano", "openai:gpt-4.1"
        before = ChatMetaThinker(candidates=[big], log=RequestLog(tmp_path / "before.db", text=True))
        for ticket in range(30):
            before.batch([convert_to_messages(asked(ticket, name)) for name in PROMPTS])
        flags = "--model", small, "--model", big, "--max-loss", 10, "--out", tmp_path, "--json"
        result = command("tune", tmp_path / "before.db", *flags)
        assert result.exit_code == 0, result.output
        assert [each["verdict"] for each in json.loads(result.stdout)["features"]] == ["deploy"] * 2

        provider.script = lambda call: (
            "other" if "nano" in call.body["model"] and "triage" in call.text else script(right)(call)
        )
        model = ChatMetaThinker(config_file=tmp_path / "metathinker.toml", log=sqlite, audit=1)
        for ticket in range(40):
            last = [model.invoke(asked(ticket, name)).response_metadata["reasoning"] for name in PROMPTS]
        features = status(sqlite)["features"]
    assert [each["candidate"] for each in last] == [big, small]
    assert [features[each["feature"]]["state"] for each in last] == ["reverted", "live"]
    assert features[last[0]["feature"]]["audits"] <= 30


def assert_one_cancelled_request(log):
    def rows():
        flush()
        with closing(sqlite3.connect(log)) as database:
            return database.execute("SELECT outcome, has_fault, cost FROM metathinker_requests").fetchall()

    wait_until(rows)
    ((outcome, has_fault, cost),) = rows()
    assert (outcome, has_fault) == ("cancelled", False)
    assert status(log)["cost"] == pytest.approx(cost) and cost > 0


@pytest.mark.parametrize(
    "create",
    [
        ChatMetaThinker,
        lambda candidates, log: create_metathinker(candidates, log=log),
        lambda candidates, log: create_agent(
            candidates[0].model, middleware=[MetaThinkerMiddleware(candidates=candidates, log=log)]
        ),
    ],
    ids=["chat model", "graph", "middleware"],
)
async def test_a_cancelled_request_is_logged_with_its_cost(create, sqlite):
    with MockProvider(Hang()) as provider:
        app = create(candidates=ladder(provider), log=sqlite)
        call = asyncio.create_task(
            app.ainvoke(asked(1) if create is ChatMetaThinker else {"messages": asked(1)})
        )
        await asyncio.to_thread(wait_until, lambda: provider.requests)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        await asyncio.to_thread(assert_one_cancelled_request, sqlite)


@both_ways
async def test_a_stream_that_is_left_early_is_logged_with_its_cost(way, sqlite):
    with MockProvider(Say("word " * 500, delay=0.02)) as provider:
        model = ChatMetaThinker(candidates=ladder(provider), log=sqlite)
        if way == "sync":
            next(model.stream(asked(1)))
        else:
            async with aclosing(model.astream(asked(1))) as chunks:
                await anext(chunks)
        await asyncio.to_thread(assert_one_cancelled_request, sqlite)
