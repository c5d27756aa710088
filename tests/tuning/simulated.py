"""Rows whose true accuracies and costs are known. They prove the statistics, and nothing about any model."""

from langgraph_metathinker.tuning.collected import Collected, Response
from langgraph_metathinker.tuning.questions import Question

BIG = "x:big"


def reply(arm, score, cost, **more):
    score = None if score is None else float(score)
    return Response("yes", "yes", score, 10, 10, cost=cost, candidate=arm, style="none", **more)


def rows_of(n, arms, turns=1, **more):
    """Rows from {arm: (a function from the row's number to its score, dollars)}.

    If the baseline's score is None on the first row, its reply is the reference, and a score is that of a
    second reply. Each conversation has `turns` rows.
    """
    reference = BIG if arms[BIG][0](0) is None else None
    rows = []
    for i in range(n):
        replies = {arm: reply(arm, score(i), cost, **more) for arm, (score, cost) in arms.items()}
        question = Question(str(i), f"Ticket no{i}?", conversation=f"c{i // turns}")
        is_twice = bool(reference) and replies[BIG].score is not None
        rows.append(Collected("log", question, "open", replies, reference, is_twice))
    return rows


def misses(every):
    return lambda i: i % every != 1


def always(i):
    return True


def agrees_with_itself(i):
    return True if i % 3 == 2 else None
