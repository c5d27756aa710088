"""Our overhead beside a bare `create_agent` call on the same fake model: `python -m benchmarks.speed`."""

import asyncio
import time
from collections.abc import Callable
from statistics import median
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from langgraph_metathinker import create_metathinker

QUESTION = "A baker makes 4 trays of 12 rolls and sells 29 of them. How many rolls are left?"
ROUNDS, CALLS_A_ROUND, CONCURRENT = 15, 40, 200


class Fixed(BaseChatModel):
    seconds: float = 0
    max_tokens: int | None = None

    @property
    def _llm_type(self) -> str:
        return "fixed"

    def _generate(self, *arguments: Any, **settings: Any) -> ChatResult:
        usage = {"input_tokens": 200, "output_tokens": 20, "total_tokens": 220}
        message = AIMessage("made = 4 * 12 = 48\nleft = 48 - 29 = 19\nAnswer: 19", usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(self, *arguments: Any, **settings: Any) -> ChatResult:
        await asyncio.sleep(self.seconds)
        return self._generate()


def request() -> dict[str, Any]:
    return {"messages": [("user", QUESTION)]}


def blocking(graph: Any) -> None:
    for _ in range(CALLS_A_ROUND):
        graph.invoke(request())


async def in_turn(graph: Any) -> None:
    for _ in range(CALLS_A_ROUND):
        await graph.ainvoke(request())


async def at_once(graph: Any) -> None:
    await asyncio.gather(*(graph.ainvoke(request()) for _ in range(CONCURRENT)))


def compare(
    title: str, model: Fixed, work: Callable[[Any], Any], clock: Callable[[], float], rounds: int
) -> None:
    """The two take turns, so that a change in the machine's load falls on both."""
    graphs = create_metathinker(model), create_agent(model)
    seconds: tuple[list[float], list[float]] = [], []
    for _ in range(rounds + 1):
        for graph, taken in zip(graphs, seconds, strict=True):
            started = clock()
            if job := work(graph):
                asyncio.run(job)
            taken.append(clock() - started)
    ours, bare = (median(taken[1:]) for taken in seconds)  # the first round warms up
    print(f"{title}: {ours / bare:.2f} times create_agent ({ours:.3f} s against {bare:.3f} s)")


if __name__ == "__main__":
    compare(f"CPU of {CALLS_A_ROUND} invoke calls", Fixed(), blocking, time.process_time, ROUNDS)
    compare(f"CPU of {CALLS_A_ROUND} ainvoke calls", Fixed(), in_turn, time.process_time, ROUNDS)
    compare(
        f"Wall time of {CONCURRENT} concurrent one-second calls", Fixed(seconds=1), at_once, time.monotonic, 3
    )
