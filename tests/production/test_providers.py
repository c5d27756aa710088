"""Each provider's real class, against a mock of its wire format."""

import traceback

import pytest
from langchain_core.exceptions import IncompleteStreamError

from langgraph_metathinker import create_metathinker
from langgraph_metathinker.graph.linear import MAX_REPLY_TOKENS
from langgraph_metathinker.models.thinking import THINKING_ROOM
from tests.mock_provider import KEY, Fail, Say
from tests.production.running import (
    Trace,
    ainvoke,
    asking,
    astream,
    counts,
    counts_of,
    invoke,
    stream,
    stream_events,
)
from tests.production.wires import WIRES, serving

every_provider = pytest.mark.parametrize("provider", WIRES)
every_way = pytest.mark.parametrize("run", [invoke, ainvoke, stream, astream, stream_events])
whole_and_streamed = pytest.mark.parametrize("run", [invoke, stream])

CAP_SETTING = {"ollama": "num_predict", "google": "max_output_tokens"}


def own_cap(provider, cap):
    return {CAP_SETTING.get(provider, "max_tokens"): cap}


@every_provider
@every_way
def test_the_cap_reaches_the_wire_and_usage_counts_hidden_tokens(provider, run):
    with serving(provider, Say("3 + 4 = 7\nAnswer: 7", hidden_tokens=50)) as (server, model):
        reasoning = run(create_metathinker(model), asking(style="cot"))["reasoning"]
    assert reasoning["answer"] == "7"
    assert server.requests[0].cap == MAX_REPLY_TOKENS
    assert counts(reasoning["usage"]) == (1, server.requests[0].input_tokens, 57)
    assert not reasoning["usage"]["estimated"]


@every_provider
def test_no_step_sends_an_argument_that_a_plain_call_would_not(provider):
    def arguments(request):
        nested = request.body.get("options") or request.body.get("generationConfig") or {}
        return {*request.body, *nested}

    with serving(provider, "One idea.\nAnother idea.", **own_cap(provider, 500)) as (server, model):
        model.invoke([("system", "Be brief."), ("user", "Hello")])
        graph = create_metathinker(model, selector="prompted", styles=["tot"])
        reasoning = invoke(graph, asking(effort="low"))["reasoning"]
    plain, *ours = server.requests
    assert len(ours) > 3
    assert all(arguments(request) == arguments(plain) for request in ours)
    assert ours[0].cap < ours[-1].cap == 500
    assert counts(reasoning["usage"]) == counts_of(ours)


@every_provider
@whole_and_streamed
def test_truncation_is_noticed(provider, run):
    with serving(provider, "The total is 3 and then 4 more", **own_cap(provider, 4)) as (_, model):
        reasoning = run(create_metathinker(model), asking(style="cot"))["reasoning"]
    assert (reasoning["answer"], reasoning["attempts"][0]["outcome"]) == (None, "cut_off")


@every_provider
@whole_and_streamed
def test_a_cap_spent_on_hidden_tokens_stops_at_the_budget(provider, run):
    with serving(provider, Say("Answer: 7", hidden_tokens=10_000)) as (server, model):
        reasoning = run(create_metathinker(model), asking(budget={"max_tokens": 1000}))["reasoning"]
    assert (reasoning["status"], reasoning["stopped"]) == ("no_answer", "max_tokens")
    assert counts(reasoning["usage"]) == counts_of(server.requests)
    assert 800 < sum(counts_of(server.requests)[1:]) <= 1000


@every_provider
@pytest.mark.parametrize("run", [stream, astream, stream_events])
def test_a_cut_stream_is_not_a_finished_reply(provider, run):
    with (
        serving(provider, Say("Answer: 7 000", cut_after=2)) as (_, model),
        pytest.raises(IncompleteStreamError),
    ):
        run(create_metathinker(model), asking(style="cot"))


@pytest.mark.parametrize("provider", ["openai", "ollama"])
def test_a_server_that_never_sends_a_finish_reason_can_be_allowed(provider):
    with serving(provider, Say("Answer: 7", cut_after=2), require_finish_signal=False) as (_, model):
        assert stream(create_metathinker(model), asking(style="cot"))["reasoning"]["answer"] == "7"


@pytest.mark.parametrize("provider", ["openai", "responses", "anthropic", "google"])
@whole_and_streamed
@pytest.mark.parametrize("kind", ["arithmetic", "open"])
def test_a_refusal_is_not_an_answer(provider, run, kind):
    with serving(provider, Say("I will not say.\nAnswer: 7", refusal=True)) as (_, model):
        reasoning = run(create_metathinker(model), asking(kind=kind, effort="low"))["reasoning"]
    assert (reasoning["answer"], reasoning["status"]) == (None, "no_answer")


@every_provider
@pytest.mark.parametrize("run", [invoke, astream])
def test_an_echoed_key_is_hidden(provider, run):
    trace = Trace()
    with (
        serving(provider, Fail(401, f"Wrong key: {KEY}")) as (server, model),
        pytest.raises(Exception, match=r"Wrong key: \[key\]") as raised,
    ):
        run(create_metathinker(model), asking(), {"callbacks": [trace]})
    assert KEY in str(server.requests[0].headers)
    assert "Wrong key" in trace.text
    assert KEY not in trace.text + "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("provider", "settings"),
    [
        ("openai", {"model": "gpt-5.4-mini"}),
        ("openai", {"reasoning_effort": "low"}),
        ("responses", {"reasoning": {"effort": "low"}}),
        ("anthropic", {"model": "claude-haiku-4-5"}),
        ("ollama", {"reasoning": True}),
        ("google", {"thinking_budget": 2000}),
    ],
)
def test_a_model_known_to_think_gets_room_for_it(provider, settings):
    with serving(provider, "Answer: 7", **settings) as (server, model):
        invoke(create_metathinker(model), asking(style="cot"))
    assert server.requests[0].cap == MAX_REPLY_TOKENS + THINKING_ROOM


@pytest.mark.parametrize(
    ("provider", "thinking"),
    [
        ("openai", Say("Kind: arithmetic", hidden_tokens=500)),
        ("ollama", Say("Kind: arithmetic", hidden_tokens=500)),
        ("ollama", Say("<think>" + "Hmm. " * 500)),
    ],
)
def test_a_model_seen_to_think_gets_room_from_then_on(provider, thinking):
    with serving(provider, [thinking, Say("Answer: 7", hidden_tokens=5000)]) as (server, model):
        reasoning = invoke(create_metathinker(model, selector="prompted"), asking())["reasoning"]
    assert reasoning["answer"] == "7"
    assert [request.cap > THINKING_ROOM for request in server.requests] == [False, True]


def test_room_to_think_stays_under_the_models_maximum():
    profile = {"reasoning_output": True, "max_output_tokens": 8192}
    with serving("openai", "Answer: 7", profile=profile) as (server, model):
        invoke(create_metathinker(model), asking(style="cot"))
    assert server.requests[0].cap == 8192


@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize(
    ("max_tokens", "fits"),
    [
        (200_000, lambda thinking, cap: thinking["budget_tokens"] == 30_000 < cap),
        (10_000, lambda thinking, cap: 1024 <= thinking["budget_tokens"] == cap // 2),
        (1_500, lambda thinking, cap: thinking == {"type": "disabled"}),
    ],
)
def test_anthropics_thinking_budget_stays_under_the_cap(bound, max_tokens, fits):
    settings = {"thinking": {"type": "enabled", "budget_tokens": 30_000}}
    with serving("anthropic", "Answer: 7", model="claude-haiku-4-5", **{} if bound else settings) as (
        server,
        model,
    ):
        graph = create_metathinker(model.bind(**settings) if bound else model, selector="prompted")
        invoke(graph, asking(budget={"max_tokens": max_tokens}))
    selecting, reasoning = server.requests
    assert selecting.body["thinking"] == {"type": "disabled"}
    assert fits(reasoning.body["thinking"], reasoning.cap)


def test_ollamas_bound_options_keep_the_cap_and_the_context_size():
    with serving("ollama", "Answer: 7") as (server, model):
        invoke(create_metathinker(model.bind(options={"num_ctx": 9000})), asking(style="cot"))
    assert server.requests[0].body["options"] == {"num_ctx": 9000, "num_predict": MAX_REPLY_TOKENS}
