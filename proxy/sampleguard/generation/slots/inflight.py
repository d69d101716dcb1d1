"""One request to the server. It is sent once, whatever happens.

Two tasks meet here. The owner (see `send.py`) calls `run`, which holds the connection from start to
finish. The caller's task iterates `events`, and reads the reply straight from that connection, so
that a token costs no switch between tasks.

    sending    `run` waits for the reply's headers.
    reading    The caller reads, and `run` waits for it to finish or leave.
    draining   The caller left early, and the server will not stop yet: `run` reads on.
    over       The owner has called `finish`, with the error to show if there is one.

A timer ends the request in any of the first three states if the server is silent for too long.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterable

import structlog
from aiohttp import ClientResponse
from multidict import CIMultiDict

from sampleguard.apis.reading import Reader, is_stream, server_error
from sampleguard.codec import as_text, encode
from sampleguard.errors import ApiError
from sampleguard.events import Event
from sampleguard.generation.middleware import Context, Events
from sampleguard.sampling import Plan
from sampleguard.settings import Settings
from sampleguard.upstream.client import TRANSPORT_ERRORS, Client, read_at_most, read_some
from sampleguard.upstream.headers import end_to_end
from sampleguard.upstream.monitor import Monitor

log = structlog.get_logger()

# The slowest server that is not taken for stalled writes half a token a second.
_SECONDS_A_TOKEN = 2
# When a model goes, its last reply or error may still be on the way.
_ABORT_AFTER = 2


class InFlight:
    def __init__(self, plan: Plan, context: Context, settings: Settings, monitor: Monitor) -> None:
        self.plan = plan
        self.model = monitor.model(plan.request.model)
        self.sent_at = 0.0
        """By the wall clock, to compare with the time at which a model was loaded."""
        self.name_in_reply = ""
        self.context = context
        self._settings = settings
        self._monitor = monitor
        self._drains = settings.drains(plan.can_be_cancelled)
        self._writing = False
        self._prompt_bytes = 0

        self._readable = asyncio.Event()
        self._caller_done = asyncio.Event()
        self._over = asyncio.Event()
        self._reply: tuple[ClientResponse, Reader] | None = None
        self._at_end = False
        self._error: Exception | None = None

        self._deadline: asyncio.Timeout | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._idle_timeout = settings.timeout
        self._silent_since: float | None = None
        """None while a slow caller is not reading: that silence is not the server's."""
        self._begun = False
        self._abort_error: ApiError | None = None
        """The error to raise if this request times out. None means a stall."""

    # The caller's side.

    async def events(self) -> Events:
        try:
            await self._readable.wait()
            while not (self._at_end or self._error):
                for event in await self._read():
                    if not self._writing and event.has_text:  # A role or a ping may come first.
                        self._writing = True
                        self._monitor.unanswered.pop(self, None)
                        self._idle_timeout = min(self._idle_timeout, self._settings.timeout)
                        self.name_in_reply = as_text(event.raw_json.get("model"))
                    yield event
        except (ApiError, *TRANSPORT_ERRORS) as error:
            self._error = self._error or error
        finally:
            self.leave()
        await self._over.wait()  # The owner tells the monitor, and finds out what a failure means.
        if self._error:
            raise self._error

    def leave(self) -> None:
        self._caller_done.set()
        if not (self._must_drain or self._reply):
            self._interrupt()

    # The owner's side.

    async def run(self, client: Client) -> bool:
        """Returns whether the reply came to its end. Raises ApiError or TRANSPORT_ERRORS."""
        if self._caller_done.is_set():
            return False
        self.model.in_flight.add(self)
        self._monitor.unanswered[self] = time.monotonic()
        try:
            async with asyncio.timeout(None) as self._deadline, await self._post(client) as reply:
                await self._open(reply)
                await self._caller_done.wait()
                if self._error:
                    raise self._error
                while self._must_drain and not self._at_end:
                    for event in await self._read():
                        self._writing |= event.has_text
                if self._at_end and not reply.content.at_eof():
                    # Only the end of the HTTP message is left. Reading it saves the connection.
                    with contextlib.suppress(*TRANSPORT_ERRORS):
                        await asyncio.wait_for(reply.read(), 0.1)
        except TimeoutError:
            if not (self._deadline and self._deadline.expired()):
                raise
            if self._error:
                raise self._error from None
        finally:
            self.model.in_flight.discard(self)
            self._monitor.unanswered.pop(self, None)
            self._deadline = None
            if self._timer:
                self._timer.cancel()
        return self._at_end

    def finish(self, error: Exception | None) -> None:
        self._error = error
        self._readable.set()
        self._over.set()

    def abort(self, error: ApiError) -> None:
        """Its model has gone: fail with this error as soon as the server falls silent."""
        self._abort_error, self._idle_timeout = error, _ABORT_AFTER
        self._set_timer(_ABORT_AFTER / 2)

    def silence(self) -> tuple[float, float]:
        """Others' replies count as a sign of life until its own begins: it may be in a queue."""
        now = time.monotonic()
        since = max(self._silent_since or now, -math.inf if self._begun else self.model.heard)
        unread = 0 if self._writing else self._prompt_bytes
        return now - since, self.model.load.service.silence_expected(unread, self.plan)

    async def _post(self, client: Client) -> ClientResponse:
        plan, context, settings = self.plan, self.context, self._settings
        original = context.original
        body = original[1] if original and original[0] is plan else encode(plan.body)
        headers = CIMultiDict(context.headers)
        # Any web page may POST text/plain with no preflight, so the server must see that label.
        if "/json" not in headers.get("Content-Type", "") and "Origin" not in headers:
            headers["Content-Type"] = "application/json"
        headers["Accept-Encoding"] = "identity"

        self._prompt_bytes, context.facts.sent = len(body), True
        self._idle_timeout = settings.silence_allowed(len(body))
        if not plan.asks_for_stream:
            tokens = min(plan.limit or settings.max_timeout, settings.max_timeout)
            self._idle_timeout += tokens * _SECONDS_A_TOKEN
        self.sent_at, self._silent_since = time.time(), time.monotonic()
        self._set_timer(min(settings.timeout, settings.max_timeout))
        url = client.address.url(f"{plan.request.backend.prefix}/{plan.route.path}{context.query}")
        reuse = not (plan.asks_for_stream and plan.request.backend.closes_after_stream)
        return await client.session(reuse=reuse).post(
            url, data=body, headers=headers, allow_redirects=False, auto_decompress=True
        )

    async def _open(self, response: ClientResponse) -> None:
        headers = end_to_end(response.headers, same_body=False)
        if response.status >= 300:
            body = await read_at_most(response, 1 << 20)
            log.debug("server error", status=response.status, body=body.decode(errors="replace"))
            raise server_error(response.status, body, list(headers.items()))
        self.context.facts.server_headers = headers
        streamed = is_stream(headers.get("Content-Type", ""), asked=self.plan.asks_for_stream)
        self._reply = response, Reader(self.plan.route, streamed=streamed)
        self._readable.set()

    # Both sides.

    @property
    def _must_drain(self) -> bool:
        backend = self.plan.request.backend
        return self._drains or (
            backend.cancels and backend.cancels_only_streams and not self._writing
        )

    async def _read(self) -> Iterable[Event]:
        assert self._reply
        response, reader = self._reply
        self._silent_since = now = time.monotonic()
        if self._begun:
            self.model.heard = self._monitor.heard = now
        chunk = b"" if reader.done else await read_some(response)
        self._silent_since, self._begun = None, True
        if chunk:
            return reader.feed(chunk)
        self._at_end = True
        return reader.close()

    def _set_timer(self, seconds: float) -> None:
        """The timer is not moved for each token. When it fires, it works out what is left."""
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._check_silence)

    def _check_silence(self) -> None:
        now = time.monotonic()
        since = counted_from = self._silent_since or now
        if not (self._begun or self._abort_error):
            # It may be in the server's own queue, which moves while others are answered.
            counted_from = max(since, self.model.heard)
        left = min(counted_from + self._idle_timeout, since + self._settings.max_timeout) - now
        if left > 0:
            self._set_timer(min(left, self._settings.timeout) + 0.01)
            return
        message = f"The server sent nothing for {now - since:.0f} s."
        self._error = self._abort_error or ApiError(504, message, code="stalled")
        self._interrupt()

    def _interrupt(self) -> None:
        """Make `run` stop waiting. It drops the connection, which also wakes a reading caller."""
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(0)
