"""Cheap signs, in a reply itself, that its answer is wrong. A router learns what each is worth."""

import math
import re
from typing import Literal

from langgraph_metathinker.selection.router.sums import is_close, redo_sums

Sign = Literal["slip", "unreached", "odd_answer", "hedge", "length"]

# An answer is settled at the end of a reply, so only this much of it is read.
_MAX_CHARACTERS = 20_000
_NUMBER = re.compile(r"\d{1,15}(?:,\d{3}){0,5}(?:\.\d{1,15})?")
_HEDGE = re.compile(r"\b(?:however|but|wait|assum\w+|approx\w*|round\w*|might|seems?|unclear)\b|≈", re.I)


def read_signs(reply: str, answer: str) -> dict[Sign, float]:
    reply = reply[-_MAX_CHARACTERS:]
    sums = redo_sums(reply)
    value = float(answer) if re.fullmatch(r"-?\d{1,15}(?:\.\d{1,15})?", answer) else None
    # The reply's last number is the answer itself. The working should end on the one before it.
    endings = [*sums.results[-1:], *numbers_in(reply)[-2:-1]]
    return {
        "slip": sums.slips > 0,
        "unreached": value is not None
        and bool(sums.results)
        and not any(is_close(ending, value) for ending in endings),
        "odd_answer": value is not None and (value <= 0 or not value.is_integer()),
        "hedge": bool(_HEDGE.search(reply)),
        "length": math.log1p(len(reply)),
    }


def numbers_in(text: str) -> list[float]:
    return [float(number.replace(",", "")) for number in _NUMBER.findall(text)]
