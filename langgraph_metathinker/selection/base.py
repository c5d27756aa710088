"""What a selector or a policy is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

from langgraph_metathinker.jobs import Routine
from langgraph_metathinker.llm import Caller
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.results import Attempt
from langgraph_metathinker.selection.kinds import Guess, guess_kind
from langgraph_metathinker.selection.table import ranked
from langgraph_metathinker.styles import Style
from langgraph_metathinker.vocabulary import Effort, Kind


@dataclass(frozen=True)
class Choice:
    """An attempt to make, and why."""

    style: Style
    kind: Kind
    rationale: str
    memo: Any = None
    """Plain JSON that comes back as `TurnView.memo` for the rest of the turn."""
    candidate: str | None = None
    """The name of the model that makes it. If a selector leaves it out, the policy fills it in."""
    may_be_open: bool = False
    """The request may have no definite answer, so the reply settles its kind."""
    as_written: bool = False
    """The style was asked for by name or measured, so even a model that thinks by itself is given it."""
    ask_confidence: bool = False
    output_limit: int | None = None
    """A cap on the call's whole output, thinking included."""


@dataclass(frozen=True)
class TurnView:
    """A turn so far: the question, the settings that bear on it, and the attempts that were made."""

    problem: Problem
    styles: Mapping[str, Style]
    """The styles on offer."""
    caller: Caller | None = None
    """None where no model can be asked, as in cross-validation."""
    effort: Effort = "low"
    kind: Kind | None = None
    """The kind, if the user, a domain or an earlier attempt has settled it."""
    may_be_open: bool = False
    """As in the last `Choice`."""
    recognised: bool = False
    """A domain recognised the question."""
    searchable: bool = False
    """That domain has moves for a search."""
    has_checks: bool = False
    """A checker or a domain will judge each answer."""
    named_style: Style | None = None
    """The style that the request's options name."""
    named_candidate: str | None = None
    candidates: Sequence[str] = ()
    """The names that a selector may choose among, cheapest first."""
    attempts: list[Attempt] = field(default_factory=list)
    max_attempts: int | None = None
    """How many attempts the run's recursion limit leaves room for."""
    interrupted: bool = False
    """A limit or a fault has ended the turn, or its reply has already gone to the user."""
    unsolvable: bool = False
    """Code has proved that there is no answer."""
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


class Selector:
    """Chooses how a turn starts. What happens after that is up to the policy."""

    synthesize = False
    """Whether the policy may ask for `new_style`."""
    picks_candidate = False
    """Whether it judges how strong a model a request needs. If not, an open one goes to the strongest."""

    def choose(self, view: TurnView) -> Routine[Choice]:
        """The question's kind and its first style."""
        raise NotImplementedError

    def new_style(self, view: TurnView) -> Routine[Choice | None]:
        """A style written for this question after others have failed, or None if none could be written."""
        raise NotImplementedError


def by_table(view: TurnView, kind: Kind, reason: str) -> Choice:
    """The table's first style for a kind. `reason` is the start of a sentence."""
    style = view.untried(kind)[0]
    return Choice(style, kind, f"{reason}, which calls for {style.name} ({style.description}).")
