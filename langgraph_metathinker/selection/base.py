"""What every selector is given and gives back, and how one behaves unless it knows better."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

from langgraph_metathinker.answers import same_answer
from langgraph_metathinker.jobs import Routine
from langgraph_metathinker.llm import Caller
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.results import Attempt, answered
from langgraph_metathinker.selection.kinds import Guess, guess_kind
from langgraph_metathinker.selection.table import pays, ranked, reliability
from langgraph_metathinker.styles import Style
from langgraph_metathinker.vocabulary import Effort, Kind


@dataclass(frozen=True)
class Choice:
    style: Style
    kind: Kind
    rationale: str
    memo: Any = None
    """Plain JSON that comes back to the selector for the rest of the turn."""


@dataclass(frozen=True)
class TurnView:
    problem: Problem
    styles: Mapping[str, Style]
    """The styles on offer."""
    caller: Caller
    effort: Effort = "low"
    kind: Kind | None = None
    """The kind, if the user, a domain or an earlier attempt has settled it."""
    recognised: bool = False
    """A domain recognised the question."""
    searchable: bool = False
    """That domain has moves for a search."""
    attempts: list[Attempt] = field(default_factory=list)
    memo: Any = None

    @cached_property
    def guess(self) -> Guess:
        if self.kind:
            return Guess(self.kind, True, self.kind)
        return guess_kind(self.problem.question, self.problem.choices)

    @property
    def closed_kind(self) -> Kind:
        """The likeliest kind that has an answer to find, unless the user said `open`."""
        return cast(Kind, self.guess.closed_kind)

    @property
    def likely_kind(self) -> Kind:
        return cast(Kind, self.guess.kind)

    def untried(self, kind: Kind) -> list[Style]:
        """The styles still to try, in the table's order."""
        tried = {attempt["style"] for attempt in self.attempts}
        return [style for style in ranked(self.styles, kind, self.searchable) if style.name not in tried]


@dataclass(frozen=True)
class Vote:
    winner: Attempt
    agreed: bool
    confidence: float | None = None


class Selector:
    def check_styles(self, styles: Mapping[str, Style]) -> None:
        """Raise ValueError if this selector cannot work with the styles on offer."""

    def choose(self, view: TurnView) -> Routine[Choice]:
        """The first style of a turn."""
        raise NotImplementedError

    def choose_again(self, view: TurnView) -> Routine[Choice | None]:
        """The style after a failed attempt or, at high effort, an unconfirmed one. None ends the turn."""
        yield from ()
        kind = view.likely_kind
        untried = view.untried(kind)
        if standing := [attempt["style"] for attempt in answered(view.attempts)]:
            # A search costs too much for a second opinion.
            untried = [style for style in untried if not style.search and pays(style.name, kind, standing)]
        return next_choice(view, untried[0]) if untried else None

    def vote(self, view: TurnView) -> Vote:
        """Pick among attempts whose answers stand: the most votes, then the most reliable style."""
        standing = answered(view.attempts)

        def weight(attempt: Attempt) -> tuple[int, tuple[float, int]]:
            return votes_for(attempt, standing), reliability(attempt["style"], view.likely_kind)

        winner = max(standing, key=weight)
        return Vote(winner, agreed=votes_for(winner, standing) > 1)


def votes_for(attempt: Attempt, standing: list[Attempt]) -> int:
    return sum(same_answer(attempt["answer"] or "", other["answer"] or "") for other in standing)


def answer_numbers(answers: Sequence[str]) -> list[int]:
    """The same number for answers that differ only in how they are written."""
    return [next(i for i, other in enumerate(answers) if same_answer(answer, other)) for answer in answers]


def next_choice(view: TurnView, style: Style) -> Choice:
    last = view.attempts[-1]
    ending = _ENDINGS[last["outcome"]].format(last["style"])
    return Choice(style, view.likely_kind, f"{ending}, so {style.name} is next.")


def by_table(view: TurnView, kind: Kind, reason: str) -> Choice:
    """The table's first style for a kind. `reason` is the start of a sentence."""
    style = view.untried(kind)[0]
    return Choice(style, kind, f"{reason}, which calls for {style.name} ({style.description}).")


_ENDINGS = {
    "unchecked": "The answer of {} needs a second opinion",
    "refuted": "The answer of {} was refuted",
    "cut_off": "The {} attempt was cut off",
    "no_answer": "The {} attempt gave no answer",
}
