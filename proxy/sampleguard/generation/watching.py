"""The watch's middleware: it looks for faults in a finished reply, and gives it as evidence."""

import asyncio
from contextlib import aclosing

import structlog

from sampleguard.events import Delta, Event, Usage, join
from sampleguard.generation.loops import can_answer
from sampleguard.generation.middleware import Context, Events, Facts, Generate
from sampleguard.sampling import Plan
from sampleguard.upstream.monitor import Monitor
from sampleguard.upstream.served import ServedModel
from sampleguard.watch.faults import faults_of
from sampleguard.watch.fingerprint import fingerprint

log = structlog.get_logger()

_RUN = 64


class Transcript:
    """A reply's text as it goes by, without the JSON that it came in."""

    def __init__(self) -> None:
        self.choices: dict[int, list[Delta]] = {}
        self.usage: Usage | None = None
        self._counts: dict[int, int] = {}

    def add(self, event: Event) -> None:
        self.usage = event.usage or self.usage
        for d in event.deltas:
            if d.content or d.reasoning or d.calls or d.finish:
                kept = self.choices.setdefault(d.index, [])
                kept.append(Delta(d.index, d.content, d.reasoning, d.calls, d.finish))
                self._counts[d.index] = count = self._counts.get(d.index, 0) + 1
                if not count % _RUN:
                    kept[-_RUN:] = [join(kept[-_RUN:])]

    def tokens_of(self, reply: Delta) -> int:
        """One choice's share of the usage, or an estimate where the server gave none."""
        counted = self.usage.completion // len(self.choices) if self.usage else 0
        size = len(reply.content) + len(reply.reasoning)
        return counted or max(self._counts[reply.index] - 1, size // 4)


async def watch(inner: Generate, plan: Plan, context: Context, *, monitor: Monitor) -> Events:
    transcript, count = Transcript(), 0
    async with aclosing(inner(plan, context)) as events:
        async for event in events:
            transcript.add(event)
            yield event
            if not (count := count + 1) % _RUN:
                await asyncio.sleep(0)  # Thousands of events can arrive in one read.
    judge(monitor.watched(plan.request.model), plan, transcript, context.facts)


def judge(model: ServedModel, plan: Plan, transcript: Transcript, facts: Facts) -> None:
    """Only for a reply that came to its end. A bug in here never fails the request."""
    try:
        for at, deltas in enumerate(transcript.choices.values()):
            reply = deltas[0] if len(deltas) == 1 else join(deltas)
            if reply.finish not in ("stop", "length", "tool_calls", "content_filter", None):
                continue
            tokens = transcript.tokens_of(reply)
            facts.faults += (faults := _faults(plan, reply, tokens))
            if at == 0:  # The choices of one generation share a seed.
                prompt_tokens = transcript.usage.prompt if transcript.usage else 0
                seen = fingerprint(plan, reply, tokens, prompt_tokens)
                repeat = model.load.passive.see(seen, plan.sampling, faults, judge=model.is_served)
                facts.repeats += (repeat,) if repeat else ()
    except Exception:
        log.exception("the watch failed")
    model.mark_used(plan.request.model)


def _faults(plan: Plan, reply: Delta, tokens: int) -> list[str]:
    faults = faults_of(reply, tokens, plan.request.body)
    if reply.finish == "length":  # The answer may be yet to come.
        if plan.budget:
            return [fault for fault in faults if fault in ("loop", "salad")]
        if "loop" in faults and not reply.content and can_answer(plan, tokens):
            return ["loop"]
    return faults
