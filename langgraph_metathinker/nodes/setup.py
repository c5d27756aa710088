"""A graph's settings, and what they come to for one turn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.calls import Caller
from langgraph_metathinker.domains.base import Domain
from langgraph_metathinker.domains.checkers import Checker
from langgraph_metathinker.models import ChatModel
from langgraph_metathinker.nodes.structured import Formatter
from langgraph_metathinker.problem import Problem, read_problem
from langgraph_metathinker.selection.base import Selector, Situation
from langgraph_metathinker.state import TURN_VERSION, State, Turn
from langgraph_metathinker.styles import DIRECT, Style
from langgraph_metathinker.vocabulary import Effort


@dataclass(frozen=True)
class Setup:
    model: ChatModel
    styles: Mapping[str, Style]
    """What a selector may choose."""
    nameable: Mapping[str, Style]
    """What `options` may name."""
    selector: Selector
    effort: Effort
    budget: Budget
    checkers: Sequence[Checker]
    domains: Sequence[Domain]
    system_prompt: str | None
    formatter: Formatter | None
    name: str

    def budget_of(self, turn: Turn) -> Budget:
        return self.budget.model_copy(update=turn["options"].get("budget"))

    def effort_of(self, turn: Turn) -> Effort:
        """A named style runs once, whatever the effort."""
        return "low" if "style" in turn["options"] else turn["options"].get("effort", self.effort)

    def domain_of(self, turn: Turn) -> Domain | None:
        return None if turn["domain"] is None else self.domains[turn["domain"]]

    def style_of(self, turn: Turn) -> Style:
        plan = turn["plan"]
        return (
            Style(**plan["definition"]) if "definition" in plan else self.nameable.get(plan["style"], DIRECT)
        )

    def has_checks(self, turn: Turn) -> bool:
        return bool(self.checkers) or turn["domain"] is not None

    def is_single_attempt(self, turn: Turn) -> bool:
        return self.effort_of(turn) == "low" or (turn["kind"] == "open" and not self.has_checks(turn))

    def caller(self, turn: Turn, config: RunnableConfig) -> Caller:
        """Reasoning leaves the last call for the structured response, if there is to be one."""
        budget = self.budget_of(turn)
        if self.formatter and budget.max_calls > 1:
            budget = budget.model_copy(update={"max_calls": budget.max_calls - 1})
        return Caller(self.model, budget, turn["usage"], config)

    def situation(self, problem: Problem, turn: Turn, caller: Caller) -> Situation:
        domain = self.domain_of(turn)
        kind = turn["kind"] if turn["attempts"] else "puzzle" if domain else None
        return Situation(
            problem,
            self.styles,
            caller,
            self.effort_of(turn),
            turn["options"].get("kind", kind),
            recognised=domain is not None,
            searchable=bool(domain and domain.rules),
            attempts=turn["attempts"],
            memo=turn["memo"],
        )


def turn_of(state: State) -> Turn:
    turn: Turn = state["turn"]
    if turn["version"] > TURN_VERSION:
        raise ValueError(
            f"This thread's checkpoint has format version {turn['version']}; "
            f"this release reads {TURN_VERSION}. Upgrade to resume it."
        )
    return turn


def problem_of(messages: Sequence[BaseMessage], turn: Turn) -> Problem:
    given = turn["options"].get("choices", ())
    problem = read_problem(messages, given)
    if turn["kind"] == "open" and problem.choices and not given and problem.message:
        # In an open request, lettered lines are a list and not a set of choices.
        problem = replace(problem, question=problem.message.text, choices=())
    return replace(problem, kind=turn["kind"])
