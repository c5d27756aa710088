"""What an engine is given for one attempt. As a subgraph's context, it is never checkpointed.

It is not declared as a `context_schema`, which LangGraph's server would try to turn into a form.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.runtime import get_runtime

from langgraph_metathinker.answers import Answer, allows_several_choices
from langgraph_metathinker.budget import Usage, usage_metadata
from langgraph_metathinker.domains.base import Domain
from langgraph_metathinker.graph.context import Context
from langgraph_metathinker.graph.prompts import build_prompt
from langgraph_metathinker.graph.respond import charged, failure
from langgraph_metathinker.jobs import Job, OutOfTime, Routine
from langgraph_metathinker.models.caller import Call, Caller
from langgraph_metathinker.models.faults import is_outage
from langgraph_metathinker.models.providers import providers_of
from langgraph_metathinker.models.relay import OnChunk, Relay, is_streamed
from langgraph_metathinker.models.replies import Reply
from langgraph_metathinker.models.sending import Delivery
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.request import CAP_SETTINGS, Request
from langgraph_metathinker.results import Attempt, Turn, answered, failures
from langgraph_metathinker.selection.view import TurnView
from langgraph_metathinker.styles import Style
from langgraph_metathinker.vocabulary import Outcome

_FORMAT = 'Use the question\'s language. Finish with a line that starts "Answer:" and gives {}.'


@dataclass
class Task:
    context: Context
    view: TurnView
    is_reply: bool
    """The attempt will be the reply whatever it says, so its tokens may go to the user."""
    has_fallback: bool
    """Another candidate takes over if this one is down."""
    timeout: float | None
    met_outage: bool = False
    last_caller: Caller | None = None
    seen: set[str] = field(default_factory=set)
    """The states in a search's tree, so that no step has to describe them all again."""

    @property
    def problem(self) -> Problem:
        return self.view.problem

    @property
    def domain(self) -> Domain | None:
        return self.view.domain

    @cached_property
    def style(self) -> Style:
        return self.context.style(self.view.turn)

    @cached_property
    def feedback(self) -> str:
        """Why earlier attempts failed."""
        return failures(self.view.attempts)

    def settings_for_calls(self, *left_out: str) -> Request | None:
        """The app's sampling settings, for a styled call. Its cap is applied apart, with room to think."""
        given = self.context.request.settings
        kept = {key: value for key, value in given.items() if key not in (*CAP_SETTINGS, *left_out)}
        return Request((), settings=kept) if kept else None

    def caller(self, turn: Turn, config: RunnableConfig | None = None) -> Caller:
        caller = self.last_caller = self.context.caller(turn)
        caller.config, caller.timeout = config or caller.config, self.timeout
        if self.has_fallback:
            caller.rung = self.context.settings.impatient[caller.rung.name]
        return caller

    def charged(self, turn: Turn, caller: Caller, answer_in_hand: bool = False) -> Turn:
        """The turn after a caller's spending. A provider's fault is raised, unless the turn can go on."""
        if caller.last_call or caller.fault:
            exchange = caller.last_call.exchanges[-1:] if caller.last_call else []
            missed = exchange[0].error if exchange and exchange[0].stand_in else None
            fault = caller.fault or (missed if isinstance(missed, Exception) else None)
            if fault or caller.stopped != "max_seconds":
                self.context.settings.outages.note(caller.rung.name, fault)
        turn = charged(turn, caller)
        if caller.fault:
            self.met_outage = is_outage(caller.fault)
            if not (answer_in_hand or answered(turn["attempts"]) or self.is_taken_over()):
                failed = made(turn, "", None, "error", caller.usage)
                raise failure(self.context, {**turn, "attempts": [*turn["attempts"], failed]}, caller.fault)
        return turn

    def is_taken_over(self) -> bool:
        """Whether another candidate is asked after the fault that this attempt met."""
        policy = self.context.policy(self.view.turn)
        return self.has_fallback and (self.met_outage or policy.has_fallback(self.view, outage=False))

    def ask(
        self, turn: Turn, caller: Caller, call: Call, may_stream: bool
    ) -> Routine[tuple[Turn, Reply | None]]:
        """Make the one call of an attempt. If it gives no reply, the turn comes back with that attempt."""
        context, streams = self.context, self.is_reply and may_stream
        baseline = context.settings.ladder.by_name[context.settings.baseline]
        call = replace(call, delivery=Delivery(written_for=type(providers_of(baseline.model)[0])))
        if streams and context.stream_as and is_streamed(caller.config):
            reply, streamed_id = yield from _relayed(caller, call, context.stream_as)
        else:
            delivery = replace(
                call.delivery,
                on_chunk=context.on_chunk if streams else None,
                send=context.send,
                is_shown=streams and context.send is not None and is_streamed(caller.config),
            )
            reply, streamed_id = (yield from caller.ask(replace(call, delivery=delivery))), None
        was_shown = bool(caller.last_call and caller.last_call.was_shown)
        self.has_fallback &= not was_shown
        turn = self.charged(turn, caller)
        if reply:
            return {
                **turn,
                "streamed_id": streamed_id or (str(reply.message.id) if was_shown else None),
            }, reply
        if not (caller.usage["calls"] or caller.fault):  # the budget could not pay for it
            return turn, None
        attempt = made(turn, "", None, "error" if caller.fault else "cut_off", caller.usage)
        return {**turn, "attempts": [*turn["attempts"], attempt]}, None

    def attempt(self, turn: Turn, reply: Reply, text: str, answer: Answer | None, usage: Usage) -> Attempt:
        """The attempt that a reply makes."""
        attempt = made(turn, text, answer, "no_answer" if reply.finished else "cut_off", usage)
        if reply.refusal is not None:
            attempt["refusal"] = reply.refusal
        if reply.is_filtered or not reply.finished:
            attempt["finish_reason"] = "content_filter" if reply.is_filtered else "length"
        return attempt


class _ReplyCall(Relay):
    """The call that is the graph's reply, as its streams see it."""

    routine: Callable[[RunnableConfig, OnChunk | None], Routine[AIMessage]]

    @property
    def _llm_type(self) -> str:
        return "metathinker"

    def answer(
        self, messages: list[BaseMessage], config: RunnableConfig, on_chunk: OnChunk | None, **kwargs: Any
    ) -> Routine[AIMessage]:
        return self.routine(config, on_chunk)


def _relayed(caller: Caller, call: Call, stream_as: Any) -> Routine[tuple[Reply | None, str | None]]:
    """The reply, and the id under which all of its text went to the graph's streams."""
    outer, replies = caller.config, []

    def routine(config: RunnableConfig, on_chunk: OnChunk | None) -> Routine[AIMessage]:
        caller.config = config
        replies.append(
            (yield from caller.ask(replace(call, delivery=replace(call.delivery, on_chunk=on_chunk))))
        )
        if not (reply := replies[0]):
            raise caller.fault or OutOfTime(f"The turn reached its {caller.stopped} limit.")
        is_whole = call.max_output is None or reply.message.tool_calls
        counts = reply.message.usage_metadata or usage_metadata(caller.usage)
        return reply.message.model_copy(
            update={"usage_metadata": counts} | ({} if is_whole else {"content": reply.shown})
        )

    labels = {"metathinker_step": call.step, "metathinker_style": call.style}
    labels |= {"metathinker_candidate": caller.rung.name}
    config: RunnableConfig = {**outer, "metadata": {**outer.get("metadata", {}), **stream_as, **labels}}
    relay = _ReplyCall(routine=routine, name=caller.rung.name)
    try:
        shown = yield Job(
            partial(relay.invoke, call.messages, config), partial(relay.ainvoke, call.messages, config)
        )
    except Exception:
        if not replies:
            raise
        return replies[0], None
    finally:
        caller.config = outer
    reply = replies[0]
    is_complete = call.max_output is None or (reply and reply.shown and shown.text == reply.shown)
    return reply, shown.id if is_complete else None


def current_task() -> Task:
    return get_runtime(Task).context


def made(turn: Turn, text: str, answer: Answer | str | None, failure: Outcome, usage: Usage) -> Attempt:
    """The planned attempt, before it is checked. `failure` is its outcome if it has no answer."""
    value = answer.value if isinstance(answer, Answer) else answer
    outcome = failure if answer is None else "unchecked"
    attempt: Attempt = {**turn["plan"], "answer": value, "outcome": outcome, "usage": usage, "text": text}
    if isinstance(answer, Answer) and answer.stated != value:
        attempt["stated_answer"] = answer.stated
    return attempt


def answer_format(task: Task) -> str:
    if task.problem.kind == "open":
        return ""
    if not task.problem.choices:
        return _FORMAT.format("only the result")
    several = allows_several_choices(task.problem.question)
    return _FORMAT.format("only the letters of all the right choices" if several else "only the letter")


def prompt(
    task: Task, instructions: Sequence[str], examples: Sequence[tuple[str, str]], request: HumanMessage
) -> list[BaseMessage]:
    return build_prompt(task.problem, instructions, examples, request)
