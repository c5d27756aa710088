"""Loading a ladder: names, levels, and the errors for a bad list."""

import pytest
from langchain_openai import ChatOpenAI

from langgraph_metathinker.candidates import Candidate, Price
from langgraph_metathinker.models.ladder import load_ladder, states_useful_confidence
from tests.docs_runner import run_page
from tests.fakes import Scripted, scripted
from tests.mock_provider import KEY
from tests.production.wires import WIRES, serving


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


@pytest.mark.parametrize(
    ("text", "model", "level"),
    [
        ("openai:gpt-5.4-mini", "gpt-5.4-mini", None),
        ("openai:gpt-5.4-mini@low", "gpt-5.4-mini", "low"),
        ("openai:gpt-5.4-mini@HIGH", "gpt-5.4-mini", "high"),
        ("openai:qwen3:8b@none", "qwen3:8b", "none"),
        ("openai:claude-haiku-4-5@20251001", "claude-haiku-4-5@20251001", None),
        ("openai:claude-haiku-4-5@20251001@low", "claude-haiku-4-5@20251001", "low"),
        ("openai:@cf/meta/llama-3-8b", "@cf/meta/llama-3-8b", None),
        ("openai:qwen3-8b@q4_k_m", "qwen3-8b@q4_k_m", None),
        ("openai:gpt-5.4@latest", "gpt-5.4@latest", None),
        ("openai:ours@production", "ours@production", None),
    ],
)
def test_only_a_thinking_level_is_split_from_a_name(text, model, level):
    ladder = load_ladder(text)
    (rung,) = ladder.rungs
    assert (rung.name, rung.model.model_name, rung.model.reasoning_effort) == (text, model, level)
    assert rung.reasoning_effort == level


def test_a_default_name_is_the_models_own_with_its_level():
    model = ChatOpenAI(model="gpt-5.4")
    candidates = [
        model.with_retry(),
        Candidate(model, reasoning_effort="high"),
        Candidate("openai:gpt-5.4", reasoning_effort="low"),
        Candidate(model, name="big"),
        scripted(),
    ]
    names = ["gpt-5.4", "gpt-5.4@high", "openai:gpt-5.4@low", "big", "Scripted"]
    assert list(load_ladder(candidates).by_name) == names


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ([], "empty"),
        (["openai:gpt-5.4", "openai:gpt-5.4"], "2 candidates are named 'openai:gpt-5.4'"),
        ("openai:gpt-5.4@hihg", "'hihg'. Valid levels: none, low, medium, high, xhigh"),
        ("openai:gpt-5.4@", "no thinking level after"),
        ("openai:gpt-4.1@high", "Valid levels: none"),
        (Candidate("openai:gpt-5.4@low", reasoning_effort="high"), "one thinking level"),
        ([["openai:gpt-5.4"]], "is not a model"),
        ([None], "is not a model"),
    ],
)
def test_a_bad_ladder_gets_a_clear_error(models, message):
    with pytest.raises(ValueError, match=message):
        load_ladder(models)


@pytest.mark.parametrize("bad", [{"name": " "}, {"style": 3}, {"reasoning_effort": 1}, {"price": 2}])
def test_a_bad_candidate_names_the_argument(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Candidate("openai:gpt-5.4", **bad)


@pytest.mark.parametrize("dollars", [-1, float("nan"), float("inf")])
def test_a_price_is_a_finite_amount(dollars):
    with pytest.raises(ValueError, match="input"):
        Price(input=dollars, output=1)


def test_a_candidates_repr_does_not_show_a_key():
    assert KEY not in repr(Candidate(ChatOpenAI(default_headers={"X-Api-Key": KEY}), name="mine"))


def test_the_utility_rung_is_the_cheapest_by_price_or_else_the_first():
    assert load_ladder(["openai:gpt-5.4", "openai:gpt-5.4-nano"]).utility.name == "openai:gpt-5.4-nano"
    ladder = load_ladder(["openai:ours", "openai:gpt-5.4-nano@high"])
    assert ladder.utility.name == "openai:ours"
    assert ladder.only("openai:gpt-5.4-nano@high").utility.model.reasoning_effort == "none"


@pytest.mark.parametrize("provider", ["openai", "anthropic", "google_genai", "ollama"])
@pytest.mark.parametrize("variable", ["OUR_KEY", None])
def test_a_named_model_gets_its_own_server_and_only_the_key_that_is_meant_for_it(
    provider, variable, monkeypatch
):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.setenv(name, "the-providers-key")
    monkeypatch.setenv("OUR_KEY", "the-servers-key")
    with serving(provider.removesuffix("_genai"), "Hello.") as (server, _):
        url = server.url if provider == "openai" else server.origin
        ladder = load_ladder(Candidate(f"{provider}:mock", base_url=url, api_key_env=variable))
        assert load_ladder(ladder.rungs).rungs[0].model.invoke("Hi").text == "Hello."
    headers = str(server.requests[0].headers)
    assert ("the-servers-key" in headers, "the-providers-key" in headers) == (bool(variable), False)


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"api_key_env": "NO_SUCH_KEY"}, "needs a key: set NO_SUCH_KEY"),
        ({"api_key_env": "sk-secret"}, "not the key itself"),
        ({"base_url": "localhost:8000"}, "must start with http"),
    ],
)
def test_a_wrong_server_or_key_is_named(settings, error):
    with pytest.raises(ValueError, match=error):
        load_ladder(Candidate("openai:mock", **settings))


def test_a_base_url_is_never_ignored():
    with serving("openai", "") as (_, model), pytest.raises(ValueError, match="given by name"):
        load_ladder(Candidate(model, base_url="http://127.0.0.1:1/v1"))


def test_confidence_counts_unless_the_model_is_small_or_may_be():
    expected = {
        "ollama": {"llama3.2": False, "llama3.2:3b": False, "llama3.1:8b": True, "kimi-k2:cloud": True},
        "openai": {"llama3.2": False, "SmolLM2-360M": False, "Qwen/Qwen3-32B": True, "gpt-6-luna": True},
    }
    for provider, names in expected.items():
        with serving(provider, "") as (server, _):
            models = {name: WIRES[provider].model(server, model=name) for name in names}
        assert {name: states_useful_confidence(Candidate(each)) for name, each in models.items()} == names
    assert states_useful_confidence(Candidate(Scripted(script={})))


def test_the_models_page(monkeypatch):
    assert run_page("docs/models.md", monkeypatch)["result"]["reasoning"]["answer"] == "5"
