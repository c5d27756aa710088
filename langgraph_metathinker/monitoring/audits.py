"""Answer a request again on the other side of the rollout, and measure what the policy lost."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage

from langgraph_metathinker.answers import same_answer
from langgraph_metathinker.budget import NO_USAGE, Usage, add_usage
from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.chat_format import message_to_json
from langgraph_metathinker.grading import grade_reply, is_free_text
from langgraph_metathinker.jobs import drive
from langgraph_metathinker.models.ladder import Ladder
from langgraph_metathinker.models.prices import dollars
from langgraph_metathinker.request import Group, Request
from langgraph_metathinker.results import Reasoning


class AuditFailed(Exception):
    """The judge gave no verdict, or another candidate answered in the baseline's place."""


class Side(NamedTuple):
    """What one side of the rollout made of a request."""

    reply: AIMessage
    reasoning: Reasoning


def is_baseline_reply(reasoning: Reasoning, baseline: str) -> bool:
    """The reply is what the app would have got without us."""
    is_ours = reasoning["status"] == "refuted"  # the message is then our own sentence
    return reasoning["candidate"] == baseline and reasoning["style"] == "none" and not is_ours


@dataclass
class Audit:
    """One audit. `answer` runs a side with no log, callbacks or streaming.

    Two replies of the baseline may differ too, so a difference alone is no loss. Where the two sides differ,
    the baseline is asked once more. The loss is 1 if that reply sides with the baseline's first, -1 if it
    sides with the policy's, and otherwise 0. The mean of this is the baseline's agreement with itself, less
    the policy's agreement with it, and replies that agree cost no third call.
    """

    request: Request
    served: Side
    answer: Callable[[Request, Group], AIMessage]
    ladder: Ladder
    baseline: str
    judge: Candidate

    _spent: Usage = field(default_factory=NO_USAGE.copy, init=False)
    _reference: Side | None = field(default=None, init=False)

    def run(self, *, with_text: bool) -> dict[str, Any]:
        """The audit's part of its row. One that fails still counts what it spent."""
        row: dict[str, Any] = dict.fromkeys(("loss", "error", "tuned_cost", "baseline_cost", "reference"))
        try:
            row["loss"], row["tuned_cost"], row["baseline_cost"] = self._compare()
        except Exception as error:
            row["error"] = type(error).__name__
            if reasoning := getattr(error, "reasoning", None):
                self._charge(reasoning["usage"])
        if with_text and self._reference:
            reply, reasoning = self._reference
            written = {"reply": message_to_json(reply), "model": self.baseline, "usage": reasoning["usage"]}
            row["reference"] = json.dumps(written)
        return {**row, "cost": self._spent["cost"]}

    def _compare(self) -> tuple[int, float | None, float | None]:
        """The loss, the policy's cost and the baseline's."""
        served, cost = self.served.reasoning, self.served.reasoning["usage"]["cost"]
        if served["group"] == "control":
            tuned, first = self._ask("tuned"), self.served
            costs = self._warm_cost(tuned.reasoning), cost
        elif is_baseline_reply(served, self.baseline):  # the policy ended there, so both sides are in hand
            own = [each for each in served["attempts"] if each["candidate"] == self.baseline]
            return 0, cost, own[-1]["usage"]["cost"]
        else:
            tuned, first = self.served, self._ask("control")
            costs, self._reference = (cost, self._warm_cost(first.reasoning)), first

        if tuned.reasoning["status"] == "verified" != first.reasoning["status"]:
            return 0, None, None  # it is shown to be right and the baseline's is not, which is worth its cost
        # Both ways round. If a judge asks only whether a reply is as good, one way would blame the policy for
        # the baseline's own bad luck.
        if self._agrees(tuned, first) and self._agrees(first, tuned):
            return 0, *costs
        second = self._ask("control")
        return self._agrees(first, second) - self._agrees(tuned, second), *costs

    def _ask(self, group: Group) -> Side:
        reply = self.answer(self.request, group)
        reasoning = reply.response_metadata["reasoning"]
        self._charge(reasoning["usage"])
        if group == "control" and reasoning["candidate"] != self.baseline:
            raise AuditFailed
        return Side(reply, reasoning)

    def _agrees(self, side: Side, reference: Side) -> bool:
        # A style shows its working, so its short answer is what counts.
        is_styled = any(each.reasoning["style"] != "none" for each in (side, reference))
        found, expected = side.reasoning["answer"], reference.reasoning["answer"]
        is_short = found and expected and not (is_free_text(found) or is_free_text(expected))
        if is_styled and is_short and not (self.request.tools or self.request.has_schema):
            return same_answer(str(found), str(expected))
        grading = grade_reply(
            self.request, side.reply, reference.reply, self.judge, on_miss=lambda used, _: self._charge(used)
        )
        if not (grade := drive(grading)):
            raise AuditFailed
        self._charge(grade["usage"])
        return grade["correct"]

    def _charge(self, usage: Usage) -> None:
        self._spent = add_usage(self._spent, usage)

    def _warm_cost(self, reasoning: Reasoning) -> float | None:
        """What the other side would cost if it served this traffic. An audit finds the prompt cache cold."""
        cost = reasoning["usage"]["cost"]
        cached = max(each["usage"]["cached_tokens"] for each in self.served.reasoning["attempts"])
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
