"""Decide each attempt of a turn, and which one wins. Start at `policy.py`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol, TypeAlias, runtime_checkable

from langgraph_metathinker.routing.policy import Policy
from langgraph_metathinker.selection.base import Selector
from langgraph_metathinker.selection.kinds import guess_kind
from langgraph_metathinker.selection.prompted import Prompted
from langgraph_metathinker.selection.selectors import Auto, ChooseFunction, FunctionSelector
from langgraph_metathinker.styles import Style
from langgraph_metathinker.vocabulary import unknown


@runtime_checkable
class Fitted(Protocol):
    """A `Router`, which is not imported here because it needs the `router` extra."""

    def policy(self, styles: Mapping[str, Style]) -> Policy: ...


SelectorLike: TypeAlias = str | Path | Selector | Fitted | ChooseFunction


def create_policy(
    selector: SelectorLike, styles: Mapping[str, Style], nameable: Mapping[str, Style]
) -> Policy:
    """The policy for a `selector` argument. `styles` are on offer, and a function may name `nameable`."""
    guess_kind("")  # reads the classifier's weights now, and not on the event loop
    if isinstance(selector, Path):
        from langgraph_metathinker.routing.router import Router  # needs the `router` extra

        selector = Router(selector)
    if isinstance(selector, Fitted):
        return selector.policy(styles)
    if isinstance(selector, Selector):
        return Policy(selector)
    if callable(selector):
        return Policy(FunctionSelector(selector, nameable))
    if selector in ("auto", "prompted"):
        return Policy(Auto() if selector == "auto" else Prompted())
    valid = ["auto", "prompted", "a router's Path", "Prompted(...)", "Router(...)", "a function"]
    raise unknown("selector", selector, valid)
