"""Audits, feedback and the guard, through `ChatMetaThinker`."""

import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from langgraph_metathinker import Price, feedback, flush
from tests.monitoring.app import (
    BIG_COST,
    SMALL_COST,
    Model,
    ask,
    command,
    deploy,
    messages,
    serve,
    status,
    write_config,
    wrong_on,
)


def broken(config, log, **settings):
    """A deployment whose feature `triage` the guard has reverted."""
    model = deploy(config, log, Model(script=wrong_on("triage", 1)), audit=1, **settings)
    assert serve(model, range(10))[-1] == "big"
    return model


def test_a_feature_that_silently_goes_wrong_returns_to_the_baseline_and_the_others_stay(config, log, caplog):
    model = deploy(config, log, Model(script=wrong_on("triage")), audit=1)
    triage, routing = serve(model, range(40)), serve(model, range(40), "routing")

    audits = triage.index("big")
    assert 0 < audits <= 30
    assert set(triage[audits:]) == {"big"} and set(routing) == {"small"}
    assert caplog.text.count("The feature 'triage' is back on the baseline") == 1

    features = status(log)["features"]
    assert (features["triage"]["state"], features["routing"]["state"]) == ("reverted", "live")
    assert features["triage"]["audits"] == audits
    assert features["triage"]["audited_loss"]["low"] > 1
    story = command("status", "--log", log).stdout
    assert "triage went back to the baseline" in story.splitlines()[0]
    assert f"of its {audits} audits" in story and "metathinker lift triage" in story


def test_a_late_change_is_noticed(config, sqlite):
    model = deploy(config, sqlite, Model(script=wrong_on("triage", after=300)), audit=1)
    assert {ask(model, ticket)["candidate"] for ticket in range(300)} == {"small"}
    flush()
    assert serve(model, range(300, 331))[-1] == "big"


def test_a_baseline_that_disagrees_with_itself_is_no_loss(config, sqlite):
    rng = random.Random(1)
    small, big = (Model(script=lambda *_: rng.choice(["billing", "billing", "returns"])) for _ in range(2))
    assert set(serve(deploy(config, sqlite, small, big, audit=1), range(80))) == {"small"}
    loss = status(sqlite)["features"]["triage"]["audited_loss"]
    assert loss["low"] < 0 < loss["high"]
    assert len(big.calls) > 80 + 20  # it was asked again wherever the two differed


def test_a_judge_that_asks_for_as_good_does_not_blame_the_policy_for_luck(config, sqlite):
    rng = random.Random(1)

    def prose(*_):
        return f"Here is a {rng.choice(['good', 'poor'])} reply to your request."

    def judge(reply, reference):
        return "yes" if "good" in reply or "poor" in reference else "no"

    model = deploy(config, sqlite, Model(script=prose), Model(script=prose, judge=judge), audit=1)
    assert set(serve(model, range(80))) == {"small"}
    loss = status(sqlite)["features"]["triage"]["audited_loss"]
    assert loss["low"] < 0 < loss["high"] and loss["loss"] < 12  # judged one way, it would be 25


def test_differences_that_cost_no_accuracy_when_tuned_are_allowed(tmp_path, sqlite):
    measured = {"n": 200, "accuracy": 0.7, "baseline_accuracy": 0.7, "agreement": 0.6}
    config = write_config(tmp_path / "gold.toml", triage=measured)
    model = deploy(config, sqlite, Model(script=wrong_on("triage")), audit=1)
    assert set(serve(model, range(60))) == {"small"}
    assert "cost no accuracy when it was tuned" in command("status", "--log", sqlite).stdout


def test_a_policy_that_costs_more_than_the_baseline_is_reverted(config, sqlite):
    model = deploy(config, sqlite, Model(output_tokens=1000), audit=1)
    assert serve(model, range(20))[-1] == "big"
    assert status(sqlite)["features"]["triage"]["revert"]["cause"] == "cost"


def test_an_audit_s_cold_cache_does_not_swell_the_saving(config, sqlite):
    prices = {
        "small": Price(input=1, output=4, cached_input=0.1),
        "big": Price(input=10, output=40, cached_input=1),
    }
    serve(deploy(config, sqlite, Model(cached_tokens=lambda _: 100), prices=prices, audit=1), range(3))
    found = status(sqlite)
    assert found["baseline_cost"] == pytest.approx(3 * 500e-6)
    assert found["audit_cost"] == pytest.approx(3 * BIG_COST)


def test_a_revert_holds_in_another_process(config, log):
    broken(config, log)
    program = (
        "import sys; from tests.monitoring.app import *; model = deploy(*sys.argv[1:], audit=1); "
        "print(ask(model, 1)['candidate'], ask(model, 1, 'routing')['candidate'])"
    )
    root = Path(__file__).parents[2]
    run = subprocess.run(
        [sys.executable, "-c", program, config, log], capture_output=True, text=True, cwd=root
    )
    assert run.stdout.split() == ["big", "small"], run.stderr
    assert "'triage' is back on the baseline" in run.stderr
    found = status(log)  # its rows were written at exit, and its audit ended
    assert (found["requests"], found["features"]["routing"]["audited_loss"]["n"]) == (12, 1)


def test_a_new_config_lifts_a_revert_and_a_new_rollout_does_not(config, sqlite):
    broken(config, sqlite)
    write_config(config, triage={"rollout": 0.999, "policy": "Other words."}, routing={"n": 500})
    assert ask(deploy(config, sqlite, audit=0), 1)["candidate"] == "big"
    write_config(config, triage={"n": 500})
    assert ask(deploy(config, sqlite, audit=0), 1)["candidate"] == "small"
    assert status(sqlite)["features"]["triage"]["state"] == "live"


def test_a_command_lifts_a_revert_and_the_guard_starts_afresh(config, log):
    model = broken(config, log)
    assert "'routing' is not reverted. These are: triage." in command("lift", "routing", "--log", log).stderr
    assert command("lift", "triage", "--log", log).exit_code == 0
    assert status(log)["features"]["triage"]["audits"] == 0
    answered = serve(model, range(10))
    assert answered[:3] == ["small"] * 3 and answered[-1] == "big"


def test_a_shadow_run_is_audited_and_status_says_when_it_is_good(tmp_path, sqlite):
    config = write_config(tmp_path / "trial.toml", triage={"verdict": "trial", "rollout": 0, "max_loss": 10})
    model = deploy(config, sqlite, audit=1)
    assert set(serve(model, range(5))) == {"big"}
    assert not status(sqlite)["features"]["triage"]["is_shown_good"]
    assert set(serve(model, range(50))) == {"big"}  # raising the rollout is the user's act

    found = status(sqlite)
    assert found["features"]["triage"]["state"] == "shadow" and found["features"]["triage"]["is_shown_good"]
    assert found["saving"] == pytest.approx(-55 * SMALL_COST)
    assert "costs 90% less. You can raise its `rollout`" in found["advice"][0]


def test_an_audit_runs_no_tool_and_stays_out_of_the_app_s_stream_and_usage(config, sqlite):
    ran = []

    @tool
    def refund(ticket: int) -> str:
        """Refund a ticket."""
        ran.append(ticket)
        return "done"

    def script(ticket, feature):
        call = {"name": "refund", "args": {"ticket": ticket}, "id": "1"}
        return "billing" if ran else AIMessage("", tool_calls=[call])

    big = Model(
        script=lambda *_: AIMessage("", tool_calls=[{"name": "refund", "args": {"ticket": 0}, "id": "2"}])
    )
    agent = create_agent(deploy(config, sqlite, Model(script=script), big, audit=1), tools=[refund])
    with get_usage_metadata_callback() as usage:
        events = list(
            agent.stream(
                {"messages": messages(7)}, {"metadata": {"feature": "triage"}}, stream_mode="messages"
            )
        )
        flush()
    assert ran == [7] and big.calls
    assert [call["id"] for message, _ in events for call in getattr(message, "tool_calls", ())] == ["1"]
    assert sum(each["input_tokens"] for each in usage.usage_metadata.values()) <= 200
    assert status(sqlite)["features"]["triage"]["is_tool_loop"]


def test_a_baseline_that_is_down_fails_the_audit_and_proves_nothing(config, sqlite):
    model = deploy(config, sqlite, big=Model(script=lambda *_: ConnectionError("my secret parcel")), audit=1)
    assert set(serve(model, range(2))) == {"small"}
    feature = status(sqlite)["features"]["triage"]
    assert (feature["failed_audits"], feature["audited_loss"]) == (2, None)
    assert b"secret" not in Path(sqlite).read_bytes()


def test_traffic_with_no_policy_is_not_audited(tmp_path, sqlite):
    config = write_config(tmp_path / "keep.toml", triage={"verdict": "keep", "rollout": 0})
    small, big = Model(), Model()
    model = deploy(config, sqlite, small, big, audit=1)
    serve(model, [1]), serve(model, [1], "new")
    assert (len(small.calls), len(big.calls)) == (0, 2)


def test_the_share_of_audits(config, sqlite):
    big = Model()
    model = deploy(config, sqlite, big=big)
    for ticket in range(300):
        ask(model, ticket)
    assert status(sqlite)["features"]["triage"]["audits"] == len(big.calls) < 25
    with pytest.raises(ValueError, match="log"):
        deploy(config, None, audit=0.5)
    with pytest.raises(ValueError, match="audit"):
        deploy(config, sqlite, audit=2)


def test_feedback_compares_the_groups_by_conversation(config, log):
    model, groups = deploy(config, log, audit=0, rollout=0.5), Counter()
    for ticket in range(60):
        turns = [ask(model, ticket, thread_id=f"chat-{ticket}") for _ in range(2)]
        groups[turns[0]["group"]] += 1
        for turn in turns:
            model.feedback(turn["id"], turn["group"] == "control")
    feature = status(log)["features"]["triage"]
    assert (feature["state"], feature["revert"]["cause"]) == ("reverted", "feedback")
    assert feature["feedback"]["control"] == {"conversations": groups["control"], "score": 1}
    assert feature["feedback"]["tuned"] == {"conversations": groups["tuned"], "score": 0}


def test_a_second_score_replaces_the_first(config, log):
    id = ask(model := deploy(config, log, audit=0), 1)["id"]
    model.feedback(id, 1)
    feedback(id, 0.25, log=log)
    assert status(log)["features"]["triage"]["feedback"] == {"tuned": {"conversations": 1, "score": 0.25}}


@pytest.mark.parametrize("score", [-0.1, 5, float("nan"), "1", None])
def test_a_bad_score_is_refused(config, sqlite, score):
    with pytest.raises(ValueError, match="number from 0 to 1"):
        deploy(config, sqlite).feedback(str(uuid4()), score)


def test_a_bad_id_or_log_is_refused_and_an_id_with_no_row_is_shown(config, sqlite, tmp_path):
    model = deploy(config, sqlite)
    with pytest.raises(ValueError, match="not the id of a request"):
        model.feedback("run-1", 1)
    with pytest.raises(ValueError, match="There is no log at"):
        feedback(str(uuid4()), 1, log=tmp_path / "typo.db")
    model.feedback(str(uuid4()), 1)
    assert "No logged request matches 1 feedback score" in json.dumps(status(sqlite))
