"""Read the input, and plan the next attempt."""

from collections.abc import Sequence
from typing import Any, cast
from uuid import uuid4

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_stream_writer

from langgraph_metathinker.budget import NO_USAGE
from langgraph_metathinker.jobs import Routine
from langgraph_metathinker.problem import Problem, read_problem
from langgraph_metathinker.results import StyleChosen
from langgraph_metathinker.selection.base import Choice
from langgraph_metathinker.settings import Settings, turn_of
from langgraph_metathinker.state import TURN_VERSION, Options, Plan, State, Turn, charged
from langgraph_metathinker.styles import DIRECT
from langgraph_metathinker.vocabulary import unknown


def analyze(settings: Settings, state: State, config: RunnableConfig) -> Routine[State]:
    messages = state.get("messages", [])
    # A turn is under way on the loop back, after a pause, and after a run that raised.
    under_way = bool(state.get("turn") and messages and state["turn"]["id"] == messages[-1].id)
    asked = _question_message(settings, state, under_way)
    messages = [*messages, *asked]
    turn = turn_of(state) if under_way and not asked else _new_turn(messages)
    turn = {**turn, "options": turn["options"] | _read_options(settings, state.get("options"))}
    problem = read_problem(messages, turn["options"].get("choices", ()))
    if not turn["attempts"]:
        turn = _recognised(settings, problem, turn)

    caller = settings.caller(turn, config)
    choice = yield from settings.policy.next_attempt(settings.view(problem, turn, caller))
    turn = charged(turn, caller)
    if choice:
        turn = _planned(settings, turn, choice)
        get_stream_writer()(
            StyleChosen(
                type="style_chosen", kind=choice.kind, style=choice.style.name, rationale=choice.rationale
            )
        )
    update = State(turn={**turn, "done": choice is None or turn["stopped"] is not None}, options=None)
    if asked:  # as a message object, `messages` stream mode would echo the question
        update["messages"] = [cast(AnyMessage, {"role": "user", "content": asked[0].text, "id": asked[0].id})]
    return update


def after_analysis(settings: Settings, state: State, config: RunnableConfig) -> str:
    if state.get("options"):  # a person changed them during a pause
        return "analyze"
    turn = turn_of(state)
    if turn["done"]:
        return "respond"
    search = settings.style_of(turn).search
    return "linear" if search is None else "aot" if search.frontier == "depth" else "tot"


def _question_message(settings: Settings, state: State, under_way: bool) -> list[AnyMessage]:
    """`question` as a message, unless the conversation already ends in a new one."""
    question, last = state.get("question"), next(reversed(state.get("messages", [])), None)
    if isinstance(last, HumanMessage) and not under_way:
        return []
    if question is None:
        # A handoff or another agent's message may follow the user's request. Our own reply closes it.
        if isinstance(last, AIMessage) and not last.tool_calls and last.name in (None, settings.name):
            raise ValueError("There is no question: pass `question`, or end `messages` with a user message.")
        return []
    if not isinstance(question, str):
        raise ValueError(f"`question` must be a string, not {type(question).__name__}.")
    return [HumanMessage(question, id=str(uuid4()))]


def _read_options(settings: Settings, given: Any) -> dict[str, Any]:
    if given is None:
        return {}
    options = Options.model_validate(given)
    if options.style is not None and options.style not in settings.nameable:
        raise unknown("style", options.style, settings.nameable)
    return options.model_dump(exclude_unset=True, exclude_none=True)


def _new_turn(messages: Sequence[BaseMessage]) -> Turn:
    return Turn(
        version=TURN_VERSION,
        id=str(messages[-1].id) if messages else "",
        options={},
        kind="open",
        domain=None,
        start=None,
        plan=Plan(style=DIRECT.name, rationale=""),
        memo=None,
        attempts=[],
        checked=0,
        usage=NO_USAGE,
        done=False,
        stopped=None,
        error=None,
        unsolvable=False,
        streamed_id=None,
    )


def _recognised(settings: Settings, problem: Problem, turn: Turn) -> Turn:
    # With choices the answer is a letter, which no domain could check.
    if turn["options"].get("kind") != "open" and not problem.choices:
        for index, domain in enumerate(settings.domains):
            if (start := domain.recognize(problem.question)) is not None:
                return {**turn, "domain": index, "start": start}
    return {**turn, "domain": None, "start": None}


def _planned(settings: Settings, turn: Turn, choice: Choice) -> Turn:
    style = choice.style
    plan = Plan(style=style.name, rationale=choice.rationale)
    if style != settings.nameable.get(style.name, DIRECT):
        plan["definition"] = style.definition()
    return {**turn, "kind": choice.kind, "plan": plan, "memo": choice.memo or turn["memo"]}
