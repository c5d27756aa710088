"""The usual names of fields, and what the user says about a file's own."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Any

from langgraph_metathinker.tuning.files import Row, literal
from langgraph_metathinker.tuning.reading.gold import AnswerAs, DecimalMark
from langgraph_metathinker.vocabulary import unknown

_USUAL_NAMES = {
    "id": "id",
    "feature": "feature",
    "messages": "messages conversation conversations chat contents history chat_history",
    "system": "system system_prompt system_message instructions",
    "question": "question problem stem question_stem question_text prompt query input inputs user_input "
    "user_message user_prompt user_query request message questions q text instruction",
    "context": "instruction context contexts passage paragraph article story body",
    "choices": "choices options answer_choices answer_options possible_answers candidate_answers "
    "endings multiple_choice_targets",
    "answer": "answer answer_key answerkey correct_answer final_answer gold gold_answer ground_truth "
    "expected expected_answer expected_output ideal target targets reference_answer correct correct_option "
    "correct_choice answer_index answer_idx correct_index answers reference gold_label label output",
}
NAMES = {role: tuple(names.split()) for role, names in _USUAL_NAMES.items()}
"""For each role, the usual names of its field. Where a row has several, the first counts."""

# LangSmith, OpenAI's batches and CommonsenseQA put the fields one level down.
_WRAPPER = re.compile(r"(?:(?:inputs?|body|request|question|item|vars|data)\.|inputs?_)*")
_READ_WHOLE = {*NAMES["choices"], "answer", "answers", "target_scores", "metadata", "responses", "settings"}
_DEEPEST = 4


@dataclass(frozen=True)
class Layout:
    """What the user says about a file, where the usual names and the data do not settle it.

    Args:
        fields: For a role in `NAMES`, or for "ignore", the fields that have it.
        answer_as: What a whole number means as the answer to a question with choices.
        decimal: The decimal mark in the answers.
        encoding: The encoding of a text file.
        is_plain: The rows are wanted as they are, so a table needs no question and keeps its columns' names.
    """

    fields: Mapping[str, Sequence[str]] = field(default_factory=dict)
    answer_as: AnswerAs | None = None
    decimal: DecimalMark | None = None
    encoding: str | None = None
    is_plain: bool = False

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"Unknown --encoding {self.encoding!r:.40}. Give one such as cp1251.") from None

    @cached_property
    def mapped(self) -> list[str]:
        """The fields that were given a role."""
        return [name for role, names in self.fields.items() if role != "ignore" for name in names]


def read_field_flags(flags: Iterable[str]) -> dict[str, list[str]]:
    """`Layout.fields` from texts such as "question=Body" or "ignore=notes,tmp*"."""
    fields: dict[str, list[str]] = {}
    for flag in flags:
        role, _, names = flag.partition("=")
        if not names.strip():
            raise ValueError(f"Write --field as ROLE=NAME, such as question=Body, and not {flag!r:.80}.")
        if (role := role.strip().lower()) not in (*NAMES, "ignore"):
            raise unknown("--field role", role, [*NAMES, "ignore"])
        fields.setdefault(role, []).extend(map(plain_name, names.split(",")))
    return fields


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """A field's name without its case and spelling: "Correct Answer" and "correctAnswer" are one name."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return re.sub(r"[^\w.*]+", "_", words).strip("_.")


@lru_cache(maxsize=4096)
def short_name(name: str) -> str:
    """The name without a wrapper such as "inputs."."""
    return _WRAPPER.sub("", name, count=1)


@lru_cache(maxsize=4096)
def has_role(name: str, *roles: str) -> bool:
    """Whether this is a usual name for one of the roles."""
    return any(short_name(name) in NAMES[role] for role in roles)


class Fields:
    """A row's fields by dotted name. `all` has every one, and `left` the filled ones with no role yet."""

    def __init__(self, row: Row, layout: Layout) -> None:
        self._layout = layout
        ignored = layout.fields.get("ignore", ())
        self.all = dict(self._flat(row))
        filled = {name: value for name, value in self.all.items() if not is_empty(value)}
        self._mapped = {name: filled.pop(name) for name in layout.mapped if name in filled}
        self.left = {
            name: value
            for name, value in filled.items()
            if not any(name == each or name.startswith(f"{each}.") for each in ignored)
        }

    def _flat(self, row: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
        mapped = self._layout.mapped
        for key, value in row.items():
            name = prefix + plain_name(str(key))
            is_opened = name in ("inputs", "outputs") or any(each.startswith(f"{name}.") for each in mapped)
            is_whole = name in mapped or (short_name(name) in _READ_WHOLE and not is_opened)
            value = literal(value) if is_opened else value
            if isinstance(value, dict) and not is_whole and name.count(".") < _DEEPEST:
                yield from self._flat(value, f"{name}.")
            else:
                yield name, value

    def is_mapped(self, role: str) -> bool:
        return role in self._layout.fields

    def take(self, role: str, but: Sequence[str] = ()) -> Row:
        """The fields that the user gave this role, or else the one with the most usual name."""
        if self.is_mapped(role):
            return {name: self._mapped[name] for name in self._layout.fields[role] if name in self._mapped}
        names = [name for name in self.left if has_role(name, role) and name not in but]
        if role != "context":
            names = sorted(names, key=lambda name: NAMES[role].index(short_name(name)))[:1]
        return {name: self.left.pop(name) for name in names}


def is_ignored(name: str, layout: Layout) -> bool:
    """Whether a pattern covers an unused field. Patterns touch no other, so ignore=* means all the rest."""
    return any(fnmatchcase(name, pattern) for pattern in layout.fields.get("ignore", ()))


def is_empty(value: Any) -> bool:
    """Whether a field has nothing in it. Zero and false are something."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or value in ([], {}) or value != value  # pandas writes NaN for an empty cell
