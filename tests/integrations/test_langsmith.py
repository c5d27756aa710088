"""The real LangSmith client against a mock. Its settings are read once a process, so runs get their own."""

import json
import os
import subprocess
import sys
import threading
from collections import defaultdict
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from langgraph_metathinker import Candidate, Price, create_metathinker
from langgraph_metathinker.integrations.langsmith import correctness, cost, tokens
from tests.docs_runner import ROOT, plausible_reply
from tests.fakes import scripted
from tests.integrations.support import EGGS, PUZZLE, SELECTION, SKETCH
from tests.mock_provider import KEY

THREE_RUNS = f"""
import asyncio
from langchain_core.tracers.langchain import wait_for_all_tracers
from graphs import as_node
from langgraph_metathinker import create_metathinker

graph = create_metathinker("openai:mock", selector="prompted")
graph.invoke({{"question": {EGGS!r}}}, {{"run_name": "sync"}})
asyncio.run(graph.ainvoke({{"question": {PUZZLE!r}}}, {{"run_name": "async"}}))
as_node.create_graph().invoke({{"messages": {EGGS!r}}}, {{"run_name": "parent"}})
wait_for_all_tracers()
"""


class Recorder(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.received.append((self.path, self.headers["Content-Type"], body))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"{}")

    do_POST = do_PATCH = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def langsmith():
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.received = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def python(arguments, langsmith, provider, tracing):
    env = {
        "METATHINKER_MODEL": "openai:mock",
        "LANGSMITH_TRACING": tracing,
        "LANGSMITH_API_KEY": "unused",
        "LANGSMITH_ENDPOINT": f"http://127.0.0.1:{langsmith.server_port}",
    }
    command = [sys.executable, *arguments]
    run = subprocess.run(
        command, env=os.environ | provider.env | env, cwd=ROOT, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return run.stdout


def runs_in(received):
    """Each run, as its post and later patch leave it."""
    runs = defaultdict(dict)
    for path, content_type, body in received:
        if path == "/runs/multipart":
            for part in message_from_bytes(f"Content-Type: {content_type}\n\n".encode() + body).get_payload():
                _, run_id, *field = part.get_param("name", header="Content-Disposition").split(".")
                value = json.loads(part.get_payload(decode=True))
                given = {field[0]: value} if field else value
                runs[run_id] |= {key: each for key, each in given.items() if each is not None}
    return sorted(runs.values(), key=lambda run: run["dotted_order"])


def labels(run):
    return tuple(run["extra"]["metadata"].get(f"metathinker_{key}") for key in ("kind", "style", "status"))


def test_a_run_is_one_trace_with_labels_to_filter_on(langsmith, provider):
    python(["-c", THREE_RUNS], langsmith, provider, tracing="true")
    runs = runs_in(langsmith.received)

    roots = {run["name"]: run for run in runs if "parent_run_id" not in run}
    assert list(roots) == ["sync", "async", "parent"]
    assert labels(roots["sync"]) == ("arithmetic", "cod", "unchecked")
    assert labels(roots["async"]) == ("puzzle", "solver", "verified")
    (nested,) = [run for run in runs if run["name"] == "metathinker"]
    assert labels(nested) == ("arithmetic", "sot", "unchecked")
    assert [run["name"] for run in runs if labels(run)[2]] == ["sync", "async", "metathinker"]

    steps = [run["name"] for run in runs if run.get("parent_run_id") == roots["sync"]["id"]]
    assert steps == ["analyze", "linear", "check", "respond"]
    calls = [run["extra"]["metadata"]["metathinker_step"] for run in runs if run["run_type"] == "llm"]
    assert calls == ["select", "reason", "propose", "reason"] and len(provider.requests) == len(calls)
    assert not any("Runnable" in run["name"] for run in runs) and KEY not in json.dumps(runs)


def test_with_tracing_off_nothing_is_sent(langsmith, provider):
    python(["-c", THREE_RUNS], langsmith, provider, tracing="false")
    assert provider.requests and not langsmith.received


def test_the_evaluators_work_in_evaluate(langsmith, provider):
    provider.script = plausible_reply
    printed = python(["-m", "graphs.langsmith_evaluation"], langsmith, provider, tracing="false")
    assert printed.count("'correctness': True") == 2
    puzzle = provider.requests[-1]
    assert f"'tokens': {puzzle.input_tokens + puzzle.output_tokens}" in printed
    assert not runs_in(langsmith.received)


@pytest.mark.parametrize(
    ("question", "expected", "score"),
    [
        (EGGS, "15.0", True),
        (EGGS, 15, True),
        (EGGS, "16", False),
        (EGGS, None, False),
        ("Make 24 from 1 2 3 4", "(1 + 3) * (2 + 4)", True),
        ("Make 24 from 1 1 1 1", None, True),
        ("Make 24 from 1 1 1 1", "24", False),
    ],
)
def test_correctness(question, expected, score):
    output = create_metathinker(scripted(reason=SKETCH, select=SELECTION)).invoke({"question": question})
    assert correctness(output, {"answer": expected})["score"] is score


def test_a_failed_run_is_wrong_and_has_no_token_count():
    failed = {"output": None}  # what `evaluate` passes when the target raised
    assert correctness(failed, {"answer": "1"})["score"] is False and tokens(failed)["score"] is None


def test_a_misshapen_example_or_output_is_named():
    with pytest.raises(ValueError, match="no reference"):
        correctness({}, {"expected": "1"})
    with pytest.raises(ValueError, match="no `reasoning`"):
        tokens({"output": "15"})


@pytest.mark.parametrize(("expected", "score"), [("5 mg", True), ("5", True), ("5 g", False)])
def test_correctness_compares_all_of_the_answer(expected, score):
    output = create_metathinker(scripted(reason="Answer: 5 mg")).invoke({"question": EGGS})
    assert correctness(output, {"answer": expected})["score"] is score


def test_cost_is_in_dollars_and_never_zero_for_an_unknown_price():
    model = scripted(reason=SKETCH)
    priced = create_metathinker(Candidate(model, price=Price(input=1e6, output=1e6))).invoke(
        {"question": EGGS}
    )
    assert cost(priced)["score"] == pytest.approx(tokens(priced)["score"])
    assert cost(create_metathinker(model).invoke({"question": EGGS}))["score"] is None
    assert cost({"output": None})["score"] is None
