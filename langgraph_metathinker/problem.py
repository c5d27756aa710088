"""Messages in; the question, its choices and the conversation around it out."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from langgraph_metathinker.vocabulary import Kind

MAX_QUESTION_CHARACTERS = 400_000
MAX_HISTORY_MESSAGES = 10_000
MAX_CHOICES = len(ascii_uppercase)

_LETTERED_LINE = re.compile(r"\s*+(?:[-*] )?\(?([A-Za-z])(?:[):]\s*+|\.\s++|(?<=[A-Z])\.)(\S.*)")
_CHOICES_HEADING = re.compile(r"(?:answer )?(?:choices|options):?", re.IGNORECASE)
# After the last choice there may be a line such as "Reply with the letter."
_MAX_CLOSING_LINES = 2


@dataclass(frozen=True)
class Problem:
    """What selectors and checkers are given."""

    question: str
    """The question's text, without its choices."""
    choices: tuple[str, ...] = ()
    kind: Kind = "open"
    history: tuple[BaseMessage, ...] = ()
    """The other messages of the conversation, oldest first."""
    message: HumanMessage | None = None
    """The question as it was sent, with any images."""

    @property
    def text(self) -> str:
        """The question with its choices as lettered lines."""
        return "\n".join([self.question, *lettered(self.choices)])

    def as_message(self, *notes: str) -> HumanMessage:
        """The question as the model gets it: as it was sent, then any choices it lacks, then the notes."""
        sent = self.message or HumanMessage(self.question)
        missing = () if split_choices(sent.text)[1] == self.choices else self.choices
        extra = "".join([*(f"\n{line}" for line in lettered(missing)), *(f"\n\n{n}" for n in notes if n)])
        if isinstance(sent.content, str):
            return HumanMessage(sent.content + extra)
        return HumanMessage([*sent.content, *([{"type": "text", "text": extra.strip()}] if extra else [])])

    @property
    def system_texts(self) -> list[str]:
        return [message.text for message in self.history if isinstance(message, SystemMessage)]

    @property
    def conversation(self) -> list[BaseMessage]:
        """The history as plain turns. Providers refuse tool messages in a call that has no tools."""
        turns = (_plain_turn(message) for message in self.history if not isinstance(message, SystemMessage))
        return [turn for turn in turns if turn.content]


def read_problem(messages: Sequence[BaseMessage], choices: Sequence[str] = ()) -> Problem:
    """The last user message is the question. Raises ValueError if it is missing, empty or past a limit."""
    if len(messages) > MAX_HISTORY_MESSAGES:
        raise ValueError(
            f"The history has {len(messages):,} messages; the limit is {MAX_HISTORY_MESSAGES:,}."
        )
    message = next((each for each in reversed(messages) if isinstance(each, HumanMessage)), None)
    if message is None:
        raise ValueError("There is no question: pass `question`, or end `messages` with a user message.")
    if len(choices) > MAX_CHOICES:
        raise ValueError(f"The question has {len(choices):,} choices; the limit is {MAX_CHOICES}.")
    text = str(message.text)
    if (length := len(text) + sum(map(len, choices))) > MAX_QUESTION_CHARACTERS:
        raise ValueError(f"The question has {length:,} characters; the limit is {MAX_QUESTION_CHARACTERS:,}.")
    if not text.strip() and not _has_attachment(message):
        raise ValueError("The question is empty.")
    question, typed = split_choices(text)
    history = tuple(each for each in messages if each is not message)
    return Problem(question, tuple(choices) or typed, history=history, message=message)


def split_choices(text: str) -> tuple[str, tuple[str, ...]]:
    """Take a closing run of lines lettered from A off a question."""
    lines = text.strip().splitlines()
    run: dict[int, str] = {}
    for index, line in enumerate(lines):
        if not (match := _LETTERED_LINE.fullmatch(line)):
            continue
        position = ascii_uppercase.index(match[1].upper())
        if position == 0:
            run = {}
        if position == len(run):
            run[index] = match[2].strip()
    if len(run) < 2:
        return text.strip(), ()
    before, after = lines[: min(run)], [line for line in lines[max(run) + 1 :] if line.strip()]
    broken = any(lines[index].strip() for index in range(min(run), max(run)) if index not in run)
    # A question that comes after the lines makes them its premises.
    if broken or not before or len(after) > _MAX_CLOSING_LINES or any("?" in line for line in after):
        return text.strip(), ()
    if len(before) > 1 and _CHOICES_HEADING.fullmatch(before[-1].strip()):
        before.pop()
    return "\n".join([*before, *after]).strip(), tuple(run.values())


def lettered(choices: Sequence[str]) -> list[str]:
    return [f"{letter}) {choice}" for letter, choice in zip(ascii_uppercase, choices, strict=False)]


def _has_attachment(message: BaseMessage) -> bool:
    return any(block["type"] != "text" for block in message.content_blocks)


def _plain_turn(message: BaseMessage) -> BaseMessage:
    if isinstance(message, ToolMessage):
        return HumanMessage(f"[Result of {message.name or 'the tool'}: {message.text}]")
    if isinstance(message, AIMessage):
        calls = (
            f"[Called {call['name']} with {json.dumps(call['args'], ensure_ascii=False, default=str)}]"
            for call in message.tool_calls
        )
        return AIMessage("\n".join(filter(None, [message.text, *calls])))
    return HumanMessage(message.content)
