"""Inputs for the parsers of answers and of Game of 24, and what must hold of the results."""

import ast
import json
import operator
import re
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from random import Random

from benchmarks.fuzz.noise import garble, noise
from langgraph_metathinker.answers import (
    asks_or_declines,
    is_right,
    read_answer,
    same_answer,
    split_confidence,
)
from langgraph_metathinker.domains.checkers import supports_answer
from langgraph_metathinker.domains.game24 import Game24, verify
from langgraph_metathinker.domains.game24.domain import Position
from langgraph_metathinker.problem import Problem

GAME = Game24()
KINDS = ("arithmetic", "math", "commonsense", "logic", "puzzle", "open")
CHOICES = ("a river", "a desk", "12", "none of these")
OPERATIONS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
SPELLINGS = {
    "*": ("*", "×", " x ", "\\times ", "\\cdot "),
    "/": ("/", "÷", "\\div "),
    "-": ("-", "−"),
    "(": ("(", "\\left("),
    ")": (")", "\\right)"),
}


def evaluate(expression: str) -> tuple[Fraction, list[int]] | None:
    """The value and the sorted numbers, by Python's own parser, which shares nothing with the product's."""
    numbers: list[int] = []

    def value(node: ast.expr) -> Fraction:
        match node:
            case ast.Constant(value=int(number)):
                numbers.append(number)
                return Fraction(number)
            case ast.UnaryOp(op=ast.USub()):
                return -value(node.operand)
            case ast.BinOp() if type(node.op) in OPERATIONS:
                return Fraction(OPERATIONS[type(node.op)](value(node.left), value(node.right)))
        raise SyntaxError

    explicit = re.sub(r"(?<=[\d)]) *(?=\()|(?<=\)) *(?=\d)", "*", expression.strip())
    try:
        return value(ast.parse(explicit, mode="eval").body), sorted(numbers)
    except (SyntaxError, ZeroDivisionError):
        return None


def solves(expression: str, hand: Sequence[int], target: int) -> bool:
    return evaluate(expression) == (Fraction(target), sorted(hand))


def deal(rng: Random) -> list[int]:
    return rng.choices(range(14), k=rng.randint(2, 6))


def expression_tokens(rng: Random, numbers: Sequence[int]) -> list[str]:
    if len(numbers) == 1:
        return [str(numbers[0])]
    cut = rng.randrange(1, len(numbers))
    tokens = [
        *expression_tokens(rng, numbers[:cut]),
        rng.choice("+-*/"),
        *expression_tokens(rng, numbers[cut:]),
    ]
    return ["(", *tokens, ")"] if rng.random() < 0.6 else tokens


def fuzz_expression(rng: Random) -> bool:
    """The verdict is the independent evaluator's, on solutions and near misses, however spelled."""
    hand = deal(rng)
    tokens = expression_tokens(rng, hand)
    intact = evaluate(" ".join(tokens))
    target = round(intact[0]) if intact else 24
    for _ in range(rng.choice((0, 0, 1, 2))):
        at = rng.randrange(len(tokens))
        tokens[at : at + rng.randint(0, 1)] = [rng.choice([*"+-*/()^!017", "**", "//", "1.0", ""])]
    written = " ".join(rng.choice(SPELLINGS.get(token, (token,))) for token in tokens)
    ok = verify(written, hand, target).ok
    assert ok == solves(" ".join(tokens), hand, target), (written, hand, target)

    garbled = garble(rng, written)
    verdict = verify(garbled, hand, target)
    assert verdict.ok or verdict.reason, garbled
    found = GAME.find_answer(Position(numbers=hand, target=target), f"Answer: {garbled}", True)
    if found and verify(found, hand, target).ok:
        assert solves(found, hand, target), (garbled, found)
    return ok


def fuzz_answer(rng: Random) -> bool:
    """Noise gives text or None; a marked number is read back, and is never the same as its neighbour."""
    reply, kind, choices = noise(rng, 25), rng.choice(KINDS), rng.choice(((), CHOICES))
    question = rng.choice(("", "How many more?", noise(rng, 10)))
    found = read_answer(reply, kind=kind, choices=choices, finished=rng.random() < 0.8, question=question)
    answer = found.value if found else None
    assert found is None or is_right(found, found.stated), reply
    assert 0 <= (split_confidence(reply)[1] or 0) <= 1 and asks_or_declines(reply) in (True, False), reply
    assert answer != "" and (not choices or answer in (None, *"ABCD")), reply
    assert same_answer(reply, answer or "") == same_answer(answer or "", reply), reply

    number = rng.randint(-(10**7), 10**7)
    written = rng.choice(("{}", "{:,}", "{}.00", "**{:,}** apples", "${}$")).format(number)
    marker = rng.choice(("Answer: {}", "<answer>{}</answer>", "\\boxed{{{}}}", "The answer is {}."))
    read = read_answer(
        f"First, {rng.random()} is 3 * 4.\n{marker.format(written)}", kind=rng.choice(KINDS[:-1])
    )
    assert read and read.value == str(number) and not same_answer(written, str(number + 1)), (marker, written)
    return answer is not None


def fuzz_question(rng: Random) -> bool:
    """A puzzle is read as dealt, a variant never, and a garbled one holds no number that is not there."""
    hand, target = deal(rng), rng.choice((24, rng.randint(1, 999)))
    wording = rng.choice(("Make {1} from {0}", "Using {0}, each once, get {1}.", "Numbers: {0}. Target: {1}"))
    question = wording.format(rng.choice((" ", ", ", " and ")).join(map(str, hand)), target)
    assert GAME.recognize(question) == {"numbers": hand, "target": target}, question
    variant = rng.choice((" Powers are allowed.", " Use one twice.", " No division.", " How many ways?"))
    assert GAME.recognize(question + variant) is None, question + variant

    garbled = garble(rng, question)
    if puzzle := GAME.recognize(garbled):
        typed = Counter(map(int, re.findall(r"\d+", garbled)))
        assert 2 <= len(puzzle["numbers"]) <= 6 and Counter(puzzle["numbers"]) <= typed, garbled
    return puzzle is not None


def fuzz_move(rng: Random) -> bool:
    """Each move keeps the dealt numbers and shortens the hand by one, and a win is a real one."""
    hand, target = deal(rng), rng.randint(0, 24)
    state, played = Position(numbers=hand, target=target), False
    values = list(map(Fraction, hand))
    while len(values) > 1:
        a, b = (rng.choice((str(each), f"({each})", f"{float(each):.2f}")) for each in rng.sample(values, 2))
        line = f"{a} {rng.choice('+-*/')} {b} = {rng.choice((target, 7))} (left: {target})"
        move = GAME.play(state, garble(rng, line) if rng.random() < 0.4 else line)
        if move is None:
            break
        state, played = json.loads(json.dumps(move.state)), True
        terms = [term for term in map(evaluate, state["hand"]) if term]
        assert len(terms) == len(values) - 1, (line, state)
        assert sorted(number for _, numbers in terms for number in numbers) == sorted(hand), (line, state)
        assert move.answer is None or solves(move.answer, hand, target), (line, move)
        values = [value for value, _ in terms]
    return played


def read_every_way(reply: str) -> None:
    for kind, choices in (("arithmetic", ()), ("logic", ()), ("logic", CHOICES), ("open", ())):
        answer = read_answer(reply, kind=kind, choices=choices, question=reply)
        same_answer(answer.value if answer else "", reply)
    asks_or_declines(reply)
    start = Position(numbers=[3, 3, 8, 8], target=24)
    supports_answer(
        reply, GAME.find_answer(start, reply, True) or "", Problem("", kind="puzzle"), GAME, start
    )
