"""Encodes events as the bytes that the caller gets."""

from msgspec.structs import replace

from sampleguard.apis import sse
from sampleguard.apis.base import Api
from sampleguard.apis.choices import ChoicesApi
from sampleguard.codec import Json
from sampleguard.events import Delta, Event, Usage


class Verbatim:
    """Writes the stream of an API whose replies the proxy only reads."""

    def write(self, event: Event) -> bytes:
        return event.raw or b""

    def close(self) -> bytes:
        return b""


class ChoiceStream(Verbatim):
    """Writes a stream as OpenAI's clients expect it. An unaltered event keeps its bytes."""

    def __init__(self, api: ChoicesApi, *, include_usage: bool) -> None:
        self._api = api
        self._include_usage = include_usage
        self._opened: set[int] = set()
        self._usage: tuple[Json, Usage] | None = None  # Sent by `close`.

    def write(self, event: Event) -> bytes:
        keep_raw = event.raw is not None and not event.whole
        for delta in event.deltas:
            if delta.index not in self._opened and not self._api.opens_well(delta):
                keep_raw = False
        if event.usage:
            self._usage = None if keep_raw and not event.deltas else (event.raw_json, event.usage)
        if keep_raw:
            for delta in event.deltas:
                self._opened.add(delta.index)
            return event.raw or b""
        return b"".join(
            self._frame(event.raw_json, part)
            for delta in event.deltas
            for part in _split_by_kind(delta)
        )

    def close(self) -> bytes:
        if not (self._include_usage and self._usage):
            return sse.DONE
        raw_json, usage = self._usage
        return sse.frame(self._api.write(raw_json, [], usage, whole=False)) + sse.DONE

    def _frame(self, raw_json: Json, delta: Delta) -> bytes:
        first = delta.index not in self._opened
        has_data = delta.content or delta.reasoning or delta.calls or delta.finish
        if not (first or has_data or self._api.carries_more(delta)):
            return b""
        self._opened.add(delta.index)
        choice = self._api.write_choice(delta, whole=False, first=first)
        return sse.frame(self._api.write(raw_json, [choice], None, whole=False))


def stream_writer(api: Api, *, include_usage: bool) -> Verbatim:
    if isinstance(api, ChoicesApi):
        return ChoiceStream(api, include_usage=include_usage)
    return Verbatim()


def write_whole(api: Api, event: Event) -> bytes:
    return api.write_whole(event) if isinstance(api, ChoicesApi) else event.raw or b""


def _split_by_kind(delta: Delta) -> list[Delta]:
    """One delta for each kind of text: some clients read only one field of a delta."""
    if bool(delta.reasoning) + bool(delta.content) + bool(delta.calls) < 2:
        return [delta]
    parts = [
        Delta(delta.index, reasoning=delta.reasoning),
        Delta(delta.index, content=delta.content),
        Delta(delta.index, calls=delta.calls),
    ]
    *before, last = (part for part in parts if part != Delta(delta.index))
    return [*before, replace(last, finish=delta.finish, raw_json=delta.raw_json)]
