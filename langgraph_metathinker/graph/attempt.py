"""Run the planned attempt in an engine's subgraph."""

from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.config import get_stream_writer
from langgraph.pregel import Pregel

from langgraph_metathinker.budget import NO_USAGE
from langgraph_metathinker.graph.state import State, Turn, turn_of
from langgraph_metathinker.graph.task import Task, new_attempt
from langgraph_metathinker.jobs import Job, Routine
from langgraph_metathinker.results import failures
from langgraph_metathinker.settings import Settings, problem_of

_NAMESPACE = "langgraph_checkpoint_ns"


def attempt(
    settings: Settings, engine: Pregel[Any, Any, Any, Any], state: State, config: RunnableConfig
) -> Routine[State]:
    turn, policy = turn_of(state), settings.policy
    problem = problem_of(state["messages"], turn)
    view = replace(settings.view(problem, turn, config), kind=turn["kind"])
    is_reply = policy.is_sure_to_be_reply(view, turn["plan"]["candidate"])
    task = Task(
        problem=problem,
        style=settings.style_of(turn),
        domain=settings.domain_of(turn),
        system_prompt=settings.system_prompt,
        formatter=settings.formatter_of(config),
        feedback=failures(turn["attempts"]),
        caller=settings.caller,
        # LangGraph hides a subgraph's events and tokens unless they come under this node's name.
        report=get_stream_writer(),
        stream_as={_NAMESPACE: config["metadata"][_NAMESPACE]} if is_reply else None,
    )
    has_fallback = policy.has_fallback(view, new_attempt(turn, "", None, "error", NO_USAGE))
    given = {"turn": {**turn, "has_fallback": has_fallback}}
    # `batch` and tools cut the recursion limit to 25. Nearly every step of an engine makes a call.
    inner: RunnableConfig = {**config, "recursion_limit": settings.budget_of(turn).max_calls + 5}
    result = yield Job(
        partial(engine.invoke, given, inner, context=task),
        partial(engine.ainvoke, given, inner, context=task),
    )
    return {"turn": _with_fault_recorded(turn_of(result))}


def _with_fault_recorded(turn: Turn) -> Turn:
    """A provider's fault goes into its attempt. It ends the turn only if no other candidate takes over."""
    turn = turn.copy()
    has_fallback, attempts = turn.pop("has_fallback", False), turn["attempts"]
    if turn["stopped"] != "error" or not attempts or attempts[-1]["outcome"] != "error":
        return turn
    turn["attempts"] = [*attempts[:-1], {**attempts[-1], "error": str(turn["error"])}]
    return {**turn, "stopped": None, "error": None} if has_fallback else turn
