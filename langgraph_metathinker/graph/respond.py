"""End the turn with one message and `reasoning`."""

from typing import cast

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.messages import AIMessage, messages_from_dict
from langchain_core.runnables import RunnableConfig
from langchain_core.tracers.base import BaseTracer

from langgraph_metathinker.answers import strip_thinking
from langgraph_metathinker.budget import usage_metadata
from langgraph_metathinker.domains.checkers import supports_answer
from langgraph_metathinker.graph.state import State, Turn, charged, turn_of
from langgraph_metathinker.graph.wording import Wording, wording_for
from langgraph_metathinker.jobs import Routine
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.results import SOLVER, Attempt, Reasoning, stated
from langgraph_metathinker.selection.policy import Decision
from langgraph_metathinker.settings import Settings, problem_of
from langgraph_metathinker.vocabulary import Status


def respond(settings: Settings, state: State, config: RunnableConfig) -> Routine[State]:
    if not state.get("turn"):  # `analyze` refused the input
        return State()
    turn = turn_of(state)
    problem = problem_of(state["messages"], turn)
    decision = settings.policy.decide(settings.view(problem, turn, config))
    message = _reply(settings, problem, turn, decision)

    update = State(messages=[message], turn=None)
    if turn["options"]:
        update["options"] = None
    if formatter := settings.formatter_of(config):
        update["structured_response"] = None
        if winner := decision.winner:
            if winner["outcome"] == "confirmed" and message.text != strip_thinking(winner["text"]):
                winner = winner.copy()
                winner.pop("structured", None)  # it came with a reply that denied the verified answer
            caller = settings.caller(turn, config, to_format=True)
            update["structured_response"] = yield from formatter.result(
                caller, problem, settings.system_prompt, message.text, winner
            )
            turn = charged(turn, caller)
    message.name, message.usage_metadata = settings.name, usage_metadata(turn["usage"])
    update["reasoning"] = summarize(turn, decision)
    label_trace(config, update["reasoning"])
    return update


def summarize(turn: Turn, decision: Decision) -> Reasoning:
    """The `reasoning` of a turn that has ended."""
    winner, attempts = decision.winner, turn["attempts"]
    source = winner or (attempts[-1] if attempts else turn["plan"])
    return Reasoning(
        answer=winner["answer"] if winner else None,
        status=decision.status,
        stopped=turn["stopped"],
        error=turn["error"] or (attempts[-1].get("refusal") if attempts and not winner else None),
        kind=turn["kind"],
        candidate=source["candidate"],
        style=source["style"],
        rationale=f"{source['rationale']} {decision.why_stopped}".strip(),
        confidence=decision.confidence,
        usage=turn["usage"],
        attempts=attempts,
    )


def _reply(settings: Settings, problem: Problem, turn: Turn, decision: Decision) -> AIMessage:
    if turn["tool_request"]:
        return cast(AIMessage, messages_from_dict([turn["tool_request"]])[0])
    winner, attempts = decision.winner, turn["attempts"]
    if not winner and not (attempts and _is_worth_reading(attempts[-1], turn)):
        return AIMessage(_why_no_answer(wording_for(problem.question), turn, decision.status))
    source = winner or attempts[-1]
    text = strip_thinking(source["text"])
    if turn["streamed_id"]:  # under its own id, the message is not streamed a second time
        return AIMessage(text, id=turn["streamed_id"])
    if not winner:
        return AIMessage(text)

    answer, domain = str(winner["answer"]), settings.domain_of(turn)
    is_search = "tree" in winner or winner["style"] == SOLVER
    if is_search and (domain is None or text.endswith(answer)):
        return AIMessage(text)
    if not is_search and (
        decision.status != "verified" or supports_answer(text, answer, problem, domain, turn["start"])
    ):
        return AIMessage(text or answer)
    words = wording_for(problem.question)
    lead = words.solved if winner["style"] == SOLVER else text if is_search else words.verified
    return AIMessage(f"{lead}\n{words.answer} {stated(winner)}")


def _is_worth_reading(attempt: Attempt, turn: Turn) -> bool:
    """A reply with no answer is shown if it asks the user something, or is prose that was cut off."""
    was_wanted_as_is = turn["kind"] == "open" or "max_output_tokens" in turn["options"]
    is_partial = attempt["outcome"] == "cut_off" and was_wanted_as_is and "tree" not in attempt
    return not turn["unsolvable"] and bool(
        (attempt.get("declined") or is_partial) and strip_thinking(attempt["text"])
    )


def _why_no_answer(words: Wording, turn: Turn, status: Status) -> str:
    last = turn["attempts"][-1] if turn["attempts"] else None
    if status == "unsolvable":
        return words.unsolvable
    if turn["stopped"] and turn["stopped"] != "error":
        return words.limit.format(turn["stopped"])
    if last and "refusal" in last:
        return f"{words.refused} {last['refusal']}"
    if status == "refuted":
        return words.refuted
    return words.cut_off if last and last["outcome"] == "cut_off" else words.no_answer


def label_trace(config: RunnableConfig, reasoning: Reasoning) -> None:
    """Label the run for LangSmith's filters.

    A config's metadata is fixed when a run starts, so this writes to the tracer's record of the graph.
    """
    manager = config.get("callbacks")
    if not isinstance(manager, BaseCallbackManager):
        return
    labels = {
        "metathinker_kind": reasoning["kind"],
        "metathinker_style": reasoning["style"],
        "metathinker_status": reasoning["status"],
        "metathinker_candidate": reasoning["candidate"],
        "metathinker_cost": reasoning["usage"]["cost"],
    }
    for runs in (handler.run_map for handler in manager.handlers if isinstance(handler, BaseTracer)):
        if (node := runs.get(str(manager.parent_run_id))) and (graph := runs.get(str(node.parent_run_id))):
            graph.extra["metadata"] = {**graph.extra.get("metadata", {}), **labels}
