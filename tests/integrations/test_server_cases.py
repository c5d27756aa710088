"""Each line of `cases/server-requests.jsonl`: a client's body, and what the provider then says."""

import json
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from langgraph_metathinker import create_metathinker
from tests.integrations.openai_server import SIGNATURE, client_of
from tests.mock_provider import KEY, Fail, MockProvider, Say
from tests.production.wires import WIRES

LINES = (
    (Path(__file__).parents[1] / "cases" / "server-requests.jsonl").read_text(encoding="utf-8").splitlines()
)
CASES = {case["name"]: case for case in map(json.loads, LINES)}
MARKER = {"type": "ephemeral"}

EXPECTED = {
    "think-word": lambda seen: seen.text == CASES["think-word"]["provider"]["message"]["content"],
    "tool-result": lambda seen: seen.sent["messages"] == seen.body["messages"],
    "name": lambda seen: all(name in json.dumps(seen.sent) for name in ("mira", "tomas")),
    "cache": lambda seen: seen.sent["system"][0]["cache_control"] == MARKER,
    "cache-refused": lambda seen: seen.sent["cache_control"] == MARKER,
    "signature": lambda seen: seen.sent["messages"][1]["tool_calls"][0]["extra_content"] == SIGNATURE,
    "reasoning-content": lambda seen: seen.sent["messages"][1]["reasoning_content"] == "I need the tracker.",
    "overflow": lambda seen: (seen.status, seen.error["code"]) == (400, "context_length_exceeded"),
    "filter": lambda seen: (seen.text, seen.finish) == ("Welcome to the", "content_filter"),
    "poll": lambda seen: seen.sent["model"] == "small",
    "no-user": lambda seen: seen.text == "Done.",
    "prefill": lambda seen: seen.text == "Done." and seen.sent["messages"] == seen.body["messages"],
    "extra": lambda seen: seen.text == "Done." and seen.sent["model"] == "small",
    "cut-off": lambda seen: (seen.text, seen.finish) == ("The tide came in slowly. It was", "length"),
}


def read_reply(response):
    if response.status_code != 200:
        return {"error": response.json()["error"]}
    if "json" in response.headers["content-type"]:
        (choice,) = response.json()["choices"]
        return {"text": choice["message"]["content"], "finish": choice["finish_reason"]}
    lines = [line for line in response.iter_lines() if line.startswith("data: {")]
    choices = [json.loads(line.removeprefix("data: "))["choices"][0] for line in lines]
    text = "".join(choice["delta"].get("content", "") for choice in choices)
    return {"text": text, "finish": choices[-1]["finish_reason"]}


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("name", CASES)
def test_case(name, stream, monkeypatch):
    monkeypatch.setattr("langgraph_metathinker.integrations.openai.routes.KEEP_ALIVE_SECONDS", 60)
    body, says = CASES[name]["body"] | {"stream": stream}, CASES[name]["provider"]
    if "status" in says:
        script = Fail(says["status"], body=json.dumps(says["body"]))
    else:
        script = Say(says["message"]["content"], finish=says.get("finish_reason"))
    models = ["openai:small", "openai:big"] if body["model"] == "metathinker" else [body["model"]]
    with MockProvider(script, WIRES[models[0].partition(":")[0]]) as provider:
        claude = {
            "ANTHROPIC_BASE_URL": provider.origin,
            "ANTHROPIC_API_URL": provider.origin,
            "ANTHROPIC_API_KEY": KEY,
        }
        for variable, value in (provider.env | claude).items():
            monkeypatch.setenv(variable, value)
        with client_of(create_metathinker(models)) as client:
            response = httpx.post(f"{client.base_url}chat/completions", json=body, timeout=60)
    seen = SimpleNamespace(
        body=body, sent=provider.requests[-1].body, status=response.status_code, **read_reply(response)
    )
    assert seen.status == says.get("status", 200) and EXPECTED[name](seen), CASES[name]["expected"]
