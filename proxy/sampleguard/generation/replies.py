"""The middleware that runs a reply through its stages."""

import math
from contextlib import aclosing
from functools import partial

from msgspec.structs import replace

from sampleguard.errors import ApiError
from sampleguard.events import Event
from sampleguard.generation import loops
from sampleguard.generation.lanes import Lane
from sampleguard.generation.middleware import Context, Events, Generate
from sampleguard.generation.planning import usage_of_cut
from sampleguard.generation.stages import ObservedThinking, choices_in, stages_for
from sampleguard.reply.choices import Choices
from sampleguard.reply.reasoning import Fold
from sampleguard.sampling import Plan

_LONG = 32 << 10  # An event with more characters, or the end of such a reply, is read in a thread.
_LONG_REPLIES = Lane(2, math.inf)  # Stages have state, so their work cannot start again.


async def repair(
    inner: Generate, plan: Plan, context: Context, *, observed: ObservedThinking
) -> Events:
    backend, faults = plan.request.backend, context.facts.faults
    choices = Choices(partial(stages_for, plan, observed, faults.append))
    wanted = choices_in(plan) if plan.stops or loops.are_ended(plan) else 0
    # A server that echoes a stop string has stopped, and will send its usage.
    server_stops = backend.stops == "echoing" and bool(plan.body.get("stop"))
    deltas, size, usage, failure = 0, 0, None, None
    async with aclosing(inner(plan, context)) as events:
        try:
            async for event in events:
                deltas, usage = deltas + bool(event.deltas), event.usage or usage
                size += (added := sum(len(each.text) for each in event.deltas))
                finish = event.deltas[0].finish if event.deltas else None
                only_call = finish == "tool_calls" and choices_in(plan) == 1
                if (only_call or not backend.says_length) if finish else event.whole:
                    event = _with_finish(event, plan.limit, deltas - 1)
                if plan.route is not plan.request.api or (event.usage and backend.volunteers_usage):
                    event = replace(event, raw=None)
                slow, feed = (size if finish else added) > _LONG, partial(choices.feed, event)
                fed = await _LONG_REPLIES.run(plan.request.caller, feed) if slow else feed()
                yield fed
                at_stop = server_stops and all(each.finish != "length" for each in fed.deltas)
                if wanted and not at_stop and choices.cut_short(wanted):
                    usage = event.usage or await usage_of_cut(plan, deltas)
                    yield Event(usage=usage, raw_json=event.raw_json)
                    return
        except ApiError as error:
            failure = _with_advice(plan, error)
    # A stream that ends with no error is whole, even if it gave no finish reason.
    at_limit = (usage.completion if usage else deltas) >= (plan.limit or math.inf)
    if rest := choices.flush(None if failure else "length" if at_limit else "stop"):
        yield rest
    if failure:
        raise failure


async def fold(inner: Generate, plan: Plan, context: Context) -> Events:
    """This stage runs apart from the others, as the budget and the watch need to see reasoning."""
    drop = plan.request.policy.settings.reasoning.deliver == "drop"
    choices = Choices(lambda index, whole: [Fold(drop=drop)])
    async with aclosing(inner(plan, context)) as events:
        async for event in events:
            yield choices.feed(event)
    if rest := choices.flush():
        yield rest


def _with_finish(event: Event, limit: int | None, deltas: int) -> Event:
    """A server may give a whole reply no finish reason, or miss that it hit the limit."""
    spent = event.usage.completion if event.usage else deltas
    ends: dict[str | None, str] = {None: "stop"} if event.whole else {}
    if limit is not None and spent >= limit:
        ends = dict.fromkeys([*ends, "stop", "tool_calls"], "length")
    ended = (replace(each, finish=ends.get(each.finish, each.finish)) for each in event.deltas)
    return event.with_deltas(tuple(ended))


def _with_advice(plan: Plan, error: ApiError) -> ApiError:
    """A server that refuses tools does not say which parser this model needs."""
    request = plan.request
    if error.status == 400 and error.code == "upstream_error" and plan.body.get("tools"):
        advice = request.backend.parser_advice(request.model, request.policy.settings.tool_calls)
        error.message = f"{advice} It said: {error.message}" if advice else error.message
    return error
