"""The chat route behind a real server, used through OpenAI's own SDK."""

import asyncio
import json
import socket
from uuid import uuid4

import httpx
import openai
import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_core.tracers.context import collect_runs
from langchain_openai import ChatOpenAI
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel

from langgraph_metathinker import Budget, Candidate, Verdict, create_metathinker
from langgraph_metathinker.graph.machine import settings_of_graph
from langgraph_metathinker.integrations.openai import routes
from langgraph_metathinker.integrations.openai.service import Service
from langgraph_metathinker.integrations.server.access import MAX_BODY_BYTES
from langgraph_metathinker.request import Request
from tests.fakes import scripted
from tests.integrations.openai_server import (
    SIGNATURE,
    TOOLS,
    SayWith,
    client_of,
    complete,
    ladder,
    looks,
    models_called,
    served,
    streamed_or_not,
    thinks_and_looks,
    user,
)
from tests.integrations.strict_providers import strict
from tests.integrations.support import EGGS, PNG, POEM, PUZZLE, SKETCH
from tests.mock_provider import KEY, Fail, Hang, MockProvider, Say, wait_until
from tests.production.wires import serving as wire

SURE = f"{SKETCH}\nConfidence: 99"
SHOP = {"role": "system", "content": "You work in a shop."}


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("METATHINKER_API_KEY", raising=False)
        with served(SURE) as both:
            yield both


@pytest.fixture
def provider(server):
    server[0].script = SURE
    server[0].requests.clear()
    return server[0]


@pytest.fixture
def client(server, provider):
    return server[1]


def test_the_models_are_the_graph_and_its_candidates(client):
    assert [model.id for model in client.models.list()] == ["metathinker", "small", "org/big"]
    assert client.models.retrieve("org/big").id == "org/big"
    with pytest.raises(openai.NotFoundError, match="metathinker, small") as refusal:
        complete(client, model="gpt-4")
    assert refusal.value.code == "model_not_found"


def test_the_baselines_names_get_the_policy_and_another_candidates_run_it(monkeypatch):
    with MockProvider("Done.") as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        names = ["openai:nano", "openai:mini", "openai:large@low"]
        with client_of(create_metathinker(names, selector=lambda problem: "openai:nano")) as client:
            for name in ("openai:large@low", "openai:large", "openai/large", "large", "openai:mini", "mini"):
                assert complete(client, model=name).model == name
    assert models_called(provider) == ["nano"] * 4 + ["mini"] * 2


@pytest.mark.parametrize("model", ["small", "org/big"])
@pytest.mark.parametrize("asked", [{"reasoning_effort": "high"}, {"reasoning": {"effort": "high"}}], ids=str)
def test_under_a_models_name_the_effort_is_its_thinking_level(client, provider, model, asked):
    complete(client, model=model, extra_body=asked)
    (request,) = provider.requests
    assert (request.body["model"], request.body["reasoning_effort"]) == (model, "high")
    assert request.messages == [EGGS] and "reasoning" not in request.body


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


def test_replies_have_the_openai_packages_types(client, provider):
    provider.script = thinks_and_looks("x", "y")
    url, body = (
        f"{client.base_url}chat/completions",
        {"model": "small", "messages": [user(EGGS)], "tools": TOOLS},
    )
    assert ChatCompletion.model_validate(httpx.post(url, json=body).json()).choices[0].message.tool_calls
    *chunks, last = httpx.post(url, json=body | {"stream": True}).text.strip().split("\n\n")
    assert all(ChatCompletionChunk.model_validate_json(chunk.removeprefix("data: ")) for chunk in chunks)
    assert last == "data: [DONE]"


def test_an_apps_messages_reach_the_provider_as_they_were_written(client, provider):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}", "detail": "low"}}
    file = {
        "type": "file",
        "file": {"file_data": "data:application/pdf;base64,JVBERg==", "filename": "a.pdf"},
    }
    sound = {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}}
    messages = [
        SHOP,
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        user("My name is Zoe.") | {"name": "zoe"},
        {"role": "assistant", "content": "Hello, Zoe."},
        user([{"type": "text", "text": EGGS}, image, file, sound]),
    ]
    assert complete(client, messages).choices[0].message.content == SURE
    assert provider.requests[0].body["messages"] == messages


@pytest.mark.parametrize("model", ["metathinker", "org/big"])
@pytest.mark.parametrize(
    "messages",
    [
        *([SHOP], [user("")], [user(" ")], [user([{"type": "text", "text": ""}])]),
        [user("Hi."), {"role": "assistant", "content": "He"}],
    ],
    ids=str,
)
def test_a_request_need_not_end_in_a_question(client, provider, model, messages):
    assert complete(client, messages, model=model).choices[0].message.content == SURE
    assert provider.requests[0].body["messages"] == messages


def test_an_apps_request_may_be_longer_than_a_question(client, provider):
    complete(client, "x " * 250_000, model="org/big")
    assert len(provider.requests[0].last) == 500_000


@streamed_or_not
def test_any_field_is_passed_on(client, provider, stream):
    allowed = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "look"}}]}
    fields = {
        "tools": TOOLS,
        "tool_choice": {"type": "allowed_tools", "allowed_tools": allowed},
        "store": True,
        "metadata": {"team": "a"},
        "service_tier": "flex",
        "verbosity": "low",
        "prompt_cache_key": "shop",
        "logit_bias": {"1": 5},
        "user": "zoe",
        "next_years_field": {"on": True},
    }
    complete(client, stream=stream, model="small", extra_body=fields)
    assert {name: provider.requests[0].body.get(name) for name in fields} == fields


def test_a_field_is_never_an_argument_of_ours_or_of_a_library(client, provider):
    ours = {
        "candidate": "small",
        "style": "aot",
        "structured_output": {"schema": 1},
        "options": {"effort": "high"},
    }
    theirs = {"callbacks": [1], "config": 1, "strict": 1, "extra_body": {"model": "other"}, "max_retries": 9}
    complete(client, model="org/big", extra_body=ours | theirs)
    (request,) = provider.requests
    assert request.body.items() >= (ours | theirs | {"model": "org/big"}).items() and request.messages == [
        EGGS
    ]


def test_logprobs_come_back(client, provider, monkeypatch):
    logprobs = {"content": [{"token": "a", "logprob": -0.5, "bytes": None, "top_logprobs": []}]}
    whole = provider.wire.whole

    def with_logprobs(*arguments):
        reply = whole(*arguments)
        reply["choices"][0]["logprobs"] = logprobs
        return reply

    monkeypatch.setattr(provider.wire, "whole", with_logprobs)
    assert complete(client, model="small", logprobs=True).choices[0].logprobs.content[0].logprob == -0.5


@streamed_or_not
def test_half_an_emoji_does_not_lose_the_reply(client, provider, stream):
    provider.script = "Good \ud83d day"
    assert complete(client, stream=stream, model="small").choices[0].message.content.endswith(" day")


@pytest.mark.parametrize(("level", "calls"), [("none", 1), ("minimal", 1), ("medium", 1), ("xhigh", 2)])
def test_reasoning_effort_sets_the_nearest_effort(client, provider, level, calls):
    complete(client, reasoning_effort=level)
    assert len(provider.requests) == calls
    assert ("Confidence" in provider.requests[0].text) == (level == "medium")


@pytest.mark.parametrize("model", ["metathinker", "small"])
@pytest.mark.parametrize("tools", [[], TOOLS], ids=["graph", "tools"])
def test_sampling_settings_reach_the_model(client, provider, model, tools):
    sampling = {"temperature": 0.2, "top_p": 0.9, "seed": 7, "presence_penalty": 1.0}
    complete(client, model=model, tools=tools, stop="END", user="zoe", n=1, logprobs=False, **sampling)
    (request,) = provider.requests
    assert request.body.items() >= (sampling | {"stop": ["END"]}).items()


@streamed_or_not
@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
@pytest.mark.parametrize("asked", [{"messages": EGGS}, {"messages": POEM}, {"tools": TOOLS}], ids=str)
def test_the_cap_is_for_the_reply(provider, stream, name, asked):
    provider.script = "one two three four five"
    with client_of(ladder(provider)) as client:  # the shared graph's models may have been seen to think
        (choice,) = complete(client, stream=stream, **asked, **{name: 3}).choices
    assert (choice.message.content.strip(), choice.finish_reason) == ("one two three", "length")


class Count(BaseModel):
    eggs: int


def test_a_strict_schema_goes_out_as_it_is_and_the_sdk_parses_the_reply(client, provider):
    provider.script = '{"eggs": 15}'
    reply = client.chat.completions.parse(model="metathinker", messages=[user(EGGS)], response_format=Count)
    assert reply.choices[0].message.parsed == Count(eggs=15)
    sent = provider.requests[0].body["response_format"]["json_schema"]
    assert sent["strict"] and list(sent["schema"]["properties"]) == ["eggs"]


@streamed_or_not
def test_json_that_is_cut_off_comes_back_as_far_as_it_got(client, provider, stream):
    provider.script = Say('{"eggs": ', finish="length")
    request = {"model": "small", "messages": [user(EGGS)], "response_format": {"type": "json_object"}}
    reply = client.chat.completions.create(**request, stream=stream)
    choices = [chunk.choices[0] for chunk in reply] if stream else reply.choices
    text = "".join((choice.delta if stream else choice.message).content or "" for choice in choices)
    assert (text, choices[-1].finish_reason) == ('{"eggs": ', "length")


@pytest.mark.parametrize("settings", [{}, {"styles": ["cot"]}, {"effort": "high"}], ids=str)
def test_a_clients_pattern_is_never_run_here(settings):
    """Python would take years to find that this text does not match."""
    schema = {"type": "object", "properties": {"name": {"type": "string", "pattern": r"^(\w+\s?)*$"}}}
    format = {"type": "json_schema", "json_schema": {"name": "Name", "schema": schema}}
    text = json.dumps({"name": "a" * 60 + "!"})
    with served(text, **settings) as (provider, client):
        assert complete(client, response_format=format).choices[0].message.content == text
    assert provider.requests[0].body["response_format"] == format


@streamed_or_not
@pytest.mark.parametrize("tools", [[], TOOLS], ids=["graph", "tools"])
def test_a_refusal_is_one(client, provider, stream, tools):
    provider.script = Say("I cannot help.", refusal=True)
    message = complete(client, POEM, stream, tools=tools).choices[0].message
    assert message.refusal and not message.content


URL_IMAGE = {"type": "image_url", "image_url": {"url": "http://127.0.0.1:1/a.png"}}
BAD_REQUESTS = [
    ({"n": 2}, "n"),
    ({"modalities": ["text", "audio"]}, "modalities"),
    ({"functions": [{"name": "a"}]}, "functions"),
    ({"extra_headers": {"Authorization": "Bearer other"}}, "extra_headers"),
    ({"extra_query": {"a": 1}}, "extra_query"),
    ({"base_url": "elsewhere"}, "base_url"),
    ({"api_key": "other"}, "api_key"),
    ({"timeout": 0.001}, "timeout"),
    ({"previous_response_id": "resp_1"}, "previous_response_id"),
    ({"stop": 7}, "stop"),
    ({"metadata": "a"}, "metadata"),
    ({"max_tokens": 0}, "max_tokens"),
    ({"temperature": 3}, "temperature"),
    ({"reasoning_effort": "extreme"}, "reasoning_effort"),
    ({"response_format": {"type": "yaml"}}, "response_format"),
    ({"response_format": {"type": "json_schema"}}, "response_format"),
    ({"tools": [{"type": "custom", "custom": {"name": "a"}}]}, "tools"),
    ({"tool_choice": "required"}, "tool_choice"),
    ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "other"}}}, "tool_choice"),
    ({"model": None}, "model"),
    ({"messages": []}, "messages"),
    ({"messages": [user(7)]}, "messages"),
    ({"messages": [user("x" * 400_001)]}, "messages"),
    ({"messages": [user("Hi.")] * 10_001}, "messages"),
    ({"messages": [user([URL_IMAGE])]}, "messages"),
    ({"messages": [user([URL_IMAGE])], "tools": TOOLS}, "messages"),
    ({"messages": [{"role": "system", "content": [URL_IMAGE]}]}, "messages"),
    ({"messages": [user([{"type": "file", "file": {"file_data": "notes.pdf"}}])]}, "messages"),
    ({"messages": [user([{"type": "file", "file": {"file_id": "file-1"}}])]}, "messages"),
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
def test_a_providers_fault_has_its_status_and_its_words_go_to_the_log(
    monkeypatch, caplog, stream, tools, theirs, ours
):
    monkeypatch.setattr(routes, "KEEP_ALIVE_SECONDS", 60)
    with (
        served(Fail(theirs, f"Trouble with {KEY}")) as (_, client),
        pytest.raises(openai.APIStatusError) as fault,
    ):
        complete(client, stream=stream, tools=tools)
    assert fault.value.status_code == ours and "Trouble" not in fault.value.response.text
    assert "Trouble with" in caplog.text and KEY not in caplog.text


@pytest.mark.parametrize("code", ["content_filter", "context_length_exceeded"])
def test_a_code_that_clients_act_on_is_kept(client, provider, code):
    provider.script = Fail(400, code=code)
    with pytest.raises(openai.BadRequestError) as fault:
        complete(client, model="org/big")
    assert fault.value.code == code


@pytest.mark.parametrize(
    "words", ["This model's maximum context length is 8192 tokens.", "It exceeds the available context size."]
)
def test_an_overflow_without_a_code_gets_openais(client, provider, words):
    provider.script = Fail(400, words)
    with pytest.raises(openai.BadRequestError) as fault:
        complete(client, model="org/big")
    assert fault.value.code == "context_length_exceeded"


def test_a_question_that_no_model_answers_is_an_error(client, provider):
    provider.script = ""
    with pytest.raises(openai.InternalServerError):
        complete(client, POEM)


@pytest.mark.parametrize("name", ["anthropic", "google"])
def test_a_model_with_no_field_for_names_is_told_who_spoke_and_gets_no_blank_text(name):
    with strict(name, "Mira.") as (provider, model), client_of(create_metathinker(model)) as client:
        complete(client, [SHOP, user("Tea, please.") | {"name": "mira"}, user("Who asked?")])
        complete(client, [SHOP, user("")])
    assert "mira: Tea, please." in provider.requests[0].text and provider.requests[1].last == "(empty)"


@pytest.mark.parametrize("messages", [[user(POEM)], [SHOP, user(POEM)]], ids=["styled", "none"])
def test_geminis_filter_has_openais_name(messages):
    with wire("google", Say("", refusal=True)) as (_, model), client_of(create_metathinker(model)) as client:
        assert complete(client, messages).choices[0].finish_reason == "content_filter"


@streamed_or_not
def test_claudes_json_comes_without_its_fence(stream):
    with (
        wire("anthropic", '```json\n{"eggs": 15}\n```') as (_, model),
        client_of(create_metathinker(model)) as client,
    ):
        reply = complete(client, stream=stream, response_format={"type": "json_object"})
    assert reply.choices[0].message.content == '{"eggs": 15}'


def test_claudes_overflow_has_openais_code():
    with (
        strict("anthropic", Fail(400, "prompt is too long: 9 tokens > 8 maximum")) as (_, model),
        client_of(create_metathinker(model)) as client,
        pytest.raises(openai.BadRequestError, match="maximum context length") as fault,
    ):
        complete(client, [SHOP, user(EGGS)])
    assert fault.value.code == "context_length_exceeded"


@streamed_or_not
@pytest.mark.parametrize("model", ["metathinker", "small"])
@pytest.mark.parametrize("finish", ["length", "content_filter"])
def test_an_empty_reply_is_not_replaced_by_our_words(client, provider, stream, model, finish):
    provider.script = Say("", finish=finish)
    reply = client.chat.completions.create(model=model, messages=[user(EGGS)], stream=stream)
    choices = [chunk.choices[0] for chunk in reply] if stream else reply.choices
    messages = [choice.delta if stream else choice.message for choice in choices]
    assert choices[-1].finish_reason == finish and not any(each.content or each.refusal for each in messages)


@streamed_or_not
def test_when_every_reply_is_refuted_an_app_gets_an_error_and_a_person_a_sentence(monkeypatch, stream):
    monkeypatch.setattr(routes, "KEEP_ALIVE_SECONDS", 60)
    with served(SKETCH, checkers=[lambda problem, answer: Verdict(False)]) as (_, client):
        for request in ({"model": "org/big"}, {"messages": [SHOP, user(EGGS)]}):
            with pytest.raises(openai.InternalServerError) as fault:
                complete(client, stream=stream, **request)
            assert fault.value.code == "reply_refuted"
            assert fault.value.response.headers["x-should-retry"] == "false"
        assert complete(client).reasoning["status"] == "refuted"


def test_a_fault_in_the_middle_of_a_stream_is_raised_by_the_sdk():
    with (
        served(Say("The sea is wide.", cut_after=3)) as (_, client),
        pytest.raises(openai.APIError, match="provider failed"),
    ):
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


def test_a_request_is_one_trace(provider):
    provider.script = ["Answer: 14\nConfidence: 20", SKETCH]
    service = Service(settings_of_graph(ladder(provider)), show_details=False)
    with collect_runs() as collector:
        asyncio.run(service.complete("metathinker", Request([HumanMessage(EGGS)]), str(uuid4())))
    (root,) = collector.traced_runs
    assert root.name == "metathinker" and len(root.child_runs) == len(provider.requests) == 2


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
        for tools in ([], TOOLS):
            with pytest.raises(openai.BadRequestError, match="max_tokens limit"):
                complete(client, long, tools=tools)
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


@streamed_or_not
def test_what_a_provider_wants_back_goes_to_the_client_and_back(client, provider, stream):
    provider.script = [thinks_and_looks("x", "y"), "Done."]
    message = complete(client, stream=stream, model="small", tools=TOOLS).choices[0].message
    assert message.reasoning_content == "I must look." and message.tool_calls[0].extra_content == SIGNATURE
    results = [{"role": "tool", "tool_call_id": call.id, "content": "Found."} for call in message.tool_calls]
    complete(client, [user(EGGS), message.to_dict(), *results], stream, model="small", tools=TOOLS)
    sent = provider.requests[1].body["messages"][1]
    assert sent["reasoning_content"] == "I must look."
    assert [call.get("extra_content") for call in sent["tool_calls"]] == [SIGNATURE, None]


@streamed_or_not
def test_openrouters_signatures_go_to_the_client_and_back(client, provider, stream):
    details = [{"type": "reasoning.encrypted", "data": "c2ln", "format": "google-gemini-v1"}]
    provider.script = SayWith("", tool_call=("look", {}), fields={"reasoning_details": details})
    reply = client.chat.completions.create(model="small", messages=[user(EGGS)], tools=TOOLS, stream=stream)
    parts = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
    assert [each for part in parts for each in getattr(part, "reasoning_details", ())] == details
    said = {"role": "assistant", "content": "I will look.", "reasoning_details": details}
    complete(client, [user(EGGS), said, user("Go on.")], model="small")
    assert provider.requests[-1].body["messages"][1] == said


@streamed_or_not
def test_broken_arguments_come_back_as_they_were(client, provider, stream):
    call = {"index": 0, "id": "a", "type": "function", "function": {"name": "look", "arguments": "{name"}}
    provider.script = SayWith("", fields={"tool_calls": [call]})
    (made,) = complete(client, stream=stream, tools=TOOLS).choices[0].message.tool_calls
    assert made.function.arguments == "{name"


def test_claude_gets_each_cache_marker_and_a_cheaper_model_none(provider):
    marker = {"cache_control": {"type": "ephemeral"}}
    messages = [SHOP | marker, user([{"type": "text", "text": EGGS} | marker])]
    request = {"messages": messages, "tools": [TOOLS[0] | marker], "extra_body": marker}
    inside = {"type": "function", "function": TOOLS[0]["function"] | {"name": "peek"} | marker}
    with (
        strict("anthropic", "Done.") as (claude, model),
        client_of(create_metathinker([provider.model(model="small"), model])) as client,
    ):
        complete(client, **request | {"tools": [*request["tools"], inside]})
        complete(client, **request, model="small")
    sent = claude.requests[0].body
    marked = [sent, sent["system"][0], *sent["tools"], sent["messages"][0]["content"][0]]
    assert all(each.items() >= marker.items() for each in marked)
    assert "cache_control" not in json.dumps(provider.requests[0].body)


def test_a_schema_may_name_the_bounds_of_an_unsigned_integer(client, provider):
    schema = {"type": "object", "properties": {"id": {"type": "integer", "maximum": 2**64 - 1}}}
    tools = [{"type": "function", "function": {"name": "look", "parameters": schema}}]
    complete(client, tools=tools)
    assert provider.requests[0].body["tools"] == tools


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
