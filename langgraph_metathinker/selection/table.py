"""Which styles to try for each kind of question, in order. benchmarks/README.md has the evidence."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from langgraph_metathinker.styles import BUILT_IN, DIRECT, Style
from langgraph_metathinker.vocabulary import Effort, Kind

DEFAULT_COST_WEIGHT = 1.0
"""The points of accuracy that 100 priced tokens have to buy."""
HIGH_EFFORT_DISCOUNT = 0.2
"""At `high` effort the user values accuracy more, so tokens count for this share of their usual weight."""


def price(cost_weight: float = DEFAULT_COST_WEIGHT, effort: Effort = "low") -> float:
    """The chance of a right answer that one priced token has to buy."""
    return cost_weight / 100 / 100 * (HIGH_EFFORT_DISCOUNT if effort == "high" else 1)


def checked_weight(cost_weight: float) -> float:
    if not (isinstance(cost_weight, int | float) and 0 <= cost_weight < math.inf):
        raise ValueError(f"The cost weight must be a number from 0 up, not {cost_weight!r}.")
    return cost_weight


class Measured(NamedTuple):
    """What a style achieved on recorded replies."""

    accuracy: float
    gain: float
    """The accuracy gained by trying this style when no two of the earlier ones agree."""
    cost: int
    """What that further attempt costs, in priced tokens (input + 4 x output)."""


# From one 7B model's replies to 700 questions of each kind: `python -m benchmarks.stopping`.
MEASURED: dict[Kind, dict[str, Measured]] = {
    "arithmetic": {
        "sot": Measured(0.859, 0.859, 573),
        "cot": Measured(0.860, 0.049, 1193),
        "tot_prompt": Measured(0.790, 0.224, 1014),
        "cod": Measured(0.404, 0.043, 336),
    },
    "commonsense": {
        "cod": Measured(0.801, 0.801, 222),
        "sot": Measured(0.820, 0.031, 438),
        "cot": Measured(0.786, 0.091, 981),
        "tot_prompt": Measured(0.786, -0.200, 862),
    },
}
ORDER: dict[Kind, tuple[str, ...]] = {
    **{kind: tuple(styles) for kind, styles in MEASURED.items()},
    "math": ("cot", "tot_prompt", "sot", "aot"),
    "logic": ("cot", "tot_prompt", "sot", "aot"),
    "puzzle": ("cot", "aot_prompt", "tot_prompt", "aot"),
    "open": ("direct", "cot", "tot_prompt"),
}
WITH_LEGAL_MOVES = ("aot", "tot", "aot_prompt", "cot", "tot_prompt")

_MOST_RELIABLE_FIRST = ("cot", "sot", "tot_prompt", "cod")


def ranked(styles: Mapping[str, Style], kind: Kind, searchable: bool) -> list[Style]:
    """The table's styles that are on offer, then the user's own, then the other built-in ones."""
    offer = {DIRECT.name: DIRECT, **styles} if kind == "open" else styles
    order = WITH_LEGAL_MOVES if searchable else ORDER[kind]

    def rank(style: Style) -> tuple[bool, int, bool]:
        place = order.index(style.name) if style.name in order else len(order)
        return searchable and not style.search, place, style.name in BUILT_IN

    return sorted(offer.values(), key=rank)


def pays(style: str, kind: Kind, disagreeing: Collection[str]) -> bool:
    """Whether a second opinion in this style is worth its cost, after styles whose answers disagree.

    It is, unless it was measured after those same styles and gained less than it cost.
    """
    for name, measured in MEASURED.get(kind, {}).items():
        if name == style:
            return measured.gain > price(effort="high") * measured.cost
        if name not in disagreeing:
            break
    return True


def reliability(style: str, kind: Kind) -> tuple[float, int]:
    """A sort key that breaks a tied vote: the best measured accuracy wins, and then the fullest reasoning."""
    measured, order = MEASURED.get(kind, {}).get(style), _MOST_RELIABLE_FIRST
    return measured.accuracy if measured else 0, -order.index(style) if style in order else -len(order)
