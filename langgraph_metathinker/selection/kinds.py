"""Guess a question's kind without a model call: a softmax over its words and word pairs.

A few rules stand beside it, to keep a person who needs prose from being taken for a quiz question.
`scripts/kinds/train.py` fits the weights with the features defined here, so retrain after changing them.
"""

import json
import math
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from operator import mul
from pathlib import Path

WEIGHTS_FILE = Path(__file__).with_name("kinds.json")
VERSION = 1

KINDS = ("arithmetic", "math", "commonsense", "logic", "puzzle", "open")
# "unclear" is learned from follow-ups, other languages, unfamiliar tasks and personal requests that hold a
# sum. It is never the guess: it only takes probability away from the kinds.
LABELS = (*KINDS, "unclear")

SURE_PROBABILITY = 0.8
# Riddles and small talk resemble commonsense, so it needs more, unless the question has a quiz's choices.
SURE_OF_COMMONSENSE = 0.95
SURE_OF_COMMONSENSE_QUIZ = 0.7
MIN_KNOWN_SHARE = 0.5
# A question with choices is never open, but some of that probability is kept as doubt.
OPEN_DISCOUNT = 0.1
# A request is made at the start or the end of a long text, so only this many characters of each are read.
EDGE = 600

TOKEN = re.compile(r"\d+(?:[.,]\d+)*|\\?[^\W\d_]+|```|[^\w\s$'’]")
SENTENCE_BREAK = re.compile(r"(?<=[.?!])\s+|(?<=[a-z][.?!])(?=[A-Z])|\n")
FOLLOW_UP = re.compile(r"\W*(and|but|also|now|then|same|what about|how about|what if)\b", re.IGNORECASE)
# A longer text is taken for a whole question, even if it opens like a follow-up.
MAX_FOLLOW_UP_TOKENS = 16
NUMBER_WORDS = {"two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "dozen", "half"}

# English only: the classifier is never sure of another language, and what is unsure gets prose anyway.
_NEEDS_PROSE = re.compile(
    r"""
    # The writer's own situation.
    \b(?:i|we)(?:['’]|\ (?!is\b|and\b|or\b)[a-z]{2}) | \b(?:am|can|do|should|will)\ (?:i|we)\b
    | \b(?:my|our|im|ive)\b | (?<!tell\ )(?<!give\ )\bme\b
    # Several questions.
    | \?[^?\w]*\w[^?]*\? | \b(?:and|also),?\ (?:how|what|why|when|where|which|who)\b[^.?]*\?
    | ,\ and\ (?:can|is|are|do|does|will|should)\b[^.?]*\?
    # A reason, a method, or a format of the writer's own.
    | \b(?:why|how\ come|explain|justify|prove|json|show\ (?:\w+\ )?(?:work|working|steps|how))\b
    # Advice, safety and medicine.
    | \b(?:advice|advise|recommend(?:ed)?|suggest|(?:un)?safe(?:ly)?|dangerous|(?:il)?legal)\b
    | \b(?:allowed|okay|is\ normal|too\ (?:much|many)|should\ be)\b[^.?]*\?
    | \b(?:(?:over)?dos(?:es?|age)|\d*mg|pills?|medic(?:ine|ation)s?|pain|fever)\b
    """,
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True)
class Guess:
    """What `guess_kind` returns.

    Attributes:
        kind: The likeliest kind.
        sure: Whether to act on it. A kind other than "open" is never sure for a request that needs prose.
        closed_kind: The likeliest kind other than "open".
    """

    kind: str
    sure: bool
    closed_kind: str


def guess_kind(question: str, choices: Sequence[str] = ()) -> Guess:
    """Guess the kind of a question, with no model call.

    Args:
        question: The question's text, without its lettered choices.
        choices: The texts of its choices, if it has any. It is then never "open".

    >>> guess_kind("What is 17 * 23?")
    Guess(kind='arithmetic', sure=True, closed_kind='arithmetic')
    """
    return _shipped_classifier().guess(question, choices)


def needs_prose(request: str) -> bool:
    """Whether the wording shows that a bare answer will not do.

    It does if the request is about the writer's own situation, asks several things, asks why, or asks for
    advice. False proves nothing: most requests for prose are left to the classifier.
    """
    return bool(_NEEDS_PROSE.search(_ends(request)))


@dataclass(frozen=True)
class Classifier:
    """A softmax. `weights` maps each feature, such as a word, to one weight for each label, in tenths."""

    weights: Mapping[str, Sequence[int]]

    def guess(self, question: str, choices: Sequence[str] = ()) -> Guess:
        odds = self._odds(features(question, choices, vocabulary=self.weights))
        closed_kind = max((kind for kind in KINDS if kind != "open"), key=odds.__getitem__)
        if choices:
            odds["open"] *= OPEN_DISCOUNT
        kind = "open" if not choices and odds["open"] > odds[closed_kind] else closed_kind
        likely = odds[kind] >= _probability_needed(kind, question, choices) * sum(odds.values())
        sure = likely and self._is_familiar(question) and not _is_follow_up(question)
        if kind != "open" and not choices and needs_prose(question):
            sure = False
        return Guess(kind, sure, closed_kind)

    def _odds(self, values: Mapping[str, float]) -> dict[str, float]:
        known = [name for name in values if name in self.weights]
        amounts = [values[name] for name in known]
        columns = zip(*(self.weights[name] for name in known), strict=True)
        scores = [sum(map(mul, column, amounts)) / 10 for column in columns] or [0.0] * len(LABELS)
        return {label: math.exp(score - max(scores)) for label, score in zip(LABELS, scores, strict=True)}

    def _is_familiar(self, question: str) -> bool:
        """A softmax can be confident about text it cannot read, so most of the words must be known."""
        words = [token for token in tokenize(question) if token.isalpha()]
        return sum(word in self.weights for word in words) >= MIN_KNOWN_SHARE * len(words)


def _probability_needed(kind: str, question: str, choices: Sequence[str]) -> float:
    if kind != "commonsense":
        return SURE_PROBABILITY
    # A quiz has four or more choices in new words. A logic question has fewer, or they repeat its names.
    asked = set(tokenize(question))
    repeated = sum(asked.issuperset(choice) for choice in _first_choices(choices))
    return SURE_OF_COMMONSENSE_QUIZ if len(choices) > 3 and repeated < 3 else SURE_OF_COMMONSENSE


def _is_follow_up(question: str) -> bool:
    """A follow-up has the kind of an earlier turn, which the classifier does not see."""
    return bool(FOLLOW_UP.match(question[:EDGE])) and len(tokenize(question)) <= MAX_FOLLOW_UP_TOKENS


def features(question: str, choices: Sequence[str], vocabulary: Container[str]) -> dict[str, float]:
    """Describe the whole text, its opening, its last sentence and its shape."""

    def read(text: str) -> list[str]:
        return [token if token in vocabulary else _stand_in(token) for token in tokenize(text)]

    tokens = read(question)
    last_sentence = read(SENTENCE_BREAK.split(question[-EDGE:].strip())[-1])
    groups = {
        "": _terms(tokens),
        "first:": _terms(["<start>", *tokens[:5]]),
        "last:": _terms(["<start>", *last_sentence, "<end>"]),
        "shape:": _shape(tokens, choices),
    }
    # Each group has unit length, so a long passage cannot outvote the request around it.
    return {prefix + term: len(terms) ** -0.5 for prefix, terms in groups.items() for term in terms}


def tokenize(text: str) -> list[str]:
    """Split both ends of a text into lower-case words and symbols, with "0" for every number."""
    return ["0" if token[0].isdigit() else token for token in TOKEN.findall(_ends(text).lower())]


def _ends(text: str) -> str:
    return f"{text[:EDGE]} {text[-EDGE:]}" if len(text) > 2 * EDGE else text


def _stand_in(token: str) -> str:
    return "<foreign>" if token.isalpha() and not token.isascii() else "<rare>"


def _terms(tokens: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*tokens, *map(" ".join, pairwise(tokens))]))


def _shape(tokens: Sequence[str], choices: Sequence[str]) -> list[str]:
    """Counts and lengths. Merely having choices is not a feature, since a question of any kind may."""
    numbers = sum(token == "0" or token in NUMBER_WORDS for token in tokens)
    shape = [f"{min(numbers, 3)} numbers", f"{len(tokens).bit_length()} bits long"]
    shape.append(f"{min(tokens.count('<rare>'), 3)} rare")
    first_choices = _first_choices(choices)
    if any(len(choice) > 6 for choice in first_choices):
        shape.append("long choices")
    if sum("0" in choice for choice in first_choices) > 1:
        shape.append("numeric choices")
    return shape


def _first_choices(choices: Sequence[str]) -> list[list[str]]:
    return [tokenize(choice[:100]) for choice in choices[:4]]


@cache
def _shipped_classifier() -> Classifier:
    stored = json.loads(WEIGHTS_FILE.read_text(encoding="utf-8"))
    if (stored["version"], tuple(stored["labels"])) != (VERSION, LABELS):
        raise ValueError(f"{WEIGHTS_FILE} was trained for another version of the kind classifier")
    return Classifier(stored["weights"])
