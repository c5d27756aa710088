"""Time the Game of 24 solver: `python -m benchmarks.game24_solver`. Fails if four numbers take 50 ms."""

import random
import statistics
import sys
import time
from collections.abc import Iterable, Sequence
from itertools import combinations_with_replacement

from langgraph_metathinker.domains.game24.solver import solve

CARDS = range(1, 14)
LIMIT_MS = 50
OUT_OF_REACH = 999_999_937  # no hand of cards makes it, so the whole search has to run
DEADLINE = 0.05


def report(name: str, hands: Iterable[Sequence[int]], target: int) -> float:
    """Print one row, and return the slowest hand's CPU time in milliseconds."""
    times, solved = [], 0
    for hand in hands:
        start = time.process_time()
        solved += solve(hand, target, seconds=600) is not None
        times.append(1000 * (time.process_time() - start))
    print(f"| {name} | {len(times)} | {solved} | {statistics.median(times):.1f} | {max(times):.1f} |")
    return max(times)


def overrun_ms(hand: Sequence[int]) -> float:
    start = time.monotonic()
    try:
        solve(hand, OUT_OF_REACH, DEADLINE)
    except TimeoutError:
        return 1000 * (time.monotonic() - start - DEADLINE)
    raise RuntimeError("the search ended before its deadline")


def main() -> None:
    rng = random.Random(0)
    print("| Hands | Count | Solved | Median ms | Slowest ms |\n|---|---|---|---|---|")
    slowest = report("Four numbers, target 24", combinations_with_replacement(CARDS, 4), 24)
    for name, size in (("Five", 5), ("Six", 6)):
        report(f"{name} numbers, target 24", [rng.choices(CARDS, k=size) for _ in range(100)], 24)
        report(
            f"{name} different numbers, no solution",
            [rng.sample(CARDS, size) for _ in range(5)],
            OUT_OF_REACH,
        )
    overrun = max(overrun_ms(rng.sample(CARDS, 6)) for _ in range(20))
    print(f"\nLongest overrun of a {1000 * DEADLINE:.0f} ms deadline: {overrun:.1f} ms")
    sys.exit(slowest >= LIMIT_MS)


if __name__ == "__main__":
    main()
