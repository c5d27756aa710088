"""Turn the `styles` and `selector` arguments into what they name."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from langgraph_metathinker.results import SOLVER
from langgraph_metathinker.selection.auto import Auto
from langgraph_metathinker.selection.base import Selector
from langgraph_metathinker.selection.function import ChooseFunction, FunctionSelector
from langgraph_metathinker.selection.kinds import guess_kind
from langgraph_metathinker.selection.prompted import Prompted
from langgraph_metathinker.styles import BUILT_IN, DEFAULT_STYLES, Style
from langgraph_metathinker.vocabulary import unknown

SelectorLike: TypeAlias = str | Path | Selector | ChooseFunction


def resolve_styles(styles: Sequence[str | Style] | None) -> dict[str, Style]:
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
    return offer


def resolve_selector(
    selector: SelectorLike, styles: Mapping[str, Style], nameable: Mapping[str, Style]
) -> Selector:
    guess_kind("")  # reads the classifier's weights now, and not on the event loop
    resolved: Selector
    if isinstance(selector, Selector):
        resolved = selector
    elif isinstance(selector, Path):
        from langgraph_metathinker.routing.router import Router

        resolved = Router(selector)
    elif callable(selector):
        resolved = FunctionSelector(selector, nameable)
    elif selector in ("auto", "prompted"):
        resolved = Auto() if selector == "auto" else Prompted()
    else:
        valid = ["auto", "prompted", "a router's Path", "Prompted(...)", "Router(...)", "a function"]
        raise unknown("selector", selector, valid)
    resolved.check_styles(styles)
    return resolved
