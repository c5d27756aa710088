"""Measure the answer reader on recorded replies: `python -m benchmarks.answers_agreement [odd|even|all]`.

Tune on odd rows, where `--show` prints the replies to read. Report even rows.
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langgraph_metathinker.answers import Answer, is_right, read_answer

DATA = Path(__file__).parents[2] / "shared" / "data"
ROWS = {"odd": slice(0, None, 2), "even": slice(1, None, 2), "all": slice(None)}
KINDS = {"gsm8k": "arithmetic", "commonsenseqa": "commonsense", "logiqa": "logic", "math": "math"}


@dataclass(frozen=True)
class Reading:
    row: str
    style: str
    reply: str
    gold: str
    answer: Answer | None
    right: bool
    source_says_right: bool | None

    @property
    def disputed(self) -> bool:
        return self.source_says_right not in (None, self.right)


def readings(path: Path, kind: str, rows: slice) -> Iterator[Reading]:
    with path.open(encoding="utf-8") as lines:
        questions = [json.loads(line) for line in lines][rows]
    for row in questions:
        for style, response in row["responses"].items():
            replies = response["samples"] if "samples" in response else [response["text"]]
            for reply, label in zip(replies, source_labels(response, row["answer"]), strict=False):
                answer = read_answer(
                    reply, kind=kind, choices=row.get("choices", ()), question=row["question"]
                )
                right = answer is not None and is_right(answer, row["answer"], row["question"])
                yield Reading(row["id"], style, reply, row["answer"], answer, right, label)


def source_labels(response: dict[str, Any], gold: str) -> list[bool | None]:
    """The source's verdict on each reply. `upstream_correct` is left out: it rejects "3 bolts" for 3."""
    if "samples_correct" in response:
        return list(response["samples_correct"])
    if "samples" not in response:
        return [response.get("correct")]
    votes = response["upstream_votes"]
    if len(votes) != len(response["samples"]):
        return [None] * len(response["samples"])
    return [vote == (float(gold) if isinstance(vote, float) else gold) for vote in votes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", choices=ROWS, nargs="?", default="even")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--show", action="store_true", help="print disputed and unread replies")
    options = parser.parse_args()

    print("| File | Style | Replies | Right % | No answer | Right here only | Right at source only |")
    print("|---|---|---|---|---|---|---|")
    for path in sorted((options.data / "recorded").glob("*.jsonl")):
        kind = next((kind for name, kind in KINDS.items() if name in path.stem), None)
        if kind is None:
            continue
        tallies: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for each in readings(path, kind, ROWS[options.rows]):
            tallies[each.style].update(
                replies=1,
                right=each.right,
                unread=each.answer is None,
                labelled=each.source_says_right is not None,
                ours=each.disputed and each.right,
                theirs=each.disputed and not each.right,
            )
            if options.show and (each.disputed or each.answer is None):
                print(f"{each.row} {each.style}: {each.answer!r}, gold {each.gold!r}: {each.reply[-200:]!r}")
        for style, n in tallies.items():
            disputes = f"{n['ours']:d} | {n['theirs']:d}" if n["labelled"] else "- | -"
            accuracy = 100 * n["right"] / n["replies"]
            print(
                f"| {path.stem} | {style} | {n['replies']} | {accuracy:.1f} | {n['unread']:d} | {disputes} |"
            )


if __name__ == "__main__":
    main()
