"""Replay on files whose keys are candidates."""

from statistics import fmean

import pytest
from pytest import approx

from langgraph_metathinker.tuning.collected import read_collected
from langgraph_metathinker.tuning.policies import PolicySpec
from langgraph_metathinker.tuning.replay import replay
from tests.shared import DATA, needs_data
from tests.tuning.support import command, rows_of, sums, unanswered, write_rows


def reply(answer, confidence, cost, correct=True, output_tokens=10):
    text = f"Answer: {answer}\nConfidence: {confidence}"
    return {
        "text": text,
        "correct": correct,
        "cost": cost,
        "input_tokens": 40,
        "output_tokens": output_tokens,
    }


@pytest.fixture
def path():
    responses = [
        {"small": reply(2, 99, 1), "big": reply(2, 99, 10)},
        {"small": reply(9, 50, 1, correct=False), "big": reply(3, 99, 10, output_tokens=90)},
        {"big": reply(4, 99, 10)},
    ]
    rows = [row | {"responses": each} for row, each in zip(unanswered(3), responses, strict=True)]
    return write_rows("recorded.jsonl", rows)


def replayed(*arguments):
    rows = rows_of(command("eval", *arguments, "--replay", "--json"))
    return {name: (row["n"], approx(row["accuracy"]), approx(row["cost"])) for name, row in rows.items()}


def test_candidates_the_ladder_and_the_oracle_have_the_recorded_grades_and_costs(path):
    assert replayed(path) == {
        "small": (2, 0.5, 1),
        "big": (3, 1, 10),
        "auto": (3, 1, (1 + 11 + 10) / 3),
        "oracle": (3, 1, (1 + 10 + 10) / 3),
    }


def test_models_pick_the_ladder_and_its_order(path):
    assert replayed(path, "-m", "big", "-m", "small", "-p", "auto")["auto"] == (3, 1, 10)
    assert "Valid values: small, big" in command("eval", path, "--replay", "-m", "huge").stderr


def test_a_reply_longer_than_the_cap_is_cut_off_and_costs_the_cap(path):
    capped_cost = 10 * (40 + 4 * 89) / (40 + 4 * 90)
    assert replayed(path, "-p", "big", "--max-output-tokens", 89)["big"] == (3, 2 / 3, (20 + capped_cost) / 3)


def test_a_recorded_grade_beats_the_gold_answer():
    path = write_rows("recorded.jsonl", [sums(1)[0] | {"responses": {"big": reply("two or so", 99, 1)}}])
    assert replayed(path)["big"] == (1, 1, 1)


def test_a_reply_with_no_grade_needs_an_answer():
    path = write_rows("recorded.jsonl", [unanswered(1)[0] | {"responses": {"cot": {"text": "2"}}}])
    assert "line 1: `answer` is missing" in command("eval", path, "--replay").stderr


def test_a_lone_candidate_never_agrees_with_its_own_recording():
    responses = {"a/cot": reply(2, 50, 1)}, {"a/sot": reply(3, 50, 1)}
    rows = [row | {"responses": each} for row, each in zip(sums(2), responses, strict=True)]
    results = replay(read_collected(write_rows("recorded.jsonl", rows)), PolicySpec("auto", effort="high"))
    assert [(each["reasoning"]["status"], each["reasoning"]["usage"]["cost"]) for each in results] == [
        ("unchecked", 1)
    ] * 2


@needs_data
@pytest.mark.parametrize(
    ("name", "candidate"),
    [
        ("models-mmlupro", "gpt-4.1"),
        ("thinking-mmlupro", "qwen3-4b-think"),
        ("thinking-chemiq", "o3-mini-low"),
    ],
)
def test_a_single_candidate_replays_as_it_was_recorded(name, candidate):
    lines = (DATA / "recorded" / f"{name}.jsonl").read_text().split("\n")
    (path := write_rows("sample.jsonl", [])).write_text("\n".join(lines[::40]))
    responses = [row.responses[candidate] for row in read_collected(path)]
    row = rows_of(command("eval", path, "--replay", "-p", candidate, "--json"))[candidate]
    assert row["accuracy"] == fmean(each.correct for each in responses)
    assert row["output_tokens"] == fmean(each.output_tokens for each in responses)
    assert row["cost"] == (responses[0].cost and approx(fmean(each.cost for each in responses)))
