"""Read one step of a search, such as `10 - 4 = 6`, against the numbers in hand."""

import re
from collections.abc import Sequence
from fractions import Fraction

from langgraph_metathinker.domains.game24.expression import MAX_LENGTH, plain_arithmetic
from langgraph_metathinker.domains.game24.terms import Term

_BULLET = re.compile(r"\s*(?:[-*•>] +)?(?:\d{1,2}[.)] +)?")
_ARITHMETIC = re.compile(r"(?:\d\.\d|[-+*/() \d^!])+")
_OPERAND = re.compile(r"-?\d+(?:\.(?P<decimals>\d+)|/0*[1-9]\d*)?")


def read_move(line: str, hand: Sequence[Term]) -> tuple[Term, str, Term, list[Term]] | None:
    """The two operands, the sign between them and the rest of the hand. The line's own result is ignored."""
    line = plain_arithmetic(line[:MAX_LENGTH]).replace("**", "").replace("...", "")
    runs = _ARITHMETIC.findall(_BULLET.sub("", line, count=1).partition("=")[0].partition("->")[0])
    step = next((run for run in runs if re.search(r"[\d)] *[-+*/][-( ]*\d", run)), "")
    # In "8 / 1/3" the operator is the sign with spaces around it.
    signs = sorted(re.finditer(r" [-+*/] |[-+*/]", step), key=lambda sign: -len(sign[0]))
    for sign in signs:
        rest = list(hand)
        left, right = _take(step[: sign.start()], rest), _take(step[sign.end() :], rest)
        if left and right and not (sign[0].strip() == "/" and right.value == 0):
            return left, sign[0].strip(), right, rest
    return None


def _take(operand: str, hand: list[Term]) -> Term | None:
    """Remove from the hand the term that the operand stands for: 2.67 and 2.66 both stand for 8/3."""
    number = _OPERAND.fullmatch(operand.strip("() "))
    if number is None or not hand:
        return None
    value = Fraction(number[0])
    term = min(hand, key=lambda each: abs(each.value - value))
    rounded = number["decimals"] and term.value.denominator > 1
    if term.value == value or (rounded and abs(term.value - value) * 10 ** len(number["decimals"]) < 1):
        hand.remove(term)
        return term
    return None
