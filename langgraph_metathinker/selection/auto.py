"""The default selector: a local guess at the kind and a table, with a model call only when unsure."""

import re

from langgraph_metathinker.jobs import Routine
from langgraph_metathinker.selection.base import Choice, Selector, TurnView, by_table
from langgraph_metathinker.selection.prompted import Prompted
from langgraph_metathinker.styles import BUILT_IN, Style

# Words that say nothing of when a style suits.
_FILLER = """about all an and answer any are as ask at be best by can do for from good has have how if in
involve into is it like many more much need not of on one or problem question reason require some style such
suit task that the their them then there these they this to use what when where which who with you your"""
_STEM_LENGTH = 6


class Auto(Selector):
    def __init__(self) -> None:
        self._ask_model = Prompted(synthesize=False)

    def choose(self, view: TurnView) -> Routine[Choice]:
        if view.recognised or not view.guess.sure or _own_style_may_suit(view):
            return (yield from self._ask_model.choose(view))
        kind = view.likely_kind
        return by_table(view, kind, f"The question reads as {kind}")


def _own_style_may_suit(view: TurnView) -> bool:
    """The table can't judge the user's styles, so the model does if one shares a word with the question."""
    own = [style for name, style in view.styles.items() if name not in BUILT_IN]
    if not own or len(view.styles) == 1:
        return False
    asked = _stems(f"{view.likely_kind} {view.problem.text}")
    return any(asked & _subject(style) for style in own)


def _subject(style: Style) -> set[str]:
    return _stems(f"{style.name} {style.description}") - _stems(_FILLER)


def _stems(text: str) -> set[str]:
    return {word.removesuffix("s")[:_STEM_LENGTH] for word in re.findall(r"[^\W\d_]{2,}", text.casefold())}
