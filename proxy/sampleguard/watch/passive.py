"""Passive detection: findings from callers' own requests. docs/findings.md explains the weights.

Recent fingerprints are kept in one LRU cache. Each model has counters, which `forget` resets.

- `frozen`: a sampled reply that repeats an earlier one, not by sharing its seed, adds to a score.
  A reply that differs takes the score below zero. The model is suspected at `_FROZEN_AT`.
- `seed_ignored`: suspected when a rerun with the same seed differs in its first tokens.
- `greedy_drift`: suspected when a rerun differs otherwise, and confirmed by greedy reruns alone.
  A run of reruns that agree clears both this and `seed_ignored`.
- `degenerate`: suspected after a run of dead replies; see dead_replies.py.

Only `greedy_drift` is confirmed here. The other suspicions go to `suspect`, for a probe to test.
"""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from sampleguard.sampling.values import Sampling
from sampleguard.watch.dead_replies import DeadReplies
from sampleguard.watch.findings import Finding, Findings, Kind
from sampleguard.watch.fingerprint import Fingerprint

MAX_PROMPTS = 8192

_REPLIES_KEPT = 4
_FROZEN_AT = 3.5
_MAX_CREDIT = 4
_TOO_LONG_FOR_CHANCE = 16
_DRIFTS_TO_CONFIRM = 3
_STEADY_TO_CLEAR = 50


@dataclass
class _Evidence:
    """The evidence for `frozen`."""

    score: float = 0
    repeats: int = 0
    prompts: set[int] = field(default_factory=set)


@dataclass
class _Record:
    """What is known of one model."""

    cases: dict[bool, _Evidence] = field(
        default_factory=lambda: {True: _Evidence(), False: _Evidence()}
    )
    """Keyed by whether the server got a seed."""
    excused: set[int] = field(default_factory=set)
    """Prompts whose repeats are ignored, because a probe showed that the model samples."""
    seed_works: bool = False
    seed_credit: int = 0
    """Seeded reruns that agreed, minus those that differed in their first tokens."""
    drifts: int = 0
    steady: int = 0
    dead: DeadReplies = field(default_factory=DeadReplies)


class PassiveDetector:
    def __init__(self, findings: Findings, suspect: Callable[[str, Finding], None]) -> None:
        """`suspect` is called with each new suspicion that a probe could confirm or refute."""
        self._findings = findings
        self._suspect = suspect
        self._seen: OrderedDict[int, tuple[Fingerprint, ...]] = OrderedDict()
        self._records: dict[str, _Record] = {}
        self._loads: dict[str, int] = {}

    def see(
        self, model: str | None, now: Fingerprint, sampling: Sampling, faults: list[str]
    ) -> str | None:
        """Returns `identical` or `different` for a sampled prompt that was seen before.

        If `model` is None, the reply is compared but gives no finding.
        """
        blank = "empty" in faults or "salad" in faults
        prompt = hash((now.prompt, self._loads.get(model or "", 0)))
        if model:
            self._see_health(model, now, blank)
        if model and (sampling.greedy or (sampling.chosen_seed and now.seed is not None)):
            key = hash((prompt, now.settings, "greedy" if sampling.greedy else now.seed))
            if earlier := self._remember(key, now, keep=1):
                self._see_rerun(model, earlier[0], now, sampling.greedy)
        if sampling.greedy:
            return None

        earlier = self._remember(prompt, now, keep=_REPLIES_KEPT)
        if not earlier or (now.seed is not None and any(e.seed == now.seed for e in earlier)):
            return None
        match = next((e for e in reversed(earlier) if e.reply == now.reply), None)
        if model and match and not blank:
            self._see_identical(model, match, now, sampling.values.get("temperature", 0.7))
        elif model and not match:
            self._see_different(model, earlier[-1], now)
        return "identical" if match else "different"

    def clear(self, model: str, kind: Kind, *, seeded: bool) -> None:
        """Discard the evidence for a kind that a probe has refuted."""
        record = self._record(model)
        if kind == "frozen":  # These prompts just have one answer.
            if len(record.excused) < MAX_PROMPTS // 8:
                record.excused |= record.cases[seeded].prompts
            record.cases[seeded] = _Evidence()
        elif kind == "seed_ignored":
            record.seed_works = True

    def probe_gave_text(self, model: str, prompt_tokens: int) -> Finding | None:
        """Returns the suspicion of `degenerate` that a short prompt cannot refute, if any."""
        dead = self._record(model).dead
        dead.see_probe_pass(prompt_tokens)
        return dead.suspicion()

    def end_excuses(self, model: str) -> None:
        """Undo `clear`'s exemptions, so that the same evidence can raise a suspicion again."""
        record = self._record(model)
        record.excused, record.seed_works = set(), False

    def forget(self, model: str) -> None:
        """The model was loaded afresh, perhaps with other weights."""
        self._records.pop(model, None)
        self._loads[model] = self._loads.get(model, 0) + 1

    def _record(self, model: str) -> _Record:
        return self._records.get(model) or self._records.setdefault(model, _Record())

    def _remember(self, key: int, now: Fingerprint, *, keep: int) -> tuple[Fingerprint, ...]:
        earlier = self._seen.pop(key, ())
        self._seen[key] = (*earlier, now)[-keep:]
        if len(self._seen) > MAX_PROMPTS:
            self._seen.popitem(last=False)
        return earlier

    def _see_identical(
        self, model: str, match: Fingerprint, now: Fingerprint, temperature: float
    ) -> None:
        record, seeded = self._record(model), now.seed is not None
        if now.prompt in record.excused:
            return
        case = record.cases[seeded]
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
            self._report_suspicion(model, Finding("frozen", "suspected", evidence, seeded))

    def _see_different(self, model: str, before: Fingerprint, now: Fingerprint) -> None:
        same_settings, early = before.settings == now.settings, before.head != now.head
        if not (same_settings or early):
            return  # Another limit or stop string cuts even a frozen reply elsewhere.
        seeded, cases = now.seed is not None, self._record(model).cases
        cases[seeded] = _Evidence(max(min(cases[seeded].score, 0) - 1, -_MAX_CREDIT))
        known = self._findings.get(model, "frozen")
        if known and (known.level == "suspected" or (same_settings and early)):
            self._findings.clear(model, "frozen", "replies vary", seeded=seeded)

    def _see_rerun(self, model: str, before: Fingerprint, now: Fingerprint, greedy: bool) -> None:
        record = self._record(model)
        if before.reply == now.reply:
            record.steady += 1
            if not greedy and now.tokens >= _TOO_LONG_FOR_CHANCE:
                record.seed_credit = min(record.seed_credit + 1, _MAX_CREDIT)
            if record.steady >= _STEADY_TO_CLEAR:
                record.drifts = 0
                self._findings.clear(model, "greedy_drift", "reruns agree")
                self._findings.clear(model, "seed_ignored", "reruns agree")
            return
        record.steady = 0
        early = not greedy and before.head != now.head
        if early and record.seed_credit:  # A prompt cache occasionally causes this too.
            record.seed_credit, early = record.seed_credit - 1, False
        if early and not record.seed_works:
            evidence = "One request with one seed gave replies that differ from their first tokens."
            self._report_suspicion(model, Finding("seed_ignored", "suspected", evidence))
        elif greedy or not self._findings.get(model, "seed_ignored"):
            if greedy:
                record.drifts += 1
            level = "confirmed" if record.drifts >= _DRIFTS_TO_CONFIRM else "suspected"
            evidence = (
                f"Reruns of a greedy request that gave another reply: {record.drifts}."
                if record.drifts
                else "One request with one seed gave different replies."
            )
            self._findings.report(model, Finding("greedy_drift", level, evidence))

    def _see_health(self, model: str, now: Fingerprint, blank: bool) -> None:
        dead = self._record(model).dead
        if blank:
            dead.see_dead(now.prompt_tokens, at_first_token=now.tokens <= 1 and not now.has_text)
            if suspicion := dead.suspicion():
                self._report_suspicion(model, suspicion)
        elif now.has_text:  # An empty reply that has a reason is evidence neither way.
            dead.see_text(now.prompt_tokens)
            known = self._findings.get(model, "degenerate")
            # Without top_k, NaN gives random words, which only a greedy probe tells from text.
            if dead.recovered and known and known.level == "suspected":
                self._findings.clear(model, "degenerate", "replies have text")

    def _report_suspicion(self, model: str, finding: Finding) -> None:
        if self._findings.report(model, finding):
            self._suspect(model, finding)
