"""Put the questions that `auto` is unsure of to a served model, with thinking off, and keep its replies.

    OPENAI_BASE_URL=http://127.0.0.1:8901/v1 python -m benchmarks.live.unsure logiqa-test.jsonl --limit 10

Each reply is appended as it comes, so a stopped run can be resumed. The questions themselves are not kept.
"""

import argparse
import asyncio
import json
import random
from pathlib import Path

from langgraph_metathinker import Budget, create_metathinker
from langgraph_metathinker.problem import Problem
from langgraph_metathinker.selection.selectors import resolve_styles
from langgraph_metathinker.selection.view import TurnView, without_model
from langgraph_metathinker.tuning.files import json_lines

REPLIES = Path(__file__).with_name("unsure.jsonl")


def unsure_rows(file):
    """The rows that get `adaptive`, shuffled. A row is a question with its answer, or an everyday request."""
    rows = [{"id": str(line), "question": row.get("request"), **row} for line, row in json_lines(file)]
    random.Random(1).shuffle(rows)
    for row in rows:
        view = TurnView(Problem(row["question"], tuple(row.get("choices", ()))), resolve_styles(None))
        if without_model(view).style.name == "adaptive":
            yield row


async def record(args):
    graph = create_metathinker(f"openai:{args.model}@none", effort="low", budget=Budget(max_seconds=7200))
    done = {(row["dataset"], row["id"]) for _, row in json_lines(args.out)} if args.out.exists() else ()

    async def ask(row):
        options = {"choices": row.get("choices", []), "max_output_tokens": args.max_output_tokens}
        reasoning = (await graph.ainvoke({"question": row["question"], "options": options}))["reasoning"]
        (attempt,) = reasoning["attempts"]
        answer = None if reasoning["kind"] == "open" else reasoning["answer"]
        label = (
            {"correct": answer == row["answer"]} if "answer" in row else {"needs_prose": row["needs_prose"]}
        )
        kept = {"dataset": args.file.stem, "id": row["id"], **label, "answer": answer}
        kept |= {key: attempt[key] for key in ("outcome", "text")}
        with args.out.open("a", encoding="utf-8") as replies:
            print(json.dumps(kept, ensure_ascii=False), file=replies)

    rows = list(unsure_rows(args.file))
    print(f"auto is unsure of {len(rows)} rows", flush=True)
    await asyncio.gather(*(ask(row) for row in rows[: args.limit] if (args.file.stem, row["id"]) not in done))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="SmolLM3-3B")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--max-output-tokens", type=int, default=512)
    parser.add_argument("--out", type=Path, default=REPLIES)
    asyncio.run(record(parser.parse_args()))
