"""Guesses at the answer in ordinary sentences, for when the model did not set it apart."""

import re

from langgraph_metathinker.answers.blocks import looks_like_code
from langgraph_metathinker.answers.forms import MAX_PHRASE, normalize, plain_text
from langgraph_metathinker.answers.numbers import NUMBER, normal_form, read_number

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
