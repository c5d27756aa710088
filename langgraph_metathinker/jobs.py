"""Write a node's logic once, and run it under both `invoke` and `ainvoke`.

The logic is a generator. Whenever it has to wait, it yields a Job, which knows a blocking way and an
awaitable way to do one thing. `drive` takes the first and `adrive` the second.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Generator, Iterator, Sequence
from concurrent import futures
from contextvars import copy_context
from dataclasses import dataclass
from threading import Thread
from typing import Any, TypeAlias, TypeVar

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.errors import GraphBubbleUp

T = TypeVar("T")


@dataclass(frozen=True)
class Job:
    run: Callable[[], Any]
    arun: Callable[[], Awaitable[Any]]
    abandon: Callable[[], None] = lambda: None
    """Tells a job that nobody waits for it any more. A thread cannot be cancelled, but it can be asked."""
    is_progressing: Callable[[], bool] = lambda: False


Routine: TypeAlias = Generator[Job, Any, T]


class OutOfTime(Exception):
    """A job had not ended at the deadline."""


def drive(steps: Routine[T]) -> T:
    """Run a routine. What a job raises is raised where the routine yielded it."""
    resume, result = steps.send, None
    while True:
        try:
            job = resume(result)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume, result = steps.send, job.run()
        except (Exception, asyncio.CancelledError) as error:
            resume, result = steps.throw, error


async def adrive(steps: Routine[T]) -> T:
    resume, result = steps.send, None
    while True:
        try:
            job = resume(result)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume, result = steps.send, await job.arun()
        except (Exception, asyncio.CancelledError) as error:
            resume, result = steps.throw, error


def function_job(function: Callable[[], Any]) -> Job:
    """A job from a function of the user's, sync or async. A sync one stays off the event loop."""

    def run() -> Any:
        result = function()
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    async def arun() -> Any:
        is_async = inspect.iscoroutinefunction(function)
        result = function() if is_async else await asyncio.wrap_future(start_thread(function))
        return await result if inspect.isawaitable(result) else result

    return Job(run, arun)


def together(jobs: Sequence[Job], seconds: float | None, patience: float | None = None) -> Job:
    """Run jobs concurrently. Each gives its result, the exception it raised, or OutOfTime.

    Args:
        jobs: What to run.
        seconds: The deadline, or None for none.
        patience: An earlier deadline, which holds unless a job has shown progress by then.
    """

    def waits() -> Iterator[float | None]:
        if patience is not None and (seconds is None or patience < seconds):
            yield patience
            if any(job.is_progressing() for job in jobs):
                yield None if seconds is None else seconds - patience
        else:
            yield seconds

    # With nothing to wait beside, a thread or a task would only cost time.
    is_alone = len(jobs) == 1 and seconds is None and patience is None

    def run() -> list[Any]:
        try:
            if is_alone:
                return [jobs[0].run()]
            started = [start_thread(job.run) for job in jobs]
            for wait in waits():
                futures.wait(started, wait)
            return [_outcome(future) for future in started]
        except Exception as error:
            return [_as_fault(error)]
        finally:
            for job in jobs:
                job.abandon()

    async def arun() -> list[Any]:
        started = [] if is_alone else [asyncio.ensure_future(job.arun()) for job in jobs]
        try:
            if is_alone:
                return [await jobs[0].arun()]
            for wait in waits():
                await asyncio.wait(started, timeout=wait)
            return [_outcome(task) for task in started]
        except Exception as error:
            return [_as_fault(error)]
        finally:
            for job in jobs:
                job.abandon()  # a model with no async code runs in a thread here too
            for task in started:
                task.cancel()

    return Job(run, arun)


def _outcome(future: futures.Future[Any] | asyncio.Future[Any]) -> Any:
    if not future.done():
        return OutOfTime()
    error = future.exception()
    return future.result() if error is None else _as_fault(error)


def _as_fault(error: BaseException) -> Exception:
    if isinstance(error, GraphBubbleUp) or not isinstance(error, Exception):  # an interrupt is no fault
        raise error
    return error


def start_thread(function: Callable[[], Any]) -> futures.Future[Any]:
    """A pool would not do: Python joins a pool's threads at exit, so one hung job would hang the program."""
    future: futures.Future[Any] = futures.Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function())
        except StopIteration as error:  # an asyncio future cannot hold this one
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=copy_context().run, args=(work,), daemon=True).start()
    return future


class Node(RunnableLambda[Any, Any]):
    """Calls `logic(state, config)`, and drives the result if it is a generator of jobs.

    It is a RunnableLambda because `get_graph(xray=True)` finds a subgraph in one's `deps`. It skips that
    class's own run, which would double every node in a trace.
    """

    stream = Runnable.stream
    astream = Runnable.astream

    def __init__(
        self, logic: Callable[[Any, RunnableConfig], Any], subgraph: Runnable[Any, Any] | None = None
    ) -> None:
        super().__init__(logic, afunc=self.ainvoke, name=getattr(logic, "func", logic).__name__.lstrip("_"))
        self.logic = logic
        self.deps = [subgraph] if subgraph else []

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        result = self.logic(input, config or {})
        return drive(result) if isinstance(result, Generator) else result

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        result = self.logic(input, config or {})
        return await adrive(result) if isinstance(result, Generator) else result
