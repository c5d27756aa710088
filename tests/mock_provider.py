"""A scripted OpenAI-compatible server on loopback. A token is a word.

with MockProvider("Answer: 4") as provider:
    create_metathinker(provider.model()).invoke({"question": "What is 2 + 2?"})
assert provider.requests[0].cap == 4096

A script is a reply, a list of replies (the last one repeats), or a function from a Request to a reply.
A reply is text, a Say, a Fail or a Hang.
"""

import json
import re
import select
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

KEY = "sk-mock-0123456789abcdef"
_REPLY_IDS = count()


@dataclass(frozen=True)
class Say:
    text: str
    hidden_tokens: int = 0
    """Reasoning tokens, spent before the first word."""
    usage: bool = True
    obeys_cap: bool = True
    refusal: bool = False
    finish: str | None = None
    """Replaces the finish reason."""
    tool_call: tuple[str, dict] | None = None
    cut_after: int | None = None
    """Ends a stream after this many words, with no finish reason. Any other reply loses half its body."""
    delay: float = 0
    """Seconds before the reply, and before each part of a stream."""
    cached_tokens: int = 0
    """The part of the input that is reported as read from the prompt cache."""


@dataclass(frozen=True)
class Fail:
    status: int
    message: str = "The mock failed."
    code: str | None = None
    headers: dict = field(default_factory=dict)
    body: str | None = None
    """Replaces the JSON error."""


@dataclass(frozen=True)
class Hang:
    """No reply until the client leaves or the server stops."""


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    messages: list[str]
    cap: int | None
    streamed: bool
    output_tokens: int = 0
    abandoned: bool = False
    """The client left before the reply was whole."""
    ended: threading.Event = field(default_factory=threading.Event)

    @property
    def text(self):
        return "\n".join(self.messages)

    @property
    def last(self):
        return self.messages[-1]

    @property
    def input_tokens(self):
        return len(self.text.split())


class ChatCompletions:
    """A wire format: how a request is read, and how a reply is written, whole or as a stream."""

    def read(self, path, body):
        """The text of each message, the output cap, and whether to stream."""
        cap = body.get("max_completion_tokens") or body.get("max_tokens")
        return [text_of(each.get("content")) for each in body["messages"]], cap, bool(body.get("stream"))

    def whole(self, request, say, words, truncated):
        message = {"role": "assistant", "content": None, **self._content(say, "".join(words))}
        choice = {"message": message | self._tool_calls(say), "finish_reason": self._finish(say, truncated)}
        return (
            self._head(request, "chat.completion")
            | {"choices": [{"index": 0, **choice}]}
            | self._usage(request, say)
        )

    def stream(self, request, say, words, truncated):
        """The parts that open the stream, one part for each word, and those that close it."""
        head = self._head(request, "chat.completion.chunk")

        def chunk(delta, finish=None):
            return event(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

        closing = [chunk(self._tool_calls(say), self._finish(say, truncated))]
        if say.usage and request.body.get("stream_options", {}).get("include_usage"):
            closing.append(event(head | {"choices": []} | self._usage(request, say)))
        opening = [chunk({"role": "assistant", "content": ""})]
        return opening, [chunk(self._content(say, word)) for word in words], [*closing, "data: [DONE]\n\n"]

    def error(self, fail):
        return {"error": {"message": fail.message, "type": "mock_error", "code": fail.code}}

    def _head(self, request, kind):
        return {
            "id": f"mock-{next(_REPLY_IDS)}",
            "object": kind,
            "created": 0,
            "model": request.body["model"],
        }

    def _content(self, say, text):
        return {"refusal" if say.refusal else "content": text}

    def _tool_calls(self, say):
        if not say.tool_call:
            return {}
        function = {"name": say.tool_call[0], "arguments": json.dumps(say.tool_call[1])}
        call = {"index": 0, "id": f"call-{next(_REPLY_IDS)}", "type": "function", "function": function}
        return {"tool_calls": [call]}

    def _finish(self, say, truncated):
        return say.finish or ("length" if truncated else "tool_calls" if say.tool_call else "stop")

    def _usage(self, request, say):
        usage = {
            "prompt_tokens": request.input_tokens,
            "completion_tokens": request.output_tokens,
            "total_tokens": request.input_tokens + request.output_tokens,
            "completion_tokens_details": {"reasoning_tokens": min(say.hidden_tokens, request.output_tokens)},
        }
        if say.cached_tokens:
            usage["prompt_tokens_details"] = {"cached_tokens": say.cached_tokens}
        return {"usage": usage} if say.usage else {}


class MockProvider:
    def __init__(self, script, wire=None):
        self.script, self.wire = script, wire or ChatCompletions()
        self.requests: list[Request] = []
        self.stopping = threading.Event()
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.stopping.set()
        self._server.shutdown()
        self._server.server_close()

    def model(self, **settings):
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(**{"model": "mock", "base_url": self.url, "api_key": KEY, **settings})

    @property
    def env(self):
        """With these variables, the model "openai:mock" is this server."""
        return {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": KEY}

    def reply_to(self, request):
        with self._lock:
            number = len(self.requests)
            self.requests.append(request)
        reply = self.script
        if isinstance(reply, list):
            reply = reply[min(number, len(reply) - 1)]
        reply = reply(request) if callable(reply) else reply
        return Say(reply) if isinstance(reply, str) else reply


def text_of(content):
    if isinstance(content, list):
        return "".join(block.get("text", "") for block in content)
    return content or ""


def event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"


def wait_until(condition, seconds=60):
    """The limit is only there to end a test that has failed."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.01)


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    """HTTP/1.0: a connection serves one request, so no client keeps one across event loops."""

    def do_POST(self):
        provider = self.server.provider
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, body, *provider.wire.read(self.path, body))
        try:
            reply = provider.reply_to(request)
            if isinstance(reply, Hang):
                self._pause(float("inf"))
            elif isinstance(reply, Fail):
                error = json.dumps(provider.wire.error(reply)) if reply.body is None else reply.body
                self._send(reply.status, error, reply.headers)
            else:
                self._say(provider.wire, request, reply)
        except OSError:
            request.abandoned = True
        finally:
            request.ended.set()

    def _say(self, wire, request, say):
        words = re.findall(r"\s*\S+\s*", say.text)
        wanted = say.hidden_tokens + len(words)
        request.output_tokens = min(wanted, request.cap) if request.cap and say.obeys_cap else wanted
        words = words[: max(request.output_tokens - say.hidden_tokens, 0)]
        truncated = request.output_tokens < wanted
        self._pause(say.delay)
        if not request.streamed:
            body = json.dumps(wire.whole(request, say, words, truncated))
            return self._send(200, body, whole=say.cut_after is None)
        opening, middle, closing = wire.stream(request, say, words, truncated)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for part in opening + (middle + closing if say.cut_after is None else middle[: say.cut_after]):
            if say.delay:
                self._pause(say.delay)
            self.wfile.write(part.encode())

    def _send(self, status, text, headers=None, whole=True):
        body = text.encode()
        self.send_response(status)
        fixed = {"Content-Type": "application/json", "Content-Length": len(body)}
        for name, value in (fixed | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body if whole else body[: len(body) // 2])

    def _pause(self, seconds):
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            readable, _, _ = select.select([self.connection], [], [], min(left, 0.05))
            if readable and not self.connection.recv(1, socket.MSG_PEEK):
                raise ConnectionError("The client left.")
            if self.server.provider.stopping.is_set():
                raise ConnectionError("The server stopped.")

    def finish(self):
        with suppress(OSError):
            super().finish()

    def log_message(self, *arguments):
        pass
