"""`metathinker tune --agent` on scripted servers. These prove the bookkeeping, not any model's accuracy."""

import json
import re
import sys
import textwrap
from pathlib import Path

import pytest
from pytest import approx

from langgraph_metathinker import ChatMetaThinker
from langgraph_metathinker.config import read_config
from langgraph_metathinker.monitoring.monitor import allowance
from langgraph_metathinker.tuning.collected import read_collected
from tests.docs_runner import ROOT, run_page
from tests.mock_provider import Fail, Hang, MockProvider, Say
from tests.tuning.support import BIG, LADDER, SMALL, billed, command, model_of, use, write_rows

AGENT = """
import asyncio

PLAN = ("system", "You plan the work on one task, and hand each step to a helper.")
HELP = ("system", "Do the step that you are given. Say nothing but its result.")

def run(model, row):
    print("working")
    plan = model.invoke([PLAN, ("user", f"task {row['n']}")]).text
    return "".join(each.text for each in model.stream([HELP, ("user", f"{plan} task {row['n']}")])) == "done"

async def together(model, row):
    replies = await asyncio.gather(*(model.ainvoke([each, ("user", "Go")]) for each in (PLAN, HELP)))
    return [each.text for each in replies].count("done") / 4

def raises(model, row):
    return run(model, row) and 1 / (row["n"] % 2)

def hides_faults(model, row):
    try:
        return run(model, row)
    except Exception:
        return False

def fans_out(model, row):
    return all(each.text == "done" for each in model.batch([[HELP, ("user", f"{i}")] for i in range(6)]))

async def fans_out_async(model, row):
    hurried = asyncio.ensure_future(model.ainvoke("Never mind"))
    await asyncio.sleep(0.02)
    hurried.cancel()
    return all(each.text == "done" for each in await model.abatch([f"{i}" for i in range(6)]))

def tries_again(model, row):
    return model.with_retry(wait_exponential_jitter=False).invoke("Go").text == "done" and 0.5

def times_out(model, row, seen=set()):
    key = model.invoke("Go").response_metadata["model_name"], row["n"]
    if row["n"] == 0 or key not in seen:
        seen.add(key)
        raise TimeoutError("The tests hung.")
    return True

def exits(model, row):
    error = SystemExit("No such file")
    error.add_note("During task with name 'tools'")
    raise error

def ignores_the_model(model, row):
    return True

def templated(model, row):
    prompt = f"You look after the orders of customer C{row['n'] * 7919}. Answer briefly, and never guess."
    return model.invoke([("system", prompt), ("user", "Where is it?")]).text == "done"

def says_yes(model, row):
    return "yes"
"""


@pytest.fixture(autouse=True)
def agent(scratch, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_agent.py").write_text(textwrap.dedent(AGENT))
    yield
    sys.modules.pop("my_agent", None)


def tune(function, count, *arguments, script="done"):
    data = write_rows("tasks.jsonl", [{"n": number} for number in range(count)])
    with MockProvider(script) as provider:
        result = command(
            "tune", data, "--agent", f"my_agent:{function}", *LADDER, *arguments, "--json", provider=provider
        )
    return result, provider.requests


def feature_of(result, exit_code=0):
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout)["features"][0]


def test_every_call_is_counted_and_every_kind_of_request_goes_to_the_winner(monkeypatch):
    result, requests = tune("run", 14, "--max-loss", 20)
    feature = feature_of(result)
    assert (feature["name"], feature["verdict"], feature["candidates"]) == ("my_agent.run", "deploy", [SMALL])
    assert 14 * (feature["cost"] + feature["baseline_cost"]) == approx(billed(requests))
    assert "tools will really run" in result.stderr
    assert "plan the work" in Path("tuned/report.html").read_text()
    assert "plan the work" not in Path("tuned/metathinker.toml").read_text()

    assert tune("run", 14, "--max-loss", 20)[1] == []
    with MockProvider("done") as provider:
        use(provider, monkeypatch)
        model = ChatMetaThinker(config_file="tuned/metathinker.toml")
        assert sys.modules["my_agent"].run(model, {"n": 99})
        model.invoke([("system", "Translate this into French."), ("user", "Hello")])
    assert list(map(model_of, provider.requests)) == [SMALL, SMALL, BIG]
    assert billed(provider.requests[:2]) == approx(feature["cost"])


def test_audits_allow_for_an_agent_that_takes_another_good_path():
    def script(request):
        return f"The plan of {model_of(request)}." if "You plan" in request.text else "done"

    assert feature_of(tune("run", 14, "--max-loss", 20, script=script)[0])["verdict"] == "deploy"
    feature = read_config("tuned/metathinker.toml").features["my_agent.run"]
    assert feature.agreement == 0.5 and allowance(feature) > 50


def test_an_async_agent_may_give_a_score():
    result, requests = tune("together", 3)
    assert (feature_of(result)["baseline_accuracy"], len(requests)) == (0.5, 12)


def test_an_exception_is_a_failed_task_and_its_traceback_is_kept():
    assert feature_of(tune("raises", 4)[0])["baseline_accuracy"] == 0.5
    failed = [
        row.responses[BIG]
        for row in read_collected(Path("tuned/replies.jsonl"))
        if not row.responses[BIG].correct
    ]
    assert [("ZeroDivisionError" in each.error, each.calls, len(each.transcript)) for each in failed] == [
        (True, 2, 6)
    ] * 2


@pytest.mark.parametrize("function", ["run", "hides_faults"])
def test_a_providers_fault_is_retried_and_is_never_a_failed_task(function):
    def script(request):
        return Fail(401) if model_of(request) == SMALL and request.last == "done task 1" else "done"

    result, first = tune(function, 3, script=script)
    assert (feature_of(result, 2)["n"], feature_of(result, 2)["accuracy"]) == (2, 1)
    result, second = tune(function, 3)
    assert ([each.last for each in second], feature_of(result)["n"]) == (["task 1", "done task 1"], 3)
    paid = [each for each in first + second if each.output_tokens]
    assert json.loads(result.stdout)["spent"]["cost"] == approx(billed(paid))


def test_a_call_that_hangs_is_given_up_and_its_task_is_run_again():
    result, requests = tune(
        "hides_faults", 1, "--max-seconds", 3, "--concurrency", 1, script=[Hang(), "done"]
    )
    assert (feature_of(result)["accuracy"], len(requests)) == (1, 5)


def test_the_total_cost_holds_even_within_a_task():
    result, requests = tune(
        "hides_faults", 12, "--max-total-cost", 0.01, script=Say("done", hidden_tokens=100)
    )
    assert 0.005 < billed(requests) <= 0.01
    assert (feature_of(result)["verdict"], feature_of(result)["baseline_accuracy"]) == ("trial", 1)


@pytest.mark.parametrize("function", ["fans_out", "fans_out_async"])
def test_subagents_that_call_at_once_share_the_total(function):
    result, _ = tune(
        function, 2, "--max-total-cost", 0.05, "--concurrency", 2, script=Say("done", delay=0.05)
    )
    assert (feature_of(result)["n"], feature_of(result)["accuracy"]) == (2, 1)
    assert "Stopped" not in result.stderr


def test_a_fault_that_the_agent_gets_over_does_not_void_its_score():
    result, requests = tune("tries_again", 1, "--concurrency", 1, script=[Fail(401), "done"])
    assert (feature_of(result)["accuracy"], len(requests)) == (0.5, 3)


def test_the_agents_own_timeout_fails_a_task_only_the_second_time():
    result, requests = tune("times_out", 4)
    assert (feature_of(result)["baseline_accuracy"], len(requests)) == (0.75, 16)
    assert json.loads(result.stdout)["spent"]["cost"] == approx(billed(requests))


@pytest.mark.parametrize(
    ("function", "warning"),
    [
        ("exits", "4 of 4 runs raised an exception, and count as failed. The commonest: SystemExit: No such"),
        ("ignores_the_model", "The agent never called the model that it was given"),
    ],
)
def test_an_agent_that_is_wired_wrongly_is_named_and_not_deployed(function, warning):
    result, _ = tune(function, 2)
    assert feature_of(result)["verdict"] == "keep"
    assert warning in " ".join(json.loads(result.stdout)["warnings"])


def test_a_template_is_learnt_from_many_tasks_however_many_models_ran_the_first(monkeypatch):
    monkeypatch.setattr("langgraph_metathinker.tuning.agent._EXAMPLES", 6)
    others = [f"--model=openai:{name}" for name in ("gpt-4o", "gpt-4.1-mini", "gpt-4o-mini", "gpt-4-turbo")]
    assert feature_of(tune("templated", 8, *others, "--max-loss", 50)[0])["candidates"] == [SMALL]
    with MockProvider("done") as provider:
        use(provider, monkeypatch)
        sys.modules["my_agent"].templated(ChatMetaThinker(config_file="tuned/metathinker.toml"), {"n": 99})
    assert list(map(model_of, provider.requests)) == [SMALL]


def test_more_tasks_pay_only_for_what_is_new():
    tune("run", 3)
    assert {each.last for each in tune("run", 4)[1]} == {"task 3", "done task 3"}


def test_outcomes_are_not_reused_once_the_agents_code_changes():
    tune("run", 1)
    Path("my_agent.py").write_text(AGENT.replace('== "done"', '== "finished"'))
    del sys.modules["my_agent"]
    result, requests = tune("run", 1)
    assert (len(requests), feature_of(result)["baseline_accuracy"]) == (4, 0)


@pytest.mark.parametrize(
    ("function", "arguments", "cause"),
    [
        ("says_yes", [], "It must return True, False or a score"),
        ("absent", [], "Cannot load --agent my_agent:absent"),
        ("run", ["--style", "cot"], "Leave out --style"),
    ],
)
def test_a_mistake_is_named(function, arguments, cause):
    result, requests = tune(function, 2, *arguments)
    assert (result.exit_code, requests) == (2, [])
    assert cause in result.stderr


def test_the_example_prints_what_its_page_shows(monkeypatch):
    printed = run_page("docs/agents.md", monkeypatch)["shell"]
    assert re.search("```text\n(.*?)```", (ROOT / "docs/agents.md").read_text(), re.DOTALL)[1] in printed
