"""The state machine.

START → analyze ─┬→ linear ─┬→ check ─→ respond → END
           ↑     ├→ tot     │    │
           │     └→ aot ────┘    │
           └── another attempt ──┘

`analyze` asks the policy for an attempt: a model, a thinking level and a style. An engine makes it, `check`
has code judge it, and `respond` writes the reply once the policy has had enough.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from langchain_core.messages import SystemMessage
from langchain_core.runnables import Runnable
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.domains.base import Domain
from langgraph_metathinker.domains.checkers import Checker
from langgraph_metathinker.graph.analyze import after_analysis, analyze
from langgraph_metathinker.graph.attempt import attempt
from langgraph_metathinker.graph.check import check
from langgraph_metathinker.graph.linear import create_linear
from langgraph_metathinker.graph.respond import respond
from langgraph_metathinker.graph.search import create_search
from langgraph_metathinker.graph.state import INPUT_NOTES, Input, Output, State, with_input_notes
from langgraph_metathinker.jobs import Node
from langgraph_metathinker.selection.choosing import SelectorLike
from langgraph_metathinker.settings import Settings, read_settings
from langgraph_metathinker.styles import Style
from langgraph_metathinker.vocabulary import Effort

ModelLike: TypeAlias = str | Runnable[Any, Any] | Candidate


def create_metathinker(
    model: ModelLike | Sequence[ModelLike],
    *,
    styles: Sequence[str | Style] | None = None,
    selector: SelectorLike = "auto",
    effort: Effort = "medium",
    budget: Budget = Budget(),  # noqa: B008 (it is immutable)
    checkers: Sequence[Checker] = (),
    domains: Sequence[Domain] | None = None,
    system_prompt: str | SystemMessage | None = None,
    response_format: Any = None,
    checkpointer: Checkpointer = None,
    name: str = "metathinker",
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """Create a graph that chooses how to think about each question, and then does.

    Args:
        model: A chat model, "provider:name", "local:<hub id or folder>" or a Candidate. A name may end in a
            thinking level, as in "openai:gpt-5.4-mini@low". A list of these is a ladder, cheapest first.
        styles: Names and Style objects. Replaces the default: cot, cod, sot, tot, aot, tot_prompt.
        selector: "auto", "prompted", a router's Path, Prompted(...), Router(...), or `choose(problem)`.
        effort: "low" makes one attempt, "medium" another if that fails, "high" more until two agree.
        budget: Limits for each turn.
        checkers: Functions `check(problem, answer)` that return a Verdict, or None for no objection.
        domains: Replaces the default, [Game24()].
        system_prompt: Goes with every reasoning call.
        response_format: As in `create_agent`. The result then has `structured_response`.
        checkpointer: Keeps threads, and lets a run be paused or resumed.
        name: Names the graph and its replies.

    Example:
        graph = create_metathinker("openai:gpt-5.4-mini")
        result = graph.invoke({"messages": [("user", "Make 24 from 3 3 8 8")]})
        print(result["messages"][-1].text, result["reasoning"]["status"])
    """
    settings = read_settings(
        model=model,
        styles=styles,
        selector=selector,
        effort=effort,
        budget=budget,
        checkers=checkers,
        domains=domains,
        system_prompt=system_prompt,
        response_format=response_format,
        name=name,
    )
    search = create_search()
    engines = {"linear": create_linear(), "tot": search, "aot": search}

    graph = _Builder(settings)
    graph.add_node("analyze", Node(partial(analyze, settings)))
    for engine_name, engine in engines.items():
        graph.add_node(engine_name, Node(partial(attempt, settings, engine), subgraph=engine))
        graph.add_edge(engine_name, "check")
    graph.add_node("check", Node(partial(check, settings)), destinations=("analyze", "respond"))
    graph.add_node("respond", Node(partial(respond, settings)))

    graph.add_edge(START, "analyze")
    graph.add_conditional_edges(
        "analyze", Node(partial(after_analysis, settings)), [*engines, "analyze", "respond"]
    )
    graph.add_edge("respond", END)
    return graph.compile(checkpointer=checkpointer, name=name)


def settings_of_graph(graph: Any) -> Settings:
    """The settings of a graph from `create_metathinker`, or of a copy of one."""
    builder = getattr(graph, "builder", None)
    if not isinstance(builder, _Builder):
        raise ValueError("This needs a graph from create_metathinker.")
    return builder.settings


class _Builder(StateGraph[State, None, Input, Output]):
    """Holds the settings, because every copy of a compiled graph keeps its builder."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(State, input_schema=Input, output_schema=Output)
        self.settings = settings

    def compile(self, *args: Any, **kwargs: Any) -> CompiledStateGraph[State, None, Input, Output]:
        """Have the input step note what it was given. Nodes see only the thread, with the input merged in."""
        graph = super().compile(*args, **kwargs)
        writer: Any = graph.nodes[START].writers[0]
        updates, *others = writer.writes
        writer.writes = (
            updates._replace(mapper=lambda given: with_input_notes(updates.mapper(given))),
            *others,
        )
        graph.stream_channels = [name for name in graph.stream_channels_list if name not in INPUT_NOTES]
        return graph
