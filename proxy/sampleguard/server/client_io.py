"""Reading from a caller and writing to one, with limits on size and time."""

import asyncio
from collections.abc import AsyncGenerator, Hashable

from aiohttp import HttpVersion11, web

from sampleguard.apis import CHAT, Api
from sampleguard.codec import encode
from sampleguard.errors import ApiError
from sampleguard.settings import Settings
from sampleguard.status.clients import kind_of_client

# With less than this in the transport's buffer, a write cannot be made to wait.
_LOW_WATER = 8 << 10
PIECE = 64 << 10


def caller_of(request: web.BaseRequest) -> Hashable:
    """Callers take turns. Some servers have only one key, so that alone cannot tell them apart."""
    headers = request.headers
    key = headers.get("Authorization") or headers.get("X-Api-Key")
    return key, request.remote, kind_of_client(headers.get("User-Agent", ""))


async def invite_body(request: web.BaseRequest) -> None:
    expects = request.headers.get("Expect", "").lower() == "100-continue"
    if expects and request.version == HttpVersion11 and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


async def body_in_pieces(
    request: web.BaseRequest, settings: Settings
) -> AsyncGenerator[bytes, None]:
    """Raises ApiError if the body stops coming."""
    while not request.content.at_eof():
        try:
            if not (piece := request.content.read_nowait()):  # Most bodies need no timer.
                async with asyncio.timeout(settings.caller_timeout):
                    piece = await request.content.readany()
        except TimeoutError:
            message = f"The body stopped coming for {settings.caller_timeout:g} s."
            raise ApiError(408, message, code="body_timeout") from None
        except web.RequestPayloadError:
            raise ApiError(400, "The body's framing is broken.", code="invalid_body") from None
        yield piece


def has_room(request: web.BaseRequest, size: int = 0) -> bool:
    """Whether the caller has read nearly all that was sent. A write tells if it has left."""
    transport = request.transport
    return not transport or transport.get_write_buffer_size() + size < _LOW_WATER


async def write(
    request: web.BaseRequest, response: web.StreamResponse, data: bytes, timeout: float
) -> None:
    """Raises ConnectionError if the caller has left, or has stopped reading."""
    if has_room(request, len(data)):
        await response.write(data)
        return
    try:
        for at in range(0, len(data), PIECE):  # The time-out is for a pause, not for the whole.
            async with asyncio.timeout(timeout):
                await response.write(data[at : at + PIECE])
    except TimeoutError:
        raise dropped(request) from None


def dropped(request: web.BaseRequest) -> ConnectionError:
    """Drop the connection of a caller who has stopped reading."""
    if request.transport:
        request.transport.abort()
    return ConnectionResetError()


def error_response(error: ApiError, api: Api = CHAT) -> web.Response:
    response = web.Response(status=error.status, body=encode(api.error_body(error)))
    response.headers.extend(error.headers)
    response.headers["Content-Type"] = "application/json"
    return response


def overloaded(settings: Settings) -> ApiError:
    message = f"The proxy has {settings.max_requests} requests under way, its --max-requests."
    return ApiError(503, message, code="overloaded", headers=[("Retry-After", "1")])
