"""A small app on scripted models, which prove control flow and never accuracy.

Each request names a ticket, and the right reply is a label that follows from its number.
"""

import json
import re
from typing import Any

import tomli_w
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import Field
from typer.testing import CliRunner

from langgraph_metathinker import Candidate, ChatMetaThinker, Price, flush
from langgraph_metathinker.cli import app

LABELS = ("billing", "shipping", "returns")
PRICES = {"small": Price(input=1, output=4), "big": Price(input=10, output=40)}
SMALL_COST, BIG_COST = 140e-6, 1400e-6
"""Of a call with the usual 100 tokens in and 10 out."""


def right(ticket, feature):
    return LABELS[ticket % 3]


def wrong_on(broken, share=0.4, after=0):
    """A script that fails on a share of one feature's tickets."""

    def script(ticket, feature):
        is_wrong = feature == broken and ticket >= after and ticket * 0.618034 % 1 < share
        return "other" if is_wrong else right(ticket, feature)

    return script


class Model(BaseChatModel):
    """`script(ticket, feature)` gives text, a message or an exception. `judge(reply, reference)` grades."""

    script: Any = right
    judge: Any = None
    output_tokens: int = 10
    cached_tokens: Any = lambda ticket: 0
    calls: Any = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "tickets"

    def bind_tools(self, tools, **settings):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **settings):
        text = " ".join(message.text for message in messages)
        ticket, feature = int(re.search(r"Ticket (\d+)", text)[1]), re.search(r"Do (\S+) work", text)
        self.calls.append((ticket, feature := feature and feature[1]))
        if text.startswith("You grade"):
            asked = json.loads(messages[-1].text)
            reply = json.dumps(
                {"reason": asked["reply"], "verdict": self.judge(asked["reply"], asked["reference"])}
            )
        elif isinstance(reply := self.script(ticket, feature), Exception):
            raise reply
        message = AIMessage(reply) if isinstance(reply, str) else reply
        message.response_metadata = {"finish_reason": "stop"}
        message.usage_metadata = {
            "input_tokens": 100,
            "output_tokens": self.output_tokens,
            "total_tokens": 100 + self.output_tokens,
            "input_token_details": {"cache_read": self.cached_tokens(ticket)},
        }
        return ChatResult(generations=[ChatGeneration(message=message)])


def write_config(path, **features):
    """Each feature is deployed on `small`, unless its keys say otherwise."""
    usual = {"verdict": "deploy", "rollout": 1, "candidates": ["small"]}
    config = {
        "version": 1,
        "baseline": "big",
        "candidates": [{"model": f"openai:{name}", "name": name} for name in PRICES],
        "features": {
            name: usual | keys for name, keys in (features or {"triage": {}, "routing": {}}).items()
        },
    }
    path.write_text(tomli_w.dumps(config))
    return path


def candidates(small=None, big=None, prices=PRICES):
    models = {"small": small or Model(), "big": big or Model()}
    return [Candidate(model, name=name, price=prices.get(name)) for name, model in models.items()]


def deploy(config, log, small=None, big=None, prices=PRICES, **settings):
    return ChatMetaThinker(candidates=candidates(small, big, prices), config_file=config, log=log, **settings)


def messages(ticket, feature="triage"):
    return [SystemMessage(f"Do {feature} work."), HumanMessage(f"Ticket {ticket}: my secret parcel")]


def ask(model, ticket, feature="triage", **metadata):
    """Returns the request's `reasoning`."""
    reply = model.invoke(messages(ticket, feature), {"metadata": {"feature": feature, **metadata}})
    return reply.response_metadata["reasoning"]


def serve(model, tickets, feature="triage"):
    """Ask one at a time, so that the guard has weighed each audit before the next. Returns who answered."""
    answered = []
    for ticket in tickets:
        answered.append(ask(model, ticket, feature)["candidate"])
        flush()
    return answered


def command(*arguments):
    return CliRunner().invoke(app, [str(each) for each in arguments])


def status(log, *arguments):
    """The JSON, with its features by name."""
    result = command("status", "--log", log, "--json", *arguments)
    assert result.exit_code == 0, result.output
    found = json.loads(result.stdout)
    return found | {"features": {each["name"]: each for each in found["features"]}}
