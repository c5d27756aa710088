"""Fuzz the parsers and check that their time is linear: `python -m benchmarks.fuzz [TARGET...]`.

To cover another parser, add a row to TARGETS. Input number N of a target depends only on the seed and N.
"""

import argparse
import faulthandler
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from random import Random
from typing import NamedTuple

from benchmarks.fuzz.answers import (
    GAME,
    fuzz_answer,
    fuzz_expression,
    fuzz_move,
    fuzz_question,
    read_every_way,
)
from benchmarks.fuzz.noise import NOISE
from benchmarks.fuzz.steering import fuzz_choices, fuzz_scores, fuzz_selection, fuzz_style, scores_in
from langgraph_metathinker.domains.game24 import verify
from langgraph_metathinker.domains.game24.domain import Position
from langgraph_metathinker.problem import split_choices
from langgraph_metathinker.selection.prompted import read_selection, read_style

HANG_SECONDS = 10
USUAL_REPLY = 1000  # characters
MAX_GROWTH = 30  # for ten times the text: linear is 10, quadratic 100


class Target(NamedTuple):
    attempt: Callable[[Random], bool]  # makes one input, asserts what must hold, says whether it was accepted
    read: Callable[[str], object]  # the parser alone, to time on long texts


TARGETS = {
    "expressions": Target(fuzz_expression, lambda text: verify(text, [3, 3, 8, 8])),
    "answers": Target(fuzz_answer, read_every_way),
    "questions": Target(fuzz_question, GAME.recognize),
    "moves": Target(fuzz_move, partial(GAME.play, Position(numbers=[3, 3, 8, 8], target=24))),
    "choices": Target(fuzz_choices, split_choices),
    "selections": Target(fuzz_selection, lambda text: read_selection(text, ["cot"])),
    "styles": Target(fuzz_style, lambda text: read_style(text, (), 10)),
    "scores": Target(fuzz_scores, lambda text: scores_in(text, 5)),
}


def fuzz(name: str, inputs: int, seed: int) -> tuple[int, int, float]:
    """How many inputs were accepted, how many failed, and the slowest one's CPU seconds."""
    accepted, failed, slowest = 0, 0, 0.0
    for number in range(inputs):
        if number % 100 == 0:
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        start = time.process_time()
        try:
            accepted += TARGETS[name].attempt(Random(f"{seed} {number}"))
        except Exception as error:
            failed += 1
            print(f"{name}, input {number}: {error!a}", file=sys.stderr)
        slowest = max(slowest, time.process_time() - start)
    faulthandler.cancel_dump_traceback_later()
    return accepted, failed, slowest


def growth(name: str) -> tuple[float, float, float]:
    """Worst cases over repetitive texts: time at 10 over 1 usual size, at 100 over 10, and seconds at 100."""
    rows = []
    for opening in ("", "Answer: "):
        for piece in (*NOISE, "She has 8 / (3 - 8/3) = 24 pens left.\n"):
            texts = (opening + piece * (size * USUAL_REPLY // len(piece)) for size in (1, 10, 100))
            timers = (
                timeit.Timer(partial(TARGETS[name].read, text), timer=time.process_time) for text in texts
            )
            # The floor keeps the clock's noise out of the ratios.
            usual, ten, hundred = (max(min(timer.repeat(2, 1)), 1e-4) for timer in timers)
            rows.append((ten / usual, hundred / ten, hundred))
            if max(rows[-1][:2]) > MAX_GROWTH:
                print(f"{name} is not linear on {opening + piece!a}: {rows[-1]}", file=sys.stderr)
    at_ten, at_hundred, seconds = map(max, zip(*rows, strict=True))
    return at_ten, at_hundred, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(TARGETS), help=", ".join(TARGETS))
    parser.add_argument("--inputs", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    print("| Target | Inputs | Accepted | Failed | Slowest ms | Growth 1→10 | Growth 10→100 | ms at 100 |")
    print("|---|---|---|---|---|---|---|---|")
    passed = True
    for name in options.targets:
        accepted, failed, slowest = fuzz(name, options.inputs, options.seed)
        at_ten, at_hundred, seconds = growth(name)
        print(
            f"| {name} | {options.inputs} | {accepted} | {failed} | {1000 * slowest:.1f} "
            f"| {at_ten:.1f} | {at_hundred:.1f} | {1000 * seconds:.1f} |",
            flush=True,
        )
        passed = passed and not failed and max(at_ten, at_hundred) <= MAX_GROWTH
    sys.exit(not passed)


if __name__ == "__main__":
    main()
