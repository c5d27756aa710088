"""Logs in the layouts that people export. Those in logs/ are invented."""

import csv
import gzip
import json
import random
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from langchain_core.exceptions import OutputParserException
from langchain_core.load import dumpd
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tracers.context import collect_runs

from langgraph_metathinker.chat_format import request_to_json
from langgraph_metathinker.features import Recogniser
from langgraph_metathinker.models.binding import bind_request
from langgraph_metathinker.request import Request
from langgraph_metathinker.tuning import formats
from langgraph_metathinker.tuning.datasets import load_features
from langgraph_metathinker.tuning.formats import read_file, read_rows
from langgraph_metathinker.tuning.questions import read_questions
from langgraph_metathinker.tuning.reading.layout import Layout
from tests.features.apps import TASKS, sentence
from tests.features.test_features import Ticket, find_order
from tests.production.wires import WIRES, serving

LOGS = Path(__file__).parent / "logs"
PARAMETERS = {"type": "object", "properties": {"id": {"type": "string"}}}
FUNCTION = {"name": "parcel", "description": "Finds one.", "parameters": PARAMETERS}
TOOL = {"type": "function", "function": FUNCTION}
CALL = {"id": "c1", "type": "function", "function": {"name": "parcel", "arguments": '{"id": "41"}'}}
SYSTEM, ASKED = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Where is 41?"}
CHAT = [
    SYSTEM,
    ASKED,
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "content": "Leeds", "tool_call_id": "c1"},
]
REPLY = {"role": "assistant", "content": "In Leeds."}
BODY = {"messages": CHAT, "tools": [TOOL], "max_tokens": 50, "temperature": 0, "tool_choice": "required"}
USAGE = {"prompt_tokens": 100, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 60}}
RESPONSE = {"object": "chat.completion", "choices": [{"message": REPLY}], "usage": USAGE}
TIMES = "2026-03-02T09:00:00.000Z", "2026-03-02T09:00:02.000Z"
SETTINGS = {key: BODY[key] for key in ("max_tokens", "temperature", "tool_choice")}


def write(rows, name="log.jsonl"):
    Path(name).write_text("".join(f"{json.dumps(row, default=str)}\n" for row in rows))
    return Path(name)


def read(*rows, tell=lambda note: None):
    return read_file(write(rows), tell=tell)


@pytest.mark.parametrize(
    ("name", "roles", "tools", "reply", "model"),
    [
        ("anthropic-tools.jsonl", "suat", 0, None, None),
        ("gemini-tools.jsonl", "uat", 0, None, None),
        ("langfuse-observations.jsonl", "su", 0, "The drill is at ten.", None),
        ("langfuse-traces.jsonl", "u", 0, "The drill is at ten on Tuesday.", None),
        ("langsmith-anthropic.jsonl", "suat", 0, "Answer: 5", "anthropic:claude-haiku-4-5"),
        ("langsmith-langchain.jsonl", "suat", 1, "Answer: 5", "openai:gpt-5.4-mini"),
        ("langsmith-responses.jsonl", "suat", 0, "Answer: 5", "openai:gpt-5.4-mini"),
        ("litellm.jsonl", "su", 1, "It has shipped and arrives on Monday.", "gpt-4.1"),
        ("mt-bench-turns.jsonl", "u", 0, None, None),
        ("openai-schema.jsonl", "su", 0, "It has shipped and arrives on Monday.", "gpt-4.1"),
        ("openai-tools.jsonl", "suat", 1, "It has shipped and arrives on Monday.", "gpt-4.1"),
        ("opentelemetry.jsonl", "su", 0, "It has shipped and arrives on Monday.", "gpt-4.1"),
        ("sharegpt-tools.json", "uatau", 1, "Your parcel is in Leeds.", None),
    ],
)
def test_each_layout_loads_with_no_flag(name, roles, tools, reply, model):
    row = read_file(LOGS / name)[0]
    sent, logged = request_to_json(row.request), row.logged
    assert "".join(message["role"][0] for message in sent["messages"]) == roles
    called = [call["id"] for message in sent["messages"] for call in message.get("tool_calls", ())]
    assert called == [message["tool_call_id"] for message in sent["messages"] if message["role"] == "tool"]
    assert (len(row.tools), row.request.has_schema, row.gold) == (tools, "schema" in name, None)
    assert (logged and logged.reply and logged.reply.text, logged and logged.model) == (reply, model)
    (again,) = read_questions(LOGS / name, [(1, json.loads(json.dumps(row.stored())))])
    assert (request_to_json(again.request), again.stored()) == (sent, row.stored())


def otlp(attributes):
    return [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]


ONE_CALL = {
    "openai": {
        "request": BODY | {"model": "m", "stream": True, "metadata": {"feature": "track"}},
        "response": RESPONSE,
        "conversation_id": "t1",
        "latency_ms": 2000,
    },
    "flat": BODY
    | {
        "model": "m",
        "response": "In Leeds.",
        "usage": USAGE,
        "feature": "track",
        "session_id": "t1",
        "seconds": 2,
    },
    "responses": {
        "request": {
            "model": "m",
            "instructions": "Be brief.",
            "input": [
                {"role": "user", "content": [{"type": "input_text", "text": "Where is 41?"}]},
                {"type": "reasoning", "summary": [], "encrypted_content": "x"},
                {"type": "function_call", "call_id": "c1", **CALL["function"]},
                {"type": "function_call_output", "call_id": "c1", "output": "Leeds"},
            ],
            "tools": [{"type": "function", **FUNCTION}],
            **{"max_output_tokens": 50, "temperature": 0, "tool_choice": "required"},
        },
        "response": {
            "output": [
                {
                    "type": "message",
                    "role": "assistant",
                    "content": [{"type": "output_text", "text": "In Leeds."}],
                }
            ],
            "usage": {"input_tokens": 100, "output_tokens": 9, "input_tokens_details": {"cached_tokens": 60}},
        },
        "metadata": {"feature": "track", "thread_id": "t1"},
        "latency": 2,
    },
    "anthropic": {
        "request": {
            "model": "m",
            "system": [{"type": "text", "text": "Be brief."}],
            "messages": [
                ASKED,
                {
                    "role": "assistant",
                    "content": [
                        {"type": "thinking", "thinking": "Hm.", "signature": "x"},
                        {"type": "tool_use", "id": "c1", "name": "parcel", "input": {"id": "41"}},
                    ],
                },
                {
                    "role": "user",
                    "content": [
                        {
                            "type": "tool_result",
                            "tool_use_id": "c1",
                            "content": [{"type": "text", "text": "Leeds"}],
                        }
                    ],
                },
            ],
            "tools": [{"name": "parcel", "description": "Finds one.", "input_schema": PARAMETERS}],
            **SETTINGS | {"tool_choice": {"type": "any"}},
        },
        "response": {
            **{"type": "message", "role": "assistant", "content": [{"type": "text", "text": "In Leeds."}]},
            "usage": {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 9},
        },
        **{"feature": "track", "conversation": "t1", "duration_ms": 2000},
    },
    "gemini": {
        "request": {
            "systemInstruction": {"parts": [{"text": "Be brief."}]},
            "contents": [
                {"parts": [{"text": "Where is 41?"}]},
                {
                    "role": "model",
                    "parts": [{"functionCall": {"id": "c1", "name": "parcel", "args": {"id": "41"}}}],
                },
                {"role": "user", "parts": [{"functionResponse": {"name": "parcel", "response": "Leeds"}}]},
            ],
            "tools": [
                {
                    "functionDeclarations": [
                        FUNCTION
                        | {"parameters": {"type": "OBJECT", "properties": {"id": {"type": "STRING"}}}}
                    ]
                }
            ],
            "generationConfig": {"maxOutputTokens": 50, "temperature": 0},
            "toolConfig": {"functionCallingConfig": {"mode": "ANY"}},
        },
        "response": {
            "candidates": [{"content": {"parts": [{"text": "Hm.", "thought": True}, {"text": "In Leeds."}]}}],
            "usageMetadata": {
                "promptTokenCount": 100,
                "cachedContentTokenCount": 60,
                "candidatesTokenCount": 4,
                "thoughtsTokenCount": 5,
            },
            "modelVersion": "m",
        },
        **{"feature": "track", "sessionId": "t1", "latency": 2},
    },
    "langsmith": {
        "run_type": "llm",
        "inputs": {"messages": CHAT},
        "outputs": RESPONSE,
        "extra": {
            "invocation_params": {"tools": [TOOL], "max_retries": 2, "stop": None, **SETTINGS},
            "metadata": {"ls_model_name": "m", "thread_id": "t1", "feature": "track"},
        },
        **{"session_id": "the-project", "start_time": TIMES[0], "end_time": TIMES[1]},
    },
    "langfuse": {
        "type": "GENERATION",
        "input": json.dumps([*CHAT, {"role": "tool", "content": TOOL}]),
        "output": json.dumps(REPLY),
        "modelParameters": {"max_tokens": "50", "temperature": 0, "tool_choice": "required", "seed": "None"},
        "usageDetails": {"input": 40, "input_cache_read": 60, "output": 9, "total": 109},
        "metadata": {"feature": "track"},
        **{"model": "m", "sessionId": "t1", "startTime": TIMES[0], "endTime": TIMES[1]},
    },
    "litellm": {
        "call_type": "acompletion",
        "messages": CHAT,
        "model_parameters": {"tools": [TOOL], **SETTINGS},
        "response": RESPONSE | {"usage": None},
        "metadata": {
            "usage_object": USAGE | {"cache_read_input_tokens": 60},
            "requester_metadata": {"feature": "track"},
        },
        **{"model": "m", "trace_id": "t1", "startTime": 1772442000.5, "endTime": 1772442002.5},
    },
    "opentelemetry": {
        "spanId": "s1",
        "startTimeUnixNano": "1772442000000000000",
        "endTimeUnixNano": "1772442002000000000",
        "attributes": otlp(
            {
                "gen_ai.system_instructions": json.dumps([{"type": "text", "content": "Be brief."}]),
                "gen_ai.input.messages": json.dumps(
                    [
                        {"role": "user", "parts": [{"type": "text", "content": "Where is 41?"}]},
                        {
                            "role": "assistant",
                            "parts": [
                                {"type": "tool_call", "id": "c1", "name": "parcel", "arguments": {"id": "41"}}
                            ],
                        },
                        {
                            "role": "tool",
                            "parts": [{"type": "tool_call_response", "id": "c1", "response": "Leeds"}],
                        },
                    ]
                ),
                "gen_ai.output.messages": json.dumps(
                    [{"role": "assistant", "parts": [{"type": "text", "content": "In Leeds."}]}]
                ),
                "gen_ai.tool.definitions": json.dumps([{"type": "function", **FUNCTION}]),
                **{f"gen_ai.request.{key}": str(value) for key, value in SETTINGS.items()},
                "gen_ai.usage.input_tokens": "100",
                "gen_ai.usage.cache_read.input_tokens": "60",
                "gen_ai.usage.output_tokens": "9",
                **{"gen_ai.response.model": "m", "gen_ai.conversation.id": "t1", "app.feature": "track"},
            }
        ),
    },
}
ONE_CALL["collector"] = {"resourceSpans": [{"scopeSpans": [{"spans": [ONE_CALL["opentelemetry"]]}]}]}

ABOUT = {"feature": "track", "thread_id": "t1", "latency": 2}
SENT = {"model": "m", **BODY}
ONE_CALL["any names"] = {"req": SENT, "res": RESPONSE, **ABOUT}
ONE_CALL["nested"] = {"event": "call", "llm": {"request": SENT, "response": RESPONSE}, **ABOUT}
ONE_CALL["http"] = {
    "request": {"method": "POST", "body": json.dumps(SENT)},
    "response": {"status": 200, "body": json.dumps(RESPONSE)},
    **ABOUT,
}
ONE_CALL["bedrock"] = {
    "input": {"inputBodyJson": ONE_CALL["anthropic"]["request"]},
    "output": {"outputBodyJson": ONE_CALL["anthropic"]["response"], "outputTokenCount": 9},
    **ABOUT,
}
ONE_CALL["openinference"] = {
    "context": {"span_id": "s1"},
    "attributes": {
        "openinference": {"span": {"kind": "LLM"}},
        **{"input.value": json.dumps(SENT), "output.value": json.dumps(RESPONSE)},
    },
    **ABOUT,
}


def assert_is_the_call(row):
    usage = row.logged.usage
    assert request_to_json(row.request) == BODY
    assert (row.feature, row.conversation, row.gold) == ("track", "t1", None)
    assert (row.logged.reply.text, row.logged.model, row.logged.seconds) == ("In Leeds.", "m", 2)
    assert (usage["input_tokens"], usage["output_tokens"], usage["input_token_details"]) == (
        100,
        9,
        {"cache_read": 60},
    )


@pytest.mark.parametrize("layout", ONE_CALL)
def test_one_call_is_the_same_in_every_layout(layout):
    assert_is_the_call(*read(ONE_CALL[layout]))


@pytest.mark.parametrize(
    ("cell", "count"),
    [("1,200", 1200), ("1.200", 1200), ("1 200", 1200), ("1200.0", 1200), ("NaN", None), ("#N/A", None)],
)
def test_a_logs_counts_are_read_as_spreadsheets_write_them(cell, count):
    counts = {"latency_ms": cell, "prompt_tokens": cell, "completion_tokens": "3"}
    (row,) = read({"model": "m", "prompt": "Hi", "response": "Hello", **counts})
    assert (row.logged.usage or {}).get("input_tokens") == count
    assert row.logged.seconds == (count and count / 1000)


def test_a_log_may_be_zipped():
    path = Path("log.jsonl.gz")
    path.write_bytes(gzip.compress(json.dumps(ONE_CALL["openai"]).encode()))
    assert_is_the_call(*read_file(path))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="cannot be unzipped"):
        read_file(path)


@pytest.mark.parametrize("layout", ["langfuse", "openai", "flat", "langsmith"])
def test_a_log_may_be_a_spreadsheet(layout):
    with Path("log.csv").open("w", newline="") as file:
        cells = [each if isinstance(each, str) else json.dumps(each) for each in ONE_CALL[layout].values()]
        csv.writer(file).writerows([ONE_CALL[layout], cells])
    assert_is_the_call(*read_file(Path("log.csv")))


@pytest.mark.parametrize("provider", WIRES)
@pytest.mark.parametrize("has_schema", [False, True])
def test_a_traced_call_is_sent_again_as_it_was_and_its_feature_is_recognised(provider, has_schema):
    messages = [SystemMessage("Be brief."), HumanMessage("Where?")]
    with serving(provider, lambda *_: '{"topic": "billing", "lines": []}') as (server, model):
        with collect_runs() as traced, suppress(OutputParserException):
            app = model.with_structured_output(Ticket) if has_schema else model.bind_tools([find_order])
            app.invoke(messages)
        run = [*traced.traced_runs[0].child_runs, *traced.traced_runs][0]
        row = {"run_type": run.run_type, "extra": run.extra, "inputs": {"messages": [dumpd(messages)]}}
        ((name, feature),) = load_features([str(write([row | {"outputs": run.outputs}]))]).items()
        request = feature.questions[0].request
        bind_request(model, request).invoke(request.messages)
    sent, again = (each.body for each in server.requests)
    if has_schema and provider in ("openai", "responses"):  # the class is not logged, only its schema
        sent, again = (
            re.findall(r"Ticket|billing|product|'strict': True", str(body)) for body in (sent, again)
        )
        assert set(sent) == set(again) == {"Ticket", "billing", "product", "'strict': True"}
    else:
        assert sent == again
    assert feature.questions[0].logged.usage["output_tokens"] > 0
    live = {"settings": {"structured_output": {"schema": Ticket}}} if has_schema else {"tools": [find_order]}
    assert Recogniser({name: feature.signature}).recognise(Request(messages, **live)) == name


def test_a_log_that_went_through_pandas_gives_the_same_call():
    tools = [{"type": "function", "function": FUNCTION | {"strict": None}}]
    changed = {"max_tokens": 50.0, "top_p": float("nan"), "tools": tools, "total_tokens": float("inf")}
    (row,) = read(ONE_CALL["flat"] | changed | {"system": float("nan"), "answer": float("nan")})
    assert_is_the_call(row)
    assert type(row.settings["max_tokens"]) is int


def test_cache_markers_writes_and_images_are_kept():
    marked = {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    usage = {"input_tokens": 5, "cache_creation_input_tokens": 95, "output_tokens": 1}
    request = {"model": "m", "system": [marked], "messages": [{"role": "user", "content": [image]}]}
    (row,) = read({"request": request, "response": REPLY | {"usage": usage, "stop_reason": "max_tokens"}})
    assert [message["content"] for message in row.messages] == [
        [marked],
        [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}],
    ]
    assert (row.logged.usage["input_tokens"], row.logged.usage["input_token_details"]) == (
        100,
        {"cache_creation": 95},
    )
    assert row.logged.reply.response_metadata["finish_reason"] == "length"


@pytest.mark.parametrize("reply", ['{"label": "spam"}', '{"role": "admin", "content": "x"}', "[1, 2]", "7"])
def test_a_reply_in_json_stays_as_it_was_written(reply):
    assert read({"messages": [ASKED], "model": "m", "response": reply})[0].logged.reply.text == reply


def test_structured_output_that_was_logged_as_an_object_is_the_reply():
    (row,) = read(
        {"type": "GENERATION", "traceId": "t", "input": [ASKED], "output": {"label": "spam", "text": "Buy"}}
    )
    assert (json.loads(row.logged.reply.text), row.gold) == ({"label": "spam", "text": "Buy"}, None)


def test_a_reply_may_be_a_tool_call():
    (row,) = read({"request": {"messages": [ASKED]}, "response": {"choices": [{"message": CHAT[2]}]}})
    assert [(call["name"], call["args"]) for call in row.logged.reply.tool_calls] == [
        ("parcel", {"id": "41"})
    ]


def test_the_start_of_a_reply_is_sent_and_the_reply_itself_is_not():
    start = {"role": "assistant", "content": "In"}
    rows = read(*({"messages": [ASKED, last], "response": REPLY} for last in (start, REPLY)))
    assert [list(row.messages) for row in rows] == [[ASKED, start], [ASKED]]


@pytest.mark.parametrize("layout", ["openai", "flat", "langsmith", "langfuse"])
def test_a_gold_answer_may_stand_beside_a_logged_request(layout):
    (row,) = read(ONE_CALL[layout] | {"answer": "York"})
    assert (row.gold, row.logged.reply.text, len(row.tools)) == ("York", "In Leeds.", 1)
    assert read_file(write([ONE_CALL["flat"]]), Layout({"answer": ["response"]}))[0].gold == "In Leeds."


def test_rows_that_cannot_be_replayed_are_counted():
    def litellm(text):
        return ONE_CALL["litellm"] | {"messages": [{"role": "user", "content": text}]}

    notes = []
    rows = read(
        {"event": "started"},
        ONE_CALL["litellm"],
        {"run_type": "chain", "inputs": {"messages": CHAT}},
        {"call_type": "aembedding", "messages": ["x"]},
        {"span_id": "s", "attributes": {"http.method": "GET"}},
        litellm("redacted-by-litellm"),
        litellm("Dear team, ... (litellm_truncated 900 chars)"),
        litellm("x" * 2048),
        {"type": "GENERATION", "traceId": "t", "input": json.dumps(CHAT)[:60]},
        {"type": "GENERATION", "traceId": "t", "input": None},
        {"request": None, "response": RESPONSE},
        {"request": {"model": "m", "input": "And then?", "previous_response_id": "r1"}},
        {"model": "m", "messages": [{"role": "judge", "content": "x"}]},
        tell=notes.append,
    )
    assert len(rows) == 1
    assert [line.split(", the first")[0] for line in notes[0].splitlines()] == [
        "12 of the 13 rows in log.jsonl were skipped:",
        "  no request: 3",
        "  not a model call: 3",
        "  redacted or cut: 4",
        "  history kept at the provider: 1",
        "  unreadable: 1",
    ]
    with pytest.raises(
        ValueError, match=r"no request that can be replayed.*\n  redacted or cut: 1, .* line 1"
    ):
        read(litellm("redacted-by-litellm"))


def test_an_export_with_no_model_call_gives_the_apps_own_inputs():
    (row,) = read({"run_type": "chain", "inputs": {"question": "Why?"}, "outputs": {"answer": "Because."}})
    assert (row.text, row.gold, row.logged) == ("Why?", None, None)


@pytest.mark.parametrize("indent", [None, 1])
def test_a_file_is_read_the_same_in_any_number_of_pieces(monkeypatch, indent):
    rows = [ONE_CALL["flat"] | {"id": number} for number in range(7)]
    whole = [row.stored() for row in read(*rows)]
    monkeypatch.setattr(formats, "_CHUNK", 50)
    monkeypatch.setattr(formats, "_CONVERSATIONS_AT_ONCE", 3)
    Path("log.json").write_text(json.dumps(rows, indent=indent))
    assert (
        [row.stored() for row in read_file(Path("log.json"))]
        == [row.stored() for row in read(*rows)]
        == whole
    )
    Path("log.json").write_text(json.dumps(rows, indent=indent)[:-1])
    with pytest.raises(ValueError, match="this is not JSON"):
        read_file(Path("log.json"))


def traffic(conversations):
    rng = random.Random(0)
    for number in range(conversations):
        messages = [{"role": "system", "content": TASKS[number % 20 == 0]}]
        for _ in range(3):
            messages = [*messages, {"role": "user", "content": sentence(rng)}]
            yield {"model": "m", "messages": messages, "response": REPLY}
            messages = [*messages, REPLY]


def test_each_feature_is_counted_and_sampled_in_whole_conversations():
    def sample(conversations, **arguments):
        return list(load_features([str(write(traffic(conversations)))], **arguments).values())

    busy, rare = sample(100, limit=31)
    assert [(each.count, len(each.questions)) for each in (busy, rare)] == [(285, 30), (15, 15)]
    assert set(Counter(row.conversation for row in busy.questions).values()) == {3}
    ids = [row.id for row in busy.questions]
    assert [row.id for row in sample(100, limit=60)[0].questions][:30] == ids
    assert [row.id for row in sample(100, limit=31, seed=1)[0].questions] != ids
    old = [row.id for row in sample(120, limit=31)[0].questions if int(row.id) <= 300]
    assert old == ids[: len(old)]
    assert len(old) >= 18


def test_a_file_of_questions_is_one_feature_unless_it_names_others():
    rows = [{"question": f"{task}\n{sentence(random.Random(n))}"} for task in TASKS[:2] for n in range(9)]
    features = load_features([str(write([*rows, {"question": "Why?", "feature": "faq"}]))])
    assert {name: each.count for name, each in features.items()} == {"questions": 18, "faq": 1}


def test_an_agents_rows_keep_their_own_fields():
    Path("tasks.csv").write_text("Tasks for May\nOrder ID;Wanted\n7;a refund\n")
    assert read_rows(Path("tasks.csv")) == [{"Order ID": "7", "Wanted": "a refund"}]
    assert read_rows(write([{"Repo": {"name": "x"}}])) == [{"Repo": {"name": "x"}}]
