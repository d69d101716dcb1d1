"""Everything that is not ours: passed on byte for byte, as it comes, both ways."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import aiohttp
from aiohttp import WSMsgType, web

from sampleguard.errors import ApiError
from sampleguard.server import client_io
from sampleguard.server.cors import Cors
from sampleguard.server.observer import Observer
from sampleguard.settings import Settings
from sampleguard.upstream.client import TRANSPORT_ERRORS, Client, read_some
from sampleguard.upstream.headers import end_to_end
from sampleguard.upstream.monitor import Monitor


class Relay:
    def __init__(self, settings: Settings, client: Client, monitor: Monitor, cors: Cors) -> None:
        self._settings = settings
        self._client = client
        self._monitor = monitor
        self._cors = cors

    async def forward(
        self,
        request: web.BaseRequest,
        target: str,
        body: bytes | None = None,
        tap: Observer | None = None,
    ) -> web.StreamResponse:
        backend, settings = self._monitor.backend, self._settings
        may_close = not backend or backend.closes_after_failure or backend.closes_after_stream
        session = self._client.session(reuse=not may_close)
        if request.headers.get("Upgrade", "").lower() == "websocket":
            return await self._tunnel(request, target, session)
        if body is None:
            await client_io.invite_body(request)
        uploads = body is None and request.body_exists
        # A body may ask for work that takes long, such as an unstreamed generation or a load.
        async with self._waiting(settings.max_timeout if request.body_exists else settings.timeout):
            upstream = await session.request(
                request.method,
                self._client.address.url(target),
                headers=end_to_end(request.headers),
                data=client_io.body_in_pieces(request, settings) if uploads else body,
                allow_redirects=False,
            )
        async with upstream:
            return await self._pass_back(request, upstream, tap)

    async def forward_edited(
        self, request: web.BaseRequest, edit: Callable[[bytes], Awaitable[bytes]]
    ) -> web.StreamResponse:
        """For a GET with a small reply, which is passed through `edit` if it succeeds."""
        url = self._client.address.url(await self.target_of(request))
        headers = end_to_end(request.headers, same_body=False)
        session = self._client.session(reuse=False)
        async with (
            self._waiting(self._settings.timeout),
            session.get(url, headers=headers, allow_redirects=False) as upstream,
        ):
            body = await upstream.read()
        headers = end_to_end(upstream.headers, same_body=False)
        body = await edit(body) if upstream.status == 200 else body
        return web.Response(status=upstream.status, body=body, headers=headers)

    async def target_of(self, request: web.BaseRequest) -> str:
        target = raw_target(request)
        if not self._monitor.backend:
            with contextlib.suppress(ApiError):
                await self._monitor.current()
        backend = self._monitor.backend
        if backend and target.partition("?")[0].removeprefix("/v1/") in backend.other_routes:
            return backend.prefix + target.removeprefix("/v1")
        return target

    @contextlib.asynccontextmanager
    async def _waiting(self, seconds: float) -> AsyncIterator[None]:
        """For the start of the server's reply. Any failure becomes an ApiError."""
        deadline = asyncio.timeout(min(seconds, self._settings.max_timeout))
        self._monitor.unanswered[deadline] = time.monotonic()
        try:
            async with deadline:
                yield
        except TRANSPORT_ERRORS as error:
            if deadline.expired():
                raise ApiError(504, "The server did not answer in time.", code="stalled") from None
            if isinstance(error.__cause__, ApiError):  # The caller's upload failed.
                raise error.__cause__ from None
            raise self._monitor.connection_failed(error) from error
        finally:
            del self._monitor.unanswered[deadline]

    async def _pass_back(
        self, request: web.BaseRequest, upstream: aiohttp.ClientResponse, tap: Observer | None
    ) -> web.StreamResponse:
        headers, root = end_to_end(upstream.headers), f"{self._client.address}/"
        if headers.get("Location", "").startswith(root):  # The caller would bypass the proxy.
            headers["Location"] = "/" + headers["Location"].removeprefix(root).lstrip("/")
        if upstream.status < 500:
            self._cors.learn(request, headers)
        if tap:
            headers.extend(tap.begin(upstream.status, headers))
        response = web.StreamResponse(
            status=upstream.status, reason=upstream.reason, headers=headers
        )
        settings = self._settings
        seconds = min(settings.silence_allowed(request.content_length or 0), settings.max_timeout)
        try:
            await response.prepare(request)
            while True:
                async with asyncio.timeout(seconds):
                    chunk = await read_some(upstream)
                if not chunk:
                    break
                self._monitor.heard = time.monotonic()
                if tap:
                    tap.feed(chunk)
                await client_io.write(request, response, chunk, settings.caller_timeout)
        except TRANSPORT_ERRORS:
            if request.transport and not request.transport.is_closing():  # The server failed.
                request.transport.close()  # After a clean end, a cut reply would look whole.
                if tap:
                    tap.cut()
        else:
            if tap:  # Only a whole reply is judged.
                tap.end()
        return response

    async def _tunnel(
        self, request: web.BaseRequest, target: str, session: aiohttp.ClientSession
    ) -> web.StreamResponse:
        headers = end_to_end(request.headers)
        offered = [name.strip() for name in headers.get("Sec-WebSocket-Protocol", "").split(",")]
        for name in {name for name in headers if name.lower().startswith("sec-websocket-")}:
            headers.popall(name, None)
        largest = self._settings.max_body_mib << 20
        async with self._waiting(self._settings.timeout):
            try:
                server = await session.ws_connect(
                    self._client.address.url(target),
                    headers=headers,
                    protocols=list(filter(None, offered)),
                    max_msg_size=largest,
                )
            except aiohttp.WSServerHandshakeError as error:
                status = error.status if error.status >= 400 else 502
                raise ApiError(status, "The server refused the WebSocket.") from error
        async with server:
            agreed = [server.protocol] if server.protocol else []
            client = web.WebSocketResponse(
                protocols=agreed, max_msg_size=largest, heartbeat=2 * self._settings.caller_timeout
            )
            await client.prepare(request)
            try:
                await asyncio.gather(_pump(client, server), _pump(server, client))
            finally:  # This handler is cancelled as soon as the caller's connection closes.
                code = _close_code(client)
                await asyncio.gather(server.close(code=code), client.close(code=code))
        return client


def raw_target(request: web.BaseRequest) -> str:
    """The path and the query as they were sent, without any host or fragment."""
    target = request.raw_path.partition("#")[0]
    return target if target.startswith("/") else "/" + request.rel_url.raw_path_qs.lstrip("/")


async def _pump(
    source: web.WebSocketResponse | aiohttp.ClientWebSocketResponse,
    sink: web.WebSocketResponse | aiohttp.ClientWebSocketResponse,
) -> None:
    with contextlib.suppress(ConnectionError):
        async for message in source:
            if message.type is WSMsgType.TEXT:
                await sink.send_str(message.data)
            elif message.type is WSMsgType.BINARY:
                await sink.send_bytes(message.data)
    await sink.close(code=_close_code(source))


def _close_code(source: web.WebSocketResponse | aiohttp.ClientWebSocketResponse) -> int:
    if isinstance(error := source.exception(), aiohttp.WebSocketError):
        return error.code  # Such as for a message that is too large.
    broken = source.close_code in (None, 0, aiohttp.WSCloseCode.ABNORMAL_CLOSURE)
    return aiohttp.WSCloseCode.GOING_AWAY if broken else source.close_code or 0
