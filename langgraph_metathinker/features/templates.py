"""Find the templates that a set of prompts were made from.

The prompts are aligned on the text that all of them have. Each gap between those parts holds either data,
such as a name or retrieved text, or one of a few instructions. Prompts are split by their instructions, and
each group is aligned again. In doubt they are split, since two features that pass for one share a policy
that may suit only one of them.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from os.path import commonprefix
from typing import NamedTuple

from langgraph_metathinker.features.patterns import Pattern, Slot, Text, is_name, write_pattern

MIN_VALUES = 5
"""Fewer different texts than this in a gap do not show that it is a slot."""
_MOST_INSTRUCTIONS = 24
_MOST_SHORT_INSTRUCTIONS = 7
_EDGE_LINES = 3
_OPENING_WORDS = 4

_UNSPACED = "\u0e00-\u0e7f\u3040-\u9fff"  # in Thai, Japanese and Chinese each character counts as a word
_LETTER = rf"[^\W{_UNSPACED}]"
_WORD = re.compile(rf"[{_UNSPACED}]|{_LETTER}+(?:(?:[-/.@+'’]|:(?=\d)){_LETTER}+)*")
_FULL_STOP = re.compile(r"[.?!。](?=\n|\Z)")
_SENTENCE_END = re.compile(r"\n|(?<=\w\w[.!?]) |(?<=。)")
_PARTICLES = {
    *("de", "la", "le", "da", "di", "del", "dos", "van", "von", "der", "al", "bin"),
    *("at", "am", "pm"),
}
_CLAUSE_END = re.compile(r"[.!?:]\s|[。：]")
_OBJECT = re.compile(r":| (?:the|this|these|that|an?|each|every|all|it|in|into|to)\b")
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:[a-z]{0,3}(?:ary|ber)|ch|il|e|y|ust|t)?"
_DATE = re.compile(
    r"\b(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?:T[\d:.+-]*\dZ?)?|\d\d?:\d\d(?::[\d.]*\d)?(?: ?[AP]M)?|20\d\d"
    rf"|(?:\d\d?(?:st|nd|rd|th)? )?{_MONTH}(?: \d\d?(?:st|nd|rd|th)?)?"
    r"|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day)\b"
)

# What the text before a gap says about it.
_RETRIEVED = (
    r"(?:context|doc(?:ument)?|passage|source|article|excerpt|extract|snippet|chunk|knowledge|retrieved"
    r"|reference|fact|information|result|faq|memor(?:y|ie)|history|profile|note|background"
    r"|handbook|manual|polic(?:y|ie))s?(?![a-z])"
)
_FIELD = (
    r"(?:text|ticket|email|review|message|question|query|input|data|content|user|customer|name|account"
    r"|plan|tier|locale|language|date|time|product|order|topic)s?(?![a-z])"
)
_LABEL_END = r"(?:[:：=>]|```\w*|\"\"\"|---)[\s\"'`*-]*"
_TASK = re.compile(
    r"(?i)\b(?:task|instruction|job|goal|role|mode|action|rule|format|feature|prompt)s?\W*(?:is |number )?\Z"
)
_SUBJECT = re.compile(r"(?i)\b(?:the|an?|into|(?:reply|answer|respond|translate)[^.\n]{0,30} (?:in|to)) \Z")
_LIST = re.compile(r"[^\d,]+(?:, [^\d,]+)+")
_LABEL = re.compile(rf"{_LABEL_END}\Z")
_DATA = re.compile(
    rf"(?i)(?<![a-z])(?:{_RETRIEVED}|{_FIELD})[^\n.:]{{0,30}}\s*{_LABEL_END}\Z"
    rf"|(?:following|this|these|from|us(?:e|ing))\b[^\n.]{{0,20}}\b(?:{_RETRIEVED}|{_FIELD})[^\n]{{0,80}}\n\s*\Z"
    rf"|\b(?:{_RETRIEVED}|{_FIELD}) below[^\n]{{0,80}}\n\s*\Z"
    # Retrieved text goes on to the end of its line, or of its list.
    rf"|(?:(?<![a-z]){_RETRIEVED}[^\n.:]{{0,30}}{_LABEL_END}|#+ [\w ]{{0,20}}{_RETRIEVED}[\w ]{{0,20}}\s+)"
    r"(?:(?:[^\n]*\n+(?=[-*\[\d]))*[^\n]*)\Z(?<!>)"
)
_FIELD_VALUE = re.compile(r"\A(?:\S+ ){0,3}?\S*(?:\n|\w\w\w\. )")
_SENTENCE = re.compile(r"(?:\A|\n|[.!?] )[^\0\n.!?]*\w\W?\w[^\0\n.!?]*(?:[.!?:。：]|\n)")
_CLOSING_TAG = re.compile(r"</\w+>")


class _Gap(NamedTuple):
    """What the text around a gap says about it."""

    is_data: bool
    is_task: bool
    is_choice: bool
    """A capitalised word here is more likely a verb or a subject than a name."""
    is_inline: bool

    @classmethod
    def between(cls, before: str, after: str, *, is_open: bool) -> "_Gap":
        """With `is_open`, any label counts as one of data."""
        is_task = bool(_TASK.search(before[-40:]))
        is_verb = re.search(r"(?:\A|[.!?] |\n)\Z", before[-2:]) and _OBJECT.match(after)
        is_data = (is_open and _LABEL.search(before[-20:])) or _DATA.search(_CLOSING_TAG.split(before)[-1])
        is_choice = is_task or bool(is_verb or _SUBJECT.search(before[-60:]))
        return cls(bool(is_data) and not is_task, is_task, is_choice, not before.rstrip(" ").endswith("\n"))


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
                if slot != before:
                    wide = slot if before == Slot() else before if slot == Slot() else Slot("text")
                    slot = Slot(wide.kind, slot.limit + before.limit)
            joined.append(slot)
        return write_pattern(joined)

    @cached_property
    def is_loose(self) -> bool:
        """With less than a sentence in common, texts that differ in more than names share no template."""
        if len(self.words) >= 8 or _SENTENCE.search("\0".join(self.fixed)):
            return False
        return not any(self.fixed) or not all(_are_names(set(values)) for values in self.gaps)

    @property
    def frames_a_message(self) -> bool:
        """Whether an app wrote the fixed part of these user messages, or people merely ask alike."""
        if len(self.texts) < MIN_VALUES or not _WORD.search("".join(self.fixed)):
            return False
        free = [index for index, values in enumerate(self.gaps) if not all(map(is_name, values))]
        if len(self.words) >= 12 and (free or "?" not in "".join(self.fixed)):
            return True
        first, last = self.fixed[0], self.fixed[-1]
        is_introduced = bool(re.search(r"\w\w[^\n?]*(?:[:：]|\n|>)|^(?:\w+ ){2,}\w+\. ", first))
        is_followed = "\n" in last and len(plain_words(last.split("\n", 1)[1])) > 1
        return bool(free) and (is_introduced or is_followed)


def plain_words(text: str, most: int | None = None) -> list[str]:
    """The words that are not names, numbers or addresses."""
    words = (match[0] for match in _WORD.finditer(text))
    return list(islice(filter(_is_plain, words), most))


def _is_plain(word: str) -> bool:
    return word.replace("'", "").replace("-", "").isalpha() and not word.istitle()


def find_templates(counts: Mapping[str, int], *, of_user: bool = False) -> list[Template]:
    """Sort texts by template.

    Args:
        counts: In how many conversations each text was seen.
        of_user: They are user messages, and not system prompts.
    """
    found, pending = [], [sorted(counts)]
    while pending:
        texts = pending.pop()
        if of_user and len(texts) < MIN_VALUES:  # too few to show a template
            continue
        template = align(texts)
        if groups := _split(template, [counts[text] for text in template.texts], of_user):
            pending += groups
        else:
            found.append(template)
    # Chance can split a few texts off a template that they fit.
    common = [each for each in found if sum(counts[text] for text in each.texts) >= MIN_VALUES]
    rare = [each for each in found if sum(counts[text] for text in each.texts) < MIN_VALUES]
    patterns = [Pattern(each.pattern) for each in common if not each.is_loose and not of_user]
    return common + [each for each in rare if not any(_fits(each.texts, pattern) for pattern in patterns)]


def _fits(texts: Sequence[str], pattern: Pattern) -> bool:
    return all(pattern.slots(Text(text)) is not None for text in texts)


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
    cut = [start + m.start() for e in edges for m in _WORD.finditer(e) if m.start() < size - start < m.end()]
    return common[: min(cut, default=size)]


def _common_end(texts: Sequence[str]) -> str:
    if len({text[-1:] for text in texts}) > 1:
        return ""
    return _common_start([text[::-1] for text in texts])[::-1]


def _end_of_name(before: str, values: Sequence[str]) -> str | None:
    """A line break, if every value ends the line with a name."""
    if not before.endswith(" ") or not all("\n" in value[:60] for value in values):
        return None
    return "\n" if all(_is_named(value.partition("\n")[0]) for value in set(values)) else None


def _landmark(values: Sequence[str]) -> str | None:
    """The first word, with a character on each side, that every value has exactly once."""
    distinct = sorted(set(values), key=len)
    # All of a long text is searched only where there are enough values to be worth the time.
    shortest = distinct[0] if len(distinct) > 2 * MIN_VALUES else distinct[0][:1000]
    spans = [match.span() for match in _WORD.finditer(shortest)]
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


def _split(template: Template, counts: Sequence[int], of_user: bool) -> list[list[str]]:
    """The texts in groups by their instructions. Nothing, if every gap holds data."""
    best: tuple[int, list[str], Counter[str]] | None = None
    for keys in _instructions(template, counts, of_user):
        seen = _tally(keys, counts)
        if best is None or max(seen.values()) > best[0]:
            best = max(seen.values()), keys, seen
    if best is None:
        return []
    # The rarer keys may be the data of another template, so they stay together for now.
    most, keys, seen = best
    groups: dict[str | None, list[str]] = defaultdict(list)
    for text, key in zip(template.texts, keys, strict=True):
        groups[key if 2 * seen[key] > most else None].append(text)
    return list(groups.values())


def _instructions(template: Template, counts: Sequence[int], of_user: bool) -> Iterator[list[str]]:
    """For each place that holds one of a few instructions, a key to the one that each text has there."""
    total, before = sum(counts), ""
    for fixed, values, after in zip(template.fixed, template.gaps, template.fixed[1:], strict=False):
        before, distinct = (before + fixed)[-1000:], set(values)
        gap = _Gap.between(before, after, is_open=of_user or len(distinct) > _MOST_SHORT_INSTRUCTIONS)
        before += min(values, key=len)
        is_short = all(len(value.encode(errors="replace")) <= 20 for value in distinct)
        is_narrow = gap.is_data or (is_short and not gap.is_task)
        limit = _MOST_SHORT_INSTRUCTIONS if is_narrow else _MOST_INSTRUCTIONS
        if _are_names(distinct):
            is_choice = gap.is_choice or all(map(_LIST.fullmatch, distinct))
            if is_choice and 1 < len(distinct) <= limit and (total >= 3 * len(distinct) or gap.is_task):
                yield values
            continue
        is_data = gap.is_data
        if is_data and gap.is_inline and all(map(_FIELD_VALUE.match, distinct)):  # the label is for those
            values, is_data = [_FIELD_VALUE.sub("", value, count=1) for value in values], False
        for keys in _keys(values, is_data=is_data, is_verb=gap.is_choice, by_sentence=not of_user):
            if len(seen := _tally(keys, counts)) == 1:
                continue
            top, most = next(each for each in seen.most_common() if each[0])
            is_few = len(distinct) < MIN_VALUES and not (is_data or of_user)
            if is_few or (template.is_loose and not is_data and max(seen.values()) > 1):
                yield keys
                continue
            is_repeated = len(seen) <= limit and total >= 3 * len(seen) and most > 2
            if not (is_repeated or most >= max(MIN_VALUES, total / 4)):
                continue
            # What is left of a user's message without its instruction must differ in more than names.
            having = [text for text, key in zip(template.texts, keys, strict=True) if key == top]
            has_more = not of_user or len(set(map(_outer_words, _spread(having)))) > 1
            if has_more and _is_instruction(top, keys, values, is_data):
                yield keys


def _spread(texts: list[str]) -> list[str]:
    """A few from all over a sorted list."""
    return texts[:: len(texts) // 50 + 1]


def _outer_words(text: str) -> tuple[str, ...]:
    return *plain_words(text[:2000]), *plain_words(text[-2000:])


def _are_names(values: set[str]) -> bool:
    """A few may be in lower case, as "guest" is among names."""
    if any(len(value) > 100 or "\n" in value for value in values):
        return False
    named = list(filter(_is_named, values))
    others = values.difference(named)
    return len(named) >= 2 * len(others) and all(len(value.split()) < 3 for value in others)


def _is_named(value: str) -> bool:
    """It is names and numbers, with at most such words between them as "Mira de la Cruz" has."""
    words = _WORD.findall(value) if is_name(value) else []
    lower = {word for word in words if word.isalpha() and word.islower()}
    return not all(map(_is_plain, words)) and lower <= _PARTICLES


def _keys(values: Sequence[str], *, is_data: bool, is_verb: bool, by_sentence: bool) -> Iterator[list[str]]:
    """For each line or sentence near an end of the gap, how it opens or closes in each value."""
    split = _SENTENCE_END.split if by_sentence else str.splitlines

    def first(lines: Iterable[str]) -> list[str]:
        kept = (line for line in lines if line.strip() and (is_verb or not _is_named(line)))
        return list(islice(kept, _EDGE_LINES))

    tops = [first(split(value[:3000])) for value in values]
    ends = [first(reversed(split(value[-3000:]))) for value in values]
    for units in (tops, ends):
        is_top = units is tops
        for index in range(is_top and is_data, max(map(len, units))):  # data itself starts at the first
            found = [each[index] if index < len(each) else "" for each in units]
            yield [_opening(text, is_verb and is_top and not index) for text in found]
            if not is_data:
                yield [" ".join(plain_words(text[-100:])[-_OPENING_WORDS:]) for text in found]


def _opening(line: str, is_verb: bool = False) -> str:
    """The first words of the first clause that has any but names. A line's first word may be a verb."""
    if first := _WORD.search(line[:100]):
        is_verb = is_verb or bool(_OBJECT.match(line, first.end()))
    verb = [first[0]] if first and is_verb and first[0].istitle() and first[0].isalpha() else []
    for clause in _CLAUSE_END.split(line[:200]):
        words = verb + plain_words(clause, _OPENING_WORDS - len(verb))
        if words and (verb or not _is_named(clause)):
            return " ".join(words)
    return ""


def _is_instruction(key: str, keys: Sequence[str], values: Sequence[str], is_data: bool) -> bool:
    """Retrieved text is repeated too, but it moves about, or else it is all that the gap holds."""
    having = [value for value, each in zip(values, keys, strict=True) if each == key]
    if is_data and (len(key.split()) < 3 or len({_opening(value.lstrip()) for value in _spread(having)}) < 3):
        return False
    words = r"\b[^\n]{1,40}?\b".join(map(re.escape, key.split()))
    if not (found := re.search(rf"(?:{re.escape(key)}|{words})[^\n.]{{0,40}}", having[0])):
        return True
    phrase = re.split(r"\d", found[0])[0] if len(key.split()) > 2 else None
    others = [value for value, each in zip(values, keys, strict=True) if each != key]
    return not phrase or sum(phrase in value for value in others) <= len(having) / 10


def _tally(keys: Sequence[str], counts: Sequence[int]) -> Counter[str]:
    seen: Counter[str] = Counter()
    for key, count in zip(keys, counts, strict=True):
        seen[key] += count
    return seen
