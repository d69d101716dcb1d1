"""The watch's place in the stack. A fault in it never fails a request."""

from collections.abc import Callable
from contextlib import aclosing

import structlog

from sampleguard.codec import as_object
from sampleguard.events import Delta, Event, Usage, join
from sampleguard.generation.middleware import Events, Exchange, Generate
from sampleguard.sampling import Plan
from sampleguard.upstream.monitor import Monitor
from sampleguard.watch.faults import faults_of
from sampleguard.watch.findings import Findings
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


class Watch:
    def __init__(
        self,
        monitor: Monitor,
        findings: Findings,
        passive: PassiveDetector,
        used: Callable[[str], None],
    ) -> None:
        """`used` hears of each model that has just answered a caller."""
        self._monitor = monitor
        self._findings = findings
        self._passive = passive
        self._used = used

    async def watch(self, inner: Generate, plan: Plan, exchange: Exchange) -> Events:
        transcript = Transcript()
        async with aclosing(inner(plan, exchange)) as events:
            async for event in events:
                transcript.add(event)
                yield event
        self.judge(plan, exchange, transcript)

    def judge(self, plan: Plan, exchange: Exchange, transcript: Transcript) -> None:
        """Only for a reply that came to its end."""
        try:
            self._judge(plan, exchange, transcript)
        except Exception:
            log.exception("the watch failed")

    def _judge(self, plan: Plan, exchange: Exchange, transcript: Transcript) -> None:
        name = plan.request.model
        model = name if name in self._monitor.labels else None
        wanted = as_object(plan.request.body.get("response_format")).get("type")
        for at, deltas in enumerate(transcript.choices.values()):
            reply = deltas[0] if len(deltas) == 1 else join(deltas)
            if reply.finish not in ("stop", "length", "tool_calls", "content_filter", None):
                continue
            counted = transcript.usage and transcript.usage.completion // len(transcript.choices)
            size = len(reply.content) + len(reply.reasoning)
            tokens = counted or max(len(deltas) - 1, size // 4)
            faults = faults_of(reply, tokens, wants_json=wanted in ("json_object", "json_schema"))
            if plan.budget and reply.finish == "length":
                faults = [
                    fault for fault in faults if fault == "loop"
                ]  # The answer is yet to come.
            exchange.faults += faults
            if at == 0:  # The choices of one generation share a seed.
                seen = fingerprint(plan, reply, tokens)
                if outcome := self._passive.see(model, seen, plan.sampling, faults):
                    exchange.repeats.append(outcome)
        if model:
            self._findings.clear(model, "stalled", "it answered")
            self._used(model)
