"""From an app's log to its bill, through every entry point. Scripted models prove the bookkeeping only."""

import json
import tomllib
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.messages import convert_to_messages
from langchain_openai import ChatOpenAI
from pytest import approx

from langgraph_metathinker import ChatMetaThinker, MetaThinkerMiddleware, create_metathinker
from langgraph_metathinker.integrations.server.app import create_app
from tests.mock_provider import MockProvider
from tests.tuning import mock_app
from tests.tuning.support import BIG, LADDER, SMALL, billed, command, model_of, use, write_rows

ROWS = 100
NEW = range(1000, 1100)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """What `tune` printed for a log with no feature names, what it asked, and the features by true name."""
    folder = tmp_path_factory.mktemp("app")
    log = write_rows(folder / "log.jsonl", mock_app.log(mock_app.PROMPTS, ROWS))
    with MockProvider(mock_app.script) as provider:
        result = command("tune", log, *LADDER, "--max-loss", 4, "--out", folder, "--json", provider=provider)
    assert result.exit_code == 0, result.output
    figures = json.loads(result.stdout)
    by_name, features = {each["name"]: each for each in figures["features"]}, {}
    for line in (folder / "replies.jsonl").read_text().splitlines():
        row = json.loads(line)
        true_name = next(name for name, prompt in mock_app.PROMPTS.items() if prompt[:18] in line)
        features[true_name] = by_name[row["feature"]]
    return figures, provider.requests, features


def asked(requests, feature, model):
    return [each for each in requests if mock_app.about(each)[0] == feature and model_of(each) == model]


def test_templates_with_a_name_and_a_date_are_one_feature_each(tuned):
    figures, _, features = tuned
    assert len(figures["features"]) == len({each["name"] for each in features.values()}) == 5


def test_a_model_that_picks_the_wrong_tool_is_not_deployed(tuned):
    _, requests, features = tuned
    assert (features["support"]["verdict"], features["support"]["candidates"]) == ("keep", [BIG])
    assert all(each.body["tools"] == mock_app.TOOLS for each in asked(requests, "support", SMALL))


def test_labels_go_to_the_small_model_and_extraction_stays(tuned):
    features = tuned[2]
    assert (features["labels"]["verdict"], features["labels"]["candidates"]) == ("deploy", [SMALL])
    assert features["labels"]["cost"] == approx(0.05 * features["labels"]["baseline_cost"], rel=0.01)
    assert (features["extraction"]["verdict"], features["extraction"]["accuracy"]) == ("keep", 1)


def test_a_classifier_that_knows_when_it_is_unsure_saves_most_of_the_bill(tuned):
    unsure = tuned[2]["unsure"]
    assert (unsure["verdict"], unsure["accuracy"]) == ("deploy", 1)
    assert unsure["cost"] < 0.3 * unsure["baseline_cost"]


def test_runaway_thinking_is_cut_and_the_small_model_answers_in_its_place(tuned):
    facts = tuned[2]["facts"]
    assert (facts["verdict"], facts["accuracy"]) == ("deploy", 1)
    assert facts["cost"] < 0.25 * facts["baseline_cost"]


def test_requests_go_as_the_app_wrote_them_and_only_text_is_asked_for_a_confidence(tuned):
    for each in tuned[1]:
        feature, number = mock_app.about(each)
        if "Confidence" in each.text:
            assert (feature in ("unsure", "facts"), model_of(each)) == (True, SMALL)
        else:
            sent = {name: value for name, value in each.body.items() if name not in ("model", "stream")}
            assert sent == mock_app.body(feature, number)


def test_the_logged_reply_is_not_bought_again_and_all_that_is_bought_is_counted(tuned):
    figures, requests, _ = tuned
    assert asked(requests, "labels", BIG) == []
    # Where a candidate misses, second replies tell how often the baseline would.
    assert 0.2 * ROWS < len(asked(requests, "unsure", BIG)) < 0.5 * ROWS
    assert figures["spent"]["cost"] == approx(billed(requests))


def test_the_config_holds_no_key_address_or_text_of_a_request(tuned):
    text = Path(tuned[0]["config_file"]).read_text()
    assert not any(secret in text for secret in ("sk-mock", "127.0.0.1", "Acme", "case ", "customer"))
    rollouts = {each["verdict"]: each["rollout"] for each in tomllib.loads(text)["features"].values()}
    assert rollouts == {"deploy": 1, "keep": 0}


def through_the_chat_model(config):
    model = ChatMetaThinker(config_file=config)

    def send(body):
        extras = {name: value for name, value in body.items() if name not in ("messages", "tools")}
        return (
            (model.bind_tools(body["tools"]) if "tools" in body else model)
            .invoke(body["messages"], **extras)
            .text
        )

    return send


def through_the_middleware(config):
    middleware, own = MetaThinkerMiddleware(config_file=config), ChatOpenAI(model="unused")

    def send(body):
        system, *messages = convert_to_messages(body["messages"])
        schema = ProviderStrategy(mock_app.ORDER | {"title": "Order"}) if "response_format" in body else None
        agent = create_agent(
            own, body.get("tools"), system_prompt=system, response_format=schema, middleware=[middleware]
        )
        return agent.invoke({"messages": messages})["messages"][-1].text

    return send


def through_the_graph(config):
    graph = create_metathinker(config_file=config)
    return lambda body: graph.invoke({"messages": body["messages"]})["messages"][-1].text


def through_the_server(config):
    client = TestClient(
        create_app(create_metathinker(config_file=config), "127.0.0.1"), base_url="http://127.0.0.1"
    )

    def send(body):
        reply = client.post("/v1/chat/completions", json={"model": "gpt-4.1", **body})
        assert reply.status_code == 200, reply.text
        return reply.json()["choices"][0]["message"]["content"] or ""

    return send


@pytest.mark.parametrize(
    ("entry", "names"),
    [
        (through_the_chat_model, mock_app.PROMPTS),
        (through_the_server, mock_app.PROMPTS),
        (through_the_middleware, mock_app.PROMPTS),
        (through_the_graph, ["labels", "unsure", "facts"]),  # it takes no tools or schema with a request
    ],
)
def test_the_bill_is_within_a_tenth_of_the_promise(tuned, entry, names, monkeypatch):
    figures, _, features = tuned
    with MockProvider(mock_app.script) as provider:
        use(provider, monkeypatch)
        send = entry(figures["config_file"])
        for name in names:
            # A fifth of the rows is enough where every request costs about the same.
            numbers = NEW if len(features[name]["candidates"]) > 1 else NEW[:20]
            provider.requests.clear()
            replies = [send(mock_app.body(name, number)) for number in numbers]
            assert replies == [mock_app.truth(name, number).text for number in numbers]
            assert billed(provider.requests) / len(numbers) == approx(features[name]["cost"], rel=0.1), name


def test_the_saving_on_closed_questions_is_against_the_apps_own_request(monkeypatch):
    def script(request):
        number = int(request.last.split()[2])
        return f"{number} + 1 = {number + 1}\nAnswer: {number + 1}\n" + "Confidence: 99" * (
            "Confidence" in request.text
        )

    rows = [{"question": f"What is {number} plus 1?", "answer": number + 1} for number in range(100, 160)]
    with MockProvider(script) as provider:
        result = command(
            "tune", write_rows("q.jsonl", rows), *LADDER, "--max-loss", 5, "--json", provider=provider
        )
        (promise,) = json.loads(result.stdout)["features"]
        use(provider, monkeypatch)
        config = "tuned/metathinker.toml"
        agent = create_agent(
            ChatOpenAI(model="unused"), middleware=[MetaThinkerMiddleware(config_file=config)]
        )
        bills = []
        for app in (create_agent(ChatOpenAI(model="gpt-4.1")), create_metathinker(config_file=config), agent):
            provider.requests.clear()
            app.invoke({"messages": [("user", "What is 200 plus 1?")]})
            bills.append(billed(provider.requests))
    assert promise["verdict"] == "deploy"
    assert bills == approx([promise["baseline_cost"], promise["cost"], promise["cost"]], rel=0.01)
