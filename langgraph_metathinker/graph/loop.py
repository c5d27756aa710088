"""The one loop that answers every request: plan an attempt, make it, check it, and again or reply.

`run` is the loop for the chat model, the middleware and the server. `machine.py` has the same steps as the
nodes of a graph, which can be paused, resumed and drawn.
"""

import logging
from asyncio import CancelledError
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeAlias, cast

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig

from langgraph_metathinker.answers import strip_thinking
from langgraph_metathinker.budget import Usage
from langgraph_metathinker.domains.checkers import Checker, Ruling, run_checkers
from langgraph_metathinker.graph.context import Context
from langgraph_metathinker.graph.linear import reason
from langgraph_metathinker.graph.respond import charged, failure, log_cancelled, respond
from langgraph_metathinker.graph.search import create_search
from langgraph_metathinker.graph.task import Task
from langgraph_metathinker.jobs import Job, OutOfTime, Routine, drive
from langgraph_metathinker.models.relay import OnChunk
from langgraph_metathinker.models.sending import Send
from langgraph_metathinker.problem import is_blank
from langgraph_metathinker.request import Group, Request
from langgraph_metathinker.results import (
    AttemptChecked,
    StyleChosen,
    Turn,
    answered,
    arm_name,
    new_attempt,
    new_turn,
    upgrade_turn,
)
from langgraph_metathinker.selection.view import Plan, TurnView, by_table
from langgraph_metathinker.settings import Settings
from langgraph_metathinker.styles import DIRECT, NONE
from langgraph_metathinker.vocabulary import describe

Engine: TypeAlias = Callable[[Task, Turn], Routine[Turn]]

DEFAULT_TIMEOUT = 120.0

logger = logging.getLogger("langgraph_metathinker")


def run(
    settings: Settings,
    request: Request,
    config: RunnableConfig,
    *,
    style_bare: bool = False,
    on_chunk: OnChunk | None = None,
    send: Send | None = None,
    id: str | None = None,
    audited: Group | None = None,
    spent: Usage | None = None,
) -> Routine[AIMessage]:
    """Answer a request. The record is in the reply's `response_metadata["reasoning"]`.

    `id` is the record's, by default a new one. `Context` describes the other arguments.

    Raises:
        NoReplyError: The budget ended the turn before any model had replied.
        Exception: The provider's own, if no candidate answered. It has the record as `reasoning`.
    """
    request = request if audited else with_system_prompt(settings, request)
    context = Context(settings, request, config, style_bare, on_chunk, send, audited=audited, spent=spent)
    turn = new_turn(options=settings.read_options(request.options), **({"id": id} if id else {}))
    while not (turn := (yield from analyze(context, turn)))["done"]:
        engine = partial(run_subgraph, _search()) if context.style(turn).search else reason
        turn = yield from attempt(context, turn, engine)
        if (turn := (yield from check(context, turn)))["done"]:
            break
    # An agent that has used up its budget ends with a message, unless it must call a tool or fill a schema.
    may_end = spent and not (request.has_schema or request.settings.get("tool_choice"))
    message, reasoning, structured = yield from respond(context, turn, must_reply=not may_end)
    message.response_metadata["reasoning"] = reasoning
    if settings.formatter:
        message.additional_kwargs["parsed"] = structured
    return message


def answer_as(settings: Settings, request: Request, group: Group, *, style_bare: bool) -> AIMessage:
    """The reply that one side of the rollout gives, for an audit."""
    return drive(run(settings, request, {"callbacks": []}, style_bare=style_bare, audited=group))


def with_system_prompt(settings: Settings, request: Request) -> Request:
    if settings.system_prompt is None:
        return request
    return replace(request, messages=[settings.system_prompt, *request.messages])


def analyze(context: Context, turn: Turn) -> Routine[Turn]:
    """Ask the policy for the next attempt. The turn is `done` if there is none."""
    if not turn["attempts"]:
        turn = _begun(context, turn)
    policy, caller = context.policy(turn), context.caller(turn)
    view = context.view(turn, caller)
    named = context.settings.nameable.get(turn["options"].get("style", ""))
    if named and named != NONE:
        why, first = f"The request named {named.name}.", next(iter(policy.rungs))
        plan: Plan | None = Plan(named, view.closed_kind, why, candidate=first, as_written=True)
    else:
        plan = yield from policy.next_attempt(view)
    if plan and caller.fault and (len(policy.rungs) > 1 or context.keeps_request):
        # The selector's model is down and it fell back on the table. Another call may still answer.
        turn = {**turn, "error": f"The selector's call failed. {describe(caller.fault)}"}
        caller.fault = caller.stopped = None
    turn = charged(turn, caller)
    if caller.fault and not answered(turn["attempts"]):
        raise failure(context, turn, caller.fault)
    if plan:
        turn = _planned(context, turn, view, replace(plan, style=named) if named else plan)
        head = turn["plan"]
        context.report(
            StyleChosen(
                type="style_chosen",
                kind=plan.kind,
                candidate=head["candidate"],
                style=head["style"],
                rationale=head["rationale"],
            )
        )
    return {**turn, "done": plan is None or turn["stopped"] is not None}


def attempt(context: Context, turn: Turn, engine: Engine) -> Routine[Turn]:
    """Make the planned attempt. A provider's fault ends the turn only if no other candidate takes over."""
    policy, view, rung = context.policy(turn), context.view(turn), context.rung(turn)
    has_fallback = policy.has_fallback(view)
    if has_fallback and (why := context.settings.outages.reason_to_skip(rung.name)):
        skipped: Any = {**turn["plan"], "outcome": "error", "error": why, "outage": True}
        return {**turn, "attempts": [*turn["attempts"], skipped]}
    timeout = rung.timeout
    if timeout is None and has_fallback and policy.untried_above(view, rung.name):
        timeout = min(DEFAULT_TIMEOUT, (context.budget(turn).max_seconds - turn["usage"]["seconds"]) / 2)
    is_reply = policy.is_sure_to_be_reply(view, rung.name)
    task = Task(context, view, is_reply=is_reply, has_fallback=has_fallback, timeout=timeout)
    try:
        turn = yield from engine(task, turn)
    except CancelledError as error:
        log_cancelled(context, charged(turn, task.last_caller) if task.last_caller else turn, error)
        raise

    last = turn["attempts"][-1] if len(turn["attempts"]) > turn["checked"] else None
    if not (last and turn["stopped"] == "error" and last["outcome"] == "error"):
        return turn
    last = {**last, "error": str(turn["error"]), "outage": task.met_outage}
    turn = {**turn, "attempts": [*turn["attempts"][:-1], last]}
    if not task.is_taken_over():
        return turn
    logger.warning("%s failed, so another candidate is asked. %s", rung.name, last["error"])
    return {**turn, "stopped": None, "error": None}


def check(context: Context, turn: Turn) -> Routine[Turn]:
    """Have code judge the last attempt. The turn is `done` if the policy has had enough."""
    # The budget may have stopped the planned attempt before it began, and an earlier one is not judged twice.
    if len(turn["attempts"]) > turn["checked"]:
        answer = turn["attempts"][-1]["answer"]
        if answer is not None and (checkers := _checkers(context, turn)):
            caller, view = context.caller(turn), context.view(turn)
            problem = view.problem
            if turn["is_plain"]:  # nothing else has needed its kind
                problem = replace(problem, kind=view.changed(kind=None).likely_kind)
            reply = strip_thinking(turn["attempts"][-1]["text"]) or answer
            ruling = yield from run_checkers(
                checkers, problem, answer, context.config, caller.seconds_left, reply=reply
            )
            turn = _ruled(charged(turn, caller), ruling)
        last = turn["attempts"][-1]
        context.report(
            AttemptChecked(
                type="attempt_checked",
                candidate=last["candidate"],
                style=last["style"],
                answer=answer,
                outcome=last["outcome"],
                reason=last.get("reason"),
            )
        )
    done = context.policy(turn).stop_reason(context.view(turn)) is not None
    return {**turn, "checked": len(turn["attempts"]), "done": done}


def run_subgraph(subgraph: Any, task: Task, turn: Turn) -> Routine[Turn]:
    """An engine that is a graph of its own."""
    # `batch` and tools cut the recursion limit to 25. Nearly every step of an engine makes a call.
    steps = min(task.context.budget(turn).max_calls, 1_000_000) + 5
    config: RunnableConfig = {**task.context.config, "recursion_limit": steps}
    result = yield Job(
        partial(subgraph.invoke, {"turn": turn}, config, context=task),
        partial(subgraph.ainvoke, {"turn": turn}, config, context=task),
    )
    return upgrade_turn(result["turn"])


@cache
def _search() -> Any:
    """Outside our graph a search is one step of someone else's, so it saves no checkpoints."""
    return create_search().copy({"checkpointer": False})


def _begun(context: Context, turn: Turn) -> Turn:
    """The turn with its feature, its side of the rollout, and how its request is to be sent."""
    turn = {**turn, "feature": context.feature, "group": context.group(), "domain": None, "start": None}
    request, options, settings = context.request, turn["options"], context.settings
    turn["is_plain"] = not (_ends_in_a_question(context) and context.wants_style(turn))
    turn["kind"] = options.get("kind")

    is_ours = context.style_bare and request.is_bare and not turn["is_plain"]
    may_recognise = (is_ours or settings.has_own_domains) and not context.keeps_request
    if may_recognise and turn["kind"] != "open" and options.get("style") != NONE.name:
        problem = context.problem(turn)
        # With choices the answer is a letter, which no domain could check.
        for index, domain in enumerate(() if problem.choices else settings.domains):
            if (start := domain.recognize(problem.question)) is not None:
                kind = turn["kind"] or "puzzle"
                return {**turn, "domain": index, "start": start, "kind": kind, "is_plain": False}
    return turn


def _ends_in_a_question(context: Context) -> bool:
    """A style needs a question. A last message of the assistant's, with no agent's name, is a prefill."""
    messages, asked = context.request.messages, context.request.loop_start
    if not asked or is_blank(messages[asked - 1]):
        return False
    last = next(each for each in reversed(messages) if each.type != "system")
    return context.keeps_request or not isinstance(last, AIMessage) or bool(last.name)


def _planned(context: Context, turn: Turn, view: TurnView, plan: Plan) -> Turn:
    settings = context.settings
    if plan.style.search and context.keeps_request:
        linear = by_table(view, plan.kind, f"{plan.style.name} is a search, so the kind decides")
        plan = replace(plan, style=linear.style, rationale=linear.rationale)
    style, rung = plan.style, settings.ladder.by_name[str(plan.candidate)]
    head = new_attempt(style.name, rung.name, plan.rationale)
    head["arm"] = arm_name(rung, style.name, alone=len(settings.ladder.rungs) == 1)
    head["reasoning_effort"] = rung.reasoning_effort
    if style != settings.nameable.get(style.name, DIRECT):
        head["definition"] = style.definition()
    changes = {
        # A candidate's own style stays with that candidate, while a selector's holds for the turn.
        "is_plain": style == NONE or (turn["is_plain"] and rung.style is not None),
        "kind": plan.kind,
        "may_be_open": plan.may_be_open,
        "plan": head,
        "output_limit": plan.output_limit,
        "ask_confidence": turn["options"].get("confidence", plan.ask_confidence),
        "as_written": plan.as_written,
        "memo": plan.memo or turn["memo"],
    }
    return cast(Turn, {**turn, **changes})


def _checkers(context: Context, turn: Turn) -> list[Checker]:
    if (domain := context.domain(turn)) is None:
        return list(context.settings.checkers)
    return [lambda problem, answer: domain.check(turn["start"], answer), *context.settings.checkers]


def _ruled(turn: Turn, ruling: Ruling) -> Turn:
    attempt = turn["attempts"][-1].copy()
    turn = {**turn, "attempts": [*turn["attempts"][:-1], attempt]}
    if ruling.verdict and ruling.verdict.ok:
        attempt["outcome"] = "confirmed"
    elif ruling.verdict:
        attempt["outcome"], attempt["reason"] = "refuted", ruling.verdict.reason
    if isinstance(ruling.fault, OutOfTime):
        return {**turn, "stopped": "max_seconds", "error": "A checker had not returned at the deadline."}
    if ruling.fault:
        # After a refutation the next style still gets its turn.
        stopped = turn["stopped"] if ruling.verdict else "error"
        return {**turn, "stopped": stopped, "error": f"A checker failed. {describe(ruling.fault)}"}
    return turn
