"""Read a number together with everything that is said about it, so that nothing is dropped unseen."""

import re
from dataclasses import dataclass, replace
from decimal import Context, Decimal
from fractions import Fraction

from langgraph_metathinker.answers import words
from langgraph_metathinker.answers.notation import MATH_WORD, plain_text


@dataclass(frozen=True)
class Quantity:
    """`x = $50 loss (see above)` has the label x, the amount 50, a unit, a qualifier and an aside."""

    amount: str
    unit: tuple[str, ...] = ()
    qualifiers: tuple[str, ...] = ()
    """Words that may change what the amount means, so that it cannot stand for the answer alone."""
    label: str = ""
    aside: str = ""


MAYBE_VARIABLE = "variable"
"""The qualifier of `2m`, which may be two metres or twice m."""

_SCALE = "|".join(sorted(words.SCALES, key=len, reverse=True))
_CURRENCY = r"(?:US|R)?\$|[€£¥₹₩₽]|USD|EUR|Rs\.?"
# The guards on both sides keep a piece of 3,5 or 3:45 or 1.2.3 or 2^10 from passing as a number.
NUMBER = re.compile(
    rf"""
    (?<![0-9A-Za-z_^/.]) (?<![0-9][,:])
    (?: (?<!\)) (?P<sign>[-+]) )? (?: (?P<currency>{_CURRENCY})\ ? (?P<late_sign>-)? )?
    (?: (?: (?P<whole>[0-9]{{1,9}})\ )? (?P<top>[0-9]{{1,50}}) \ ?/\ ? (?P<bottom>-?(?=0*+[0-9])[0-9]{{1,50}})
      | (?P<decimal> (?: [1-9][0-9]{{0,2}} (?: (?:,[0-9]{{3}}){{1,30}} | (?:\ [0-9]{{3}}){{1,30}} )
                       | [1-9][0-9]? (?:,[0-9]{{2}}){{1,9}} ,[0-9]{{3}}   # as in India
                       | [0-9]{{1,100}} | (?=\.[0-9]) ) (?:\.[0-9]{{1,100}})? )
        (?: (?: [eE] | \ ?[*x]\ ?10\^ ) (?P<exponent>[-+]?[0-9]{{1,2}}) )?
        (?P<scale> (?(currency) \ ?[kKMB]\b | (?!) )
                 | (?: \ ?(?i:{_SCALE}) (?![a-zA-Zà-ÿа-я]) (?!(?<=千)[克米瓦卡焦]) ){{1,3}} )?
    )
    (?! [0-9] | [.,:/][0-9] | \^(?!\(?(?:st|nd|rd|th)\b) )
    """,
    re.VERBOSE,
)
_MONEY_SCALES = {"k": 10**3, "m": 10**6, "b": 10**9}
_EXACT = Context(prec=300)

_NAME = r"[^\W\d][\w']*+"
LABEL = re.compile(
    rf"(?P<name>d\w/d\w|{_NAME}(?:\([\w, ]++\)|(?: {_NAME}){{0,3}})|\({_NAME}(?:, ?{_NAME})++\))"
    r" ?(?:[=≈∈] ?|: )"
)
_LEAD_IN = re.compile(r"(?i:about|approximately|approx\.|around|roughly|exactly) |[~≈=] ?|[约約]")
REASON = re.compile(
    r"(?:[,;.]| -)? \(?(?:because|since(?! \d{4})|porque|parce que|weil|потому что)\b.*|,? ?因为.*", re.I
)
_CITATION = re.compile(r"(?<=[\w.,%]) (?:\[\^?\d{1,3}\])++|【\d[^】]{0,40}】")
_ASIDE = re.compile(
    r"""
      \ \( (?P<bracketed> (?:[^()]|\([^()]*+\))++ ) \) $
    | (?: [.!]\ (?=[A-Z(]) | (?:[,;]|\ -|\ ?—)\ ?(?=(?:so|as|which|that|this|it|i\.e|in\ total|rounded)\b) )
      (?P<remark>.+)
    | (?: [,;]\ | \ -\ | \ ?—\ ? ) (?P<addition>\D+) $
    """,
    re.VERBOSE,
)
_WORKING = re.compile(r"(?:[\d $%+*/.,=≈()-]|(?<=\d )x(?= \$?\d))+")

_LETTER = r"(?:[^\W\d_]|[\u0300-\u036f\u0900-\u0eff])"  # with the vowel signs of Indic scripts and Thai
_WORD = re.compile(rf"{_LETTER}++(?:'[a-z]++)?")
_UNIT_PART = re.compile(rf"((?:US|R)\$|(?:[A-Z]-)?{_WORD.pattern}|[%°$€£¥₹₩₽¢])(\^-?\d)?")
_FILLER = re.compile(
    r"^\^?\(?(?:st|nd|rd|th)\b\)?|\b(?:in total|in all|total|altogether|exactly|approximately|the)\b"
    r"|\b(?:old|long|tall|wide)$|(?:です|입니다|!)$"
)
_PER = re.compile(r"\b(?:an?|each|every) (?=[a-z]{2})|/")
_ABBREVIATION = re.compile(r"\b([a-zA-Z])\.([a-zA-Z])\b\.?")
# No unit is spelled like these: "91 is prime", "12 missing", "50 owed".
_SAYS_MORE = re.compile(r"is|are|and|each|(?!remaining|red$)[a-z]{2,}(?:ed|ing)")
# Three letters are a product of variables if they could not be a word: mgh, abc.
_VARIABLES = re.compile(r"[a-zA-Zα-ω]{1,2}|[b-df-hj-np-tv-xz]{3}|abc|[a-z]?[xyz]{2,3}")


def read_quantity(text: str) -> Quantity | None:
    """The quantity that a plain text consists of, such as `about $1,250 a day (5 * 250)`."""
    text = REASON.sub("", _CITATION.sub("", text))
    if text.lower() in words.NUMBER_WORDS:
        return Quantity(str(words.NUMBER_WORDS.index(text.lower())))
    label = LABEL.match(text)
    text = text[label.end() :] if label else re.sub(r"^\(([^(),]+)\)$", r"\1", text)
    lead_in = _LEAD_IN.match(text)
    number = NUMBER.match(text, lead_in.end() if lead_in else 0)
    if number is None:
        return None
    aside = _ASIDE.search(text, number.end())
    quantity = _with_unit(number, text[number.end() : aside.start() if aside else None])
    if quantity and aside:
        quantity = _with_aside(quantity, aside)
    if quantity and label:
        qualifiers = _listed_qualifiers(label["name"]) + quantity.qualifiers
        return replace(quantity, label=label["name"], qualifiers=qualifiers)
    return quantity


def normal_form(number: re.Match[str]) -> str:
    """A match of NUMBER as an integer, a decimal without spare zeros, or a fraction in lowest terms."""
    sign = "-" if "-" in (number["sign"], number["late_sign"]) else ""
    if number["top"]:
        fraction = int(number["whole"] or 0) + Fraction(int(number["top"]), int(number["bottom"]))
        return str(-fraction if sign else fraction)
    size = Decimal(f"{re.sub('[, ]', '', number['decimal'])}e{number['exponent'] or 0}")
    for scale in re.findall(f"{_SCALE}|[kmb]", (number["scale"] or "").lower()):
        size = _EXACT.multiply(size, words.SCALES.get(scale) or _MONEY_SCALES[scale])
    return sign + format(size.normalize(_EXACT), "f") if size else "0"


def read_unit(text: str) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """The unit and the qualifiers in the words after a number, or None if the text is more than words."""
    text = _PER.sub(" per ", _FILLER.sub("", _ABBREVIATION.sub(r"\1\2", text)))
    text = words.UNSPACED_DIRECTION.sub(r" \g<0> ", text)
    if ".." in text or _UNIT_PART.sub("", text).strip(" .*-'"):
        return None
    unit: list[str] = []
    qualifiers: list[str] = []
    measured = described = False
    for word, power in _UNIT_PART.findall(text):
        symbol, lower = words.unit_symbol(word), word.casefold()
        is_listed = lower in words.LISTED_QUALIFIERS and not (lower in words.MONTHS and "in" in unit)
        is_algebra = power or MATH_WORD.fullmatch(word) or _VARIABLES.fullmatch(word)
        if is_algebra and not (symbol or is_listed or word in words.SHORT_WORDS):
            return None
        described = described or lower in words.CONNECTIVES
        # A number has one unit. A word after it says something more: "20% cheaper", "5 Grad unter Null".
        if is_listed or _SAYS_MORE.fullmatch(lower) or (measured and not symbol and not described):
            qualifiers.append(lower)
        else:
            unit.append((symbol or words.singular(word)) + power)
            measured = measured or symbol not in (None, "sq", "cu")
    spelling = re.sub(
        r"(sq|cu) (\w+)", lambda area: f"{area[2]}^{2 if area[1] == 'sq' else 3}", " ".join(unit)
    )
    spelling = spelling.replace("mph", "mi per h").replace("kph", "km per h").replace("$ $", "$")
    return tuple(spelling.split()), tuple(qualifiers)


def _with_unit(number: re.Match[str], tail: str) -> Quantity | None:
    attached = re.match(r"(?!(?:st|nd|rd|th)\b)[a-zA-Z]+", tail)
    if attached and not words.unit_symbol(attached[0]):  # 6ab
        return None
    names = [name for name in re.findall(r"\b[A-Z][a-z]{2,}", tail) if not words.unit_symbol(name)]
    if len(names) > 1 or tail == "!":  # 10 Downing Street, or a factorial
        return None
    if (read := read_unit(f"{number['currency']} {tail}" if number["currency"] else tail)) is None:
        return None
    unit, qualifiers = read
    if attached and (len(attached[0]) == 1 or attached[0] == "mg"):
        qualifiers = (*qualifiers, MAYBE_VARIABLE)
    return Quantity(normal_form(number), unit, qualifiers)


def _with_aside(quantity: Quantity, aside: re.Match[str]) -> Quantity | None:
    text = aside["bracketed"] or aside["remark"] or aside["addition"]
    said = [word.casefold() for word in _WORD.findall(text)]
    is_prose = any(words.unit_symbol(word) or len(word) > 2 for word in said if not MATH_WORD.fullmatch(word))
    if not (is_prose or _WORKING.fullmatch(text)):  # 2 (x + 1)
        return None
    if aside["addition"]:  # "$100, vendor A"
        qualifiers = tuple(said)
    else:  # a long remark explains the number; a short one may be a part of it: "5 (loss)", "2 (or 3)"
        is_part = len(said) <= 3 or said[0] in ("or", "but", "plus", "remainder")
        qualifiers = _listed_qualifiers(text) if is_part else ()
    return replace(quantity, qualifiers=quantity.qualifiers + qualifiers, aside=text)


def _listed_qualifiers(text: str) -> tuple[str, ...]:
    return tuple(word for word in _WORD.findall(text.casefold()) if word in words.LISTED_QUALIFIERS)


_EMPHASIS = re.compile(r"\*\*([^*]+)\*\*(?!:)")
_OPERATION = re.compile(r"[\d)] ?[-+*/x] ?[$(]?\d|\) ?[-+*/x]? ?\(")
_CLOCK_OR_DATE = re.compile(
    r"\d:\d|\d,\d{1,2}\b|\d ?[ap]\.?m\b|(?:Jan|Febr)uary \d|(?:March|April|May|June|July|August|[a-z]ber) \d",
    re.IGNORECASE,
)
_CIRCUMSTANCE = re.compile(
    r"\b(?:in|after|for|over|during|within|on|from|with|at|by|all|the|per|every) "
    r"(?:(?:[a-z]+ing|first|last|next|its|his|her|their) )?$",
    re.IGNORECASE,
)
_PURPOSE = re.compile(
    r"\b(?:needs?|takes?|took|costs?|spends?|spent|uses?) \$?\d[\d.,]*(?: (?!and )[a-z]+){0,4} to [a-z]+ $"
)
_ADJECTIVE = re.compile(r"-[a-z]{3}")
_BOUND = re.compile(
    r"(?:\b(not|least|most|minus|negative|remainder|root|half|twice|or)(?: of)?|(than|n't|[<>≤≥≠])) ?$"
)
_SECOND_OF_TWO = re.compile(r"\d%?(?: [^\W\d]+){0,2},? (?:and|or) $")
_UNIT_END = re.compile(
    r"[,;:()]|[.!](?: |$)| (?:in|for|on|at|to|from|with|after|when|that|than|left)\b| \$?\d"
)


def emphasized(sentence: str) -> list[str]:
    """The bold parts of a sentence, but for headings such as **Total**:."""
    return _EMPHASIS.findall(sentence)


def quantity_in_sentence(sentence: str) -> Quantity | None:
    """The quantity that a sentence concludes with. Its label is the whole sentence."""
    plain = _CITATION.sub("", plain_text(sentence))
    number = _emphasized_number(sentence, plain) or _concluding_number(plain)
    if number is None:
        return None
    before, after = number.string[: number.start()], number.string[number.end() :]
    quantity = _with_unit(number, _UNIT_END.split(after, maxsplit=1)[0])
    # Letters that touch the number and are no unit make it a part of an expression.
    quantity = quantity or Quantity(normal_form(number), qualifiers=("or",) * bool(re.match("[a-z]", after)))
    clause = f"{before.rpartition(', ')[2]} {after.partition(', ')[0]}"
    qualifiers = [word for word in _listed_qualifiers(clause) if word in words.UP | words.DOWN]
    qualifiers += [word for word in quantity.qualifiers if word in words.BINDING | words.MONTHS]
    if bound := _BOUND.search(before):
        qualifiers.append(bound[1] or "not")
    if _SECOND_OF_TWO.search(before) and len(emphasized(sentence)) != 1:  # "6 hens and 4 goats"
        qualifiers.append("or")
    return replace(quantity, qualifiers=tuple(qualifiers), label=plain.rstrip("."))


def _emphasized_number(sentence: str, plain: str) -> re.Match[str] | None:
    for bold in map(plain_text, reversed(emphasized(sentence))):
        if read_quantity(bold):
            return NUMBER.search(plain, max(0, plain.rfind(bold))) or NUMBER.search(bold)
    return None


def _concluding_number(plain: str) -> re.Match[str] | None:
    """The number after the last `=`, or else the last one that is more than a circumstance."""
    _, equals, plain = plain.rpartition("=")
    plain = re.sub(r" \([^()]*\)", "", plain) if NUMBER.search(plain.partition(" (")[0]) else plain
    numbers = list(NUMBER.finditer(plain))
    is_sum = _OPERATION.search(NUMBER.sub("0", plain).replace("00", "0-0"))
    if not numbers or is_sum or _CLOCK_OR_DATE.search(plain):
        return None
    if equals:
        return numbers[0]
    free = [each for each in numbers if not _is_circumstance(each)]
    return (free or numbers)[-1]


def _is_circumstance(number: re.Match[str]) -> bool:
    """As the 2 is in "$90 in 2 weeks", "$90 for a 2-week job" and "$90 to buy 2 coats"."""
    before, after = number.string[: number.start()], number.string[number.end() :]
    return bool(_CIRCUMSTANCE.search(before) or _PURPOSE.search(before) or _ADJECTIVE.match(after))


# "p = 3 and q = 16, so p + q = 19"
_FINAL_EQUATION = re.compile(r", (?:so|thus|therefore|hence),? ([^=,]{1,40})= ?([^=]{1,40})$")
_ALGEBRA = re.compile(r"\b(?:sqrt|pi\b)|\d(?:pi|sqrt|[a-z]\b)|\^|\b[a-z] ?[-+*/=<>]|[-+*/] ?[a-z]\b")
_NAME_IN_COMMAS = re.compile(r", [A-Z][a-z]+,(?= (?!(?:and|or|then)\b)[a-z])")
_COUNTED_SUBJECT = re.compile(
    r" [a-z][a-z ]* (?:will|would|costs?|weighs?|takes?|holds?|makes?|needs?|are|is) "
)


def quantity_for_given_count(plain: str, question: str) -> Quantity | None:
    """The result of "8 pens will cost $12", if the question gives the 8 and not the 12."""
    count = NUMBER.match(plain)
    if not (count and _COUNTED_SUBJECT.match(plain, count.end())):
        return None
    result = quantity_in_answer(plain[count.end() :].lstrip())
    if result is None:
        return None
    given = {normal_form(number) for number in NUMBER.finditer(question)}
    return result if normal_form(count) in given and result.amount not in given else None


def quantity_in_answer(phrase: str) -> Quantity | None:
    """The result of an answer that is written as a sum or a sentence. Algebra, lists and plans have none."""
    plain = plain_text(phrase)
    if conclusion := _FINAL_EQUATION.search(plain):
        result = read_quantity(conclusion[2])
        return result and replace(result, label=conclusion[1])
    if _ALGEBRA.search(plain.replace(" x ", " * ")):
        return None
    if "=" in plain:
        *working, last = re.split("[=≈]", plain)
        has_parts = any(re.search(r"[,;] | and ", side) for side in working[1:])  # "hens = 6, goats = 4"
        result = None if has_parts else read_quantity(last.strip())
        return result and replace(result, label="=".join(working))
    is_sentence = len(re.findall(r"[^\W\d_]{2,}", plain)) >= 2 and not NUMBER.match(plain)
    breaks = re.findall(r"[,;] |\bthen\b|->|→", _NAME_IN_COMMAS.sub("", plain))
    is_plan = len(breaks) >= 2 or " or " in plain
    # "Vendor A, by $100" and "Ann: 5, Bob: 7" are lists of parts, since no clause holds the number.
    is_list = re.search(r"[,;] (?:\w+:? )?[-$€£]?\d[\d,.]*%?(?: \w+)?$", plain)
    bold = emphasized(phrase)
    is_set_apart = len(bold) == 1 and read_quantity(plain_text(bold[0]))
    has_result = not is_list and (is_set_apart or (is_sentence and not is_plan))
    return quantity_in_sentence(phrase) if has_result else None
