"""A streamed reply to a caller, which is never silent for as long as ten seconds.

Balancers and clients end a stream that sends nothing, and a request may wait, be held or read its
prompt for minutes. So a timer sends the API's own empty event. The headers go out with the first
write, whichever side makes it; until then a failure can still have its own status.
"""

import asyncio
import contextlib
from collections.abc import Callable

from aiohttp import web
from multidict import CIMultiDict

from sampleguard.server import client_io

TICK = 4.5
"""An empty event is sent when a whole tick has passed with no write, so after two at the most."""


class Stream:
    def __init__(
        self,
        request: web.BaseRequest,
        headers: Callable[[], CIMultiDict[str]],
        empty_event: Callable[[], bytes],
        timeout: float,
    ) -> None:
        self.response: web.StreamResponse | None = None
        self._request = request
        self._headers = headers
        self._empty_event = empty_event
        self._timeout = timeout
        self._wrote = True
        self._writing = False
        self._filler: asyncio.Task[None] | None = None
        self._timer = asyncio.get_running_loop().call_later(TICK, self._tick)

    async def send(self, data: bytes) -> web.StreamResponse:
        """Raises ConnectionError if the caller has left, or has stopped reading."""
        self._wrote = self._writing = True
        if self.response is None:
            headers = self._headers()
            if "event-stream" not in headers.get("Content-Type", ""):
                headers["Content-Type"] = "text/event-stream"
            headers.setdefault("Cache-Control", "no-cache")
            headers["X-Accel-Buffering"] = "no"
            self.response = web.StreamResponse(headers=headers)
            await self.response.prepare(self._request)
        await client_io.write(self._request, self.response, data, self._timeout)
        self._writing = False
        return self.response

    def close(self) -> None:
        self._timer.cancel()
        if self._filler:
            self._filler.cancel()

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(TICK, self._tick)
        if not self._wrote:
            self._filler = asyncio.create_task(self._fill())
        self._wrote = False

    async def _fill(self) -> None:
        if not (self._wrote or self._writing):
            with contextlib.suppress(ConnectionError):
                await self.send(self._empty_event())
