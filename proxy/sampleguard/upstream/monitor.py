"""The server monitor: the last snapshot of the server, and a state for each of its models.

A model is in one of five states:

    loading    The server is loading it.
    loaded     It can be asked.
    stalled    It is listed, but a generation timed out. An answer or a new load ends this.
    unloaded   The server no longer lists it.
    dropped    The server unloaded it because a generation failed.

Only the monitor changes a state, and it announces each change to its listeners. A model that was
loaded again between two looks is announced too, with `new_load`.

Whether the server is reachable is separate, and erases nothing: when it is back, the new snapshot
is compared with the last one.

The monitor looks at the server on a timer, and when a request finds that nothing was heard from it
for a second. Requests that follow one another cause no looks of their own.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import structlog

from sampleguard.backends import Backend
from sampleguard.errors import ApiError
from sampleguard.tasks import cancel_all
from sampleguard.upstream.client import TRANSPORT_ERRORS, Client
from sampleguard.upstream.identify import Identifier, is_same

log = structlog.get_logger()

State: TypeAlias = Literal["loading", "loaded", "stalled", "unloaded", "dropped"]

UNKNOWN = "unknown"
"""Stands for a name that only a caller has used, in metrics, the log and the status."""

_FRESH = 1.0  # No server restarts faster than this.
_POLL_CLOSELY, _POLL_IDLY = 1, 10
_MOST_LEARNT_NAMES = 1024


@dataclass(frozen=True)
class ModelChange:
    backend: Backend
    model: str
    state: State
    new_load: bool = False
    cause: str | None = None
    """For a dropped model, the class of the failure that came just before, if one was seen."""


class Monitor:
    def __init__(self, client: Client, kind: str) -> None:
        self.backend: Backend | None = None
        """The server as it was last seen. None until it has been identified."""
        self.reachable = False
        self.states: dict[str, State] = {}
        """By the server's own names for its models, in the order in which they appeared."""
        self.causes: dict[str, str] = {}
        """By model, the class of a failure since which it has not answered or been loaded."""
        self.on_server: list[Callable[[Backend], None]] = []
        """Called when the server is first found, and when it has another kind or version."""
        self.on_model: list[Callable[[ModelChange], None]] = []
        self._client = client
        self._identifier = Identifier(client, kind)
        self._looking: asyncio.Task[Backend | ApiError] | None = None
        self._looked = self._answered = -math.inf
        self._must_identify = True
        self._said_unreachable = False
        self._unlisted = UNKNOWN
        """The name of the one model of a server that lists none and takes any name."""

    def name_of(self, model: str) -> str:
        """The name under which a model is watched and shown. It is never a caller's own text."""
        return model if model in self.states else self._unlisted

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

    async def refresh(self) -> Backend:
        """Look now, or share the look that is under way. Raises if the server is unreachable."""
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._look())
        found = await asyncio.shield(self._looking)
        if isinstance(found, ApiError):
            raise ApiError(found.status, found.message, code=found.code)
        return found

    async def look_afresh(self) -> Backend:
        """Call this after changing the server: a look that is under way may miss the change."""
        if self._looking:
            await asyncio.shield(self._looking)
        return await self.refresh()

    async def poll(self, busy: Callable[[], bool]) -> None:
        """Runs for ever. `busy` says whether a generation is under way."""
        while True:
            in_use = busy() or self._answered > self._looked
            may_unload = self.backend is not None and self.backend.unloads and in_use
            closely = may_unload or not self.reachable or "loading" in self.states.values()
            if time.monotonic() - self._looked >= (_POLL_CLOSELY if closely else _POLL_IDLY):
                self._must_identify |= self._identifier.in_doubt
                with contextlib.suppress(ApiError):
                    await self.refresh()
            await asyncio.sleep(0.25)

    def answered(self, model: str, name_in_reply: str = "") -> None:
        """A generation came to its end."""
        self._answered = time.monotonic()
        self.causes.pop(model, None)
        backend = self.backend
        if backend and not backend.models and not backend.unloads and model not in self.states:
            self._learn_name(backend, model, name_in_reply)
        if self.states.get(name := self.name_of(model)) == "stalled":
            self._set(name, "loaded")

    def failed(self, model: str, cause: str) -> None:
        """A generation failed, so the server may drop the model, or may just have done so."""
        self.causes[model] = cause
        if self.states[model] == "dropped":
            self._announce(model, new_load=False)

    def stalled(self, model: str) -> None:
        """A generation timed out in silence."""
        if self.reachable and self.states.get(name := self.name_of(model)) == "loaded":
            self._set(name, "stalled")

    def connection_failed(self, cause: BaseException) -> ApiError:
        """Returns the caller's error. Whatever answers next may be another kind of server."""
        error = self._client.unreachable(cause)
        self._must_identify = True
        return self._lose(error) if error.code == "upstream_unreachable" else error

    async def close(self) -> None:
        await cancel_all([self._looking])

    async def _look(self) -> Backend | ApiError:
        known, identifier = self.backend, self._identifier
        try:
            settled = not (self._must_identify or identifier.newly_in_doubt)
            if known and settled:
                with contextlib.suppress(*TRANSPORT_ERRORS):
                    if await identifier.is_unchanged(known):
                        return known
            backend = await identifier.identify(known)
        except TRANSPORT_ERRORS as cause:
            return self._lose(self._client.unreachable(cause))
        except ApiError as error:
            return self._lose(error)
        finally:
            self._looked = time.monotonic()
        was_down = self._said_unreachable
        self.reachable, self._must_identify, self._said_unreachable = True, False, False
        if known and was_down:
            log.info("server reachable again")
        if known and is_same(backend, known):
            return known
        self._replace(known, backend)
        return backend

    def _lose(self, error: ApiError) -> ApiError:
        if not self._said_unreachable:
            log.warning("server unreachable", cause=error.message)
        self.reachable, self._must_identify, self._said_unreachable = False, True, True
        return error

    def _replace(self, before: Backend | None, backend: Backend) -> None:
        self.backend, now = backend, backend.snapshot
        had = dict(before.models or {}) if before else {}
        if not before or (before.name, before.version) != (backend.name, backend.version):
            had = {}
            for listener in self.on_server:
                listener(backend)
        if now.models is None:
            return
        if now.models:
            self._unlisted = UNKNOWN
            self.states.pop(UNKNOWN, None)
        for model in dict.fromkeys([*self.states, *now.models, *now.loading, *now.dropped]):
            if model in now.models:
                if had.get(model) != now.models[model]:
                    self._set(model, "loaded", new_load=True)
            elif model in now.loading:
                self._set(model, "loading")
            else:
                self._set(model, "dropped" if model in now.dropped else "unloaded")

    def _learn_name(self, backend: Backend, asked: str, name_in_reply: str) -> None:
        """With no list to go by, an answer shows that a name is real only if names are checked."""
        if backend.checks_names or (backend.snapshot.wants_key and not backend.any_name):
            name = asked
        elif self._unlisted in self.states:
            return
        else:
            echoed = asked.lower() in name_in_reply.lower()
            name = self._unlisted = name_in_reply if name_in_reply and not echoed else UNKNOWN
        if 0 < len(name) <= 512 and len(self.states) < _MOST_LEARNT_NAMES:
            self._set(name, "loaded", new_load=True)

    def _set(self, model: str, state: State, *, new_load: bool = False) -> None:
        if new_load:
            self.causes.pop(model, None)
        if self.states.get(model) != state or new_load:
            self.states[model] = state
            self._announce(model, new_load=new_load)

    def _announce(self, model: str, *, new_load: bool) -> None:
        assert self.backend
        change = ModelChange(
            self.backend, model, self.states[model], new_load, self.causes.get(model)
        )
        for listener in self.on_model:
            try:
                listener(change)
            except Exception:
                log.exception("a listener to the monitor failed")
