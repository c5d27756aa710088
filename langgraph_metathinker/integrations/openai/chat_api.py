"""POST /v1/chat/completions."""

import time
from collections.abc import Iterator

from openai.types import CompletionUsage
from openai.types.completion_usage import CompletionTokensDetails, PromptTokensDetails

from langgraph_metathinker.budget import Usage
from langgraph_metathinker.chat_format import Json
from langgraph_metathinker.integrations.openai.body import read_body
from langgraph_metathinker.integrations.openai.completion import Completion
from langgraph_metathinker.integrations.server.errors import Fault


class ChatExchange:
    """One request, and its reply: whole, or as the events of a stream."""

    ID_PREFIX = "chatcmpl-"
    END_OF_STREAM = b"data: [DONE]\n\n"

    def __init__(self, given: Json, id: str) -> None:
        self.body, self.request = read_body(given)
        self._head = {"id": self.ID_PREFIX + id, "created": int(time.time()), "model": self.body.model}

    def whole(self, completion: Completion) -> Json:
        choice = _ending(completion) | {"message": completion.message}
        totals = {"usage": _usage(completion.reasoning["usage"]), "reasoning": completion.reasoning}
        return {**self._head, "object": "chat.completion", "choices": [choice], **totals}

    def opening(self) -> Iterator[Json]:
        return self.delta({"role": "assistant", "content": ""})

    def delta(self, delta: Json) -> Iterator[Json]:
        yield self._chunk([{"index": 0, "delta": delta, "finish_reason": None}])

    def closing(self, completion: Completion) -> Iterator[Json]:
        yield self._chunk([_ending(completion) | {"delta": {}}]) | {"reasoning": completion.reasoning}
        if self.body.stream_options.get("include_usage"):
            yield self._chunk([]) | {"usage": _usage(completion.reasoning["usage"])}

    def failure(self, fault: Fault) -> Json:
        return {"error": fault.as_json()}

    def _chunk(self, choices: list[Json]) -> Json:
        return {**self._head, "object": "chat.completion.chunk", "choices": choices}


def _ending(completion: Completion) -> Json:
    return {"index": 0, "finish_reason": completion.finish_reason, "logprobs": completion.logprobs}


def _usage(usage: Usage) -> Json:
    return CompletionUsage(
        prompt_tokens=usage["input_tokens"],
        completion_tokens=usage["output_tokens"],
        total_tokens=usage["input_tokens"] + usage["output_tokens"],
        prompt_tokens_details=PromptTokensDetails(cached_tokens=usage["cached_tokens"]),
        completion_tokens_details=CompletionTokensDetails(reasoning_tokens=usage["reasoning_tokens"]),
    ).to_dict()
