"""Run the user's checkers on an answer."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig

from langgraph_metathinker.answers import find_marked
from langgraph_metathinker.domains.base import Domain, Verdict
from langgraph_metathinker.jobs import Routine, function_job, together
from langgraph_metathinker.problem import Problem

Checker: TypeAlias = Callable[..., Verdict | Awaitable[Verdict | None] | None]
"""`check(problem, answer)` or `check(problem, answer, config)`, sync or async."""

# An answer that came in at the deadline still gets a quick check.
MIN_SECONDS = 0.1


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict | None
    fault: Exception | None


def run_checkers(
    checkers: Sequence[Checker],
    problem: Problem,
    answer: str,
    config: RunnableConfig,
    seconds: float,
    reply: str = "",
) -> Routine[Ruling]:
    """One refutation outweighs any confirmation. So does a fault: that checker might have refuted."""
    jobs = [function_job(_bound(checker, problem, answer, config, reply)) for checker in checkers]
    outcomes = yield together(jobs, max(seconds, MIN_SECONDS))
    verdicts = [outcome for outcome in outcomes if isinstance(outcome, Verdict)]
    faults = [_as_fault(outcome) for outcome in outcomes if not isinstance(outcome, Verdict | None)]
    fault = faults[0] if faults else None
    if refutations := [verdict for verdict in verdicts if not verdict.ok]:
        return Ruling(
            Verdict(False, "; ".join(str(each.reason) for each in refutations if each.reason)), fault
        )
    return Ruling(verdicts[0] if verdicts and not fault else None, fault)


def supports_answer(
    text: str, answer: str, problem: Problem, domain: Domain | None = None, start: Any = None
) -> bool:
    """Whether a reply's text stands by the answer that was verified, and so may be shown unchanged."""
    marked = find_marked(text)
    return domain is None or marked is None or domain.find_answer(start, marked, True) in (answer,)


def _bound(
    checker: Checker, problem: Problem, answer: str, config: RunnableConfig, reply: str
) -> Callable[[], Any]:
    parameters = dict(inspect.signature(checker).parameters)
    if parameters.pop("reply", None):
        checker = partial(checker, reply=reply)
    if "config" in parameters:
        return partial(checker, problem, answer, config=config)
    required = sum(
        each.kind is each.POSITIONAL_OR_KEYWORD and each.default is each.empty for each in parameters.values()
    )
    return partial(checker, problem, answer, config) if required == 3 else partial(checker, problem, answer)


def _as_fault(outcome: object) -> Exception:
    if isinstance(outcome, Exception):
        return outcome
    return TypeError(f"a checker must return a Verdict or None, not {outcome!r:.80}")
