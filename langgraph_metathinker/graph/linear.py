"""The linear engine: one call, then read its answer."""

from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import EphemeralValue, LastValue
from langgraph.graph import START
from langgraph.pregel import NodeBuilder, Pregel
from typing_extensions import TypedDict

from langgraph_metathinker import answers
from langgraph_metathinker.answers import Answer
from langgraph_metathinker.graph.plain import send_plain
from langgraph_metathinker.graph.prompts import build_prompt
from langgraph_metathinker.graph.structured import WITH_REPLY
from langgraph_metathinker.graph.task import Task, answer_format, current_task
from langgraph_metathinker.jobs import Node, Routine
from langgraph_metathinker.models.caller import Call, Caller
from langgraph_metathinker.models.replies import Reply
from langgraph_metathinker.models.thinking import thinks
from langgraph_metathinker.results import Turn, answered, upgrade_turn
from langgraph_metathinker.styles.builtin import (
    AFTER_CHOICES,
    ANSWER_IF_DEFINITE,
    BUILT_IN,
    DIRECT,
    META,
    NONE,
)

MAX_REPLY_TOKENS = 4096

_CONFIDENCE = 'a last line "Confidence:" with the chance, from 0 to 100, that your answer is right.'
# These only ask for a visible chain of thought, which a model that thinks by itself does not need.
_CHAINS_OF_THOUGHT = [
    BUILT_IN[name] for name in ("cot", "cod", "sot", "tot_prompt", "aot_prompt", "adaptive")
]


class LinearState(TypedDict):
    turn: Turn


def create_linear() -> Pregel[Any, Any, Any, Any]:
    """Not a StateGraph, which would spend an extra step on reading the input of nearly every question."""
    return Pregel(
        nodes={"reason": NodeBuilder().subscribe_only(START).do(Node(_node)).write_to("turn")},
        channels={START: EphemeralValue(LinearState), "turn": LastValue(Turn)},
        input_channels=START,
        output_channels=["turn"],
        stream_channels=["turn"],
        name="one_call",
    )


def _node(state: LinearState, config: RunnableConfig) -> Routine[Turn]:
    return reason(current_task(), upgrade_turn(state["turn"]), config)


def reason(task: Task, turn: Turn, config: RunnableConfig | None = None) -> Routine[Turn]:
    caller = task.caller(turn, config)
    if task.style == NONE or task.context.keeps_request:
        return (yield from send_plain(task, turn, caller))
    call = _call(task, turn, caller)
    # With a response format, the tokens would be JSON.
    turn, reply = yield from task.ask(turn, caller, call, may_stream=not call.bind)
    return _with_reply(task, turn, call, reply, caller) if reply else turn


def read_answer(task: Task, start: Any, reply: Reply) -> Answer | None:
    """The answer in a reply, as the question's domain reads it, or else as the general reader does."""
    if task.domain and (found := task.domain.find_answer(start, reply.text, reply.finished)):
        return Answer(found, found)
    problem = task.problem
    return answers.read_answer(
        reply.text,
        kind=problem.kind,
        choices=problem.choices,
        finished=reply.finished,
        question=problem.question,
    )


def _call(task: Task, turn: Turn, caller: Caller) -> Call:
    problem, style = task.problem, task.style
    if thinks(caller.rung.model) and style in _CHAINS_OF_THOUGHT and not turn["as_written"]:
        style = DIRECT
    notation = style.notation(problem.kind)
    is_closed = problem.kind != "open" and not turn["may_be_open"]
    instructions = [notation.instructions]
    if is_closed:
        instructions.append(answer_format(task))
    elif problem.kind != "open" and "Answer:" not in notation.instructions:
        instructions.append(ANSWER_IF_DEFINITE)
    if turn["ask_confidence"]:
        instructions.append(f"{'After it, add' if is_closed else 'End with'} {_CONFIDENCE}")
    formatter = task.context.settings.formatter
    bind = formatter.bind_with_reply(caller.rung.model) if formatter else None
    if bind:
        instructions.append(WITH_REPLY)

    # Examples end in an answer line, and so would force that format on an open reply.
    examples = notation.examples if is_closed else ()
    goal = (
        task.domain.goal
        if task.domain
        else AFTER_CHOICES
        if is_closed and problem.choices and style != DIRECT
        else ""
    )
    # The examples state no confidence, which a model would copy, so the request is repeated after them.
    reminder = f"End with {_CONFIDENCE}" if turn["ask_confidence"] and examples else ""
    request = problem.as_message(goal, task.feedback, reminder)
    return Call(
        "reason",
        build_prompt(problem, instructions, examples, request, share_history=True),
        MAX_REPLY_TOKENS,
        task.style.name,
        bind=bind,
        request=task.settings_for_calls(),
        output_limit=turn["output_limit"],
        reply_limit=turn["options"].get("max_output_tokens") or task.context.request.max_tokens,
        hide_confidence=turn["ask_confidence"],
    )


def _turns_out_open(task: Task, turn: Turn, reply: Reply) -> bool:
    """A request that may be open is, unless this reply or an earlier one states an answer."""
    if not turn["may_be_open"] or answered(turn["attempts"]):
        return False
    return not (answers.states_an_answer(reply.text) and read_answer(task, turn["start"], reply))


def _with_reply(task: Task, turn: Turn, call: Call, reply: Reply, caller: Caller) -> Turn:
    """The turn with the attempt that a reply makes."""
    structured = None
    if call.bind and (formatter := task.context.settings.formatter):
        text, structured = formatter.split(reply)
        reply = replace(reply, text=text)
    without_confidence, confidence = answers.split_confidence(reply.text)
    text = without_confidence if turn["ask_confidence"] else reply.text
    calls_tools = bool(reply.message.tool_calls) and not structured

    if _turns_out_open(task, turn, reply):
        turn = {**turn, "kind": "open"}
        task = replace(task, view=replace(task.view, problem=replace(task.problem, kind="open", choices=())))
    # For a puzzle that code recognised, the model has all that it needs.
    may_decline = reply.finished and task.problem.kind != "open" and not task.domain
    declined = may_decline and answers.asks_or_declines(text)
    answer = None if declined or calls_tools else read_answer(task, turn["start"], reply)
    if answer is None and structured and not (declined or task.problem.choices):
        answer = Answer(text, structured["json"])

    attempt = task.attempt(turn, reply, text, answer, caller.usage)
    if confidence is not None:
        attempt["stated_confidence"] = confidence
    if declined:
        attempt["declined"] = True
    if structured:
        attempt["structured"] = structured
    if task.style == META and (named := answers.read_fields(text, ("style", "why"))).get("style"):
        attempt["rationale"] = f"The model chose {named['style']}: {named.get('why', 'it gave no reason.')}"
    if calls_tools:  # they were bound to the model, and its message is the reply
        turn = {**turn, "replies": {str(len(turn["attempts"])): dict(vars(reply.message))}}
    return {**turn, "attempts": [*turn["attempts"], attempt]}
