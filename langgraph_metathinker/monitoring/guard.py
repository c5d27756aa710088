"""Send a feature back to the baseline once the log shows that its policy is worse, or dearer.

The guard keeps nothing that is not in the log, so every process comes to the same view, as does a restart.
"""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from sqlalchemy import Connection, func, select
from typing_extensions import TypedDict

from langgraph_metathinker.monitoring.database import audits, events, insert, requests, scores
from langgraph_metathinker.monitoring.evidence import Detector

logger = logging.getLogger(__name__)

Cause = Literal["audits", "feedback", "cost"]

FALSE_ALARMS: Mapping[Cause, float] = {"audits": 0.04, "feedback": 0.005, "cost": 0.005}
"""Together, 5% for each feature."""
FINDINGS: Mapping[Cause, str] = {
    "audits": "audits showed a loss past its target",
    "feedback": "feedback showed a loss past its target",
    "cost": "audits showed that its policy costs more than the baseline",
}
_AUDITS_AT_ONCE = 10_000
_LATEST = 30
_ROW_DELAY = 10
"""Seconds by which a score may be ahead of its request's row, which another process writes."""


class Terms(TypedDict):
    """What the guard and `status` need of a feature's config. The log keeps it, so they need no file."""

    is_kept: bool
    """`tune` found no policy for it."""
    max_loss: float
    """In points."""
    allowance: float
    """Points of disagreement that `tune` found to cost no accuracy."""
    tuned_rows: int
    """The rows that the estimate of the baseline's cost rests on."""


@dataclass
class History:
    """When a feature's config was reverted and lifted. Only evidence since the last lift counts."""

    reverts: list[Mapping[str, Any]] = field(default_factory=list)
    lifts: list[float] = field(default_factory=list)

    @property
    def is_reverted(self) -> bool:
        return len(self.reverts) > len(self.lifts)

    @property
    def start(self) -> float:
        return max(self.lifts, default=0)


def read_terms(connection: Connection) -> dict[str, tuple[str, Terms]]:
    """The feature and the terms of each config."""
    rows = connection.execute(select(events).where(events.c.kind == "deployed"))
    return {row.config: (row.feature, row.details) for row in rows}


def read_histories(connection: Connection) -> defaultdict[str, History]:
    histories = defaultdict[str, History](History)
    query = select(events).where(events.c.kind.in_(["reverted", "lifted"])).order_by(events.c.time)
    for row in connection.execute(query):
        if row.kind == "reverted":
            histories[row.config].reverts.append({"time": row.time, **row.details})
        else:
            histories[row.config].lifts.append(row.time)
    return histories


def event(kind: str, feature: str, config: str, number: int = 0, **details: Any) -> dict[str, Any]:
    """The row for a config's event. `number` counts the earlier ones of that kind."""
    row = {"id": f"{config}/{kind}/{number}", "time": time.time(), "kind": kind}
    return {**row, "feature": feature, "config": config, "details": details}


@dataclass
class Feedback:
    """A config's scores, one for each conversation, and the losses that they show."""

    scores: dict[str, list[float]] = field(default_factory=lambda: {"tuned": [], "control": []})
    losses: list[float] = field(default_factory=list)
    _waiting: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def add(self, group: str, score: float) -> None:
        """Compare the groups as soon as each has a new score. That is fair whatever the rollout."""
        self.scores[group].append(score)
        self._waiting[group].append(score)
        if len(self._waiting) == 2:
            control, tuned = self._waiting.pop("control"), self._waiting.pop("tuned")
            self.losses.append(sum(control) / len(control) - sum(tuned) / len(tuned))


def read_feedback(
    connection: Connection, histories: defaultdict[str, History], start: float = 0
) -> defaultdict[str, Feedback]:
    conversation = requests.c.config, requests.c.group, requests.c.conversation
    query = (
        select(*conversation, func.avg(scores.c.score), func.min(requests.c.time))
        .join_from(scores, requests, scores.c.id == requests.c.id)
        .where(requests.c.group.is_not(None))
        .group_by(*conversation)
        .order_by(func.min(requests.c.time))
    )
    feedback = defaultdict[str, Feedback](Feedback)
    for config, group, _, score, began in connection.execute(query):
        if began >= max(start, histories[config].start):
            feedback[config].add(group, score)
    return feedback


class Watch:
    """The evidence against one config."""

    def __init__(self, terms: Terms) -> None:
        self._audits, self._latest = 0, deque[int](maxlen=_LATEST)
        self._max_loss = terms["max_loss"] / 100
        self._dearest = 0.0
        self._detectors: dict[Cause, Detector] = {
            "audits": Detector(self._max_loss + terms["allowance"] / 100, FALSE_ALARMS["audits"]),
            "cost": Detector(0, FALSE_ALARMS["cost"]),
        }

    @property
    def cause(self) -> Cause | None:
        return next((cause for cause, detector in self._detectors.items() if detector.is_alarmed), None)

    @property
    def findings(self) -> dict[str, Any]:
        """For `status`. A late change barely moves the mean of all audits, so this counts the latest."""
        latest = {"latest": len(self._latest), "lost": self._latest.count(1)}
        return {"cause": self.cause, "audits": self._audits, **latest}

    def add_audit(self, loss: int, tuned_cost: float | None, baseline_cost: float | None) -> None:
        if self.cause:
            return
        self._audits += 1
        self._latest.append(loss)
        self._detectors["audits"].observe([loss])
        if tuned_cost is not None and baseline_cost is not None:
            # Costs have no bound, so they are scaled. A rare, large saving is never cut short: a policy that
            # caps runaway thinking lives on those.
            self._dearest = max(self._dearest, baseline_cost, 1e-12)
            self._detectors["cost"].observe([min(1, (tuned_cost - baseline_cost) / self._dearest)])

    def set_feedback(self, losses: list[float]) -> None:
        """A later score can change a conversation's mean, so these are always weighed from the start."""
        self._detectors["feedback"] = Detector(self._max_loss, FALSE_ALARMS["feedback"])
        self._detectors["feedback"].observe(losses)


class Guard:
    """Follows one log. Only the writer's thread calls `refresh`, and any thread may read `reverted`."""

    def __init__(self) -> None:
        self.reverted: frozenset[str] = frozenset()
        self.running: set[str] = set()
        """The configs that this process runs, and so warns of."""
        self._warned: set[str] = set()
        self._terms: dict[str, tuple[str, Terms]] = {}
        self._watches: dict[tuple[str, float], Watch] = {}
        self._last_audit = 0
        self._feedback_read = self._feedback_due = 0.0

    def refresh(self, connection: Connection, *, is_urgent: bool) -> None:
        """Weigh what is new in the log."""
        histories = read_histories(connection)
        self._adopt(connection, histories)
        self._read_audits(connection, histories)
        if is_urgent or time.time() > self._feedback_due:
            self._read_feedback(connection, histories)
        reverts = [
            event("reverted", self._terms[config][0], config, len(history.reverts), **watch.findings)
            for (config, start), watch in self._watches.items()
            if watch.cause and not (history := histories[config]).is_reverted and start == history.start
        ]
        if reverts:
            insert(connection, events, reverts)
            connection.commit()
            self._adopt(connection, read_histories(connection))

    def _adopt(self, connection: Connection, histories: Mapping[str, History]) -> None:
        self.reverted = frozenset(config for config, history in histories.items() if history.is_reverted)
        self._warned &= self.reverted
        for config in self.reverted & self.running - self._warned:
            self._warned.add(config)
            logger.warning(
                "The feature %r is back on the baseline: %s. To try it again, run tune for a new config, "
                "or `metathinker lift`.",
                read_terms(connection)[config][0],
                FINDINGS[histories[config].reverts[-1]["cause"]],
            )

    def _watch(self, connection: Connection, config: str, start: float) -> Watch:
        if config not in self._terms:
            self._terms = read_terms(connection)
        if (config, start) not in self._watches:
            self._watches[config, start] = Watch(self._terms[config][1])
        return self._watches[config, start]

    def _read_audits(self, connection: Connection, histories: defaultdict[str, History]) -> None:
        newest = connection.scalar(select(func.max(audits.c.number))) or 0
        if newest < self._last_audit:  # the log was emptied or replaced
            self._last_audit, self._watches, self._feedback_read = 0, {}, 0
        if newest == self._last_audit:
            return
        names = "number", "time", "config", "loss", "tuned_cost", "baseline_cost"
        query = select(*audits.c[names]).where(audits.c.number > self._last_audit).order_by(audits.c.number)
        for row in connection.execute(query.limit(_AUDITS_AT_ONCE)).all():
            start = histories[row.config].start
            if row.loss is not None and row.time >= start:
                watch = self._watch(connection, row.config, start)
                watch.add_audit(row.loss, row.tuned_cost, row.baseline_cost)
            self._last_audit = row.number

    def _read_feedback(self, connection: Connection, histories: defaultdict[str, History]) -> None:
        began = time.time()
        if (connection.scalar(select(func.max(scores.c.time))) or 0) <= self._feedback_read:
            return
        for config, feedback in read_feedback(connection, histories).items():
            self._watch(connection, config, histories[config].start).set_feedback(feedback.losses)
        self._feedback_read = began - _ROW_DELAY
        # However many scores there are, weighing them takes at most a fiftieth of the time.
        self._feedback_due = began + 50 * (time.time() - began)
