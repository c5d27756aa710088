"""Read a client's messages. Images must be inline, so that no message makes us fetch a URL or open a file."""

import re
from base64 import b64decode
from typing import Annotated, Any, Literal, NotRequired

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages, messages_from_dict
from pydantic import PlainValidator, model_validator
from typing_extensions import TypedDict

from langgraph_metathinker.vocabulary import Record

_TYPES = ("human", "ai", "system", "tool")
_DATA_URL = re.compile(r"data:(image/(?:png|jpeg|gif|webp));base64,(.*)", re.DOTALL)
_IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF")
_INLINE_ONLY = "A content block must be text, or a PNG, JPEG, GIF or WebP image in base64: no URL or file."


class Form(Record):
    """Reads null as "not given". A schema leaves null out, since the playground cannot draw it."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        return (
            {key: value for key, value in data.items() if value is not None}
            if isinstance(data, dict)
            else data
        )


class Message(TypedDict):
    """Give `role`, or LangChain's `type`. Content may also be blocks of text and base64 images."""

    role: NotRequired[Literal["user", "assistant", "system", "tool"]]
    type: NotRequired[Literal["human", "ai", "system", "tool"]]  # what the playground's form sends
    content: str


def read_message(given: Any) -> BaseMessage:
    try:
        # `convert_to_messages` would not give a dumped message back as it was.
        if isinstance(given, dict) and given.get("type") in _TYPES:
            (message,) = messages_from_dict([{"type": given["type"], "data": given}])
        else:
            (message,) = convert_to_messages([given])
    except Exception:  # the type depends on which part is malformed
        raise ValueError('This is not a message. Send {"role": "user", "content": "..."}.') from None
    if message.type not in _TYPES:
        raise ValueError("A message's role must be user, assistant, system or tool.")
    # Of the other roles, only the text reaches a model.
    if isinstance(message, HumanMessage) and isinstance(message.content, list):
        message.content = [read_block(block) for block in message.content]
    return message


ClientMessage = Annotated[Any, PlainValidator(read_message, json_schema_input_type=Message)]


def read_block(block: str | dict[str, Any]) -> dict[str, Any]:
    """The block, rebuilt from its known keys alone."""
    match block:
        case str(text) | {"type": "text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "image_url", "image_url": str(url) | {"url": str(url)}}:
            return _read_image(url)
        case {"type": "image", "mime_type": str(mime_type), "base64": str(data)}:
            return _read_image(f"data:{mime_type};base64,{data}")
    raise ValueError(_INLINE_ONLY)


def _read_image(url: str) -> dict[str, Any]:
    inline = _DATA_URL.fullmatch(url)
    # Ollama's client opens a string that names a file, and a path can be valid base64.
    if not inline or not b64decode(inline[2], validate=True).startswith(_IMAGE_SIGNATURES):
        raise ValueError(_INLINE_ONLY)
    return {"type": "image", "mime_type": inline[1], "base64": inline[2]}
