import pytest

from langgraph_metathinker.models.loading import KEY_VARIABLES, load_as_named
from langgraph_metathinker.models.prices import dollars
from langgraph_metathinker.tuning import shortlist as module
from langgraph_metathinker.tuning.questions import Logged, Question
from langgraph_metathinker.tuning.shortlist import expand_levels, is_same_model, logged_baseline, shortlist

TOKENS = {"input_tokens": 1000, "output_tokens": 100}
ROW = Question("1", "Hi", logged=Logged(usage=TOKENS))


@pytest.fixture(autouse=True)
def only_an_openai_key(monkeypatch):
    for variable in (each for names in KEY_VARIABLES.values() for each in names):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")


def test_a_star_gives_each_thinking_level():
    levels = [f"openai:gpt-5.4-mini@{level}" for level in ("none", "low", "medium", "high", "xhigh")]
    assert expand_levels(["a:b@low", "openai:gpt-5.4-mini@*", "openai:gpt-4.1@*"]) == [
        *("a:b@low", *levels, "openai:gpt-4.1")
    ]
    assert [
        name.partition("@")[2] for name in expand_levels(["openai:gpt-5-mini@*", "openai:o3-mini@*"])
    ] == [*("minimal", "low", "medium", "high", "low", "medium", "high")]
    with pytest.raises(ValueError, match="levels of openai:mine are not known"):
        expand_levels(["openai:mine@*"])


@pytest.mark.parametrize(
    ("logged", "baseline"),
    [
        ("gpt-4.1-2025-04-14", "openai:gpt-4.1-2025-04-14"),
        ("anthropic/claude-haiku-4-5", "anthropic:claude-haiku-4-5"),
        ("models/gemini-3.6-flash", "google_genai:gemini-3.6-flash"),
        ("ollama:llama3.2:3b", "ollama:llama3.2:3b"),
        ("our-deployment", None),
    ],
)
def test_the_baseline_is_the_model_that_answered_most(logged, baseline):
    assert (
        logged_baseline([Question("1", "Hi", logged=Logged(model=name)) for name in ("o3", logged, logged)])
        == baseline
    )


@pytest.mark.parametrize(
    ("logged", "candidate", "same"),
    [
        ("gpt-4.1-2025-04-14", "openai:gpt-4.1", True),
        ("anthropic/claude-haiku-4.5", "anthropic:claude-haiku-4-5-20251001@low", True),
        ("gpt-4.1-mini", "openai:gpt-4.1", False),
        ("mistral:7b", "ollama:gemma:7b", False),
    ],
)
def test_names_of_one_model(logged, candidate, same):
    assert is_same_model(logged, candidate) is same


def test_the_list_is_short_current_cheaper_and_from_providers_with_a_key():
    names = shortlist("anthropic:claude-opus-4-8", [ROW])
    costs = [dollars(name, **TOKENS) for name in [*names, "anthropic:claude-opus-4-8"]]
    assert 2 <= len(names) <= 3
    assert costs == sorted(costs)
    assert all(name.startswith("openai:") for name in names)
    assert all(load_as_named(name).profile.get("status") != "deprecated" for name in names)
    assert shortlist(names[0], [ROW]) == []


def test_only_chat_models_are_proposed(monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "unused")
    names = shortlist("openai:gpt-6.2-sol", [ROW])
    assert any("gemini" in name for name in names)
    assert all(load_as_named(name).profile["tool_calling"] for name in names)


@pytest.mark.parametrize(
    ("needs", "lack"),
    [
        ({"tools": ({"type": "function", "function": {"name": "f"}},)}, {"tool_calling": False}),
        (
            {"messages": ({"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]},)},
            {"image_inputs": False},
        ),
        ({"logged": Logged(usage=TOKENS | {"input_tokens": 9000})}, {"max_input_tokens": 8000}),
    ],
)
def test_a_model_that_cannot_take_the_log_is_left_out(monkeypatch, needs, lack):
    cheapest, profile = shortlist("openai:gpt-5.5", [ROW])[0], module._profile
    monkeypatch.setattr(module, "_profile", lambda name: profile(name) | (lack if name == cheapest else {}))
    assert cheapest in shortlist("openai:gpt-5.5", [ROW])
    assert cheapest not in shortlist("openai:gpt-5.5", [ROW, Question("2", "Hi", **needs)])
