"""An app's request reaches each provider as the app's own call would, or as near as the provider allows."""

import json
from contextlib import ExitStack
from functools import reduce
from operator import add

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

from langgraph_metathinker import ChatMetaThinker, create_metathinker
from langgraph_metathinker.models.binding import (
    Unsupported,
    adapt_settings,
    bind_request,
    own_settings,
)
from langgraph_metathinker.models.faults import is_outage, status_of
from langgraph_metathinker.models.providers import provider_of, providers_of, without_retries
from langgraph_metathinker.models.thinking import thinks, with_level
from langgraph_metathinker.request import Request
from tests.mock_provider import ChatCompletions, Fail, Say
from tests.production.wires import WIRES, serving

MARKER = {"type": "ephemeral"}
MESSAGES = [SystemMessage("Label the ticket."), HumanMessage("My card was charged twice.")]
LABEL = '{"label": "billing"}'


class Ticket(BaseModel):
    """A labelled ticket."""

    label: str


class Fields(BaseModel):
    found: dict[str, str]


@tool
def parcel(id: str, detailed: bool = False) -> str:
    """Find a parcel."""


@tool
def refund(order: int) -> str:
    """Refund an order."""


TOOLS = [parcel, refund]
FUNCTIONS = [convert_to_openai_tool(each) for each in TOOLS]
FORMAT = {"type": "json_schema", "json_schema": {"name": "Ticket", "schema": Ticket.model_json_schema()}}
UNTITLED = {"type": "object", "properties": {"label": {"type": "string"}}, "additionalProperties": False}
STRICT = {"type": "json_schema", "json_schema": {"name": "ticket", "schema": UNTITLED, "strict": True}}

OPENAI = ("openai", "responses")
ALL = tuple(WIRES)

# Each call that an app can make, and the providers whose LangChain class takes it.
CALLS = [
    ((), {}, ALL),
    (TOOLS, {}, ALL),
    (FUNCTIONS, {"tool_choice": "auto"}, ALL),
    (TOOLS, {"tool_choice": "any", "strict": True}, ALL),
    (TOOLS, {"tool_choice": "refund"}, ALL),
    (TOOLS, {"tool_choice": "none"}, (*OPENAI, "google")),
    (TOOLS, {"tool_choice": {"type": "function", "function": {"name": "refund"}}}, OPENAI),
    (TOOLS, {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}}, ("anthropic",)),
    (TOOLS, {"parallel_tool_calls": False}, (*OPENAI, "anthropic")),
    (TOOLS, {"response_format": FORMAT}, ALL),
    (TOOLS, {"response_format": Ticket}, (*OPENAI, "anthropic")),
    ((), {"response_format": STRICT}, ALL),
    ((), {"response_format": Ticket}, (*OPENAI, "anthropic")),
    ((), {"response_format": {"type": "json_object"}}, (*OPENAI, "google", "ollama")),
    ((), {"stop": ["\n"]}, ALL),
    ((), {"temperature": 0}, (*OPENAI, "anthropic", "google")),
    ((), {"max_tokens": 9000}, (*OPENAI, "anthropic")),
    ((), {"max_output_tokens": 9000, "top_k": 3}, ("google",)),
    ((), {"seed": 0}, ("openai", "google")),
    ((), {"reasoning_effort": "low"}, (*OPENAI, "anthropic", "google")),
    ((), {"options": {"num_ctx": 9000}, "reasoning": False}, ("ollama",)),
    ((), {"cache_control": MARKER, "thinking": {"type": "enabled", "budget_tokens": 2000}}, ("anthropic",)),
    ((), {"store": False, "verbosity": "low", "service_tier": "flex", "extra_body": {"a": 1}}, OPENAI),
]


@pytest.fixture(scope="module")
def mocks():
    """One mock and one model of each provider."""
    with ExitStack() as stack:
        yield {name: stack.enter_context(serving(name, LABEL)) for name in WIRES}


def send(model, tools=(), messages=MESSAGES, **settings):
    bound = bind_request(model, Request(messages, tools, settings))
    return bound.invoke(providers_of(bound)[0].acceptable(messages))


def body_of(provider, name, tools=(), messages=MESSAGES, level=None, **settings):
    """What a model of this name is sent."""
    with serving(provider, LABEL, model=name) as (server, model):
        send(with_level(model, level) if level else model, tools, messages, **settings)
    return server.requests[-1].body


@pytest.mark.parametrize(
    ("provider", "tools", "settings"),
    [(provider, tools, settings) for tools, settings, providers in CALLS for provider in providers],
)
def test_the_provider_gets_what_the_apps_own_call_sends(mocks, provider, tools, settings):
    server, model = mocks[provider]
    (model.bind_tools(tools, **settings) if tools else model.bind(**settings)).invoke(MESSAGES)
    assert send(model, tools, **settings).text == LABEL
    direct, ours = server.requests[-2:]
    assert (ours.path, ours.body) == (direct.path, direct.body)


@pytest.mark.parametrize("provider", ALL)
@pytest.mark.parametrize("schema", [Ticket, Ticket.model_json_schema()], ids=["class", "dict"])
@pytest.mark.parametrize(
    "how", [{}, {"method": "function_calling"}, {"method": "json_schema", "strict": True}]
)
def test_structured_output_is_the_models_own(mocks, provider, schema, how):
    server, model = mocks[provider]
    model.with_structured_output(schema, include_raw=True, **how).invoke(MESSAGES)
    assert send(model, structured_output={"schema": schema, **how}).text == LABEL
    assert server.requests[-1].body == server.requests[-2].body


def test_a_wrapped_model_keeps_its_own_arguments_and_the_request_wins(mocks):
    server, model = mocks["openai"]
    send(model.bind(seed=1, temperature=1, extra_body={"a": 1}).with_retry(), TOOLS, temperature=0, b=2)
    assert server.requests[-1].body.items() >= {"seed": 1, "temperature": 0, "a": 1, "b": 2}.items()


def test_a_chain_takes_no_settings_and_no_format(mocks):
    chain = RunnableLambda(lambda messages: messages) | mocks["openai"][1]
    assert send(chain, temperature=0, max_tokens=9, reasoning_effort="low").text == LABEL
    with pytest.raises(Unsupported, match="response_format"):
        send(chain, response_format=STRICT)


CLIENT = {
    "temperature": 0.5,
    "top_p": 0.9,
    "max_completion_tokens": 700,
    "seed": 7,
    "stop": "END",
    "n": 1,
    "logprobs": True,
    "top_logprobs": 2,
    "frequency_penalty": 0.1,
    "logit_bias": {"5": 1},
    "store": False,
    "metadata": {"team": "a"},
    "user": "u1",
    "service_tier": "default",
    "verbosity": "low",
    "prompt_cache_key": "k",
    "modalities": ["text"],
    "cache_control": MARKER,
    "new_field": 1,
    "extra_body": {"newer_field": 2},
    "parallel_tool_calls": True,
    "response_format": STRICT,
    "tool_choice": {
        "type": "allowed_tools",
        "allowed_tools": {"mode": "auto", "tools": [{"type": "function", "function": {"name": "parcel"}}]},
    },
}


@pytest.mark.parametrize("provider", ALL)
def test_a_request_in_openais_form_works_on_every_provider(mocks, provider):
    server, model = mocks[provider]
    tools = [*FUNCTIONS, {"type": "function", "name": "ping"}]
    assert send(model, tools, **CLIENT).text == LABEL
    sent, body = server.requests[-1], json.dumps(server.requests[-1].body)
    assert sent.cap == 700
    assert '"temperature": 0.5' in body and '"label"' in body
    assert ("cache_control" in body) == (provider == "anthropic")
    for passed_on in ("new_field", "newer_field", "prompt_cache_key", "team", "allowed_tools", "refund"):
        assert (passed_on in body) == (provider in OPENAI), passed_on
    if provider == "openai":
        assert (sent.body["response_format"], sent.body["tools"][:2]) == (STRICT, FUNCTIONS)
    if provider == "responses":
        assert sent.body["tool_choice"]["tools"] == [{"type": "function", "name": "parcel"}]


@pytest.mark.parametrize("provider", ALL)
@pytest.mark.parametrize("settings", [{"response_format": Ticket}, {"structured_output": {"schema": Ticket}}])
@pytest.mark.parametrize("streamed", [False, True])
def test_json_that_is_cut_off_comes_back_as_a_message(mocks, provider, settings, streamed):
    bound = bind_request(mocks[provider][1], Request(MESSAGES, (), {**settings, "max_tokens": 1}))
    reply = reduce(add, bound.stream(MESSAGES)) if streamed else bound.invoke(MESSAGES)
    assert (reply.text, reply.usage_metadata["output_tokens"]) == ('{"label": ', 1)


@pytest.mark.parametrize("provider", ["openai", "responses", "anthropic", "google"])
def test_a_cut_stream_is_noticed(provider):
    with (
        serving(provider, Say("one two three", cut_after=1)) as (_, model),
        pytest.raises(IncompleteStreamError),
    ):
        list(bind_request(model, Request(MESSAGES)).stream(MESSAGES))


@pytest.mark.parametrize(
    ("provider", "name", "tools", "settings", "parameter"),
    [
        ("ollama", "llama3.2", FUNCTIONS, {"tool_choice": "required"}, "tool_choice"),
        ("anthropic", "claude-sonnet-5-5", FUNCTIONS, {"tool_choice": "required"}, "tool_choice"),
        ("google", "gemini-3.6-flash", FUNCTIONS, {"parallel_tool_calls": False}, "parallel_tool_calls"),
        ("anthropic", "claude-haiku-4-5", [{"type": "web_search"}], {}, "tools"),
        ("ollama", "llama3.2", [{"type": "web_search"}], {}, "tools"),
        ("anthropic", "claude-haiku-4-5", (), {"web_search_options": {}}, "web_search_options"),
    ],
)
def test_what_a_model_cannot_honour_is_named(provider, name, tools, settings, parameter):
    with pytest.raises(Unsupported, match=f"{name} cannot honour `{parameter}`"):
        body_of(provider, name, tools, **settings)


@pytest.mark.parametrize(
    ("provider", "name", "level", "effort", "sent"),
    [
        ("openai", "gpt-6-luna", None, "high", '"reasoning_effort": "high"'),
        ("openai", "gpt-6-luna", "low", "high", '"reasoning_effort": "low"'),
        ("openai", "gpt-6.2-sol", None, "none", '"reasoning_effort": "low"'),
        ("anthropic", "claude-haiku-4-5", None, "low", '"budget_tokens": 2048'),
        ("anthropic", "claude-haiku-5-5", None, "none", '"thinking": {"type": "disabled"}'),
        ("google", "gemini-3.6-flash", None, "xhigh", '"HIGH"'),
        ("google", "gemini-flash-lite-latest", None, "none", '"MINIMAL"'),
        ("google", "gemini-flash-latest", None, "minimal", '"LOW"'),
        ("ollama", "qwen3:8b", None, "none", '"think": false'),
        ("ollama", "qwen3:8b", None, "max", '"think": "high"'),
    ],
)
def test_a_requests_effort_holds_unless_the_candidate_has_a_level(provider, name, level, effort, sent):
    assert sent in json.dumps(body_of(provider, name, level=level, reasoning_effort=effort))


def test_a_model_that_cannot_think_gets_no_effort_and_one_that_thinks_no_temperature():
    assert "reasoning_effort" not in body_of("openai", "gpt-4.1", reasoning_effort="low")
    assert "think" not in body_of("ollama", "llama3.2", reasoning_effort="low")
    assert "temperature" not in body_of("openai", "gpt-5.4-mini", reasoning_effort="low", temperature=0)
    assert body_of("openai", "gpt-5.4-mini", temperature=0)["temperature"] == 0
    body = body_of("anthropic", "claude-haiku-4-5", level="high", temperature=0, max_tokens=4000)
    assert ("temperature" in body, body["max_tokens"], body["thinking"]["budget_tokens"]) == (
        False,
        4000,
        2000,
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"reasoning": {"effort": "medium"}, "include": []},
        {"thinking": {"type": "enabled", "budget_tokens": 2000}},
    ],
)
def test_a_compatible_server_gets_another_apis_thinking_as_an_effort(settings):
    body = body_of("openai", "qwen3", **settings)
    assert (body["reasoning_effort"], set(body) & set(settings)) == ("medium", set())


def test_a_candidates_level_also_wins_over_the_extra_body():
    extra_body = {"chat_template_kwargs": {"enable_thinking": True}, "top_k": 3}
    body = body_of("openai", "qwen3", level="none", extra_body=extra_body)
    assert (body["chat_template_kwargs"], body["top_k"]) == ({"enable_thinking": False}, 3)


@pytest.mark.parametrize(
    ("name", "thinking"),
    [
        ("claude-sonnet-4-6", {"type": "adaptive"}),
        ("claude-opus-4-6", {"type": "adaptive"}),
        ("claude-opus-4-5", {"type": "enabled", "budget_tokens": 16_000}),
    ],
)
def test_a_level_turns_thinking_on_where_an_effort_alone_does_not(name, thinking):
    body = body_of("anthropic", name, level="high")
    assert (body["thinking"], body["output_config"]) == (thinking, {"effort": "high"})


def test_haiku_5_5_is_known_to_think(mocks):
    model = WIRES["anthropic"].model(mocks["anthropic"][0], model="claude-haiku-5-5")
    assert (thinks(model), thinks(with_level(model, "none"))) == (True, False)


@pytest.mark.parametrize("name", ["gemini-flash-lite-latest", "gemini-pro-latest", "gemini-3.8-flash"])
def test_a_gemini_that_cannot_stop_thinking_says_so_at_once(mocks, name):
    with pytest.raises(ValueError, match=r"cannot take the thinking level 'none'\. Valid levels: .*low"):
        with_level(WIRES["google"].model(mocks["google"][0], model=name), "none")


def test_claude_at_an_effort_gives_structured_output_with_no_forced_call():
    body = body_of("anthropic", "claude-opus-4-8", level="high", structured_output={"schema": Ticket})
    assert ("tool_choice" in body, set(body["output_config"])) == (False, {"effort", "format"})


def test_a_format_among_the_models_own_settings_is_not_parsed_either(mocks):
    server = mocks["openai"][0]
    model = server.model(model_kwargs={"response_format": {"type": "json_object"}})
    assert send(model, max_tokens=1).response_metadata["finish_reason"] == "length"
    assert server.requests[-1].body["response_format"] == {"type": "json_object"}


@pytest.mark.parametrize("provider", ALL)
def test_structured_output_keeps_its_tools(mocks, provider):
    server, model = mocks[provider]
    send(model, structured_output={"schema": Ticket, "tools": TOOLS, "strict": True})
    assert all(word in json.dumps(server.requests[-1].body) for word in ('"label"', '"refund"'))


def test_claude_stops_thinking_to_make_a_forced_call():
    body = body_of("anthropic", "claude-haiku-4-5", TOOLS, level="low", tool_choice="required")
    assert (body["tool_choice"], body["thinking"]) == ({"type": "any"}, {"type": "disabled"})


@pytest.mark.parametrize("name", ["gpt-5.6-luna", "gpt-6-luna"])
def test_tools_take_a_thinking_gpt_to_responses_with_its_format(name):
    with serving("openai", LABEL, WIRES["responses"], model=name, seed=2) as (server, model):
        send(model, FUNCTIONS, response_format=STRICT, seed=1)
        adapted, _ = adapt_settings(model, {"seed": 1}, TOOLS)
        adapted.bind_tools(TOOLS).invoke(MESSAGES)
    assert [each.path for each in server.requests] == ["/v1/responses"] * 2
    assert server.requests[0].body["text"]["format"]["schema"] == UNTITLED
    assert not {"response_format", "seed"} & set(server.requests[0].body)


def test_we_know_which_api_chat_openai_will_call(mocks):
    from langchain_openai.data._profiles import _PROFILES

    for name in [*_PROFILES, "gpt-5-pro", "mock"]:
        model = mocks["openai"][1].model_copy(update={"model_name": name})
        for bound in ({}, {"tools": FUNCTIONS}, {"tools": [{"type": "web_search"}]}, {"reasoning": {}}):
            assert provider_of(model, bound).uses_responses == bool(model._use_responses_api(bound)), name


@pytest.mark.parametrize("tools", [(), FUNCTIONS])
@pytest.mark.parametrize(
    "settings",
    [
        {"response_format": {"type": "json_object"}},
        {"response_format": Fields},
        {"structured_output": {"schema": Fields, "method": "json_schema"}},
        {"structured_output": {"schema": None, "method": "json_mode"}},
    ],
)
def test_claude_is_asked_in_words_for_an_object_that_its_formats_would_close(mocks, tools, settings):
    with serving("anthropic", '```json\n{"found": {"a": "b"}}\n```') as (server, model):
        reply = send(model, tools, **settings)
    body = server.requests[0].body
    assert json.loads(reply.text) == {"found": {"a": "b"}}
    assert "output_config" not in body
    assert [("JSON" in block["text"]) for block in body["system"]] == [False, True]


def test_a_dict_field_is_filled_by_claude_in_the_graph_and_in_an_agent():
    def claude(request):
        is_closed = "format" in request.body.get("output_config", {})
        result = {"found": {} if is_closed else {"a": "b"}}
        return json.dumps({"reply": "Found.", "result": result} if '"reply"' in request.text else result)

    strategy, question = ProviderStrategy(Fields), {"messages": MESSAGES[1:]}
    with serving("anthropic", claude, model="claude-haiku-4-5") as (_, model):
        adapted, _ = adapt_settings(model, {}, response_format=Fields)
        for graph in (
            create_metathinker(model, response_format=strategy),
            create_agent(ChatMetaThinker(candidates=[model]), response_format=strategy),
            create_agent(adapted, response_format=strategy),
        ):
            assert graph.invoke(question)["structured_response"] == Fields(found={"a": "b"})


@pytest.mark.parametrize("provider", ALL)
def test_cache_markers_reach_only_claude(mocks, provider):
    server, model = mocks[provider]
    messages = [SystemMessage([{"type": "text", "text": "Rules.", "cache_control": MARKER}]), MESSAGES[1]]
    send(model, [FUNCTIONS[0] | {"cache_control": MARKER}], messages)
    assert json.dumps(server.requests[-1].body).count("cache_control") == 2 * (provider == "anthropic")
    assert providers_of(model)[0].acceptable(messages)[1] is messages[1]
    assert "cache_control" in messages[0].content[0]


@pytest.mark.parametrize(
    ("provider", "name"), [("anthropic", "claude-sonnet-5-6"), ("google", "gemini-3.6-flash")]
)
@pytest.mark.parametrize(
    "messages", [MESSAGES[:1], [*MESSAGES, AIMessage("It is")]], ids=["system", "prefill"]
)
def test_a_conversation_that_openai_takes_ends_with_the_user(provider, name, messages):
    body = body_of(provider, name, messages=messages)
    assert (body.get("messages") or body["contents"])[-1]["role"] == "user"


def tool_loop(**extras):
    call = AIMessage("", tool_calls=[{"id": "c1", "name": "parcel", "args": {}}], additional_kwargs=extras)
    return [MESSAGES[1], call, ToolMessage("In Leeds.", tool_call_id="c1")]


SIGNED = {"google": {"thought_signature": "c2lnLTE="}}


@pytest.mark.parametrize(
    ("extras", "signature"),
    [({}, "skip_thought_signature_validator"), ({"tool_call_extra_content": {"c1": SIGNED}}, "c2lnLTE=")],
)
def test_geminis_aliases_get_a_thought_signature(extras, signature):
    body = body_of("google", "gemini-flash-lite-latest", TOOLS, tool_loop(**extras))
    assert body["contents"][1]["parts"][0]["thoughtSignature"] == signature


class WithExtras(ChatCompletions):
    def _tool_calls(self, say):
        [call] = super()._tool_calls(say)["tool_calls"]
        return {"tool_calls": [call | {"extra_content": SIGNED}], "reasoning_content": "I need the tracker."}


@pytest.mark.parametrize("streamed", [False, True])
def test_a_compatible_server_gets_its_own_fields_back(streamed):
    with serving("openai", Say("", tool_call=("parcel", {})), WithExtras()) as (server, model):
        bound = bind_request(model, Request(MESSAGES, TOOLS))
        reply = reduce(add, bound.stream(MESSAGES)) if streamed else bound.invoke(MESSAGES)
        send(
            model, TOOLS, [*MESSAGES, reply, ToolMessage("In Leeds.", tool_call_id=reply.tool_calls[0]["id"])]
        )
    sent = server.requests[1].body["messages"][2]
    assert (sent["reasoning_content"], sent["tool_calls"][0]["extra_content"]) == (
        "I need the tracker.",
        SIGNED,
    )


def test_another_models_call_gets_the_field_that_a_compatible_server_insists_on():
    assert (
        body_of("openai", "deepseek-reasoner", TOOLS, tool_loop())["messages"][1]["reasoning_content"] == ""
    )
    [call] = body_of("openai", "gemini-3.8-flash", TOOLS, tool_loop())["messages"][1]["tool_calls"]
    assert call["extra_content"] == {"google": {"thought_signature": "skip_thought_signature_validator"}}


def test_openai_gets_no_field_of_another_providers():
    body = body_of("openai", "gpt-4.1", TOOLS, tool_loop(reasoning_content="Hm."))
    assert "Hm." not in json.dumps(body)


@pytest.mark.parametrize("provider", ALL)
def test_an_agents_own_settings_move_to_any_model(mocks, provider):
    server, model = mocks[provider]
    own = own_settings(mocks["openai"][0].model(temperature=0.5, max_tokens=77, seed=3))
    assert own == {"temperature": 0.5, "max_tokens": 77, "seed": 3}
    adapted, left = adapt_settings(model, own | {"cache_control": MARKER, "strict": True}, TOOLS)
    adapted.bind_tools(TOOLS, **left).invoke(MESSAGES)
    assert (server.requests[-1].cap, left["strict"]) == (77, True)
    assert own_settings(model) == {}


@pytest.mark.parametrize("provider", ["openai", "anthropic", "google"])
def test_without_retries_a_rate_limit_is_one_request(provider):
    script = ["Hello.", Fail(429, headers={"Retry-After": "20"})]
    with serving(provider, script, max_retries=3) as (server, model):
        model.invoke("Hi")  # its clients now exist
        with pytest.raises(Exception, match="429"):
            without_retries(model.bind(stop=["x"])).invoke("Hi")
    assert (len(server.requests), model.max_retries) == (2, 3)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "google", "ollama"])
def test_an_outage_is_told_from_a_wrong_request(provider):
    statuses = {400: False, 413: False, 422: False, 401: True, 404: True, 429: True, 500: True, 529: True}
    with serving(provider, [Fail(status) for status in statuses]) as (_, model):
        for status, expected in statuses.items():
            with pytest.raises(Exception, match="mock failed") as raised:
                model.invoke("Hi")
            assert (status_of(raised.value), is_outage(raised.value)) == (status, expected)
    with pytest.raises(Exception) as raised:
        model.invoke("Hi")  # the mock has stopped
    assert (status_of(raised.value), is_outage(raised.value)) == (None, True)
    assert not is_outage(ValueError("No such tool."))
