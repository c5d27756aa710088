"""Read a provider's message: its text, whether it is whole or a refusal, and what it cost."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from langgraph_metathinker.answers import split_confidence, strip_thinking
from langgraph_metathinker.budget import Usage
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.models.prices import Tokens, cost_by_name, cost_of
from langgraph_metathinker.models.providers import Provider, providers_of
from langgraph_metathinker.models.tokens import count_messages

MAX_REFUSAL_LENGTH = 500

_FINISH_KEYS = ("finish_reason", "done_reason", "stop_reason", "stopReason")

# Providers keep inventing reasons to cut a reply off, so this lists the reasons for a whole one instead.
# LangChain joins a reason that a stream sends twice, as in "stopstop".
_WHOLE = re.compile(
    r"(?:stop(?:_sequence|ped)?|end(?:_?turn|_of_text)?|eos(?:_token)?|completed?|finish(?:ed)?|done|normal"
    r"|tool_(?:calls?|use)|function_call|none|null|finish_reason_unspecified)*"
)
_FILTERED = re.compile(r"content_filter|guardrail_intervened|SAFETY|PROHIBITED_CONTENT|BLOCKLIST")


@dataclass(frozen=True)
class Reply:
    """What a model said, in the same terms for every provider."""

    text: str
    """Without any commentary that came before the final phase. Empty for a refusal."""
    finished: bool
    """False if a cap, a filter or a fault at the server cut the reply off."""
    message: AIMessage
    """As the provider sent it, with any tool calls."""
    refusal: str | None = None
    """Why the model or its provider refused, if it did."""
    hide_confidence: bool = False

    @classmethod
    def of(cls, message: AIMessage) -> "Reply":
        """Read any provider's message."""
        text = _encodable(_final_text(message))
        if refusal := _refusal(message, text):
            return cls("", True, message, _encodable(refusal)[:MAX_REFUSAL_LENGTH])
        return cls(text, _is_whole(message.response_metadata), message)

    @property
    def is_filtered(self) -> bool:
        """The provider's filter stopped the reply, or blocked the prompt."""
        return _is_filtered(self.message.response_metadata)

    @property
    def shown(self) -> str:
        """The text for the user: without thinking and, if the call asked for that, the Confidence line."""
        text = strip_thinking(self.text)
        return split_confidence(text)[0].strip() if self.hide_confidence else text


def is_commentary(block: Any) -> bool:
    """Whether a content block is the remarks that OpenAI's Responses API sends before the reply."""
    return isinstance(block, dict) and (block.get("extras") or block).get("phase") == "commentary"


def _final_text(message: AIMessage) -> str:
    final = [block for block in message.content if not is_commentary(block)]
    if isinstance(message.content, str) or len(final) == len(message.content):
        return str(message.text)
    return str(AIMessage(final).text)


def _encodable(text: str) -> str:
    """JSON can carry half an emoji, which no later request or checkpoint could encode."""
    return text.encode(errors="replace").decode()


def _finish_reason(metadata: Mapping[str, Any]) -> str:
    """As the provider worded it, or empty."""
    return next((each for each in map(metadata.get, _FINISH_KEYS) if each and isinstance(each, str)), "")


def _is_whole(metadata: Mapping[str, Any]) -> bool:
    normalized = metadata.get("normalized_finish_reason") or ""
    # LangChain says "other" for any reason that it does not know, so then the provider's own word decides.
    reason = normalized if normalized.replace("other", "") else _finish_reason(metadata) or normalized
    return bool(_WHOLE.fullmatch(reason.lower()))


def _is_filtered(metadata: Mapping[str, Any]) -> bool:
    is_blocked = (metadata.get("prompt_feedback") or {}).get("block_reason")
    return bool(
        is_blocked
        or _FILTERED.search(f"{metadata.get('normalized_finish_reason')} {_finish_reason(metadata)}")
    )


def _refusal(message: AIMessage, text: str) -> str | None:
    metadata = message.response_metadata
    blocks = [block for block in message.content if isinstance(block, dict)]
    stated = [message.additional_kwargs.get("refusal"), *(block.get("refusal") for block in blocks)]
    if words := next((each for each in stated if each and isinstance(each, str)), None):
        return words
    if blocked := (metadata.get("prompt_feedback") or {}).get("block_reason"):
        return f"The provider blocked the prompt ({getattr(blocked, 'name', blocked)})."
    reason = _finish_reason(metadata)
    reasons = f"{metadata.get('normalized_finish_reason')} {reason}"
    # A filter that stops a reply midway has cut it off. One that lets nothing through has refused.
    if "refusal" not in reasons and (text.strip() or not _is_filtered(metadata)):
        return None
    details = metadata.get("stop_details") or {}
    if explanation := details.get("explanation") or details.get("category"):
        return str(explanation)
    if reason and "refusal" not in reason and not _WHOLE.fullmatch(reason.lower()):
        return f"The provider blocked the reply ({reason})."
    # A short text is the refusal itself, and a long one a reply that was stopped.
    return text.strip() if 0 < len(text.strip()) <= MAX_REFUSAL_LENGTH else "The model gave no reason."


def usage_of(
    candidate: Candidate | None,
    message: BaseMessage | None,
    prompt: Sequence[BaseMessage] = (),
    model: Any = None,
) -> Usage:
    """The provider's counts and their cost, with an estimate for each count that it left out.

    Args:
        candidate: The one that was called. None for any other model, which is priced by the reply's name.
        message: Its reply, or as much of it as arrived.
        prompt: The messages that were sent, which are read only if the provider gave no count.
        model: Which of the candidate's model and its fallbacks answered. By default the reply tells.
    """
    counts: Any = (message.usage_metadata if isinstance(message, AIMessage) else None) or {}
    read, written = counts.get("input_tokens", 0), counts.get("output_tokens", 0)
    if read:  # some servers count hidden reasoning in the total only
        written = max(written, counts["total_tokens"] - read)
    estimated = read <= 0
    if estimated:
        read = count_messages(prompt)
    if written <= 0 and message and message.text.strip():
        written, estimated = count_messages([AIMessage(message.text)]), True
    written = max(written, 0)

    inputs, outputs = counts.get("input_token_details", {}), counts.get("output_token_details", {})
    cached = min(_detail(inputs, "cache_read"), read)
    # Anthropic reports cache writes by their lifetime, and then leaves `cache_creation` at 0.
    for_an_hour = _detail(inputs, "ephemeral_1h_input_tokens")
    stored = _detail(inputs, "cache_creation") or _detail(inputs, "ephemeral_5m_input_tokens") + for_an_hour
    stored = min(stored, read - cached)
    metadata = message.response_metadata if message else {}
    tokens = Tokens(read, written, cached, stored, min(for_an_hour, stored))
    if candidate:
        cost = cost_of(candidate, _answering(candidate, model, metadata), tokens, metadata)
    else:
        cost = cost_by_name(tokens, metadata)
    return Usage(
        calls=1,
        input_tokens=read,
        output_tokens=written,
        reasoning_tokens=min(_detail(outputs, "reasoning"), written),
        cached_tokens=cached,
        cost=cost,
        seconds=0.0,
        estimated=estimated,
    )


def _detail(details: Mapping[str, Any], name: str) -> int:
    """OpenAI's service tiers put their own name before a detail's, as in `flex_cache_read`."""
    return max([0, *(count or 0 for key, count in details.items() if key.endswith(name))])


def _answering(candidate: Candidate, model: Any, metadata: Mapping[str, Any]) -> Provider:
    """A reply names its model, often with a date added, so the longest name that fits is the one."""
    providers = providers_of(candidate.model)
    if model is not None:  # it has lost the arguments that were bound to it, such as a service tier
        called = providers_of(model)[0]
        own = next((each.bound for each in providers if each.name == called.name), {})
        return called.given({**own, **called.bound})
    fitting = [each for each in providers if str(metadata.get("model_name")).startswith(each.name)]
    return max(fitting, key=lambda each: len(each.name), default=providers[0])
