"""Writes a chat or completions reply."""

import secrets
import time

from msgspec.structs import replace

from sampleguard.apis import sse
from sampleguard.apis.base import Writer
from sampleguard.apis.choices import ChoicesApi
from sampleguard.codec import Json, as_object, as_text, encode
from sampleguard.events import Delta, Event, Usage


class ChoiceWriter(Writer):
    """Writes a reply as OpenAI's clients expect it. An unaltered event keeps its bytes."""

    _api: ChoicesApi

    def __init__(self, api: ChoicesApi, body: Json) -> None:
        super().__init__(api)
        self._include_usage = bool(as_object(body.get("stream_options")).get("include_usage"))
        self._model = as_text(body.get("model"))
        self._opened: set[int] = set()
        self._usage: tuple[Json, Usage] | None = None  # Sent by `close`.
        self._finished: set[int] = set()
        self._head: Json | None = None
        """The fields around the choices, from the first event."""
        self._own_id: Json = {}
        """Set if an empty event came first. Some SDKs refuse a stream whose id changes."""

    def whole(self, event: Event) -> bytes:
        if event.raw is not None:
            return event.raw
        choices = [self._api.write_choice(delta, whole=True) for delta in event.deltas]
        return encode(self._api.write(event.raw_json, choices, event.usage, whole=True))

    def write(self, event: Event) -> bytes:
        keep_raw = (
            event.raw is not None and not event.whole and not (self._own_id and event.raw_json)
        )
        self._head = self._head or event.raw_json
        for delta in event.deltas:
            if delta.index not in self._opened and not self._api.opens_well(delta):
                keep_raw = False
            if delta.finish:
                self._finished.add(delta.index)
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

    def empty_event(self) -> bytes:
        if not self._head:
            self._own_id = {"id": f"chatcmpl-{secrets.token_hex(12)}"}
            self._head = {"created": int(time.time()), "model": self._model}
        index = min((self._opened or {0}) - self._finished, default=None)
        choices = []
        if index is not None:
            first = index not in self._opened
            choices.append(self._api.write_choice(Delta(index), whole=False, first=first))
            self._opened.add(index)
        return sse.frame(self._api.write(self._head | self._own_id, choices, None, whole=False))

    def close(self) -> bytes:
        if not (self._include_usage and self._usage):
            return sse.DONE
        raw_json, usage = self._usage
        return (
            sse.frame(self._api.write(raw_json | self._own_id, [], usage, whole=False)) + sse.DONE
        )

    def _frame(self, raw_json: Json, delta: Delta) -> bytes:
        first = delta.index not in self._opened
        has_data = delta.content or delta.reasoning or delta.calls or delta.finish
        if not (first or has_data or self._api.carries_more(delta)):
            return b""
        self._opened.add(delta.index)
        choice = self._api.write_choice(delta, whole=False, first=first)
        return sse.frame(self._api.write(raw_json | self._own_id, [choice], None, whole=False))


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
