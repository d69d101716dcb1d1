"""What /sampleguard/status says."""

from collections import defaultdict
from datetime import UTC, datetime

from sampleguard.codec import Json
from sampleguard.generation.pipeline import Pipeline
from sampleguard.server.metrics import COUNTERS, Metrics

_COUNTERS = ("requests", "changes", "ignored", "errors", "repeats", "reply_faults")


def status(pipeline: Pipeline, metrics: Metrics) -> Json:
    monitor, backend = pipeline.monitor, pipeline.monitor.last
    counts = _counts(metrics)
    return {
        "mode": "observe" if pipeline.settings.observe else "guard",
        "server": {
            "url": str(pipeline.client.address),
            "reachable": monitor.backend is not None,
            "backend": backend and backend.name,
            "version": backend and backend.version,
        },
        "policies": {"error": pipeline.policy_error},
        "queue": {"running": pipeline.queue.running, "waiting": pipeline.queue.waiting},
        "models": [
            {
                "name": model,
                "listed": model in monitor.labels,
                "policy": pipeline.library.policy_for(model).name
                if model in monitor.labels
                else None,
                "findings": _findings(pipeline, model),
                **{counter: counts[model, counter] for counter in _COUNTERS},
            }
            for model in dict.fromkeys([*monitor.labels, *(model for model, _ in counts)])
        ],
    }


def _findings(pipeline: Pipeline, model: str) -> list[Json]:
    return [
        {
            "kind": finding.kind,
            "level": finding.level,
            "severity": finding.severity,
            "evidence": finding.evidence,
            "remedy": pipeline.findings.remedy(finding),
            "since": datetime.fromtimestamp(finding.since, UTC).isoformat(timespec="seconds"),
        }
        for finding in pipeline.findings.of(model)
    ]


def _counts(metrics: Metrics) -> dict[tuple[str, str], list[Json]]:
    """By model and counter: the labels and the count of each series that is not 0."""
    counts = defaultdict(list)
    for counter in _COUNTERS:
        for (model, *values), count in metrics.counts[counter].items():
            labels: Json = dict(zip(COUNTERS[counter][1:], map(str, values), strict=True))
            if count:
                counts[str(model), counter].append(labels | {"count": count})
    return counts
