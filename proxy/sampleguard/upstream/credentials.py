"""A caller's credentials, and whether the server still takes them."""

import hashlib
import re
import time

from cachetools import LRUCache
from multidict import CIMultiDict

from sampleguard.apis import CHAT, Api
from sampleguard.apis.reading import server_error
from sampleguard.backends import Backend
from sampleguard.codec import encode
from sampleguard.errors import ApiError
from sampleguard.upstream.client import TRANSPORT_ERRORS, Client
from sampleguard.upstream.monitor import Monitor

GOOD_FOR = 60
_NO_SUCH_ROUTE = (400, 404, 405)
_BAD_BODY = (400, 404, 412, 422, 500)

# A key may travel in any header, so all count but these, which say nothing of who is asking.
_NO_CREDENTIAL = re.compile(
    r"accept(-language|-charset)?|content-type|user-agent|referer|cache-control|pragma|priority"
    r"|date|dnt|via|forwarded|x-forwarded-(for|host|port|proto|scheme|server)|x-real-ip|cf-ray"
    r"|(x-)?(client-)?(request|correlation)-id|idempotency-key|traceparent|tracestate|baggage|b3"
    r"|sentry-trace|x-amzn-trace-id|x-request-start|x-(b3|datadog|envoy|stainless|sampleguard)-.*"
    r"|sec-.*"
)


def fingerprint(headers: CIMultiDict[str], query: str) -> str:
    pairs = ((name.lower(), value) for name, value in headers.items())
    kept = sorted(pair for pair in pairs if not _NO_CREDENTIAL.fullmatch(pair[0]))
    return hashlib.sha256(ascii([kept, query]).encode()).hexdigest()


class Credentials:
    def __init__(self, client: Client, monitor: Monitor, *, translates: bool) -> None:
        self._translates = translates
        self._client = client
        self._monitor = monitor
        self._accepted: LRUCache[str, float] = LRUCache(4096)
        self._has_refused = False

    @property
    def are_wanted(self) -> bool:
        backend, gave_key = self._monitor.backend, "Authorization" in self._client.own_headers
        return gave_key or self._has_refused or bool(backend and backend.snapshot.wants_key)

    def accepted(self, who: str, when: float) -> None:
        self._accepted[who] = max(when, self._accepted.get(who, when))

    def refused(self, who: str) -> None:
        self._accepted.pop(who, None)
        self._has_refused = True

    async def check(
        self, headers: CIMultiDict[str], query: str, api: Api, *, always: bool = False
    ) -> None:
        """Raises the server's refusal of these credentials. Nothing is generated.

        Call it before work that may be costly. It asks only a server that is known to want a key,
        and other failures pass. With `always`, it asks any server, and no failure passes.
        """
        backend = self._monitor.backend or await self._monitor.current()
        if not (always or self.are_wanted):
            return
        if api.translatable and (api.name not in backend.apis or self._translates):
            headers, api = CIMultiDict(headers, **api.as_chat_headers(headers)), CHAT
        try:
            await self._ask(headers, query, backend, api)
        except ApiError as error:
            if always or error.status in (401, 403):
                raise

    async def _ask(self, headers: CIMultiDict[str], query: str, backend: Backend, api: Api) -> None:
        who, now = fingerprint(headers, query), time.monotonic()
        if who in self._accepted and now - self._accepted[who] < GOOD_FOR:
            return
        headers = CIMultiDict(headers)
        headers["User-Agent"] = self._client.own_headers["User-Agent"]
        headers["Content-Type"] = "application/json"
        # Some servers list their models for anyone, and some read a body before they read a key.
        # Each may say that there is no such route, or no such body, but not turn the caller away.
        for path, body, harmless in (
            ("models", None, _NO_SUCH_ROUTE if backend.models is None else ()),
            (api.path, None, _NO_SUCH_ROUTE)
            if backend.get_needs_auth
            else (api.path, b"{}", _BAD_BODY),
        ):
            try:
                answer = await self._client.ask(f"{backend.prefix}/{path}{query}", headers, body)
            except TimeoutError as error:
                raise self._client.unreachable(error) from error
            except TRANSPORT_ERRORS as error:
                raise self._monitor.connection_failed(error) from error
            if answer.status >= 300 and answer.status not in harmless:
                status = answer.status if answer.status >= 400 else 401  # As to a login page.
                raise server_error(status, encode(answer.body) if answer.body else b"")
        self.accepted(who, now)
