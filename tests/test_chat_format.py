import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from pydantic import BaseModel

from langgraph_metathinker.chat_format import (
    message_to_json,
    request_from_json,
    request_to_json,
    responses_to_chat,
    schema_of,
    tool_names,
)
from langgraph_metathinker.request import Request

CACHED = {"cache_control": {"type": "ephemeral"}}
SIGNED = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}
PARAMETERS = {"type": "object", "properties": {"id": {"type": "string"}}}
TOOL = {"type": "function", "function": {"name": "parcel", "parameters": PARAMETERS}}


def call(id, arguments):
    return {"id": id, "type": "function", "function": {"name": "parcel", "arguments": arguments}}


class Parcel(BaseModel):
    id: str


def test_a_body_comes_back_whole():
    calls = [call("a", '{"id": "é"}') | SIGNED, call("b", '{"id": ')]
    body = {
        "messages": [
            {"role": "developer", "content": [{"type": "text", "text": "Be brief.", **CACHED}]},
            {"role": "user", "content": [{"type": "text", "text": "Where?"}, IMAGE], "name": "mira"},
            {"role": "assistant", "content": None, "tool_calls": calls, "reasoning_content": "I will look."},
            {"role": "tool", "content": "Leeds", "tool_call_id": "a"},
            {"role": "tool", "content": "Bad JSON", "tool_call_id": "b", "status": "error"},
            {"role": "assistant", "content": "", "refusal": "No."},
        ],
        "tools": [TOOL | CACHED],
        "temperature": 0,
        "a_field_of_next_year": {"on": True},
    }
    request = request_from_json(body | {"model": "x", "stream": True, "seed": None})
    assert request_to_json(request) == body
    assert [each["args"] for each in request.messages[2].invalid_tool_calls] == ['{"id": ']


def test_a_cache_marker_on_a_message_moves_to_its_last_block():
    (message,) = request_from_json({"messages": [{"role": "system", "content": "Hi", **CACHED}]}).messages
    assert message.content == [{"type": "text", "text": "Hi", **CACHED}]


def test_a_native_reply_has_each_call_once_with_its_signature():
    reply = AIMessage(
        [{"type": "tool_use", "id": "a", "name": "parcel", "input": {}}],
        tool_calls=[{"id": "a", "name": "parcel", "args": {}}],
        additional_kwargs={"__gemini_function_call_thought_signatures__": {"a": "c2ln"}},
    )
    assert message_to_json(reply) == {
        "role": "assistant",
        "content": None,
        "tool_calls": [call("a", "{}") | SIGNED],
    }


@pytest.mark.parametrize("settings", [{"response_format": Parcel}, {"structured_output": {"schema": Parcel}}])
def test_classes_become_json_that_means_the_same(settings):
    request = Request([HumanMessage("Hi")], [Parcel, {"name": "find", "input_schema": PARAMETERS}], settings)
    stored = request_from_json(json.loads(json.dumps(request_to_json(request))))
    assert tool_names(stored) == tool_names(request) == ["Parcel", "find"]
    assert schema_of(stored) == schema_of(request)
    assert (schema_of(stored)["title"], list(schema_of(stored)["properties"])) == ("Parcel", ["id"])


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("Hi", "must be an object"),
        ({"role": "judge", "content": "Hi"}, "not 'judge'"),
        ({"role": "user", "content": [{"type": "text", "text": 1}]}, "content must be text"),
        ({"role": "tool", "content": "1"}, "needs a tool_call_id"),
        ({"role": "assistant", "tool_calls": [{"id": "a"}]}, "A tool call needs"),
    ],
)
def test_a_bad_message_is_named(message, cause):
    with pytest.raises(ValueError, match=rf"messages\[1\].*{cause}"):
        request_from_json({"messages": [{"role": "user", "content": "Hi"}, message]})


def test_a_responses_body_becomes_a_chat_body():
    body = {
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Where?"}]},
            {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "I will look."}]},
            {"type": "function_call", "call_id": "a", "name": "parcel", "arguments": "{}"},
            {"type": "function_call", "call_id": "b", "name": "parcel", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "a", "output": "Leeds"},
        ],
        "tools": [{"type": "function", "name": "parcel", "parameters": PARAMETERS}],
        "text": {"format": {"type": "json_schema", "name": "p", "schema": PARAMETERS}},
        "max_output_tokens": 9,
    }
    calls = [call("a", "{}"), call("b", "{}")]
    assert responses_to_chat(body) == {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "Where?"}]},
            {"role": "assistant", "content": None, "tool_calls": calls, "reasoning_content": "I will look."},
            {"role": "tool", "tool_call_id": "a", "content": "Leeds"},
        ],
        "tools": [TOOL],
        "response_format": {"type": "json_schema", "json_schema": {"name": "p", "schema": PARAMETERS}},
        "max_tokens": 9,
    }
