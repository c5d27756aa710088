"""What the loop calls: log each request, audit a share of them, and say which features are reverted."""

import hashlib
import json
import random
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from math import sqrt
from numbers import Real
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.messages.utils import count_tokens_approximately
from sqlalchemy import Table
from typing_extensions import TypedDict

from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.chat_format import message_to_json, request_to_json
from langgraph_metathinker.config import Config, Feature
from langgraph_metathinker.models.ladder import Ladder
from langgraph_metathinker.models.prices import dollars
from langgraph_metathinker.models.wrappers import model_name
from langgraph_metathinker.monitoring import DEFAULT_AUDIT, database
from langgraph_metathinker.monitoring.audits import Answer, Audit, is_baseline_reply
from langgraph_metathinker.monitoring.guard import Terms, event
from langgraph_metathinker.monitoring.request_log import Log, as_log, read_id, write_score
from langgraph_metathinker.monitoring.writer import Row, writer_for
from langgraph_metathinker.request import Request
from langgraph_metathinker.results import Reasoning

START_SECONDS = 2.0
"""How long a new model waits to learn what is reverted. Requests never wait."""
MAX_NAME = 200
_TOKENS = ("input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens")


class Health(TypedDict):
    """The log as this process sees it. The counts are its own, since it started."""

    fault: str | None
    waiting: int
    dropped: int
    audits: int
    dropped_audits: int
    audit_cost: float
    reverted: list[str]


@dataclass(frozen=True)
class _Deployment:
    """A feature as this process runs it."""

    config: str
    rollout: float
    is_audited: bool
    baseline_output_tokens: float | None


class Monitor:
    """Watches one model, graph or middleware.

    Args:
        log: Where rows go.
        config: With none, or one with no features, all traffic runs the policy that the code gives.
        ladder: The loaded candidates.
        baseline: The name of the one that the app used before.
        audit: The share of requests to audit. By default the config's, or else `DEFAULT_AUDIT`.
        answer: Runs one side of the rollout, for an audit.
        rollout: The share that the user gave in code, which wins over the config's.
    """

    def __init__(
        self,
        log: Log,
        *,
        config: Config | None,
        ladder: Ladder,
        baseline: str,
        audit: float | None,
        answer: Answer,
        rollout: float | None = None,
    ) -> None:
        shares = audit, config.audit if config else None, DEFAULT_AUDIT
        self.audit = next(share for share in shares if share is not None)
        if not (isinstance(self.audit, Real) and 0 <= float(self.audit) <= 1):
            raise ValueError(f"audit must be a share from 0 to 1, not {self.audit!r:.80}.")
        self.log = as_log(log)
        self._ladder, self._baseline, self._rollout = ladder, ladder.by_name[baseline], rollout
        judge = ladder.by_name.get((config and config.judge) or baseline, self._baseline)
        self._new_audit = partial(Audit, answer=answer, ladder=ladder, baseline=baseline, judge=judge)
        self._random = random.SystemRandom()  # forked workers would share any seed
        self._writer = writer_for(self.log.url)
        self._features = config.features if config else {}
        self._deployments = {name: self._deploy(name, feature) for name, feature in self._features.items()}
        if not self._writer.fault:
            self._writer.catch_up(START_SECONDS)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Monitor":
        """Copies of a model share its log."""
        return self

    def is_reverted(self, feature: str) -> bool:
        """Whether the guard has sent this feature back to the baseline. It reads only memory."""
        self._writer.start()
        deployment = self._deployment_of(feature)
        return deployment is not None and deployment.config in self._writer.guard.reverted

    def record(
        self,
        request: Request,
        reply: AIMessage | None,
        reasoning: Reasoning,
        conversation: str,
        error: Exception | None,
    ) -> None:
        """Log a turn that has ended, and perhaps audit it. This returns at once, and never raises."""
        try:
            self._record(request, reply, reasoning, conversation, error)
        except Exception as fault:
            self._writer.drop("requests", type(fault).__name__)

    def feedback(self, id: str, score: float) -> None:
        """Score a reply from 0 to 1. Raises ValueError for a bad id or score, and never blocks."""
        write_score(self._writer, id, score)

    def health(self) -> Health:
        writer, dropped = self._writer, self._writer.dropped
        return Health(
            fault=writer.fault,
            waiting=writer.waiting,
            dropped=dropped["requests"] + dropped["scores"],
            audits=writer.audits,
            dropped_audits=dropped["audits"],
            audit_cost=writer.audit_cost,
            reverted=[name for name in list(self._deployments) if self.is_reverted(name)],
        )

    def _deployment_of(self, feature: str) -> _Deployment | None:
        if not self._features and feature not in self._deployments:
            self._deployments[feature] = self._deploy(feature, None)
        return self._deployments.get(feature)

    def _deploy(self, name: str, given: Feature | None) -> _Deployment:
        feature = given or Feature(rollout=1, candidates=tuple(self._ladder.by_name))
        used = [self._ladder.by_name[each] for each in feature.candidates if each in self._ladder.by_name]
        config = _digest_of_config(name, feature, [*used, self._baseline])
        terms = Terms(
            baseline=self._baseline.name,
            candidates=list(feature.candidates),
            verdict=given.verdict if given else None,
            max_loss=feature.max_loss,
            allowance=allowance(feature),
            tuned_rows=0 if feature.baseline_output_tokens is None else feature.n,
        )
        self._writer.announce(event("deployed", _storable(name), config, **terms))
        self._writer.guard.running |= {config}
        rollout = feature.rollout if self._rollout is None else self._rollout
        is_audited = bool(used) and not (feature.verdict == "keep" and rollout == 0)
        return _Deployment(config, rollout, is_audited, feature.baseline_output_tokens)

    def _record(
        self,
        request: Request,
        reply: AIMessage | None,
        reasoning: Reasoning,
        conversation: str,
        error: Exception | None,
    ) -> None:
        now, name, usage, attempts = (
            time.time(),
            reasoning["feature"],
            reasoning["usage"],
            reasoning["attempts"],
        )
        deployment = self._deployment_of(name)
        is_pinned = bool(request.options.get("candidate") or request.options.get("style"))
        group = reasoning["group"] if deployment and not is_pinned else None
        shared: dict[str, Any] = {
            "id": read_id(reasoning["id"]),
            "time": now,
            "day": datetime.fromtimestamp(now, UTC).date(),
            "feature": _storable(name),
            "config": deployment and deployment.config,
            "group": group,
        }
        estimate = usage["cost"]
        if deployment and group == "tuned" and reply is not None and estimate is not None:
            estimate = self._estimate_baseline_cost(request, reasoning, deployment)
        row = {
            **shared,
            "rollout": deployment and deployment.rollout,
            "conversation": _digest(conversation),
            "is_tool_loop": any(isinstance(message, ToolMessage) for message in request.messages),
            "candidate": None if reply is None else reasoning["candidate"],
            "candidates": [attempt["candidate"] for attempt in attempts],
            "outcome": "error" if reply is None else reasoning["status"],
            "error": None if error is None else type(error).__name__,
            "has_fault": reply is None or any(attempt["outcome"] == "error" for attempt in attempts),
            **{key: value for key, value in usage.items() if key in (*_TOKENS, "seconds", "cost")},
            "baseline_cost": estimate,
        }
        is_baseline = reply is not None and is_baseline_reply(reasoning, self._baseline.name)
        is_audited = (
            deployment is not None
            and deployment.is_audited
            and (group == "tuned" or (group == "control" and reasoning["candidate"] == self._baseline.name))
            and self._random.random() < self.audit
            and not self.is_reverted(name)
        )
        if is_audited or self.log.text:  # the app may change these while they wait
            request = replace(request, messages=[message.model_copy() for message in request.messages])
            reply = reply and reply.model_copy()
        text = {"id": row["id"], "time": now, "is_baseline": is_baseline}
        text["feature"] = row["feature"] if request.feature or name in self._features else None
        self._writer.recent.append(row["id"])
        if self.log.text:
            self._writer.write("requests", partial(_with_text, row, text, request, reply), has_text=True)
        else:
            self._writer.write("requests", lambda: [(database.requests, row)])
        if is_audited and group and reply is not None:
            audit = self._new_audit(replace(request, feature=name), reply, reasoning, group)
            self._writer.audit(partial(self._run_audit, audit, {**shared, "estimated_cost": estimate}))

    def _run_audit(self, audit: Audit, shared: Row) -> Row | None:
        if shared["config"] in self._writer.guard.reverted:  # it was settled while this one waited
            return None
        return {**shared, **audit.run(with_text=self.log.text)}

    def _estimate_baseline_cost(
        self, request: Request, reasoning: Reasoning, deployment: _Deployment
    ) -> float | None:
        """This request's input at the baseline's price, with as much output as `tune` saw it write."""
        usages = [attempt["usage"] for attempt in reasoning["attempts"] if attempt["usage"]["input_tokens"]]
        is_plain = bool(usages) and reasoning["style"] == "none"
        if is_plain:
            read, cached = usages[-1]["input_tokens"], usages[-1]["cached_tokens"]
        else:  # a style's prompt is ours, and the baseline would not have read it
            read, cached = count_tokens_approximately(request.messages), 0
        written = deployment.baseline_output_tokens
        if written is None:
            if is_plain and reasoning["candidate"] == self._baseline.name:
                return usages[-1]["cost"]
            written = usages[-1]["output_tokens"] / max(1, usages[-1]["calls"]) if usages else 0
        return dollars(
            self._baseline, input_tokens=read, output_tokens=round(written), cache_read_tokens=cached
        )


def allowance(feature: Feature) -> float:
    """The points of disagreement that cost no accuracy on `tune`'s rows, at the high end of their noise.

    Two equally good models are wrong on different questions. An audit has no gold answer to tell it so.
    """
    if feature.agreement is None or feature.accuracy is None or feature.baseline_accuracy is None:
        return 0
    harmless = min(1, max(0, 1 - feature.agreement - max(0, feature.baseline_accuracy - feature.accuracy)))
    return min(100, 100 * (harmless + 2 * sqrt(harmless * (1 - harmless) / max(feature.n, 1))))


def _digest_of_config(name: str, feature: Feature, candidates: list[Candidate]) -> str:
    """It changes with the policy, its target, its measured figures or its models, and so lifts a revert.

    The rollout is left out. Raising it is no new evidence, and must not bring back a policy that failed.
    """
    given = feature.model_dump(mode="json", exclude={"rollout", "policy", "router"}, exclude_defaults=True)
    weights = feature.router and hashlib.sha256(feature.router.read_bytes()).hexdigest()
    models = [
        (each.name, model_name(each.model), each.reasoning_effort, each.price and each.price.model_dump())
        for each in candidates
    ]
    return _digest(json.dumps([name, given, weights, models], sort_keys=True))


def _digest(text: str) -> str:
    return hashlib.sha256(str(text).encode(errors="replace")).hexdigest()[:16]


def _storable(name: str) -> str:
    """PostgreSQL refuses a NUL or half a character, and one such name would hold up every row behind it."""
    return name[:MAX_NAME].replace("\0", "?").encode(errors="replace").decode()


def _with_text(row: Row, text: Row, request: Request, reply: AIMessage | None) -> list[tuple[Table, Row]]:
    written = {
        "request": json.dumps(request_to_json(request)),
        "reply": json.dumps(reply and message_to_json(reply)),
    }
    return [(database.requests, row), (database.texts, {**text, **written})]
