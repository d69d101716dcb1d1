"""The watch's middleware, and the findings that follow from what the monitor announces."""

from collections.abc import Callable
from contextlib import aclosing

import structlog

from sampleguard.backends import Backend, dead_output
from sampleguard.backends.causes import explain
from sampleguard.backends.dead_output import Symptom
from sampleguard.events import Delta, Event, Usage, join
from sampleguard.generation.loops import can_answer
from sampleguard.generation.middleware import Context, Events, Generate, Report
from sampleguard.models.profile import Profile
from sampleguard.sampling import Plan
from sampleguard.upstream.monitor import ModelChange, Monitor
from sampleguard.watch.faults import faults_of
from sampleguard.watch.findings import Finding, Findings
from sampleguard.watch.fingerprint import fingerprint
from sampleguard.watch.passive import PassiveDetector

log = structlog.get_logger()


class Transcript:
    """A reply's text as it goes by, without the JSON that it came in."""

    def __init__(self) -> None:
        self.choices: dict[int, list[Delta]] = {}
        self.usage: Usage | None = None

    def add(self, event: Event) -> None:
        self.usage = event.usage or self.usage
        for d in event.deltas:
            if d.content or d.reasoning or d.calls or d.finish:
                kept = Delta(d.index, d.content, d.reasoning, d.calls, d.finish)
                self.choices.setdefault(d.index, []).append(kept)

    def tokens_of(self, reply: Delta) -> int:
        """One choice's share of the usage, or an estimate where the server gave none."""
        counted = self.usage.completion // len(self.choices) if self.usage else 0
        size = len(reply.content) + len(reply.reasoning)
        return counted or max(len(self.choices[reply.index]) - 1, size // 4)


class Watch:
    def __init__(self, monitor: Monitor, findings: Findings, passive: PassiveDetector) -> None:
        self.on_answer: list[Callable[[str, str], None]] = []
        """Called with the model that has just answered a caller, and the name that was sent."""
        self._monitor = monitor
        self._findings = findings
        self._passive = passive
        findings.remedy_for = self._remedy_for

    async def watch(self, inner: Generate, plan: Plan, context: Context) -> Events:
        transcript = Transcript()
        async with aclosing(inner(plan, context)) as events:
            async for event in events:
                transcript.add(event)
                yield event
        self.judge(plan, context.report, transcript)

    def judge(self, plan: Plan, report: Report, transcript: Transcript) -> None:
        """Only for a reply that came to its end. A bug in here never fails the request."""
        try:
            self._judge(plan, report, transcript)
        except Exception:
            log.exception("the watch failed")

    def ignored_fields(self, model: str) -> set[str]:
        """The request fields that findings show to have no effect on this model."""
        return self._findings.ignored_fields(self._monitor.name_of(model))

    def is_degenerate(self, model: str) -> bool:
        return self._findings.confirmed(self._monitor.name_of(model), "degenerate")

    def server_found(self, backend: Backend) -> None:
        self._findings.remedies = backend.remedies

    def model_changed(self, change: ModelChange) -> None:
        model, findings = change.model, self._findings
        if change.state == "dropped":
            evidence = "The server unloaded this model, and no operator asked it to."
            evidence += explain(change.cause)
            findings.report(model, Finding("model_unloaded", "confirmed", evidence))
        elif change.state == "stalled":
            evidence = "The server lists its models, but a generation timed out in silence."
            findings.report(model, Finding("stalled", "confirmed", evidence))
        elif change.state != "loading":
            findings.clear(model, "model_unloaded", f"it is {change.state}")
            findings.clear(model, "stalled", f"it is {change.state}")
        if change.new_load:
            self._passive.forget(model)
            findings.reopen(model)

    def profile_made(self, backend: Backend, model: str, profile: Profile) -> None:
        fails_at_f16 = profile.policy.settings.fails_at_f16
        for caution in backend.cautions(model, fails_at_f16=fails_at_f16):
            finding = Finding(
                caution.kind,
                "confirmed" if caution.certain else "suspected",
                caution.evidence,
                ignored_fields=frozenset({"seed"} if caution.kind == "seed_ignored" else ()),
                standing=True,
                symptom="noise" if caution.kind == "degenerate" else None,
            )
            self._findings.report(model, finding)

    def _remedy_for(self, model: str, symptom: Symptom) -> str:
        backend = self._monitor.backend
        return dead_output.remedy(backend, model, symptom) if backend else ""

    def _judge(self, plan: Plan, report: Report, transcript: Transcript) -> None:
        name = self._monitor.name_of(plan.request.model)
        model = name if name in self._monitor.states else None
        for at, deltas in enumerate(transcript.choices.values()):
            reply = deltas[0] if len(deltas) == 1 else join(deltas)
            if reply.finish not in ("stop", "length", "tool_calls", "content_filter", None):
                continue
            tokens = transcript.tokens_of(reply)
            faults = faults_of(reply, tokens, plan.request.body)
            if plan.budget and reply.finish == "length":  # The answer is yet to come.
                faults = [fault for fault in faults if fault in ("loop", "salad")]
            elif "loop" in faults and not reply.content and can_answer(plan, tokens):
                faults = ["loop"] if reply.finish == "length" else faults
            for fault in faults:
                report.note_fault(fault)
            if at == 0:  # The choices of one generation share a seed.
                prompt_tokens = transcript.usage.prompt if transcript.usage else 0
                seen = fingerprint(plan, reply, tokens, prompt_tokens)
                if outcome := self._passive.see(model, seen, plan.sampling, faults):
                    report.repeats.append(outcome)
        if model:
            for listener in self.on_answer:
                listener(model, plan.request.model)
