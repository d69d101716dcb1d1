"""From a caller's body to a stream of events. The order of the middleware stands in `generate`."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from multidict import CIMultiDict

from sampleguard.apis import Api
from sampleguard.codec import Json, as_text
from sampleguard.events import Event
from sampleguard.generation import fanout, limits, loops, replies, retries, strict
from sampleguard.generation.middleware import Context, Events, Generate
from sampleguard.generation.pins import Pins
from sampleguard.generation.planning import HEAVY, LARGE
from sampleguard.generation.slots.send import Owner, Sender
from sampleguard.generation.watching import watch
from sampleguard.sampling import Plan, Request
from sampleguard.upstream.profiles import Profiles


@dataclass(frozen=True)
class Pipeline:
    _profiles: Profiles
    _pins: Pins
    _sender: Sender

    async def request(self, api: Api, body: Json, cost: int = 0) -> Request:
        """Nothing is planned for a server that has not been identified."""
        named = as_text(body.get("model"))
        monitor = self._sender.monitor
        backend = await monitor.current(named)
        model, profile, renamed = await self._profiles.resolve(backend, named)
        if model not in (backend.models or ()) and monitor.watched(model).recovery.at_work:
            backend = monitor.watched(model).load.backend  # Only a listed model shows its parser.
        request = Request(api, body, backend, profile.policy, model, profile, renamed)
        request.heavy, request.large = cost > HEAVY, cost > LARGE
        request.always_translate = self._sender.settings.translate
        return request

    def generate(self, plan: Plan, context: Context, *, at_once: bool = False) -> Events:
        request, settings = plan.request, plan.request.policy.settings
        owner = Owner(self._sender, at_once=at_once)
        monitor, rewritten = self._sender.monitor, not plan.relayed
        cancels = plan.can_be_cancelled
        can_stop = cancels and plan.asks_for_stream and not self._sender.settings.drains(cancels)
        pinned = plan.reproducible == "pinned" and not plan.verbatim
        unchecked = settings.retries == 0 or plan.verbatim or request.api.raw_prompt
        schemas = {} if unchecked else strict.schemas_in(request)
        retry = partial(retries.retry, live=plan.stream and not pinned, schemas=schemas)
        middleware = (  # From the outside in, each with whether this plan needs it.
            (replies.fold, rewritten and settings.reasoning.deliver != "field"),
            (self._pins.pin, pinned),
            (owner.hold, True),
            (fanout.choices, plan.choices > 1 or len(plan.prompts) > 1),
            (retry, schemas or (rewritten and settings.retries and not plan.sampling.greedy)),
            (partial(fanout.budget, can_stop=can_stop), plan.budget),
            (loops.answer, loops.are_ended(plan) and plan.mode.thinks),
            (partial(watch, monitor=monitor), not context.probe and plan.limit != 0),
            (partial(replies.repair, observed=monitor.model(request.model).load.thinks), rewritten),
            (limits.fit, request.backend.refuses_long_limit and not plan.verbatim),
        )
        generate: Generate = owner.send
        for wrapper, needed in reversed(middleware):
            if needed:
                generate = partial(wrapper, generate)
        return generate(plan, context)

    async def probe(self, plan: Plan, *, at_once: bool = False) -> list[Event]:
        """A generation of the proxy's own, for a check."""
        headers, owners = CIMultiDict(self._sender.client.own_headers), list[asyncio.Task[None]]()
        context = Context(headers, probe=True, keep_until=owners.append)
        async with aclosing(self.generate(plan, context, at_once=at_once)) as events:
            reply = [event async for event in events]
        await asyncio.wait(owners)  # So that the slot is free again.
        return reply
