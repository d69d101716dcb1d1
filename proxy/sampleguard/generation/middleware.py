"""The shape of all middleware: a plan goes in, and a stream of events comes out.

Events hold only the reply. Whatever else a middleware has to tell goes in the context's `facts`.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from multidict import CIMultiDict

from sampleguard.events import Change, Event
from sampleguard.sampling import Plan


@dataclass(slots=True, kw_only=True)
class Facts:
    """What was done for one request. The plan gives the first four, and middleware amends them."""

    values: Mapping[str, float] = field(default_factory=dict)
    seed: int | None = None
    changes: tuple[Change, ...] = ()
    ignored: tuple[str, ...] = ()
    seed_works: bool = True
    server_headers: CIMultiDict[str] | None = None
    sent: bool = False
    waited: float = 0
    waiting_since: float | None = None
    behind: tuple[str, ...] = ()
    """The requests that it waited for, by their ids."""
    replay: str | None = None
    faults: list[str] = field(default_factory=list)
    repeats: tuple[str, ...] = ()
    retries: tuple[str, ...] = ()
    """The fault of each reply that was thrown away and sampled again."""

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Its caller may leave, and its outcome be read, before this has ended."""
        self.waiting_since = time.monotonic()
        try:
            yield
        finally:
            self.stop_waiting()

    def stop_waiting(self) -> None:
        if self.waiting_since:
            self.waited, self.waiting_since = (
                self.waited + time.monotonic() - self.waiting_since,
                None,
            )


@dataclass(frozen=True, slots=True)
class Context:
    """What is the same for every generation of one caller's request."""

    headers: CIMultiDict[str]
    query: str = ""
    name: str = "canary"
    """The request's id, for those that wait behind it."""
    facts: Facts = field(default_factory=Facts)
    original: tuple[Plan, bytes] | None = None
    """A plan that changes nothing, and the caller's own bytes to send for it."""
    probe: bool = False
    """The proxy itself is asking, so the reply is no evidence about callers' traffic."""
    keep_until: Callable[[asyncio.Task[None]], None] = lambda owner: None
    """Is given the task that holds the request's slot, which outlives a caller who leaves."""


Events: TypeAlias = AsyncGenerator[Event, None]
Generate: TypeAlias = Callable[[Plan, Context], Events]
