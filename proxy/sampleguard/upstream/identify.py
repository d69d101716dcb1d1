"""Asking a server what it is, in such a way that one failed probe cannot change the answer."""

import asyncio
import contextlib
import time

from sampleguard import backends
from sampleguard.backends import Answer, Backend
from sampleguard.errors import ApiError
from sampleguard.upstream.client import TRANSPORT_ERRORS, Client

_NO_ANSWER = Answer(599)
_NOT_READY = (502, 503, 504)
_DOUBT_SECONDS = 30


class Identifier:
    """Keeps the last good answer to each probe. A probe that fails leaves that one in place."""

    def __init__(self, client: Client, kind: str) -> None:
        self._client = client
        self._kind = kind
        self._answers: dict[str, Answer] = {}
        self._doubted_since: float | None = None
        """Since when the server has passed for generic while some of the probes failed."""

    @property
    def in_doubt(self) -> bool:
        return self._doubted_since is not None

    @property
    def newly_in_doubt(self) -> bool:
        """A generic server may fail a probe for ever, so requests wait for it only at first."""
        since = self._doubted_since
        return since is not None and time.monotonic() - since < _DOUBT_SECONDS

    async def is_unchanged(self, known: Backend, timeout: float) -> bool:
        """Ask only the health paths. Raises TRANSPORT_ERRORS."""
        answers = dict(self._answers)
        for path in known.snapshot.health_paths:
            answers[path] = await self._client.ask(path, timeout=timeout)
        return is_same(self._read(answers), known)

    async def identify(self, known: Backend | None) -> Backend:
        """Ask every probe. Raises TRANSPORT_ERRORS, or ApiError if only a gateway answers."""
        paths = backends.probes(self._kind)
        results = await asyncio.gather(*map(self._ask, paths), return_exceptions=True)
        fresh = {
            path: result if isinstance(result, Answer) else _NO_ANSWER
            for path, result in zip(paths, results, strict=True)
        }
        recognised = self._read(fresh).known and any(isinstance(r, Answer) for r in results)
        if not recognised:
            if isinstance(results[0], BaseException):
                raise results[0]
            if (status := results[0].status) in _NOT_READY:
                message = f"The server at {self._client.address} is not ready: it answers {status}."
                raise ApiError(503, message, code="upstream_not_ready")

        for path in self._read(fresh).further_probes:
            fresh[path] = _NO_ANSWER
            with contextlib.suppress(*TRANSPORT_ERRORS):
                fresh[path] = await self._client.ask(path)
        answers = {
            path: self._answers.get(path, answer) if answer.failed else answer
            for path, answer in fresh.items()
        }
        backend = self._read(answers)
        if known and known.known and not backend.known and not self._lost_a_route(known, fresh):
            return known  # The same routes answer, so one of the answers was malformed.
        self._answers = answers
        if backend.known or not any(answer.failed for answer in fresh.values()):
            self._doubted_since = None
        else:
            self._doubted_since = self._doubted_since or time.monotonic()
        return backend

    async def _ask(self, path: str) -> Answer:
        try:
            answer = await self._client.ask(path, timeout=2 if self.in_doubt else 5)
            if not answer.failed:
                return answer
        except TimeoutError:
            raise
        except TRANSPORT_ERRORS:
            pass
        return await self._client.ask(path)

    def _read(self, answers: dict[str, Answer]) -> Backend:
        return backends.identify(answers, self._kind, self._client.address.prefix)

    def _lost_a_route(self, known: Backend, fresh: dict[str, Answer]) -> bool:
        absent = (400, 404, 405)
        return any(
            fresh[path].status in absent and self._answers[path].status not in absent
            for path in known.probes
        )


def is_same(one: Backend, other: Backend) -> bool:
    return (one.name, one.snapshot) == (other.name, other.snapshot)
