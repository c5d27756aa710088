"""Numbers as people write them, and the number that a short plain text stands for."""

import re
from decimal import Decimal
from fractions import Fraction

_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_WORDS = re.findall(
    r"\w+",
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty",
)

# The guards on both sides keep a piece of 3,5 or 3:45 or 1.2.3 or 2^10 from passing as a number.
NUMBER = re.compile(
    rf"""
    (?<![0-9A-Za-z_^/.]) (?<!\d[,:])
    (?: (?<!\)) (?P<sign>[-+]) )? (?: [$€£¥₹]\ ? (?P<late_sign>-)? )?
    (?: (?: (?P<whole>\d{{1,9}})\ )? (?P<top>\d{{1,50}}) \ ?/\ ? (?P<bottom>-?(?=0*+\d)\d{{1,50}})
      | (?P<decimal> (?: [1-9]\d{{0,2}} (?:,\d{{3}}){{1,30}} | [1-9]\d{{0,2}} (?:\ \d{{3}}){{1,30}}
                       | \d{{1,100}} | (?=\.\d) ) (?:\.\d{{1,100}})? (?:[eE][-+]?\d{{1,2}})? )
        (?: \ (?P<scale>{"|".join(_SCALES)})\b )?
    )
    (?! \d | [.,:/]\d | \^ )
    """,
    re.VERBOSE | re.ASCII,
)

_LEAD_IN = re.compile(r"(?i:about|approximately|approx\.|around|roughly|exactly) |[~≈=] ?|\w{1,40} ?= ?")
_ASIDE = re.compile(r" \((?=.*[^\W\d_]{2}|[\d $+*/.,-]+[=)])|[,;.] (?=[^\W\d_])| - (?=[^\W\d_]{2})| ?— ?")
_UNIT = re.compile(
    r"(?:[ %°$€£¥₹/.'-]|\^[23]|(?<=°)[CFK]|USD|EUR|GBP|\b[gmhsLNJVW]\b|[^\W\d_]{2,}+|[^\0-\u2e7f])*+"
)
_NOT_A_UNIT = re.compile(
    r"\b(?:pi|sqrt|sin|cos|tan|log|ln|squared|cubed|factorial|[ap]\.?m|or|not|[a-z]{0,2}[xyz]{2})\b",
    re.IGNORECASE,
)
_NAME = re.compile(r"\b[A-Z][a-z]{2}")


def read_number(text: str) -> str | None:
    """The number, if the text is one with at most a unit and an aside: `about $1,250 a day (5 * 250)`."""
    if text.lower() in _WORDS:
        return str(_WORDS.index(text.lower()))
    if lead_in := _LEAD_IN.match(text):
        text = text[lead_in.end() :]
    number = NUMBER.match(text)
    if number is None:
        return None
    unit = re.sub(r" an? (?=[a-z]{2})", " ", _ASIDE.split(text[number.end() :], maxsplit=1)[0])
    if _UNIT.fullmatch(unit) and not _NOT_A_UNIT.search(unit) and not _NAME.search(unit):
        return normal_form(number)
    return None


def normal_form(number: re.Match[str]) -> str:
    """A match of NUMBER as an integer, a decimal without spare zeros, or a fraction in lowest terms."""
    sign = "-" if "-" in (number["sign"], number["late_sign"]) else ""
    if number["top"]:
        size = int(number["whole"] or 0) + Fraction(int(number["top"]), int(number["bottom"]))
        return str(-size if sign else size)
    _, digits, exponent = Decimal(re.sub("[, ]", "", number["decimal"])).as_tuple()
    text = format(Decimal((0, digits, int(exponent) + _SCALES.get(number["scale"], 0))), "f")
    if "." in text:
        text = text.rstrip("0").rstrip(".")
    return "0" if text == "0" else sign + text
