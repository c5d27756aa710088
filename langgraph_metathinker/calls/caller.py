"""Make the calls that a turn's budget can pay for, and count them."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from langgraph_metathinker.budget import NO_USAGE, Budget, Usage, add_usage
from langgraph_metathinker.calls.caps import capped, output_cap
from langgraph_metathinker.calls.replies import Reply, estimate_tokens, usage_of
from langgraph_metathinker.calls.secrets import hide_keys
from langgraph_metathinker.jobs import Job, OutOfTime, Steps, together
from langgraph_metathinker.models import ChatModel
from langgraph_metathinker.vocabulary import Step, Stop

# English runs at about four bytes a token. Reserving at three leaves room for digits and code.
RESERVED_BYTES_PER_TOKEN = 3
MIN_OUTPUT_TOKENS = 16


@dataclass(frozen=True)
class Call:
    step: Step
    messages: Sequence[BaseMessage]
    max_output: int
    style: str | None = None
    model: ChatModel | None = None
    """Replaces the caller's model."""
    bind: Callable[[Any], ChatModel] | None = None
    """Adds tools or a response format to the capped model."""
    stream_as: Mapping[str, Any] | None = None
    """Run metadata under which the tokens go to `messages` mode. Without it they are hidden."""


class Caller:
    """Spends one node's share of a turn. Time runs only while a node does, so a pause is free.

    It raises nothing: a limit or a fault is left in `stopped` and `fault` for the node to act on.
    """

    def __init__(self, model: ChatModel, budget: Budget, spent: Usage, config: RunnableConfig) -> None:
        self.model, self.budget, self.config = model, budget, config
        self.stopped: Stop | None = None
        self.fault: Exception | None = None
        self._before, self._own, self._started = spent, NO_USAGE, time.monotonic()

    @property
    def usage(self) -> Usage:
        """What this node has spent."""
        return {**self._own, "seconds": round(time.monotonic() - self._started, 6)}

    @property
    def total(self) -> Usage:
        """What the turn has spent."""
        return add_usage(self._before, self.usage)

    @property
    def seconds_left(self) -> float:
        return self.budget.max_seconds - self.total["seconds"]

    @property
    def calls_left(self) -> int:
        return self.budget.max_calls - self.total["calls"]

    @property
    def tokens_left(self) -> int:
        total = self.total
        return self.budget.max_tokens - total["input_tokens"] - total["output_tokens"]

    def ask(self, call: Call) -> Steps[Reply | None]:
        replies = yield from self.ask_all([call])
        return replies[0] if replies else None

    def ask_all(self, calls: Sequence[Call], keep: Call | None = None) -> Steps[list[Reply | None]]:
        """Make as many of the calls as the budget can pay for at once, in order, with room left for `keep`.

        A call that failed or was late gives None.
        """
        caps, limit = self._allot(calls, keep)
        if not caps:
            self.stopped = limit
            return []
        paid = list(zip(calls, caps, strict=False))
        outcomes = yield together([self._job(call, cap) for call, cap in paid], self.seconds_left)
        return [self._count(call, cap, outcome) for (call, cap), outcome in zip(paid, outcomes, strict=True)]

    def can_pay(self, call: Call, keep: Call) -> bool:
        return bool(self._allot([call], keep)[0])

    def _allot(self, calls: Sequence[Call], keep: Call | None) -> tuple[list[int], Stop]:
        """An output cap for each call that can start, and the limit that holds back the next."""
        if self.seconds_left <= 0:
            return [], "max_seconds"
        tokens = self.tokens_left - (_reserve(keep) + keep.max_output if keep else 0)
        caps: list[int] = []
        for call in calls[: max(self.calls_left - bool(keep), 0)]:
            wanted, room = self._wanted(call), tokens - _reserve(call)
            # Only a lone call is squeezed. One of several waits to see what the others leave.
            if room < (wanted if caps else min(wanted, MIN_OUTPUT_TOKENS)):
                return caps, "max_tokens"
            caps.append(min(wanted, room))
            tokens = room - caps[-1]
        return caps, "max_calls"

    def _wanted(self, call: Call) -> int:
        return output_cap(call.model or self.model, call.step, call.max_output)

    def _job(self, call: Call, cap: int) -> Job:
        model = capped(call.model or self.model, cap)
        if call.bind:
            model = call.bind(model)
        metadata = {
            **self.config.get("metadata", {}),
            **(call.stream_as or {}),
            "metathinker_step": call.step,
        }
        if call.style:
            metadata["metathinker_style"] = call.style
        tags = [*self.config.get("tags", []), *([TAG_NOSTREAM] if call.stream_as is None else [])]
        config: RunnableConfig = {**self.config, "metadata": metadata, "tags": tags}
        return Job(
            partial(model.invoke, call.messages, config), partial(model.ainvoke, call.messages, config)
        )

    def _count(self, call: Call, cap: int, outcome: Any) -> Reply | None:
        if not isinstance(outcome, Exception):
            self._own = add_usage(self._own, usage_of(call.messages, outcome))
            reply = Reply.of(outcome)
            if not reply.finished and cap < self._wanted(call):
                self.stopped = self.stopped or "max_tokens"
            return reply
        # A provider bills a call that it began to answer, and not one that it refused.
        began = isinstance(outcome, OutOfTime | IncompleteStreamError)
        cost = usage_of(call.messages, getattr(outcome, "raw_message", None))
        self._own = add_usage(self._own, cost if began else {**NO_USAGE, "calls": 1})
        if isinstance(outcome, OutOfTime):
            self.stopped = self.stopped or "max_seconds"
        else:
            hide_keys(outcome, call.model or self.model)
            self.stopped, self.fault = "error", self.fault or outcome
        return None


def _reserve(call: Call) -> int:
    return estimate_tokens(call.messages, RESERVED_BYTES_PER_TOKEN)
