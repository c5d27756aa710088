"""What tokens are worth in accuracy."""

import math

from langgraph_metathinker.vocabulary import Effort

DEFAULT_COST_WEIGHT = 1.0
"""The points of accuracy that 100 priced tokens have to buy."""
HIGH_EFFORT_DISCOUNT = 0.2
"""Whoever asks for `high` has said that a second opinion is worth more than that."""


def price(cost_weight: float = DEFAULT_COST_WEIGHT, effort: Effort = "low") -> float:
    """The chance of a right answer that one priced token has to buy."""
    return cost_weight / 100 / 100 * (HIGH_EFFORT_DISCOUNT if effort == "high" else 1)


def checked_weight(cost_weight: float) -> float:
    if not (isinstance(cost_weight, int | float) and 0 <= cost_weight < math.inf):
        raise ValueError(f"The cost weight must be a number from 0 up, not {cost_weight!r}.")
    return cost_weight
