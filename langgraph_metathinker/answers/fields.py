"""Read named fields from a reply: a JSON object if it has one, else `Name: value` lines."""

import json
import re
from collections.abc import Sequence
from typing import Any

from langgraph_metathinker.answers.blocks import strip_thinking

MAX_REPLY = 20_000
MAX_VALUE = 300
MAX_OPENINGS = 20


def read_json_object(reply: str) -> dict[str, Any] | None:
    """The first JSON object in a reply, fenced or not."""
    text = strip_thinking(reply)
    start = -1
    for _ in range(MAX_OPENINGS):
        if (start := text.find("{", start + 1)) < 0:
            break
        try:
            found: dict[str, Any] = json.JSONDecoder(strict=False).raw_decode(text, start)[0]
            json.dumps(found, ensure_ascii=False).encode()  # "\ud800" is JSON, but could not be sent on
        except (ValueError, RecursionError):
            continue
        return found
    return None


def read_fields(reply: str, names: Sequence[str]) -> dict[str, str]:
    """The first value of each name that the reply gives, whatever its case and emphasis."""
    text = strip_thinking(reply)[:MAX_REPLY]
    stored = {key.lower(): value for key, value in (read_json_object(text) or {}).items()}
    fields = {name: stored[name][:MAX_VALUE] for name in names if isinstance(stored.get(name), str)}
    label = rf"""\b({"|".join(names)})[*_"']{{0,3}} ?[:=：]"""
    parts = re.split(label, text, flags=re.IGNORECASE)
    for name, rest in zip(parts[1::2], parts[2::2], strict=True):
        if value := rest.lstrip("*_ \t\r\n").partition("\n")[0][:MAX_VALUE].strip("*_`\"',;| \t\r"):
            fields.setdefault(name.lower(), value)
    return fields
