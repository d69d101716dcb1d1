"""Stages that cut the answer: at a stop string, and out of a code fence."""

from collections.abc import Iterable

from msgspec.structs import replace

from sampleguard.events import Delta
from sampleguard.reply.scanner import Scanner, State

_FENCED = {
    "start": State("content", dict.fromkeys(["```", "```json", "```JSON"], "fenced"), "plain"),
    # JSON has no raw line break inside a string, so this closer cannot be part of the answer.
    "fenced": State("content", {"\n```": "plain"}),
    "plain": State("content"),
}


class Stop:
    """Ends the answer before the first stop string. Reasoning is not searched."""

    def __init__(self, strings: Iterable[str]) -> None:
        table = {
            "start": State("content", dict.fromkeys(strings, "over")),
            "over": State("nowhere"),
        }
        self._scanner = Scanner(table, trim=False)

    @property
    def stopped(self) -> bool:
        return self._scanner.state == "over"

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        if self.stopped:
            return Delta(delta.index)
        _, content = self._scanner.feed(delta.content, last=last)
        if self.stopped:
            return replace(delta, content=content, calls=(), finish="stop")
        return replace(delta, content=content)


class Unfence:
    """Takes the code fence off an answer that should be bare JSON."""

    def __init__(self) -> None:
        self._scanner = Scanner(_FENCED)

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        return replace(delta, content=self._scanner.feed(delta.content, last=last)[1])
