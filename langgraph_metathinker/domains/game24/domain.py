"""Game of 24 as a Domain: its states and moves, and the expression that a reply offers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NotRequired, TypedDict

from langgraph_metathinker.answers.markers import find_marks
from langgraph_metathinker.answers.parts import answering_text
from langgraph_metathinker.domains.base import Domain, Move, Verdict
from langgraph_metathinker.domains.game24 import solver
from langgraph_metathinker.domains.game24.expression import (
    MAX_LENGTH,
    ExpressionError,
    Term,
    operations,
    parse,
    plain_arithmetic,
    verify,
)
from langgraph_metathinker.domains.game24.question import read_puzzle


class Position(TypedDict):
    """A puzzle, as dealt or after some moves."""

    numbers: list[int]
    target: int
    hand: NotRequired[list[str]]  # after a move: the expression behind each number that is left


@dataclass
class Game24(Domain):
    """Reach a target from two to six numbers, each used once, with + - * / and brackets.

    Args:
        finish: Whether code solves the puzzle, or proves it unsolvable, when a search by the model fails.
    """

    finish: bool = True

    goal = "Use each number exactly once, with only + - * / and brackets. The answer is one expression."
    rules = (
        "Reach the target with + - * /, using each number exactly once. "
        "A move combines two of the numbers into one. "
        "Write one move a line: a + b = c (left: the numbers left)"
    )
    examples = (
        (
            "Numbers: 2 3 5 12. Target: 24",
            "5 - 3 = 2 (left: 2 2 12)\n12 / 2 = 6 (left: 3 5 6)\n"
            "3 + 5 = 8 (left: 2 8 12)\n2 * 3 = 6 (left: 5 6 12)",
        ),
        (
            "Numbers: 4 7 13. Target: 24",
            "13 - 7 = 6 (left: 4 6)\n4 + 7 = 11 (left: 11 13)\n4 * 7 = 28 (left: 13 28)",
        ),
    )

    def recognize(self, question: str) -> Position | None:
        puzzle = read_puzzle(question)
        return Position(numbers=puzzle[0], target=puzzle[1]) if puzzle else None

    def check(self, start: Position, answer: str) -> Verdict:
        return verify(answer, start["numbers"], start["target"])

    def describe(self, state: Position) -> str:
        return f"Numbers: {_listed(_hand(state))}. Target: {state['target']}"

    def play(self, state: Position, line: str) -> Move | None:
        move = read_move(line, _hand(state))
        if move is None:
            return None
        left, sign, right, rest = move
        hand = [left.combine(sign, right), *rest]
        text = f"{_step(left, sign, right)} (left: {_listed(hand)})"
        after = Position(numbers=state["numbers"], target=state["target"], hand=[term.text for term in hand])
        if len(hand) > 2:
            return Move(text, after)
        if len(hand) == 1 and hand[0].value == state["target"]:
            return Move(text, after, answer=hand[0].text)
        # With two numbers left, trying the six last steps is cheaper than asking the model for one.
        for a, last_sign, b in operations(*hand) if len(hand) == 2 else ():
            if (whole := a.combine(last_sign, b)).value == state["target"]:
                return Move(
                    f"{text}, then {_step(a, last_sign, b)} (found by code)", after, answer=whole.text
                )
        return Move(text, after, dead_end=True)

    def find_answer(self, start: Position, reply: str, finished: bool) -> str | None:
        return find_expression(reply, start["numbers"], start["target"], finished)

    def solve(self, start: Position, seconds: float) -> str | None:
        if not self.finish:
            raise NotImplementedError
        return solver.solve(start["numbers"], start["target"], seconds)


def _hand(state: Position) -> list[Term]:
    if "hand" in state:
        return [parse(expression) for expression in state["hand"]]
    return [Term.of(number) for number in state["numbers"]]


def _listed(hand: Sequence[Term]) -> str:
    return " ".join(map(str, sorted(term.value for term in hand)))


def _step(left: Term, sign: str, right: Term) -> str:
    a, b = (
        f"({term.value})" if term.value < 0 or term.value.denominator > 1 else str(term.value)
        for term in (left, right)
    )
    return f"{a} {sign} {b} = {left.combine(sign, right).value}"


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


# A run of arithmetic takes in forbidden operations, functions and variables too. Otherwise a solution
# that the model never gave would be lifted out of "4! * 1" or "log(8 / (3 - 8/3))".
_EQUATION = re.compile(
    r"""(?: \d\.\d | [-+*/^!%⌊⌋⌈⌉()\[\]{}=\ \t\d]
          | (?<![A-Za-z]) \\? (?: [A-Za-z][A-Za-z_.]{0,20}+ \d{0,2} (?=\()
                | (?:sqrt|log|ln|exp|abs|sin|cos|tan|b?mod|[lr]?floor|[lr]?ceil|pi|squared|cubed)
                  (?![A-Za-z]) _? )
          | (?<=[-+*/]\ ) [b-z] \b (?!\.\w) | \b [b-z] (?=\ [-+*/]) | \|(?=[\d(]) | (?<=[\d)])\|
        )++""",
    re.VERBOSE,
)
_LIST_MARK = re.compile(r"^ *+(?:[-*] |\d\d?[.)] )", re.MULTILINE)
_OPERATION = re.compile(r"[\d)\]!] *+[-+*/^(]")


def find_expression(reply: str, numbers: Sequence[int], target: int, finished: bool) -> str | None:
    """The marked expression, right or wrong. With none marked, the last that uses the whole hand."""
    text = answering_text(reply, finished)
    marks = [mark for mark in find_marks(text) if mark.text]
    if not finished and not (marks and marks[-1].complete):
        return None
    if marks and (marked := _equations(marks[-1].text)):
        return _last_with_hand(marked, numbers) or _tidy(marked[0][0])
    if not finished:
        return None
    equations = _equations(text)
    claims = [expression for expression, sides in equations if str(target) in sides]
    return _last_with_hand(equations, numbers) or (_tidy(claims[-1]) if claims else None)


def _equations(text: str) -> list[tuple[str, list[str]]]:
    """For each run of arithmetic, its side with the most numbers, and all its sides."""
    equations = []
    for run in _EQUATION.findall(_LIST_MARK.sub("", plain_arithmetic(text))):
        sides = [_trim(side) for side in run.split("=")]
        expression = max(sides, key=lambda side: len(_numbers(side)))
        if len(_numbers(expression)) > 1 and _OPERATION.search(expression):
            equations.append((expression, sides))
    return equations


def _last_with_hand(equations: list[tuple[str, list[str]]], numbers: Sequence[int]) -> str | None:
    hand = sorted(map(str, numbers))
    return next((_tidy(each) for each, _ in reversed(equations) if sorted(_numbers(each)) == hand), None)


def _numbers(expression: str) -> list[str]:
    return re.findall(r"\d+", expression)


def _trim(side: str) -> str:
    """Drop the emphasis and the brackets that belong to the sentence around an expression."""
    side = side.lstrip(" \t*!)").rstrip(" \t*(-")
    if side.startswith("(") and side.count("(") == side.count(")") + 1:
        return side[1:]
    return side


def _tidy(expression: str) -> str:
    try:
        return parse(expression).text
    except ExpressionError:
        return expression  # for the verifier to refuse, with its reason
