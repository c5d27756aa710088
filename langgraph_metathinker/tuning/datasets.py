"""Load data sets from files, or by name. A named one is downloaded once, or made in code."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from langgraph_metathinker.domains.game24 import Game24
from langgraph_metathinker.features import Signature, conversation_key, group_requests
from langgraph_metathinker.tuning.formats import read_file
from langgraph_metathinker.tuning.questions import Question
from langgraph_metathinker.tuning.reading.layout import Layout

_GITHUB = "https://raw.githubusercontent.com"
_GSM8K = "openai/grade-school-math/3101c7d50724/grade_school_math/data"
_COMMONSENSEQA = "kojima-takeshi188/zero_shot_cot/5ef330fcdeec/dataset/CommonsenseQA"
_LOGIQA = "lgw863/LogiQA-dataset/ff6c4cbca476"

# Each is pinned to a commit, so a name always means the same questions.
HOMES = {
    "gsm8k": f"{_GSM8K}/test.jsonl",
    "gsm8k-train": f"{_GSM8K}/train.jsonl",
    "commonsenseqa": f"{_COMMONSENSEQA}/dev_rand_split.jsonl",
    "commonsenseqa-train": f"{_COMMONSENSEQA}/train_rand_split.jsonl",
    "logiqa": f"{_LOGIQA}/Test.txt",
    "logiqa-dev": f"{_LOGIQA}/Eval.txt",
    "aime": "QwenLM/Qwen2.5-Math/a45202bd16f1/evaluation/data/aime24/test.jsonl",
    "game24-five": "JamesJunyuGuo/meta_thinker_LLM/8bf125d795c3/datasets/game24/24game_900.csv",
}
GENERATED = "game24"


def load_datasets(
    sources: Sequence[str], layout: Layout | None = None, tell: Callable[[str], object] = lambda note: None
) -> dict[str, list[Question]]:
    """The questions of each data set, by its name.

    Args:
        sources: Files, each named by its stem, or names in `HOMES`.
        layout: What the user said about the files' fields.
        tell: Is called with each note on how a file was read.
    """
    datasets: dict[str, list[Question]] = {}
    for source in sources:
        name = Path(source).stem if Path(source).is_file() else source.lower()
        if name in datasets:
            raise ValueError(f"Two data sets are named {name!r}. Rename a file, or give it once.")
        datasets[name] = read_file(Path(source), layout, tell) if Path(source).is_file() else _named(source)
    return datasets


@dataclass(frozen=True)
class FeatureSample:
    """The rows of one feature that are worth running.

    Args:
        signature: How a request with no name is recognised as this feature.
        count: How many requests of this feature the sources have in all.
        questions: Whole conversations, in a seeded order, each with its `feature` and `conversation`.
    """

    signature: Signature | None
    count: int
    questions: list[Question]


def load_features(
    sources: Sequence[str],
    layout: Layout | None = None,
    tell: Callable[[str], object] = lambda note: None,
    *,
    limit: int | None = None,
    seed: int = 0,
) -> dict[str, FeatureSample]:
    """A sample of about `limit` rows of each feature in the sources, the busiest feature first."""
    datasets = load_datasets(sources, layout, tell)
    rows = [replace(row, dataset=name) for name, questions in datasets.items() for row in questions]
    names, signatures = group_requests([row.request for row in rows])
    found: dict[str, list[Question]] = {}
    for row, name in zip(rows, names, strict=True):
        key = conversation_key(row.request, signatures[name])
        found.setdefault(name, []).append(replace(row, feature=name, conversation=key))
    return {name: FeatureSample(signatures[name], len(each), each[:limit]) for name, each in found.items()}


def _named(source: str) -> list[Question]:
    if source.lower() == GENERATED:
        return _solvable_hands()
    if source.lower() in HOMES:
        return read_file(_cached(HOMES[source.lower()]))
    raise ValueError(f"{source!r} is neither a file nor a data set: {', '.join([*HOMES, GENERATED])}.")


def _solvable_hands() -> list[Question]:
    """The 1,362 hands of four cards from 1 to 13 that make 24."""
    game = Game24()
    return [
        Question("-".join(map(str, hand)), f"Make 24 from {' '.join(map(str, hand))}.", "24")
        for hand in combinations_with_replacement(range(1, 14), 4)
        if game.solve({"numbers": list(hand), "target": 24}, seconds=60)
    ]


def _cached(home: str) -> Path:
    folder = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "metathinker" / "datasets"
    path = folder / home
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as scratch:
            download = Path(scratch) / path.name
            download.write_bytes(_download(home))
            read_file(download)  # a proxy's error page must not be cached
            download.replace(path)
    return path


def _download(home: str) -> bytes:
    base = os.getenv("METATHINKER_DATA_URL") or _GITHUB
    try:
        response = httpx.get(f"{base.rstrip('/')}/{home}", follow_redirects=True, timeout=30)
        if response.is_success:
            return response.content
        cause = f"status {response.status_code}"
    except httpx.HTTPError as error:
        cause = str(error) or type(error).__name__
    raise ValueError(f"Cannot download {home} ({cause}). Get it from {_GITHUB}/{home}, and pass the file.")
