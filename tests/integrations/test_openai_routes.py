"""The OpenAI routes behind a real server, used through OpenAI's own SDK."""

import json
import socket
from contextlib import contextmanager

import httpx
import openai
import pytest
from fastapi import FastAPI
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from langgraph_metathinker import Budget, Candidate, Price, create_metathinker
from langgraph_metathinker.integrations.openai import add_openai_routes, routes
from langgraph_metathinker.integrations.server.guard import MAX_BODY_BYTES
from tests.fakes import scripted
from tests.integrations.strict_providers import strict
from tests.integrations.support import EGGS, PNG, POEM, PUZZLE, SKETCH, serving
from tests.mock_provider import KEY, Fail, Hang, MockProvider, Say, wait_until

SURE = f"{SKETCH}\nConfidence: 99"
SHOP = "You work in a shop."
ARGUMENTS = {"type": "object", "properties": {"name": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "look", "description": "Look.", "parameters": ARGUMENTS}}]

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@contextmanager
def client_of(graph, key="unused"):
    app = FastAPI()
    add_openai_routes(app, graph, path="/think")
    with serving(app) as url, openai.OpenAI(base_url=f"{url}/think/v1", api_key=key, max_retries=0) as client:
        yield client


def ladder(provider, **settings):
    models = {name: provider.model(model=name, max_retries=0) for name in ("small", "org/big")}
    price = Price(input=1, output=4)
    return create_metathinker(
        [Candidate(models[name], name=name, price=price) for name in models], **settings
    )


@pytest.fixture(scope="module")
def server():
    with MockProvider(SURE) as provider, pytest.MonkeyPatch.context() as patch:
        patch.delenv("METATHINKER_API_KEY", raising=False)
        with client_of(ladder(provider, system_prompt=SHOP)) as client:
            yield provider, client


@pytest.fixture
def provider(server):
    server[0].script = SURE
    server[0].requests.clear()
    return server[0]


@pytest.fixture
def client(server, provider):
    return server[1]


def user(text):
    return {"role": "user", "content": text}


def complete(client, messages=EGGS, stream=False, **request):
    """A completion. A stream is put together by the SDK."""
    messages = [user(messages)] if isinstance(messages, str) else messages
    request = {"model": "metathinker", "messages": messages} | request
    if not stream:
        return client.chat.completions.create(**request)
    with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as events:
        for _ in events:
            pass
        return events.current_completion_snapshot


def models_called(provider):
    return [request.body["model"] for request in provider.requests]


def looks(name):
    return Say("", tool_call=("look", {"name": name}))


def test_the_models_are_the_graph_and_its_candidates(client):
    assert [model.id for model in client.models.list()] == ["metathinker", "small", "org/big"]
    assert client.models.retrieve("org/big").id == "org/big"
    with pytest.raises(openai.NotFoundError, match="metathinker, small") as refusal:
        complete(client, model="gpt-4")
    assert refusal.value.code == "model_not_found"


@streamed_or_not
def test_a_reply_has_the_whole_turns_usage(client, provider, stream):
    provider.script = ["Answer: 14\nConfidence: 20", Say(SKETCH, hidden_tokens=7)]
    completion = complete(client, stream=stream)
    (choice,), usage = completion.choices, completion.usage
    assert (choice.message.content, choice.finish_reason, completion.model) == (SKETCH, "stop", "metathinker")
    assert models_called(provider) == ["small", "org/big"]
    assert usage.prompt_tokens == sum(request.input_tokens for request in provider.requests)
    assert usage.completion_tokens == sum(request.output_tokens for request in provider.requests)
    assert usage.completion_tokens_details.reasoning_tokens == 7


def test_reasoning_is_an_extra_field(client):
    reasoning = complete(client).reasoning
    assert (reasoning["answer"], reasoning["candidate"]) == ("15", "small") and reasoning["usage"]["cost"] > 0


@pytest.mark.parametrize("include_usage", [False, True])
def test_a_stream_comes_token_by_token_in_openais_order(client, provider, include_usage):
    provider.script = "The sea is wide."
    request = {"messages": [user(POEM)], "stream": True, "stream_options": {"include_usage": include_usage}}
    chunks = list(client.chat.completions.create(model="metathinker", **request))
    if include_usage:
        last = chunks.pop()
        assert last.choices == [] and last.usage.completion_tokens == 4
    assert chunks[0].choices[0].delta.role == "assistant" and len({chunk.id for chunk in chunks}) == 1
    pieces = [chunk.choices[0].delta.content for chunk in chunks[1:-1]]
    assert "".join(pieces) == "The sea is wide." and len(pieces) >= 4
    assert chunks[-1].choices[0].finish_reason == "stop" and chunks[-1].reasoning["kind"] == "open"
    assert not any(chunk.usage for chunk in chunks)


@pytest.mark.parametrize("tools", [[], TOOLS], ids=["graph", "tools"])
def test_system_and_developer_messages_history_and_images_reach_the_model(client, provider, tools):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
    messages = [
        {"role": "system", "content": "Be kind."},
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        user("My name is Zoe."),
        {"role": "assistant", "content": "Hello, Zoe.", "refusal": None, "annotations": []},
        user([{"type": "text", "text": EGGS}, image]),
    ]
    complete(client, messages, tools=tools)
    sent = provider.requests[0]
    assert all(text in sent.text for text in (SHOP, "Be kind.", "Be brief.", "Hello, Zoe."))
    assert image in sent.body["messages"][-1]["content"]


@pytest.mark.parametrize(("level", "calls"), [("none", 1), ("minimal", 1), ("medium", 1), ("xhigh", 2)])
def test_reasoning_effort_sets_the_nearest_effort(client, provider, level, calls):
    complete(client, reasoning_effort=level)
    assert len(provider.requests) == calls
    assert ("Confidence" in provider.requests[0].text) == (level == "medium")


@pytest.mark.parametrize("tools", [[], TOOLS], ids=["graph", "tools"])
def test_a_candidates_name_runs_that_one_with_the_sampling_settings(client, provider, tools):
    sampling = {"temperature": 0.2, "top_p": 0.9, "seed": 7, "presence_penalty": 1.0}
    complete(client, model="small", tools=tools, stop="END", user="zoe", n=1, logprobs=False, **sampling)
    (request,) = provider.requests
    assert request.body.items() >= (sampling | {"model": "small", "stop": ["END"]}).items()


@streamed_or_not
@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
@pytest.mark.parametrize("asked", [{"messages": EGGS}, {"messages": POEM}, {"tools": TOOLS}], ids=str)
def test_the_cap_is_for_the_reply(provider, stream, name, asked):
    provider.script = "one two three four five"
    with client_of(ladder(provider)) as client:  # the shared graph's models may have been seen to think
        (choice,) = complete(client, stream=stream, **asked, **{name: 3}).choices
    assert (choice.message.content, choice.finish_reason) == ("one two three", "length")


class Count(BaseModel):
    eggs: int


def test_a_response_format_is_parsed_by_the_sdk(client, provider):
    provider.script = Say("", tool_call=("Count", {"reply": SURE, "result": {"eggs": 15}}))
    reply = client.chat.completions.parse(model="metathinker", messages=[user(EGGS)], response_format=Count)
    assert reply.choices[0].message.parsed == Count(eggs=15)


@streamed_or_not
@pytest.mark.parametrize("question", [EGGS, POEM])
def test_json_mode_gives_only_json(client, provider, stream, question):
    provider.script = [SURE, '{"eggs": 15}']
    completion = complete(client, question, stream, response_format={"type": "json_object"})
    assert json.loads(completion.choices[0].message.content) == {"eggs": 15}


def test_a_reply_that_never_fits_the_format_is_an_error(client):
    with pytest.raises(openai.InternalServerError, match="response_format"):
        complete(client, response_format={"type": "json_object"})


@streamed_or_not
@pytest.mark.parametrize("tools", [[], TOOLS], ids=["graph", "tools"])
def test_a_refusal_is_one(client, provider, stream, tools):
    provider.script = Say("I cannot help.", refusal=True)
    message = complete(client, POEM, stream, tools=tools).choices[0].message
    assert message.refusal and not message.content


URL_IMAGE = {"type": "image_url", "image_url": {"url": "http://127.0.0.1:1/a.png"}}
BAD_REQUESTS = [
    ({"n": 2}, "n"),
    ({"logprobs": True}, "logprobs"),
    ({"logit_bias": {"1": 5}}, "logit_bias"),
    ({"modalities": ["text", "audio"]}, "modalities"),
    ({"functions": [{"name": "a"}]}, "functions"),
    ({"web_search_options": {}}, "web_search_options"),
    ({"store": True}, "store"),
    ({"colour": "red"}, "colour"),
    ({"max_tokens": 0}, "max_tokens"),
    ({"temperature": 3}, "temperature"),
    ({"reasoning_effort": "extreme"}, "reasoning_effort"),
    ({"response_format": {"type": "yaml"}}, "response_format"),
    (
        {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": 7}}}},
        "response_format",
    ),
    ({"tools": [{"type": "custom", "custom": {"name": "a"}}]}, "tools"),
    ({"tool_choice": "required"}, "tool_choice"),
    ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "other"}}}, "tool_choice"),
    ({"model": None}, "model"),
    ({"messages": []}, "messages"),
    ({"messages": [user(" ")]}, "messages"),
    ({"messages": [user(None)]}, "messages"),
    ({"messages": [user("x" * 400_001)]}, "messages"),
    ({"messages": [user("Hi.")] * 10_001}, "messages"),
    ({"messages": [user([URL_IMAGE])]}, "messages"),
    ({"messages": [user([URL_IMAGE])], "tools": TOOLS}, "messages"),
    ({"messages": [{"role": "system", "content": "Hi."}]}, "messages"),
    ({"messages": [user("Hi."), {"role": "assistant", "content": "Hello"}]}, "messages"),
    ({"messages": [user("Hi."), {"role": "tool", "content": "4"}]}, "messages"),
]


@pytest.mark.parametrize(("change", "name"), BAD_REQUESTS, ids=[name for _, name in BAD_REQUESTS])
def test_what_cannot_be_honoured_is_a_400_that_names_it(client, provider, change, name):
    with pytest.raises(openai.BadRequestError) as refusal:
        complete(client, extra_body=change)
    error = refusal.value
    assert (error.param, error.type) == (name, "invalid_request_error")
    assert f"'{name}" in error.body["message"] and len(error.body["message"]) < 300 and not provider.requests


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"{", 400), (b"[]", 400), (b" " * (MAX_BODY_BYTES + 1), 413)],
    ids=["cut", "list", "large"],
)
def test_a_bad_body_gets_an_error_in_openais_shape(client, body, status):
    headers = {"Content-Type": "application/json"}
    response = httpx.post(f"{client.base_url}chat/completions", content=body, headers=headers, timeout=60)
    assert response.status_code == status
    assert set(response.json()["error"]) == {"message", "type", "param", "code"}


@streamed_or_not
@pytest.mark.parametrize("tools", [[], TOOLS], ids=["graph", "tools"])
@pytest.mark.parametrize(("theirs", "ours"), [(400, 400), (401, 502), (429, 429), (500, 502)])
def test_a_providers_fault_has_its_status_and_cause(
    client, provider, monkeypatch, stream, tools, theirs, ours
):
    monkeypatch.setattr(routes, "KEEP_ALIVE_SECONDS", 60)
    provider.script = Fail(theirs, f"Trouble with {KEY}")
    with pytest.raises(openai.APIStatusError, match="Trouble with") as fault:
        complete(client, stream=stream, tools=tools)
    assert fault.value.status_code == ours and KEY not in fault.value.response.text


def test_a_fault_in_the_middle_of_a_stream_is_raised_by_the_sdk(client, provider):
    provider.script = Say("The sea is wide.", cut_after=3)
    with pytest.raises(openai.APIError, match="provider failed"):
        complete(client, POEM, stream=True, model="small")


def test_a_slow_search_keeps_the_stream_alive(client, provider, monkeypatch):
    monkeypatch.setattr(routes, "KEEP_ALIVE_SECONDS", 0.05)
    provider.script = Hang()
    body = {"model": "metathinker", "messages": [user(PUZZLE)], "stream": True}
    with httpx.stream("POST", f"{client.base_url}chat/completions", json=body, timeout=60) as response:
        assert ": keep-alive" in response.iter_lines()
        wait_until(lambda: provider.requests)


@pytest.mark.parametrize("stream", [False, 0.01, 60], ids=["whole", "begun", "not begun"])
@pytest.mark.parametrize("tools", [[], TOOLS], ids=["graph", "tools"])
def test_a_client_that_leaves_stops_the_spending(client, provider, monkeypatch, stream, tools):
    monkeypatch.setattr(routes, "KEEP_ALIVE_SECONDS", stream)
    provider.script = Hang()
    body = json.dumps(
        {"model": "metathinker", "messages": [user(EGGS)], "stream": bool(stream), "tools": tools}
    )
    head = "POST /think/v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        wait_until(lambda: provider.requests)
        assert stream != 0.01 or b"200 OK" in connection.recv(100)
    wait_until(lambda: provider.requests[0].abandoned)
    assert len(provider.requests) == 1


def test_the_key_is_the_sdks_key(monkeypatch):
    monkeypatch.setenv("METATHINKER_API_KEY", "sesame")
    with client_of(create_metathinker(scripted(reason=SKETCH)), "sesame") as client:
        assert complete(client).choices[0].message.content == SKETCH
        stranger = client.with_options(api_key="wrong")
        for request in (stranger.models.list, lambda: complete(stranger)):
            with pytest.raises(openai.AuthenticationError, match="server's key"):
                request()


def test_the_budget_holds(provider):
    with client_of(ladder(provider, budget=Budget(max_tokens=1000))) as client:
        long = f"{EGGS} " * 100
        assert complete(client, long).choices[0].finish_reason == "length"
        with pytest.raises(openai.BadRequestError, match="max_tokens limit"):
            complete(client, long, tools=TOOLS)
        assert not provider.requests
        complete(client, tools=TOOLS, max_tokens=5000)
        assert provider.requests[0].cap < 1000


@streamed_or_not
@pytest.mark.parametrize("arguments", [{"name": "été"}, {}], ids=["arguments", "none"])
@pytest.mark.parametrize("name", ["openai", "anthropic", "google"])
def test_tool_calls_come_back_and_the_loop_goes_on_without_signatures(name, stream, arguments):
    with (
        strict(name, [Say("", tool_call=("look", arguments)), "Done."]) as (server, model),
        client_of(create_metathinker([Candidate(model, reasoning_effort="low")])) as client,
    ):
        (choice,) = complete(client, stream=stream, tools=TOOLS).choices
        (call,) = choice.message.tool_calls
        assert choice.finish_reason == "tool_calls" and not choice.message.content
        assert (call.function.name, json.loads(call.function.arguments)) == ("look", arguments)
        result = {"role": "tool", "tool_call_id": call.id, "content": "Found."}
        messages = [user(EGGS), choice.message.to_dict(), result, {"role": "system", "content": "Be brief."}]
        assert complete(client, messages, stream, tools=TOOLS).choices[0].message.content == "Done."
    assert len(server.requests) == 2 and "Answer:" not in server.requests[0].text


def test_tools_and_their_settings_are_passed_on_unchanged(client, provider):
    provider.script = looks("x")
    schema = {"type": "json_schema", "json_schema": {"name": "Count", "schema": Count.model_json_schema()}}
    choice = {"type": "function", "function": {"name": "look"}}
    sent = {"tools": TOOLS, "tool_choice": choice, "parallel_tool_calls": False, "response_format": schema}
    assert complete(client, **sent).choices[0].message.tool_calls[0].id.startswith("call-")
    assert {key: provider.requests[0].body[key] for key in sent} == sent


@pytest.mark.parametrize(("choice", "sent"), [("required", "any"), ("none", "none")])
def test_claude_gets_the_tool_choice_in_its_own_terms(choice, sent):
    with (
        strict("anthropic", "Done.") as (server, model),
        client_of(create_metathinker([Candidate(model, reasoning_effort="low")])) as client,
    ):
        complete(client, tools=TOOLS, tool_choice=choice)
    assert server.requests[0].body["tool_choice"] == {"type": sent}


def test_a_model_without_tools_is_a_400():
    with (
        client_of(create_metathinker(scripted())) as client,
        pytest.raises(openai.BadRequestError) as refusal,
    ):
        complete(client, tools=TOOLS)
    assert refusal.value.param == "tools"


def test_with_tools_and_no_evidence_the_last_candidate_runs_unless_effort_is_low(client, provider):
    complete(client, tools=TOOLS)
    complete(client, tools=TOOLS, reasoning_effort="low")
    assert models_called(provider) == ["org/big", "small"]


@streamed_or_not
def test_an_agent_climbs_when_it_is_stuck_by_its_messages_alone(provider, stream):
    @tool
    def look(name: str) -> str:
        """Look something up."""
        return json.dumps({"error": "No such thing."}) if name.startswith("bad") else "Found."

    provider.script = [looks("x"), looks("bad1"), looks("bad2"), looks("y"), "Done.", "Again."]
    with client_of(ladder(provider, selector=lambda problem: "small")) as client:
        model = ChatOpenAI(model="metathinker", base_url=str(client.base_url), api_key="a", streaming=stream)
        agent = create_agent(model, [look])
        messages = agent.invoke({"messages": [user(EGGS)]})["messages"]
        agent.invoke({"messages": [*messages, user(POEM)]})
    assert messages[-1].text == "Done."
    assert models_called(provider) == ["small"] * 3 + ["org/big"] * 2 + ["small"]
