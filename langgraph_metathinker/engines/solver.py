"""Let a domain's own code finish a search that the model could not."""

from collections.abc import Callable
from functools import partial

from langgraph_metathinker.calls import Caller
from langgraph_metathinker.jobs import OutOfTime, Steps, function_job, together
from langgraph_metathinker.results import SOLVER, Attempt
from langgraph_metathinker.state import Turn, charged, describe


def finish_in_code(solve: Callable[[float], str | None], turn: Turn, caller: Caller) -> Steps[Turn]:
    seconds = caller.seconds_left
    (outcome,) = yield together([function_job(partial(solve, seconds))], seconds)
    turn = charged(turn, caller)
    if isinstance(outcome, NotImplementedError):
        return turn
    if isinstance(outcome, TimeoutError | OutOfTime):
        return {**turn, "stopped": "max_seconds"}
    if isinstance(outcome, Exception):
        return {**turn, "stopped": "error", "error": describe(outcome)}
    plan = turn["plan"]
    attempt = Attempt(
        style=SOLVER,
        rationale=f"{plan['rationale']} The model's search found nothing, so code finished it.",
        answer=outcome,
        outcome="no_answer" if outcome is None else "unchecked",
        usage=caller.usage,
        text="",
    )
    return {**turn, "attempts": [*turn["attempts"], attempt], "unsolvable": outcome is None}
