"""An exhaustive, exact search for an expression.

Every expression ends by combining two parts of the hand. So list the values of the smaller part, and for
each ask whether the larger part can make what is missing. Negative values are never needed: swapping the
sides of subtractions makes the absolute value of anything that can be made.
"""

import time
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import combinations

from langgraph_metathinker.domains.game24.expression import Term, operations

Hand = tuple[int, ...]

# Listing every value of a part pays up to this size. Five numbers make some ten thousand.
_LARGEST_LISTED = 4


def solve(numbers: Sequence[int], target: int, seconds: float) -> str | None:
    """An expression for the target, or None if there is none. Raises TimeoutError after `seconds`."""
    term = _Search(deadline=time.monotonic() + seconds).make(tuple(sorted(numbers)), Fraction(abs(target)))
    if term is None:
        return None
    return (term.negate() if target < 0 else term).text


class _Search:
    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.listed: dict[Hand, dict[Fraction, Term]] = {}

    def make(self, hand: Hand, target: Fraction) -> Term | None:
        if len(hand) == 1:
            return self.values(hand).get(target)
        for small, large in self.splits(hand):
            for term in self.values(small).values():
                for missing in _partners(term.value, target) or [Fraction(sum(large))]:
                    listed = len(large) <= _LARGEST_LISTED
                    if other := self.values(large).get(missing) if listed else self.make(large, missing):
                        return next(each for each in _results(other, term) if each.value == target)
        return None

    def values(self, hand: Hand) -> dict[Fraction, Term]:
        """Every value that the hand can make, with one expression for each."""
        if hand not in self.listed:
            found = {Fraction(hand[0]): Term.of(hand[0])} if len(hand) == 1 else {}
            for small, large in self.splits(hand):
                for a in self.values(large).values():
                    for b in self.values(small).values():
                        for term in _results(a, b):
                            found.setdefault(term.value, term)
            self.listed[hand] = found
        return self.listed[hand]

    def splits(self, hand: Hand) -> Iterator[tuple[Hand, Hand]]:
        for size in range(1, len(hand) // 2 + 1):
            for small in dict.fromkeys(combinations(hand, size)):
                if time.monotonic() >= self.deadline:
                    raise TimeoutError("the solver ran out of time")
                large = list(hand)
                for number in small:
                    large.remove(number)
                yield small, tuple(large)


def _results(a: Term, b: Term) -> Iterator[Term]:
    terms = (left.combine(sign, right) for left, sign, right in operations(a, b))
    return (term for term in terms if term.value >= 0)


def _partners(value: Fraction, target: Fraction) -> list[Fraction]:
    """The values that one operation with `value` turns into `target`. Empty if any will do: 0 * x = 0."""
    if not value:
        return [target] if target else []
    partners = [abs(target - value), target + value, target / value, target * value]
    return [*partners, value / target] if target else partners
