"""Run the planned style in an engine's subgraph."""

from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.config import get_stream_writer
from langgraph.pregel import Pregel

from langgraph_metathinker.engines.task import Task
from langgraph_metathinker.jobs import Job, Routine
from langgraph_metathinker.results import failures
from langgraph_metathinker.settings import Settings, problem_of, turn_of
from langgraph_metathinker.state import State

_NAMESPACE = "langgraph_checkpoint_ns"


def attempt(
    settings: Settings, engine: Pregel[Any, Any, Any, Any], state: State, config: RunnableConfig
) -> Routine[State]:
    turn = turn_of(state)
    problem = problem_of(state["messages"], turn)
    sure_to_be_reply = settings.policy.is_sure_to_be_reply(
        replace(settings.view(problem, turn), kind=turn["kind"])
    )
    task = Task(
        problem=problem,
        style=settings.style_of(turn),
        domain=settings.domain_of(turn),
        system_prompt=settings.system_prompt,
        feedback=failures(turn["attempts"]),
        caller=settings.caller,
        # LangGraph hides a subgraph's events and tokens unless they come under this node's name.
        report=get_stream_writer(),
        stream_as={_NAMESPACE: config["metadata"][_NAMESPACE]} if sure_to_be_reply else None,
    )
    # `batch` and tools cut the recursion limit to 25. Every step but the last two makes a call.
    inner: RunnableConfig = {**config, "recursion_limit": settings.budget_of(turn).max_calls + 5}
    result = yield Job(
        partial(engine.invoke, {"turn": turn}, inner, context=task),
        partial(engine.ainvoke, {"turn": turn}, inner, context=task),
    )
    return {"turn": result["turn"]}
