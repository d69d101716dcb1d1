"""Prometheus metrics. Every label value is a word of ours, or a name that the server lists."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import version
from itertools import product

from prometheus_client import (
    CollectorRegistry,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from sampleguard.generation.pipeline import Pipeline
from sampleguard.watch.faults import FAULTS
from sampleguard.watch.findings import KINDS, LEVELS

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)


# Each one's meaning, and its labels after `model`.
COUNTERS = {
    "requests": ("Generation requests.", "api", "code"),
    "changes": ("Fields changed, or under --observe to be changed.", "field", "reason"),
    "ignored": ("Callers' fields that had no effect.", "field"),
    "errors": ("Requests that were refused or failed, mid-stream too.", "reason", "code"),
    "repeats": ("Sampled prompts seen again, with no seed or another one.", "outcome"),
    "reply_faults": ("Replies with a visible fault.", "kind"),
    "tokens": ("Tokens read and written.", "kind"),
    "replays": ("Pinned requests, by whether their answer was stored.", "outcome"),
}


class Metrics:
    def __init__(self, pipeline: Pipeline) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._pipeline = pipeline
        self.counts: dict[str, dict[tuple[object, ...], int]] = {
            name: defaultdict(int) for name in COUNTERS
        }
        """By counter, then by label values. One thread counts, so they need no lock."""
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self.duration = self._seconds("request_duration", "From request to the reply's end.")
        self.first_token = self._seconds("time_to_first_token", "From request to a stream's text.")
        self.queue_wait = self._seconds("queue_wait", "Time spent waiting, by those who waited.")

    def collect(self) -> Iterator[Metric]:
        yield from self._counters()
        yield from self._gauges()

    def _counters(self) -> Iterator[Metric]:
        # The rarer ones start at 0, so that `increase()` sees their first step.
        for name, kinds in (("repeats", ("identical", "different")), ("reply_faults", FAULTS)):
            for labels in product(self._pipeline.monitor.labels, kinds):
                self.counts[name].setdefault(labels, 0)
        for name, (meaning, *names) in COUNTERS.items():
            family = CounterMetricFamily(f"sampleguard_{name}", meaning, labels=["model", *names])
            for values, count in self.counts[name].items():
                family.add_metric(list(map(str, values)), count)
            yield family

    def _gauges(self) -> Iterator[Metric]:
        pipeline, backend = self._pipeline, self._pipeline.monitor.last
        findings = GaugeMetricFamily(
            "sampleguard_finding", "1 while a finding stands.", labels=["model", "kind", "level"]
        )
        for model in pipeline.monitor.labels:
            standing = {(finding.kind, finding.level) for finding in pipeline.findings.of(model)}
            for kind in KINDS:
                for level in LEVELS:
                    findings.add_metric([model, kind, level], (kind, level) in standing)
        yield findings

        about = GaugeMetricFamily(
            "sampleguard_info", "The proxy and its server.", labels=["version", "backend", "mode"]
        )
        mode = "observe" if pipeline.settings.observe else "guard"
        about.add_metric([_version(), backend.name if backend else "", mode], 1)
        yield about
        for name, meaning, value in (
            ("upstream_up", "Whether the server answers.", pipeline.monitor.backend is not None),
            ("policy_reload_success", "Whether the last reload worked.", not pipeline.policy_error),
            ("requests_running", "Requests that the server is working on.", pipeline.queue.running),
            ("requests_waiting", "Requests in the proxy's queue.", pipeline.queue.waiting),
        ):
            yield GaugeMetricFamily(f"sampleguard_{name}", meaning, value)

    def _seconds(self, name: str, meaning: str) -> Callable[[str], Histogram]:
        histogram = Histogram(
            f"sampleguard_{name}_seconds",
            meaning,
            ["model"],
            registry=self.registry,
            buckets=_SECONDS,
        )
        return cache(histogram.labels)


@cache
def _version() -> str:
    return version("sampleguard")
