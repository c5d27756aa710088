"""Take a reply apart: its thinking, its quotations, its Confidence line and its named fields."""

import json
import re
from collections.abc import Sequence
from typing import Any

_THINK = r"(?:\w{1,12}:)?(?:think|thinking|thought|reasoning|scratchpad)"
# Model families spell the tags differently. The group `closing` is set for a tag that ends the thinking.
THINKING_TAG = re.compile(
    rf"""
      <{_THINK}> | \[THINK\] | ◁think▷ | <\|(?:begin_of_thought|start_thinking)\|> | <\|channel>thought
    | (?:<\|start\|>assistant)? <\|channel\|>(?:analysis|commentary)<\|message\|>
    | (?P<closing>
          </{_THINK}> | \[/THINK\] | ◁/think▷ | <\|(?:end_of_thought|end_thinking)\|> | <channel\|>
        | (?:<\|start\|>assistant)? <\|channel\|>final<\|message\|>
      )
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Tokens that a server should have removed. Those that only frame the reply go wherever they are.
CONTROL_TOKEN = re.compile(r"<[|｜][\w▁]{1,40}[|｜]>|<(?:end_of_turn|eos)>|</s>(?=\s*+\Z)")
_FRAME = re.compile(
    r"(?<!`)<\|(?:(?:begin|end)_of_(?:box|solution)|(?:start|end)_response)\|>"
    r"|(?:(?:<[|｜][\w▁]{1,40}[|｜]>|<end_of_turn>|<eos>)\s*+){1,3}\Z",
    re.IGNORECASE,
)

_TEXT = re.compile(r"\S")
# Thinking starts on a new line, or after a tag, a number or a sentence.
_BREAK = re.compile(r"(?:^|\S[>\]▷]|[\d.!?。])[ \t]*+\Z", re.MULTILINE)
_MID_SENTENCE = re.compile(r"(?:[^\W\d][,:]? |[`(])\Z")
_NEXT_WORD = re.compile(r" [a-z]|[,.)]")

# An unclosed fence runs to the end, so that a search never starts over from each opening.
FENCED_BLOCK = re.compile(
    r"(?<![`~])(?P<fence>`{3,}+|~{3,}+)(?P<language>[^`\n]{0,40})\n"
    r"(?P<code>.*?)(?:(?P<closing>^[ \t]*+(?P=fence)[`~]*+|(?<!`)(?P=fence)\Z)|\Z)",
    re.DOTALL | re.MULTILINE,
)

_QUOTATION = re.compile(
    rf"""{FENCED_BLOCK.pattern}|^[-* \t]*+>[^\n]*+|`[^`\n]++`|"[^"\n]*+"|(?<!\w)'[^'\n]*+'(?!\w)"""
    r"|[“„][^“„”\n]*+[”“]|«[^«»\n]*+»|「[^「」\n]*+」",
    FENCED_BLOCK.flags,
)

_CODE = re.compile(
    r"""
      \b(?:SELECT|INSERT|UPDATE|DELETE|CREATE|ALTER|DROP)\s
    | ^(?:select|insert|update|delete|def|class|import|return|lambda|function|const|fn)\s
    | [a-z]{2}_[a-z]                  # snake_case
    | (?<![\\\w])(?!sqrt|sin|cos|tan|log|ln|exp|pi|Answer)[a-zA-Z]{2,30}\((?!s\))   # a call
    | \w(?<!Answer)\(["']             # a call on a string
    | == | != | && | \|\| | \s--?(?!sqrt|sin|cos|pi|ln|log)[a-z]{2} | ^[\[{]\s?["']
    """,
    re.VERBOSE,
)


def own_words(text: str) -> str:
    """The text with each quotation blanked after its first character, so that positions stay the same.

    Block quotes, code and text in quotation marks are what a reply talks about, not what it says.
    """
    return _QUOTATION.sub(lambda quoted: quoted[0][0].ljust(len(quoted[0]), "\0"), text)


def strip_thinking(reply: str) -> str:
    """The reply without its thinking and its control tokens. A tag that is quoted or in a sentence stays.

    A block that is never closed runs to the end. A closing tag with no opening one ends thinking that began
    with the reply, since some chat templates write the opening tag themselves.
    """
    own = own_words(reply) if THINKING_TAG.search(reply) else reply
    shown: list[str] = []
    start: int | None = 0  # where the text being shown began; None inside a thinking block
    named_until = 0  # once a line names a tag, its other tags are named too
    for tag in THINKING_TAG.finditer(reply):
        if start is not None and tag.start() >= named_until and _is_named(tag, own):
            named_until = reply.find("\n", tag.end()) % (len(reply) + 1)
        if tag.start() < named_until:
            continue
        if not tag["closing"]:
            if start is not None:
                shown.append(reply[start : tag.start()])
            start = None
            continue
        if start and not _TEXT.search(reply, tag.end()):  # a stray tag after the reply hides nothing
            shown.append(reply[start : tag.start()])
        elif start is not None:
            shown.clear()
        start = tag.end()
    if start is not None:
        shown.append(reply[start:])
    return _FRAME.sub("", "".join(shown)).strip()


def _is_named(tag: re.Match[str], own: str) -> bool:
    before = tag.string[max(tag.start() - 40, 0) : tag.start()]
    in_sentence = _MID_SENTENCE.search(before) if tag["closing"] else not _BREAK.search(before)
    between_words = before[-2:].strip() and before[-1] == " " and _NEXT_WORD.match(tag.string, tag.end())
    return bool(in_sentence or between_words) or own[tag.start()] == "\0"


def code_of(block: re.Match[str]) -> str:
    """The contents of a match of FENCED_BLOCK, with the first line's indentation kept."""
    return block["code"].rstrip().lstrip("\r\n")


def last_fenced_block(text: str) -> re.Match[str] | None:
    return max(FENCED_BLOCK.finditer(text), key=re.Match.start, default=None)


def looks_like_code(text: str) -> bool:
    return _CODE.search(text) is not None


_CONFIDENCE = (
    "confidence|confianza|confiança|confiance|confidenza|fiducia|konfidenz|zuversicht|vertrauen|уверенность"
    "|置信度|信心|信頼度|確信度|自信度|신뢰도|확신도"
)
_FIGURE = r"\d{1,3}(?:[.,]\d{1,9})?|\.\d{1,9}"
_CONFIDENCE_STATEMENT = re.compile(
    rf"""
    (?: (?: ^ [ \t>\#*_`(\[•-]{{0,12}} (?:(?:my|final|overall)\ )? )
      | (?<=[^\s:：]) (?P<gap> [,;，]\ ? | \ [|/—–-]\ | \ ?[(\[（]
                           | \ {{1,4}}(?-i:(?![*_]{{0,2}}c)) | (?<=。) | (?=<) )
        [*_]{{0,2}} )
    (?: (?: (?:{_CONFIDENCE}) (?:\ (?:(?P<term>level|score|rating)|in\ (?:my|the|this)\ answer))?
            (?:\ ?\((?:0\ ?(?:-|–|to)\ ?100)?%?\))? [*_]{{0,2}}
            (?: \ ?[:：] | (?-i:(?<=Confidence)) (?:\ ?=|\ [-–—]|(?=\ \d|\r?\n\s{{0,2}}\d)) )
          | <confidence> )
        (?: (?:[\s*_`$~≈<>\[]|\\boxed\{{|\\\(|about|around|approximately){{0,12}}
            (?: (?:very\ )?(?:high|medium|moderate|low) [ ,(-]{{1,3}} )?
            (?P<figure>{_FIGURE}) (?:%?\ ?[-–]\ ?(?P<upper>{_FIGURE}))? (?!\d)
            \ ? (?: (?P<percent>\\?[%％]|percent) | (?:/|out\ of)\ ?(?P<scale>100|10|5|1)\b )?
            (?: [*_`$\]}})）.。!]|\\\)|</confidence> ){{0,6}}
            (?: \ {{0,3}} (?: \( | [-–—,;]\ | (?<=\.\ ) | (?:because|since|as)\b )
                (?:(?!answer:)[^\n]){{0,300}} )?
          | [ *_]{{0,4}} (?: (?:very\ )?(?:high|medium|moderate|low|certain|n/a) [*_.)\]]{{0,4}} | \Z ) )
      | I(?:\ am|['’]m)\ (?:about\ )?(?P<said>{_FIGURE})%\ (?:confident|sure|certain)
        (?:\ (?:in|of|about)\ (?:this|that|it|my)(?:\ answer)?)? \.? )
    [ \t\r]*+ $
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_MENTIONS_CONFIDENCE = re.compile(rf"{_CONFIDENCE}|% (?:confident|sure|certain)", re.IGNORECASE)
_ANSWER_LINE = re.compile(
    r"^\W{0,9}(?:final )?answer\W{0,3}:|\\boxed|</answer>", re.IGNORECASE | re.MULTILINE
)
_MAX_STATEMENTS = 3


def split_confidence(text: str, loosely: bool = False) -> tuple[str, float | None]:
    """Take the model's own statement of confidence off a reply.

    It counts if it stands next to the answer line, or is the last one and follows that line or ends the
    reply. "Confidence level" and the like are also terms of statistics, so unless `loosely` is set they count
    only as the last statement, straight after the answer line. Anything else is content.

    Returns:
        The text without the statement, and the confidence from 0 to 1. That is None if there is no
        statement or it gives no usable figure ("Confidence: high").

    >>> split_confidence("Answer: B\\n**Confidence:** 85%")
    ('Answer: B', 0.85)
    """
    if not _MENTIONS_CONFIDENCE.search(text):
        return text, None
    own, confidence, is_last = own_words(text), None, True
    if _ANSWER_LINE.search(text) and not _ANSWER_LINE.search(own):  # the model set off its whole ending
        own = text
    for statement in reversed(list(_CONFIDENCE_STATEMENT.finditer(text))[-_MAX_STATEMENTS:]):
        if statement[0][0] != "`" and not _MENTIONS_CONFIDENCE.search(own, *statement.span()):
            continue
        before, after = text[: statement.start()].rstrip(), text[statement.end() :]
        line_before = before.rpartition("\n")[2]
        counts: object = _ANSWER_LINE.search(line_before)
        if statement["term"] and not loosely:
            counts = counts and is_last
        elif not counts:
            closes = not after.strip() or (_ANSWER_LINE.search(before) and not before.count("```") % 2)
            counts = (closes and (is_last or loosely)) or _ANSWER_LINE.match(after.lstrip())
        if counts:
            is_last = False
            closes_bold = statement["gap"] and line_before.count("**") % 2  # **Answer: 5, Confidence: 90**
            text = (before + ("**" if closes_bold else "") + after).rstrip()
            confidence = _probability(statement) if confidence is None else confidence
    return text, confidence


def answering_text(reply: str, finished: bool = True) -> str:
    """The part of a reply that may hold its answer: all but the thinking and the Confidence line."""
    visible = strip_thinking(reply)
    text = split_confidence(visible, loosely=True)[0]
    # If the reply was cut off in its Confidence line, the line before had ended.
    return text if finished or text == visible else text + "\n"


def _probability(statement: re.Match[str]) -> float | None:
    written = [each for each in statement.group("figure", "upper", "said") if each]
    if not written:
        return None
    figure = sum(float(each.replace(",", ".")) for each in written) / len(written)
    # The prompt asks for 0 to 100, so a bare 1 is one in a hundred, while 1.0 and 0.85 are fractions.
    is_fraction = figure <= 1 and not (written[-1].isdigit() or statement["percent"] or statement["said"])
    probability = figure / int(statement["scale"] or (1 if is_fraction else 100))
    return probability if probability <= 1 else None


MAX_REPLY = 20_000
MAX_VALUE = 300
MAX_OPENINGS = 20


def read_json_object(reply: str) -> dict[str, Any] | None:
    """The first JSON object in a reply, fenced or not."""
    text = strip_thinking(reply)
    start = -1
    for _ in range(MAX_OPENINGS):
        if (start := text.find("{", start + 1)) < 0:
            break
        try:
            found: dict[str, Any] = json.JSONDecoder(strict=False).raw_decode(text, start)[0]
            json.dumps(found, ensure_ascii=False).encode()  # "\ud800" is JSON, but could not be sent on
        except (ValueError, RecursionError):
            continue
        return found
    return None


def read_fields(reply: str, names: Sequence[str]) -> dict[str, str]:
    """The first value of each name that the reply gives, whatever its case and emphasis."""
    text = strip_thinking(reply)[:MAX_REPLY]
    stored = {key.lower(): value for key, value in (read_json_object(text) or {}).items()}
    fields = {name: stored[name][:MAX_VALUE] for name in names if isinstance(stored.get(name), str)}
    label = rf"""\b({"|".join(names)})[*_"']{{0,3}} ?[:=：]"""
    parts = re.split(label, text, flags=re.IGNORECASE)
    for name, rest in zip(parts[1::2], parts[2::2], strict=True):
        if value := rest.lstrip("*_ \t\r\n").partition("\n")[0][:MAX_VALUE].strip("*_`\"',;| \t\r"):
            fields.setdefault(name.lower(), value)
    return fields
