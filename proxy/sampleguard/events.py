"""A reply as the proxy sees it, whatever the API: a stream of events.

An unstreamed reply is a stream of one event. Each value remembers the JSON that it was read from,
so that fields we know nothing of reach the caller.
"""

from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sampleguard.codec import Json, encode

_BYTES_AN_EVENT = 1024
_MERGE_AFTER = 128 << 10
_index = attrgetter("index")


class Call(Struct, frozen=True):
    """A tool call, or a piece of one."""

    index: int
    id: str = ""
    name: str = ""
    arguments: str = ""
    raw_json: Json = {}


class Delta(Struct, frozen=True):
    """What an event adds to one choice."""

    index: int = 0
    content: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    finish: str | None = None
    raw_json: Json = {}

    @property
    def text(self) -> str:
        """All that the model wrote. The ids of calls are the server's, so they are left out."""
        calls = "".join(call.name + call.arguments for call in self.calls) if self.calls else ""
        return self.reasoning + self.content + calls


class Usage(Struct, frozen=True):
    prompt: int = 0
    completion: int = 0
    raw_json: Json = {}
    cached: int = 0
    """How many of the prompt's tokens the server had in its cache."""

    def __add__(self, other: "Usage") -> "Usage":
        cached = self.cached + other.cached
        return Usage(self.prompt + other.prompt, self.completion + other.completion, cached=cached)


class Change(Struct, frozen=True):
    field: str
    value: str
    """Fit for a header and a log: a number, a boolean or a word of ours, never a caller's text."""
    reason: str


class Event(Struct, frozen=True):
    deltas: tuple[Delta, ...] = ()
    usage: Usage | None = None
    raw_json: Json = {}
    raw: bytes | None = None
    """The bytes received, to be forwarded as they are. None if the event must be encoded again."""
    whole: bool = False
    """Whether this is an entire unstreamed reply."""
    count: int = 1  # Of the events that were merged into it.

    @property
    def has_text(self) -> bool:
        return any(delta.content or delta.reasoning or delta.calls for delta in self.deltas)

    def with_deltas(self, deltas: tuple[Delta, ...]) -> "Event":
        return self if deltas == self.deltas else replace(self, deltas=deltas, raw=None)

    def with_usage(self, usage: Usage) -> "Event":
        return replace(self, usage=usage, raw=None)


class Held(list[Event]):
    """Events that are kept for later. Runs of them are merged, and can still be streamed."""

    def __init__(self, *, keep_raw: bool = False) -> None:
        self.size = 0  # An estimate of their memory, in bytes.
        self._keep_raw = keep_raw
        self._run, self._size_before_run = -1, 0  # Writers look for the first event with deltas.

    def add(self, event: Event) -> None:
        self.append(event)
        self._run += self._run >= 0 or bool(event.deltas)
        self.size += _BYTES_AN_EVENT + 3 * len(event.raw or b"")
        if self.size - self._size_before_run > _MERGE_AFTER and self._run > 1:
            run = self[-self._run :]
            raw = b"".join(each.raw or b"" for each in run) if self._keep_raw else None
            self[-self._run :] = [replace(gather(run), raw=raw, whole=False, count=len(run))]
            self.size = self._size_before_run + 3 * len(encode(self[-1]))
            self._run, self._size_before_run = 0, self.size


def gather(events: list[Event]) -> Event:
    """Join a reply's events into one."""
    if len(events) == 1 and events[0].whole:
        return events[0]
    deltas = sorted((delta for event in events for delta in event.deltas), key=_index)
    return Event(
        deltas=tuple(join(list(group)) for _, group in groupby(deltas, _index)),
        usage=next((event.usage for event in reversed(events) if event.usage), None),
        raw_json={key: value for event in events for key, value in event.raw_json.items()},
        whole=True,
    )


def join(deltas: list[Delta]) -> Delta:
    """Join the deltas of one choice."""
    pieces = sorted((call for delta in deltas for call in delta.calls), key=_index)
    return Delta(
        index=deltas[0].index,
        content="".join(delta.content for delta in deltas),
        reasoning="".join(delta.reasoning for delta in deltas),
        calls=tuple(join_call(list(group)) for _, group in groupby(pieces, _index)),
        finish=next((delta.finish for delta in deltas if delta.finish), None),
        raw_json=_merge(delta.raw_json for delta in deltas),
    )


def join_call(pieces: list[Call]) -> Call:
    return replace(
        pieces[0],
        id=next((piece.id for piece in pieces if piece.id), ""),
        name=next((piece.name for piece in pieces if piece.name), ""),
        arguments="".join(piece.arguments for piece in pieces),
    )


def _merge(objects: Iterable[Json], into: Json | None = None) -> Json:
    """Merge pass-through fields. Lists, such as logprobs, are joined; other values replaced."""
    merged: Json = {} if into is None else into
    for fields in objects:
        for key, value in fields.items():
            before: Any = merged.get(key)
            if isinstance(value, dict):
                merged[key] = _merge([value], before if isinstance(before, dict) else None)
            elif isinstance(value, list) and isinstance(before, list):
                before += value
            elif value is not None or before is None:
                merged[key] = list(value) if isinstance(value, list) else value
    return merged
