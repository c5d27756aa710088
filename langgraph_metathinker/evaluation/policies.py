"""A policy is what gets measured: a style or a selector, at an effort."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast, get_args

from langchain_core.runnables import Runnable

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.evaluation.questions import GAME24, Question
from langgraph_metathinker.graph import create_metathinker
from langgraph_metathinker.selection.resolve import SelectorLike
from langgraph_metathinker.styles import Style
from langgraph_metathinker.vocabulary import Effort, unknown

_SELECTORS = ("auto", "prompted")


@dataclass(frozen=True)
class Policy:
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


def read_policy(text: str, styles: Collection[str], default_effort: Effort = "medium") -> Policy:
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
        return Policy(text, effort="low", style=name)
    return Policy(text, name if name in _SELECTORS else Path(name), cast(Effort, effort))
