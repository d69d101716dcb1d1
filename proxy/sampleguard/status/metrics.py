"""Prometheus metrics. Every label value is a word of ours, or a name that the server lists."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib.metadata import version
from itertools import islice, product

from prometheus_client import (
    CollectorRegistry,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from sampleguard.checks.table import KINDS
from sampleguard.core import Core
from sampleguard.status import logs
from sampleguard.status.outcome import Outcome
from sampleguard.upstream.served import UNKNOWN, ServedModel
from sampleguard.watch.faults import FAULTS
from sampleguard.watch.findings import LEVELS

MAX_MODEL_LABELS = 64
_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
_TOKENS = tuple(1 << power for power in range(3, 19))

# Each one's meaning, and its labels after `model`.
COUNTERS: dict[str, tuple[str, ...]] = {
    "requests": ("Generation requests.", "api", "code"),
    "changes": ("Fields changed, or under --observe to be changed.", "field", "reason"),
    "ignored": ("Callers' fields that had no effect.", "field"),
    "errors": ("Requests that were refused or failed, mid-stream too.", "reason", "code"),
    "repeats": ("Sampled prompts seen again, with no seed or another one.", "outcome"),
    "reply_faults": ("Replies with a visible fault.", "kind"),
    "retries": ("Replies that were sampled again, by their fault.", "kind"),
    "reloads": ("Attempts to load a dropped or hung model again.", "outcome"),
    "cures": ("Searches for a cure that the proxy made by itself.", "outcome"),
    "tokens": ("Tokens read and written.", "kind"),
    "cached_tokens": ("Prompt tokens that the server had in its cache.",),
    "finishes": ("Replies, by why they ended.", "reason"),
    "replays": ("Pinned requests, by whether their answer was stored.", "outcome"),
}
HISTOGRAMS = {
    "request_duration_seconds": ("From request to the reply's end.", _SECONDS),
    "time_to_first_token_seconds": ("From request to a stream's text.", _SECONDS),
    "queue_wait_seconds": ("Time spent waiting, by those who waited.", _SECONDS),
    "time_per_output_token_seconds": (
        "While a reply is written.",
        (0.005, 0.01, 0.025, *_SECONDS[:6]),
    ),
    "request_prompt_tokens": ("The length of a prompt.", _TOKENS),
    "request_generation_tokens": ("The length of a reply.", _TOKENS),
}
_HEALTH: dict[str, tuple[str, Callable[[ServedModel], float]]] = {
    "silence_seconds": ("For how long its oldest request has been silent.", lambda it: it.silence),
    "overdue": ("1 while that is more than its speed explains.", lambda it: it.is_overdue),
    "failing": (
        "1 while the server fails its requests.",
        lambda it: it.is_failing and not it.may_be_one_bad_request,
    ),
}
# These series start at 0 for each model, so that `increase()` sees their first step.
_FROM_ZERO = {
    "repeats": ("identical", "different"),
    "reply_faults": FAULTS,
    "retries": FAULTS,
    "reloads": ("loaded", "failed"),
    "cures": ("cured", "failed"),
}


class Metrics:
    def __init__(self, core: Core) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._core = core
        self.counts: dict[str, dict[tuple[object, ...], int]] = {
            name: defaultdict(int) for name in COUNTERS
        }
        """By counter, then by model and labels. One thread counts, so they need no lock."""
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._histograms = {
            name: self._histogram(name, *about) for name, about in HISTOGRAMS.items()
        }

    def add(self, outcome: Outcome, model: str, seconds: float) -> None:
        counts = self.counts
        counts["requests"][model, outcome.api.name, outcome.status] += 1
        if error := outcome.error:
            counts["errors"][model, error.code or "other", error.status] += 1
        for change in outcome.changes:
            counts["changes"][model, change.field, change.reason] += 1
        writing, overall = outcome.speeds(seconds)
        if overall:
            counts["tokens"][model, "prompt"] += outcome.prompt_tokens
            counts["tokens"][model, "completion"] += outcome.tokens
            counts["cached_tokens"][model,] += outcome.cached_tokens
        label = self._label(model)
        for name, value in (
            ("request_duration_seconds", outcome.status == 200 and not error and seconds),
            ("time_to_first_token_seconds", outcome.first_token),
            ("queue_wait_seconds", outcome.waited),
            ("time_per_output_token_seconds", writing and 1 / writing),
            ("request_prompt_tokens", overall and outcome.prompt_tokens),
            ("request_generation_tokens", overall and outcome.tokens),
        ):
            if value:
                self._histograms[name](label).observe(value)
        for name, labels in (
            ("ignored", outcome.ignored),
            ("replays", [outcome.replay] if outcome.replay else ()),
            ("finishes", [outcome.finish] if outcome.finish else ()),
            ("retries", outcome.retries),
            ("repeats", outcome.repeats),
            ("reply_faults", set(outcome.faults)),
        ):
            for label in labels:
                counts[name][model, label] += 1

    def count(self, counter: str, model: str, outcome: str) -> None:
        self.counts[counter][model, outcome] += 1

    def collect(self) -> Iterator[Metric]:
        yield from self._counters()
        yield CounterMetricFamily(
            "sampleguard_log_lines_dropped",
            "Lines that the log did not take.",
            logs.lines_dropped(),
        )
        yield from self._gauges()

    def _label(self, model: str) -> str:
        return model if model in self._labelled() else UNKNOWN

    def _labelled(self) -> Iterator[str]:
        """The first models that the server named. Any others share the label `unknown`."""
        return islice(self._core.monitor.models, MAX_MODEL_LABELS)

    def _counters(self) -> Iterator[Metric]:
        for name, kinds in _FROM_ZERO.items():
            for labels in product(self._labelled(), kinds):
                self.counts[name].setdefault(labels, 0)
        for name, (meaning, *names) in COUNTERS.items():
            family = CounterMetricFamily(f"sampleguard_{name}", meaning, labels=["model", *names])
            series: Counter[tuple[str, ...]] = Counter()
            for (model, *values), count in self.counts[name].items():
                series[self._label(str(model)), *map(str, values)] += count
            for values_of_labels, count in series.items():
                family.add_metric(values_of_labels, count)
            yield family

    def _gauges(self) -> Iterator[Metric]:
        core, backend = self._core, self._core.monitor.backend
        findings = GaugeMetricFamily(
            "sampleguard_finding", "1 while a finding stands.", labels=["model", "kind", "level"]
        )
        standing = {
            (self._label(name), finding.kind, finding.level)
            for name, model in core.monitor.models.items()
            for finding in model.load.findings.all()
        }
        for labels in product(dict.fromkeys(map(self._label, core.monitor.models)), KINDS, LEVELS):
            findings.add_metric(labels, labels in standing)
        yield findings

        for name, (meaning, figure) in _HEALTH.items():
            gauge = GaugeMetricFamily(f"sampleguard_model_{name}", meaning, labels=["model"])
            for model in self._labelled():
                gauge.add_metric([model], figure(core.monitor.models[model]))
            yield gauge

        about = GaugeMetricFamily(
            "sampleguard_info", "The proxy and its server.", labels=["version", "backend", "mode"]
        )
        about.add_metric([_version(), backend.name if backend else "", core.settings.mode], 1)
        yield about
        for name, meaning, value in (
            ("upstream_up", "Whether the server answers.", core.monitor.reachable),
            ("policy_reload_success", "Whether the last reload worked.", not core.policies.error),
            ("requests_running", "Requests that the server is working on.", core.queue.running),
            ("requests_waiting", "Requests in the proxy's queue.", core.queue.waiting),
        ):
            yield GaugeMetricFamily(f"sampleguard_{name}", meaning, value)

    def _histogram(
        self, name: str, meaning: str, buckets: Sequence[float]
    ) -> Callable[[str], Histogram]:
        name = f"sampleguard_{name}"
        return cache(
            Histogram(name, meaning, ["model"], registry=self.registry, buckets=buckets).labels
        )


@cache
def _version() -> str:
    return version("sampleguard")
