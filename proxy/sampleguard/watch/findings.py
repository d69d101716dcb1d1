"""What is wrong with one load of a model, and on what evidence.

A load has at most one finding of each kind, either suspected or confirmed. `report` adds, renews or
upgrades it, and never downgrades it. One that a check confirmed ends only when that check has
`passed`, or with its load. Any other ends by `clear`, or expires when next read if it has not been
renewed for an hour (suspected) or a day (confirmed).

A standing finding comes from what the server says of the model, and not from replies. It lasts
while the server and the policy say so, and is shown unless replies give one that is as certain.
"""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import structlog

from sampleguard.backends.base import Caution
from sampleguard.models.profile import Profile
from sampleguard.settings import RECALL_TOKENS

log = structlog.get_logger()

Symptom: TypeAlias = Literal["noise", "first_token", "long_prompts", "no_spaces"]
LEVELS = ("suspected", "confirmed")
OF_SAMPLING = frozenset({"temperature", "top_p", "top_k", "min_p", "seed"})

_TTL_SECONDS = {"suspected": 3600, "confirmed": 24 * 3600}


@dataclass
class Finding:
    kind: str
    level: str
    evidence: str
    seeded: bool = True
    """Whether the server was getting seeds. Only evidence gathered in the same way can clear it."""
    ignored_fields: frozenset[str] = frozenset()
    """The request fields that it shows to have no effect."""
    symptom: Symptom | None = None
    """For `degenerate` and `miscomputed`, what was seen."""
    tokens: int = 0
    """For `long_prompts`, the length at which it fails."""
    check: str = ""
    """The check that showed it, if one did."""
    remedy: str = ""
    since: float = field(default_factory=time.time)
    renewed: float = 0

    @property
    def is_proved(self) -> bool:
        return bool(self.check) and self.level == "confirmed"

    def is_certain_for(self, profile: Profile) -> bool:
        """The recall test is proved only for chat models, and only up to a length."""
        return self.kind != "miscomputed" or (profile.for_chat and self.tokens <= RECALL_TOKENS)

    @property
    def severity(self) -> str:
        critical = self.level == "confirmed" and self.kind not in ("greedy_drift", "bad_export")
        return "critical" if critical else "warning"


class Findings:
    def __init__(
        self,
        model: str,
        remedy: Callable[[Finding], str],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.remedy = remedy
        self._model = model
        self._clock = clock
        self._seen: dict[str, Finding] = {}
        self._standing: dict[str, Finding] = {}

    def report(self, finding: Finding) -> bool:
        """Returns whether replies had not shown this before, or had only raised a suspicion."""
        known = self._current(finding.kind)
        if known and _rank(known) > _rank(finding):
            return False
        finding.since, finding.renewed = (known or finding).since, self._clock()
        self._seen[finding.kind] = finding
        if changed := not known or known.level != finding.level:
            self._log(finding)
        return changed

    def caution(self, cautions: Iterable[Caution]) -> None:
        """These are the standing findings from now on."""
        before, self._standing = self._standing, {}
        for each in cautions:
            ignored = frozenset({"seed"} if each.kind == "seed_ignored" else ())
            finding = Finding(each.kind, LEVELS[each.certain], each.evidence, True, ignored)
            finding.symptom = "noise" if each.kind == "degenerate" else None
            self._standing[each.kind] = before.get(each.kind, finding)
            if not before.pop(each.kind, None):
                self._log(finding)
        for kind in before:
            self._log_cleared(kind, "its cause has gone")

    def clear(self, kind: str, why: str, *, seeded: bool = True) -> None:
        if (known := self._current(kind)) and not known.is_proved:
            self._end(known, why, seeded)

    def passed(self, check: str, *, seeded: bool) -> None:
        for known in [each for each in self._seen.values() if each.check == check]:
            self._end(known, f"the check {check} passed", seeded)

    def clear_all(self, why: str) -> None:
        for finding in self.all():
            self._log_cleared(finding.kind, why)
        self._seen, self._standing = {}, {}

    def get(self, kind: str) -> Finding | None:
        seen, standing = self._current(kind), self._standing.get(kind)
        return max(seen, standing, key=_rank) if seen and standing else seen or standing

    def confirmed(self, kind: str) -> bool:
        finding = self.get(kind)
        return finding is not None and finding.level == "confirmed"

    def broken(self) -> Finding | None:
        """A check's proof that the output is wrong. Of two, the one about shorter prompts."""
        found = (self._seen.get(kind) for kind in ("miscomputed", "degenerate"))
        return min(
            (it for it in found if it and it.is_proved), key=lambda it: it.tokens, default=None
        )

    def all(self) -> list[Finding]:
        return [found for kind in self._standing | self._seen if (found := self.get(kind))]

    def _end(self, finding: Finding, why: str, seeded: bool) -> None:
        if finding.kind != "frozen" or finding.seeded == seeded:
            del self._seen[finding.kind]
            self._log_cleared(finding.kind, why)

    def _current(self, kind: str) -> Finding | None:
        finding = self._seen.get(kind)
        if not finding or finding.is_proved:
            return finding
        if self._clock() - finding.renewed > _TTL_SECONDS[finding.level]:
            del self._seen[kind]
            self._log_cleared(kind, "expired")
            return None
        return finding

    def _log(self, finding: Finding) -> None:
        (log.error if finding.severity == "critical" else log.warning)(
            "finding",
            model=self._model,
            kind=finding.kind,
            certainty=finding.level,
            evidence=finding.evidence,
            remedy=self.remedy(finding),
        )

    def _log_cleared(self, kind: str, why: str) -> None:
        log.info("finding cleared", model=self._model, kind=kind, why=why)


def _rank(finding: Finding) -> int:
    return LEVELS.index(finding.level)
