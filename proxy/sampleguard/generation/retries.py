"""Samples a reply again if it has a visible fault, and none of it has reached the caller."""

from contextlib import aclosing
from dataclasses import dataclass, field

import structlog
from msgspec.structs import replace

from sampleguard.errors import ApiError
from sampleguard.events import Event, Note, Usage, gather
from sampleguard.generation.middleware import Context, Events, Generate
from sampleguard.generation.planning import plan_again
from sampleguard.sampling import Plan
from sampleguard.sampling.values import derived_seed
from sampleguard.watch.loops import looping_passage

log = structlog.get_logger()

_WORTH_A_RETRY = ("empty", "loop", "invalid_json", "invalid_call", "call_as_text")
_APART_FROM_CHOICES = 1000


@dataclass
class _Try:
    note: Note
    """The tries before it, and its seed."""
    events: list[Event] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def release(self) -> list[Event]:
        return [Event(note=replace(self.note, faults=tuple(self.faults))), *self.events]


async def retry(inner: Generate, plan: Plan, context: Context, *, live: bool) -> Events:
    """The watch runs inside this, so a try's faults have been noted when its events end.

    If `live`, the caller gets text as it comes, so a try that has any is the last.
    """
    first_seed, most = plan.sampling.seed, plan.request.policy.settings.retries
    tries, spent = [_Try(Note())], Usage()
    while True:
        this, usage, released = tries[-1], Usage(), False
        try:
            async with aclosing(inner(plan, context)) as events:
                async for event in events:
                    usage = event.usage or usage
                    if event.usage and len(tries) > 1:
                        event = event.with_usage(spent + usage)
                    if released:
                        yield event
                    elif event.note:
                        this.faults += event.note.faults
                        yield Event(note=replace(event.note, faults=()))
                    else:
                        this.events.append(event)
                        released = live and not event.whole and _says_something(event)
                        for each in this.release() if released else ():
                            yield each
        except ApiError as error:
            if released or len(tries) == 1:
                raise
            log.warning("a retry failed", status=error.status, error=error.code)
            tries.pop()  # The bare server would have given the reply before it.
            break
        if released:
            return
        if len(tries) > most or not (fault := _reason_to_retry(this.faults, this.events)):
            break
        spent, seed = spent + usage, None
        if first_seed is not None:  # Otherwise the server draws one.
            seed = derived_seed(first_seed, _APART_FROM_CHOICES + len(tries) - 1)
            plan = await plan_again(plan, seed=seed)
        tries.append(_Try(Note(retries=(*this.note.retries, fault), seed=seed)))
    for event in tries[-1].release():
        yield event


def _reason_to_retry(faults: list[str], events: list[Event]) -> str | None:
    """A loop in the thinking is no reason if a further generation has given a sound answer."""
    if "loop" in faults and all(
        (reply.content or reply.calls)
        and reply.finish != "length"
        and not looping_passage(reply.content)
        for reply in gather(events).deltas
    ):
        faults = [fault for fault in faults if fault != "loop"]
    # Thinking that the limit cut would cost as much again, and be cut again.
    if "unanswered" in faults and all(reply.finish == "stop" for reply in gather(events).deltas):
        return "unanswered"
    return next((fault for fault in faults if fault in _WORTH_A_RETRY), None)


def _says_something(event: Event) -> bool:
    return any(delta.content.strip() or delta.reasoning.strip() for delta in event.deltas)
