"""The Domain protocol, and the values that domains and checkers return."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable


@dataclass(frozen=True)
class Verdict:
    """What a checker says of an answer: `Verdict(True)` confirms it, `Verdict(False, "why")` refutes it.

    Args:
        ok: A truth value, such as a bool, a NumPy bool or a regular expression's match.
        reason: Why the answer is wrong. The next attempt is told this.

    Raises:
        TypeError: If `ok` is a value that would count as true whatever it said: text such as "False",
            another Verdict, or a function or a coroutine that was never run.
    """

    ok: bool
    reason: str = ""

    def __post_init__(self) -> None:
        ok: object = self.ok
        if (isinstance(ok, str | bytes | Verdict | Awaitable) or callable(ok)) and ok:
            raise TypeError(f"A Verdict takes True or False first, then a reason, but it got {ok!r:.80}.")
        object.__setattr__(self, "ok", bool(ok))


@dataclass(frozen=True)
class Move:
    """A legal move in a domain's search.

    Args:
        text: The move as the model and the user see it.
        state: The state that it leads to, as plain JSON.
        answer: The whole answer, if this move wins.
        dead_end: True if no move from here can win.
    """

    text: str
    state: Any
    answer: str | None = None
    dead_end: bool = False


@runtime_checkable
class Domain(Protocol):
    """A family of questions that code can recognise and check.

    Subclass it and write `recognize` and `check`. To have searches walk the domain's own states instead
    of free-text thoughts, also set `rules` and write `play`. States are checkpointed: keep them plain JSON.
    """

    goal: str = ""
    """Tells a linear style what an answer must be, where the question leaves that unsaid."""

    rules: str = ""
    """Tells the model the goal and how to write a move."""

    examples: Sequence[tuple[str, str]] = ()
    """Pairs of a described state and good moves from it, one a line."""

    def recognize(self, question: str) -> Any | None:
        """The starting state, or None if the question is not one of this domain's."""

    def check(self, start: Any, answer: str) -> Verdict | None:
        """Confirm or refute an answer, or return None for no objection."""

    def play(self, state: Any, line: str) -> Move | None:
        """The move that a line of the model's reply names, or None if it is not legal here."""
        return None

    def describe(self, state: Any) -> str:
        """The state as the model sees it. States with one description are searched once."""
        return str(state)

    def find_answer(self, start: Any, reply: str, finished: bool) -> str | None:
        """The answer in a linear style's reply. None leaves it to the general reader."""
        return None

    def solve(self, start: Any, seconds: float) -> str | None:
        """Finish a failed search in code: an answer, or None as proof that there is none.

        Raise TimeoutError once `seconds` have passed, or NotImplementedError to give no help.
        """
        raise NotImplementedError
