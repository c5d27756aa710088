"""Loading a ladder: names, levels, and the errors for a bad list."""

import pytest
from langchain_openai import ChatOpenAI

from langgraph_metathinker.candidates import Candidate, Price
from langgraph_metathinker.models.ladder import load_ladder
from tests.fakes import scripted
from tests.mock_provider import KEY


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
    assert (rung.reasoning_effort, ladder.plain) == (level, level is None)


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


def test_only_a_bare_model_is_plain():
    model = scripted()
    assert [load_ladder(each).plain for each in (model, [model], Candidate(model))] == [True, False, False]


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
    assert ladder.utility_for("openai:gpt-5.4-nano@high").model.reasoning_effort == "none"
