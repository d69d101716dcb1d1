"""The proxy as a whole: its listeners, which route goes where, and how it stops."""

import asyncio
import contextlib
import ipaddress
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

import structlog
from aiohttp import web

from sampleguard.apis import CHAT, COUNTING_ROUTES, Api, api_at, plain_path
from sampleguard.backends import KINDS
from sampleguard.core import Core
from sampleguard.errors import ApiError, SetupError
from sampleguard.policy import Library
from sampleguard.server import client_io, cors, listing
from sampleguard.server.access import Access
from sampleguard.server.admin import Admin, is_ours
from sampleguard.server.bodies import Bodies, Body
from sampleguard.server.cors import Cors
from sampleguard.server.handler import Handler
from sampleguard.server.relay import Relay, raw_target
from sampleguard.server.reload import Reloader
from sampleguard.server.shutdown import Shutdown, shutting_down
from sampleguard.settings import Settings
from sampleguard.status.metrics import Metrics
from sampleguard.status.recent import Recent
from sampleguard.tasks import keep_running

log = structlog.get_logger()

_NATIVE_ROUTES = {path for kind in KINDS.values() for path in kind.native_routes}
_KEY_HEADERS = ("Authorization", "X-Api-Key")


class Proxy:
    def __init__(self, settings: Settings, core: Core, reloader: Reloader) -> None:
        self.core = core
        self.url = self.admin_url = ""
        self._settings = settings
        self.reload_policies = partial(reloader.reload, core.policies, core.profiles)
        metrics, recent = Metrics(core), Recent()
        core.keeper.count = metrics.count
        self.shutdown = Shutdown()
        self.access = Access(core)
        self._bodies = Bodies(settings)
        self._cors = Cors(core.client, core.monitor)
        self._relay = Relay(settings, core.client, core.monitor, self._cors)
        self._handler = Handler(
            core, self._relay, metrics, recent, self._cors, self.shutdown, self._bodies
        )
        self._admin = Admin(core, self._relay, metrics, recent, self.shutdown)

    async def public(self, request: web.BaseRequest) -> web.StreamResponse:
        path = raw_target(request).partition("?")[0]
        api = api_at(path) if request.method == "POST" else None
        if not api and is_ours(plain_path(path)):
            if not self._settings.admin_listen:
                return await self.admin(request)
            return client_io.error_response(ApiError(404, "This route is on the admin address."))
        self.access.callers_send_keys |= any(each in request.headers for each in _KEY_HEADERS)
        refusal = self._refusal()
        self.shutdown.requests.add(request.task)
        try:
            refusal = refusal or await self.access.host_refusal(request, relayed=True)
            if api and not await self._is_native(path):
                return self._last(await self._handler.handle(request, api, refusal))
            if refusal:
                raise refusal
            return self._last(await self._pass_on(request, path))
        except ApiError as error:
            return self._last(await self._failed(request, error, COUNTING_ROUTES.get(path, CHAT)))
        except asyncio.CancelledError as cancelled:
            if request.writer.output_size:
                raise
            return self._last(await self._failed(request, self.shutdown.error_for(cancelled), CHAT))
        finally:
            self.shutdown.requests.discard(request.task)

    async def admin(self, request: web.BaseRequest) -> web.StreamResponse:
        path = plain_path(request.rel_url.raw_path)
        try:
            if refusal := await self.access.host_refusal(request, relayed="/upstream/" in path):
                raise refusal
            if path in ("/sampleguard", "/sampleguard/status") and not self._settings.admin_listen:
                await self.access.check_key(request)
            return self._last(await self._admin.handle(request, path))
        except ApiError as error:
            return client_io.error_response(error)

    def _refusal(self) -> ApiError | None:
        if self.shutdown.begun:
            return shutting_down()
        if len(self.shutdown.requests) >= self._settings.max_requests:
            return client_io.overloaded(self._settings)
        return None

    def _last(self, response: web.StreamResponse) -> web.StreamResponse:
        """After a shutdown has begun, a reply is the last on its connection."""
        if self.shutdown.begun:
            response.force_close()
        return response

    async def _failed(self, request: web.BaseRequest, error: ApiError, api: Api) -> web.Response:
        if (preflight := self._cors.last_preflight(request)) is not None:
            return preflight
        response = client_io.error_response(error, api)
        cors.expose(response.headers, await self._cors.allowed(request))
        return response

    async def _pass_on(self, request: web.BaseRequest, path: str) -> web.StreamResponse:
        """Any request that is no generation. All but a few are relayed as they are."""
        settings, profiles, posts = self._settings, self.core.profiles, request.method == "POST"
        if not settings.observe:
            if posts and path in COUNTING_ROUTES:
                return await self._handler.count_tokens(request, COUNTING_ROUTES[path])
            if request.method == "GET" and path in listing.PATHS:
                edit = partial(listing.completed, profiles)
                return await self._relay.forward_edited(request, edit)
        target = await self._relay.target_of(request)
        if posts and self.core.keeper.enabled:
            return await self._relay_noting_loads(request, path, target)
        return await self._relay.forward(request, target)

    async def _relay_noting_loads(
        self, request: web.BaseRequest, path: str, target: str
    ) -> web.StreamResponse:
        backend = self.core.monitor.backend
        if not backend or path not in (backend.load_path, backend.unload_path):
            return await self._relay.forward(request, target)
        with contextlib.closing(Body(self._bodies, request)) as incoming:
            data = await incoming.read()
            response = await self._relay.forward(request, target, data)
        self.core.keeper.saw(backend, path, data, response.status)
        return response

    async def _is_native(self, path: str) -> bool:
        """Whether this server has a route of its own at a generation API's path."""
        if path not in _NATIVE_ROUTES:
            return False
        try:
            return path in (await self.core.monitor.current()).native_routes
        except ApiError:
            return False  # The handler reports and counts the failure.


@contextlib.asynccontextmanager
async def running(settings: Settings) -> AsyncIterator[Proxy]:
    reloader = Reloader(settings.policies)
    library = Library.load(settings.policies)
    idle = 11 * settings.caller_timeout  # Balancers keep an idle connection for up to 10 minutes.
    async with contextlib.AsyncExitStack() as stack:
        core = stack.push_async_exit(Core(settings, library))
        proxy = Proxy(settings, core, reloader)
        listen = partial(_listen, stack, proxy.access)
        if settings.admin_listen:
            site = await listen(proxy.admin, "--admin-listen", settings.admin_listen, idle)
            proxy.admin_url = site.name
        site = await listen(proxy.public, "--listen", settings.listen, idle)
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
            finishing = proxy.shutdown.run(settings.shutdown_timeout)
            await asyncio.gather(finishing, site.stop(), core.keeper.close())


async def _listen(
    stack: contextlib.AsyncExitStack,
    access: Access,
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
    access.loopback += [at for at in runner.addresses if ipaddress.ip_address(at[0]).is_loopback]
    return site
