"""Tell an app's features apart, by their tools, their schema and the fixed part of their prompt."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from langchain_core.messages import HumanMessage, SystemMessage

from langgraph_metathinker.chat_format import schema_of, tool_names
from langgraph_metathinker.request import Request

Signature = dict[str, Any]


class Grouping(NamedTuple):
    names: list[str]
    """Each request's feature."""
    signatures: dict[str, Signature]


def group_requests(requests: Iterable[Request]) -> Grouping:
    """Give each request a feature, and each feature a signature."""
    labels = [(request.feature, label(request)) for request in requests]
    signatures: dict[str, Signature] = {}
    for name, found in dict.fromkeys(labels):
        signatures.setdefault(name or found, {"labels": []})["labels"].append(found)
    return Grouping([name or found for name, found in labels], signatures)


def signature_of(requests: Iterable[Request]) -> Signature:
    """One signature that fits all these requests, such as those of an agent and its subagents."""
    return {"labels": sorted(set(map(label, requests)))}


class Recogniser:
    """Finds the feature of a request that has no name."""

    def __init__(self, signatures: Mapping[str, Signature | None]) -> None:
        self._names = {
            found: name for name, each in signatures.items() for found in (each or {}).get("labels", ())
        }

    def recognise(self, request: Request) -> str | None:
        return self._names.get(label(request))


def varying_text(request: Request, signature: Signature | None = None) -> str:
    """The part of a request that differs from its feature's template."""
    return next((each.text for each in reversed(request.messages) if isinstance(each, HumanMessage)), "")


def conversation_key(request: Request, signature: Signature | None = None) -> str:
    """The app's id for the conversation, or else a hash of its opening."""
    opening = next((each for each in request.messages if isinstance(each, HumanMessage)), request.messages[0])
    return request.conversation or _digest(opening.content)


def label(request: Request) -> str:
    """A short name, with no text of the request, for traffic that the config does not know."""
    if request.is_bare:
        return "questions"
    system = [each.text for each in request.messages if isinstance(each, SystemMessage)]
    return f"prompt-{_digest([system, sorted(tool_names(request)), schema_of(request)])[:6]}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]
