"""Who gets in. The proxy is no more open than the server behind it."""

import asyncio
import base64
import contextlib
import hmac
import ipaddress
import re
import socket
from fnmatch import fnmatchcase

from aiohttp import web
from multidict import CIMultiDict

from sampleguard.apis import CHAT
from sampleguard.core import Core
from sampleguard.errors import ApiError

_LOCAL_NAMES = ("", "localhost", "*.localhost", "*.local", "*.internal")
_CHALLENGE = [("WWW-Authenticate", 'Basic realm="sampleguard"')]


class Access:
    def __init__(self, core: Core) -> None:
        self.loopback: list[object] = []
        """The socket addresses of the listeners that are bound to loopback."""
        self.callers_send_keys = False
        """If so, the server may want one, even though it lists its models for anyone."""
        self._core = core
        self._is_locked: bool | None = None
        """Whether the server refused when it was last asked with no key."""
        typed = ",".join(core.settings.allow_host).split(",")
        self._hosts = [*_LOCAL_NAMES, *map(_host, [socket.gethostname(), *typed])]

    async def host_refusal(self, request: web.BaseRequest, *, relayed: bool) -> ApiError | None:
        """Against DNS rebinding. The server cannot check, as it never sees the caller's Host."""
        host, monitor = _host(request.headers.get("Host", "")), self._core.monitor
        is_allowed = any(fnmatchcase(host, each) for each in self._hosts) or _is_private(host)
        if is_allowed or request.get_extra_info("sockname") not in self.loopback:
            return None
        try:
            backend = monitor.backend or (await monitor.current() if relayed else None)
        except ApiError as error:
            return error
        if not (backend and backend.checks_host):
            return None
        message = "The request's Host is not a local name. To allow it, give --allow-host."
        return ApiError(403, message, code="host_not_allowed")

    async def check_key(self, request: web.BaseRequest) -> None:
        """For the status. If the server cannot be asked, what is known of it holds."""
        core, key = self._core, _key(request.headers.get("Authorization", ""))
        if (own := core.settings.upstream_key) and hmac.compare_digest(key, own):
            return
        headers = CIMultiDict({"Authorization": f"Bearer {key}"} if key else {})
        try:
            async with asyncio.timeout(2):  # The page waits 2.5 s for a refresh.
                if not core.monitor.backend:
                    await core.monitor.current()
                if core.credentials.are_wanted or self.callers_send_keys:
                    await core.credentials.check(headers, "", CHAT, always=True)
                    self._is_locked = self._is_locked if key else False
            return
        except (ApiError, TimeoutError) as error:
            if isinstance(error, ApiError) and error.status in (401, 403):
                self._is_locked = self._is_locked if key else True
            elif not (core.credentials.are_wanted if self._is_locked is None else self._is_locked):
                return
            elif key and not own:
                message = "The server cannot check this key now, and there is no --upstream-key."
                raise ApiError(502, message, code="upstream_unreachable") from None
        message = "Give the server's key, as a bearer token or as the password."
        raise ApiError(401, message, code="invalid_api_key", headers=_CHALLENGE)


def _host(text: str) -> str:
    return re.sub(r"^https?://|^\[(?=.+\])|\]?(:\d+)?/?$", "", text.strip().lower())


def _is_private(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return not ipaddress.ip_address(host).is_global
    return False


def _key(authorization: str) -> str:
    """A bearer token or Basic's password. Empty if it is not text that a header can hold."""
    scheme, _, key = authorization.partition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            key = base64.b64decode(key).decode().partition(":")[2]
    return key.strip() if key.isascii() and key.isprintable() else ""
