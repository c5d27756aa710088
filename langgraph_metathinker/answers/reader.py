"""Read the answer in a reply: the marked one if there is one, else a careful guess from its prose."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from langgraph_metathinker.answers import asking, words
from langgraph_metathinker.answers.choices import named_letters, read_choice
from langgraph_metathinker.answers.compare import INLINE_CODE, Answer, is_number_list, read_yes_or_no
from langgraph_metathinker.answers.markers import Mark, find_marked, find_marks, is_list, marked_quantity
from langgraph_metathinker.answers.notation import BOLD, MAX_PHRASE, has_latex, is_phrase, plain_text, unwrap
from langgraph_metathinker.answers.parts import (
    CONTROL_TOKEN,
    THINKING_TAG,
    answering_text,
    code_of,
    last_fenced_block,
    looks_like_code,
    split_confidence,
    strip_thinking,
)
from langgraph_metathinker.answers.quantities import (
    NUMBER,
    Quantity,
    emphasized,
    quantity_for_given_count,
    quantity_in_answer,
    quantity_in_sentence,
    read_quantity,
)

_NUMERIC_KINDS = ("arithmetic", "math")
_POINTS_AT_BLOCK = re.compile(
    r"(?:see |as |the |shown |code |query |function |plan )+(?:above|below)\.?", re.IGNORECASE
)
_SENTENCE_BREAK = re.compile(r"\n|(?<=[.!?])(?<!\b[A-Z]\.)(?<!\bM[rs]\.)(?<!\bMrs\.) (?=[A-Z¿])|。")
_PROSE = re.compile(r"[^\W\d_]{2},? [^\W\d_]{2}|[?？。]")
_CONCLUSION = re.compile(r"(?:so|thus|therefore|hence),? (.+)", re.IGNORECASE)
_GIVES_UP = re.compile(
    r"\b(?:I|we) (?:can ?not|can['’]t|do not|don['’]t|am (?:not|unable)|need more)"
    r"|I['’]m (?:not|unable|sorry)"
    r"|\b(?:sorry|no idea|not sure|not enough information|cannot be determined)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Asked:
    """What the reader knows of the question."""

    question: str
    numeric: bool
    choices: Sequence[str]

    def choice_in(self, text: str) -> Answer | None:
        letters = read_choice(text, self.choices, several=asking.allows_several_choices(self.question))
        return _verbatim(letters)


def read_answer(
    reply: str, *, kind: str, choices: Sequence[str] = (), finished: bool = True, question: str = ""
) -> Answer | None:
    """The answer in a reply, or None if it has none.

    Args:
        reply: The model's text, with any thinking and Confidence line.
        kind: The kind of question. The answer to an `open` one is the last fenced block or the whole reply.
            Other kinds only decide whether a sentence is searched for a number.
        choices: The wordings of choices A, B and so on. With them, the answer is a letter, or "A, C".
        finished: False if the reply was cut off. Then only a marked answer whose end was seen counts.
        question: Tells whether several choices may be right, and whether a number alone answers it.

    >>> read_answer("5 * 250 = 1250\\nAnswer: $1,250.00 a day", kind="arithmetic")
    Answer(value='1250', stated='$1,250.00 a day')
    """
    if kind == "open" and not choices:
        text = split_confidence(strip_thinking(reply))[0]
        block = last_fenced_block(text)
        return _verbatim(code_of(block) if block else text) if finished else None
    text = answering_text(reply, finished)
    if "```" not in text:
        text = CONTROL_TOKEN.sub("\n", text)

    asked = _Asked(question, kind in _NUMERIC_KINDS, choices)
    marks = find_marks(text)
    if finished and not text:  # the model never left its thinking block, but may have answered in it
        thinking = split_confidence(CONTROL_TOKEN.sub("\n", THINKING_TAG.sub("\n", reply)))[0]
        marks = [mark for mark in find_marks(thinking) if not mark.in_passing]
    if not finished and not (marks and marks[-1].complete):
        return None
    if mark := _final_mark(marks, asked):
        if choices:
            return asked.choice_in(mark.text)
        if _POINTS_AT_BLOCK.fullmatch(mark.text) and (block := last_fenced_block(text)):
            return _verbatim(code_of(block)) if finished or block["closing"] else None
        return _read_mark(mark, asked)
    return _guess(text, asked) if finished else None


def states_an_answer(reply: str) -> bool:
    """Whether a reply to what may be an open request marks an answer, or is nothing but one, as "452" is.

    A number that only happens to end some prose is no answer.
    """
    text = answering_text(reply)
    return _is_bare(text) or bool(find_marked(text))


def _is_bare(text: str) -> bool:
    return "\n" not in text and bool(re.search(r"\d", text)) and not _PROSE.search(text)


def _verbatim(text: str | None) -> Answer | None:
    return Answer(text, text) if text else None


def _final_mark(marks: list[Mark], asked: _Asked) -> Mark | None:
    """The last mark, except that a remark such as "this answer is exact" does not replace an answer."""
    marks = [mark for mark in marks if mark.text][-10:]
    for mark in reversed(marks):
        read = partial(named_letters, choices=asked.choices) if asked.choices else marked_quantity
        if not mark.in_passing or read(mark.text.rstrip("!")):
            return mark
    return marks[-1] if marks and not asked.choices else None


def _read_mark(mark: Mark, asked: _Asked) -> Answer | None:
    text = mark.text
    if mark.fenced:
        return _verbatim(text)
    if text.lstrip().startswith(("\\[", "$$")):  # displayed mathematics is one line, however it is laid out
        text = " ".join(text.split())
    if "\n" in text:
        is_working = asked.numeric and not looks_like_code(text) and not is_list(text.lstrip())
        last = next(iter(closing_sentences(text)), "")
        concluded = _read_sentence(last, asked) if is_working and _CONCLUSION.match(last) else None
        return concluded if concluded and NUMBER.fullmatch(concluded.value) else _verbatim(text)
    # "The answer is 84!" exclaims, while "Answer: 5!" may well be a factorial.
    exclaims = re.fullmatch(r"[\d,.]+!" if mark.in_passing else r"[\d,.]{2,}(?<!^1[0-2])!", unwrap(text))
    if exclaims and not asking.may_want_a_factorial(asked.question):
        text = exclaims[0].removesuffix("!")
    return _read_phrase(text, asked)


def _read_phrase(text: str, asked: _Asked) -> Answer | None:
    """Read an answer of one line. Its value is shorter than the line only if nothing is lost by that."""
    if not is_phrase(text):
        return _verbatim(text)
    if code := INLINE_CODE.fullmatch(text):
        return _verbatim(code[2])
    phrase = unwrap(text)
    plain = plain_text(phrase)
    stated = plain if has_latex(phrase) else BOLD.sub(r"\1", phrase)
    if (yes_or_no := read_yes_or_no(plain)) is not None:
        return Answer(stated if asking.wants_several_things(asked.question) else yes_or_no[0], stated)
    quantity = read_quantity(plain)
    if quantity is None and looks_like_code(phrase):
        return _verbatim(phrase if phrase != text.rstrip(".") else text)
    if quantity is None and asked.numeric and asking.wants_one_number(asked.question):
        quantity = None if _starts_with_yes_or_no(plain) else quantity_in_answer(phrase)
        quantity = quantity or quantity_for_given_count(plain, asked.question)
    if quantity:
        return _with_amount(quantity, stated, asked.question)
    if asking.wants_an_order(asked.question) and is_number_list(stated):
        return Answer(stated, f"({stated})")  # as a tuple, it agrees only with the same order
    return _verbatim(stated)


def _starts_with_yes_or_no(plain: str) -> bool:
    return read_yes_or_no(re.split(r"[,.;:!]", plain, maxsplit=1)[0]) is not None


def _with_amount(quantity: Quantity, stated: str, question: str) -> Answer:
    """The amount as the value if it is enough for this question, and otherwise all that was stated."""
    if not asking.amount_is_enough(quantity, question):
        return Answer(stated, stated)
    for word in asking.asked_units(question):  # to "How many dozens?", "2 dozen" is 2
        scale = words.singular(word)
        if scale in words.SCALES and (unscaled := re.search(rf"([\d.]+) {scale}", stated)):
            return Answer((read_quantity(unscaled[1]) or quantity).amount, stated)
    return Answer(quantity.amount, stated)


def _guess(text: str, asked: _Asked) -> Answer | None:
    block = None if asked.choices else last_fenced_block(text)
    if block and block.end() == len(text):
        return _verbatim(code_of(block))
    if block and block["language"].strip():
        # What follows code describes it, unless a number was asked for and it gives one.
        after = _guess_in_prose(text[block.end() :], asked) if asked.numeric else None
        return after if after and NUMBER.fullmatch(after.value) else _verbatim(code_of(block))
    return _guess_in_prose(text, asked)


def _guess_in_prose(text: str, asked: _Asked) -> Answer | None:
    sentences = closing_sentences(text)
    if not sentences or _GIVES_UP.search(sentences[0]) or asks_or_declines(text):
        return None
    if asked.choices:
        return next(filter(None, map(asked.choice_in, sentences)), None)
    if _is_bare(text) and "=" not in text:
        return _read_phrase(text, asked)
    opening = _SENTENCE_BREAK.split(text[:MAX_PHRASE], maxsplit=1)[0]
    counts = asked.numeric and asked.question and asking.wants_one_number(asked.question)
    if not counts and _starts_with_yes_or_no(plain_text(opening)):
        return _read_phrase(opening, asked)
    if asked.numeric:
        return next(filter(None, (_read_sentence(each, asked) for each in sentences)), None)
    last = sentences[0]
    if last.endswith(("?", ":", "...")) or (len(sentences) == 1 and find_marks(text)):
        return None
    if bold := emphasized(last):
        parts = bold if asking.wants_several_things(asked.question) else bold[-1:]
        return _read_phrase(", ".join(parts), asked)
    if conclusion := _CONCLUSION.match(last):
        return _read_phrase(conclusion[1], asked)
    return _read_phrase(text, asked) if sentences == [text] else None


def _read_sentence(sentence: str, asked: _Asked) -> Answer | None:
    """The number that an unmarked sentence concludes with, or the sentence if a number is not enough."""
    if (quantity := quantity_in_sentence(sentence)) is None:
        return None
    stated = unwrap(sentence)
    if not asking.wants_one_number(asked.question):
        return _verbatim(BOLD.sub(r"\1", stated))
    return _with_amount(quantity, stated, asked.question)


def closing_sentences(text: str) -> list[str]:
    """The last few sentences, last first."""
    sentences = [sentence.strip() for sentence in _SENTENCE_BREAK.split(text[-4 * MAX_PHRASE :])]
    return [each[-MAX_PHRASE:] for each in reversed(sentences) if re.search(r"\w", each)][:3]


_DECLINES = re.compile(
    r"""
      \bI(?:\ really|\ still)?(?:\ can\ ?not|\ can't|(?:\ am|'m)\ (?:unable|not\ able)\ to)\ (?!be\b|believe)
    | \bI\ (?:do\ not|don't)\ (?:know|have|see)\b
    | \bI(?:'d|'ll|\ would|\ will)?\ need\ (?:more|to\ know|your|the\ following)\b
    | (?:not\ enough|n't\ enough|insufficient)\ (?:information|details?|context|data)\b
    | \b(?:it|that)\ depends\ on\b | \b(?:can\ ?not|can't)\ be\ (?:determined|answered)\b
    | \bplease\ (?:tell|provide|share|specify|clarify|send|confirm)\b
    | \b(?:tell\ me|let\ me\ know)\ (?:which|what|your|how|the)\b
    | \b(?:no\ puedo|não\ (?:posso|consigo)|je\ ne\ (?:peux|sais)\ pas|non\ posso|не\ могу)\b
    | \b(?:ich\ kann|kann\ ich)\b[^.]{0,40}\bnicht\b | 无法(?:确定|回答|判断) | (?:かり|判断でき)ません
    """,
    re.IGNORECASE | re.VERBOSE,
)
_COURTESY = re.compile(
    r"anything else|(?:would|do) you (?:like|want) (?:me|to (?:see|know)|an?|more)\b|want me to"
    r"|shall I|make sense|(?:that|this) help|(?:other|more|further) questions|(?:right|correct|clear)\?",
    re.IGNORECASE,
)
_NO_ANSWER = re.compile(
    r"unknown|unclear|n/?a|none|\?+|undetermined|(?:it )?depends\b.*|need(?:s|ed)? more .*", re.IGNORECASE
)
_SETTLES = re.compile(r"(?:^(?:so|thus|therefore|hence)\b|\bbut\b|\bassuming\b|=).*\d", re.IGNORECASE)


def asks_or_declines(reply: str) -> bool:
    """Whether a finished reply asks the user something, or says that it cannot tell, in place of an answer.

    >>> asks_or_declines("I can't tell. Which plan are you on?"), asks_or_declines("It is 5. Anything else?")
    (True, False)
    """
    text = answering_text(reply).replace("’", "'")
    marked = next((mark for mark in reversed(find_marks(text)) if mark.text), None)
    if marked and marked.is_definite:
        # The prompt demands an answer line, so a model that cannot answer may still write one.
        phrase = unwrap(marked.text[:MAX_PHRASE])
        if marked.fenced or not (_NO_ANSWER.fullmatch(phrase) or _DECLINES.search(phrase) or _asks(phrase)):
            return False
        # "Cannot be determined" alone is an answer to many a logic question.
        is_personal = re.search(r"\b(?:I|you|your|please)\b", text[-4 * MAX_PHRASE :], re.IGNORECASE)
        sentences = closing_sentences(text)
        return any(map(_asks, sentences)) or bool(
            is_personal and any(_DECLINES.search(each) and "be determined" not in each for each in sentences)
        )
    sentences = closing_sentences(text)
    if not sentences or text.endswith("```"):
        return False
    if _asks(sentences[0]):
        return True
    return not _SETTLES.search(sentences[0]) and any(_DECLINES.search(each) for each in sentences)


def _asks(sentence: str) -> bool:
    is_question = unwrap(sentence).endswith(("?", "？", "؟")) and len(re.findall(r"[^\W\d_]", sentence)) > 4
    return is_question and not _COURTESY.search(sentence)
