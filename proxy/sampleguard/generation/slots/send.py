"""Who holds a slot: one task for each request that reaches the server, its owner.

The owner is not the caller's task, so a caller who leaves cannot interrupt it half-way. It does
these things in order, and the whole of it is `Owner._own`:

1. Waits in the queue for a slot. If it must wait, the server first checks the caller's key, so that
   strangers cannot fill the queue. This is the only step that a caller's leaving cancels.
2. For each generation of the request: checks that the model is there, sends the request, drains
   the reply if the caller left it, and after a failure checks whether the model was unloaded.
3. Gives the slot back.

So the next request is never sent while the server is still busy with this one, or while it is
unloading the model because of it.
"""

import asyncio
from contextlib import aclosing
from weakref import WeakValueDictionary

from sampleguard.errors import ApiError
from sampleguard.generation.middleware import Context, Events, Generate
from sampleguard.generation.slots.inflight import Activity, InFlight
from sampleguard.generation.slots.queue import Queue
from sampleguard.generation.slots.unloads import Unloads, outlived_its_model, reloaded
from sampleguard.sampling import Plan
from sampleguard.settings import Settings
from sampleguard.tasks import cancel_all
from sampleguard.upstream.client import TRANSPORT_ERRORS, Client
from sampleguard.upstream.credentials import Credentials, fingerprint
from sampleguard.upstream.monitor import ModelChange, Monitor


class Sender:
    """What all owners share."""

    def __init__(
        self,
        settings: Settings,
        client: Client,
        monitor: Monitor,
        queue: Queue,
        unloads: Unloads,
        credentials: Credentials,
    ) -> None:
        self.settings = settings
        self.queue = queue
        self.credentials = credentials
        self.owners: set[asyncio.Task[None]] = set()
        self._client = client
        self._monitor = monitor
        self._unloads = unloads
        self._in_flight: set[InFlight] = set()
        self._activity: WeakValueDictionary[str, Activity] = WeakValueDictionary()

    def model_changed(self, change: ModelChange) -> None:
        for request in self._in_flight:
            if outlived_its_model(request.plan.request.model, request.sent_at, change):
                gone = self._unloads.error(change.model, change.cause)
                request.abort(reloaded() if change.new_load else gone)

    async def run(self, request: InFlight) -> None:
        """One generation, from the check before it to the check after it."""
        plan, model = request.plan, request.plan.request.model
        drops = await self._unloads.check_before(plan)
        self._in_flight.add(request)
        try:
            if await request.run(self._client, self._activity.setdefault(model, Activity())):
                self._monitor.answered(model, request.name_in_reply)
            return
        except TRANSPORT_ERRORS as cause:
            error = self._monitor.connection_failed(cause)
        except ApiError as caught:
            error = caught
        finally:
            self._in_flight.discard(request)
        if error.status in (401, 403):
            self.credentials.refused(fingerprint(request.context.headers, request.context.query))
        if error.code == "stalled":
            self._monitor.stalled(model)
        if plan.request.backend.closes_after_failure:
            self._client.avoid_pool()
        raise await self._unloads.check_after(plan, error, drops)

    async def close(self) -> None:
        await cancel_all(self.owners)


class Owner:
    """The two ends of one request's middleware: `hold` goes outside, and `send` innermost."""

    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self._requests: asyncio.Queue[InFlight | None] = asyncio.Queue()
        self._has_slot = False

    async def hold(self, inner: Generate, plan: Plan, context: Context) -> Events:
        """Keep one slot for all of this request's generations."""
        task = context.report.owner = asyncio.create_task(self._own(plan, context))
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
        request = InFlight(plan, context, self._sender.settings)
        self._requests.put_nowait(request)
        return request.events()

    async def _own(self, plan: Plan, context: Context) -> None:
        queue, credentials = self._sender.queue, self._sender.credentials
        ticket = queue.ticket(plan)
        try:
            while request := await self._requests.get():
                try:
                    if not self._has_slot:
                        if queue.is_busy_for(ticket):
                            backend = plan.request.backend
                            await credentials.screen(
                                context.headers, context.query, backend, plan.route
                            )
                        context.report.waited = await queue.acquire(ticket)
                        self._has_slot = True
                    await self._sender.run(request)
                except Exception as error:
                    request.finish(error)
                else:
                    request.finish(None)
        finally:
            queue.release(ticket)
