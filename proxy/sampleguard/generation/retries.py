"""Samples a reply again if it has a visible fault, and none of it has reached the caller."""

from contextlib import aclosing

import structlog

from sampleguard.errors import ApiError
from sampleguard.events import Event, Usage, gather
from sampleguard.generation.middleware import Context, Events, Generate
from sampleguard.generation.planning import plan_for
from sampleguard.sampling import Plan
from sampleguard.sampling.values import derived_seed
from sampleguard.watch.loops import looping_passage

log = structlog.get_logger()

# Not `unanswered`: thinking that the limit cut would cost as much again, and be cut again.
_WORTH_A_RETRY = ("empty", "loop", "invalid_json", "invalid_call", "call_as_text")
_APART_FROM_CHOICES = 1000


async def retry(inner: Generate, plan: Plan, context: Context, *, live: bool) -> Events:
    """The watch runs inside this, so a try's faults are in the report when its events end.

    If `live`, the caller gets text as it comes, so a try that has any is the last.
    """
    report, first_seed = context.report, plan.sampling.seed
    most, earlier_faults, spent = plan.request.policy.settings.retries, report.faults, Usage()
    discarded: tuple[list[Event], list[str], int | None] | None = None
    for attempt in range(most + 1):
        faults: list[str] = []
        report.faults, usage = faults, Usage()
        held: list[Event] | None = []
        try:
            async with aclosing(inner(plan, context)) as events:
                async for event in events:
                    usage = event.usage or usage
                    event = event.with_usage(spent + usage) if attempt and event.usage else event
                    if held is None:
                        yield event
                        continue
                    held.append(event)
                    if live and not event.whole and _says_something(event):
                        for each in held:
                            yield each
                        held = None
        except ApiError as error:
            if held is None or not discarded:
                raise
            log.warning("a retry failed", status=error.status, error=error.code)
            held, faults, report.seed = discarded  # The bare server would have given this reply.
            report.retries.pop()
            break
        finally:
            report.faults = earlier_faults
        if held is None or attempt == most or not (fault := _reason_to_retry(faults, held)):
            break
        discarded = held, faults, report.seed
        report.retries.append(fault)
        spent += usage
        if first_seed is not None:  # Otherwise the server draws one.
            report.seed = derived_seed(first_seed, _APART_FROM_CHOICES + attempt)
            plan = await plan_for(plan.request, {"seed": report.seed})
    for fault in faults:
        report.note_fault(fault)
    for event in held or ():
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
    return next((fault for fault in faults if fault in _WORTH_A_RETRY), None)


def _says_something(event: Event) -> bool:
    return any(delta.content.strip() or delta.reasoning.strip() for delta in event.deltas)
