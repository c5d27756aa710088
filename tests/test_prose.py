"""A person who needs prose is never sent a terse prompt, and no selector call is paid to find that out."""

from pathlib import Path

import pytest

from langgraph_metathinker import Candidate, Style, create_metathinker
from langgraph_metathinker.selection.kinds import needs_prose
from scripts.kinds.corpus import HERE, read_model_labelled
from tests.fakes import APPLES, scripted
from tests.shared import read_rows

EVERYDAY = read_rows(Path(__file__).with_name("cases") / "everyday-requests.jsonl")
TABLETS = "I took 8 tablets of 500 mg today. How many more can I take?"
ADVICE = "That is 4,000 mg, the most for one day. Take no more, and call a pharmacist if the pain goes on."
FOREIGN = "¿Cuánto es 3 por 4?"
UNITS = Style(name="units", description="physics with speeds and forces", instructions="Carry units.")


def is_terse(call):
    return any(words in call.text for words in ("No sentences", "five words", "only the result"))


def test_everyday_requests_get_one_call_and_its_whole_reply():
    model = scripted(reason=ADVICE)
    graph = create_metathinker(model)
    for row in EVERYDAY:
        if row["needs_prose"]:
            model.calls.clear()
            result = graph.invoke({"question": row["request"]})
            assert (model.steps, result["messages"][-1].text) == (["reason"], ADVICE), row
            assert not is_terse(model.calls[0]), row


def test_requests_that_want_a_bare_answer_get_one():
    model = scripted(reason="Answer: B")
    graph = create_metathinker(model)
    held_out = [
        each.question for each in read_model_labelled(HERE / "everyday_held_out.txt") if each.label == "bare"
    ]
    for question in [*held_out, *(row["request"] for row in EVERYDAY if not row["needs_prose"])]:
        model.calls.clear()
        graph.invoke({"question": question, "options": {"effort": "low"}})
        assert model.steps == ["reason"] and '"Answer:"' in model.calls[0].text, question


@pytest.mark.parametrize(
    "request_",
    [
        "i bought 3 tickets at 40 each, what do they come to",
        "Our flat has 2 rooms of 12 m2. What is the area?",
        "Tom has 5 pears and eats 2. How many are left? How many has he eaten?",
        "What is 12 * 4, and is that more than 50?",
        "Why is 7 * 8 equal to 56?",
        "A child had 3 doses of 5 ml. How many ml is that?",
        "A crate holds 24 cans. How many is too many?",
    ],
)
def test_the_wording_can_overrule_a_sum(run, request_):
    assert needs_prose(request_)
    assert run(create_metathinker(scripted(reason=ADVICE)), request_)["style"] in ("adaptive", "direct")


@pytest.mark.parametrize(
    "question", [APPLES, "Tell me what 81 / 9 is.", "What is 17 * 23??", "Who won World War I?"]
)
def test_a_plain_question_shows_no_need_of_prose(question):
    assert not needs_prose(question)


def test_when_unsure_the_one_call_may_still_give_an_answer(run):
    model = scripted(reason="3 por 4 son 12.\nAnswer: 12")
    reasoning = run(create_metathinker(model), FOREIGN)
    assert (reasoning["style"], reasoning["answer"], model.steps) == ("adaptive", "12", ["reason"])
    assert reasoning["kind"] != "open" and "one definite answer" in model.calls[0].text


@pytest.mark.parametrize(
    ("styles", "used"),
    [
        (["sot", "cot"], "cot"),
        (["sot", "cod"], "direct"),
        (["sot", "adaptive"], "adaptive"),
        ([UNITS], "direct"),
    ],
)
def test_a_list_of_styles_is_kept_to_but_never_forces_a_sketch(run, styles, used):
    model = scripted(reason=ADVICE)
    assert run(create_metathinker(model, styles=styles), TABLETS)["style"] == used
    assert model.steps == ["reason"] and not is_terse(model.calls[0])


def test_a_doubt_does_not_leave_the_users_only_styles_unused(run):
    model = scripted(select="Kind: math\nStyle: units", reason="Answer: 12")
    assert run(create_metathinker(model, styles=[UNITS]), FOREIGN)["style"] == "units"


@pytest.mark.parametrize(
    "reply", ["Kind: arithmetic\nStyle: sot", "Kind: math\nStyle: cot", "Kind: arithmetic\nStyle: zot", "Hm."]
)
def test_the_prompted_selector_cannot_send_a_person_a_sketch(run, reply):
    model = scripted(select=reply, reason=ADVICE)
    reasoning = run(create_metathinker(model, selector="prompted"), TABLETS)
    assert (reasoning["answer"], model.steps) == (ADVICE, ["select", "reason"])
    assert not is_terse(model.calls[-1])


def test_what_the_user_names_is_obeyed(run):
    graph = create_metathinker(scripted(reason="Answer: 0"))
    assert (
        run(graph, TABLETS, kind="arithmetic")["style"] == run(graph, TABLETS, style="sot")["style"] == "sot"
    )


def test_a_follow_up_to_a_persons_situation_gets_prose():
    graph = create_metathinker(scripted(reason="Answer: 4000"))

    def style_after(earlier):
        messages = [("user", earlier), ("assistant", "..."), ("user", "What is 8 * 500?")]
        return graph.invoke({"messages": messages})["reasoning"]["style"]

    assert (style_after(TABLETS), style_after(APPLES)) == ("adaptive", "sot")


@pytest.mark.parametrize("question", [TABLETS, FOREIGN])
def test_a_second_opinion_is_not_a_sketch_either(run, question):
    model = scripted(reason=lambda call: f"Answer: {len(model.calls)}")
    attempts = run(create_metathinker(model), question, effort="high")["attempts"]
    assert [each["style"] for each in attempts] == ["adaptive", "cot", "tot_prompt"]


@pytest.mark.parametrize(
    "request_",
    [
        "Write an email to the supplier covering:\na) price\nb) delivery date",
        "Please answer these:\na) What is a bond?\nb) Why do prices fall?",
    ],
)
def test_lettered_points_are_not_taken_for_choices(run, request_):
    model = scripted(reason="A first point. And a second.")
    reasoning = run(create_metathinker(model), request_)
    assert (reasoning["kind"], model.steps) == ("open", ["reason"])
    assert "only the letter" not in model.calls[0].text


def test_an_unfamiliar_question_with_choices_starts_on_the_cheapest_model(run):
    small, big = scripted(reason="Answer: B\nConfidence: 100"), scripted()
    graph = create_metathinker([Candidate(small, name="small"), Candidate(big, name="big")])
    reasoning = run(graph, "Welches Enzym spaltet Stärke?", choices=["Lipase", "Amylase"])
    assert (reasoning["style"], reasoning["answer"], small.steps, big.steps) == (
        "adaptive",
        "B",
        ["reason"],
        [],
    )


@pytest.mark.parametrize(
    ("reply", "answer"),
    [("12", "12"), ("(3, 4)", "(3, 4)"), ("Son 12 en total.", None), ("¿3 o 4?", None), ("Hola", None)],
)
def test_a_bare_reply_to_an_unclear_request_is_its_answer(run, reply, answer):
    reasoning = run(create_metathinker(scripted(reason=reply)), FOREIGN)
    assert (None if reasoning["kind"] == "open" else reasoning["answer"]) == answer
