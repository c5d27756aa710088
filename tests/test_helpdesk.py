"""A newcomer's path through examples/helpdesk, on replies that were recorded from real models."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from benchmarks.live import helpdesk
from examples.helpdesk import app


def test_a_log_becomes_a_saving_that_status_counts_as_the_provider_does(tmp_path, monkeypatch):
    # With no encoder to be had, the result does not depend on what this machine has downloaded.
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout

    with helpdesk.serving(tmp_path) as server:
        tuned = helpdesk.tune(tmp_path, target=10)
        tuning_bill = sum(server.charges)
        server.charges.clear()
        printed = run(sys.executable, app.__file__)
    metathinker = Path(sys.executable).with_name("metathinker")
    status = json.loads(run(metathinker, "status", "--log", "requests.db", "--json"))

    assert server.unrecorded == [], "Record these, as examples/helpdesk/README.md says."
    verdicts = {each["name"]: each["verdict"] for each in tuned["features"]}
    assert verdicts.keys() == app.FEATURES.keys()
    assert verdicts["booking"] == "deploy"
    assert tuned["spent"]["cost"] == pytest.approx(tuning_bill)

    assert printed.endswith("Answered 175 tickets.\n")
    requests = {each["name"]: each["requests"] for each in status["features"]}
    assert requests == Counter(ticket["feature"] for ticket in app.read_tickets())
    assert status["cost"] < status["baseline_cost"]
    assert status["audit_cost"] > 0
    assert status["cost"] == pytest.approx(sum(server.charges))
