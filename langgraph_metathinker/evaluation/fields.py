"""Find the question, its choices and its answer among a row's fields, whatever they are called."""

import json
import random
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from langgraph_metathinker.answers import find_marked, same_answer
from langgraph_metathinker.evaluation.chats import read_message, read_turns
from langgraph_metathinker.evaluation.files import Row, as_text
from langgraph_metathinker.evaluation.gold import (
    AnswerAs,
    DecimalMark,
    labelled_choices,
    literal,
    read_choices,
)
from langgraph_metathinker.vocabulary import unknown

_USUAL_NAMES = {
    "id": "id",
    "messages": "messages conversation conversations chat contents history chat_history",
    "system": "system system_prompt system_message instructions",
    "question": "question problem stem question_stem question_text prompt query input inputs user_input "
    "user_message user_prompt user_query request message questions q text instruction",
    "context": "instruction context contexts passage paragraph article story body",
    "choices": "choices options answer_choices answer_options endings multiple_choice_targets",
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
_OUTPUT = re.compile(r"(?:reference_)?outputs?\.|outputs?_(?=answer$|output$)")
_CHOICE_COLUMN = re.compile(r"((?:option|choice|opt|op|answer|ans|ending|sol)_?|)([a-z]|\d\d?)")
_WRONG_ANSWER = re.compile(r"(?:(?:incorrect|wrong)(?:_answers?)?|distractors?)_?\d*")
_CLEARLY_GOLD = re.compile(
    r"ground_truth|ideal|(?:gold|expected|correct|reference)_(?:answer|output)|expected"
)
_GSM8K_ANSWER = re.compile(r"####\s*(-?[\d,.]+)\s*$")


@dataclass(frozen=True)
class Layout:
    """What the user says about a file, where the usual names and the data do not settle it.

    Args:
        fields: For a role in `NAMES`, or for "ignore", the fields that have it.
        answer_as: What a whole number means as the answer to a question with choices.
        decimal: The decimal mark in the answers.
    """

    fields: Mapping[str, Sequence[str]] = field(default_factory=dict)
    answer_as: AnswerAs | None = None
    decimal: DecimalMark | None = None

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
    return any(short_name(name) in NAMES[role] for role in roles)


@dataclass
class Entry:
    """A row, with its fields sorted by role.

    Args:
        stored: The row in the form that `read_questions` takes. Its `answer` is a list, not yet read.
        names: All the row's fields.
        unused: The fields that have no role.
        answer_field: The field that gave the answer.
        first_number: The number of the first column of choices, if they are numbered.
    """

    stored: Row
    names: list[str]
    unused: Row
    answer_field: str = ""
    first_number: int | None = None


def read_entry(row: Row, layout: Layout) -> Entry:
    """Sort one row's fields by role."""
    fields = _Fields(row, layout)
    if hand := _hand(fields):
        return Entry(hand, list(fields.all), {})
    stored: Row = {"id": next(iter(fields.take("id").values()), None), **_request(fields)}
    answer_field, answer = _answer(fields, is_chat="messages" in stored)
    entry = Entry(stored, list(fields.all), fields.left, answer_field)
    _add_choices(entry, fields, answer)
    return entry


class _Fields:
    """A row's fields by dotted name. Each can be taken once."""

    def __init__(self, row: Row, layout: Layout) -> None:
        self._layout = layout
        ignored = layout.fields.get("ignore", ())
        self.all = dict(self._flat(row))
        filled = {name: value for name, value in self.all.items() if not _is_empty(value)}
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


def _is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value in ([], {}) or value != value  # pandas writes NaN for an empty cell


def _hand(fields: _Fields) -> Row | None:
    """A Game of 24 row, as Tree of Thoughts or Meta Thinker published it."""
    row = fields.all
    if "puzzles" in row:
        id, numbers = row.get("rank"), str(row["puzzles"]).split()
    elif "num1" in row and not fields.is_mapped("question") and not any(has_role(n, "question") for n in row):
        id, numbers = (
            row.get("id"),
            [str(row[name]).strip() for name in sorted(row) if name.startswith("num")],
        )
    else:
        return None
    if len(numbers) < 4 or not all(map(str.isdecimal, numbers)):
        raise ValueError(f"a hand is four or more whole numbers, not {numbers!s:.200}.")
    return {"id": id, "question": " ".join(numbers), "answer": ["24"]}


def _request(fields: _Fields) -> Row:
    """The `question`, or the `messages` if the row has a system prompt or a history."""
    history = [turn for value in fields.take("messages").values() for turn in read_turns(literal(value))]
    asked = fields.take("question")
    if not asked and not history and len(inputs := [n for n in fields.left if n.startswith("inputs.")]) == 1:
        asked = {inputs[0]: fields.left.pop(inputs[0])}
    if len(asked) == 1 and _is_chat(chat := literal(*asked.values())):  # OpenAI's evals
        history, asked = history + read_turns(chat), {}
    if not asked and not history:
        if empty := [name for name in fields.all if has_role(name, "question") and name not in fields.left]:
            raise ValueError(f"`{empty[0]}` is empty.")
        raise ValueError(
            f"`question` is missing. The row has: {', '.join(fields.all):.200}. "
            "Name the right field with --field question=NAME."
        )

    turns = []
    for value in fields.take("system").values():
        if not any(turn["content"] == value for turn in history):
            turns.append(read_message({"role": "system", "content": value}))
    if not asked:
        # With no question to put it before, a context stays unused, and is reported.
        given = fields.take("context") if fields.is_mapped("context") else {}
        turns += [{"role": "system", "content": _part(value, name)} for name, value in given.items()]
        return {"messages": turns + history}
    question = "\n\n".join(_part(value, name) for name, value in asked.items())
    context = [_part(value, name) for name, value in fields.take("context").items()]
    text = "\n\n".join([*(part for part in context if part not in question), question])
    last = max((index for index, turn in enumerate(history) if turn["role"] == "user"), default=None)
    if last is not None and _says(history[last], question):  # the row has its question twice
        before = [{"role": "system", "content": part} for part in context]
        return {"question": question, "messages": [*turns, *before, *history]}
    turns += history
    return {"messages": [*turns, {"role": "user", "content": text}]} if turns else {"question": text}


def _says(message: Row, question: str) -> bool:
    content = message["content"]
    text = content if isinstance(content, str) else "".join(block.get("text", "") for block in content)
    return text.strip().startswith(question.partition("\n")[0])


def _is_chat(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(each, dict) and {"role", "from", "type"} & set(each) for each in value)
    )


def _part(value: Any, name: str) -> str:
    """A part of the question as text. A list of passages becomes paragraphs, and other data stays JSON."""
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return "\n\n".join(value)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else as_text(value, name)


def _answer(fields: _Fields, *, is_chat: bool) -> tuple[str, Any]:
    """The answer's field and its value, or ("", None)."""
    left = fields.left
    if fields.is_mapped("answer"):
        found = fields.take("answer")
        return next(iter(found), ""), list(found.values()) if len(found) > 1 else next(
            iter(found.values()), None
        )
    # In a log, `label` is a category and `output` is what the model in use replied.
    logged = [name for name in ("label", "output") if is_chat and isinstance(left.get(name), str)]
    if found := fields.take("answer", but=logged):
        return found.popitem()
    # A LangSmith example's outputs are its reference. A traced run's are only what the model replied.
    if "run_type" not in left and (outputs := [name for name in left if _OUTPUT.match(name)]):
        usual = (*NAMES["answer"], "messages", "content", "text", "response", "result")
        named = [name for last in usual for name in outputs if re.search(rf"[._]{last}$", name)]
        if named or len(outputs) == 1:
            name = (named or outputs)[0]
            value = left.pop(name)
            return name, read_turns(value)[-1]["content"] if _is_chat(value) else value
    if isinstance(solution := left.get("solution"), str) and "\\boxed" in solution:  # MATH
        return "solution", find_marked(left.pop("solution"))
    if len(str(solution).split()) <= 3 and solution is not None:
        return "solution", left.pop("solution")
    return ("a", left.pop("a")) if "a" in left and "b" not in left else ("", None)


def _add_choices(entry: Entry, fields: _Fields, answer: Any) -> None:
    """Put the choices and the list of gold answers into the entry."""
    left, labels, choices = fields.left, [], []
    wrong = [name for name in left if _WRONG_ANSWER.fullmatch(name)]
    if len(given := fields.take("choices")) > 1:
        choices = list(given.values())
    elif given:
        labels, choices = labelled_choices(*given.values())
    elif isinstance(scores := left.get("target_scores"), dict):  # BIG-bench
        if not all(isinstance(score, int | float) for score in scores.values()):
            raise ValueError("`target_scores` must give each choice a number.")
        choices, best = list(left.pop("target_scores")), max(scores.values())
        answer = [
            letter for letter, name in zip(ascii_uppercase, scores, strict=False) if scores[name] == best
        ]
    elif entry.answer_field.startswith("correct") and isinstance(left.get("answers"), list):
        labels, choices = labelled_choices(left.pop("answers"))
    elif wrong and answer is not None:  # GPQA
        values = [literal(left.pop(name)) for name in wrong]
        choices = [answer, *(each for v in values for each in (v if isinstance(v, list) else [v]))]
        # The right answer must not always be A, and a question's order must not change between runs.
        random.Random(json.dumps(choices)).shuffle(choices)
        answer = ascii_uppercase[read_choices(choices).index(as_text(answer, "the answer"))]
    else:
        entry.first_number, choices = _choice_columns(left, has_answer=answer is not None)

    golds = _golds(answer, entry.answer_field, has_choices=bool(choices))
    if choices:
        read_choices(choices)
        by_label = dict(zip(labels, ascii_uppercase, strict=False))
        entry.stored["choices"], golds = choices, [by_label.get(str(gold).upper(), gold) for gold in golds]
    elif golds and not fields.is_mapped("answer"):
        _refuse_second_answer(entry, str(golds[0]))
        for name in ("aliases", "answer_aliases"):
            golds += _golds(left.pop(name, None), name, has_choices=False)
    entry.stored["answer"] = golds


def _choice_columns(left: Row, *, has_answer: bool) -> tuple[int | None, list[Any]]:
    """Choices from fields such as A to D or option1 to option4, and the first one's number if it has one."""
    groups: dict[str, dict[str, str]] = {}
    for name in left:
        if match := _CHOICE_COLUMN.fullmatch(short_name(name)):
            groups.setdefault(match[1], {})[match[2]] = name
    for prefix, names in groups.items():
        first = 0 if "0" in names else 1 if "1" in names else None
        order = list(ascii_lowercase) if first is None else [str(first + step) for step in range(26)]
        count = next((index for index, key in enumerate(order) if key not in names), len(order))
        if len(names) < 2 or (prefix.startswith("ans") and not has_answer):
            continue
        if names.keys() & set(order[count : count + 3]):
            raise ValueError(f"choice {order[count].upper()} is empty, and a later one is not.")
        if count > 1:
            return first, [left.pop(names[key]) for key in order[:count]]
    return None, []


def _golds(answer: Any, name: str, *, has_choices: bool) -> list[Any]:
    """The right choices, or else the answers that are each right alone."""
    if isinstance(answer, dict):  # SQuAD and TriviaQA
        parts = [answer[key] for key in ("value", "text", "aliases") if key in answer]
        if not parts:
            raise ValueError(
                f"`{name}` must be text, a number or a list. Pick a part: --field answer={name}.KEY"
            )
        return [gold for part in parts for gold in _golds(part, name, has_choices=has_choices)]
    if isinstance(answer, list):
        if not has_choices and len(answer) > 1 and all(type(each) in (int, float) for each in answer):
            return [", ".join(map(str, answer)), json.dumps(answer)]  # one answer in several parts
        return [gold for each in answer for gold in _golds(each, name, has_choices=has_choices)]
    if _is_empty(answer):
        return []
    if isinstance(answer, str) and (final := _GSM8K_ANSWER.search(answer)):
        return [final[1].replace(",", "")]
    if has_choices:
        return [answer]
    if word := {"true": "yes", "false": "no"}.get(str(answer).strip().lower()):
        return [answer, word]
    # pandas saves a list of aliases as text, but that text may also be the answer itself.
    listed = literal(answer)
    is_aliases = isinstance(listed, list) and all(isinstance(each, str) and each.strip() for each in listed)
    return [answer, *listed] if is_aliases else [answer]


def _refuse_second_answer(entry: Entry, gold: str) -> None:
    """Some tools save a model's reply as `answer`, beside the gold one."""
    for name, value in entry.unused.items():
        other = str(value).strip()
        if _CLEARLY_GOLD.fullmatch(name) and not same_answer(gold, other):
            raise ValueError(
                f"both `{entry.answer_field}` and `{name}` may be the gold answer, and they differ. "
                f"Choose with --field answer={name} or --field answer={entry.answer_field}."
            )
