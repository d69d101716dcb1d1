"""The proxy as a whole: its listeners, which route goes where, and how it stops."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

import structlog
from aiohttp import web

from sampleguard.apis import COUNTING_ROUTES, api_at, plain_path
from sampleguard.backends import KINDS
from sampleguard.errors import ApiError, SetupError
from sampleguard.generation.core import Core
from sampleguard.policy import Library
from sampleguard.server import client_io, listing
from sampleguard.server.admin import Admin, is_ours
from sampleguard.server.handler import Handler
from sampleguard.server.metrics import Metrics, Shown
from sampleguard.server.relay import Relay, raw_target
from sampleguard.server.reload import Reloader
from sampleguard.settings import Settings
from sampleguard.tasks import keep_running

log = structlog.get_logger()

_NATIVE_ROUTES = {path for kind in KINDS.values() for path in kind.native_routes}


class Proxy:
    def __init__(self, settings: Settings, core: Core, reloader: Reloader) -> None:
        self.core = core
        self.url = self.admin_url = ""
        self._settings = settings
        self.reload_policies = partial(reloader.reload, core.policies, core.profiles)
        monitor = core.monitor
        shown = Shown(
            settings,
            core.client.address,
            monitor,
            core.findings,
            core.queue,
            core.policies,
            core.profiles,
        )
        metrics = Metrics(shown)
        core.reloads.on_attempt.append(metrics.reload_attempted)
        self._relay = Relay(settings, core.client, monitor)
        self._handler = Handler(
            settings, core.pipeline, monitor, core.watch, core.warnings, self._relay, metrics
        )
        self._admin = Admin(shown, core.client, self._relay, metrics)
        self._busy: set[asyncio.Task[None]] = set()

    async def public(self, request: web.BaseRequest) -> web.StreamResponse:
        settings, path = self._settings, raw_target(request).partition("?")[0]
        api = api_at(path) if request.method == "POST" else None
        if not api and is_ours(plain_path(path)):
            if not settings.admin_listen:
                return await self.admin(request)
            return client_io.error_response(ApiError(404, "This route is on the admin address."))
        self._busy.add(request.task)
        try:
            full = len(self._busy) > settings.max_requests
            if api and not await self._is_native(path):
                return await self._handler.handle(request, api, full=full)
            if full:
                raise client_io.overloaded(settings)
            if request.method == "POST" and path in COUNTING_ROUTES and not settings.observe:
                return await self._handler.count_tokens(request, COUNTING_ROUTES[path])
            lists_models = request.method == "GET" and path in listing.PATHS
            if lists_models and self.core.profiles.adds_names and not settings.observe:
                edit = partial(listing.with_further_names, self.core.profiles)
                return await self._relay.forward_edited(request, edit)
            target = await self._relay.target_of(request)
            if settings.reload_unloaded and request.method == "POST":
                return await self._relay_noting_loads(request, path, target)
            return await self._relay.forward(request, target)
        except ApiError as error:
            return client_io.error_response(error)
        finally:
            self._busy.discard(request.task)

    async def admin(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._admin.handle(request, plain_path(request.rel_url.raw_path))
        except ApiError as error:
            return client_io.error_response(error)

    async def _relay_noting_loads(
        self, request: web.BaseRequest, path: str, target: str
    ) -> web.StreamResponse:
        backend, reloads = self.core.monitor.backend, self.core.reloads
        if not backend or path not in (backend.load_path, backend.unload_path):
            return await self._relay.forward(request, target)
        data = await client_io.read_body(request, self._settings)
        response = await self._relay.forward(request, target, data)
        if path == backend.load_path and response.status == 200:
            reloads.saw_load(data)
        elif path == backend.unload_path and response.status not in (401, 403):
            reloads.saw_unload(data)
        return response

    async def _is_native(self, path: str) -> bool:
        """Whether this server has a route of its own at a generation API's path."""
        if path not in _NATIVE_ROUTES:
            return False
        try:
            return path in (await self.core.monitor.current()).native_routes
        except ApiError:
            return False  # The handler reports and counts the failure.

    async def finish(self) -> None:
        """Give open requests until the deadline, then cut them."""
        if self._busy:
            log.info("finishing open requests", requests=len(self._busy))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._settings.shutdown_timeout):
                while self._busy:
                    await asyncio.sleep(0.05)
        for task in self._busy:
            task.cancel()


@contextlib.asynccontextmanager
async def running(settings: Settings) -> AsyncIterator[Proxy]:
    reloader = Reloader(settings.policies)
    library = Library.load(settings.policies)
    idle = 11 * settings.caller_timeout  # Balancers keep an idle connection for up to 10 minutes.
    async with contextlib.AsyncExitStack() as stack:
        core = stack.push_async_exit(Core(settings, library))
        proxy = Proxy(settings, core, reloader)
        if settings.admin_listen:
            site = await _listen(stack, proxy.admin, "--admin-listen", settings.admin_listen, idle)
            proxy.admin_url = site.name
        site = await _listen(stack, proxy.public, "--listen", settings.listen, idle)
        proxy.url, proxy.admin_url = site.name, proxy.admin_url or site.name
        if core.client.address.is_at(proxy.url):
            raise SetupError("--upstream is the proxy's own address; give the server's")
        core.start()  # Only now, so that an error above is the only thing printed.
        log.info("listening", url=proxy.url, status=f"{proxy.admin_url}/sampleguard/")
        if settings.policies:
            follow = partial(reloader.follow, core.policies, core.profiles)
            following = asyncio.create_task(keep_running("policy reload", follow))
            stack.callback(following.cancel)
        try:
            yield proxy
        finally:
            await site.stop()
            await proxy.finish()


async def _listen(
    stack: contextlib.AsyncExitStack,
    handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
    flag: str,
    address: str,
    idle: float,
) -> web.BaseSite:
    host, _, port = address.removeprefix("http://").rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 65536):
        raise SetupError(f"{flag} must be HOST:PORT, such as 127.0.0.1:8400, not {address!r}")
    server = web.Server(
        handler,
        handler_cancellation=True,
        auto_decompress=False,
        access_log=None,
        keepalive_timeout=idle,
        max_line_size=1 << 16,
        max_field_size=1 << 16,
    )
    runner = web.ServerRunner(server, shutdown_timeout=0.5)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    site = web.TCPSite(runner, host.strip("[]") or "127.0.0.1", int(port), backlog=2048)
    try:
        await site.start()
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number).lower() if number and number > 0 else "no such address here"
        raise SetupError(f"cannot listen on {address}: {cause}") from None
    return site
