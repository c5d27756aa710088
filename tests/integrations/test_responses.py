"""/v1/responses behind a real server, used by OpenAI's SDK, the Agents SDK, pydantic-ai and LangChain."""

import json

import agents
import httpx
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from langgraph_metathinker import create_metathinker
from tests.integrations.openai_server import (
    LOOK,
    SIGNATURE,
    TOOLS,
    client_of,
    looks,
    served,
    streamed_or_not,
    thinks_and_looks,
    user,
)
from tests.integrations.strict_providers import strict
from tests.integrations.support import EGGS, PNG, SKETCH
from tests.mock_provider import Fail, Say

FLAT_TOOLS = [{"type": "function", **LOOK}]

agents.set_tracing_disabled(True)


class Count(BaseModel):
    eggs: int


def look(name: str) -> str:
    """Look something up."""
    return f"Found {name}."


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("METATHINKER_API_KEY", raising=False)
        with served("Done.") as both:
            yield both


@pytest.fixture
def provider(server):
    server[0].script = "Done."
    server[0].requests.clear()
    return server[0]


@pytest.fixture
def client(server, provider):
    return server[1]


@pytest.fixture
def only_the_base_url(client, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", str(client.base_url))
    monkeypatch.setenv("OPENAI_API_KEY", "unused")


def respond(client, stream=False, **request):
    request = {"model": "org/big", "input": EGGS} | request
    if not stream:
        return client.responses.create(**request)
    with client.responses.stream(**request) as events:
        return list(events)[-1].response


def assert_the_loop_went_on(provider):
    """The provider got its own calls back, with all that it wants, and then their results."""
    *_, reply, first, second = provider.requests[1].body["messages"]
    assert reply["reasoning_content"] == "I must look."
    assert [(call["id"], call.get("extra_content")) for call in reply["tool_calls"]] == [
        ("call_0", SIGNATURE),
        ("call_1", None),
    ]
    results = [(each["tool_call_id"], each["content"]) for each in (first, second)]
    assert results == [("call_0", "Found x."), ("call_1", "Found y.")]


@streamed_or_not
async def test_the_agents_sdk_runs_tools_and_a_schema(only_the_base_url, provider, stream):
    provider.script = [thinks_and_looks("x", "y"), '{"eggs": 15}']
    tools = [agents.function_tool(look)]
    agent = agents.Agent("clerk", instructions="Count.", model="small", tools=tools, output_type=Count)
    async with openai.AsyncOpenAI() as own:  # its default client would outlive this test's event loop
        config = agents.RunConfig(model_provider=agents.OpenAIProvider(openai_client=own))
        if stream:
            result = agents.Runner.run_streamed(agent, EGGS, run_config=config)
            assert [event async for event in result.stream_events()]
        else:
            result = await agents.Runner.run(agent, EGGS, run_config=config)
    assert result.final_output == Count(eggs=15) and result.last_response_id.startswith("resp_")
    assert result.context_wrapper.usage.input_tokens == sum(each.input_tokens for each in provider.requests)
    sent = provider.requests[0].body
    assert sent["messages"] == [{"role": "system", "content": "Count."}, user(EGGS)]
    assert sent["tools"][0]["function"]["strict"] and sent["response_format"]["json_schema"]["strict"]
    assert_the_loop_went_on(provider)


@streamed_or_not
async def test_pydantic_ai_runs_tools_and_a_schema(only_the_base_url, provider, stream):
    provider.script = [thinks_and_looks("x", "y"), Say("", tool_call=("final_result", {"eggs": 15}))]
    agent = pydantic_ai.Agent("openai:small", instructions="Count.", tools=[look], output_type=Count)
    if stream:
        async with agent.run_stream(EGGS) as result:
            output = await result.get_output()
    else:
        output = (await agent.run(EGGS)).output
    assert output == Count(eggs=15) and provider.requests[0].body["tool_choice"] == "required"
    assert_the_loop_went_on(provider)


async def test_pydantic_ai_may_send_only_instructions(only_the_base_url, provider):
    assert (await pydantic_ai.Agent("openai:metathinker", instructions="Greet.").run()).output == "Done."
    assert provider.requests[0].messages[0] == "Greet."


@streamed_or_not
def test_langchain_runs_an_agent(client, provider, stream):
    provider.script = [looks("x"), "Done."]
    address = {"base_url": str(client.base_url), "api_key": "unused"}
    model = ChatOpenAI(model="small", use_responses_api=True, streaming=stream, **address)
    assert create_agent(model, [look]).invoke({"messages": [user(EGGS)]})["messages"][-1].text == "Done."
    assert provider.requests[1].last == "Found x."


@streamed_or_not
@pytest.mark.parametrize("name", ["anthropic", "google"])
def test_a_tool_loop_runs_on_other_providers(name, stream):
    with strict(name, [looks("été"), "Done."]) as (_, model), client_of(create_metathinker(model)) as client:
        request = {"model": "metathinker", "tools": FLAT_TOOLS}
        (call,) = respond(client, stream, **request).output
        assert json.loads(call.arguments) == {"name": "été"}
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "Found."}
        assert (
            respond(client, stream, input=[user(EGGS), call.to_dict(), result], **request).output_text
            == "Done."
        )


@pytest.mark.parametrize(
    "reply", ["The sea is wide.", "", thinks_and_looks("x", "y"), Say("No.", refusal=True)], ids=range(4)
)
def test_every_event_has_the_openai_packages_type(client, provider, reply):
    provider.script = reply
    url, body = f"{client.base_url}responses", {"model": "small", "input": EGGS, "tools": FLAT_TOOLS}
    whole = Response.model_validate(httpx.post(url, json=body).json())
    frames = httpx.post(url, json=body | {"stream": True}).text.strip().split("\n\n")
    names, data = zip(*(frame.split("\ndata: ") for frame in frames), strict=True)
    events = TypeAdapter(list[ResponseStreamEvent]).validate_json(f"[{','.join(data)}]")
    assert list(names) == [f"event: {event.type}" for event in events]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (events[0].type, events[-1].type) == ("response.created", "response.completed")
    streamed = events[-1].response
    assert [event.item for event in events if event.type == "response.output_item.done"] == streamed.output
    assert [item.type for item in streamed.output] == [item.type for item in whole.output] != []
    assert streamed.id == events[0].response.id == f"resp_{streamed.metathinker['id']}"


def test_text_comes_token_by_token(client, provider):
    provider.script = "The sea is wide."
    events = client.responses.create(model="org/big", input=EGGS, stream=True)
    pieces = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(pieces) == "The sea is wide." and len(pieces) == 4


@streamed_or_not
def test_a_bare_question_to_our_model_gets_a_style(client, provider, stream):
    provider.script = f"{SKETCH}\nConfidence: 99"
    response = respond(client, stream, model="metathinker")
    assert response.output_text == SKETCH and response.metathinker["answer"] == "15"
    assert response.metathinker["style"] != "none"


def test_settings_reach_the_provider_under_their_chat_names(client, provider):
    url = f"data:image/png;base64,{PNG}"
    respond(
        client,
        input=[
            user(
                [
                    {"type": "input_text", "text": EGGS},
                    {"type": "input_image", "image_url": url, "detail": "low"},
                ]
            )
        ],
        tools=FLAT_TOOLS,
        tool_choice={"type": "function", "name": "look"},
        max_output_tokens=50,
        reasoning={"effort": "low", "summary": "auto"},
        text={"verbosity": "low", "format": {"type": "json_object"}},
        include=["reasoning.encrypted_content"],
        truncation="disabled",
        max_tool_calls=3,
        prompt_cache_key="shop",
    )
    image = {"type": "image_url", "image_url": {"url": url, "detail": "low"}}
    assert provider.requests[0].body | {"max_tokens": 50} == {
        "model": "org/big",
        "stream": False,
        "messages": [user([{"type": "text", "text": EGGS}, image])],
        "tools": TOOLS,
        "tool_choice": {"type": "function", "function": {"name": "look"}},
        "max_tokens": 50,
        "max_completion_tokens": 50,
        "reasoning_effort": "low",
        "verbosity": "low",
        "response_format": {"type": "json_object"},
        "prompt_cache_key": "shop",
    }


@streamed_or_not
@pytest.mark.parametrize(("finish", "reason"), [("length", "max_output_tokens"), ("content_filter",) * 2])
def test_a_reply_that_was_cut_off_is_incomplete(client, provider, stream, finish, reason):
    provider.script = Say("The sea", finish=finish)
    response = respond(client, stream)
    assert (response.status, response.incomplete_details.reason) == ("incomplete", reason)
    assert response.output_text == "The sea"


@pytest.mark.parametrize(
    ("change", "param", "words"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "auto_previous_response_id"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input", "store: false"),
        ({"input": [{"id": "msg_1"}]}, "input", "store: false"),
        ({"conversation": "conv_1"}, "conversation", "conversation_id"),
        ({"background": True}, "background", "stream it"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt", "instructions"),
        ({"tools": [{"type": "web_search"}]}, "tools", "'function'"),
        ({"input": [{"type": "computer_call"}]}, "input", "computer_call"),
        ({"input": 7}, "input", "'input"),
        ({"input": []}, "input", "'input"),
        ({"input": [user([{"type": "input_image", "image_url": "a.png"}])]}, "input", "no URL or file"),
        ({"input": [user([{"type": "input_file", "file_url": "a.pdf"}])]}, "input", "no URL or file"),
        ({"max_output_tokens": 0}, "max_output_tokens", "'max_output_tokens"),
        ({"reasoning": {"effort": "extreme"}}, "reasoning.effort", "'high'"),
        ({"extra_headers": {"a": "b"}}, "extra_headers", "does not support"),
    ],
    ids=str,
)
def test_what_cannot_be_honoured_is_a_400_that_says_what_to_change(client, provider, change, param, words):
    with pytest.raises(openai.BadRequestError) as refusal:
        respond(client, extra_body=change)
    assert refusal.value.param == param and words in refusal.value.body["message"] and not provider.requests


def test_the_input_may_be_empty_text(client, provider):
    respond(client, extra_body={"input": ""})
    assert provider.requests[0].body["messages"] == [user("")]


def test_an_overflow_keeps_its_code(client, provider):
    provider.script = Fail(400, code="context_length_exceeded")
    with pytest.raises(openai.BadRequestError) as fault:
        respond(client)
    assert fault.value.code == "context_length_exceeded"


def test_a_fault_in_the_middle_of_a_stream_is_a_failed_response():
    with served(Say("The sea is wide.", cut_after=2)) as (_, client):
        *_, last = client.responses.create(model="small", input=EGGS, stream=True)
    assert last.type == "response.failed" and "provider failed" in last.response.error.message
