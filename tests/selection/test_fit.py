import json

import pytest
from typer.testing import CliRunner

from langgraph_metathinker import Router
from langgraph_metathinker.cli import app
from langgraph_metathinker.selection.routers.router import read_router
from langgraph_metathinker.tuning.collected import read_collected
from langgraph_metathinker.tuning.fitting.cases import make_cases
from langgraph_metathinker.tuning.fitting.style_router import fit_style_router
from langgraph_metathinker.tuning.fitting.validation import covers, folds, play
from langgraph_metathinker.tuning.policies import PolicySpec
from langgraph_metathinker.tuning.replay import replay
from tests.selection.replies import DISTANCE, MONEY, collected, noise, sums, write
from tests.shared import DATA, needs_data, read_rows

MIXED = {"cot": 0.9, "cod": 0.5, "sot": 0.8}


@pytest.fixture
def fit(encoder, tmp_path):
    def fit(rows, *arguments):
        file = write(tmp_path / "rows.jsonl", rows)
        return CliRunner().invoke(app, ["fit", str(file), "--out", str(tmp_path / "router.json"), *arguments])

    return fit


def test_it_prints_the_router_beside_the_best_fixed_style_and_warns_if_it_is_no_better(fit):
    result = fit(sums(20, {"cot": 0.3, "sot": 1}))
    assert result.exit_code == 0
    assert "router@low" in result.stdout
    assert "sot (best fixed)" in result.stdout
    assert "no better than always using sot" in result.stderr


def test_json_names_what_was_fitted_and_has_no_warning_when_the_router_wins(fit, tmp_path):
    rows = [*sums(50, {"cod": 1, "cot": 0}, MONEY), *sums(50, {"cod": 0, "cot": 1}, DISTANCE)]
    printed = json.loads(fit([{**row, "model": "acme:small"} for row in rows], "--json").stdout)
    accuracy = {each["policy"]: each["accuracy"] for each in printed["policies"]}
    assert (accuracy["router@low"], accuracy["cod"], printed["warnings"]) == (1, 0.5, [])
    assert printed["policies"][0]["calibration_error"] < 0.1  # the kind's means alone would say 50%
    stored = json.loads((tmp_path / "router.json").read_bytes())
    assert (stored["version"], stored["model"], stored["styles"]) == (1, "acme:small", ["cod", "cot"])


@pytest.mark.parametrize("method", ["utility", "softmax"])
@pytest.mark.parametrize(
    "rows",
    [
        sums(1, MIXED),
        sums(3, MIXED),
        sums(4, {"cot": 1, "cod": 1}),
        sums(4, {"cot": 0, "cod": 0}),
        sums(31, {"cot": 0.5}),
        [{**row, "responses": {"cot": {"text": ""}, "cod": {"text": ""}}} for row in sums(3, MIXED)],
    ],
    ids=["one", "three", "all right", "all wrong", "one style", "no answers"],
)
def test_little_or_odd_data_gives_a_router_and_a_warning(fit, tmp_path, rows, method):
    result = fit(rows, "--method", method)
    assert result.exit_code == 0, result.stderr
    assert f"Only {len(rows)} arithmetic" in result.stderr
    assert Router(tmp_path / "router.json").cost_weight == 1


def test_styles_can_be_left_out(fit):
    assert json.loads(fit(sums(5, MIXED), "--style", "sot", "--json").stdout)["styles"] == ["sot"]


def test_uneven_rows_and_mixed_models_are_reported(fit):
    rows = [
        *sums(8, MIXED),
        *({**row, "model": str(i)} for i, row in enumerate(sums(2, {"meta": 1}, DISTANCE))),
    ]
    warnings = " ".join(json.loads(fit(rows, "--json").stdout)["warnings"])
    assert all(part in warnings for part in ("several models", "reply in meta", "2 of 10 questions"))


@pytest.mark.parametrize(
    ("rows", "arguments", "cause"),
    [
        ([], [], "has no questions"),
        ([{"question": "2 + 2?", "answer": "4"}], [], "line 1: `responses` is missing"),
        (sums(2, MIXED), ["--style", "tot"], "Unknown recorded style 'tot'"),
        (sums(2, MIXED), ["--cost-weight", "-1"], "cost weight must be"),
        (sums(2, MIXED), ["--encoder", "./nowhere"], "does not exist"),
        ([*sums(2, {"cot": 1}), *sums(2, {"cod": 1}, DISTANCE)], [], "do not share their styles"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(fit, tmp_path, rows, arguments, cause):
    result = fit(rows, *arguments)
    assert (result.exit_code, cause in result.stderr) == (2, True)
    assert not (tmp_path / "router.json").exists()


def test_an_input_is_never_overwritten(fit, tmp_path):
    result = fit(sums(2, MIXED), "--out", str(tmp_path / "rows.jsonl"))
    assert (result.exit_code, len(read_rows(tmp_path / "rows.jsonl"))) == (2, 2)


def test_an_embedding_that_predicts_nothing_leaves_the_kinds_means(tmp_path):
    cases = make_cases(collected(tmp_path, sums(200, MIXED)), noise)
    for name, style in fit_style_router(cases, "noise").kinds["arithmetic"].styles.items():
        assert style.accuracy.weights == ()
        assert style.accuracy.bias == pytest.approx(MIXED[name], abs=0.08)


def test_folds_test_each_case_once_and_never_on_a_question_they_fitted(tmp_path):
    cases = make_cases(collected(tmp_path, sums(12, MIXED) * 2), noise)
    splits = list(folds(cases))
    assert sorted(id(case) for _, test in splits for case in test) == sorted(map(id, cases))
    for train, test in splits:
        assert not {case.row.question.text for case in train} & {case.row.question.text for case in test}


@needs_data
@pytest.mark.parametrize("effort", ["low", "high"])
def test_what_fit_reports_is_what_the_graph_does(fit, encoder, tmp_path, effort):
    files = [DATA / "recorded" / f"styles-{name}.jsonl" for name in ("gsm8k", "commonsenseqa")]
    assert fit([row for file in files for row in read_rows(file)[:60]]).exit_code == 0
    path = tmp_path / "router.json"
    router, rows = read_router(path), [row for file in files for row in read_collected(file)[60:90]]
    cases = [
        case for case in make_cases(rows, lambda problem: encoder.embed(problem.text)) if covers(router, case)
    ]
    results = replay([case.row for case in cases], PolicySpec("router", path, effort))
    assert len(results) > 50
    for case, result in zip(cases, results, strict=True):
        played, reasoning = play(router, case, effort), result["reasoning"]
        assert [attempt["style"] for attempt in reasoning["attempts"]] == played.tried
        assert result["correct"] == played.correct
        assert reasoning["confidence"] == pytest.approx(played.confidence, abs=1e-4)
