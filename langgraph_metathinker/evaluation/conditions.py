"""What `eval` and `collect` hold fixed for a whole run, and how they put a question to a live model."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from langchain_core.runnables import Runnable

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.evaluation.files import Row
from langgraph_metathinker.evaluation.journal import digest
from langgraph_metathinker.evaluation.policies import Policy
from langgraph_metathinker.evaluation.questions import Question
from langgraph_metathinker.llm.caps import capped
from langgraph_metathinker.models import ChatModel, load_model
from langgraph_metathinker.results import Reasoning
from langgraph_metathinker.styles import BUILT_IN, Style

T = TypeVar("T")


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


class Asker:
    """A policy's graph on the live model."""

    def __init__(self, policy: Policy, conditions: Conditions) -> None:
        self._policy = policy
        self._graph: Runnable[Any, Any] = policy.graph(
            conditions.chat_model, conditions.styles, conditions.budget
        )

    async def ask(self, question: Question) -> Reasoning:
        reasoning: Reasoning = (await self._graph.ainvoke(self._policy.request(question)))["reasoning"]
        if reasoning["stopped"] == "error":  # the answer in hand is not the one the policy would have given
            raise RuntimeError(reasoning["error"])
        return reasoning
