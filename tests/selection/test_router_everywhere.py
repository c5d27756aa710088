"""A router that was fitted on an app's requests runs alike through every entry point, however it is given."""

import json
from contextlib import ExitStack

import pytest

from langgraph_metathinker import Candidate, Router
from langgraph_metathinker.config import Config, Feature, write_config
from langgraph_metathinker.features import signature_of
from langgraph_metathinker.request import Request
from langgraph_metathinker.selection.routers.router import write_router
from langgraph_metathinker.tuning.fitting.fitter import Target, fit
from tests.integrations.test_entry_points import (
    LOOK,
    asked,
    everywhere,
    looks,
    system,
    tool_round,
    user,
    with_call_settings,
)
from tests.mock_provider import Fail, MockProvider, Say
from tests.selection.apps import SYSTEM, classifier, rows_of, runaway

TICKET = [system(SYSTEM), user("Ticket 1500")]
LOST = Say("never said", hidden_tokens=30_000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`unsure.json` climbs from a low confidence, and `capped.json` falls down from runaway thinking."""
    folder = tmp_path_factory.mktemp("routers")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("langgraph_metathinker.tuning.fitting.choice._MIN_TO_EMBED", 1000)
        for name, respond in (("unsure", classifier), ("capped", runaway("bug"))):
            write_router(
                fit(rows_of(200, respond), Target(), baseline="large").router, folder / f"{name}.json"
            )
    return folder


@pytest.fixture
def start(entry, folder):
    with ExitStack() as stack:

        def start(router, given="Router", tools=(), **replies):
            def script(request):
                reply = replies[request.body["model"]]
                return reply.pop(0) if isinstance(reply, list) else reply

            path, provider = folder / f"{router}.json", stack.enter_context(MockProvider(script))
            arguments = {"selector": Router(path) if given == "Router" else path}
            if given == "config":
                logged = [row.question.request.messages for row in rows_of(20, classifier)]
                signature = signature_of([Request(messages, tools) for messages in logged])
                feature = Feature(rollout=1, candidates=("small", "large"), router=path, signature=signature)
                config = Config(candidates=[Candidate("small"), Candidate("large")], features={"a": feature})
                write_config(config, folder / "metathinker.toml")
                arguments = {"config_file": folder / "metathinker.toml"}
            candidates = [Candidate(provider.model(model=name)) for name in ("small", "large")]
            return entry(stack, provider, candidates, arguments), provider.requests

        yield start


@everywhere
@pytest.mark.parametrize("given", ["Router", "path", "config"])
def test_it_climbs_from_a_low_confidence_and_the_app_never_sees_the_line(start, given):
    ask, requests = start(
        "unsure", given, small=["bug\nConfidence: 98", "other\nConfidence: 60"], large="bug"
    )
    sure, unsure = ask(TICKET), ask(TICKET)
    assert (sure.text, unsure.text, asked(requests)) == ("bug", "bug", ["small", "small", "large"])
    assert (sure.reasoning["style"], sure.reasoning["confidence"] > 0.9) == ("none", True)
    assert ("Confidence:" in requests[0].last, requests[2].body["messages"]) == (True, TICKET)


@everywhere
@pytest.mark.parametrize(("given", "text"), [("Router", "bug"), ("config", json.dumps({"label": "bug"}))])
def test_it_starts_with_the_dear_model_and_falls_down_at_the_cap(start, given, text):
    ask, requests = start("capped", given, small=text, large=[Say("other", hidden_tokens=600), LOST])
    assert [ask(TICKET).text, ask(TICKET).text] == ["other", text]
    assert asked(requests) == ["large", "large", "small"]
    assert [each.cap and 900 <= each.cap < 5000 for each in requests] == [True, True, None]
    assert all(each.body["messages"] == TICKET for each in requests)


@with_call_settings
@pytest.mark.parametrize("given", ["Router", "config"])
@pytest.mark.parametrize("steps", [[], tool_round("call_1", "15 eggs")], ids=["first", "later"])
def test_the_cap_holds_at_every_step_of_a_tool_loop(start, given, steps):
    ask, requests = start("capped", given, [LOOK], small=looks("ham"), large=LOST)
    got = ask([*TICKET, *steps], tools=[LOOK])
    assert (got.calls, asked(requests), requests[0].cap < 5000) == (
        [{"name": "ham"}],
        ["large", "small"],
        True,
    )


@with_call_settings
def test_a_cap_never_raises_the_apps_own(start):
    ask, requests = start("capped", small="other", large="bug")
    assert (ask(TICKET, max_tokens=50).text, requests[0].cap) == ("bug", 50)


@everywhere
def test_the_cap_is_lifted_if_the_stand_in_is_down(start):
    ask, requests = start("capped", small=Fail(503), large=Say("bug", hidden_tokens=30_000))
    assert (ask(TICKET).text, asked(requests), requests[-1].cap) == ("bug", ["large", "small", "large"], None)


@everywhere
@pytest.mark.parametrize("opening", [TICKET, TICKET[1:]], ids=["system prompt", "bare"])
def test_a_conversation_stays_on_its_candidate(start, opening):
    ask, requests = start("unsure", small="other\nConfidence: 60", large="bug")
    first = ask(opening)
    second = ask([*opening, {"role": "assistant", "content": first.text}, user("Ticket 1501")])
    assert (asked(requests), second.reasoning["candidate"]) == (["small", "large", "large"], "large")


@everywhere
def test_a_conversation_goes_back_to_a_candidate_that_was_only_cut_off(start):
    ask, requests = start("capped", small="other", large=[LOST, "bug"])
    second = ask([*TICKET, {"role": "assistant", "content": ask(TICKET).text}, user("Ticket 1501")])
    assert (asked(requests), second.text) == (["large", "small", "large"], "bug")
