import json

import pytest

from graphs.showcase import QUESTION, create_showcase
from langgraph_metathinker import Candidate, Price, Prompted, Search, Style, create_metathinker
from tests.fakes import APPLES, every_move, moves_from, scripted
from tests.mock_provider import MockProvider

UNITS = Style(
    name="units", description="physics problems with speeds and forces", instructions="Carry units."
)
NEW = "Kind: logic\nStyle: new\nWhy: nothing fits"
TABLES = {"name": "Truth Tables", "description": "few variables", "instructions": "List {every} case."}


@pytest.mark.parametrize(
    "reply",
    [
        "Kind: math\nStyle: tot_prompt\nWhy: slips are likely",
        '```json\n{"kind": "math", "style": "tot_prompt", "reason": "slips are likely"}\n```',
        "<think>Style: cod?</think>- **Kind**: Math\n- **Style:** `tot_prompt`\n- **Why:** slips are likely",
        "kind=math; style=tot_prompt; why=slips are likely",
    ],
)
def test_the_prompted_selector_reads_what_models_write(run, reply):
    model = scripted(select=reply, reason="Answer: 5")
    reasoning = run(create_metathinker(model, selector="prompted"), APPLES)
    assert (reasoning["kind"], reasoning["style"], reasoning["rationale"]) == (
        "math",
        "tot_prompt",
        "slips are likely",
    )
    assert (model.steps, reasoning["usage"]["calls"]) == (["select", "reason"], 2)


@pytest.mark.parametrize("reply", ["", "Tom has 5 apples, and I will not open a new cot.", "Style: zot", "{"])
def test_a_reply_that_cannot_be_read_falls_back_and_says_so(run, reply):
    reasoning = run(
        create_metathinker(scripted(select=reply, reason="Answer: 5"), selector="prompted"), APPLES
    )
    assert (reasoning["style"], reasoning["answer"]) == ("sot", "5")
    assert "could not be read" in reasoning["rationale"]


@pytest.mark.parametrize("selector", ["auto", "prompted"])
def test_a_recognised_puzzle_needs_no_selector_call(run, selector):
    model = scripted(propose=every_move)
    reasoning = run(create_metathinker(model, selector=selector), "Make 24 from 4 6 1")
    assert (model.steps, reasoning["kind"], reasoning["style"]) == (["propose"], "puzzle", "aot")


def test_another_model_can_choose(run):
    cheap, strong = scripted(select="Kind: math\nStyle: cot"), scripted(reason="Answer: 5")
    reasoning = run(create_metathinker(strong, selector=Prompted(model=cheap)), APPLES)
    assert (cheap.steps, strong.steps, reasoning["usage"]["calls"]) == (["select"], ["reason"], 2)


def test_the_model_that_chooses_may_be_a_candidate_with_its_own_price(run):
    chooser = Candidate(scripted(select="Kind: math\nStyle: cot"), price=Price(input=1e6, output=0))
    free = Candidate(scripted(reason="Answer: 5"), price=Price(input=0, output=0))
    usage = run(create_metathinker(free, selector=Prompted(chooser)), APPLES)["usage"]
    assert usage["cost"] == chooser.model.calls[0].input_tokens


def test_the_model_that_chooses_may_name_a_thinking_level(run, monkeypatch):
    with MockProvider(lambda request: "Kind: math\nStyle: cot") as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        run(
            create_metathinker(scripted(reason="Answer: 5"), selector=Prompted("openai:gpt-5.4-mini@low")),
            APPLES,
        )
    assert [request.body["reasoning_effort"] for request in provider.requests] == ["low"]


def ladder(**script):
    return [Candidate(scripted(**script), name=name) for name in ("small", "middle", "big")]


@pytest.mark.parametrize(
    ("reply", "effort", "candidate"),
    [
        ("Kind: open\nStyle: direct\nModel: 2\nWhy: a poem", "medium", "middle"),
        ("Kind: open\nStyle: direct\nModel: big", "medium", "big"),
        ("Kind: open\nStyle: direct\nModel: 7", "medium", "small"),
        ("I would rather not say which it is.", "medium", "big"),
        ("Kind: open\nStyle: direct\nModel: 3", "low", "small"),
    ],
)
def test_the_prompted_selector_picks_the_candidate_for_an_open_request(run, reply, effort, candidate):
    graph = create_metathinker(ladder(select=reply, reason="Rain."), selector="prompted", effort=effort)
    reasoning = run(graph, "Write a haiku about rain")
    assert (reasoning["candidate"], reasoning["usage"]["calls"]) == (candidate, 2)


def test_a_question_with_an_answer_starts_at_the_bottom_whatever_the_selector_says(run):
    models = ladder(select="Kind: math\nStyle: cot\nModel: 3", reason="Answer: 5\nConfidence: 100")
    assert run(create_metathinker(models, selector="prompted"), APPLES)["candidate"] == "small"


@pytest.mark.parametrize(("question", "style"), [(APPLES, "sot"), ("Write a haiku about rain", "direct")])
def test_a_function_can_name_a_candidate(run, question, style):
    graph = create_metathinker(ladder(reason="Answer: 5\nConfidence: 100"), selector=lambda _: "middle")
    reasoning = run(graph, question)
    assert (reasoning["candidate"], reasoning["style"], reasoning["usage"]["calls"]) == ("middle", style, 1)


def test_a_function_that_names_no_candidate_is_told_their_names(run):
    with pytest.raises(ValueError, match=r"'huge'.*small, middle, big, cot"):
        run(create_metathinker(ladder(), selector=lambda _: "huge"), APPLES)


def test_a_custom_style_costs_a_selector_call_only_where_it_may_suit(run):
    model = scripted(select="Kind: arithmetic\nStyle: units", reason="Answer: 5")
    graph = create_metathinker(model, styles=["cot", "sot", UNITS])
    assert run(graph, APPLES)["usage"]["calls"] == 1
    assert run(graph, "A car drives 10 km in 2 hours. What is its speed in km per hour?")["style"] == "units"


async def choose_later(problem):
    return "cod"


@pytest.mark.parametrize(
    ("function", "style"), [(lambda _: "cot", "cot"), (choose_later, "cod"), (lambda _: UNITS, "units")]
)
def test_a_function_can_choose(run, function, style):
    model = scripted(reason="Answer: 5")
    assert run(create_metathinker(model, selector=function), APPLES)["style"] == style
    assert model.steps == ["reason"]


def test_a_function_that_names_no_style_is_an_error(run):
    with pytest.raises(ValueError, match=r"'arithmetic'.*cot, cod"):
        run(create_metathinker(scripted(), selector=lambda problem: problem.kind), APPLES)


def test_a_synthesized_style_runs_and_can_be_kept(run):
    model = scripted(select=NEW, synthesize=f"Sure:\n{json.dumps(TABLES)}", reason="Answer: 5")
    reasoning = run(create_metathinker(model, selector="prompted"), APPLES)
    kept = Style(**reasoning["attempts"][0]["definition"])
    assert (kept.name, kept.instructions, reasoning["style"]) == (
        "Truth_Tables",
        "List {every} case.",
        "Truth_Tables",
    )
    assert "List {every} case." in model.calls[-1].text


def test_a_synthesized_style_is_clamped_and_takes_no_name_that_is_in_use(run):
    greedy = TABLES | {"name": "cot", "search": {"frontier": "hybrid", "width": 10**30, "depth": "150"}}
    model = scripted(select=NEW, synthesize=json.dumps(greedy))
    reasoning = run(
        create_metathinker(model, selector="prompted", effort="low"), APPLES, budget={"max_calls": 6}
    )
    kept = Style(**reasoning["attempts"][0]["definition"])
    assert (kept.name, kept.search) == ("cot_new", Search(frontier="hybrid", width=4, depth=4))


@pytest.mark.parametrize(
    "reply",
    [
        "import os",
        json.dumps({"name": "x"}),
        json.dumps(TABLES | {"instructions": " "}),
        json.dumps(TABLES | {"search": {"frontier": "sideways"}}),
        json.dumps(TABLES | {"search": {"width": -1}}),
        json.dumps(TABLES | {"search": [1]}),
        json.dumps(TABLES | {"instructions": "half a character: \ud800"}),
    ],
)
def test_a_malformed_style_falls_back_to_a_built_in_one(run, reply):
    model = scripted(select=NEW, synthesize=reply, reason="Answer: 5")
    reasoning = run(create_metathinker(model, selector="prompted"), APPLES)
    assert (reasoning["style"], reasoning["answer"]) == ("cot", "5")
    assert "not usable" in reasoning["rationale"]


def test_synthesis_can_be_turned_off(run):
    model = scripted(select=NEW, synthesize=json.dumps(TABLES))
    run(create_metathinker(model, selector=Prompted(synthesize=False)), APPLES)
    assert model.steps == ["select", "reason", "reason", "reason"]


def test_the_showcase_is_solved_by_a_synthesized_hybrid(run):
    hybrid = TABLES | {"name": "wide_then_deep", "search": {"frontier": "hybrid", "width": 2, "depth": 4}}
    moves = {"2 4 5 6 8": "2 + 4\n6 - 5", "5 6 6 8": "5 * 6", "1 2 4 8": "4 - 2", "1 2 8": "1 + 2"}
    model = scripted(
        cod="Answer: 2 + 4 + 5 + 8 + 6", synthesize=json.dumps(hybrid), propose=moves_from(moves)
    )
    reasoning = run(create_showcase(model), QUESTION)

    assert [(each["style"], each["outcome"]) for each in reasoning["attempts"]] == [
        ("cod", "refuted"),
        ("wide_then_deep", "confirmed"),
    ]
    assert "25" in model.calls[1].last
    assert "only + - * / and brackets" in model.calls[1].last
    assert model.calls[2].last == "Numbers: 2 4 5 6 8. Target: 24"
    assert "comes to 25" in model.calls[2].messages[0].text
    expanded = [node["depth"] for node in reasoning["attempts"][1]["tree"] if node["status"] == "expanded"]
    assert expanded == [0, 1, 1, 2, 2]
