"""What /sampleguard/status says."""

from collections import defaultdict

from sampleguard.codec import Json
from sampleguard.core import Core
from sampleguard.status.cards import card
from sampleguard.status.metrics import COUNTERS, Metrics
from sampleguard.status.recent import Recent

_COUNTERS = [
    name for name in COUNTERS if name not in ("tokens", "cached_tokens", "finishes", "replays")
]


async def status(core: Core, metrics: Metrics, recent: Recent) -> Json:
    await core.profiles.make_all()
    monitor, backend = core.monitor, core.monitor.backend
    counts = _counts(metrics)
    return {
        "mode": core.settings.mode,
        "server": {
            "url": str(core.client.address),
            "reachable": monitor.reachable,
            "backend": backend and backend.name,
            "version": backend and backend.version,
        },
        "policies": {"error": core.policies.error},
        "queue": {"running": core.queue.running, "waiting": core.queue.waiting},
        "models": [
            await card(core, model) | {counter: counts[model, counter] for counter in _COUNTERS}
            for model in dict.fromkeys([*monitor.models, *(model for model, _ in counts)])
        ],
        "recent_requests": recent.as_json(),
    }


def _counts(metrics: Metrics) -> dict[tuple[str, str], list[Json]]:
    """By model and counter: the labels and the count of each series that is not 0."""
    counts = defaultdict(list)
    for counter in _COUNTERS:
        for (model, *values), count in metrics.counts[counter].items():
            labels: Json = dict(zip(COUNTERS[counter][1:], map(str, values), strict=True))
            if count:
                counts[str(model), counter].append(labels | {"count": count})
    return counts
