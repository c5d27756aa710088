"""Parse an arithmetic expression without executing it, and say whether it solves a puzzle."""

import operator
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from langgraph_metathinker.answers.notation import FRACTION_SIGN, plain_math
from langgraph_metathinker.domains.base import Verdict

_SUM, _PRODUCT, _ATOM = range(3)
_OPERATIONS = {
    "+": (operator.add, _SUM),
    "-": (operator.sub, _SUM),
    "*": (operator.mul, _PRODUCT),
    "/": (operator.truediv, _PRODUCT),
}


class Term(NamedTuple):
    """An expression with its exact value and the numbers that it uses."""

    value: Fraction
    text: str
    numbers: tuple[int, ...]
    precedence: int = _ATOM

    @classmethod
    def of(cls, number: int) -> "Term":
        return cls(Fraction(number), str(number), (number,))

    def combine(self, sign: str, other: "Term") -> "Term":
        """Raises ZeroDivisionError."""
        operation, precedence = _OPERATIONS[sign]
        text = f"{self._binding(precedence)} {sign} {other._binding(precedence + 1)}"
        return Term(operation(self.value, other.value), text, self.numbers + other.numbers, precedence)

    def negate(self) -> "Term":
        return Term(-self.value, f"-{self._binding(_ATOM)}", self.numbers, _SUM)

    def _binding(self, precedence: int) -> str:
        """The text, in brackets unless it holds together at least this tightly."""
        return self.text if self.precedence >= precedence else f"({self.text})"


def operations(a: Term, b: Term) -> Iterator[tuple[Term, str, Term]]:
    """The six ways to combine two terms, less any that divide by zero."""
    yield from ((a, "+", b), (a, "*", b), (a, "-", b), (b, "-", a))
    if b.value:
        yield a, "/", b
    if a.value:
        yield b, "/", a


MAX_LENGTH = 500
MAX_NESTING = 30

_TOKEN = re.compile(r"[0-9]+(?:\.[0-9]+)?|\*\*|//|[^\W\d]+|\S")
_TIMES = re.compile(r"(?<![^\W\d])[xX](?![^\W\d])")
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_SYMBOLS = {"+", "-", "*", "/", *_CLOSING, *_CLOSING.values()}


class ExpressionError(ValueError):
    """The text is not an expression that the game allows. The message says why."""


def verify(expression: str, numbers: Sequence[int], target: int = 24) -> Verdict:
    """Whether the expression uses each number once and comes to exactly the target; if not, why not.

    It may be in plain text or LaTeX, and may be an equation, every side of which must come to the target.

    Args:
        expression: The text to check. It is parsed, never executed.
        numbers: The hand.
        target: The value to reach.

    >>> verify("8 / (3 - 8/3) = 24", [3, 3, 8, 8]).ok
    True
    >>> verify("4 * 6", [1, 1, 4, 6]).reason
    'leaves out 1 and 1'
    """
    if len(expression) > MAX_LENGTH:
        return Verdict(False, f"is longer than {MAX_LENGTH} characters")
    try:
        sides = [parse(side) for side in plain_arithmetic(expression).split("=")]
    except ExpressionError as error:
        return Verdict(False, str(error))
    term = max(sides, key=lambda side: len(side.numbers))
    if misuse := _misuse(Counter(term.numbers), Counter(numbers)):
        return Verdict(False, misuse)
    if term.value != target:
        return Verdict(False, f"comes to {term.value}, not {target}")
    if any(side.value != target for side in sides):
        return Verdict(False, f"comes to {target}, but is said to equal something else")
    return Verdict(True)


def plain_arithmetic(text: str) -> str:
    """The text with LaTeX, typographic signs and `x` for times written as + - * / and brackets."""
    # ½ is one number, not a 1 and a 2 from the hand.
    text = FRACTION_SIGN.sub(lambda sign: f" {unicodedata.numeric(sign[0]):.2f}", text)
    return _TIMES.sub("*", plain_math(text).replace("\\*", "*")).replace("$", " ").replace("`", " ")


def parse(text: str) -> Term:
    """Parse plain arithmetic on whole numbers. Raises ExpressionError."""
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"is longer than {MAX_LENGTH} characters")
    tokens = deque(_TOKEN.findall(text))
    for token in tokens:
        if token not in _SYMBOLS and not (token.isascii() and token.isdigit()):
            raise ExpressionError(f"has {token!r}, but only whole numbers, + - * / and brackets are allowed")
    try:
        term = _sum(tokens, depth=0)
    except ZeroDivisionError:
        raise ExpressionError("divides by zero") from None
    if tokens:
        raise ExpressionError("has unbalanced brackets")
    return term


def _sum(tokens: deque[str], depth: int) -> Term:
    term = _product(tokens, depth)
    while tokens and tokens[0] in "+-":
        term = term.combine(tokens.popleft(), _product(tokens, depth))
    return term


def _product(tokens: deque[str], depth: int) -> Term:
    term = _factor(tokens, depth)
    while tokens and tokens[0] not in "+-)]}":
        sign = tokens.popleft() if tokens[0] in "*/" else "*"  # (a)(b) is a product
        term = term.combine(sign, _factor(tokens, depth))
    return term


def _factor(tokens: deque[str], depth: int) -> Term:
    if depth > MAX_NESTING:
        raise ExpressionError(f"is nested more than {MAX_NESTING} deep")
    if not tokens:
        raise ExpressionError("ends where a number should be")
    token = tokens.popleft()
    if token.isdigit():
        if tokens and tokens[0].isdigit():
            raise ExpressionError(f"has no operator between {token} and {tokens[0]}")
        return Term.of(int(token))
    if token == "-":
        return _factor(tokens, depth + 1).negate()
    if token not in _CLOSING:
        raise ExpressionError(f"has {token!r} where a number should be")
    term = _sum(tokens, depth + 1)
    if not tokens or tokens.popleft() != _CLOSING[token]:
        raise ExpressionError("has unbalanced brackets")
    return term


def _misuse(used: Counter[int], given: Counter[int]) -> str:
    faults = [
        f"uses {number} too often" if number in given else f"uses {number}, which is not given"
        for number in used - given
    ]
    if unused := given - used:
        faults.append("leaves out " + " and ".join(map(str, unused.elements())))
    return "; ".join(faults)
