"""Which styles to try for each kind of question, in order. docs/choosing.md has the evidence."""

from collections.abc import Mapping

from langgraph_metathinker.styles import BUILT_IN, DIRECT, Style
from langgraph_metathinker.vocabulary import Kind

ORDER: dict[Kind, tuple[str, ...]] = {
    "arithmetic": ("sot", "cot", "tot_prompt", "cod"),
    "commonsense": ("cod", "sot", "cot", "tot_prompt"),
    "math": ("cot", "tot_prompt", "sot", "aot"),
    "logic": ("cot", "tot_prompt", "sot", "aot"),
    "puzzle": ("cot", "aot_prompt", "tot_prompt", "aot"),
    "open": ("direct", "cot", "tot_prompt"),
}
WITH_LEGAL_MOVES = ("aot", "tot", "aot_prompt", "cot", "tot_prompt")

MOST_RELIABLE_FIRST = ("cot", "sot", "tot_prompt", "cod")


def ranked(styles: Mapping[str, Style], kind: Kind, searchable: bool) -> list[Style]:
    """The table's styles that are on offer, then the user's own, then the other built-in ones."""
    offer = {DIRECT.name: DIRECT, **styles} if kind == "open" else styles
    order = WITH_LEGAL_MOVES if searchable else ORDER[kind]

    def rank(style: Style) -> tuple[bool, int, bool]:
        place = order.index(style.name) if style.name in order else len(order)
        return searchable and not style.search, place, style.name in BUILT_IN

    return sorted(offer.values(), key=rank)
