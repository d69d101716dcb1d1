"""The requests under way, and how they end when the proxy stops.

1. Once it has `begun`, new requests are refused, and each connection closes after its reply.
2. At the deadline each request's task is cancelled. Its handler passes the cancellation to
   `error_for`, and gives the caller that error: a 503, or an error event in a stream.
3. A second later, whatever is left is cut off.
"""

import asyncio
import contextlib

import structlog

from sampleguard.errors import ApiError

log = structlog.get_logger()


class Shutdown:
    def __init__(self) -> None:
        self.begun = False
        self.requests: set[asyncio.Task[None]] = set()
        self._overdue = False

    async def run(self, timeout: float) -> None:
        self.begun = True
        if self.requests:
            log.info("finishing open requests", requests=len(self.requests))
        for seconds, overdue in ((timeout, True), (1, False)):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while self.requests:
                        await asyncio.sleep(0.02)
            self._overdue = overdue
            for task in self.requests:
                task.cancel()

    def error_for(self, cancelled: asyncio.CancelledError) -> ApiError:
        """Raises it again if it has another cause, such as a caller who left."""
        task = asyncio.current_task()
        if not (self._overdue and task):
            raise cancelled
        task.uncancel()
        return shutting_down()


def shutting_down() -> ApiError:
    message = "The proxy is shutting down. Send the request again."
    return ApiError(503, message, code="shutting_down", headers=[("Retry-After", "1")])
