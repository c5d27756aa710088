"""What this process has served, for Prometheus. It needs no request log."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from prometheus_client import REGISTRY, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from langgraph_metathinker.integrations.server.errors import explain_fault
from langgraph_metathinker.results import Reasoning
from langgraph_metathinker.settings import Settings

_LABELS = ("feature", "group", "candidate")
_SECONDS = (0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)

_requests = Counter("metathinker_requests", "Requests, by how they ended.", [*_LABELS, "status"])
_faults = Counter("metathinker_faults", "Requests that ended in an error.", ["status"])
_tokens = Counter("metathinker_tokens", "Tokens, of all of a request's calls.", [*_LABELS, "type"])
_dollars = Counter("metathinker_cost_dollars", "The cost of requests whose prices are known.", _LABELS)
_seconds = Histogram("metathinker_request_seconds", "The time to a whole reply.", _LABELS, buckets=_SECONDS)


def count_request(settings: Settings, reasoning: Reasoning) -> None:
    # A client can name any feature, and each label's value is kept for ever.
    feature = reasoning["feature"] if reasoning["feature"] in settings.features else "other"
    labels, usage = (feature, reasoning["group"], reasoning["candidate"] or ""), reasoning["usage"]
    _requests.labels(*labels, reasoning["status"]).inc()
    _tokens.labels(*labels, "input").inc(usage["input_tokens"])
    _tokens.labels(*labels, "output").inc(usage["output_tokens"])
    _dollars.labels(*labels).inc(usage["cost"] or 0)
    _seconds.labels(*labels).observe(usage["seconds"])


@contextmanager
def counting_faults(settings: Settings) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _faults.labels(explain_fault(error, show_details=False).status).inc()
        if reasoning := getattr(error, "reasoning", None):  # a failed turn may have spent too
            count_request(settings, reasoning)
        raise


def metrics_page(settings: Settings) -> bytes:
    return generate_latest(REGISTRY) + generate_latest(_MonitorMetrics(settings))


@dataclass
class _MonitorMetrics(Collector):
    settings: Settings

    def collect(self) -> Iterator[Metric]:
        if not self.settings.monitor:
            return
        health = self.settings.monitor.health()
        yield GaugeMetricFamily(
            "metathinker_log_up", "0 while the log cannot be written.", not health["fault"]
        )
        yield CounterMetricFamily("metathinker_log_dropped_rows", "Rows that were lost.", health["dropped"])
        yield CounterMetricFamily("metathinker_audits", "Audits that were made.", health["audits"])
        yield CounterMetricFamily(
            "metathinker_audit_cost_dollars", "The cost of audits.", health["audit_cost"]
        )
        reverted = GaugeMetricFamily(
            "metathinker_reverted", "1 if the guard has sent the feature to the baseline.", labels=["feature"]
        )
        for name in self.settings.features:
            reverted.add_metric([name], name in health["reverted"])
        yield reverted
