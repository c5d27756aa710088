import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.monitoring.app import (
    BIG_COST,
    SMALL_COST,
    Model,
    ask,
    command,
    deploy,
    serve,
    status,
    write_config,
)


def test_the_saving_is_net_of_audits(config, log):
    serve(deploy(config, log, audit=0), range(9))
    serve(deploy(config, log, audit=1), range(1))
    found = status(log)
    assert found["requests"] == 10
    assert found["cost"] == pytest.approx(10 * SMALL_COST + BIG_COST)
    assert found["baseline_cost"] == pytest.approx(10 * BIG_COST)
    assert found["summary"] == (
        "Spent $0.0028 on 10 requests and saved $0.011 (80%) net of $0.0014 for audits; "
        "no loss past the target is shown on triage so far."
    )
    assert found["advice"] == ["It is too soon to show that the loss on triage is within the target."]


def test_audits_that_eat_the_saving_are_named(config, sqlite):
    serve(deploy(config, sqlite, audit=1), range(2))
    found = status(sqlite)
    assert "more than the baseline would have" in found["summary"] and "Lower `audit`" in found["advice"][-1]


@pytest.mark.parametrize(("measured", "audit"), [({"baseline_output_tokens": 500, "n": 100}, 0), ({}, 1)])
def test_a_baseline_that_thinks_at_length_is_priced_as_such(tmp_path, sqlite, measured, audit):
    config = write_config(tmp_path / "thinking.toml", triage=measured)
    serve(deploy(config, sqlite, big=Model(output_tokens=500), audit=audit), range(2))
    serve(deploy(config, sqlite, audit=0), range(3))
    assert status(sqlite)["baseline_cost"] == pytest.approx(5 * (1000 + 500 * 40) / 1e6)


def test_a_line_for_each_feature_and_the_traffic_that_the_config_does_not_know(config, sqlite):
    model = deploy(config, sqlite, audit=0)
    serve(model, range(3)), serve(model, range(2), "summaries")
    lines = command("status", "--log", sqlite).stdout.splitlines()
    triage, summaries = (
        next(line.split() for line in lines if line.startswith(f"{name} "))
        for name in ("triage", "summaries")
    )
    assert triage[1:4] == ["live", "3", "90%"] and triage[-2:] == ["small", "100%"]
    assert summaries[1:4] == ["unknown", "2", "0%"]
    assert "The config does not know summaries, so the baseline answered 2 requests" in lines[-1]


def test_unknown_prices_are_not_passed_off_as_free(config, sqlite):
    serve(deploy(config, sqlite, prices={}, audit=1), range(2))
    found = status(sqlite)
    assert (found["cost"], found["baseline_cost"], found["unpriced"]) == (None, None, 2)
    assert "price is unknown" in found["summary"]


def test_an_empty_log(config, sqlite, tmp_path):
    model = deploy(config, sqlite)
    result = command("status", "--log", sqlite, "--html", tmp_path / "status.html")
    assert result.stdout == "The log has no requests yet.\n" and model


def test_bad_input_gets_one_line_and_changes_no_file(config, sqlite, tmp_path):
    ask(deploy(config, sqlite), 1)
    (tmp_path / "empty.db").touch()
    for arguments, cause in [
        ([tmp_path / "typo.db"], "There is no log at"),
        ([tmp_path], "There is no log at"),
        ([config], "file is not a database"),
        ([tmp_path / "empty.db"], "is not a request log"),
        ([sqlite, "--since", "last week"], "--since takes an age such as 7d"),
        ([sqlite, "--since", "99999999999d"], "--since takes an age such as 7d"),
        ([sqlite, "--since", "2999-01-01"], "in the future"),
        ([sqlite, "--html", sqlite], "would overwrite the log"),
    ]:
        result = command("status", "--log", *arguments)
        assert (result.exit_code, result.stderr.count("\n")) == (2, 1) and cause in result.stderr
    assert not (tmp_path / "typo.db").exists() and status(sqlite)["requests"] == 1


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_fits_a_phone_and_keeps_a_name_as_text(tmp_path, sqlite):
    name = "<script>document.title='run'</script>$x$"
    model = deploy(write_config(tmp_path / "odd.toml", **{name: {}}), sqlite, audit=1)
    serve(model, range(2), name)
    file = tmp_path / "status.html"
    assert command("status", "--log", sqlite, "--html", file).exit_code == 0
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 360, "height": 800})
        page.goto(file.as_uri())
        assert page.inner_text("h1") == status(sqlite)["summary"] and page.title() == "Status"
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
