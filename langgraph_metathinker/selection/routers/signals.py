"""Signals in a reply's text that its answer may be wrong. A router learns what each is worth."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Literal

Signal = Literal["slip", "unreached", "odd_answer", "hedge", "length"]

# The answer is at the end of a reply, so only this many of its last characters are read.
_MAX_CHARACTERS = 20_000
_WRITTEN_NUMBER = re.compile(r"\d{1,15}(?:,\d{3}){0,5}(?:\.\d{1,15})?")
_HEDGE = re.compile(r"\b(?:however|but|wait|assum\w+|approx\w*|round\w*|might|seems?|unclear)\b|≈", re.I)


@lru_cache(32)  # a turn weighs the same reply at each of its decisions
def read_signals(reply: str, answer: str) -> Mapping[str, float]:
    """The value of each signal. docs/routers.md says what they mean."""
    reply = reply[-_MAX_CHARACTERS:]
    arithmetic = check_arithmetic(reply)
    value = float(answer) if re.fullmatch(r"-?\d{1,15}(?:\.\d{1,15})?", answer) else None
    # The reply's last number is the answer itself. The working should end on the one before it.
    endings = [*arithmetic.results[-1:], *numbers_in(reply)[-2:-1]]
    return {
        "slip": arithmetic.slips > 0,
        "unreached": value is not None
        and bool(arithmetic.results)
        and not any(is_close(ending, value) for ending in endings),
        "odd_answer": value is not None and (value <= 0 or not value.is_integer()),
        "hedge": bool(_HEDGE.search(reply)),
        "length": math.log1p(len(reply)),
    }


def numbers_in(text: str) -> list[float]:
    return [float(number.replace(",", "")) for number in _WRITTEN_NUMBER.findall(text)]


_MAX_STATEMENT = 300

_SPELLINGS = (
    (re.compile(r"\\text\{[^{}]*\}|\\left|\\right|\\[\[\](),$]|\\(?=%)|[$€£]|\*\*"), ""),
    (re.compile(r"(?<=\d),(?=\d{3}\b)"), ""),
    (re.compile(r"\\d?frac\{([^{}]*)\}\{([^{}]*)\}"), r"((\1)/(\2))"),
    (re.compile(r"\\times|\\cdot|[×·]|(?<=\d) x (?=\d)"), "*"),
    (re.compile(r"\\div|÷"), "/"),
    (re.compile(r"[−–]"), "-"),
    (re.compile(r"(?<=\d)(?=\()"), "*"),
    (re.compile(r"(?<=[\w)] )\([^\W\d_]{2}[^()\d+*=]*\)"), ""),  # an aside in words
)
_STATEMENT_BREAK = re.compile(r"[\n;→]|[.,:] |->|=>|</?\w+>")
_NUMBER = r"(?:\d+(?:\.\d+)?|\.\d+)"
_UNIT = re.compile(r"(?<=[\d)])(?: [^\W\d]+(?:/[^\W\d]+)?)+(?= ?(?:[-+*/)]|\.?\s*$))")
_NAME = re.compile(r"[^\W\d]\w*(?: [^\W\d]\w*)*")
_TERM = re.compile(rf"(?<![\w.])(?:({_NUMBER})(?!\w)|{_NAME.pattern})")
_OPERATOR = re.compile(r"[-+*]|/ ?[\d(]| / ")
_EXPRESSION = re.compile(r"[\d.+*/() -]+")
_PROSE = re.compile(r"^[^\d+*/(-]+ (?=[\d(])")
_OPERATORS: Mapping[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


@dataclass(frozen=True)
class Arithmetic:
    slips: int
    """How many equations have sides that differ."""
    results: list[float]
    """The value of each statement, in order."""


def check_arithmetic(reply: str) -> Arithmetic:
    """Recompute `name = expression = value` lines and equations in prose, skipping what cannot be parsed.

    >>> check_arithmetic("pens = 2 * 3\\ntotal = pens + 6 = 13")
    Arithmetic(slips=1, results=[6.0, 13.0])
    """
    named: dict[str, float] = {}
    slips, results = 0, []
    for first, *others in _equations(reply):
        name = first.casefold() if _NAME.fullmatch(first) else None
        sides = others if name else [_PROSE.sub("", first), *others]
        values = [_value(side, named) for side in sides]
        # A side with no operator is not checked: "2 hours = 120 minutes" is a conversion.
        slips += any(
            a is not None and b is not None and _OPERATOR.search(side) and not is_close(a, b)
            for side, (a, b) in zip(sides, pairwise(values), strict=False)
        )
        if name:
            named.pop(name, None)
        if values[-1] is not None:
            results.append(values[-1])
            if name:
                named[name] = values[-1]
    return Arithmetic(slips, results)


def is_close(a: float, b: float) -> bool:
    """Equal, but for rounding to two decimals or writing a share as a percentage."""
    rounding = 0.011 if a % 1 and b % 1 else 1e-6
    return any(math.isclose(a * scale, b, abs_tol=rounding) for scale in (1, 100, 0.01))


def _equations(reply: str) -> Iterator[list[str]]:
    for statement in _STATEMENT_BREAK.split(reply):
        if "=" in statement and len(statement) <= _MAX_STATEMENT:
            for pattern, plain in _SPELLINGS:
                statement = pattern.sub(plain, statement)
            yield [" ".join(side.split()) for side in statement.lstrip("-* ").split("=")]


def _value(side: str, named: Mapping[str, float]) -> float | None:
    def number(term: re.Match[str]) -> str:
        value = float(term[1]) if term[1] else named.get(term[0].casefold())
        return "?" if value is None else f"({value:.12f})"

    side = re.sub(rf"({_NUMBER})%", r"(\1/100)", side.removesuffix("."))
    text = _TERM.sub(number, _UNIT.sub("", side)).strip()
    if not _EXPRESSION.fullmatch(text):
        return None
    try:
        value = _evaluate(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, ArithmeticError):
        return None
    return value if math.isfinite(value) else None


def _evaluate(node: ast.expr) -> float:
    match node:
        case ast.Constant(float(value)):
            return value
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate(operand)
        case ast.BinOp(left, symbol, right) if type(symbol) in _OPERATORS:
            return _OPERATORS[type(symbol)](_evaluate(left), _evaluate(right))
    raise ValueError("not an arithmetic expression")
