"""Tool calls for a local model, written and read as text.

Many chat templates leave out the tools or the calls made so far, so both go into the messages themselves.
The tags are the ones that SmolLM, Qwen and Hermes models were trained on.
"""

import json
import re
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_openai_messages
from langchain_core.messages.tool import ToolCallChunk, tool_call_chunk

Tool = dict[str, Any]
"""A function's `name`, `description` and `parameters`, as in OpenAI's API."""

_TAGGED = re.compile(r"<tool_call>(.*?)(?:</tool_call>|(?=<tool_call>)|\Z)", re.DOTALL)
_FENCED = re.compile(r"\s*```\w*(.*)```\s*", re.DOTALL)
_JSON_LINE = re.compile(r"^\{.*", re.MULTILINE)


def as_text_messages(
    messages: Sequence[BaseMessage], tools: Sequence[Tool], schema: dict[str, Any] | None = None
) -> list[dict[str, str]]:
    """The conversation in the three roles that every chat template knows, with the tools and schema first."""
    turns = [_as_text(message) for message in messages]
    added = [_offer(tools)] if tools else []
    added += [f"Write your answer as JSON that fits this schema: {_json(schema)}"] if schema else []
    if added:
        system = [turns.pop(0)["content"]] if turns and turns[0]["role"] == "system" else []
        turns.insert(0, {"role": "system", "content": "\n\n".join([*system, *added])})
    return turns


def reply_schema(tools: Sequence[Tool], answer: dict[str, Any] | None) -> dict[str, Any]:
    """The JSON schema of a reply that is one call to any of the tools, or else the answer."""
    if answer and not tools:
        return answer
    calls = [
        {
            "type": "object",
            "properties": {
                "name": {"const": tool["name"]},
                "arguments": tool.get("parameters") or {"type": "object"},
            },
            "required": ["name", "arguments"],
            "additionalProperties": False,
        }
        for tool in tools
    ]
    if not answer:
        return {"anyOf": calls}
    # References start from the root, so the definitions move there.
    return {"anyOf": [*calls, answer]} | {
        key: answer[key] for key in ("$defs", "definitions") if key in answer
    }


def plain_length(reply: str) -> int:
    """How much of an unfinished reply cannot be part of a call, and so can be shown."""
    if reply.lstrip()[:1] in "{[`":
        return 0
    start = re.search(r"<(tool_call>|[a-z_]*\Z)|^\{", reply, re.MULTILINE)
    return start.start() if start else len(reply)


def read_calls(reply: str, tools: Sequence[Tool]) -> tuple[str, list[ToolCallChunk]]:
    """The reply's text without its calls, and the calls. What is not a well-formed call stays text."""
    calls: list[dict[str, Any]] = []

    def take(tagged: re.Match[str]) -> str:
        calls.extend(found := _parsed(tagged[1]))
        return "" if found else tagged[0]

    text = _TAGGED.sub(take, reply)
    if not calls:
        text, calls = _untagged(reply, {tool["name"] for tool in tools})
    return text, [
        tool_call_chunk(name=call["name"], args=_arguments(call), id=f"call_{uuid4().hex[:24]}", index=index)
        for index, call in enumerate(calls)
    ]


def _untagged(reply: str, offered: set[str]) -> tuple[str, list[dict[str, Any]]]:
    """Small models often leave the tags out. JSON alone, or on a line of its own, may name a tool on offer.

    What follows such a line is dropped: it is the model's guess at a result that it has not seen.
    """
    whole = fenced[1] if (fenced := _FENCED.fullmatch(reply)) else reply
    for start, written in [(0, whole), *((line.start(), line[0]) for line in _JSON_LINE.finditer(reply))]:
        if (calls := _parsed(written)) and {call["name"] for call in calls} <= offered:
            return reply[:start], calls
    return reply, []


def _parsed(text: str) -> list[dict[str, Any]]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return []
    calls = value if isinstance(value, list) else [value]
    return (
        calls if all(isinstance(call, dict) and isinstance(call.get("name"), str) for call in calls) else []
    )


def _arguments(call: dict[str, Any]) -> str:
    arguments = call.get("arguments", call.get("parameters")) or {}
    return arguments if isinstance(arguments, str) else _json(arguments)


def _offer(tools: Sequence[Tool]) -> str:
    # It ends on the call. Told last to answer in plain words, SmolLM3 skips the tool and makes up its result.
    listed = "\n".join(map(_json, tools))
    return (
        f"You have these tools:\n<tools>\n{listed}\n</tools>\n\n"
        "If none of them fits the request, answer it yourself. For each tool call, reply with only a JSON "
        "object with the tool's name and arguments, inside <tool_call></tool_call> XML tags:\n"
        '<tool_call>\n{"name": "...", "arguments": {...}}\n</tool_call>'
    )


def _as_text(message: BaseMessage) -> dict[str, str]:
    if any(block["type"] in {"image", "audio", "video", "file"} for block in message.content_blocks):
        raise ValueError("A local model reads only text: leave the attachment out, or name a hosted model.")
    if isinstance(message, ToolMessage):
        return {"role": "user", "content": f"<tool_response>\n{message.text}\n</tool_response>"}
    parts = [str(message.text)]
    for call in message.tool_calls if isinstance(message, AIMessage) else ():
        parts.append(f"<tool_call>\n{_json({'name': call['name'], 'arguments': call['args']})}\n</tool_call>")
    return {
        "role": convert_to_openai_messages([message])[0]["role"],
        "content": "\n".join(filter(None, parts)),
    }


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
