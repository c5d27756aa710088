"""Make a conversation acceptable to a model that did not write all of it.

Thinking blocks, signatures and item ids mean something only to the model that wrote them, and others refuse
them. So each reply is marked with its author, and any other model gets only its text and tool calls.
"""

from collections import Counter
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolMessage

from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.models.loading import ChatModel
from langgraph_metathinker.models.providers import Changes, Provider, for_tools, providers_of, reconfigured
from langgraph_metathinker.models.providers.anthropic import Anthropic, Bedrock
from langgraph_metathinker.models.providers.openai import OpenAI

CANDIDATE_KEY, MODEL_KEY = "metathinker_candidate", "metathinker_model"
MAX_CALL_ID_LENGTH = 40  # OpenAI's limit

_THINKING_BLOCKS = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")


def author_marks(rung: Candidate) -> dict[str, str]:
    """What to add to the `response_metadata` of a reply from this rung."""
    return {CANDIDATE_KEY: rung.name, MODEL_KEY: _identity(providers_of(for_tools(rung.model))[0])}


def hand_over(rung: Candidate, messages: Sequence[AnyMessage]) -> tuple[ChatModel, list[AnyMessage]]:
    """The rung's model and the messages, both changed as far as its provider needs.

    How a message is changed never depends on later turns, so the provider's prompt cache keeps working.
    """
    model = for_tools(rung.model)
    provider = providers_of(model)[0]
    own = [isinstance(each, AIMessage) and _is_written_by(each, provider) for each in messages]
    start = turn_start(messages)
    if _breaks_thinking(rung, messages[start:], own[start:]) and without_thinking(provider):
        model = reconfigured(model, without_thinking)
        own[start:] = [False] * len(own[start:])  # with thinking off, a turn may hold no thinking blocks
    history = _made_portable(messages, own)
    if isinstance(provider, Anthropic) and not provider.profile.get("mid_conversation_system_messages"):
        history.sort(key=lambda message: not isinstance(message, SystemMessage))
    return model, history


def turn_start(messages: Sequence[AnyMessage]) -> int:
    """The index after the user's last message, where the current tool loop begins."""
    return max((i + 1 for i, each in enumerate(messages) if isinstance(each, HumanMessage)), default=0)


def without_thinking(provider: Provider) -> Changes:
    """The changes that stop Claude's thinking. None for other models, or one that always thinks."""
    is_claude = isinstance(provider, Anthropic) or (
        isinstance(provider, Bedrock) and "claude" in provider.name
    )
    level = provider.level or provider.default_level or "none"
    if not is_claude or level == "none" or "none" not in (provider.levels or ["none"]):
        return {}
    # The effort still says how much work goes into a reply, but the highest ones need thinking.
    keeps_effort = isinstance(provider, Anthropic) and level not in ("xhigh", "max")
    return {"thinking": {"type": "disabled"}} if keeps_effort else provider.set_level("none")


def _identity(provider: Provider) -> str:
    """Two thinking levels of one model read each other's replies. OpenAI's two APIs do not."""
    api = "/responses" if isinstance(provider, OpenAI) and provider._uses_responses else ""
    return f"{type(provider.model).__name__}{api}:{provider.name}"


def _is_written_by(message: AIMessage, provider: Provider) -> bool:
    metadata = message.response_metadata
    if MODEL_KEY in metadata:
        return bool(metadata[MODEL_KEY] == _identity(provider))
    # An unmarked reply names its model, but not which of OpenAI's APIs it came through.
    return not isinstance(provider, OpenAI) and metadata.get("model_name") == provider.name


def _breaks_thinking(rung: Candidate, loop: Sequence[AnyMessage], own: Sequence[bool]) -> bool:
    """Claude can think in a tool loop only if the loop began with its thinking, and is all its own."""
    replies = [(each, is_own) for each, is_own in zip(loop, own, strict=True) if isinstance(each, AIMessage)]
    if not all(is_own for _, is_own in replies):
        return True
    if not replies or replies[0][0].response_metadata.get(CANDIDATE_KEY) == rung.name:
        return False
    blocks = replies[0][0].content
    return not any(isinstance(block, dict) and block.get("type") in _THINKING_BLOCKS for block in blocks)


def _made_portable(messages: Sequence[AnyMessage], own: Sequence[bool]) -> list[AnyMessage]:
    history: list[AnyMessage] = []
    uses, new_ids = Counter[str](), dict[str, str]()
    for message, is_own in zip(messages, own, strict=True):
        if isinstance(message, AIMessage):
            calls = _calls_of(message)
            new_ids = {} if is_own else {call["id"]: _call_id(call["id"], uses[call["id"]]) for call in calls}
            uses.update(call["id"] for call in calls)
            if is_own:
                history.append(message)
            elif calls or message.text.strip():
                calls = [call | {"id": new_ids[call["id"]]} for call in calls]
                history.append(AIMessage(str(message.text), tool_calls=calls, name=message.name))
        elif isinstance(message, ToolMessage) and message.tool_call_id in new_ids:
            history.append(message.model_copy(update={"tool_call_id": new_ids[message.tool_call_id]}))
        else:
            history.append(message)
    return history


def _calls_of(message: AIMessage) -> list[dict[str, Any]]:
    """A call with broken arguments is kept with none, since a tool message may answer it."""
    broken = [{**call, "args": {}} for call in message.invalid_tool_calls if call["id"]]
    return [
        {"id": call["id"] or "", "name": call["name"] or "unknown", "args": call["args"]}
        for call in [*message.tool_calls, *broken]
    ]


def _call_id(given: str, earlier_uses: int) -> str:
    """Some servers start every reply's ids from the same one, and Anthropic refuses an id used twice."""
    if 0 < len(given) <= MAX_CALL_ID_LENGTH and not earlier_uses:
        return given
    return f"call_{sha256(f'{given}/{earlier_uses}'.encode()).hexdigest()[:24]}"
