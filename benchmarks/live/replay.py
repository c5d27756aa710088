"""The figures of the live run, from the replies kept here. It needs no model and no data set.

python -m benchmarks.live.replay
"""

import json
import random
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean, quantiles

from langgraph_metathinker.evaluation.statistics import paired_difference, proportion

HERE = Path(__file__).parent


def read_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def percent(estimate, sign=""):
    return "{0:{3}.0f} ({1:{3}.0f} to {2:{3}.0f})".format(*(100 * each for each in estimate), sign)


def accuracy_line(replies, baseline):
    """Accuracy and cost, with the paired difference from `baseline` on the questions that both have."""
    rows = list(replies.values())
    read, written = (fmean(row[key] for row in rows) for key in ("input_tokens", "output_tokens"))
    line = (
        f"n {len(rows)}, right {percent(proportion([row['correct'] for row in rows]))}, "
        f"input {read:.0f}, output {written:.0f}, priced {read + 4 * written:.0f}, "
        f"no answer {sum(row['answer'] is None for row in rows)}"
    )
    if replies is not baseline and (shared := [key for key in replies if key in baseline]):
        ours, theirs = ([each[key]["correct"] for key in shared] for each in (replies, baseline))
        line += f", against cot {percent(paired_difference(ours, theirs), '+')} on {len(shared)}"
    return line


def auroc(rows):
    """The chance that a right reply states more confidence than a wrong one. None if either kind is absent."""
    right, wrong = ([row["stated_confidence"] for row in rows if row["correct"] == each] for each in (1, 0))
    return fmean((a > b) + (a == b) / 2 for a in right for b in wrong) if right and wrong else None


def confidence_line(rows):
    given = [row for row in rows if row["stated_confidence"] is not None]
    line = f"given in {len(given)} of {len(rows)}"
    if (score := auroc(given)) is not None:
        chance = random.Random(0)
        resampled = (auroc(chance.choices(given, k=len(given))) for _ in range(2000))
        low, *_, high = quantiles([each for each in resampled if each is not None], n=40)
        line += f", AUROC {score:.2f} ({low:.2f} to {high:.2f})"
    for stated in sorted({row["stated_confidence"] for row in given}):
        outcomes = [row["correct"] for row in given if row["stated_confidence"] == stated]
        line += f"\n  stated {stated:.0%}: {sum(outcomes)} of {len(outcomes)} right"
    return line


def main():
    runs = defaultdict(dict)
    for row in read_rows(HERE / "replies.jsonl"):
        runs[row["dataset"], row["policy"]][row["id"]] = row
    for (dataset, policy), replies in sorted(runs.items()):
        rows = list(replies.values())
        if "needs_prose" in rows[0]:
            counts = Counter((row["needs_prose"], row["style"], row["kind"] == "open") for row in rows)
            for (needs_prose, style, is_open), count in sorted(counts.items()):
                form = "prose" if is_open else "an answer"
                print(f"{dataset}, needs prose {needs_prose}: {count} got {form} from {style}")
            continue
        print(f"{dataset} {policy}: {accuracy_line(replies, runs.get((dataset, 'cot'), {}))}")
        if policy.startswith("auto"):
            print(f"  styles: {dict(Counter(row['style'] for row in rows))}")
        if policy.endswith("+confidence"):
            print(f"  confidence {confidence_line(rows)}")


if __name__ == "__main__":
    main()
