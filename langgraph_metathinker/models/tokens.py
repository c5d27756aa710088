"""Estimate token counts with no tokenizer to download."""

import json
import re
from collections.abc import Sequence
from math import ceil

from langchain_core.messages import BaseMessage

TOKENS_PER_MESSAGE = 4
TOKENS_PER_ATTACHMENT = 1_000

# With this margin, English prose reserves about a token for every three characters.
RESERVE_MARGIN = 1.4

# One token is a word (or eight letters of it), two punctuation marks, a run of spaces or any other
# character. Counting bytes instead would halve the length of a reply that is mostly digits and symbols.
_TOKEN = re.compile(r" ?[A-Za-z]{1,8}| ?[!-/:-@\[-`{-~]{1,2}|\s+|.")

_NOT_ATTACHMENTS = ("text", "tool_use", "tool_call", "function_call")


def count_tokens(text: str) -> int:
    """About how many tokens a text has."""
    return len(_TOKEN.findall(text))


def count_messages(messages: Sequence[BaseMessage], margin: float = 1) -> int:
    """About how many tokens a prompt has.

    Args:
        messages: The prompt.
        margin: Multiplies the count of each text, up to one token for each character.
    """
    total = TOKENS_PER_MESSAGE * len(messages)
    for message in messages:
        text = str(message.text)
        if tool_calls := getattr(message, "tool_calls", None):
            text += json.dumps(
                [(call["name"], call["args"]) for call in tool_calls], ensure_ascii=False, default=str
            )
        total += min(ceil(count_tokens(text) * margin), len(text))
        if isinstance(message.content, list):
            attachments = (
                isinstance(block, dict) and block.get("type") not in _NOT_ATTACHMENTS
                for block in message.content
            )
            total += TOKENS_PER_ATTACHMENT * sum(attachments)
    return total
