"""Build a call's messages, so that any server accepts them and its prompt cache can be used."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, TypeAlias

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from langgraph_metathinker.problem import Problem

Content: TypeAlias = str | list[str | dict[str, Any]]

# Providers cache no prompt under about a thousand tokens.
CACHEABLE_CHARACTERS = 3_000

_NO_QUESTION = "[The conversation begins.]"
_NO_REPLY = "[No reply.]"


def build_prompt(
    problem: Problem,
    instructions: Sequence[str],
    examples: Sequence[tuple[str, str]],
    request: HumanMessage,
    *,
    share_history: bool = False,
) -> list[BaseMessage]:
    """The user's system prompt comes first, so that it is the same prefix for every style.

    Args:
        problem: Gives the conversation, and the system messages in it.
        instructions: Ours, such as a style's. Blank ones are left out.
        examples: Pairs of a question and a reply.
        request: The last message.
        share_history: Keeps a conversation that a provider could cache in that prefix too, by sending the
            instructions with the request.
    """
    conversation = _alternating(problem.conversation)
    system = [_system_content(each) for each in problem.history if isinstance(each, SystemMessage)]
    beside_request = share_history and _is_cacheable(conversation, request)
    shown: list[BaseMessage] = []
    if conversation or beside_request:  # as turns, the examples would pass for a part of the conversation
        instructions = [*instructions, *(f"\nExample:\n{question}\n{reply}" for question, reply in examples)]
    else:  # turns carry a format far better than an instruction does
        shown = [turn for question, reply in examples for turn in (HumanMessage(question), AIMessage(reply))]
    guidance = "\n".join(filter(None, instructions))
    if not beside_request:
        system.append(guidance)
    elif guidance and _has_cache_marker(request):
        request = HumanMessage(_joined([request.content, guidance]))
    elif guidance:
        request = HumanMessage(_joined([guidance, "The request:", request.content]))
    opening = [SystemMessage(content)] if (content := _joined(system)) else []
    return [*opening, *shown, *conversation, request]


def _alternating(turns: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Strict servers refuse turns unless they start with the user's and alternate. The request follows."""
    merged: list[BaseMessage] = [
        role(_joined([turn.content for turn in group])) for role, group in groupby(turns, type)
    ]
    if merged and isinstance(merged[0], AIMessage):
        merged.insert(0, HumanMessage(_NO_QUESTION))
    if merged and isinstance(merged[-1], HumanMessage):
        merged.append(AIMessage(_NO_REPLY))
    return merged


def _system_content(message: SystemMessage) -> Content:
    """Its text and cache markers. Any other block could make a provider fetch a URL."""
    if isinstance(message.content, str):
        return message.content
    return [
        {key: block[key] for key in ("type", "text", "cache_control", "cachePoint") if key in block}
        for block in _blocks(message.content)
        if block.get("type") == "text" or "cachePoint" in block
    ]


def _joined(parts: Sequence[Content]) -> Content:
    """Parts with a blank line between them. Blocks stay as they are, with any cache markers."""
    parts = [part for part in parts if part]
    if all(isinstance(part, str) for part in parts):
        return "\n\n".join(map(str, parts))
    spaced = (
        ("\n\n" if index else "") + part + ("\n\n" if _is_blocks(parts, index + 1) else "")
        if isinstance(part, str)
        else part
        for index, part in enumerate(parts)
    )
    return [block for part in spaced for block in _blocks(part)]


def _is_blocks(parts: Sequence[Content], index: int) -> bool:
    return index < len(parts) and not isinstance(parts[index], str)


def _blocks(content: Content) -> list[dict[str, Any]]:
    pieces = [content] if isinstance(content, str) else content
    return [{"type": "text", "text": piece} if isinstance(piece, str) else piece for piece in pieces]


def _is_cacheable(conversation: Sequence[BaseMessage], request: HumanMessage) -> bool:
    is_long = sum(len(turn.text) for turn in conversation) >= CACHEABLE_CHARACTERS
    return is_long or any(map(_has_cache_marker, [*conversation, request]))


def _has_cache_marker(message: BaseMessage) -> bool:
    return any("cache_control" in block or "cachePoint" in block for block in _blocks(message.content))
