"""Thinking levels, output caps and sampling settings, as each provider's server receives them."""

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda

from langgraph_metathinker import Budget
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.models import thinking
from langgraph_metathinker.models.ladder import load_ladder
from langgraph_metathinker.models.thinking import BRIEF_THINKING_ROOM, THINKING_ROOM
from langgraph_metathinker.request import Request
from tests.fakes import Scripted
from tests.mock_provider import KEY, Fail, MockProvider, Say
from tests.production.running import call
from tests.production.wires import WIRES, serving

REPLY, SELECTION = 4096, 60
OFF = {"type": "disabled"}
TOOL = {"name": "add", "description": "Add.", "parameters": {"type": "object", "properties": {}}}


def budget(tokens):
    return {"type": "enabled", "budget_tokens": tokens}


def sent(provider, settings, level=None, step="reason", bound=None, **arguments):
    """The request that one call makes. The user's model must be left as it was."""
    with serving(provider, "Answer: 7", **settings) as (server, model):
        before = repr(model)
        candidate = Candidate(model.bind(**bound) if bound else model, reasoning_effort=level)
        _, caller = call(candidate, step, **arguments)
    assert (caller.fault, repr(model)) == (None, before)
    return server.requests[0]


def flat(request):
    """The request's settings. Gemini's client spells them in either case, so they are made alike."""
    body = request.body | request.body.get("options", {}) | request.body.get("generationConfig", {})
    thinking = body.get("thinkingConfig", {}).items()
    return body | {key.replace("_", "").lower(): value for key, value in thinking}


def assert_has(request, expected):
    assert {key: flat(request).get(key) for key in expected} == expected


@pytest.mark.parametrize(
    ("provider", "settings", "level", "expected"),
    [
        (
            "openai",
            {"model": "gpt-5.4-mini", "reasoning_effort": "high"},
            "low",
            {"reasoning_effort": "low", "chat_template_kwargs": None},
        ),
        (
            "openai",
            {"model": "gpt-5.4", "reasoning_effort": "none", "temperature": 0},
            "low",
            {"temperature": None},
        ),
        ("openai", {"model": "gpt-4.1"}, "none", {"reasoning_effort": None}),
        ("openai", {}, "turbo", {"reasoning_effort": "turbo"}),
        (
            "openai",
            {"extra_body": {"top_k": 5, "chat_template_kwargs": {"x": 1}}},
            "none",
            {"top_k": 5, "chat_template_kwargs": {"x": 1, "enable_thinking": False}},
        ),
        ("openai", {"model": "Qwen/Qwen3-8B"}, "high", {"chat_template_kwargs": {"enable_thinking": True}}),
        (
            "openai",
            {"extra_body": {"reasoning": {"max_tokens": 9000}}},
            "low",
            {"reasoning": {"effort": "low"}},
        ),
        ("responses", {"model": "gpt-5.4"}, "high", {"reasoning": {"effort": "high"}}),
        (
            "responses",
            {"model": "gpt-5.4", "reasoning": {"effort": "high", "summary": "auto"}},
            "low",
            {"reasoning": {"effort": "low", "summary": "auto"}},
        ),
        (
            "anthropic",
            {"model": "claude-opus-4-7", "thinking": OFF},
            "low",
            {"output_config": {"effort": "low"}, "thinking": {"type": "adaptive", "display": "summarized"}},
        ),
        (
            "anthropic",
            {"model": "claude-opus-5", "effort": "max"},
            "none",
            {"output_config": None, "thinking": OFF},
        ),
        (
            "anthropic",
            {"model": "claude-haiku-4-5", "temperature": 0},
            "medium",
            {"output_config": None, "thinking": budget(8192), "temperature": None},
        ),
        ("anthropic", {"model": "claude-haiku-4-5", "thinking": budget(5000)}, "none", {"thinking": OFF}),
        ("google", {"model": "gemini-3.5-flash", "thinking_level": "high"}, "low", {"thinkinglevel": "LOW"}),
        (
            "google",
            {"model": "gemini-3.5-flash", "thinking_config": {"thinking_budget": 9000}},
            "low",
            {"thinkinglevel": "LOW", "thinkingbudget": None},
        ),
        ("google", {"model": "gemini-2.5-pro"}, "low", {"thinkinglevel": None, "thinkingbudget": 2048}),
        ("google", {"thinking_level": "high"}, "none", {"thinkinglevel": None, "thinkingbudget": 0}),
        ("ollama", {"reasoning": True}, "none", {"think": False}),
        ("ollama", {"model": "gpt-oss:20b"}, "high", {"think": "high"}),
    ],
)
def test_a_level_reaches_the_wire(provider, settings, level, expected):
    assert_has(sent(provider, settings, level), expected)


@pytest.mark.parametrize(
    ("provider", "bound", "expected"),
    [
        ("openai", {"reasoning_effort": "high", "seed": 1}, {"reasoning_effort": "low", "seed": 1}),
        ("responses", {"reasoning": {"effort": "high"}}, {"reasoning": {"effort": "low"}}),
        ("anthropic", {"effort": "high"}, {"output_config": {"effort": "low"}}),
        ("google", {"thinking_level": "high"}, {"thinkinglevel": "LOW"}),
        (
            "google",
            {"generation_config": {"thinking_config": {"thinking_budget": 9}}},
            {"thinkinglevel": "LOW"},
        ),
        ("ollama", {"reasoning": "high"}, {"think": "low"}),
    ],
)
def test_a_level_replaces_a_bound_one(provider, bound, expected):
    assert_has(sent(provider, {}, "low", bound=bound), expected)


@pytest.mark.parametrize(
    ("provider", "model", "level", "valid"),
    [
        ("openai", "gpt-6-astra", "none", "low, medium, high, xhigh, max"),
        ("anthropic", "claude-fable-5", "none", "low, medium, high, xhigh, max"),
        ("anthropic", "claude-sonnet-4-6", "xhigh", "none, low, medium, high, max"),
        ("anthropic", "claude-haiku-4-5", "max", "none, low, medium, high"),
        ("google", "gemini-3.1-pro-preview", "minimal", "low, medium, high"),
        ("ollama", "gpt-oss:20b", "none", "low, medium, high"),
    ],
)
def test_a_level_that_the_model_cannot_take_is_refused_at_once(provider, model, level, valid):
    with serving(provider, "", model=model) as (_, model), pytest.raises(ValueError, match=f": {valid}.$"):
        load_ladder(Candidate(model, reasoning_effort=level))


def test_a_level_cannot_be_set_on_a_chain():
    with pytest.raises(ValueError, match="set it on the chat model inside"):
        load_ladder(Candidate(RunnableLambda(str), reasoning_effort="low"))


def test_a_level_reaches_fallbacks_and_configurable_models():
    with serving("openai", Fail(500)) as (down, first), MockProvider("Answer: 7") as server:
        second = init_chat_model(model_provider="openai", base_url=server.url, api_key=KEY)
        candidate = Candidate(first.with_fallbacks([second]), reasoning_effort="low")
        call(candidate, config={"configurable": {"model": "gpt-5.4"}})
    assert_has(down.requests[0], {"reasoning_effort": "low"})
    assert_has(server.requests[0], {"reasoning_effort": "low", "model": "gpt-5.4"})


@pytest.mark.parametrize(
    ("provider", "settings", "expected", "room"),
    [
        ("openai", {"model": "gpt-5.4-mini", "reasoning_effort": "high"}, {"reasoning_effort": "none"}, 0),
        ("openai", {"model": "gpt-6-astra"}, {"reasoning_effort": "low"}, BRIEF_THINKING_ROOM),
        ("openai", {"reasoning_effort": "high"}, {"reasoning_effort": "low"}, BRIEF_THINKING_ROOM),
        ("openai", {"model": "gpt-4.1"}, {"reasoning_effort": None}, 0),
        ("openai", {"model": "o3"}, {"reasoning_effort": "low"}, BRIEF_THINKING_ROOM),
        ("openai", {"model": "qwen3:8b", "reasoning_effort": "high"}, {"reasoning_effort": "none"}, 0),
        (
            "openai",
            {"extra_body": {"chat_template_kwargs": {"enable_thinking": True}}},
            {"reasoning_effort": None, "chat_template_kwargs": {"enable_thinking": False}},
            0,
        ),
        (
            "anthropic",
            {"model": "claude-opus-5", "effort": "max"},
            {"thinking": OFF, "output_config": {"effort": "low"}},
            0,
        ),
        ("openai", {}, {"reasoning_effort": None, "chat_template_kwargs": None}, 0),
        ("anthropic", {"model": "claude-haiku-4-5", "thinking": budget(30_000)}, {"thinking": OFF}, 0),
        ("anthropic", {"model": "claude-fable-5"}, {"output_config": {"effort": "low"}}, BRIEF_THINKING_ROOM),
        ("google", {"model": "gemini-3.5-flash"}, {"thinkinglevel": "MINIMAL"}, BRIEF_THINKING_ROOM),
        ("ollama", {"reasoning": True}, {"think": False}, 0),
    ],
)
def test_a_call_that_only_chooses_runs_at_the_lowest_level(provider, settings, expected, room):
    request = sent(provider, settings, step="select")
    assert_has(request, expected)
    assert request.cap == SELECTION + room


@pytest.mark.parametrize(
    ("provider", "settings", "level", "thinks"),
    [
        ("openai", {"model": "gpt-5.4-mini"}, None, False),
        ("openai", {"model": "gpt-5.4-mini"}, "low", True),
        ("openai", {"model": "gpt-5.5"}, None, True),
        ("openai", {"model": "gpt-5.5"}, "none", False),
        ("openai", {"model": "o3"}, None, True),
        ("anthropic", {"model": "claude-haiku-4-5"}, None, False),
        ("anthropic", {"model": "claude-haiku-4-5"}, "low", True),
        ("anthropic", {"model": "claude-fable-5"}, None, True),
        ("google", {"model": "gemini-3.5-flash"}, None, True),
        ("google", {"model": "gemini-3.5-flash"}, "minimal", False),
        ("ollama", {}, None, False),
        ("ollama", {"reasoning": True}, None, True),
    ],
)
def test_a_rung_knows_whether_it_thinks(provider, settings, level, thinks):
    with serving(provider, "", **settings) as (_, model):
        assert thinking.thinks(load_ladder(Candidate(model, reasoning_effort=level)).rungs[0].model) == thinks


@pytest.mark.parametrize(
    ("provider", "settings", "cap"),
    [
        ("openai", {"model": "gpt-5.4-mini", "reasoning_effort": "none"}, REPLY),
        ("responses", {"model": "gpt-5.5", "reasoning": {"effort": "none", "summary": "auto"}}, REPLY),
        ("anthropic", {"model": "claude-opus-5", "thinking": OFF}, REPLY),
        ("google", {"model": "gemini-2.5-flash-lite", "thinking_budget": 0}, REPLY),
        ("anthropic", {"model": "claude-opus-4-7", "max_tokens": 128_000}, 128_000),
        ("anthropic", {"model": "claude-opus-4-7"}, REPLY + THINKING_ROOM),
        ("anthropic", {"thinking": budget(20_000)}, REPLY + 20_000),
        ("anthropic", {"thinking": {"type": "adaptive"}, "max_tokens": 4096}, 4096),
        ("openai", {"extra_body": {"reasoning": {"max_tokens": 30_000}}}, REPLY + 30_000),
        ("google", {"thinking_config": {"thinking_budget": 24_000}}, REPLY + 24_000),
    ],
)
def test_the_cap_follows_the_settings(provider, settings, cap):
    assert sent(provider, settings).cap == cap


class Gateway(Scripted):
    """Has the fields in which Bedrock's and OpenRouter's classes keep a thinking budget."""

    reasoning: dict | None = None

    def _reply(self, messages, run_manager):
        self.script["seen"] = self
        return super()._reply(messages, run_manager)


class Converse(Gateway):
    additional_model_request_fields: dict | None = None


@pytest.mark.parametrize("limit", [None, 10_000])
def test_a_thinking_budget_is_seen_and_kept_below_the_cap_at_a_gateway(limit):
    bedrock = Converse(script={}, additional_model_request_fields={"thinking": budget(30_000), "top_k": 1})
    router = Gateway(script={}, reasoning={"max_tokens": 30_000})
    for model in (bedrock, router):
        call(model, output_limit=limit)
        assert model.calls[0].cap == (limit or REPLY + 30_000)
    tokens = 5000 if limit else 30_000
    assert bedrock.script["seen"].additional_model_request_fields == {"thinking": budget(tokens), "top_k": 1}
    assert router.script["seen"].reasoning == {"max_tokens": tokens}


@pytest.mark.parametrize("config", [{"max_output_tokens": 50_000}, {"max_output_tokens": None}, {"top_k": 3}])
def test_geminis_bound_generation_config_keeps_the_cap(config):
    assert sent("google", {}, bound={"generation_config": config}, output_limit=300).cap == 300


@pytest.mark.parametrize(("model", "max_tokens"), [("qwen3:8b", REPLY), ("ft:gpt-4.1:org:1", None)])
def test_ollama_gets_the_cap_under_the_name_that_it_reads(model, max_tokens):
    assert_has(sent("openai", {"model": model}), {"max_tokens": max_tokens})


@pytest.mark.parametrize("wording", ["max_model_len=8192", "max_model_len=max_total_tokens=8192"])
def test_vllms_refusal_of_a_cap_is_met_once_and_remembered(wording):
    def vllm(request):
        if request.cap + request.input_tokens > 8192:
            return Fail(400, f"max_tokens={request.cap} cannot be greater than {wording}. Ask for fewer.")
        return Say("Answer: 7", hidden_tokens=100)

    with serving("openai", vllm) as (server, model):
        ladder = load_ladder(model)
        results = [call(ladder) for _ in range(3)]
    assert [(reply.text, caller.usage["calls"]) for reply, caller in results] == [
        ("Answer: 7", n) for n in (1, 2, 1)
    ]
    assert 8000 < server.requests[-1].cap < 8192


@pytest.mark.parametrize(
    ("settings", "arguments", "cap"),
    [
        ({}, {"output_limit": 9000}, 9000),
        ({"reasoning_effort": "high"}, {"output_limit": 500}, 500),
        ({"max_tokens": 700}, {"output_limit": 9000}, 700),
        ({"model": "gpt-5.4-mini", "max_tokens": 700}, {"reply_limit": 50}, 50),
        ({"reasoning_effort": "high"}, {"reply_limit": 50}, 50 + THINKING_ROOM),
    ],
)
def test_a_calls_own_limit_replaces_the_default_cap(settings, arguments, cap):
    assert sent("openai", settings, **arguments).cap == cap


def test_reaching_a_calls_own_limit_does_not_stop_the_turn():
    with serving("openai", "word " * 100) as (_, model):
        reply, caller = call(model, output_limit=20)
    assert (reply.finished, caller.stopped) == (False, None)


SAMPLING = Request([], settings={"temperature": 1.5, "top_p": 0.5, "seed": 3, "stop": "END"})


@pytest.mark.parametrize(
    ("provider", "settings", "expected"),
    [
        ("openai", {}, {"temperature": 1.5, "top_p": 0.5, "seed": 3, "stop": ["END"]}),
        ("openai", {"model": "gpt-5.5"}, {"temperature": None, "top_p": None, "seed": 3, "stop": None}),
        ("responses", {}, {"temperature": 1.5, "seed": None, "stop": None}),
        ("anthropic", {}, {"temperature": 1, "top_p": None, "seed": None, "stop_sequences": ["END"]}),
        ("anthropic", {"thinking": budget(2000)}, {"temperature": None, "stop_sequences": ["END"]}),
        ("google", {}, {"temperature": 1.5, "topP": 0.5, "seed": 3, "stopSequences": ["END"]}),
        ("ollama", {"stop": ["X"]}, {"temperature": 1.5, "top_p": 0.5, "seed": 3, "stop": ["END"]}),
    ],
)
def test_sampling_settings_go_only_where_the_model_takes_them(provider, settings, expected):
    assert_has(sent(provider, settings, request=SAMPLING), expected)


def test_tools_and_their_calls_are_reserved_in_the_budget():
    long = "word " * 1000
    history = [AIMessage("", tool_calls=[{"name": "add", "args": {"a": long}, "id": "1"}])]
    bind = {"bind": lambda model: model.bind_tools([TOOL | {"description": long}])}
    for arguments in ({"messages": history}, bind):
        assert sent("openai", {}, budget=Budget(max_tokens=3000), **arguments).cap < 2000


def test_tools_with_a_level_go_to_the_responses_api_and_keep_the_wrappers():
    with serving("openai", "Answer: 7", WIRES["responses"], model="gpt-5.4") as (server, model):
        candidate = Candidate(model.bind(user="ana").with_retry(), reasoning_effort="low")
        reply, _ = call(candidate, bind=lambda model: model.bind_tools([TOOL]))
    assert (reply.text, server.requests[0].path) == ("Answer: 7", "/v1/responses")
    assert_has(server.requests[0], {"reasoning": {"effort": "low"}, "user": "ana"})
    assert server.requests[0].body["tools"][0]["name"] == "add"
