"""What the loop calls: log each request, audit a share of them, and say which features are reverted."""

import hashlib
import json
import random
import time
from asyncio import CancelledError
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from math import sqrt
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.messages.utils import count_tokens_approximately
from sqlalchemy import Table

from langgraph_metathinker.candidates import Candidate
from langgraph_metathinker.chat_format import message_to_json, request_to_json
from langgraph_metathinker.config import Config, Feature
from langgraph_metathinker.models.ladder import Ladder
from langgraph_metathinker.models.prices import dollars
from langgraph_metathinker.models.wrappers import model_name
from langgraph_metathinker.monitoring import DEFAULT_AUDIT, database
from langgraph_metathinker.monitoring.audits import Audit, Side, is_baseline_reply
from langgraph_metathinker.monitoring.guard import Terms, event
from langgraph_metathinker.monitoring.request_log import Log, as_log, read_id, write_score
from langgraph_metathinker.monitoring.writer import Row, writer_for
from langgraph_metathinker.request import Request
from langgraph_metathinker.results import Reasoning

START_SECONDS = 2.0
"""How long a new model waits to learn what is reverted. Requests never wait."""
MAX_NAME = 200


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
        answer: Runs one side of the rollout, for an audit. It takes the request, the group and `style_bare`.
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
        answer: Callable[..., AIMessage],
        rollout: float | None = None,
    ) -> None:
        self.log = as_log(log)
        shares = audit, config.audit if config else None, DEFAULT_AUDIT
        self.audit = next(share for share in shares if share is not None)
        self._ladder, self._baseline, self._rollout = ladder, ladder.by_name[baseline], rollout
        self._answer = answer
        self._judge = ladder.by_name.get((config and config.judge) or baseline, self._baseline)
        self._random = random.SystemRandom()  # forked workers would share any seed
        self._writer = writer_for(self.log.url)
        self._features = config.features if config else {}
        # A lone model has nothing to go back to, unless the user asks to set its styles against no style.
        is_alone = len(ladder.rungs) == 1 and not audit and rollout is None
        self._in_code = Feature() if is_alone else Feature(rollout=1, candidates=tuple(ladder.by_name))
        self._deployments = {name: self._deploy(name, feature) for name, feature in self._features.items()}
        if not self._writer.fault:
            self._writer.catch_up(START_SECONDS)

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
        error: BaseException | None,
        style_bare: bool,
    ) -> None:
        """Log a turn that has ended, and perhaps audit it. This returns at once, and never raises."""
        try:
            row = self._row(request, reasoning, is_answered=reply is not None)
            row |= {"conversation": _digest(conversation), "error": error and type(error).__name__}
            if isinstance(error, CancelledError):  # the app left, which is no model's fault
                row |= {"outcome": "cancelled", "has_fault": False, "error": None}
            is_audited = self._draws_audit(reasoning["feature"], row)
            if is_audited or self.log.text:  # the app may change these while they wait
                request = replace(request, messages=[message.model_copy() for message in request.messages])
                reply = reply and reply.model_copy()
            self._writer.recent.append(row["id"])
            if self.log.text:
                rows = partial(self._with_text, row, request, reply, reasoning)
                self._writer.write("requests", rows, has_text=True)
            else:
                self._writer.write("requests", lambda: [(database.requests, row)])
            if is_audited and reply is not None:
                named = replace(request, feature=reasoning["feature"])
                self._writer.audit(partial(self._audit, row, named, Side(reply, reasoning), style_bare))
        except Exception as fault:
            self._writer.drop("requests", type(fault).__name__)

    def feedback(self, id: str, score: float) -> None:
        """Score a reply from 0 to 1. Raises ValueError for a bad id or score, and never blocks."""
        write_score(self._writer, id, score)

    def health(self) -> dict[str, Any]:
        """The log as this process sees it. The counts are its own, since it started."""
        writer = self._writer
        return {
            "fault": writer.fault,
            "dropped": writer.dropped["requests"] + writer.dropped["scores"],
            "audits": writer.audits,
            "audit_cost": writer.audit_cost,
            "reverted": [name for name in list(self._deployments) if self.is_reverted(name)],
        }

    def _deployment_of(self, feature: str) -> _Deployment | None:
        if not self._features and feature not in self._deployments:
            self._deployments[feature] = self._deploy(feature, self._in_code)
        return self._deployments.get(feature)

    def _deploy(self, name: str, feature: Feature) -> _Deployment:
        used = [self._ladder.by_name[each] for each in feature.candidates if each in self._ladder.by_name]
        config = _digest_of_config(name, feature, [*used, self._baseline])
        terms = Terms(
            is_kept=feature.verdict == "keep" or not used,
            max_loss=feature.max_loss,
            allowance=allowance(feature),
            tuned_rows=0 if feature.baseline_output_tokens is None else feature.n,
        )
        self._writer.announce(event("deployed", _storable(name), config, **terms))
        rollout = feature.rollout if self._rollout is None else self._rollout
        is_audited = rollout > 0 or not terms["is_kept"]
        return _Deployment(config, rollout, is_audited, feature.baseline_output_tokens)

    def _row(self, request: Request, reasoning: Reasoning, *, is_answered: bool) -> dict[str, Any]:
        now, usage, attempts = time.time(), reasoning["usage"], reasoning["attempts"]
        deployment, estimate = self._deployment_of(reasoning["feature"]), usage["cost"]
        # A request that names its model or style, or that an agent's spare model answers, tests neither side.
        is_pinned = request.options.get("candidate") or request.options.get("style")
        is_spare = reasoning["candidate"] not in (None, *self._ladder.by_name)
        group = reasoning["group"] if deployment and not (is_pinned or is_spare) else None
        if deployment and deployment.rollout and group == "tuned" and is_answered and estimate is not None:
            estimate = self._estimate_baseline_cost(request, reasoning, deployment)
        return {
            "id": read_id(reasoning["id"]),
            "time": now,
            "day": datetime.fromtimestamp(now, UTC).date(),
            "feature": _storable(reasoning["feature"]),
            "config": deployment and deployment.config,
            "rollout": deployment and deployment.rollout,
            "group": group,
            "is_tool_loop": any(isinstance(message, ToolMessage) for message in request.messages),
            "candidate": reasoning["candidate"] if is_answered else None,
            "candidates": [attempt["candidate"] for attempt in attempts],
            "outcome": reasoning["status"] if is_answered else "error",
            "has_fault": not is_answered or any(attempt["outcome"] == "error" for attempt in attempts),
            **{key: usage.get(key) for key in (*database.USAGE, "cost")},
            "baseline_cost": estimate,
        }

    def _with_text(
        self, row: Row, request: Request, reply: AIMessage | None, reasoning: Reasoning
    ) -> list[tuple[Table, Row]]:
        text = {
            "id": row["id"],
            "time": row["time"],
            "feature": row["feature"] if request.feature or row["feature"] in self._features else None,
            "request": json.dumps(request_to_json(request)),
            "reply": json.dumps(reply and message_to_json(reply)),
            "is_baseline": reply is not None and is_baseline_reply(reasoning, self._baseline.name),
        }
        return [(database.requests, row), (database.texts, text)]

    def _draws_audit(self, feature: str, row: Row) -> bool:
        if self._random.random() >= self.audit or not row["group"]:
            return False
        is_fair = row["group"] == "tuned" or row["candidate"] == self._baseline.name
        return is_fair and self._deployments[feature].is_audited and not self.is_reverted(feature)

    def _audit(self, row: Row, request: Request, served: Side, style_bare: bool) -> Row | None:
        if row["config"] in self._writer.guard.reverted:  # it was settled while this one waited
            return None
        answer = partial(self._answer, style_bare=style_bare)
        audit = Audit(request, served, answer, self._ladder, self._baseline.name, self._judge)
        shared = {key: row[key] for key in ("id", "time", "day", "feature", "config", "group")}
        return {**shared, "estimated_cost": row["baseline_cost"], **audit.run(with_text=self.log.text)}

    def _estimate_baseline_cost(
        self, request: Request, reasoning: Reasoning, deployment: _Deployment
    ) -> float | None:
        """This request's input at the baseline's price, with as much output as `tune` saw it write."""
        usages = [attempt["usage"] for attempt in reasoning["attempts"] if attempt["usage"]["input_tokens"]]
        if usages and reasoning["style"] == "none":
            read, cached = usages[-1]["input_tokens"], usages[-1]["cached_tokens"]
        else:  # a style's prompt is ours, and the baseline would not have read it
            read, cached = count_tokens_approximately(request.messages), 0
        written = deployment.baseline_output_tokens
        if written is None:
            if usages and is_baseline_reply(reasoning, self._baseline.name):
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
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _storable(name: str) -> str:
    """PostgreSQL refuses a NUL or half a character, and one such name would hold up every row behind it."""
    return name[:MAX_NAME].replace("\0", "?").encode(errors="replace").decode()
