"""What the local chat model needs from a runtime, the library that runs its weights."""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol
from weakref import WeakSet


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


# Python aborts if a daemon thread returns from native code while the interpreter is shutting down.
_changed = threading.Condition()
_threads_inside: set[int] = set()
_callers: WeakSet[threading.Thread] = WeakSet()
exiting = threading.Event()


@contextmanager
def delaying_exit() -> Iterator[None]:
    """Make an exit wait for this block. Once an exit has begun, end the thread quietly instead."""
    with _changed:
        if exiting.is_set():
            raise SystemExit
        _callers.add(threading.current_thread())
        _threads_inside.add(threading.get_ident())
    try:
        yield
    finally:
        with _changed:
            _threads_inside.remove(threading.get_ident())
            _changed.notify_all()


@atexit.register
def _wait_for_callers() -> None:
    with _changed:
        exiting.set()
        _changed.wait_for(lambda: not _threads_inside)
    # These threads still run pydantic's native code as they end. An idle one never ends, hence the timeout.
    for thread in list(_callers):
        if thread.daemon:
            thread.join(timeout=1)
