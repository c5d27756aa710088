import json
from pathlib import Path
from statistics import fmean

import pytest
from pytest import approx

from langgraph_metathinker.tuning.collected import read_collected
from langgraph_metathinker.tuning.policies import PolicySpec
from langgraph_metathinker.tuning.replay import replay
from langgraph_metathinker.tuning.runs import read_run
from tests.shared import DATA, needs_data
from tests.tuning.support import STORED, command, rows_of, sums, write_rows

LONG = "He had one and bought one, and one plus one is two. "


def recording(*replies):
    """A file with no version and no counts. The answers are 2, 3 and so on."""
    rows = [
        {**row, "responses": {style: {"text": text} for style, text in texts.items()}}
        for row, texts in zip(sums(len(replies)), replies, strict=True)
    ]
    return write_rows("recorded.jsonl", rows)


@pytest.fixture
def path():
    return recording(
        {"cot": f"{LONG}Answer: 2", "sot": "1+1 Answer: 2", "cod": "Answer: 9"},
        {"cot": f"{LONG}Answer: 3", "sot": "", "cod": "Answer: 9"},
        {"cot": f"{LONG}Answer: 8", "sot": "3+1 Answer: 9", "cod": "Answer: 9"},
    )


def test_the_label_is_the_shortest_right_reply_unless_length_outweighs_it(path):
    rows = read_collected(path)
    assert [row.label() for row in rows] == ["sot", "cot", "cod"]
    assert [row.label(accuracy_weight=0.01) for row in rows] == ["cod", "sot", "cod"]


def test_the_command_adds_the_baseline_and_the_oracle(path):
    rows = rows_of(command("eval", path, "--replay", "--policy", "sot", "--policy", "auto", "--json"))
    assert {name: round(3 * row["accuracy"]) for name, row in rows.items()} == {
        "sot": 1,
        "auto": 2,
        "baseline": 2,
        "oracle": 2,
    }
    assert all(row["estimated"] and row["n"] == 3 for row in rows.values())
    assert rows["sot"]["versus_cot"]["accuracy"] == approx(-1 / 3)
    assert rows["sot"]["input_tokens"] > rows["baseline"]["input_tokens"] > 40


def test_the_graph_escalates_among_recorded_styles_only(path):
    results = replay(read_collected(path), PolicySpec("mine", lambda problem: "sot", "high"))
    tried = [[attempt["style"] for attempt in result["reasoning"]["attempts"]] for result in results]
    assert tried == [["sot", "cot"], ["sot", "cot", "cod"], ["sot", "cot", "cod"]]
    assert [result["reasoning"]["answer"] for result in results] == ["2", "3", "9"]


def test_a_selector_call_is_charged_and_falls_back(path):
    rows = read_collected(path)[:1]
    prompted, named = (
        replay(rows, each)[0]["reasoning"]
        for each in (PolicySpec("p", "prompted"), PolicySpec("s", style="sot"))
    )
    assert (prompted["style"], prompted["usage"]["calls"]) == ("sot", 2)
    assert prompted["usage"]["output_tokens"] > named["usage"]["output_tokens"]
    assert prompted["usage"]["input_tokens"] > named["usage"]["input_tokens"] + 100


def test_a_style_that_was_not_recorded_is_refused(path):
    result = command("eval", path, "--replay", "--policy", "tot")
    assert result.exit_code == 2
    assert "cot, sot, cod, auto" in result.stderr


def test_a_style_of_any_name_replays():
    assert (
        rows_of(command("eval", recording({"mine": "Answer: 2"}), "--replay", "--json"))["mine"]["accuracy"]
        == 1
    )


def test_an_output_cap_cuts_a_recorded_reply(path):
    rows = rows_of(command("eval", path, "--replay", "-p", "cot", "--max-output-tokens", "8", "--json"))
    assert (rows["cot"]["output_tokens"], rows["cot"]["no_answer_rate"]) == (8, 1)


def test_a_replay_into_the_same_file_is_graded_afresh(path):
    command("eval", path, "--replay", "-p", "cod", "--out", file := Path("named.jsonl"))
    file.write_text(file.read_text().replace('"correct": false', '"correct": true'))
    rows = rows_of(command("eval", path, "--replay", "-p", "cod", "--out", file, "--json"))
    assert (rows["cod"]["n"], rows["cod"]["accuracy"]) == (3, 0)


def test_questions_without_replies_are_refused():
    result = command("eval", write_rows("sums.jsonl", sums(1)), "--replay")
    assert result.exit_code == 2
    assert "line 1: `responses` is missing" in result.stderr


def test_stored_files_of_version_1_open():
    rows = read_collected(STORED / "collect-v1.jsonl")
    assert [(row.question.id, row.label()) for row in rows] == [
        ("apples", "cot"),
        ("scissors", "cod"),
        ("hand", "aot"),
    ]
    assert [result["correct"] for result in read_run(STORED / "run-v1.jsonl").results].count(True) == 5


def test_stored_files_of_version_2_open():
    graded, judged, compared = read_collected(STORED / "collect-v2.jsonl")
    cheap = graded.responses["openai:gpt-4.1-nano/sot"]
    assert (cheap.answer, cheap.stated_confidence, cheap.cost) == ("2", 0.99, 0.000017)
    assert judged.responses["openai:gpt-4.1-nano/direct"].grade["reason"] == "Both name scattering."
    assert (compared.reference, compared.asked_twice) == ("openai:gpt-4.1/sot", True)
    assert [each.correct for each in compared.responses.values()] == [False, True]

    results = read_run(STORED / "run-v2.jsonl").results
    assert [each["policy"] for each in results] == ["auto", "auto", "auto", "reference"]
    assert [each["stated_confidence"] for each in results[1]["reasoning"]["attempts"]] == [0.4, 0.99]


@pytest.mark.parametrize(("read", "name"), [(read_collected, "collect-v1.jsonl"), (read_run, "run-v1.jsonl")])
def test_a_newer_version_gets_a_clear_error(read, name):
    first = json.loads((STORED / name).read_text().splitlines()[0])
    with pytest.raises(ValueError, match="format version 4; this release reads 3"):
        read(write_rows(name, [{**first, "version": 4}]))


@needs_data
def test_recorded_replies_give_the_reference_figures():
    """The reference is a simpler answer matcher, with SmolLM2's tokenizer."""
    rows = [row for file in (DATA / "recorded").glob("styles-*.jsonl") for row in read_collected(file)]
    for style, (accuracy, tokens) in {
        "cot": (82.1, 213),
        "cod": (60.1, 13.2),
        "sot": (83.8, 59),
        None: (93.8, 44),
    }.items():
        responses = [row.responses[style or row.label()] for row in rows]
        assert 100 * fmean(response.correct for response in responses) == approx(accuracy, abs=1)
        assert fmean(response.output_tokens for response in responses) == approx(tokens, rel=0.03)


@needs_data
@pytest.mark.parametrize("name", ["styles-gsm8k", "styles-commonsenseqa", "styles3-game24"])
def test_the_graph_and_the_reader_grade_alike(name):
    rows = read_collected(DATA / "recorded" / f"{name}.jsonl")[:60]
    results = replay(rows, PolicySpec("tot_prompt", style="tot_prompt"))
    assert [result["correct"] for result in results] == [row.responses["tot_prompt"].correct for row in rows]
