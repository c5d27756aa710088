"""What a question asks for, as far as that decides how much of an answer may be left out.

The cues are mostly English. Where none is found, the reader keeps more of the answer, not less.
"""

import re

from langgraph_metathinker.answers import words
from langgraph_metathinker.answers.quantities import MAYBE_VARIABLE, Quantity

# A question ends with what it asks, so a long one costs no more to read than a short one.
_MAX_READ = 2000

_SENTENCE = re.compile(r"(?:[^.!?？。\n]|\.(?=\S))++[.!?？。]?")
_HOW_MUCH = re.compile(r"\b(?:how (?:many|much|long|far|old|tall|fast)|number of)\b", re.IGNORECASE)
_SEVERAL_THINGS = re.compile(
    r"(?:\b(?:how|what|which|who|when)\b.{0,200}|^\W*(?:is|are|can|does|do|will)\b.{0,200})"
    r"\band,? (?:if so,? )?(?:by |at |in |for )?(?:how|what|which|who|when|why)\b"
    r"|\bhow many of each\b|\brespectively\b|[?？].*[?？]|\b(?:find|for|are) [a-z](?:, [a-z])*,? and [a-z]\b",
    re.IGNORECASE,
)
_NOT_A_NUMBER = re.compile(
    r"(?:^\W*|, )(?:who|whose|which(?! (?:number|value|integer|year)))\b"
    r"|^\W*(?:is|are|was|were|do|does|did|can|could|will|would|should|has|have)\b(?! you\b).*\?"
    r"|\b(?:yes or no|true or false)\b",
    re.IGNORECASE,
)
_ORDER = re.compile(
    r"\b(?:sort\w*|rank\w*|arrange|(?<!any )order\w*|(?:a|de)scending|sequence|coordinates|next \w+"
    r"|(?:small|larg|low|high)est to|ordena\w*|trie[rz])\b|排序|排列|顺序",
    re.IGNORECASE,
)
_SEVERAL_CHOICES = re.compile(
    r"""
      \b(?:select|choose|pick|check|mark|tick|identify|list|name|which|what)\ (?:the\ |any\ )?
        (?:all|every|each|both|two|three|four|[2-4])\b
    | \b(?:that\ apply|one\ or\ more|more\ than\ one|multi-?select)\b
    | \b(?:multiple|several)\ (?:answers|correct|options|choices|select)
    | \bwhich\b (?:(?!\b(?:is|was|that|if)\b)[^.?,]){0,60}? \b(?:are|were)\b
    | \bwhich\ (?:of\ the(?:se|\ following)\ )? [a-z]{2,}[^\Wsui]s\ (?!the\b|an?\b) [a-z]*[^\Ws]\b
    | \b(?:todas\ las|todos\ los|todas\ as|cuáles|quais|toutes\ les|tous\ les|lesquel(?:le)?s|quel(?:le)?s
         |alle\ (?:zutreffenden|richtigen)|mehrere|welche\b[^.?]{0,60}\bsind|какие|выберите\ все)\b
    | 多[选選项]|不定项|哪些|哪几|すべて選|全て選|複数|[2-4２-４二三]つ選|모두\ 고
    """,
    re.IGNORECASE | re.VERBOSE,
)
_ASKED_UNIT = re.compile(r"\b(?:how many|in) (?:more |total )?([^\W\d_]+)", re.IGNORECASE)
_HAS_VARIABLES = re.compile(r"(?<!\d) [b-z]\b|\d[a-z] ?[-+*=]|(?i:simplify|expand|in terms of)")
_COUNTS_ARRANGEMENTS = re.compile(r"\d!|factorial|\bways\b|arrang|permut|order", re.IGNORECASE)


def allows_several_choices(question: str) -> bool:
    """Whether more than one choice may be right, as in "Select all that apply" or "Which are mammals?"."""
    return any(_SEVERAL_CHOICES.search(end) for end in {question[:_MAX_READ], question[-_MAX_READ:]})


def wants_one_number(question: str) -> bool:
    """False if the question asks for several things, for a name, or for a yes or no."""
    request = _request(question)
    is_numeric = _HOW_MUCH.search(request) or not _NOT_A_NUMBER.search(request)
    return bool(is_numeric) and not _SEVERAL_THINGS.search(request)


def wants_several_things(question: str) -> bool:
    return _SEVERAL_THINGS.search(_request(question)) is not None


def wants_an_order(question: str) -> bool:
    """Whether `3, 5` and `5, 3` would be different answers."""
    return wants_several_things(question) or _ORDER.search(question[-_MAX_READ:]) is not None


def may_want_a_factorial(question: str) -> bool:
    return _COUNTS_ARRANGEMENTS.search(question[-_MAX_READ:]) is not None


def asked_units(question: str) -> list[str]:
    """The words after "how many" or "in", of which one may be the unit or the scale to answer in."""
    return _ASKED_UNIT.findall(_request(question))


def amount_is_enough(quantity: Quantity, question: str) -> bool:
    """Whether the amount alone says all that the quantity does, to someone who asked this question."""
    if not (quantity.qualifiers or quantity.aside):
        return True
    return wants_one_number(question) and all(
        _goes_without_saying(each, question) for each in quantity.qualifiers
    )


def _goes_without_saying(qualifier: str, question: str) -> bool:
    """ "How much more does it cost?" already says "more", so "$5 more" is 5. "$5 less" is not."""
    request, question = _request(question).casefold(), question[-_MAX_READ:]
    asked = set(re.findall(r"\w+", request))
    how_much = bool(_HOW_MUCH.search(request)) and "change" not in asked
    if qualifier == MAYBE_VARIABLE:
        return bool(how_much or re.search(r"\d", question)) and not _HAS_VARIABLES.search(question)
    if qualifier in words.MONTHS:
        return False
    if qualifier in words.BINDING:
        return qualifier in asked and how_much and qualifier != "or"
    if qualifier in words.UP | words.DOWN:
        same, opposite = (words.UP, words.DOWN) if qualifier in words.UP else (words.DOWN, words.UP)
        if asked & opposite:
            return qualifier in asked and "or" not in asked
        is_mentioned = qualifier in re.findall(r"\w+", question.casefold())
        return bool(asked & {*same, "difference"}) or (how_much and (is_mentioned or same is words.UP))
    return how_much or words.singular(qualifier) in question.casefold()


def _request(question: str) -> str:
    """The sentences that ask something, or else the last one."""
    sentences = [each.strip() for each in _SENTENCE.findall(question[-_MAX_READ:]) if each.strip()]
    return " ".join([each for each in sentences if each.endswith(("?", "？"))] or sentences[-1:])
