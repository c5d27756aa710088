"""An arithmetic expression together with its exact value."""

import operator
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

_SUM, _PRODUCT, _ATOM = range(3)
_OPERATIONS = {
    "+": (operator.add, _SUM),
    "-": (operator.sub, _SUM),
    "*": (operator.mul, _PRODUCT),
    "/": (operator.truediv, _PRODUCT),
}


class Term(NamedTuple):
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
