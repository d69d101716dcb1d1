"""Splits a stream of server-sent events into frames, wherever its chunks begin and end."""

import re

from sampleguard.codec import Json, encode

DONE = b"data: [DONE]\n\n"

_CR = ord("\r")
_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?!\n))(?:\r\n|\n|\r(?!\n|\Z))")


class Framer:
    """Buffers an incomplete frame. Each frame keeps its closing blank line, so no byte is lost."""

    def __init__(self) -> None:
        self.pending = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        pending = self.pending
        unsearched = max(len(pending) - 3, 0)
        pending += chunk
        ends = [blank.end() for blank in _BLANK_LINE.finditer(pending, unsearched)]
        if not ends:
            return []
        frames = [bytes(pending[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
        del pending[: ends[-1]]
        return frames


def is_plain(chunk: bytes) -> bool:
    """Whether this is one frame with one line of JSON, as nearly every read of a stream is."""
    return chunk[:7] == b"data: {" and chunk[chunk.find(b"\n") :] == b"\n\n" and _CR not in chunk


def data_of(frame: bytes) -> bytes | None:
    """A frame's data, or None if it has none, as a comment does."""
    lines = frame.removeprefix(b"\xef\xbb\xbf").splitlines()
    if data := [line[5:] for line in lines if line.startswith(b"data:")]:
        return b"\n".join(data).strip() or None
    # OVMS reports a failure mid-stream as bare JSON, with no field name before it.
    return frame.strip() if frame.lstrip().startswith(b"{") else None


def frame(data: Json, event: str | None = None) -> bytes:
    name = b"event: %s\n" % event.encode() if event else b""
    return b"%sdata: %s\n\n" % (name, encode(data))
