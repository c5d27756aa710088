"""Check a client's content. Media must be inline, so that no message makes us fetch a URL or open a file."""

import re
from base64 import b64decode
from typing import Any

_IMAGE_URL = re.compile(r"data:image/(?:png|jpe?g|gif|webp);base64,(.*)", re.DOTALL)
_FILE_URL = re.compile(r"data:(?!image/)[\w.+-]+/[\w.+-]+;base64,")
_IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF")
_CACHE_MARKERS = ("cache_control", "prompt_cache_breakpoint")
_INLINE_ONLY = (
    "A content block must be text, or in base64 an image (PNG, JPEG, GIF or WebP), audio or a document. "
    "This server opens no URL or file."
)


def read_block(block: Any) -> dict[str, Any]:
    """The block, rebuilt from its known keys alone, since a library may read an address from any other."""
    content: Any
    match block:
        case str(text):
            return {"type": "text", "text": text}
        case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            kind, content = "text", text
        case {"type": "image_url", "image_url": {"url": str(url)} as image}:
            kind, content = "image_url", {"url": _inline_image(url), **_texts(image, "detail")}
        case {"type": "image_url", "image_url": str(url)}:
            kind, content = "image_url", {"url": _inline_image(url)}
        case {"type": "image", "mime_type": str(mime_type), "base64": str(data)}:
            kind, content = "image_url", {"url": _inline_image(f"data:{mime_type};base64,{data}")}
        case {"type": "file", "file": {"file_data": str(url)} as file} if _FILE_URL.match(url):
            kind, content = "file", _texts(file, "file_data", "filename")
        case {"type": "input_audio", "input_audio": {"data": str(data), "format": "wav" | "mp3"} as audio}:
            b64decode(data, validate=True)
            kind, content = "input_audio", _texts(audio, "data", "format")
        case _:
            raise ValueError(_INLINE_ONLY)
    return {"type": kind, kind: content, **{key: block[key] for key in _CACHE_MARKERS if key in block}}


def _inline_image(url: str) -> str:
    inline = _IMAGE_URL.fullmatch(url)
    # Ollama's client opens a string that names a file, and a path can be valid base64.
    if not inline or not b64decode(inline[1], validate=True).startswith(_IMAGE_SIGNATURES):
        raise ValueError(_INLINE_ONLY)
    return url


def _texts(fields: dict[str, Any], *keys: str) -> dict[str, str]:
    return {key: fields[key] for key in keys if isinstance(fields.get(key), str)}
