"""What a run measures, and the conditions that it holds fixed."""

import random
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.config import name_of, read_config
from langgraph_metathinker.domains.checkers import Checker, import_function
from langgraph_metathinker.models.ladder import Ladder, load_ladder
from langgraph_metathinker.models.prices import is_priced
from langgraph_metathinker.request import Request
from langgraph_metathinker.selection.choosing import SelectorLike
from langgraph_metathinker.settings import Settings, load_settings
from langgraph_metathinker.styles import BUILT_IN, Style
from langgraph_metathinker.tuning.files import Row
from langgraph_metathinker.tuning.journal import reply_id
from langgraph_metathinker.tuning.questions import GAME24, Question
from langgraph_metathinker.tuning.scoring import expects_free_text
from langgraph_metathinker.vocabulary import Effort, digest, unknown

T = TypeVar("T")

AUTO, NONE = "auto", "none"
_SELECTORS = (AUTO, "prompted")


@dataclass(frozen=True)
class PolicySpec:
    """One way to answer: a selector at an effort, or one attempt in a style or by a candidate."""

    name: str
    """Its key among a row's responses. `{style}` stands for the style that it used."""
    selector: SelectorLike | None = None
    effort: Effort = "medium"
    style: str | None = None
    """Runs once, whatever the effort. By default a bare question gets `auto`'s, and any other none."""
    candidate: str | None = None
    confidence: bool | None = None
    """Whether to ask for one. By default the policy decides."""
    config_file: Path | None = None
    """Runs each feature's tuned policy, whatever its rollout."""

    def settings(
        self, model: Any, styles: Sequence[str | Style] | None, budget: Budget | None = None
    ) -> Settings:
        if self.style and styles:
            own = (each for each in styles if isinstance(each, Style) and each.name == self.style)
            styles = None if self.style == NONE else [next(own, self.style)]
        if self.config_file:
            return load_settings(model, config_file=self.config_file, rollout=1, budget=budget)
        return load_settings(
            model, styles=styles, selector=self.selector, effort=self.effort, budget=budget, domains=[GAME24]
        )

    def request(self, question: Question, **options: Any) -> Request:
        style = self.style_for(question)
        if style not in (None, NONE) and expects_free_text(question):  # or it would ask for a short answer
            options = {"kind": "open", **options}
        options = {"style": style, "candidate": self.candidate, "confidence": self.confidence, **options}
        given = {name: value for name, value in options.items() if value is not None}
        # To name the choices is to ask for a style, which is for a tuned policy to decide.
        own = {} if self.config_file else question.request.options
        return replace(question.request, options={**own, **given})

    def style_for(self, question: Question) -> str | None:
        """None if it is left to a selector."""
        return self.style or (NONE if self.candidate and not question.request.is_bare else None)

    @cached_property
    def router_digest(self) -> str | None:
        if self.config_file:
            routers = (each.router for each in read_config(self.config_file).features.values())
            return digest([path.read_bytes().hex() for path in filter(None, [self.config_file, *routers])])
        return digest(self.selector.read_bytes().hex()) if isinstance(self.selector, Path) else None


def read_policy(
    text: str, styles: Collection[str], default_effort: Effort = "medium", candidates: Collection[str] = ()
) -> PolicySpec:
    """Read a candidate, `candidate/style`, or a style, selector or router's file with an optional effort."""
    candidate, _, style = text.rpartition("/")
    if text in candidates:
        return PolicySpec(text, effort="low", candidate=text)
    if candidate in candidates and style in (*styles, NONE):
        return PolicySpec(text, effort="low", style=style, candidate=candidate)

    def is_known(name: str) -> bool:
        return name in (*_SELECTORS, *styles, NONE) or Path(name).is_file()

    name, effort = text, str(default_effort)
    if not is_known(text) and "@" in text:
        name, _, effort = text.rpartition("@")
    if not is_known(name):
        valid = [*candidates, *styles, *_SELECTORS, "a router's file", "any of the last three with @EFFORT"]
        raise unknown("policy", text, valid)
    if effort not in get_args(Effort):
        raise unknown("effort", effort, get_args(Effort))
    if name in (*styles, NONE):
        return PolicySpec(text, effort="low", style=name)
    # Left unnamed, `auto` gives a style only to a bare question, as the graph does.
    selector = None if name == AUTO else name if name in _SELECTORS else Path(name)
    return PolicySpec(text, selector, cast(Effort, effort))


@dataclass(frozen=True)
class Conditions:
    """Models are loaded when they are first needed, so that a finished `eval` needs none."""

    candidates: Sequence[Candidate] = ()
    """Not loaded. Empty in a replay."""
    styles: Sequence[str | Style] | None = None
    budget: Budget | None = None
    """Only the limits that the user gave."""
    max_output_tokens: int | None = None
    seed: int | None = None
    limit: int | None = None
    baseline: str | None = None
    """The candidate whose reply stands in for a missing answer. By default the last."""
    judge: Candidate | None = None
    """By default the baseline."""
    checker: str | None = None
    agent: str | None = None
    """Names the code that makes the requests and gives the score, if that is the user's."""

    @cached_property
    def by_name(self) -> dict[str, Candidate]:
        """The candidates, and the judge."""
        return {name_of(each): each for each in filter(None, [self.judge, *self.candidates])}

    @property
    def names(self) -> list[str]:
        return [name_of(each) for each in self.candidates]

    @property
    def baseline_name(self) -> str:
        return self.baseline or self.names[-1]

    @property
    def judge_name(self) -> str:
        return name_of(self.judge) if self.judge else self.baseline_name

    @property
    def own_styles(self) -> dict[str, Style]:
        return {style.name: style for style in self.styles or () if isinstance(style, Style)}

    @property
    def known_styles(self) -> dict[str, Style]:
        return BUILT_IN | self.own_styles

    @cached_property
    def ladder(self) -> Ladder:
        return load_ladder(list(self.candidates))

    @cached_property
    def judge_rung(self) -> Candidate:
        return self.ladder.by_name.get(self.judge_name) or load_ladder(self.judge).rungs[0]

    @cached_property
    def checker_function(self) -> Checker | None:
        return import_function(self.checker, "--checker") if self.checker else None

    def rung(self, name: str) -> Candidate:
        """A candidate or the judge, loaded."""
        return self.ladder.by_name.get(name) or self.judge_rung

    def require_prices(self, names: Iterable[str], needed_by: str) -> None:
        if unpriced := dict.fromkeys(name for name in names if not is_priced(self.rung(name))):
            raise ValueError(
                f"{needed_by} needs a price for every model, and none is known for {', '.join(unpriced)}. "
                "Give one with --price."
            )

    def needs_reference(self, question: Question) -> bool:
        """Whether only another reply can grade this question. Code verifies a Game of 24 answer."""
        if self.checker or self.agent or question.gold is not None:
            return False
        return bool(question.choices) or not (question.request.is_bare and GAME24.recognize(question.text))

    def sample(self, items: Sequence[T]) -> list[T]:
        """A larger limit only adds to a sample, so a run can be extended."""
        order = list(items)
        if self.seed is not None:
            random.Random(self.seed).shuffle(order)
        return order[: self.limit]

    def identity(self, name: str) -> Any:
        """What a candidate's replies depend on. Its price and its name are no part of that."""
        each = self.by_name[name]
        model = name_of(replace(each, name=""))
        return [model, each.base_url, str(each.style)] if each.base_url or each.style else model

    def reply_id(self, policy: PolicySpec, style: str | None, **how: Any) -> str:
        """Names a policy's reply. `style` is what `style_for` gave."""
        own = [each.definition() for name, each in self.own_styles.items() if style in (None, name)]
        if policy.candidate or style:
            how |= {"style": style or AUTO, "confidence": policy.confidence}
        else:
            how |= {"selector": policy.router_digest or policy.selector or AUTO, "effort": policy.effort}
        models = map(self.identity, [policy.candidate] if policy.candidate else self.names)
        return reply_id(
            list(models),
            self.budget,
            max_output_tokens=self.max_output_tokens,
            styles=own,
            agent=self.agent,
            **how,
        )

    def method(self) -> Row:
        """Replies that were got and graded under the same method can be shown side by side."""
        own = [style.definition() for style in self.own_styles.values()]
        return {
            "model": ", ".join(self.names) or None,
            "budget": (self.budget or Budget()).model_dump(),
            "max_output_tokens": self.max_output_tokens,
            "prompts": digest(own) if own else None,
            "baseline": self.baseline if self.baseline not in self.names[-1:] else None,
            "judge": self.judge_name if self.judge and self.judge_name != self.baseline_name else None,
            "checker": self.checker,
            "agent": self.agent,
        }

    def describe(self, datasets: Mapping[str, Sequence[Question]], policies: Sequence[PolicySpec]) -> Row:
        """What a report needs to know of a run. The provider's address stays out, as it may hold a key."""
        return self.method() | {
            "candidates": self.names if len(self.names) > 1 else [],
            "seed": self.seed,
            "replay": False,
            "datasets": {name: digest(list(map(_fingerprint, each))) for name, each in datasets.items()},
            "policies": {policy.name: policy.effort for policy in policies},
            "routers": {policy.name: policy.router_digest for policy in policies if policy.router_digest},
            "planned": {name: len(each[: self.limit]) for name, each in datasets.items()},
        }


def _fingerprint(question: Question) -> list[Any]:
    """Every version has this form, so a report can tell that an old run had the same questions."""
    more = [question.aliases, question.messages] if question.aliases or question.messages else []
    return [question.id, question.text, question.gold, question.choices, *more]
