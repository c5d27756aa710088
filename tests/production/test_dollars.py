"""What a call costs, and the budget in dollars."""

import subprocess
import sys

import genai_prices
import pytest
from langchain_core.messages import AIMessage, HumanMessage

from langgraph_metathinker import Budget
from langgraph_metathinker.budget import NO_USAGE, add_usage, upgrade_usage
from langgraph_metathinker.candidates import Candidate, Price
from langgraph_metathinker.models.ladder import load_ladder
from langgraph_metathinker.models.prices import dollars, quote
from langgraph_metathinker.models.replies import usage_of
from tests.mock_provider import KEY, Fail, Say
from tests.production.running import call
from tests.production.wires import serving

RELEASED_USAGE = {"calls": 1, "input_tokens": 10, "output_tokens": 5, "seconds": 0.5, "estimated": False}


def listed(name, provider=None, **tokens):
    price = genai_prices.calc_price(genai_prices.Usage(**tokens), name, provider_id=provider)
    return pytest.approx(float(price.total_price))


@pytest.mark.parametrize(
    ("provider", "name"),
    [
        ("openai", "gpt-5.4-mini"),
        ("openai", "deepseek-chat"),
        ("responses", "gpt-5.4-mini"),
        ("anthropic", "claude-haiku-4-5"),
        ("google", "gemini-3.5-flash"),
    ],
)
@pytest.mark.parametrize("streaming", [False, True])
def test_a_call_is_priced_by_the_models_name_with_cached_input_at_its_own_rate(provider, name, streaming):
    say = Say("Answer: 7", hidden_tokens=50, cached_tokens=10)
    with serving(provider, say, model=name, streaming=streaming) as (server, model):
        usage = call(model)[1].usage
    read = server.requests[0].input_tokens
    assert usage["cost"] == listed(name, input_tokens=read, output_tokens=52, cache_read_tokens=10)
    assert (usage["cached_tokens"], usage["reasoning_tokens"]) == (10, 0 if provider == "anthropic" else 50)


@pytest.mark.parametrize(("provider", "name"), [("openai", "ours"), ("ollama", "deepseek-r1:8b")])
def test_an_unknown_price_is_none(provider, name):
    with serving(provider, "Answer: 7", model=name) as (_, model):
        assert call(model)[1].usage["cost"] is None
        with pytest.raises(ValueError, match=f"none is known for '{name}'"):
            load_ladder(model).require_prices()


@pytest.mark.parametrize(("cached_input", "cached_price"), [(None, 2), (0.5, 0.5), (0, 0)])
def test_the_users_price_wins(cached_input, cached_price):
    with serving("openai", Say("Answer: 7", cached_tokens=10), model="gpt-4.1") as (server, model):
        usage = call(Candidate(model, price=Price(input=2, output=100, cached_input=cached_input)))[1].usage
    fresh = server.requests[0].input_tokens - 10
    assert usage["cost"] == pytest.approx((fresh * 2 + 10 * cached_price + 2 * 100) / 1e6)


@pytest.mark.parametrize(
    ("details", "tokens"),
    [
        ({"cache_creation": 600}, {"cache_write_tokens": 600}),
        (
            {"cache_creation": 0, "ephemeral_5m_input_tokens": 400, "ephemeral_1h_input_tokens": 200},
            {"cache_write_tokens": 600, "cache_write_1h_tokens": 200},
        ),
        ({"flex_cache_read": 600, "flex": 400}, {"cache_read_tokens": 600}),
        ({"cache_read": 5000}, {"cache_read_tokens": 1000}),
    ],
)
def test_cache_details_are_priced_under_each_of_their_names(details, tokens):
    counts = {"input_tokens": 1000, "output_tokens": 10}
    message = AIMessage("7", usage_metadata={**counts, "total_tokens": 1010, "input_token_details": details})
    with serving("anthropic", "", model="claude-haiku-4-5") as (_, model):
        usage = usage_of(load_ladder(model).rungs[0], message)
    assert usage["cost"] == listed("claude-haiku-4-5", **counts, **tokens)


@pytest.mark.parametrize("price", [None, Price(input=1000, output=1000)])
def test_a_fallback_is_priced_as_itself_and_the_refused_request_is_free(price):
    with (
        serving("openai", Fail(500), model="gpt-5.4") as (_, first),
        serving("anthropic", "Answer: 7", model="claude-haiku-4-5") as (server, second),
    ):
        candidate = Candidate(first.with_fallbacks([second]), price=price)
        reply, caller = call(candidate)
    expected = listed("claude-haiku-4-5", input_tokens=server.requests[0].input_tokens, output_tokens=2)
    assert (caller.usage["calls"], caller.usage["cost"]) == (2, expected)
    assert usage_of(load_ladder(candidate).rungs[0], reply.message)["cost"] == expected


TOKENS = {"input_tokens": 100_000, "output_tokens": 10_000}


def reply_from(**metadata):
    return AIMessage("7", usage_metadata={**TOKENS, "total_tokens": 110_000}, response_metadata=metadata)


def candidate_at(name, base_url, **settings):
    """Nothing is sent to the address."""
    from langchain.chat_models import init_chat_model

    return Candidate(init_chat_model(name, base_url=base_url, api_key=KEY, **settings), name=name)


def test_the_model_that_answered_is_priced():
    deployment = candidate_at("openai:gpt-4o", "https://ours.openai.azure.com/openai/v1")
    cost = usage_of(deployment, reply_from(model_name="gpt-4o-mini-2024-07-18"))["cost"]
    assert cost == listed("gpt-4o-mini", **TOKENS)
    assert usage_of(deployment, reply_from(model_name="unlisted"))["cost"] == listed("gpt-4o", **TOKENS)


@pytest.mark.parametrize(
    ("name", "base_url", "listed_as"),
    [
        ("gpt-oss-120b", "https://api.cerebras.ai/v1", ("gpt-oss-120b", "cerebras")),
        ("openai/gpt-oss-120b", "https://api.groq.com/openai/v1", ("openai/gpt-oss-120b", "groq")),
        ("gpt-oss-120b", "http://127.0.0.1:1/v1", None),
        ("deepseek-r1", "http://127.0.0.1:1/v1", None),
        ("meta-llama/llama-3.3-70b-instruct", "http://127.0.0.1:1/v1", None),
        ("gpt-6-luna", "http://127.0.0.1:1/v1", ("gpt-6-luna", "openai")),
        ("anthropic/claude-haiku-4.5", "http://127.0.0.1:1/v1", ("claude-haiku-4-5", "anthropic")),
    ],
)
def test_the_base_url_decides_whose_price_it_is(name, base_url, listed_as):
    candidate = candidate_at(f"openai:{name}", base_url)
    expected = listed_as and listed(*listed_as, **TOKENS)
    assert (
        dollars(candidate, **TOKENS) == usage_of(candidate, reply_from(model_name=name))["cost"] == expected
    )


@pytest.mark.parametrize(
    ("name", "base_url", "bound", "reply", "rate"),
    [
        ("openai:gpt-6-luna", None, {"service_tier": "flex"}, {}, 0.5),
        ("openai:gpt-6-luna", None, {}, {"service_tier": "priority"}, 2),
        ("openai:gpt-6.1-terra", None, {}, {"service_tier": "priority"}, 2),
        ("openai:gpt-6-luna", None, {"service_tier": "priority"}, {"service_tier": "default"}, 1),
        ("openai:gpt-6-luna", "https://eu.api.openai.com/v1", {}, {}, 1.1),
        ("openai:gpt-4.1", "https://eu.api.openai.com/v1", {}, {}, 1),
        ("anthropic:claude-opus-5-5", None, {"speed": "fast"}, {}, 2),
        ("anthropic:claude-opus-5-5", None, {}, {"usage": {"speed": "fast", "inference_geo": "us"}}, 2.2),
        ("anthropic:claude-opus-5-5", None, {"inference_geo": "us"}, {}, 1.1),
        ("google_genai:gemini-3.6-flash", None, {"service_tier": "flex"}, {}, 0.5),
        ("google_genai:gemini-4-carbon", None, {"service_tier": "priority"}, {}, 1.8),
    ],
)
def test_a_tier_a_speed_and_a_region_change_the_rate(name, base_url, bound, reply, rate):
    model = candidate_at(name, base_url).model
    usage = usage_of(Candidate(model.bind(**bound)), reply_from(**reply), model=model)
    assert usage["cost"] / rate == listed(name.partition(":")[2], **TOKENS)


@pytest.mark.parametrize(
    "name", ["gpt-6-luna", "claude-haiku-5-5", "gemini-3.1-pro-preview", "deepseek-chat"]
)
@pytest.mark.parametrize("size", [0, 1000, 100_000, 100_001, 272_000, 300_000])
def test_a_name_is_priced_as_the_list_does_at_every_length(name, size):
    tokens = {"input_tokens": size, "cache_read_tokens": size // 2, "cache_write_tokens": size // 4}
    assert dollars(name, **tokens, output_tokens=9) == listed(name, **tokens, output_tokens=9)


def test_a_reply_from_any_other_model_is_priced_by_its_own_name():
    def cost(provider, name):
        return usage_of(None, reply_from(model_provider=provider, model_name=name))["cost"]

    assert cost("anthropic", "claude-haiku-4-5") == dollars("anthropic:claude-haiku-4-5", **TOKENS) == 0.15
    assert cost("openai", "gpt-4.1") == listed("gpt-4.1", **TOKENS)
    assert (
        cost("ollama", "deepseek-r1") is cost("openai", "gpt-oss-120b") is dollars("ollama:gpt-oss") is None
    )


def test_the_users_price_has_rates_for_cache_writes():
    tokens = {"input_tokens": 1_000_000, "cache_write_tokens": 600_000, "cache_write_1h_tokens": 100_000}
    model = candidate_at("openai:ours", None).model
    for rates, cost in [({}, 1), ({"cache_write": 2}, 1.6), ({"cache_write": 2, "cache_write_1h": 3}, 1.7)]:
        assert dollars(Candidate(model, price=Price(input=1, output=1, **rates)), **tokens) == cost


def test_a_quote_allows_for_the_cache_write_that_gpt_makes_unasked():
    assert quote(candidate_at("openai:gpt-6-luna", None), [], 100_000) == pytest.approx((0.0125, 0.5e-6))


def test_max_cost_lowers_the_cap_and_is_named_as_the_limit():
    with serving("openai", "word " * 5000, model="gpt-4.1") as (_, model):
        reply, caller = call(model, budget=Budget(max_cost=0.001))
    assert (reply.finished, caller.stopped) == (False, "max_cost")
    assert 0.0009 < caller.usage["cost"] <= 0.001


def test_no_call_starts_that_max_cost_cannot_pay_for():
    with serving("openai", "Answer: 7", model="gpt-4.1") as (server, model):
        reply, caller = call(model, budget=Budget(max_cost=0.00001))
    assert (reply, caller.stopped, caller.usage["cost"], server.requests) == (None, "max_cost", 0, [])


def test_max_cost_reserves_the_price_of_a_cache_write():
    block = {"type": "text", "text": "word " * 1000}
    with serving("anthropic", "Answer: 7", model="claude-haiku-4-5") as (server, model):
        for content in (block, block | {"cache_control": {"type": "ephemeral"}}):
            call(model, budget=Budget(max_cost=0.005), messages=[HumanMessage([content])])
    assert server.requests[1].cap < server.requests[0].cap - 200


def test_a_sum_is_unknown_if_any_part_is():
    priced = {**NO_USAGE, "calls": 1, "cost": 0.1}
    assert add_usage(add_usage(NO_USAGE, priced), {**priced, "cost": 0.2})["cost"] == 0.3
    assert add_usage(priced, {**priced, "cost": None})["cost"] is None
    assert add_usage(upgrade_usage(RELEASED_USAGE), priced)["cost"] is None


def test_usage_from_the_first_release_is_upgraded():
    assert upgrade_usage(RELEASED_USAGE) == {
        **RELEASED_USAGE,
        "cost": None,
        "reasoning_tokens": 0,
        "cached_tokens": 0,
    }
    assert upgrade_usage({**RELEASED_USAGE, "input_tokens": 0, "output_tokens": 0})["cost"] == 0


def test_the_price_list_is_loaded_only_when_needed_and_off_the_event_loop():
    program = """
import asyncio, sys, threading
from langgraph_metathinker import Budget
from langgraph_metathinker.budget import NO_USAGE
from langgraph_metathinker.jobs import adrive
from langgraph_metathinker.models.caller import Call, Caller
from langgraph_metathinker.models.ladder import as_rung
from tests.fakes import Scripted

class Named(Scripted):
    model_name: str = "gpt-4.1"

def ask(model):
    caller = Caller(as_rung(model), Budget(), NO_USAGE, {})
    asyncio.run(adrive(caller.ask(Call("reason", [], 10))))
    return caller.usage["cost"]

threads = []
sys.addaudithook(lambda event, args: event == "import" and args[0] == "genai_prices"
                 and threads.append(threading.current_thread()))
assert "genai_prices" not in sys.modules
assert ask(Named(script={"reason": "7"})) > 0
assert threads and threading.main_thread() not in threads
"""
    subprocess.run([sys.executable, "-c", program], check=True)
