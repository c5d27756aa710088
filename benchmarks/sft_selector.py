"""Fine-tune the selector, and replay it on held-out questions: `python -m benchmarks.sft_selector FOLDER`.

Models and results are kept in FOLDER, and a run that was stopped goes on from them.
Use a new folder after changing the selection prompt or the settings.
"""

import argparse
import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path
from statistics import mode

from benchmarks.recorded import RECORDED, accuracy, gain, print_heading, print_row
from langgraph_metathinker import Prompted
from langgraph_metathinker.tuning.collected import Collected, read_collected
from langgraph_metathinker.tuning.files import json_lines
from langgraph_metathinker.tuning.policies import Conditions, PolicySpec
from langgraph_metathinker.tuning.replay import Baseline, Player, replay
from langgraph_metathinker.tuning.runs import Result
from langgraph_metathinker.tuning.sft.examples import label_of, recorded_offer
from langgraph_metathinker.tuning.summary import summarize

HELD_OUT_PER_FILE = 100
# Sized for one CPU core. So few steps need a far higher learning rate than the paper's.
SETTINGS = ["--limit=128", "--epochs=1", "--batch-size=4", "--learning-rate=5e-4", "--bf16"]
VARIANTS = {"tuned": [], "tuned-balanced": ["--balanced"]}


def split(files: list[Path], folder: Path) -> tuple[list[Path], list[Collected]]:
    """Files to train on, and the rows that are kept out of them."""
    training, held_out = [], []
    for file in files:
        rows = random.Random(0).sample(read_collected(file), HELD_OUT_PER_FILE)
        ids = {row.question.id for row in rows}
        rest = [json.dumps(row) + "\n" for _, row in json_lines(file) if row["id"] not in ids]
        training.append(folder / f"training-{file.name}")
        training[-1].write_text("".join(rest))
        held_out += rows
    return training, held_out


def train_and_replay(name: str, training: list[Path], rows: list[Collected], folder: Path) -> list[Result]:
    model, kept = folder / name, folder / f"{name}.jsonl"
    if not (model / "summary.txt").exists():
        command = ["sft", *map(str, training), f"--out={model}", *SETTINGS, *VARIANTS[name]]
        subprocess.run([sys.executable, "-m", "langgraph_metathinker", *command], check=True)
    kept.touch()
    results = [json.loads(line) for line in kept.read_text().splitlines()]
    if to_do := rows[len(results) :]:
        selector = Prompted(model=f"local:{model}", synthesize=False)
        player = Player(PolicySpec(name, selector, "low"), rows, Conditions())
        with kept.open("a") as file:
            for row in to_do:
                results.append(player.play(row))
                print(json.dumps(results[-1]), file=file, flush=True)
    return results


def report_labels(training: list[Collected], rows: list[Collected], runs: dict[str, list[Result]]) -> None:
    styles = recorded_offer(rows)
    seen = [label for row in training if (label := label_of(row, styles))]
    labels = {index: label for index, row in enumerate(rows) if (label := label_of(row, styles))}
    choices = {
        "labels": list(labels.values()),
        "majority label": [mode(seen)] * len(labels),
        **{name: [chosen(results[index]) for index in labels] for name, results in runs.items()},
    }
    print_heading(
        f"The {len(labels)} held-out questions that have a label", "Choice", "Label accuracy %", *styles
    )
    for name, picks in choices.items():
        hits = [pick == label for pick, label in zip(picks, labels.values(), strict=True)]
        print_row(name, accuracy(hits), *(picks.count(style) for style in styles))


def report_replay(rows: list[Collected], runs: dict[str, list[Result]]) -> None:
    cod, sot = (replay(rows, PolicySpec(name, style=name)) for name in ("cod", "sot"))
    auto = replay(rows, PolicySpec("auto", effort="low"))
    columns = ("Accuracy %", "Against sot", "Input", "Output", "Priced tokens", "Calls")
    print_heading(f"All {len(rows)} held-out questions", "Policy", *columns)
    for results in [list(map(Baseline().play, rows)), cod, sot, auto, *runs.values()]:
        [summary] = summarize(results, pooled=True)
        right = [result["correct"] for result in results]
        print_row(
            summary["policy"],
            accuracy(right),
            gain(right, [result["correct"] for result in sot]),
            *(f"{summary[cost]:.0f}" for cost in ("input_tokens", "output_tokens", "priced_tokens")),
            f"{summary['calls']:.2f}",
        )


def report_by_dataset(runs: dict[str, list[Result]]) -> None:
    print()
    for name, results in runs.items():
        for dataset in dict.fromkeys(result["dataset"] for result in results):
            picks = Counter(chosen(result) for result in results if result["dataset"] == dataset)
            print(f"{name} on {dataset}: {dict(picks.most_common())}")
        unusable = sum("fallback" in result["reasoning"]["rationale"] for result in results)
        print(f"{name} fell back on {unusable} of {len(results)} questions")


def chosen(result: Result) -> str:
    return result["reasoning"]["attempts"][0]["style"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--recorded", type=Path, default=RECORDED, help="The folder of styles-*.jsonl.")
    parser.add_argument("--balanced", action="store_true", help="Also train on balanced labels.")
    arguments = parser.parse_args()
    if not (files := sorted(arguments.recorded.glob("styles-*.jsonl"))):
        parser.error(f"{arguments.recorded} has no styles-*.jsonl files.")
    arguments.folder.mkdir(parents=True, exist_ok=True)

    training, held_out = split(files, arguments.folder)
    names = VARIANTS if arguments.balanced else ["tuned"]
    runs = {name: train_and_replay(name, training, held_out, arguments.folder) for name in names}
    report_labels([row for file in training for row in read_collected(file)], held_out, runs)
    report_replay(held_out, runs)
    report_by_dataset(runs)


if __name__ == "__main__":
    main()
