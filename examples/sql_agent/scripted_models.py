"""Three stand-ins for models, behind OpenAI's chat route on this machine only, so the example needs no key.

They are scripts, and their scores say nothing of any real model. `tiny` forgets the month.
"""

import json
import re
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT = 8766


def next_message(model, messages):
    if messages[-1]["role"] == "tool":
        return {"content": f"The total is {re.search(r'[0-9]+', messages[-1]['content'])[0]}"}
    product, city, month = re.search(
        r"many (\w+) went to (\w+)(?: in month (\d+))?", messages[-1]["content"]
    ).groups()
    sql = f"SELECT SUM(quantity) FROM orders WHERE product = '{product}' AND city = '{city}'"
    if month and model != "tiny":
        sql += f" AND month = {month}"
    call = {"name": "query", "arguments": json.dumps({"sql": sql})}
    return {"content": None, "tool_calls": [{"id": "call_1", "type": "function", "function": call}]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = {"role": "assistant", **next_message(body["model"], body["messages"])}
        read, written = len(json.dumps(body)) // 4, len(json.dumps(message)) // 4
        reply = {
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *args):
        """Stay quiet, since this runs in the background."""


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", PORT), Handler) as server, suppress(KeyboardInterrupt):
        server.serve_forever()
