"""Mocks that call tools, think, and refuse a history as their providers' documents say that they do."""

import json
from base64 import b64encode
from contextlib import contextmanager
from hashlib import sha256
from itertools import count

from tests.mock_provider import Fail, MockProvider, event, text_of
from tests.production import wires

_IDS = count()
GEMINI_SIGNATURE = b64encode(b"gemini").decode()


def _blocks(message):
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _require(condition, message):
    if not condition:
        raise ValueError(message)


class OpenAI(wires.OpenAI):
    name = "mock"

    def check(self, body):
        pending = set()
        for message in body["messages"]:
            for block in _blocks(message):
                _require(block["type"] in ("text", "image_url"), f"Invalid part: {block['type']}")
                _require(set(block) == {"type", block["type"]}, f"Unknown keys: {list(block)}")
            if message["role"] == "tool":
                _require(message["tool_call_id"] in pending, "A tool message answers no call.")
            pending -= {message.get("tool_call_id")}
            pending |= {call["id"] for call in message.get("tool_calls", ())}
            _require(all(len(each) <= 40 for each in pending), "A call's id is too long.")
        _require(not pending, "A call has no tool message.")


class Responses(wires.Responses):
    name = "mock"

    def read(self, path, body):
        return [text_of(each.get("content")) for each in body["input"]], body.get("max_output_tokens"), False

    def check(self, body):
        for item in body["input"]:
            _require(item.get("id", "rs_").startswith(("rs_", "fc_", "msg_1")), "An item is not ours.")
            kinds = {block["type"] for block in _blocks(item)}
            _require(kinds <= {"text", "input_text", "output_text"}, f"Invalid parts: {kinds}")

    def whole(self, request, say, words, truncated):
        reply, number = super().whole(request, say, words, truncated), next(_IDS)
        reply["output"].insert(0, {"type": "reasoning", "id": f"rs_{number}", "summary": []})
        if say.tool_call:
            call = {"name": say.tool_call[0], "arguments": json.dumps(say.tool_call[1])}
            reply["output"].append(
                {"type": "function_call", "id": "fc_1", "call_id": f"call_{number}"} | call
            )
        return reply


class Anthropic(wires.Anthropic):
    """A signature covers the model and everything before its block."""

    name = "claude-haiku-4-5"

    def _signature(self, body, before):
        return sha256(json.dumps([body["model"], body.get("system"), before]).encode()).hexdigest()

    def _thinks(self, body):
        return body.get("thinking", {}).get("type") in ("enabled", "adaptive")

    def check(self, body):
        messages, loop, ids = body["messages"], [], []
        for index, message in enumerate(messages):
            kinds = [block["type"] for block in _blocks(message)]
            _require(set(kinds) <= {"text", "thinking", "tool_use", "tool_result"}, f"Invalid: {kinds}")
            for block in _blocks(message):
                ids += [block["id"]] if block["type"] == "tool_use" else []
                if block["type"] == "thinking":
                    _require(
                        block.get("signature") == self._signature(body, messages[:index]), "Bad signature"
                    )
                if block["type"] == "tool_result":
                    _require(block["tool_use_id"] in ids, "A result answers no call.")
            loop = (
                [*loop, kinds] if message["role"] == "assistant" else loop if "tool_result" in kinds else []
            )
        _require(len(set(ids)) == len(ids), "tool_use ids must be unique")
        if self._thinks(body):
            _require(not loop or loop[0][0] == "thinking", "The turn must start with a thinking block.")
            _require(body.get("tool_choice", {}).get("type") not in ("any", "tool"), "A call is forced.")
        else:
            _require(all("thinking" not in kinds for kinds in loop), "Thinking is off.")

    def whole(self, request, say, words, truncated):
        reply, body = super().whole(request, say, words, truncated), request.body
        reply["content"] = [block for block in reply["content"] if block["type"] == "text"]
        if self._thinks(body):
            signature = self._signature(body, body["messages"])
            reply["content"].insert(0, {"type": "thinking", "thinking": "Hmm.", "signature": signature})
        if say.tool_call:
            call = {"id": f"toolu_{next(_IDS)}", "name": say.tool_call[0], "input": say.tool_call[1]}
            reply["content"].append({"type": "tool_use", **call})
            reply["stop_reason"] = "tool_use"
        return reply

    def stream(self, request, say, words, truncated):
        whole = self.whole(request, say, words, truncated)
        events = [{"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}]
        for index, block in enumerate(whole["content"]):
            arguments = json.dumps(block["input"]) if block.get("input") else ""
            start = block | {"input": {}} if block["type"] == "tool_use" else block
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            for piece in filter(None, (arguments[:5], arguments[5:])):
                delta = {"type": "input_json_delta", "partial_json": piece}
                events.append({"type": "content_block_delta", "index": index, "delta": delta})
            events.append({"type": "content_block_stop", "index": index})
        ending = {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}}
        return [], [], [*map(event, [*events, ending | {"usage": whole["usage"]}, {"type": "message_stop"}])]


class Google(wires.Google):
    name = "gemini-3-flash-preview"

    def check(self, body):
        unsigned, open_calls = False, 0
        for turn in body["contents"]:
            for part in turn["parts"]:
                signature = part.get("thoughtSignature")
                _require(
                    signature in (None, GEMINI_SIGNATURE, "skip_thought_signature_validator"), "Not ours"
                )
                unsigned |= "functionCall" in part and not signature
                unsigned &= not (turn["role"] == "user" and "text" in part)
                open_calls += ("functionCall" in part) - ("functionResponse" in part)
        _require(not unsigned, "A function call is missing its thought signature.")
        _require(not open_calls, "The numbers of calls and responses differ.")

    def whole(self, request, say, words, truncated):
        reply = super().whole(request, say, words, truncated)
        parts = [{"text": "Hmm.", "thought": True}, *([{"text": "".join(words)}] if words else [])]
        if say.tool_call:
            parts.append({"functionCall": {"name": say.tool_call[0], "args": say.tool_call[1]}})
        parts[-1]["thoughtSignature"] = GEMINI_SIGNATURE
        reply["candidates"][0]["content"]["parts"] = parts
        return reply


STRICT = {"openai": OpenAI(), "responses": Responses(), "anthropic": Anthropic(), "google": Google()}


class _StrictProvider(MockProvider):
    def reply_to(self, request):
        reply = super().reply_to(request)
        try:
            self.wire.check(request.body)
        except ValueError as error:
            return Fail(400, str(error))
        return reply


@contextmanager
def strict(provider, script, **settings):
    """A strict mock of the provider, and its real LangChain model."""
    wire = STRICT[provider]
    with _StrictProvider(script, wire) as server:
        yield server, wire.model(server, **{"model": wire.name} | settings)
