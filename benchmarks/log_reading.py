"""How long a large log takes to read, group and sample, and how long a request takes to recognise.

    python -m benchmarks.log_reading [REQUESTS]

It writes an invented log to a temporary folder, which takes 700 MB at the default size.
"""

import json
import random
import resource
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from langgraph_metathinker.chat_format import request_from_json
from langgraph_metathinker.features import Recogniser
from langgraph_metathinker.tuning.datasets import load_features
from tests.features.apps import PREAMBLE, TASKS, moment, name, passage, sentence, tool

CHARACTERS = 32_000  # about 8,000 tokens
SAMPLE = 400
SHARES = {"retrieval": 30, "labels": 20, "summaries": 20, "extraction": 15, "agent": 14.8, "rare": 0.2}
TOOLS = [tool(f"tool_{number}", "id", "note") for number in range(30)]


def requests(count: int, seed: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with its true feature. Three features share a long handbook, and no two requests are the same."""
    rng = random.Random(0)
    paragraphs = [passage(rng, 8) for _ in range(5_000)]

    def text(characters: int) -> str:
        return "\n\n".join(rng.sample(paragraphs, characters // 490))

    handbook = text(CHARACTERS - 1_000)
    rng.seed(seed)
    for feature in rng.choices(list(SHARES), list(SHARES.values()), k=count):
        opening = f"{PREAMBLE}\nToday is {moment(rng):%Y-%m-%d}. The customer is {name(rng)}."
        asked = {"role": "user", "content": sentence(rng)}
        if feature == "extraction":
            yield (
                feature,
                {"messages": [{"role": "user", "content": f"List the dates in:\n{text(CHARACTERS)}"}]},
            )
        elif feature == "agent":
            messages: list[Any] = [{"role": "system", "content": opening}, asked]
            for step in range(10):
                call = {
                    "id": f"c{step}",
                    "type": "function",
                    "function": {"name": "tool_1", "arguments": "{}"},
                }
                messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
                messages.append({"role": "tool", "tool_call_id": f"c{step}", "content": text(3_000)})
            yield feature, {"messages": messages, "tools": TOOLS}
        else:
            task = TASKS[list(SHARES).index(feature)]
            middle = f"Context:\n{text(CHARACTERS)}" if feature == "retrieval" else handbook
            yield (
                feature,
                {"messages": [{"role": "system", "content": f"{opening}\n{middle}\n\n{task}"}, asked]},
            )


def main(count: int = 20_000) -> None:
    reply = {"choices": [{"message": {"role": "assistant", "content": "Done."}}]}
    truth = []
    with TemporaryDirectory() as folder:
        log = Path(folder) / "log.jsonl"
        with log.open("w") as file:
            for feature, body in requests(count, seed=1):
                truth.append(feature)
                print(json.dumps({"request": {"model": "gpt-4.1", **body}, "response": reply}), file=file)
        started, used = time.perf_counter(), time.process_time()
        found = load_features([str(log)], limit=SAMPLE)
        seconds, processor = time.perf_counter() - started, time.process_time() - used
        size = log.stat().st_size
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{count:,} requests, {size / 1e6:.0f} MB: {seconds:.0f} s ({processor:.0f} s of CPU), {peak:.0f} MB"
    )
    names = {truth[int(each.questions[0].id) - 1]: name for name, each in found.items()}
    print("True counts: ", dict(Counter(truth).most_common()))
    print("Found counts:", {name: each.count for name, each in found.items()})

    recogniser = Recogniser({name: each.signature for name, each in found.items()})
    times, right = [], 0
    for feature, body in requests(2_000, seed=2):
        request, started = request_from_json(body), time.perf_counter()
        recognised = recogniser.recognise(request)
        times.append(1000 * (time.perf_counter() - started))
        right += recognised == names.get(feature, "")
    median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
    print(
        f"{right:,} of 2,000 new requests recognised: median {median:.3f} ms, 95th percentile {slow:.3f} ms"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
