"""The ways to run a graph, and the requests that these tests make."""

import asyncio
import warnings

from langchain_core.messages import HumanMessage
from langchain_core.tracers.base import BaseTracer

from langgraph_metathinker import Budget
from langgraph_metathinker.budget import NO_USAGE
from langgraph_metathinker.jobs import drive
from langgraph_metathinker.models.caller import Call, Caller
from langgraph_metathinker.models.ladder import load_ladder

QUESTION = "Tom has 3 apples and buys 4 more. How many apples does he have?"
PUZZLE = "Make 24 from 4 9 10 13"


def asking(question=QUESTION, **options):
    return {"question": question, "options": options}


def invoke(graph, request, config=None):
    return graph.invoke(request, config)


def ainvoke(graph, request, config=None):
    return asyncio.run(graph.ainvoke(request, config))


def stream(graph, request, config=None):
    """`messages` mode makes every model call stream."""
    events = graph.stream(request, config, stream_mode=["messages", "values"])
    return [event for mode, event in events if mode == "values"][-1]


def astream(graph, request, config=None):
    async def last_values():
        events = graph.astream(request, config, stream_mode=["messages", "values"])
        return [event async for mode, event in events if mode == "values"][-1]

    return asyncio.run(last_values())


def stream_events(graph, request, config=None):
    """Version 3 takes another path through a chat model."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return graph.stream_events(request, config, version="v3").output


def call(models, step="reason", *, config=None, budget=None, messages=None, **arguments):
    """One call with no graph around it. Gives the reply and the caller."""
    ladder = load_ladder(models)
    caller = Caller(ladder.rungs[-1], budget or Budget(), NO_USAGE, config or {}, ladder.utility)
    room = 4096 if step == "reason" else 60
    return drive(caller.ask(Call(step, messages or [HumanMessage(QUESTION)], room, **arguments))), caller


def counts(usage):
    return usage["calls"], usage["input_tokens"], usage["output_tokens"]


def counts_of(calls):
    """What a mock or a scripted model saw."""
    return len(calls), sum(call.input_tokens for call in calls), sum(call.output_tokens for call in calls)


class Trace(BaseTracer):
    """Keeps each run as it was when it ended, which is when LangSmith's tracer sends it."""

    run_inline = True

    def __init__(self):
        super().__init__()
        self.text, self.tokens = "", 0

    def _on_llm_new_token(self, run, token, chunk):
        self.tokens += 1

    def _persist_run(self, run):
        pass

    def _on_run_update(self, run):
        self.text += repr([run.name, run.inputs, run.outputs, run.error, run.extra, run.serialized])
