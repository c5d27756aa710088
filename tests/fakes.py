"""A scripted model. It proves control flow, never accuracy."""

import asyncio
import itertools
import re
import time
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables.config import ensure_config
from pydantic import Field


@dataclass
class Seen:
    """One call, as the model saw it. A token is a word."""

    step: str
    style: str | None
    messages: list
    cap: int | None
    output_tokens: int = 0
    candidate: str | None = None

    @property
    def text(self):
        return "\n".join(message.text for message in self.messages)

    @property
    def last(self):
        return self.messages[-1].text

    @property
    def input_tokens(self):
        return len(self.text.split())


class Scripted(BaseChatModel):
    """`script` maps a style or a step to text, a message, an exception, or a function of the call."""

    script: dict[str, Any]
    delay: float = 0
    max_tokens: int | None = None
    calls: Any = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "scripted"

    @property
    def steps(self):
        return [call.step for call in self.calls]

    def _reply(self, messages, run_manager):
        metadata = (run_manager.metadata if run_manager else None) or ensure_config()["metadata"]
        call = Seen(
            metadata["metathinker_step"], metadata.get("metathinker_style"), messages, self.max_tokens
        )
        call.candidate = metadata.get("metathinker_candidate")
        self.calls.append(call)
        reply = self.script.get(
            call.style if call.step == "reason" and call.style in self.script else call.step, ""
        )
        reply = reply(call) if callable(reply) else reply
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, AIMessage):
            return reply.model_copy()
        words = re.findall(r"\s*\S+\s*", reply)
        kept = words[: self.max_tokens]
        call.output_tokens = len(kept)
        usage = {"input_tokens": call.input_tokens, "output_tokens": len(kept)}
        return AIMessage(
            "".join(kept),
            usage_metadata={**usage, "total_tokens": sum(usage.values())},
            response_metadata={"finish_reason": "stop" if kept == words else "length"},
        )

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        message = self._reply(messages, run_manager)
        time.sleep(self.delay)
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        message = self._reply(messages, run_manager)
        await asyncio.sleep(self.delay)
        return ChatResult(generations=[ChatGeneration(message=message)])


def scripted(delay=0, **script):
    return Scripted(script=script, delay=delay)


def cut_off(text):
    return AIMessage(text, response_metadata={"finish_reason": "length"})


APPLES = "Tom has 3 apples and buys 2 more. How many apples does he have?"


def hand_in(call):
    return re.findall(r"Numbers: (.*)\. Target", call.last)[-1]


def moves_from(table):
    return lambda call: table.get(hand_in(call), "")


def every_move(call):
    """A proposer that lists each sum, difference, product and quotient of the numbers in hand."""
    pairs = itertools.permutations(hand_in(call).split(), 2)
    return "\n".join(f"({a}){sign}({b})" for a, b in pairs for sign in "+-*/")
