"""What a turn may spend, and what it has spent."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Any, cast

from pydantic import Field
from typing_extensions import TypedDict

from langgraph_metathinker.vocabulary import Record

if TYPE_CHECKING:
    from langchain_core.messages import UsageMetadata

# Dollars are rounded to this many places, so that a sum does not show the noise of floating point.
COST_DIGITS = 12


class Budget(Record):
    """Limits for one turn. They count every call, including those that only choose a style.

    Args:
        max_tokens: Input and output tokens together, hidden reasoning included.
        max_calls: Calls to a model.
        max_seconds: Time spent working. A pause for a person does not count.
        max_cost: Dollars. With this limit, every model needs a known price.
    """

    max_tokens: int = Field(default=200_000, gt=0, lt=2**63)
    max_calls: int = Field(default=40, gt=0, lt=2**63)
    max_seconds: float = Field(default=300, gt=0, le=1_000_000)
    # Left out of a dump when unset, so that a run file written without this limit still matches.
    max_cost: float | None = Field(
        default=None, gt=0, allow_inf_nan=False, exclude_if=lambda dollars: dollars is None
    )


NO_LIMITS = Budget(max_tokens=2**62, max_calls=2**62, max_seconds=1_000_000)
"""For a request that is sent as it was written, and for which the user gave no budget."""


class Usage(TypedDict):
    """What an attempt or a turn has spent. The defaults let pydantic read files that lack the newer keys."""

    calls: int
    input_tokens: int
    output_tokens: int
    reasoning_tokens: Annotated[int, Field(default=0)]
    """The part of `output_tokens` that the provider counts as thinking."""
    cached_tokens: Annotated[int, Field(default=0)]
    """The part of `input_tokens` that was read from the provider's prompt cache."""
    cost: Annotated[float | None, Field(default=None)]
    """Dollars, or None if the price of any call is unknown."""
    seconds: float
    estimated: bool
    """True if a provider left out a token count and it was estimated from the text."""


NO_USAGE = Usage(
    calls=0,
    input_tokens=0,
    output_tokens=0,
    reasoning_tokens=0,
    cached_tokens=0,
    cost=0.0,
    seconds=0.0,
    estimated=False,
)


def upgrade_usage(stored: Mapping[str, Any]) -> Usage:
    """Fill in the keys that older checkpoints and files lack. The cost of their tokens is unknown."""
    used_tokens = stored.get("input_tokens") or stored.get("output_tokens")
    return cast(Usage, {**NO_USAGE, "cost": None if used_tokens else 0.0, **stored})


def add_usage(a: Usage, b: Usage) -> Usage:
    return Usage(
        calls=a["calls"] + b["calls"],
        input_tokens=a["input_tokens"] + b["input_tokens"],
        output_tokens=a["output_tokens"] + b["output_tokens"],
        reasoning_tokens=a["reasoning_tokens"] + b["reasoning_tokens"],
        cached_tokens=a["cached_tokens"] + b["cached_tokens"],
        cost=None if a["cost"] is None or b["cost"] is None else round(a["cost"] + b["cost"], COST_DIGITS),
        seconds=round(a["seconds"] + b["seconds"], 6),
        estimated=a["estimated"] or b["estimated"],
    )


def subtract_usage(total: Usage, parts: Sequence[Usage]) -> Usage:
    """What is left of a total without these parts of it."""
    spent: Any = reduce(add_usage, parts, NO_USAGE)
    if total["calls"] == spent["calls"]:
        return NO_USAGE
    left = {
        key: None if value is None else round(value - spent[key], COST_DIGITS)
        for key, value in cast(Any, total).items()
    }
    return cast(Usage, left | {"estimated": total["estimated"]})


def left_of(limits: Mapping[str, Any], spent: Usage) -> dict[str, Any]:
    """What remains of a budget's named limits. One that is used up is negative, as 0 would mean none."""
    used = {
        "max_tokens": spent["input_tokens"] + spent["output_tokens"],
        "max_calls": spent["calls"],
        "max_seconds": spent["seconds"],
        "max_cost": spent["cost"] or 0,
    }
    return {name: limit and (limit - used[name] or -1) for name, limit in limits.items()}


def usage_metadata(usage: Usage) -> "UsageMetadata":
    """The token counts in the form that LangChain's messages carry."""
    return {
        "input_tokens": usage["input_tokens"],
        "output_tokens": usage["output_tokens"],
        "total_tokens": usage["input_tokens"] + usage["output_tokens"],
        "input_token_details": {"cache_read": usage["cached_tokens"]},
        "output_token_details": {"reasoning": usage["reasoning_tokens"]},
    }


OUTPUT_PRICE = 4
"""Providers charge about this many times as much for output as for input."""


def priced_tokens(input_tokens: float, output_tokens: float) -> float:
    """A stand-in for cost where prices are unknown."""
    return input_tokens + OUTPUT_PRICE * output_tokens
