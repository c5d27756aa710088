"""`langgraph dev` on this checkout's langgraph.json, through langgraph-sdk."""

import json
import shutil

import pytest
from langgraph_sdk import get_sync_client

from tests.docs_runner import ROOT
from tests.integrations.support import EGGS, PUZZLE, SKETCH, server_process, sketch_or_select
from tests.mock_provider import MockProvider

OFFLINE = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    # The server keeps its threads in the working folder.
    folder = tmp_path_factory.mktemp("project")
    shutil.copy(ROOT / "langgraph.json", folder)
    shutil.copytree(ROOT / "graphs", folder / "graphs")
    with MockProvider(sketch_or_select) as provider:
        env = {
            **provider.env,
            **OFFLINE,
            "METATHINKER_MODEL": "openai:mock",
            "LANGSMITH_ENDPOINT": provider.origin,
        }
        with server_process("langgraph", "dev", "--no-browser", "--no-reload", env=env, cwd=folder) as (
            url,
            _,
        ):
            yield get_sync_client(url=url, api_key=None)


def test_a_thread_over_two_turns(client):
    thread = client.threads.create()["thread_id"]
    first = client.runs.wait(thread, "metathinker", input={"question": PUZZLE})
    assert first["reasoning"]["status"] == "verified"

    request = {"messages": [{"role": "user", "content": EGGS}], "options": {"effort": "low"}}
    parts = list(
        client.runs.stream(thread, "metathinker", input=request, stream_mode=["messages-tuple", "custom"])
    )
    assert "".join(part.data[0]["content"] for part in parts if part.event == "messages") == SKETCH
    assert [part.data["type"] for part in parts if part.event == "custom"] == [
        "style_chosen",
        "attempt_checked",
    ]
    state = client.threads.get_state(thread)["values"]
    assert len(state["messages"]) == 4 and state["reasoning"]["usage"]["calls"] == 1


def test_a_run_can_be_paused_and_changed(client):
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "metathinker", input={"question": EGGS}, interrupt_after=["analyze"])
    client.threads.update_state(thread, {"options": {"style": "cot"}})
    assert client.runs.wait(thread, "metathinker")["reasoning"]["style"] == "cot"


@pytest.mark.parametrize("graph", json.loads((ROOT / "langgraph.json").read_text())["graphs"])
def test_every_graph_answers_and_has_what_studio_needs(client, graph):
    result = client.runs.wait(None, graph, input={"messages": [{"role": "user", "content": EGGS}]})
    assert result["messages"][-1]["content"] == SKETCH

    (assistant,) = client.assistants.search(graph_id=graph)
    schemas = client.assistants.get_schemas(assistant["assistant_id"])
    assert all("messages" in schemas[f"{each}_schema"]["properties"] for each in ("input", "output", "state"))
    assert client.assistants.get_graph(assistant["assistant_id"], xray=True)["edges"]


def test_studio_can_read_the_state_of_each_subgraph(client):
    (assistant,) = client.assistants.search(graph_id="metathinker")
    subgraphs = client.assistants.get_subgraphs(assistant["assistant_id"], recurse=True)
    assert set(subgraphs) == {"linear", "tot", "aot"}
    assert all("turn" in each["state_schema"]["properties"] for each in subgraphs.values())
