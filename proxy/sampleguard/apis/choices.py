"""What chat and completions share: their replies are lists of choices, and have one writer."""

import secrets
import time
from collections.abc import Container, Iterable
from typing import ClassVar

from msgspec.structs import replace

from sampleguard.apis import sse
from sampleguard.apis.base import Api, Writer
from sampleguard.codec import Json, as_object, as_text, encode
from sampleguard.events import Delta, Event, Usage

_OURS_IN_CHOICE = frozenset({"index", "delta", "message", "text", "finish_reason"})
OURS_IN_MESSAGE = frozenset({"role", "content", "reasoning_content", "reasoning", "tool_calls"})


class ChoicesApi(Api):
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def writer(self, body: Json) -> Writer:
        return ChoiceWriter(self, body)

    def text_of(self, delta: Delta, *, whole: bool, first: bool) -> Json:
        """The fields of a choice that hold what the model wrote."""
        raise NotImplementedError

    def opens_well(self, delta: Delta) -> bool:
        """Whether the delta, unchanged, can be the first of its choice in a stream."""
        return True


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
        return encode(self._document(event.raw_json, event.deltas, event.usage, whole=True))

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
        frames = b""
        for delta in event.deltas:
            for part in _split_by_kind(delta):
                frames += self._frame(event.raw_json, [part]) if self._adds(part) else b""
        return frames

    def empty_event(self) -> bytes:
        if not self._head:
            self._own_id = {"id": f"chatcmpl-{secrets.token_hex(12)}"}
            self._head = {"created": int(time.time()), "model": self._model}
        index = min((self._opened or {0}) - self._finished, default=None)
        return self._frame(self._head, [] if index is None else [Delta(index)])

    def close(self) -> bytes:
        if not (self._include_usage and self._usage):
            return sse.DONE
        raw_json, usage = self._usage
        return self._frame(raw_json, [], usage) + sse.DONE

    def _adds(self, delta: Delta) -> bool:
        """Whether it opens its choice or holds anything, even what we do not read: logprobs."""
        has_data = delta.content or delta.reasoning or delta.calls or delta.finish
        if has_data or delta.index not in self._opened:
            return True
        in_message = without(message_in(delta.raw_json), OURS_IN_MESSAGE)
        return any(without(delta.raw_json, _OURS_IN_CHOICE).values()) or any(in_message.values())

    def _frame(self, raw_json: Json, deltas: list[Delta], usage: Usage | None = None) -> bytes:
        return sse.frame(self._document(raw_json | self._own_id, deltas, usage, whole=False))

    def _document(
        self, raw_json: Json, deltas: Iterable[Delta], usage: Usage | None, *, whole: bool
    ) -> Json:
        choices = []
        for delta in deltas:
            text = self._api.text_of(delta, whole=whole, first=delta.index not in self._opened)
            unread = without(delta.raw_json, _OURS_IN_CHOICE)
            choices.append({"index": delta.index, **text, **unread, "finish_reason": delta.finish})
            self._opened.add(delta.index)
        kind = self._api.whole_object if whole else self._api.chunk_object
        document = raw_json | {"object": kind, "choices": choices}
        if usage is None:
            document.pop("usage", None)
        else:
            details = {"prompt_tokens_details": {"cached_tokens": usage.cached}}
            document["usage"] = usage.raw_json or {
                "prompt_tokens": usage.prompt,
                "completion_tokens": usage.completion,
                "total_tokens": usage.prompt + usage.completion,
                **(details if usage.cached else {}),
            }
        return document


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


def message_in(choice: Json) -> Json:
    return as_object(choice.get("delta") or choice.get("message"))


def without(fields: Json, names: Container[str]) -> Json:
    return {key: value for key, value in fields.items() if key not in names}
