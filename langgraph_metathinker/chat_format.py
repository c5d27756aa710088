"""Requests and messages as JSON, in OpenAI's chat form: for the server, the request log and stored files.

LangChain's message converters drop cache markers, malformed tool calls and what a provider wants back in a
tool loop, so messages are converted here. Content blocks are kept as they are.
"""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.messages.tool import invalid_tool_call, tool_call
from langchain_core.utils.function_calling import convert_to_openai_function, convert_to_openai_tool
from pydantic_core import from_json, to_jsonable_python

from langgraph_metathinker.request import Request

Json = dict[str, Any]

CALL_EXTRAS = "tool_call_extra_content"
"""The key in an AIMessage's `additional_kwargs` of each tool call's `extra_content`, by the call's id."""

WANTED_BACK = ("reasoning_content", "reasoning_details", "extra_content")
"""The fields of a reply that DeepSeek, OpenRouter and Gemini need to see again in a tool loop."""

_ASSISTANT_EXTRAS = (*WANTED_BACK, "refusal", "function_call", "audio")
_CALL_BLOCKS = ("tool_use", "tool_call", "function_call")
_MEDIA = ("image", "audio", "video", "file")
_NOT_SETTINGS = ("model", "messages", "tools", "stream", "stream_options")
_RESPONSES_ONLY = ("input", "instructions", "max_output_tokens", "reasoning", "text", "include", "truncation")
_GEMINI_SIGNATURES = "__gemini_function_call_thought_signatures__"  # langchain-google-genai's own key
_ROLE = "__openai_role__"  # where langchain-openai looks for the developer role


def request_to_json(request: Request) -> Json:
    """What a model is sent. The request's feature, conversation and options are not a part of that."""
    settings = dict(request.settings)
    if isinstance(given := settings.get("response_format"), type):
        described = {"name": given.__name__, "schema": _class_schema(given), "strict": True}
        settings["response_format"] = {"type": "json_schema", "json_schema": described}
    if isinstance(given := settings.get("structured_output", {}).get("schema"), type):
        settings["structured_output"] = {**settings["structured_output"], "schema": _class_schema(given)}
    if request.tools:
        settings["tools"] = [tool_to_json(tool) for tool in request.tools]
    return {"messages": [message_to_json(message) for message in request.messages], **_plain(settings)}


def request_from_json(body: Mapping[str, Any]) -> Request:
    """Read a chat body. Unknown fields become settings. Raises ValueError, which names the part at fault."""
    listed, tools = body.get("messages"), body.get("tools") or []
    if not isinstance(listed, list | tuple) or not listed:
        raise ValueError('`messages` must be a list, such as [{"role": "user", "content": "Hello"}].')
    if not isinstance(tools, list | tuple) or not all(isinstance(tool, dict) for tool in tools):
        raise ValueError("`tools` must be a list of objects.")
    messages = []
    for index, message in enumerate(listed):
        try:
            messages.append(message_from_json(message))
        except ValueError as error:
            raise ValueError(f"`messages[{index}]`: {error}") from None
    settings = {key: value for key, value in body.items() if key not in _NOT_SETTINGS and value is not None}
    if "max_completion_tokens" in settings:
        settings["max_tokens"] = settings.pop("max_completion_tokens")
    if isinstance(settings.get("stop"), str):
        settings["stop"] = [settings["stop"]]
    feature = _at(body, "metadata", "feature")
    return Request(messages, list(tools), settings, feature=feature if isinstance(feature, str) else None)


def message_to_json(message: BaseMessage) -> Json:
    """One message, without its id, usage and other metadata."""
    content, extras = message.content, message.additional_kwargs
    if isinstance(content, list):
        content = [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]
    written: Json = {"role": _role(message), "content": content}
    if name := message.name or extras.get("name"):
        written["name"] = name
    if isinstance(message, ToolMessage):
        written["tool_call_id"] = message.tool_call_id
        if message.status == "error":
            written["status"] = "error"
    if isinstance(message, AIMessage):
        written |= {key: extras[key] for key in _ASSISTANT_EXTRAS if extras.get(key) is not None}
        if calls := _calls_to_json(message):
            written.pop("function_call", None)
            if isinstance(content, list):  # some providers repeat each call as a block
                content = [each for each in written["content"] if each.get("type") not in _CALL_BLOCKS]
            written |= {"content": content or None, "tool_calls": calls}
    return _plain(written)


def message_from_json(given: Any) -> BaseMessage:
    """Raises ValueError if this is not a message."""
    if not isinstance(given, Mapping):
        raise ValueError('A message must be an object, such as {"role": "user", "content": "Hello"}.')
    if not isinstance(name := given.get("name"), str | None):
        raise ValueError("A message's name must be text.")
    content = _content_from_json(given)
    match given.get("role"):
        case "user":
            return HumanMessage(content, name=name)
        case "system":
            return SystemMessage(content, name=name)
        case "developer":
            return SystemMessage(content, name=name, additional_kwargs={_ROLE: "developer"})
        case "assistant":
            extras = {key: given[key] for key in _ASSISTANT_EXTRAS if given.get(key) is not None}
            message = AIMessage(content, name=name, additional_kwargs=extras)
            return _with_calls(message, given.get("tool_calls") or [])
        case "tool":
            if not isinstance(id := given.get("tool_call_id"), str) or not id:
                raise ValueError("A tool message needs a tool_call_id.")
            status = "error" if given.get("status") == "error" else "success"
            return ToolMessage(content, name=name, tool_call_id=id, status=status)
        case "function" if name:
            return FunctionMessage(content=content, name=name)
        case role:
            raise ValueError(
                f"The role must be system, developer, user, assistant or tool, not {role!r:.40}."
            )


def transcript(messages: Sequence[BaseMessage], limit: int) -> str:
    """A conversation as plain text, each message after its role. Over `limit`, the middle is left out."""
    turns = []
    for message in messages:
        media = [f"[{block['type']}]" for block in message.content_blocks if block["type"] in _MEDIA]
        calls = calls_of(message) if isinstance(message, AIMessage) else []
        called = [f"{name}({json.dumps(given, ensure_ascii=False, default=str)})" for name, given in calls]
        parts = [f"{_role(message)}:" if len(messages) > 1 else "", message.text, *media, *called]
        turns.append(" ".join(filter(None, parts)))
    text = "\n".join(turns)
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[{len(text) - limit:,} characters left out]\n{text[-(limit // 2) :]}"


def calls_of(message: AIMessage) -> list[tuple[str, Any]]:
    """Each tool call's name and arguments. Those that are not valid JSON stay text."""
    return [(call["name"] or "", call["args"]) for call in [*message.tool_calls, *message.invalid_tool_calls]]


def tool_to_json(tool: Any) -> Json:
    """Anything that `bind_tools` takes. A provider's own tool, such as its web search, is unchanged."""
    if not isinstance(tool, Mapping):
        return convert_to_openai_tool(tool)
    is_schema = tool.get("type") == "object" and "title" in tool
    if not (is_schema or "input_schema" in tool or ("type" not in tool and {"name", "toolSpec"} & set(tool))):
        return dict(_nested(tool))
    kept = {key: tool[key] for key in ("cache_control",) if key in tool}
    return {"type": "function", "function": convert_to_openai_function(dict(tool))} | kept


def tool_names(request: Request) -> list[str]:
    """The tools' names, in order. It builds no schemas, so it is quick."""
    return [_tool_name(tool) for tool in request.tools]


def schema_of(request: Request) -> Json | None:
    """The JSON Schema that the reply must fit, with its name as `title`. JSON mode gives an open object."""
    if not request.has_schema:
        return None
    given = _at(request.settings, "structured_output", "schema") or request.settings.get("response_format")
    if isinstance(given, type):
        return _class_schema(given)
    if not isinstance(given, Mapping) or given.get("type") == "json_object":
        return {"type": "object", "additionalProperties": True}
    named = given.get("json_schema") or given.get("function") or given
    for key in ("schema", "parameters", "input_schema"):
        if isinstance(schema := _at(named, key), Mapping):
            return {**schema, **({"title": named["name"]} if named.get("name") else {})}
    return {"type": "object", "additionalProperties": True} if named is not given else dict(given)


def responses_to_chat(body: Mapping[str, Any]) -> Json:
    """A body of OpenAI's Responses API as a chat body. Raises ValueError for an unknown item."""
    chat = {key: value for key, value in body.items() if key not in _RESPONSES_ONLY}
    given = body.get("input") or []
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    system = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    chat["messages"] = system + items_to_chat(items)
    if isinstance(tools := body.get("tools"), list):
        chat["tools"] = [_nested(tool) for tool in tools]
    if isinstance(choice := body.get("tool_choice"), dict):
        chat["tool_choice"] = _nested(choice)
    moved = {
        "max_tokens": body.get("max_output_tokens"),
        "reasoning_effort": _at(body, "reasoning", "effort"),
        "verbosity": _at(body, "text", "verbosity"),
        "response_format": _nested(_at(body, "text", "format")),
    }
    return chat | {key: value for key, value in moved.items() if value not in (None, {"type": "text"})}


def items_to_chat(items: Any) -> list[Json]:
    """The Responses API's input or output items as chat messages. One turn's text and calls are joined."""
    messages: list[Json] = []
    thought: Json = {}
    if not isinstance(items, list):
        raise ValueError("`input` must be text or a list of items.")
    for item in items:
        match item:
            case {"type": "reasoning"}:
                parts = item["content"] if isinstance(item.get("content"), list) else []
                text = "".join(str(_at(part, "text") or "") for part in parts)
                thought = {"reasoning_content": text} if text else {}
                continue
            case {"type": "function_call", "call_id": id, "name": name}:
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                function = {"name": name, "arguments": item.get("arguments")}
                call = {"id": id, "type": "function", "function": function}
                extra = {"extra_content": item["extra_content"]} if item.get("extra_content") else {}
                messages[-1].setdefault("tool_calls", []).append(call | extra)
            case {"type": "function_call_output", "call_id": id, "output": output}:
                messages.append({"role": "tool", "tool_call_id": id, "content": _chat_content(output)})
            case {"role": role}:
                messages.append({"role": role, "content": _chat_content(item.get("content"))})
            case _:
                raise ValueError(f"An item of the type {_at(item, 'type')!r:.40} cannot be read.")
        if messages[-1]["role"] == "assistant":
            messages[-1] |= thought
        thought = {}
    return messages


def _chat_content(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    parts = []
    for part in content:
        match part:
            case {"type": "input_text" | "output_text", "text": text} | {"type": "refusal", "refusal": text}:
                marker = {"cache_control": part["cache_control"]} if "cache_control" in part else {}
                parts.append({"type": "text", "text": text} | marker)
            case {"type": "input_image", "image_url": str(url)}:
                detail = {"detail": part["detail"]} if part.get("detail") else {}
                parts.append({"type": "image_url", "image_url": {"url": url} | detail})
            case {"type": "input_file", **file}:
                parts.append({"type": "file", "file": file})
            case _:
                parts.append(part)
    return parts


def _nested(flat: Any) -> Any:
    """A tool, a tool choice or a schema. Chat has its fields under its type, and Responses beside it."""
    kind = _at(flat, "type")
    if kind not in ("function", "custom", "json_schema", "allowed_tools") or kind in flat:
        return flat
    fields = {key: value for key, value in flat.items() if key != "type" and value is not None}
    if isinstance(fields.get("tools"), list):
        fields["tools"] = [_nested(tool) for tool in fields["tools"]]
    return {"type": kind, kind: fields}


@lru_cache(maxsize=256)
def _class_schema(schema: type) -> Json:
    function = convert_to_openai_function(schema)
    about = {"description": function["description"]} if function.get("description") else {}
    return {"title": function["name"], **about, **function["parameters"]}


def _tool_name(tool: Any) -> str:
    if not isinstance(tool, dict):
        return str(getattr(tool, "__name__", None) or getattr(tool, "name", type(tool).__name__))
    inner = tool.get("function") or tool.get("custom") or tool.get("toolSpec")
    named = inner if isinstance(inner, dict) else tool
    return str(named.get("name") or tool.get("title") or tool.get("type") or next(iter(tool), ""))


def _role(message: BaseMessage) -> str:
    if isinstance(message, SystemMessage):
        return str(message.additional_kwargs.get(_ROLE, "system"))
    if isinstance(message, ChatMessage):
        return message.role
    roles = {AIMessage: "assistant", ToolMessage: "tool", FunctionMessage: "function"}
    return next((role for kind, role in roles.items() if isinstance(message, kind)), "user")


def _content_from_json(given: Mapping[str, Any]) -> Any:
    content = "" if given.get("content") is None else given["content"]
    if isinstance(content, list):
        content = [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]
    if not isinstance(content, str) and not (isinstance(content, list) and all(map(_is_block, content))):
        raise ValueError("A message's content must be text, or a list of parts that each have a `type`.")
    if content and (marker := given.get("cache_control")):  # Claude takes it only on a block
        *before, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
        return [*before, {**last, "cache_control": marker}]
    return content


def _is_block(block: Any) -> bool:
    kind = _at(block, "type")
    return isinstance(block.get("text"), str) if kind == "text" else isinstance(kind, str)


def _calls_to_json(message: AIMessage) -> list[Json]:
    signatures = message.additional_kwargs.get(_GEMINI_SIGNATURES, {})
    extras = {id: {"google": {"thought_signature": signature}} for id, signature in signatures.items()}
    extras |= message.additional_kwargs.get(CALL_EXTRAS, {})
    valid = [(call, json.dumps(_plain(call["args"]), ensure_ascii=False)) for call in message.tool_calls]
    invalid = [(call, call.get("args") or "") for call in message.invalid_tool_calls]
    return [
        {"id": call.get("id"), "type": "function", "function": {"name": call["name"], "arguments": arguments}}
        | ({"extra_content": extras[call["id"]]} if call.get("id") in extras else {})
        for call, arguments in [*valid, *invalid]
    ]


def _with_calls(message: AIMessage, calls: Any) -> AIMessage:
    if not isinstance(calls, list):
        raise ValueError("`tool_calls` must be a list.")
    for call in calls:
        id, name = _at(call, "id"), _at(call, "function", "name")
        written = _at(call, "function", "arguments") or "{}"
        if not (isinstance(id, str | None) and isinstance(name, str) and isinstance(written, str)):
            raise ValueError("A tool call needs an `id`, and a `function` with its `name` and `arguments`.")
        try:
            arguments = from_json(written)
        except ValueError:
            arguments = None
        if isinstance(arguments, dict):
            message.tool_calls.append(tool_call(name=name, args=arguments, id=id))
        else:
            error = "These are not a JSON object."
            message.invalid_tool_calls.append(invalid_tool_call(name=name, args=written, id=id, error=error))
        if call.get("extra_content"):
            message.additional_kwargs.setdefault(CALL_EXTRAS, {})[id] = call["extra_content"]
    return message


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict | Mapping) else None
    return value


def _plain(value: Json) -> Json:
    plain: Json = to_jsonable_python(value, bytes_mode="base64", fallback=lambda each: type(each).__name__)
    return plain
