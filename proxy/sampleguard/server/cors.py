"""CORS headers for replies that the proxy begins itself: its errors, and streams that start early.

The proxy has no CORS settings. It allows a web page what the server allows it, which it learns from
the server's replies, or by sending a preflight request. While the server cannot be asked, its last
answer holds.
"""

import asyncio
import contextlib
import time

from aiohttp import web
from cachetools import LRUCache
from multidict import CIMultiDict, MultiMapping

from sampleguard.apis import CHAT
from sampleguard.upstream.client import TRANSPORT_ERRORS, Client
from sampleguard.upstream.headers import cors_in
from sampleguard.upstream.monitor import Monitor

_ORIGIN = "Access-Control-Allow-Origin"
_ASKED = ("Access-Control-Request-Method", "Access-Control-Request-Headers")
_GOOD_FOR = 60


class Cors:
    def __init__(self, client: Client, monitor: Monitor) -> None:
        self._client = client
        self._monitor = monitor
        self._known: LRUCache[tuple[str, ...], tuple[float, dict[str, str]]] = LRUCache(256)

    def learn(self, request: web.BaseRequest, reply: MultiMapping[str]) -> None:
        """`reply` holds the server's headers for this request."""
        if "Origin" in request.headers:
            allowed = cors_in(reply)
            self._keep(_key(request), allowed)
            if request.method == "OPTIONS" and _ORIGIN in reply:
                self._keep((request.headers["Origin"],), allowed)

    def last_preflight(self, request: web.BaseRequest) -> web.Response | None:
        """If the preflight fails, a browser never sends the request that would get the error."""
        _, allowed = self._known.get(_key(request), (0, {}))
        is_preflight = request.method == "OPTIONS" and _ASKED[0] in request.headers
        return web.Response(status=204, headers=allowed) if is_preflight and allowed else None

    async def allowed(self, request: web.BaseRequest) -> dict[str, str]:
        """Takes under a second."""
        if not (origin := request.headers.get("Origin")):
            return {}
        key = (origin,)
        if key not in self._known or time.monotonic() - self._known[key][0] > _GOOD_FOR:
            with contextlib.suppress(ValueError, *TRANSPORT_ERRORS):
                await self._ask(origin)
        known = CIMultiDict(self._known.get(key, (0, {}))[1])
        names = (_ORIGIN, "Access-Control-Allow-Credentials")
        return {name: known[name] for name in names if name in known} | {"Vary": "Origin"}

    async def _ask(self, origin: str) -> None:
        prefix = self._monitor.backend.prefix if self._monitor.backend else "/v1"
        url = self._client.address.url(f"{prefix}/{CHAT.path}")
        headers = self._client.own_headers | {"Origin": origin, _ASKED[0]: "POST"}
        session = self._client.session(reuse=False)
        async with (
            asyncio.timeout(0.8),
            session.options(url, headers=headers, allow_redirects=False) as reply,
        ):
            if reply.status < 500:
                self._keep((origin,), cors_in(reply.headers))

    def _keep(self, key: tuple[str, ...], headers: dict[str, str]) -> None:
        self._known[key] = (time.monotonic(), headers)


def expose(headers: CIMultiDict[str], allowed: dict[str, str]) -> None:
    """Complete a reply's headers, and let a page that may read the reply read ours too."""
    if _ORIGIN not in headers:
        headers.update(allowed)
    if _ORIGIN in headers:
        ours = [n for n in headers if n.startswith("X-Sampleguard-") or n == "Retry-After"]
        if ours:
            headers.add("Access-Control-Expose-Headers", ", ".join(ours))


def _key(request: web.BaseRequest) -> tuple[str, ...]:
    asked = _ASKED if request.method == "OPTIONS" else ()
    return tuple(request.headers.get(name, "") for name in ("Origin", *asked))
