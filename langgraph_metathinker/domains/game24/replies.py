"""Find the expression that a reply offers as its solution."""

import re
from collections.abc import Sequence

from langgraph_metathinker.answers import strip_thinking
from langgraph_metathinker.answers.markers import find_marks
from langgraph_metathinker.domains.game24.expression import ExpressionError, parse, plain_arithmetic

# Forbidden operations are part of the run, or "4! * 1" would be read as something the model never said.
_EQUATION = re.compile(r"(?:sqrt|\d\.\d|[-+*/^!()\[\]{}= \t\d])++")
_BULLET = re.compile(r"^ *+(?:[-*] |\d\d?[.)] )", re.MULTILINE)
_OPERATION = re.compile(r"[\d)\]!] *+[-+*/^(]")


def find_expression(reply: str, numbers: Sequence[int], target: int, finished: bool) -> str | None:
    """The marked expression, right or wrong. With none marked, the last that uses the whole hand."""
    text = strip_thinking(reply)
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
    for run in _EQUATION.findall(_BULLET.sub("", plain_arithmetic(text))):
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
