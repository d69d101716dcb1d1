"""Parses a server's reply into events, or raises the ApiError that it amounts to.

An unstreamed body is buffered and parsed on `close`. A stream is parsed frame by frame, and is
complete once it has sent `[DONE]` or every choice seen has a finish reason. An error event or an
oversized reply raises at once. A frame that is not a JSON object is skipped, so that the rest still
reaches the caller; `close` raises for it, and for a stream that is empty or incomplete.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sampleguard.apis import sse
from sampleguard.apis.base import Api
from sampleguard.codec import as_objects, as_text, decode_object, encode
from sampleguard.errors import ApiError
from sampleguard.events import Delta, Event

MAX_EVENT_BYTES = 16 << 20
MAX_REPLY_BYTES = 256 << 20


class Reader:
    """Reads one successful reply: `feed` it each piece of the body, then `close` it."""

    def __init__(self, api: Api, *, streamed: bool) -> None:
        self.done = False
        """Whether the stream has sent `[DONE]`."""
        self._api = api
        self._framer = sse.Framer() if streamed else None
        self._body: list[bytes] = []
        self._size = 0
        self._finished: dict[int, bool] = {}
        self._garbled = False

    def feed(self, chunk: bytes) -> Iterable[Event]:
        self._size += len(chunk)
        if self._size > MAX_REPLY_BYTES:
            raise _broken(f"The reply is over {MAX_REPLY_BYTES >> 20} MiB.", "reply_too_large")
        if self._framer is None:
            self._body.append(chunk)
            return ()
        if not self._framer.pending and sse.is_plain(chunk):
            return self._read_data(chunk[6:].rstrip(), chunk)
        return self._read_frames(self._framer, chunk)

    def close(self) -> Iterator[Event]:
        if self._framer is None:
            yield self._read_whole(b"".join(self._body))
            return
        if rest := bytes(self._framer.pending).strip():
            yield from self._read_frame(rest + b"\n\n")
        if not self._size:
            raise _broken("The server closed the stream without sending anything.", "empty_reply")
        if not (self.done or (self._finished and all(self._finished.values()))):
            raise _broken("The server's stream stopped before the reply was over.", "stream_cut")
        if self._garbled:
            raise _broken(
                "The server sent an event that is not a JSON object, so text may be missing.",
                "invalid_reply",
            )

    def _read_frames(self, framer: sse.Framer, chunk: bytes) -> Iterator[Event]:
        for frame in framer.feed(chunk):
            yield from self._read_frame(frame)
        if len(framer.pending) > MAX_EVENT_BYTES:
            raise _broken(f"One event is over {MAX_EVENT_BYTES >> 20} MiB.", "reply_too_large")

    def _read_frame(self, frame: bytes) -> Iterable[Event]:
        data = sse.data_of(frame)
        if data == b"[DONE]":
            self.done = True
            # A relayed stream keeps it. Any other is ended by its writer.
            return (Event(raw=frame),) if self._api.translatable else ()
        if data is None:
            return () if self.done else (Event(raw=frame),)
        return self._read_data(data, frame)

    def _read_data(self, data: bytes, frame: bytes) -> Iterable[Event]:
        if (document := decode_object(data)) is None:
            self._garbled = True
            return ()
        if document.get("error"):
            raise server_error(502, data)
        event = self._api.read(document, frame, whole=False)
        for delta in event.deltas:
            if delta.finish or delta.index not in self._finished:
                self._check(delta)
                self._finished[delta.index] = delta.finish is not None
        return (event,)

    def _read_whole(self, body: bytes) -> Event:
        if not body:
            raise _broken("The server sent an empty reply.", "empty_reply")
        if (document := decode_object(body)) is None:
            raise _broken("The server's reply is not a JSON object.", "invalid_reply")
        if document.get("error") and not self._api.translatable:
            raise server_error(502, body)
        event = self._api.read(document, body, whole=True)
        for delta in event.deltas:
            self._check(delta)
        return event

    def _check(self, delta: Delta) -> None:
        """The other APIs have their own form for a failure, which is relayed."""
        if delta.finish == "error" and not self._api.translatable:
            raise _broken("The server says that the generation failed.", "generation_failed")


def is_stream(content_type: str, *, asked: bool) -> bool:
    """Some servers stream as text/plain, so `asked` decides unless the type is SSE or JSON."""
    return "event-stream" in content_type or (asked and "/json" not in content_type)


def server_error(status: int, body: bytes, headers: Sequence[tuple[str, str]] = ()) -> ApiError:
    """Read an error in any of the shapes that servers give one."""
    document = decode_object(body) or {}
    found: Any = document.get("error") or document.get("detail") or document
    param, theirs = None, {}
    if faults := as_objects(found):  # FastAPI lists what failed validation.
        location = faults[0].get("loc")
        param = as_text(location[1]) if isinstance(location, list) and len(location) > 1 else None
        message = f"{param or 'body'}: {as_text(faults[0].get('msg'))}"
    elif isinstance(found, dict) and as_text(found.get("message")):
        message, theirs = found["message"], found
    elif found:
        message = as_text(found) or encode(found).decode()
    else:
        message = body[:2000].decode(errors="replace").strip()
    message = message or f"The server answered {status} with no explanation."
    return ApiError(status, message, param, "upstream_error", theirs, headers)


def _broken(message: str, code: str) -> ApiError:
    return ApiError(502, message, code=code)
