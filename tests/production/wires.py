"""Each provider's wire format for MockProvider, and its real LangChain class aimed at the mock."""

import json
from contextlib import contextmanager

from langchain_anthropic import ChatAnthropic
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_ollama import ChatOllama

from tests.mock_provider import KEY, ChatCompletions, MockProvider, event, text_of


class OpenAI(ChatCompletions):
    def model(self, server, **settings):
        return server.model(**{"max_retries": 0, **settings})


class Responses(OpenAI):
    def model(self, server, **settings):
        return super().model(server, use_responses_api=True, **settings)

    def read(self, path, body):
        messages = [text_of(each["content"]) for each in body["input"]]
        return messages, body.get("max_output_tokens"), bool(body.get("stream"))

    def whole(self, request, say, words, truncated):
        text = "".join(words)
        part = {"type": "output_text", "text": text, "annotations": []}
        if say.refusal:
            part = {"type": "refusal", "refusal": text}
        message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
        usage = {
            "input_tokens": request.input_tokens,
            "output_tokens": request.output_tokens,
            "total_tokens": request.input_tokens + request.output_tokens,
            "input_tokens_details": {"cached_tokens": say.cached_tokens},
            "output_tokens_details": {"reasoning_tokens": min(say.hidden_tokens, request.output_tokens)},
        }
        return self._head(request, "response") | {
            "created_at": 0,
            "status": "incomplete" if truncated else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if truncated else None,
            "output": [message | {"content": [part]}] if words else [],
            "usage": usage if say.usage else None,
        }

    def stream(self, request, say, words, truncated):
        whole = self.whole(request, say, words, truncated)
        begun = whole | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
        place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
        kind = "refusal" if say.refusal else "output_text"
        middle = [event({"type": f"response.{kind}.delta", "delta": word, **place}) for word in words]
        closing = [event({"type": f"response.{whole['status']}", "response": whole})]
        return [event({"type": "response.created", "response": begun})], middle, closing


class Anthropic:
    def model(self, server, **settings):
        fixed = {"model": "mock", "base_url": server.origin, "api_key": KEY, "max_retries": 0}
        return ChatAnthropic(**fixed | settings)

    def read(self, path, body):
        messages = [text_of(body.get("system")), *(text_of(each["content"]) for each in body["messages"])]
        return messages, body["max_tokens"], bool(body.get("stream"))

    def whole(self, request, say, words, truncated):
        return {
            "id": f"msg_{id(request)}",
            "type": "message",
            "role": "assistant",
            "model": request.body["model"],
            "content": [{"type": "text", "text": "".join(words)}] if words else [],
            "stop_reason": "refusal" if say.refusal else "max_tokens" if truncated else "end_turn",
            "usage": {
                "input_tokens": request.input_tokens - say.cached_tokens,
                "cache_read_input_tokens": say.cached_tokens,
                "output_tokens": request.output_tokens,
            },
        }

    def stream(self, request, say, words, truncated):
        whole = self.whole(request, say, words, truncated)
        begun = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
        opening = [
            {"type": "message_start", "message": begun},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        ]
        middle = [
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}}
            for word in words
        ]
        closing = [
            {"type": "content_block_stop", "index": 0},
            {
                "type": "message_delta",
                "delta": {"stop_reason": whole["stop_reason"]},
                "usage": whole["usage"],
            },
            {"type": "message_stop"},
        ]
        return [[event(each) for each in part] for part in (opening, middle, closing)]

    def error(self, fail):
        return {"type": "error", "error": {"type": "mock_error", "message": fail.message}}


class Ollama:
    """Its client always streams."""

    def model(self, server, **settings):
        signed_in = {"headers": {"Authorization": f"Bearer {KEY}"}}
        return ChatOllama(
            **{"model": "mock", "base_url": server.origin, "client_kwargs": signed_in} | settings
        )

    def read(self, path, body):
        messages = [each.get("content", "") for each in body["messages"]]
        return messages, body["options"].get("num_predict"), True

    def stream(self, request, say, words, truncated):
        def line(text, **fields):
            message = {"role": "assistant", "content": text}
            return json.dumps({"model": "mock", "message": message, "done": False} | fields) + "\n"

        counts = {"prompt_eval_count": request.input_tokens, "eval_count": request.output_tokens}
        last = line("", done=True, done_reason="length" if truncated else "stop", **counts)
        return [], [line(word) for word in words], [last]

    def error(self, fail):
        return {"error": fail.message}


class Google:
    def model(self, server, **settings):
        fixed = {"model": "mock", "base_url": server.origin, "api_key": KEY, "max_retries": 1}
        return ChatGoogleGenerativeAI(**fixed | settings, vertexai=False)

    def read(self, path, body):
        turns = [body.get("systemInstruction", {"parts": []}), *body["contents"]]
        cap = body["generationConfig"].get("maxOutputTokens")
        return [text_of(turn["parts"]) for turn in turns], cap, "streamGenerateContent" in path

    def whole(self, request, say, words, truncated):
        hidden = min(say.hidden_tokens, request.output_tokens)
        usage = {
            "promptTokenCount": request.input_tokens,
            "candidatesTokenCount": request.output_tokens - hidden,
            "thoughtsTokenCount": hidden,
            "cachedContentTokenCount": say.cached_tokens,
            "totalTokenCount": request.input_tokens + request.output_tokens,
        }
        finish = "SAFETY" if say.refusal else "MAX_TOKENS" if truncated else "STOP"
        return self._saying("".join(words), finishReason=finish) | {"usageMetadata": usage}

    def stream(self, request, say, words, truncated):
        closing = [event(self.whole(request, say, [], truncated))]
        return [], [event(self._saying(word)) for word in words], closing

    def error(self, fail):
        return {"error": {"code": fail.status, "message": fail.message, "status": "MOCK_ERROR"}}

    def _saying(self, text, **fields):
        return {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, **fields}]}


WIRES = {
    "openai": OpenAI(),
    "responses": Responses(),
    "anthropic": Anthropic(),
    "ollama": Ollama(),
    "google": Google(),
}


@contextmanager
def serving(provider, script, wire=None, **settings):
    """A mock of the provider, and a model that calls it."""
    with MockProvider(script, wire or WIRES[provider]) as server:
        yield server, WIRES[provider].model(server, **settings)
