"""Match a prompt against a template of which only checksums are stored.

A pattern reads "212:9f3a1c2e:5d0e3a20 {name} 14:0be1f7aa:3f5e4a0a {text:9000}". A fixed part is its length in
bytes, its CRC-32, and the low half of each of its last bytes, by which it is searched for. A slot is the kind
of text that it takes, and the most bytes.
"""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

_ANCHOR_BYTES = 8
_LOW_HALVES = b"0123456789abcdef" * 16
_NAME_BYTES = 100
_MOST_RETRIES = 100
_PART = re.compile(r"(\d+):([0-9a-f]{8}):([0-9a-f]{1,8})|\{(name|phrase|line|text)(?::(\d+))?\}")
_LINE_BREAK = re.compile(r"\n|[^\W\d]: ")
_SENTENCE_BREAK = re.compile(r"\n|\w{3}[.!?]\s|。.")
_LONG_WORD = re.compile(r"(?<!\S)[^\W\d_]{4,}(?![\w@]|\.\w)")


def is_name(value: str) -> bool:
    """Whether this could be a name, a date or an id: it is short, and has no ordinary word in lower case."""
    if len(value) > _NAME_BYTES or _SENTENCE_BREAK.search(value):
        return False
    return not any(word.islower() for word in _LONG_WORD.findall(value))


# From the narrowest. A narrow slot keeps an instruction that was added to a prompt from passing as data.
_KINDS: dict[str, Callable[[str], bool]] = {
    "name": is_name,
    "phrase": lambda value: not _SENTENCE_BREAK.search(value),
    "line": lambda value: not _LINE_BREAK.search(value),
    "text": lambda value: True,
}


class Slot(NamedTuple):
    kind: str = "name"
    limit: int = _NAME_BYTES

    @classmethod
    def holding(cls, values: Sequence[str]) -> "Slot":
        """The narrowest slot for these values, with room for longer ones like them."""
        kind = next(kind for kind, fits in _KINDS.items() if all(map(fits, values)))
        longest = max(len(_encoded(value)) for value in values)
        return cls(kind, _NAME_BYTES if kind == "name" and longest < _NAME_BYTES else 4 * longest + 100)

    def beside(self, other: "Slot") -> "Slot":
        """One slot for the text of both."""
        return self if self == other == Slot() else Slot("text", self.limit + other.limit)

    def __str__(self) -> str:
        return "{name}" if self == Slot() else f"{{{self.kind}:{self.limit}}}"


class _Fixed(NamedTuple):
    size: int
    checksum: int
    anchor: bytes


class Text:
    """A prompt, with the work that its comparisons with several patterns share."""

    def __init__(self, text: str) -> None:
        self.data = _encoded(text)
        self._checksums: dict[tuple[int, int], int] = {}

    @cached_property
    def _halves(self) -> bytes:
        return self.data.translate(_LOW_HALVES)

    def has(self, fixed: _Fixed, start: int) -> bool:
        end = start + fixed.size
        if start < 0 or self.data[end - len(fixed.anchor) : end].translate(_LOW_HALVES) != fixed.anchor:
            return False
        if (start, end) not in self._checksums:
            self._checksums[start, end] = zlib.crc32(memoryview(self.data)[start:end])
        return self._checksums[start, end] == fixed.checksum

    def places(self, fixed: _Fixed, first: int, last: int) -> Iterator[int]:
        """Where the fixed part starts, from `first` to `last`."""
        offset = fixed.size - len(fixed.anchor)
        while (found := self._halves.find(fixed.anchor, first + offset, last + fixed.size)) >= 0:
            if self.has(fixed, found - offset):
                yield found - offset
            first = found - offset + 1


class Pattern:
    def __init__(self, written: str) -> None:
        # Each fixed part with the slot before it. An empty part closes a pattern that ends in a slot.
        self._steps: list[tuple[Slot | None, _Fixed]] = []
        slot = None
        for part in written.split():
            if not (match := _PART.fullmatch(part)):
                raise ValueError(f"{part!r:.40} is not a part of a prompt's pattern.")
            size, checksum, anchor, kind, limit = match.groups()
            if not kind:
                self._steps.append((slot, _Fixed(int(size), int(checksum, 16), anchor.encode())))
            slot = Slot(kind, int(limit or _NAME_BYTES)) if kind else None
        if slot or not self._steps:
            self._steps.append((slot, _Fixed(0, 0, b"")))
        self.fixed_bytes = sum(fixed.size for _, fixed in self._steps)

    def slots(self, text: Text) -> list[str] | None:
        """What the text has in each slot, or None if it does not fit."""
        last = self._steps[-1][1]
        if len(text.data) < self.fixed_bytes or not text.has(last, len(text.data) - last.size):
            return None
        # A slot may hold the text that follows it, so later places are tried too.
        ways = [self._ways(text, 0, 0)]
        values: list[str | None] = []
        for _ in range(len(self._steps) + _MOST_RETRIES):
            del values[len(ways) - 1 :]
            if way := next(ways[-1], None):
                values.append(way[0])
                if len(ways) == len(self._steps):
                    return [value for value in values if value is not None]
                ways.append(self._ways(text, len(ways), way[1]))
            elif len(ways) == 1:
                break
            else:
                ways.pop()
        return None

    def _ways(self, text: Text, step: int, at: int) -> Iterator[tuple[str | None, int]]:
        """Each way to take a step: what its slot then holds, and where the next step starts."""
        slot, fixed = self._steps[step]
        latest = at + (slot.limit if slot else 0)
        starts: Iterable[int]
        if slot and step < len(self._steps) - 1:
            starts = islice(text.places(fixed, at, latest), _MOST_RETRIES)
        else:
            start = len(text.data) - fixed.size if step == len(self._steps) - 1 else at
            starts = [start] if at <= start <= latest and text.has(fixed, start) else []
        for start in starts:
            value = text.data[at:start].decode(errors="surrogatepass")
            if slot is None or _KINDS[slot.kind](value):
                yield slot and value, start + fixed.size


read_pattern = lru_cache(maxsize=4096)(Pattern)


def write_pattern(parts: Sequence[str | Slot]) -> str:
    return " ".join(str(part) if isinstance(part, Slot) else _write_fixed(part) for part in parts if part)


def _write_fixed(text: str) -> str:
    data = _encoded(text)
    return f"{len(data)}:{zlib.crc32(data):08x}:{data[-_ANCHOR_BYTES:].translate(_LOW_HALVES).decode()}"


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")  # a log may hold half of a surrogate pair
