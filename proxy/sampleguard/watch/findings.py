"""What is wrong with each model, on what evidence, and what to do about it.

A model has at most one finding of each kind, either suspected or confirmed. `report` adds, renews
or upgrades it, and never downgrades it. It ends by `clear`, or expires when next read if it has not
been renewed for an hour (suspected) or a day (confirmed). A `standing` finding is neither cleared
nor expired: only `reopen` removes it.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

import structlog

from sampleguard.backends.base import for_model
from sampleguard.backends.dead_output import Symptom

log = structlog.get_logger()

Kind: TypeAlias = Literal[
    "frozen", "seed_ignored", "greedy_drift", "degenerate", "model_unloaded", "stalled"
]
KINDS: tuple[Kind, ...] = get_args(Kind)
LEVELS = ("suspected", "confirmed")

REMEDIES: Mapping[str, str] = {
    "frozen": (
        "The server does not sample, or uses one seed for every request. Check that sampling is "
        "on in its settings, and report this to its maintainers with `sampleguard doctor`'s table."
    ),
    "seed_ignored": (
        "The server does not honour seeds. `reproducible: pinned` in the model's policy makes a "
        "seed repeat all the same."
    ),
    "greedy_drift": (
        "Batching or a prompt cache changes the arithmetic. Set `reproducible: exclusive` or "
        "`reproducible: pinned` in the model's policy."
    ),
    "degenerate": (
        "The logits are probably NaN. Try a higher precision, another device or another conversion."
    ),
    "model_unloaded": "Load the model again.",
    "stalled": "Restart the server. If it is only slow, raise --timeout.",
}
_UNSEEDED = (
    "These requests reached the server without a seed. Run sampleguard without --observe, or set "
    "`random_seed: true` in the model's policy. "
)

_TTL_SECONDS = {"suspected": 3600, "confirmed": 24 * 3600}


@dataclass
class Finding:
    kind: Kind
    level: str
    evidence: str
    seeded: bool = True
    """Whether the server was getting seeds. Only evidence gathered in the same way can clear it."""
    ignored_fields: frozenset[str] = frozenset()
    """The request fields that it shows to have no effect."""
    standing: bool = False
    """Whether it comes from what the server reports about the model, and not from replies."""
    symptom: Symptom | None = None
    """For `degenerate`, what was seen."""
    remedy: str = ""
    """One that fits this evidence, in place of the usual one for its kind."""
    since: float = field(default_factory=time.time)
    renewed: float = 0

    @property
    def severity(self) -> str:
        critical = self.level == "confirmed" and self.kind != "greedy_drift"
        return "critical" if critical else "warning"


class Findings:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.remedies: Mapping[str, str] = {}
        """The backend's remedies, which override REMEDIES."""
        self.remedy_for: Callable[[str, Symptom], str] = lambda model, symptom: ""
        self._clock = clock
        self._found: dict[str, dict[Kind, Finding]] = {}

    def report(self, model: str, finding: Finding) -> bool:
        """Returns whether the finding is new, or was upgraded to confirmed."""
        known = self.get(model, finding.kind)
        if known and LEVELS.index(known.level) > LEVELS.index(finding.level):
            return False
        changed = not known or known.level != finding.level
        if known:
            finding.since, finding.standing = known.since, known.standing or finding.standing
        if finding.symptom:
            finding.remedy = self.remedy_for(model, finding.symptom)
        finding.renewed = self._clock()
        self._found.setdefault(model, {})[finding.kind] = finding
        if changed:
            (log.error if finding.severity == "critical" else log.warning)(
                "finding",
                model=model,
                kind=finding.kind,
                certainty=finding.level,
                evidence=finding.evidence,
                remedy=self.remedy(model, finding),
            )
        return changed

    def clear(self, model: str, kind: Kind, why: str, *, seeded: bool = True) -> None:
        known = self.get(model, kind) if self._found.get(model) else None
        if known and known.seeded == seeded and not known.standing:
            del self._found[model][kind]
            log.info("finding cleared", model=model, kind=kind, why=why)

    def reopen(self, model: str) -> None:
        """Drop the standing findings of a model that was reloaded."""
        found = self._found.get(model, {})
        self._found[model] = {kind: f for kind, f in found.items() if not f.standing}

    def get(self, model: str, kind: Kind) -> Finding | None:
        finding = self._found.get(model, {}).get(kind)
        if (
            finding
            and not finding.standing
            and self._clock() - finding.renewed > _TTL_SECONDS[finding.level]
        ):
            del self._found[model][kind]
            log.info("finding cleared", model=model, kind=kind, why="expired")
            return None
        return finding

    def confirmed(self, model: str, kind: Kind) -> bool:
        finding = self.get(model, kind)
        return finding is not None and finding.level == "confirmed"

    def of(self, model: str) -> Iterator[Finding]:
        for kind in list(self._found.get(model, ())):
            if finding := self.get(model, kind):
                yield finding

    def ignored_fields(self, model: str) -> set[str]:
        if not self._found.get(model):
            return set()
        return {field for finding in self.of(model) for field in finding.ignored_fields}

    def remedy(self, model: str, finding: Finding) -> str:
        remedy = for_model(
            finding.remedy or self.remedies.get(finding.kind) or REMEDIES[finding.kind], model
        )
        return remedy if finding.seeded else _UNSEEDED + remedy
