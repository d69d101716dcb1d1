"""What the status says of one model."""

from datetime import UTC, datetime
from weakref import WeakKeyDictionary

from cachetools import cached

from sampleguard.backends import Backend
from sampleguard.codec import Json
from sampleguard.core import Core
from sampleguard.models import summary
from sampleguard.models.model_files import CANNOT_SAMPLE
from sampleguard.models.profile import Profile
from sampleguard.sampling import overview
from sampleguard.upstream.served import UNKNOWN, Load, ServedModel
from sampleguard.watch.findings import Finding

# What the canary's checks are shown as. The first of each must pass, and none may fail.
_TESTS = {
    "sampling": ("randomness",),
    "seed": ("seed",),
    "recall": ("recall", "long_recall", "sane_output"),
}
_RESULTS = {True: "works", False: "broken", None: "untested"}


async def card(core: Core, name: str) -> Json:
    """A name that only callers have used has a card too, for its counters."""
    model = core.monitor.watched(name)
    load, listing = model.load, model.load.backend.listing(name)
    entry = await core.loader.known_request(model) if model.is_served and listing.shown else {}
    about = {
        "name": name,
        "listed": name in core.monitor.models,
        "state": model.state,
        "activity": model.activity,
        "device": listing.device or None,
        "runtime_config": listing.runtime_config,
        "config_differs": (entry.get("runtime_config") or {}) != listing.runtime_config
        if entry
        else None,
        "health": _health(model),
        "tested": _tested(load if model.is_served else None),
        "findings": [_finding(load, each) for each in load.findings.all()],
        "refused": bool(load.refusal),
        "cure": core.keeper.note_on(model),
    }
    if name == UNKNOWN or model.state == "loading":
        return about | {"policy": None, "facts": [], "settings": [], "variants": {}, "advice": []}
    profile = core.profiles.at_hand(model)
    advice = summary.advice(profile, load.backend)
    advice = [each for each in advice if not (load.samples and CANNOT_SAMPLE in each)]
    return about | _of_profile(profile, load.backend, name) | {"advice": advice}


@cached(WeakKeyDictionary(), key=lambda profile, *_: profile)
def _of_profile(profile: Profile, backend: Backend, model: str) -> Json:
    def settings(of: Profile) -> list[Json]:
        return [each._asdict() for each in overview.settings(of, backend, model)]

    variants = {name: profile.variant(name) for name in profile.variants}
    return {
        "policy": profile.policy.name,
        "facts": [fact._asdict() for fact in summary.facts(profile)],
        "settings": settings(profile),
        "variants": {name: settings(each) for name, each in variants.items() if each},
    }


def _health(model: ServedModel) -> Json:
    service = model.load.service
    speed, first = service.typical("writing_speed"), service.typical("first_text")
    replies = service.replies
    return {
        "silent_seconds": int(model.silence),
        "overdue": model.is_overdue,
        "failing": model.is_failing,
        "passed_since": model.may_be_one_bad_request,
        "failures": service.failures,
        "failed_with": service.failed_with if service.failures else None,
        "replies": len(replies),
        "fault_share": sum(each.is_faulty for each in replies) / len(replies) if replies else None,
        "tokens_per_second": speed and round(speed, 1),
        "first_token_ms": None if first is None else int(first * 1000),
    }


def _finding(load: Load, finding: Finding) -> Json:
    return {
        "kind": finding.kind,
        "level": finding.level,
        "severity": finding.severity,
        "evidence": finding.evidence,
        "remedy": load.findings.remedy(finding),
        "since": _moment(finding.since),
    }


def _tested(load: Load | None) -> Json:
    """What the canary found on this load. Sampling is also broken if the model's files say so."""
    tested, results = {}, load.canary.tested if load else {}
    for name, checks in _TESTS.items():
        failed = (results[each] for each in checks if each in results and not results[each][0])
        works, at = next(failed, results.get(checks[0], (None, None)))
        if name == "sampling" and works is None and load and load.cannot_sample:
            works = False
        tested[name] = {"result": _RESULTS[works], "at": at and _moment(at)}
    return tested


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
