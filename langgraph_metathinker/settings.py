"""A graph's settings, and what they come to for one turn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from pydantic import ConfigDict, validate_call

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.domains.base import Domain
from langgraph_metathinker.domains.checkers import Checker
from langgraph_metathinker.domains.game24 import Game24
from langgraph_metathinker.llm import Caller
from langgraph_metathinker.models import ChatModel, load_model
from langgraph_metathinker.problem import Problem, read_problem
from langgraph_metathinker.routing import create_policy
from langgraph_metathinker.routing.policy import Policy
from langgraph_metathinker.selection.base import TurnView
from langgraph_metathinker.selection.selectors import resolve_styles
from langgraph_metathinker.state import TURN_VERSION, State, Turn
from langgraph_metathinker.structured import Formatter
from langgraph_metathinker.styles import BUILT_IN, DIRECT, Style
from langgraph_metathinker.vocabulary import Effort, check_version


@dataclass(frozen=True)
class Settings:
    model: ChatModel
    styles: Mapping[str, Style]
    """What a selector may choose."""
    nameable: Mapping[str, Style]
    """What `options` may name."""
    policy: Policy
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

    def caller(self, turn: Turn, config: RunnableConfig) -> Caller:
        """Reasoning leaves the last call for the structured response, if there is to be one."""
        budget = self.budget_of(turn)
        if self.formatter and budget.max_calls > 1:
            budget = budget.model_copy(update={"max_calls": budget.max_calls - 1})
        return Caller(self.model, budget, turn["usage"], config)

    def view(self, problem: Problem, turn: Turn, caller: Caller | None = None) -> TurnView:
        domain = self.domain_of(turn)
        kind = turn["kind"] if turn["attempts"] else "puzzle" if domain else None
        return TurnView(
            problem,
            self.styles,
            caller,
            self.effort_of(turn),
            turn["options"].get("kind", kind),
            recognised=domain is not None,
            searchable=bool(domain and domain.rules),
            has_checks=self.has_checks(turn),
            named_style=self.nameable.get(turn["options"].get("style")),
            attempts=turn["attempts"],
            interrupted=turn["stopped"] is not None,
            unsolvable=turn["unsolvable"],
            memo=turn["memo"],
        )


def turn_of(state: State) -> Turn:
    turn: Turn = state["turn"]
    check_version("This thread's checkpoint", turn["version"], TURN_VERSION)
    return turn


def problem_of(messages: Sequence[BaseMessage], turn: Turn) -> Problem:
    given = turn["options"].get("choices", ())
    problem = read_problem(messages, given)
    if turn["kind"] == "open" and problem.choices and not given and problem.message:
        # In an open request, lettered lines are a list and not a set of choices.
        problem = replace(problem, question=problem.message.text, choices=())
    return replace(problem, kind=turn["kind"])


@validate_call(config=ConfigDict(title="create_metathinker"))
def read_settings(
    *,
    model: Any,
    styles: Any,
    selector: Any,
    effort: Effort,
    budget: Budget | None,
    checkers: Sequence[Callable[..., Any]],
    domains: Sequence[Any] | None,
    system_prompt: str | SystemMessage | None,
    response_format: Any,
    name: str,
) -> Settings:
    offer = resolve_styles(styles)
    # A list of the user's is also a limit on what a request may name.
    nameable = BUILT_IN if styles is None else offer
    for domain in domains or ():
        if isinstance(domain, type) or not isinstance(domain, Domain):
            raise ValueError(f"{domain!r} is not a domain: pass an instance of a subclass of Domain.")
    return Settings(
        styles=offer,
        nameable=nameable,
        policy=create_policy(selector, offer, nameable),
        effort=effort,
        budget=budget or Budget(),
        checkers=tuple(checkers),
        domains=[Game24()] if domains is None else tuple(domains),
        system_prompt=system_prompt.text if isinstance(system_prompt, SystemMessage) else system_prompt,
        formatter=None if response_format is None else Formatter(response_format),
        name=name,
        model=load_model(model),  # last, as it may download one
    )
