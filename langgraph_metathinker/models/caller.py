"""Make the calls that a turn's budget can pay for, and count them."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import inf
from threading import Semaphore
from typing import Any

from langchain_core.exceptions import ModelTimeoutError
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from langgraph_metathinker.answers import strip_thinking
from langgraph_metathinker.budget import NO_LIMITS, NO_USAGE, Budget, Usage, add_usage
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.chat_format import tool_to_json
from langgraph_metathinker.jobs import OutOfTime, Routine, together
from langgraph_metathinker.models.binding import Unsupported, bind_request
from langgraph_metathinker.models.loading import ChatModel
from langgraph_metathinker.models.prices import load_prices, quote
from langgraph_metathinker.models.providers import Provider, providers_of, with_bound
from langgraph_metathinker.models.replies import Reply
from langgraph_metathinker.models.sending import Delivery, RunningCall
from langgraph_metathinker.models.streaming import VisibleText
from langgraph_metathinker.models.thinking import (
    MIN_OUTPUT_TOKENS,
    THINKING_ROOM,
    Observed,
    ServerLimit,
    capped,
    highest_cap,
    observed,
    thinking_room,
)
from langgraph_metathinker.models.tokens import RESERVE_MARGIN, count_messages
from langgraph_metathinker.models.wrappers import resolved
from langgraph_metathinker.request import Request
from langgraph_metathinker.vocabulary import Step, Stop

UTILITY_STEPS = ("select", "synthesize", "evaluate", "format")


# For a model whose longest reply is unknown: a budget with this much room leaves the request uncapped.
_LONGEST_OUTPUT = 128_000


@dataclass(frozen=True)
class Call:
    """One prompt for a model."""

    step: Step
    messages: Sequence[BaseMessage]
    max_output: int | None
    """Room for the visible reply. Thinking gets more, and in a `reason` step the model's own cap wins.
    With None, only the limits below and the budget add a cap."""
    style: str | None = None
    bind: Callable[[Any], ChatModel] | None = None
    """Adds a response format. It is given the unwrapped model, and then each fallback."""
    rung: Candidate | None = None
    """Replaces the caller's rung."""
    request: Request | None = None
    """Its tools, schema and settings go with the call."""
    output_limit: int | None = None
    """Replaces the default cap on the whole output, thinking included. Reaching it does not stop the turn."""
    reply_limit: int | None = None
    """The user's cap on the visible reply. It replaces `max_output`, and lowers the model's own cap."""
    hide_confidence: bool = False
    """Keeps a closing `Confidence:` line out of the stream and of `Reply.shown`."""
    delivery: Delivery = field(default_factory=Delivery)

    def wanted_cap(self, provider: Provider, seen_thinking: bool) -> int | None:
        """The cap before the budget lowers it. It never passes one that the user set on the model."""
        if not (self.max_output or self.output_limit or self.reply_limit):
            return None
        room = thinking_room(provider, brief=self.step in UTILITY_STEPS, if_sure=bool(self.reply_limit))
        room = room or (THINKING_ROOM if seen_thinking else 0)
        limits = [
            limit for limit in (self.output_limit, self.reply_limit and self.reply_limit + room) if limit
        ]
        own = provider.own_cap if self.step == "reason" else None
        wanted = min(limits, default=own or (self.max_output or 0) + room)
        return min(wanted, highest_cap(provider) or wanted)


@dataclass
class _Planned:
    """A call with its rung and its cap."""

    call: Call
    rung: Candidate
    """Its model is the one that this run's configuration picks, with the call's tools bound."""
    observed: Observed
    cap: int
    is_capped: bool
    """If not, `cap` is only the most that the model may write, and is not sent."""
    lowered_by: Stop | None = None
    """The limit of the budget that made the cap smaller than the call wanted."""

    @cached_property
    def reserved_input(self) -> int:
        """The tokens to set aside until the provider has counted the prompt, its tools and its schema."""
        bound = providers_of(self.rung.model)[0].bound
        tools = bound.get("tools") or (self.call.request and list(map(tool_to_json, self.call.request.tools)))
        schemas = [each for each in (tools, bound.get("response_format")) if each]
        described = [SystemMessage(json.dumps(schemas, ensure_ascii=False, default=str))] if schemas else []
        return count_messages([*self.call.messages, *described], RESERVE_MARGIN)

    def lower_cap(self, cap: int, limit: Stop | None) -> None:
        self.cap, self.is_capped, self.lowered_by = cap, True, limit

    def read(self, message: AIMessage) -> Reply:
        reply = replace(Reply.of(message), hide_confidence=self.call.hide_confidence)
        # A model that omits the opening tag was still thinking if it is cut off before the closing one.
        may_be_thinking = self.observed.omits_opening_tag and not reply.finished
        if may_be_thinking and strip_thinking(reply.text) == reply.text.strip():
            return replace(reply, text=f"<think>{reply.text}")
        return reply

    def delivery(self) -> Delivery:
        """A request that goes as it was written has its chunks passed on as they are."""
        delivery = self.call.delivery
        if self.call.max_output is None or not delivery.on_chunk:
            return delivery
        text = VisibleText(self.call.hide_confidence, whole=self.observed.omits_opening_tag)
        return replace(delivery, show=text.of_chunk)


class Caller:
    """Spends one node's share of a turn. Time runs only while a node does, so a pause is free.

    A limit or a provider's fault is not raised. It is left in `stopped` and `fault` for the node to act on.

    Args:
        rung: The candidate that reasons.
        budget: The turn's limits.
        spent: What the turn has spent before this node.
        config: The config for the calls.
        utility: The rung for the steps that only choose, score or format. By default `rung`.
        timeout: Seconds after which a call that has sent nothing back is a fault.
    """

    def __init__(
        self,
        rung: Candidate,
        budget: Budget,
        spent: Usage,
        config: RunnableConfig,
        utility: Candidate | None = None,
        timeout: float | None = None,
    ) -> None:
        self.rung, self.budget, self.config = rung, budget, config
        self.utility, self.timeout = utility or self.rung, timeout
        self.last_call: RunningCall | None = None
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
        return self.budget.max_seconds - self._before["seconds"] - (time.monotonic() - self._started)

    @property
    def calls_left(self) -> int:
        return self.budget.max_calls - self._before["calls"] - self._own["calls"]

    @property
    def tokens_left(self) -> int:
        total = self.total
        return self.budget.max_tokens - total["input_tokens"] - total["output_tokens"]

    @property
    def dollars_left(self) -> float:
        return (self.budget.max_cost or inf) - (self.total["cost"] or 0)

    def ask(self, call: Call) -> Routine[Reply | None]:
        """Make one call. It gives None if it failed, was late or could not be paid for."""
        replies = yield from self.ask_all([call])
        return replies[0] if replies else None

    def ask_all(self, calls: Sequence[Call], keep: Call | None = None) -> Routine[list[Reply | None]]:
        """Make as many of the calls as the budget can pay for at once, in order, with room left for `keep`.

        A call that failed or was late gives None.
        """
        for call in calls:
            yield from load_prices(self._rung_for(call))
        try:
            plans, limit = self._plan_within_budget(calls, keep)
        except Unsupported as error:
            self.stopped, self.fault = "error", self.fault or error
            return []
        if not plans:
            self.stopped = limit
            return []
        spare_calls = Semaphore(self.calls_left - len(plans) - bool(keep))
        take_spare_call = partial(spare_calls.acquire, blocking=False)
        outcomes = yield from self._send(plans, take_spare_call)
        # This is not a retry: a server that refused our cap gets a request that it can accept.
        refused = [
            index
            for index, plan in enumerate(plans)
            if _lower_refused_cap(plan, outcomes[index]) and self.seconds_left > 0 and take_spare_call()
        ]
        if refused:
            again = yield from self._send([plans[index] for index in refused], take_spare_call)
            for index, outcome in zip(refused, again, strict=True):
                outcomes[index] = outcome
        return [self._settle(plan, outcome) for plan, outcome in zip(plans, outcomes, strict=True)]

    def can_pay(self, call: Call, keep: Call) -> bool:
        """Whether the budget allows `call` and still leaves room for `keep`."""
        return bool(self._plan_within_budget([call], keep)[0])

    def _rung_for(self, call: Call) -> Candidate:
        return call.rung or (self.utility if call.step in UTILITY_STEPS else self.rung)

    def _plan(self, call: Call) -> _Planned:
        """The call with the cap that it wants."""
        rung = self._rung_for(call)
        seen, key = observed(rung.model), id(rung.model)
        if key not in self._resolved:  # a configurable model builds a new client each time
            self._resolved[key] = resolved(rung.model, self.config)
        model = self._resolved[key]
        if call.request and not call.delivery.send:  # an agent binds its own tools
            model = bind_request(model, call.request)
        if call.bind:
            model = with_bound(model, call.bind)
        providers = providers_of(model)
        wanted = [call.wanted_cap(provider, seen.thinks) for provider in providers]
        most = (call.request and call.request.max_tokens) or highest_cap(providers[0]) or _LONGEST_OUTPUT
        cap = max(filter(None, wanted), default=most)
        rung = rung if model is rung.model else replace(rung, model=model)
        plan = _Planned(call, rung, seen, cap, is_capped=any(wanted))
        # With a long prompt, our estimate would waste much of the context, so the server is asked again.
        if seen.limit and (fitting := seen.limit.cap_for(plan.reserved_input)) >= seen.limit.tokens / 2:
            plan.cap = min(cap, max(fitting, MIN_OUTPUT_TOKENS))
        return plan

    def _plan_within_budget(self, calls: Sequence[Call], keep: Call | None) -> tuple[list[_Planned], Stop]:
        """The calls that can start now, and the limit that holds back the next."""
        if self.seconds_left <= 0:
            return [], "max_seconds"
        left: dict[Stop, float] = {"max_tokens": self.tokens_left, "max_cost": self.dollars_left}
        if keep:
            for limit, (for_input, per_token) in self._rates(self._plan(keep)).items():
                left[limit] -= for_input + per_token * (keep.max_output or 0)
        plans: list[_Planned] = []
        for call in calls[: max(self.calls_left - bool(keep), 0)]:
            plan = self._plan(call)
            rates = self._rates(plan)
            # The first call may get a smaller cap to fit the budget. The others in a batch wait instead.
            least = plan.cap if plans else min(plan.cap, MIN_OUTPUT_TOKENS)
            for limit, (for_input, per_token) in rates.items():
                if for_input + per_token * least > left[limit]:
                    return plans, limit
                if for_input + per_token * plan.cap > left[limit]:
                    plan.lower_cap(max(int((left[limit] - for_input) / per_token), least), limit)
            for limit, (for_input, per_token) in rates.items():
                left[limit] -= for_input + per_token * plan.cap
            plans.append(plan)
        return plans, "max_calls"

    def _rates(self, plan: _Planned) -> dict[Stop, tuple[float, float]]:
        """For each limit, what the call's input takes of it, and what each output token takes."""
        rates: dict[Stop, tuple[float, float]] = {}
        if self.budget.max_tokens < NO_LIMITS.max_tokens:
            rates["max_tokens"] = plan.reserved_input, 1
        if self.budget.max_cost:
            rates["max_cost"] = quote(plan.rung, plan.call.messages, plan.reserved_input)
        return rates

    def _send(
        self, plans: Sequence[_Planned], take_spare_call: Callable[[], bool]
    ) -> Routine[list[Reply | Exception]]:
        is_timed = self.budget.max_seconds < NO_LIMITS.max_seconds
        seconds, running, jobs = self.seconds_left if is_timed else None, [], []
        for plan in plans:
            model = capped(plan.rung.model, plan.cap) if plan.is_capped else plan.rung.model
            self.last_call = RunningCall(model, plan.call.messages, take_spare_call, plan.delivery())
            running.append(self.last_call)
            jobs.append(self.last_call.job(self._config_for(plan), seconds))
        results: list[AIMessage | Exception] = [OutOfTime()] * len(jobs)
        try:
            results = yield together(jobs, seconds, self.timeout)
        finally:  # a call that is cancelled is billed like one that is late
            for plan, sent, result in zip(plans, running, results, strict=True):
                self._own = add_usage(self._own, sent.usage(plan.rung, result))
        return [
            result if isinstance(result, Exception) else plan.read(result)
            for plan, result in zip(plans, results, strict=True)
        ]

    def _config_for(self, plan: _Planned) -> RunnableConfig:
        call = plan.call
        labels = {"metathinker_step": call.step, "metathinker_candidate": plan.rung.name}
        labels |= {"metathinker_style": call.style} if call.style else {}
        tags = [*self.config.get("tags", []), *([] if call.delivery.is_shown else [TAG_NOSTREAM])]
        return {**self.config, "metadata": {**self.config.get("metadata", {}), **labels}, "tags": tags}

    def _settle(self, plan: _Planned, outcome: Reply | Exception) -> Reply | None:
        """The reply, if there is one. A limit that was reached or a fault is noted."""
        if isinstance(outcome, OutOfTime) and self.seconds_left > 0 and self.timeout:
            outcome = ModelTimeoutError(f"{plan.rung.name} did not answer within {self.timeout:.3g} s.")
        if isinstance(outcome, OutOfTime):
            self.stopped = self.stopped or "max_seconds"
            return None
        if isinstance(outcome, Exception):
            self.stopped, self.fault = "error", self.fault or outcome
            return None
        if not outcome.finished:
            self.stopped = self.stopped or plan.lowered_by
        if plan.call.max_output:
            plan.observed.learn_from(outcome)
        return outcome


def _lower_refused_cap(plan: _Planned, outcome: Reply | Exception) -> bool:
    """If the server refused the cap and named its limit, lower the cap to fit and remember the limit."""
    limit = ServerLimit.named_in(outcome) if isinstance(outcome, Exception) and plan.is_capped else None
    fitting = limit.cap_for(limit.prompt_tokens or plan.reserved_input) if limit else 0
    if not MIN_OUTPUT_TOKENS <= fitting < plan.cap:
        return False
    plan.lower_cap(fitting, None)
    plan.observed.limit = limit
    return True
