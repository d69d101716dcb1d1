"""The shape of all middleware: a plan goes in, and a stream of events comes out."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from multidict import CIMultiDict

from sampleguard.events import Event
from sampleguard.sampling import Plan
from sampleguard.sampling.draft import Change


@dataclass(slots=True)
class Report:
    """What middleware tells the handler, for the reply's headers, the metrics and the log."""

    reply_headers: CIMultiDict[str] = field(default_factory=CIMultiDict)
    waited: float = 0
    replay: str | None = None
    changes: list[Change] = field(default_factory=list)
    """Changes that were made after the request was planned."""
    repeats: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    retries: list[str] = field(default_factory=list)
    """The fault of each reply that was thrown away and sampled again."""
    seed: int | None = None
    """The seed of the last try, if there were several."""
    owner: asyncio.Task[None] | None = None
    """The task that holds the request's slot. It outlives a caller who leaves during a drain."""

    def note_fault(self, fault: str) -> None:
        if fault not in self.faults:
            self.faults.append(fault)


@dataclass(frozen=True, slots=True)
class Context:
    """What is the same for every generation of one caller's request."""

    headers: CIMultiDict[str]
    query: str = ""
    report: Report = field(default_factory=Report)
    original: tuple[Plan, bytes] | None = None
    """A plan that changes nothing, and the caller's own bytes to send for it."""
    probe: bool = False
    """The proxy itself is asking, so the reply is no evidence about callers' traffic."""


Events: TypeAlias = AsyncGenerator[Event, None]
Generate: TypeAlias = Callable[[Plan, Context], Events]
