"""The loop as a state machine.

START → analyze ─┬→ linear ─┬→ check ─→ respond → END
           ↑     ├→ tot     │    │
           │     └→ aot ────┘    │
           └── another attempt ──┘

`analyze` asks the policy for an attempt: a model, a thinking level and a style. An engine makes it, `check`
has code judge it, and `respond` writes the reply once the policy has had enough.
"""

from collections.abc import Sequence
from functools import partial
from os import PathLike
from typing import Annotated, Any, TypeAlias, cast
from uuid import uuid4

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.channels import EphemeralValue, UntrackedValue
from langgraph.config import get_stream_writer
from langgraph.errors import GraphBubbleUp
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer, Command
from typing_extensions import TypedDict

from langgraph_metathinker.budget import Budget
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.domains.base import Domain
from langgraph_metathinker.domains.checkers import Checker
from langgraph_metathinker.graph import loop
from langgraph_metathinker.graph.context import Context
from langgraph_metathinker.graph.linear import create_linear
from langgraph_metathinker.graph.respond import labels, respond, summarize
from langgraph_metathinker.graph.search import create_search
from langgraph_metathinker.jobs import Node, Routine
from langgraph_metathinker.models.relay import label_run
from langgraph_metathinker.problem import MAX_HISTORY_MESSAGES, NO_QUESTION, check_history_size, read_problem
from langgraph_metathinker.request import Request
from langgraph_metathinker.results import Reasoning, Turn, new_turn, upgrade_turn
from langgraph_metathinker.selection.choosing import SelectorLike
from langgraph_metathinker.selection.policy import Decision
from langgraph_metathinker.settings import Settings, load_settings
from langgraph_metathinker.styles import Style
from langgraph_metathinker.vocabulary import Effort, describe

ModelLike: TypeAlias = str | Runnable[Any, Any] | Candidate

STEPS_PER_ATTEMPT = 3
_NAMESPACE = "langgraph_checkpoint_ns"
REFUSED_COUNT = "refused_messages"


def add_within_limit(thread: Any, new: Any) -> Any:
    """`add_messages`, but too many are noted and kept out of the thread, which could never be used again."""
    if isinstance(new, list) and len(new) > MAX_HISTORY_MESSAGES:
        note = f"[A history of {len(new):,} messages was refused as too long.]"
        new = HumanMessage(note, response_metadata={REFUSED_COUNT: len(new)})
    return add_messages(thread, new)


class Input(TypedDict, total=False):
    messages: Annotated[list[AnyMessage], add_within_limit]
    # These last one step, so that they cannot reach the next turn even if this one fails.
    question: Annotated[str | None, EphemeralValue]
    options: Annotated[dict[str, Any] | None, EphemeralValue]


class Output(TypedDict, total=False):
    messages: Annotated[list[AnyMessage], add_within_limit]
    reasoning: Reasoning
    structured_response: Any
    options: Annotated[dict[str, Any] | None, EphemeralValue]
    """None after a turn that had options, which clears a parent graph's copy."""


class State(TypedDict, total=False):
    """All but the messages is plain JSON, for checkpoints."""

    messages: Annotated[list[AnyMessage], add_within_limit]
    question: Annotated[str | None, EphemeralValue]
    options: Annotated[dict[str, Any] | None, EphemeralValue]
    turn: Any
    """A Turn, or None between turns."""
    reasoning: Reasoning
    structured_response: Any
    to_raise: Annotated[Any, UntrackedValue]
    """It is never checkpointed, so a run that is resumed goes on without it."""


def create_metathinker(
    model: ModelLike | Sequence[ModelLike] | None = None,
    *,
    styles: Sequence[str | Style] | None = None,
    selector: SelectorLike | None = None,
    effort: Effort = "medium",
    budget: Budget | None = None,
    checkers: Sequence[Checker] = (),
    domains: Sequence[Domain] | None = None,
    system_prompt: str | SystemMessage | None = None,
    response_format: Any = None,
    checkpointer: Checkpointer = None,
    name: str = "metathinker",
    config_file: str | PathLike[str] | None = None,
    baseline: str | None = None,
    log: Any = None,
    audit: float | None = None,
    rollout: float | None = None,
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """Create a graph that chooses how to think about each question, and then does.

    A bare question gets a style. A request with a system prompt or tool messages is sent as it was written,
    unless `styles` or `selector` asks for a style.

    Args:
        model: A chat model, "provider:name", "local:<hub id or folder>" or a Candidate. A name may end in a
            thinking level, as in "openai:gpt-6-luna@low". A list of these is a ladder, cheapest first.
        styles: Names and Style objects. Replaces the default: cot, cod, sot, tot, aot, tot_prompt.
        selector: "auto", "prompted", a router's Path, Prompted(...), Router(...), or `choose(problem)`.
        effort: "low" makes one attempt, "medium" another if that fails, "high" more until two agree.
        budget: Limits for each turn. The default ones hold only for a turn in a style.
        checkers: Functions `check(problem, answer)` that return a Verdict, or None for no objection.
        domains: Replaces the default, [Game24()].
        system_prompt: Goes with every reasoning call.
        response_format: As in `create_agent`. The result then has `structured_response`.
        checkpointer: Keeps threads, and lets a run be paused or resumed.
        name: Names the graph and its replies.
        config_file: A `metathinker.toml` from `metathinker tune`. An argument given here wins over it.
        baseline: The name of the candidate that the app used before. By default the last.
        log: Where each request is logged: a path for SQLite, a PostgreSQL URL, or a `RequestLog`.
        audit: The share of requests that the other side of the rollout answers too. It needs a log.
        rollout: The share of conversations that get the policy. The rest get the baseline.

    Example:
        graph = create_metathinker("openai:gpt-6-luna")
        result = graph.invoke({"messages": [("user", "Make 24 from 3 3 8 8")]})
        print(result["messages"][-1].text, result["reasoning"]["status"])
    """
    settings = load_settings(
        model,
        config_file=config_file,
        log=log,
        audit=audit,
        rollout=rollout,
        baseline=baseline,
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
    graph.add_node("analyze", Node(partial(_analyze, settings)))
    for engine_name, engine in engines.items():
        graph.add_node(engine_name, Node(partial(_attempt, settings, engine), subgraph=engine))
        graph.add_edge(engine_name, "check")
    graph.add_node("check", Node(partial(_check, settings)), destinations=("analyze", "respond"))
    graph.add_node("respond", Node(partial(_respond, settings)))

    graph.add_edge(START, "analyze")
    graph.add_conditional_edges(
        "analyze", Node(partial(_after_analysis, settings)), [*engines, "analyze", "respond"]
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


def _context(settings: Settings, messages: Sequence[AnyMessage], config: RunnableConfig) -> Context:
    # `batch` and tools cut the recursion limit to 25, which a long ladder could pass.
    steps = config.get("recursion_limit")
    return Context(
        settings,
        loop.with_system_prompt(settings, Request.of_call(messages, config)),
        config,
        style_bare=True,
        # LangGraph hides a subgraph's events and tokens unless they come under this node's name.
        report=get_stream_writer(),
        stream_as={_NAMESPACE: config["metadata"].get(_NAMESPACE)},
        max_attempts=steps and steps // STEPS_PER_ATTEMPT - 1,
    )


def _analyze(settings: Settings, state: State, config: RunnableConfig) -> Routine[State]:
    """An error is raised one step late, so that the thread first notes that its last message was seen."""
    if error := state.get("to_raise"):
        raise error
    messages = state.get("messages", [])
    # A turn is left in the state on the loop back, after a pause, and after a run that raised.
    left = upgrade_turn(state["turn"]) if state.get("turn") else None
    left = left if left and left["message_id"] == _last_id(messages) else None
    goes_on = left if state.get("question") is None else None
    if goes_on and _was_refused(goes_on):
        if not state.get("options"):  # it is being resumed, and raising again would leave it stuck for ever
            return State(reasoning=summarize(goes_on, Decision("no_answer")))
        goes_on = None
    try:
        asked = _question_message(settings, state, is_seen=left is not None)
        turn = goes_on or new_turn(message_id=_last_id([*messages, *asked]))
        turn = {**turn, "options": turn["options"] | settings.read_options(state.get("options"))}
        if messages and not asked:
            check_history_size(messages[-1].response_metadata.get(REFUSED_COUNT, 0))
        read_problem([*messages, *asked], turn["options"].get("choices", ()))
    except ValueError as error:
        if goes_on:
            raise
        refused = new_turn(message_id=_last_id(messages), done=True, stopped="error", error=describe(error))
        return State(turn=refused, options=None, to_raise=error)

    update = State(turn=turn, options=None)
    if asked:  # as a message object, `messages` stream mode would echo the question
        update["messages"] = [cast(AnyMessage, {"role": "user", "content": asked[0].text, "id": asked[0].id})]
    try:
        update["turn"] = yield from loop.analyze(_context(settings, [*messages, *asked], config), turn)
    except Exception as error:
        if goes_on or isinstance(error, GraphBubbleUp):
            raise
        update["to_raise"] = error
    return update


def _after_analysis(settings: Settings, state: State, config: RunnableConfig) -> str:
    """The next node: the engine of the planned style, or `respond` if nothing is planned."""
    if state.get("to_raise") or state.get("options"):  # a person may change the options during a pause
        return "analyze"
    if not state.get("turn") or (turn := upgrade_turn(state["turn"]))["done"]:
        return "respond"
    search = Context(settings, Request(()), config).style(turn).search
    return "linear" if search is None else "aot" if search.frontier == "depth" else "tot"


def _attempt(settings: Settings, engine: Any, state: State, config: RunnableConfig) -> Routine[State]:
    context, turn = _context(settings, state["messages"], config), upgrade_turn(state["turn"])
    return {"turn": (yield from loop.attempt(context, turn, partial(loop.run_subgraph, engine)))}


def _check(settings: Settings, state: State, config: RunnableConfig) -> Routine[Command[str]]:
    turn = yield from loop.check(_context(settings, state["messages"], config), upgrade_turn(state["turn"]))
    return Command(update={"turn": turn}, goto="respond" if turn["done"] else "analyze")


def _respond(settings: Settings, state: State, config: RunnableConfig) -> Routine[State]:
    if not state.get("turn") or _was_refused(turn := upgrade_turn(state["turn"])):
        return State()
    context = _context(settings, state["messages"], config)
    message, reasoning, structured = yield from respond(context, turn, must_reply=False)
    message.name = settings.name
    # The thread would take a message whose id it has seen for an edit of that one.
    if any(each.id == message.id for each in state["messages"]):
        message.id = None
    label_run(config, labels(reasoning), of_parent=True)
    update = State(messages=[message], turn=None, reasoning=reasoning)
    if turn["options"]:
        update["options"] = None
    if settings.formatter:
        update["structured_response"] = structured
    return update


def _last_id(messages: Sequence[AnyMessage]) -> str:
    return str(messages[-1].id) if messages else ""


def _was_refused(turn: Turn) -> bool:
    return turn["stopped"] == "error" and not (turn["usage"]["calls"] or turn["attempts"])


def _question_message(settings: Settings, state: State, is_seen: bool) -> list[AnyMessage]:
    """`question` as a message, unless the thread ends in a new message of the user's."""
    question, last = state.get("question"), next(reversed(state.get("messages", [])), None)
    if isinstance(last, HumanMessage) and not is_seen:
        return []
    if question is None:
        # A handoff or another agent's message may follow the user's request. Our own reply closes it.
        if isinstance(last, AIMessage) and not last.tool_calls and last.name in (None, settings.name):
            raise ValueError(NO_QUESTION)
        return []
    if not isinstance(question, str):
        raise ValueError(f"`question` must be a string, not {type(question).__name__}.")
    return [HumanMessage(question, id=str(uuid4()))]
