"""Input at each limit and far past it, with memory capped at 2 GB and CPU time at 120 s.

    python benchmarks/limits.py

The run dies if it passes a cap, and fails if input past a limit is not refused.
"""

import resource
import time
from collections.abc import Callable
from itertools import repeat
from typing import Any

from langchain_core.language_models import GenericFakeChatModel

from langgraph_metathinker import create_metathinker
from langgraph_metathinker.problem import MAX_CHOICES, MAX_HISTORY_MESSAGES, MAX_QUESTION_CHARACTERS

MAX_BYTES = 2 * 1024**3
MAX_CPU_SECONDS = 120

Request = Callable[[int], dict[str, Any]]


def question_of(pattern: str) -> Request:
    return lambda size: {"question": (pattern * (size // len(pattern) + 1))[: size - 1] + "?"}


def history(size: int) -> dict[str, Any]:
    return {"messages": [("user", "What is 3 + 4?")] * size}


def choices(size: int) -> dict[str, Any]:
    return {"question": "Which one?", "options": {"choices": ["this one"] * size}}


# The odd questions are the worst cases of the code that reads one.
CASES: dict[str, tuple[Request, int]] = {
    "question of prose": (question_of("Tom has 3 apples. "), MAX_QUESTION_CHARACTERS),
    "question of spaces": (question_of(" "), MAX_QUESTION_CHARACTERS),
    "question of digits": (question_of("24"), MAX_QUESTION_CHARACTERS),
    "question of puzzles": (question_of("Make 24 from 3 3 8 8 "), MAX_QUESTION_CHARACTERS),
    "question of choices": (question_of("A) x\nB) y\n"), MAX_QUESTION_CHARACTERS),
    "history": (history, MAX_HISTORY_MESSAGES),
    "choices": (choices, MAX_CHOICES),
}


def main() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))
    graph = create_metathinker(GenericFakeChatModel(messages=repeat("Answer: A")), effort="low")
    graph.invoke(history(1))
    for name, (request_of, limit) in CASES.items():
        for size in (limit, limit + 1, 10 * limit):
            request, started, refusal = request_of(size), time.process_time(), None
            try:
                graph.invoke(request)
            except ValueError as error:
                refusal = " ".join(str(error).split())[:90]
            print(
                f"{name:20}{size:10,}{(time.process_time() - started) * 1e3:8.0f} ms  {refusal or 'accepted'}"
            )
            assert (refusal is not None) == (size > limit)
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB")


if __name__ == "__main__":
    main()
