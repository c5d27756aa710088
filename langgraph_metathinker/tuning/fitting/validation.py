"""Cross-validation: play the graph's own policy on recorded replies that it was not fitted on."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from langgraph_metathinker.budget import NO_USAGE, priced_tokens
from langgraph_metathinker.results import Attempt
from langgraph_metathinker.selection.policy import Policy, simulate
from langgraph_metathinker.selection.routers.cascade import CascadeFile
from langgraph_metathinker.selection.routers.cascade_policy import CascadePolicy, Match
from langgraph_metathinker.selection.routers.router import RouterFile
from langgraph_metathinker.selection.routers.style_router import StyleRouterPolicy
from langgraph_metathinker.selection.view import Choice, TurnView
from langgraph_metathinker.styles import BUILT_IN, Style
from langgraph_metathinker.tuning.collected import Collected
from langgraph_metathinker.tuning.fitting.cases import Case, Recording, problem_of
from langgraph_metathinker.tuning.statistics import Accuracy, accuracy_summary, expected_calibration_error
from langgraph_metathinker.vocabulary import Effort

FOLDS = 5
ENOUGH_QUESTIONS = 100


@dataclass(frozen=True)
class Played:
    """What a policy made of one question."""

    row: Collected
    tried: list[str]
    """The keys of the replies that it read, in order."""
    winner: str | None
    correct: bool
    cost: float
    priced_tokens: float
    output_tokens: int
    confidence: float | None = None

    @property
    def score(self) -> float:
        return self.row.score(self.correct, self.tried)


class Figures(Accuracy):
    """A policy's results. Rates run from 0 to 1, and costs are means for a question."""

    policy: str
    cost: float
    """In dollars if the fit is, and otherwise in priced tokens."""
    output_tokens: float
    priced_tokens: float
    attempts: float
    calibration_error: float | None


def folds(cases: Sequence[Case], seed: int = 0) -> Iterator[tuple[list[Case], list[Case]]]:
    """Cases to fit on and to test on. Kinds are spread evenly, and a repeated question stays together."""
    questions = sorted({(case.row.kind, case.row.question.text) for case in cases})
    random.Random(seed).shuffle(questions)
    questions.sort(key=lambda question: question[0])
    fold_of = {text: index % FOLDS for index, (_, text) in enumerate(questions)}
    for fold in range(FOLDS):
        train = [case for case in cases if fold_of[case.row.question.text] != fold]
        test = [case for case in cases if fold_of[case.row.question.text] == fold]
        if train and test:
            yield train, test


def covers(router: RouterFile, case: Case) -> bool:
    """Whether a case has every reply that the router plans with.

    Taking only the cases on which its choices happen to be recorded would favour short, cheap turns.
    """
    if isinstance(router, CascadeFile):
        return all(name in case.replies for name in router.cascade.caps)
    profile = router.kinds.get(case.row.kind)
    return profile is not None and all(style in case.replies for style in profile.styles)


def play(router: RouterFile, case: Case, effort: Effort) -> Played:
    """Run the router's policy on a case's recorded replies."""
    policy: Policy
    if isinstance(router, CascadeFile):
        # Each arm is given a candidate of its own name, by which its reply is found.
        styles = dict(BUILT_IN)
        policy = CascadePolicy(
            router, lambda _: case.embedding, {name: Match(name, None) for name in router.arms}
        )
    else:
        names = router.kinds[case.row.kind].styles
        styles = {
            name: BUILT_IN.get(name) or Style(name=name, description="", instructions="") for name in names
        }
        policy = StyleRouterPolicy(router, lambda _: case.embedding, router.cost_weight)

    def recorded(choice: Choice) -> Attempt:
        name = choice.candidate or choice.style.name
        return _as_attempt(name, choice, case.replies.get(name))

    end = simulate(policy, TurnView(problem_of(case.row), styles, effort=effort), recorded)
    decision = policy.decide(end)
    winner = case.replies[decision.winner["arm"]] if decision.winner else None
    read = [
        (case.replies[each["arm"]], each["usage"]["output_tokens"])
        for each in end.attempts
        if each["arm"] in case.replies
    ]
    return _played(case, read, winner, decision.confidence)


def play_alone(name: str, case: Case) -> Played:
    """The result of always using one arm."""
    reply = case.replies[name]
    return _played(case, [(reply, reply.response.output_tokens)], reply, None)


def figures(policy: str, played: Sequence[Played]) -> Figures:
    rated = [each for each in played if each.confidence is not None]
    confidences, outcomes = [each.confidence or 0 for each in rated], [each.correct for each in rated]
    return Figures(
        policy=policy,
        **accuracy_summary([each.score for each in played]),
        cost=fmean(each.cost for each in played),
        output_tokens=fmean(each.output_tokens for each in played),
        priced_tokens=fmean(each.priced_tokens for each in played),
        attempts=fmean(len(each.tried) for each in played),
        calibration_error=expected_calibration_error(confidences, outcomes) if rated else None,
    )


def _played(
    case: Case, read: Sequence[tuple[Recording, int]], winner: Recording | None, confidence: float | None
) -> Played:
    """`read` has each reply with the output tokens that it was allowed."""
    return Played(
        case.row,
        tried=[reply.key for reply, _ in read],
        winner=winner.key if winner else None,
        correct=bool(winner and winner.correct),
        cost=sum(reply.cost_within(tokens) for reply, tokens in read),
        priced_tokens=sum(priced_tokens(reply.input_tokens, tokens) for reply, tokens in read),
        output_tokens=sum(tokens for _, tokens in read),
        confidence=confidence,
    )


def _as_attempt(name: str, choice: Choice, reply: Recording | None) -> Attempt:
    """The attempt that the graph would record. A missing reply is a failed call."""
    attempt = Attempt(
        arm=name,
        candidate=choice.candidate,
        reasoning_effort=None,
        style=choice.style.name,
        rationale=choice.rationale,
        answer=None,
        outcome="error",
        usage=NO_USAGE,
        text="",
    )
    if reply is None:
        return attempt
    response = reply.response
    tokens = min(response.output_tokens, choice.output_limit or response.output_tokens)
    attempt["usage"] = {**NO_USAGE, "output_tokens": tokens}
    if tokens < response.output_tokens:
        return {**attempt, "outcome": "cut_off"}
    if response.answer is None:
        return {**attempt, "outcome": "no_answer"}
    if response.stated_confidence is not None:
        attempt["stated_confidence"] = response.stated_confidence
    stated = response.stated_answer or response.answer
    return {
        **attempt,
        "outcome": "unchecked",
        "answer": response.answer,
        "stated_answer": stated,
        "text": response.text,
    }
