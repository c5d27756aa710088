"""The routes, on a user's own app behind a real server."""

import json
import socket
from base64 import b64encode
from urllib.parse import urlsplit

import httpx
import pytest
from fastapi import FastAPI
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import ConfigurableField
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langserve import RemoteRunnable
from pydantic import BaseModel

from langgraph_metathinker import Budget, Candidate, Price, create_metathinker
from langgraph_metathinker.domains.game24 import Game24
from langgraph_metathinker.integrations.langserve import MAX_BATCH_SIZE, add_metathinker_routes
from langgraph_metathinker.integrations.server.access import MAX_BODY_BYTES
from tests.fakes import scripted
from tests.integrations.support import EGGS, PNG, PUZZLE, SKETCH, serving, sketch_or_select, thread
from tests.mock_provider import KEY, Fail, Hang, MockProvider, wait_until

PRIVATE = "The shop's private prompt."
RUN_ROUTES = ["invoke", "batch", "stream", "stream_events", "stream_log"]


def app_with(graph, path=""):
    app = FastAPI()
    add_metathinker_routes(app, graph, path=path)
    return app


@pytest.fixture(scope="module")
def server():
    with MockProvider(sketch_or_select) as provider, pytest.MonkeyPatch.context() as patch:
        patch.delenv("METATHINKER_API_KEY", raising=False)
        graph = create_metathinker(
            provider.model(max_retries=0),
            budget=Budget(max_calls=3, max_tokens=300_000),
            system_prompt=PRIVATE,
            selector="auto",
            domains=[Game24()],
            checkpointer=InMemorySaver(),
        )
        with (
            serving(app_with(graph, "/think")) as url,
            httpx.Client(base_url=f"{url}/think/", timeout=60) as client,
        ):
            yield provider, client


@pytest.fixture
def provider(server):
    server[0].script = sketch_or_select
    server[0].requests.clear()
    return server[0]


@pytest.fixture
def client(server, provider):
    return server[1]


@pytest.fixture
def remote(client):
    return RemoteRunnable(str(client.base_url), timeout=60)


def body_for(route, query, **rest):
    return {"inputs": [query], **rest} if route == "batch" else {"input": query, **rest}


def with_block(block):
    return {"messages": [{"role": "user", "content": [{"type": "text", "text": EGGS}, block]}]}


@pytest.mark.parametrize(
    "query",
    [
        {"question": EGGS},
        {"question": EGGS, "messages": [], "options": None},
        {"messages": [{"role": "user", "content": EGGS}]},
        {"messages": [{"type": "human", "content": EGGS}]},
        {"messages": [["user", EGGS]], "options": {"style": None}},
    ],
)
def test_invoke(client, query):
    output = client.post("invoke", json={"input": query}).json()["output"]
    assert set(output) == {"messages", "reasoning"} and output["reasoning"]["answer"] == "15"
    assert [(each["type"], each["content"]) for each in output["messages"]] == [
        ("human", EGGS),
        ("ai", SKETCH),
    ]


def test_a_reply_can_be_sent_back_as_history(remote, provider):
    tool_use = [
        AIMessage("", tool_calls=[{"name": "a", "args": {}, "id": "1"}]),
        ToolMessage("4", tool_call_id="1"),
    ]
    first = remote.invoke({"messages": [HumanMessage("Hi."), *tool_use, HumanMessage(EGGS)]})
    second = remote.invoke({"messages": first["messages"], "question": "And if she breaks 10?"})
    assert second["messages"][:5] == first["messages"] and len(second["messages"]) == 7
    assert EGGS in provider.requests[-1].text


@pytest.mark.parametrize("route", RUN_ROUTES)
def test_a_question_after_a_users_message_is_answered_with_it_as_history(client, provider, route):
    query = {"question": EGGS, "messages": [{"type": "human", "content": "My name is Zoe."}]}
    client.post(route, json=body_for(route, query)).raise_for_status()
    assert provider.requests[-1].messages[-3:] == ["My name is Zoe.", "[No reply.]", EGGS]


def test_a_blank_question_leaves_the_users_message_as_the_question(remote):
    result = remote.invoke({"question": " ", "messages": [("user", EGGS)]})
    assert [message.text for message in result["messages"]] == [EGGS, SKETCH]


@pytest.mark.parametrize("route", RUN_ROUTES)
@pytest.mark.parametrize("config", [None, [None]], ids=str)
def test_a_null_config_is_no_config(client, route, config):
    response = client.post(route, json=body_for(route, {"question": EGGS}, config=config, kwargs=None))
    assert response.status_code == 200 and "Answer: 15" in response.text


def test_batch(remote):
    results = remote.batch([{"question": EGGS}, {"question": PUZZLE}])
    assert [each["reasoning"]["status"] for each in results] == ["unchecked", "verified"]


@pytest.mark.parametrize(("effort", "pieces"), [("low", len(SKETCH.split())), ("medium", 1)])
def test_a_stream_adds_up_to_progress_the_reply_and_the_result(remote, effort, pieces):
    first, *rest = remote.stream({"question": EGGS, "options": {"effort": effort}})
    whole = sum(rest, first)
    assert set(whole) == {"progress", "text", "messages", "reasoning"}
    assert [event["type"] for event in whole["progress"]] == ["style_chosen", "attempt_checked"]
    assert whole["text"] == whole["messages"][-1].text == SKETCH
    assert sum("text" in chunk for chunk in rest) == pieces


async def test_stream_events_has_the_steps_the_tokens_and_the_result(remote):
    query = {"question": EGGS, "options": {"effort": "low"}}
    events = [event async for event in remote.astream_events(query, version="v2")]
    assert {"analyze", "linear", "check", "respond"} <= {event["name"] for event in events}
    tokens = [event["data"]["chunk"].text for event in events if event["event"] == "on_chat_model_stream"]
    assert "".join(tokens) == SKETCH
    assert events[-1]["data"]["output"]["reasoning"]["answer"] == "15"


@pytest.mark.parametrize("route", RUN_ROUTES)
def test_no_route_shows_working_state_or_prompts(client, provider, route):
    filters = {"include_types": ["chain", "llm", "chat_model"]}
    response = client.post(route, json=body_for(route, {"question": PUZZLE}, **filters))
    assert "verified" in response.text and PRIVATE in provider.requests[0].text
    for private in ('"turn"', '"memo"', PRIVATE, KEY, provider.url):
        assert private not in response.text


BAD_QUERIES = [
    ({}, "There is no question"),
    ({"question": " "}, "The question is empty"),
    ({"question": 7}, "valid string"),
    ({"question": "x" * 400_001}, "the limit is 400,000"),
    ({"messages": [["assistant", "Hello."]]}, "There is no question"),
    ({"messages": [["user", "Hi."]] * 10_001}, "messages"),
    ({"messages": [{"role": "wizard", "content": EGGS}]}, "not a message"),
    ({"messages": [{"content": EGGS}]}, "not a message"),
    ({"messages": [{"type": "remove", "id": "1", "content": ""}], "question": EGGS}, "role must be"),
    ({"question": EGGS, "model": "openai:other"}, "key 'model'"),
    ({"messages": [{"role": "user", "content": EGGS, "count": 2**64}]}, "64 bits"),
    ({"question": EGGS, "turn": {}}, "key 'turn'"),
    ({"question": EGGS, "options": {"selector": "router.json"}}, "key 'selector'"),
    ({"question": EGGS, "options": {"style": "styles.toml"}}, "'cot'"),
    ({"question": EGGS, "options": {"candidate": "openai:other"}}, "'mock'"),
    ({"question": EGGS, "options": {"budget": {"max_cost": 1}}}, "price"),
    ({"question": EGGS, "options": {"effort": "extreme"}}, "'high'"),
    ({"question": EGGS, "options": {"choices": ["a"] * 27}}, "at most 26"),
    ({"question": EGGS, "options": {"budget": {"max_calls": 0}}}, "greater than 0"),
    ({"question": EGGS, "options": {"budget": {"max_calls": 4}}}, "less than or equal to 3"),
    ({"question": EGGS, "options": {"budget": {"max_seconds": 301}}}, "less than or equal to 300"),
    ({"question": EGGS, "options": {"budget": {"max_tokens": None}}}, "valid integer"),
]


@pytest.mark.parametrize("route", RUN_ROUTES)
def test_bad_input_is_a_short_422_that_names_the_cause(client, provider, route):
    for query, cause in BAD_QUERIES:
        response = client.post(route, json=body_for(route, query))
        assert response.status_code == 422 and cause in response.text and len(response.text) < 1000, cause
    assert not provider.requests


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"{}", b"\xff", b'{"input": {"question": "\\ud800"}}', b"[" * 100_000], ids=len
)
def test_a_body_that_is_not_a_request_is_a_422(client, body):
    assert (
        client.post("invoke", content=body, headers={"Content-Type": "application/json"}).status_code == 422
    )


def test_a_form_is_refused(client):
    body = json.dumps({"input": {"question": EGGS}})
    response = client.post("invoke", content=body, headers={"Content-Type": "text/plain"})
    assert response.status_code == 422 and "Content-Type" in response.text


def test_no_block_can_name_a_url_or_a_file(client, provider, tmp_path):
    url, path = f"{provider.origin}/a.png", str(tmp_path / "a.png")
    blocks = [
        {"type": "image_url", "image_url": {"url": url}},
        {"type": "image_url", "image_url": path},
        {"type": "image_url", "image_url": f"data:image/svg+xml;base64,{b64encode(b'<svg/>').decode()}"},
        {"type": "image", "url": url},
        {"type": "image", "source": {"type": "url", "url": url}},
        {"type": "image", "mime_type": "image/png", "base64": "/home/me/picture"},
        {"type": "file", "file_id": "file-1"},
    ]
    for block in blocks:
        response = client.post("invoke", json={"input": with_block(block)})
        assert response.status_code == 422 and "no URL or file" in response.text, block
    assert not provider.requests

    history = [
        {"role": "tool", "content": blocks, "tool_call_id": "1"},
        *({"role": role, "content": blocks} for role in ("system", "assistant")),
        {"role": "user", "content": [{"type": "image", "mime_type": "image/png", "base64": PNG, "url": url}]},
    ]
    assert client.post("invoke", json={"input": {"messages": history}}).status_code == 200
    assert "a.png" not in json.dumps([request.body for request in provider.requests])


def test_an_inline_image_reaches_the_model(client, provider):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
    client.post("invoke", json={"input": with_block(image)}).raise_for_status()
    assert image in provider.requests[-1].body["messages"][-1]["content"]


def test_a_request_can_lower_one_limit_and_keeps_the_others(remote, provider):
    provider.script = lambda request: f"Think of {len(provider.requests)}."
    for budget, calls in [({"max_calls": 2}, 2), ({"max_seconds": 200}, 3)]:
        result = remote.invoke({"question": EGGS, "options": {"style": "aot", "budget": budget}})
        assert result["reasoning"]["usage"]["calls"] == calls


@pytest.mark.parametrize("route", RUN_ROUTES)
def test_a_thread_id_reaches_no_earlier_request(client, provider, route):
    for name in ("Zoe", "Ben"):
        response = client.post(
            route, json=body_for(route, {"question": EGGS.replace("Ana", name)}, config=thread())
        )
    assert "Ben" in provider.requests[-1].text and "Zoe" not in response.text + provider.requests[-1].text


def test_config_cannot_name_a_model(provider):
    model = provider.model().configurable_fields(model_name=ConfigurableField(id="model"))
    with serving(app_with(create_metathinker(model))) as url:
        RemoteRunnable(url).invoke({"question": EGGS}, {"configurable": {"model": "other"}})
    assert [request.body["model"] for request in provider.requests] == ["mock"]


def test_a_request_can_name_a_candidate_and_only_lower_the_cost_limit():
    price = Price(input=1, output=4)
    ladder = [Candidate(scripted(reason=SKETCH), name=name, price=price) for name in ("small", "big")]
    with serving(app_with(create_metathinker(ladder, budget=Budget(max_cost=0.5)))) as url:

        def ask(**options):
            return httpx.post(f"{url}/invoke", json={"input": {"question": EGGS, "options": options}})

        attempts = ask(candidate="big").json()["output"]["reasoning"]["attempts"]
        assert [attempt["candidate"] for attempt in attempts] == ["big"]
        assert ask(budget={"max_cost": 1e-6}).json()["output"]["reasoning"]["stopped"] == "max_cost"
        assert "less than or equal to 0.5" in ask(budget={"max_cost": 0.6}).text


def test_a_remote_graph_can_be_a_node(remote):
    parent = StateGraph(MessagesState).add_node("think", remote).add_edge(START, "think")
    state = parent.compile(checkpointer=InMemorySaver()).invoke({"messages": [("user", EGGS)]}, thread())
    assert [message.text for message in state["messages"]] == [EGGS, SKETCH]


@pytest.mark.parametrize("declared", [True, False])
def test_a_body_past_the_limit_is_a_413(client, declared):
    body = b" " * (MAX_BODY_BYTES + 1)
    response = client.post("invoke", content=body if declared else iter([body]))
    assert response.status_code == 413 and "10,000,000 bytes" in response.text


def test_a_small_body_of_very_many_parts_is_a_413(client):
    response = client.post("invoke", json={"input": {"messages": [["user", [""] * 100_000]]}})
    assert response.status_code == 413 and "100,000 JSON values" in response.text


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ([{"question": EGGS}] * (MAX_BATCH_SIZE + 1), "at most 100"),
        ([], "at least 1"),
    ],
)
def test_a_batch_past_a_limit_is_a_422(client, provider, inputs, cause):
    response = client.post("batch", json={"inputs": inputs})
    assert response.status_code == 422 and cause in response.text and not provider.requests


@pytest.mark.parametrize("route", RUN_ROUTES)
@pytest.mark.parametrize("question", [EGGS, PUZZLE])
def test_a_client_that_leaves_stops_the_spending(client, provider, route, question):
    provider.script = Hang()
    body = json.dumps(body_for(route, {"question": question}))
    head = f"POST /think/{route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    with socket.create_connection(("127.0.0.1", urlsplit(str(client.base_url)).port)) as connection:
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        wait_until(lambda: provider.requests)
    wait_until(lambda: provider.requests[0].abandoned)
    assert len(provider.requests) == 1


@pytest.mark.parametrize("route", ["stream", "stream_events", "stream_log"])
def test_a_fault_ends_a_stream_with_an_error_event(client, provider, route):
    provider.script = Fail(401, f"Bad key {KEY}")
    lines = client.post(route, json=body_for(route, {"question": EGGS})).text.splitlines()
    assert "event: error" in lines and "event: end" not in lines and KEY not in "".join(lines)


def test_a_fault_in_a_batch_stops_its_other_runs(client, provider):
    provider.script = [Hang(), Fail(401, f"Bad key {KEY}")]
    response = httpx.post(f"{client.base_url}batch", json={"inputs": [{"question": EGGS}] * 2}, timeout=60)
    assert response.status_code == 500 and KEY not in response.text
    wait_until(lambda: provider.requests[0].abandoned)


def test_two_graphs_on_one_app_keep_their_own_types():
    class Count(BaseModel):
        eggs: int

    model = scripted(reason=SKETCH, format='{"eggs": 15}')
    app = app_with(create_metathinker(model, styles=["cot"]), "/plain")
    add_metathinker_routes(app, create_metathinker(model, response_format=Count), path="/typed")
    query = {"question": EGGS, "options": {"style": "cod"}}
    with serving(app) as url:
        assert RemoteRunnable(f"{url}/typed").invoke(query)["structured_response"] == {"eggs": 15}
        assert httpx.post(f"{url}/plain/invoke", json={"input": query}).status_code == 422
        assert {"/plain/invoke", "/typed/invoke"} <= set(httpx.get(f"{url}/openapi.json").json()["paths"])


def test_the_key_guards_our_routes_and_not_the_users(monkeypatch):
    monkeypatch.setenv("METATHINKER_API_KEY", "sesame")
    app = app_with(create_metathinker(scripted(reason=SKETCH)))
    app.get("/health")(lambda: "ok")
    with serving(app) as url, httpx.Client(base_url=url) as client:
        for headers, status in [
            ({}, 401),
            ({"X-API-Key": "wrong"}, 401),
            ({"X-API-Key": "sésame".encode()}, 401),
            ({"Authorization": "Basic ?a"}, 401),
            ({"X-API-Key": "sesame"}, 200),
            ({"Authorization": "Bearer sesame"}, 200),
            ({"Authorization": f"Basic {b64encode(b'anyone:sesame').decode()}"}, 200),
        ]:
            assert (
                client.post("/invoke", json={"input": {"question": EGGS}}, headers=headers).status_code
                == status
            )
        assert client.get("/playground/").status_code == 401 and client.get("/health").status_code == 200


def test_another_graph_is_refused():
    other = StateGraph(MessagesState).add_node("analyze", lambda state: {}).add_edge(START, "analyze")
    with pytest.raises(ValueError, match="from create_metathinker"):
        app_with(other.compile())
