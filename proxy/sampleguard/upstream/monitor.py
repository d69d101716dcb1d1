"""Which server is there, and which models it has: found out, and kept true."""

import asyncio
import time
from collections.abc import Callable, Iterable

import structlog

from sampleguard import backends
from sampleguard.backends import Answer, Backend
from sampleguard.backends.base import MODELS
from sampleguard.errors import ApiError
from sampleguard.upstream.client import TRANSPORT_ERRORS, Client

log = structlog.get_logger()

UNKNOWN = "unknown"
MAX_LABELS = 64

# No server restarts faster than this, so word from it that is this fresh still holds.
_FRESH = 1.0


class Monitor:
    def __init__(
        self, client: Client, kind: str, changed: Callable[[Backend | None, Backend], None]
    ) -> None:
        """`changed` gets the server as it was, or None if it was unreachable, and as it is."""
        self.backend: Backend | None = None
        """None until the server is identified, and again from when it is unreachable."""
        self.last: Backend | None = None
        self.labels: dict[str, None] = {}
        """The models whose names may go into metrics and logs."""
        self.wants_key = False
        self._client = client
        self._kind = kind
        self._changed = changed
        self._answers: dict[str, Answer] = {}
        self._asked = self._heard = -_FRESH
        self._looking: asyncio.Task[Backend | ApiError] | None = None
        self._complained = False

    @property
    def age(self) -> float:
        return time.monotonic() - self._asked

    async def current(self, model: str = "") -> Backend:
        """The server, looked at again if it has been quiet, or if `model` is news to us."""
        backend = self.backend
        if backend is None or time.monotonic() - self._heard > _FRESH:
            return await self.refresh()
        unlisted = backend.models is not None and backend.own_name(model) not in backend.models
        return await self.refresh() if unlisted and self.age > _FRESH / 4 else backend

    async def refresh(self, *, thorough: bool = False) -> Backend:
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._look(thorough))
        found = await asyncio.shield(self._looking)
        if isinstance(found, ApiError):
            raise ApiError(found.status, found.message, code=found.code)
        return found

    def answered(self, model: str) -> None:
        self._heard = time.monotonic()
        if self.backend and not self.backend.models and not self.backend.unloads:
            self._admit([model])

    def lost(self, error: BaseException) -> ApiError:
        """Forget the server: whatever answers next may be of another kind."""
        return self._lose(self._client.unreachable(error))

    def label(self, model: str) -> str:
        return model if model in self.labels else UNKNOWN

    async def close(self) -> None:
        if self._looking:
            self._looking.cancel()
            await asyncio.wait([self._looking])

    async def _look(self, thorough: bool) -> Backend | ApiError:
        try:
            if (known := self.backend) and await self._unchanged(known, thorough):
                return known
            return await self._identify()
        except TRANSPORT_ERRORS as error:
            return self.lost(error)
        finally:
            self._asked = self._heard = time.monotonic()

    async def _unchanged(self, known: Backend, thorough: bool) -> bool:
        try:
            for path in known.health_paths if thorough else known.health_paths[:1]:
                self._answers[path] = await self._client.ask(path, timeout=2)
        except TimeoutError:
            return True  # Busy is not gone.
        now = backends.identify(self._answers, self._kind)
        return _facts(now) == _facts(known) and self.backend is known

    async def _identify(self) -> Backend | ApiError:
        paths = backends.probes(self._kind)
        results = await asyncio.gather(*map(self._client.ask, paths), return_exceptions=True)
        answers = {p: r for p, r in zip(paths, results, strict=True) if isinstance(r, Answer)}
        backend = backends.identify(answers, self._kind)
        if not backend.known or not answers:
            # With no answer, or only a gateway's, nothing says that it is safe to call it generic.
            if isinstance(results[0], BaseException):
                raise results[0]
            if (status := results[0].status) in (502, 503, 504):
                message = f"The server at {self._client.address} is not ready: it answers {status}."
                return self._lose(ApiError(503, message, code="upstream_not_ready"))
            backend.prefix = self._client.address.prefix or backend.prefix

        before, self.backend, self._answers = self.backend, backend, answers
        self.last, self._complained = backend, False
        self.wants_key = answers.get(MODELS, Answer()).status in (401, 403)
        self._admit([*(backend.models or ()), *backend.dropped])
        self._changed(before, backend)
        return backend

    def _lose(self, error: ApiError) -> ApiError:
        if not self._complained:
            log.warning("server unreachable", cause=error.message)
        self.backend, self._complained = None, True
        return error

    def _admit(self, models: Iterable[str]) -> None:
        for model in models:
            if len(self.labels) < MAX_LABELS and 0 < len(model) <= 512:
                self.labels[model] = None


def _facts(backend: Backend) -> object:
    return backend.name, backend.version, backend.models, backend.dropped
