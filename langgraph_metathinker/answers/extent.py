"""How far a labelled answer reaches: one line with remarks after it, or several lines of code or plan."""

import re

from langgraph_metathinker.answers.blocks import looks_like_code
from langgraph_metathinker.answers.forms import is_phrase, plain_text, unwrap
from langgraph_metathinker.answers.numbers import read_number

_ITEM = r"(?:[-*•]\ |\d{1,4}[.)]\ |\**(?:Step|Day|Week|Phase|Move)\ \d)"
_REMARK = (
    r"[*(]{0,2}(?:This|That|These|It|I|We|Note|Explanation|Reason(?:ing)?|Because|Since|Hope|Let\ me|Wait"
    r"|Check(?=:)|Verification|The\ (?:query|code|function|plan))\b(?!\ ?=)"
)
_NEXT_ANSWER = (
    r"[#* ]{0,9}(?i:(?:(?:so|thus|therefore),?\ )?(?:the\ )?(?:final\ )?ans(?:wer)?)\**(?::|\ is\b)"
)
_STOP = rf"\n(?={_NEXT_ANSWER}|ans\ =\ [-$]?[\d.,]++\s*+\Z|\#{{4}}\ ?-?\d++\s*+\Z|<answer>)|\Z"

_LIST_ITEM = re.compile(_ITEM)
_STARTS_REMARK = re.compile(_REMARK)
_ASSIGNMENT = re.compile(r"\s*+\w++ ?= ?\S")
_ARITHMETIC = re.compile(r"[-+*/×÷=()\d .,]++")
_SECOND_LINE = re.compile(r"[^\n]*+\n(?P<line>[^\n]*+)")
_LINE_END = re.compile(r"\n|\Z")
# Code may go on after a blank line in any way. Prose goes on only with an indent or a further step.
_CODE_END = re.compile(rf"\n\r?\n(?={_REMARK}|Question:|[A-Z][a-z]++,?\ [a-z]++\ [a-z])|{_STOP}")
_PROSE_END = re.compile(rf"\n\r?\n(?=\S)(?!{_ITEM}|(?:Then|Next|Second|Third|Finally)\b)|{_STOP}")


def end_of_answer(text: str, start: int, line: str) -> re.Match[str]:
    """Where the answer that begins with `line` at `start` ends. The match is empty at the end of the text."""
    second = _SECOND_LINE.match(text, start)
    following = second["line"].rstrip() if second else ""
    assignments = _ASSIGNMENT.match(line) and _ASSIGNMENT.match(following)
    if assignments or looks_like_code(line) or line.endswith(("(", "{", "[")):
        ending = _CODE_END
    elif is_list(line) or line.endswith(":") or not _stands_alone(line, following):
        ending = _PROSE_END
    else:
        ending = _LINE_END
    end = ending.search(text, start)
    assert end is not None  # each pattern matches at the end of the text
    return end


def is_list(text: str) -> bool:
    return _LIST_ITEM.match(text) is not None


def _stands_alone(line: str, following: str) -> bool:
    """Whether the line is a whole answer, so that what follows only comments on it."""
    if line.startswith(("\\[", "$$")):
        return False
    if _STARTS_REMARK.match(following):
        return True
    if _ARITHMETIC.fullmatch(line):
        return not _ARITHMETIC.fullmatch(following)  # a column of numbers or sums is one answer
    if is_phrase(line) and read_number(plain_text(unwrap(line))) is not None:
        return True
    is_brief = len(line.split()) <= 3 and not line.endswith((".", ","))
    return len(line) <= 4 or (is_brief and following.endswith((".", "!")))
