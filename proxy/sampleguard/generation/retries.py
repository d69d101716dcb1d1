"""Samples a reply again if it has a visible fault, and none of it has reached the caller."""

from contextlib import aclosing

import structlog

from sampleguard.errors import ApiError
from sampleguard.events import Event, Usage, gather
from sampleguard.generation.middleware import Context, Events, Generate
from sampleguard.generation.planning import plan_again
from sampleguard.sampling import Plan
from sampleguard.sampling.values import derived_seed
from sampleguard.watch.loops import looping_passage

log = structlog.get_logger()

_WORTH_A_RETRY = ("empty", "loop", "invalid_json", "invalid_call", "call_as_text")
_APART_FROM_CHOICES = 1000


async def retry(inner: Generate, plan: Plan, context: Context, *, live: bool) -> Events:
    """The watch runs inside this, so a try's faults are known when its events end.

    If `live`, the caller gets text as it comes, so a try that has any is the last.
    """
    facts, first_seed, spent = context.facts, plan.sampling.seed, Usage()
    others = len(facts.faults)  # Those of earlier choices.
    held: list[Event] = []
    for tried in range((plan.request.policy.settings.retries or 0) + 1):
        before, faults, seed, retries = held, facts.faults[others:], facts.seed, facts.retries
        if tried:
            if not (fault := _reason_to_retry(faults, before)):
                break
            del facts.faults[others:]
            facts.retries += (fault,)
            if first_seed is not None:  # Otherwise the server draws one.
                facts.seed = derived_seed(first_seed, _APART_FROM_CHOICES + tried - 1)
                plan = await plan_again(plan, seed=facts.seed)
        held, usage, released = [], Usage(), False
        try:
            async with aclosing(inner(plan, context)) as events:
                async for event in events:
                    usage = event.usage or usage
                    held.append(event.with_usage(spent + usage) if event.usage and tried else event)
                    released = released or (live and not event.whole and _says_something(event))
                    while released and held:
                        yield held.pop(0)
        except ApiError as error:
            if released or not tried:
                raise
            log.warning("a retry failed", status=error.status, error=error.code)
            # The bare server would have given the reply before it.
            held, facts.faults[others:], facts.seed, facts.retries = before, faults, seed, retries
            break
        if released:
            return
        spent += usage
    for event in held:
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
