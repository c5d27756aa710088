"""Estimate a text's tokens with no tokenizer to download."""

import re

# As a small vocabulary splits: a word or eight letters of it, two signs, one digit. Counting bytes
# would halve the length of a sketch, which is mostly digits and signs.
_TOKEN = re.compile(r" ?[A-Za-z]{1,8}| ?[!-/:-@\[-`{-~]{1,2}|\s+|.")


def count_tokens(text: str) -> int:
    return len(_TOKEN.findall(text))
