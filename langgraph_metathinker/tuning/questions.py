"""A data set's row: what the model is asked, the gold answer if there is one, and the row's stored form."""

import re
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from string import ascii_uppercase

from langchain_core.messages import AIMessage
from langchain_core.messages.ai import UsageMetadata

from langgraph_metathinker.answers import Answer, is_right
from langgraph_metathinker.chat_format import (
    message_from_json,
    message_to_json,
    request_from_json,
    transcript,
)
from langgraph_metathinker.domains.game24 import Game24
from langgraph_metathinker.problem import MAX_QUESTION_CHARACTERS, read_problem, split_choices
from langgraph_metathinker.request import Request
from langgraph_metathinker.tuning.files import Row, as_text, at_line
from langgraph_metathinker.tuning.reading.chats import read_messages, text_of
from langgraph_metathinker.tuning.reading.gold import gold_letters, read_choices

GAME24 = Game24(finish=False)
"""The code solver is off here. With it on, every policy would score 100%."""

_BARE_HAND = re.compile(r"\d+(?: +\d+){3,5}")


@dataclass(frozen=True)
class Logged:
    """What a log says about a model call. Any part may be missing.

    Args:
        reply: What the model said, with the usage and the model's name in its metadata.
        model: The model's name as it was logged, with `provider:` before it if the log says which.
        usage: Its `input_tokens` include those that were read from the cache or written to it.
        seconds: How long the call took.
    """

    reply: AIMessage | None = None
    model: str | None = None
    usage: UsageMetadata | None = None
    seconds: float | None = None

    def stored(self) -> Row:
        finish = self.reply and self.reply.response_metadata.get("finish_reason")
        parts = vars(self) | {"reply": self.reply and message_to_json(self.reply), "finish_reason": finish}
        return {key: value for key, value in parts.items() if value is not None}

    @classmethod
    def read(cls, stored: Row) -> "Logged":
        model, usage = stored.get("model"), stored.get("usage")
        reply = message_from_json(stored["reply"]) if stored.get("reply") else None
        if not isinstance(reply, AIMessage):
            return cls(None, model, usage, stored.get("seconds"))
        about = {"model_name": model, "finish_reason": stored.get("finish_reason")}
        reply.usage_metadata, reply.response_metadata = (
            usage,
            {key: about[key] for key in about if about[key]},
        )
        return cls(reply, model, usage, stored.get("seconds"))


@dataclass(frozen=True)
class Question:
    """One row of a data set.

    Args:
        id: Unique within the data set.
        text: The question without its choices.
        gold: The right answer, or None if the row has none. With choices it is "B", or "A, C" for several.
        choices: The choices' texts, in the order of their letters.
        aliases: Other answers that are right too.
        messages: The whole conversation in OpenAI's chat format, the question included. It is empty for a
            bare question.
        tools: The request's tools, in the same format.
        settings: Its other arguments, such as `response_format` and `temperature`.
        logged: What the log says about the call, if the row is from one.
        feature: The feature's name, from the row or from `load_features`.
        conversation: The same for all the rows of one conversation.
        dataset: The name of the row's file.
    """

    id: str
    text: str
    gold: str | None = None
    choices: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    messages: tuple[Row, ...] = field(default=(), hash=False)
    tools: tuple[Row, ...] = field(default=(), hash=False)
    settings: Row = field(default_factory=dict, hash=False)
    logged: Logged | None = field(default=None, hash=False)
    feature: str | None = None
    conversation: str | None = None
    dataset: str = field(default="", compare=False)

    @cached_property
    def request(self) -> Request:
        """What a model is sent. Choices are written into the question."""
        asked = self.messages or [{"role": "user", "content": self.text}]
        request = request_from_json({**self.settings, "messages": asked, "tools": self.tools})
        messages, options = list(request.messages), {}
        if self.choices:
            problem = read_problem(messages, self.choices)
            written = problem.as_message()
            messages = [written if each is problem.message else each for each in messages]
            if split_choices(written.text)[1] == self.choices:  # or else they would be written twice
                options["choices"] = list(self.choices)
        return Request(messages, request.tools, request.settings, options, self.feature, self.conversation)

    def stored(self) -> Row:
        """The keys of a collect file's row, which `read_questions` reads back."""
        optional = {
            "choices": list(self.choices),
            "answer": [self.gold, *self.aliases] if self.aliases else self.gold,
            "messages": list(self.messages),
            "tools": list(self.tools),
            "request_settings": self.settings,
            "feature": self.feature,
            "conversation": self.conversation,
        }
        stored = {"id": self.id, "question": self.text} | {
            key: each for key, each in optional.items() if each
        }
        return stored | ({"logged": self.logged.stored()} if self.logged else {})

    @property
    def gold_text(self) -> str:
        """The gold answer for a person or a judge: a letter comes with its choice."""
        wording = dict(zip(ascii_uppercase, self.choices, strict=False)).get(self.gold or "")
        return f"{self.gold}) {wording}" if wording else str(self.gold)

    def transcript(self, limit: int = sys.maxsize) -> str:
        """The request as plain text. Over `limit`, its middle is left out."""
        return transcript(self.request.messages, limit)

    def is_right(self, answer: Answer | str | None) -> bool:
        """Whether a short answer is right. Without a gold answer, none is."""
        if answer is None or self.gold is None:
            return False
        if isinstance(answer, str):
            answer = Answer(answer, answer)
        if self.choices:
            return self._chosen(answer.value) == self._chosen(self.gold)
        if puzzle := GAME24.recognize(self.text):
            return GAME24.check(puzzle, answer.value).ok
        return any(is_right(answer, gold, self.text) for gold in (self.gold, *self.aliases))

    def _chosen(self, letters: str) -> set[str | None]:
        # Texts are compared, because some questions list the gold choice twice.
        wording = dict(zip(ascii_uppercase, self.choices, strict=False))
        return {wording.get(letter.strip()) for letter in letters.split(",")}


def read_questions(
    path: Path, rows: Iterable[tuple[int, Row]], seen: Counter[tuple[str, str]] | None = None
) -> list[Question]:
    """Questions from numbered rows in the stored form. `seen` counts the ids in a file's earlier rows."""
    questions = []
    seen = Counter() if seen is None else seen
    for position, (line, row) in enumerate(rows, 1):
        with at_line(path, line):
            question = read_question(row, default_id=str(position))
        key = question.dataset, question.id  # a collect file may hold several data sets
        seen[key] += 1
        # Results are stored by id, so a question that is asked again needs its own.
        questions.append(question if seen[key] == 1 else replace(question, id=f"{question.id} #{seen[key]}"))
    if not questions:
        raise ValueError(f"{path} has no questions.")
    return questions


def read_question(row: Row, default_id: str) -> Question:
    """One row in the stored form. Other keys are ignored."""
    choices = read_choices(row["choices"]) if row.get("choices") else ()
    text, messages = _asked(row, choices)
    given = row.get("answer")
    listed = [] if given in (None, "") else given if isinstance(given, list) else [given]
    golds = [as_text(each, "`answer`") for each in listed]

    # The graph reads a closing list lettered from A as choices, and answers with a letter.
    if not choices and (golds or not messages) and (typed := split_choices(text))[1]:
        if not golds:  # a real request is sent in its own words
            messages = messages or ({"role": "user", "content": text},)
        if not golds or _is_choice(golds, typed[1]):
            text, choices = typed
    if choices and golds:
        golds = [gold_letters(golds, choices)]
    elif golds == ["24"] and not messages and _BARE_HAND.fullmatch(text):
        text = f"Make 24 from {text}."
    id = default_id if row.get("id") in (None, "") else as_text(row["id"], "`id`")
    return Question(
        *(id, text, golds[0] if golds else None, choices, tuple(golds[1:]), messages),
        tools=tuple(row.get("tools") or ()),
        settings=row.get("request_settings") or {},
        logged=Logged.read(row["logged"]) if isinstance(row.get("logged"), dict) else None,
        feature=_name(row, "feature"),
        conversation=_name(row, "conversation"),
        dataset=str(row.get("dataset") or ""),
    )


def _name(row: Row, key: str) -> str | None:
    return None if row.get(key) in (None, "") else as_text(row[key], f"`{key}`")


def _asked(row: Row, choices: tuple[str, ...]) -> tuple[str, tuple[Row, ...]]:
    """The question's text and its conversation, within the graph's limits."""
    if row.get("messages"):
        if isinstance(row.get("logged"), dict):  # it was read once, and may end with a reply's first words
            asked = next((text_of(each) for each in reversed(row["messages"]) if each["role"] == "user"), "")
            return str(row.get("question") or asked).strip(), tuple(row["messages"])
        messages = read_messages(row["messages"])
        sent = read_problem(list(map(message_from_json, messages)), choices).message
        return str(row.get("question") or (sent and sent.text) or "").strip(), messages
    if "question" not in row:
        raise ValueError(f"`question` is missing. The row has: {', '.join(row):.200}.")
    text = as_text(row["question"], "`question`")
    if (length := len(text) + sum(map(len, choices))) > MAX_QUESTION_CHARACTERS:
        raise ValueError(f"the question has {length:,} characters; the limit is {MAX_QUESTION_CHARACTERS:,}.")
    return text, ()


def _is_choice(golds: list[str], choices: tuple[str, ...]) -> bool:
    """False if the answer is prose, as for a question in parts (a) and (b). A short misfit is an error."""
    try:
        gold_letters(golds, choices)
    except ValueError:
        if len(golds[0].split()) == 1:
            raise
        return False
    return True
