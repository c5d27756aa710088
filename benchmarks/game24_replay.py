"""Drive the real search engine with GPT-4's recorded Game of 24 proposals and values.

python benchmarks/game24_replay.py [--json] [--log FILE]
"""

import argparse
import json
import math
import re
from collections import defaultdict
from fractions import Fraction
from pathlib import Path
from statistics import mean
from typing import Any

from langchain_core.language_models import SimpleChatModel
from langchain_core.messages import BaseMessage
from pydantic import Field

from langgraph_metathinker import Game24, create_metathinker

LOG = Path(__file__).parents[2] / "shared/data/recorded/game24-gpt4-tot-steps.jsonl"
HIGHEST_VALUE = 60  # three samples of "sure", at 20 each

Hand = tuple[float, ...]


class RecordedGpt4(SimpleChatModel):
    """Answers from one puzzle's log. A state that the log lacks gets no proposals and no score."""

    proposals: dict[Hand, list[str]]
    values: dict[Hand, float]
    counts: Any = Field(default_factory=lambda: {"propose_calls": 0, "scored_states": 0})

    @property
    def _llm_type(self) -> str:
        return "recorded"

    def _call(self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **_: Any) -> str:
        hands = [hand_of(numbers) for numbers in re.findall(r"Numbers: (.*)\. Target", messages[-1].text)]
        if run_manager.metadata["metathinker_step"] == "propose":
            self.counts["propose_calls"] += 1
            return "\n".join(self.proposals.get(hands[0], ()))
        self.counts["scored_states"] += len(hands)
        known = ((number, self.values[hand]) for number, hand in enumerate(hands, 1) if hand in self.values)
        return "\n".join(f"{number}: {score_of(value):.4f}" for number, value in known)


def score_of(value: float) -> float:
    """The log's values, 0.003 to 60, on our scale of 0 to 10 and in the same order."""
    return 10 * math.log1p(value) / math.log1p(HIGHEST_VALUE)


def hand_of(numbers: str) -> Hand:
    """To one decimal, as the log writes 8/3 in several ways."""
    return tuple(
        sorted(round(float(Fraction(each)), 1) for each in re.findall(r"-?\d+(?:\.\d+|/[1-9]\d*)?", numbers))
    )


def recorded(puzzle: dict[str, Any]) -> RecordedGpt4:
    proposals: dict[Hand, list[str]] = defaultdict(list)
    values: dict[Hand, float] = {}
    for step in puzzle["steps"]:
        for path, value in zip(step["proposals"], step["values"], strict=True):
            lines = path.strip().splitlines()
            left = [re.search(r"left: ([^)]*)", line) for line in lines]
            if not lines or not all(left):
                continue
            hands = [
                hand_of(" ".join(map(str, puzzle["numbers"]))),
                *(hand_of(each[1]) for each in left if each),
            ]
            proposals[hands[-2]].append(lines[-1])
            values.setdefault(hands[-1], value)
    return RecordedGpt4(proposals=proposals, values=values)


def replay(puzzles: list[dict[str, Any]], style: str) -> dict[str, float]:
    solved, counts = 0, []
    for puzzle in puzzles:
        model = recorded(puzzle)
        graph = create_metathinker(model, styles=[style], effort="low", domains=[Game24(finish=False)])
        question = f"Make 24 from {' '.join(map(str, puzzle['numbers']))}"
        solved += graph.invoke({"question": question})["reasoning"]["status"] == "verified"
        counts.append(model.counts)
    return {"solved": solved, **{name: mean(each[name] for each in counts) for name in counts[0]}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--log", type=Path, default=LOG)
    arguments = parser.parse_args()
    if not arguments.log.is_file():
        parser.error(f"{arguments.log} is missing: give the recorded log with --log")
    puzzles = [json.loads(line) for line in arguments.log.read_text(encoding="utf-8").splitlines()]
    results = {style: replay(puzzles, style) for style in ("tot", "aot")}
    if arguments.json:
        print(json.dumps(results))
        return
    for style, result in results.items():
        print(
            f"{style}: solved {result['solved']} of {len(puzzles)}, with {result['propose_calls']:.2f} "
            f"proposal calls and {result['scored_states']:.2f} scored states a puzzle"
        )


if __name__ == "__main__":
    main()
