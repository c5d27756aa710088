"""Serve the recorded replies of three small models behind OpenAI's chat route, on this machine only.

    python examples/helpdesk/replay.py

No model runs here: a request that was not recorded gets an error. benchmarks/live/record.py made the replies.
"""

import hashlib
import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

REPLIES = Path(__file__).with_name("replies.jsonl")
PORT = 8765


def request_key(body):
    """A hash of the messages, the temperature, and the names in the tools and the schema."""
    shapes = [tool["function"] for tool in body.get("tools", ())]
    if schema := body.get("response_format", {}).get("json_schema"):
        shapes.append({"name": schema["name"], "parameters": schema["schema"]})
    asked = [
        [(message["role"], message["content"]) for message in body["messages"]],
        [(shape["name"], sorted(shape["parameters"]["properties"])) for shape in shapes],
        float(body.get("temperature", 1)),
    ]
    return hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:12]


def completion(reply):
    """A recorded reply in OpenAI's form."""
    message = {"role": "assistant", "content": reply["text"] or None}
    if "calls" in reply:
        message["tool_calls"] = [
            {"id": f"call_{reply['request']}_{index}", "type": "function", "function": call}
            for index, call in enumerate(reply["calls"])
        ]
    read, written = reply["tokens"]
    return {
        "object": "chat.completion",
        "model": reply["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": reply["finish"]}],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }


class Replay(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port=PORT):
        super().__init__(("127.0.0.1", port), Handler)
        recorded = map(json.loads, REPLIES.read_text(encoding="utf-8").splitlines())
        self.replies = {(reply["model"], reply["request"]): reply for reply in recorded}

    def reply_to(self, body):
        return self.replies.get((body["model"], request_key(body)))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        try:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            reply = self.server.reply_to(body)
        except (ValueError, LookupError, TypeError, AttributeError):
            return self.refuse("This is not a chat request of the help desk app, so no reply was recorded.")
        if reply is None:
            return self.refuse(f"No reply of {body['model']} to this request was recorded.")
        if body.get("stream"):
            return self.refuse("The recorded replies cannot be streamed.")
        return self.send(200, completion(reply))

    def refuse(self, why):
        self.send(400, {"error": {"message": why, "type": "invalid_request_error", "code": "not_recorded"}})

    def send(self, status, payload):
        data = json.dumps(payload).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        """Stay quiet, since this runs in the background of the user's terminal."""


if __name__ == "__main__":
    try:
        server = Replay()
    except OSError as error:
        raise SystemExit(f"Cannot serve on port {PORT}: {error.strerror}.") from None
    print(f"Serving replies recorded from three small, real models at http://127.0.0.1:{PORT}/v1", flush=True)
    with server, suppress(KeyboardInterrupt):
        server.serve_forever()
