"""Our own routes."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from sampleguard.codec import encode
from sampleguard.core import Core
from sampleguard.errors import ApiError
from sampleguard.server.relay import Relay
from sampleguard.server.shutdown import Shutdown
from sampleguard.status.document import status
from sampleguard.status.metrics import Metrics
from sampleguard.status.page import SECURITY_POLICY, page
from sampleguard.status.recent import Recent
from sampleguard.upstream.client import TRANSPORT_ERRORS
from sampleguard.upstream.served import ServedModel

_UNCACHED = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def is_ours(path: str) -> bool:
    return path in ("/metrics", "/sampleguard") or path.startswith("/sampleguard/")


@dataclass(frozen=True)
class Admin:
    _core: Core
    _relay: Relay
    _metrics: Metrics
    _recent: Recent
    _shutdown: Shutdown

    async def handle(self, request: web.BaseRequest, path: str) -> web.StreamResponse:
        if request.method not in ("GET", "HEAD"):
            raise ApiError(405, "This route only takes GET.", headers=[("Allow", "GET, HEAD")])
        match path:
            case "/metrics":
                headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
                return web.Response(body=generate_latest(self._metrics.registry), headers=headers)
            case "/sampleguard":
                headers = _UNCACHED | {"Content-Security-Policy": SECURITY_POLICY}
                text = page(await status(self._core, self._metrics, self._recent))
                return web.Response(text=text, content_type="text/html", headers=headers)
            case "/sampleguard/status":
                return _json(await status(self._core, self._metrics, self._recent))
            case "/sampleguard/healthz":
                return _json({"alive": True})
            case "/sampleguard/readyz":
                return await self._readiness()
            case "/sampleguard/upstream/metrics":
                query = request.rel_url.raw_query_string
                return await self._relay.forward(request, f"/metrics{'?' * bool(query)}{query}")
        raise ApiError(404, "The proxy has no such route.", code="route_not_found")

    async def _readiness(self) -> web.Response:
        if self._shutdown.begun:
            return _json({"ready": False, "why": "the proxy is shutting down"}, 503)
        with contextlib.suppress(ApiError):
            await self._core.monitor.current()
        backend = self._core.monitor.backend
        if not (backend and self._core.monitor.reachable):
            return _json({"ready": False, "why": "the server is unreachable"}, 503)
        if (backend.unloads or backend.ready_path) and backend.models == {}:
            return _json({"ready": False, "why": "the server has no model loaded"}, 503)
        if backend.ready_path and await self._says_not_ready(backend.ready_path):
            return _json({"ready": False, "why": "the server is still loading its models"}, 503)
        if _all_refused(self._core.monitor.models.values()):
            return _json({"ready": False, "why": "every chat model is refused as broken"}, 503)
        return _json({"ready": True})

    async def _says_not_ready(self, path: str) -> bool:
        try:
            return (await self._core.client.ask(path, timeout=2)).status == 503
        except TRANSPORT_ERRORS:
            return False  # It may only be busy, and the monitor judges whether it is reachable.


def _all_refused(models: Iterable[ServedModel]) -> bool:
    refusals = [each.load.refusal for each in models if each.is_served and each.load.is_for_chat]
    return bool(refusals) and all(each and not each.tokens for each in refusals)


def _json(document: object, status: int = 200) -> web.Response:
    return web.Response(
        status=status, body=encode(document), content_type="application/json", headers=_UNCACHED
    )
