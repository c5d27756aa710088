"""The classifier's training examples: public sets, model-labelled examples, and variants of both.

Each public set has one kind and one look. The variants swap the looks around, so that choices, LaTeX and
length say little by themselves.
"""

import json
import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from langgraph_metathinker.selection.kinds import SENTENCE_BREAK

HERE = Path(__file__).parent
DATA = HERE.parents[2] / "shared" / "data"
MODEL_LABELLED = "model-labelled"

# Replay benchmarks use the first rows of the GSM8K and CommonsenseQA train sets.
RESERVED_ROWS = 1000

WRAPPED_PER_SOURCE = 250
FOLLOW_UPS = 300
RETOPICKED_COPIES = 4
COMMON_WORDS = 150
WORD = re.compile(r"\b[a-z]{3,}\b")
NUMBER = re.compile(r"(?<![$\d.,])\d+(?![\d.,])")


@dataclass(frozen=True)
class Example:
    label: str
    source: str
    question: str
    choices: tuple[str, ...] = ()


def training_examples(data: Path) -> list[Example]:
    sets = data / "benchmarks"
    return [
        *read_public(sets / "gsm8k-train.jsonl", "arithmetic")[RESERVED_ROWS:],
        *read_public(sets / "commonsenseqa-train.jsonl", "commonsense")[RESERVED_ROWS:],
        *read_public(sets / "aime-1983-2023.jsonl", "math"),
        *read_public(sets / "logiqa-dev.jsonl", "logic"),
        # Numbers all read alike, so a few hands teach as much as all of them.
        *read_public(sets / "game24.jsonl", "puzzle")[:20],
        *read_public(sets / "game24-five.jsonl", "puzzle")[:20],
        *read_model_labelled(HERE / "examples.txt"),
        *read_model_labelled(HERE / "everyday.txt"),
    ]


def read_public(path: Path, label: str) -> list[Example]:
    with path.open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    return [Example(label, path.stem, row["question"], tuple(row.get("choices", ()))) for row in rows]


def read_model_labelled(path: Path) -> list[Example]:
    """Read `[label]` headings, then `question || choice || choice` lines, with ⏎ for a newline."""
    examples, label = [], ""
    for line in path.read_text(encoding="utf-8").splitlines():
        if heading := re.fullmatch(r"\[([a-z]+)\]", line):
            label = heading[1]
        elif line and not line.startswith("#"):
            question, *choices = line.replace("⏎", "\n").split(" || ")
            examples.append(Example(label, MODEL_LABELLED, question, tuple(choices)))
    return examples


def read_wrappers() -> list[Example]:
    return read_model_labelled(HERE / "wrappers.txt")


def with_variants(examples: Sequence[Example]) -> list[Example]:
    rng = random.Random(0)
    restyled = [_restyled(example, rng) for example in examples]
    return [*restyled, *_wrapped(examples, rng), *_follow_ups(examples), *_retopicked(examples, rng)]


def _retopicked(examples: Sequence[Example], rng: random.Random) -> Iterator[Example]:
    """Swap in words from CommonsenseQA, or else every everyday word would count as a sign of commonsense."""
    words = [word for row in examples if row.label == "commonsense" for word in WORD.findall(row.question)]
    common = {word for word, _ in Counter(words).most_common(COMMON_WORDS)}
    topical = [word for word in words if word not in common]

    def swap(word: re.Match[str]) -> str:
        return rng.choice(topical) if word[0] not in common and rng.random() < 0.3 else word[0]

    for example in examples:
        if example.source == MODEL_LABELLED:
            for _ in range(RETOPICKED_COPIES):
                question = WORD.sub(swap, example.question)
                yield _restyled(replace(example, source="retopicked", question=question), rng)


def _follow_ups(examples: Sequence[Example]) -> list[Example]:
    """Without its story, a word problem's last sentence is a follow-up: "How much does he have left?"."""
    stories = [SENTENCE_BREAK.split(row.question.strip()) for row in examples if row.source == "gsm8k-train"]
    endings = [sentences[-1] for sentences in stories if len(sentences) > 2 and len(sentences[-1]) < 60]
    return [Example("unclear", "follow-up", ending) for ending in endings[:FOLLOW_UPS]]


def _restyled(example: Example, rng: random.Random) -> Example:
    """Now and then change what says nothing about the kind."""
    question, choices = example.question, example.choices
    if example.label == "math" and rng.random() < 0.5:
        question = re.sub(r"[\\{}$]", " ", question)
    if example.label in ("arithmetic", "logic") and rng.random() < 0.05:
        question = NUMBER.sub(rng.choice([r"\\(\g<0>\\)", r"$\\text{\g<0>}$"]), question)
    if rng.random() < 0.2:
        question = question.rstrip("?.!")
    if example.label in ("arithmetic", "math") and rng.random() < 0.2:
        choices = ("1", "2", "3", "4")
    if example.label == "logic" and rng.random() < 0.5:
        choices = ()
    return replace(example, question=question, choices=choices)


def _wrapped(examples: Sequence[Example], rng: random.Random) -> Iterator[Example]:
    """Wrap questions: "Translate this: <a sum>" is open, "Quick one: <a sum>" is still a sum."""
    wrappers = read_wrappers()
    for source in sorted({example.source for example in examples}):
        pool = [example for example in examples if example.source == source]
        for example in rng.sample(pool, min(WRAPPED_PER_SOURCE, len(pool) // 3)):
            for label in ("open", "same"):
                wrapper = rng.choice([wrapper for wrapper in wrappers if wrapper.label == label])
                question = wrapper.question.replace("{}", example.question)
                yield Example(example.label if label == "same" else label, "wrapped", question)
