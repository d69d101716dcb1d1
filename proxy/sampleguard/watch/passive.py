"""Passive detection: findings from callers' own requests.

Each load of a model has a detector, which keeps its recent fingerprints and some counters.

- `frozen`: a sampled reply that repeats an earlier one, not by sharing its seed, adds to a score.
  Healthy models repeat short replies at low temperatures, so those weigh less.
  A reply that differs takes the score below zero. The model is suspected at `_FROZEN_AT`.
- `seed_ignored`: suspected when a rerun with the same seed differs in its first tokens. A prompt
  cache can cause that, so each earlier long rerun that matched lets one such count as drift.
- `greedy_drift`: suspected when a rerun differs otherwise, and confirmed by greedy reruns alone.
  A run of reruns that agree clears both this and `seed_ignored`.
- `degenerate`: suspected after a run of dead replies; see dead_replies.py.

Only `greedy_drift` is confirmed here. The other suspicions go to `suspect`, for a probe to test.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from cachetools import LRUCache

from sampleguard.sampling.values import Sampling
from sampleguard.watch.dead_replies import DeadReplies
from sampleguard.watch.findings import Finding, Findings
from sampleguard.watch.fingerprint import Fingerprint

MAX_PROMPTS = 8192

_REPLIES_KEPT = 4
_FROZEN_AT = 3.5
_MAX_CREDIT = 4
_TOO_LONG_FOR_CHANCE = 16
_DRIFTS_TO_CONFIRM = 3
_STEADY_TO_CLEAR = 50
_TEXTS_TO_CLEAR = 2


@dataclass
class _Evidence:
    """The evidence for `frozen`."""

    score: float = 0
    repeats: int = 0
    prompts: set[int] = field(default_factory=set)


class PassiveDetector:
    def __init__(self, findings: Findings, suspect: Callable[[Finding], None]) -> None:
        """`suspect` is called with each new suspicion that a probe could confirm or refute."""
        self.dead = DeadReplies()
        self._findings = findings
        self._suspect = suspect
        self._seen: LRUCache[int, tuple[Fingerprint, ...]] = LRUCache(MAX_PROMPTS)
        self._cases = {True: _Evidence(), False: _Evidence()}
        """Keyed by whether the server got a seed."""
        self._exempt: set[int] = set()
        """Prompts whose repeats are ignored, because a probe showed that the model samples."""
        self._seed_works = False
        self._seed_credit = 0
        """Seeded reruns that agreed, minus those that differed in their first tokens."""
        self._drifts = self._steady = 0

    def see(
        self, now: Fingerprint, sampling: Sampling, faults: list[str], *, judge: bool
    ) -> str | None:
        """Returns `identical` or `different` for a sampled prompt that was seen before.

        Without `judge`, the reply is compared but gives no finding.
        """
        blank = "empty" in faults or "salad" in faults
        if judge:
            self._see_health(now, blank)
        if judge and (sampling.greedy or (sampling.chosen_seed and now.seed is not None)):
            key = hash((now.prompt, now.settings, "greedy" if sampling.greedy else now.seed))
            if earlier := self._remember(key, now, keep=1):
                self._see_rerun(earlier[0], now, sampling.greedy)
        if sampling.greedy:
            return None
        earlier = self._remember(now.prompt, now, keep=_REPLIES_KEPT)
        if not earlier or (now.seed is not None and any(e.seed == now.seed for e in earlier)):
            return None
        match = next((e for e in reversed(earlier) if e.reply == now.reply), None)
        if judge and match and not blank:
            self._see_identical(match, now, sampling.values.get("temperature", 0.7))
        elif judge and not match:
            self._see_different(earlier[-1], now)
        return "identical" if match else "different"

    def clear(self, kind: str, *, seeded: bool) -> None:
        """Discard the evidence for a kind that a probe has refuted."""
        if kind == "frozen":  # These prompts just have one answer.
            if len(self._exempt) < MAX_PROMPTS // 8:
                self._exempt |= self._cases[seeded].prompts
            self._cases[seeded] = _Evidence()
        elif kind == "seed_ignored":
            self._seed_works = True

    def reset_exemptions(self) -> None:
        """Undo `clear`'s exemptions, so that the same evidence can raise a suspicion again."""
        self._exempt, self._seed_works = set(), False

    def _remember(self, key: int, now: Fingerprint, *, keep: int) -> tuple[Fingerprint, ...]:
        earlier = self._seen.get(key, ())
        self._seen[key] = (*earlier, now)[-keep:]
        return earlier

    def _see_identical(self, match: Fingerprint, now: Fingerprint, temperature: float) -> None:
        seeded = now.seed is not None
        if now.prompt in self._exempt:
            return
        case = self._cases[seeded]
        length, heat = min(now.tokens / 40, 1.5), min((temperature / 0.7) ** 2, 1.5)
        case.score += length * heat * (1.5 if match.settings != now.settings else 1)
        case.repeats += 1
        if len(case.prompts) < 64:
            case.prompts.add(now.prompt)
        if case.score >= _FROZEN_AT:
            evidence = (
                f"{case.repeats} sampled replies repeated an earlier one word for word, "
                f"{'under other seeds' if seeded else 'with no seed'}, and none varied since. "
                f"The last had {now.tokens} tokens, at temperature {temperature:g}."
            )
            self._report_suspicion(Finding("frozen", "suspected", evidence, seeded))

    def _see_different(self, before: Fingerprint, now: Fingerprint) -> None:
        same_settings, early = before.settings == now.settings, before.head != now.head
        if not (same_settings or early):
            return  # Another limit or stop string cuts even a frozen reply elsewhere.
        seeded, cases = now.seed is not None, self._cases
        cases[seeded] = _Evidence(max(min(cases[seeded].score, 0) - 1, -_MAX_CREDIT))
        self._findings.clear("frozen", "replies vary", seeded=seeded)

    def _see_rerun(self, before: Fingerprint, now: Fingerprint, greedy: bool) -> None:
        if before.reply == now.reply:
            self._steady += 1
            if not greedy and now.tokens >= _TOO_LONG_FOR_CHANCE:
                self._seed_credit = min(self._seed_credit + 1, _MAX_CREDIT)
            if self._steady >= _STEADY_TO_CLEAR:
                self._drifts = 0
                self._findings.clear("greedy_drift", "reruns agree")
                self._findings.clear("seed_ignored", "reruns agree")
            return
        self._steady = 0
        early = not greedy and before.head != now.head
        if early and self._seed_credit:  # A prompt cache occasionally causes this too.
            self._seed_credit, early = self._seed_credit - 1, False
        if early and not self._seed_works:
            evidence = "One request with one seed gave replies that differ from their first tokens."
            self._report_suspicion(Finding("seed_ignored", "suspected", evidence))
        elif greedy or not self._findings.get("seed_ignored"):
            if greedy:
                self._drifts += 1
            level = "confirmed" if self._drifts >= _DRIFTS_TO_CONFIRM else "suspected"
            evidence = (
                f"Reruns of a greedy request that gave another reply: {self._drifts}."
                if self._drifts
                else "One request with one seed gave different replies."
            )
            self._findings.report(Finding("greedy_drift", level, evidence))

    def _see_health(self, now: Fingerprint, blank: bool) -> None:
        dead = self.dead
        if blank:
            dead.see_dead(
                now.prompt_tokens + now.sound_tokens,
                at_first_token=now.tokens <= 1 and not now.has_text,
            )
            if suspicion := dead.suspicion():
                self._report_suspicion(suspicion)
        elif now.has_text:  # An empty reply that has a reason is evidence neither way.
            dead.see_text(now.prompt_tokens)
            if dead.texts_since >= _TEXTS_TO_CLEAR:
                self._findings.clear("degenerate", "replies have text")

    def _report_suspicion(self, finding: Finding) -> None:
        if self._findings.report(finding):
            self._suspect(finding)
