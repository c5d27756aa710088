"""What a run has spent, and how much its next call may spend."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from threading import Lock

from langgraph_metathinker.budget import NO_USAGE, Usage, add_usage


class OutOfMoney(Exception):
    """What is left of the run's total cannot pay for the next call."""


@dataclass
class RunStatus:
    """How far a run has come. What earlier runs on the same file spent is counted."""

    total: int = 0
    done: int = 0
    spent: Usage = field(default_factory=NO_USAGE.copy)
    without_reference: int = 0
    out_of_money: bool = False
    out_of_tokens: bool = False
    faults: int = 0
    fault: Exception | None = None
    """The last one."""
    without_verdict: int = 0
    """The faults that were the judge's."""

    @property
    def is_stopped(self) -> bool:
        return self.out_of_money or self.out_of_tokens

    @property
    def tokens(self) -> int:
        return self.spent["input_tokens"] + self.spent["output_tokens"]


@dataclass(frozen=True)
class RunLimits:
    concurrency: int = 1
    max_total_tokens: float = inf
    """No reply is asked for once this is spent. Those under way are finished."""
    max_total_cost: float | None = None
    """In dollars. No call may take the run past it."""
    on_progress: Callable[[RunStatus], None] = lambda status: None
    before_spending: Callable[[], None] = lambda: None
    """Called once, if the file lacks a reply that is wanted. It may raise to end the run."""


class Meter:
    """Shares what is left of the total among the calls under way. An agent's threads use it too.

    Args:
        status: It adds each call's usage to this.
        limits: Gives the total and the number of calls at once.
        paid: What the file's earlier calls cost.
    """

    def __init__(self, status: RunStatus, limits: RunLimits, paid: list[Usage]) -> None:
        self._status, self._limits = status, limits
        self._dollars = self._dearest_call = 0.0
        self._allowances: list[float] = []
        self._lock = Lock()
        for usage in paid:
            self.settle(None, usage)

    def allowance(self, wanted: float = 0) -> float | None:
        """Set aside dollars for a call, `wanted` at least if they are there. None if there is no total.

        Raises:
            OutOfMoney: A call like the dearest so far would be cut short, and so paid for twice.
        """
        if self._limits.max_total_cost is None:
            return None
        with self._lock:
            share, free = self._share(wanted)
            if free <= self._dearest_call:
                raise OutOfMoney
            self._allowances.append(min(share, free))
            return self._allowances[-1]

    async def wait_for_allowance(self, wanted: float) -> float | None:
        """Near the total, calls go one at a time, and each may use all that is left."""
        while self._allowances and (offer := self._share(wanted))[0] > offer[1]:
            await asyncio.sleep(0.01)
        return self.allowance(wanted)

    def settle(self, allowance: float | None, usage: Usage) -> None:
        with self._lock:
            if allowance is not None:
                self._allowances.remove(allowance)
            self._status.spent = add_usage(self._status.spent, usage)
            self._dollars += usage["cost"] or 0
            self._dearest_call = max(self._dearest_call, (usage["cost"] or 0) / max(usage["calls"], 1))

    def _share(self, wanted: float) -> tuple[float, float]:
        left = (self._limits.max_total_cost or 0) - self._dollars
        share = max(wanted, 2 * self._dearest_call, left / self._limits.concurrency)
        return share, left - sum(self._allowances)
