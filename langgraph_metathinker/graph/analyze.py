"""Read the input, and ask the policy for the next attempt."""

from typing import cast
from uuid import uuid4

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_stream_writer

from langgraph_metathinker.graph.respond import summarize
from langgraph_metathinker.graph.state import State, Turn, charged, describe, new_turn, turn_of
from langgraph_metathinker.jobs import Routine
from langgraph_metathinker.problem import NO_QUESTION, Problem, check_history_size, read_problem
from langgraph_metathinker.results import Plan, StyleChosen, arm_name
from langgraph_metathinker.selection.policy import Decision
from langgraph_metathinker.selection.view import Choice
from langgraph_metathinker.settings import Settings
from langgraph_metathinker.styles import DIRECT


def analyze(settings: Settings, state: State, config: RunnableConfig) -> Routine[State]:
    messages = state.get("messages", [])
    # A turn is under way on the loop back, after a pause, and after a run that raised.
    under_way = bool(state.get("turn") and messages and state["turn"]["id"] == messages[-1].id)
    try:
        check_history_size(state.get("sent_messages", 0))
        asked = _question_message(settings, state, under_way)
        options = settings.read_options(state.get("options"))
        messages = [*messages, *asked]
        turn = (
            turn_of(state) if under_way and not asked else new_turn(str(messages[-1].id) if messages else "")
        )
        turn = {**turn, "options": turn["options"] | options}
        problem = read_problem(messages, turn["options"].get("choices", ()))
    except ValueError as error:
        is_paused_turn = under_way and "sent_messages" not in state
        if state.get("has_input") or is_paused_turn:
            raise
        # Input that was refused is being resumed. Raising again would leave the thread stuck for ever.
        refused: Turn = {**new_turn(""), "stopped": "error", "error": describe(error)}
        return State(turn=None, options=None, reasoning=summarize(refused, Decision("no_answer")))
    if not turn["attempts"]:
        turn = _recognised(settings, problem, turn)

    caller = settings.caller(turn, config)
    choice = yield from settings.policy.next_attempt(settings.view(problem, turn, config, caller))
    if choice and caller.fault and len(settings.ladder.rungs) > 1 and "candidate" not in turn["options"]:
        # The selector's model is down and it fell back on the table. Another candidate may still answer.
        turn = {**turn, "error": f"The selector's call failed. {describe(caller.fault)}"}
        caller.fault = caller.stopped = None
    turn = charged(turn, caller)
    if choice:
        turn = _planned(settings, turn, choice)
        get_stream_writer()(
            StyleChosen(
                type="style_chosen",
                kind=choice.kind,
                candidate=choice.candidate,
                style=choice.style.name,
                rationale=choice.rationale,
            )
        )
    update = State(turn={**turn, "done": choice is None or turn["stopped"] is not None}, options=None)
    if asked:  # as a message object, `messages` stream mode would echo the question
        update["messages"] = [cast(AnyMessage, {"role": "user", "content": asked[0].text, "id": asked[0].id})]
    return update


def after_analysis(settings: Settings, state: State, config: RunnableConfig) -> str:
    """The next node: the engine of the planned style, or `respond` if nothing is planned."""
    if state.get("options"):  # a person changed them during a pause
        return "analyze"
    if not state.get("turn") or (turn := turn_of(state))["done"]:
        return "respond"
    search = settings.style_of(turn).search
    return "linear" if search is None else "aot" if search.frontier == "depth" else "tot"


def _question_message(settings: Settings, state: State, under_way: bool) -> list[AnyMessage]:
    """`question` as a message, unless the input itself ends in a message of the user's."""
    question, last = state.get("question"), next(reversed(state.get("messages", [])), None)
    if isinstance(last, HumanMessage) and not under_way and state.get("sent_messages", True):
        return []
    if question is None:
        # A handoff or another agent's message may follow the user's request. Our own reply closes it.
        if isinstance(last, AIMessage) and not last.tool_calls and last.name in (None, settings.name):
            raise ValueError(NO_QUESTION)
        return []
    if not isinstance(question, str):
        raise ValueError(f"`question` must be a string, not {type(question).__name__}.")
    return [HumanMessage(question, id=str(uuid4()))]


def _recognised(settings: Settings, problem: Problem, turn: Turn) -> Turn:
    # With choices the answer is a letter, which no domain could check.
    if turn["options"].get("kind") != "open" and not problem.choices:
        for index, domain in enumerate(settings.domains):
            if (start := domain.recognize(problem.question)) is not None:
                return {**turn, "domain": index, "start": start}
    return {**turn, "domain": None, "start": None}


def _planned(settings: Settings, turn: Turn, choice: Choice) -> Turn:
    style, rung = choice.style, settings.ladder.by_name[str(choice.candidate)]
    plan = Plan(
        arm=arm_name(rung, style.name, settings.ladder.plain),
        candidate=rung.name,
        reasoning_effort=rung.reasoning_effort,
        style=style.name,
        rationale=choice.rationale,
    )
    if style != settings.nameable.get(style.name, DIRECT):
        plan["definition"] = style.definition()
    return {
        **turn,
        "kind": choice.kind,
        "may_be_open": choice.may_be_open,
        "plan": plan,
        "output_limit": choice.output_limit,
        "ask_confidence": turn["options"].get("confidence", choice.ask_confidence),
        "as_written": choice.as_written,
        "memo": choice.memo or turn["memo"],
    }
