"""Say which of a question's choices a short text names, by letter or by wording."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from langgraph_metathinker.answers.compare import same_answer
from langgraph_metathinker.answers.notation import MAX_PHRASE, plain_text, unwrap
from langgraph_metathinker.answers.quantities import REASON

# A model that writes in another script may use its letters: those that look alike, or else by position.
_NATIVE_LETTERS = str.maketrans("АВСЕБГДΑΒΕΓΔأبجد", "ABCEBDEABECDABCD")
_NATIVE_LETTER = re.compile(r"(?<!\w)[АВСЕБГДΑΒΕΓΔأبجد](?=$|[).,:]| и )")

# "A" and "I" are also words, so they need more than a space after them.
_LEADING_LETTER = re.compile(
    r"""
    (?: (?:options?|choices?|letters?|both) \ )? [(\["']?
    ( [a-z] (?= $ | [)\]:,;"/&+] | \.(?![a-z]\.) | \ [-(&|] | \ (?:is|because|since|or|and)\b | [^\0-\u2e7f] )
    | [b-hj-z] (?=\ ) )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_AND = r",? (?i:and|y|e|et|und|и) |[,;] ?| ?[&+和与及と] ?"
_OR = r",? (?i:or|o|ou|oder|или)(?: maybe| possibly)? | ?(?:/|或者?) ?"
# After a letter and its wording, another letter that is listed and not talked about as in "B, C is wrong".
_NEXT_LETTER = re.compile(
    rf"[)\].:]?(?: ?-? ?\|| \([^()]*\))*(?:{_AND}|(?P<or>{_OR})| (?=\(?[A-Z](?:$|[).]| [A-Z]\b)))"
    r"(?:(?i:option|choice) )?\(?"
    r"(?P<letter>[A-Z](?![A-Za-z'])(?!\)? (?:is|are|was|does|would)\b)|[a-z](?=$|[).,]))"
)
_LETTER_IN_PROSE = re.compile(
    r"(?i:option|choice|letter) \(?([A-Z])\b|\(([A-Za-z])\)"
    r"|(?<![0-9A-Za-zÀ-ÿ_'°.-])"
    r"([B-HJ-Z](?![0-9A-Za-zÀ-ÿ_'-])|[AI](?=$|[.:),]| is\b| (?:and|or) |[^\0-\u2e7f]))"
)
_TOKEN = re.compile(r"-?\d++(?:[.,/]\d++)*+|[^\W_]++")


def read_choice(text: str, choices: Sequence[str], *, several: bool = False) -> str | None:
    """The letter of the choice that the text names, or None if it names none or hedges between some.

    With `several`, the text may name more than one, and the letters come sorted: "A, C".
    """
    letters = named_letters(text, choices, several=several)
    is_valid = letters and set(letters) <= set(ascii_uppercase[: len(choices)])
    return ", ".join(sorted(letters)) if is_valid and (several or len(letters) == 1) else None


def named_letters(text: str, choices: Sequence[str], *, several: bool = False) -> set[str]:
    """Every letter that the text puts forward, in range or not. A hedge such as "A or B" adds a "?"."""
    lines = [line.strip(" -•") for line in text.strip().splitlines()] if several else []
    text = ", ".join(filter(None, lines)) or text.strip().partition("\n")[0]
    text = plain_text(unwrap(text[:MAX_PHRASE])).strip("*_` ")
    text = _NATIVE_LETTER.sub(lambda letter: letter[0].translate(_NATIVE_LETTERS), text)
    wording = {
        letter: plain_text(unwrap(choice[:MAX_PHRASE]))
        for letter, choice in zip(ascii_uppercase, choices, strict=False)
    }
    if len(text) == 1 and text.upper() in wording:
        return {text.upper()}
    if exact := [letter for letter, choice in wording.items() if text == choice]:
        return {exact[0]}
    alike = [letter for letter, choice in wording.items() if same_answer(text, choice)]
    if alike and all(same_answer(wording[alike[0]], wording[letter]) for letter in alike):
        return {alike[0]}
    if several and re.fullmatch(r"(?:([A-Z]) ?(?!.*\1))+", text):  # "AC" or "A C"
        return set(text) - {" "}

    # With the wordings blanked out, the C of "vitamin C" cannot pass for a label.
    rest, quoted = _blank_wordings(text, wording)
    if leading := _LEADING_LETTER.match(rest):
        return _listed_letters(rest, leading)
    letters = {"".join(groups).upper() for groups in _LETTER_IN_PROSE.findall(rest)} & wording.keys()
    if several:
        rest, quoted = _blank_wordings(REASON.sub("", text), wording)
        # Prose that also speaks of wrong choices does not say which are meant.
        if re.search(r"\b(?:not|or|but|while|whereas|wrong|incorrect)\b", rest):
            return set()
    return letters or quoted


def _listed_letters(text: str, first: re.Match[str]) -> set[str]:
    letters, position = {first[1].upper()}, first.end()
    while following := _NEXT_LETTER.match(text, position):
        letters |= {following["letter"].upper(), *("?" if following["or"] else "")}
        position = following.end()
    return letters


def _blank_wordings(text: str, wording: dict[str, str]) -> tuple[str, set[str]]:
    """The text with `|` for each choice that it quotes, and the letters of those that it does not deny."""
    letters = set()
    folded = [choice.casefold() for choice in set(wording.values())]
    # Longest first, so that "river bank" is not also "bank".
    for letter, choice in sorted(wording.items(), key=lambda item: -len(item[1])):
        tokens = _TOKEN.findall(re.sub(r"^(?:[Aa]n?|[Tt]he) (?=\w\w)", "", choice))
        if all(re.fullmatch(r"[A-Za-z]|and|or|[Bb]oth", token) for token in tokens):  # "A and B" names labels
            continue
        gap = r"[\W_]*(?:(?:an?|the) )?"
        pattern = rf"(\bnot (?:an? |the )?)?(?<![0-9A-Za-z-])(?<!\d[.,/]){gap.join(map(re.escape, tokens))}"
        flags = re.IGNORECASE if folded.count(choice.casefold()) == 1 else re.NOFLAG
        if tokens[0].casefold() not in text.casefold():  # saves compiling a pattern for each choice
            continue
        quote = re.compile(rf"{pattern}(?![0-9A-Za-z]|[.,/]\d)", flags)
        if (denials := quote.findall(text)) and not any(denials):
            letters.add(letter)
        text = quote.sub("|", text)
    return text, letters
