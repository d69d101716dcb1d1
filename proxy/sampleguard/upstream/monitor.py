"""The server monitor: the last snapshot of the server, and the models that it has named.

The monitor looks at the server on a timer, and when a request finds that nothing was heard from it
for a second. Requests that follow one another cause no looks of their own.

The server is unreachable if it refuses a connection, or sends nothing at all for `PATIENCE`
seconds. Some servers answer nothing while they read a long prompt, so silence does not count while
a request that was sent before it began is unanswered. Requests are still sent to a silent server.

An unreachable server keeps its snapshot. When it is back, the new one is compared with that.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable

import structlog
from cachetools import LRUCache

from sampleguard.backends import Backend
from sampleguard.errors import ApiError
from sampleguard.settings import Settings
from sampleguard.tasks import cancel_all
from sampleguard.upstream.client import TRANSPORT_ERRORS, Client
from sampleguard.upstream.identify import Identifier, is_same
from sampleguard.upstream.served import UNKNOWN, ServedModel, State

log = structlog.get_logger()

PATIENCE = 15.0
POLL_CLOSELY, POLL_IDLY = 1.0, 10.0
_FRESH = 1.0  # No server restarts faster than this.
_LONGEST_WAIT = 2
"""For a look at a known server. After that, a request goes on with the last snapshot."""
_MOST_LEARNT_NAMES = 1024


class Monitor:
    def __init__(self, client: Client, settings: Settings) -> None:
        self.backend: Backend | None = None
        """The server as it was last seen. None until it has been identified."""
        self.reachable = False
        self.models: dict[str, ServedModel] = {}
        """By the server's own names for them, in the order in which they appeared."""
        self.on_change: Callable[[ServedModel], None] = lambda model: None
        """Called when a model has a new load or a new state."""
        self.heard = -math.inf
        """When the server last sent anything."""
        self.unanswered: dict[object, float] = {}
        """When each request was sent for which the server has written no text yet."""
        self._client = client
        self._identifier = Identifier(client, settings.backend)
        self._settings = settings
        self._looking: asyncio.Task[Backend | ApiError] | None = None
        self._look_began = self._looked = self._answered = -math.inf
        self._must_identify = True
        self._lost = self._has_stopped = False
        self._unlisted_models: LRUCache[str, ServedModel] = LRUCache(256)
        self._unlisted = ServedModel(UNKNOWN, Backend(), settings)

    def model(self, name: str) -> ServedModel:
        """A name that the server has not shown to be real has a model too, with no state."""
        if not (model := self.models.get(name) or self._unlisted_models.get(name)):
            model = self._unlisted_models[name] = ServedModel(
                name, self.backend or Backend(), self._settings
            )
        return model

    def watched(self, name: str) -> ServedModel:
        """The model under which a name is watched and shown. Its name is never a caller's text."""
        return self.models.get(name, self._unlisted)

    async def current(self, model: str = "") -> Backend:
        """The server, looked at again if it has been quiet or did not list `model`."""
        backend, now = self.backend, time.monotonic()
        if not backend or self._must_identify or self._identifier.newly_in_doubt:
            return await self.refresh()
        quiet = now - max(self._looked, self._answered) > _FRESH
        unlisted = backend.models is not None and backend.own_name(model) not in backend.models
        if quiet or (unlisted and now - self._looked > _FRESH / 4):
            return await self.refresh()
        return backend

    async def refresh(self, *, patient: bool = False) -> Backend:
        """Look now, or share the look that is under way. Raises if the server is unreachable."""
        if self._looking is None or self._looking.done():
            self._looking, self._look_began = asyncio.create_task(self._look()), time.monotonic()
        looking = self._looking
        if self.backend and not (self._must_identify or patient):
            await asyncio.wait(
                [looking], timeout=self._look_began + _LONGEST_WAIT - time.monotonic()
            )
            if not (looking.done() or self._must_identify):
                return self.backend
        found = await asyncio.shield(looking)
        if isinstance(found, ApiError):
            raise ApiError(found.status, found.message, code=found.code)
        return found

    async def look_afresh(self) -> Backend:
        """Call this after changing the server: a look that is under way may miss the change."""
        if self._looking:
            await asyncio.shield(self._looking)
        return await self.refresh(patient=True)

    async def poll(self) -> None:
        while True:
            models = self.models.values()
            in_use = self._answered > self._looked or any(each.in_flight for each in models)
            may_unload = self.backend is not None and self.backend.unloads and in_use
            closely = may_unload or not self.reachable or any(m.state == "loading" for m in models)
            if time.monotonic() - self._looked >= (POLL_CLOSELY if closely else POLL_IDLY):
                self._must_identify |= self._identifier.in_doubt
                with contextlib.suppress(ApiError):
                    await self.refresh()
            await asyncio.sleep(0.25)

    def answered(self, name: str, name_in_reply: str = "") -> None:
        """A generation came to its end."""
        self._answered = self.heard = time.monotonic()
        backend = self.backend
        if backend and not backend.models and not backend.unloads and name not in self.models:
            self._learn_name(backend, name, name_in_reply)
        model = self.watched(name)
        model.cause = None
        if model.state == "stalled":
            self._set(model, "loaded")

    def failed(self, model: ServedModel, cause: str) -> None:
        """A generation failed, so the server may drop the model, or may just have done so."""
        model.cause = cause
        if model.state == "dropped":
            model.enter("dropped")

    def stalled(self, name: str) -> None:
        """A generation timed out in silence."""
        if self.reachable and (model := self.watched(name)).state == "loaded":
            self._set(model, "stalled")

    def connection_failed(self, cause: BaseException) -> ApiError:
        """Returns the caller's error. Whatever answers next may be another kind of server."""
        error = self._client.unreachable(cause)
        self._must_identify = True
        return self._lose(error, cause) if error.code == "upstream_unreachable" else error

    async def close(self) -> None:
        loads = [each.load for each in (*self.models.values(), *self._unlisted_models.values())]
        await cancel_all([self._looking, *(t for it in loads for t in (it.making, it.inspecting))])

    async def _look(self) -> Backend | ApiError:
        known, identifier = self.backend, self._identifier
        try:
            if known and not (self._must_identify or identifier.newly_in_doubt):
                try:
                    if await identifier.is_unchanged(known, PATIENCE):
                        return self._reach(known)
                except TimeoutError as cause:
                    if not self._is_busy():
                        self._lose(self._client.unreachable(cause), cause)
                    return known
                except TRANSPORT_ERRORS:
                    pass
            return self._reach(await identifier.identify(known))
        except (ApiError, *TRANSPORT_ERRORS) as cause:
            self._must_identify = True
            error = cause if isinstance(cause, ApiError) else self._client.unreachable(cause)
            return self._lose(error, cause)
        finally:
            self._looked = time.monotonic()

    def _is_busy(self) -> bool:
        last = self.heard
        return last > self._look_began or any(
            t < last + 2 * _FRESH for t in self.unanswered.values()
        )

    def _lose(self, error: ApiError, cause: BaseException) -> ApiError:
        if not self._lost:
            log.warning("server unreachable", cause=error.message)
        self.reachable, self._lost = False, True
        self._has_stopped |= isinstance(getattr(cause, "os_error", None), ConnectionRefusedError)
        return error

    def _reach(self, backend: Backend) -> Backend:
        known, restarted = self.backend, self._has_stopped
        if known and self._lost:
            log.info("server reachable again")
        self.reachable, self.heard = True, time.monotonic()
        self._must_identify = self._lost = self._has_stopped = False
        if known and is_same(backend, known) and not restarted:
            return known
        self.backend = backend
        if not known or (known.name, known.version) != (backend.name, backend.version):
            self._log_found(backend)
            self._unlisted_models.clear()
            restarted = True
        self._update_models(backend, restarted=restarted)
        return backend

    def _update_models(self, backend: Backend, *, restarted: bool) -> None:
        now = backend.snapshot
        if now.models:
            self._unlisted = ServedModel(UNKNOWN, backend, self._settings)
            self.models.pop(UNKNOWN, None)
        for name in dict.fromkeys([*self.models, *(now.models or ()), *now.loading, *now.dropped]):
            model = self.models[name] = self.model(name)
            if now.models is None:
                if restarted and not backend.unloads:
                    self._begin_load(model, backend)
            elif listed := now.models.get(name):
                same = model.is_served and listed == model.load.backend.listing(name)
                if not same or (restarted and not listed.loaded_at):
                    self._begin_load(model, backend)
            elif name in now.loading:
                self._set(model, "loading")
            else:
                self._set(model, "dropped" if name in now.dropped else "unloaded")

    def _learn_name(self, backend: Backend, asked: str, name_in_reply: str) -> None:
        """With no list to go by, an answer shows that a name is real only if names are checked."""
        checked = backend.checks_names or (backend.snapshot.wants_key and not backend.any_name)
        if not checked and self._unlisted.state:
            return
        echoed = asked.lower() in name_in_reply.lower()
        name = asked if checked else name_in_reply if name_in_reply and not echoed else UNKNOWN
        if 0 < len(name) <= 512 and len(self.models) < _MOST_LEARNT_NAMES:
            model = self.models[name] = self.model(name)
            self._unlisted = self._unlisted if checked else model
            self._begin_load(model, backend)

    def _begin_load(self, model: ServedModel, backend: Backend) -> None:
        model.begin_load(backend)
        self.on_change(model)

    def _set(self, model: ServedModel, state: State) -> None:
        if model.state != state:
            model.enter(state)
            self.on_change(model)

    def _log_found(self, backend: Backend) -> None:
        log.info(
            "server found",
            backend=backend.name,
            version=backend.version,
            url=f"{self._client.address}{backend.prefix}",
            models=None if backend.models is None else list(backend.models)[:64],
        )
        if backend.snapshot.wants_key:
            log.warning("the server wants a key; give --upstream-key so that the canary can run")
        elif backend.models is None:
            log.warning("the server has no list of models; if requests fail, check --upstream")
