"""Cross-validate a router on the replies that it learns from."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from langgraph_metathinker.routing.style_router import RouterFile, winner
from langgraph_metathinker.selection.table import price
from langgraph_metathinker.training.cases import Case
from langgraph_metathinker.training.reliability import opinions_of
from langgraph_metathinker.training.steps import play_on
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
    """What the graph would make of a case's replies, by the same rules and without its overhead."""
    profile = router.kinds[case.row.kind]
    opinions, tried = opinions_of(case, profile), []
    for forecast in router.ranked(case.row.kind, case.embedding, price(router.cost_weight)):
        tried.append(forecast.style)
        if effort == "low" or forecast.style in opinions:
            break
    standing = [opinions[style] for style in tried if style in opinions]
    if effort == "high":
        tried, standing = play_on(profile, opinions, tried, price(router.cost_weight, effort))
    if not standing:
        return Played(case, tried, correct=False)
    return Played(case, tried, case.trials[winner(standing).style].correct, profile.chance(standing))
