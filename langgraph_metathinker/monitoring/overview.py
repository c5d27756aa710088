"""Sum up a request log: what was spent and saved, and each feature's quality and state."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from statistics import fmean
from typing import Any, Literal, TypeAlias

from sqlalchemy import Connection, case, func, select

from langgraph_metathinker.budget import COST_DIGITS
from langgraph_metathinker.monitoring.database import audits, events, requests, scores
from langgraph_metathinker.monitoring.evidence import bounded_mean
from langgraph_metathinker.monitoring.guard import (
    Feedback,
    History,
    Terms,
    read_feedback,
    read_histories,
    read_terms,
)
from langgraph_metathinker.monitoring.request_log import RequestLog

State = Literal["live", "trial", "shadow", "baseline", "reverted", "unknown"]
Totals: TypeAlias = Any
"""A row of `_sum_requests` or `_sum_audits`."""

TIMED_REQUESTS = 2_000
"""A feature's latency is that of its latest requests, this many."""
_MOST_FAILED = 0.05
"""Audits fail more often where the replies differ, so past this share the rest prove nothing."""
_MOST_TUNED_ROWS = 50


@dataclass
class Spending:
    """Dollars are None where no price is known. `cost` includes the audits, so `saving` is net of them."""

    requests: int = 0
    unpriced: int = 0
    cost: float | None = None
    audit_cost: float | None = None
    baseline_cost: float | None = None
    saving: float | None = None

    def add(self, **amounts: float | None) -> None:
        for name, amount in amounts.items():
            if amount is not None:
                setattr(self, name, round((getattr(self, name) or 0) + amount, COST_DIGITS))


@dataclass
class Loss:
    """In points, with a bound on each side that holds however often it is looked at."""

    n: int
    loss: float
    low: float
    high: float


@dataclass(kw_only=True)
class FeatureStatus(Spending):
    """The spending is that of the whole period. The evidence is that on the feature's latest config."""

    name: str
    state: State = "unknown"
    is_shown_good: bool = False
    is_doubted: bool = False
    """The loss's lower bound is past the target. The guard asks for more evidence before it acts."""
    rollout: float | None = None
    max_loss: float | None = None
    allowance: float = 0
    is_tool_loop: bool = False
    candidates: dict[str, int] = field(default_factory=dict)
    """How many requests each answered."""
    faults: int = 0
    unanswered: int = 0
    median_seconds: float = 0
    slow_seconds: float = 0
    """The 95th percentile."""
    audits: int = 0
    failed_audits: int = 0
    audited_loss: Loss | None = None
    policy_saving: float | None = None
    """The share that the policy saved on audited requests, before the audits' own cost."""
    feedback: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each group, how many conversations have a score, and their mean."""
    feedback_loss: Loss | None = None
    revert: dict[str, Any] | None = None


@dataclass(kw_only=True)
class Day(Spending):
    day: str
    audited_loss: dict[str, float] = field(default_factory=dict)


@dataclass(kw_only=True)
class Status(Spending):
    since: str | None
    features: list[FeatureStatus] = field(default_factory=list)
    days: list[Day] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)
    unmatched_scores: int = 0


def read_status(log: RequestLog, since: datetime | None = None) -> Status:
    start = since.timestamp() if since else 0
    status = Status(since=_moment(start) if since else None)
    with log.connect() as connection:
        terms, histories = read_terms(connection), read_histories(connection)
        traffic, audited = _sum_requests(connection, start), _sum_audits(connection, start, histories)
        feedback = read_feedback(connection, histories, start)
        features = {name: FeatureStatus(name=name) for name in {row.feature for row in traffic}}
        audited = [row for row in audited if row.feature in features]
        days = {day: Day(day=str(day)) for day in sorted({row.day for row in [*traffic, *audited]})}
        _add_spending(status, features, days, traffic, audited, terms)
        of_config = _grouped(audited, "config")
        for name, rows in _grouped(traffic, "feature").items():
            feature = features[name]
            config = _add_traffic(connection, feature, rows, start)
            if config in terms:
                _add_evidence(feature, [row for row in of_config[config] if row.counts], feedback[config])
                _add_state(feature, terms[config][1], histories[config])
        for day, rows in _grouped(audited, "day").items():
            graded = _grouped((row for row in rows if row.loss is not None), "feature")
            days[day].audited_loss = {
                name: 100 * fmean([row.loss for row in each], [row.n for row in each])
                for name, each in graded.items()
            }
        status.dropped, status.unmatched_scores = _losses_of_rows(connection, start)
    status.features = sorted(features.values(), key=lambda each: (-each.requests, each.name))
    status.days = list(days.values())
    return status


def _sum_requests(connection: Connection, start: float) -> Sequence[Totals]:
    keys = requests.c["day", "feature", "config", "group", "candidate"]
    is_comparable = requests.c.baseline_cost.is_not(None)
    query = select(
        *keys,
        func.count().label("n"),
        func.count(requests.c.baseline_cost).label("priced"),
        func.sum(requests.c.cost).label("cost"),
        func.sum(case((is_comparable, requests.c.cost))).label("comparable_cost"),
        func.sum(requests.c.baseline_cost).label("baseline_cost"),
        func.count(case((requests.c.has_fault, 1))).label("faults"),
        func.count(case((requests.c.is_tool_loop, 1))).label("tool_loops"),
    )
    return connection.execute(query.where(requests.c.time >= start).group_by(*keys)).all()


def _sum_audits(connection: Connection, start: float, histories: Mapping[str, History]) -> Sequence[Totals]:
    lifts = {config: history.start for config, history in histories.items()}
    counts = (audits.c.time >= (case(lifts, value=audits.c.config, else_=0) if lifts else 0)).label("counts")
    keys = *audits.c["day", "feature", "config", "group", "loss"], counts
    names = "tuned_cost", "baseline_cost", "estimated_cost"
    is_priced = (audits.c.tuned_cost + audits.c.baseline_cost + audits.c.estimated_cost).is_not(None)
    query = select(
        *keys,
        func.count().label("n"),
        func.sum(audits.c.cost).label("cost"),
        *(func.sum(case((is_priced, audits.c[name]), else_=0)).label(name) for name in names),
    )
    return connection.execute(query.where(audits.c.time >= start).group_by(*keys[:-1], "counts")).all()


def _add_spending(
    status: Status,
    features: Mapping[str, FeatureStatus],
    days: Mapping[Any, Day],
    traffic: Sequence[Totals],
    audited: Sequence[Totals],
    terms: Mapping[str, tuple[str, Terms]],
) -> None:
    checks = _grouped((row for row in audited if row.group == "tuned"), "config")
    corrections = {
        config: _correction(rows, checks[config], terms[config][1]["tuned_rows"])
        for config, rows in _grouped((row for row in traffic if row.group == "tuned"), "config").items()
    }
    for row in traffic:
        baseline_cost = saving = None
        if row.priced:
            baseline_cost = row.baseline_cost * (corrections[row.config] if row.group == "tuned" else 1)
            saving = baseline_cost - row.comparable_cost
        for each in (status, features[row.feature], days[row.day]):
            each.add(requests=row.n, unpriced=row.n - row.priced, cost=row.cost)
            each.add(baseline_cost=baseline_cost, saving=saving)
    for row in audited:
        for each in (status, features[row.feature], days[row.day]):
            each.add(cost=row.cost, audit_cost=row.cost)
            if row.cost and each.saving is not None:
                each.add(saving=-row.cost)


def _correction(traffic: Sequence[Totals], audited: Sequence[Totals], tuned_rows: int) -> float:
    """What to multiply the estimated costs at the baseline by. An audited request's is known.

    The others are scaled by how far off the estimate was for those. The rows that `tune` measured count as
    some audits that found it right, so that one runaway reply does not move a whole month's figure.
    """
    total = sum(row.baseline_cost or 0 for row in traffic)
    estimated, actual = sum(row.estimated_cost for row in audited), sum(row.baseline_cost for row in audited)
    if not total or not estimated:
        return 1
    prior = min(tuned_rows, _MOST_TUNED_ROWS) * total / sum(row.priced for row in traffic)
    checked = min(1, estimated / total)
    return float(checked * actual / estimated + (1 - checked) * (actual + prior) / (estimated + prior))


def _add_traffic(
    connection: Connection, feature: FeatureStatus, rows: Sequence[Totals], start: float
) -> str | None:
    """Returns the config of the feature's latest request."""
    answered = Counter[str]()
    for row in rows:
        feature.faults += row.faults
        feature.is_tool_loop |= row.tool_loops > 0
        if row.candidate is None:
            feature.unanswered += row.faults
        else:
            answered[row.candidate] += row.n
    feature.candidates = dict(answered.most_common())
    latest = connection.execute(
        select(*requests.c["seconds", "config", "rollout"])
        .where(requests.c.feature == feature.name, requests.c.time >= start)
        .order_by(requests.c.time.desc())
        .limit(TIMED_REQUESTS)
    ).all()
    if not latest:  # they were pruned a moment ago
        return None
    seconds = sorted(row[0] for row in latest)
    feature.median_seconds, feature.slow_seconds = (seconds[int(at * len(seconds))] for at in (0.5, 0.95))
    feature.rollout = latest[0].rollout
    return latest[0].config or None


def _add_evidence(feature: FeatureStatus, audited: Sequence[Totals], feedback: Feedback) -> None:
    losses = Counter[float]()
    for row in audited:
        feature.audits += row.n
        if row.loss is None:
            feature.failed_audits += row.n
        else:
            losses[row.loss] += row.n
    feature.audited_loss = _loss(losses)
    if baseline_cost := sum(row.baseline_cost for row in audited):
        feature.policy_saving = 1 - sum(row.tuned_cost for row in audited) / baseline_cost
    feature.feedback = {
        group: {"conversations": len(given), "score": fmean(given)}
        for group, given in feedback.scores.items()
        if given
    }
    feature.feedback_loss = _loss(Counter(round(loss, 2) for loss in feedback.losses))


def _add_state(feature: FeatureStatus, terms: Terms, history: History) -> None:
    feature.max_loss = target = terms["max_loss"]
    feature.allowance = terms["allowance"]
    if history.is_reverted:
        last = history.reverts[-1]
        feature.state, feature.revert = "reverted", {**last, "time": _moment(last["time"])}
        return
    is_unchanged = feature.rollout == 1 and feature.saving == 0 and len(feature.candidates) == 1
    if (terms["is_kept"] and not feature.rollout) or is_unchanged:
        feature.state = "baseline"
    else:
        feature.state = "live" if feature.rollout == 1 else "trial" if feature.rollout else "shadow"
    # A tool loop's steps can agree while its outcome fails, so they can rule a policy out but never in.
    can_audits_show = not feature.is_tool_loop and feature.failed_audits <= _MOST_FAILED * feature.audits
    evidence = feature.feedback_loss, feature.audited_loss if can_audits_show else None
    is_saving = feature.policy_saving is None or feature.policy_saving > 0
    limits = (feature.audited_loss, target + feature.allowance), (feature.feedback_loss, target)
    feature.is_doubted = any(loss and loss.low > limit for loss, limit in limits)
    is_within = any(each and each.high <= target for each in evidence)
    feature.is_shown_good = is_within and is_saving and not feature.is_doubted


def _losses_of_rows(connection: Connection, start: float) -> tuple[dict[str, int], int]:
    """What the writers had to drop, and how many scores name no request."""
    reports = select(events.c.details).where(events.c.kind == "dropped", events.c.time >= start)
    dropped = sum(map(Counter, connection.scalars(reports)), Counter[str]())
    has_request = select(requests.c.id).where(requests.c.id == scores.c.id).exists()
    unmatched = select(func.count()).select_from(scores).where(scores.c.time >= start, ~has_request)
    return dict(dropped), connection.scalar(unmatched) or 0


def _loss(observations: Counter[float]) -> Loss | None:
    if not observations:
        return None
    return Loss(observations.total(), *(round(100 * each, 3) for each in bounded_mean(observations)))


def _grouped(rows: Iterable[Totals], key: str) -> defaultdict[Any, list[Totals]]:
    groups = defaultdict(list)
    for row in rows:
        groups[getattr(row, key)].append(row)
    return groups


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
