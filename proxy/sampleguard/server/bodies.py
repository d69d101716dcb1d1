"""Reading and decoding callers' bodies, within limits on each one and on their total.

A request is charged for memory before it takes it, or as soon as decoding or a held reply shows it.
The charge stands until the request ends. Over 1 MiB it is large, and the two sizes wait apart.

1. A body reserves its whole length once it has begun to arrive, and before it is decompressed.
2. Room goes by turns: first to the caller who holds least, and then to the earliest body.
3. A large body leaves as much free as its caller already holds. Small ones always have a fifth.
4. Half-read bodies free nothing while they wait. So if they hold half of what their size holds,
   the first in turn is read to its end, even beyond the total.
"""

import asyncio
import gc
import io
import time
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import aclosing
from functools import partial
from typing import TypeVar

from aiohttp import web

from sampleguard import codec, cpu
from sampleguard.errors import ApiError
from sampleguard.generation.lanes import LARGE_BODIES, QUICK
from sampleguard.generation.planning import LARGE
from sampleguard.server.client_io import PIECE, body_in_pieces, caller_of, invite_body
from sampleguard.settings import Settings

T = TypeVar("T")

_STEP = 4 << 10  # This decompresses to 4 MiB at the most.
_BYTES_A_VALUE = 128
_COLLECT_AFTER = 32 << 20


class Bodies:
    """The total of all requests' charges."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._limit = settings.max_total_body_mib << 20
        self._held = {False: 0, True: 0}  # This and the next are by whether the bodies are large.
        self._exceeding: dict[bool, Body] = {}
        self._held_by: Counter[Hashable] = Counter()
        self._waiting: dict[Body, tuple[int, asyncio.Event]] = {}
        self._uncollected = 0

    def fits(self, body: "Body", more: int) -> bool:
        free = self._limit - sum(self._held.values()) - more
        if body.large:
            return free >= self._held_by[body.caller] - body.charge
        return free >= 0 or self._held[False] + more <= self._limit // 5

    async def take(self, body: "Body", size: int) -> None:
        self.charge(body, 0, large=body.charge + size > LARGE)
        if body in self._exceeding.values() or (not self._waiting and self.fits(body, size)):
            return self.charge(body, size)
        self._waiting[body] = size, (admitted := asyncio.Event())
        self._admit()
        try:
            async with asyncio.timeout(body.deadline - time.monotonic()):
                await admitted.wait()
        except TimeoutError:
            message = (
                "The proxy had no room for this body for as long as it may wait. Its "
                f"--max-total-body-mib is {self.settings.max_total_body_mib}."
            )
            retry = [("Retry-After", "1")]
            raise ApiError(503, message, code="overloaded", headers=retry) from None
        finally:
            self._waiting.pop(body, None)

    def charge(self, body: "Body", more: int, *, large: bool = False) -> None:
        self._held[body.large] -= body.charge
        body.charge += more
        body.large |= large or body.charge > LARGE
        self._held[body.large] += body.charge
        self._held_by[body.caller] += more
        if not self._held_by[body.caller]:
            del self._held_by[body.caller]

    def end_turn(self, body: "Body") -> None:
        self._exceeding = {size: each for size, each in self._exceeding.items() if each is not body}
        self._admit()

    def leave(self, body: "Body") -> None:
        # A failed request leaves its body in a reference cycle, through the error's traceback.
        # Python's collector counts objects and not bytes, so it would come too late.
        self._uncollected += body.charge if body.large else 0
        if self._uncollected > _COLLECT_AFTER:
            self._uncollected = 0
            asyncio.get_running_loop().call_soon(gc.collect)
        self.charge(body, -body.charge)
        self.end_turn(body)

    def _admit(self) -> None:
        for large in (False, True):
            while line := [each for each in self._waiting if each.large == large]:
                in_use = self._held_by.copy()
                for each in line:
                    in_use[each.caller] -= each.charge
                first = min(line, key=lambda each: (in_use[each.caller], each.deadline))
                size, admitted = self._waiting[first]
                if not self.fits(first, size):
                    half_read = sum(each.charge for each in line)
                    if large in self._exceeding or 2 * half_read < self._held[large]:
                        break
                    self._exceeding[large] = first
                del self._waiting[first]
                self.charge(first, size)
                admitted.set()


class Body:
    """One request's body. Whoever makes one must close it."""

    def __init__(self, bodies: Bodies, request: web.BaseRequest) -> None:
        self.charge, self.large = 0, False
        self.caller = caller_of(request)
        self._settings = bodies.settings
        self.deadline = time.monotonic() + min(self._settings.timeout, self._settings.max_timeout)
        self._size = self._reply = 0
        self._user: asyncio.Task[None] | None = None
        self._bodies, self._request = bodies, request

    def keep_until(self, task: asyncio.Task[None]) -> None:
        self._user = task

    def close(self) -> None:
        if self._user and not self._user.done():
            self._user.add_done_callback(lambda _: self.close())
            return
        self._bodies.leave(self)

    def hold(self, size: int) -> bool:
        """Charge for this much of a reply. It exists already, so this only says whether it fits."""
        self._bodies.charge(self, size - self._reply)
        self._reply = size
        return self._bodies.fits(self, 0)

    async def expand(self, size: int) -> None:
        """Charge for text that the body only refers to."""
        self._check_size(self._size + size)
        await self._bodies.take(self, size)
        self._bodies.end_turn(self)

    async def read(self) -> bytes:
        """The bytes as they were sent."""
        self._check_size(announced := self._request.content_length or 0)
        await invite_body(self._request)
        with io.BytesIO() as buffer:
            async with aclosing(body_in_pieces(self._request, self._settings)) as pieces:
                async for piece in pieces:
                    self._check_size(size := buffer.tell() + len(piece))
                    if size > self.charge:  # To announce a length is not enough to take room.
                        wanted = max(announced, size) if size > PIECE else size
                        await self._bodies.take(self, wanted - self.charge)
                    buffer.write(piece)
            return buffer.getvalue()

    async def decompress(self, data: bytes) -> bytes:
        encoding = self._request.headers.get("Content-Encoding", "identity").strip().lower()
        if encoding == "identity":
            return data
        if encoding not in ("gzip", "x-gzip", "deflate"):
            message = "A body may be sent with Content-Encoding gzip or deflate, or with none."
            raise ApiError(415, message, code="unsupported_encoding")
        pieces = partial(self._decompressed, data, encoding)
        size = await QUICK.run(self.caller, lambda: sum(map(len, pieces())))
        await self._bodies.take(self, size)
        return await QUICK.run(self.caller, lambda: b"".join(pieces()))

    async def decode(self, data: bytes) -> codec.Decoded:
        # A body that cannot be near to large decodes quickly, so it needs no exact count first.
        self._size = len(data)
        values = codec.values_at_most(data) if len(data) <= LARGE else None
        if values is None or self.charge + values * _BYTES_A_VALUE > LARGE // 2:
            values = await self._run(codec.count_values, data)
            codec.check_values(values)
        await self._bodies.take(self, values * _BYTES_A_VALUE)
        decoded = await self._run(codec.decode_request, data)
        if decoded.inner_values or decoded.widening:
            codec.check_values(values + decoded.inner_values)
            await self._bodies.take(self, decoded.inner_values * _BYTES_A_VALUE + decoded.widening)
        self._bodies.end_turn(self)
        return decoded

    async def _run(self, work: Callable[[bytes], T], data: bytes) -> T:
        if self.charge > LARGE:
            return await LARGE_BODIES.run(self.caller, partial(work, data))
        return work(data)

    def _check_size(self, size: int) -> None:
        if size > (most := self._settings.max_body_mib) << 20:
            message = f"The body is over {most} MiB, the proxy's --max-body-mib."
            raise ApiError(413, message, code="body_too_large")

    def _decompressed(self, data: bytes, encoding: str) -> Iterator[bytes]:
        stream, size = zlib.decompressobj(zlib.MAX_WBITS | 32), 0
        try:
            for at in range(0, len(data), _STEP):
                cpu.check()
                yield (piece := stream.decompress(data[at : at + _STEP]))
                self._check_size(size := size + len(piece))
                if stream.eof:
                    return
        except zlib.error:
            raise ApiError(400, f"The body is not valid {encoding}.", code="invalid_body") from None
