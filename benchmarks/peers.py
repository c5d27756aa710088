"""Our policy beside other libraries' prompt scorers, at equal cost: `python -m benchmarks.peers`.

It needs `litellm` and `cascadeflow`, here or in the Python that `--python` names. The halves are those of
`benchmarks.ladders`. A scorer sends the prompts that it finds hardest to one model of a pair, and the rest
to the other. Its threshold is set on the reported rows, so that it costs no more than our policy did.
"""

import argparse
import json
import random
import subprocess
import sys
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.ladders import BEST, FIVE, PRO, SIX, Outcome, alone, halves, played
from benchmarks.recorded import RECORDED, accuracy, gain, print_heading, print_row
from langgraph_metathinker.tuning.collected import Collected, Response
from langgraph_metathinker.tuning.files import json_lines
from langgraph_metathinker.tuning.fitting.fitter import Target, fit
from langgraph_metathinker.tuning.questions import Question

MIX = "Best fixed mix"
AGENT_BASELINE = "GPT-5.5"
COLUMNS = ("Policy", "Pair", "Accuracy %", "Cost", "Ours against it", "The same, pair picked with hindsight")
Pair = tuple[str, str]


class Half:
    """Each model's grades and costs on some rows, and each scorer's view of their prompts."""

    def __init__(self, rows: Sequence[Collected], scores: dict[str, list[float]]) -> None:
        self.scores = {MIX: np.zeros(len(rows))} | {name: np.array(each) for name, each in scores.items()}
        self.right = {key: np.array([row.responses[key].score for row in rows]) for key in rows[0].responses}
        self.cost = {key: np.array([row.responses[key].cost for row in rows]) for key in rows[0].responses}

    def split(self, scorer: str, pair: Pair, budget: float) -> Outcome:
        """Send as many of the hardest prompts to the pair's second model as the budget allows.

        Prompts with equal scores are split at random, and the result is the expected one.
        """
        (easy, hard), scores = pair, self.scores[scorer]
        _, level = np.unique(-scores, return_inverse=True)
        extra = np.bincount(level, self.cost[hard] - self.cost[easy]) / len(scores)
        room = budget - self.cost[easy].mean() - np.cumsum(extra) + extra
        last = next(iter(np.flatnonzero(extra > room)), len(extra))
        shares = (np.arange(len(extra)) < last).astype(float)
        if last < len(extra) and room[last] > 0:
            shares[last] = room[last] / extra[last]
        mixed = [
            shares[level] * each[hard] + (1 - shares[level]) * each[easy] for each in (self.right, self.cost)
        ]
        return Outcome(mixed[0].tolist(), mixed[1].mean())

    def best_pair(self, scorer: str, budget: float) -> Pair:
        """A pair may be one model twice. If none is within the budget, it is the cheapest."""
        means = {key: each.mean() for key, each in self.cost.items()}
        within = [key for key in means if means[key] <= budget * (1 + 1e-9)] or [min(means, key=means.get)]
        pairs = [(key, key) for key in within]
        pairs += [
            (easy, hard) for easy, hard in permutations(means, 2) if easy in within and hard not in within
        ]
        return max(pairs, key=lambda pair: fmean(self.split(scorer, pair, budget).scores))


def agent_halves(path: Path) -> tuple[list[Collected], list[Collected]]:
    """Whole runs of an agent. One that lacks its cost is given its model's mean."""
    tasks = [row for _, row in json_lines(path)]
    costs = {name: [task["runs"][name]["cost"] for task in tasks] for name in tasks[0]["runs"]}
    means = {name: fmean(filter(None, each)) for name, each in costs.items()}
    rows = [
        Collected(
            path.stem,
            Question(task["id"], task["question"]),
            "open",
            {
                name: Response(
                    "", "", float(run["correct"]), 0, cost=run["cost"] or means[name], candidate=name
                )
                for name, run in task["runs"].items()
            },
        )
        for task in tasks
    ]
    random.Random(0).shuffle(rows)
    return rows[: len(rows) // 2], rows[len(rows) // 2 :]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=RECORDED)
    parser.add_argument("--python", default=sys.executable, help="a Python that has the two libraries")
    arguments = parser.parse_args()
    sets = {
        "MMLU-Pro": (halves(arguments.data / "models-mmlupro.jsonl", SIX), BEST),
        "SimpleQA": (halves(arguments.data / "models-simpleqa.jsonl", FIVE), PRO),
        "SWE-bench": (agent_halves(arguments.data / "agents-swebench.jsonl"), AGENT_BASELINE),
    }
    for name, ((train, test), baseline) in sets.items():
        prompts = json.dumps([row.question.transcript() for row in (*train, *test)])
        command = [arguments.python, Path(__file__).with_name("peer_scores.py")]
        scores = json.loads(subprocess.check_output(command, input=prompts, text=True))
        first = Half(train, {scorer: each[: len(train)] for scorer, each in scores.items()})
        second = Half(test, {scorer: each[len(train) :] for scorer, each in scores.items()})
        price = alone(train, baseline).cost
        targets = {
            "MMLU-Pro": [Target(max_cost=0.3 * price), Target(max_cost=0.6 * price)],
            "SimpleQA": [Target(max_loss=1)],
            "SWE-bench": [Target(max_loss=3), Target(max_cost=0.5 * price)],
        }
        for target in targets[name]:
            # An agent's model is chosen once for all tasks, as `tune --agent` does.
            fitted = fit(train, target, baseline=baseline, routing=baseline != AGENT_BASELINE)
            ours = alone(test, fitted.fixed) if fitted.fixed else played(test, fitted.router)
            print_heading(f"{name}, n = {len(test):,}, {target}. {fitted.words}", *COLUMNS)
            _compare(ours, alone(test, baseline), baseline, first, second)


def _compare(ours: Outcome, reference: Outcome, baseline: str, first: Half, second: Half) -> None:
    def figures(outcome: Outcome) -> tuple[str, str]:
        return accuracy(outcome.scores), f"{outcome.cost / reference.cost:.2f}"

    print_row(baseline, "", *figures(reference), gain(ours.scores, reference.scores), "")
    print_row("Ours", "", *figures(ours), "", "")
    share = ours.cost / reference.cost
    for scorer in second.scores:
        pair = first.best_pair(scorer, share * first.cost[baseline].mean())
        theirs, lucky = (
            second.split(scorer, each, ours.cost) for each in (pair, second.best_pair(scorer, ours.cost))
        )
        gains = (gain(ours.scores, each.scores) for each in (theirs, lucky))
        print_row(scorer, ", ".join(dict.fromkeys(pair)), *figures(theirs), *gains)


if __name__ == "__main__":
    main()
