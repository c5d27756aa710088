"""`metathinker serve`, as a process of its own."""

import asyncio
import os
import re
import socket

import httpx
import openai
import pytest
from typer.testing import CliRunner

from langgraph_metathinker import create_metathinker
from langgraph_metathinker.cli import app
from langgraph_metathinker.integrations.server.app import create_app
from tests.docs_runner import ROOT, run_page
from tests.fakes import scripted
from tests.integrations.support import EGGS, SKETCH, server_process, serving
from tests.mock_provider import MockProvider, Say

SERVER_KEY = "sesame"
HEADERS = {"Authorization": f"Bearer {SERVER_KEY}"}


def echo_ticket(request):
    """A reply that only this question could have got. Its delay makes requests overlap, out of order."""
    ticket = re.search(r"Ticket (\d+)", request.last)
    return Say(f"Answer: {ticket[1]}", delay=int(ticket[1]) % 5 / 10) if ticket else SKETCH


@pytest.fixture(scope="module")
def url():
    with MockProvider(echo_ticket) as provider:
        env = provider.env | {"METATHINKER_API_KEY": SERVER_KEY}
        with server_process(
            "metathinker", "serve", "--model", "openai:mock", "--max-calls", "7", env=env
        ) as (url, _):
            yield url


def test_every_route_asks_for_the_key(url):
    routes = [
        "invoke",
        "batch",
        "stream",
        "stream_events",
        "stream_log",
        "v1/chat/completions",
        "v1/responses",
        "v1/feedback",
    ]
    pages = [
        "",
        "playground/",
        "playground/favicon.ico",
        "input_schema",
        "output_schema",
        "config_schema",
        "openapi.json",
        "v1/models",
        "health",
        "metrics",
    ]
    with httpx.Client(base_url=url, timeout=60, follow_redirects=True) as client:
        assert {client.post(route, json={}).status_code for route in routes} == {401}
        assert {client.get(page).status_code for page in pages} == {401}
        assert {client.get(page, headers=HEADERS).status_code for page in pages} == {200}
        assert {client.get(page).status_code for page in ("docs", "redoc", "c/x/playground/")} == {404}


def test_the_flags_set_the_ceiling(url):
    query = {"question": EGGS, "options": {"budget": {"max_calls": 8}}}
    response = httpx.post(f"{url}/invoke", json={"input": query}, headers=HEADERS, timeout=60)
    assert response.status_code == 422 and "less than or equal to 7" in response.text


async def test_a_hundred_clients_each_get_their_own_reply(url):
    async with httpx.AsyncClient(base_url=url, headers=HEADERS, timeout=300) as client:

        async def ask(ticket):
            route, question = (
                ("invoke", "stream", "v1/chat/completions")[ticket % 3],
                f"Ticket {ticket}. {EGGS}",
            )
            body = {"input": {"question": question, "options": {"style": "cot"}}}
            if route.startswith("v1"):
                messages = [{"role": "user", "content": question}]
                body = {"model": "metathinker", "messages": messages, "stream": bool(ticket % 2)}
            response = await client.post(route, json=body)
            return {int(each) for each in re.findall(r'(?:"answer":"|Answer: |"text":")(\d+)', response.text)}

        assert await asyncio.gather(*map(ask, range(100))) == [{ticket} for ticket in range(100)]


def test_it_serves_a_ladder_to_openai_clients_without_langserve(tmp_path):
    for name in ("langserve", "sse_starlette"):
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    flags = "--model openai:a --model openai:b@low --price openai:a=1,4 --price openai:b=2,8 --max-cost 0.5"
    with MockProvider(SKETCH) as provider:
        env = provider.env | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
        with server_process("metathinker", "serve", *flags.split(), env=env) as (url, _):
            client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused")
            assert [model.id for model in client.models.list()] == ["metathinker", "openai:a", "openai:b@low"]
            reply = client.chat.completions.create(
                model="metathinker", messages=[{"role": "user", "content": EGGS}]
            )
            with pytest.raises(openai.NotFoundError, match="has POST /v1/chat/completions"):
                client.embeddings.create(model="metathinker", input=EGGS)
            assert httpx.get(url, follow_redirects=True).json()["object"] == "list"
            assert httpx.get(f"{url}/playground/").status_code == 404
    assert reply.choices[0].message.content == SKETCH and reply.reasoning["usage"]["cost"] > 0


def test_without_a_key_only_loopback_names_are_served():
    with serving(create_app(create_metathinker(scripted()), "127.0.0.1")) as url:
        for host, status in [
            ("localhost:1", 200),
            ("127.0.0.1:1", 200),
            ("[::1]:1", 200),
            ("other.test", 400),
        ]:
            assert httpx.get(f"{url}/input_schema", headers={"Host": host}).status_code == status, host


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "other.test"])
def test_listening_beyond_loopback_needs_a_key(host, monkeypatch):
    monkeypatch.setenv("METATHINKER_API_KEY", " ")
    monkeypatch.setattr("langgraph_metathinker.cli.serve._bind", lambda *address: pytest.fail("It went on."))
    result = CliRunner().invoke(app, ["serve", "--model", "openai:mock", "--host", host])
    assert result.exit_code == 2 and "METATHINKER_API_KEY" in result.stderr


def test_a_port_in_use_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = CliRunner().invoke(app, ["serve", "--port", str(taken.getsockname()[1])])
    assert result.exit_code == 2 and result.stderr.startswith("Error: Cannot listen on 127.0.0.1")


def test_the_page_on_serving(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    names = run_page("docs/serving.md", monkeypatch, replace={"8000": port})
    assert '{"status":"ok","log":"ok","dropped":0,"reverted":[]}' in names["shell"]
    assert names["result"]["reasoning"]["status"] == "verified"
