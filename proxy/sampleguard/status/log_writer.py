"""Standard error, written by a thread of its own, so that a log that fails costs only lines.

`write` adds whole lines to a bounded buffer and returns. The thread takes all that is there and
writes it. A line is dropped, and counted, if the buffer is full or the system refuses the write.
"""

import contextlib
import io
import os
import select
import threading
import time
from typing import Any

_MAX_BYTES = 4 << 20
_PAUSE = 0.02
"""Between writes. On a busy proxy, many lines then share one wake-up of the thread."""
_DRAIN_SECONDS = 1


class LogWriter(io.FileIO):
    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self.dropped = 0
        self._changed = threading.Condition()
        self._unwritten = bytearray()
        self._stuck = False
        """Whether `drain` has given up on the write that is under way."""
        self._mid_line = False
        """Whether a write failed in the middle of a line, as when the disk fills up."""
        threading.Thread(target=self._run, args=[descriptor], name="log", daemon=True).start()

    def write(self, lines: Any, /) -> int:
        with self._changed:
            if len(self._unwritten) + len(lines) > _MAX_BYTES:
                self.dropped += bytes(lines).count(b"\n")
            else:
                self._unwritten += lines
                self._changed.notify_all()
        return len(lines)

    def drain(self) -> None:
        """Wait until all is written, but not for long."""
        with self._changed:
            seconds = 0 if self._stuck else _DRAIN_SECONDS
            self._stuck = not self._changed.wait_for(lambda: not self._unwritten, seconds)

    def _run(self, descriptor: int) -> None:
        while True:
            with self._changed:
                batch = bytes(self._changed.wait_for(lambda: self._unwritten))
            ending = b"\n" if self._mid_line else b""
            if written := _write_all(descriptor, ending + batch):
                self._mid_line = not written.endswith(b"\n")
            with self._changed:
                self.dropped += batch.count(b"\n") - written.count(b"\n", len(ending))
                del self._unwritten[: len(batch)]
                self._stuck = False
                self._changed.notify_all()
            time.sleep(_PAUSE)


def _write_all(descriptor: int, data: bytes) -> bytes:
    """Returns the part that was written before any error."""
    sent = 0
    with contextlib.suppress(OSError):
        while sent < len(data):
            try:
                sent += os.write(descriptor, memoryview(data)[sent:])
            except BlockingIOError:  # Another process that shares the pipe made it non-blocking.
                select.select([], [descriptor], [])
    return data[:sent]
