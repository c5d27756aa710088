"""Time a replay, and its report, at one size and at ten times that size.

python benchmarks/replay_scaling.py COLLECT_FILE... [--rows 140] [--policy auto]

Times are CPU seconds in this process, after the imports. The larger size repeats the rows of the smaller.
"""

import argparse
import gc
import json
import random
import time
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from langgraph_metathinker.tuning.collected import load_recordings, recorded_styles
from langgraph_metathinker.tuning.experiment import ReplayExperiment
from langgraph_metathinker.tuning.files import Row, json_lines
from langgraph_metathinker.tuning.policies import Conditions, read_policy
from langgraph_metathinker.tuning.report.comparison import compare, read_runs
from langgraph_metathinker.tuning.report.page import write_page
from langgraph_metathinker.tuning.workers import RunLimits


def measure(rows: list[Row], size: int, policy: str, folder: Path) -> dict[str, float]:
    data, run = folder / "data.jsonl", folder / f"run-{size}.jsonl"
    lines = (
        json.dumps({**row, "id": number, "dataset": "data"})
        for number, row in enumerate(islice(cycle(rows), size))
    )
    data.write_text("\n".join(lines), encoding="utf-8")
    seconds: dict[str, float] = {}
    start = time.process_time()

    def lap(name: str) -> None:
        seconds[name] = time.process_time() - start - sum(seconds.values())

    recordings = load_recordings([str(data)])
    lap("read")
    policies = [read_policy(policy, recorded_styles(recordings["data"]))]
    experiment = ReplayExperiment(recordings, policies, Conditions())
    experiment.run(run, RunLimits())
    lap(f"{policy}, baseline and oracle")
    experiment.run(run, RunLimits())
    lap("resume")
    write_page(compare(read_runs([run])), folder / "report.html")
    lap("report")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--rows", type=int, default=140)
    parser.add_argument("--policy", default="auto")
    arguments = parser.parse_args()
    rows = [row for file in arguments.files for _, row in json_lines(file)]
    rows = random.Random(0).sample(rows, min(arguments.rows, len(rows)))
    gc.freeze()  # or one sweep of the imported modules would outweigh a small step
    with TemporaryDirectory() as folder:
        sizes = 10, arguments.rows, 10 * arguments.rows  # the first only warms caches
        _, small, large = (measure(rows, size, arguments.policy, Path(folder)) for size in sizes)
    print(f"{'rows':<32}{sizes[1]:>8}{sizes[2]:>8}   ratio")
    for name in small:
        print(f"{name:<32}{small[name]:8.2f}{large[name]:8.2f}{large[name] / small[name]:8.1f}")


if __name__ == "__main__":
    main()
