"""The shape of all middleware: a plan goes in, and a stream of events comes out."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import TypeAlias

from multidict import CIMultiDict

from sampleguard.events import Event, Note
from sampleguard.sampling import Plan


@dataclass(frozen=True, slots=True)
class Context:
    """What is the same for every generation of one caller's request."""

    headers: CIMultiDict[str]
    query: str = ""
    name: str = "canary"
    """The request's id, for those that wait behind it."""
    original: tuple[Plan, bytes] | None = None
    """A plan that changes nothing, and the caller's own bytes to send for it."""
    probe: bool = False
    """The proxy itself is asking, so the reply is no evidence about callers' traffic."""
    keep_until: Callable[[asyncio.Task[None]], None] = lambda owner: None
    """Is given the task that holds the request's slot, which outlives a caller who leaves."""


class Faults(list[str]):
    """Those that stages have found, and that have not gone out in a note yet."""

    def take(self) -> Event:
        event = Event(note=Note(faults=tuple(self)))
        self.clear()
        return event


Events: TypeAlias = AsyncGenerator[Event, None]
Generate: TypeAlias = Callable[[Plan, Context], Events]
