"""How a local model's thinking and tool calls are written and read. A script stands in for the weights."""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from pydantic import BaseModel

from langgraph_metathinker import ChatMetaThinker
from langgraph_metathinker.models import LocalChatModel
from langgraph_metathinker.models.binding import bind_request
from langgraph_metathinker.models.local.runtime import Delta
from langgraph_metathinker.request import Request

CALL = '{"name": "weather", "arguments": {"city": "Zürich"}}'


@tool
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Snow in {city}"


class ScriptedRuntime:
    """Writes one character a token, and thinks first when asked to."""

    def __init__(self, replies):
        self.replies, self.requests = iter(replies), []

    def stream(self, request):
        self.requests.append(request)
        parts = [("", each) for each in "Hmm." * request.thinking] + [
            (each, "") for each in next(self.replies)
        ]
        for written, (text, thinking) in enumerate(parts, 1):
            yield Delta(text, thinking, written)
        yield Delta("", "", len(parts) + 1, input_tokens=7, finish_reason="stop")


@pytest.fixture
def replying(tmp_path, monkeypatch):
    pytest.importorskip("mistralrs")
    for name in ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]:
        (tmp_path / name).write_text("{}")
    (tmp_path / "chat_template.jinja").write_text("{{ enable_thinking }}<think>")

    def replying(*replies, **settings):
        monkeypatch.setattr(LocalChatModel, "_load", lambda *_: ScriptedRuntime(replies))
        return LocalChatModel(model=str(tmp_path), **settings)

    return replying


@pytest.mark.parametrize(("level", "thought"), [(None, 4), ("low", 4), ("high", 4), ("none", 0)])
def test_thinking_stays_out_of_the_text_and_is_counted(replying, level, thought):
    reply = replying("Paris").model_copy(update={"reasoning_effort": level}).invoke("Where?")
    assert reply.content == "Paris"
    assert reply.additional_kwargs.get("reasoning_content", "") == "Hmm."[:thought]
    assert reply.usage_metadata["output_token_details"] == {"reasoning": thought}
    assert reply.usage_metadata["output_tokens"] == thought + 6


@pytest.mark.parametrize(
    ("level", "sent"),
    [("high", "Be brief.\n\nReason inside <think> tags before you reply."), ("none", "Be brief.")],
)
def test_a_system_message_does_not_displace_the_request_to_think(replying, level, sent):
    model = replying("Paris", reasoning_effort=level)
    model.invoke([("system", "Be brief."), ("user", "Where?")])
    assert [turn["content"] for turn in model._runtime.requests[0].messages] == [sent, "Where?"]


def test_with_no_system_message_the_template_asks_for_thinking_by_itself(replying):
    model = replying("Paris")
    model.invoke("Where?")
    assert model._runtime.requests[0].messages == [{"role": "user", "content": "Where?"}]


def test_a_model_that_marks_its_thinking_otherwise_is_not_told_of_think_tags(replying, tmp_path):
    (tmp_path / "chat_template.jinja").write_text("{{ enable_thinking }}")
    model = replying("Paris")
    model.invoke([("system", "Be brief."), ("user", "Where?")])
    assert model._runtime.requests[0].messages[0]["content"] == "Be brief."


def test_blank_lines_before_a_reply_are_dropped_and_its_indentation_is_kept(replying):
    assert replying("\n\n  pass\n\nDone").invoke("Code?").content == "  pass\n\nDone"


def test_an_unknown_level_is_refused_with_the_valid_ones(replying):
    with pytest.raises(ValueError, match="use none, low, medium, high"):
        replying("Paris").model_copy(update={"reasoning_effort": "max"}).invoke("Where?")


@pytest.mark.parametrize(
    ("written", "text", "calls"),
    [
        (f"<tool_call>\n{CALL}\n</tool_call>", "", 1),
        (f"Let me see. <tool_call>{CALL}</tool_call>", "Let me see. ", 1),
        (f"<tool_call>{CALL}</tool_call><tool_call>{CALL}</tool_call>", "", 2),
        (f"<tool_call>[{CALL}, {CALL}]</tool_call>", "", 2),
        (f"<tool_call>{CALL}", "", 1),
        (CALL, "", 1),
        (f"I will ask:\n\n{CALL}\n\nThe tool said that it snows.", "I will ask:\n\n", 1),
        (f"\n```json\n{CALL}\n```", "", 1),
    ],
)
def test_calls_are_read_as_small_models_write_them_and_never_streamed_as_text(replying, written, text, calls):
    first, *rest = replying(written).bind_tools([weather]).stream("Snow?")
    reply = first + rest
    assert reply.text == text
    assert [call["args"] for call in reply.tool_calls] == [{"city": "Zürich"}] * calls
    assert len({call["id"] for call in reply.tool_calls}) == calls
    assert reply.response_metadata["finish_reason"] == "tool_calls"


@pytest.mark.parametrize(
    "written",
    [
        "1 < 2, and <b>so</b> on <tool",
        '{"name": "Ana"}',
        "[]",
        '<tool_call>{"name": "weather", "ar',
        'Here:\n{"name": "Ana"}\nDone.',
        f"A call looks like {CALL}.",
    ],
)
def test_what_is_not_a_call_stays_text(replying, written):
    reply = replying(written).bind_tools([weather]).invoke("Snow?")
    assert (reply.text, reply.tool_calls) == (written, [])


def test_an_agent_is_shown_its_tools_its_calls_and_their_results(replying):
    model = replying(f"<tool_call>{CALL}</tool_call>", "It snows.")
    result = create_agent(model, [weather], system_prompt="Be brief.").invoke(
        {"messages": [("user", "Snow?")]}
    )
    assert result["messages"][-1].text == "It snows."
    system, _, call, response = model._runtime.requests[-1].messages
    assert system["content"].startswith("Be brief.")
    assert weather.description in system["content"]
    assert call == {"role": "assistant", "content": f"<tool_call>\n{CALL}\n</tool_call>"}
    assert response == {"role": "user", "content": "<tool_response>\nSnow in Zürich\n</tool_response>"}


@pytest.mark.parametrize(
    ("choice", "offered", "forced"),
    [
        (None, True, False),
        ("auto", True, False),
        ("none", False, False),
        ("any", True, True),
        ("weather", True, True),
        ({"type": "function", "function": {"name": "weather"}}, True, True),
    ],
)
def test_tool_choice(replying, choice, offered, forced):
    model = replying(CALL)
    model.bind_tools([weather], tool_choice=choice).invoke("Snow?")
    [request] = model._runtime.requests
    assert ("weather" in json.dumps(request.messages), request.json_schema is not None) == (offered, forced)


def test_a_choice_of_an_unknown_tool_is_refused(replying):
    with pytest.raises(ValueError, match="'rain', which is not among the tools"):
        replying().bind_tools([weather], tool_choice="rain")


class Place(BaseModel):
    city: str


class Trip(BaseModel):
    to: Place


def ask(model, tools=(), **settings):
    """The reply to an app's request, and what the runtime was asked."""
    return bind_request(model, Request([], tools, settings)).invoke("Where?"), model._runtime.requests[-1]


def test_an_apps_settings_reach_the_runtime_and_the_rest_are_dropped(replying):
    settings = {"max_completion_tokens": 9, "temperature": 0.5, "stop": "x", "seed": 1, "store": False}
    reply, sent = ask(
        replying(f"<tool_call>{CALL}</tool_call>" * 2), [weather], **settings, parallel_tool_calls=False
    )
    assert (sent.max_tokens, sent.temperature, sent.stop, sent.json_schema) == (9, 0.5, ["x"], None)
    assert [call["name"] for call in reply.tool_calls] == ["weather"]


@pytest.mark.parametrize(("own", "thinks"), [(None, False), ("high", True)])
def test_a_requests_effort_gives_way_to_the_models_own(replying, own, thinks):
    assert ask(replying("Paris", reasoning_effort=own), reasoning_effort="none")[1].thinking == thinks


@pytest.mark.parametrize(
    ("response_format", "schema"),
    [(Trip, Trip.model_json_schema()), ({"type": "json_object"}, {"type": "object"})],
)
def test_a_reply_is_held_to_its_format(replying, response_format, schema):
    reply, sent = ask(replying('{"to": {"city": "Bern"}}'), response_format=response_format)
    assert (reply.text, sent.json_schema, sent.thinking) == ('{"to": {"city": "Bern"}}', schema, False)
    assert json.dumps(schema) in sent.messages[0]["content"]


def test_with_tools_and_a_format_a_reply_is_a_call_or_the_answer(replying):
    from jsonschema import validate

    model = replying(CALL, '{"to": {"city": "Bern"}}')
    (call, sent), (answer, _) = (ask(model, [weather], response_format=Trip) for _ in range(2))
    assert (call.tool_calls[0]["name"], answer.tool_calls) == ("weather", [])
    for text in (CALL, answer.text):
        validate(json.loads(text), sent.json_schema)


def test_an_agent_runs_on_a_local_candidate(replying, tmp_path):
    replying(f"<tool_call>{CALL}</tool_call>", "It snows.")
    agent = create_agent(ChatMetaThinker(candidates=[f"local:{tmp_path}@none"]), tools=[weather])
    messages = agent.invoke({"messages": "How is Zürich?"})["messages"]
    assert [message.text for message in messages[2:]] == ["Snow in Zürich", "It snows."]
