"""Messages in; the question, its choices and the conversation around it out."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any
from unicodedata import normalize

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from langgraph_metathinker.vocabulary import Kind

MAX_QUESTION_CHARACTERS = 400_000
MAX_HISTORY_MESSAGES = 10_000
MAX_CHOICES = len(ascii_uppercase)

NO_QUESTION = "There is no question: pass `question`, or end `messages` with a user message."

_LETTERED_LINE = re.compile(
    r"\s*+(?:[-*] )?[(（]?([A-Za-zＡ-Ｚ])(?:[):）：．、]\s*+|\.\s++|(?<=[A-Z])\.)(\S.*)"
)
# A label inside a line, as in "Which is largest? (A) Mars (B) Venus (C) Jupiter".
_INLINE_LABEL = re.compile(r"(?<![^\s?？。:：])(?:[(（]?([A-Z])[)）．、]|([A-Z])\.(?=\s)|\(([a-z])\))")
_MIN_INLINE_CHOICES = 3
_CHOICES_HEADING = re.compile(r"(?:answer )?(?:choices|options):?", re.IGNORECASE)
# After the last choice there may be a line such as "Reply with the letter."
_MAX_CLOSING_LINES = 2


@dataclass(frozen=True)
class Problem:
    """A question, as selector functions and checkers are given it.

    Args:
        question: The question's text, without its choices.
        choices: The texts of its choices, in order.
        kind: `arithmetic`, `math`, `commonsense`, `logic`, `puzzle` or `open`.
        history: The other messages of the conversation, oldest first.
        message: The question as it was sent, with any images.
    """

    question: str
    choices: tuple[str, ...] = ()
    kind: Kind = "open"
    history: tuple[BaseMessage, ...] = ()
    message: HumanMessage | None = None

    @property
    def text(self) -> str:
        """The question with its choices as lettered lines."""
        return "\n".join([self.question, *lettered(self.choices)])

    def as_message(self, *notes: str) -> HumanMessage:
        """The question as the model gets it: as it was sent, then any choices it lacks, then the notes."""
        sent = self.message or HumanMessage(self.question)
        missing = () if split_choices(sent.text)[1] == self.choices else self.choices
        extra = "".join([*(f"\n{line}" for line in lettered(missing)), *(f"\n\n{n}" for n in notes if n)])
        sent = with_speaker(sent)
        if isinstance(sent.content, str):
            return HumanMessage(sent.content + extra)
        return HumanMessage([*sent.content, *([{"type": "text", "text": extra.strip()}] if extra else [])])

    @property
    def conversation(self) -> list[BaseMessage]:
        """The history as plain turns. Providers refuse tool messages in a call that has no tools."""
        turns = (_plain_turn(message) for message in self.history if not isinstance(message, SystemMessage))
        return [turn for turn in turns if turn.content]


def read_problem(messages: Sequence[BaseMessage], choices: Sequence[str] = ()) -> Problem:
    """The last user message is the question. Raises ValueError if it is missing, empty or past a limit."""
    check_history_size(len(messages))
    message = next((each for each in reversed(messages) if isinstance(each, HumanMessage)), None)
    if message is None:
        raise ValueError(NO_QUESTION)
    if len(choices) > MAX_CHOICES:
        raise ValueError(f"The question has {len(choices):,} choices; the limit is {MAX_CHOICES}.")
    text = str(message.text)
    if (length := len(text) + sum(map(len, choices))) > MAX_QUESTION_CHARACTERS:
        raise ValueError(f"The question has {length:,} characters; the limit is {MAX_QUESTION_CHARACTERS:,}.")
    if is_blank(message):
        raise ValueError("The question is empty.")
    question, typed = split_choices(text)
    history = tuple(
        _unless_refused(each, following)
        for each, following in zip(messages, [*messages[1:], None], strict=True)
        if each is not message
    )
    return Problem(question, tuple(choices) or typed, history=history, message=message)


def problem_in(messages: Sequence[BaseMessage], end: int) -> Problem:
    """The problem of an app's request, whose user spoke last before `end`. It may be empty or any size."""
    message = messages[end - 1] if end else None
    if not isinstance(message, HumanMessage):
        return Problem("", history=tuple(messages))
    text = str(message.text)
    question, choices = split_choices(text) if len(text) <= MAX_QUESTION_CHARACTERS else (text, ())
    return Problem(question, choices, history=(*messages[: end - 1], *messages[end:]), message=message)


def check_history_size(messages: int) -> None:
    if messages > MAX_HISTORY_MESSAGES:
        raise ValueError(f"The history has {messages:,} messages; the limit is {MAX_HISTORY_MESSAGES:,}.")


def split_choices(text: str) -> tuple[str, tuple[str, ...]]:
    """Take the choices off a question: closing lines lettered from A, or such labels in its last line."""
    lines = text.strip().splitlines()
    return _split_lines(lines) or _split_last_line(lines) or (text.strip(), ())


def _split_last_line(lines: list[str]) -> tuple[str, tuple[str, ...]] | None:
    line = lines[-1] if lines else ""
    labels: list[re.Match[str]] = []
    for label in _INLINE_LABEL.finditer(line):
        position = ascii_uppercase.index((label[1] or label[2] or label[3]).upper())
        if position == 0:
            labels = []
        if position == len(labels):
            labels.append(label)
    if len(labels) < _MIN_INLINE_CHOICES:
        return None
    question = "\n".join([*lines[:-1], line[: labels[0].start()]]).strip()
    ends = [*(label.start() for label in labels[1:]), len(line)]
    choices = tuple(line[label.end() : end].strip(" ,;") for label, end in zip(labels, ends, strict=True))
    # Labels that follow no question, or that hold questions themselves, are the parts of a request.
    follows_question = "?" in question or "？" in question
    if not follows_question or not all(choices) or any("?" in choice for choice in choices):
        return None
    return question, choices


def _split_lines(lines: list[str]) -> tuple[str, tuple[str, ...]] | None:
    run: dict[int, str] = {}
    for index, line in enumerate(lines):
        if not (match := _LETTERED_LINE.fullmatch(line)):
            continue
        position = ascii_uppercase.index(normalize("NFKC", match[1]).upper())
        if position == 0:
            run = {}
        if position == len(run):
            run[index] = match[2].strip()
    if len(run) < 2:
        return None
    before, after = lines[: min(run)], [line for line in lines[max(run) + 1 :] if line.strip()]
    broken = any(lines[index].strip() for index in range(min(run), max(run)) if index not in run)
    # A question that comes after the lines makes them its premises.
    if broken or not before or len(after) > _MAX_CLOSING_LINES or any("?" in line for line in after):
        return None
    if len(before) > 1 and _CHOICES_HEADING.fullmatch(before[-1].strip()):
        before.pop()
    return "\n".join([*before, *after]).strip(), tuple(run.values())


def lettered(choices: Sequence[str]) -> list[str]:
    return [f"{letter}) {choice}" for letter, choice in zip(ascii_uppercase, choices, strict=False)]


def _unless_refused(message: BaseMessage, following: BaseMessage | None) -> BaseMessage:
    """A checkpointer keeps a question that was refused for its size. It would use up every later budget."""
    was_unanswered = isinstance(message, HumanMessage) and not isinstance(following, AIMessage)
    if was_unanswered and len(message.text) > MAX_QUESTION_CHARACTERS:
        return HumanMessage(f"[A message of {len(message.text):,} characters was refused as too long.]")
    return message


def _plain_turn(message: BaseMessage) -> BaseMessage:
    if isinstance(message, ToolMessage):
        return HumanMessage(marked_like(message, f"[Result of {message.name or 'the tool'}: {message.text}]"))
    if isinstance(message, AIMessage):
        calls = (
            f"[Called {call['name']} with {json.dumps(call['args'], ensure_ascii=False, default=str)}]"
            for call in message.tool_calls
        )
        return AIMessage(marked_like(message, "\n".join(filter(None, [message.text, *calls]))))
    return with_speaker(message)


def with_speaker(message: BaseMessage) -> HumanMessage:
    """A user's message with any `name` in its text, since only OpenAI's chat API has a field for one."""
    if not (message.name and message.content):
        return HumanMessage(message.content)
    lead = f"{message.name}: "
    if isinstance(message.content, str):
        return HumanMessage(lead + message.content)
    return HumanMessage([{"type": "text", "text": lead}, *message.content])


def is_blank(message: BaseMessage) -> bool:
    """It has no text and no attachment."""
    return not message.text.strip() and all(block["type"] == "text" for block in message.content_blocks)


def marked_like(message: BaseMessage, text: str) -> str | list[str | dict[str, Any]]:
    """The text, with the message's cache marker if it has one."""
    for block in message.content if text and isinstance(message.content, list) else ():
        if isinstance(block, dict) and "cache_control" in block:
            return [{"type": "text", "text": text, "cache_control": block["cache_control"]}]
    return text
