"""Read a provider's message: its text, whether it is whole, and what it cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from langgraph_metathinker.budget import Usage
from langgraph_metathinker.candidates import Rung
from langgraph_metathinker.llm.prices import Tokens, cost_of
from langgraph_metathinker.llm.wrappers import innermost, own_name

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
    refusal: str | None = None
    """Why the model or its provider refused, if it did."""

    @classmethod
    def of(cls, message: AIMessage) -> "Reply":
        reasons = {str(message.response_metadata.get(key)).lower() for key in _FINISH_KEYS}
        if "refusal" in reasons or message.additional_kwargs.get("refusal"):
            return cls("", True, message, message.additional_kwargs.get("refusal") or "The model refused.")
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


def usage_of(
    rung: Rung, message: BaseMessage | None, prompt: Sequence[BaseMessage] = (), model: Any = None
) -> Usage:
    """The provider's counts and their cost, with an estimate for each count that it left out.

    Args:
        rung: The rung that was called.
        message: Its reply, or as much of it as arrived.
        prompt: The messages that were sent, which are read only if the provider gave no count.
        model: Which of the rung's model and its fallbacks answered. By default the reply tells.
    """
    counts: Any = (message.usage_metadata if isinstance(message, AIMessage) else None) or {}
    read, written = counts.get("input_tokens", 0), counts.get("output_tokens", 0)
    if read:  # some servers count hidden reasoning in the total only
        written = max(written, counts["total_tokens"] - read)
    estimated = read <= 0
    if estimated:
        read = estimate_tokens(prompt)
    if written <= 0 and message and message.text.strip():
        written, estimated = estimate_tokens([AIMessage(message.text)]), True
    written = max(written, 0)

    inputs, outputs = counts.get("input_token_details", {}), counts.get("output_token_details", {})
    cached = min(_detail(inputs, "cache_read"), read)
    # Anthropic reports cache writes by their lifetime, and then leaves `cache_creation` at 0.
    for_an_hour = _detail(inputs, "ephemeral_1h_input_tokens")
    stored = _detail(inputs, "cache_creation") or _detail(inputs, "ephemeral_5m_input_tokens") + for_an_hour
    stored = min(stored, read - cached)
    metadata = message.response_metadata if message else {}
    tokens = Tokens(read, written, cached, stored, min(for_an_hour, stored))
    return Usage(
        calls=1,
        input_tokens=read,
        output_tokens=written,
        reasoning_tokens=min(_detail(outputs, "reasoning"), written),
        cached_tokens=cached,
        cost=cost_of(rung, model or _answering_model(rung, metadata), tokens, metadata),
        seconds=0.0,
        estimated=estimated,
    )


def _detail(details: Mapping[str, Any], name: str) -> int:
    """OpenAI's service tiers put their own name before a detail's, as in `flex_cache_read`."""
    return max([0, *(count or 0 for key, count in details.items() if key.endswith(name))])


def _answering_model(rung: Rung, metadata: Mapping[str, Any]) -> Any:
    """A reply names its model, often with a date added, so the longest name that fits is the one."""
    models, reported = innermost(rung.model), str(metadata.get("model_name"))
    fitting = [model for model in models if reported.startswith(own_name(model) or "")]
    return max(fitting, key=lambda model: len(own_name(model) or ""), default=models[0])
