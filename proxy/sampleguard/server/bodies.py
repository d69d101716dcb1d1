"""Reading and decoding callers' bodies, within limits on each one and on their total.

A request is charged for its body before the memory is taken: for bytes as they arrive or are
decompressed, and for JSON values once they are counted. What only decoding shows (see
`codec.Decoded`) is charged straight afterwards. The charge stands until the request ends.

A request whose charge is over 1 MiB is large. Large ones may not use the last fifth of the total,
so they cannot shut out small ones. A large one that is alone may exceed the total, so any body
within the limits can be served. Large bodies are decompressed and decoded one at a time.
"""

import asyncio
import gc
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import aclosing
from typing import TypeVar

from aiohttp import web

from sampleguard import codec
from sampleguard.errors import ApiError
from sampleguard.generation.planning import LARGE, run_large
from sampleguard.server.client_io import body_in_pieces, invite_body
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
        self._small = self._large = self._uncollected = 0

    def check(self, old: int, new: int) -> None:
        """Raises ApiError unless one request's charge can grow from `old` to `new`."""
        small, large = self._without(old)
        if new > LARGE:
            alone = not large and small <= self._reserve
            fits = alone or small + large + new <= self._limit - self._reserve
        else:
            fits = small + new <= max(self._reserve, self._limit - large)
        if not fits:
            message = (
                "The proxy has no room for this body until other requests end. Its "
                f"--max-total-body-mib is {self.settings.max_total_body_mib}."
            )
            raise ApiError(503, message, code="overloaded", headers=[("Retry-After", "1")])

    def change(self, old: int, new: int) -> None:
        small, large = self._without(old)
        self._small, self._large = (small, large + new) if new > LARGE else (small + new, large)
        if old > LARGE and not new:
            # A failed request leaves its body in a reference cycle, through the error's traceback.
            # Python's collector counts objects and not bytes, so it would come too late.
            self._uncollected += old
            if self._uncollected > _COLLECT_AFTER:
                self._uncollected = 0
                asyncio.get_running_loop().call_soon(gc.collect)

    def _without(self, charge: int) -> tuple[int, int]:
        if charge > LARGE:
            return self._small, self._large - charge
        return self._small - charge, self._large


class Body:
    """One request's body. Whoever makes one must close it."""

    def __init__(self, bodies: Bodies, request: web.BaseRequest) -> None:
        self.charge = 0
        self._user: asyncio.Task[None] | None = None
        self._bodies = bodies
        self._request = request
        self._settings = bodies.settings

    def keep_until(self, task: asyncio.Task[None]) -> None:
        self._user = task

    def close(self) -> None:
        if self._user and not self._user.done():
            self._user.add_done_callback(lambda _: self.close())
            return
        self._bodies.change(self.charge, 0)
        self.charge = 0

    async def read(self) -> bytes:
        """The bytes as they were sent."""
        request, announced = self._request, self._request.content_length or 0
        self._check_size(announced)
        self._bodies.check(0, announced)
        await invite_body(request)
        data = request.content.read_nowait()
        self._check_size(len(data))
        self._add(len(data))
        if request.content.at_eof():
            return data
        with io.BytesIO() as buffer:
            buffer.write(data)
            async with aclosing(body_in_pieces(request, self._settings)) as pieces:
                async for piece in pieces:
                    self._append(buffer, piece)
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
            self._append(buffer, next(pieces, b""))
            if buffer.tell() == _PIECE or len(data) > _PIECE:
                async with self._bodies.decompressing:
                    for piece in pieces:
                        self._append(buffer, piece)
                        await asyncio.sleep(0)
            return buffer.getvalue()

    async def decode(self, data: bytes) -> codec.Decoded:
        # A body that cannot be near to large decodes quickly, so it needs no exact count first.
        values = codec.values_at_most(data) if len(data) <= LARGE else None
        if values is None or self.charge + values * _BYTES_A_VALUE > LARGE // 2:
            values = await self._run(codec.count_values, data)
            codec.check_values(values)
        self._add(values * _BYTES_A_VALUE)
        decoded = await self._run(codec.decode_request, data)
        if decoded.inner_values or decoded.widening:
            codec.check_values(values + decoded.inner_values)
            self._add(decoded.inner_values * _BYTES_A_VALUE + decoded.widening)
        return decoded

    async def _run(self, work: Callable[[bytes], T], data: bytes) -> T:
        return await run_large(work, data) if self.charge > LARGE else work(data)

    def _append(self, buffer: io.BytesIO, piece: bytes) -> None:
        self._check_size(buffer.tell() + len(piece))
        self._add(len(piece))
        buffer.write(piece)

    def _add(self, size: int) -> None:
        self._bodies.check(self.charge, self.charge + size)
        self._bodies.change(self.charge, self.charge + size)
        self.charge += size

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
