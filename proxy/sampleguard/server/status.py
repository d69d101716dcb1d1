"""What /sampleguard/status says."""

from collections import defaultdict
from datetime import UTC, datetime

from sampleguard.codec import Json
from sampleguard.generation.guard import Guard
from sampleguard.server.metrics import COUNTERS, Metrics

_COUNTERS = ("requests", "changes", "ignored", "errors", "repeats", "reply_faults")


def status(guard: Guard, metrics: Metrics) -> Json:
    survey, backend = guard.survey, guard.survey.last
    counts = _counts(metrics)
    return {
        "mode": "observe" if guard.settings.observe else "guard",
        "server": {
            "url": str(guard.client.address),
            "reachable": survey.backend is not None,
            "backend": backend and backend.name,
            "version": backend and backend.version,
        },
        "policies": {"error": guard.policy_error},
        "queue": {"running": guard.queue.running, "waiting": guard.queue.waiting},
        "models": [
            {
                "name": model,
                "listed": model in survey.labels,
                "policy": guard.library.policy_for(model).name if model in survey.labels else None,
                "findings": _findings(guard, model),
                **{counter: counts[model, counter] for counter in _COUNTERS},
            }
            for model in dict.fromkeys([*survey.labels, *(model for model, _ in counts)])
        ],
    }


def _findings(guard: Guard, model: str) -> list[Json]:
    return [
        {
            "kind": finding.kind,
            "level": finding.level,
            "severity": finding.severity,
            "evidence": finding.evidence,
            "remedy": guard.findings.remedy(finding),
            "since": datetime.fromtimestamp(finding.since, UTC).isoformat(timespec="seconds"),
        }
        for finding in guard.findings.of(model)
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
