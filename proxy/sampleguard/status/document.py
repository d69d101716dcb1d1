"""What /sampleguard/status says."""

from collections import defaultdict
from datetime import UTC, datetime

from sampleguard.codec import Json
from sampleguard.core import Core
from sampleguard.models import summary
from sampleguard.models.model_files import CANNOT_SAMPLE
from sampleguard.status.metrics import COUNTERS, Metrics
from sampleguard.status.recent import Recent
from sampleguard.upstream.served import UNKNOWN, ServedModel
from sampleguard.watch.findings import Finding

_COUNTERS = [name for name in COUNTERS if name not in ("tokens", "replays")]
# What the canary's checks are shown as. The first of each must pass, and none may fail.
_TESTS = {
    "sampling": ("randomness",),
    "seed": ("seed",),
    "recall": ("recall", "long_recall", "sane_output"),
}
_RESULTS = {True: "works", False: "broken", None: "untested"}


def status(core: Core, metrics: Metrics, recent: Recent) -> Json:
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
            {
                "name": model,
                **_model(core, monitor.models.get(model)),
                **{counter: counts[model, counter] for counter in _COUNTERS},
            }
            for model in dict.fromkeys([*monitor.models, *(model for model, _ in counts)])
        ],
        "recent_requests": recent.as_json(),
    }


def _model(core: Core, model: ServedModel | None) -> Json:
    about: Json = {"listed": bool(model), "state": model and model.state}
    about |= {"policy": None, "facts": [], "advice": [], "findings": []}
    about |= {"settings": [], "tested": _tested(model)}
    about["cure"] = model and core.keeper.note_on(model)
    about["refused"] = bool(model and model.load.refusal)
    if model:
        about["findings"] = [_finding(model, each) for each in model.load.findings.all()]
    if model and model.name != UNKNOWN:
        profile = core.profiles.at_hand(model)
        about["policy"] = profile.policy.name
        about["facts"] = [fact._asdict() for fact in summary.facts(profile)]
        about["settings"] = [s._asdict() for s in summary.settings(profile, model.load.backend)]
        advice = summary.advice(profile, model.load.backend)
        about["advice"] = [it for it in advice if not (model.load.samples and CANNOT_SAMPLE in it)]
    return about


def _finding(model: ServedModel, finding: Finding) -> Json:
    return {
        "kind": finding.kind,
        "level": finding.level,
        "severity": finding.severity,
        "evidence": finding.evidence,
        "remedy": model.load.findings.remedy(finding),
        "since": _moment(finding.since),
    }


def _tested(model: ServedModel | None) -> Json:
    """What the canary found on this load. Sampling is also broken if the model's files say so."""
    load = model.load if model and model.is_served else None
    tested = {}
    results = load.canary.tested if load else {}
    for name, checks in _TESTS.items():
        failed = (results[each] for each in checks if each in results and not results[each][0])
        works, at = next(failed, results.get(checks[0], (None, None)))
        if name == "sampling" and works is None and load and load.cannot_sample:
            works = False
        tested[name] = {"result": _RESULTS[works], "at": at and _moment(at)}
    return tested


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _counts(metrics: Metrics) -> dict[tuple[str, str], list[Json]]:
    """By model and counter: the labels and the count of each series that is not 0."""
    counts = defaultdict(list)
    for counter in _COUNTERS:
        for (model, *values), count in metrics.counts[counter].items():
            labels: Json = dict(zip(COUNTERS[counter][1:], map(str, values), strict=True))
            if count:
                counts[str(model), counter].append(labels | {"count": count})
    return counts
