"""Say whether two answers are the same, for a vote or for grading.

All of each answer counts, and a doubt means "different": a missed agreement costs one more call, while a
false one misleads the user. One answer may leave out a unit, a label or a remark that the other gives.
Nothing is evaluated or simplified.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from langgraph_metathinker.answers import words
from langgraph_metathinker.answers.asking import asked_units
from langgraph_metathinker.answers.notation import GREEK, MATH_WORD, is_phrase, plain_text, unwrap
from langgraph_metathinker.answers.parts import looks_like_code
from langgraph_metathinker.answers.quantities import (
    LABEL,
    MAYBE_VARIABLE,
    NUMBER,
    REASON,
    Quantity,
    quantity_in_answer,
    read_quantity,
    read_unit,
)


@dataclass(frozen=True)
class Answer:
    """An answer that was read from a reply.

    Attributes:
        value: A plain quantity in normal form ("84" for "84 bottles"), or else all of the answer.
        stated: All of the answer as the model gave it. Votes compare this.
    """

    value: str
    stated: str


@dataclass(frozen=True)
class _Group:
    """An answer in several parts: a list, a set, a tuple, an interval or a matrix."""

    parts: tuple["Quantity | _Group", ...]
    brackets: str = ""
    label: str = ""


_MAX_NESTING = 4
INLINE_CODE = re.compile(r"(`+)([^`]+)\1\.?")
_YES = "yes|true|sí|sim|oui|ja|vrai|wahr|verdadero|да|是的?|はい"
_NO = "no|false|não|non|nein|faux|falsch|falso|нет|不是|否|いいえ"
_YES_OR_NO = re.compile(
    rf"(?P<word>(?P<yes>{_YES})|{_NO})(?:(?:[,.!;:。]| -| ?—| (?=\(|(?:it|they|he|she)\b)) ?(?P<rest>.*))?",
    re.IGNORECASE,
)
# What follows a yes or no is a part of the answer, and no reason for it, if it starts like this.
_CONDITION = re.compile(
    rf"\(?(?:(?:{_YES}|{_NO})(?:,|$)|[-$€£]?[\d.,]+%?(?: \w+)?\)?$|\S+$"
    r"|(?:but|if|only|unless|except|provided|when|and|or|by|on|in|at|for|with|from|after|before)\b)",
    re.IGNORECASE,
)
_DECIMAL_COMMA = re.compile(r"^([-$€£]?\d+(?:\.\d{3})*),(\d{1,2})(?![\d,.])")
_MATRIX = re.compile(r"\\begin\{[pb]?matrix\}(.+)\\end\{[pb]?matrix\}")
_SEPARATOR = re.compile(r"[(\[{]|[)\]}]|,? (?:and(?! \d/\d$)|und|et|or(?= \w ?=)) |[;,] ?|和")
_LAST_WORDS = re.compile(r"(?<=[\d)i]) (?=[a-zA-Z]{2})|(?=°)")
_ARTICLE = re.compile(r"^(?:an?|the) (?=[^\W\d_]{2}[\w' -]*$)", re.IGNORECASE)
_SPARE = re.compile(
    r"(?<!\d) | (?!\d)|(?<!\*)\* ?(?=[^\W\d]|\()|(?<=[a-zA-Z])_(?=\d)|^\+|\+(?=∞)|(?<=[a-z])!$"
)
_BRACKETED_PRODUCT = re.compile(r"(?<![^-+=(,])\(((?:[\w.^]|sqrt\(\w+\))+)\)(?=/)")
# Case tells these apart: CO and Co, NaCl, or a genotype such as AaBb.
_SYMBOL = re.compile(r"..|(?i:(?:(.)\1)+)|(?=.*[a-z])(?!.*[a-z]{3}).+[A-Z].*")


def same_answer(a: str, b: str) -> bool:
    """Whether two answers differ only in how they are written.

    This is not transitive: "5" is the same as "5 g" and as "5 mg", which differ from each other.

    >>> same_answer("$1,250.00", "1250 dollars"), same_answer("$50 profit", "$50 loss")
    (True, False)
    """
    a, b = a.strip(), b.strip()
    if a == b or not (is_phrase(a) and is_phrase(b)):
        return a == b
    a, b = (code[2] if (code := INLINE_CODE.fullmatch(each)) else unwrap(each) for each in (a, b))
    if _is_code(a) or _is_code(b):
        # Spaces matter only inside a string.
        return a == b or (not re.search("['\"]", a) and re.findall(r"\w+|\S", a) == re.findall(r"\w+|\S", b))
    first, second = _parse(a), _parse(b)
    if type(first) is type(second):
        return _same(first, second)
    return _spelling(plain_text(a)) == _spelling(plain_text(b))  # "2,3" may be a decimal or a list


def is_right(answer: Answer, gold: str, question: str = "") -> bool:
    """Whether an answer is the gold one.

    Args:
        answer: From `read_answer`.
        gold: The reference answer. With choices, it is a letter, or letters such as "A, C".
        question: With it, "5 mg" is wrong for the gold "5" if the question asks how many grams.
    """
    found, expected = (_parse(unwrap(each)) if is_phrase(each) else None for each in (answer.stated, gold))
    unit = found.unit if isinstance(found, Quantity) else ()
    if isinstance(expected, Quantity) and not expected.unit and _is_another_unit(unit, question):
        return False
    if same_answer(answer.stated, gold):
        return True
    # The reader gives a number as the value only if the question makes the rest go without saying.
    if not (NUMBER.fullmatch(answer.value) and isinstance(expected, Quantity)):
        return False
    if not isinstance(found, Quantity):
        return expected == Quantity(answer.value)
    return _same(replace(found, amount=answer.value, qualifiers=()), expected)


def final_answer(reasoning: Mapping[str, Any]) -> Answer | None:
    """The answer of a finished turn, with the wording of the attempt that won."""
    if (value := reasoning["answer"]) is None:
        return None
    winners = (
        attempt.get("stated_answer") or value
        for attempt in reversed(reasoning.get("attempts", ()))
        if attempt["outcome"] != "refuted"
        and all(attempt.get(key) == reasoning.get(key) for key in ("answer", "style", "candidate"))
    )
    return Answer(value, next(winners, value))


def read_yes_or_no(plain: str) -> tuple[str, Quantity] | None:
    """The word that opens "No, penguins cannot fly", and what it says with its reason as an aside."""
    match = _YES_OR_NO.fullmatch(REASON.sub("", plain))
    if match is None or (match["rest"] and match["rest"].isascii() and _CONDITION.match(match["rest"])):
        return None
    return match["word"], Quantity("yes" if match["yes"] else "no", aside=(match["rest"] or "").strip("()"))


def is_number_list(phrase: str) -> bool:
    """Whether the phrase lists numbers without brackets, as in `3, 5, 7`, so that any order is the same."""
    parsed = _parse(unwrap(phrase))
    return isinstance(parsed, _Group) and not parsed.brackets and _is_set(parsed)


def _is_code(phrase: str) -> bool:
    return looks_like_code(phrase) and not read_yes_or_no(phrase) and not read_quantity(plain_text(phrase))


def _is_another_unit(unit: tuple[str, ...], question: str) -> bool:
    asked = {words.unit_symbol(word) for word in asked_units(question) if len(word) > 1}
    asked -= {None, "sq", "cu", "unit"}
    return bool(asked) and len(unit) == 1 and words.unit_symbol(unit[0]) not in {None, "unit", *asked}


def _parse(phrase: str) -> Quantity | _Group:
    plain = _DECIMAL_COMMA.sub(lambda number: f"{number[1].replace('.', '')}.{number[2]}", plain_text(phrase))
    plain = re.sub(r"^(?=10\^)", "1*", plain).replace("<=", "≤").replace(">=", "≥")
    if yes_or_no := read_yes_or_no(plain):
        return yes_or_no[1]
    # A sentence starts as one. Fragments such as "square root of 2" or "Apollo 11" are no quantity.
    is_sentence = re.match(r"(?:[A-Z]\S*|the|she|he|it|they|there)(?: \S+)*? [a-z]+ |[\d$(].*=", plain)
    sentence = quantity_in_answer(phrase) if is_sentence and not read_quantity(plain) else None
    return sentence or _parse_plain(REASON.sub("", plain), _MAX_NESTING)


def _parse_plain(text: str, depth: int) -> Quantity | _Group:
    """A quantity, a group, or else an expression or a phrase, which is held as the amount of a quantity."""
    text = text.strip()
    if quantity := read_quantity(text):
        return quantity
    # "x = 2 or x = 3" lists two solutions, while "x = 2 or y = 3" is one condition.
    if not depth or (" or " in text and len(set(re.findall(r"(\w) ?=", text))) > 1):
        return Quantity(_spelling(text))
    if len(parts := _split(text)) > 1:
        return _Group(tuple(_parse_plain(part, depth - 1) for part in parts))
    if label := LABEL.match(text):
        inner = _parse_plain(text[label.end() :], depth - 1)
        return replace(inner, label=f"{label['name']} {inner.label}".strip())
    if text.startswith("±"):
        return _parse_plain(f"{text[1:]}, -{text[1:].strip()}", depth)
    if matrix := _MATRIX.fullmatch(text):
        rows = [row.split("&") for row in matrix[1].split("\\\\") if row.strip()]
        cells = (_parse_plain(plain_text(cell), 1) for row in rows for cell in row)
        return _Group(tuple(cells), brackets=f"{len(rows)} rows")
    bare = text.replace("\\{", "{").replace("\\}", "}")
    if re.fullmatch(r"[(\[{].*[)\]}]", bare) and len(parts := _split(bare[1:-1], in_brackets=True)) > 1:
        return _Group(tuple(_parse_plain(part, depth - 1) for part in parts), brackets=bare[0] + bare[-1])
    for gap in _LAST_WORDS.finditer(text):  # 9pi cm^2
        unit, qualifiers = read_unit(text[gap.end() :]) or ((), ())
        is_measure = unit and words.unit_symbol(unit[0].partition("^")[0]) and not qualifiers
        if is_measure and re.search(r"pi\b|sqrt", text[: gap.start()]):
            return Quantity(_spelling(text[: gap.start()]), unit)
    return Quantity(_spelling(text))


def _split(text: str, *, in_brackets: bool = False) -> list[str]:
    """The parts between separators that are in no brackets. `(1, 2) ∪ (3, 4)` is one part."""
    thousands = [number.span() for number in NUMBER.finditer(text) if not in_brackets or ", " in text]
    parts, start, depth = [], 0, 0
    for sign in _SEPARATOR.finditer(text):
        depth += (sign[0] in "([{") - (sign[0] in ")]}")
        if depth < 0:
            return [text]
        if not depth and sign[0] not in ")]}" and not any(a < sign.start() < b for a, b in thousands):
            parts.append(text[start : sign.start()])
            start = sign.end()
    return [*parts, text[start:]]


def _same(a: Quantity | _Group, b: Quantity | _Group) -> bool:
    if a.label and b.label and _spelling(a.label) != _spelling(b.label):
        return False
    if isinstance(a, _Group) and isinstance(b, _Group):
        return _same_parts(a, b)
    if isinstance(a, _Group) or isinstance(b, _Group):
        return False
    # Beside "5 g", the g of "5g" is a unit.
    ignored = {MAYBE_VARIABLE} if a.unit and b.unit else set()
    return (
        _amount(a) == _amount(b)
        and set(a.qualifiers) - ignored == set(b.qualifiers) - ignored
        and _same_unit(*sorted((a.unit, b.unit), key=len))
        and not (a.aside and b.aside and _spelling(a.aside) != _spelling(b.aside))
    )


def _amount(quantity: Quantity) -> Fraction | str:
    is_number = re.fullmatch(r"-?[0-9]+(?:\.[0-9]+|/[1-9][0-9]*)?", quantity.amount)
    return Fraction(quantity.amount) if is_number else quantity.amount


def _same_unit(shorter: tuple[str, ...], longer: tuple[str, ...]) -> bool:
    """ "42 grams of protein" is "42 g", but "5 m per second" is not "5 m"."""
    return not shorter or shorter == longer or longer[: len(shorter) + 1] == (*shorter, "of")


def _same_parts(a: _Group, b: _Group) -> bool:
    if len(a.parts) != len(b.parts) or (a.brackets and b.brackets and a.brackets != b.brackets):
        return False
    if not ((_is_set(a) and _is_set(b)) or (_is_named(a) and _is_named(b))):
        return all(map(_same, a.parts, b.parts))
    unmatched = list(b.parts)
    for part in a.parts:
        if (match := next((each for each in unmatched if _same(part, each)), None)) is None:
            return False
        unmatched.remove(match)
    return True


def _is_set(group: _Group) -> bool:
    """Solutions come in any order. A list of words may be a ranking, so its order counts."""
    if group.brackets:
        return group.brackets == "{}"
    amounts = [part.amount for part in group.parts if isinstance(part, Quantity)]
    is_math = all(re.search(r"\d|pi", each) and not _is_prose(each) for each in amounts)
    return is_math and len(_names(group)) <= 1


def _is_named(group: _Group) -> bool:
    """Whether a label or a unit tells each part from the others, as in "x = 5, y = 4"."""
    return not group.brackets and len(_names(group)) == len(group.parts)


def _names(group: _Group) -> set[tuple[str, tuple[str, ...]]]:
    return {(part.label, part.unit if isinstance(part, Quantity) else ()) for part in group.parts} - {
        ("", ())
    }


def _is_prose(text: str) -> bool:
    return any(not MATH_WORD.fullmatch(word) for word in re.findall(r"[^\W\d_]{3,}", text))


def _spelling(plain: str) -> str:
    """The text without what carries no meaning: spaces, a leading article, and the case of ordinary words."""
    if letter := re.fullmatch(r"\(?([a-eA-E])\)?|\((\w)\)", plain):  # a choice's label
        return (letter[1] or letter[2]).upper()
    is_prose = _is_prose(plain)

    def fold(match: re.Match[str]) -> str:
        word, lower = match[0], match[0].casefold()
        if len(word) == 1:
            return lower if is_prose else word
        is_symbol = _SYMBOL.fullmatch(word) and lower not in words.SHORT_WORDS
        return GREEK.get(word) or (word if is_symbol else lower)

    plain = re.sub(r"\b([ap])\.m\b\.?", r"\1m", _ARTICLE.sub("", plain), flags=re.IGNORECASE)
    return _BRACKETED_PRODUCT.sub(r"\1", _SPARE.sub("", re.sub(r"[^\W\d_]+", fold, plain)))
