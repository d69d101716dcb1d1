"""Reading and decoding callers' bodies, within limits on each one and on their total.

A request is charged for its body before the memory is taken: for bytes as they arrive or are
decompressed, and for JSON values once they are counted. What only decoding shows (see
`codec.Decoded`) is charged straight afterwards, as are the answers that it refers to, and a reply
that is held for it. The charge stands until the request ends.

A request whose charge is over 1 MiB is large. Large ones may not use the last fifth of the total,
so they cannot shut out small ones. Large bodies are decoded one at a time.

A body is read on only while all that it announced would fit. Otherwise it waits, and so do later
large ones that have hardly begun. If all the bodies of its class are waiting, none can make room,
so one goes on and exceeds the total. Any body within the limits is therefore served in the end.
"""

import asyncio
import gc
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import aclosing
from functools import partial
from typing import TypeVar

from aiohttp import web

from sampleguard import codec
from sampleguard.errors import ApiError
from sampleguard.generation.lanes import LARGE_BODIES
from sampleguard.generation.planning import LARGE
from sampleguard.server.client_io import body_in_pieces, caller_of, invite_body
from sampleguard.settings import Settings

T = TypeVar("T")

_PIECE = 64 << 10
_BYTES_A_VALUE = 128
_COLLECT_AFTER = 32 << 20


class Bodies:
    """The total of all requests' charges."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.decompressing = asyncio.Lock()
        self._limit = settings.max_total_body_mib << 20
        self._reserve = self._limit // 5
        # Each of these two is by whether the bodies are large.
        self._held = {False: 0, True: 0}
        self._exceeding: dict[bool, Body] = {}
        self._waiting: dict[Body, tuple[int, asyncio.Event]] = {}
        self._uncollected = 0

    def fits(self, body: "Body", charge: int) -> bool:
        more, small, large = charge - body.charge, self._held[False], self._held[True]
        if body.large:
            earlier = (each.large and each.deadline < body.deadline for each in self._waiting)
            if body.charge <= LARGE and any(earlier):
                return False
            return small + large + more <= self._limit - self._reserve
        return small + more <= max(self._reserve, self._limit - large)

    async def room_for(self, body: "Body", charge: int) -> None:
        while not (self.fits(body, charge) or self._exceeding.get(body.large) is body):
            self._waiting[body] = charge, (woken := asyncio.Event())
            try:
                self._break_deadlock(body.large)
                async with asyncio.timeout_at(body.deadline):
                    await woken.wait()
            except TimeoutError:
                message = (
                    "The proxy had no room for this body for as long as it may wait. Its "
                    f"--max-total-body-mib is {self.settings.max_total_body_mib}."
                )
                retry = [("Retry-After", "1")]
                raise ApiError(503, message, code="overloaded", headers=retry) from None
            finally:
                del self._waiting[body]
                self._wake_those_that_fit()

    def change(self, body: "Body", charge: int, *, large: bool) -> None:
        old, was_large = body.charge, body.large
        self._held[was_large] -= old
        self._held[large] += charge
        body.charge, body.large = charge, large
        if charge < old or large != was_large:
            if self._exceeding.get(was_large) is body and (large != was_large or not charge):
                del self._exceeding[was_large]
            self._wake()
        if old > LARGE and not charge:
            # A failed request leaves its body in a reference cycle, through the error's traceback.
            # Python's collector counts objects and not bytes, so it would come too late.
            self._uncollected += old
            if self._uncollected > _COLLECT_AFTER:
                self._uncollected = 0
                asyncio.get_running_loop().call_soon(gc.collect)

    def leave(self, body: "Body") -> None:
        self._exceeding = {kind: each for kind, each in self._exceeding.items() if each is not body}
        self.change(body, 0, large=False)

    def _wake(self) -> None:
        self._wake_those_that_fit()
        for large in (False, True) if self._waiting else ():
            self._break_deadlock(large)

    def _wake_those_that_fit(self) -> None:
        """Each looks again when it runs, as another may have taken the room by then."""
        for body, (charge, woken) in self._waiting.items():
            if self.fits(body, charge):
                woken.set()

    def _break_deadlock(self, large: bool) -> None:
        stuck = [b for b, (_, w) in self._waiting.items() if b.large == large and not w.is_set()]
        nobody_runs = sum(each.charge for each in stuck) == self._held[large]
        if stuck and nobody_runs and large not in self._exceeding:
            chosen = max(stuck, key=lambda each: (max(each.charge, LARGE), -each.deadline))
            self._exceeding[large] = chosen
            self._waiting[chosen][1].set()


class Body:
    """One request's body. Whoever makes one must close it."""

    def __init__(self, bodies: Bodies, request: web.BaseRequest) -> None:
        self.charge, self.large = 0, False
        self.caller = caller_of(request)
        self._settings = settings = bodies.settings
        self.deadline = asyncio.get_running_loop().time() + min(
            settings.timeout, settings.max_timeout
        )
        self._size = self._reply = 0
        self._user: asyncio.Task[None] | None = None
        self._bodies = bodies
        self._request = request

    def keep_until(self, task: asyncio.Task[None]) -> None:
        self._user = task

    def close(self) -> None:
        if self._user and not self._user.done():
            self._user.add_done_callback(lambda _: self.close())
            return
        self._bodies.leave(self)

    def hold(self, size: int) -> bool:
        """Charge for this much of a reply. It exists already, so this only says whether it fits."""
        charge, self._reply = self.charge - self._reply + size, size
        self._bodies.change(self, charge, large=self.large or charge > LARGE)
        return self._bodies.fits(self, charge)

    async def expand(self, size: int) -> None:
        """Charge for text that the body only refers to."""
        self._check_size(self._size + size)
        await self._add(size)

    async def read(self) -> bytes:
        """The bytes as they were sent."""
        request, announced = self._request, self._request.content_length or 0
        self._check_size(announced)
        await self._add(0, announced)
        await invite_body(request)
        data = request.content.read_nowait()
        self._check_size(len(data))
        await self._add(len(data), announced)
        if request.content.at_eof():
            return data
        with io.BytesIO() as buffer:
            buffer.write(data)
            async with aclosing(body_in_pieces(request, self._settings)) as pieces:
                async for piece in pieces:
                    await self._append(buffer, piece, announced)
            return buffer.getvalue()

    async def decompress(self, data: bytes) -> bytes:
        encoding = self._request.headers.get("Content-Encoding", "identity").strip().lower()
        if encoding == "identity":
            return data
        if encoding not in ("gzip", "x-gzip", "deflate"):
            message = "A body may be sent with Content-Encoding gzip or deflate, or with none."
            raise ApiError(415, message, code="unsupported_encoding")
        pieces = _decompressed(data, encoding)
        with io.BytesIO() as buffer:
            await self._append(buffer, next(pieces, b""))
            if buffer.tell() == _PIECE or len(data) > _PIECE:
                for piece in pieces:
                    await self._append(buffer, piece, LARGE + 1)  # Nothing tells its size.
                    async with self._bodies.decompressing:
                        await asyncio.sleep(0)
            return buffer.getvalue()

    async def decode(self, data: bytes) -> codec.Decoded:
        # A body that cannot be near to large decodes quickly, so it needs no exact count first.
        self._size = len(data)
        values = codec.values_at_most(data) if len(data) <= LARGE else None
        if values is None or self.charge + values * _BYTES_A_VALUE > LARGE // 2:
            values = await self._run(codec.count_values, data)
            codec.check_values(values)
        await self._add(values * _BYTES_A_VALUE)
        decoded = await self._run(codec.decode_request, data)
        if decoded.inner_values or decoded.widening:
            codec.check_values(values + decoded.inner_values)
            await self._add(decoded.inner_values * _BYTES_A_VALUE + decoded.widening)
        return decoded

    async def _run(self, work: Callable[[bytes], T], data: bytes) -> T:
        if self.charge > LARGE:
            return await LARGE_BODIES.run(self.caller, partial(work, data))
        return work(data)

    async def _append(self, buffer: io.BytesIO, piece: bytes, expected: int = 0) -> None:
        self._check_size(buffer.tell() + len(piece))
        await self._add(len(piece), expected)
        buffer.write(piece)

    async def _add(self, size: int, expected: int = 0) -> None:
        bodies, wanted = self._bodies, max(self.charge + size, expected)
        if self.large != (wanted > LARGE):
            bodies.change(self, self.charge, large=not self.large)
        if not bodies.fits(self, wanted):
            await bodies.room_for(self, wanted)
        bodies.change(self, self.charge + size, large=self.large)

    def _check_size(self, size: int) -> None:
        if size > (most := self._settings.max_body_mib) << 20:
            message = f"The body is over {most} MiB, the proxy's --max-body-mib."
            raise ApiError(413, message, code="body_too_large")


def _decompressed(data: bytes, encoding: str) -> Iterator[bytes]:
    """Each step reads at most one piece, and writes at most one."""
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        for at in range(0, len(data), _PIECE):
            yield (piece := stream.decompress(data[at : at + _PIECE], _PIECE))
            while len(piece) == _PIECE and not stream.eof:
                yield (piece := stream.decompress(stream.unconsumed_tail, _PIECE))
            if stream.eof:
                return
    except zlib.error:
        raise ApiError(400, f"The body is not valid {encoding}.", code="invalid_body") from None
