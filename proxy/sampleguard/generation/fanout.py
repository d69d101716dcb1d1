"""One reply from several generations: `n` choices, several prompts, and a thinking budget."""

from contextlib import aclosing
from dataclasses import replace as amend

from msgspec.structs import replace

from sampleguard.codec import Json, as_object
from sampleguard.errors import ApiError
from sampleguard.events import Delta, Event, Held, Usage
from sampleguard.generation.middleware import Context, Events, Generate
from sampleguard.generation.planning import plan_again, plan_for
from sampleguard.sampling import Plan
from sampleguard.sampling.conversation.repairs import joined
from sampleguard.sampling.values import derived_seed

_NOTES = "These are your notes so far:\n\n{}\n\nThere is no more time to think. Answer now."


class Merger:
    """Gives the events of several generations one id, and their usage one sum."""

    def __init__(self) -> None:
        self._raw_json: Json = {}
        self._total = Usage()
        self._usage: Usage | None = None
        self._deltas = 0

    @property
    def spent(self) -> int:
        """The tokens of this generation. Until the server says, each delta counts as one."""
        return self._usage.completion if self._usage else self._deltas

    def take(self, event: Event, *deltas: Delta) -> Event:
        self._raw_json = self._raw_json or event.raw_json
        self._usage = event.usage or self._usage
        if event.deltas and (self._deltas or event.has_text):  # An opening role is no token.
            self._deltas += event.count
        return Event(deltas, raw_json=self._raw_json) if event.raw_json else event

    def end_generation(self) -> Event:
        self._total += self._usage or Usage(completion=self._deltas)
        self._usage, self._deltas = None, 0
        return Event(usage=self._total, raw_json=self._raw_json)


async def choices(inner: Generate, plan: Plan, context: Context) -> Events:
    """One generation for each prompt and choice, in turn, with seeds derived from the reply's."""
    request, seed, merger = plan.request, plan.sampling.seed, Merger()
    prompts = [prompt for prompt in plan.prompts or [None] for _ in range(plan.choices)]
    for index, prompt in enumerate(prompts):
        body = {name: value for name, value in request.body.items() if name != "n"}
        if prompt is not None:
            body["prompt"] = prompt
        fixed = {} if seed is None else {"seed": derived_seed(seed, index) if index else seed}
        part = await plan_for(amend(request, body=body), fixed)
        async with aclosing(inner(part, context)) as events:
            async for event in events:
                context.facts.seed = seed  # Every choice and retry derives from this one.
                yield merger.take(event, *(replace(delta, index=index) for delta in event.deltas))
        usage = merger.end_generation()
    yield usage


async def budget(inner: Generate, plan: Plan, context: Context, *, can_stop: bool) -> Events:
    """End thinking at the budget, then ask for the answer with the thinking as notes.

    Without `can_stop`, a generation runs to its end, so the budget is sent as its limit. That may
    cut the answer too, so the answer is held back until it is known to be whole.
    """
    assert plan.budget
    first = plan if can_stop else await plan_again(plan, max_tokens=plan.budget, budget=plan.budget)

    merger, notes, held = Merger(), [], Held()
    answering = out_of_time = False
    try:
        async with aclosing(inner(first, context)) as events:
            async for event in events:
                delta = event.deltas[0] if event.deltas else Delta()
                notes.append(delta.reasoning)
                answering = answering or bool(delta.content or delta.calls)
                if can_stop:
                    yield merger.take(event, *event.deltas)
                    thinking = bool(delta.reasoning) and not (answering or delta.finish)
                    out_of_time = thinking and merger.spent >= plan.budget
                    if out_of_time:
                        break
                else:
                    yield (taken := merger.take(event, Delta(reasoning=delta.reasoning)))
                    held.add(Event((replace(delta, reasoning=""),), raw_json=taken.raw_json))
                    out_of_time = out_of_time or delta.finish == "length"
    except ApiError:
        for event in held:
            yield event
        raise

    if out_of_time:
        async with aclosing(answer(inner, plan, context, "".join(notes), merger)) as events:
            async for event in events:
                yield event
    else:
        for event in [*held, merger.end_generation()]:
            yield event


async def answer(
    inner: Generate, plan: Plan, context: Context, notes: str, merger: Merger
) -> Events:
    """Ask for the answer with thinking off, within what is left of the limit."""
    limit = {"max_tokens": max(plan.limit - merger.spent, 1)} if plan.limit else {}
    seed = {} if plan.sampling.seed is None else {"seed": plan.sampling.seed}
    request = amend(plan.request, body=_with_notes(plan.request.body, notes))
    second = await plan_for(request, seed | limit, answer_now=True)
    merger.end_generation()
    async with aclosing(inner(second, context)) as events:
        async for event in events:
            yield merger.take(event, *event.deltas)
    yield merger.end_generation()


def _with_notes(body: Json, notes: str) -> Json:
    messages = list(body.get("messages") or ())
    added = {"role": "user", "content": _NOTES.format(notes.strip())}
    users = [at for at, message in enumerate(messages) if as_object(message).get("role") == "user"]
    if users:
        messages[users[-1]] = joined([messages[users[-1]], added])
    else:
        messages.append(added)
    return body | {"messages": messages}
