import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_metathinker import Budget, Game24, Style, create_metathinker
from tests.fakes import APPLES, cut_off, scripted


def test_a_word_problem_gets_one_call_one_reply_and_plain_json():
    model = scripted(reason="apples = 3 + 2 = 5\nAnswer: 5")
    result = create_metathinker(model).invoke({"messages": [("user", APPLES)]})

    assert [message.type for message in result["messages"]] == ["human", "ai"]
    assert result["messages"][-1].text == "apples = 3 + 2 = 5\nAnswer: 5"
    assert set(result) == {"messages", "reasoning"}
    reasoning = result["reasoning"]
    assert json.loads(json.dumps(reasoning)) == reasoning
    assert {key: reasoning[key] for key in ("answer", "status", "stopped", "error", "kind", "style")} == {
        "answer": "5",
        "status": "unchecked",
        "stopped": None,
        "error": None,
        "kind": "arithmetic",
        "style": "sot",
    }
    (call,) = model.calls
    assert (call.step, call.style) == ("reason", "sot")
    assert reasoning["usage"]["input_tokens"] == call.input_tokens
    assert reasoning["usage"]["output_tokens"] == call.output_tokens


def test_batch_and_stream_agree_with_invoke():
    graph = create_metathinker(scripted(reason="Answer: 5"))
    assert [each["reasoning"]["answer"] for each in graph.batch([{"question": APPLES}] * 3)] == ["5"] * 3
    updates = list(graph.stream({"question": APPLES}))
    assert [next(iter(update)) for update in updates] == ["analyze", "linear", "check", "respond"]
    assert updates[-1]["respond"]["reasoning"]["answer"] == "5"


def test_xray_shows_the_subgraphs():
    nodes = create_metathinker(scripted()).get_graph(xray=True).nodes
    assert {"analyze", "linear:reason", "tot:propose", "aot:evaluate", "check", "respond"} <= set(nodes)


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"question": "  "}, "empty"),
        ({"messages": []}, "no question"),
        ({"messages": [("user", "hi"), ("assistant", "hello")]}, "no question"),
        ({"question": 7}, "must be a string"),
        ({"question": APPLES, "options": {"style": "zot"}}, "'zot'.*cot, cod, sot"),
        ({"question": APPLES, "options": {"stile": "cot"}}, "'stile'.*style, kind, effort, budget, choices"),
        ({"question": APPLES, "options": {"effort": "max"}}, "'low', 'medium' or 'high'"),
        ({"question": APPLES, "options": {"kind": "poem"}}, "'arithmetic', 'math'"),
        ({"question": APPLES, "options": {"budget": {"max_calls": 0}}}, "max_calls\n.*greater than 0"),
        ({"question": APPLES, "options": {"budget": {"calls": 1}}}, "'calls'.*max_tokens, max_calls"),
    ],
)
def test_bad_input_is_named_before_any_call(given, named):
    model = scripted()
    with pytest.raises(ValueError, match=named):
        create_metathinker(model).invoke(given)
    assert not model.calls


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"styles": ["cot", "zot"]}, "'zot'.*cot, cod"),
        ({"styles": []}, "empty"),
        ({"styles": "cot"}, "a list"),
        ({"styles": ["cot", Style(name="cot", description="", instructions="Guess.")]}, "taken"),
        ({"selector": "best"}, "'best'.*auto, prompted"),
        ({"effort": "max"}, "'low', 'medium' or 'high'"),
        ({"budget": {"max_tokens": 0}}, "greater than 0"),
        ({"checkers": ["sql"]}, "callable"),
        ({"domains": [Game24]}, "not a domain"),
    ],
)
def test_bad_settings_are_named(settings, named):
    with pytest.raises(ValueError, match=named):
        create_metathinker(scripted(), **settings)


def test_a_request_may_name_any_built_in_style_unless_the_offer_was_limited(run):
    model = scripted(reason="Answer: 5")
    assert run(create_metathinker(model), APPLES, style="aot_prompt")["style"] == "aot_prompt"
    with pytest.raises(ValueError, match=r"Valid values: cod, none\."):
        run(create_metathinker(model, styles=["cod"]), APPLES, style="cot")


def test_a_named_style_runs_alone_and_the_kind_is_not_open(run):
    model = scripted()
    reasoning = run(create_metathinker(model, selector="prompted", effort="high"), "hello!", style="cod")
    assert [(call.step, call.style) for call in model.calls] == [("reason", "cod")]
    assert reasoning["kind"] != "open"
    assert reasoning["status"] == "no_answer"


def test_an_open_request_gets_one_plain_call_even_at_high_effort(run):
    model = scripted(reason="Here:\n```python\nprint({1})\n```\nEnjoy.")
    reasoning = run(create_metathinker(model, effort="high"), "Write a haiku about rain")
    assert (reasoning["kind"], reasoning["style"], reasoning["answer"]) == ("open", "direct", "print({1})")
    assert [call.text for call in model.calls] == ["Write a haiku about rain"]


@pytest.mark.parametrize(("first", "told"), [("", "no answer"), (cut_off("so 3 + 2"), "cut off")])
def test_medium_tries_another_style_and_says_why(run, first, told):
    model = scripted(sot=first, cot="Answer: 5")
    reasoning = run(create_metathinker(model), APPLES)
    assert (reasoning["answer"], reasoning["style"]) == ("5", "cot")
    assert reasoning["attempts"][0]["answer"] is None
    assert told in model.calls[1].last
    assert reasoning["usage"]["calls"] == sum(each["usage"]["calls"] for each in reasoning["attempts"]) == 2


def test_low_makes_one_attempt_and_shows_its_text_though_it_has_no_answer():
    graph = create_metathinker(scripted(reason=cut_off("so 3 + 2")), effort="low")
    result = graph.invoke({"question": APPLES})
    assert [each["outcome"] for each in result["reasoning"]["attempts"]] == ["cut_off"]
    assert result["messages"][-1].text == "so 3 + 2"


def test_high_stops_when_two_agree_and_keeps_them_independent(run):
    model = scripted(sot="Answer: 777", cot="Answer: 5", tot_prompt="Answer: 5.0", cod="Answer: 777")
    reasoning = run(create_metathinker(model, effort="high"), APPLES)
    assert (reasoning["answer"], reasoning["status"], len(model.calls)) == ("5", "agreed", 3)
    assert all(call.last == APPLES for call in model.calls)


@pytest.mark.parametrize(
    "given",
    [
        {"question": "Where do fish live?", "options": {"choices": ["sky", "river"]}},
        {"question": "Where do fish live?\nA) sky\nB) river"},
        {"question": "Where do fish live?\n(a) sky\n(b) river", "options": {"choices": ["sky", "river"]}},
    ],
)
def test_choices_are_shown_once_and_the_answer_is_a_letter(given):
    model = scripted(reason="Answer: river")
    assert create_metathinker(model).invoke(given)["reasoning"]["answer"] == "B"
    assert model.calls[-1].last.count("river") == 1


def test_a_follow_up_is_answered_in_its_conversation():
    model = scripted(reason="Answer: 60")
    graph = create_metathinker(model, checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    graph.invoke({"question": "A crate holds 12 bottles. How many bottles are in 3 crates?"}, thread)
    model.calls.clear()
    result = graph.invoke({"question": "and for 5 crates?"}, thread)

    assert model.steps == ["reason"]
    assert all("12 bottles" in call.text for call in model.calls)
    assert [message.type for message in result["messages"]] == ["human", "ai"] * 2
    assert result["reasoning"]["usage"]["calls"] == 1


def test_the_last_user_message_outranks_question():
    model = scripted(reason="Answer: 5")
    result = create_metathinker(model).invoke({"messages": [HumanMessage(APPLES)], "question": "stale"})
    assert (model.calls[0].last, len(result["messages"])) == (APPLES, 2)


def test_system_prompt_goes_with_reasoning_and_braces_stay_text(run):
    style = Style(name="sets", description="sets", instructions="Write sets as {a, b} and {0}.")
    model = scripted(reason="Answer: {1}")
    graph = create_metathinker(model, styles=[style], system_prompt="Be {terse}.")
    assert run(graph, "What is {1, 2} minus {2}? {x} %s", style="sets")["answer"] == "{1}"
    assert all(part in model.calls[0].text for part in ("{a, b} and {0}", "Be {terse}.", "{x} %s"))


def test_meta_reports_the_style_it_named(run):
    model = scripted(meta="Kind: arithmetic\n**Style:** Tally Marks\nWhy: small counts.\n|||||\nAnswer: 5")
    reasoning = run(create_metathinker(model), APPLES, style="meta")
    assert (reasoning["style"], reasoning["answer"], len(model.calls)) == ("meta", "5", 1)
    assert "Tally Marks: small counts." in reasoning["rationale"]


@pytest.mark.parametrize(
    ("question", "sentence"),
    [
        ("¿Cuántas manzanas tiene Ana si compra 3?", "No tengo respuesta"),
        ("Wie viele Äpfel hat Tom?", "Ich habe keine Antwort"),
        ("小明有几个苹果？", "没有答案"),
        ("太郎はりんごを何個持っていますか。", "答えはありません"),
        ("17 * 23", "I have no answer"),
    ],
)
def test_code_writes_in_the_language_of_the_question(question, sentence):
    result = create_metathinker(scripted()).invoke({"question": question, "options": {"style": "cot"}})
    assert result["messages"][-1].text.startswith(sentence)


def test_thinking_is_kept_out_of_the_reply():
    result = create_metathinker(scripted(reason="<think>hm</think>It is 5.\nAnswer: 5")).invoke(
        {"question": APPLES}
    )
    assert result["messages"][-1].text == "It is 5.\nAnswer: 5"


def test_usage_is_estimated_when_the_provider_gives_none(run):
    usage = run(create_metathinker(scripted(reason=AIMessage("Answer: 5"))), APPLES)["usage"]
    assert usage["estimated"] and usage["input_tokens"] > 0 and usage["output_tokens"] > 0


class TestBudget:
    def test_a_call_that_cannot_be_paid_for_does_not_start(self):
        model = scripted(reason="Answer: 5")
        result = create_metathinker(model, budget=Budget(max_tokens=30)).invoke({"question": APPLES})
        assert not model.calls
        assert (result["reasoning"]["status"], result["reasoning"]["stopped"]) == ("no_answer", "max_tokens")
        assert "max_tokens" in result["messages"][-1].text

    def test_output_is_capped_to_what_is_left(self, run):
        reasoning = run(create_metathinker(scripted(reason="1 " * 999)), APPLES, budget={"max_tokens": 400})
        assert (reasoning["answer"], reasoning["stopped"]) == (None, "max_tokens")
        assert reasoning["usage"]["input_tokens"] + reasoning["usage"]["output_tokens"] <= 400

    def test_the_best_so_far_comes_back_with_the_limit(self, run):
        graph = create_metathinker(scripted(reason="Answer: 5"), effort="high", budget=Budget(max_calls=1))
        reasoning = run(graph, APPLES)
        assert (reasoning["answer"], reasoning["status"], reasoning["stopped"]) == (
            "5",
            "unchecked",
            "max_calls",
        )

    def test_an_option_replaces_only_the_limit_that_it_names(self, run):
        graph = create_metathinker(scripted(), budget=Budget(max_calls=1))
        assert run(graph, APPLES, budget={"max_tokens": 9_000})["usage"]["calls"] == 1

    def test_the_last_call_goes_to_the_answer_and_not_to_the_selector(self, run):
        model = scripted(reason="Answer: 5")
        reasoning = run(create_metathinker(model, selector="prompted"), APPLES, budget={"max_calls": 1})
        assert (model.steps, reasoning["answer"], reasoning["stopped"]) == (["reason"], "5", None)
        assert "no room" in reasoning["rationale"]

    def test_a_slow_call_is_given_up(self, run):
        reasoning = run(
            create_metathinker(scripted(delay=60, reason="Answer: 5")), APPLES, budget={"max_seconds": 0.2}
        )
        assert (reasoning["status"], reasoning["stopped"]) == ("no_answer", "max_seconds")


@pytest.mark.parametrize(("options", "shown"), [({}, False), ({"style": "sot"}, True)])
def test_a_model_that_thinks_gets_a_visible_chain_of_thought_only_if_one_is_named(run, options, shown):
    model = scripted(reason="Answer: 5").model_copy(update={"profile": {"reasoning_output": True}})
    run(create_metathinker(model), APPLES, **options)
    assert ("short equations" in model.calls[0].text, "Answer:" in model.calls[0].text) == (shown, True)


def test_a_verified_answer_is_not_shown_beside_a_reply_that_denies_it():
    model = scripted(reason="8/(3-8/3) doesn't work.\nAnswer: No solution exists.")
    result = create_metathinker(model).invoke(
        {"question": "Make 24 from 3 3 8 8", "options": {"style": "cot"}}
    )
    reasoning, text = result["reasoning"], result["messages"][-1].text
    assert "No solution" not in text
    assert reasoning["status"] != "verified" or reasoning["answer"] in text


def test_a_cap_on_the_reply_gives_the_part_that_fits():
    model = scripted(reason="one two three " * 20)
    options = {"max_output_tokens": 20, "effort": "low"}
    result = create_metathinker(model).invoke({"question": APPLES, "options": options})
    assert len(result["messages"][-1].text.split()) == 20
    assert result["reasoning"]["attempts"][0]["outcome"] == "cut_off"
