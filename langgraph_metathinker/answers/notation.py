"""Rewrite Markdown, LaTeX and typographic signs as plain text, so that the other rules need one spelling."""

import re
import unicodedata

# Anything longer is code or a plan, which is kept as written. This also bounds the work done on a phrase.
MAX_PHRASE = 500
_MAX_NESTING = 12

GREEK = {
    name: unicodedata.lookup(f"GREEK SMALL LETTER {name.replace('lambda', 'lamda')}")
    for name in re.findall(r"\w+", "alpha beta gamma delta epsilon theta lambda mu rho sigma tau phi omega")
}
# Words that are mathematics, and so are never a unit or a part of a sentence.
MATH_WORD = re.compile(rf"pi|sqrt|(?:arc)?(?:sin|cos|tan)h?|log|ln|exp|mod|{'|'.join(GREEK)}")

# The signs that Unicode normalisation leaves alone, or would turn into something else.
_SIGNS = str.maketrans(
    {
        **dict.fromkeys("−–‐‑", "-"),
        **dict.fromkeys("×✕✖·⋅∙∗", "*"),
        **dict.fromkeys("÷∕⁄", "/"),
        **dict.fromkeys("\ufe0f\u200b\u200e\u200f", ""),
        **{"π": "pi", "√": "\\sqrt", "º": "°", "’": "'", "٫": ".", "٬": ",", "٪": "%", "、": ", "},
    }
)
_SUPERSCRIPT = re.compile("[⁺⁻]?[⁰¹²³⁴-⁹ⁿ]+")
_SUBSCRIPT = re.compile("[₀-₉]+")
FRACTION_SIGN = re.compile("[¼-¾⅐-⅞]")
_WIDE_COMMA = re.compile(r"，(?!\d{3}(?!\d))")
_DIGIT = re.compile(r"(?![0-9])\d")

_COMMANDS = {
    **{"times": "*", "cdot": "*", "ast": "*", "div": "/", "pm": "±", "approx": "≈", "infty": "∞"},
    **{"le": "≤", "leq": "≤", "ge": "≥", "geq": "≥", "ne": "≠", "neq": "≠", "cup": "∪", "circ": "°"},
    **{"in": "∈", "emptyset": "∅", "varnothing": "∅", "Omega": "Ω", "degree": "°", **GREEK},
    **{name: name for name in ("pi", "sin", "cos", "tan", "log", "ln", "%", "$")},
    **dict.fromkeys(("left", "right", "big", "Big", "bigl", "bigr", "displaystyle", "!"), ""),
    **dict.fromkeys(("(", ")", "[", "]", ",", ";", ":", " ", "quad", "qquad"), " "),
}
_COMMAND = re.compile(r"\\([a-zA-Z]++|.)")
_LATEX = re.compile(r"\\(?:[a-zA-Z]{2}|[$%,!{])|\^ ?\{|\{,\}")

_ARGUMENT = r" ?(\{[^{}]*+\}|[0-9a-z])"
_STYLED = re.compile(r"\\(?:text(?:bf|it|rm)?|math(?:bf|rm|it)|mbox|boxed|fbox) ?\{([^{}]*+)\}")
_MIXED_NUMBER = re.compile(r"(?<=\d) ?\\[dt]?frac ?\{ ?(\d++) ?\} ?\{ ?(\d++) ?\}")
_FRACTION = re.compile(rf"\\[dtc]?frac{_ARGUMENT}{_ARGUMENT}")
_ROOT = re.compile(r"\\sqrt ?(\{[^{}]*+\}|\([^()]*+\)|\d++|[a-z])")
_SCRIPT = re.compile(r" ?([_^]) ?(\{[^{}]*+\})")
_ATOM = re.compile(r"-?(?:[\d.]++|[^\W\d]|°|pi|sqrt\(\w++\))")

BOLD = re.compile(r"(?<![\w)*])\*\*([^*]+)\*\*(?![\w(])")
_WRAPPED = re.compile(
    r"(\*{1,3}|__|\${1,2}|[\"'])((?:(?!\1).)+)\1|\\[(\[]((?:(?!\\[(\[]).)+)\\[)\]]|[“「](.+)[”」]"
)
_CLOSING_ORNAMENT = re.compile(r"(?<=\S) ?[✅✓✔☑🎉🎯👍😊🙂]\ufe0f?$|[。।]$")
_INLINE_MATH = re.compile(r"(?<!\\)\$(?! )([^$]+)(?<![ \\])\$(?!\d)")
_SPARE_BRACKETS = re.compile(
    r"(?:^(-) ?|^|([(\[{,=+&] ?-?| - ))\(((?:[^(),/]|\([^()]*\))+/(?:[^(),/]|\([^()]*\))+)\)"
    r"(?=$| ?[\]}),+&\\-]| [a-z]{2})"
)


def is_phrase(text: str) -> bool:
    return len(text) <= MAX_PHRASE and "\n" not in text


def has_latex(text: str) -> bool:
    return _LATEX.search(text) is not None


def unwrap(phrase: str) -> str:
    """The phrase without the emphasis, quotes and math delimiters around it, or a closing full stop."""
    while True:
        phrase = _CLOSING_ORNAMENT.sub("", phrase.strip())
        if not phrase.endswith((" .", "..")):
            phrase = phrase.removesuffix(".")
        wrapped = _WRAPPED.fullmatch(phrase)
        if wrapped is None:
            return phrase
        phrase = wrapped[2] or wrapped[3] or wrapped[4]


def plain_text(phrase: str) -> str:
    """The phrase without Markdown or LaTeX."""
    plain = plain_math(_INLINE_MATH.sub(r"\1", BOLD.sub(r"\1", phrase)))
    return _SPARE_BRACKETS.sub(r"\1\2\3", " ".join(plain.split()))


def plain_math(text: str) -> str:
    r"""`2 \times \frac{1}{3}` as `2 * (1/3)`. Commands that have no plain form stay as they are."""
    text = _plain_signs(text).replace("{,}", ",").replace("~\\", " \\")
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


def _plain_signs(text: str) -> str:
    """The text in Unicode's compatibility form, with ASCII digits and operators."""
    if text.isascii():
        return text
    # Normalisation alone would turn 2² into 22, and 1½ into 11/2.
    text = _SUBSCRIPT.sub(r"_{\g<0>}", _SUPERSCRIPT.sub(r"^{\g<0>}", text))
    text = _WIDE_COMMA.sub(", ", FRACTION_SIGN.sub(r" \g<0>", text))
    text = unicodedata.normalize("NFKC", text.translate(_SIGNS)).translate(_SIGNS)
    return _DIGIT.sub(lambda digit: str(int(digit[0])), text)


def _contents(argument: str) -> str:
    return argument[1:-1].strip() if argument[0] in "{(" else argument


def _operand(argument: str) -> str:
    contents = _contents(argument)
    return contents if _ATOM.fullmatch(contents) else f"({contents})"
