"""The queue for slots. A slot is the right to have one generation running on the server.

A ticket is waiting, then running, then gone. The rules:

1. Tickets for one model get their slots in order of arrival, up to that model's limit.
2. An exclusive ticket runs only when nothing else does, and nothing starts while it runs.
3. No ticket passes a waiting exclusive one, whose turn might otherwise never come.
"""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field

from sampleguard.errors import ApiError
from sampleguard.sampling import Plan
from sampleguard.settings import Settings


@dataclass(eq=False, slots=True)
class Ticket:
    model: str
    limit: int | None
    exclusive: bool
    running: asyncio.Event = field(default_factory=asyncio.Event)


class Queue:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._waiting: dict[Ticket, None] = {}
        self._running: Counter[str] = Counter()
        self._exclusive_runs = False

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def running(self) -> int:
        return self._running.total()

    def ticket(self, plan: Plan) -> Ticket:
        limit = self._settings.concurrency
        if limit is None and not plan.request.backend.listing(plan.request.model).batches:
            limit = plan.request.backend.concurrency
        return Ticket(plan.request.model, limit, plan.reproducible == "exclusive")

    def is_busy_for(self, ticket: Ticket) -> bool:
        """Whether the ticket may have to wait."""
        full = bool(ticket.limit) and self._running[ticket.model] >= (ticket.limit or 0)
        alone = self._exclusive_runs or (ticket.exclusive and bool(self._running))
        return full or alone or bool(self._waiting)

    async def acquire(self, ticket: Ticket) -> float:
        """Returns the seconds waited. However this ends, `release` the ticket afterwards."""
        self._waiting[ticket] = None
        self._advance()
        if ticket.running.is_set():
            return 0
        if self.waiting > self._settings.max_waiting:
            message = f"The queue is full: {self._settings.max_waiting} requests are waiting."
            raise ApiError(503, message, code="queue_full", headers=[("Retry-After", "5")])
        began = time.monotonic()
        await ticket.running.wait()
        return time.monotonic() - began

    def release(self, ticket: Ticket) -> None:
        self._waiting.pop(ticket, None)
        if ticket.running.is_set():
            self._running[ticket.model] -= 1
            if not self._running[ticket.model]:
                del self._running[ticket.model]
            self._exclusive_runs = False
        self._advance()

    def _advance(self) -> None:
        for ticket in list(self._waiting):
            if self._exclusive_runs or (ticket.exclusive and self._running):
                return
            if not ticket.limit or self._running[ticket.model] < ticket.limit:
                del self._waiting[ticket]
                self._running[ticket.model] += 1
                self._exclusive_runs = ticket.exclusive
                ticket.running.set()
