"""No route sends rejected text, hidden thinking or a provider's error text, unless the operator says so."""

import itertools

import httpx
import pytest

from langgraph_metathinker import Verdict, create_metathinker
from langgraph_metathinker.integrations.server.app import create_app
from tests.integrations.openai_server import SayWith, WithFields, ladder, user
from tests.integrations.strict_providers import strict
from tests.integrations.support import EGGS, POEM, SKETCH, is_selection, serving
from tests.mock_provider import Fail, MockProvider

SECRET = "sesame"
SYSTEM = {"role": "system", "content": "You work in a shop."}


def no_secret(problem, answer, reply):
    return Verdict(False, f"It says {SECRET}.") if SECRET in reply else None


def rejected_at_first(request):
    return f"Open {SECRET}.\nAnswer: {SECRET}" if request.body["model"] == "small" else SKETCH


def explains_its_choice(request):
    """A selector's model that quotes the rejected answer."""
    if is_selection(request):
        return f"Kind: arithmetic\nStyle: cod\nWhy: {SECRET if SECRET in request.text else 'Sums'}."
    return SKETCH if SECRET in request.text else f"Answer: {SECRET}"


def fails_at_first(request):
    return Fail(500, f"Host {SECRET} is down.") if request.body["model"] == "small" else SKETCH


def broken_checker(problem, answer):
    raise RuntimeError(f"The password {SECRET} is wrong.")


def start_low(problem):
    return "small"


CHECKED = {"checkers": [no_secret]}
SCENES = {
    "rejected": (rejected_at_first, CHECKED, [user(EGGS)]),
    "rejected for an app": (rejected_at_first, CHECKED, [SYSTEM, user(EGGS)]),
    "all rejected": (f"Answer: {SECRET}", CHECKED, [user(EGGS)]),
    "all rejected for an app": (f"{SECRET}", CHECKED, [SYSTEM, user(POEM)]),
    "in a search": (f"It is {SECRET}.\nAnswer: {SECRET}", CHECKED | {"styles": ["aot"]}, [user(EGGS)]),
    "in a rationale": (
        explains_its_choice,
        CHECKED | {"selector": "prompted", "names": ["small"]},
        [user(EGGS)],
    ),
    "thinking": (f"<think>{SECRET}</think>{SKETCH}", {"effort": "low"}, [user(EGGS)]),
    "thinking in a vote": (f"<think>{SECRET}</think>{SKETCH}", {"effort": "high"}, [user(EGGS)]),
    "thinking beside": (SayWith(SKETCH, fields={"reasoning_content": SECRET}), {}, [SYSTEM, user(EGGS)]),
    "a fault": (Fail(400, f"Account {SECRET} may not."), {}, [user(EGGS)]),
    "a fault at first": (fails_at_first, {"selector": start_low}, [SYSTEM, user(EGGS)]),
    "a checker's fault": (SKETCH, {"checkers": [broken_checker]}, [user(EGGS)]),
}


def bodies(messages):
    for stream in (False, True):
        yield "v1/chat/completions", {"model": "metathinker", "messages": messages, "stream": stream}
        yield "v1/responses", {"model": "metathinker", "input": messages, "stream": stream}
    for route in ("invoke", "stream", "stream_events", "stream_log"):
        yield route, {"input": {"messages": messages}}
    yield "batch", {"inputs": [{"messages": messages}]}


def all_that_is_sent(graph, messages, show_details=False, limit=None):
    # uvicorn closes a connection after a 500, so none is kept.
    fresh = httpx.Client(timeout=120, limits=httpx.Limits(max_keepalive_connections=0))
    with serving(create_app(graph, "127.0.0.1", show_details)) as url, fresh as client:
        posts = itertools.islice(bodies(messages), limit)
        replies = [client.post(f"{url}/{route}", json=body) for route, body in posts]
        return [*replies, client.get(f"{url}/health"), client.get(f"{url}/metrics")]


@pytest.mark.parametrize("scene", SCENES)
def test_only_the_operator_can_let_it_out(scene):
    script, settings, messages = SCENES[scene]
    with MockProvider(script, WithFields()) as provider:
        shown = all_that_is_sent(ladder(provider, **settings), messages, show_details=True, limit=5)
        replies = all_that_is_sent(ladder(provider, **settings), messages)
    assert any(SECRET in reply.text for reply in shown)
    assert [reply.url.path for reply in replies if SECRET in reply.text] == []


@pytest.mark.parametrize("messages", [[user(POEM)], [SYSTEM, user(POEM)]], ids=["styled", "none"])
@pytest.mark.parametrize("name", ["anthropic", "google"])
def test_a_providers_thinking_blocks_stay_here(name, messages):
    thinks = {"thinking": {"type": "enabled", "budget_tokens": 1024}} if name == "anthropic" else {}
    with strict(name, "Waves.", **thinks) as (_, model):
        *replies, _, _ = all_that_is_sent(create_metathinker(model), messages)
    assert all("Waves." in reply.text and "Hmm." not in reply.text for reply in replies)


def test_a_client_still_learns_what_happened():
    with MockProvider(rejected_at_first) as provider:
        reasoning = all_that_is_sent(ladder(provider, **CHECKED), [user(EGGS)], limit=1)[0].json()[
            "reasoning"
        ]
    attempts = [(each["candidate"], each["outcome"], each["answer"]) for each in reasoning["attempts"]]
    assert attempts == [("small", "refuted", None), ("org/big", "unchecked", "15")]
    assert reasoning["answer"] == "15" and reasoning["usage"]["calls"] == 2
