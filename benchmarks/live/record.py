"""Record the help desk example from real models. It needs the `local` extra, and about an hour of one core.

    python -m benchmarks.live.record           # every ticket on every model, and then the app's log
    python -m benchmarks.live.record --serve   # stand in for replay.py, and record whatever else is asked

Each reply is appended to replies.jsonl as it comes, and none is made twice, so a stopped run can be resumed.
"""

import argparse
import json
import threading
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from langchain_core.messages import convert_to_messages
from langchain_openai import ChatOpenAI
from openai import LengthFinishReasonError

from examples.helpdesk import app
from examples.helpdesk.replay import PORT, REPLIES, Replay, completion, request_key
from langgraph_metathinker.models.local.llama_cpp import LlamaCpp
from langgraph_metathinker.models.local.runtime import Request
from langgraph_metathinker.models.local.tool_calls import as_text_messages, read_calls, reply_schema
from langgraph_metathinker.models.local.weights import model_folder

PAST_TICKETS = Path(__file__).with_name("past-tickets.jsonl")
LOG = REPLIES.with_name("log.jsonl")
BASELINE = "SmolLM3-3B"
MODELS = {
    BASELINE: ("HuggingFaceTB/SmolLM3-3B", "Q4_0"),
    "SmolLM2-1.7B": ("HuggingFaceTB/SmolLM2-1.7B-Instruct", "Q4_0"),
    "SmolLM2-360M": ("HuggingFaceTB/SmolLM2-360M-Instruct", "Q8_0"),
}


@lru_cache(maxsize=1)
def runtime(model):
    weights, quantization = MODELS[model]
    return LlamaCpp(model_folder(weights), quantization, context_tokens=1024)


def live_reply(body):
    """The model's likeliest reply, with thinking off. A schema or a tool's arguments constrain its tokens."""
    model, tools = runtime(body["model"]), [tool["function"] for tool in body.get("tools", ())]
    schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
    request = Request(
        messages=as_text_messages(convert_to_messages(body["messages"]), tools),
        max_tokens=body["max_completion_tokens"],
        temperature=0,
        stop=None,
        thinking=False,
        json_schema=reply_schema(tools, None) if tools else schema,
    )
    started = time.perf_counter()
    deltas = list(model.stream(request))
    text = "".join(delta.text for delta in deltas).lstrip("\n")
    text, calls = read_calls(text, tools) if tools else (text, [])
    reply = {"model": body["model"], "request": request_key(body), "text": text}
    if calls:
        reply["calls"] = [{"name": call["name"], "arguments": call["args"]} for call in calls]
    return reply | {
        "finish": "tool_calls" if calls else deltas[-1].finish_reason,
        "tokens": [deltas[-1].input_tokens, deltas[-1].output_tokens],
        "seconds": round(time.perf_counter() - started, 2),
    }


class Recorder(Replay):
    def __init__(self, port):
        super().__init__(port)
        self.one_at_a_time = threading.Lock()
        self.last_call = None

    def reply_to(self, body):
        with self.one_at_a_time:
            if (reply := super().reply_to(body)) is None:
                reply = self.replies[body["model"], request_key(body)] = live_reply(body)
                with REPLIES.open("a", encoding="utf-8") as replies:
                    print(json.dumps(reply, ensure_ascii=False), file=replies)
            self.last_call = {"request": body, "response": completion(reply)}
            return reply


def record_all(server):
    def answer(name, ticket):
        model = ChatOpenAI(model=name, base_url=f"http://127.0.0.1:{server.server_port}/v1", api_key="none")
        with suppress(LengthFinishReasonError):
            app.FEATURES[ticket["feature"]](model, ticket)
        return server.last_call

    past = app.read_tickets(PAST_TICKETS)
    for name in MODELS:
        # In this order the runtime reads each feature's prompt only once.
        for ticket in sorted(past + app.read_tickets(), key=lambda ticket: ticket["feature"]):
            answer(name, ticket)
    with LOG.open("w", encoding="utf-8") as log:
        for ticket in past:
            call = {"feature": ticket["feature"], **answer(BASELINE, ticket)}
            print(json.dumps(call, ensure_ascii=False, separators=(",", ":")), file=log)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--serve", action="store_true")
    if parser.parse_args().serve:
        Recorder(PORT).serve_forever()
    else:
        recorder = Recorder(0)
        threading.Thread(target=recorder.serve_forever, daemon=True).start()
        record_all(recorder)
