"""Read choices and gold answers as people write them: letters, texts, indexes and decimal commas."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any, Literal

from langgraph_metathinker.answers import same_answer
from langgraph_metathinker.problem import MAX_CHOICES
from langgraph_metathinker.tuning.files import as_text, literal

AnswerAs = Literal["text", "index0", "index1"]
DecimalMark = Literal["comma", "point"]

_LABELLED = re.compile(r"\(?([A-Za-z])(?: ?[):]|\.(?= ))\s*(\S.*)", re.DOTALL)
_LETTER = re.compile(r"(?:(?:option|choice|answer)[ _:]*)?\(?([a-z])\)?\.?", re.IGNORECASE)
_SEPARATOR = re.compile(r"\s*(?:[,;|/&\n]|\band\b)\s*")
_WHOLE_NUMBER = re.compile(r"(\d{1,9})(?:\.0)?")

_AMOUNT = re.compile(
    r"([-+−]?(?:[A-Z]{0,3}[$€£¥]? ?)[-−]?)(\d(?:[\d.,'’ \xa0\u202f]{0,40}\d)?)(\s?[^\d,]{0,20})"
)
_NUMBER_WITH = {
    "comma": re.compile(r"(?:\d+|[1-9]\d{0,2}(?:[.'’\s]\d{3})+)(?:,\d+)?"),
    "point": re.compile(r"(?:\d+|[1-9]\d{0,2}(?:,\d\d)*(?:[,'’\s]\d{3})+)(?:\.\d+)?"),
}


def read_choices(listed: Any) -> tuple[str, ...]:
    """The texts in a list of choices."""
    if not isinstance(listed, list) or not 2 <= len(listed) <= MAX_CHOICES:
        raise ValueError(f"`choices` must be a list of 2 to {MAX_CHOICES} texts.")
    return tuple(as_text(choice, "a choice") for choice in listed)


def labelled_choices(given: Any) -> tuple[list[str], list[Any]]:
    """The labels that the choices came with, if any, and the choices without them."""
    given = literal(given)
    if isinstance(given, str):
        given = given.split("|") if "|" in given else given.strip().splitlines()
        if len(given) < 2:
            raise ValueError('`choices` must be a list: write red|green|blue, or ["red", "green", "blue"].')
    if isinstance(given, dict) and isinstance(given.get("text"), list):  # Hugging Face's ARC
        labels, texts = given.get("label") or [], given["text"]
    elif isinstance(given, dict):
        labels, texts = list(given), list(given.values())
    elif isinstance(given, list) and all(isinstance(each, dict) for each in given):
        labels = [each.get("label", each.get("key", each.get("id"))) for each in given]
        texts = [each.get("text", each.get("value")) for each in given]
    else:
        found = [_LABELLED.fullmatch(text) for text in read_choices(given)]
        if [match and match[1].upper() for match in found] == list(ascii_uppercase[: len(found)]):
            return [], [match[2] for match in found if match]
        return [], given
    if not isinstance(labels, list) or None in labels or len(labels) != len(texts):
        return [], texts
    pairs = [(str(label).upper(), text) for label, text in zip(labels, texts, strict=True)]
    pairs.sort(key=lambda pair: (len(pair[0]), pair[0]))
    return [label for label, _ in pairs], [text for _, text in pairs]


def gold_letters(golds: Sequence[str], choices: Sequence[str]) -> str:
    """The right choices as "B" or "A, C". Each gold answer is a letter, a choice's text, or several."""
    wording = dict(zip(ascii_uppercase, choices, strict=False))
    letters = set()
    for gold in golds:
        found = [_letter(gold, wording)]
        if not found[0]:
            found = [_letter(part, wording) for part in _parts(gold) if part]
        if not found or None in found:
            raise ValueError(
                f"the answer {gold!r:.80} is neither a letter from A to {max(wording)} nor a choice."
            )
        letters |= set(filter(None, found))
    return ", ".join(sorted(letters))


def _parts(gold: str) -> list[str]:
    if isinstance(listed := literal(gold), list):
        return list(map(str, listed))
    return re.findall(r"\w", gold) if re.fullmatch(r"[A-Z ]+", gold) else _SEPARATOR.split(gold)


def letter_of_text(gold: str, choices: Sequence[str]) -> str | None:
    """The letter of the choice with this text. The closest match counts, so "24 hours" is not "24 days"."""
    tests: list[Callable[[str], bool]] = [
        lambda choice: choice == gold,
        lambda choice: choice.casefold() == gold.casefold(),
        lambda choice: same_answer(gold, choice),
    ]
    for matches in tests:
        found = [choice for choice in choices if matches(choice)]
        if len(set(found)) > 1:
            raise ValueError(f"the answer {gold!r:.80} fits several choices. Give its letter.")
        if found:
            return ascii_uppercase[choices.index(found[0])]
    return None


def _letter(gold: str, wording: dict[str, str]) -> str | None:
    if gold in wording:
        return gold
    if letter := letter_of_text(gold, list(wording.values())):
        return letter
    if (alone := _LETTER.fullmatch(gold)) and alone[1].upper() in wording:
        return alone[1].upper()
    if (both := _LABELLED.fullmatch(gold)) and same_answer(both[2], wording.get(both[1].upper(), "")):
        return both[1].upper()
    return None


@dataclass(frozen=True)
class Numbered:
    """A gold answer in whole numbers, to a question with choices. It may be an index or a choice's text.

    Args:
        line: Where the row is in its file.
        numbers: One, or one for each right choice.
        choices: The choices' texts.
        usual: The meanings that such a field usually has. They count first, if they fit the file.
    """

    line: int
    numbers: list[int]
    choices: tuple[str, ...]
    usual: tuple[AnswerAs, ...]

    def letters(self, meaning: AnswerAs) -> list[str] | None:
        """The right choices under one meaning, or None if the answer cannot mean that."""
        if meaning == "text":
            found = [letter_of_text(str(number), self.choices) for number in self.numbers]
        else:
            lettered = dict(enumerate(ascii_uppercase[: len(self.choices)], int(meaning[-1])))
            found = [lettered.get(number) for number in self.numbers]
        return None if None in found else list(filter(None, found))


def whole_numbers(golds: Sequence[Any]) -> list[int]:
    """The gold answers as whole numbers, or nothing if any is something else."""
    found = [_WHOLE_NUMBER.fullmatch(str(gold).strip()) for gold in golds]
    return [int(match[1]) for match in found if match] if all(found) else []


def meaning_of_numbers(rows: Sequence[Numbered]) -> AnswerAs | None:
    """What the numbers mean in a whole file, or None if that is ambiguous."""
    meanings: tuple[AnswerAs, ...] = ("text", "index0", "index1")
    readings = {meaning: [row.letters(meaning) for row in rows] for meaning in meanings}
    fitting = [meaning for meaning in meanings if None not in readings[meaning]]
    if not fitting:  # the meaning that fits most rows shows which row is at fault
        return min(meanings, key=lambda meaning: readings[meaning].count(None))
    likely = [meaning for meaning in fitting if meaning in rows[0].usual] or fitting
    return likely[0] if all(readings[each] == readings[likely[0]] for each in likely) else None


def decimal_marks(gold: str) -> set[str]:
    """The decimal marks with which an amount can be read: both for 1.250, and none for other text."""
    amount = _AMOUNT.fullmatch(gold)
    if not amount or not re.search("[.,]", amount[2]):
        return set()
    return {mark for mark, number in _NUMBER_WITH.items() if number.fullmatch(amount[2])}


def with_decimal_point(gold: str) -> str:
    """An amount such as "1.250,50 €" as "1250.50 €". Any other text is unchanged."""
    amount = _AMOUNT.fullmatch(gold)
    if not amount or not _NUMBER_WITH["comma"].fullmatch(amount[2]):
        return gold
    number = re.sub(r"[^\d,]", "", amount[2]).replace(",", ".")
    return " ".join(f"{amount[1]}{number}{amount[3]}".split())
