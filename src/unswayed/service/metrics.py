"""The figures that `/metrics` gives to Prometheus.

No label takes its value from a request, so a client cannot make the number of series grow.
"""

from collections.abc import Callable, Iterable, Iterator

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily

from unswayed.results.detection import Verdict
from unswayed.service.capacity import Capacity
from unswayed.service.model import ServedModel

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_SECONDS_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_DRIFT_HELP = {
    "samples": "How many recent samples the figures on drift rest on.",
    "unknown_share": "The mean share of a recent sample's features that the model does not know.",
    "unknown_share_limit": "The share of unknown features above which the traffic has drifted.",
    "small_share": "The share of recent samples with fewer features than 99% of the model's data.",
    "large_share": "The share of recent samples with more features than 99% of the model's data.",
    "detected": "1 if recent samples are unlike the model's data, as `scan` would warn, or else 0.",
}


class Metrics:
    """The counters of one service, and the gauges that are read when it is scraped."""

    def __init__(self, current_model: Callable[[], ServedModel], capacity: Capacity) -> None:
        self._current_model = current_model
        self._capacity = capacity
        self._registry = registry = CollectorRegistry()
        self._requests = Counter(
            "unswayed_requests",
            "Requests that were answered.",
            ["route", "status"],
            registry=registry,
        )
        self._seconds = Histogram(
            "unswayed_scan_seconds",
            "The time from a request's headers to its verdicts.",
            buckets=_SECONDS_BUCKETS,
            registry=registry,
        )
        verdicts = Counter("unswayed_verdicts", "Verdicts given.", ["verdict"], registry=registry)
        self._verdicts = {
            kind: verdicts.labels(kind) for kind in ("malicious", "benign", "unreadable")
        }
        self._certified = Counter(
            "unswayed_certified_verdicts", "Verdicts that were certified.", registry=registry
        )
        reloads = Counter(
            "unswayed_reloads", "Attempts to load the model again.", ["result"], registry=registry
        )
        self.loaded_reloads = reloads.labels("loaded")
        self.refused_reloads = reloads.labels("refused")
        self._request_counters: dict[tuple[str, int], Counter] = {}
        ProcessCollector(registry=registry)
        registry.register(self)

    def count_request(self, route: str, status: int) -> None:
        """Count an answer. `route` is one of the service's own paths, or "other"."""
        if (route, status) not in self._request_counters:  # `labels` is slow for every request.
            self._request_counters[route, status] = self._requests.labels(route, status)
        self._request_counters[route, status].inc()

    def count_scan(self, verdicts: Iterable[Verdict], seconds: float) -> None:
        self._seconds.observe(seconds)
        for verdict in verdicts:
            self._verdicts[verdict.verdict].inc()
            if verdict.certified:
                self._certified.inc()

    def render(self) -> bytes:
        """Return all figures in Prometheus's text format. This may take a second."""
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        """Yield the gauges. The registry calls this."""
        model = self._current_model()
        yield InfoMetricFamily("unswayed_model", "The model in use.", {"sha256": model.sha256})
        yield GaugeMetricFamily(
            "unswayed_queue_requests",
            "Requests that are waiting or being scanned.",
            self._capacity.n_requests,
        )
        yield GaugeMetricFamily(
            "unswayed_queue_bytes", "The size of the bodies in memory.", self._capacity.n_bytes
        )
        for name, value in model.drift.measure()._asdict().items():
            yield GaugeMetricFamily(f"unswayed_drift_{name}", _DRIFT_HELP[name], value)
