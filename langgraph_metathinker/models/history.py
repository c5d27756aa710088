"""Make a conversation acceptable to a model that did not write all of it.

Thinking blocks, signatures and item ids mean something only to the model that wrote them, and others refuse
them. So each reply is marked with its author, and any other model gets only its text and tool calls. A reply
of unknown origin is the app's own history, and is left as it is.
"""

from collections import Counter
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.models.loading import ChatModel
from langgraph_metathinker.models.providers import Provider, for_tools, providers_of, reconfigured
from langgraph_metathinker.models.providers.anthropic import Anthropic, without_thinking
from langgraph_metathinker.models.providers.openai import OpenAI
from langgraph_metathinker.problem import marked_like
from langgraph_metathinker.request import Request

CANDIDATE_KEY, MODEL_KEY = "metathinker_candidate", "metathinker_model"
MAX_CALL_ID_LENGTH = 40  # OpenAI's limit

_THINKING_BLOCKS = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")


def author_marks(rung: Candidate, request: Request) -> dict[str, str]:
    """What to add to the `response_metadata` of this rung's reply to a request."""
    return {CANDIDATE_KEY: rung.name, MODEL_KEY: _identity(_provider(rung, request))}


def hand_over(rung: Candidate, request: Request, took_over: bool) -> tuple[ChatModel, Sequence[BaseMessage]]:
    """The rung's model and the request's messages, both changed as far as its provider needs.

    How a message is changed never depends on later turns, so the provider's prompt cache keeps working.

    Args:
        rung: The candidate to call.
        request: The app's request.
        took_over: The app did not write its history for this candidate.
    """
    model, messages, start = rung.model, request.messages, request.loop_start
    if not any(isinstance(each, AIMessage) for each in messages):
        return model, messages
    provider = _provider(rung, request)
    identity = _identity(provider)
    foreign = [isinstance(each, AIMessage) and _is_foreign(each, provider, identity) for each in messages]
    if without_thinking(provider) and _breaks_thinking(rung, messages[start:], foreign[start:]):
        model = reconfigured(model, without_thinking)
        foreign[start:] = [True] * len(foreign[start:])  # with thinking off, a turn may hold no thinking
    return model, _made_portable(messages, foreign, provider) if took_over or any(foreign) else messages


def _provider(rung: Candidate, request: Request) -> Provider:
    return providers_of(for_tools(rung.model) if request.tools else rung.model)[0]


def _identity(provider: Provider) -> str:
    """Two thinking levels of one model read each other's replies. OpenAI's two APIs do not."""
    api = "/responses" if isinstance(provider, OpenAI) and provider.uses_responses else ""
    return f"{type(provider.model).__name__}{api}:{provider.name}"


def _is_foreign(message: AIMessage, provider: Provider, identity: str) -> bool:
    metadata = message.response_metadata
    if MODEL_KEY in metadata:
        return bool(metadata[MODEL_KEY] != identity)
    return not str(metadata.get("model_name") or provider.name).startswith(provider.name)


def _breaks_thinking(rung: Candidate, loop: Sequence[BaseMessage], foreign: Sequence[bool]) -> bool:
    """Claude can think in a tool loop only if the loop began with its thinking, and is all its own."""
    first = next((each for each in loop if isinstance(each, AIMessage)), None)
    if first is None or any(foreign):
        return first is not None
    metadata = first.response_metadata
    if metadata.get(CANDIDATE_KEY, rung.name if "model_name" in metadata else None) == rung.name:
        return False
    return not any(
        isinstance(block, dict) and block.get("type") in _THINKING_BLOCKS for block in first.content
    )


def _made_portable(
    messages: Sequence[BaseMessage], foreign: Sequence[bool], provider: Provider
) -> list[BaseMessage]:
    history: list[BaseMessage] = []
    uses, new_ids = Counter[str](), dict[str, str]()
    for message, is_foreign in zip(messages, foreign, strict=True):
        if isinstance(message, AIMessage):
            calls = _calls_of(message)
            new_ids = {call["id"]: _call_id(call["id"], uses[call["id"]]) for call in calls}
            uses.update(call["id"] for call in calls if isinstance(provider, Anthropic))
            is_known = MODEL_KEY in message.response_metadata or message.additional_kwargs
            if not is_foreign and (is_known or all(old == new for old, new in new_ids.items())):
                new_ids = {}
                history.append(message)
            elif calls or message.text.strip():
                calls = [call | {"id": new_ids[call["id"]]} for call in calls]
                history.append(
                    AIMessage(marked_like(message, str(message.text)), tool_calls=calls, name=message.name)
                )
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
