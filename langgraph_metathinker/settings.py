"""A graph's settings, and what they come to for one turn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from pydantic import ConfigDict, validate_call

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.domains.base import Domain
from langgraph_metathinker.domains.checkers import Checker
from langgraph_metathinker.domains.game24 import Game24
from langgraph_metathinker.graph.state import Turn
from langgraph_metathinker.graph.structured import ResponseFormat
from langgraph_metathinker.models.caller import Caller
from langgraph_metathinker.models.ladder import Ladder, load_ladder
from langgraph_metathinker.problem import Problem, read_problem
from langgraph_metathinker.request import Options
from langgraph_metathinker.selection.choosing import create_policy, resolve_selector
from langgraph_metathinker.selection.policy import Policy
from langgraph_metathinker.selection.selectors import resolve_styles
from langgraph_metathinker.selection.view import TurnView
from langgraph_metathinker.styles import BUILT_IN, DIRECT, Style
from langgraph_metathinker.vocabulary import Effort, unknown

STEPS_PER_ATTEMPT = 3


@dataclass(frozen=True)
class Settings:
    """The arguments of `create_metathinker`, checked and loaded."""

    ladder: Ladder
    styles: Mapping[str, Style]
    """What a selector may choose."""
    nameable: Mapping[str, Style]
    """What `options` may name."""
    policy: Policy
    effort: Effort
    budget: Budget
    checkers: Sequence[Checker]
    domains: Sequence[Domain]
    system_prompt: SystemMessage | None
    formatter: ResponseFormat | None
    name: str

    def read_options(self, given: Any) -> dict[str, Any]:
        """The options that are set, as plain JSON. Raises ValueError for any that cannot be honoured."""
        if given is None:
            return {}
        options = Options.model_validate(given)
        if options.style is not None and options.style not in self.nameable:
            raise unknown("style", options.style, self.nameable)
        if options.candidate is not None and options.candidate not in self.ladder.by_name:
            raise unknown("candidate", options.candidate, self.ladder.by_name)
        if options.budget and options.budget.max_cost:
            self.ladder.require_prices()
        return options.model_dump(exclude_unset=True, exclude_none=True)

    def budget_of(self, turn: Turn) -> Budget:
        return self.budget.model_copy(update=turn["options"].get("budget"))

    def domain_of(self, turn: Turn) -> Domain | None:
        return None if turn["domain"] is None else self.domains[turn["domain"]]

    def rung_of(self, turn: Turn) -> Candidate:
        name = turn["plan"].get("candidate")
        if name is None or self.ladder.plain:
            return self.ladder.rungs[0]
        if name not in self.ladder.by_name:
            raise unknown("candidate in this thread's checkpoint", name, self.ladder.by_name)
        return self.ladder.by_name[name]

    def style_of(self, turn: Turn) -> Style:
        plan = turn["plan"]
        return (
            Style(**plan["definition"]) if "definition" in plan else self.nameable.get(plan["style"], DIRECT)
        )

    def formatter_of(self, config: RunnableConfig) -> ResponseFormat | None:
        """A server passes each request's own response format in the config."""
        given = config.get("configurable", {}).get("metathinker_response_format")
        return self.formatter if given is None else ResponseFormat(given)

    def caller(self, turn: Turn, config: RunnableConfig, *, to_format: bool = False) -> Caller:
        """Spends the turn's budget. The last call is kept for the structured response, if there is one."""
        budget, rung = self.budget_of(turn), self.rung_of(turn)
        if not to_format and budget.max_calls > 1 and self.formatter_of(config):
            budget = budget.model_copy(update={"max_calls": budget.max_calls - 1})
        utility = self.ladder.utility_for(turn["options"].get("candidate"))
        is_down = any("error" in each and each["candidate"] == utility.name for each in turn["attempts"])
        if is_down:
            utility = self.ladder.utility_for(rung.name)
        return Caller(rung, budget, turn["usage"], config, utility)

    def view(
        self, problem: Problem, turn: Turn, config: RunnableConfig, caller: Caller | None = None
    ) -> TurnView:
        """The turn as the policy sees it."""
        domain, options = self.domain_of(turn), turn["options"]
        kind = turn["kind"] if turn["attempts"] else "puzzle" if domain else None
        # `batch` and tools cut the recursion limit to 25, which a long ladder could pass.
        steps = config.get("recursion_limit")
        return TurnView(
            problem,
            self.styles,
            caller,
            effort="low" if "style" in options else options.get("effort", self.effort),
            kind=options.get("kind", kind),
            may_be_open=turn["may_be_open"],
            recognised=domain is not None,
            searchable=bool(domain and domain.rules),
            has_checks=bool(self.checkers) or domain is not None,
            named_style=self.nameable.get(options.get("style", "")),
            named_candidate=options.get("candidate"),
            attempts=turn["attempts"],
            max_attempts=steps and steps // STEPS_PER_ATTEMPT - 1,
            interrupted=bool(turn["stopped"] or turn["streamed_id"] or turn["tool_request"]),
            unsolvable=turn["unsolvable"],
            memo=turn["memo"],
            goal=domain.goal if domain else "",
        )


def problem_of(messages: Sequence[BaseMessage], turn: Turn) -> Problem:
    """The turn's question, with the kind that was settled for it."""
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
    # When the user lists styles, a request may name only those.
    nameable = BUILT_IN if styles is None else offer
    for domain in domains or ():
        if isinstance(domain, type) or not isinstance(domain, Domain):
            raise ValueError(f"{domain!r} is not a domain: pass an instance of a subclass of Domain.")
    formatter = None if response_format is None else ResponseFormat(response_format)
    selector = resolve_selector(selector)
    ladder = load_ladder(model)  # after the quick checks, as it may download a model
    if budget and budget.max_cost:
        ladder.require_prices()
    return Settings(
        ladder=ladder,
        styles=offer,
        nameable=nameable,
        policy=create_policy(selector, offer, nameable, ladder),
        effort=effort,
        budget=budget or Budget(),
        checkers=tuple(checkers),
        domains=[Game24()] if domains is None else tuple(domains),
        system_prompt=SystemMessage(system_prompt) if isinstance(system_prompt, str) else system_prompt,
        formatter=formatter,
        name=name,
    )
