"""Write a run's result as a chat completion, whole or as a stream of chunks."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal
from uuid import uuid4

from langchain_core.messages import AIMessageChunk
from openai.types import CompletionUsage
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel

from langgraph_metathinker.budget import Usage

FinishReason = Literal["stop", "length", "tool_calls", "content_filter"]


@dataclass(frozen=True)
class Completion:
    """How a request ended."""

    content: str | None
    finish_reason: FinishReason
    reasoning: Any
    """Goes in an extra field. Its `usage` is the whole turn's."""
    refusal: str | None = None
    tool_calls: list[dict[str, Any]] = field(default_factory=list)


class ReplyWriter:
    """Writes one request's reply. For a stream, it remembers what it has sent."""

    def __init__(self, model: str) -> None:
        self._head = {"id": f"chatcmpl-{uuid4().hex}", "created": int(time.time()), "model": model}
        self._text = ""
        self._arguments: list[str] = []  # of each tool call
        self._positions: dict[int | None, int] = {}

    def whole(self, completion: Completion) -> BaseModel:
        message = {"role": "assistant", "content": completion.content, "refusal": completion.refusal}
        calls = {"tool_calls": completion.tool_calls} if completion.tool_calls else {}
        choice = {"index": 0, "message": message | calls, "finish_reason": completion.finish_reason}
        extra = {"usage": _usage(completion.reasoning["usage"]), "reasoning": completion.reasoning}
        return ChatCompletion.model_validate(
            {**self._head, "object": "chat.completion", "choices": [choice], **extra}
        )

    def opening(self) -> BaseModel:
        return self._delta({"role": "assistant", "content": ""})

    def tokens(self, chunk: AIMessageChunk) -> Iterator[BaseModel]:
        if text := str(chunk.text):
            self._text += text
            yield self._delta({"content": text})
        for part in chunk.tool_call_chunks:
            # Anthropic numbers its text and thinking blocks too, and Gemini numbers nothing.
            is_new = part["index"] not in self._positions or (part["index"] is None and part["name"])
            if is_new:
                self._positions[part["index"]] = len(self._arguments)
                self._arguments.append("")
            position = self._positions[part["index"]]
            self._arguments[position] += part["args"] or ""
            call = tool_call(part["id"], part["name"], part["args"] or "")
            yield self._call(position, call if is_new else {"function": {"arguments": part["args"] or ""}})

    def closing(self, completion: Completion, include_usage: bool) -> Iterator[BaseModel]:
        """Whatever was not streamed, and then the finish reason."""
        content = completion.content or ""
        if not content.startswith(self._text):  # such as why the streamed call gave no answer
            yield self._delta({"content": f"\n\n{content}"})
        elif rest := content.removeprefix(self._text):
            yield self._delta({"content": rest})
        if completion.refusal:
            yield self._delta({"refusal": completion.refusal})
        for position, call in enumerate([] if self._arguments else completion.tool_calls):
            yield self._call(position, call)
        for position, arguments in enumerate(self._arguments):
            if not arguments:  # Anthropic streams nothing for a call without arguments
                yield self._call(position, {"function": {"arguments": "{}"}})
        choice = {"index": 0, "delta": {}, "finish_reason": completion.finish_reason}
        yield self._chunk([choice], reasoning=completion.reasoning)
        if include_usage:
            yield self._chunk([], usage=_usage(completion.reasoning["usage"]))

    def _call(self, position: int, call: dict[str, Any]) -> BaseModel:
        return self._delta({"tool_calls": [{"index": position, **call}]})

    def _delta(self, delta: dict[str, Any]) -> BaseModel:
        return self._chunk([{"index": 0, "delta": delta, "finish_reason": None}])

    def _chunk(self, choices: list[dict[str, Any]], **extra: Any) -> BaseModel:
        return ChatCompletionChunk.model_validate(
            {**self._head, "object": "chat.completion.chunk", "choices": choices, **extra}
        )


def tool_call(id: str | None, name: str | None, arguments: Any) -> dict[str, Any]:
    """Arguments that are already text are kept, even if they are not valid JSON."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    function = {"name": name or "", "arguments": text}
    return {"id": id or f"call_{uuid4().hex}", "type": "function", "function": function}


def _usage(usage: Usage) -> CompletionUsage:
    return CompletionUsage.model_validate(
        {
            "prompt_tokens": usage["input_tokens"],
            "completion_tokens": usage["output_tokens"],
            "total_tokens": usage["input_tokens"] + usage["output_tokens"],
            "prompt_tokens_details": {"cached_tokens": usage["cached_tokens"]},
            "completion_tokens_details": {"reasoning_tokens": usage["reasoning_tokens"]},
        }
    )
