"""A selector from a function of the user's."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from langgraph_metathinker.jobs import OutOfTime, Routine, function_job, together
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.selection.base import Choice, Selector, TurnView, by_table
from langgraph_metathinker.styles import DIRECT, Style
from langgraph_metathinker.vocabulary import unknown

ChooseFunction: TypeAlias = Callable[[Problem], str | Style | Awaitable[str | Style]]


class FunctionSelector(Selector):
    def __init__(self, function: ChooseFunction, nameable: Mapping[str, Style]) -> None:
        self.function = function
        self.nameable = {**nameable, DIRECT.name: DIRECT}

    def choose(self, view: TurnView) -> Routine[Choice]:
        kind = view.likely_kind if view.guess.sure else view.closed_kind
        job = function_job(partial(self.function, replace(view.problem, kind=kind)))
        (chosen,) = yield together([job], view.caller.seconds_left)
        if isinstance(chosen, OutOfTime):
            return by_table(view, kind, "The selector function did not return in time")
        if isinstance(chosen, Exception):
            raise chosen
        if not isinstance(chosen, Style):
            if not isinstance(chosen, str) or chosen not in self.nameable:
                raise unknown("style from the selector function", chosen, self.nameable)
            chosen = self.nameable[chosen]
        kind = view.likely_kind if chosen == DIRECT else kind
        return Choice(chosen, kind, f"The selector function chose {chosen.name}.")
