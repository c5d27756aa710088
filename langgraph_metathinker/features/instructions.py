"""Find the templates that a set of prompts were made from.

Each gap in aligned prompts holds either data, such as a name or retrieved text, or one of a few instructions.
Prompts are split by their instructions, and each group is aligned again. In doubt they are split, since two
features that pass for one share a policy that may suit only one of them.

Counts alone cannot tell five instructions from five documents that are retrieved in turn. The words around a
gap settle that, and only English ones are known.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from langgraph_metathinker.features.patterns import Text, is_name, read_pattern
from langgraph_metathinker.features.templates import (
    MIN_VALUES,
    WORD,
    Template,
    align,
    are_names,
    is_named,
    plain_words,
)

_MOST_INSTRUCTIONS = 24
_MOST_SHORT_INSTRUCTIONS = 7
_EDGE_LINES = 3
_OPENING_WORDS = 4

_SENTENCE_END = re.compile(r"\n|(?<=\w\w[.!?]) |(?<=。)")
_CLAUSE_END = re.compile(r"[.!?:]\s|[。：]")
_CLOSING_TAG = re.compile(r"</\w+>")

_RETRIEVED = (
    r"(?:context|doc|document|passage|source|article|excerpt|extract|snippet|chunk|knowledge|retrieved"
    r"|reference|fact|information|result|faq|memory|memories|history|profile|note|background"
    r"|handbook|manual|policy|policies)s?(?![a-z])"
)
_FIELD = (
    r"(?:text|ticket|email|review|message|question|query|input|data|content|user|customer|name|account"
    r"|plan|tier|locale|language|date|time|product|order|topic)s?(?![a-z])"
)
_LABEL_END = r"(?:[:：=>]|```\w*|\"\"\"|---)[\s\"'`*-]*"
_LABEL = re.compile(rf"{_LABEL_END}\Z")
_BEFORE_DATA = re.compile(
    # "Customer name: "
    rf"(?i)(?<![a-z])(?:{_RETRIEVED}|{_FIELD})[^\n.:]{{0,30}}\s*{_LABEL_END}\Z"
    # "Answer from the passage." or "Read the text below.", and a new line
    rf"|(?:following|this|these|from|use|using)\b[^\n.]{{0,20}}\b(?:{_RETRIEVED}|{_FIELD}).{{0,80}}\n\s*\Z"
    rf"|\b(?:{_RETRIEVED}|{_FIELD}) below.{{0,80}}\n\s*\Z"
    # "Context:" or "## Sources", and any items of a list, and the start of a sentence
    rf"|(?:(?<![a-z]){_RETRIEVED}[^\n.:]{{0,30}}{_LABEL_END}|#+ [\w ]{{0,20}}{_RETRIEVED}[\w ]{{0,20}}\s+)"
    r"(?:.*\n+(?=[-*\[\d]))*(?:[^\n.]|\.(?! ))*\Z(?<!>)"
)
# "Answer from the text above."
_AFTER_DATA = re.compile(
    rf"(?i)\s*\n.{{0,80}}\b(?:(?:{_RETRIEVED}|{_FIELD}) above|above (?:{_RETRIEVED}|{_FIELD}))"
)
_BEFORE_TASK = re.compile(
    r"(?i)\b(?:task|instruction|job|goal|role|mode|action|rule|format|feature|prompt)s?\W*(?:is |number )?\Z"
)
# "You are the " before Billing, or "Translate it into " before French
_BEFORE_SUBJECT = re.compile(
    r"(?i)\b(?:the|an?|into|(?:reply|answer|respond|translate)[^.]{0,30} (?:in|to)) \Z"
)
_AFTER_VERB = re.compile(r":| (?:the|this|these|that|an?|each|every|all|it|in|into|to)\b")
_LIST = re.compile(r"[^\d,]+(?:, [^\d,]+)+")
_FIELD_VALUE = re.compile(r"\A(?:\S+ ){0,3}?\S*(?:\n|\w\w\w\. )")  # a few words that end a line or a sentence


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
        is_task = bool(_BEFORE_TASK.search(before[-40:]))
        is_verb = re.search(r"(?:\A|[.!?] |\n)\Z", before[-2:]) and _AFTER_VERB.match(after)
        is_data = (
            (is_open and _LABEL.search(before[-20:]))
            or _BEFORE_DATA.search(_CLOSING_TAG.split(before)[-1])
            or _AFTER_DATA.match(after[:200])
        )
        is_choice = is_task or bool(is_verb or _BEFORE_SUBJECT.search(before[-60:]))
        return cls(bool(is_data) and not is_task, is_task, is_choice, not before.rstrip(" ").endswith("\n"))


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
    common = [each for each in found if sum(counts[text] for text in each.texts) >= MIN_VALUES]
    rare = [each for each in found if sum(counts[text] for text in each.texts) < MIN_VALUES]
    hosts = [each for each in common if each.gaps and not each.is_loose and not of_user]
    # Chance can split a few texts off a template that they fit, and an unusual name can split off many.
    return [each for each in common if not _belongs(each, hosts, is_name)] + [
        each for each in rare if not _belongs(each, hosts, lambda value: True)
    ]


def _belongs(template: Template, hosts: Sequence[Template], may_vary: Callable[[str], bool]) -> bool:
    """Whether all of its texts fit a template that has more of them."""
    larger = (read_pattern(each.pattern) for each in hosts if len(each.texts) > len(template.texts))
    return any(
        all(
            (values := pattern.slots(Text(text))) is not None and all(map(may_vary, values))
            for text in template.texts
        )
        for pattern in larger
    )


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
        if are_names(distinct):
            is_choice = gap.is_choice or all(map(_LIST.fullmatch, distinct))
            if is_choice and 1 < len(distinct) <= limit and (total >= 3 * len(distinct) or gap.is_task):
                yield values
            continue
        is_data = gap.is_data
        if (
            is_data and gap.is_inline and all(map(_FIELD_VALUE.match, distinct))
        ):  # the label is only for those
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
            if not (is_repeated or most >= max(2 * MIN_VALUES, total / 4)):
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


def _keys(values: Sequence[str], *, is_data: bool, is_verb: bool, by_sentence: bool) -> Iterator[list[str]]:
    """For each line or sentence near an end of the gap, how it opens or closes in each value."""
    split = _SENTENCE_END.split if by_sentence else str.splitlines

    def first(lines: Iterable[str]) -> list[str]:
        kept = (line for line in lines if line.strip() and (is_verb or not is_named(line)))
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
    if first := WORD.search(line[:100]):
        is_verb = is_verb or bool(_AFTER_VERB.match(line, first.end()))
    verb = [first[0]] if first and is_verb and first[0].istitle() and first[0].isalpha() else []
    for clause in _CLAUSE_END.split(line[:200]):
        words = verb + plain_words(clause, _OPENING_WORDS - len(verb))
        if words and (verb or not is_named(clause)):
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
