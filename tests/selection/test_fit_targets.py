"""`metathinker fit` with a target. Tests that need no recorded data use made-up replies."""

import json
import random
from functools import partial
from statistics import fmean

import numpy as np
import pytest
from typer.testing import CliRunner

from langgraph_metathinker.cli import app
from langgraph_metathinker.selection.routers.cascade import question_features
from langgraph_metathinker.selection.routers.encoder import DEFAULT_ENCODER
from langgraph_metathinker.selection.routers.router import read_router, write_router
from langgraph_metathinker.tuning.fitting.arms import fit_arms
from langgraph_metathinker.tuning.fitting.cascade import Capped, CascadeFitter
from langgraph_metathinker.tuning.fitting.cases import in_dollars, make_cases
from langgraph_metathinker.tuning.fitting.search import Target, fit_cascade_file, token_dollars
from langgraph_metathinker.tuning.fitting.style_router import fit_style_router
from langgraph_metathinker.tuning.fitting.validation import play
from langgraph_metathinker.tuning.policies import PolicySpec
from langgraph_metathinker.tuning.replay import replay
from tests.selection.ladders import by_chance, knows_its_limits, questions, response, runs_away
from tests.selection.replies import collected, noise, sums, write
from tests.shared import DATA, needs_data, read_rows

SMALL, LARGE = (response(name, "")["cost"] for name in ("small", "large"))


@pytest.fixture
def fit(encoder, tmp_path):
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
    assert (printed["version"], list(printed["caps"]), printed["warnings"]) == (2, ["small", "large"], [])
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
    router = report(questions(300, by_chance(small=0.4, large=0.95)), "--max-cost", budget)["router"]
    assert router["cost"] == pytest.approx(budget, rel=0.15)
    assert router["accuracy"] > 0.6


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
    assert (printed["small"]["n"], list(printed["caps"])) == (300, ["small", "large"])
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


def test_many_styles_of_one_model_get_a_bounded_number_of_follow_ups(tmp_path):
    cases = make_cases(collected(tmp_path, sums(20, {f"style{i}": 0.7 for i in range(24)})), noise)
    profile = fit_style_router(cases, "noise").kinds["arithmetic"]
    assert (len(profile.styles), len(profile.steps)) == (24, 70)


@pytest.mark.parametrize("respond", [knows_its_limits, runs_away])
def test_the_fits_own_estimate_is_what_the_policy_does(tmp_path, respond):
    cases = in_dollars(make_cases(collected(tmp_path, questions(200, respond)), noise))
    # Not a loss or a cost: the search for one ends on a toss-up, which the two may call differently.
    router = fit_cascade_file(cases, Target(cost_weight=0.05), "noise", priced=True)
    unit = token_dollars(cases)
    lineup = tuple(Capped(*each) for each in router.cascade.caps.items())
    estimate = CascadeFitter(fit_arms(cases, unit), np.zeros(200, dtype=bool)).cascade(
        lineup, router.cost_weight
    )
    played = [play(router, case, "medium") for case in cases]
    assert any(len(each.tried) > 1 for each in played)
    assert fmean(each.cost for each in played) == pytest.approx(unit * estimate.cost.mean(), rel=0.05)
    assert fmean(each.score for each in played) == pytest.approx(estimate.score.mean(), abs=0.01)


@needs_data
@pytest.mark.parametrize(
    ("name", "budget"), [("models-mmlupro", 0.0008), ("thinking-mmlupro", 3000), ("thinking-chemiq", 0.04)]
)
def test_what_fit_predicts_is_what_the_graph_does(encoder, tmp_path, name, budget):
    rows = collected(tmp_path, random.Random(0).sample(read_rows(DATA / "recorded" / f"{name}.jsonl"), 150))
    cases, priced = make_cases(rows, partial(question_features, encoder)), name != "thinking-mmlupro"
    cases = in_dollars(cases) if priced else cases
    path = tmp_path / "router.json"
    write_router(fit_cascade_file(cases[30:], Target(max_cost=budget), DEFAULT_ENCODER, priced), path)
    for effort in ("low", "medium"):
        for case, result in zip(
            cases[:30], replay(rows[:30], PolicySpec("router", path, effort)), strict=True
        ):
            played, reasoning = play(read_router(path), case, effort), result["reasoning"]
            assert [attempt["candidate"] for attempt in reasoning["attempts"]] == played.tried
            assert (result["correct"], reasoning["usage"]["output_tokens"]) == (
                played.correct,
                played.output_tokens,
            )
            assert reasoning["confidence"] == pytest.approx(played.confidence, abs=1e-3)
