"""Rewrite LaTeX as plain text, and read numbers as people write them."""

import re
from decimal import Decimal
from fractions import Fraction

_MAX_NESTING = 12

_SIGNS = str.maketrans(
    {
        **dict.fromkeys("−–‐‑－", "-"),
        **dict.fromkeys("×✕✖·⋅∙∗＊", "*"),
        **dict.fromkeys("÷∕⁄／", "/"),
        **dict.fromkeys("\u00a0\u2009\u202f\u3000", " "),
        **dict(zip("０１２３４５６７８９（）＋＝％", "0123456789()+=%", strict=True)),
        **dict(zip("٠١٢٣٤٥٦٧٨٩०१२३४५६७८९", "0123456789" * 2, strict=True)),
        **{"½": " 1/2", "¼": " 1/4", "¾": " 3/4", "⅓": " 1/3", "⅔": " 2/3"},
        **{"²": "^2", "³": "^3", "π": "pi", "√": "\\sqrt", "\ufe0f": ""},
    }
)
_COMMANDS = {
    **{"times": "*", "cdot": "*", "ast": "*", "div": "/", "pm": "±", "approx": "≈", "infty": "∞"},
    **{"le": "≤", "leq": "≤", "ge": "≥", "geq": "≥", "ne": "≠", "neq": "≠", "cup": "∪", "circ": "°"},
    **{name: name for name in ("pi", "sin", "cos", "tan", "log", "ln", "%", "$")},
    **dict.fromkeys(("left", "right", "big", "Big", "bigl", "bigr", "displaystyle", "!"), ""),
    **dict.fromkeys(("(", ")", "[", "]", ",", ";", ":", " ", "quad", "qquad"), " "),
}
_COMMAND = re.compile(r"\\([a-zA-Z]++|.)")
_LATEX = re.compile(r"\\(?:[a-zA-Z]{2}|[$%,!])|\^\{|\{,\}")

_ARGUMENT = r" ?(\{[^{}]*+\}|[0-9a-z])"
_STYLED = re.compile(r"\\(?:text(?:bf|it|rm)?|math(?:bf|rm|it)|mbox|boxed|fbox) ?\{([^{}]*+)\}")
_MIXED_NUMBER = re.compile(r"(?<=\d) ?\\[dt]?frac\{(\d++)\}\{(\d++)\}")
_FRACTION = re.compile(rf"\\[dtc]?frac{_ARGUMENT}{_ARGUMENT}")
_ROOT = re.compile(r"\\sqrt ?(\{[^{}]*+\}|\([^()]*+\)|\d++|[a-z])")
_SCRIPT = re.compile(r"([_^])(\{[^{}]*+\})")
_ATOM = re.compile(r"-?(?:[\d.]++|[a-zA-Z°]++|sqrt\(\w++\))")


def has_latex(text: str) -> bool:
    return _LATEX.search(text) is not None


def plain_math(text: str) -> str:
    r"""`2 \times \frac{1}{3}` as `2 * (1/3)`. Commands that have no plain form stay as they are."""
    text = text.translate(_SIGNS).replace("{,}", ",")
    text = _COMMAND.sub(lambda command: _COMMANDS.get(command[1], command[0]), text)
    text = _MIXED_NUMBER.sub(r" \1/\2", text)
    for _ in range(_MAX_NESTING):  # each pass rewrites the innermost braces
        before = text
        text = _STYLED.sub(r"\1", text)
        text = _SCRIPT.sub(lambda script: script[1] + _operand(script[2]), text)
        text = _ROOT.sub(lambda root: f"sqrt({_contents(root[1])})", text)
        text = _FRACTION.sub(lambda parts: f"({_operand(parts[1])}/{_operand(parts[2])})", text)
        if text == before:
            break
    return text.replace("^°", "°")


def _contents(argument: str) -> str:
    return argument[1:-1].strip() if argument[0] in "{(" else argument


def _operand(argument: str) -> str:
    contents = _contents(argument)
    return contents if _ATOM.fullmatch(contents) else f"({contents})"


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
