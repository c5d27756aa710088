"""Align prompts on the text that all of them have, which leaves gaps for what varies."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from os.path import commonprefix

from langgraph_metathinker.features.patterns import Slot, is_name, write_pattern

MIN_VALUES = 5
"""Fewer different texts than this in a gap do not show that it is a slot."""

_RETRIEVED_BYTES = 100_000
_UNSPACED = "\u0e00-\u0e7f\u3040-\u9fff"  # in Thai, Japanese and Chinese each character counts as a word
_LETTER = rf"[^\W{_UNSPACED}]"
WORD = re.compile(rf"[{_UNSPACED}]|{_LETTER}+(?:(?:[-/.@+'’]|:(?=\d)){_LETTER}+)*")
_FULL_STOP = re.compile(r"[.?!。](?=\n|\Z)")
_PARTICLES = {
    *("de", "la", "le", "da", "di", "del", "dos", "van", "von", "der", "al", "bin"),
    *("at", "am", "pm"),
}
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:[a-z]{0,3}(?:ary|ber)|ch|il|e|y|ust|t)?"
_DATE = re.compile(
    r"\b(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?:T[\d:.+-]*\dZ?)?|\d\d?:\d\d(?::[\d.]*\d)?(?: ?[AP]M)?|20\d\d"
    rf"|(?:\d\d?(?:st|nd|rd|th)? )?{_MONTH}(?: \d\d?(?:st|nd|rd|th)?)?"
    r"|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day)\b"
)

_INTRODUCTION = re.compile(r"\w\w[^\n?]*[:：\n>]|^(?:\w+ ){2,}\w+\. ")  # a label, a line or a sentence
_SENTENCE = re.compile(r"(?:\A|\n|[.!?] )[^\0\n.!?]{0,200}?\w\W?\w[^\0\n.!?]{0,200}[.!?:。：\n]")


@dataclass
class Template:
    """Texts, aligned. There is one more fixed part than there are gaps, and the outer ones may be empty."""

    texts: list[str]
    fixed: list[str]
    gaps: list[list[str]]
    """For each gap, what each text has in it."""

    @cached_property
    def words(self) -> list[str]:
        """The first fixed words, without names and numbers."""
        return plain_words(" ".join(self.fixed), 12)

    @cached_property
    def pattern(self) -> str:
        """A date is a slot even if it never changed, as a log may cover one day."""
        parts: list[str | list[str]] = []
        for fixed, values in zip(self.fixed, [*self.gaps, None], strict=True):
            for index, piece in enumerate(_DATE.split(fixed)):
                parts += [["1"], piece] if index else [piece]
            parts += [values] if values else []
        joined: list[str | Slot] = []
        for part in parts:
            if isinstance(part, str):
                joined.append(part)
                continue
            slot = Slot.holding(part)
            if len(joined) > 1 and re.fullmatch(r"[ ,/-]*", str(joined[-1])):  # one slot in two halves
                _, before = joined.pop(), joined.pop()
                assert isinstance(before, Slot)
                slot = slot.beside(before)
            joined.append(slot)
        # Sentences between two fixed parts are retrieved text. The next may be longer, or have more lines.
        for index, gap in enumerate(joined):
            if not (isinstance(gap, Slot) and gap.kind in ("line", "text")):
                continue
            if WORD.search(str(joined[index - 1])) and WORD.search(str(joined[index + 1])):
                joined[index] = Slot("text", max(gap.limit, _RETRIEVED_BYTES))
        return write_pattern(joined)

    @cached_property
    def is_loose(self) -> bool:
        """With less than a sentence in common, texts that differ in more than names share no template."""
        if len(self.words) >= 8 or _SENTENCE.search("\0".join(self.fixed)):
            return False
        return not any(self.fixed) or not all(are_names(set(values)) for values in self.gaps)

    @property
    def frames_a_message(self) -> bool:
        """Whether an app wrote the fixed part of these user messages, or people merely ask alike."""
        if len(self.texts) < MIN_VALUES or not WORD.search("".join(self.fixed)):
            return False
        has_free_text = not all(is_name(value) for values in self.gaps for value in values)
        if len(self.words) >= 12 and (has_free_text or "?" not in "".join(self.fixed)):
            return True
        first, last = self.fixed[0][:500], self.fixed[-1]
        is_followed = "\n" in last and len(plain_words(last.split("\n", 1)[1])) > 1
        return has_free_text and (bool(_INTRODUCTION.search(first)) or is_followed)


def plain_words(text: str, most: int | None = None) -> list[str]:
    """The words that are not names, numbers or addresses."""
    words = (match[0] for match in WORD.finditer(text))
    return list(islice(filter(_is_plain, words), most))


def _is_plain(word: str) -> bool:
    return word.replace("'", "").replace("-", "").isalpha() and not word.istitle()


def are_names(values: set[str]) -> bool:
    """A few may be in lower case, as "guest" is among names."""
    if any(len(value) > 100 or "\n" in value for value in values):
        return False
    named = list(filter(is_named, values))
    others = values.difference(named)
    return len(named) >= 2 * len(others) and all(len(value.split()) < 3 for value in others)


def is_named(value: str) -> bool:
    """It is names and numbers, with at most such words between them as "Mira de la Cruz" has."""
    words = WORD.findall(value) if is_name(value) else []
    lower = {word for word in words if word.isalpha() and word.islower()}
    return not all(map(_is_plain, words)) and lower <= _PARTICLES


def align(texts: list[str]) -> Template:
    """Find the parts that all the texts have, in order."""
    if len(texts) == 1:
        return Template(texts, [texts[0]], [])
    head = _common_start(texts)
    tail = _common_end([text[len(head) :] for text in texts])
    rests = [text[len(head) : len(text) - len(tail)] for text in texts]
    fixed, gaps = [head], []
    while landmark := _end_of_name(fixed[-1], rests) or _landmark(rests):
        halves = [rest.partition(landmark) for rest in rests]
        before = _common_end([half[0] for half in halves])
        after = _common_start([half[2] for half in halves])
        gaps.append([half[0][: len(half[0]) - len(before)] for half in halves])
        fixed.append(before + landmark + after)
        rests = [half[2][len(after) :] for half in halves]
    fixed, gaps = [*fixed, tail], [*gaps, rests]
    for index, values in enumerate(gaps):
        # The full stop at the end of a line belongs to the sentence before it, even if all have one.
        if (stop := _FULL_STOP.match(fixed[index + 1])) and not all(map(is_name, values)):
            fixed[index + 1], gaps[index] = fixed[index + 1][1:], [value + stop[0] for value in values]
    return Template(texts, fixed, gaps)


def _common_start(texts: Sequence[str]) -> str:
    """It ends between words."""
    common = commonprefix(texts)  # noqa: RUF071
    start, size = max(len(common) - 60, 0), len(common)
    edges = {text[start : size + 2] for text in texts}
    cut = [start + m.start() for e in edges for m in WORD.finditer(e) if m.start() < size - start < m.end()]
    return common[: min(cut, default=size)]


def _common_end(texts: Sequence[str]) -> str:
    if len({text[-1:] for text in texts}) > 1:
        return ""
    return _common_start([text[::-1] for text in texts])[::-1]


def _end_of_name(before: str, values: Sequence[str]) -> str | None:
    """A line break, if every value ends the line with a name."""
    if not before.endswith(" ") or not all("\n" in value[:60] for value in values):
        return None
    return "\n" if all(is_named(value.partition("\n")[0]) for value in set(values)) else None


def _landmark(values: Sequence[str]) -> str | None:
    """The first word, with a character on each side, that every value has exactly once."""
    distinct = sorted(set(values), key=len)
    # All of a long text is searched only where there are enough values to be worth the time.
    shortest = distinct[0] if len(distinct) > 2 * MIN_VALUES else distinct[0][:1000]
    spans = [match.span() for match in WORD.finditer(shortest)]
    more = 0 if len(distinct) > 2 * MIN_VALUES else 2  # a few values may share one word by chance
    words = Counter(
        shortest[start - 1 : (end if shortest[end : end + 1] == ":" else last) + 1]
        for (start, end), (_, last) in zip(spans, [*spans[more:], *[(0, len(shortest))] * more], strict=False)
        if start and (last < len(shortest) or shortest[end : end + 1] == ":") and end - start > 1
    )
    for word, count in words.items():
        if count == 1 and not word[1].isdigit() and all(value.count(word) == 1 for value in distinct):
            return word
    return None
