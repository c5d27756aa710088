"""POST /v1/responses, with no stored state. Its body is read as a chat body, and deltas become items."""

import json
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any
from uuid import uuid4

from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputRefusal,
    ResponseOutputText,
    ResponseReasoningItem,
    ResponseUsage,
)
from openai.types.responses.response_reasoning_item import Content as ReasoningText
from openai.types.responses.response_usage import InputTokensDetails, OutputTokensDetails
from pydantic_core import from_json

from langgraph_metathinker.budget import Usage
from langgraph_metathinker.chat_format import Json, responses_to_chat
from langgraph_metathinker.integrations.openai.body import CHAT_FIELDS, RESPONSES_FIELDS, read_body
from langgraph_metathinker.integrations.openai.completion import Completion, Deltas
from langgraph_metathinker.integrations.server.errors import Fault, invalid, unsupported

_SEND_THE_HISTORY = "This server stores nothing, so send the whole history in 'input'."
_NEED_STATE = {
    "previous_response_id": f"{_SEND_THE_HISTORY} In the Agents SDK, leave previous_response_id and "
    "auto_previous_response_id unset; in pydantic-ai, openai_previous_response_id; in LangChain, "
    "use_previous_response_id.",
    "conversation": f"{_SEND_THE_HISTORY} In the Agents SDK, use a local session and no conversation_id.",
    "prompt": "This server stores no prompts, so send 'instructions'.",
    "background": "This server stores nothing, so wait for the reply or stream it.",
}
_NO_REFERENCES = (
    "An 'item_reference' names a stored item, and this server stores nothing. Set store: false, so that the "
    "client sends whole items. In Vercel's AI SDK, that is providerOptions: { openai: { store: false } }."
)
# Chat's names for the parameters that an error may name.
_PARAMETERS = {
    "messages": "input",
    "max_tokens": "max_output_tokens",
    "reasoning_effort": "reasoning.effort",
    "response_format": "text.format",
}
_ECHOED = ("instructions", "max_output_tokens", "metadata", "reasoning", "temperature", "text", "top_p")
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}

# For each text of a chat message: the item that holds it, and its empty part.
_PARTS: dict[str, tuple[str, Any]] = {
    "reasoning_content": ("reasoning", ReasoningText(type="reasoning_text", text="")),
    "content": ("message", ResponseOutputText(type="output_text", text="", annotations=[], logprobs=[])),
    "refusal": ("message", ResponseOutputRefusal(type="refusal", refusal="")),
}
# Clients drop the fields of an item that they do not know, so a call's id also carries its `extra_content`.
_EXTRA_MARK = "__extra__"


class ResponsesExchange:
    """One request, and its reply: whole, or as the events of a stream."""

    ID_PREFIX = "resp_"
    END_OF_STREAM = b""

    def __init__(self, given: Json, id: str) -> None:
        try:
            self.body, self.request = read_body(_as_chat(given))
        except Fault as fault:
            if name := _PARAMETERS.get(fault.param or ""):
                fault.param, fault.message = name, fault.message.replace(f"'{fault.param}", f"'{name}", 1)
            raise
        self._items: dict[str | int, Json] = {}  # calls by their position, and the others by their type
        self._numbers = count()
        self._head = {
            "id": self.ID_PREFIX + id,
            "object": "response",
            "created_at": int(time.time()),
            "model": self.body.model,
            "store": False,
            "tools": given.get("tools") or [],
            "tool_choice": given.get("tool_choice") or "auto",
            "parallel_tool_calls": self.body.parallel_tool_calls,
            **{name: given.get(name) for name in _ECHOED},
            **dict.fromkeys(("error", "incomplete_details", "usage")),
        }

    def whole(self, completion: Completion) -> Json:
        events = [event for delta in Deltas().rest(completion.message) for event in self.delta(delta)]
        events += self.closing(completion)
        return dict(events[-1]["response"])

    def opening(self) -> Iterator[Json]:
        for name in ("created", "in_progress"):
            yield self._event(name, response=self._response("in_progress"))

    def delta(self, delta: Json) -> Iterator[Json]:
        for key in delta.keys() & _PARTS:
            yield from self._add_text(*_PARTS[key], delta[key])
        for call in delta.get("tool_calls", ()):
            yield from self._add_to_call(call)

    def closing(self, completion: Completion) -> Iterator[Json]:
        reason = _INCOMPLETE.get(completion.finish_reason)
        status = "incomplete" if reason else "completed"
        if not self._items.keys() - {"reasoning"}:  # clients expect a message, even an empty one
            yield from self.delta({"content": ""})
        for key, item in self._items.items():
            for index, part in enumerate(item.get("content", ())):
                place, field = self._place(key) | {"content_index": index}, _text_field(part)
                yield self._event(f"{part['type']}.done", **place, **{field: part[field]}, logprobs=[])
                yield self._event("content_part.done", **place, part=part)
            if item["type"] == "function_call":
                call = {"name": item["name"], "arguments": item["arguments"]}
                yield self._event("function_call_arguments.done", **self._place(key), **call)
            item["status"] = status
            yield self._event("output_item.done", output_index=self._place(key)["output_index"], item=item)
        totals = {"usage": _usage(completion.reasoning["usage"]), "metathinker": completion.reasoning}
        details = {"incomplete_details": {"reason": reason}} if reason else {}
        yield self._event(status, response=self._response(status) | totals | details)

    def failure(self, fault: Fault) -> Json:
        return self._event("failed", response=self._response("failed") | {"error": fault.as_json()})

    def _add_text(self, kind: str, empty: Any, text: str) -> Iterator[Json]:
        if kind not in self._items:
            yield self._start(kind, _new_message() if kind == "message" else _new_reasoning())
        parts = self._items[kind]["content"]
        if not parts or parts[-1]["type"] != empty.type:
            parts.append(empty.to_dict())
            yield self._event(
                "content_part.added", **self._place(kind), content_index=len(parts) - 1, part=empty.to_dict()
            )
        parts[-1][_text_field(parts[-1])] += text
        place = self._place(kind) | {"content_index": len(parts) - 1}
        yield self._event(f"{empty.type}.delta", **place, delta=text, logprobs=[])

    def _add_to_call(self, call: Json) -> Iterator[Json]:
        index = call["index"]
        if index not in self._items:
            yield self._start(index, _new_call(call))
        if "extra_content" in call:
            self._items[index]["extra_content"] = call["extra_content"]
        if text := call.get("function", {}).get("arguments"):
            self._items[index]["arguments"] += text
            yield self._event("function_call_arguments.delta", **self._place(index), delta=text)

    def _start(self, key: str | int, item: Any) -> Json:
        self._items[key] = item.to_dict()
        return self._event("output_item.added", output_index=len(self._items) - 1, item=item.to_dict())

    def _place(self, key: str | int) -> Json:
        return {"item_id": self._items[key]["id"], "output_index": list(self._items).index(key)}

    def _response(self, status: str) -> Json:
        return self._head | {"status": status, "output": list(self._items.values())}

    def _event(self, name: str, /, **fields: Any) -> Json:
        return {"type": f"response.{name}", "sequence_number": next(self._numbers), **fields}


def _as_chat(given: Json) -> Json:
    for name, remedy in _NEED_STATE.items():
        if given.get(name):
            raise unsupported(name, remedy)
    if (items := given.get("input")) == "":
        given = given | {"input": [{"role": "user", "content": ""}]}
    elif isinstance(items, list):
        given = given | {"input": [_read_item(item) for item in items]}
    try:
        chat = responses_to_chat(given)
    except ValueError as error:
        raise invalid("input", str(error)) from None
    # What is left of these has no counterpart in a chat body. `top_logprobs` needs `logprobs` there.
    dropped = RESPONSES_FIELDS - CHAT_FIELDS | {"top_logprobs"}
    return {name: value for name, value in chat.items() if name not in dropped}


def _read_item(item: Any) -> Any:
    match item:
        case {"id": _} if item.get("type") == "item_reference" or not item.keys() - {"type", "id"}:
            raise Fault(400, "unsupported_parameter", _NO_REFERENCES, "input")
        case {"call_id": str(packed)} if _EXTRA_MARK in packed:
            id, _, extra = packed.partition(_EXTRA_MARK)
            with suppress(ValueError):
                return item | {"call_id": id, "extra_content": from_json(urlsafe_b64decode(f"{extra}=="))}
    return item


def _new_message() -> ResponseOutputMessage:
    id = f"msg_{uuid4().hex}"
    return ResponseOutputMessage(id=id, type="message", role="assistant", status="in_progress", content=[])


def _new_reasoning() -> ResponseReasoningItem:
    return ResponseReasoningItem(id=f"rs_{uuid4().hex}", type="reasoning", summary=[], content=[])


def _new_call(call: Json) -> ResponseFunctionToolCall:
    call_id = call["id"]
    if extra := call.get("extra_content"):
        call_id += _EXTRA_MARK + urlsafe_b64encode(json.dumps(extra).encode()).decode().rstrip("=")
    return ResponseFunctionToolCall(
        id=f"fc_{uuid4().hex}",
        type="function_call",
        status="in_progress",
        call_id=call_id,
        name=call["function"]["name"],
        arguments="",
    )


def _text_field(part: Json) -> str:
    return "refusal" if part["type"] == "refusal" else "text"


def _usage(usage: Usage) -> Json:
    return ResponseUsage(
        input_tokens=usage["input_tokens"],
        output_tokens=usage["output_tokens"],
        total_tokens=usage["input_tokens"] + usage["output_tokens"],
        input_tokens_details=InputTokensDetails(cached_tokens=usage["cached_tokens"], cache_write_tokens=0),
        output_tokens_details=OutputTokensDetails(reasoning_tokens=usage["reasoning_tokens"]),
    ).to_dict()
