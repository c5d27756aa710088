"""How CPU time, memory and checkpoints grow with a reply, a history, a search and a thread.

    python benchmarks/scaling.py

The model answers at once, so the figures are the graph's own. Times are the best of five.
"""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from itertools import count, cycle, repeat
from typing import Any

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_metathinker import Budget, Search, Style, create_metathinker

QUESTION = "Tom has 3 apples and buys 4 more. How many apples does he have?"
SENTENCE = "Tom had 3 apples, so now he has 3 + 4 = 7. "
WORDS_IN_SENTENCE = len(SENTENCE.split())
AMPLE = Budget(max_tokens=10**9, max_calls=10**6, max_seconds=10_000)
THREAD: RunnableConfig = {"configurable": {"thread_id": "1"}}

Run = Callable[[], Any]


def prose(words: int) -> str:
    return SENTENCE * (words // WORDS_IN_SENTENCE) + "\nAnswer: 7"


def saying(replies: Iterator[str]) -> GenericFakeChatModel:
    return GenericFakeChatModel(messages=replies)


def reply(words: int) -> Run:
    graph = create_metathinker(saying(repeat(prose(words))), budget=AMPLE)
    return lambda: graph.invoke({"question": QUESTION, "options": {"style": "cot"}})


def history(messages: int) -> Run:
    graph = create_metathinker(saying(repeat("Answer: 7")), budget=AMPLE)
    turns = zip(cycle([HumanMessage, AIMessage]), repeat(prose(100), messages))
    request = {"messages": [*(role(text) for role, text in turns), HumanMessage(QUESTION)]}
    return lambda: graph.invoke({**request, "options": {"style": "cot"}})


def search(calls: int, checkpointer: InMemorySaver | None = None) -> Run:
    """Every fourth step is a dead end, so the search backtracks until the calls run out."""
    numbers = count()

    def think(messages: list[HumanMessage]) -> AIMessage:
        if "Candidates:" in messages[-1].text:
            score = 0 if messages[-1].text.splitlines()[-1].count("->") == 3 else 7
            return AIMessage("\n".join(f"{number}: {score}" for number in range(1, 9)))
        return AIMessage("\n".join(f"Try the case of {next(numbers)} apples." for _ in range(8)))

    style = Style(
        name="deep", description="", instructions="Go on.", search=Search(frontier="depth", width=8, depth=5)
    )
    graph = create_metathinker(RunnableLambda(think), styles=[style], budget=AMPLE, checkpointer=checkpointer)

    def run() -> None:
        options = {"style": "deep", "budget": {"max_calls": calls}}
        result = graph.invoke({"question": QUESTION, "options": options}, THREAD)
        assert result["reasoning"]["usage"]["calls"] == calls

    return run


def measure(run: Run) -> tuple[float, float]:
    """Milliseconds of CPU, and peak megabytes allocated."""
    times = []
    for _ in range(5):
        started = time.process_time()
        run()
        times.append(time.process_time() - started)
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times) * 1e3, peak / 1e6


def stored_bytes(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return sum(map(stored_bytes, value))
    return len(value) if isinstance(value, bytes) else 0


def size_of(saver: InMemorySaver) -> int:
    return stored_bytes([saver.storage, saver.writes, saver.blobs])


def thread_sizes(durability: Any) -> None:
    saver = InMemorySaver()
    graph = create_metathinker(saying(repeat(prose(100))), checkpointer=saver)
    for turn in range(1, 101):
        graph.invoke({"question": QUESTION}, THREAD, durability=durability)
        if turn in (1, 10, 100):
            latest = len(saver.serde.dumps_typed(saver.get(THREAD))[1])
            print(f"{durability:6} turn {turn:3}: latest {latest:7,} bytes, all {size_of(saver):11,}")


def main() -> None:
    for job, unit, sizes in (
        (reply, "words", (400, 4_000, 40_000)),
        (history, "messages", (20, 200, 2_000)),
        (search, "calls", (40, 400)),
    ):
        for size in sizes:
            milliseconds, megabytes = measure(job(size))
            print(f"{job.__name__:8}{size:7,} {unit:9}{milliseconds:8.1f} ms {megabytes:7.2f} MB")
    for calls in (40, 400):
        saver = InMemorySaver()
        search(calls, saver)()
        print(f"a search of {calls} calls stores {size_of(saver) / 1e6:.1f} MB")
    for durability in ("async", "exit"):
        thread_sizes(durability)


if __name__ == "__main__":
    main()
