"""A hash of the text that a caller got. It does not depend on how a stream was cut."""

import secrets

from xxhash import xxh3_64

from sampleguard.events import Delta

# Keyed afresh at each start, so that a collision cannot be prepared. No hash is ever shown.
_KEY = secrets.randbits(64)


class ReplyHash:
    __slots__ = ("_parts",)

    def __init__(self) -> None:
        self._parts: dict[tuple[int, int], xxh3_64] = {}
        """By choice and part: -2 is the reasoning, -1 the content, and from 0 the calls."""

    def add(self, delta: Delta) -> None:
        if delta.reasoning:
            self._add((delta.index, -2), delta.reasoning)
        if delta.content:
            self._add((delta.index, -1), delta.content)
        for call in delta.calls:  # Their ids differ in replies that are otherwise the same.
            self._add((delta.index, call.index), call.name + call.arguments)

    def value(self) -> int | None:
        """None for a reply with no text."""
        digests = [(part, each.intdigest()) for part, each in self._parts.items()]
        return hash(frozenset(digests)) if digests else None

    def _add(self, part: tuple[int, int], text: str) -> None:
        if (running := self._parts.get(part)) is None:
            running = self._parts[part] = xxh3_64(seed=_KEY)
        running.update(text.encode("utf-8", "surrogatepass"))
