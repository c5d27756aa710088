"""A reply in OpenAI's chat form, whole or in deltas. Both APIs are written from these."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal
from uuid import uuid4

from langchain_core.messages import AIMessage, AIMessageChunk

from langgraph_metathinker.chat_format import WANTED_BACK, Json, message_to_json
from langgraph_metathinker.integrations.server.errors import Fault
from langgraph_metathinker.models.replies import Reply
from langgraph_metathinker.results import Reasoning

FinishReason = Literal["stop", "length", "tool_calls", "content_filter"]

_TEXTS = ("reasoning_content", "content", "refusal")


@dataclass(frozen=True)
class Completion:
    message: Json
    finish_reason: FinishReason
    reasoning: Reasoning
    logprobs: Any = None

    @classmethod
    def of(cls, message: AIMessage, reasoning: Reasoning, with_thinking: bool) -> "Completion":
        """`with_thinking` keeps `reasoning_content`, which some providers want back in a tool loop."""
        reply, given = Reply.of(message), message_to_json(message)
        refusal = None if reply.is_filtered else given.get("refusal") or reply.refusal
        calls = [call | {"id": call["id"] or _new_call_id()} for call in given.get("tool_calls", ())]
        text = str(message.text)
        kept = WANTED_BACK if with_thinking else ("extra_content",)
        written = {
            "role": "assistant",
            "content": text or (None if calls or refusal else ""),
            "refusal": refusal,
            **{key: given[key] for key in kept if key in given},
            **({"tool_calls": calls} if calls else {}),
        }
        ending: FinishReason = "length" if not reply.finished else "tool_calls" if calls else "stop"
        logprobs = message.response_metadata.get("logprobs")
        return cls(written, "content_filter" if reply.is_filtered else ending, reasoning, logprobs)


@dataclass
class Deltas:
    """Turns a provider's chunks into chat deltas, and remembers what has gone out."""

    with_thinking: bool = False
    _sent: dict[str, str] = field(default_factory=lambda: dict.fromkeys(_TEXTS, ""))
    _calls: list[Json] = field(default_factory=list)
    _positions: dict[int | None, int] = field(default_factory=dict)

    def of(self, chunk: AIMessageChunk) -> Iterator[Json]:
        if self.with_thinking:
            yield from self._text("reasoning_content", chunk.additional_kwargs.get("reasoning_content"))
        yield from self._text("content", str(chunk.text))
        for part in chunk.tool_call_chunks:
            # Anthropic numbers its text and thinking blocks too, and Gemini numbers nothing.
            if part["index"] not in self._positions or (part["index"] is None and part["name"]):
                self._positions[part["index"]] = len(self._calls)
                calls = {call["id"]: call for call in message_to_json(chunk).get("tool_calls", ())}
                yield self._start_call(
                    part["id"], part["name"], calls.get(part["id"], {}).get("extra_content")
                )
            yield from self._arguments(self._positions[part["index"]], part["args"])

    def rest(self, message: Json) -> Iterator[Json]:
        """Whatever the whole message has that was not streamed."""
        for key, sent in self._sent.items():
            whole = message.get(key) or ""
            if whole.startswith(sent):
                yield from self._text(key, whole.removeprefix(sent))
            elif key == "content" and whole.strip() != sent.strip():
                raise Fault(502, "provider_error", "The model's reply broke off. Send the request again.")
        yield from ({key: message[key]} for key in WANTED_BACK if key in message and key not in _TEXTS)
        streamed = {call["id"]: call for call in self._calls}
        for call in message.get("tool_calls", ()):
            if not streamed:
                yield self._start_call(call["id"], call["function"]["name"], call.get("extra_content"))
                yield from self._arguments(len(self._calls) - 1, call["function"]["arguments"])
            elif (start := streamed.get(call["id"])) and call.get("extra_content") and not start["extra"]:
                late = {"index": start["index"], "function": {}, "extra_content": call["extra_content"]}
                yield {"tool_calls": [late]}
        for call in self._calls:
            if not call["has_arguments"]:  # Anthropic streams nothing for a call without arguments
                yield from self._arguments(call["index"], "{}")

    def _text(self, key: str, text: str | None) -> Iterator[Json]:
        if text:
            self._sent[key] += text
            yield {key: text}

    def _start_call(self, id: str | None, name: str | None, extra: Any) -> Json:
        start = {"index": len(self._calls), "id": id or _new_call_id(), "type": "function"}
        self._calls.append(start | {"extra": extra, "has_arguments": False})
        start["function"] = {"name": name or "", "arguments": ""}
        return {"tool_calls": [start | ({"extra_content": extra} if extra else {})]}

    def _arguments(self, index: int, text: str | None) -> Iterator[Json]:
        if text:
            self._calls[index]["has_arguments"] = True
            yield {"tool_calls": [{"index": index, "function": {"arguments": text}}]}


def _new_call_id() -> str:
    return f"call_{uuid4().hex}"
