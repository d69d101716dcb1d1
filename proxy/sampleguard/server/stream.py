"""A streamed reply to a caller. It is never silent for ten seconds, and never slows the server.

Balancers and clients end a stream that sends nothing, and a request may wait, be held or read its
prompt for minutes. So a timer sends the API's own empty event. The headers go out with the first
write, whichever side makes it; until then a failure can still have its own status.

What a slow caller has not read waits in a backlog, so that the generation ends, and frees its slot,
as soon as the server is done.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from aiohttp import web
from multidict import CIMultiDict

from sampleguard.server import client_io, cors

TICK = 4.5
"""An empty event is sent when a whole tick has passed with no write, so after two at the most."""
MOST_BACKLOG = 16 << 20
_PIECE = 32 << 10  # With the low water mark, this is too little to make a write wait.


class Stream:
    def __init__(
        self,
        request: web.BaseRequest,
        headers: Callable[[], CIMultiDict[str]],
        empty_event: Callable[[], bytes],
        allowed: Callable[[], Awaitable[dict[str, str]]],
        timeout: float,
        hold: Callable[[int], bool],
    ) -> None:
        """`allowed` gives the CORS headers for a stream that starts before the server's reply.

        `hold` is told the size of the backlog, and says whether there is room for it.
        """
        self._hold = hold
        self.response: web.StreamResponse | None = None
        self._request = request
        self._headers = headers
        self._empty_event = empty_event
        self._allowed = allowed
        self._cors: dict[str, str] = {}
        self._timeout = timeout
        self._backlog = bytearray()
        self._stuck_since: float | None = None
        self._wrote = True
        self._filler: asyncio.Task[None] | None = None
        self._timer = asyncio.get_running_loop().call_later(TICK, self._tick)

    async def send(self, data: bytes) -> None:
        """Raises ConnectionError if the caller has left, or has stopped reading."""
        self._wrote = True
        response = await self._begin() if self.response is None else self.response
        if not self._backlog and len(data) <= _PIECE and client_io.has_room(self._request):
            await response.write(data)
            return
        self._backlog += data
        while self._backlog and client_io.has_room(self._request):
            self._stuck_since, piece = None, bytes(self._backlog[:_PIECE])
            del self._backlog[:_PIECE]
            await response.write(piece)
        if not self._hold(len(self._backlog)) or len(self._backlog) > MOST_BACKLOG:
            await self._flush(response)
        elif self._backlog:
            self._stuck_since = self._stuck_since or time.monotonic()
            if time.monotonic() - self._stuck_since > self._timeout:
                raise client_io.dropped(self._request)

    async def end(self, data: bytes) -> web.StreamResponse:
        self.close()
        response = await self._begin() if self.response is None else self.response
        self._backlog += data
        self._hold(len(self._backlog))
        await self._flush(response)
        return response

    def close(self) -> None:
        self._timer.cancel()
        if self._filler:
            self._filler.cancel()

    async def _begin(self) -> web.StreamResponse:
        headers = self._headers()
        cors.expose(headers, self._cors)
        if "event-stream" not in headers.get("Content-Type", ""):
            headers["Content-Type"] = "text/event-stream"
        headers.setdefault("Cache-Control", "no-cache")
        headers["X-Accel-Buffering"] = "no"
        self.response = web.StreamResponse(headers=headers)
        await self.response.prepare(self._request)
        return self.response

    async def _flush(self, response: web.StreamResponse) -> None:
        """The backlog stays until it is written, which keeps empty events out of the way."""
        await client_io.write(self._request, response, bytes(self._backlog), self._timeout)
        self._backlog.clear()
        self._hold(0)
        self._stuck_since = None

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(TICK, self._tick)
        if not self._wrote:
            self._filler = asyncio.create_task(self._fill())
        self._wrote = False

    async def _fill(self) -> None:
        if self.response is None:
            self._cors = await self._allowed()
        if not self._wrote and len(self._backlog) <= MOST_BACKLOG:
            with contextlib.suppress(ConnectionError):
                await self.send(b"" if self._backlog else self._empty_event())
