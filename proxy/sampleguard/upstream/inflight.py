"""Generations under way: reading them, leaving them, and giving up on them."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeAlias

from aiohttp import ClientResponse

from sampleguard.errors import ApiError
from sampleguard.upstream.client import TRANSPORT_ERRORS, read_some

_ABORT_GRACE = 2.0

OnFailure: TypeAlias = Callable[[], Awaitable[object]]


class InFlight:
    """One generation request. It is a task of its own, so that it can outlive its caller."""

    def __init__(
        self, model: str, sending: Coroutine[Any, Any, ClientResponse], idle_timeout: float
    ) -> None:
        self.model = model
        self.idle_timeout = idle_timeout
        self.heard: float | None = None
        """When the server last spoke, to the nearest sweep. None if it has since the last one."""
        self.begun = False
        self.listening = True
        """False while a slow caller holds us up: that silence is not the server's."""
        self.abort_error: ApiError | None = None
        """What its silence will be put down to, if not to a stall."""
        self._sending = asyncio.create_task(sending)
        self._response: ClientResponse | None = None
        self._failure: ApiError | None = None

    async def response(self) -> ClientResponse:
        if not self._sending.done():
            # A plain await would pass a cancel on, and asyncio.wait costs several times as much.
            arrived = asyncio.Event()
            self._sending.add_done_callback(lambda _: arrived.set())
            await arrived.wait()
        if self._failure:
            raise self._failure
        self._response = self._sending.result()
        return self._response

    async def read(self) -> bytes:
        response = self._response or await self.response()
        self.listening = True
        try:  # read_some begins the same way, but would cost each token one more coroutine.
            chunk = await response.content.readany()
        except TRANSPORT_ERRORS:
            chunk = await read_some(response)
        self.heard, self.begun, self.listening = None, True, False
        return chunk

    @property
    def over(self) -> bool:
        if self._response:
            return self._response.content.at_eof() or bool(self._response.content.exception())
        return bool(self._failure or (self._sending.done() and not self._arrived()))

    def fail(self, error: ApiError) -> None:
        self._failure = error
        if response := self._arrived():
            response.content.set_exception(error)
        self._sending.cancel()

    def close(self) -> None:
        """Unless the reply was read to its end, this drops the connection, which cancels it."""
        if response := self._arrived():
            response.release()
        self._sending.cancel()

    def _arrived(self) -> ClientResponse | None:
        task = self._sending
        return (
            task.result() if task.done() and not task.cancelled() and not task.exception() else None
        )


class InFlightRequests:
    """All of them. One sweep a second does the work of a timer for each token."""

    def __init__(self, longest_silence: float) -> None:
        self._longest_silence = longest_silence
        self._inflight: set[InFlight] = set()
        self._drains: set[asyncio.Task[None]] = set()
        self._progress: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._inflight)

    def add(self, in_flight: InFlight) -> None:
        self._inflight.add(in_flight)

    def leave(
        self, in_flight: InFlight, *, drain: bool, on_failure: OnFailure | None = None
    ) -> asyncio.Task[None] | None:
        """Returns the task that reads the rest, if there is a rest and it is to be read."""
        if in_flight.over or not drain:
            self._finish(in_flight)
            return None
        task = asyncio.create_task(self._drain(in_flight, on_failure))
        self._drains.add(task)
        task.add_done_callback(self._drains.discard)
        return task

    def abort_error(self, model: str, error: ApiError) -> None:
        for in_flight in self._inflight:
            if in_flight.model == model:
                in_flight.idle_timeout, in_flight.abort_error = _ABORT_GRACE, error

    def sweep(self) -> list[str]:
        """Fail those that have been silent for too long. Returns the models that have stalled."""
        now, stalled = time.monotonic(), []
        progress = {f.model: self._progress.get(f.model, 0.0) for f in self._inflight}
        heard = {f: (f.listening and f.heard) or now for f in self._inflight}
        for in_flight, since in heard.items():
            in_flight.heard = since
            if in_flight.begun:
                progress[in_flight.model] = max(progress[in_flight.model], since)
        self._progress = progress
        for in_flight, since in heard.items():
            # One that has not begun may be in the server's queue, which moves while others do.
            moved = since if in_flight.begun else max(since, progress[in_flight.model])
            overdue = now - moved > in_flight.idle_timeout or now - since > self._longest_silence
            if overdue and not in_flight.over:
                message = f"The server sent nothing for {now - since:.0f} s."
                in_flight.fail(in_flight.abort_error or ApiError(504, message, code="stalled"))
                if not in_flight.abort_error:
                    stalled.append(in_flight.model)
        return stalled

    async def close(self) -> None:
        for task in self._drains:
            task.cancel()
        await asyncio.gather(*self._drains, return_exceptions=True)

    async def _drain(self, in_flight: InFlight, on_failure: OnFailure | None) -> None:
        sound, end = False, b""
        try:
            with contextlib.suppress(ApiError, *TRANSPORT_ERRORS):
                while chunk := await in_flight.read():
                    end = (end + chunk)[-16:]
                whole = end.rstrip().endswith((b"[DONE]", b"}"))
                sound = whole and (await in_flight.response()).status < 500
        finally:
            self._finish(in_flight)
        if on_failure and not sound:
            await on_failure()

    def _finish(self, in_flight: InFlight) -> None:
        in_flight.close()
        self._inflight.discard(in_flight)
        if in_flight.begun and in_flight.model in self._progress:
            self._progress[in_flight.model] = in_flight.heard or time.monotonic()
