"""Prometheus metrics. Each worker keeps its counts in files of its own, and whichever is scraped adds them all up."""

from collections.abc import Callable, Iterator
from functools import cache

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from ctrflow.features.drift import Drift, missing_share, unknown_share
from ctrflow.serving.following import Publication
from ctrflow.serving.messages import Response

LATENCY_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)


class Metrics:
    def __init__(self) -> None:
        requests = Counter("ctrflow_requests", "Requests to score.", ["protocol", "status"], registry=None)
        self._requests = cache(requests.labels)
        self._seconds = Histogram(
            "ctrflow_request_seconds", "Time to a score, waiting included.", buckets=LATENCY_BUCKETS, registry=None
        )
        self.rows = Counter("ctrflow_rows", "Rows scored.", registry=None)
        self.expected_clicks = Counter("ctrflow_expected_clicks", "The sum of their probabilities.", registry=None)
        self.unlogged_rows = Counter("ctrflow_unlogged_rows", "Rows that the log's disk refused.", registry=None)
        self.restarts = Counter("ctrflow_worker_restarts", "Workers that replaced one that died.", registry=None)

    def count_request(self, protocol: str, status: int, seconds: float) -> None:
        self._requests(protocol, status).inc()
        if status == 200:
            self._seconds.observe(seconds)


class Scrape:
    """The metrics at one moment."""

    def __init__(self, publication: Publication, drifts: list[Drift]) -> None:
        self._publication = publication
        self._drifts = drifts

    def response(self) -> Response:
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        registry.register(self)
        text = prometheus_client.generate_latest(registry)
        return Response(text, content_type=b"text/plain; version=0.0.4; charset=utf-8")

    def collect(self) -> Iterator[Metric]:
        publication = self._publication
        model = GaugeMetricFamily("ctrflow_model_info", "The model being served.", labels=["version", "bundle"])
        model.add_metric([str(publication.version), publication.bundle], 1)
        yield model
        yield GaugeMetricFamily(
            "ctrflow_update_failed", "1 while a newer bundle can't be served.", int(publication.problem is not None)
        )
        yield self._by_column("values", "Values sampled in the last hour.", lambda drift: drift.now.sum())
        yield self._by_column("psi", "The population stability index of known values.", lambda drift: drift.psi)
        yield self._by_column("missing_share", "Of sampled values.", lambda drift: missing_share(drift.now))
        yield self._by_column("unknown_share", "Of those present.", lambda drift: unknown_share(drift.now))
        yield self._by_column("alert", "1 if the column has moved notably.", lambda drift: bool(drift.notes()))

    def _by_column(self, name: str, meaning: str, measure: Callable[[Drift], float]) -> Metric:
        family = GaugeMetricFamily(f"ctrflow_drift_{name}", meaning, labels=["column"])
        for drift in self._drifts:
            family.add_metric([drift.field], float(measure(drift)))
        return family
