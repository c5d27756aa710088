"""Pay for a run's model calls: each only once, and never past the run's total.

A line of a run or collect file may take several calls: the reference, each candidate, the judge. Each
result goes to `FILE.partial` as it arrives, so a fault or a kill between two calls loses nothing. That file
is removed once every line that it served is written.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from langgraph_metathinker.budget import Usage, add_usage
from langgraph_metathinker.tuning.files import at_line, json_lines
from langgraph_metathinker.tuning.journal import FORMAT_VERSION, append_line, check_row_version, prepare
from langgraph_metathinker.tuning.workers import OutOfMoney, RunLimits, RunStatus

Paid = TypeVar("Paid", bound=Mapping[str, Any])
"""A call's result as plain JSON, with `usage`, `stopped` and `error` as in `reasoning`."""


class _SavedCall(BaseModel):
    line: str
    key: str
    usage: Usage
    result: dict[str, Any] | None
    """None if the call was paid for and is of no use."""


class Meter:
    """Makes the calls of one run, and adds what they cost to its status.

    Args:
        path: The run or collect file.
        written: The lines that it already has, named as in `pay`.
        status: What those lines cost is already in it.
        limits: Gives the total and the number of calls at once.
        dearest_call: The dollars that one call is unlikely to exceed.
    """

    def __init__(
        self, path: Path, written: Collection[str], status: RunStatus, limits: RunLimits, dearest_call: float
    ) -> None:
        self._path = path.with_name(f"{path.name}.partial")
        self._status, self._limits, self._dearest_call = status, limits, dearest_call
        self._results: dict[str, Mapping[str, Any]] = {}
        self._unwritten: set[str] = set()
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._allowances: list[float] = []
        self._call_ended = asyncio.Event()
        self._dollars = status.spent["cost"] or 0.0
        self._dearest_so_far = 0.0
        prepare(self._path)
        for number, row in json_lines(self._path):
            with at_line(self._path, number):
                check_row_version(row)
                saved = _SavedCall.model_validate(row)
            if saved.line not in written:
                self._count(saved)

    async def pay(self, line: str, key: str, call: Callable[[float | None], Awaitable[Paid]]) -> Paid:
        """The saved result under `key`, or else that of `call(dollars_allowed)`.

        Raises:
            OutOfMoney: The call did not start, or the run's total cut it short.
            RuntimeError: It met a fault.
        """
        async with self._locks[key]:  # several policies may wait for one reference
            if key not in self._results:
                await self._make_call(line, key, call)
        return cast(Paid, self._results[key])

    def mark_written(self, *lines: str) -> None:
        self._unwritten.difference_update(lines)

    def close(self) -> None:
        if not self._unwritten:
            self._path.unlink(missing_ok=True)

    async def _make_call(self, line: str, key: str, call: Callable[[float | None], Awaitable[Paid]]) -> None:
        allowance = await self._allowance()
        self._allowances.append(allowance or 0)
        try:
            result = await call(allowance)
        finally:
            self._allowances.remove(allowance or 0)
            self._call_ended.set()
        # After a fault, the answer in hand is not the one that the policy would have given.
        attempts = result.get("attempts", ())
        faults = [each.get("error") or "A call failed." for each in attempts if each["outcome"] == "error"]
        fault = result["error"] if result["stopped"] == "error" else next(iter(faults), None)
        usable = not fault and result["stopped"] != "max_cost"
        if usable or result["usage"]["calls"]:
            saved = _SavedCall(
                line=line, key=key, usage=result["usage"], result=dict(result) if usable else None
            )
            append_line(self._path, {"version": FORMAT_VERSION, **saved.model_dump()})
            self._count(saved)
        if not usable:
            raise RuntimeError(fault) if fault else OutOfMoney

    async def _allowance(self) -> float | None:
        """A share of what is left. Near the total, calls go one at a time and each may use all of it."""
        if self._limits.max_total_cost is None:
            return None
        while True:
            left = self._limits.max_total_cost - self._dollars
            share, free = (
                max(self._dearest_call, left / self._limits.concurrency),
                left - sum(self._allowances),
            )
            if left <= self._dearest_so_far:  # a reply that is cut short would be paid for again
                raise OutOfMoney
            if share <= free or not self._allowances:
                return min(share, free)
            self._call_ended.clear()
            await self._call_ended.wait()

    def _count(self, saved: _SavedCall) -> None:
        self._status.spent = add_usage(self._status.spent, saved.usage)
        self._dollars += saved.usage["cost"] or 0
        self._dearest_so_far = max(self._dearest_so_far, saved.usage["cost"] or 0)
        self._unwritten.add(saved.line)
        if saved.result is not None:
            self._results[saved.key] = saved.result
