"""The words that may stand beside a number: scales, units, and qualifiers that change its meaning.

Two answers are compared by all their words, listed here or not. These lists only say which spellings are
one unit, and which words must not be left out when a bare number is compared or reported.
"""

import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _by_first(groups: str) -> dict[str, str]:
    """Maps each word of the comma-separated groups to the first of its group."""
    return {word: group.split()[0] for group in groups.split(",") for word in group.split()}


NUMBER_WORDS = re.findall(
    r"\w+",
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty",
)

SCALES = {
    word: int(float(size))
    for word, size in _by_first("""
        12 dozen dozens docena docenas douzaine douzaines dutzend,
        1e1 十, 1e2 hundred hundreds hundert 百 백,
        1e3 thousand thousands mil mille mila tausend ribu grand milliers nghìn
            тыс тысяча тысячи тысяч ألف آلاف हजार 千 천,
        1e4 万 萬 만, 1e5 lakh lakhs लाख, 1e7 crore crores करोड़, 1e8 亿 億 억,
        1e6 million millions millón millones milhão milhões milione milioni millionen mio miljoen juta
            milyon milion miliony milionów triệu
            млн миллион миллиона миллионов مليون,
        1e9 billion billions bn milliard milliards milliarde milliarden mrd miliardi bilhões
            млрд миллиард миллиарда миллиардов,
        1e12 trillion trillions 兆
    """).items()
    if not word[0].isdigit()
}

# Each unit's symbol, then its other names in the singular.
_UNITS = _by_first("""
    $ US$ dollar usd dólar dólare buck, € euro eur, £ gbp, ¥ yen jpy 円, ₹ Rs rupee inr, ¢ cent, R$, ₩, ₽,
    % percent pct prozent, ° degree deg grad grado degré, rad radian, C celsius, F fahrenheit, K kelvin,
    mm millimeter millimetre, cm centimeter centimetre, m meter metre, km kms kilometer kilometre,
    inch inche, ft foot feet, yd yard, mi mile, mph, kph, acre, ha hectare, unit, sq square, cu cubic,
    mg milligram, g gram gramme, kg kgs kilogram kilo, t tonne, ton, lb lbs pound, oz ounce,
    mL ml milliliter millilitre, L l liter litre, cl, cc, gal gallon, tsp teaspoon, tbsp tablespoon,
    ms millisecond, s sec second, min minute, h hr hrs hour, day, wk week, mo month, yr yrs year,
    N newton, J joule, W watt, kW kilowatt, V volt, A amp ampere, Ω ohm, Hz hertz, Pa pascal, mol mole,
    cal calorie, kcal, atm, psi, rpm, bpm, ppm, dB, px
""")
_SI_SYMBOL = re.compile(r"[pnμmcdhkKMGT]?(?:[gmsLNJWVAFΩ]|Hz|Pa|Wh|Ah|eV|mol)|[kKMGT]i?[Bb](?:ps)?|[THSMB]")

# Words that say which way a number points. "$50 loss" is not "$50".
UP = _words("""
    more extra additional increase increased increases rise rises rose gain gains gained growth profit surplus
    higher greater larger bigger longer taller heavier older faster later late ahead up above over excess
    más mais aumento ganancia lucro hausse augmentation bénéfice mehr gewinn zunahme anstieg più
    больше прибыль прибыли рост 多 增加 增长 上涨 盈利 増加
""")
DOWN = _words("""
    less few fewer decrease decreased decreases fall falls fell drop drops dropped decline reduction reduced
    loss lose loses lost deficit debt short shortfall lower smaller shorter lighter younger slower cheaper
    colder earlier early ago behind down below under
    menos disminución pérdida prejuízo moins baisse diminution perte weniger wenig verlust abnahme meno
    меньше убыток убытка снижение 少 减少 下降 亏损 減少
""")
# Words that make a number a part of something else: a date, a time, a bound, a bearing or an expression.
BINDING = _words("""
    not or but except unless least most max maximum minimum minus negative plus remainder rest reste resto
    squared cubed factorial root base half halves thirds fourths fifths sixths eighths tenths hundredths
    am pm bc bce ad ce noon midnight north south east west northeast northwest southeast southwest
    clockwise counterclockwise anticlockwise billón billones billionen 月 월 割 折
""")
MONTHS = _words("""
    january february march april may june july august september october november december
    jan feb mar apr jun jul aug sep sept oct nov dec
    janvier février mars avril mai juin juillet août septembre octobre novembre décembre
    enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre
    janeiro fevereiro março maio junho julho setembro outubro novembro dezembro
    januar februar märz juni juli oktober dezember januari februari maart mei augustus
    gennaio febbraio aprile maggio giugno luglio settembre ottobre dicembre
    января февраля марта апреля мая июня июля августа сентября октября ноября декабря
""")
LISTED_QUALIFIERS = UP | DOWN | BINDING | MONTHS
# Chinese and Japanese put no space around a word.
UNSPACED_DIRECTION = re.compile("|".join(sorted(word for word in UP | DOWN if word > "\u2e80" and word[1:])))

# After a unit, these start a phrase that only says what was measured: "42 grams of protein".
CONNECTIVES = _words("of per in for on at to from with")
SHORT_WORDS = CONNECTIVES | _words(
    "a an is it as be by do he we no so if my up am pm de du en le la el di zu im"
)


def unit_symbol(word: str) -> str | None:
    """The one spelling of a unit of measure. Case tells symbols apart: mW is not MW."""
    if word in _UNITS or _SI_SYMBOL.fullmatch(word):
        return _UNITS.get(word, word)
    return _UNITS.get(word.casefold()) or _UNITS.get(singular(word)) if len(word) > 2 else None


def singular(word: str) -> str:
    """The word in lower case and without a plural s, which is enough to match it with itself."""
    word = word.casefold()
    return word.removesuffix("s") if len(word) > 3 else word
