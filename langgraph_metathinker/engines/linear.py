"""The linear engine: one call, then read its answer."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import EphemeralValue, LastValue
from langgraph.graph import START
from langgraph.pregel import NodeBuilder, Pregel
from typing_extensions import TypedDict

from langgraph_metathinker.answers import find_answer
from langgraph_metathinker.answers.fields import read_fields
from langgraph_metathinker.engines.task import Task, answer_format, current_task, new_attempt, prompt
from langgraph_metathinker.jobs import Node, Routine
from langgraph_metathinker.llm import Call, Reply
from langgraph_metathinker.state import Turn, charged
from langgraph_metathinker.styles.builtin import AFTER_CHOICES, META
from langgraph_metathinker.vocabulary import Outcome

MAX_REPLY_TOKENS = 4096


class LinearState(TypedDict):
    turn: Turn


def create_linear() -> Pregel[Any, Any, Any, Any]:
    """Not a StateGraph, which would spend an extra step on reading the input of nearly every question."""
    return Pregel(
        nodes={"reason": NodeBuilder().subscribe_only(START).do(Node(reason)).write_to("turn")},
        channels={START: EphemeralValue(LinearState), "turn": LastValue(Turn)},
        input_channels=START,
        output_channels=["turn"],
        stream_channels=["turn"],
        name="one_call",
    )


def reason(state: LinearState, config: RunnableConfig) -> Routine[Turn]:
    task, turn = current_task(), state["turn"]
    caller = task.caller(turn, config)
    reply = yield from caller.ask(_call(task))
    turn = charged(turn, caller)
    if not caller.usage["calls"]:
        return turn
    if reply is None:
        attempt = new_attempt(turn, "", None, "error" if caller.fault else "cut_off", caller.usage)
        return {**turn, "attempts": [*turn["attempts"], attempt]}

    failure: Outcome = "no_answer" if reply.finished else "cut_off"
    attempt = new_attempt(turn, reply.text, read_answer(task, turn["start"], reply), failure, caller.usage)
    if task.style == META and (named := read_fields(reply.text, ("style", "why"))).get("style"):
        attempt["rationale"] = f"The model chose {named['style']}: {named.get('why', 'it gave no reason.')}"
    streamed_id = None if task.stream_as is None else reply.message.id
    return {**turn, "attempts": [*turn["attempts"], attempt], "streamed_id": streamed_id}


def read_answer(task: Task, start: Any, reply: Reply) -> str | None:
    if task.domain and (answer := task.domain.find_answer(start, reply.text, reply.finished)):
        return answer
    problem = task.problem
    return find_answer(reply.text, kind=problem.kind, choices=problem.choices, finished=reply.finished)


def _call(task: Task) -> Call:
    notation = task.style.notation(task.problem.kind)
    # Examples end in an answer line, and so would force that format on an open reply.
    examples = () if task.problem.kind == "open" else notation.examples
    goal = task.domain.goal if task.domain else AFTER_CHOICES if task.problem.choices else ""
    request = task.problem.as_message(goal, task.feedback)
    messages = prompt(task, [notation.instructions, answer_format(task)], examples, request)
    return Call("reason", messages, MAX_REPLY_TOKENS, task.style.name, stream_as=task.stream_as)
