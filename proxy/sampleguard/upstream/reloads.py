"""--reload-unloaded: loads a model again when the server has dropped it, or its worker hangs.

A model has at most one recovery, a task that makes attempts until one works. The rules:

1. An attempt is made only while the server still shows the fault. Once an operator has unloaded
   or loaded the model, the recovery ends. It also ends if the server refuses the proxy's key.
2. Each attempt within ten minutes of the last waits twice as long, since a GPU's memory may stay
   taken after a failure.
3. Requests wait for a first attempt that is made soon. Otherwise they are refused meanwhile.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable

import structlog

from sampleguard.backends import Backend
from sampleguard.codec import Json, as_text, decode_object
from sampleguard.errors import ApiError, SetupError
from sampleguard.models.folders import Folders
from sampleguard.settings import Settings
from sampleguard.tasks import cancel_all
from sampleguard.upstream.client import TRANSPORT_ERRORS, Client
from sampleguard.upstream.monitor import Monitor
from sampleguard.upstream.served import ServedModel

log = structlog.get_logger()

FIRST_PAUSE, LONGEST_PAUSE = 5.0, 600
_WORTH_WAITING = 30
_UNLOAD_SECONDS = 60


class Reloads:
    def __init__(
        self, settings: Settings, client: Client, monitor: Monitor, folders: Folders | None
    ) -> None:
        self.on_attempt: Callable[[str, str], None] = lambda model, outcome: None
        """Called with the model, and `loaded` or `failed`."""
        self._enabled = settings.reload_unloaded
        self._timeout = settings.max_timeout
        self._client = client
        self._monitor = monitor
        self._folders = folders

    def saw(self, backend: Backend, path: str, data: bytes, status: int) -> None:
        """An operator's load or unload passed through the proxy, and got this status."""
        request = decode_object(data) or {}
        model = self._monitor.model(as_text(request.get(backend.name_in_loads)))
        if path == backend.load_path:
            if status == 200:
                model.load_request = request
        elif status not in (401, 403) and model.recovery.task:
            model.recovery.task.cancel()

    def start_if_needed(self, model: ServedModel) -> None:
        recovery, faulty = model.recovery, model.state in ("dropped", "stalled")
        if self._enabled and faulty and model.load.backend.load_path and not recovery.at_work:
            decided = recovery.decided = asyncio.Event()
            recovery.task = asyncio.create_task(self._recover(model))
            recovery.task.add_done_callback(lambda _: decided.set())

    async def close(self) -> None:
        self._enabled = False
        await cancel_all(model.recovery.task for model in self._monitor.models.values())

    async def _recover(self, model: ServedModel) -> None:
        recovery, name = model.recovery, model.name
        if not (request := await self.load_request(model)):
            how = "Add it to the config file in" if self._folders else "Give the config file to"
            remedy = f"{how} --models, or load it through the proxy."
            log.error("not reloaded: its load request is unknown", model=name, remedy=remedy)
            return
        if time.monotonic() - recovery.last_attempt > LONGEST_PAUSE:
            recovery.pause = 0
        while True:
            if recovery.pause > _WORTH_WAITING:
                recovery.decided.set()
            await asyncio.sleep(recovery.pause)
            try:
                backend = await self._monitor.look_afresh()
                if not (model.state in ("dropped", "stalled") or name in backend.snapshot.failed):
                    return
                log.info("loading the model again", model=name)
                status = await self.load(name, request)
            except (ApiError, *TRANSPORT_ERRORS):
                status = 502
            recovery.last_attempt = time.monotonic()
            recovery.pause = min(recovery.pause * 2 or FIRST_PAUSE, LONGEST_PAUSE)
            self.on_attempt(name, "loaded" if status == 200 else "failed")
            if status == 200:
                log.info("model loaded again", model=name)
                return
            if status in (401, 403):
                log.error("reload failed", model=name, status=status, remedy="Give --upstream-key.")
                return
            remedy = "See the server's log."
            log.error(
                "reload failed", model=name, status=status, pause=recovery.pause, remedy=remedy
            )
            recovery.decided.set()

    async def load_request(self, model: ServedModel) -> Json:
        """The request that loads it as it last was. Empty if that is not known."""
        request = model.load_request
        if not request and self._folders:
            with contextlib.suppress(SetupError):
                request = await asyncio.to_thread(self._folders.load_request, model.name)
        if taken := model.load.backend.snapshot.load_keys:
            request = {key: value for key, value in request.items() if key in taken}
        in_force = model.load.backend.listing(model.name).runtime_config
        if request and in_force is not None and in_force != request.get("runtime_config", {}):
            return request | {"runtime_config": in_force}
        return request

    async def load(self, model: str, request: Json) -> int:
        """Returns the server's status. It refuses a name that it still has, so that is unloaded."""
        async with asyncio.timeout(self._timeout):
            while model in (backend := await self._monitor.look_afresh()).snapshot.loading:
                await asyncio.sleep(0.1)
        if _has(backend, model):
            unload = {backend.name_in_loads: model}
            if (status := await self._post(backend.unload_path, unload)) != 200:
                return status
            async with asyncio.timeout(_UNLOAD_SECONDS):
                while _has(await self._monitor.look_afresh(), model):
                    await asyncio.sleep(0.1)
        status = await self._post(backend.load_path, request)
        await self._monitor.look_afresh()
        return status

    async def _post(self, path: str, body: Json) -> int:
        return (await self._client.ask_json(path, body, timeout=self._timeout)).status


def _has(backend: Backend, model: str) -> bool:
    return model in (backend.models or ()) or model in backend.snapshot.failed
