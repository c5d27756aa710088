"""What the local chat model needs from a runtime, the library that runs its weights."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Request:
    messages: list[dict[str, str]]
    max_tokens: int
    temperature: float
    stop: list[str] | None
    thinking: bool
    json_schema: dict[str, Any] | None = None
    """If given, the runtime lets the model write only JSON that fits it."""


@dataclass(frozen=True)
class Delta:
    """The next part of a reply."""

    text: str
    thinking: str
    output_tokens: int
    """How many tokens the model has written so far."""
    input_tokens: int = 0
    finish_reason: str | None = None
    """Set on the last part, which also has `input_tokens`."""


class Runtime(Protocol):
    def stream(self, request: Request) -> Iterator[Delta]:
        """The reply as it is written. The model stops when the iterator is closed or dropped."""


def prompt_too_long(context_tokens: int | None) -> ValueError:
    return ValueError(
        f"The prompt is longer than the {context_tokens} tokens that the local model can read: "
        "shorten it, or name a model with a longer context."
    )


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
