"""Read a logged call's tools, settings, reply and usage, whichever provider's form they are in."""

import json
import math
import re
from typing import Any

from langchain_core.messages.ai import UsageMetadata

from langgraph_metathinker.chat_format import responses_to_chat, tool_to_json
from langgraph_metathinker.tuning.files import Row, literal
from langgraph_metathinker.tuning.reading.chats import first_of, read_turns
from langgraph_metathinker.tuning.reading.layout import plain_name

# Those that change a reply. A log also has a client's own arguments, such as its timeout and its headers.
_SETTINGS: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("temperature", "top_p", "frequency_penalty", "presence_penalty"), (int, float)),
    **dict.fromkeys(("max_tokens", "seed", "top_k"), int),
    **dict.fromkeys(
        ("response_format", "structured_output", "logit_bias", "thinking", "cache_control"), dict
    ),
    **dict.fromkeys(("reasoning_effort", "verbosity"), str),
    "stop": (str, list),
    "tool_choice": (str, dict),
    "parallel_tool_calls": bool,
}
_OTHER_NAMES = {
    **dict.fromkeys(("max_completion_tokens", "max_output_tokens", "num_predict"), "max_tokens"),
    **dict.fromkeys(("effort", "thinking_level"), "reasoning_effort"),
    "stop_sequences": "stop",
    "functions": "tools",
    "function_call": "tool_choice",
    "function_calling_config": "tool_choice",
}
_GROUPS = (
    "config",
    "options",
    *(f"{of}_config" for of in ("generation", "inference", "tool", "output", "thinking")),
)
_TEXT = {"text", "content", "output"}
_ENVELOPE = {
    *("error", "model", "object", "choices", "candidates", "generations", "generation_info"),
    *("usage", "usage_metadata", "response_metadata", "finish_reason", "stop_reason"),
}
_CUT_OFF = ("length", "max_tokens", "max_output_tokens")


def with_plain_names(given: Any) -> Row:
    """An object, which may be JSON in a string, with its keys in snake case."""
    given = literal(given)
    items = given.items() if isinstance(given, dict) else ()
    return {plain_name(str(key)): value for key, value in items if value == value}  # NaN is an empty cell


def read_arguments(*sources: Any) -> Row:
    """A call's arguments on one level, from several places. The last counts."""
    arguments: Row = {}
    for source in map(with_plain_names, sources):
        arguments |= read_arguments(*(source[group] for group in _GROUPS if group in source))
        arguments |= {_OTHER_NAMES.get(key, key): value for key, value in source.items() if value is not None}
    return arguments


def read_tools(logged: Any) -> list[Row]:
    """Function tools in OpenAI's chat form. A provider's own, such as its web search, stay as they are."""
    tools = []
    for given in listed if isinstance(listed := literal(logged), list) else ():
        if not isinstance(given, dict):  # only its name was logged
            continue
        declared = first_of(given, "functionDeclarations", "function_declarations")
        for each in declared or [given]:
            if schema := declared and first_of(
                each, "parameters", "parametersJsonSchema", "parameters_json_schema"
            ):
                each = {"name": each["name"], "description": each.get("description") or ""}
                each["parameters"] = _json_schema(schema)
            tool = tool_to_json(each)
            if isinstance(function := tool.get("function"), dict):  # an SDK's dump has nulls
                tool["function"] = {key: value for key, value in function.items() if value is not None}
            tools.append(tool)
    return tools


def read_settings(arguments: Row) -> Row:
    """The settings among a call's arguments, under OpenAI's names."""
    of_responses: Row = {
        key: literal(arguments[key]) for key in ("text", "reasoning", "tool_choice") if key in arguments
    }
    given = {key: _typed(arguments[key]) for key in _SETTINGS if key in arguments} | responses_to_chat(
        of_responses
    )
    asked = given.get("response_format")
    given["response_format"] = _response_format(arguments, asked)
    # LangChain logs a class by its name, with its schema apart. OpenAI holds a reply strictly to a class.
    schema = first_of(arguments.get("ls_structured_output_format"), "schema")
    if asked and schema and not given["response_format"]:
        given["structured_output"] = {"schema": schema.get("function", schema), "strict": True}
    if isinstance(choice := given.get("tool_choice"), dict) and choice.get("disable_parallel_tool_use"):
        given["parallel_tool_calls"] = False
    given["tool_choice"] = _tool_choice(choice)
    if isinstance(effort := given.get("reasoning_effort"), str):
        given["reasoning_effort"] = effort.lower()
    return {
        key: given[key]
        for key, kind in _SETTINGS.items()
        if isinstance(given.get(key), kind) and given[key] != []
    }


def _typed(value: Any) -> Any:
    """Langfuse and spreadsheets keep numbers and objects as text."""
    if isinstance(value, str) and re.fullmatch(r"-?\d{1,18}(\.\d+)?", value):
        value = float(value) if "." in value else int(value)
    if isinstance(value, float):  # pandas writes 50 as 50.0, and nothing as NaN
        return None if not math.isfinite(value) else int(value) if value.is_integer() else value
    return None if value == "" else literal(value)


def _response_format(arguments: Row, given: Any) -> Row | None:
    if isinstance(given, dict) and given.get("type") in ("json_object", "json_schema"):
        return given
    wanted = first_of(arguments, "response_json_schema", "response_schema", "format", "output_format")
    if isinstance(schema := first_of(wanted, "schema") or wanted, dict):  # Ollama's `format` is the schema
        described = {"name": schema.get("title") or "json", "schema": _json_schema(schema)}
        return {"type": "json_schema", "json_schema": described}
    is_json = wanted == "json" or arguments.get("response_mime_type") == "application/json"
    return {"type": "json_object"} if is_json else None


def _json_schema(schema: Any) -> Any:
    """Gemini writes types in capitals."""
    if isinstance(schema, list):
        return list(map(_json_schema, schema))
    if not isinstance(schema, dict):
        return schema
    return {
        key: value.lower() if key == "type" and isinstance(value, str) else _json_schema(value)
        for key, value in schema.items()
    }


def _tool_choice(choice: Any) -> Any:
    match choice:
        case {"type": "function" | "allowed_tools" | "custom"}:
            return choice
        case {"name": name} | {"tool": {"name": name}} | {"allowedFunctionNames": [name]}:
            return {"type": "function", "function": {"name": name}}
        case {"type": str(mode)} | {"mode": str(mode)} | str(mode):
            return {"any": "required", "auto": "auto", "none": "none"}.get(mode.lower(), mode)
    return None


def read_reply(logged: Any) -> tuple[Row | None, Row]:
    """A reply as a chat message, and what came with it: the model, the usage and the finish reason."""
    about: Row = {}
    while True:
        if isinstance(logged, dict):
            inner = logged.get("kwargs") or {}
            about |= with_plain_names(first_of(inner or logged, "response_metadata", "generation_info"))
            about |= with_plain_names(logged) | with_plain_names(inner)
        match logged:
            case str() if _holds_a_reply(literal(logged)):
                logged = literal(logged)
            case {"generations": [[inner, *_], *_] | [inner, *_]} | {"choices": [inner, *_]}:
                logged = inner
            case {"candidates": [{"content": dict(inner)} as candidate, *_]}:
                logged = candidate | {"role": "model"} | inner | {"content": None}
            case {"message": dict(inner)} | {"body": dict(inner)} | {"output": dict(inner) | list(inner)}:
                logged = inner
            case {"messages": [*_, inner]}:
                logged = inner
            case [{"role": _} | {"type": "reasoning" | "function_call" | "message"}, *_]:
                about |= with_plain_names(logged[-1])
                replies = [each for each in read_turns(logged) if each["role"] == "assistant"]
                return replies[-1] if replies else None, about
            case {"role": "assistant" | "model"} | {"kwargs": _} | {"type": "ai"} | {"tool_calls": _}:
                logged = [{"role": "assistant"} | logged]
            case dict() if logged and not logged.keys() & _ENVELOPE and not logged.keys() <= _TEXT:
                logged = {"text": json.dumps(logged, ensure_ascii=False)}  # structured output, once parsed
            case (
                str(text) | {"content": list(text) | str(text)} | {"text": str(text)} | {"output": str(text)}
            ):
                return read_turns([{"role": "assistant", "content": text}])[0], about
            case [{"type": "text" | "tool_use" | "thinking"}, *_]:
                logged = {"content": logged}
            case _:
                return None, about


def is_response(value: Row) -> bool:
    """Whether an object is what a provider returned."""
    is_message = value.get("role") == "assistant" or value.get("object") == "response"
    return is_message or bool(value.keys() & {"choices", "candidates", "stopReason"})


def _holds_a_reply(value: Any) -> bool:
    """Or else the text is the reply itself, which may be JSON too."""
    first = value[0] if isinstance(value, list) and value else value
    if not isinstance(first, dict):
        return False
    return first.get("role") in ("assistant", "model") or bool(
        first.keys() & {"generations", "lc", "usage", "usageMetadata", "tool_calls", "call_id"}
        or first.get("object") in ("chat.completion", "response")
        or first.get("type") == "reasoning"
    )


def read_finish(about: Row) -> str | None:
    said = first_of(about, "finish_reason", "stop_reason") or first_of(
        about.get("incomplete_details"), "reason"
    )
    return "length" if str(said).lower() in _CUT_OFF else None


def read_count(cell: Any) -> float | None:
    """Tokens or milliseconds, which a spreadsheet may write as 1,200, 1.200 or 1 200."""
    if isinstance(cell, str) and re.fullmatch(r"[1-9]\d{0,2}([,.'\s]\d{3})+", cell):
        cell = re.sub(r"\D", "", cell)
    return count if isinstance(count := _typed(cell), int | float) and count > 0 else None


def read_usage(logged: Any) -> UsageMetadata | None:
    """In LangChain's form, where the totals include cached and reasoning tokens."""
    counts: dict[str, int] = {}
    for key, value in with_plain_names(logged).items():
        parts = (
            {f"{key}.{part}": each for part, each in value.items()}
            if isinstance(value, dict)
            else {key: value}
        )
        counts |= {name: round(count) for name, each in parts.items() if (count := read_count(each))}
    if not counts:
        return None

    def most(pattern: str) -> int:
        return max((count for name, count in counts.items() if re.search(pattern, name)), default=0)

    fresh = most(r"^(input|(input|prompt)_tokens|prompt_token_count)$")
    written = most(r"^(output|(output|completion)_tokens|candidates_token_count)$")
    read, hour = most(r"cached|cache_(read|hit)"), most(r"ephemeral_1h")
    stored = max(most(r"cache_(creation|write)"), most(r"ephemeral_5m") + hour)
    reasoning = most(r"reasoning|thoughts")
    # Anthropic and Langfuse count cached tokens apart. Gemini and Langfuse do so with reasoning.
    is_apart = "input" in counts or (most(r"^cache_\w+_input_tokens$") and "prompt_tokens" not in counts)
    fresh += read + stored if is_apart else 0
    written += reasoning if "output" in counts or "thoughts_token_count" in counts else 0
    if not (fresh and written):
        return None
    usage = UsageMetadata(input_tokens=fresh, output_tokens=written, total_tokens=fresh + written)
    cached: Any = {"cache_read": read, "cache_creation": stored - hour, "ephemeral_1h_input_tokens": hour}
    if read or stored:
        usage["input_token_details"] = {key: count for key, count in cached.items() if count}  # type: ignore[typeddict-item]
    if reasoning:
        usage["output_token_details"] = {"reasoning": reasoning}
    return usage
