"""Which of a question's choices a short text names, by letter or by wording."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from langgraph_metathinker.answers.compare import MAX_PHRASE, plain_text, same_answer, unwrap

# "A" and "I" are also words, so they need more than a space after them.
_LEADING_LETTER = re.compile(
    r"""
    (?: (?:option|choice|letter) \ )? [(\["']?
    ( [a-z] (?= $ | [)\]:,;"] | \.(?![a-z]\.) | \ [-(] | \ (?:is|because|since|or|and)\b | [^\0-\u2e7f] )
    | [b-hj-z] (?=\ ) )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SECOND_LETTER = re.compile(r"[)\]]?(?:,? (?:or|and) |, ?| ?[/&] ?)\(?(?:[A-Z]\b|[a-z](?:$|[).,]))")
_LETTER_IN_PROSE = re.compile(
    r"(?i:option|choice|letter) \(?([A-Z])\b|\(([A-Za-z])\)"
    r"|(?<![\w'°.-])([B-HJ-Z]\b(?!['-])|[AI](?=$|[.:),]| is\b))"
)


def read_choice(text: str, choices: Sequence[str]) -> str | None:
    """The letter of the one choice that the text names. None if it names several, or none."""
    text = plain_text(unwrap(text.strip().partition("\n")[0][:MAX_PHRASE])).strip("*_` ")
    wording = dict(zip(ascii_uppercase, choices, strict=False))
    if len(text) == 1 and text.upper() in wording:
        return text.upper()
    for letter, choice in wording.items():
        if same_answer(text, choice):
            return letter
    if leading := _LEADING_LETTER.match(text):
        letter = leading[1].upper()
        return letter if letter in wording and not _SECOND_LETTER.match(text, leading.end()) else None
    letters = {"".join(groups).upper() for groups in _LETTER_IN_PROSE.findall(text)} & wording.keys()
    named = letters or _quoted(text, wording)
    return named.pop() if len(named) == 1 else None


def _quoted(text: str, wording: dict[str, str]) -> set[str]:
    """The choices whose words are in the text. Longest first, so "river bank" is not also "bank"."""
    words, letters = _words(text), set()
    for letter, choice in sorted(wording.items(), key=lambda item: -len(item[1])):
        if (phrase := _words(choice)).strip() and phrase in words:
            if f" not{phrase}" not in words:
                letters.add(letter)
            words = words.replace(phrase, " | ")
    return letters


def _words(text: str) -> str:
    words = re.findall(r"-?\d++(?:[.,/]\d++)*+|[^\W_]++", text.casefold())
    return f" {' '.join(word for word in words if word not in ('a', 'an', 'the'))} "
