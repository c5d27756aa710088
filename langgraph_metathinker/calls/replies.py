"""Read a provider's message: its text, whether it is whole, and what it cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.messages import AIMessage, BaseMessage

from langgraph_metathinker.budget import Usage

TOKENS_PER_MESSAGE = 4
TOKENS_PER_ATTACHMENT = 1_000

_FINISH_KEYS = ("normalized_finish_reason", "finish_reason", "done_reason", "stop_reason")
_CUT_OFF = ("length", "max_tokens", "content_filter")


@dataclass(frozen=True)
class Reply:
    text: str
    finished: bool
    message: AIMessage

    @classmethod
    def of(cls, message: AIMessage) -> "Reply":
        reason = next(filter(None, map(message.response_metadata.get, _FINISH_KEYS)), "")
        return cls(str(message.text), str(reason).lower() not in _CUT_OFF, message)


def estimate_tokens(messages: Sequence[BaseMessage], bytes_per_token: float = 4) -> int:
    """Bytes track tokens across scripts far better than characters do."""
    size = sum(len(message.text.encode(errors="replace")) for message in messages)
    attachments = sum(
        isinstance(block, dict) and block.get("type") != "text"
        for message in messages
        if isinstance(message.content, list)
        for block in message.content
    )
    return round(
        size / bytes_per_token + TOKENS_PER_MESSAGE * len(messages) + TOKENS_PER_ATTACHMENT * attachments
    )


def usage_of(prompt: Sequence[BaseMessage], message: BaseMessage | None) -> Usage:
    """The provider's counts, or an estimate if it gave none."""
    counts = message.usage_metadata if isinstance(message, AIMessage) else None
    if counts and (counts["input_tokens"] or counts["output_tokens"]):
        read, written, estimated = counts["input_tokens"], counts["output_tokens"], False
    else:
        written = estimate_tokens([AIMessage(message.text)]) if message else 0
        read, estimated = estimate_tokens(prompt), True
    return Usage(calls=1, input_tokens=read, output_tokens=written, seconds=0.0, estimated=estimated)
