"""The queue: first come, first served, with a limit for each model and a way to run alone."""

import asyncio
import time
from contextlib import aclosing
from dataclasses import dataclass, field

from sampleguard.errors import ApiError
from sampleguard.generation.middleware import Events, Exchange, Generate
from sampleguard.sampling import Plan
from sampleguard.settings import Settings


@dataclass(eq=False, slots=True)
class _Ticket:
    model: str
    limit: int | None
    alone: bool
    turn: asyncio.Future[ApiError | None] = field(default_factory=asyncio.Future)
    admitted: bool = False


class Queue:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._waiting: dict[_Ticket, None] = {}
        self._running: dict[str, int] = {}
        self._taken_whole = False

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def running(self) -> int:
        return sum(self._running.values())

    async def admit(self, inner: Generate, plan: Plan, exchange: Exchange) -> Events:
        limit = self._settings.concurrency
        ticket = _Ticket(
            plan.request.model,
            plan.request.backend.concurrency if limit is None else limit,
            alone=plan.reproducible == "exclusive",
        )
        self._waiting[ticket] = None
        try:
            self._advance()
            if not ticket.admitted:
                await self._wait(ticket, exchange)
            async with aclosing(inner(plan, exchange)) as events:
                async for event in events:
                    yield event
        finally:
            if exchange.drain and not exchange.drain.done():
                exchange.drain.add_done_callback(lambda _: self._leave(ticket))
            else:
                self._leave(ticket)

    def turn_away(self, model: str, error: ApiError) -> None:
        for ticket in [ticket for ticket in self._waiting if ticket.model == model]:
            del self._waiting[ticket]
            if not ticket.turn.done():
                ticket.turn.set_result(error)

    async def _wait(self, ticket: _Ticket, exchange: Exchange) -> None:
        if self.waiting > self._settings.max_waiting:
            message = f"The queue is full: {self._settings.max_waiting} requests are waiting."
            raise ApiError(503, message, code="queue_full", headers=[("Retry-After", "5")])
        began = time.monotonic()
        if error := await ticket.turn:
            raise error
        exchange.waited = time.monotonic() - began

    def _leave(self, ticket: _Ticket) -> None:
        self._waiting.pop(ticket, None)
        if ticket.admitted:
            if others := self._running.pop(ticket.model) - 1:
                self._running[ticket.model] = others
            self._taken_whole = False
        self._advance()

    def _advance(self) -> None:
        for ticket in list(self._waiting):
            if self._taken_whole or (ticket.alone and self._running):
                return  # Nobody passes one who waits to run alone, or its turn might never come.
            running = self._running.get(ticket.model, 0)
            if ticket.turn.done() or 0 < (ticket.limit or 0) <= running:
                continue
            del self._waiting[ticket]
            self._running[ticket.model] = running + 1
            self._taken_whole, ticket.admitted = ticket.alone, True
            ticket.turn.set_result(None)
