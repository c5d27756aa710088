"""Recognise a request's feature by its signature, which holds no text of any request."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from pydantic import ValidationError

from langgraph_metathinker.chat_format import schema_of, tool_names, tool_to_json
from langgraph_metathinker.features.patterns import Text, read_pattern
from langgraph_metathinker.features.templates import plain_words
from langgraph_metathinker.request import Request
from langgraph_metathinker.vocabulary import Record, digest, explain

Signature = dict[str, Any]
"""{"forms": [...]}, with each `Form` as JSON."""

QUESTIONS = "questions"
"""The feature of requests with no prompt, tools or schema of an app's."""


class Form(Record):
    """One shape that a feature's requests take.

    Args:
        tools: The names of its tools and its schema, sorted. Some providers take a schema as a tool.
        fields: A hash of the fields of its schema, or of its only tool.
        system: The pattern of its system prompt, if it has one.
        user: The pattern of the user's message. It must fit only where there is no system prompt.
        examples: How many messages of few-shot examples open every conversation.
        same_opening: Conversations often open alike, and only their system prompts tell them apart.
    """

    tools: tuple[str, ...] = ()
    fields: str | None = None
    system: str | None = None
    user: str | None = None
    examples: int = 0
    same_opening: bool = False


class Outline(NamedTuple):
    """What a request's feature is told by."""

    tools: tuple[str, ...]
    fields: str | None
    system: str
    turns: Sequence[BaseMessage]
    """The messages after the system prompt."""

    @classmethod
    def of(cls, request: Request) -> "Outline":
        names, schema = set(tool_names(request)), schema_of(request)
        if request.settings.get("structured_output", {}).get("method") == "json_mode":
            schema = {}  # the provider is not sent the schema, so no log has it
        if schema is not None:
            names.add(str(schema.get("title", "json")))
        elif len(names) == 1 and isinstance(request.tools[0], dict):
            schema = tool_to_json(request.tools[0]).get("function", {}).get("parameters")
        fields = None if schema is None else digest(sorted(set(_field_names(schema))))[:8]
        system = list(takewhile(lambda message: isinstance(message, SystemMessage), request.messages))
        turns = request.messages[len(system) :]
        system = system or [message for message in turns[:4] if isinstance(message, SystemMessage)]
        return cls(tuple(sorted(names)), fields, "\n".join(map(_text, system)), turns)

    def opening(self, examples: int = 0) -> BaseMessage | None:
        """The user's first message of their own."""
        turns = self.turns[examples:] or self.turns
        return next((message for message in turns if isinstance(message, HumanMessage)), None)

    @property
    def prompt(self) -> str:
        """The text that a template is looked for in."""
        return self.system or _text(self.opening())

    @property
    def latest(self) -> str:
        return _text(next((each for each in reversed(self.turns) if isinstance(each, HumanMessage)), None))


class Recogniser:
    """Finds the feature of a request that has no name. Raises ValueError if a signature is not valid."""

    def __init__(self, signatures: Mapping[str, Signature | None]) -> None:
        self._forms: dict[tuple[str, ...], list[tuple[int, str, Form]]] = defaultdict(list)
        for name, signature in signatures.items():
            try:
                for form in _forms(signature):
                    size = read_pattern(form.system or form.user or "").fixed_bytes
                    self._forms[form.tools].append((size, name, form))
            except ValueError as error:
                cause = explain(error) if isinstance(error, ValidationError) else error
                raise ValueError(f"The signature of the feature {name!r} is not valid: {cause}") from None
        for forms in self._forms.values():
            forms.sort(key=lambda each: -each[0])

    def recognise(self, request: Request) -> str | None:
        """The feature with the most fixed text that fits. None if there is none, or two fit equally."""
        return self.find(Outline.of(request))[0] if self._forms else None

    def find(self, outline: Outline) -> tuple[str | None, Form]:
        text, found, best = Text(outline.prompt), {}, 0
        for size, name, form in self._forms.get(outline.tools, ()):
            if size < best:
                break
            if _fits(form, outline, text):
                found[name], best = form, size
        return found.popitem() if len(found) == 1 else (None, Form())


def varying_text(request: Request, signature: Signature | None = None) -> str:
    """What the template leaves open in the user's last message, or failing that in the system prompt."""
    outline = Outline.of(request)
    form = _form_of(outline, signature)
    slots = read_pattern(form.user).slots(Text(outline.latest)) if form.user else None
    if varying := outline.latest if slots is None else "\n".join(slots):
        return varying
    slots = read_pattern(form.system).slots(Text(outline.system)) if form.system else None
    return "\n".join(slots or ()) or outline.latest or outline.system


def conversation_key(request: Request, signature: Signature | None = None) -> str:
    """The app's id for the conversation, or else a hash of its opening, which every turn repeats."""
    if request.conversation:
        return request.conversation
    outline = Outline.of(request)
    return opening_key(outline, _form_of(outline, signature))


def opening_key(outline: Outline, form: Form) -> str:
    """The system prompt is left out where it can be, since its clock or retrieved text changes each turn."""
    opening = outline.opening(form.examples)
    system = outline.system if form.same_opening or not opening else ""
    if opening is None or isinstance(opening.content, str):
        return digest([system, _text(opening)])
    # A cache marker moves from turn to turn.
    others = [each for each in opening.content if isinstance(each, dict) and each.get("type") != "text"]
    return digest([system, _text(opening), *({**each, "cache_control": None} for each in others)])


def label(request: Request) -> str:
    """A short name, with no text of the request, for traffic that the config does not know."""
    if request.is_bare:
        return QUESTIONS
    outline = Outline.of(request)
    return name_feature(outline.tools, plain_words(outline.system[:300], 6), digits=6)


def name_feature(tools: Sequence[str], words: Sequence[str], digits: int) -> str:
    """A name that is safe in a path, from the first tool and a hash."""
    if not tools and not words:
        return QUESTIONS
    stem = re.sub(r"[^a-z0-9_]+", "-", tools[0].lower())[:30].strip("-") if tools else ""
    return f"{stem or 'prompt'}-{digest([tools, words])[:digits]}"


def _forms(signature: Signature | None) -> list[Form]:
    if signature and not isinstance(signature.get("forms"), list | tuple):
        raise ValueError("it needs a list of `forms`.")
    return [Form.model_validate(form) for form in (signature or {}).get("forms", ())]


def _form_of(outline: Outline, signature: Signature | None) -> Form:
    forms = _forms(signature)
    if len(forms) == 1:
        return forms[0]
    text = Text(outline.prompt)
    return next(
        (form for form in forms if form.tools == outline.tools and _fits(form, outline, text)), Form()
    )


def _fits(form: Form, outline: Outline, text: Text) -> bool:
    if bool(form.system) != bool(outline.system) or (form.examples and len(outline.turns) <= form.examples):
        return False
    if form.fields and outline.fields and form.fields != outline.fields:
        return False
    return read_pattern(form.system or form.user or "").slots(text) is not None


def _text(message: BaseMessage | None) -> str:
    if message is None:
        return ""
    return (message.content if isinstance(message.content, str) else str(message.text)).strip()


def _field_names(schema: Any) -> Iterator[str]:
    """Names and choices, which stay the same however a provider rewrites a schema."""
    if isinstance(schema, list):
        for each in schema:
            yield from _field_names(each)
    elif isinstance(schema, Mapping):
        for key, value in schema.items():
            if key in ("properties", "enum") and isinstance(value, Mapping | list):
                yield from map(str, value)
            if isinstance(value, dict | list):
                yield from _field_names(value)
