"""Made-up rows of an app's feature, in the style `none`, in which the truth is known."""

import random

from langgraph_metathinker.tuning.collected import Collected, Response
from langgraph_metathinker.tuning.questions import Question
from tests.selection.ladders import response

SYSTEM = "Label the ticket as billing, bug or other."


def reply(name, text, score, tokens=5, confidence=None):
    cost = response(name, text, tokens)["cost"]
    asked = {"stated_confidence": confidence, "asked_confidence": confidence is not None}
    return Response(
        text, text, score, tokens, 100, cost=cost, seconds=1, candidate=name, style="none", **asked
    )


def rows_of(count, respond, seed=0, ask="Ticket {}".format, **fields):
    chance, rows = random.Random(seed), []
    for index in range(count):
        text = ask(1000 + index)
        messages = ({"role": "system", "content": SYSTEM}, {"role": "user", "content": text})
        question = Question(str(index), text, messages=messages)
        rows.append(Collected("log", question, "open", respond(chance), **fields))
    return rows


def classifier(chance):
    """`small` is right whenever it says that it is sure, which is 85% of the time."""
    is_sure = chance.random() < 0.85
    is_right = is_sure or chance.random() < 0.4
    small = reply(
        "small", "bug" if is_right else "other", float(is_right), confidence=0.98 if is_sure else 0.6
    )
    return {"small+confidence": small, "large": reply("large", "bug", 1)}


def runaway(text):
    def respond(chance):
        is_lost = chance.random() < 0.1
        large = reply("large", text, float(not is_lost), 30_000 if is_lost else chance.randrange(400, 900))
        return {"small": reply("small", text, float(chance.random() < 0.4)), "large": large}

    return respond


def by_luck(**accuracies):
    def respond(chance):
        return {name: reply(name, name, float(chance.random() < each)) for name, each in accuracies.items()}

    return respond
