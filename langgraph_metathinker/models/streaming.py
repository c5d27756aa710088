"""Keep thinking and the Confidence line out of the tokens that a styled turn sends to the user."""

import re
from typing import Any

from langchain_core.messages import AIMessageChunk

from langgraph_metathinker.answers import strip_thinking
from langgraph_metathinker.models.replies import is_commentary

_TAG = re.compile(r"<[^\s<>]{1,24}>|\[/?[A-Za-z]{1,24}\]")
_CONTROL_TOKEN = re.compile(r"<\|\w+\|>")

# A tag is held back until the character after it, which shows whether it is quoted.
_UNFINISHED_TAG = re.compile(r"(?:<[^\s<>]{0,24}>?|\[/?[A-Za-z]{0,24}\]?)\Z")

# A short line or the last word may yet turn out to be the start of the Confidence line.
_MAY_START_CONFIDENCE = re.compile(r"(?:\n[\W_]*[^\n]{0,24}|[\W_]*[^\W_]*)\Z")
_CONFIDENCE = re.compile(
    r"(?:\n[\W_]*[^\n]{0,24}?|[\W_]*)confidence(?=.{0,200}\Z)", re.IGNORECASE | re.DOTALL
)

# Marks the end of the text so far. If it survives `strip_thinking`, that end is outside any thinking.
_END = "\0"


class VisibleText:
    """Takes a reply piece by piece, and gives out text once it is sure to be shown."""

    def __init__(self, hide_confidence: bool, whole: bool) -> None:
        self.sent = ""
        self._hide_confidence, self._holds_the_rest = hide_confidence, whole
        self._read = self._unread = self._visible = ""
        self._is_thinking = False
        self._commentary: set[Any] = set()

    def of_chunk(self, chunk: AIMessageChunk) -> AIMessageChunk:
        """The chunk with only the text that it makes safe to send, and its blocks that are not text."""
        blocks = [chunk.content] if isinstance(chunk.content, str) else chunk.content
        text = self.add("".join(map(self._text_of, blocks)))
        others = [block for block in blocks if isinstance(block, dict) and block.get("type") != "text"]
        content = [*others, *([{"type": "text", "text": text}] if text else [])] if others else text
        return chunk.model_copy(update={"content": content})

    def add(self, piece: str) -> str:
        """The text that this piece makes safe to send."""
        self._unread += piece
        unfinished = _UNFINISHED_TAG.search(self._unread)
        end = unfinished.start() if unfinished else len(self._unread)
        new, self._unread = self._unread[:end], self._unread[end:]
        self._read += new
        # Control tokens frame channels, and which of those is the reply is clear only at the end.
        self._holds_the_rest |= bool(_CONTROL_TOKEN.search(new))
        if self._holds_the_rest:
            return ""
        if _TAG.search(new):  # only a tag makes it worth reading the whole text again
            visible = strip_thinking(self._read + _END)
            self._visible, self._is_thinking = visible.removesuffix(_END), not visible.endswith(_END)
            self._holds_the_rest = not self._visible.startswith(self.sent)
        elif not self._is_thinking:
            self._visible = (self._visible + new).lstrip()
        return "" if self._holds_the_rest else self._send(self._sure_part(self._visible[len(self.sent) :]))

    def _sure_part(self, unsent: str) -> str:
        if self._hide_confidence:
            text = unsent if self.sent else f"\n{unsent}"
            # Each search starts near the end, which keeps a long run of symbols from making it slow.
            start = max(len(text) - 300, 0)
            found = _CONFIDENCE.search(text, start) or _MAY_START_CONFIDENCE.search(text, start)
            unsent = unsent[: max(len(unsent) - len(text) + found.start(), 0)] if found else unsent
        return unsent.rstrip()

    def _send(self, text: str) -> str:
        self.sent += text
        return text

    def _text_of(self, block: Any) -> str:
        if isinstance(block, str):
            return block.encode(errors="replace").decode()
        if is_commentary(block):  # only the first chunk of a block says so
            self._commentary.add(block.get("index"))
        is_reply = block.get("type") == "text" and block.get("index") not in self._commentary
        return self._text_of(block.get("text", "")) if is_reply else ""
