"""The OpenAI routes on loopback, and a way to call both of their APIs through OpenAI's own SDK."""

import json
from contextlib import contextmanager
from dataclasses import dataclass, field

import openai
import pytest
from fastapi import FastAPI

from langgraph_metathinker import Candidate, Price, create_metathinker
from langgraph_metathinker.integrations.openai import add_openai_routes
from tests.integrations.support import EGGS, serving
from tests.mock_provider import ChatCompletions, MockProvider, Say

ARGUMENTS = {"type": "object", "properties": {"name": {"type": "string"}}}
LOOK = {"name": "look", "description": "Look.", "parameters": ARGUMENTS}
TOOLS = [{"type": "function", "function": LOOK}]
SIGNATURE = {"google": {"thought_signature": "c2lnLTE="}}

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@dataclass(frozen=True)
class SayWith(Say):
    fields: dict = field(default_factory=dict)
    """More fields of the message, or of a stream's last delta."""


class WithFields(ChatCompletions):
    def _tool_calls(self, say):
        return super()._tool_calls(say) | getattr(say, "fields", {})


def thinks_and_looks(*names):
    """A reply with DeepSeek's thinking, and calls of which the first has Gemini's signature."""
    functions = [{"name": "look", "arguments": json.dumps({"name": name})} for name in names]
    calls = [
        {"index": index, "id": f"call_{index}", "type": "function", "function": function}
        for index, function in enumerate(functions)
    ]
    calls[0]["extra_content"] = SIGNATURE
    return SayWith("", finish="tool_calls", fields={"reasoning_content": "I must look.", "tool_calls": calls})


def looks(name):
    return Say("", tool_call=("look", {"name": name}))


def ladder(provider, names=("small", "org/big"), **settings):
    price = Price(input=1, output=4)
    candidates = [Candidate(provider.model(model=name, max_retries=0), price=price) for name in names]
    return create_metathinker(candidates, **settings)


@contextmanager
def client_of(graph, key="unused", **settings):
    app = FastAPI()
    add_openai_routes(app, graph, path="/think", **settings)
    with serving(app) as url, openai.OpenAI(base_url=f"{url}/think/v1", api_key=key, max_retries=0) as client:
        yield client


@contextmanager
def served(script, names=("small", "org/big"), **settings):
    """A mock provider, and a client of a new server in front of it."""
    with (
        MockProvider(script, WithFields()) as provider,
        client_of(ladder(provider, names, **settings)) as client,
    ):
        yield provider, client


def user(text):
    return {"role": "user", "content": text}


def complete(client, messages=EGGS, stream=False, **request):
    """A chat completion. A stream is put together by the SDK."""
    messages = [user(messages)] if isinstance(messages, str) else messages
    request = {"model": "metathinker", "messages": messages} | request
    if not stream:
        return client.chat.completions.create(**request)
    with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as events:
        for _ in events:
            pass
        return events.current_completion_snapshot


def models_called(provider):
    return [request.body["model"] for request in provider.requests]
