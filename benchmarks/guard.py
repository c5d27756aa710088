"""Simulate the guard on recorded replies: how often is a healthy feature reverted, and how soon a bad one?

    python -m benchmarks.guard [--runs 200] [--data FOLDER]

Audits are drawn from the recordings with replacement, scored by the audit's rule, and given to the guard's
own `Watch`. The target is a loss of 1 point.
"""

import argparse
import json
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

import numpy as np

from langgraph_metathinker.config import Feature
from langgraph_metathinker.monitoring import DEFAULT_AUDIT
from langgraph_metathinker.monitoring.guard import Feedback, Terms, Watch
from langgraph_metathinker.monitoring.monitor import allowance

RECORDED = Path(__file__).parents[2] / "shared" / "data" / "recorded"
REQUESTS = 100_000
AUDITS = round(REQUESTS * DEFAULT_AUDIT)
LONGEST = 20_000
TUNED_ROWS = 150
WRONG = -1

random = np.random.default_rng(0)


def read(path: Path) -> list[dict]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def codes(answers: list[list]) -> np.ndarray:
    """A number for each of a question's answers, the same where they are."""
    return np.array([[row.index(each) for each in row] for row in answers])


def audit_losses(tuned: np.ndarray, first: np.ndarray, second: np.ndarray) -> list[int]:
    return ((tuned != first) * ((first == second).astype(int) - (tuned == second))).tolist()


class Baseline:
    """A model with several recorded answers to each question. The policy is that model, plus faults."""

    def __init__(self, answers: list[list]) -> None:
        self.answers = codes(answers)
        same = self.answers[:, :, None] == self.answers[:, None, :]
        samples = self.answers.shape[1]
        self.is_steady = samples == 1
        self.self_agreement = (
            1 if self.is_steady else (same.sum((1, 2)) - samples).mean() / samples / (samples - 1)
        )

    def losses(self, count: int, points: float) -> list[int]:
        rows = self.answers[random.integers(len(self.answers), size=count)]
        tuned, first, second = (rows.repeat(3, 1) if self.is_steady else random.permuted(rows, axis=1)).T[:3]
        is_broken = random.random(count) < points / 100 / self.self_agreement
        return audit_losses(np.where(is_broken, WRONG, tuned), first, second)


def new_watch(allowed: float = 0) -> Watch:
    return Watch(Terms(is_kept=False, max_loss=1, allowance=allowed, tuned_rows=0))


def play(watch: Watch, losses: list[int], costs: np.ndarray | None = None) -> float:
    """The audit at which the guard acts, or infinity."""
    pairs = [(None, None)] * len(losses) if costs is None else costs.tolist()
    for number, (loss, pair) in enumerate(zip(losses, pairs, strict=True), 1):
        watch.add_audit(loss, *pair)
        if watch.cause:
            return number
    return np.inf


def alarms(name: str, run: Callable[[], float], runs: int) -> None:
    count = sum(run() < np.inf for _ in range(runs))
    # Wilson's interval, at 95%.
    high = (count + 1.92 + 1.96 * np.sqrt(count * (1 - count / runs) + 0.96)) / (runs + 3.84)
    print(f"| {name} | {count} of {runs} | {high:.1%} |", flush=True)


def delays(baseline: Baseline, points: float, healthy: int, runs: int) -> str:
    starts = [new_watch() for _ in range(20)]
    starts = [watch for watch in starts if play(watch, baseline.losses(healthy, 0)) == np.inf]
    found = []
    for number in range(runs):
        watch, played, delay = deepcopy(starts[number % len(starts)]), 0, np.inf
        while delay == np.inf and played < LONGEST:
            delay, played = played + play(watch, baseline.losses(200, points)), played + 200
        found.append(delay)
    median, slow = np.percentile(found, [50, 90], method="higher")
    shown = [f"{each:,.0f}" if each < np.inf else f"over {LONGEST:,}" for each in (median, slow)]
    return f"{shown[0]} ({shown[1]})" + (f", {np.mean(np.array(found) <= 30):.0%} within 30" * (points == 40))


def equal_but_different(rows: list[dict]) -> Callable[[], float]:
    """Two models of the same accuracy. Each run takes its allowance from a fresh sample of rows."""
    names = "gemini-2.0-flash", "gpt-4.1-mini"
    right = np.array([[row["responses"][name]["correct"] for name in names] for row in rows])
    given = codes([[row["responses"][name]["text"].partition("\n")[0] for name in names] for row in rows])
    tuned, first = (0, 1) if right[:, 0].mean() > right[:, 1].mean() else (1, 0)
    differs = given[:, 0] != given[:, 1]
    print(f"{names}: {right.mean(0).round(3)} right, and {differs.mean():.1%} of their answers differ")

    def run() -> float:
        seen = random.integers(len(rows), size=TUNED_ROWS)
        accuracy = right[seen].mean(0)
        measured = {"accuracy": accuracy[tuned], "baseline_accuracy": accuracy[first]}
        feature = Feature(n=TUNED_ROWS, agreement=1 - differs[seen].mean(), **measured)
        return play(new_watch(allowance(feature)), random.choice(differs, AUDITS).astype(int).tolist())

    return run


def capped_costs(rows: list[dict]) -> np.ndarray:
    """gemini-3.1-pro capped at 4,000 tokens, with gemini-3-flash answering the rest, beside no cap."""
    pairs = [
        (row["responses"]["gemini-3.1-pro-preview"], row["responses"]["gemini-3-flash-preview"])
        for row in rows
    ]
    capped = [
        pro["cost"] if pro["output_tokens"] <= 4000 else 4000 * 12e-6 + flash["cost"] for pro, flash in pairs
    ]
    return np.array([capped, [pro["cost"] for pro, _ in pairs]]).T


def by_feedback(outcomes: np.ndarray, points: float, conversations: int) -> float:
    """Half of the conversations get the policy. Returns how many had a score when the guard acted."""
    groups = random.choice(["tuned", "control"], conversations)
    is_broken = (groups == "tuned") & (random.random(conversations) < points / 100 / outcomes.mean())
    feedback, watch, ends = Feedback(), new_watch(), []
    for number, pair in enumerate(
        zip(groups.tolist(), (random.choice(outcomes, conversations) * ~is_broken).tolist(), strict=True), 1
    ):
        feedback.add(*pair)
        ends += [number] * (len(feedback.losses) - len(ends))
    low, high = 0, len(ends) + 1  # the shortest run of comparisons that raises the alarm
    while high - low > 1:
        middle = len(ends) if high > len(ends) else (low + high) // 2
        watch.set_feedback(feedback.losses[:middle])
        low, high = (low, middle) if watch.cause else (middle, high)
    return ends[high - 1] if high <= len(ends) else np.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--data", type=Path, default=RECORDED)
    settings = parser.parse_args()
    runs, data = settings.runs, settings.data

    mmlu = read(data / "models-mmlupro.jsonl")
    gsm8k = [row["responses"]["cot1"]["upstream_votes"] for row in read(data / "gsm8k-gpt4-samples.jsonl")]
    logiqa = [row["responses"]["cot"]["upstream_votes"] for row in read(data / "logiqa-gpt4-samples.jsonl")]
    baselines = {
        "gpt-4.1 on MMLU-Pro, one reply": Baseline([[row["responses"]["gpt-4.1"]["text"]] for row in mmlu]),
        "GPT-4 on GSM8K, 3 samples": Baseline([votes for votes in gsm8k if len(votes) == 3]),
        "GPT-4 on LogiQA, 10 samples": Baseline(logiqa),
    }
    steady, _, noisy = baselines.values()
    costs = capped_costs(read(data / "models-simpleqa.jsonl"))
    agent = np.array(
        [float(row["runs"]["GPT-5.5"]["correct"]) for row in read(data / "agents-swebench.jsonl")]
    )
    different = equal_but_different(mmlu)

    print(f"\nFalse alarms in {AUDITS:,} audits\n")
    print("| Healthy feature | Reverted | At most (95%) |\n|---|---|---|")
    for name, each in baselines.items():
        for points in (0, 1)[each.is_steady :]:
            title = f"{name}, agrees with itself {each.self_agreement:.1%}, loss {points}"
            alarms(
                title, lambda each=each, points=points: play(new_watch(), each.losses(AUDITS, points)), runs
            )
    half = AUDITS // 2
    alarms(
        "Steady, then as noisy as LogiQA",
        lambda: play(new_watch(), steady.losses(half, 0) + noisy.losses(half, 0)),
        runs,
    )
    alarms("An equally accurate model that differs", different, runs)
    alarms(
        "Cost: capped thinking on SimpleQA",
        lambda: play(new_watch(), [0] * AUDITS, random.choice(costs, AUDITS)),
        runs,
    )
    alarms(
        "Cost: the baseline's own",
        lambda: play(new_watch(), [0] * AUDITS, random.choice(costs[:, 1], (AUDITS, 2))),
        runs,
    )
    alarms("Feedback: 10,000 runs of one SWE-bench agent", lambda: by_feedback(agent, 0, 10_000), runs)
    alarms(
        "Every request audited: LogiQA, loss 1",
        lambda: play(new_watch(), noisy.losses(REQUESTS, 1)),
        runs // 5,
    )

    print("\nAudits until the revert: median (90th percentile)\n")
    print("| Baseline | The loss begins | 3 points | 10 points | 40 points |\n|---|---|---|---|---|")
    for name, each in baselines.items():
        for healthy in (0, AUDITS):
            found = [
                delays(each, points, healthy, runs if points > 3 else runs // 2) for points in (3, 10, 40)
            ]
            print(
                f"| {name} | {f'after {healthy:,} audits' if healthy else 'at once'} | {' | '.join(found)} |",
                flush=True,
            )
    for points, most in ((10, 10_000), (40, 1_000)):
        median = np.median([by_feedback(agent, points, most) for _ in range(runs // 4)])
        print(f"Feedback, a loss of {points} points: a median of {median:,.0f} scored conversations")


if __name__ == "__main__":
    main()
