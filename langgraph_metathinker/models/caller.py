"""Make the calls that a turn's budget can pay for, and count them."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from threading import Semaphore
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from langgraph_metathinker.answers import strip_thinking
from langgraph_metathinker.budget import NO_USAGE, Budget, Usage, add_usage
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.jobs import OutOfTime, Routine, together
from langgraph_metathinker.models.caps import MIN_OUTPUT_TOKENS, ServerLimit, capped, highest_cap
from langgraph_metathinker.models.ladder import as_rung
from langgraph_metathinker.models.loading import ChatModel
from langgraph_metathinker.models.observed import Observed, observed
from langgraph_metathinker.models.prices import load_prices, quote
from langgraph_metathinker.models.providers import Provider, providers_of, with_bound, with_sampling
from langgraph_metathinker.models.replies import Reply
from langgraph_metathinker.models.sending import RunningCall
from langgraph_metathinker.models.streaming import StreamFilter, VisibleText
from langgraph_metathinker.models.thinking import THINKING_ROOM, thinking_room
from langgraph_metathinker.models.tokens import RESERVE_MARGIN, count_messages
from langgraph_metathinker.models.wrappers import resolved
from langgraph_metathinker.vocabulary import Step, Stop

UTILITY_STEPS = ("select", "synthesize", "evaluate", "format")


@dataclass(frozen=True)
class Call:
    """One prompt for a model."""

    step: Step
    messages: Sequence[BaseMessage]
    max_output: int
    """Room for the visible reply. Thinking gets more, and in a `reason` step the model's own cap wins."""
    style: str | None = None
    model: ChatModel | None = None
    """Replaces the caller's rung with a model as the user set it."""
    bind: Callable[[Any], ChatModel] | None = None
    """Adds tools or a response format. It is given the unwrapped model, and then each fallback."""
    stream_as: Mapping[str, Any] | None = None
    """Run metadata under which the tokens go to `messages` mode. Without it they are hidden."""
    rung: Candidate | None = None
    """Replaces the caller's rung."""
    output_limit: int | None = None
    """Replaces the default cap on the whole output, thinking included. Reaching it does not stop the turn."""
    reply_limit: int | None = None
    """The user's cap on the visible reply. It replaces `max_output`, and lowers the model's own cap."""
    hide_confidence: bool = False
    """Keeps a closing `Confidence:` line out of the stream and of `Reply.shown`."""

    def wanted_cap(self, provider: Provider, seen_thinking: bool) -> int:
        """The cap before the budget lowers it. It never passes one that the user set on the model."""
        room = thinking_room(provider, brief=self.step in UTILITY_STEPS, if_sure=bool(self.reply_limit))
        room = room or (THINKING_ROOM if seen_thinking else 0)
        limits = [
            limit for limit in (self.output_limit, self.reply_limit and self.reply_limit + room) if limit
        ]
        own = provider.own_cap if self.step == "reason" else None
        wanted = min(limits, default=own or self.max_output + room)
        return min(wanted, highest_cap(provider) or wanted)


@dataclass
class _Planned:
    """A call with its rung and its cap."""

    call: Call
    rung: Candidate
    """Its model is the one that this run's configuration picks, with the call's tools bound."""
    observed: Observed
    reserved_input: int
    cap: int
    lowered_by: Stop | None = None
    """The limit of the budget that made the cap smaller than the call wanted."""

    def read(self, message: AIMessage) -> Reply:
        reply = replace(Reply.of(message), hide_confidence=self.call.hide_confidence)
        # A model that omits the opening tag was still thinking if it is cut off before the closing one.
        may_be_thinking = self.observed.omits_opening_tag and not reply.finished
        if may_be_thinking and strip_thinking(reply.text) == reply.text.strip():
            return replace(reply, text=f"<think>{reply.text}")
        return reply

    def new_filter(self) -> StreamFilter:
        text = VisibleText(self.call.hide_confidence, whole=self.observed.omits_opening_tag)
        return StreamFilter(self.read, text)


class Caller:
    """Spends one node's share of a turn. Time runs only while a node does, so a pause is free.

    A limit or a provider's fault is not raised. It is left in `stopped` and `fault` for the node to act on.

    Args:
        rung: The rung that reasons, or a bare chat model.
        budget: The turn's limits.
        spent: What the turn has spent before this node.
        config: The node's config. `configurable["metathinker_sampling"]` may hold sampling settings.
        utility: The rung for the steps that only choose, score or format. By default `rung`.
    """

    def __init__(
        self,
        rung: Candidate | ChatModel,
        budget: Budget,
        spent: Usage,
        config: RunnableConfig,
        utility: Candidate | None = None,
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
        plans, limit = self._plan_within_budget(calls, keep)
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
        named = call.rung or call.model
        return as_rung(named) if named else self.utility if call.step in UTILITY_STEPS else self.rung

    def _plan(self, call: Call) -> _Planned:
        """The call with the cap that it wants."""
        rung = self._rung_for(call)
        seen, key = observed(rung.model), id(rung.model)
        if key not in self._resolved:  # a configurable model builds a new client each time
            self._resolved[key] = resolved(rung.model, self.config)
        model = with_bound(self._resolved[key], call.bind) if call.bind else self._resolved[key]
        providers = providers_of(model)
        reserved = _reserve_for_input(call.messages, providers[0])
        cap = max(call.wanted_cap(provider, seen.thinks) for provider in providers)
        # With a long prompt, our estimate would waste much of the context, so the server is asked again.
        if seen.limit and (fitting := seen.limit.cap_for(reserved)) >= seen.limit.tokens / 2:
            cap = min(cap, max(fitting, MIN_OUTPUT_TOKENS))
        return _Planned(call, replace(rung, model=model), seen, reserved, cap)

    def _plan_within_budget(self, calls: Sequence[Call], keep: Call | None) -> tuple[list[_Planned], Stop]:
        """The calls that can start now, and the limit that holds back the next."""
        if self.seconds_left <= 0:
            return [], "max_seconds"
        left: dict[Stop, float] = {"max_tokens": self.tokens_left, "max_cost": self.dollars_left}
        if keep:
            for limit, (for_input, per_token) in self._rates(self._plan(keep)).items():
                left[limit] -= for_input + per_token * keep.max_output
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
                    plan.cap, plan.lowered_by = max(int((left[limit] - for_input) / per_token), least), limit
            for limit, (for_input, per_token) in rates.items():
                left[limit] -= for_input + per_token * plan.cap
            plans.append(plan)
        return plans, "max_calls"

    def _rates(self, plan: _Planned) -> dict[Stop, tuple[float, float]]:
        """For each limit, what the call's input takes of it, and what each output token takes."""
        rates: dict[Stop, tuple[float, float]] = {"max_tokens": (plan.reserved_input, 1)}
        if self.budget.max_cost:
            rates["max_cost"] = quote(plan.rung, plan.call.messages, plan.reserved_input)
        return rates

    def _send(
        self, plans: Sequence[_Planned], take_spare_call: Callable[[], bool]
    ) -> Routine[list[Reply | Exception]]:
        seconds, running, jobs = self.seconds_left, [], []
        for plan in plans:
            new_filter = None if plan.call.stream_as is None else plan.new_filter
            running.append(
                RunningCall(self._model_for(plan), plan.call.messages, take_spare_call, new_filter)
            )
            jobs.append(running[-1].job(self._config_for(plan), seconds))
        results: list[AIMessage | Exception] = yield together(jobs, seconds)
        outcomes: list[Reply | Exception] = []
        for plan, sent, result in zip(plans, running, results, strict=True):
            self._own = add_usage(self._own, sent.usage(plan.rung, result))
            outcome = result if isinstance(result, Exception) else plan.read(result)
            if isinstance(outcome, Reply) and sent.new_filter:
                outcome = replace(outcome, streamed=sent.streamed_only(outcome.shown))
            outcomes.append(outcome)
        return outcomes

    def _model_for(self, plan: _Planned) -> ChatModel:
        call, model = plan.call, plan.rung.model
        sampling = self.config.get("configurable", {}).get("metathinker_sampling")
        if sampling and call.step not in UTILITY_STEPS:
            # A stop text is meant for the reply, and would cut a search's proposals short.
            model = with_sampling(model, sampling if call.step == "reason" else {**sampling, "stop": None})
        return capped(model, plan.cap)

    def _config_for(self, plan: _Planned) -> RunnableConfig:
        call = plan.call
        metadata = {
            **self.config.get("metadata", {}),
            **(call.stream_as or {}),
            "metathinker_step": call.step,
            "metathinker_candidate": plan.rung.name,
        }
        if call.style:
            metadata["metathinker_style"] = call.style
        tags = [*self.config.get("tags", []), *([TAG_NOSTREAM] if call.stream_as is None else [])]
        return {**self.config, "metadata": metadata, "tags": tags}

    def _settle(self, plan: _Planned, outcome: Reply | Exception) -> Reply | None:
        """The reply, if there is one. A limit that was reached or a fault is noted."""
        if isinstance(outcome, OutOfTime):
            self.stopped = self.stopped or "max_seconds"
            return None
        if isinstance(outcome, Exception):
            self.stopped, self.fault = "error", self.fault or outcome
            return None
        if not outcome.finished:
            self.stopped = self.stopped or plan.lowered_by
        plan.observed.learn_from(outcome)
        return outcome


def _reserve_for_input(prompt: Sequence[BaseMessage], provider: Provider) -> int:
    """The tokens to set aside until the provider has counted the prompt, and any tools or schema with it."""
    schemas = [provider.bound[key] for key in ("tools", "response_format") if provider.bound.get(key)]
    described = [SystemMessage(json.dumps(schemas, ensure_ascii=False, default=str))] if schemas else []
    return count_messages([*prompt, *described], RESERVE_MARGIN)


def _lower_refused_cap(plan: _Planned, outcome: Reply | Exception) -> bool:
    """If the server refused the cap and named its limit, lower the cap to fit and remember the limit."""
    limit = ServerLimit.named_in(outcome) if isinstance(outcome, Exception) else None
    fitting = limit.cap_for(limit.prompt_tokens or plan.reserved_input) if limit else 0
    if not MIN_OUTPUT_TOKENS <= fitting < plan.cap:
        return False
    plan.cap, plan.lowered_by, plan.observed.limit = fitting, None, limit
    return True
