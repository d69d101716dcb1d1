"""The middleware that runs a reply through its stages."""

from contextlib import aclosing
from functools import partial

from msgspec.structs import replace

from sampleguard.errors import ApiError
from sampleguard.events import Delta, Event
from sampleguard.generation import loops
from sampleguard.generation.middleware import Context, Events, Generate
from sampleguard.generation.planning import usage_of_cut
from sampleguard.generation.stages import ObservedThinking, choices_in, stages_for
from sampleguard.reply.choices import Choices
from sampleguard.reply.reasoning import Fold
from sampleguard.sampling import Plan


async def repair(
    inner: Generate, plan: Plan, context: Context, *, observed: ObservedThinking
) -> Events:
    backend, faults = plan.request.backend, context.facts.faults
    choices = Choices(partial(stages_for, plan, observed, faults.append))
    wanted = choices_in(plan) if plan.stops or loops.are_ended(plan) else 0
    # A server that echoes a stop string has stopped, and will send its usage.
    server_stops = backend.stops == "echoing" and bool(plan.body.get("stop"))
    deltas, failure = 0, None
    async with aclosing(inner(plan, context)) as events:
        try:
            async for event in events:
                deltas += bool(event.deltas)
                finish = event.deltas[0].finish if event.deltas else None
                if finish and (
                    not backend.says_length or (finish == "tool_calls" and choices_in(plan) == 1)
                ):
                    event = _with_length(event, plan.limit, deltas - 1)
                if plan.route is not plan.request.api or (event.usage and backend.volunteers_usage):
                    event = replace(event, raw=None)
                yield (fed := choices.feed(event))
                at_stop = server_stops and all(each.finish != "length" for each in fed.deltas)
                if wanted and not at_stop and choices.cut_short(wanted):
                    usage = event.usage or await usage_of_cut(plan, deltas)
                    yield Event(usage=usage, raw_json=event.raw_json)
                    return
        except ApiError as error:
            failure = _with_advice(plan, error)
    if rest := choices.flush():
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


def _with_length(event: Event, limit: int | None, deltas: int) -> Event:
    spent = event.usage.completion if event.usage else deltas
    if limit is None or spent < limit:
        return event
    return event.with_deltas(tuple(_at_limit(delta) for delta in event.deltas))


def _at_limit(delta: Delta) -> Delta:
    return replace(delta, finish="length") if delta.finish in ("stop", "tool_calls") else delta


def _with_advice(plan: Plan, error: ApiError) -> ApiError:
    """A server that refuses tools does not say which parser this model needs."""
    request = plan.request
    if error.status == 400 and error.code == "upstream_error" and plan.body.get("tools"):
        advice = request.backend.parser_advice(request.model, request.policy.settings.tool_calls)
        error.message = f"{advice} It said: {error.message}" if advice else error.message
    return error
