"""Find the model call in a log's row: of LangSmith, Langfuse, LiteLLM, OpenTelemetry, or an app's own."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from math import inf
from typing import Any

from langgraph_metathinker.problem import MAX_HISTORY_MESSAGES, MAX_QUESTION_CHARACTERS
from langgraph_metathinker.tuning.files import Row, literal
from langgraph_metathinker.tuning.reading import calls
from langgraph_metathinker.tuning.reading.chats import first_of, read_turns, text_of
from langgraph_metathinker.tuning.reading.layout import has_role

NOT_A_CALL = "not a model call"
NO_REQUEST = "no request"
_REDACTED = "redacted or cut"
_UNREADABLE = "unreadable"

# Where each part of a call may be in a row.
_BODY = ("request", "request_body", "proxy_server_request", "body", "kwargs", "inputs")
_ARGUMENTS = (
    *("extra.metadata.ls_invocation_params", "extra.options", "extra.invocation_params"),
    *("model_parameters", "optional_params", "request_settings", "params", "parameters"),
)
_REPLY = ("response", "response_body", "completion", "reply", "output", "logged.reply")
_METADATA = ("metadata", "extra.metadata", "metadata.requester_metadata", "metadata.spend_logs_metadata")
_USAGE = ("extra.metadata.usage_metadata", "usage_details", "metadata.usage_object", "logged.usage", "usage")
_CONVERSATION = ("conversation_id", "thread_id", "session_id", "conversation")
_MESSAGES = ("messages", "contents", "conversations")
_SYSTEM = ("system", "system_instruction", "system_instructions", "instructions", "system_prompt")
_SIGNS_OF_A_LOG = {"model", "tools", "response_format", "temperature", "max_tokens", "contents", "logged"}
_SPAN = {"span_id", "trace_id", "context"}
_DEEPEST = 3
_PROVIDERS = {
    **{name: name for name in ("openai", "anthropic", "google_genai", "ollama", "groq", "deepseek", "xai")},
    **dict.fromkeys(("gemini", "gcp.gemini", "gcp.gen_ai", "google"), "google_genai"),
}
_LANGFUSE_STEP = re.compile("GENERATION|SPAN|EVENT|AGENT|TOOL|CHAIN|RETRIEVER|EVALUATOR|EMBEDDING|GUARDRAIL")
_OTHER_CALL = re.compile(
    "embedding|image|speech|transcription|moderation|rerank|_agent|_tool|retrieval|other"
)
_MASKS = ("redacted-by-litellm", "[REDACTED]", "<redacted>", "REDACTED")
_CUT_MARKS = ("litellm_truncated", "<truncated due to size exceeding limit>", "@@@langfuseMedia:")
_LITELLM_CUT = 2_048


class Skipped(Exception):
    """A row has no request to replay. `fault` is the error to give if the file is not a log."""

    def __init__(self, reason: str, fault: str | None = None) -> None:
        self.reason, self.fault = reason, fault


@dataclass
class Call:
    """What a row holds of a model call.

    Args:
        stored: Its parts, in the form that `read_questions` takes. It has `messages` if the row has a whole
            logged request. Otherwise the question is looked for among the row's fields.
        fields: The fields that were read, each with a dot after its name.
    """

    stored: Row = field(default_factory=dict)
    fields: tuple[str, ...] = ()

    @property
    def is_logged(self) -> bool:
        return "logged" in self.stored


def spans_of(row: Row) -> Iterator[Row]:
    """The row, or the spans in it if it is a batch from an OpenTelemetry collector."""
    if not isinstance(row.get("resourceSpans"), list):
        yield row
        return
    for resource in row["resourceSpans"]:
        for scope in first_of(resource, "scopeSpans") or ():
            yield from (span for span in first_of(scope, "spans") or () if isinstance(span, dict))


def read_call(given: Row) -> Call:
    """Raises Skipped for a row of a log that has no request to replay."""
    row = calls.with_plain_names(given)
    if "attributes" in row and (row.keys() & _SPAN or "gen_ai" in str(row["attributes"])):
        row = _from_span(row)
    is_traced = _is_traced(row)
    body = _body(row, is_traced)
    if body is row and not is_traced and (found := _wrapped_request(row)):
        body, row = found, row | {"response": _inside(row, calls.is_response) or row.get("response")}
    labels = calls.read_arguments(*(_at(source, path) for source in (body, row) for path in _METADATA))
    stored = {
        "id": first_of(row, "span_id", "request_id"),
        "feature": labels.get("feature") if isinstance(labels.get("feature"), str) else None,
        "conversation": _conversation(row, labels),
    }
    used = [key for key in _CONVERSATION if _is_id(row.get(key))]

    # The `outputs` of a LangSmith example are its answer, and those of a run are a reply.
    replies = ("outputs",) if "run_type" in row else _REPLY
    reply = next((path for path in replies if _at(row, path) not in (None, "")), None)
    is_whole = is_traced or _is_logged_request(row, body, has_reply=reply is not None)
    if is_whole or (reply and "model" in row) or isinstance(literal(body.get("tools")), list):
        try:
            stored |= _read(row, body, reply and _at(row, reply), labels, is_whole)
        except (ValueError, TypeError, KeyError, AttributeError) as error:  # a log may hold anything
            cause = str(error) if isinstance(error, ValueError) else "its form is not known."
            raise Skipped(_UNREADABLE, cause) from None
        used += [*filter(None, [reply]), *["output"] * is_whole, "tools", "response_format", "usage"]
    return Call(stored, tuple(f"{key}." for key in used))


def _is_logged_request(row: Row, body: Row, *, has_reply: bool) -> bool:
    """Whether the row has all that a model was sent, and is not a question beside its history."""
    chat = literal(first_of(body, *_MESSAGES))
    if not isinstance(chat, list):  # the Responses API
        is_framed = body is not row or isinstance(body.get("input"), list) or "instructions" in body
        return is_framed and "model" in body and bool(body.keys() & {"input", "prompt"})
    if body is row and "logged" not in row:
        asked = (value for key, value in row.items() if has_role(key, "question") or key == "history")
        if any(isinstance(value, str) and value for value in asked):
            return False
    ends_in_reply = first_of(chat[-1] if chat else None, "role", "from", "type") in ("assistant", "gpt", "ai")
    return has_reply or ends_in_reply or bool(_SIGNS_OF_A_LOG.intersection([*row, *body]))


def _conversation(row: Row, labels: Row) -> str | int | None:
    """LangSmith's own `session_id` is the project. LiteLLM's `trace_id` stands in for a session."""
    found = [labels.get(key) for key in _CONVERSATION]
    found += [] if "run_type" in row else [row.get(key) for key in _CONVERSATION]
    found += [row.get("trace_id")] if "call_type" in row else []
    return next(filter(_is_id, found), None)


def _is_id(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, str) and bool(re.fullmatch(r"[^\s\[{]\S*", value)))


def _is_traced(row: Row) -> bool:
    """Whether a tracing tool wrote the row. Raises Skipped for any step but a model call."""
    step = str(row.get("type")).strip().upper()
    if "run_type" in row:
        is_call = str(row["run_type"]).strip().lower() == "llm"
    elif "call_type" in row:
        is_call = not _OTHER_CALL.search(str(row["call_type"]))
    elif _LANGFUSE_STEP.fullmatch(step) and row.keys() & {"trace_id", "start_time", "model_parameters"}:
        is_call = step == "GENERATION"
    else:  # a Langfuse trace
        return "input" in row and len(row.keys() & {"bookmarked", "html_path", "session_id", "timestamp"}) > 1
    if not is_call:
        raise Skipped(NOT_A_CALL)
    return True


def _body(row: Row, is_traced: bool) -> Row:
    """The request. A tracing tool may have only its messages or its prompt."""
    for key in (*_BODY, "input"):
        body = calls.with_plain_names(row.get(key))
        if body.keys() & {*_MESSAGES} or (
            body.keys() & {"input", "prompt", "prompts"} and (is_traced or "model" in body)
        ):
            return calls.with_plain_names(body.get("body")) or body
    return row


def _wrapped_request(row: Row) -> Row:
    """A provider's request under any name, in a row that asks nothing else."""
    if any(has_role(key, "question", "messages") and not isinstance(row[key], dict) for key in row):
        return {}

    def is_request(body: Row) -> bool:
        asked = first_of(body, *_MESSAGES, *(["input"] if "model" in body else []))
        return bool(asked and body.keys() & _SIGNS_OF_A_LOG)

    return calls.with_plain_names(_inside(row, is_request))


def _inside(row: Row, is_wanted: Callable[[Row], bool]) -> Row | None:
    """The outermost such object in a row."""
    level = [row]
    for _ in range(_DEEPEST):
        level = [inner for each in level for inner in map(literal, each.values()) if isinstance(inner, dict)]
        if found := next(filter(is_wanted, level), None):
            return found
    return None


def _read(row: Row, body: Row, response: Any, labels: Row, is_whole: bool) -> Row:
    arguments = calls.read_arguments(
        {"tools": row.get("tools")}, *(_at(row, path) for path in _ARGUMENTS), body
    )
    tools = calls.read_tools(arguments.get("tools"))
    reply, about = calls.read_reply(response)
    stored: Row = {}
    if is_whole:
        messages, defined = _messages(body, arguments)
        tools = tools or defined
        # A reply at the end is the logged one. Before another reply, it is a start that the app gave.
        if reply is None or text_of(reply) == text_of(messages[-1]):
            while messages and messages[-1]["role"] == "assistant":
                last = messages.pop()
                reply = reply or last
        _check(messages, is_litellm="call_type" in row and "attributes" not in row)
        stored["messages"] = messages
    settings = calls.read_settings(arguments)
    if not tools:  # providers refuse these alone
        settings = {
            key: settings[key] for key in settings if key not in ("tool_choice", "parallel_tool_calls")
        }
    is_usable = (
        reply and (reply["content"] or "tool_calls" in reply) and not _is_cut(reply, "call_type" in row)
    )
    tokens = {key: row[key] for key in row if key.endswith("_tokens")}
    usages = *(_at(row, path) for path in _USAGE), first_of(about, "usage_metadata", "usage", "token_usage")
    logged = {
        "reply": reply if is_usable else None,
        "finish_reason": calls.read_finish(about),
        "model": _model(row, labels, arguments, about),
        "usage": next(filter(None, map(calls.read_usage, [*usages, tokens])), None),
        "seconds": _seconds(row),
    }
    return stored | {"tools": tools, "request_settings": settings, "logged": logged}


def _model(row: Row, labels: Row, arguments: Row, about: Row) -> str | None:
    names = [
        labels.get("ls_model_name"),
        first_of(arguments, "model", "model_id"),
        first_of(row, "model", "provided_model_name"),
    ]
    names += [_at(row, "logged.model"), first_of(about, "model", "model_name", "model_version")]
    model = next((name for name in names if isinstance(name, str) and name), None)
    provider = _PROVIDERS.get(str(first_of(labels | row, "ls_provider", "custom_llm_provider", "provider")))
    if not (model and provider):
        return model
    return f"{provider}:" + re.sub(rf"^({provider}|gemini|models)[/:]", "", model)


def _messages(body: Row, arguments: Row) -> tuple[list[Row], list[Row]]:
    """The conversation with its system prompt, and any tools that are defined among its messages."""
    if body.get("previous_response_id"):
        raise Skipped("history kept at the provider")
    given = first_of(body, *_MESSAGES, "input", "prompt", "prompts")
    listed = literal(given)
    if isinstance(listed, str) and re.match(r'\s*[\[{]+\s*"(role|messages|content)"', listed):
        raise Skipped(_REDACTED)
    if not listed:
        raise Skipped(NO_REQUEST)
    if isinstance(listed, dict) and listed.keys() & {"role", "parts"}:
        listed = [listed]
    elif isinstance(listed, dict):  # the variables of a prompt, of which only a lone one is the request
        if len(listed) > 1 or not all(isinstance(value, str) for value in listed.values()):
            raise Skipped(NO_REQUEST)
        listed = list(listed.values())
    elif not isinstance(listed, list):
        listed = [str(given)]
    # Langfuse's handler for LangChain logs each tool as a message.
    defined = [each for each in listed if _defines_a_tool(each)]
    if not (messages := read_turns([each for each in listed if not _defines_a_tool(each)])):
        raise Skipped(NO_REQUEST)
    if system := first_of(arguments, *_SYSTEM):
        parts = (
            literal(system) if re.match(r'\s*\[\s*\{\s*"(type|text|content)"', str(system)[:30]) else system
        )
        (prompt,) = read_turns([{"role": "system", "content": first_of(parts, "parts") or parts}])
        messages = [prompt] * all(text_of(prompt) != text_of(each) for each in messages[:2]) + messages
    return messages, calls.read_tools([literal(each["content"]) for each in defined])


def _defines_a_tool(message: Any) -> bool:
    if first_of(message, "role") != "tool" or message.get("tool_call_id"):
        return False
    content = literal(message.get("content"))
    return isinstance(content, dict) and bool(content.keys() & {"function", "input_schema", "parameters"})


def _check(messages: list[Row], is_litellm: bool) -> None:
    if not any(message["content"] for message in messages):
        raise Skipped(NO_REQUEST)
    if any(_is_cut(message, is_litellm) for message in messages):
        raise Skipped(_REDACTED)
    longest = max((len(text_of(each)) for each in messages if each["role"] == "user"), default=0)
    if len(messages) > MAX_HISTORY_MESSAGES or longest > MAX_QUESTION_CHARACTERS:
        limits = f"{MAX_HISTORY_MESSAGES:,} messages or {MAX_QUESTION_CHARACTERS:,} characters in a question"
        raise Skipped(f"past the limit of {limits}")


def _is_cut(message: Row, is_litellm: bool) -> bool:
    text = text_of(message)
    if is_litellm and (len(text) == _LITELLM_CUT or re.search(r"\(truncated \d+ chars\)", text)):
        return True
    whole = text if isinstance(message["content"], str) else str(message["content"])
    return text in _MASKS or any(mark in whole for mark in _CUT_MARKS)


def _from_span(span: Row) -> Row:
    """An OpenTelemetry span in the form of LiteLLM's rows."""
    given = literal(span["attributes"])
    if isinstance(given, list):  # as a collector writes it
        given = {first_of(each, "key"): _otlp_value(first_of(each, "value")) for each in given}
    named = {key.removeprefix("gen_ai."): value for key, value in _dotted(given)}
    if named.get("openinference.span.kind") == "LLM":  # it keeps the provider's own request and response
        return span | {"attributes": named}

    def under(prefix: str) -> Row:
        return {key.removeprefix(prefix): value for key, value in named.items() if key.startswith(prefix)}

    is_call = named.keys() & {"input.messages", "request.model"}
    request = {
        "messages": named.get("input.messages"),
        "system": named.get("system_instructions"),
        "tools": named.get("tool.definitions"),
        "model": first_of(named, "response.model", "request.model"),
    }
    return span | {
        "call_type": named.get("operation.name", "chat") if is_call else "other",
        "trace_id": None,
        "request": under("request.") | request,
        "response": literal(named.get("output.messages")),
        "usage": {key.replace("_input_tokens", ""): value for key, value in under("usage.").items()},
        "provider": first_of(named, "provider.name", "system"),
        "conversation_id": first_of(named, "conversation.id", "session.id"),
        "metadata": {"feature": next((named[key] for key in named if key.split(".")[-1] == "feature"), None)},
    }


def _dotted(attributes: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Some stores nest a span's attributes, and the rest join their names with dots."""
    for key, value in attributes.items() if isinstance(attributes, dict) else ():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _otlp_value(value: Any) -> Any:
    """A value without the object that names its type."""
    match value:
        case {"arrayValue": {"values": values}}:
            return list(map(_otlp_value, values))
        case {"kvlistValue": {"values": values}}:
            return {each["key"]: _otlp_value(each["value"]) for each in values}
    return next(iter(value.values()), None) if isinstance(value, dict) else value


def _seconds(row: Row) -> float | None:
    times = [first_of(row, f"{end}_time", f"{end}_time_unix_nano") for end in ("start", "end")]
    named = first_of(row, "seconds", "latency", "response_time", "duration") or _at(row, "logged.seconds")
    milliseconds = calls.read_count(first_of(row, "latency_ms", "duration_ms", "request_duration_ms"))
    try:
        if all(isinstance(time, str) and ":" in time for time in times):
            seconds = (datetime.fromisoformat(times[1]) - datetime.fromisoformat(times[0])).total_seconds()
        elif all(times):
            start, end = map(float, times)
            seconds = (end - start) / (1e9 if start > 1e17 else 1e3 if start > 1e11 else 1)
        else:
            seconds = milliseconds / 1000 if milliseconds else float(named)
    except (ValueError, TypeError):
        return None
    return seconds if 0 <= seconds < inf else None


def _at(value: Any, path: str) -> Any:
    """The value at a dotted path. Any object on the way may be JSON in a string."""
    for key in path.split("."):
        value = literal(value)
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value
