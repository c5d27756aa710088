"""Play a policy on recorded replies. A router is played by the same code that runs it in an app."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.results import Attempt, new_attempt
from langgraph_metathinker.selection.policy import simulate
from langgraph_metathinker.selection.routers.cascade import AUTO, RouterFile
from langgraph_metathinker.selection.routers.lines import Vector
from langgraph_metathinker.selection.routers.router_policy import RouterPolicy, planned_arm
from langgraph_metathinker.selection.view import Plan, Previous, TurnView
from langgraph_metathinker.styles import BUILT_IN, NONE
from langgraph_metathinker.tuning.collected import Collected, Response
from langgraph_metathinker.tuning.fitting.cases import Case, tokens_of
from langgraph_metathinker.tuning.old_files import UNNAMED
from langgraph_metathinker.tuning.replay import as_one_call, within
from langgraph_metathinker.vocabulary import Effort, Outcome

FOLDS = 5


@dataclass(frozen=True)
class Played:
    """What a policy made of one row. Its cost is in dollars, or in priced tokens if there are no prices."""

    row: Collected
    tried: list[str]
    """The keys of the replies that it read, in order."""
    winner: str | None
    score: float | None
    """None if the answer is the reference's only reply, which nothing can grade."""
    cost: float
    seconds: float
    output_tokens: int
    priced_tokens: float
    confidence: float | None = None


def folds(cases: Sequence[Case]) -> Iterator[tuple[list[Case], list[Case]]]:
    """Cases to fit on and to test on. A conversation stays together, and so does a repeated question."""
    groups = [case.row.question.conversation or case.row.question.transcript() for case in cases]
    order = sorted(set(groups))
    random.Random(0).shuffle(order)
    fold_of = {group: index % FOLDS for index, group in enumerate(order)}
    for fold in range(min(FOLDS, len(order)) if len(order) > 1 else 0):
        train = [case for case, group in zip(cases, groups, strict=True) if fold_of[group] != fold]
        yield train, [case for case, group in zip(cases, groups, strict=True) if fold_of[group] == fold]


def play_alone(arm: str, cases: Sequence[Case]) -> list[Played]:
    """Always use one arm, on the cases that have its reply."""
    return [_played(case, {arm: case.replies[arm]}, arm) for case in cases if arm in case.replies]


def play(
    router: RouterFile, cases: Sequence[Case], effort: Effort, vectors: Mapping[Case, Vector]
) -> list[Played]:
    """Follow a router, on the cases that have every reply that it plans with.

    Taking only the cases on which its choices happen to be recorded would favour short, cheap turns.
    """
    styles = as_one_call(arm.style for arm in router.arms.values() if arm.style not in (None, AUTO))
    arms = {
        name: Candidate(None, name=arm.candidate or UNNAMED, style=styles.get(arm.style or ""))
        for name, arm in router.arms.items()
    }
    offer = {name: style for name, style in styles.items() if style != NONE} or BUILT_IN
    needed, played = router.cascade_at(effort).caps.keys(), {}
    by_text = {case.description[0]: vector for case, vector in vectors.items()}
    policy = RouterPolicy(router, by_text.__getitem__ if router.encoder else None, arms)
    authors: dict[str | None, str] = {}
    # A conversation's earlier turns come first, since it stays on the candidate that answered them.
    for case in sorted(cases, key=lambda case: len(case.view.request.messages)):
        request = case.view.request
        author = authors.get(request.conversation) if len(request.messages) > 2 else None
        view = replace(
            case.view, styles=offer, effort=effort, previous=Previous(author, 0) if author else None
        )
        if needed <= case.replies.keys() and (each := _play_turn(policy, case, view)):
            played[case] = each
            if request.conversation and each.winner:
                authors[request.conversation] = case.row.responses[each.winner].candidate
    return [played[case] for case in cases if case in played]


def _play_turn(policy: RouterPolicy, case: Case, view: TurnView) -> Played | None:
    read: dict[str, Response] = {}

    def attempt(plan: Plan) -> Attempt:
        arm = planned_arm(plan) or plan.style.name
        made = new_attempt(plan.style.name, plan.candidate)
        if arm in case.replies:
            read[arm] = reply = within(case.replies[arm], plan.output_limit)
            made.update({"arm": arm, "answer": reply.answer, "text": reply.text, "usage": reply.usage})
            lacking: Outcome = "no_answer" if reply.finished else "cut_off"
            made["outcome"] = lacking if reply.answer is None else "unchecked"
            if reply.stated_answer:
                made["stated_answer"] = reply.stated_answer
            if reply.stated_confidence is not None:
                made["stated_confidence"] = reply.stated_confidence
        return made

    decision = policy.decide(simulate(policy, view, attempt))
    winner = decision.winner["arm"] if decision.winner else None
    return _played(case, read, winner, decision.confidence) if read else None


def _played(
    case: Case, read: Mapping[str, Response], winner: str | None, confidence: float | None = None
) -> Played:
    # An answer that agrees with the reference, once that has been read, is only the reference again.
    for arm, reply in read.items():
        if winner and arm != winner and reply.score is None and reply.answer is not None:
            winner = arm if case.answers[arm] == case.answers[winner] else winner
    return Played(
        case.row,
        tried=[case.keys[arm] for arm in read],
        winner=case.keys[winner] if winner else None,
        score=read[winner].score if winner else 0,
        cost=sum(reply.cost or 0 for reply in read.values()),
        seconds=sum(reply.seconds for reply in read.values()),
        output_tokens=sum(reply.output_tokens for reply in read.values()),
        priced_tokens=sum(map(tokens_of, read.values())),
        confidence=confidence,
    )
