"""What `eval` and `collect` measure, and the conditions that they hold fixed for a whole run."""

import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

from langchain_core.runnables import Runnable

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.candidates import Candidate, Price
from langgraph_metathinker.domains.checkers import Checker
from langgraph_metathinker.graph.machine import create_metathinker
from langgraph_metathinker.models.caps import capped
from langgraph_metathinker.models.ladder import Ladder, load_ladder, split_level
from langgraph_metathinker.selection.choosing import SelectorLike
from langgraph_metathinker.styles import BUILT_IN, Style
from langgraph_metathinker.tuning.files import Row
from langgraph_metathinker.tuning.grading import (
    expects_free_text,
    load_checker,
    may_need_judge,
    needs_reference,
)
from langgraph_metathinker.tuning.journal import digest
from langgraph_metathinker.tuning.questions import GAME24, Question
from langgraph_metathinker.vocabulary import Effort, unknown

T = TypeVar("T")
_SELECTORS = ("auto", "prompted")

# A model is asked twice on this share of the questions that it is the reference for.
REPEATED_SHARE = 1 / 3


@dataclass(frozen=True)
class PolicySpec:
    """What `--policy` names: a selector at an effort, or one attempt in a style or by a candidate."""

    name: str
    selector: SelectorLike = "auto"
    effort: Effort = "medium"
    style: str | None = None
    """Runs once, with no selector, whatever the effort."""
    candidate: str | None = None

    def graph(self, model: Any, styles: Sequence[str | Style] | None, budget: Budget) -> Runnable[Any, Any]:
        if self.style and styles:
            own = (each for each in styles if isinstance(each, Style) and each.name == self.style)
            styles = [next(own, self.style)]
        return create_metathinker(
            model, styles=styles, selector=self.selector, effort=self.effort, budget=budget, domains=[GAME24]
        )

    def request(self, question: Question, **options: Any) -> dict[str, Any]:
        """The graph's input for a question."""
        if self.style and expects_free_text(question):  # a named style would otherwise ask for a short answer
            options = {"kind": "open", **options}
        if self.candidate:
            options["candidate"] = self.candidate
        return question.graph_input(**{"style": self.style, **options})

    @cached_property
    def router_digest(self) -> str | None:
        return digest(self.selector.read_bytes().hex()) if isinstance(self.selector, Path) else None


def read_policy(
    text: str, styles: Collection[str], default_effort: Effort = "medium", candidates: Collection[str] = ()
) -> PolicySpec:
    """Read a candidate, `candidate/style`, or a style, selector or router's file with an optional effort."""
    candidate, _, style = text.rpartition("/")
    if text in candidates:
        return PolicySpec(text, effort="low", candidate=text)
    if candidate in candidates and style in styles:
        return PolicySpec(text, effort="low", style=style, candidate=candidate)

    def is_known(name: str) -> bool:
        return name in _SELECTORS or name in styles or Path(name).is_file()

    name, effort = text, str(default_effort)
    if not is_known(text) and (cut := max(text.rfind("@"), text.rfind(":"))) > 0:
        name, effort = text[:cut], text[cut + 1 :]
    if not is_known(name):
        raise unknown("policy", text, [*candidates, *styles, *_SELECTORS, "a router's file"])
    if effort not in get_args(Effort):
        raise unknown("effort", effort, get_args(Effort))
    if name in styles:
        return PolicySpec(text, effort="low", style=name)
    return PolicySpec(text, name if name in _SELECTORS else Path(name), cast(Effort, effort))


@dataclass(frozen=True)
class Conditions:
    """Models are loaded when they are first needed, so that a finished run needs none."""

    models: Sequence[str] = ()
    """As `--model` names them. Empty in a replay."""
    styles: Sequence[str | Style] | None = None
    budget: Budget = field(default_factory=Budget)
    max_output_tokens: int | None = None
    seed: int | None = None
    limit: int | None = None
    prices: Mapping[str, Price] = field(default_factory=dict)
    """By the name of a model or the judge."""
    judge: str | None = None
    """By default the last model."""
    checker: str | None = None
    always_ladder: bool = False
    """Treats even one model as a candidate."""

    @property
    def known_styles(self) -> dict[str, Style]:
        return BUILT_IN | {style.name: style for style in self.styles or () if isinstance(style, Style)}

    @property
    def candidates(self) -> list[str]:
        """The models' names, or nothing if there is one plain model."""
        has_level = any(split_level(name)[1] for name in self.models)
        return list(self.models) if self.always_ladder or has_level or len(self.models) > 1 else []

    @cached_property
    def ladder(self) -> Ladder:
        ladder = load_ladder([Candidate(name, price=self.prices.get(name)) for name in self.models])
        return replace(ladder, plain=not self.candidates)

    @cached_property
    def capped_ladder(self) -> Ladder:
        """The ladder with `max_output_tokens`, which the judge is not held to."""
        if not (cap := self.max_output_tokens):
            return self.ladder
        utility, *rungs = (
            replace(rung, model=capped(rung.model, cap)) for rung in (self.ladder.utility, *self.ladder.rungs)
        )
        return replace(self.ladder, rungs=tuple(rungs), utility=utility)

    @cached_property
    def judge_rung(self) -> Candidate:
        name = self.judge or self.models[-1]
        known = self.ladder.by_name.get(name)
        return known or load_ladder(Candidate(name, price=self.prices.get(name))).rungs[0]

    @cached_property
    def checker_function(self) -> Checker | None:
        return load_checker(self.checker) if self.checker else None

    def needs_reference(self, question: Question) -> bool:
        return not self.checker and needs_reference(question)

    def may_need_judge(self, question: Question) -> bool:
        return not (self.checker and question.gold is None) and may_need_judge(question)

    def sample(self, items: Sequence[T]) -> list[T]:
        """A larger limit only adds to a sample, so a run can be extended."""
        order = list(items)
        if self.seed is not None:
            random.Random(self.seed).shuffle(order)
        return order[: self.limit]

    def repeated(self, questions: Sequence[Question]) -> set[str]:
        """The ids of the questions that the reference answers twice: the first, and others at random."""
        draw = random.Random(0)
        ids = [question.id for question in questions if self.needs_reference(question)]
        return {*ids[:1], *(id for id in ids if draw.random() < REPEATED_SHARE)}

    @cached_property
    def reply_settings(self) -> Row:
        """The settings that change what a model replies."""
        # Version 1 files have a digest from before `adaptive` was built in.
        styles = [each for each in self.known_styles.values() if each is not BUILT_IN.get("adaptive")]
        return {
            "budget": self.budget.model_dump(),
            "max_output_tokens": self.max_output_tokens,
            "prompts": digest([style.definition() for style in styles]),
        }

    def settings(self, datasets: Mapping[str, Sequence[Question]]) -> Row:
        """What must not change within a file. The provider's address stays out, as it may hold a key."""
        unanswered = any(self.needs_reference(each) for questions in datasets.values() for each in questions)
        # These are left out when empty, so that a file of version 1 still matches.
        newer = {
            "candidates": self.candidates,
            "reference": self.models[-1] if unanswered and self.models else None,
            "judge": self.judge if self.judge not in self.models[-1:] else None,
            "checker": self.checker,
        }
        return {
            "model": ", ".join(self.models) or None,
            "seed": self.seed,
            **self.reply_settings,
            "datasets": {
                name: digest([each.fingerprint() for each in questions])
                for name, questions in datasets.items()
            },
            **{name: value for name, value in newer.items() if value},
        }
