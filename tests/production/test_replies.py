"""Odd replies, as providers really send them, and what reaches the user's stream."""

import asyncio
import json
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage

from langgraph_metathinker import create_metathinker
from langgraph_metathinker.models.replies import Reply
from langgraph_metathinker.models.streaming import VisibleText
from tests.fakes import scripted
from tests.mock_provider import Fail, Say, event
from tests.production.running import QUESTION, Trace, call, counts
from tests.production.test_properties import quick
from tests.production.wires import WIRES, Google, Ollama, OpenAI, Responses, serving

whole_and_streamed = pytest.mark.parametrize("streaming", [False, True])


class Repeating(OpenAI):
    """Sends the usage so far with every chunk, and the finish reason twice."""

    def stream(self, request, say, words, truncated):
        opening, middle, closing = super().stream(request, say, words, truncated)

        def counted(part, written):
            usage = {"prompt_tokens": request.input_tokens, "completion_tokens": written}
            return event(json.loads(part.removeprefix("data: ")) | {"usage": usage})

        return opening, [counted(part, n) for n, part in enumerate(middle, 1)], [closing[0], *closing]


class Phased(Responses):
    """Remarks on the task before it gives the reply."""

    def whole(self, request, say, words, truncated):
        whole = super().whole(request, say, words, truncated)
        remark = super().whole(request, say, ["84"], truncated)["output"][0] | {"id": "msg_0"}
        return whole | {
            "output": [remark | {"phase": "commentary"}, whole["output"][0] | {"phase": "final_answer"}]
        }

    def stream(self, request, say, words, truncated):
        opening, _, closing = super().stream(request, say, words, truncated)
        middle = []
        for index, item in enumerate(self.whole(request, say, words, truncated)["output"]):
            place = {"item_id": item["id"], "output_index": index, "content_index": 0}
            middle.append(
                event({"type": "response.output_item.added", "item": item | {"content": []}, **place})
            )
            middle += [
                event({"type": "response.output_text.delta", "delta": word, **place})
                for word in (words if index else ["84"])
            ]
        return opening, middle, closing


class Blocking(Google):
    def whole(self, request, say, words, truncated):
        usage = {"promptTokenCount": request.input_tokens, "totalTokenCount": request.input_tokens}
        return {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}, "usageMetadata": usage}

    def stream(self, request, say, words, truncated):
        return [], [], [event(self.whole(request, say, words, truncated))]


class Forgetful(Ollama):
    """Keeps only the last message, and does not say so."""

    def read(self, path, body):
        messages, *rest = super().read(path, body)
        return messages[-1:], *rest


@whole_and_streamed
@pytest.mark.parametrize(
    ("finish", "finished"),
    [
        *((reason, False) for reason in ("length", "repetition", "insufficient_system_resource", "OTHER")),
        *((reason, True) for reason in ("stop", "eos", "eos_token", "COMPLETE")),
    ],
)
def test_only_a_known_ending_makes_a_reply_whole(finish, finished, streaming):
    with serving("openai", Say("Answer: 7", finish=finish), Repeating(), streaming=streaming) as (_, model):
        assert call(model)[0].finished == finished


def test_running_usage_counts_once():
    trace = Trace()
    with serving("openai", "word " * 300, Repeating(), model="gpt-4.1", streaming=True) as (server, model):
        reply, caller = call(model, config={"callbacks": [trace]})
    assert counts(caller.usage) == (1, server.requests[0].input_tokens, 300)
    assert reply.message.usage_metadata["output_tokens"] == 300
    assert caller.usage["cost"] > 0


@whole_and_streamed
@pytest.mark.parametrize("version", [None, "v1"])
def test_only_the_final_phase_is_the_reply(streaming, version):
    with serving("responses", "Answer: 84", Phased(), streaming=streaming, output_version=version) as (
        _,
        model,
    ):
        assert call(model)[0].text == "Answer: 84"


@pytest.mark.parametrize(
    ("provider", "reason"),
    [
        ("openai", "I will not."),
        ("responses", "I will not."),
        ("anthropic", "I will not."),
        ("google", "SAFETY"),
    ],
)
def test_a_refusal_comes_with_its_reason(provider, reason):
    with serving(provider, Say("I will not.", refusal=True)) as (_, model):
        reply, _ = call(model)
    assert reply.text == ""
    assert reason in reply.refusal


def test_a_filter_refuses_only_if_it_lets_nothing_through():
    replies = [
        Reply.of(AIMessage(text, response_metadata={"finish_reason": "content_filter"}))
        for text in ("", "So")
    ]
    assert "content_filter" in replies[0].refusal
    assert (replies[1].refusal, replies[1].finished) == (None, False)


@whole_and_streamed
def test_a_blocked_gemini_prompt_is_a_refusal_and_is_not_retried(streaming):
    with serving("google", "", Blocking(), streaming=streaming) as (server, model):
        reply, caller = call(model.with_retry())
    assert "PROHIBITED_CONTENT" in reply.refusal
    assert (len(server.requests), caller.usage["calls"], caller.usage["output_tokens"]) == (1, 1, 0)


@whole_and_streamed
def test_a_tool_call_is_kept(streaming):
    with serving("openai", Say("", tool_call=("add", {"a": 3})), streaming=streaming) as (_, model):
        reply, _ = call(model)
    assert (reply.finished, reply.message.tool_calls[0]["args"]) == (True, {"a": 3})


@whole_and_streamed
def test_no_choices_is_a_fault_that_says_so(streaming):
    body = json.dumps({"id": "1", "model": "mock", "choices": []})
    body = f"data: {body}\n\ndata: [DONE]\n\n" if streaming else body
    with serving("openai", Fail(200, body=body), streaming=streaming) as (_, model):
        reply, caller = call(model)
    assert reply is None
    assert "no choices" in str(caller.fault)


@pytest.mark.parametrize("history", ["word " * 5000, "汉字" * 5000], ids=["words", "no spaces"])
@pytest.mark.parametrize(("settings", "requests"), [({}, 1), ({"num_ctx": 2048}, 0)])
def test_a_prompt_that_ollama_would_shorten_is_a_fault(history, settings, requests):
    messages = [HumanMessage(history), AIMessage("I see."), HumanMessage(QUESTION)]
    with serving("ollama", "Answer: 7", Forgetful(), **settings) as (server, model):
        _, caller = call(model, messages=messages)
    assert isinstance(caller.fault, ContextOverflowError)
    assert "num_ctx" in str(caller.fault)
    assert len(server.requests) == requests


def test_a_long_prompt_that_ollama_reads_whole_is_no_fault():
    with serving("ollama", "Answer: 7", num_ctx=8192) as (_, model):
        assert call(model, messages=[HumanMessage("word " * 5000)])[0].text == "Answer: 7"


def streamed(way, model):
    """The pieces of text that reach the user from a turn of one call."""
    return pieces_of(way, create_metathinker(model, effort="low"))


def pieces_of(way, graph):
    options = {"style": "cot", "confidence": True}
    return [piece for piece in way(graph, {"question": QUESTION, "options": options}) if piece]


def messages_mode(graph, request):
    return [message.text for message, _ in graph.stream(request, stream_mode="messages")]


def async_messages_mode(graph, request):
    async def pieces():
        return [message.text async for message, _ in graph.astream(request, stream_mode="messages")]

    return asyncio.run(pieces())


def events(graph, request):
    async def pieces():
        found = graph.astream_events(request)
        return [each["data"]["chunk"].text async for each in found if each["event"] == "on_chat_model_stream"]

    return asyncio.run(pieces())


def protocol_events(graph, request):
    with warnings.catch_warnings(action="ignore"):
        found = [
            each["params"]["data"][0]
            for each in graph.stream_events(request, version="v3")
            if each["method"] == "messages"
        ]
    return [each.get("delta", {}).get("text") if isinstance(each, dict) else each.text for each in found]


every_stream = pytest.mark.parametrize("way", [messages_mode, async_messages_mode, events, protocol_events])
SHOWN = "Tom starts with three apples and then he buys four more.\nAnswer: 7"
THOUGHTFUL = f"<think> It may be 8. </think>\n\n{SHOWN}\n**Confidence:** 85%\n"


@every_stream
@pytest.mark.parametrize("provider", WIRES)
def test_a_stream_has_neither_thinking_nor_the_confidence_line(provider, way):
    with serving(provider, THOUGHTFUL) as (_, model):
        pieces = streamed(way, model)
    assert "".join(pieces) == SHOWN
    assert len(pieces) > 3


@every_stream
def test_a_stream_has_no_commentary(way):
    with serving("responses", "Answer: 84", Phased()) as (_, model):
        assert "".join(streamed(way, model)) == "Answer: 84"


def test_a_model_that_does_not_stream_is_filtered_too():
    assert "".join(streamed(messages_mode, scripted(reason=THOUGHTFUL))) == SHOWN


def test_a_tracer_still_sees_the_thinking():
    trace = Trace()
    with serving("openai", THOUGHTFUL) as (_, model):
        streamed(lambda graph, request: messages_mode(graph.with_config(callbacks=[trace]), request), model)
    assert "It may be 8" in trace.text


@every_stream
def test_a_model_seen_to_omit_the_opening_tag_goes_whole(way):
    thoughts = "It may be 8, but let me look at that again before I say so. "
    script = [f"{thoughts}</think> {SHOWN}"] * 2 + [Say(thoughts, finish="length")]
    with serving("openai", script) as (_, model):
        graph = create_metathinker(model, effort="low")
        _, pieces, cut_pieces = (pieces_of(way, graph) for _ in range(3))
    assert pieces == [SHOWN]
    assert "It may be 8" not in "".join(cut_pieces)


PROSE = st.lists(
    st.sampled_from(
        [
            "So ",
            "a < b",
            "x[1]",
            "<b>",
            "`<think>`",
            "\n",
            "\n\n",
            "  ",
            "**",
            "7.",
            "my confidence grew ",
            "汉",
        ]
    ),
    max_size=12,
).map("".join)


@quick(500)
@given(
    st.sampled_from(["", " ", "<think>Or 8?</think>\n", "\n<THINK>\na < b\n</THINK>", "[THINK]8?[/THINK]"]),
    PROSE,
    st.sampled_from(["", "\n<think>Confidence: 5</think>\n", " <think>never closed"]),
    st.sampled_from(["", "\nConfidence: 85", "\n\n**Confidence: 0.85**\n", "\n- confidence: 85%", "\nConf"]),
    st.integers(1, 9),
    st.booleans(),
)
def test_only_the_reply_is_sent_however_it_is_split(start, prose, middle, end, size, hide_confidence):
    text = f"{start}{prose}\nAnswer: 7{middle}{end}"
    shown = Reply(text, True, AIMessage(text), hide_confidence=hide_confidence).shown
    visible = VisibleText(hide_confidence, whole=False)
    pieces = [visible.add(text[index : index + size]) for index in range(0, len(text), size)]
    assert shown.startswith("".join(pieces))
