"""Have code judge the last attempt, and ask the policy whether the turn is over."""

from langchain_core.runnables import RunnableConfig
from langgraph.config import get_stream_writer
from langgraph.types import Command

from langgraph_metathinker.answers import strip_thinking
from langgraph_metathinker.domains.checkers import Checker, Ruling, run_checkers
from langgraph_metathinker.graph.state import State, Turn, charged, describe, turn_of
from langgraph_metathinker.jobs import OutOfTime, Routine
from langgraph_metathinker.results import AttemptChecked
from langgraph_metathinker.settings import Settings, problem_of


def check(settings: Settings, state: State, config: RunnableConfig) -> Routine[Command[str]]:
    turn = turn_of(state)
    problem = problem_of(state["messages"], turn)
    # The budget may have stopped the planned attempt before it began, and an earlier one is not judged twice.
    if len(turn["attempts"]) > turn["checked"]:
        answer = turn["attempts"][-1]["answer"]
        if answer is not None and (checkers := _checkers(settings, turn)):
            caller = settings.caller(turn, config)
            reply = strip_thinking(turn["attempts"][-1]["text"]) or answer
            ruling = yield from run_checkers(
                checkers, problem, answer, config, caller.seconds_left, reply=reply
            )
            turn = _ruled(charged(turn, caller), ruling)
        last = turn["attempts"][-1]
        get_stream_writer()(
            AttemptChecked(
                type="attempt_checked",
                candidate=last["candidate"],
                style=last["style"],
                answer=answer,
                outcome=last["outcome"],
                reason=last.get("reason"),
            )
        )
    done = settings.policy.stop_reason(settings.view(problem, turn, config))
    turn = {**turn, "checked": len(turn["attempts"])}
    return Command(update={"turn": turn}, goto="respond" if done else "analyze")


def _checkers(settings: Settings, turn: Turn) -> list[Checker]:
    if (domain := settings.domain_of(turn)) is None:
        return list(settings.checkers)
    return [lambda problem, answer: domain.check(turn["start"], answer), *settings.checkers]


def _ruled(turn: Turn, ruling: Ruling) -> Turn:
    attempt = turn["attempts"][-1].copy()
    turn = {**turn, "attempts": [*turn["attempts"][:-1], attempt]}
    if ruling.verdict and ruling.verdict.ok:
        attempt["outcome"] = "confirmed"
    elif ruling.verdict:
        attempt["outcome"], attempt["reason"] = "refuted", ruling.verdict.reason
    if isinstance(ruling.fault, OutOfTime):
        return {**turn, "stopped": "max_seconds", "error": "A checker had not returned at the deadline."}
    if ruling.fault:
        # After a refutation the next style still gets its turn.
        stopped = turn["stopped"] if ruling.verdict else "error"
        return {**turn, "stopped": stopped, "error": f"A checker failed. {describe(ruling.fault)}"}
    return turn
