"""Take a reply apart: its thinking, its code blocks, its Confidence line and its named fields."""

import json
import re
from collections.abc import Sequence
from typing import Any

THINKING_TAG = re.compile(r"<(/?)(?:think|thinking|thought|reasoning|scratchpad)>", re.IGNORECASE)

# An unclosed fence runs to the end, so that a search never starts over from each opening.
FENCED_BLOCK = re.compile(
    r"(?<![`~])(?P<fence>`{3,}+|~{3,}+)(?P<language>[^`\n]{0,40})\n"
    r"(?P<code>.*?)(?:(?P<closing>^[ \t]*+(?P=fence)[`~]*+|(?<!`)(?P=fence)\Z)|\Z)",
    re.DOTALL | re.MULTILINE,
)

_CODE = re.compile(
    r"""
      \b(?:SELECT|INSERT|UPDATE|DELETE|CREATE|ALTER|DROP)\s
    | ^(?:select|insert|update|delete|def|class|import|return|lambda|function|const|fn)\s
    | [a-z]{2}_[a-z]                  # snake_case
    | (?<![\\\w])(?!sqrt|sin|cos|tan|log|ln|exp|pi|Answer)[a-zA-Z]{2,30}\((?!s\))   # a call
    | \w(?<!Answer)\(["']             # a call on a string
    | == | != | && | \|\| | \s--?[a-z]{2} | ^[\[{]\s?["']
    """,
    re.VERBOSE,
)


def strip_thinking(reply: str) -> str:
    """The reply without its thinking blocks. One that is never closed runs to the end."""
    # A tag that is quoted as code is the subject of the reply, not a part of its structure.
    quoted = FENCED_BLOCK.finditer(reply)
    block = next(quoted, None)
    shown: list[str] = []
    start: int | None = 0  # where the text being shown began; None inside a thinking block
    for tag in THINKING_TAG.finditer(reply):
        while block and block.end() <= tag.start():
            block = next(quoted, None)
        in_code = (block and block.start() < tag.start()) or _is_quoted(tag)
        if start is not None and in_code:
            continue
        if tag[1]:
            # Some chat templates write the opening tag themselves, so the closing one comes alone.
            if start:
                shown.append(reply[start : tag.start()])
            start = tag.end()
        elif start is not None:
            shown.append(reply[start : tag.start()])
            start = None
    if start is not None:
        shown.append(reply[start:])
    return "".join(shown).strip()


def _is_quoted(tag: re.Match[str]) -> bool:
    before, after = tag.string[tag.start() - 1 : tag.start()], tag.string[tag.end() : tag.end() + 1]
    return before == "`" or (before == after and before in ("'", '"'))


def code_of(block: re.Match[str]) -> str:
    """The contents of a match of FENCED_BLOCK, with the first line's indentation kept."""
    return block["code"].rstrip().lstrip("\r\n")


def last_fenced_block(text: str) -> re.Match[str] | None:
    blocks = list(FENCED_BLOCK.finditer(text))
    return blocks[-1] if blocks else None


def looks_like_code(text: str) -> bool:
    return _CODE.search(text) is not None


_LINE = re.compile(r"[\s*]*\bconfidence\**:[ *]*(\d{1,3}(?:\.\d+)?) ?(%|/100)?[*.\s]*\Z", re.IGNORECASE)


def split_confidence(text: str) -> tuple[str, float | None]:
    """The text without its closing Confidence line, and the confidence from 0 to 1."""
    line = _LINE.search(text, max(0, len(text) - 200))
    if line is None:
        return text, None
    number = float(line[1])
    value = number if "." in line[1] and number <= 1 and not line[2] else number / 100
    return text[: line.start()], value if value <= 1 else None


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
