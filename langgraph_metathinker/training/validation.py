"""Cross-validate a router on the replies that it learns from."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from langgraph_metathinker.budget import NO_USAGE
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.results import Attempt
from langgraph_metathinker.routing.policy import simulate
from langgraph_metathinker.routing.router import StyleRouterPolicy
from langgraph_metathinker.routing.style_router import RouterFile
from langgraph_metathinker.selection.base import Choice, TurnView
from langgraph_metathinker.styles import Style
from langgraph_metathinker.training.cases import Case
from langgraph_metathinker.vocabulary import Effort

FOLDS = 5


@dataclass(frozen=True)
class Played:
    case: Case
    tried: list[str]
    correct: bool
    confidence: float | None = None

    @property
    def cost(self) -> float:
        return sum(self.case.trials[style].cost for style in self.tried)

    @property
    def output_tokens(self) -> int:
        return sum(self.case.trials[style].output_tokens for style in self.tried)


def cross_validate(
    cases: Sequence[Case], fit: Callable[[Sequence[Case]], RouterFile]
) -> list[tuple[RouterFile, Case]]:
    """Each case with a router that was fitted without it, if that router has data for such a case."""
    pairs = []
    for train, test in folds(cases):
        router = fit(train)
        pairs += [(router, case) for case in test if covers(router, case)]
    return pairs


def covers(router: RouterFile, case: Case) -> bool:
    profile = router.kinds.get(case.row.kind)
    return profile is not None and all(style in case.trials for style in profile.styles)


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


def play(router: RouterFile, case: Case, effort: Effort) -> Played:
    """Run the graph's own policy on a case's recorded replies."""

    def recorded(choice: Choice) -> Attempt:
        response = case.row.responses[choice.style.name]
        return Attempt(
            arm=choice.style.name,
            candidate=None,
            reasoning_effort=None,
            style=choice.style.name,
            rationale=choice.rationale,
            answer=response.answer,
            outcome="no_answer" if response.answer is None else "unchecked",
            usage=NO_USAGE,
            text=response.text,
        )

    row = case.row
    styles = {
        name: Style(name=name, description="", instructions="") for name in router.kinds[row.kind].styles
    }
    policy = StyleRouterPolicy(router, lambda text: case.embedding, router.cost_weight)
    start = TurnView(Problem(row.question.text, row.question.choices), styles, effort=effort, kind=row.kind)
    end = simulate(policy, start, recorded)
    decision = policy.decide(end)
    correct = decision.winner is not None and case.trials[decision.winner["style"]].correct
    return Played(case, [attempt["style"] for attempt in end.attempts], correct, decision.confidence)
