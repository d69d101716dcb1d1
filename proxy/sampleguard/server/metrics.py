"""Prometheus metrics. Every label value is a word of ours, or a name that the server lists."""

from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import version

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import GaugeMetricFamily, Metric

from sampleguard.generation.guard import Guard
from sampleguard.watch.faults import FAULTS
from sampleguard.watch.findings import KINDS, LEVELS

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)


class Metrics:
    def __init__(self, guard: Guard) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._guard = guard
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

        self.requests = self._counter("requests", "Generation requests.", "api", "code")
        self.changes = self._counter(
            "changes", "Fields changed, or under --observe to be changed.", "field", "reason"
        )
        self.ignored = self._counter("ignored", "Callers' fields that had no effect.", "field")
        self.errors = self._counter(
            "errors", "Requests that were refused or failed, mid-stream too.", "reason", "code"
        )
        self.repeats = self._counter(
            "repeats", "Sampled prompts seen again, with no seed or another one.", "outcome"
        )
        self.faults = self._counter("reply_faults", "Replies with a visible fault.", "kind")
        self.tokens = self._counter("tokens", "Tokens read and written.", "kind")
        self.replays = self._counter("replays", "Pinned requests, by whether stored.", "outcome")
        self.duration = self._seconds("request_duration", "From request to the reply's end.")
        self.first_token = self._seconds("time_to_first_token", "From request to a stream's text.")
        self.queue_wait = self._seconds("queue_wait", "Time spent waiting, by those who waited.")

    def expect(self) -> None:
        """Start each model's rarer counters at 0, so that `increase()` sees their first step."""
        for model in self._guard.survey.labels:
            for outcome in ("identical", "different"):
                self.repeats(model, outcome)
            for fault in FAULTS:
                self.faults(model, fault)

    def collect(self) -> Iterator[Metric]:
        guard, backend = self._guard, self._guard.survey.last
        findings = GaugeMetricFamily(
            "sampleguard_finding", "1 while a finding stands.", labels=["model", "kind", "level"]
        )
        for model in guard.survey.labels:
            standing = {(finding.kind, finding.level) for finding in guard.findings.of(model)}
            for kind in KINDS:
                for level in LEVELS:
                    findings.add_metric([model, kind, level], (kind, level) in standing)
        yield findings

        about = GaugeMetricFamily(
            "sampleguard_info", "The proxy and its server.", labels=["version", "backend", "mode"]
        )
        mode = "observe" if guard.settings.observe else "guard"
        about.add_metric([_version(), backend.name if backend else "", mode], 1)
        yield about
        for name, meaning, value in (
            ("upstream_up", "Whether the server answers.", guard.survey.backend is not None),
            ("policy_reload_success", "Whether the last reload worked.", not guard.policy_error),
            ("requests_running", "Requests that the server is working on.", guard.queue.running),
            ("requests_waiting", "Requests in the proxy's queue.", guard.queue.waiting),
        ):
            yield GaugeMetricFamily(f"sampleguard_{name}", meaning, value)

    def _counter(self, name: str, meaning: str, *labels: str) -> Callable[..., Counter]:
        counter = Counter(
            f"sampleguard_{name}", meaning, ["model", *labels], registry=self.registry
        )
        return cache(counter.labels)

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
