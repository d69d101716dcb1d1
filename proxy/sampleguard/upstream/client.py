"""HTTP to the server, with each of aiohttp's conveniences that would alter a request turned off."""

import asyncio
import os
import time
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import aiohttp

from sampleguard.backends import Answer
from sampleguard.codec import Json, decode_object, encode
from sampleguard.errors import ApiError
from sampleguard.upstream.address import Address

TRANSPORT_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)

_LONGEST_ANSWER = 4 << 20


class Client:
    def __init__(self, address: Address, key: str | None) -> None:
        self.address = address
        self.own_headers = {"User-Agent": f"sampleguard-probe/{version('sampleguard')}"}
        if key:
            self.own_headers["Authorization"] = f"Bearer {key}"
        # Servers close an idle connection after 5 s, and a POST that meets the close is lost.
        self._pooled = _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=2))
        self._fresh = _session(aiohttp.TCPConnector(limit=0, force_close=True))
        self._avoid_pool_until = 0.0

    def session(self, *, reuse: bool = True) -> aiohttp.ClientSession:
        return self._pooled if reuse and time.monotonic() > self._avoid_pool_until else self._fresh

    def avoid_pool(self) -> None:
        """Use new connections for a moment, since the server may be about to close a pooled one."""
        self._avoid_pool_until = time.monotonic() + 1

    async def ask(
        self,
        target: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        *,
        timeout: float = 5,
    ) -> Answer:
        """GET, or POST, for a small JSON document. Raises TRANSPORT_ERRORS, TimeoutError too."""
        async with (
            asyncio.timeout(timeout),
            self._fresh.request(
                "GET" if body is None else "POST",
                self.address.url(target),
                data=body,
                headers=self.own_headers if headers is None else headers,
                allow_redirects=False,
                auto_decompress=True,
            ) as response,
        ):
            data = await read_at_most(response, _LONGEST_ANSWER)
        document = decode_object(data) or {}
        return Answer(response.status, document, response.headers.get("Server", ""))

    async def ask_json(self, target: str, body: Json | None, *, timeout: float = 5) -> Answer:
        """As `ask`, with the proxy's own key."""
        headers = self.own_headers | {"Content-Type": "application/json"}
        return await self.ask(target, headers, encode(body) if body else None, timeout=timeout)

    def unreachable(self, error: BaseException) -> ApiError:
        if isinstance(error, aiohttp.ClientConnectorError | TimeoutError):
            message = f"Cannot reach the server at {self.address}: {_cause(error)}."
            return ApiError(502, message, code="upstream_unreachable")
        message = f"The server at {self.address} broke the connection: {_cause(error)}."
        return ApiError(502, message, code="upstream_disconnected")

    async def close(self) -> None:
        await self._pooled.close()
        await self._fresh.close()


async def read_some(response: aiohttp.ClientResponse) -> bytes:
    """The next bytes of the body, or none at its end. What came before a break is not lost."""
    try:
        return await response.content.readany()
    except TRANSPORT_ERRORS:
        # After a break, each public read raises, though bytes may still be buffered. This is our
        # only use of a private method, and the reason for the upper bound on aiohttp's version.
        if rest := response.content._read_nowait(-1):
            return rest
        raise


async def read_at_most(response: aiohttp.ClientResponse, size: int) -> bytes:
    data = bytearray()
    while len(data) < size and (chunk := await response.content.readany()):
        data += chunk
    return bytes(data[:size])


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        max_field_size=1 << 16,
    )


def _cause(error: Any) -> str:
    """Never the error's own text, which can quote what the server sent."""
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS failed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "no such host"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return "the reply was cut short or was not HTTP"
