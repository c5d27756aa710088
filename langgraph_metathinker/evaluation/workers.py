"""Work through jobs a few at a time, until they are done, the tokens are spent or the provider is down."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from math import inf

MAX_FAULTS_IN_A_ROW = 5
# These say that one question was refused, perhaps as too long, and not that the provider is down.
_REFUSALS = (400, 413, 422)


@dataclass(frozen=True)
class RunLimits:
    concurrency: int = 1
    max_total_tokens: float = inf
    """No job starts once this is spent. Those under way are finished."""
    on_progress: Callable[[int, int], None] = lambda done, total: None


@dataclass
class RunStatus:
    total: int
    done: int = 0
    tokens: int = 0
    faults: int = 0
    fault: Exception | None = None
    """The last one."""


def run_jobs(jobs: Sequence[Callable[[], Awaitable[int]]], status: RunStatus, limits: RunLimits) -> None:
    """A job stores its own result and returns the tokens it spent. One that raises is left undone."""
    waiting, faults_in_a_row = iter(jobs), 0

    async def work() -> None:
        nonlocal faults_in_a_row
        for job in waiting:
            if status.tokens >= limits.max_total_tokens or faults_in_a_row >= MAX_FAULTS_IN_A_ROW:
                return
            try:
                tokens = await job()
            except Exception as error:
                status.faults, status.fault = status.faults + 1, error
                faults_in_a_row += getattr(error, "status_code", None) not in _REFUSALS
            else:
                status.done, status.tokens, faults_in_a_row = status.done + 1, status.tokens + tokens, 0
                limits.on_progress(status.done, status.total)
            await asyncio.sleep(0)  # a replayed job never waits, and Ctrl-C acts only at a wait

    async def work_together() -> None:
        await asyncio.gather(*(work() for _ in range(min(limits.concurrency, len(jobs)))))

    limits.on_progress(status.done, status.total)
    asyncio.run(work_together())
