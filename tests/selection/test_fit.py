import json

import pytest
from typer.testing import CliRunner

from langgraph_metathinker import Router
from langgraph_metathinker.cli import app
from tests.docs_runner import run_page
from tests.selection.replies import DISTANCE, MONEY, sums, write
from tests.shared import read_rows

MIXED = {"cot": 0.9, "cod": 0.5, "sot": 0.8}


@pytest.fixture
def fit(encoder, tmp_path):
    def fit(rows, *arguments):
        file = write(tmp_path / "rows.jsonl", rows)
        return CliRunner().invoke(app, ["fit", str(file), "--out", str(tmp_path / "router.json"), *arguments])

    return fit


def test_it_prints_the_router_at_each_effort_beside_the_best_fixed_style(fit):
    shown = fit(sums(20, {"cot": 0.3, "sot": 1})).stdout
    assert [part for part in ("router@low", "router@high", "sot (best fixed)") if part not in shown] == []


def test_json_names_what_was_fitted_and_has_no_warning_when_the_router_wins(fit, tmp_path):
    rows = [*sums(50, {"cod": 1, "cot": 0}, MONEY), *sums(50, {"cod": 0, "cot": 1}, DISTANCE)]
    printed = json.loads(fit([{**row, "model": "acme:small"} for row in rows], "--json").stdout)
    accuracy = {each["policy"]: each["accuracy"] for each in printed["policies"]}
    assert (accuracy["router@low"], accuracy["cod"], printed["warnings"]) == (1, 0.5, [])
    assert printed["policies"][0]["calibration_error"] < 0.1  # the kind's means alone would say 50%
    stored = json.loads((tmp_path / "router.json").read_bytes())
    assert (stored["version"], stored["model"], list(stored["arms"])) == (3, "acme:small", ["cod", "cot"])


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
    assert f"Only {len(rows)} questions" in result.stderr
    assert Router(tmp_path / "router.json").cost_weight == 1


def test_styles_can_be_left_out(fit):
    assert json.loads(fit(sums(5, MIXED), "--style", "sot", "--json").stdout)["styles"] == ["sot"]


def test_uneven_rows_and_mixed_models_are_reported(fit):
    rows = [
        *sums(8, MIXED),
        *({**row, "model": str(i)} for i, row in enumerate(sums(2, {"meta": 1}, DISTANCE))),
    ]
    warnings = " ".join(json.loads(fit(rows, "--json").stdout)["warnings"])
    assert all(part in warnings for part in ("several models", "reply from meta"))


@pytest.mark.parametrize(
    ("rows", "arguments", "cause"),
    [
        ([], [], "has no questions"),
        ([{"question": "2 + 2?", "answer": "4"}], [], "line 1: `responses` is missing"),
        (sums(2, MIXED), ["--style", "tot"], "Unknown recorded style 'tot'"),
        (sums(2, MIXED), ["--cost-weight", "-1"], "cost weight must be"),
        (sums(2, MIXED), ["--encoder", "./nowhere"], "does not exist"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(fit, tmp_path, rows, arguments, cause):
    result = fit(rows, *arguments)
    assert (result.exit_code, cause in result.stderr) == (2, True)
    assert not (tmp_path / "router.json").exists()


def test_an_input_is_never_overwritten(fit, tmp_path):
    result = fit(sums(2, MIXED), "--out", str(tmp_path / "rows.jsonl"))
    assert (result.exit_code, len(read_rows(tmp_path / "rows.jsonl"))) == (2, 2)


def test_the_page_on_routers_runs_as_printed(monkeypatch):
    names = run_page("docs/routers.md", monkeypatch)
    assert names["reply"].response_metadata["reasoning"]["answer"] == "5"
    assert "router@high" in names["shell"]
