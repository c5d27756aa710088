"""Put a seeded sample of questions to a served model, with thinking off, and keep its replies.

    OPENAI_BASE_URL=http://127.0.0.1:8080/v1 python -m benchmarks.live.record gsm8k-test.jsonl cot sot auto

A policy is a style or `auto`, with `+confidence` after it to ask for the Confidence line. Each reply is
appended as it comes, so a stopped run can be resumed. The questions themselves are not kept.
"""

import argparse
import asyncio
import json
import random
from pathlib import Path

from langchain_openai import ChatOpenAI

from langgraph_metathinker import Budget, create_metathinker
from langgraph_metathinker.evaluation.datasets import load_datasets
from langgraph_metathinker.evaluation.questions import Question

REPLIES = Path(__file__).with_name("replies.jsonl")


def read_rows(path):
    return (
        [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()] if path.exists() else []
    )


def labelled_questions(file):
    """Each question with its label. A file of everyday requests says which of them need prose."""
    if "request" in (rows := read_rows(file))[0]:
        return [
            (Question(str(line), row["request"], None), {"needs_prose": row["needs_prose"]})
            for line, row in enumerate(rows, 1)
        ]
    return [(question, {}) for question in load_datasets([str(file)])[file.stem]]


async def record(args):
    model = ChatOpenAI(
        model=args.model,
        api_key="unused",
        temperature=0,
        max_tokens=args.max_output_tokens,
        extra_body={"chat_template_kwargs": {"enable_thinking": False}},
    )
    graph = create_metathinker(model, effort="low", budget=Budget(max_seconds=7200))
    questions = labelled_questions(args.file)
    random.Random(1).shuffle(questions)
    done = {(row["dataset"], row["id"], row["policy"]) for row in read_rows(args.out)}
    slots = asyncio.Semaphore(args.concurrency)

    async def ask(question, label, policy):
        style = policy.removesuffix("+confidence")
        options = {"choices": list(question.choices), "confidence": style != policy}
        options |= {} if style == "auto" else {"style": style}
        async with slots:
            result = await graph.ainvoke({"question": question.text, "options": options})
        reasoning = result["reasoning"]
        attempt = reasoning["attempts"][-1]
        row = {
            "dataset": args.file.stem,
            "id": question.id,
            "policy": policy,
            **(label or {"correct": question.is_right(reasoning["answer"])}),
            "kind": reasoning["kind"],
            **{key: attempt.get(key) for key in ("style", "outcome", "stated_confidence", "text")},
            "answer": None if reasoning["kind"] == "open" else reasoning["answer"],
            **{key: reasoning["usage"][key] for key in ("calls", "input_tokens", "output_tokens")},
        }
        with args.out.open("a", encoding="utf-8") as replies:
            print(json.dumps(row, ensure_ascii=False), file=replies)

    await asyncio.gather(
        *(
            ask(question, label, policy)
            for question, label in questions[: args.limit]
            for policy in args.policies
            if (args.file.stem, question.id, policy) not in done
        )
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("policies", nargs="+")
    parser.add_argument("--model", default="SmolLM3-3B")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--max-output-tokens", type=int, default=512)
    parser.add_argument("--concurrency", type=int, default=16)
    parser.add_argument("--out", type=Path, default=REPLIES)
    asyncio.run(record(parser.parse_args()))
