"""What trying candidates in rounds saves, and what it loses, against running everything.

python -m benchmarks.rounds agents      # through `tune --agent`, on recorded SWE-bench runs
python -m benchmarks.rounds logs        # the rounds and the fitter, on recorded replies
"""

import argparse
import json
import random
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path
from statistics import fmean, stdev
from unittest.mock import patch

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from scipy.stats import t
from typer.testing import CliRunner

from benchmarks.recorded import RECORDED, print_heading, print_row
from langgraph_metathinker.cli import app
from langgraph_metathinker.tuning.collected import read_collected
from langgraph_metathinker.tuning.fitting.cases import make_cases
from langgraph_metathinker.tuning.fitting.fitter import Target, fit
from langgraph_metathinker.tuning.fitting.validation import play, play_alone
from langgraph_metathinker.tuning.rounds import Rounds
from langgraph_metathinker.tuning.statistics import proportion
from tests.tuning.simulated import bought

BASELINES = ("GPT-5.5", "claude-opus-4-5", "claude-opus-4-8")
AGENT_LOSS = 3
LOGS = (
    ("models-mmlupro.jsonl", "gpt-4.1"),
    ("models-simpleqa.jsonl", "gemini-3.1-pro-preview"),
    ("models-simpleqa.jsonl", "gpt-5.2-high"),
)
LOG_LOSS, TUNED_ROWS, NEW_ROWS = 1, 500, 1500
BILL = Counter()
"""What each recorded model has charged. It is kept apart from the command's own count."""


@cache
def recorded_runs():
    """For each model and task, whether it passed and its dollars. A missing cost is the model's mean."""
    rows = list(
        map(json.loads, (RECORDED / "agents-swebench.jsonl").read_text(encoding="utf-8").splitlines())
    )
    runs = {}
    for model in rows[0]["runs"]:
        own = {row["id"]: row["runs"][model] for row in rows}
        mean = fmean(run["cost"] for run in own.values() if run["cost"])
        runs[model] = {task: (run["correct"], run["cost"] or mean) for task, run in own.items()}
    return runs


class RecordedAgent(BaseChatModel):
    """Plays back a whole run as one call, at a millionth of a dollar for each output token."""

    model: str

    @property
    def _llm_type(self):
        return "recorded"

    def _generate(self, messages, *args, **kwargs):
        passed, cost = recorded_runs()[self.model][messages[-1].text]
        BILL[self.model] += cost
        tokens = round(1e6 * cost)
        usage = {"input_tokens": 1, "output_tokens": tokens, "total_tokens": tokens + 1}
        message = AIMessage("passed" if passed else "failed", usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(self, messages, *args, **kwargs):
        return self._generate(messages)


async def solve(model, row):
    return (await model.ainvoke(row["id"])).text == "passed"


def tune_agent(baseline, seed, folder):
    """The feature that the command prints."""
    runs, tasks = recorded_runs(), folder / "tasks.jsonl"
    tasks.write_text("".join(f"{json.dumps({'id': task})}\n" for task in runs[baseline]))
    arguments = [tasks, "--agent", f"{__name__}:solve", "--baseline", f"recorded:{baseline}"]
    arguments += ["--max-loss", AGENT_LOSS, "--seed", seed, "--out", folder, "--yes", "--json"]
    for model in runs:
        arguments += ["--model", f"recorded:{model}", "--price", f"recorded:{model}=0,1"]
    with patch("langchain.chat_models.init_chat_model", lambda name, **_: RecordedAgent(model=name)):
        result = CliRunner().invoke(app, ["tune", *map(str, arguments)], catch_exceptions=False)
    if result.exit_code:
        raise SystemExit(result.output)
    return json.loads(result.stdout)["features"][0]


def agents(orders):
    runs = recorded_runs()
    accuracy, cost = (
        {model: fmean(run[i] for run in runs[model].values()) for model in runs} for i in (0, 1)
    )
    everything = sum(dollars for own in runs.values() for _, dollars in own.values())
    columns = (
        "Running everything picks",
        "The rounds pick it",
        "Spending: mean (most)",
        "At most 0.15",
        "Verdicts",
    )
    print_heading(f"{len(runs)} models. Running everything costs ${everything:,.0f}.", "Baseline", *columns)
    for baseline in BASELINES:
        floor = accuracy[baseline] - AGENT_LOSS / 100 - 1e-9
        best = min((model for model in runs if accuracy[model] >= floor), key=cost.get)
        same, spent, verdicts = [], [], Counter()
        for seed in range(orders):
            BILL.clear()
            with tempfile.TemporaryDirectory() as folder:
                feature = tune_agent(baseline, seed, Path(folder))
            same.append(feature["candidates"] == [f"recorded:{best}"])
            spent.append(BILL.total() / everything)
            verdicts[feature["verdict"]] += 1
        print_row(
            baseline,
            best,
            "{} of {} ({:.0%} to {:.0%})".format(sum(same), orders, *proportion(same)[1:]),
            f"{fmean(spent):.3f} ({max(spent):.3f})",
            f"{sum(each <= 0.15 for each in spent)} of {orders}",
            ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()),
        )


def logs(orders):
    sys.modules["onnxruntime"] = None  # as without the `router` extra, since embedding would take hours
    columns = "Spending", "Cost: rounds", "Cost: everything", "Loss: rounds", "Loss: everything", "Extra loss"
    print_heading(f"Means of {orders} orders, with 95% intervals.", "File", "Baseline", *columns)
    reach = t.ppf(0.975, orders - 1) / orders**0.5
    for file, baseline in LOGS:
        cases = make_cases(read_collected(RECORDED / file))
        columns = zip(*(tune_log(cases, baseline, seed) for seed in range(orders)), strict=True)
        print_row(file, baseline, *(f"{fmean(each):.2f} ± {reach * stdev(each):.2f}" for each in columns))


def tune_log(cases, baseline, seed):
    """The rounds' share of the spending, and how the policy does on new rows, with rounds and without."""
    cases = random.Random(seed).sample(cases, TUNED_ROWS + NEW_ROWS)
    rows, new = [case.row for case in cases[:TUNED_ROWS]], cases[TUNED_ROWS:]
    some = bought(
        rows, Rounds(list(rows[0].responses), baseline, len(rows), max_loss=LOG_LOSS, cascades=True)
    )
    before, spent, costs, losses = play_alone(baseline, new), [], [], []
    for seen in (some, rows):
        fitted = fit(seen, Target(max_loss=LOG_LOSS), baseline=baseline)
        after = play_alone(fitted.fixed, new) if fitted.fixed else play(fitted.router, new, "high", {})
        spent.append(sum(reply.cost for row in seen for reply in row.responses.values()))
        costs.append(fmean(each.cost for each in after) / fmean(each.cost for each in before))
        losses.append(100 * (fmean(each.score for each in before) - fmean(each.score for each in after)))
    return spent[0] / spent[1], *costs, *losses, losses[0] - losses[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["agents", "logs"])
    parser.add_argument("--orders", type=int, default=20, help="How many orders of the rows to try.")
    arguments = parser.parse_args()
    if not RECORDED.is_dir():
        raise SystemExit(f"Missing: {RECORDED}")
    {"agents": agents, "logs": logs}[arguments.part](arguments.orders)


if __name__ == "__main__":
    main()
