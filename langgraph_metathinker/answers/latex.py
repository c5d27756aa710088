"""LaTeX and typographic mathematics, rewritten as plain text."""

import re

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
