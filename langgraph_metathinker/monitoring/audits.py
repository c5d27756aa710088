"""Answer a request again on the other side of the rollout, and measure what the policy lost."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage

from langgraph_metathinker.budget import NO_USAGE, Usage, add_usage
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.chat_format import message_to_json
from langgraph_metathinker.grading import grade_reply
from langgraph_metathinker.jobs import drive
from langgraph_metathinker.models.ladder import Ladder
from langgraph_metathinker.models.prices import dollars
from langgraph_metathinker.request import Group, Request
from langgraph_metathinker.results import Reasoning

Answer = Callable[[Request, Group], AIMessage]
"""Runs one side, with no log, callbacks or streaming."""

_GRADING_TRIES = 2


class NoVerdict(Exception):
    """The judge could not say whether two replies agree."""


class BaselineFailed(Exception):
    """Another candidate answered in the baseline's place, so there is nothing to compare with."""


def is_baseline_reply(reasoning: Reasoning, baseline: str) -> bool:
    """The reply is what the app would have got without us."""
    is_ours = reasoning["status"] == "refuted"  # the message is then our own sentence
    return reasoning["candidate"] == baseline and reasoning["style"] == "none" and not is_ours


@dataclass
class Audit:
    """One audit.

    Two replies of the baseline may differ too, so a difference alone is no loss. Where the two sides differ,
    the baseline is asked once more. The loss is 1 if that reply sides with the baseline's first, -1 if it
    sides with the policy's, and otherwise 0. The mean of this is the baseline's agreement with itself, less
    the policy's agreement with it, and replies that agree cost no third call.
    """

    request: Request
    reply: AIMessage
    reasoning: Reasoning
    group: Group
    answer: Answer
    ladder: Ladder
    baseline: str
    judge: Candidate

    _spent: Usage = field(default_factory=NO_USAGE.copy, init=False)
    _text: dict[str, Any] = field(default_factory=dict, init=False)

    def run(self, *, with_text: bool) -> dict[str, Any]:
        """The audit's part of its row. One that fails still counts what it spent."""
        row: dict[str, Any] = dict.fromkeys(("differs", "loss", "error", "tuned_cost", "baseline_cost"))
        try:
            self._compare(row)
        except Exception as error:
            row["error"] = type(error).__name__
            if reasoning := getattr(error, "reasoning", None):
                self._charge(reasoning["usage"])
        return {**row, "cost": self._spent["cost"], "text": json.dumps(self._text) if with_text else None}

    def _compare(self, row: dict[str, Any]) -> None:
        cost = self.reasoning["usage"]["cost"]
        if self.group == "tuned" and is_baseline_reply(self.reasoning, self.baseline):
            # The policy ended at the baseline, so both sides are in hand.
            own = [each for each in self.reasoning["attempts"] if each["candidate"] == self.baseline]
            row.update(differs=False, loss=0, tuned_cost=cost, baseline_cost=own[-1]["usage"]["cost"])
            return
        other = self._ask("control" if self.group == "tuned" else "tuned")
        reasoning = other.response_metadata["reasoning"]
        written = {"reply": message_to_json(other), "model": reasoning["candidate"]}
        written |= {"usage": reasoning["usage"], "seconds": reasoning["usage"]["seconds"]}
        if self.group == "tuned":
            tuned, first, self._text["baseline"] = self.reply, other, written
            row.update(tuned_cost=cost, baseline_cost=self._warm_cost(reasoning))
        else:
            tuned, first, self._text["tuned"] = other, self.reply, written
            row.update(tuned_cost=self._warm_cost(reasoning), baseline_cost=cost)

        # Both ways round. If a judge asks only whether a reply is as good, one way would blame the policy for
        # the baseline's own bad luck.
        row["differs"] = not (self._agrees(tuned, first) and self._agrees(first, tuned))
        second = self._ask("control") if row["differs"] else None
        row["loss"] = self._agrees(first, second) - self._agrees(tuned, second) if second else 0

    def _ask(self, group: Group) -> AIMessage:
        reply = self.answer(self.request, group)
        reasoning = reply.response_metadata["reasoning"]
        self._charge(reasoning["usage"])
        if group == "control" and reasoning["candidate"] != self.baseline:
            raise BaselineFailed
        return reply

    def _agrees(self, reply: AIMessage, reference: AIMessage) -> bool:
        for _ in range(_GRADING_TRIES):
            grading = grade_reply(
                self.request, reply, reference, self.judge, on_miss=lambda usage, _: self._charge(usage)
            )
            if grade := drive(grading):
                self._charge(grade["usage"])
                if not grade["correct"]:
                    self._text.setdefault(
                        "difference", {"fields": grade["fields"], "reason": grade["reason"]}
                    )
                return grade["correct"]
        raise NoVerdict

    def _charge(self, usage: Usage) -> None:
        self._spent = add_usage(self._spent, usage)

    def _warm_cost(self, reasoning: Reasoning) -> float | None:
        """What the other side would cost if it served this traffic. An audit finds the prompt cache cold."""
        cost = reasoning["usage"]["cost"]
        cached = max((each["usage"]["cached_tokens"] for each in self.reasoning["attempts"]), default=0)
        for attempt in reasoning["attempts"]:
            usage = attempt["usage"]
            if cost is not None and attempt["candidate"] and usage["cached_tokens"] < cached:
                warm = dollars(
                    self.ladder.by_name[attempt["candidate"]],
                    input_tokens=usage["input_tokens"],
                    output_tokens=usage["output_tokens"],
                    cache_read_tokens=min(cached, usage["input_tokens"]),
                )
                cost += 0 if warm is None else warm - (usage["cost"] or 0)
        return cost
