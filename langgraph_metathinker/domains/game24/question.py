"""Recognise the puzzle in a question.

A false match is far worse than a miss: a variant with other rules would be "proved" unsolvable, while a
missed puzzle is still answered as an ordinary question. No list of variants is complete, so this works the
other way round: a question matches only if every word in it is one that the plain game is asked with.
"""

import re
import unicodedata

from langgraph_metathinker.domains.game24 import vocabulary

MAX_LENGTH = 1000

_NUMBER = r"(?:0|[1-9]\d{0,17})(?!\d|\.\d)"
_GOAL = rf"(?<![\d.])(-?(?:[1-9]\d{{0,2}}(?:,\d{{3}})+(?![\d,])|{_NUMBER}))"
_TARGET = re.compile(
    rf"(?:{vocabulary.BEFORE_TARGET}|[-=]>|→)(?:[ :=]|{vocabulary.TARGET_FILLER})*{_GOAL}"
    rf"|{_GOAL} ?(?:{vocabulary.AFTER_TARGET}|(?=(?:from|using) \d))"
)
_HAND = re.compile(rf"(?<![\d.-]){_NUMBER}(?:(?:[ ,;、]|{vocabulary.AND})+{_NUMBER})+")
_COUNT = re.compile(
    rf"(?<!each )(?<!every )\b({'|'.join(vocabulary.COUNTS)}|{vocabulary.COUNT_DIGIT}) "
    r"(?:given |basic )?(of|numbers|digits|cards|operat)"
)
_BOLD = re.compile(r"(?<!\d)\*\*(\w[^*]*)\*\*(?!\d)")  # next to a digit, ** is a power
_GAME_NAME = re.compile(vocabulary.GAME_NAME)
_ASIDES = re.compile(vocabulary.ASIDES)
_OPERATIONS = [re.compile(names) for names in vocabulary.OPERATIONS]
_UNSPACED_WORDS = re.compile("|".join(sorted(vocabulary.UNSPACED_WORDS, key=len, reverse=True)))
_WORD_OR_SIGN = re.compile(r"\w+|[^\s.,:;?¿¡!'’\"“”`$()\[\]{}、。—-]")


def read_puzzle(question: str) -> tuple[list[int], int] | None:
    """The numbers and the target, or None unless the question is this puzzle under the usual rules."""
    if len(question) > MAX_LENGTH:
        return None
    if any(sign.isdigit() and not sign.isdecimal() for sign in set(question)):  # 2² would become 22
        return None
    text = unicodedata.normalize("NFKC", question).lower().replace("−", "-").replace("–", "-")
    text = _BOLD.sub(r"\1", re.sub(r"(?m)^ *[-*•] (?=\w)", "", text))
    text = re.sub(r"\btwenty[ -]four\b", "24", " ".join(text.split())).replace(" w/ ", " with ")
    if not _HAND.search(text):  # most questions leave here, before the costly patterns
        return None
    counts = _COUNT.findall(text)
    text = _ASIDES.sub(" | ", text)

    text, named = _GAME_NAME.subn(" | ", text)
    targets = {int((before or after).replace(",", "")) for before, after in _TARGET.findall(text)}
    text = _TARGET.sub(" | ", text)
    if named and not targets:
        targets = {24}
    hands = _HAND.findall(text)
    if len(targets) != 1 or len(hands) != 1:
        return None
    numbers = [int(number) for number in re.findall(r"\d+", hands[0])]
    rest = _HAND.sub(" | ", text)
    if not 2 <= len(numbers) <= 6 or not _asks_nothing_else(rest):
        return None
    # "Two of the numbers" and "one operation" are other games.
    for count, things in counts:
        if (vocabulary.COUNTS.get(count) or int(count)) != (4 if things == "operat" else len(numbers)):
            return None
    # "Do 3 and 4 make 12?" is a sum, not a puzzle.
    if len(numbers) < 4 and not named and not re.search(vocabulary.SOURCE, rest):
        return None
    return numbers, targets.pop()


def _asks_nothing_else(rest: str) -> bool:
    """Whether the rest of the question allows all four operations and holds only known words."""
    if len({bool(operation.search(rest)) for operation in _OPERATIONS}) > 1:
        return False
    if re.search(r"\*\*|//|[*/+,] ?!|\| !", rest.replace("| !", "|", 1)):  # power, floor division, factorial
        return False
    for pattern in (*_OPERATIONS, _UNSPACED_WORDS):
        rest = pattern.sub(" ", rest)
    return vocabulary.WORDS.issuperset(_WORD_OR_SIGN.findall(rest.replace("|", " ")))
