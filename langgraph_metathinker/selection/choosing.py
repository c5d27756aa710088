"""Decide each attempt of a turn, and which one wins. Start at `policy.py`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Protocol, TypeAlias, runtime_checkable

from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.models.ladder import Ladder
from langgraph_metathinker.selection.climbing import LadderPolicy
from langgraph_metathinker.selection.kinds import guess_kind
from langgraph_metathinker.selection.policy import Policy
from langgraph_metathinker.selection.prompted import Prompted
from langgraph_metathinker.selection.selectors import Auto, ChooseFunction, FunctionSelector
from langgraph_metathinker.selection.view import Selector
from langgraph_metathinker.styles import BUILT_IN, Style
from langgraph_metathinker.vocabulary import unknown


@runtime_checkable
class Fitted(Protocol):
    """A `Router`, which is not imported here because it needs the `router` extra."""

    def policy(self, styles: Mapping[str, Style], ladder: Ladder | None) -> Policy: ...


SelectorLike: TypeAlias = str | Path | Selector | Fitted | ChooseFunction


def resolve_selector(selector: SelectorLike) -> Selector | Fitted | ChooseFunction:
    """What a `selector` argument names. Raises ValueError for an unknown name or a damaged router."""
    if isinstance(selector, Path):
        from langgraph_metathinker.selection.routers.router import Router

        return Router(selector)
    if isinstance(selector, Selector | Fitted) or callable(selector):
        return selector
    if selector in ("auto", "prompted"):
        return Auto() if selector == "auto" else Prompted()
    valid = ["auto", "prompted", "a router's Path", "Prompted(...)", "Router(...)", "a function"]
    raise unknown("selector", selector, valid)


def create_policy(
    selector: SelectorLike,
    styles: Mapping[str, Style],
    nameable: Mapping[str, Style],
    ladder: Ladder | None = None,
) -> Policy:
    """The policy for a `selector` argument.

    Args:
        selector: As in `create_metathinker`.
        styles: The styles on offer.
        nameable: The styles that a selector function may name.
        ladder: The candidates. None stands for one model that the caller already has.
    """
    guess_kind("")  # reads the classifier's weights now, and not on the event loop
    if ladder:
        ladder = replace(ladder, rungs=tuple(_with_style(rung, styles) for rung in ladder.rungs))
    chooser = resolve_selector(selector)
    if isinstance(chooser, Fitted):
        return chooser.policy(styles, ladder)
    if not isinstance(chooser, Selector):
        names = list(ladder.by_name) if ladder and not ladder.plain else []
        chooser = FunctionSelector(chooser, nameable, names)
    return LadderPolicy(chooser, ladder) if ladder and len(ladder.rungs) > 1 else Policy(chooser, ladder)


def _with_style(rung: Candidate, styles: Mapping[str, Style]) -> Candidate:
    if not isinstance(rung.style, str):
        return rung
    known = {**BUILT_IN, **styles}
    if rung.style not in known:
        raise unknown(f"style of the candidate {rung.name}:", rung.style, known)
    return replace(rung, style=known[rung.style])
