"""Read the answer in a reply: the marked one if there is one, else a careful guess from its prose."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from langgraph_metathinker.answers.choices import read_choice
from langgraph_metathinker.answers.compare import (
    MAX_PHRASE,
    is_phrase,
    normalize,
    plain_text,
    same_answer,
    unwrap,
)
from langgraph_metathinker.answers.markers import Mark, find_marks, is_list
from langgraph_metathinker.answers.notation import NUMBER, normal_form, read_number
from langgraph_metathinker.answers.replies import (
    THINKING_TAG,
    code_of,
    last_fenced_block,
    looks_like_code,
    split_confidence,
    strip_thinking,
)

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
    return not find_marks(text) and (text.endswith("?") or is_refusal(text))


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
        return (concluding_number(text) if is_working else None) or text
    answer = normalize(text)
    if numeric and is_phrase(text) and not NUMBER.fullmatch(answer) and not text.startswith("`"):
        return number_in_answer(unwrap(text)) or answer or None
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
    sentences = closing_sentences(text)
    if not sentences or is_refusal(sentences[0]):
        return None
    if choices:
        return next(filter(None, (read_choice(each, choices) for each in sentences)), None)
    if numeric:
        return next(filter(None, map(number_in_sentence, sentences)), None)
    return None if len(sentences) == 1 and find_marks(text) else phrase_in_reply(text)


_SENTENCE_BREAK = re.compile(r"\n|(?<=[.!?])(?<!\b[A-Z]\.)(?<!\bM[rs]\.)(?<!\bMrs\.) (?=[A-Z])|。")
_BOLD = re.compile(r"\*\*([^*]+)\*\*(?!:)")
_REFUSAL = re.compile(
    r"\b(?:I|we) (?:can ?not|can['’]t|do not|don['’]t|am (?:not|unable)|need more)"
    r"|I['’]m (?:not|unable|sorry)"
    r"|\b(?:sorry|no idea|not sure|not enough information|cannot be determined)\b",
    re.IGNORECASE,
)
_CONCLUSION = re.compile(r"(?:so|thus|therefore|hence),? (.+)", re.IGNORECASE)
# "p = 3 and q = 16, so p + q = 19"
_FINAL_EQUATION = re.compile(r", (?:so|thus|therefore|hence),? [^=,]{1,40}= ?([^=]{1,40})$")
_YES_OR_NO = re.compile(r"(yes|no|true|false)(?:[,.!]|$)", re.IGNORECASE)
_ALGEBRA = re.compile(r"\b(?:sqrt|pi\b)|\d(?:pi|sqrt|[a-z]\b)|\^|\b[a-z] ?[-+*/=<>]|[-+*/] ?[a-z]\b")
_OPERATION = re.compile(r"[\d)] ?[-+*/x] ?[$(]?\d|\) ?[-+*/x]? ?\(")
_CLOCK_OR_DATE = re.compile(
    r"\d:\d|\d,\d{1,2}\b|\d ?[ap]\.?m\b|(?:Jan|Febr)uary \d|(?:March|April|May|June|July|August|[a-z]ber) \d",
    re.I,
)
_CIRCUMSTANCE = re.compile(
    r"\b(?:in|after|for|over|during|within|on|from|with|at|by|all|the|per|every) "
    r"(?:(?:[a-z]+ing|first|last|next|its|his|her|their) )?$",
    re.I,
)


def closing_sentences(text: str) -> list[str]:
    """The last few sentences, last first."""
    sentences = [sentence.strip() for sentence in _SENTENCE_BREAK.split(text[-4 * MAX_PHRASE :])]
    return [each[-MAX_PHRASE:] for each in reversed(sentences) if re.search(r"\w", each)][:3]


def is_refusal(sentence: str) -> bool:
    return _REFUSAL.search(sentence) is not None


def number_in_answer(phrase: str) -> str | None:
    """The result in a marked sentence or sum. None for algebra, code, lists and plans, which stay whole."""
    plain = plain_text(phrase)
    if conclusion := _FINAL_EQUATION.search(plain):
        return read_number(conclusion[1])
    if looks_like_code(phrase) or _ALGEBRA.search(plain.replace(" x ", " * ")):
        return None
    if "=" in plain:
        return read_number(re.split("[=≈]", plain)[-1].strip())
    if len(bold := _BOLD.findall(phrase)) == 1 and (number := read_number(plain_text(bold[0]))):
        return number
    is_sentence = len(re.findall(r"[^\W\d_]{2,}", plain)) >= 2 and not NUMBER.match(plain)
    is_plan = len(re.findall(r"[,;] |\bthen\b|->|→", plain)) >= 2 or " or " in plain
    return number_in_sentence(phrase) if is_sentence and not is_plan else None


def concluding_number(working: str) -> str | None:
    """The number in a last sentence such as "So she has 18 eggs"."""
    sentences = closing_sentences(working)
    return number_in_sentence(sentences[0]) if sentences and _CONCLUSION.match(sentences[0]) else None


def number_in_sentence(sentence: str) -> str | None:
    """The number a sentence concludes with: in bold, after the last `=`, or the last that stands free."""
    for bold in reversed(_BOLD.findall(sentence)):
        if (number := read_number(plain_text(bold))) is not None:
            return number
    _, equals, plain = plain_text(sentence).rpartition("=")
    plain = re.sub(r" \([^()]*\)", "", plain) if NUMBER.search(plain.partition(" (")[0]) else plain
    numbers = list(NUMBER.finditer(plain))
    if (
        not numbers
        or _CLOCK_OR_DATE.search(plain)
        or _OPERATION.search(NUMBER.sub("0", plain).replace("00", "0-0"))
    ):
        return None
    if equals:
        return normal_form(numbers[0])
    # In "she earns 990 dollars in 2 weeks", the 2 is only a circumstance.
    free = [each for each in numbers if not _CIRCUMSTANCE.search(plain, 0, each.start())]
    return normal_form((free or numbers)[-1])


def phrase_in_reply(text: str) -> str | None:
    """A leading yes or no, the last bold words, a stated conclusion, or all of a one-sentence reply."""
    if verdict := _YES_OR_NO.match(text):
        return verdict[1]
    sentences = closing_sentences(text)
    if not sentences or sentences[0].endswith(("?", ":", "...")):
        return None
    if bold := _BOLD.findall(sentences[0]):
        return normalize(bold[-1])
    if conclusion := _CONCLUSION.match(sentences[0]):
        return normalize(conclusion[1])
    return normalize(text) if sentences == [text] else None
