"""Game of 24 as a Domain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NotRequired, TypedDict

from langgraph_metathinker.domains.base import Domain, Move, Verdict
from langgraph_metathinker.domains.game24 import solver
from langgraph_metathinker.domains.game24.expression import parse, verify
from langgraph_metathinker.domains.game24.moves import read_move
from langgraph_metathinker.domains.game24.question import read_puzzle
from langgraph_metathinker.domains.game24.replies import find_expression
from langgraph_metathinker.domains.game24.terms import Term, operations


class State(TypedDict):
    numbers: list[int]
    target: int
    hand: NotRequired[list[str]]  # after a move: the expression behind each number that is left


@dataclass
class Game24(Domain):
    """Reach a target from two to six numbers, each used once, with + - * / and brackets.

    With `finish`, code solves the puzzle, or proves it unsolvable, when a search by the model fails.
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

    def recognize(self, question: str) -> State | None:
        puzzle = read_puzzle(question)
        return State(numbers=puzzle[0], target=puzzle[1]) if puzzle else None

    def check(self, start: State, answer: str) -> Verdict:
        return verify(answer, start["numbers"], start["target"])

    def describe(self, state: State) -> str:
        return f"Numbers: {_listed(_hand(state))}. Target: {state['target']}"

    def play(self, state: State, line: str) -> Move | None:
        move = read_move(line, _hand(state))
        if move is None:
            return None
        left, sign, right, rest = move
        hand = [left.combine(sign, right), *rest]
        text = f"{_step(left, sign, right)} (left: {_listed(hand)})"
        after = State(numbers=state["numbers"], target=state["target"], hand=[term.text for term in hand])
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

    def find_answer(self, start: State, reply: str, finished: bool) -> str | None:
        return find_expression(reply, start["numbers"], start["target"], finished)

    def solve(self, start: State, seconds: float) -> str | None:
        if not self.finish:
            raise NotImplementedError
        return solver.solve(start["numbers"], start["target"], seconds)


def _hand(state: State) -> list[Term]:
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
