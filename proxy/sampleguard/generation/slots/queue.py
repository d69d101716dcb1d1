"""The queue for slots. A slot is the right to have one generation running on the server.

A ticket is waiting, then running, then gone. The rules:

1. Tickets for one model get their slots in rounds, up to that model's limit. In each round a caller
   has one ticket, in its own order. Within a round, callers with fewer tickets go first.
2. An exclusive ticket runs only when nothing else does, and nothing starts while it runs.
3. No ticket passes a waiting exclusive one, whose turn might otherwise never come.
4. When the queue is full, the ticket that would run last is refused.
5. A ticket that is withdrawn leaves its turn to its caller's next one.
"""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter

from sampleguard.errors import ApiError
from sampleguard.generation.middleware import Facts
from sampleguard.sampling import Plan
from sampleguard.settings import Settings

_MOST_NAMED = 8


@dataclass(eq=False, slots=True)
class Ticket:
    model: str
    limit: int | None
    exclusive: bool
    caller: Hashable
    name: str
    round: int = 0
    """How many rounds from now its turn comes."""
    rank: int = 0
    """How many tickets its caller had once it had come. 0 until then."""
    running: bool = False
    decided: asyncio.Event = field(default_factory=asyncio.Event)
    behind: tuple[str, ...] = ()
    """The names of the first few tickets that it waited for."""

    def competes_with(self, other: "Ticket") -> bool:
        return self.model == other.model or self.exclusive or other.exclusive


class Queue:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._waiting: list[Ticket] = []
        self._running: Counter[str] = Counter()
        self._exclusive_runs = False
        self._tickets_of: Counter[Hashable] = Counter()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def running(self) -> int:
        return self._running.total()

    def ticket(self, plan: Plan, name: str) -> Ticket:
        request, limit = plan.request, self._settings.concurrency
        if limit is None and not request.backend.listing(request.model).batches:
            limit = request.backend.concurrency
        return Ticket(request.model, limit, plan.reproducible == "exclusive", request.caller, name)

    def is_busy_for(self, ticket: Ticket) -> bool:
        """Whether the ticket may have to wait."""
        return not self._has_room(ticket) or self._must_pause(ticket) or bool(self._waiting)

    async def acquire(self, ticket: Ticket, facts: Facts) -> None:
        """However this ends, `release` the ticket afterwards."""
        own = (each.round for each in self._rivals(ticket) if each.caller == ticket.caller)
        self._tickets_of[ticket.caller] += 1
        ticket.round, ticket.rank = max(own, default=0) + 1, self._tickets_of[ticket.caller]
        self._waiting.append(ticket)
        self._advance()
        if ticket.running:
            return
        if self.waiting > self._settings.max_waiting:
            self._waiting.pop().decided.set()
            self._advance()
        with facts.waiting():
            await ticket.decided.wait()
        if not ticket.running:
            message = f"The queue is full: {self._settings.max_waiting} requests are waiting."
            raise ApiError(503, message, code="queue_full", headers=[("Retry-After", "5")])

    def release(self, ticket: Ticket) -> None:
        if ticket.rank:
            self._tickets_of -= Counter([ticket.caller])  # This also drops a count of 0.
        if ticket.running:
            self._running -= Counter([ticket.model])
            self._exclusive_runs = False
            for each in self._rivals(ticket):
                if len(each.behind) < _MOST_NAMED:
                    each.behind += (ticket.name,)
        elif ticket in self._waiting:
            self._waiting.remove(ticket)
            for each in self._rivals(ticket):
                if each.caller == ticket.caller and each.round > ticket.round:
                    each.round, each.rank = each.round - 1, max(each.rank - 1, 1)
        self._advance()

    def _advance(self) -> None:
        self._waiting.sort(key=attrgetter("round", "rank"))
        for ticket in list(self._waiting):
            if self._must_pause(ticket):
                return
            if self._has_room(ticket):
                self._waiting.remove(ticket)
                self._running[ticket.model] += 1
                self._exclusive_runs, ticket.running = ticket.exclusive, True
                for each in self._rivals(ticket):
                    each.round = max(each.round - ticket.round, 0)
                ticket.decided.set()

    def _rivals(self, ticket: Ticket) -> Iterator[Ticket]:
        return filter(ticket.competes_with, self._waiting)

    def _has_room(self, ticket: Ticket) -> bool:
        return not ticket.limit or self._running[ticket.model] < ticket.limit

    def _must_pause(self, ticket: Ticket) -> bool:
        return self._exclusive_runs or (ticket.exclusive and bool(self._running))
