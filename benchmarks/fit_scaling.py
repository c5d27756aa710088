"""Time `metathinker fit` on 24 arms and 5,000 questions, and a choice by its router.

    python -m benchmarks.fit_scaling

The questions are GSM8K's. The replies are made up, so this measures time and memory, and not accuracy.
"""

import json
import random
import resource
import subprocess
import sys
import time
from itertools import islice, product
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.recorded import RECORDED
from langgraph_metathinker.tuning.collected import read_collected
from langgraph_metathinker.tuning.files import json_lines
from langgraph_metathinker.tuning.policies import PolicySpec
from langgraph_metathinker.tuning.replay import replay

QUESTIONS, PLAYED = 5000, 200
MODELS, STYLES = range(6), {"cod": 30, "sot": 60, "cot": 200, "tot_prompt": 400}


def made_up(row: dict, chance: random.Random) -> dict:
    """Larger models and longer styles are right more often, and a model's confidence tells a little."""
    difficulty, responses = chance.gauss(0, 1), {}
    for model, (rank, style) in product(MODELS, enumerate(STYLES)):
        margin = 0.3 * model + 0.15 * rank - difficulty + chance.gauss(0, 0.7)
        answer = row["answer"] if margin > 0 else chance.randrange(10**6, 10**6 + 4)
        confidence = min(100, max(0, round(75 + 10 * margin + chance.gauss(0, 12))))
        tokens = round(STYLES[style] * chance.lognormvariate(0.3 * difficulty, 0.6)) + 1
        responses[f"model-{model}/{style}"] = {
            "text": f"Answer: {answer}\nConfidence: {confidence}",
            "input_tokens": 150,
            "output_tokens": tokens,
            "cost": 2**model * (150 + 4 * tokens) / 1e7,
        }
    return {**row, "responses": responses}


def main() -> None:
    chance = random.Random(0)
    questions = islice(json_lines(RECORDED.parent / "benchmarks" / "gsm8k-train.jsonl"), QUESTIONS)
    lines = [json.dumps(made_up(row, chance)) + "\n" for _, row in questions]
    with TemporaryDirectory() as folder:
        replies, router = Path(folder) / "replies.jsonl", Path(folder) / "router.json"
        replies.write_text("".join(lines), encoding="utf-8")
        started = time.monotonic()
        command = [sys.executable, "-m", "langgraph_metathinker", "fit", replies, "--out", router]
        subprocess.run(command, check=True)
        used, seconds = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic() - started
        cpu = used.ru_utime + used.ru_stime
        print(f"fit: {seconds:.0f} s, {cpu:.0f} s of CPU, {used.ru_maxrss / 1e3:.0f} MB")

        replies.write_text("".join(lines[:PLAYED]), encoding="utf-8")
        rows = read_collected(replies)
        for name, selector in (("no router", None), ("router", router)):
            replay(rows[:1], PolicySpec(name, selector))  # loads the encoder
            started = time.process_time()
            results = replay(rows, PolicySpec(name, selector, "low"))
            print(f"{name}: {1000 * (time.process_time() - started) / len(results):.1f} ms a question")


if __name__ == "__main__":
    main()
