"""Run the user's checkers on an answer, and say whether a reply stands by the answer that they confirmed."""

import inspect
import pkgutil
import re
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig

from langgraph_metathinker.answers import find_marked
from langgraph_metathinker.answers.parts import answering_text
from langgraph_metathinker.domains.base import Domain, Verdict
from langgraph_metathinker.jobs import Routine, function_job, together
from langgraph_metathinker.problem import Problem

Checker: TypeAlias = Callable[..., Verdict | Awaitable[Verdict | None] | None]
"""`check(problem, answer)`, sync or async. It may also have the parameters `config` and `reply`."""

# An answer that came in at the deadline still gets a quick check.
MIN_SECONDS = 0.1


@dataclass(frozen=True)
class Ruling:
    """What all the checkers together made of an answer, and the first fault among them."""

    verdict: Verdict | None
    fault: Exception | None


def import_function(name: str, what: str) -> Callable[..., Any]:
    """Import `module:function`. The current folder is searched first, as `python -m` would."""
    module, _, function = name.rpartition(":")
    if not module or not function:
        raise ValueError(f"{what} takes module:function, such as my_app:run, not {name!r}.")
    folder = Path.cwd()
    if module.endswith(".py"):
        folder, module = (folder / module).parent, Path(module).stem
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        found: Callable[..., Any] = pkgutil.resolve_name(f"{module}:{function}")
    except Exception as error:
        raise ValueError(f"Cannot load {what} {name}: {type(error).__name__}: {error}") from error
    if not callable(found):
        raise ValueError(f"{what} {name} is not a function.")
    return found


def run_checkers(
    checkers: Sequence[Checker],
    problem: Problem,
    answer: str,
    config: RunnableConfig,
    seconds: float,
    reply: str = "",
) -> Routine[Ruling]:
    """Run the checkers at once.

    One refutation outweighs any confirmation. So does a fault, since that checker might have refuted.
    """
    reply = answering_text(reply) or answer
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


def _bound(
    checker: Checker, problem: Problem, answer: str, config: RunnableConfig, reply: str
) -> Callable[[], Any]:
    """The checker with its arguments. The first two are the problem and the answer, by any name."""
    parameters = list(inspect.signature(checker).parameters.values())
    positional = [
        each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    others = [each for each in parameters if each not in positional[:2]]
    offered = {"config": config, "reply": reply}
    keywords = {each.name: offered[each.name] for each in others if each.name in offered}
    # A third parameter that has no default gets the config, whatever it is called.
    unfilled = [
        each.name for each in positional[2:] if each.default is each.empty and each.name not in offered
    ]
    if unfilled and "config" not in keywords:
        keywords[unfilled[0]] = config
    return partial(checker, problem, answer, **keywords)


def _as_fault(outcome: object) -> Exception:
    if isinstance(outcome, Exception):
        return outcome
    return TypeError(f"a checker must return a Verdict or None, not {outcome!r:.80}")


_DENIAL = re.compile(
    r"no (?:\w+ )?(?:solution|answer)|(?:im|not )possible|unsolvable|(?:not|n['’]t) be (?:done|solved)"
    r"|(?:not|n['’]t) (?:work|right|correct|valid)\b|(?:is|['’]s|was) (?:wrong|incorrect|invalid)"
    r"|no (?:hay|tiene) solución|não (?:há|tem) solução|pas de solution|keine lösung|нет решени|无解|解なし",
    re.IGNORECASE,
)
_NEGATION = re.compile(
    r"n['’]t\b|\b(?:no|not|cannot|never|fails?|close|closest|almost|nicht|keine?|pas|não|non|не|нет)\b"
    r"|≠|!=|\\neq?\b|[❌✗不无]|ない|ません|않|없",
    re.IGNORECASE,
)
_SENTENCE_BREAK = re.compile(r"\n+|(?<=[.!?]) (?=[A-Z])")
_RESULT = re.compile(r"(?:[=≈]|equals|makes|gives) ?(-?\d+(?:\.\d+)?)(?! ?[-+*/×÷\d])")
_MAX_CLOSING_SENTENCES = 20


def supports_answer(
    text: str, answer: str, problem: Problem, domain: Domain | None = None, start: Any = None
) -> bool:
    """Whether a reply stands by the answer that was verified, so that it may be shown unchanged.

    A reader can find a right answer in a reply that rejects it or concludes something else:
    "8/(3-8/3) doesn't work. Answer: No solution exists."
    """
    if problem.kind == "open":  # the checker was given the reply itself, or its code
        return True
    text = answering_text(text)
    marked = find_marked(text)
    if domain is None or domain.find_answer(start, text, True) is None:
        label = text.lower().rfind("answer") if marked else -1
        closing = text[label:] if label >= 0 else text.rpartition("\n")[2]
        return not _DENIAL.search(closing.rpartition("```")[2].replace(answer, ""))

    def gives_answer(part: str) -> bool:
        return answer in part or domain.find_answer(start, part, True) == answer

    if marked and not gives_answer(f"Answer: {marked}"):
        return False
    sentences = _SENTENCE_BREAK.split(text)[-_MAX_CLOSING_SENTENCES:]
    # The conclusion is the shortest end of the reply in which the domain's reader finds the answer.
    endings = (sentences[index:] for index in reversed(range(len(sentences))))
    conclusion = next((ending for ending in endings if gives_answer("\n".join(ending))), None)
    if conclusion is None:
        return False
    statement, *remarks = (sentence.replace(answer, "") for sentence in conclusion)
    results = _RESULT.findall(statement)
    verdict = domain.check(start, f"{answer} = {results[-1]}") if results else None
    is_misstated = verdict is not None and not verdict.ok
    return not (
        is_misstated or _NEGATION.search(statement) or any(map(_DENIAL.search, [statement, *remarks]))
    )
