"""Make the calls that a turn's budget can pay for, and count them."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from threading import Semaphore
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from langgraph_metathinker.budget import NO_USAGE, Budget, Usage, add_usage
from langgraph_metathinker.candidates import Rung
from langgraph_metathinker.jobs import OutOfTime, Routine, together
from langgraph_metathinker.llm.caps import cap_that_fits, capped, output_cap
from langgraph_metathinker.llm.ladder import as_rung
from langgraph_metathinker.llm.replies import Reply, estimate_tokens
from langgraph_metathinker.llm.request import RunningCall
from langgraph_metathinker.llm.thinking import (
    THINKING_ROOM,
    note_thinking,
    thinking_room,
    was_seen_thinking,
)
from langgraph_metathinker.llm.wrappers import resolved
from langgraph_metathinker.models import ChatModel
from langgraph_metathinker.vocabulary import Step, Stop

# English runs at about four bytes a token. Reserving at three leaves room for digits and code.
RESERVED_BYTES_PER_TOKEN = 3
MIN_OUTPUT_TOKENS = 16
UTILITY_STEPS = ("select", "synthesize", "evaluate", "format")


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
    rung: Rung | None = None
    """Replaces the caller's rung."""
    output_limit: int | None = None
    """A cap on the whole output, thinking included. Reaching it cuts the reply off, but not the turn."""
    hide_confidence: bool = False
    """Keeps a closing `Confidence:` line out of the stream."""


class Caller:
    """Spends one node's share of a turn. Time runs only while a node does, so a pause is free.

    It raises nothing: a limit or a fault is left in `stopped` and `fault` for the node to act on.
    """

    def __init__(
        self,
        rung: Rung | ChatModel,
        budget: Budget,
        spent: Usage,
        config: RunnableConfig,
        utility: Rung | None = None,
    ) -> None:
        self.rung, self.budget, self.config = as_rung(rung), budget, config
        self.utility = utility or self.rung
        self.stopped: Stop | None = None
        self.fault: Exception | None = None
        self._before, self._own, self._started = spent, NO_USAGE, time.monotonic()
        self._resolved: dict[int, ChatModel] = {}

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

    def ask(self, call: Call) -> Routine[Reply | None]:
        replies = yield from self.ask_all([call])
        return replies[0] if replies else None

    def ask_all(self, calls: Sequence[Call], keep: Call | None = None) -> Routine[list[Reply | None]]:
        """Make as many of the calls as the budget can pay for at once, in order, with room left for `keep`.

        A call that failed or was late gives None.
        """
        caps, limit = self._allot(calls, keep)
        if not caps:
            self.stopped = limit
            return []
        paid = list(zip(calls, caps, strict=False))
        take_spare_call = partial(Semaphore(self.calls_left - len(paid) - bool(keep)).acquire, blocking=False)
        outcomes = yield from self._send(paid, take_spare_call)
        # Not a retry: a server that refuses our cap gets a request that it can accept.
        refitted = {
            index: (call, smaller)
            for index, ((call, cap), outcome) in enumerate(zip(paid, outcomes, strict=True))
            if (smaller := _smaller_cap(call, cap, outcome)) and self.seconds_left > 0 and take_spare_call()
        }
        if refitted:
            again = yield from self._send(list(refitted.values()), take_spare_call)
            for index, outcome in zip(refitted, again, strict=True):
                outcomes[index] = outcome
        return [self._read(call, cap, outcome) for (call, cap), outcome in zip(paid, outcomes, strict=True)]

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

    def _rung_for(self, call: Call) -> Rung:
        named = call.rung or call.model
        return as_rung(named) if named else self.utility if call.step in UTILITY_STEPS else self.rung

    def _model_for(self, call: Call) -> ChatModel:
        """Once a node, as a configurable model builds a new client each time."""
        model = self._rung_for(call).model
        if id(model) not in self._resolved:
            self._resolved[id(model)] = resolved(model, self.config)
        return self._resolved[id(model)]

    def _wanted(self, call: Call) -> int:
        model = self._model_for(call)
        undeclared = was_seen_thinking(self._rung_for(call).model) and not thinking_room(model)
        cap = output_cap(model, call.step, call.max_output + (THINKING_ROOM if undeclared else 0))
        return min(cap, call.output_limit or cap)

    def _send(
        self, paid: Sequence[tuple[Call, int]], take_spare_call: Callable[[], bool]
    ) -> Routine[list[AIMessage | Exception]]:
        seconds, running, jobs = self.seconds_left, [], []
        for call, cap in paid:
            model = capped(self._model_for(call), cap)
            running.append(
                RunningCall(call.bind(model) if call.bind else model, call.messages, take_spare_call)
            )
            jobs.append(running[-1].job(self._config_for(call), seconds))
        outcomes: list[AIMessage | Exception] = yield together(jobs, seconds)
        for (call, _), running_call, outcome in zip(paid, running, outcomes, strict=True):
            rung = replace(self._rung_for(call), model=self._model_for(call))
            self._own = add_usage(self._own, running_call.cost(rung, outcome))
        return outcomes

    def _config_for(self, call: Call) -> RunnableConfig:
        metadata = {
            **self.config.get("metadata", {}),
            **(call.stream_as or {}),
            "metathinker_step": call.step,
            "metathinker_candidate": self._rung_for(call).name,
        }
        if call.style:
            metadata["metathinker_style"] = call.style
        tags = [*self.config.get("tags", []), *([TAG_NOSTREAM] if call.stream_as is None else [])]
        return {**self.config, "metadata": metadata, "tags": tags}

    def _read(self, call: Call, cap: int, outcome: AIMessage | Exception) -> Reply | None:
        if isinstance(outcome, OutOfTime):
            self.stopped = self.stopped or "max_seconds"
            return None
        if isinstance(outcome, Exception):
            self.stopped, self.fault = "error", self.fault or outcome
            return None
        reply = Reply.of(outcome)
        if not reply.finished and cap < self._wanted(call):
            self.stopped = self.stopped or "max_tokens"
        note_thinking(self._rung_for(call).model, reply)
        return reply


def _smaller_cap(call: Call, cap: int, outcome: AIMessage | Exception) -> int | None:
    fits = cap_that_fits(outcome, _reserve(call)) if isinstance(outcome, Exception) else None
    return fits if fits and MIN_OUTPUT_TOKENS <= fits < cap else None


def _reserve(call: Call) -> int:
    return estimate_tokens(call.messages, RESERVED_BYTES_PER_TOKEN)
