"""Run jobs a few at a time, until they are done, a total is spent or the provider is down."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from math import inf

from langgraph_metathinker.budget import NO_USAGE, Usage

MAX_FAULTS_IN_A_ROW = 5
# These statuses say that one question was refused, perhaps as too long, and not that the provider is down.
_REFUSALS = (400, 413, 422)


class OutOfMoney(Exception):
    """What is left of the run's total cannot pay for the next call."""


class NoReference(Exception):
    """A question has no answer and the reference model gave none, so nothing can be graded."""


@dataclass
class RunStatus:
    """How far a run has come. Earlier runs on the same file count."""

    total: int
    done: int = 0
    spent: Usage = field(default_factory=NO_USAGE.copy)
    without_reference: int = 0
    out_of_money: bool = False
    faults: int = 0
    fault: Exception | None = None
    """The last one."""

    @property
    def tokens(self) -> int:
        return self.spent["input_tokens"] + self.spent["output_tokens"]


@dataclass(frozen=True)
class RunLimits:
    """What may change when a run is resumed."""

    concurrency: int = 1
    max_total_tokens: float = inf
    """No job starts once this is spent. Those under way are finished."""
    max_total_cost: float | None = None
    """In dollars. No call may take the run past it."""
    on_progress: Callable[[RunStatus], None] = lambda status: None


def run_jobs(jobs: Sequence[Callable[[], Awaitable[None]]], status: RunStatus, limits: RunLimits) -> None:
    """Each job stores its own result. One that raises is left undone, for the next run to retry."""
    waiting, faults_in_a_row = iter(jobs), 0

    async def work() -> None:
        nonlocal faults_in_a_row
        for job in waiting:
            spent_all = status.out_of_money or status.tokens >= limits.max_total_tokens
            if spent_all or faults_in_a_row >= MAX_FAULTS_IN_A_ROW:
                return
            try:
                await job()
            except OutOfMoney:
                status.out_of_money = True
            except NoReference:
                status.without_reference += 1
            except Exception as error:
                status.faults, status.fault = status.faults + 1, error
                faults_in_a_row += getattr(error, "status_code", None) not in _REFUSALS
            else:
                status.done, faults_in_a_row = status.done + 1, 0
            limits.on_progress(status)
            await asyncio.sleep(0)  # Ctrl-C acts only at a wait, and a replayed job has none

    async def work_together() -> None:
        await asyncio.gather(*(work() for _ in range(min(limits.concurrency, len(jobs)))))

    limits.on_progress(status)
    asyncio.run(work_together())
