"""What an engine is given for one attempt. As the subgraph's context, it is never checkpointed.

It is not declared as a `context_schema`, which LangGraph's server would try to turn into a form.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from langgraph.runtime import get_runtime

from langgraph_metathinker.answers import Answer, allows_several_choices
from langgraph_metathinker.budget import Usage
from langgraph_metathinker.domains.base import Domain
from langgraph_metathinker.graph.prompts import build_prompt
from langgraph_metathinker.graph.state import Turn
from langgraph_metathinker.graph.structured import ResponseFormat
from langgraph_metathinker.models.caller import Caller
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.results import Attempt, Progress
from langgraph_metathinker.styles import Style
from langgraph_metathinker.vocabulary import Outcome

_FORMAT = 'Use the question\'s language. Finish with a line that starts "Answer:" and gives {}.'


@dataclass(frozen=True)
class Task:
    problem: Problem
    style: Style
    domain: Domain | None
    system_prompt: SystemMessage | None
    formatter: ResponseFormat | None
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


def new_attempt(
    turn: Turn, text: str, answer: Answer | str | None, failure: Outcome, usage: Usage
) -> Attempt:
    """The planned attempt, before it is checked. `failure` is its outcome if it has no answer."""
    value = answer.value if isinstance(answer, Answer) else answer
    outcome = failure if answer is None else "unchecked"
    attempt = cast(
        Attempt, {**turn["plan"], "answer": value, "outcome": outcome, "usage": usage, "text": text}
    )
    if isinstance(answer, Answer) and answer.stated != value:
        attempt["stated_answer"] = answer.stated
    return attempt


def answer_format(task: Task) -> str:
    if task.problem.kind == "open":
        return ""
    if not task.problem.choices:
        return _FORMAT.format("only the result")
    several = allows_several_choices(task.problem.question)
    return _FORMAT.format("only the letters of all the right choices" if several else "only the letter")


def prompt(
    task: Task, instructions: Sequence[str], examples: Sequence[tuple[str, str]], request: HumanMessage
) -> list[BaseMessage]:
    return build_prompt(task.problem, task.system_prompt, instructions, examples, request)
