"""The sentences that code writes into a reply, in the question's language. Other languages get English."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Wording:
    clues: str
    """A pattern for words or letters that give the language away."""
    answer: str
    solved: str
    verified: str
    unsolvable: str
    refuted: str
    refused: str
    limit: str
    cut_off: str
    no_answer: str


_TABLES = tomllib.loads(Path(__file__).with_name("wording.toml").read_text(encoding="utf-8"))
_WORDINGS = [Wording(**table) for table in _TABLES.values()]


def wording_for(question: str) -> Wording:
    """The language with the most clues in the question. English is first, and so wins a tie."""
    return max(_WORDINGS, key=lambda wording: len(re.findall(wording.clues, question[:1000].casefold())))
