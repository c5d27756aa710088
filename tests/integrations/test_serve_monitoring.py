"""A served config: features, checkers, the request log, feedback, health and metrics."""

import sqlite3
from contextlib import closing

import httpx
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from langgraph_metathinker import Verdict, create_metathinker
from langgraph_metathinker.integrations.server.app import create_app
from tests.docs_runner import ROOT
from tests.integrations.openai_server import complete, models_called, served, user
from tests.integrations.support import server_process, serving
from tests.mock_provider import Fail, MockProvider

CONFIG = f"""
version = 1
checkers = ["{__name__}:is_a_label"]
candidates = [
    {{ model = "openai:small", price = {{ input = 1, output = 1 }} }},
    {{ model = "openai:big", price = {{ input = 10, output = 10 }} }},
]

[features.triage]
verdict = "deploy"
rollout = 1
candidates = ["openai:small"]

[features.drafts]
rollout = 0.5
candidates = ["openai:small"]
"""
TICKET = [{"role": "system", "content": "Label the ticket."}, user("I was charged twice.")]
TRIAGE = {"model": "big", "metadata": {"feature": "triage"}}


def is_a_label(problem, answer):
    return None if answer == "billing" else Verdict(False, "That is not a label.")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (folder / "metathinker.toml").write_text(CONFIG)
    with MockProvider("billing") as provider, pytest.MonkeyPatch.context() as patch:
        for name, value in (provider.env | {"METATHINKER_API_KEY": ""}).items():
            patch.setenv(name, value)
        graph = create_metathinker(config_file=folder / "metathinker.toml", log=folder / "log.db", audit=0)
        with serving(create_app(graph, "127.0.0.1")) as url:
            yield provider, url


@pytest.fixture
def provider(server):
    server[0].script = "billing"
    server[0].requests.clear()
    return server[0]


@pytest.fixture
def url(server, provider):
    return server[1]


@pytest.fixture
def client(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client:
        yield client


def total(url, name, **labels):
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if sample.labels.items() >= labels.items())


def test_a_named_feature_gets_its_policy_and_any_other_the_baseline(client, provider):
    assert complete(client, TICKET, **TRIAGE).reasoning["feature"] == "triage"
    assert client.responses.create(input=TICKET, **TRIAGE).metathinker["group"] == "tuned"
    complete(client, TICKET, model="big", metadata={"feature": "new"})
    assert models_called(provider) == ["small", "small", "big"]
    assert "metadata" not in provider.requests[0].body


@pytest.mark.parametrize("key", ["thread_id", "session_id", "conversation_id"])
def test_a_conversation_stays_on_its_side_of_a_rollout(client, key):
    def group(conversation, turn):
        metadata = {"feature": "drafts", key: f"c{conversation}"}
        return complete(client, f"Turn {turn}.", model="big", metadata=metadata).reasoning["group"]

    groups = [{group(conversation, turn) for turn in range(3)} for conversation in range(8)]
    assert all(len(each) == 1 for each in groups) and set.union(*groups) == {"tuned", "control"}


def test_the_configs_checker_is_used(client, provider):
    provider.script = "Sorry to hear that!"
    with pytest.raises(openai.InternalServerError) as fault:
        complete(client, TICKET, **TRIAGE)
    assert fault.value.code == "reply_refuted"


def test_metrics_count_both_sets_of_routes_and_faults(client, provider, url):
    def counts():
        return [
            total(url, "metathinker_requests_total", feature="triage", candidate="openai:small"),
            total(url, "metathinker_requests_total", feature="other"),
            total(url, "metathinker_faults_total", status="400"),
            total(url, "metathinker_cost_dollars_total", feature="triage"),
        ]

    before = counts()
    cost = complete(client, TICKET, **TRIAGE).reasoning["usage"]["cost"]
    complete(client, TICKET, model="big", metadata={"feature": "made up"})
    httpx.post(f"{url}/invoke", json={"input": {"messages": TICKET}}).raise_for_status()
    provider.script = Fail(400)
    with pytest.raises(openai.BadRequestError):
        complete(client, TICKET, **TRIAGE)
    assert [new - old for new, old in zip(counts(), before, strict=True)] == pytest.approx([1, 2, 1, cost])
    page = httpx.get(f"{url}/metrics").text
    assert 'metathinker_reverted{feature="triage"} 0.0' in page and "made up" not in page


def test_health(url):
    assert httpx.get(f"{url}/health").json() == {"status": "ok", "log": "ok", "dropped": 0, "reverted": []}


@pytest.mark.parametrize(
    ("body", "words"),
    [({"id": "7", "score": 1}, "not the id"), ({"id": "0" * 32, "score": 5}, "from 0 to 1"), ([], "object")],
)
def test_bad_feedback_is_a_400(url, body, words):
    response = httpx.post(f"{url}/v1/feedback", json=body)
    assert response.status_code == 400 and words in response.json()["error"]["message"]


def test_feedback_needs_a_log():
    with served("billing") as (_, client):
        given = {"id": complete(client, TICKET).id, "score": 1}
        response = httpx.post(f"{client.base_url}feedback", json=given)
    assert response.status_code == 400 and "--log" in response.text


def test_the_command_logs_requests_and_feedback_up_to_its_last_moment(tmp_path):
    (config := tmp_path / "metathinker.toml").write_text(CONFIG)
    flags = ["--config", config, "--log", tmp_path / "log.db", "--audit", "0"]
    with (
        MockProvider("billing") as provider,
        server_process("metathinker", "serve", *flags, env=provider.env, cwd=ROOT) as (url, _),
        openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client,
    ):
        ids = [
            complete(client, TICKET, **TRIAGE).reasoning["id"],
            complete(client, TICKET, stream=True, **TRIAGE).id,
            client.responses.create(input=TICKET, **TRIAGE).id,
        ]
        for number, id in enumerate(ids):
            client.post("/feedback", body={"id": id, "score": number / 2}, cast_to=object)
    with closing(sqlite3.connect(tmp_path / "log.db")) as log:
        rows = log.execute(
            "SELECT feature, score FROM metathinker_requests JOIN metathinker_feedback USING (id)"
        )
        assert sorted(rows) == [("triage", 0), ("triage", 0.5), ("triage", 1)]
