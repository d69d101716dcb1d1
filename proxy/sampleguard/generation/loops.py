"""Asks for the answer after the thinking has looped and been cut."""

from contextlib import aclosing

from sampleguard.events import Delta
from sampleguard.generation import fanout
from sampleguard.generation.middleware import Context, Events, Generate
from sampleguard.sampling import Plan
from sampleguard.watch.loops import looping_passage, without_repeats


def are_ended(plan: Plan) -> bool:
    wanted = plan.request.policy.settings.stop_loops
    wanted = not plan.request.api.raw_prompt if wanted is None else wanted
    return wanted and not plan.relayed and not plan.body.get("echo")


def can_answer(plan: Plan, spent: int) -> bool:
    """Whether an answer is asked for if this generation's thinking loops after `spent` tokens."""
    return (
        are_ended(plan)
        and bool(plan.mode.thinks)
        and plan.request.policy.settings.reasoning.can_stop
        and (plan.body.get("n") or 1) == 1
        and spent < (plan.limit or spent + 1)
    )


async def answer(inner: Generate, plan: Plan, context: Context) -> Events:
    merger, notes = fanout.Merger(), []
    answering = looped = False
    async with aclosing(inner(plan, context)) as events:
        async for event in events:
            delta = event.deltas[0] if event.deltas else Delta()
            notes.append(delta.reasoning)
            answering = answering or bool(delta.content or delta.calls)
            unfinished = merger.take(event, Delta(reasoning=delta.reasoning))
            if delta.finish == "length" and not answering and can_answer(plan, merger.spent):
                looped = bool(looping_passage("".join(notes)))
            if not looped:
                yield event
            elif delta.reasoning:
                yield unfinished
    if looped:
        thought = without_repeats("".join(notes))
        async with aclosing(fanout.answer(inner, plan, context, thought, merger)) as events:
            async for event in events:
                yield event
