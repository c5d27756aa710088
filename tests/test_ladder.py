"""A ladder with no router. The scripted models prove when it climbs, and never that climbing pays."""

import json

import pytest
from langchain_core.messages import AIMessage

from langgraph_metathinker import Budget, Candidate, Price, Verdict, create_metathinker
from tests.fakes import APPLES, cut_off, scripted
from tests.mock_provider import MockProvider

TOAST = "Write a toast for my sister's wedding."
DOWN = ConnectionError("down")


def says(answer, confidence=None):
    return f"Answer: {answer}" + ("" if confidence is None else f"\nConfidence: {confidence}")


def ladder(*replies, **settings):
    """Candidates named a, b, c and so on, each ten times as dear as the last."""
    candidates = [
        Candidate(scripted(reason=reply), name=chr(ord("a") + n), price=Price(input=10**n, output=4 * 10**n))
        for n, reply in enumerate(replies)
    ]
    return create_metathinker(candidates, **settings), [each.model for each in candidates]


def tried(reasoning):
    return "".join(attempt["candidate"] for attempt in reasoning["attempts"])


@pytest.mark.parametrize(
    ("effort", "replies", "path", "winner", "status"),
    [
        ("low", [says(1, 10), says(2)], "a", "a", "unchecked"),
        ("medium", [says(1, 95), says(2)], "a", "a", "unchecked"),
        ("medium", [says(1, 94), says(2, 99), says(3)], "ab", "b", "unchecked"),
        ("medium", [says(1), says(2), says(3), says(4), says(5)], "abcde", "e", "unchecked"),
        ("medium", [says(1, 50), says(1, 50), says(3)], "ab", "b", "agreed"),
        ("medium", ["", cut_off("Let me"), says(3)], "abc", "c", "unchecked"),
        ("medium", [DOWN, says(2)], "ab", "b", "unchecked"),
        ("medium", [says(1, 50), ""], "ab", "a", "unchecked"),
        ("medium", [says(1, 50), DOWN], "ab", "a", "unchecked"),
        ("medium", ["", ""], "abb", "b", "no_answer"),
        ("high", [says(1, 100), says(1), says(3)], "ab", "b", "agreed"),
        ("high", [says(1), says(2), says(1), says(4)], "abc", "c", "agreed"),
        ("high", [says(1), says(2), says(3)], "abc", "c", "unchecked"),
        ("high", [says("5 g"), says("5 mg")], "ab", "b", "unchecked"),
    ],
)
def test_where_it_stops_and_who_wins(run, effort, replies, path, winner, status):
    reasoning = run(ladder(*replies)[0], APPLES, effort=effort)
    assert (tried(reasoning), reasoning["candidate"], reasoning["status"]) == (path, winner, status)
    assert json.loads(json.dumps(reasoning)) == reasoning


def test_it_says_why_it_climbed_and_stopped_and_counts_every_dollar():
    graph, (a, b, _) = ladder(says(1, 60), says(2, 99), says(3))
    result = graph.invoke({"question": APPLES})
    reasoning, message = result["reasoning"], result["messages"][-1]

    assert reasoning["rationale"] == (
        "a stated 60% confidence, below 95%, so b is next. b stated 99% confidence, which is enough."
    )
    assert [attempt["arm"] for attempt in reasoning["attempts"]] == ["a/sot", "b/sot"]
    assert (message.text, reasoning["confidence"]) == ("Answer: 2", None)
    costs = [
        rate * (m.calls[0].input_tokens + 4 * m.calls[0].output_tokens) / 1e6 for rate, m in ((1, a), (10, b))
    ]
    assert [attempt["usage"]["cost"] for attempt in reasoning["attempts"]] == pytest.approx(costs)
    assert reasoning["usage"]["cost"] == pytest.approx(sum(costs))
    assert message.usage_metadata["input_tokens"] == a.calls[0].input_tokens + b.calls[0].input_tokens
    assert (a.calls[0].candidate, b.calls[0].candidate) == ("a", "b")


@pytest.mark.parametrize(
    ("effort", "asked"), [("low", [False]), ("medium", [True, False]), ("high", [False] * 2)]
)
def test_confidence_is_asked_only_where_it_can_change_what_happens(run, effort, asked):
    graph, models = ladder(says(1), says(2))
    run(graph, APPLES, effort=effort)
    assert ["Confidence:" in call.text for model in models for call in model.calls] == asked


def test_a_confidence_line_that_we_did_not_ask_for_stays_in_the_reply():
    result = create_metathinker(scripted(reason=says(5, 80))).invoke({"question": APPLES})
    assert (result["messages"][-1].text, result["reasoning"]["answer"]) == (says(5, 80), "5")


def test_code_outranks_confidence(run):
    graph, _ = ladder(says(4, 100), says(5, 1), says(6), checkers=[lambda _, answer: Verdict(answer == "5")])
    reasoning = run(graph, APPLES)
    assert (tried(reasoning), reasoning["status"]) == ("ab", "verified")


def test_a_fault_is_recorded_in_its_attempt_and_raised_only_if_all_are_down(run):
    reasoning = run(ladder(DOWN, says(2))[0], APPLES)
    assert reasoning["attempts"][0]["error"] == "ConnectionError: down"
    assert (reasoning["stopped"], reasoning["error"]) == (None, None)
    with pytest.raises(ConnectionError):
        run(ladder(DOWN, DOWN)[0], APPLES)


def test_a_selector_that_is_down_does_not_end_the_turn(run):
    first, second = scripted(select=DOWN, reason=DOWN), scripted(reason=says(5))
    graph = create_metathinker([Candidate(first, name="a"), Candidate(second, name="b")], selector="prompted")
    assert run(graph, APPLES)["answer"] == "5"


def test_a_search_whose_provider_is_down_goes_on_to_the_next(run):
    models = [scripted(propose=DOWN), scripted(propose="")]
    graph = create_metathinker(
        [Candidate(model, name=name) for model, name in zip(models, "ab", strict=True)]
    )
    reasoning = run(graph, "Make 24 from 3 3 8 8")
    assert [each["candidate"] for each in reasoning["attempts"]] == ["a", "b", None]
    assert reasoning["status"] == "verified"


@pytest.mark.parametrize(
    ("effort", "replies", "path"),
    [
        ("low", ["Cheers.", "Cheers!"], "a"),
        ("medium", ["Cheers.", "Cheers.", "Cheers!"], "c"),
        ("high", ["Cheers.", "Cheers!"], "b"),
        ("medium", ["Cheers.", "Cheers!", DOWN], "cb"),
    ],
)
def test_an_open_request_is_not_downgraded(run, effort, replies, path):
    assert tried(run(ladder(*replies)[0], TOAST, effort=effort)) == path


def test_an_open_request_with_a_checker_starts_cheap(run):
    graph, _ = ladder("Cheers.", "Cheers!", checkers=[lambda problem, answer: Verdict(True)])
    assert tried(run(graph, TOAST)) == "a"


def test_a_named_candidate_runs_alone(run):
    graph, (a, _, c) = ladder(says(1), says(2), says(3), selector="prompted")
    assert tried(run(graph, APPLES, candidate="b", effort="high")) == "bb"
    assert not a.calls and not c.calls
    with pytest.raises(ValueError, match=r"Unknown candidate 'd'.*a, b, c"):
        run(graph, APPLES, candidate="d")


def test_a_candidate_keeps_its_own_style_and_the_others_get_the_selector_s(run):
    model = scripted(cot=says(1), sot=says(2))
    graph = create_metathinker([Candidate(model, name="a", style="cot"), Candidate(model, name="b")])
    assert [each["arm"] for each in run(graph, APPLES)["attempts"]] == ["a", "b/sot"]
    with pytest.raises(ValueError, match="'cto'"):
        create_metathinker([Candidate(model, style="cto")])


def test_a_refusal_is_shown_and_not_retried_on_that_model():
    refusal = AIMessage("", additional_kwargs={"refusal": "I can't help with that."})
    model = scripted(reason=refusal)
    result = create_metathinker(model).invoke({"question": APPLES})
    assert "I can't help with that." in result["messages"][-1].text and len(model.calls) == 1
    assert tried(ladder(refusal, says(5))[0].invoke({"question": APPLES})["reasoning"]) == "ab"


def test_a_long_ladder_reaches_its_top_within_the_recursion_limit_of_batch():
    graph, _ = ladder(*map(says, range(10)))
    assert tried(graph.invoke({"question": APPLES})["reasoning"]) == "abcdefghij"
    assert graph.batch([{"question": APPLES}])[0]["reasoning"]["candidate"] == "j"


def test_a_limit_in_dollars_needs_prices(run):
    with pytest.raises(ValueError, match="price"):
        create_metathinker(scripted(), budget=Budget(max_cost=1))
    with pytest.raises(ValueError, match="price"):
        run(create_metathinker(scripted()), APPLES, budget={"max_cost": 1})


@pytest.mark.parametrize(
    ("name", "trusted"),
    [
        ("HuggingFaceTB/SmolLM3-3B", False),
        ("SmolLM2-360M-Instruct", False),
        ("qwen3:1.7b", False),
        ("llama-3.2-1b-instruct", False),
        ("qwen3:4b", True),
        ("Qwen3-30B-A3B", True),
        ("qwen2.5-14b-instruct-1m", True),
        ("llama3.2", False),
        ("an-alias-at-a-proxy", True),
        ("gpt-4.1-nano", True),
    ],
)
def test_a_very_small_models_confidence_is_not_asked_for_or_believed(name, trusted, run):
    with MockProvider(says(1, 100)) as provider:
        first = Candidate(provider.model(model=name), name="a")
        graph = create_metathinker([first, Candidate(scripted(reason=says(2)), name="b")])
        reasoning = run(graph, APPLES)
    assert tried(reasoning) == ("a" if trusted else "ab")
    assert ("Confidence:" in provider.requests[0].text) == trusted
    assert ("too small a model" in reasoning["rationale"]) != trusted
