"""`stop_loops`: ends a reply that loops, and after a loop in the thinking asks for the answer.

`cut` runs inside the watch, so that a reply that was cut is still judged. `answer` runs outside it.
"""

from collections.abc import Callable
from contextlib import aclosing

from msgspec.structs import replace

from sampleguard.events import Delta, Event
from sampleguard.generation import fanout
from sampleguard.generation.middleware import Context, Events, Faults, Generate
from sampleguard.generation.planning import usage_of_cut
from sampleguard.generation.stages import choices_in
from sampleguard.reply.choices import Choices
from sampleguard.sampling import Plan
from sampleguard.watch.faults import turns_dead
from sampleguard.watch.loops import LoopDetector, looping_passage, without_repeats


class _Cut:
    """The stage that ends one choice."""

    def __init__(self, fault: Callable[[str], None]) -> None:
        self._fault = fault
        self._reasoning, self._content = LoopDetector(), LoopDetector()
        self._calling = False

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        self._calling |= bool(delta.calls)
        if last or self._calling:
            return delta
        for detector, text in ((self._content, delta.content), (self._reasoning, delta.reasoning)):
            if detector.feed(text):
                self._fault("salad" if turns_dead(detector.tail, cut=True) else "loop")
                return replace(delta, finish="length")
        return delta


async def cut(inner: Generate, plan: Plan, context: Context) -> Events:
    faults = Faults()
    choices = Choices(lambda index, whole: [_Cut(faults.append)])
    wanted, deltas = choices_in(plan), 0
    async with aclosing(inner(plan, context)) as events:
        async for event in events:
            deltas += event.has_text
            fed = choices.feed(event)
            if faults:
                yield faults.take()
            yield fed
            if choices.cut_short(wanted):
                usage = event.usage or await usage_of_cut(plan, deltas)
                yield Event(usage=usage, raw_json=event.raw_json)
                return


def can_answer(plan: Plan, spent: int) -> bool:
    """Whether an answer is asked for if this generation's thinking loops after `spent` tokens."""
    settings = plan.request.policy.settings
    return (
        settings.stop_loops
        and not plan.relayed
        and bool(plan.mode.thinks)
        and settings.reasoning.can_stop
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
            if not looped or event.note:
                yield event
            elif delta.reasoning:
                yield unfinished
    if looped:
        thought = without_repeats("".join(notes))
        async with aclosing(fanout.answer(inner, plan, context, thought, merger)) as events:
            async for event in events:
                yield event
