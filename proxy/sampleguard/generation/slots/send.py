"""Who holds a slot: one task for each request that reaches the server, its owner.

The owner is not the caller's task, so a caller who leaves cannot interrupt it half-way. It does
these things in order, and the whole of it is `Owner._own`:

1. Waits in the queue for a slot. If it must wait, the server first checks the caller's key, so that
   strangers cannot fill the queue. This is the only step that a caller's leaving cancels.
2. For each generation of the request: checks that the model is there and sound, sends the request,
   drains the reply if the caller left it, and after a failure checks whether the model was
   unloaded.
3. Gives the slot back.

So the next request is never sent while the server is still busy with this one, or while it is
unloading the model because of it.
"""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass, field

from sampleguard.backends import genai
from sampleguard.errors import ApiError
from sampleguard.generation.middleware import Context, Events, Generate
from sampleguard.generation.slots import gate, unloads
from sampleguard.generation.slots.inflight import InFlight
from sampleguard.generation.slots.queue import Queue
from sampleguard.sampling import Plan
from sampleguard.settings import Settings
from sampleguard.upstream.client import TRANSPORT_ERRORS, Client
from sampleguard.upstream.credentials import Credentials, fingerprint
from sampleguard.upstream.monitor import Monitor


@dataclass(frozen=True)
class Sender:
    """What all owners share."""

    settings: Settings
    client: Client
    monitor: Monitor
    queue: Queue
    credentials: Credentials
    owners: set[asyncio.Task[None]] = field(default_factory=set)

    async def run(self, request: InFlight) -> None:
        """One generation, from the check before it to the check after it."""
        plan, model, monitor = request.plan, request.model, self.monitor
        backend, probe = plan.request.backend, request.context.probe
        if backend.unloads:
            await unloads.check_before(monitor, model, plan, request.context)
        if not probe:
            await gate.admit(monitor.watched(model.name), plan, request.context.facts)
        load = model.load if model.is_served else None
        try:
            if await request.run(self.client):
                monitor.answered(model.name, request.name_in_reply)
            elif backend.unloads and request.sent_at:
                await unloads.check_after_cancel(monitor)
            return
        except TRANSPORT_ERRORS as cause:
            error = monitor.connection_failed(cause)
        except ApiError as caught:
            error = caught
        if error.status in (401, 403):
            self.credentials.refused(fingerprint(request.context.headers, request.context.query))
        if error.status >= 500 and not probe:
            monitor.watched(model.name).failed(model.name, f"status {error.status}")
        if error.code == "stalled":
            monitor.stalled(model.name)
        if backend.closes_after_failure:
            self.client.avoid_pool()
        if not backend.known and genai.is_validation_error(error.message):
            advice = "the server failed with OpenVINO GenAI's own error; use --backend genai"
            monitor.watched(model.name).log_once(advice)
        if backend.unloads:
            error = await unloads.check_after(monitor, model, load, plan, error, probe=probe)
        raise error


class Owner:
    """The two ends of one request's middleware: `hold` goes outside, and `send` innermost."""

    def __init__(self, sender: Sender, *, at_once: bool) -> None:
        """With `at_once` it takes no slot: it is a probe for which the holders are waiting."""
        self._sender = sender
        self._requests: asyncio.Queue[InFlight | None] = asyncio.Queue()
        self._has_slot = at_once

    async def hold(self, inner: Generate, plan: Plan, context: Context) -> Events:
        """Keep one slot for all of this request's generations."""
        task = asyncio.create_task(self._own(plan, context))
        context.keep_until(task)
        self._sender.owners.add(task)
        task.add_done_callback(self._sender.owners.discard)
        try:
            async with aclosing(inner(plan, context)) as events:
                async for event in events:
                    yield event
        finally:
            self._requests.put_nowait(None)
            if not self._has_slot:
                task.cancel()

    def send(self, plan: Plan, context: Context) -> Events:
        request = InFlight(plan, context, self._sender.settings, self._sender.monitor)
        self._requests.put_nowait(request)
        return request.events()

    async def _own(self, plan: Plan, context: Context) -> None:
        queue, credentials = self._sender.queue, self._sender.credentials
        ticket = queue.ticket(plan, context.name)
        try:
            while request := await self._requests.get():
                try:
                    if not self._has_slot:
                        if queue.is_busy_for(ticket):
                            await credentials.check(context.headers, context.query, plan.route)
                        await queue.acquire(ticket, context.facts)
                        self._has_slot, context.facts.behind = True, ticket.behind
                    await self._sender.run(request)
                except Exception as error:
                    request.finish(error)
                else:
                    request.finish(None)
        finally:
            queue.release(ticket)
