"""Rows whose true accuracies and costs are known. They prove the statistics, and nothing about any model."""

from dataclasses import replace

from langgraph_metathinker.tuning.collected import Collected, Response
from langgraph_metathinker.tuning.fitting.fitter import Target, fit
from langgraph_metathinker.tuning.loss import Pair
from langgraph_metathinker.tuning.questions import Question
from langgraph_metathinker.tuning.rounds import Rounds
from langgraph_metathinker.tuning.verdicts import CONFIDENCE, Assessment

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


def bought(rows, rounds):
    """The rows with only the replies that the rounds ask for."""
    asked = {}
    while wanted := rounds.next(rows):
        asked |= wanted
    return [
        replace(row, responses={arm: reply for arm, reply in row.responses.items() if i < asked[arm]})
        for i, row in enumerate(rows[: asked[rounds.baseline]])
    ]


def assessed(rows, max_loss=1, name="triage", routing=False, **more):
    """The verdict that `tune` would reach on these rows."""
    rounds = Rounds(list(rows[0].responses), BIG, len(rows), max_loss=max_loss, cascades=routing)
    fitted = fit(bought(rows, rounds), Target(max_loss=max_loss), baseline=BIG, routing=routing)
    fitted = fitted.within_bound(1 - (1 - CONFIDENCE) / rounds.contenders)
    return Assessment(name, fitted, max_loss, rounds.contenders, rounds.dropped, **more)


def many_alike(rng, n, count, loss, price_step=0.2):
    """Cheap arms that all lose the same against a baseline of 80%. All tend to fail on the same rows."""
    hardness = [rng.random() for _ in range(n)]

    def scores(accuracy):
        return [(each if rng.random() < 0.6 else rng.random()) < accuracy for each in hardness].__getitem__

    arms = {f"m{i}": (scores(0.8 - loss), 1 + i * price_step) for i in range(count)}
    return rows_of(n, arms | {BIG: (scores(0.8), 10)})


def gold(rng, n, lost, won):
    draws = (rng.random() for _ in range(n))
    return [Pair(str(i), draw >= lost, not lost <= draw < lost + won) for i, draw in enumerate(draws)]


def conversations(rng, n, lost):
    """A conversation goes wrong as a whole, and they differ in length."""
    return [
        Pair(str(i), is_right, 1)
        for i, is_right in enumerate(rng.random() >= lost for _ in range(n))
        for _ in range(rng.choice([2, 10]))
    ]


def fractions(rng, n, lost):
    return [Pair(str(i), rng.choice([0.25, 0.5, 0.75]) - lost, 0.5) for i in range(n)]


def no_gold(rng, n, worse_by=0.0):
    """Two models that are each right on 85% of the rows, graded against a reply of the baseline."""
    pairs = []
    for i in range(n):
        first, second = (rng.random() < 0.85 for _ in range(2))
        ours = rng.random() < 0.85 - worse_by / 0.7  # 70% of a loss in accuracy shows as one in agreement
        pairs.append(Pair(str(i), ours == first, 1, True, second == first if i % 3 == 0 else None))
    return pairs


KINDS_OF_ROWS = {
    "200 rows with gold answers": (lambda rng: gold(rng, 200, 0.08, 0.05), 0.03),
    "20 rows": (lambda rng: gold(rng, 20, 0.2, 0.1), 0.1),
    "200 rows, of which often none differs": (lambda rng: gold(rng, 200, 0.0095, 0), 0.0095),
    "40 conversations of 2 or 10 turns": (lambda rng: conversations(rng, 40, 0.1), 0.1),
    "100 scores between 0 and 1": (lambda rng: fractions(rng, 100, 0.05), 0.05),
    "200 rows with no gold, equal models": (lambda rng: no_gold(rng, 200), 0),
    "200 rows with no gold, a poorer model": (lambda rng: no_gold(rng, 200, 0.1), 0.1),
}
"""A way to draw pairs, and their true loss."""
