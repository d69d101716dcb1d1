"""Which request loads a model, and sending it.

The server never shows the path that it loaded. So the request is the last that we sent, if that
load is still in force. Otherwise it is the last that passed through the proxy, or else the model's
entry in the config file.
"""

import asyncio
import contextlib
import re
from pathlib import Path

from sampleguard.backends import Backend
from sampleguard.codec import Json, as_text, encode
from sampleguard.errors import SetupError
from sampleguard.models.folders import Folders
from sampleguard.recovery import links
from sampleguard.recovery.record import Record
from sampleguard.settings import Settings, state_folder
from sampleguard.upstream.client import Client
from sampleguard.upstream.monitor import Monitor
from sampleguard.upstream.served import ServedModel

_UNLOAD_SECONDS = 60
_NO_MODEL = re.compile(r"not (find|open)|no such file|does(n.t| not) exist|repo id", re.IGNORECASE)


class LoadFailed(Exception):
    def __init__(self, status: int, said: str) -> None:
        lines = [line.strip() for line in said.splitlines() if line.strip()]
        super().__init__(
            f"the load failed with HTTP {status}: {(lines or ['no reason'])[-1][:300]}"
        )
        self.status = status
        self.found_no_model = bool(_NO_MODEL.search(said))


class NotOurs(Exception):
    """Someone else has loaded or unloaded the model."""


class Loader:
    def __init__(
        self, settings: Settings, client: Client, monitor: Monitor, folders: Folders | None
    ) -> None:
        self.monitor, self.folders, self.address = monitor, folders, client.address
        self.state = state_folder() / "loads" / client.address.key
        self._client = client
        self._timeout = settings.max_timeout

    def record(self, model: str) -> Record:
        return Record.read(self.state, model)

    def is_ours(self, model: ServedModel, record: Record) -> bool:
        """Whether the model's latest load came from the record's request."""
        loaded_at = model.load.backend.listing(model.name).loaded_at
        return bool(loaded_at) and loaded_at == record.loaded_at and bool(record.sent)

    async def known_request(self, model: ServedModel) -> Json:
        """The operator's own request. It is empty if that is not known."""
        request = model.load_request
        if not request and self.folders:
            with contextlib.suppress(SetupError):
                request = await asyncio.to_thread(self.folders.load_request, model.name)
        taken = model.load.backend.snapshot.load_keys
        return {key: value for key, value in request.items() if key in taken or not taken}

    async def doubt_about(self, model: ServedModel, request: Json) -> str:
        """Why the server might not find the model by this known request, if it might not."""
        if model.load_request or not self.folders:
            return ""
        if unset := re.search(r"\$\{\w+\}", encode(request).decode()):
            return f"its entry uses {unset[0]}, which is not set here"
        path, written = request["model_path"], self.folders.as_written(model.name).get("model_path")
        if path == written or not model.is_served:
            return ""
        if await asyncio.to_thread(links.server_sees, self.address, Path(path)):
            return ""
        return f"its model_path, {written}, means {path} here, and the server may not find that"

    async def load(self, record: Record, request: Json) -> None:
        """Raises LoadFailed, NotOurs, ApiError or TRANSPORT_ERRORS.

        The server refuses a name that it still has, so that is unloaded first.
        """
        name = record.model
        async with asyncio.timeout(self._timeout):
            while name in (backend := await self.monitor.look_afresh()).snapshot.loading:
                await asyncio.sleep(0.1)
        if record.original and not _is_as_left(backend, record):
            raise NotOurs
        record.sent, record.loading, record.note = request, True, ""
        record.write(self.state)
        if _has(backend, name):
            try:
                await self._post(backend.unload_path, {backend.name_in_loads: name})
            except LoadFailed:
                # An earlier unload, such as an interrupted trial's, may have just finished.
                if _has(await self.monitor.look_afresh(), name):
                    raise
            async with asyncio.timeout(_UNLOAD_SECONDS):
                while _has(await self.monitor.look_afresh(), name):
                    await asyncio.sleep(0.1)
        try:
            await self._post(backend.load_path, request)
        except LoadFailed as failure:
            # A load that the server began, and that failed, leaves the name marked as failed.
            now = (await self.monitor.look_afresh()).snapshot
            taken = name in (now.models or ()) or name in now.loading
            if taken or (failure.status == 500 and name not in now.failed | now.dropped):
                raise NotOurs from None
            raise
        if not _is_as_left(backend := await self.monitor.look_afresh(), record):
            raise NotOurs
        record.loading, record.loaded_at = False, backend.listing(name).loaded_at
        record.write(self.state)

    async def _post(self, path: str, body: Json) -> None:
        answer = await self._client.ask_json(path, body, timeout=self._timeout)
        if answer.status != 200:
            raise LoadFailed(answer.status, as_text(answer.body.get("detail")))


def agrees(backend: Backend, model: str, request: Json) -> bool:
    """Whether a load could have come from this request, by all that the server shows of it."""
    listing = backend.listing(model)
    same = (
        str(it).lower() == str(request.get(key, it)).lower() for key, it in listing.shown.items()
    )
    return all(same) and (listing.runtime_config or {}) == (request.get("runtime_config") or {})


def _is_as_left(backend: Backend, record: Record) -> bool:
    name = record.model
    if name not in (backend.models or ()):
        return record.loading or name in backend.snapshot.dropped
    is_same = backend.listing(name).loaded_at == record.loaded_at
    return is_same or (record.loading and agrees(backend, name, record.sent))


def _has(backend: Backend, model: str) -> bool:
    return model in (backend.models or ()) or model in backend.snapshot.failed
