"""Put an answer in normal form, and say whether two answers are the same."""

import re
from fractions import Fraction

from langgraph_metathinker.answers.notation import has_latex, plain_math, read_number
from langgraph_metathinker.answers.replies import looks_like_code

# Anything longer is code or a plan, which must not be touched. This also bounds the work done here.
MAX_PHRASE = 500

_WRAPPED = re.compile(
    r"(\*{1,3}|__|\${1,2}|[\"'])((?:(?!\1).)+)\1|\\[(\[]((?:(?!\\[(\[]).)+)\\[)\]]|[“「](.+)[”」]"
)
_INLINE_CODE = re.compile(r"(`+)([^`]+)\1\.?")
_BOLD = re.compile(r"(?<![\w)*])\*\*([^*]+)\*\*(?![\w(])")
_INLINE_MATH = re.compile(r"(?<!\\)\$(?! )([^$]+)(?<![ \\])\$(?!\d)")
_SPARE_BRACKETS = re.compile(
    r"(^-?|[(\[,=+] ?| - )\(((?:[^()/]|\([^()]*\))+/(?:[^()/]|\([^()]*\))+)\)(?=$| ?[\]),+-])"
)
_ARTICLE = re.compile(r"^(?:an?|the) (?=[^\W\d_]{2})")
_SPARE_SPACE_OR_TIMES = re.compile(r"(?<!\d) | (?!\d)|(?<!\*)\*(?= ?[a-z(])")


def normalize(answer: str) -> str:
    """A number in normal form, or the answer without its wrapping. Code and long texts stay as they are."""
    answer = answer.strip()
    if not is_phrase(answer):
        return answer
    if code := _INLINE_CODE.fullmatch(answer):
        return code[2]
    phrase = unwrap(answer)
    plain = plain_text(phrase)
    if (number := read_number(plain)) is not None:
        return number
    if looks_like_code(phrase):
        return phrase if phrase != answer.rstrip(".") else answer
    return plain if has_latex(phrase) else _BOLD.sub(r"\1", phrase)


def same_answer(a: str, b: str) -> bool:
    """Whether two answers differ only in how they are written. Expressions are not evaluated."""
    return a == b or _identity(a) == _identity(b)


def is_phrase(text: str) -> bool:
    return len(text) <= MAX_PHRASE and "\n" not in text


def unwrap(phrase: str) -> str:
    """The phrase without the emphasis, quotes and math delimiters around it, or a full stop."""
    while True:
        phrase = phrase.strip().removesuffix("。")
        if not phrase.endswith((" .", "..")):
            phrase = phrase.removesuffix(".")
        wrapped = _WRAPPED.fullmatch(phrase)
        if wrapped is None:
            return phrase
        phrase = wrapped[2] or wrapped[3] or wrapped[4]


def plain_text(phrase: str) -> str:
    """The phrase without Markdown or LaTeX."""
    plain = plain_math(_INLINE_MATH.sub(r"\1", _BOLD.sub(r"\1", phrase)))
    return _SPARE_BRACKETS.sub(r"\1\2", " ".join(plain.split()))


def _identity(answer: str) -> Fraction | str:
    answer = normalize(answer)
    if not is_phrase(answer):
        return answer
    if looks_like_code(answer) and re.search("['\"]", answer):  # case and spaces matter inside a literal
        return answer
    plain = plain_text(answer)
    if (number := read_number(plain)) is not None:
        return Fraction(number)
    plain = re.sub(r"^\((\w)\)$", r"\1", plain.casefold())
    return _SPARE_SPACE_OR_TIMES.sub("", _ARTICLE.sub("", plain))
