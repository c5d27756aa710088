"""End the turn with one message and `reasoning`."""

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tracers.base import BaseTracer

from langgraph_metathinker.answers import strip_thinking
from langgraph_metathinker.jobs import Routine
from langgraph_metathinker.llm import Caller
from langgraph_metathinker.nodes.wording import wording_for
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.results import SOLVER, Attempt, Reasoning
from langgraph_metathinker.settings import Settings, problem_of, turn_of
from langgraph_metathinker.state import State, Turn, charged
from langgraph_metathinker.vocabulary import Status


def respond(settings: Settings, state: State, config: RunnableConfig) -> Routine[State]:
    turn = turn_of(state)
    problem = problem_of(state["messages"], turn)
    caller = Caller(settings.model, settings.budget_of(turn), turn["usage"], config)
    decision = settings.policy.decide(settings.view(problem, turn))
    status, winner = decision.status, decision.winner
    message = _reply(problem, turn, status, winner)
    message.name = settings.name

    update = State(messages=[message], turn=None)
    if turn["options"]:
        update["options"] = None
    if settings.formatter:
        update["structured_response"] = None
        if winner:
            update["structured_response"] = yield from settings.formatter.run(
                caller, problem, message, winner["style"]
            )
    turn = charged(turn, caller)
    source = winner or (turn["attempts"][-1] if turn["attempts"] else turn["plan"])
    update["reasoning"] = Reasoning(
        answer=winner["answer"] if winner else None,
        status=status,
        stopped=turn["stopped"],
        error=turn["error"],
        kind=turn["kind"],
        style=source["style"],
        rationale=source["rationale"],
        confidence=decision.confidence,
        usage=turn["usage"],
        attempts=turn["attempts"],
    )
    label_trace(config, update["reasoning"])
    return update


def _reply(problem: Problem, turn: Turn, status: Status, winner: Attempt | None) -> AIMessage:
    last = turn["attempts"][-1] if turn["attempts"] else None
    # An open reply that was cut off is still worth reading.
    readable = (
        last and problem.kind == "open" and last["outcome"] == "cut_off" and strip_thinking(last["text"])
    )
    if last and turn["streamed_id"] and (winner or readable):
        # Under its own id and unchanged, the message is not streamed a second time.
        return AIMessage(last["text"], id=turn["streamed_id"])
    if winner and "tree" not in winner and winner["style"] != SOLVER:
        return AIMessage(strip_thinking(winner["text"]) or str(winner["answer"]))

    words = wording_for(problem.question)
    if winner:
        text = words.solved if winner["style"] == SOLVER else strip_thinking(winner["text"])
        is_bare_path = turn["domain"] is not None and not text.endswith(str(winner["answer"]))
        return AIMessage(f"{text}\n{words.answer} {winner['answer']}" if is_bare_path else text)
    if status == "unsolvable":
        return AIMessage(words.unsolvable)
    if turn["stopped"] and turn["stopped"] != "error":
        return AIMessage(words.limit.format(turn["stopped"]))
    if status == "refuted":
        return AIMessage(words.refuted)
    return AIMessage(words.cut_off if last and last["outcome"] == "cut_off" else words.no_answer)


def label_trace(config: RunnableConfig, reasoning: Reasoning) -> None:
    """A config's metadata is fixed when a run starts, so this writes to the tracer's record of the graph."""
    manager = config.get("callbacks")
    if not isinstance(manager, BaseCallbackManager):
        return
    labels = {
        "metathinker_kind": reasoning["kind"],
        "metathinker_style": reasoning["style"],
        "metathinker_status": reasoning["status"],
    }
    for runs in (handler.run_map for handler in manager.handlers if isinstance(handler, BaseTracer)):
        if (node := runs.get(str(manager.parent_run_id))) and (graph := runs.get(str(node.parent_run_id))):
            graph.extra["metadata"] = {**graph.extra.get("metadata", {}), **labels}
