"""The default selector, the selector made from a function, and the arguments that name them."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from langgraph_metathinker.jobs import OutOfTime, Routine, function_job, together
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.results import SOLVER
from langgraph_metathinker.selection.prompted import Prompted
from langgraph_metathinker.selection.view import Plan, Selector, TurnView, without_model
from langgraph_metathinker.styles import ADAPTIVE, BUILT_IN, DEFAULT_STYLES, DIRECT, NONE, Style
from langgraph_metathinker.vocabulary import unknown

ChooseFunction: TypeAlias = Callable[[Problem], str | Style | Awaitable[str | Style]]

# Words that say nothing of when a style suits.
_FILLER = """about all an and answer any are as ask at be best by can do for from good has have how if in
involve into is it like many more much need not of on one or problem question reason require some style such
suit task that the their them then there these they this to use what when where which who with you your"""
_STEM_LENGTH = 6


class Auto(Selector):
    """Chooses in code. It asks a model only when one of the user's own styles may suit."""

    def __init__(self) -> None:
        self._ask_model = Prompted(synthesize=False)

    def choose(self, view: TurnView, candidates: Sequence[str] = ()) -> Routine[Plan]:
        if not view.is_plain and _own_style_may_suit(view):
            return (yield from self._ask_model.choose(view))
        return without_model(view)


class FunctionSelector(Selector):
    """Asks a function of the user's for a style, or for the name of a candidate."""

    picks_candidate = True

    def __init__(
        self, function: ChooseFunction, nameable: Mapping[str, Style], candidates: Sequence[str] = ()
    ) -> None:
        self.function, self.candidates = function, candidates
        self.nameable = {**nameable, DIRECT.name: DIRECT, NONE.name: NONE}

    def choose(self, view: TurnView, candidates: Sequence[str] = ()) -> Routine[Plan]:
        kind = view.likely_kind if view.guess.sure else view.closed_kind
        job = function_job(partial(self.function, replace(view.problem, kind=kind)))
        (chosen,) = yield together([job], view.caller.seconds_left if view.caller else None)
        if isinstance(chosen, OutOfTime):
            return without_model(view).after("The selector function did not return in time.")
        if isinstance(chosen, Exception):
            raise chosen
        if chosen in self.candidates:
            plan = without_model(view).after(f"The selector function chose {chosen}.")
            return replace(plan, candidate=chosen)
        if not isinstance(chosen, Style):
            if not isinstance(chosen, str) or chosen not in self.nameable:
                what = "candidate or style" if self.candidates else "style"
                raise unknown(
                    f"{what} from the selector function", chosen, [*self.candidates, *self.nameable]
                )
            chosen = self.nameable[chosen]
        kind = view.likely_kind if chosen in (DIRECT, NONE) else kind
        why = f"The selector function chose {chosen.name}."
        may_be_open = chosen == ADAPTIVE and not (view.kind or view.problem.choices)
        return Plan(chosen, kind, why, may_be_open=may_be_open, as_written=True)


def resolve_styles(styles: Sequence[str | Style] | None) -> dict[str, Style]:
    """The styles that the `styles` argument puts on offer, by name. `adaptive` comes with the default set."""
    if isinstance(styles, str | Style):
        raise ValueError("`styles` is a list of names and Style objects.")
    offer: dict[str, Style] = {}
    for each in DEFAULT_STYLES if styles is None else styles:
        if not isinstance(each, Style) and not (isinstance(each, str) and each in BUILT_IN):
            raise unknown("style", each, BUILT_IN)
        style = each if isinstance(each, Style) else BUILT_IN[each]
        if style.name == SOLVER or offer.setdefault(style.name, style) != style:
            raise ValueError(f"The style name {style.name!r} is taken.")
    if not offer:
        raise ValueError(f"`styles` is empty. Offer a Style, or any of: {', '.join(BUILT_IN)}.")
    if offer.keys() >= set(DEFAULT_STYLES):
        offer.setdefault(ADAPTIVE.name, ADAPTIVE)
    return offer


def _own_style_may_suit(view: TurnView) -> bool:
    """The table can't judge the user's styles, so a model does if one shares a word with the question."""
    own = [style for name, style in view.styles.items() if name not in BUILT_IN]
    if not own:
        return False
    # If no style on offer suits every request, a doubt would leave the user's styles unused.
    if not (view.guess.sure or view.needs_prose or view.styles.keys() & {ADAPTIVE.name, "cot"}):
        return True
    if len(view.styles) == 1 and view.guess.sure:
        return False
    asked = _stems(f"{view.likely_kind} {view.problem.text}")
    return any(asked & _subject(style) for style in own)


def _subject(style: Style) -> set[str]:
    return _stems(f"{style.name} {style.description}") - _stems(_FILLER)


def _stems(text: str) -> set[str]:
    return {word.removesuffix("s")[:_STEM_LENGTH] for word in re.findall(r"[^\W\d_]{2,}", text.casefold())}
