"""How often the 90% bound on a loss covers the truth, on simulated rows: `python -m benchmarks.bounds`."""

import random
from statistics import fmean

from benchmarks.recorded import print_heading, print_row
from langgraph_metathinker.tuning.loss import Loss
from tests.tuning.simulated import BIG, KINDS_OF_ROWS, always, assessed, many_alike, no_gold, rows_of

RUNS, PICKS, SEED = 1000, 150, 7


def rare_misses(rng, n, count, loss):
    scores = [[rng.random() >= loss for _ in range(n)] for _ in range(count)]
    arms = {f"m{i}": (scores[i].__getitem__, 1 + i / 5) for i in range(count)}
    return rows_of(n, arms | {BIG: (always, 10)})


# A way to draw rows for 20 equal models, their true loss in points, and a target that they all just miss.
PICKED = {
    "Prices differ": (lambda rng: many_alike(rng, 200, 20, 0.04), 4, 3),
    "One price": (lambda rng: many_alike(rng, 200, 20, 0.04, price_step=0), 4, 3),
    "A baseline that is always right": (lambda rng: rare_misses(rng, 300, 20, 0.011), 1.1, 1),
}


def main():
    rng = random.Random(SEED)
    print_heading(f"One model, {RUNS:,} runs each", "Rows", "True loss", "Mean estimate", "The bound holds")
    for name, (sample, truth) in KINDS_OF_ROWS.items():
        losses = [Loss(sample(rng)) for _ in range(RUNS)]
        covered = fmean(each.at_most(0.9) >= truth for each in losses)
        print_row(
            name, f"{100 * truth:g}", f"{100 * fmean(each.value for each in losses):.1f}", f"{covered:.1%}"
        )
    equal = [Loss(no_gold(rng, 200)) for _ in range(RUNS)]
    differ = fmean(not each.at_least(0.975) <= 0 <= each.at_most(0.975) for each in equal)
    print(f"\nWith no gold, a 95% interval called two equal models different in {differ:.1%} of runs.")

    columns = (
        "True loss",
        "One is picked",
        "Its mean estimate",
        "Its bound fails",
        "With no allowance",
        "`deploy`",
    )
    print_heading(f"The pick of 20 equal models, {PICKS} runs each", "Models", *columns)
    for name, (sample, truth, target) in PICKED.items():
        found = (assessed(sample(rng), max_loss=target) for _ in range(PICKS))
        picked = [
            (
                each.loss,
                each.loss_bound < truth,
                100 * each.policy.loss.at_most(0.9) < truth,
                each.verdict == "deploy",
            )
            for each in found
            if not each.is_unchanged
        ]
        estimates, *events = zip(*picked, strict=True)
        print_row(name, truth, len(picked), f"{fmean(estimates):.1f}", *map(sum, events))


if __name__ == "__main__":
    main()
