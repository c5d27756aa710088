"""How often the 90% bound on a loss covers the truth, on simulated rows.

python -m benchmarks.bounds
"""

import random
from statistics import fmean

from langgraph_metathinker.tuning.loss import Loss
from tests.tuning.simulated import BIG, KINDS_OF_ROWS, always, assessed, many_alike, no_gold, rows_of

RUNS, PICKS, SEED = 1000, 200, 7


def rare_misses(rng, n, count, loss):
    scores = [[rng.random() >= loss for _ in range(n)] for _ in range(count)]
    return rows_of(
        n, {f"m{i}": (scores[i].__getitem__, 1 + i / 5) for i in range(count)} | {BIG: (always, 10)}
    )


def deployed(found):
    return sum(each.verdict == "deploy" for each in found)


def main():
    rng = random.Random(SEED)
    print("| Rows | Runs | True loss | Mean estimate | The bound covers it |\n|---|---|---|---|---|")
    for name, (sample, truth) in KINDS_OF_ROWS.items():
        losses = [Loss(sample(rng)) for _ in range(RUNS)]
        estimate, covered = (
            fmean(each.value for each in losses),
            [each.at_most(0.9) >= truth for each in losses],
        )
        print(f"| {name} | {RUNS:,} | {100 * truth:g} | {100 * estimate:.1f} | {fmean(covered):.1%} |")

    found = [assessed(many_alike(rng, 200, 20, loss=0.04), max_loss=3) for _ in range(PICKS)]
    picked = [each for each in found if not each.is_unchanged]
    plain = [each.arms[each.fit.fixed].loss for each in picked]
    for name, figures in {
        "200 rows, the pick of 20 equal models": [(each.loss, each.loss_bound) for each in picked],
        "The same, with no allowance for the pick": [
            (100 * each.value, 100 * each.at_most(0.9)) for each in plain
        ],
    }.items():
        estimate, covered = fmean(loss for loss, _ in figures), [bound >= 4 for _, bound in figures]
        print(f"| {name} | {len(figures)} | 4 | {estimate:.1f} | {fmean(covered):.1%} |")
    print(f"\nWith a target of 3, {deployed(found)} of those {PICKS} runs said deploy.")
    found = [assessed(rare_misses(rng, 300, 20, loss=0.011)) for _ in range(PICKS)]
    print(
        f"With a target of 1, and 20 models that lose 1.1 to a perfect baseline, {deployed(found)} did."
    )

    equal = [Loss(no_gold(rng, 200)) for _ in range(RUNS)]
    differ = fmean(not each.at_least(0.975) <= 0 <= each.at_most(0.975) for each in equal)
    print(f"With no gold, a 95% interval called two equal models different in {differ:.1%} of runs.")


if __name__ == "__main__":
    main()
