"""Turn the `selector` argument into a policy."""

from collections.abc import Mapping, Sequence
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
    candidates: Sequence[str] = (),
) -> Policy:
    """The policy for a `selector` argument.

    Args:
        selector: As in `create_metathinker`.
        styles: The styles on offer.
        nameable: The styles that a selector function may name.
        ladder: The candidates. None stands for one model that the caller already has.
        candidates: The names that a selector function may return.
    """
    guess_kind("")  # reads the classifier's weights now, and not on the event loop
    ladder = ladder and with_styles(ladder, styles)
    chooser = resolve_selector(selector)
    if isinstance(chooser, Fitted):
        policy = chooser.policy(styles, ladder)
        policy.is_fitted = True
        return policy
    if not isinstance(chooser, Selector):
        chooser = FunctionSelector(chooser, nameable, candidates)
    return LadderPolicy(chooser, ladder) if ladder and len(ladder.rungs) > 1 else Policy(chooser, ladder)


def with_styles(ladder: Ladder, styles: Mapping[str, Style]) -> Ladder:
    """The ladder with each candidate's own style looked up."""
    return replace(ladder, rungs=tuple(_with_style(rung, styles) for rung in ladder.rungs))


def _with_style(rung: Candidate, styles: Mapping[str, Style]) -> Candidate:
    if not isinstance(rung.style, str):
        return rung
    known = {**BUILT_IN, **styles}
    if rung.style not in known:
        raise unknown(f"style of the candidate {rung.name}:", rung.style, known)
    return replace(rung, style=known[rung.style])
