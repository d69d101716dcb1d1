"""What /sampleguard/status says."""

from collections import defaultdict
from datetime import UTC, datetime

from sampleguard.codec import Json
from sampleguard.models import summary
from sampleguard.status.metrics import COUNTERS, Metrics, Shown
from sampleguard.upstream.monitor import UNKNOWN

_COUNTERS = (
    "requests",
    "changes",
    "ignored",
    "errors",
    "repeats",
    "reply_faults",
    "retries",
    "reloads",
)


def status(shown: Shown, metrics: Metrics) -> Json:
    monitor, backend = shown.monitor, shown.monitor.backend
    counts = _counts(metrics)
    return {
        "mode": shown.settings.mode,
        "server": {
            "url": str(shown.address),
            "reachable": monitor.reachable,
            "backend": backend and backend.name,
            "version": backend and backend.version,
        },
        "policies": {"error": shown.policies.error},
        "queue": {"running": shown.queue.running, "waiting": shown.queue.waiting},
        "models": [
            {
                "name": model,
                "listed": model in monitor.states,
                "state": monitor.states.get(model),
                **_profile(shown, model),
                "findings": _findings(shown, model),
                **{counter: counts[model, counter] for counter in _COUNTERS},
            }
            for model in dict.fromkeys([*monitor.states, *(model for model, _ in counts)])
        ],
        "recent_requests": metrics.recent.as_json(),
    }


def _profile(shown: Shown, model: str) -> Json:
    backend = shown.monitor.backend
    if not backend or model not in shown.monitor.states or model == UNKNOWN:
        return {"policy": None, "facts": [], "advice": []}
    profile = shown.profiles.at_hand(model)
    return {
        "policy": profile.policy.name,
        "facts": [fact._asdict() for fact in summary.facts(profile)],
        "advice": summary.advice(profile, backend),
    }


def _findings(shown: Shown, model: str) -> list[Json]:
    return [
        {
            "kind": finding.kind,
            "level": finding.level,
            "severity": finding.severity,
            "evidence": finding.evidence,
            "remedy": shown.findings.remedy(model, finding),
            "since": datetime.fromtimestamp(finding.since, UTC).isoformat(timespec="seconds"),
        }
        for finding in shown.findings.of(model)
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
