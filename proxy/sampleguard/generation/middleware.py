"""The seam that carries all generation: a plan goes in, a stream of events comes out."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from multidict import CIMultiDict

from sampleguard.events import Event
from sampleguard.sampling import Plan
from sampleguard.upstream.inflight import OnFailure


@dataclass(slots=True)
class Exchange:
    """What belongs to one caller's request, however many generations it takes."""

    headers: CIMultiDict[str]
    query: str = ""
    original: tuple[Plan, bytes] | None = None
    """A plan that changes nothing, and the caller's own bytes to send for it."""
    probe: bool = False
    """The proxy itself is asking, so the reply is no evidence about traffic."""

    reply_headers: CIMultiDict[str] = field(default_factory=CIMultiDict)
    drain: asyncio.Task[None] | None = None
    """Reads the end of a generation that nobody wants, while the server is still busy with it."""
    on_drain_failure: OnFailure | None = None
    waited: float = 0
    replay: str | None = None
    repeats: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    async def drained(self) -> None:
        """Wait until the server is done with the leg before, which used this same slot."""
        if self.drain:
            await asyncio.wait([self.drain])
            self.drain = None


Events: TypeAlias = AsyncGenerator[Event, None]
Generate: TypeAlias = Callable[[Plan, Exchange], Events]
