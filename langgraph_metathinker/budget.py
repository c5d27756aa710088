"""What a turn may spend, and what it has spent."""

from pydantic import Field
from typing_extensions import TypedDict

from langgraph_metathinker.vocabulary import Record


class Budget(Record):
    """Limits for one turn. Tokens are the input and output of every call, selection included."""

    max_tokens: int = Field(default=200_000, gt=0, lt=2**63)
    max_calls: int = Field(default=40, gt=0, lt=2**63)
    max_seconds: float = Field(default=300, gt=0, le=1_000_000)


class Usage(TypedDict):
    calls: int
    input_tokens: int
    output_tokens: int
    seconds: float
    estimated: bool


NO_USAGE = Usage(calls=0, input_tokens=0, output_tokens=0, seconds=0.0, estimated=False)


def add_usage(a: Usage, b: Usage) -> Usage:
    return Usage(
        calls=a["calls"] + b["calls"],
        input_tokens=a["input_tokens"] + b["input_tokens"],
        output_tokens=a["output_tokens"] + b["output_tokens"],
        seconds=round(a["seconds"] + b["seconds"], 6),
        estimated=a["estimated"] or b["estimated"],
    )


def priced_tokens(input_tokens: float, output_tokens: float) -> float:
    """One figure for cost: providers usually charge four times as much for output."""
    return input_tokens + 4 * output_tokens
