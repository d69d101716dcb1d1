"""One reply from several generations: `n` choices, several prompts, and a thinking budget."""

from contextlib import aclosing
from dataclasses import replace as amend

from msgspec.structs import replace

from sampleguard.codec import Json, as_object
from sampleguard.errors import ApiError
from sampleguard.events import Delta, Event, Usage
from sampleguard.generation.middleware import Events, Exchange, Generate
from sampleguard.sampling import Plan, make_plan
from sampleguard.sampling.conversation import joined
from sampleguard.sampling.values import derived_seed

_NOTES = "These are your notes so far:\n\n{}\n\nThere is no more time to think. Answer now."


class _Joint:
    """Gives the legs' events one id, and their usage one sum."""

    def __init__(self) -> None:
        self._raw_json: Json = {}
        self._total = Usage()
        self._usage: Usage | None = None
        self._deltas = 0

    @property
    def spent(self) -> int:
        """The tokens of this leg. Until the server says, each delta counts as one."""
        return self._usage.completion if self._usage else self._deltas

    def take(self, event: Event, *deltas: Delta) -> Event:
        self._raw_json = self._raw_json or event.raw_json
        self._usage = event.usage or self._usage
        self._deltas += bool(event.deltas) and (self._deltas > 0 or event.has_text)
        return Event(deltas, raw_json=self._raw_json) if event.raw_json else event

    def end_generation(self) -> Event:
        self._total += self._usage or Usage(completion=self._deltas)
        self._usage, self._deltas = None, 0
        return Event(usage=self._total, raw_json=self._raw_json)


async def choices(inner: Generate, plan: Plan, exchange: Exchange) -> Events:
    """One generation for each prompt and choice, in turn, with seeds derived from the reply's."""
    request, seed, joint = plan.request, plan.sampling.seed, _Joint()
    prompts = [prompt for prompt in plan.prompts or [None] for _ in range(plan.choices)]
    for index, prompt in enumerate(prompts):
        body = {name: value for name, value in request.body.items() if name != "n"}
        if prompt is not None:
            body["prompt"] = prompt
        fixed = {} if seed is None else {"seed": derived_seed(seed, index) if index else seed}
        part = make_plan(amend(request, body=body), fixed=fixed)
        async with aclosing(inner(part, exchange)) as events:
            async for event in events:
                yield joint.take(event, *(replace(delta, index=index) for delta in event.deltas))
        usage = joint.end_generation()
    yield usage


async def budget(inner: Generate, plan: Plan, exchange: Exchange) -> Events:
    """End thinking at the budget, then ask for the answer with the thinking as notes."""
    assert plan.budget
    seed, cancels = plan.sampling.seed, plan.request.backend.cancels
    fixed = {} if seed is None else {"seed": seed}
    # Where a generation cannot be ended, its limit is the budget, and that may cut the answer too.
    first = plan if cancels else make_plan(plan.request, fixed=fixed | {"max_tokens": plan.budget})
    first.budget = plan.budget

    joint, notes = _Joint(), []
    held: list[Event] = []
    answering = out_of_time = False
    try:
        async with aclosing(inner(first, exchange)) as events:
            async for event in events:
                delta = event.deltas[0] if event.deltas else Delta()
                notes.append(delta.reasoning)
                answering = answering or bool(delta.content or delta.calls)
                if cancels:
                    yield joint.take(event, *event.deltas)
                    out_of_time = not (answering or delta.finish) and joint.spent >= plan.budget
                    if out_of_time and event.deltas:
                        break
                    out_of_time = False
                else:
                    yield (taken := joint.take(event, Delta(reasoning=delta.reasoning)))
                    held.append(Event((replace(delta, reasoning=""),), raw_json=taken.raw_json))
                    out_of_time = out_of_time or delta.finish == "length"
    except ApiError:
        for event in held:
            yield event
        raise

    if out_of_time:
        if plan.limit:
            fixed["max_tokens"] = max(plan.limit - joint.spent, 1)
        joint.end_generation()
        request = amend(plan.request, body=_with_notes(plan.request.body, "".join(notes)))
        second = make_plan(request, fixed=fixed, answer_now=True)
        async with aclosing(inner(second, exchange)) as events:
            async for event in events:
                yield joint.take(event, *event.deltas)
    else:
        for event in held:
            yield event
    yield joint.end_generation()


def _with_notes(body: Json, notes: str) -> Json:
    messages = list(body.get("messages") or ())
    added = {"role": "user", "content": _NOTES.format(notes.strip())}
    users = [at for at, message in enumerate(messages) if as_object(message).get("role") == "user"]
    if users:
        messages[users[-1]] = joined([messages[users[-1]], added])
    else:
        messages.append(added)
    return body | {"messages": messages}
