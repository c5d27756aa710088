"""Find the places where a reply says "this is my answer", and how far each answer reaches."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from langgraph_metathinker.answers.notation import is_phrase, plain_text, unwrap
from langgraph_metathinker.answers.parts import FENCED_BLOCK, code_of, looks_like_code, own_words
from langgraph_metathinker.answers.quantities import Quantity, read_quantity


@dataclass(frozen=True)
class Mark:
    """The text that a marker points at."""

    text: str
    complete: bool  # its end was seen, so a cut cannot have shortened it
    fenced: bool = False
    in_passing: bool = False  # "the answer is ...", which may be only a remark
    quoted: bool = False

    @property
    def is_definite(self) -> bool:
        """It has a label, or else names a number or a letter, as "the answer is simple" does not."""
        return bool(self.text and (not self.in_passing or re.search(r"\d|\b[A-Z]\b", self.text)))


_ANSWER = (
    "answer|respuesta|resposta|réponse|antwort|endantwort|risposta|antwoord|odpowiedź|odpověď|"
    "svar|cevap|yanıt|jawaban|đáp[ ]án|ответ|відповідь|απάντηση|الإجابة|الجواب|תשובה|उत्तर|คำตอบ|"
    "উত্তর|پاسخ|جواب|jibu"
)
_ANSWER_CJK = "答案|答え|解答|回答|정답|답변|답|答"
_QUESTION_LABEL = "pregunta|pergunta|frage|вопрос|问题|問題|題目|题目|문제"
_FINAL = "final|finale|definitiva|correcta|correta|correcte|akhir"

_MARKER = re.compile(
    rf"""
      (?P<block> (?<![`~]) (?:`{{3,}}+|~{{3,}}+) [^`\n]{{0,40}} \n )
    | (?P<tag> <(?:final_)?answer> )
    | (?P<box> \\(?:boxed|fbox) \ ? \{{ )
    | (?P<json> "(?:final_)?answer" \ ? : \s{{0,9}} | \b(?-i:Answer)\( (?=") )
    | (?P<label>
          (?: (?<![^\W_]) (?<!\bto\ ) (?:{_ANSWER}) (?:\ (?:{_FINAL}))? | {_ANSWER_CJK} )
          [*_]{{0,3}} \ ? [:：]
        | 【(?:{_ANSWER_CJK})】 [:：]?
        | ^ [#* ]{{1,9}} (?:final\ )? answer \**+ [ \r]*+ $
        | ^ \#{{4}} (?= \ ? [^\n]{{1,80}}+ (?: \s*+ \Z | \s++ (?:question|q): ) ) (?!\ ?[#*]|\ step)
        | (?<!\S) \#{{4}} (?= \ ? [-$]? [\d.,/]++ [ \r]*+ $ )
        | ^ (?: ans\ ?[=:] | (?-i:A): (?= \ [-$]?[\d.,/]++ \s*+ \Z ) )
      )
    | (?P<phrase>
          \b (?:{_ANSWER}|(?:correct|best)\ (?:choice|option)) (?:\ (?:{_FINAL}))?
          \ (?:is|would\ be|should\ be|must\ be|es|é|est|ist|lautet|è) \b (?!\ not\b)
          (?: \ (?:actually|therefore|thus|simply|as\ follows|the\ following) (?=:) )? [*_]{{0,3}} :?
        | 答案[是为為][:：]? | 答えは | 정답은
      )
    | (?P<next_question> ^ (?:question|q|problem|{_QUESTION_LABEL}) \ ?[:：] )
    """,
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_TAG_END = re.compile(r"</(?:final_)?answer>|(?=<(?:final_)?answer>)|\Z", re.IGNORECASE)
_BRACE = re.compile(r"\\[{}]|[{}]|\n\n")
_JSON_VALUE = re.compile(r'"(?:[^"\\\n]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"|[-\w.+]++(?=\s*+[,}])')
_GAP = re.compile(r"(?:[*_]{1,3}(?=\s|\Z))?\s*+")
_LINE_END = re.compile(r"\n|\Z")
_SENTENCE_END = re.compile(r"(?<=[.!])(?<![ (][A-Z]\.) (?=[A-Z])|。|\n|\Z")
_PLACEHOLDER = re.compile(
    r"\.{3}|…|[<\[](?:your |the )?(?:final )?(?:answer|number|letter|expression)(?: here)?[>\]]", re.I
)
_QUESTION = re.compile(r"[A-Z][a-z'’]++ .*\w\?")
_MAX_NESTING = 3
# What stands before a marker shows that it is not the reply's own answer.
_WRONG = re.compile(
    r"\b(?:wrong|incorrect|tempting|naive|mistaken|common|trap|intuitive) \**$|错误的?$", re.I
)
_SUPPOSED = re.compile(
    r"\b(?:if|had|otherwise|(?:might|may|often|would) (?:think|say|guess))\b[^.\n]*$", re.I
)
# Two boxes are parts of one answer if no more than a unit, an "and" and a label stand between them.
_DELIMITERS = r"(?:[\s$*]|\\[()\[\],; ]|\\q?quad){0,12}+"
_BOX_LABEL = re.compile(r"(?<![\w\\^+*/-])(?<![-+*/] )([a-zA-Z](?:_\w)?) ?= ?[$\\( ]{0,3}$")
_NEXT_BOX = re.compile(
    rf"{_DELIMITERS}(?P<joint>(?:[,;，、]{_DELIMITERS})?"
    rf"(?:\\text ?\{{ ?)?(?:and|or|和|或)(?: ?\}})?|[,;，、])?"
    rf"{_DELIMITERS}(?:(?P<label>[a-zA-Z](?:_\w)?) ?= ?{_DELIMITERS})?\\boxed ?\{{"
)
_BOX_UNIT = re.compile(
    r"(?:\$|\\\)|\\[,; ]| ){0,4}+(?P<unit>\\(?:text|mathrm) ?\{[^{}]{1,30}\}|\\?%|"
    r"(?!(?:is|as|and|or|so|which)\b)[^\W\d_][\w/^]{0,20}(?: (?!(?:and|or)\b)[^\W\d_]{2,20}){0,2}"
    r"(?=[.,;]| and |\s*+\Z|\n))"
)


def find_marked(text: str) -> str | None:
    """The text that the last explicit answer marker points at, as written, or None if there is none."""
    return next((mark.text for mark in reversed(find_marks(text)) if mark.text), None)


def find_marks(text: str) -> list[Mark]:
    """Every marked answer in order. Of markers inside one another, the innermost counts.

    A quoted one counts only if the model gives none in its own words.
    """
    marks = list(_scan(text))
    has_own = any(mark.is_definite and not mark.quoted for mark in marks)
    return [_innermost(mark) for mark in marks if not (has_own and mark.quoted)]


def marked_quantity(text: str) -> Quantity | None:
    """The quantity that a marked text consists of, if it is one."""
    return read_quantity(plain_text(unwrap(text))) if is_phrase(text) else None


def _innermost(mark: Mark) -> Mark:
    for _ in range(_MAX_NESTING):
        if mark.fenced or looks_like_code(mark.text):
            break
        if "\n" in mark.text and is_list(mark.text) and "\\boxed" not in mark.text:
            break
        text = unwrap(mark.text) if mark.text[:1] in '"“' and is_phrase(mark.text) else mark.text
        inner = [each for each in _scan(text) if each.text and not each.quoted]
        if not inner:
            break
        if inner[-1].in_passing and "\n" in mark.text and not marked_quantity(inner[-1].text):
            break
        mark = replace(inner[-1], complete=mark.complete or inner[-1].complete, in_passing=False)
    return mark


def _scan(text: str) -> Iterator[Mark]:
    """Read left to right and never look at the same text twice."""
    position, answered, labelled, own = 0, False, False, own_words(text)
    last_digit = -1 if "```" in text else max(map(own.rfind, "0123456789"))  # prose after code describes it
    while marker := _MARKER.search(text, position):
        mark, position = None, marker.end()
        match marker.lastgroup:
            case "next_question" if answered:
                return  # the model has run on into a question of its own
            case "block":
                mark, position = _inside_block(text, marker.start())
            case "tag":
                mark, position = _tagged(text, position)
            case "box":
                mark, position = _boxes(text, marker)
            case "json":
                mark, position = _json_value(text, position)
            case "label" | "phrase":
                mark, position = _labelled(text, marker)
                lead_up = text[max(0, marker.start() - 100) : marker.start()]
                if _WRONG.search(lead_up) or (labelled and mark.in_passing and _SUPPOSED.search(lead_up)):
                    mark = None
        quoted = own[marker.start()] == "\0"
        if mark and not (quoted and last_digit >= position):  # the model went on to a number of its own
            mark = replace(mark, quoted=quoted)
            answered = answered or (bool(mark.text) and not mark.quoted)
            labelled = labelled or (bool(mark.text) and not mark.in_passing)
            yield mark


def _inside_block(text: str, start: int) -> tuple[Mark | None, int]:
    """Markers in code do not count, but models also put fences around JSON and around plain working."""
    block = FENCED_BLOCK.match(text, start)
    assert block is not None
    last_line = code_of(block).rpartition("\n")[2]
    is_json = block["language"].strip() in ("", "json") and block["code"].lstrip().startswith("{")
    if is_json or last_line.startswith(("Answer:", "\\boxed")):
        return None, block.start("code")
    return None, block.end()


def _tagged(text: str, start: int) -> tuple[Mark, int]:
    end = _find(_TAG_END, text, start)
    contents = _trim(text[start : end.start()])
    if block := FENCED_BLOCK.search(contents):
        return Mark(code_of(block), bool(end[0] or block["closing"]), fenced=True), end.end()
    return Mark(contents, complete=bool(end[0])), end.end()


def _boxes(text: str, marker: re.Match[str]) -> tuple[Mark | None, int]:
    """A box with the unit after it, or a run of boxes as one answer: `x = \\boxed{5}, y = \\boxed{4}`."""
    first = _BOX_LABEL.search(text[max(0, marker.start() - 12) : marker.start()])
    label, position = first[1] if first else None, marker.end()
    parts: list[tuple[str | None, str]] = []
    while True:
        box, position = _boxed(text, position)
        if box is None:
            return None, position
        unit = _BOX_UNIT.match(text, position) if box.text[-1:].isdigit() else None
        if unit and marked_quantity(measured := f"{box.text} {unit['unit']}"):
            box, position = replace(box, text=measured), unit.end()
        parts.append((label, box.text))
        following = _NEXT_BOX.match(text, position)
        if not (following and (following["joint"] or (label and following["label"] not in (None, label)))):
            break
        label, position = following["label"], following.end()
    if len(set(parts)) == 1:
        return box, position
    joined = ", ".join(f"{name} = {part}" if name else part for name, part in parts)
    return replace(box, text=joined), position


def _boxed(text: str, start: int) -> tuple[Mark | None, int]:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        if brace[0] == "\n\n":
            return None, brace.end()
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return Mark(text[start : brace.start()].strip(), complete=True), brace.end()
    return Mark(text[start:].strip(), complete=False), len(text)


def _json_value(text: str, start: int) -> tuple[Mark | None, int]:
    value = _JSON_VALUE.match(text, start)
    if value is None or value[0] == "null":
        return None, start
    contents = json.loads(value[0], strict=False) if value[0].startswith('"') else value[0]
    contents = contents.encode(errors="replace").decode()  # "\ud800" is JSON, but could not be stored
    return Mark(contents.strip(), complete=True), value.end()


def _labelled(text: str, marker: re.Match[str]) -> tuple[Mark, int]:
    """A label points at the rest of its line, or at the block or paragraph that starts there or below."""
    gap = _find(_GAP, text, marker.end())
    start, below = gap.end(), "\n" in gap[0]
    in_passing = marker.lastgroup == "phrase" and not marker[0].endswith(":")
    end = _find(_SENTENCE_END if in_passing and not below else _LINE_END, text, start)
    line = text[start : end.start()].strip()

    introduces = line.endswith(":") and not in_passing
    if block := FENCED_BLOCK.match(text, _find(_GAP, text, end.start()).end() if introduces else start):
        return Mark(code_of(block), bool(block["closing"]), fenced=True), block.end()
    if below and _MARKER.match(text, start):
        return Mark("", complete=True), start
    # The prompt's placeholder is no answer, and nor is the question said again before the working.
    if _PLACEHOLDER.fullmatch(line) or (end[0] and _QUESTION.fullmatch(line)):
        return Mark("", complete=True), end.end()
    if below or not in_passing:
        end = end_of_answer(text, start, line)
    contents = _trim(text[text.rfind("\n", 0, start) if below else start : end.start()])
    if contents.count("**") == 1:  # the emphasis began before the marker: **Answer: 5**
        contents = re.sub(r"\*\*(\.?)$", r"\1", contents)
    return Mark(contents, complete=bool(end[0]), in_passing=in_passing), end.end()


def _trim(contents: str) -> str:
    """Without the space around it, except that the first of several lines keeps its indentation."""
    stripped = contents.strip()
    if "\n" not in stripped:
        return stripped
    _, newline, indent = contents[: contents.index(stripped)].rpartition("\n")
    return indent + stripped if newline else stripped


def _find(pattern: re.Pattern[str], text: str, start: int) -> re.Match[str]:
    """Search with a pattern that cannot fail."""
    found = pattern.search(text, start)
    assert found is not None
    return found


# How far a labelled answer reaches: one line with remarks after it, or several lines of code or of a plan.
_ITEM = r"(?:[-*•]\ |\(?[a-f]\)\ |\d{1,4}[.)]\ |\**(?:Step|Day|Week|Phase|Move)\ \d)"
_REMARK = (
    r"[*(]{0,2}(?:This|That|These|It|I|We|Note|Explanation|Reason(?:ing)?|Because|Since|Hope|Let\ me|Wait"
    r"|Check(?=:)|Verification|The\ (?:query|code|function|plan))\b(?!\ ?=)"
)
_NEXT_ANSWER = (
    r"[#*> ]{0,9}(?i:(?:(?:so|thus|therefore),?\ )?(?:the\ )?(?:final\ )?ans(?:wer)?)\**(?::|\ is\b)"
)
_STOP = rf"\n(?={_NEXT_ANSWER}|ans\ =\ [-$]?[\d.,]++\s*+\Z|\#{{4}}\ ?-?\d++\s*+\Z|<answer>)|\Z"

_LIST_ITEM = re.compile(_ITEM)
_STARTS_REMARK = re.compile(_REMARK)
_ASSIGNMENT = re.compile(r"\s*+\w++ ?= ?\S")
_ARITHMETIC = re.compile(r"[-+*/×÷=()\d .,]++")
_SECOND_LINE = re.compile(r"[^\n]*+\n(?P<line>[^\n]*+)")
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
    return _find(ending, text, start)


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
    if quantity := marked_quantity(line):
        # "6 hens" and then "4 goats" are two parts. "42" and then "6 bags of 7 make it." are not.
        second = marked_quantity(following) if len(following.split()) <= 4 else None
        return not (second and (quantity.unit or quantity.label) and (second.unit or second.label))
    is_brief = len(line.split()) <= 3 and not line.endswith((".", ","))
    return len(line) <= 4 or (is_brief and following.endswith((".", "!")))
