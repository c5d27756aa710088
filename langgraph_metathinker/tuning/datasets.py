"""Load data sets from files, from a request log or by name, and sample each feature of them."""

import os
import pickle
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from hashlib import sha256
from itertools import combinations_with_replacement
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import httpx
from langchain_core.messages import BaseMessage

from langgraph_metathinker.chat_format import message_from_json
from langgraph_metathinker.domains.game24 import Game24
from langgraph_metathinker.features import Grouper, Signature
from langgraph_metathinker.request import Request
from langgraph_metathinker.tuning.files import Row
from langgraph_metathinker.tuning.formats import Tell, read_file, stream_file
from langgraph_metathinker.tuning.questions import Question, read_question
from langgraph_metathinker.tuning.reading.calls import read_usage
from langgraph_metathinker.tuning.reading.chats import read_turns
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
_SQLITE = b"SQLite format 3\0"


def load_datasets(
    sources: Sequence[str], layout: Layout | None = None, tell: Tell = lambda note: None
) -> dict[str, list[Question]]:
    """The questions of each data set, by its name.

    Args:
        sources: Files, each named by its stem; request logs; or names in `HOMES`.
        layout: What the user said about the files' fields.
        tell: Is called with each note on how a file was read.
    """
    return {name: list(_stream(source, layout, tell)) for name, source in _by_name(sources).items()}


@dataclass(frozen=True)
class FeatureSample:
    """The rows of one feature that are worth running.

    Args:
        signature: How a request with no name is recognised as this feature, if it can be.
        count: How many requests of this feature the sources have in all.
        questions: Whole conversations, in a seeded order, each with its `feature` and `conversation`.
    """

    signature: Signature | None
    count: int
    questions: list[Question]


def load_features(
    sources: Sequence[str],
    layout: Layout | None = None,
    tell: Tell = lambda note: None,
    *,
    limit: int | None = None,
    seed: int = 0,
) -> dict[str, FeatureSample]:
    """A sample of at most `limit` rows of each feature in the sources, the busiest feature first.

    Rows wait in a temporary file while the features are learnt, so that a log of any size fits in memory.
    Conversations are ranked by a hash, so one leaves the sample only when a new one takes its place.
    """
    grouper, total = Grouper(), 0
    counts: Counter[str] = Counter()
    kept: dict[str, list[tuple[str, int, Question]]] = defaultdict(list)
    with TemporaryFile() as waiting:
        for dataset, source in _by_name(sources).items():
            for row in _stream(source, layout, tell):
                pickle.dump((dataset, row), waiting)
                grouper.add(_skimmed(row), is_question=not (row.messages or row.logged or row.feature))
                total += 1
        grouper.learn()
        waiting.seek(0)
        for dataset, row in (pickle.load(waiting) for _ in range(total)):
            name, key = grouper.place(_skimmed(row), is_question=not (row.messages or row.logged))
            counts[name] += 1
            ranked = sha256(f"{seed} {key}".encode(errors="replace")).hexdigest(), counts[name]
            insort(kept[name], (*ranked, replace(row, dataset=dataset, feature=name, conversation=key)))
            if limit is not None:
                del kept[name][limit + 1 :]  # one more shows whether the last conversation is whole
    return {
        name: FeatureSample(
            grouper.signatures.get(name), count, _whole([row for *_, row in kept[name]], limit)
        )
        for name, count in counts.most_common()
    }


class _Messages(Sequence[BaseMessage]):
    """Makes each message only when it is read. Grouping looks at few, and making all doubles its time."""

    def __init__(self, stored: Sequence[Row]) -> None:
        self._stored = stored

    def __len__(self) -> int:
        return len(self._stored)

    def __getitem__(self, at: Any) -> Any:
        return _Messages(self._stored[at]) if isinstance(at, slice) else message_from_json(self._stored[at])


def _skimmed(row: Question) -> Request:
    if row.choices or not row.messages:
        return row.request
    return Request(_Messages(row.messages), row.tools, row.settings, {}, row.feature, row.conversation)


def _whole(rows: list[Question], limit: int | None) -> list[Question]:
    """Leave out a conversation that the limit cuts, unless it is most of the sample."""
    if limit is None or len(rows) <= limit:
        return rows
    whole = [row for row in rows if row.conversation != rows[limit].conversation]
    return whole if 2 * len(whole) >= limit else rows[:limit]


def _by_name(sources: Sequence[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for source in sources:
        # A database's address may hold its password.
        name = (
            "requests" if "://" in source else Path(source).stem if Path(source).is_file() else source.lower()
        )
        if name in named:
            raise ValueError(f"Two data sets are named {name!r}. Rename a file, or give it once.")
        named[name] = source
    return named


def _stream(source: str, layout: Layout | None, tell: Tell) -> Iterable[Question]:
    if "://" in source:
        return _request_log(source, tell)
    if not Path(source).is_file():
        return _named(source)
    with Path(source).open("rb") as file:
        is_database = file.read(len(_SQLITE)) == _SQLITE
    return _request_log(source, tell) if is_database else stream_file(Path(source), layout or Layout(), tell)


def _request_log(location: str, tell: Tell) -> Iterator[Question]:
    from langgraph_metathinker.monitoring.request_log import RequestLog

    skipped = 0
    for row in RequestLog(location).rows_with_text():
        settings = dict(row["request"])
        try:  # the log has each message as its provider wrote it, and any provider must take it
            messages = read_turns(settings.pop("messages"))
            reply = row["reply"] and read_turns([row["reply"]])[0]
        except ValueError:
            skipped += 1
            continue
        asked = {"messages": messages, "tools": settings.pop("tools", None), "request_settings": settings}
        logged = row | {"reply": reply, "usage": read_usage(row["usage"])}
        yield read_question(row | asked | {"logged": logged}, row["id"])
    if skipped:
        tell(f"{skipped:,} logged requests were skipped, as they hold parts that only one provider takes.")


def _named(source: str) -> list[Question]:
    if source.lower() == GENERATED:
        return _solvable_hands()
    if source.lower() in HOMES:
        return read_file(_cached(HOMES[source.lower()]))
    raise ValueError(f"{source!r} is neither a file nor a data set: {', '.join([*HOMES, GENERATED])}.")


@cache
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
