"""What an engine is given for one attempt. As the subgraph's context, it is never checkpointed.

It is not declared as a `context_schema`, which LangGraph's server would try to turn into a form.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import get_runtime

from langgraph_metathinker.budget import Usage
from langgraph_metathinker.calls import Caller
from langgraph_metathinker.domains.base import Domain
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.results import Attempt, Progress
from langgraph_metathinker.state import Turn
from langgraph_metathinker.styles import Style
from langgraph_metathinker.vocabulary import Outcome


@dataclass(frozen=True)
class Task:
    problem: Problem
    style: Style
    domain: Domain | None
    system_prompt: str | None
    feedback: str
    """Why earlier attempts failed."""
    caller: Callable[[Turn, RunnableConfig], Caller]
    report: Callable[[Progress], None]
    stream_as: Mapping[str, Any] | None
    """Set when the call is sure to be the reply."""
    seen: set[str] = field(default_factory=set)
    """The states in a search's tree, so that no step has to describe them all again."""


def current_task() -> Task:
    return get_runtime(Task).context


def new_attempt(turn: Turn, text: str, answer: str | None, failure: Outcome, usage: Usage) -> Attempt:
    """The planned attempt, as it stands before it is checked."""
    outcome = failure if answer is None else "unchecked"
    return cast(Attempt, {**turn["plan"], "answer": answer, "outcome": outcome, "usage": usage, "text": text})
