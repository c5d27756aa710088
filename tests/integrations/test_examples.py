"""The programs in graphs/, and the code in the docs."""

import io
import runpy

import httpx
import pytest

from tests.docs_runner import plausible_reply, run_page
from tests.integrations.support import EGGS, serving
from tests.mock_provider import Say


def hand_over_once(request):
    """As an agent, call the first tool and then stop. As anything else, reply as usual."""
    if "tools" not in request.body:
        return plausible_reply(request)
    if any(message["role"] == "tool" for message in request.body["messages"]):
        return "Done."
    name = request.body["tools"][0]["function"]["name"]
    return Say("", tool_call=(name, {"question": request.last} if name == "reason" else {}))


@pytest.fixture
def on_mock(provider, monkeypatch):
    from graphs import metathinker

    provider.script = hand_over_once
    for name, value in (provider.env | {"METATHINKER_MODEL": "openai:mock"}).items():
        monkeypatch.setenv(name, value)
    metathinker.create_graph.cache_clear()


@pytest.mark.filterwarnings("ignore:.*found in sys.modules", "ignore:create_react_agent")
@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("metathinker", "verified"),
        ("as_node", "tokens billed"),
        ("as_tools", "(verified by code)"),
        ("as_middleware", "Answer: 5"),
        ("supervisor", "Name: thinker"),
        ("streaming", "Answer: 5\n[attempt_checked"),
        ("person_in_the_loop", "[cot]"),
    ],
)
def test_an_example_runs(on_mock, name, printed, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("cot\n"))
    runpy.run_module(f"graphs.{name}", run_name="__main__")
    assert printed in capsys.readouterr().out


def test_the_fastapi_example_serves(on_mock):
    from graphs.fastapi_app import create_app

    with serving(create_app()) as url:
        response = httpx.post(f"{url}/think/invoke", json={"input": {"question": EGGS}}, timeout=60)
    assert response.json()["output"]["reasoning"]["answer"] == "5"


@pytest.mark.filterwarnings("ignore:create_react_agent")
def test_the_page_on_integrations(monkeypatch):
    names = run_page("docs/integrations.md", monkeypatch, hand_over_once)
    assert names["tool_message"].artifact["status"] == "verified"
    assert names["resumed"]["reasoning"]["style"] == "cot"
