"""Runs each choice of a reply through its own stages.

A choice is open from its first delta until it has a finish reason, from the server or from a stage
such as a stop string. What the server sends for a choice after a stage has ended it is dropped.
"""

from collections.abc import Callable

from sampleguard.codec import Json
from sampleguard.events import Delta, Event
from sampleguard.reply import Stage


class Choices:
    def __init__(self, stages: Callable[[int, bool], list[Stage]]) -> None:
        """`stages` makes a choice's stages, given its index and whether the reply arrives whole."""
        self._make = stages
        self._open: dict[int, list[Stage]] = {}
        self._ended: dict[int, bool] = {}
        """For each choice that is over, whether a stage ended it before the server did."""
        self._raw_json: Json = {}

    def feed(self, event: Event) -> Event:
        if not event.deltas:
            return event
        self._raw_json = event.raw_json
        if len(event.deltas) == 1:
            delta = self._run(event.deltas[0], event.whole)
            return event if delta is event.deltas[0] else event.with_deltas((delta,))
        return event.with_deltas(tuple(self._run(delta, event.whole) for delta in event.deltas))

    def flush(self, finish: str | None = None) -> Event | None:
        """The text still held back by choices that never finished."""
        deltas = [self._run(Delta(index, finish=finish), True) for index in list(self._open)]
        rest = tuple(delta for delta in deltas if delta != Delta(delta.index))
        return Event(rest, raw_json=self._raw_json) if rest else None

    def cut_short(self, choices: int) -> bool:
        """Whether all of them are over, and the server is still writing one."""
        return len(self._ended) >= choices and any(self._ended.values())

    def _run(self, delta: Delta, last: bool) -> Delta:
        index, by_server = delta.index, last or delta.finish is not None
        if index in self._ended:
            return Delta(index) if self._ended[index] else delta
        if (stages := self._open.get(index)) is None:
            # A choice begins with `last` only in a whole reply.
            stages = self._open[index] = self._make(index, last)
        for stage in stages:
            delta = stage.feed(delta, last=last or delta.finish is not None)
        if by_server or delta.finish:
            self._ended[index] = not by_server
            del self._open[index]
        return delta
