"""Recognise the puzzle in a question.

A false match is far worse than a miss: a variant with other rules would be "proved" unsolvable, while a
missed puzzle is still answered as an ordinary question. No list of variants is complete, so this works the
other way round: a question matches only if every word in it is one that the plain game is asked with.
"""

import re
import unicodedata

# The words that the plain game is asked with, in lower case: English first, then Spanish, Portuguese, French,
# Italian, German, Russian, Chinese and Japanese. A word that could change the rules or the task ("twice",
# "not", "some", "closest", "ways") must stay out.


def _words(text: str) -> list[str]:
    return text.split()


def _any_word(text: str) -> str:
    return rf"\b(?:{'|'.join(_words(text))})\b"


GAME_NAME = (
    r"\b(?:game|juego|jogo|jeu|gioco|игра)(?: (?:of|del?|do|du|в))?[ -]?24\b(?!,? ?\d+,)"
    r"|(?<!\d)24[ -]?(?:points? )?(?:game|puzzle|challenge|spiel)\b"
    r"|\bmath ?24\b|算?24 ?[点點]|^24(?=:)"
)

BEFORE_TARGET = (
    _any_word("""
        make makes making get gets getting reach reaches reaching obtain obtaining form produce produces
        create equal equals equaling equalling evaluates? results? resulting yields? gives? hit achieve
        arrive target goal into
        haz hacer obt[eé]n obtener consigue conseguir formar? llegar?   faça fazer obter obtenha chegar
        faire fais faites obtenir obtiens obtenez atteindre   ottieni ottenere
        mache? bilde erreiche   получи получить получите составь
    """)
    + "|算出|得到|得出|凑出|凑成|等于|结果为"
)
TARGET_FILLER = _any_word("to at in is of a an the number total result value exactly el le il die zahl число")
AFTER_TARGET = r"(?:be (?:made|reached|obtained)|(?:zu )?(?:machen|bilden|erreichen|erhalten))\b|を作|にし"

AND = _any_word("and y e et und и") + "|[&和と]"
SOURCE = _any_word("from use using with out numbers combine con com avec aus mit из usando") + "|[用使]"

# A digit that counts things, as in "use 4 numbers", and is not the end of a hand.
COUNT_DIGIT = r"(?<![\d,])(?<!\d )(?<!and )(?<!from )[2-6]"

# Remarks that leave the rules as they are, although they hold a number or a word that is otherwise refused.
_EXTRAS = _any_word("powers exponents exponentiation factorials? roots concatenation repeats reuse")
ASIDES = "|".join(
    [
        rf"{COUNT_DIGIT} (?:given |basic )?(?:numbers|digits|cards|operations)\b",
        rf"\b(?:no|without) {_EXTRAS}(?:,? (?:or |and )?{_EXTRAS})*",
        r"\b(?:in )?any order\b|\bstep[ -]by[ -]step\b|\b(?:exactly |only )?(?:one|1) time\b",
        r"\b(?:can't|cannot|can not) (?:solve|figure out|work out|find)\b",
        r"\b(?:is it|if it is|if it's|or is it) (?:im)?possible\b",
    ]
)

COUNTS = {"one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6}

OPERATIONS = [
    r"\+|加|" + _any_word("add adding addition plus sumas? soma addizione сложение"),
    r"(?<![^\W\d])-(?![^\W\d])|减|"
    + _any_word("subtract subtracting subtraction minus restas? soustraction"),
    r"[*×·]|乘|" + _any_word("x multiply multiplying multiplication multiplicación multiplicaciones"),
    r"[/÷]|除|" + _any_word("divide dividing division división divisiones"),
]

WORDS = frozenset(
    _words("""
    a all allowed an and answer appear are arithmetic as basic be brackets build by can card cards classic
    combination combine combined combining come could dealt digit digits do does each elementary equation
    every exactly explain expression figure final find following for formula four five six three two from
    game give given got hand have hello help here hey hi homework how i if in input integers is it just let
    lets m make math mathematical may me must my need needed number numbers of ok on once one only operation
    operations operators or out parentheses play playing please pls possible problem puzzle question
    reasoning rules s should show so solution solve standard steps stuck tell thank thanks that the them
    then there these think this those to try trying turn up us use used uses using usual value values want
    way we what which with work would write you your
    cada cómo como con de el la las los número números operaciones partir puedo puedes se sola solo una usa
    usando vez y   apenas com e operações os posso uma use
    à avec chaque chacun comment en et fois le les nombre nombres opérations peut seule une utilisant
    come i numeri ogni volta
    aus das dem den der die einmal genau ich jede kann man mit und wie zahl zahlen grundrechenarten
    из и как каждое один раз чисел числа число используя
    """)
)

UNSPACED_WORDS = _words("""
    请 用 使用 如何 怎么 怎样 这 四个 数字 数 每个 只能 只 一次 通过 四则 运算 计算 和 括号 游戏 吗 能 把
    を 使って で ください って る れ て には 四則演算 から
""")


MAX_LENGTH = 1000

_NUMBER = r"(?:0|[1-9]\d{0,17})(?!\d|\.\d)"
_GOAL = rf"(?<![\d.])(-?(?:[1-9]\d{{0,2}}(?:,\d{{3}})+(?![\d,])|{_NUMBER}))"
_TARGET = re.compile(
    rf"(?:{BEFORE_TARGET}|[-=]>|→)(?:[ :=]|{TARGET_FILLER})*{_GOAL}"
    rf"|{_GOAL} ?(?:{AFTER_TARGET}|(?=(?:from|using) \d))"
)
_HAND = re.compile(rf"(?<![\d.-]){_NUMBER}(?:(?:[ ,;、]|{AND})+{_NUMBER})+")
_COUNT = re.compile(
    rf"(?<!each )(?<!every )\b({'|'.join(COUNTS)}|{COUNT_DIGIT}) "
    r"(?:given |basic )?(of|numbers|digits|cards|operat)"
)
_BOLD = re.compile(r"(?<!\d)\*\*(\w[^*]*)\*\*(?!\d)")  # next to a digit, ** is a power
_GAME_NAME = re.compile(GAME_NAME)
_ASIDES = re.compile(ASIDES)
_OPERATIONS = [re.compile(names) for names in OPERATIONS]
_UNSPACED_WORDS = re.compile("|".join(sorted(UNSPACED_WORDS, key=len, reverse=True)))
_WORD_OR_SIGN = re.compile(r"\w+|[^\s.,:;?¿¡!'’\"“”`$()\[\]{}、。—-]")


def read_puzzle(question: str) -> tuple[list[int], int] | None:
    """The numbers and the target, or None unless the question is this puzzle under the usual rules."""
    if len(question) > MAX_LENGTH:
        return None
    if any(sign.isdigit() and not sign.isdecimal() for sign in set(question)):  # 2² would become 22
        return None
    text = unicodedata.normalize("NFKC", question).lower().replace("−", "-").replace("–", "-")
    text = _BOLD.sub(r"\1", re.sub(r"(?m)^ *[-*•] (?=\w)", "", text))
    text = re.sub(r"\btwenty[ -]four\b", "24", " ".join(text.split())).replace(" w/ ", " with ")
    if not _HAND.search(text):  # most questions leave here, before the costly patterns
        return None
    counts = _COUNT.findall(text)
    text = _ASIDES.sub(" | ", text)

    text, named = _GAME_NAME.subn(" | ", text)
    targets = {int((before or after).replace(",", "")) for before, after in _TARGET.findall(text)}
    text = _TARGET.sub(" | ", text)
    if named and not targets:
        targets = {24}
    hands = _HAND.findall(text)
    if len(targets) != 1 or len(hands) != 1:
        return None
    numbers = [int(number) for number in re.findall(r"\d+", hands[0])]
    rest = _HAND.sub(" | ", text)
    if not 2 <= len(numbers) <= 6 or not _asks_nothing_else(rest):
        return None
    # "Two of the numbers" and "one operation" are other games.
    for count, things in counts:
        if (COUNTS.get(count) or int(count)) != (4 if things == "operat" else len(numbers)):
            return None
    # "Do 3 and 4 make 12?" is a sum, not a puzzle.
    if len(numbers) < 4 and not named and not re.search(SOURCE, rest):
        return None
    return numbers, targets.pop()


def _asks_nothing_else(rest: str) -> bool:
    """Whether the rest of the question allows all four operations and holds only known words."""
    if len({bool(operation.search(rest)) for operation in _OPERATIONS}) > 1:
        return False
    if re.search(r"\*\*|//|[*/+,] ?!|\| !", rest.replace("| !", "|", 1)):  # power, floor division, factorial
        return False
    for pattern in (*_OPERATIONS, _UNSPACED_WORDS):
        rest = pattern.sub(" ", rest)
    return WORDS.issuperset(_WORD_OR_SIGN.findall(rest.replace("|", " ")))
