"""Asks for a reply again if it has a visible fault, and none of it has reached the caller.

By default the only such fault is to break a strict schema. An answer that still does is an error.
"""

from contextlib import aclosing

import structlog

from sampleguard.codec import Json
from sampleguard.errors import ApiError
from sampleguard.events import Delta, Event, Held, Usage, gather
from sampleguard.generation import strict
from sampleguard.generation.middleware import Context, Events, Generate
from sampleguard.generation.planning import plan_for
from sampleguard.generation.stages import choices_in
from sampleguard.sampling import Plan
from sampleguard.sampling.values import derived_seed
from sampleguard.watch.loops import looping_passage

log = structlog.get_logger()

_WORTH_A_RETRY = ("empty", "loop", "invalid_json", "invalid_call", "call_as_text")
_APART_FROM_CHOICES = 1000
_STRICT_RETRIES = 2


async def retry(
    inner: Generate, plan: Plan, context: Context, *, live: bool, schemas: Json
) -> Events:
    """The watch runs inside this, so a try's faults are known when its events end.

    If `live`, the caller gets text as it comes, so a try that has any is the last. Only its finish
    waits for the check, so that a failed answer does not look complete.
    """
    facts, first_seed, spent = context.facts, plan.sampling.seed, Usage()
    allowed = plan.request.policy.settings.retries
    any_fault = allowed and not (plan.sampling.greedy or plan.relayed)
    others = len(facts.faults)  # Those of earlier choices.
    held, reply, mistake = Held(), Delta(), ""
    for tried in range((allowed or _STRICT_RETRIES) + 1):
        before, faults, seed, retries = held, facts.faults[others:], facts.seed, facts.retries
        if tried:
            fault = faults[-1] if mistake else any_fault and _reason_to_retry(faults, before)
            if not fault:
                break
            del facts.faults[others:]
            facts.retries += (fault,)
        held, sent = Held(keep_raw=plan.relayed), Held()
        usage, unfinished = Usage(), choices_in(plan)
        try:
            if tried:
                if first_seed is not None:  # Otherwise the server draws one.
                    facts.seed = derived_seed(first_seed, _APART_FROM_CHOICES + tried - 1)
                asked = strict.corrected(plan.request, reply, mistake) if mistake else plan.request
                plan = await plan_for(asked, {} if facts.seed is None else {"seed": facts.seed})
            async with aclosing(inner(plan, context)) as events:
                async for event in events:
                    usage = event.usage or usage
                    summed = event.usage and tried and not plan.relayed
                    event = event.with_usage(spent + usage) if summed else event
                    unfinished -= sum(bool(delta.finish) for delta in event.deltas)
                    if unfinished > 0 and (
                        sent or (live and not event.whole and _says_something(event))
                    ):
                        for each in (event,) if sent else (*held, event):
                            sent.add(Event(each.deltas))
                            yield each
                        held.clear()
                    else:
                        held.add(event)
        except ApiError as error:
            if sent or not tried:
                raise
            log.warning("a retry failed", status=error.status, error=error.code)
            # The bare server would have given the reply before it.
            held, facts.faults[others:], facts.seed, facts.retries = before, faults, seed, retries
            break
        for reply in gather(sent + held).deltas if schemas else ():
            if mistake := strict.mistake(reply, schemas):
                facts.faults.append("invalid_call" if reply.calls else "invalid_json")
                break
        if sent:
            break
        spent += usage
    if mistake and not reply.calls:  # An agent can hand a bad call back to the model.
        message = f"The answer breaks the strict schema. {mistake}. It was: {reply.content}"
        raise ApiError(422, message, code="invalid_output")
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
