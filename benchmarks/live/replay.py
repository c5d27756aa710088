"""The figures of the live runs, from the replies kept here. It needs no model and no data set.

    python -m benchmarks.live.replay
    python -m benchmarks.live.replay --keep styles COLLECT_FILE...

`--keep` first replaces a run's replies with those of new collect files, leaving the questions out.
"""

import argparse
import json
import random
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean, quantiles

from benchmarks.recorded import accuracy, gain, print_heading, print_row
from langgraph_metathinker.answers import Answer
from langgraph_metathinker.budget import priced_tokens
from langgraph_metathinker.tuning.collected import read_collected
from langgraph_metathinker.tuning.files import json_lines

HERE = Path(__file__).parent
TOKENS = ("input_tokens", "output_tokens", "reasoning_tokens")
KEPT = ("text", "answer", "finished", "stated_confidence", *TOKENS)


def kept_reply(row, reply):
    """A short answer is graded again by today's reader. Prose keeps the run's verdict."""
    answer = reply.answer and Answer(reply.answer, reply.stated_answer)
    correct = reply.correct if (reply.kind or row.kind) == "open" else row.question.is_right(answer)
    return {"correct": correct, **{name: getattr(reply, name) for name in KEPT}}


def keep(run, files):
    with (HERE / f"{run}.jsonl").open("w", encoding="utf-8") as out:
        for row in (row for file in files for row in read_collected(file)):
            replies = {key: kept_reply(row, reply) for key, reply in row.responses.items()}
            kept = {"dataset": row.dataset, "id": row.question.id, "responses": replies}
            print(json.dumps(kept, ensure_ascii=False), file=out)


def read(run):
    datasets = defaultdict(list)
    for _, row in json_lines(HERE / f"{run}.jsonl"):
        datasets[row["dataset"]].append(row)
    return datasets


def first_reply(row):
    """`collect` asks in the style that `auto` chooses before any other."""
    return next(iter(row["responses"].values()))


def scores(replies):
    return [reply["correct"] for reply in replies]


def styles():
    for dataset, rows in read("styles").items():
        replies = {key: [row["responses"][key] for row in rows] for key in ("cot", "cod", "sot", "meta")}
        replies["auto"] = [first_reply(row) for row in rows]
        columns = "Style", "Accuracy %", "Against cot", "Output tokens", "Priced tokens", "No answer"
        print_heading(f"{dataset}, n = {len(rows)}", *columns)
        for style, each in replies.items():
            read_tokens, written = (
                fmean(one[key] for one in each) for key in ("input_tokens", "output_tokens")
            )
            print_row(
                style,
                accuracy(scores(each)),
                "" if style == "cot" else gain(scores(each), scores(replies["cot"])),
                f"{written:.0f}",
                f"{priced_tokens(read_tokens, written):.0f}",
                sum(one["answer"] is None for one in each),
            )
        print("auto against sot", gain(scores(replies["auto"]), scores(replies["sot"])))
        print("auto chose", dict(Counter(next(iter(row["responses"])) for row in rows)))


def auroc(replies):
    """The chance that a right reply states more confidence than a wrong one. None without both."""
    right, wrong = ([one["stated_confidence"] for one in replies if one["correct"] == ok] for ok in (1, 0))
    return fmean((a > b) + (a == b) / 2 for a in right for b in wrong) if right and wrong else None


def confidence():
    for dataset, rows in read("confidence").items():
        replies = [first_reply(row) for row in rows]
        given = [reply for reply in replies if reply["stated_confidence"] is not None]
        print(
            f"\n{dataset}: right {accuracy(scores(replies))}; confidence given in {len(given)} of {len(rows)}"
        )
        if (score := auroc(given)) is not None:
            chance = random.Random(0)
            resampled = (auroc(chance.choices(given, k=len(given))) for _ in range(2000))
            low, *_, high = quantiles([each for each in resampled if each is not None], n=40)
            print(f"  AUROC {score:.2f} ({low:.2f} to {high:.2f}, bootstrap)")
        for stated in sorted({reply["stated_confidence"] for reply in given}):
            outcomes = scores(reply for reply in given if reply["stated_confidence"] == stated)
            print(f"  stated {stated:.0%}: {sum(outcomes)} of {len(outcomes)} right")


def unsure():
    for dataset, rows in read("unsure").items():
        print(f"\n{dataset}, where auto is unsure:")
        for label in ("needs_prose", "correct"):
            counts = Counter(
                (row[label], row["answer"] is None, row["outcome"]) for row in rows if label in row
            )
            for (value, is_prose, outcome), count in sorted(counts.items()):
                form = "no answer line" if is_prose else "an answer"
                print(f"  {label} {value}: {count} got {form}, {outcome}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--keep", choices=("styles", "confidence"))
    parser.add_argument("files", nargs="*", type=Path)
    arguments = parser.parse_args()
    if bool(arguments.keep) != bool(arguments.files):
        parser.error("--keep and collect files go together")
    if arguments.keep:
        keep(arguments.keep, arguments.files)
    styles()
    confidence()
    unsure()
