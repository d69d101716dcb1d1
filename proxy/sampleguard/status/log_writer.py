"""Standard error, written by a thread of its own, so that a log that fails costs only lines.

`write` adds whole lines to a bounded buffer and returns. The thread takes all that is there and
writes it. A line is dropped, and counted, if the buffer is full or the system refuses the write.
"""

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


class LogWriter(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        self.dropped = 0
        self._descriptor = descriptor
        self._changed = threading.Condition()
        self._waiting = bytearray()
        self._held = 0
        """The bytes that are waiting, and those that the thread is writing."""
        self._stuck = False
        """Whether `drain` has given up on the write that is under way."""
        self._mid_line = False
        threading.Thread(target=self._run, name="log", daemon=True).start()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, lines: Any, /) -> int:
        with self._changed:
            if self._held + len(lines) > _MAX_BYTES:
                self.dropped += bytes(lines).count(b"\n")
            else:
                self._waiting += lines
                self._held += len(lines)
                self._changed.notify_all()
        return len(lines)

    def drain(self) -> None:
        """Wait until all is written, but not for long."""
        with self._changed:
            if not self._stuck:
                self._stuck = not self._changed.wait_for(lambda: not self._held, _DRAIN_SECONDS)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                batch, self._waiting = self._waiting, bytearray()
            lost = self._send(batch)
            with self._changed:
                self.dropped += lost
                self._held -= len(batch)
                self._stuck = False
                self._changed.notify_all()
            time.sleep(_PAUSE)

    def _send(self, batch: bytearray) -> int:
        """Returns the number of lines that could not be written."""
        sent = 0
        try:
            if self._mid_line:  # The disk filled up in the middle of a line.
                self._write_some(memoryview(b"\n"))
                self._mid_line = False
            while sent < len(batch):
                sent += self._write_some(memoryview(batch)[sent:])
        except OSError:
            if sent:
                self._mid_line = not batch.endswith(b"\n", 0, sent)
        return batch.count(b"\n", sent)

    def _write_some(self, data: memoryview) -> int:
        while True:
            try:
                return os.write(self._descriptor, data)
            except BlockingIOError:  # Another process that shares the pipe made it non-blocking.
                select.select([], [self._descriptor], [])
