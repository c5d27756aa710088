"""Read a provider's message: its text, whether it is whole, and what it cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.messages import AIMessage, BaseMessage

from langgraph_metathinker.budget import Usage

TOKENS_PER_MESSAGE = 4
TOKENS_PER_ATTACHMENT = 1_000

_FINISH_KEYS = ("normalized_finish_reason", "finish_reason", "done_reason", "stop_reason", "stopReason")
_CUT_OFF = {
    *("length", "max_tokens", "model_length", "context_exceeded"),
    *("content_filter", "error", "abort", "incomplete", "pause_turn"),
}


@dataclass(frozen=True)
class Reply:
    text: str
    """Empty for a refusal: neither its words nor those before it are an answer."""
    finished: bool
    message: AIMessage

    @classmethod
    def of(cls, message: AIMessage) -> "Reply":
        reasons = {str(message.response_metadata.get(key)).lower() for key in _FINISH_KEYS}
        if "refusal" in reasons or message.additional_kwargs.get("refusal"):
            return cls("", True, message)
        # JSON can carry half an emoji, which no later request or checkpoint could encode.
        return cls(message.text.encode(errors="replace").decode(), reasons.isdisjoint(_CUT_OFF), message)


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
    """The provider's counts, and an estimate for each that it left out."""
    read = written = 0
    if isinstance(message, AIMessage) and (counts := message.usage_metadata):
        read, written = counts["input_tokens"], counts["output_tokens"]
        if read:  # some servers count hidden reasoning in the total only
            written = max(written, counts["total_tokens"] - read)
    estimated = read <= 0
    if estimated:
        read = estimate_tokens(prompt)
    if written <= 0 and message and message.text.strip():
        written, estimated = estimate_tokens([AIMessage(message.text)]), True
    return Usage(calls=1, input_tokens=read, output_tokens=written, seconds=0.0, estimated=estimated)
