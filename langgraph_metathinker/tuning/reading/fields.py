"""Find the question, its choices and its answer among a row's fields, whatever they are called."""

import json
import random
import re
from dataclasses import dataclass
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from langgraph_metathinker.answers import find_marked, same_answer
from langgraph_metathinker.problem import split_choices
from langgraph_metathinker.tuning.files import Row, as_text, literal
from langgraph_metathinker.tuning.reading.chats import read_turns, text_of
from langgraph_metathinker.tuning.reading.gold import labelled_choices, read_choices
from langgraph_metathinker.tuning.reading.layout import NAMES, Fields, Layout, has_role, is_empty, short_name
from langgraph_metathinker.tuning.reading.logs import NO_REQUEST, Call, Skipped

_ASKING = ("question", "messages", "system", "context")
_WEAK_NAMES = ("reference", "label", "output")
_SHORT_LABEL = re.compile(r"-?[\d.]+|[a-z]|yes|no|true|false", re.IGNORECASE)
_OUTPUT = re.compile(r"(?:reference_)?outputs?\.|outputs?_(?=answer$|output$)")
_CHOICE_COLUMN = re.compile(r"((?:option|choice|opt|op|answer|ans|ending|sol)_?|)([a-z]|\d\d?)")
_ANSWER_PARTS = ("value", "text", "aliases")
_WRONG_ANSWER = re.compile(r"(?:(?:incorrect|wrong)(?:_answers?)?|distractors?)_?\d*")
_CLEARLY_GOLD = re.compile(
    r"ground_truth|ideal|(?:gold|expected|correct|reference)_(?:answer|output)|expected"
)
_GSM8K_ANSWER = re.compile(r"####\s*(-?[\d,.]+)\s*$")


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


def read_entry(row: Row, layout: Layout, call: Call) -> Entry:
    """Sort one row's fields by role. `call` is what the row holds of a model call."""
    fields = Fields(row, layout)
    if hand := _hand(fields):
        return Entry(hand, list(fields.all), {})
    for name in [name for name in fields.left if f"{name}.".startswith(call.fields)]:
        del fields.left[name]
    stored = dict(call.stored)
    for role in ("id", "feature"):
        stored[role] = next(iter(fields.take(role).values()), stored.get(role))
    is_whole = "messages" in stored and not any(map(fields.is_mapped, _ASKING))
    if not is_whole:
        stored.pop("messages", None)
        stored |= _request(fields)
    answer_field, answer = _answer(fields, is_chat="messages" in stored)
    # A logged request is known to be whole, so no other field can be a part of it.
    entry = Entry(stored | {"answer": []}, list(fields.all), {} if is_whole else fields.left, answer_field)
    if answer is not None or not is_whole:
        _add_choices(entry, fields, answer)
    return entry


def _hand(fields: Fields) -> Row | None:
    """A Game of 24 row, as Tree of Thoughts or Meta Thinker published it."""
    row = fields.all
    if "puzzles" in row:
        id, numbers = row.get("rank"), str(row["puzzles"]).split()
    elif "num1" in row and not fields.is_mapped("question") and not any(has_role(n, "question") for n in row):
        id = row.get("id")
        numbers = [str(row[name]).strip() for name in sorted(row) if name.startswith("num")]
    else:
        return None
    if len(numbers) < 4 or not all(map(str.isdecimal, numbers)):
        raise ValueError(f"a hand is four or more whole numbers, not {numbers!s:.200}.")
    return {"id": id, "question": " ".join(numbers), "answer": ["24"]}


def _request(fields: Fields) -> Row:
    """The `question`, or the `messages` if the row has a system prompt or a history."""
    left = fields.left
    if isinstance(turns := left.get("turns"), list) and isinstance(turns[0], str):  # MT-Bench
        left.setdefault("question", left.pop("turns")[0])
        if isinstance(left.get("reference"), list):
            left["reference"] = left["reference"][0]
    prose = ["history"] if not _is_chat(literal(left.get("history"))) else []
    logged = fields.take("messages", but=prose)
    history = [turn for value in logged.values() for turn in read_turns(literal(value))]
    asked = fields.take("question")
    if not asked and not history and len(inputs := [n for n in fields.left if n.startswith("inputs.")]) == 1:
        asked = {inputs[0]: fields.left.pop(inputs[0])}
    if len(asked) == 1 and _is_chat(chat := literal(*asked.values())):  # OpenAI's evals
        history, asked = history + read_turns(chat), {}
    if not asked and not history:
        if empty := [name for name in fields.all if has_role(name, "question") and name not in fields.left]:
            raise Skipped(NO_REQUEST, f"`{empty[0]}` is empty.")
        raise Skipped(
            NO_REQUEST,
            f"`question` is missing. The row has: {', '.join(fields.all):.200}. "
            "Name the right field with --field question=NAME.",
        )

    turns = []
    for value in fields.take("system").values():
        if not any(turn["content"] == value for turn in history):
            turns += read_turns([{"role": "system", "content": value}])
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
    text = text_of(message)
    return question in (text.strip(), split_choices(text)[0])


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


def _answer(fields: Fields, *, is_chat: bool) -> tuple[str, Any]:
    """The answer's field and its value, or ("", None)."""
    left = fields.left
    if fields.is_mapped("answer"):
        found = fields.take("answer")
        return (
            (", ".join(found), list(found.values()))
            if len(found) > 1
            else next(iter(found.items()), ("", None))
        )
    if any(has_role(name, "answer") and name not in _WEAK_NAMES for name in fields.all):
        return next(iter(fields.take("answer", but=_WEAK_NAMES).items()), ("", None))
    # In a log, `label` is a category and `output` is what the model in use replied.
    has_choices = any(has_role(name, "choices") for name in left) or fields.is_mapped("choices")
    is_category = not has_choices and (is_chat or not _SHORT_LABEL.fullmatch(str(left.get("label"))))
    if found := fields.take("answer", but=["label"] * is_category + ["output"] * is_chat):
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


def _add_choices(entry: Entry, fields: Fields, answer: Any) -> None:
    """Put the choices and the list of gold answers into the entry."""
    left = fields.left
    labels: list[str] = []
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

    is_chat = bool(entry.stored.get("messages")) and not choices
    if is_chat and isinstance(answer, dict) and answer.keys() - {*_ANSWER_PARTS, "answer_start"}:
        # This is the JSON or the tool call that the app expects.
        answer = json.dumps(answer, ensure_ascii=False)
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
        parts = [answer[key] for key in _ANSWER_PARTS if key in answer]
        if not parts:
            raise ValueError(
                f"`{name}` must be text, a number or a list. Pick a part: --field answer={name}.KEY"
            )
        return [gold for part in parts for gold in _golds(part, name, has_choices=has_choices)]
    if isinstance(answer, list):
        if not has_choices and len(answer) > 1 and all(type(each) in (int, float) for each in answer):
            return [", ".join(map(str, answer)), json.dumps(answer)]  # one answer in several parts
        return [gold for each in answer for gold in _golds(each, name, has_choices=has_choices)]
    if is_empty(answer):
        return []
    if isinstance(answer, str) and (final := _GSM8K_ANSWER.search(answer)):
        return [final[1].replace(",", "")]
    if has_choices:
        return [answer]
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
