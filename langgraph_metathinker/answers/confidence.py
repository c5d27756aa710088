"""Read the `Confidence:` line that may close a reply."""

import re

_LINE = re.compile(r"[\s*]*\bconfidence\**:[ *]*(\d{1,3}(?:\.\d+)?) ?(%|/100)?[*.\s]*\Z", re.IGNORECASE)


def split_confidence(text: str) -> tuple[str, float | None]:
    """The text without its closing Confidence line, and the confidence from 0 to 1."""
    line = _LINE.search(text, max(0, len(text) - 200))
    if line is None:
        return text, None
    number = float(line[1])
    value = number if "." in line[1] and number <= 1 and not line[2] else number / 100
    return text[: line.start()], value if value <= 1 else None
