"""What `eval` and `collect` measure, and the conditions that they hold fixed for a whole run."""

import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

from langchain_core.runnables import Runnable

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.evaluation.files import Row
from langgraph_metathinker.evaluation.journal import digest
from langgraph_metathinker.evaluation.questions import GAME24, Question
from langgraph_metathinker.graph import create_metathinker
from langgraph_metathinker.llm.caps import capped
from langgraph_metathinker.models import ChatModel, load_model
from langgraph_metathinker.results import Reasoning
from langgraph_metathinker.routing import SelectorLike
from langgraph_metathinker.styles import BUILT_IN, Style
from langgraph_metathinker.vocabulary import Effort, unknown

T = TypeVar("T")
_SELECTORS = ("auto", "prompted")


@dataclass(frozen=True)
class PolicySpec:
    name: str
    selector: SelectorLike = "auto"
    effort: Effort = "medium"
    style: str | None = None
    """Runs once, with no selector, whatever the effort."""

    def graph(
        self, model: Runnable[Any, Any], styles: Sequence[str | Style] | None, budget: Budget
    ) -> Runnable[Any, Any]:
        if self.style and styles:
            own = (each for each in styles if isinstance(each, Style) and each.name == self.style)
            styles = [next(own, self.style)]
        return create_metathinker(
            model, styles=styles, selector=self.selector, effort=self.effort, budget=budget, domains=[GAME24]
        )

    def request(self, question: Question) -> dict[str, Any]:
        return {
            "question": question.text,
            "options": {"style": self.style, "choices": list(question.choices)},
        }


def read_policy(text: str, styles: Collection[str], default_effort: Effort = "medium") -> PolicySpec:
    """`NAME`, `NAME@EFFORT` or `NAME:EFFORT`. The name is a style, a selector or a router's file."""

    def is_known(name: str) -> bool:
        return name in _SELECTORS or name in styles or Path(name).is_file()

    name, effort = text, str(default_effort)
    if not is_known(text) and (cut := max(text.rfind("@"), text.rfind(":"))) > 0:
        name, effort = text[:cut], text[cut + 1 :]
    if not is_known(name):
        raise unknown("policy", text, [*styles, *_SELECTORS, "a router's file"])
    if effort not in get_args(Effort):
        raise unknown("effort", effort, get_args(Effort))
    if name in styles:
        return PolicySpec(text, effort="low", style=name)
    return PolicySpec(text, name if name in _SELECTORS else Path(name), cast(Effort, effort))


@dataclass(frozen=True)
class Conditions:
    model: str | None = None
    """None in a replay."""
    styles: Sequence[str | Style] | None = None
    budget: Budget = field(default_factory=Budget)
    max_output_tokens: int | None = None
    seed: int | None = None
    limit: int | None = None

    @property
    def known_styles(self) -> dict[str, Style]:
        return BUILT_IN | {style.name: style for style in self.styles or () if isinstance(style, Style)}

    @cached_property
    def chat_model(self) -> ChatModel:
        model = load_model(str(self.model))
        return capped(model, self.max_output_tokens) if self.max_output_tokens else model

    def sample(self, items: Sequence[T]) -> list[T]:
        """A larger limit only adds to a sample, so a run can be extended."""
        order = list(items)
        if self.seed is not None:
            random.Random(self.seed).shuffle(order)
        return order[: self.limit]

    def settings(self) -> Row:
        """What must not change within a file. The provider's address stays out, as it may hold a key."""
        return {
            "model": self.model,
            "seed": self.seed,
            "budget": self.budget.model_dump(),
            "max_output_tokens": self.max_output_tokens,
            "prompts": digest([style.definition() for style in self.known_styles.values()]),
        }


class LivePolicy:
    """A policy's graph on the live model."""

    def __init__(self, policy: PolicySpec, conditions: Conditions) -> None:
        self._policy = policy
        self._graph: Runnable[Any, Any] = policy.graph(
            conditions.chat_model, conditions.styles, conditions.budget
        )

    async def ask(self, question: Question) -> Reasoning:
        reasoning: Reasoning = (await self._graph.ainvoke(self._policy.request(question)))["reasoning"]
        if reasoning["stopped"] == "error":  # the answer in hand is not the one the policy would have given
            raise RuntimeError(reasoning["error"])
        return reasoning


Policy = PolicySpec  # the old name, until its importers have switched
