"""The answer in a reply: the marked one if there is one, else a careful guess."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from langgraph_metathinker.answers import prose
from langgraph_metathinker.answers.blocks import (
    THINKING_TAG,
    code_of,
    last_fenced_block,
    looks_like_code,
    strip_thinking,
)
from langgraph_metathinker.answers.choices import read_choice
from langgraph_metathinker.answers.confidence import split_confidence
from langgraph_metathinker.answers.extent import is_list
from langgraph_metathinker.answers.forms import is_phrase, normalize, same_answer, unwrap
from langgraph_metathinker.answers.markers import Mark, find_marks
from langgraph_metathinker.answers.numbers import NUMBER

_NUMERIC_KINDS = ("arithmetic", "math")
_POINTS_AT_BLOCK = re.compile(
    r"(?:see |as |the |shown |code |query |function |plan )+(?:above|below)\.?", re.I
)


@dataclass(frozen=True)
class Answer:
    """An answer in normal form (`value`), and all of it as the model stated it (`stated`)."""

    value: str
    stated: str


def read_answer(
    reply: str, *, kind: str, choices: Sequence[str] = (), finished: bool = True, question: str = ""
) -> Answer | None:
    """The answer in a reply, or None if it has none."""
    value = find_answer(reply, kind=kind, choices=choices, finished=finished)
    return None if value is None else Answer(value, value)


def is_right(answer: Answer, gold: str, question: str = "") -> bool:
    """Whether the answer is the gold one."""
    return same_answer(answer.stated, gold)


def asks_or_declines(reply: str) -> bool:
    """Whether the reply asks the user something, or says that it cannot tell, in place of an answer."""
    text = split_confidence(strip_thinking(reply))[0]
    return not find_marks(text) and (text.endswith("?") or prose.is_refusal(text))


def find_answer(reply: str, *, kind: str, choices: Sequence[str] = (), finished: bool = True) -> str | None:
    """A choice's letter, a number in normal form, an expression, a phrase, or code as it was written.

    `kind` only tips the balance in unclear cases, except that the answer to an `open` question is the
    last fenced block or the whole reply. In a reply that was cut off (`finished=False`), only a marked
    answer whose end was seen counts.

    >>> find_answer("5 * 250 = 1250\\nAnswer: $1,250.00", kind="arithmetic")
    '1250'
    """
    text = split_confidence(strip_thinking(reply))[0]
    if kind == "open" and not choices:
        block = last_fenced_block(text)
        return ((code_of(block) if block else text) or None) if finished else None

    numeric = kind in _NUMERIC_KINDS
    marks = find_marks(text)
    if finished and not text:  # the model never left its thinking block, but may have answered in it
        marks = [mark for mark in find_marks(THINKING_TAG.sub("\n", reply)) if not mark.in_passing]
    if not finished and not (marks and marks[-1].complete):
        return None
    if mark := _final_mark(marks, choices):
        if choices:
            return read_choice(mark.text, choices)
        if _POINTS_AT_BLOCK.fullmatch(mark.text) and (block := last_fenced_block(text)):
            return (code_of(block) or None) if finished or block["closing"] else None
        return _read_mark(mark, numeric)
    return _guess(text, choices, numeric) if finished else None


def _final_mark(marks: list[Mark], choices: Sequence[str]) -> Mark | None:
    """The last mark, except that a remark such as "this answer is exact" does not replace an answer."""
    marks = [mark for mark in marks if mark.text][-10:]
    for mark in reversed(marks):
        if not mark.in_passing:
            return mark
        if read_choice(mark.text, choices) if choices else NUMBER.fullmatch(normalize(mark.text)):
            return mark
    return marks[-1] if marks and not choices else None


def _read_mark(mark: Mark, numeric: bool) -> str | None:
    text = mark.text
    if mark.fenced:
        return text
    if text.lstrip().startswith(("\\[", "$$")):  # displayed mathematics is one line, however it is laid out
        text = " ".join(text.split())
    if "\n" in text:
        is_working = numeric and not looks_like_code(text) and not is_list(text.lstrip())
        return (prose.concluding_number(text) if is_working else None) or text
    answer = normalize(text)
    if numeric and is_phrase(text) and not NUMBER.fullmatch(answer) and not text.startswith("`"):
        return prose.number_in_answer(unwrap(text)) or answer or None
    return answer or None


def _guess(text: str, choices: Sequence[str], numeric: bool) -> str | None:
    block = last_fenced_block(text)
    if block and block.end() == len(text) and not choices:
        return code_of(block) or None
    if block and block["language"].strip() and not choices:
        # What follows code describes it, unless a number was asked for and it gives one.
        after = text[block.end() :]
        return (numeric and _guess_in_prose(after, (), numeric)) or code_of(block) or None
    return _guess_in_prose(text, choices, numeric)


def _guess_in_prose(text: str, choices: Sequence[str], numeric: bool) -> str | None:
    sentences = prose.closing_sentences(text)
    if not sentences or prose.is_refusal(sentences[0]):
        return None
    if choices:
        return next(filter(None, (read_choice(each, choices) for each in sentences)), None)
    if numeric:
        return next(filter(None, map(prose.number_in_sentence, sentences)), None)
    return None if len(sentences) == 1 and find_marks(text) else prose.phrase_in_reply(text)
