"""The metrics that every server has, and a way to work gauges out when they are scraped."""

from collections.abc import Callable, Iterable, Mapping

from prometheus_client import CollectorRegistry, Gauge, metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from lbsync import __version__


class OnScrape(Collector):
    """Computes metrics from the current state at each scrape, so that they are never stale."""

    def __init__(self, read: Callable[[], Iterable[Metric]]) -> None:
        self._read = read

    def collect(self) -> Iterable[Metric]:
        return self._read()


def new_registry() -> CollectorRegistry:
    metrics.disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    build = Gauge("lbsync_build_info", "Always 1; the label is the version.", ["version"], registry=registry)
    build.labels(__version__).set(1)
    return registry


def gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(name, meaning, value)


def gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def compute_calls(calls: Mapping[tuple[str, str], int]) -> Metric:
    family = CounterMetricFamily(
        "lbsync_compute_calls_total", "Calls to Compute, retries included.", labels=["method", "outcome"]
    )
    for labels, number in sorted(calls.items()):
        family.add_metric(labels, number)
    return family
