"""What a selector or a policy is given, what it gives back, and the choice that needs no model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

from langgraph_metathinker.domains.base import Domain
from langgraph_metathinker.jobs import Routine
from langgraph_metathinker.models.caller import Caller
from langgraph_metathinker.problem import Problem, split_choices
from langgraph_metathinker.request import Request
from langgraph_metathinker.results import Attempt, Turn, new_turn
from langgraph_metathinker.selection.kinds import Guess, guess_kind, needs_prose
from langgraph_metathinker.selection.table import ranked
from langgraph_metathinker.styles import ADAPTIVE, DIRECT, NONE, TERSE, Style
from langgraph_metathinker.vocabulary import Effort, Kind

MAX_POINTS = 8
"""A longer run of lettered lines is always taken for choices."""


@dataclass(frozen=True)
class Plan:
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

    def after(self, sentence: str) -> "Plan":
        """The same plan, with a sentence before its rationale."""
        return replace(self, rationale=f"{sentence} {self.rationale}")


class Previous(NamedTuple):
    """The candidate that a conversation is on, and the index of the first reply of its run."""

    candidate: str
    since: int


@dataclass(frozen=True)
class TurnView:
    """A turn as a policy sees it: the question, the settings that bear on it, and the attempts so far."""

    problem: Problem
    styles: Mapping[str, Style]
    """The styles on offer."""
    turn: Turn = field(default_factory=new_turn)
    request: Request = field(default_factory=lambda: Request(()))
    effort: Effort = "low"
    domain: Domain | None = None
    """The domain that recognised the question."""
    has_checks: bool = False
    """A checker or a domain will judge each answer."""
    previous: Previous | None = None
    max_attempts: int | None = None
    """How many attempts the run's recursion limit leaves room for."""
    caller: Caller | None = None
    """None where no model can be asked, as in cross-validation."""

    def changed(self, **keys: Any) -> "TurnView":
        """The same view of a turn with these keys changed."""
        return replace(self, turn=cast(Turn, {**self.turn, **keys}))

    @property
    def attempts(self) -> list[Attempt]:
        return self.turn["attempts"]

    @property
    def kind(self) -> Kind | None:
        return self.turn["kind"]

    @property
    def may_be_open(self) -> bool:
        return self.turn["may_be_open"]

    @property
    def is_plain(self) -> bool:
        return self.turn["is_plain"]

    @property
    def memo(self) -> Any:
        return self.turn["memo"]

    @cached_property
    def needs_prose(self) -> bool:
        """The wording of the request, or of the one that it follows, shows that a bare answer will not do."""
        if self.problem.choices:
            return False
        earlier = [message.text for message in self.problem.history if message.type == "human"][-1:]
        # An everyday question with no choices is seldom a quiz.
        is_everyday = (self.kind or self._guess.kind) == "commonsense"
        return is_everyday or any(map(needs_prose, [self.problem.question, *earlier]))

    @cached_property
    def _guess(self) -> Guess:
        return guess_kind(self.problem.question, self.problem.choices)

    @cached_property
    def guess(self) -> Guess:
        """The kind that is settled, or else the classifier's."""
        if self.kind:
            return Guess(self.kind, True, self.kind)
        return (
            replace(self._guess, sure=False)
            if self.needs_prose and self._guess.kind != "open"
            else self._guess
        )

    @cached_property
    def lists_points(self) -> bool:
        """The lettered lines may be points to cover or questions to answer, and not choices."""
        problem = self.problem
        if not (problem.choices and problem.message and split_choices(problem.message.text)[1]):
            return False
        if len(problem.choices) > MAX_POINTS:
            return False
        bare = guess_kind(problem.question)
        reads_as_open = bare.kind == "open" and (bare.sure or "?" not in problem.question)
        holds_questions = any(choice.endswith("?") for choice in problem.choices)
        return reads_as_open or holds_questions or needs_prose(problem.question)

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
        is_searchable = bool(self.domain and self.domain.rules)
        styles = [style for style in ranked(self.styles, kind, is_searchable) if style.name not in tried]
        if not tried:
            return styles
        # A later attempt may win, and its text is then the reply, so a turn that began in prose stays in it.
        in_prose = self.needs_prose or self.may_be_open or ADAPTIVE.name in tried
        return [style for style in styles if style != ADAPTIVE and not (in_prose and style in TERSE)]


class Selector:
    """Chooses how a turn starts. What happens after that is up to the policy."""

    synthesize = False
    """Whether the policy may ask for `new_style`."""
    picks_candidate = False
    """Whether it judges how strong a model a request needs. If not, an open one goes to the strongest."""

    def choose(self, view: TurnView, candidates: Sequence[str] = ()) -> Routine[Plan]:
        """The question's kind, its first style, and perhaps one of the candidates."""
        raise NotImplementedError

    def new_style(self, view: TurnView) -> Routine[Plan | None]:
        """A style written for this question after others have failed, or None if none could be written."""
        raise NotImplementedError


def by_table(view: TurnView, kind: Kind, reason: str) -> Plan:
    """The table's first style for a kind. `reason` is the start of a sentence."""
    style = view.untried(kind)[0]
    return Plan(style, kind, f"{reason}, which calls for {style.name} ({style.description}).")


def without_model(view: TurnView) -> Plan:
    """The first attempt as `auto` chooses it: the table's style if the kind is sure, and otherwise prose."""
    if view.is_plain:
        return Plan(NONE, "open", "The request is sent as it was written.")
    if view.domain:
        return by_table(view, view.likely_kind, "Code recognised a puzzle that it can check")
    if view.guess.sure:
        return by_table(view, view.likely_kind, f"The question reads as {view.likely_kind}")
    if not view.problem.choices or view.lists_points:
        return in_prose(view)
    if ADAPTIVE in view.styles.values():
        return Plan(ADAPTIVE, view.closed_kind, "The kind of question is unclear, so the model decides.")
    # With choices only a letter is wanted, so even a terse style will do.
    return by_table(view, view.closed_kind, f"The question is most like {view.closed_kind}")


def in_prose(view: TurnView) -> Plan:
    """One call that suits both a person and a problem. Its reply shows which the request was."""
    style = view.styles.get(ADAPTIVE.name) or view.styles.get("cot", DIRECT)
    doubt = "The request may need more than a bare answer" if view.needs_prose else "The kind is unclear"
    return Plan(style, view.closed_kind, f"{doubt}, so {style.name} replies in full.", may_be_open=True)
