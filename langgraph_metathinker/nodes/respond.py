"""End the turn with one message and `reasoning`."""

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig

from langgraph_metathinker.answers import strip_thinking
from langgraph_metathinker.calls import Caller
from langgraph_metathinker.jobs import Steps
from langgraph_metathinker.nodes.setup import Setup, problem_of, turn_of
from langgraph_metathinker.nodes.tracing import label_trace
from langgraph_metathinker.nodes.wording import wording_for
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.results import SOLVER, Attempt, Reasoning, answered
from langgraph_metathinker.selection.base import Situation, Vote
from langgraph_metathinker.state import State, Turn, charged
from langgraph_metathinker.vocabulary import Status


def respond(setup: Setup, state: State, config: RunnableConfig) -> Steps[State]:
    turn = turn_of(state)
    problem = problem_of(state["messages"], turn)
    caller = Caller(setup.model, setup.budget_of(turn), turn["usage"], config)
    status, vote = _decide(setup, setup.situation(problem, turn, caller), turn)
    winner = vote.winner if vote else None
    message = _reply(problem, turn, status, winner)
    message.name = setup.name

    update = State(messages=[message], turn=None)
    if turn["options"]:
        update["options"] = None
    if setup.formatter:
        update["structured_response"] = None
        if winner:
            update["structured_response"] = yield from setup.formatter.run(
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
        confidence=vote.confidence if vote else None,
        usage=turn["usage"],
        attempts=turn["attempts"],
    )
    label_trace(config, update["reasoning"])
    return update


def _decide(setup: Setup, situation: Situation, turn: Turn) -> tuple[Status, Vote | None]:
    standing = answered(turn["attempts"])
    if confirmed := [attempt for attempt in standing if attempt["outcome"] == "confirmed"]:
        return "verified", Vote(confirmed[0], agreed=False)
    if turn["unsolvable"]:
        return "unsolvable", None
    if standing:
        vote = setup.selector.vote(situation)
        return "agreed" if vote.agreed else "unchecked", vote
    refuted = any(attempt["outcome"] == "refuted" for attempt in turn["attempts"])
    return "refuted" if refuted else "no_answer", None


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
