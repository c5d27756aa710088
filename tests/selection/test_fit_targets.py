"""`metathinker fit` with a target. Tests that need no recorded data use made-up replies."""

import json
import random

import pytest
from typer.testing import CliRunner

from langgraph_metathinker.cli import app
from langgraph_metathinker.selection.routers.router import write_router
from langgraph_metathinker.tuning.fitting import fitter
from langgraph_metathinker.tuning.policies import PolicySpec
from langgraph_metathinker.tuning.replay import replay
from tests.selection.ladders import by_chance, knows_its_limits, questions, response
from tests.selection.replies import collected, write
from tests.shared import DATA, needs_data, read_rows

SMALL, LARGE = (response(name, "")["cost"] for name in ("small", "large"))


@pytest.fixture
def fit(without_embedding, tmp_path):
    def fit(rows, *arguments):
        file = write(tmp_path / "rows.jsonl", rows)
        return CliRunner().invoke(
            app, ["fit", str(file), "--out", str(tmp_path / "router.json"), *map(str, arguments)]
        )

    return fit


@pytest.fixture
def report(fit):
    def report(rows, *arguments):
        result = fit(rows, *arguments, "--json")
        assert result.exit_code == 0, result.stderr
        printed = json.loads(result.stdout)
        return printed | {each["policy"]: each for each in printed["policies"]}

    return report


def test_by_default_it_keeps_the_best_accuracy_for_less_and_leaves_out_what_does_not_pay(report):
    printed = report(questions(120, knows_its_limits))
    router, mix = printed["router"], printed["best fixed mix"]
    assert (printed["version"], list(printed["caps"]), printed["warnings"]) == (3, ["large", "small"], [])
    assert router["accuracy"] >= printed["large"]["accuracy"] - 0.02
    assert router["cost"] < LARGE / 2
    assert mix["cost"] == pytest.approx(router["cost"])
    assert printed["gain_over_mix"]["low"] > 0


def test_the_table_has_the_router_each_candidate_and_the_mix(fit):
    shown = fit(questions(60, knows_its_limits), "--max-cost", LARGE / 2).stdout
    parts = ("router", "best fixed mix", "tiny", "large (best fixed)", "$ per", "Against always using large")
    assert [part for part in parts if part not in shown] == []


def test_a_budget_between_two_candidates_is_spent_and_kept(report):
    budget = (SMALL + LARGE) / 2
    printed = report(questions(300, by_chance(small=0.4, large=0.95)), "--max-cost", budget)
    router = printed["router"]
    assert router["cost"] == pytest.approx(budget, rel=0.15)
    assert router["accuracy"] > 0.6
    assert "at random" in printed["summary"]


@pytest.mark.parametrize(
    ("accuracies", "arguments", "single"),
    [
        ({"small": 0.5, "large": 0.9}, [], "large"),
        ({"small": 0.9, "large": 0.6}, [], "small"),
        ({"small": 0.9, "large": 0.6}, ["--max-cost", 1], "small"),
        ({"small": 0.5, "large": 0.9}, ["--cost-weight", 0], "large"),
    ],
)
def test_when_routing_gains_nothing_it_says_so_and_uses_the_best_single(
    report, accuracies, arguments, single
):
    printed = report(questions(120, by_chance(**accuracies)), *arguments)
    assert printed["caps"] == {single: None}
    assert "Routing gains nothing" in printed["warnings"][0]
    assert printed["router"]["cost"] == printed["router@low"]["cost"] == printed[single]["cost"]


@pytest.mark.parametrize("count", [1, 2, 5, 16])
@pytest.mark.parametrize("respond", [knows_its_limits, by_chance(small=1), by_chance(small=0, large=0)])
def test_a_handful_of_rows_gives_a_router_and_a_warning(report, count, respond):
    assert f"Only {count} questions" in report(questions(count, respond))["warnings"][0]


def test_free_candidates_and_empty_replies_can_be_fitted(report):
    def respond(gold, chance):
        return {"a": {"text": "", "cost": 0}, "b": {"text": f"Answer: {gold}", "cost": 0}}

    assert report(questions(20, respond), "--max-cost", 0)["router"]["accuracy"] == 1


def test_rows_that_lack_a_reply_are_used_and_do_not_hide_its_cost(report):
    rows, chance = questions(300, knows_its_limits), random.Random(0)
    for row in rows:
        if chance.random() < 0.6:
            del row["responses"]["large"]
    rows[0]["responses"]["huge"] = rows[0]["responses"]["small"]
    printed = report(rows)
    assert (printed["small"]["n"], list(printed["caps"])) == (300, ["large", "small"])
    assert printed["router"]["cost"] == pytest.approx(SMALL + 0.3 * LARGE, rel=0.25)
    assert "reply from huge, so it is left out" in printed["warnings"][0]


def test_a_candidate_that_replied_in_whichever_style_auto_chose_is_one_arm(report):
    rows = questions(20, by_chance(small=1, large=1))
    for index, row in enumerate(rows):
        row["responses"] = {
            f"{name}/{('cot', 'sot')[index % 2]}": each for name, each in row["responses"].items()
        }
    assert report(rows)["styles"] == ["small", "large"]


def test_candidates_can_be_left_out(report):
    assert report(questions(5, knows_its_limits), "--candidate", "large")["styles"] == ["large"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--max-cost", 1e-6], "cannot be met. The cheapest choice, tiny, costs $0.00015"),
        (["--max-cost", "nan"], "--max-cost must be"),
        (["--max-loss", -1], "--max-loss must be"),
        (["--max-cost", 1, "--max-loss", 1], "Give one target"),
        (["--method", "softmax"], "one model's styles"),
        (["--candidate", "huge"], "Unknown recorded candidate 'huge'"),
    ],
)
def test_a_bad_target_is_refused_and_nothing_is_written(fit, tmp_path, arguments, cause):
    result = fit(questions(5, knows_its_limits), *arguments)
    assert (result.exit_code, cause in " ".join(result.stderr.split())) == (2, True)
    assert not (tmp_path / "router.json").exists()


def test_priced_and_unpriced_candidates_are_refused(fit):
    rows = questions(5, knows_its_limits)
    for row in rows:
        del row["responses"]["small"]["cost"]
    result = fit(rows)
    assert (result.exit_code, "those of small have none" in " ".join(result.stderr.split())) == (2, True)


@needs_data
def test_prose_is_as_right_as_its_label_says_with_or_without_an_answer(report):
    rows = read_rows(DATA / "recorded" / "models-simpleqa.jsonl")[:14]
    pro = "gemini-3.1-pro-preview"
    labelled = sum(row["responses"][pro]["correct"] for row in rows) / len(rows)
    bare = [{key: each for key, each in row.items() if key != "answer"} for row in rows]
    assert [report(each)[pro]["accuracy"] for each in (rows, bare)] == [labelled] * 2


@needs_data
@pytest.mark.parametrize(
    ("name", "target", "by_effort"),
    [
        ("models-mmlupro", {"max_cost": 0.0003}, None),
        ("models-simpleqa", {"max_loss": 1}, None),
        ("thinking-mmlupro", {"max_cost": 3000}, None),
        ("styles-gsm8k", {}, "utility"),
    ],
)
def test_what_fit_plays_is_what_a_deployment_does(without_embedding, tmp_path, name, target, by_effort):
    rows = collected(tmp_path, random.Random(0).sample(read_rows(DATA / "recorded" / f"{name}.jsonl"), 150))
    fitted = fitter.fit(rows, fitter.Target(**target), by_effort=by_effort)
    write_router(fitted.router, path := tmp_path / "router.json")
    assert any(len(each.tried) > 1 for each in fitted.final)
    results = replay([each.row for each in fitted.final], PolicySpec("router", path, "high"))
    for played, result in zip(fitted.final, results, strict=True):
        reasoning = result["reasoning"]
        assert [each["style" if by_effort else "candidate"] for each in reasoning["attempts"]] == played.tried
        assert (result["correct"], reasoning["usage"]["output_tokens"]) == (
            played.score,
            played.output_tokens,
        )
        assert reasoning["confidence"] == pytest.approx(played.confidence, abs=1e-3)
