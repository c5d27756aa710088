"""Provider faults, through the real ChatOpenAI: in a selector call, in a linear call and mid-search."""

import asyncio
import json
import os
import signal
import threading
import traceback

import pytest
from langchain_core.exceptions import (
    IncompleteStreamError,
    ModelAPIError,
    ModelAuthenticationError,
    ModelConnectionError,
    ModelRateLimitError,
)
from langgraph.checkpoint.memory import InMemorySaver
from openai import BadRequestError

from langgraph_metathinker import create_metathinker
from tests.mock_provider import KEY, Fail, Hang, MockProvider, Say, wait_until
from tests.production.running import (
    PUZZLE,
    Trace,
    ainvoke,
    asking,
    astream,
    counts,
    counts_of,
    invoke,
    stream,
)

sync_and_async = pytest.mark.parametrize("run", [invoke, ainvoke])

AT_ONCE = {"retry-after-ms": "1"}
TOO_LONG = "This model's maximum context length is 100 tokens. However, your messages resulted in 900 tokens."
MOVE = "13 - 9 = 4 (left: 4 4 10)"
WINNING_MOVE = "10 - 4 = 6 (left: 4 6)"

# The request, the replies before the fault, and the replies that finish the run from there.
PLACES = {
    "selector": (asking(effort="low"), [], ["Kind: arithmetic\nStyle: sot", "Answer: 7"]),
    "linear": (asking(style="cot"), [], ["Answer: 7"]),
    "search": (asking(PUZZLE, style="tot"), [MOVE], [WINNING_MOVE]),
}
everywhere = pytest.mark.parametrize("place", PLACES)

# The reply, what is raised, and how many requests the SDK makes before it gives up.
FAULTS = {
    "429": (Fail(429, headers={"Retry-After": "0.01"}), ModelRateLimitError, 3),
    "500": (Fail(500, headers=AT_ONCE), ModelAPIError, 3),
    "401": (Fail(401), ModelAuthenticationError, 1),
    "context": (Fail(400, TOO_LONG, "context_length_exceeded"), BadRequestError, 1),
    "malformed": (Fail(200, body='{"choices": [{'), json.JSONDecodeError, 1),
}


def graph_on(server, **settings):
    return create_metathinker(server.model(), **{"selector": "prompted", **settings})


@everywhere
@sync_and_async
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_raised_and_only_the_sdk_retries(place, run, fault):
    (request, before, _), (reply, error, tries) = PLACES[place], FAULTS[fault]
    with MockProvider([*before, reply]) as server, pytest.raises(error):
        run(graph_on(server), request)
    assert len(server.requests) == len(before) + tries


@everywhere
@sync_and_async
@pytest.mark.parametrize("fault", ["429", "500"])
def test_a_passing_fault_leaves_no_mark(place, run, fault):
    request, before, after = PLACES[place]
    with MockProvider([*before, FAULTS[fault][0], *after]) as server:
        reasoning = run(graph_on(server), request)["reasoning"]
    assert reasoning["answer"]
    assert (reasoning["stopped"], reasoning["error"]) == (None, None)
    del server.requests[len(before)]
    assert counts(reasoning["usage"]) == counts_of(server.requests)


@sync_and_async
@pytest.mark.parametrize("fault", FAULTS)
def test_an_answer_in_hand_is_returned(run, fault):
    with MockProvider(["Answer: 7", FAULTS[fault][0]]) as server:
        reasoning = run(graph_on(server, selector="auto"), asking(effort="high"))["reasoning"]
    assert (reasoning["answer"], reasoning["stopped"], reasoning["usage"]["calls"]) == ("7", "error", 2)
    assert [attempt["outcome"] for attempt in reasoning["attempts"]] == ["unchecked", "error"]
    assert "Error: " in reasoning["error"]


@sync_and_async
def test_a_win_survives_a_fault_in_the_same_batch(run):
    def script(request):
        if request.last.startswith("Numbers: 4 9 10 13"):
            return f"{MOVE}\n4 + 9 = 13 (left: 10 13 13)"
        if request.last.startswith("1: "):
            return "1: 8\n2: 8"
        return WINNING_MOVE if request.last.startswith("Numbers: 4 4 10") else Fail(401)

    with MockProvider(script) as server:
        reasoning = run(graph_on(server), asking(PUZZLE, style="tot"))["reasoning"]
    assert (reasoning["status"], reasoning["stopped"], reasoning["usage"]["calls"]) == (
        "verified",
        "error",
        4,
    )


@sync_and_async
def test_a_wait_that_would_pass_the_deadline_is_not_begun(run):
    with (
        MockProvider(Fail(429, headers={"Retry-After": "100"})) as server,
        pytest.raises(ModelRateLimitError),
    ):
        run(graph_on(server), asking(budget={"max_seconds": 90}))
    assert len(server.requests) == 1


@everywhere
@pytest.mark.parametrize(
    ("run", "error"),
    [
        (stream, IncompleteStreamError),
        (astream, IncompleteStreamError),
        (invoke, ModelConnectionError),
        (ainvoke, ModelConnectionError),
    ],
)
def test_a_reply_cut_midway_is_a_fault(place, run, error):
    request, before, after = PLACES[place]
    with MockProvider([*before, Say(f"{after[0]} and more", cut_after=2)]) as server, pytest.raises(error):
        run(create_metathinker(server.model(max_retries=0), selector="prompted"), request)
    assert len(server.requests) == len(before) + 1


REFUSAL = Say(f"Style: cot\n{WINNING_MOVE}\nAnswer: 9", refusal=True)


@sync_and_async
@pytest.mark.parametrize(
    ("reply", "request_", "before", "style"),
    [
        *(
            (reply, asking(effort="low"), [], "sot") for reply in (Say(""), REFUSAL)
        ),  # the selector falls back
        *((reply, asking(PUZZLE, style="tot"), [MOVE], "solver") for reply in (Say(""), REFUSAL)),
        (Say(""), asking(), ["Kind: arithmetic\nStyle: sot"], "cot"),
    ],
)
def test_an_empty_reply_or_a_refusal_is_passed_over(run, reply, request_, before, style):
    with MockProvider([*before, reply, "Answer: 7"]) as server:
        reasoning = run(graph_on(server), request_)["reasoning"]
    assert (reasoning["style"], reasoning["stopped"]) == (style, None)
    assert reasoning["answer"] not in (None, "9")
    assert counts(reasoning["usage"]) == counts_of(server.requests)


def test_a_web_page_in_place_of_a_reply_gets_a_clear_error():
    with (
        MockProvider(Fail(200, body="<html>")) as server,
        pytest.raises(ValueError, match="reply is not valid JSON"),
    ):
        invoke(graph_on(server), asking())


def test_half_an_emoji_does_not_break_the_next_request():
    with MockProvider(["Add them \ud83d", "Answer: 7"]) as server:
        assert invoke(graph_on(server), asking(style="aot"))["reasoning"]["answer"] == "7"
    assert "Add them ?" in server.requests[1].last


@everywhere
@sync_and_async
def test_missing_usage_is_estimated(place, run):
    request, before, after = PLACES[place]
    with MockProvider([*before, Say(after[0], usage=False), *after[1:]]) as server:
        reasoning = run(graph_on(server), request)["reasoning"]
    assert reasoning["answer"]
    assert reasoning["usage"]["estimated"]
    for ours, true in zip(counts(reasoning["usage"]), counts_of(server.requests), strict=True):
        assert true / 2 <= ours <= true * 4


@everywhere
@sync_and_async
def test_a_server_that_ignores_the_cap_gets_no_call_past_the_budget(place, run):
    request, before, _ = PLACES[place]
    request = {**request, "options": {**request["options"], "budget": {"max_tokens": 3000}}}
    with MockProvider([*before, Say("13 - 4 = 9\n4 + 4 = 8\n" + "on " * 5000, obeys_cap=False)]) as server:
        reasoning = run(graph_on(server), request)["reasoning"]
    assert len(server.requests) == len(before) + 1
    assert counts(reasoning["usage"]) == counts_of(server.requests)
    assert reasoning["usage"]["output_tokens"] > 5000


@sync_and_async
@pytest.mark.parametrize(
    ("message", "fitted"),
    [
        (
            "This model's maximum context length is 2048 tokens. However, you requested 4196 tokens "
            "(100 in the messages, 4096 in the completion).",
            1948,
        ),
        ("This model's maximum context length is 2048 tokens and your request has 48 input tokens", 2000),
        ("input length and `max_tokens` exceed context limit: 199000 + 4096 > 200000", 1000),
        ("`inputs` tokens + `max_new_tokens` must be <= 4097. Given: 97 `inputs` tokens and 4096", 4000),
        ("max_tokens is too large: 4096. This model supports at most 1024 completion tokens.", 1024),
        ("max_tokens: 4096 > 2048, which is the maximum allowed number of output tokens", 2048),
    ],
)
def test_a_cap_that_the_server_refuses_is_lowered(run, message, fitted):
    with MockProvider(lambda request: Fail(400, message) if request.cap > fitted else "Answer: 7") as server:
        reasoning = run(graph_on(server), asking(style="cot"))["reasoning"]
    assert [request.cap for request in server.requests] == [4096, fitted]
    assert (reasoning["answer"], reasoning["stopped"], reasoning["usage"]["calls"]) == ("7", None, 2)


@pytest.mark.parametrize(("max_calls", "requests"), [(1, 1), (40, 2)])
def test_a_cap_is_lowered_once_and_within_max_calls(max_calls, requests):
    def script(request):
        return Fail(400, f"This model supports at most {request.cap - 1} completion tokens.")

    with MockProvider(script) as server, pytest.raises(Exception, match="supports at most"):
        invoke(graph_on(server), asking(style="cot", budget={"max_calls": max_calls}))
    assert len(server.requests) == requests


def run_to_the_deadline(run, graph, request, has_begun):
    """A loaded machine may not get to the call in time, and then it has longer."""
    for seconds in (0.3, 3, 30):
        options = {**request["options"], "budget": {"max_seconds": seconds}}
        reasoning = run(graph(), {**request, "options": options})["reasoning"]
        if has_begun():
            break
    return reasoning


@everywhere
@sync_and_async
def test_a_hang_ends_at_max_seconds(place, run):
    request, before, _ = PLACES[place]
    with MockProvider([*before, Hang()]) as server:

        def graph():
            server.requests.clear()
            return create_metathinker(server.model(max_retries=0), selector="prompted")

        reasoning = run_to_the_deadline(run, graph, request, lambda: len(server.requests) > len(before))
        if run is ainvoke:
            wait_until(lambda: server.requests[-1].abandoned)
    assert (reasoning["status"], reasoning["stopped"]) == ("no_answer", "max_seconds")
    assert (reasoning["usage"]["calls"], reasoning["usage"]["estimated"]) == (len(before) + 1, True)


@pytest.mark.parametrize("run", [stream, astream])
def test_a_stream_is_closed_at_the_deadline_and_charged(run):
    with MockProvider(Say("word " * 4000, delay=0.02)) as server:
        trace = Trace()
        reasoning = run_to_the_deadline(
            lambda graph, request: run(graph, request, {"callbacks": [trace]}),
            lambda: graph_on(server),
            asking(style="cot"),
            lambda: trace.tokens > 3,
        )
        wait_until(lambda: server.requests[-1].abandoned)
    assert reasoning["stopped"] == "max_seconds"
    assert reasoning["usage"]["output_tokens"] > 0


def test_a_thread_left_at_the_deadline_starts_no_retry_or_fallback():
    deadline_passed = threading.Event()

    def fail_late(request):
        deadline_passed.wait(60)
        return Fail(401)

    with MockProvider(fail_late) as server:
        model = server.model().with_retry(wait_exponential_jitter=False).with_fallbacks([server.model()])
        others = set(threading.enumerate())
        run_to_the_deadline(invoke, lambda: create_metathinker(model), asking(), lambda: server.requests)
        deadline_passed.set()
        wait_until(lambda: set(threading.enumerate()) <= others)
    assert len(server.requests) == 1


@everywhere
async def test_cancelling_a_run_closes_its_calls(place):
    request, before, _ = PLACES[place]
    with MockProvider([*before, Hang()]) as server:
        task = asyncio.create_task(graph_on(server).ainvoke(request))
        await asyncio.to_thread(wait_until, lambda: len(server.requests) > len(before))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await asyncio.to_thread(wait_until, lambda: server.requests[-1].abandoned)
    assert len(server.requests) == len(before) + 1


def test_ctrl_c_closes_a_stream():
    def interrupt(request):
        os.kill(os.getpid(), signal.SIGINT)
        return Say("word " * 4000, delay=0.02)

    # A background job starts with SIGINT ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with MockProvider(interrupt) as server:
            with pytest.raises(KeyboardInterrupt):
                invoke(create_metathinker(server.model(streaming=True)), asking(style="cot"))
            wait_until(lambda: server.requests[0].abandoned)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert len(server.requests) == 1


@sync_and_async
@pytest.mark.parametrize("answers", [[], ["Answer: 7"]])
@pytest.mark.parametrize(
    "model",
    [
        pytest.param(lambda server: server.model(), id="plain"),
        pytest.param(lambda server: server.model(api_key=lambda: KEY), id="a key from a function"),
        pytest.param(lambda server: server.model().with_retry(wait_exponential_jitter=False), id="retried"),
        pytest.param(lambda server: server.model().with_fallbacks([server.model()]), id="with a fallback"),
    ],
)
def test_an_echoed_key_reaches_no_trace_checkpoint_result_or_traceback(run, answers, model, caplog):
    trace, saver = Trace(), InMemorySaver()
    config = {"callbacks": [trace], "configurable": {"thread_id": "1"}}
    with MockProvider([*answers, Fail(401, f"Wrong key: {KEY}", headers={"X-Echo": KEY})]) as server:
        try:
            shown = repr(
                run(create_metathinker(model(server), checkpointer=saver), asking(effort="high"), config)
            )
        except ModelAuthenticationError as error:
            shown = "".join(traceback.format_exception(error)) + repr([error, error.body])
    for text in (shown, trace.text, repr([saver.storage, saver.writes, saver.blobs])):
        assert "Wrong key: [key]" in text
        assert KEY not in text
    assert KEY not in caplog.text
