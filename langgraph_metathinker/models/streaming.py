"""Keep thinking and the Confidence line out of the tokens that reach the user.

Only the handlers behind `stream_mode="messages"` and `astream_events` are filtered. Tracers see everything.
"""

import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.tracers._streaming import _StreamingCallbackHandler, _V2StreamingCallbackHandler

from langgraph_metathinker.answers import strip_thinking
from langgraph_metathinker.models.replies import Reply, is_commentary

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

    @property
    def received(self) -> str:
        return self._read + self._unread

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

    def finish(self, shown: str) -> str:
        """The rest of the final text. Nothing if what was sent turned out to be thinking or was refused."""
        return self._send(shown[len(self.sent) :]) if shown.startswith(self.sent) else ""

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


# The name of a handler's method, its first argument, and the keyword arguments that change.
_Event = tuple[str, Any, dict[str, Any]]


class StreamFilter:
    """Rewrites the events of one request for one streaming handler.

    Args:
        read: Turns the finished message into a Reply.
        text: Decides which text may go out before then.
    """

    def __init__(self, read: Callable[[AIMessage], Reply], text: VisibleText) -> None:
        self._read, self.text = read, text
        self._commentary: set[Any] = set()
        self._got_chunks = False
        self._text_block: int | None = None

    def on_llm_new_token(self, token: Any, chunk: Any = None, **kwargs: Any) -> Iterator[_Event]:
        message = chunk.message if isinstance(chunk, ChatGenerationChunk) else AIMessageChunk(content=token)
        self._got_chunks = True
        blocks = [message.content] if isinstance(message.content, str) else message.content
        text = self.text.add("".join(self._text_of(block) for block in blocks))
        others = [block for block in blocks if isinstance(block, dict) and block.get("type") != "text"]
        if text or others or message.additional_kwargs or getattr(message, "tool_call_chunks", None):
            content = [*others, *([{"type": "text", "text": text}] if text else [])] if others else text
            # The counts and the finish reason go out once, with the last chunk.
            update = {"content": content, "chunk_position": None, "usage_metadata": None}
            yield _token(message.model_copy(update=update | {"response_metadata": _origin(message)}))

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> Iterator[_Event]:
        generation = next(iter(response.generations[0]), None) if response.generations else None
        if isinstance(generation, ChatGeneration) and isinstance(message := generation.message, AIMessage):
            shown = self._read(message).shown
            rest = self.text.finish(shown)
            if self._got_chunks:
                totals: dict[str, Any] = {
                    "usage_metadata": message.usage_metadata,
                    "response_metadata": message.response_metadata,
                }
                yield _token(AIMessageChunk(content=rest, id=message.id, chunk_position="last", **totals))
            if not message.tool_calls:  # a model that does not stream has its whole message sent here
                generation = ChatGeneration(message=message.model_copy(update={"content": shown}))
                response = response.model_copy(update={"generations": [[generation]]})
        yield "on_llm_end", response, {}

    def on_stream_event(self, event: Any, **kwargs: Any) -> Iterator[_Event]:
        """Version 3 of the stream protocol, in which the reply's text blocks become one."""
        part = event.get("content") or event.get("delta") or {}
        if event["event"] == "message-finish":
            yield from self._finish_text_block(event.get("metadata", {}))
        if part.get("type") not in ("text", "text-delta"):
            yield "on_stream_event", event, {}
        elif event["event"] != "content-block-finish":
            if self._text_block is None:
                self._text_block = event["index"]
                yield self._block_event("start", content={"type": "text", "text": ""})
            if text := self.text.add(self._text_of({**part, "type": "text", "index": event["index"]})):
                yield self._block_event("delta", delta={"type": "text-delta", "text": text})

    def _finish_text_block(self, metadata: dict[str, Any]) -> Iterator[_Event]:
        if self._text_block is not None:
            message = AIMessage(self.text.received, response_metadata=metadata)
            if rest := self.text.finish(self._read(message).shown):
                yield self._block_event("delta", delta={"type": "text-delta", "text": rest})
            yield self._block_event("finish", content={"type": "text", "text": self.text.sent})

    def _block_event(self, stage: str, **fields: Any) -> _Event:
        return "on_stream_event", {"event": f"content-block-{stage}", "index": self._text_block, **fields}, {}

    def _text_of(self, block: Any) -> str:
        if isinstance(block, str):
            return block.encode(errors="replace").decode()
        if is_commentary(block):  # only the first chunk of a block says so
            self._commentary.add(block.get("index"))
        is_reply = block.get("type") == "text" and block.get("index") not in self._commentary
        return self._text_of(block.get("text", "")) if is_reply else ""


def is_user_stream(handler: BaseCallbackHandler) -> bool:
    """Whether a handler passes tokens on to the user, as opposed to tracing them."""
    return isinstance(handler, _StreamingCallbackHandler)


def filtered(handler: BaseCallbackHandler, stream_filter: StreamFilter) -> BaseCallbackHandler:
    """A stand-in for the handler. It is a shallow copy, since LangChain picks a way to stream by class."""

    def forward(name: str) -> Callable[..., Any]:
        def deliver(*args: Any, **kwargs: Any) -> list[Any]:
            first = args[0] if args else kwargs.pop("token")  # LangChain passes only a token by name
            events = getattr(stream_filter, name)(first, **kwargs)
            return [getattr(handler, method)(value, **kwargs | changes) for method, value, changes in events]

        async def adeliver(*args: Any, **kwargs: Any) -> None:
            for result in deliver(*args, **kwargs):
                await result

        return adeliver if inspect.iscoroutinefunction(getattr(handler, name)) else deliver

    stand_in = object.__new__(type(handler))  # `copy.copy` gives some handlers back as they are
    vars(stand_in).update(vars(handler))
    # A provider may report each token both ways, and a handler reads only one.
    on_token = "on_stream_event" if isinstance(handler, _V2StreamingCallbackHandler) else "on_llm_new_token"
    for name in (on_token, "on_llm_end"):
        setattr(stand_in, name, forward(name))
    return stand_in


def _origin(message: Any) -> dict[str, Any]:
    """The metadata that LangChain needs to read a provider's content blocks."""
    return {
        key: value
        for key, value in message.response_metadata.items()
        if key in ("model_provider", "output_version")
    }


def _token(chunk: Any) -> _Event:
    return "on_llm_new_token", chunk.text, {"chunk": ChatGenerationChunk(message=chunk)}
