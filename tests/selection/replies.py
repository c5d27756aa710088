"""Made-up collect files, in which it is known what a router should learn."""

import json
import random

from langgraph_metathinker.tuning.collected import read_collected

MONEY = "Tom has ${} and earns ${} more. How many dollars does he have now?"
DISTANCE = "A train travels {} miles and then {} more miles. How many miles does it travel in total?"
APPLES = MONEY.format(12, 5)
FRIDGE = "Where would you keep milk cold?\nA) oven\nB) fridge\nC) garden\nD) shelf\nE) car"
PADDING = "We go through the problem with care and explain each of its steps in full. " * 8


def reply(style, a, b, answer):
    """A wrong `sot` reply shows its slip. The others show nothing."""
    working = {"cod": "", "sot": f"total = {a} + {b} = {answer}\n"}.get(style, f"{PADDING}\n")
    return f"{working}Answer: {answer}"


def sums(count, accuracy, template=MONEY, seed=0):
    """Rows on which each style is right as often as `accuracy` says. No two wrong answers agree."""
    chance = random.Random(seed)
    rows = []
    for index in range(count):
        a, b = 10 + index, chance.randrange(2, 90)
        responses = {}
        for offset, (style, share) in enumerate(accuracy.items(), 1):
            answer = a + b + (0 if chance.random() < share else offset)
            responses[style] = {"text": reply(style, a, b, answer)}
        rows.append({"question": template.format(a, b), "answer": str(a + b), "responses": responses})
    return rows


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def collected(folder, rows):
    return read_collected(write(folder / "collected.jsonl", rows))
