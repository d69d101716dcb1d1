"""Answers in Valkey, for a fleet to share. The size limit is Valkey's own `maxmemory`."""

import contextlib
import math
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from urllib.parse import urlsplit

import valkey.asyncio
from valkey.asyncio.retry import Retry
from valkey.backoff import NoBackoff

from sampleguard.errors import SetupError
from sampleguard.store.base import FORMAT, Key, StoreError

_PREFIX = f"sampleguard:{FORMAT}:"
_TIMEOUT = 3


class Valkey:
    def __init__(self, url: str, max_seconds: float) -> None:
        try:
            parts = urlsplit(url)
            self._client = valkey.asyncio.Valkey.from_url(
                url,
                socket_timeout=_TIMEOUT,
                socket_connect_timeout=_TIMEOUT,
                # A connection from the pool may be to a Valkey that has since restarted.
                retry=Retry(NoBackoff(), 1),
                retry_on_error=[valkey.ConnectionError],
            )
        except ValueError:
            raise SetupError("--store must be a path or a URL like valkey://host:6379") from None
        self._name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._max_ms = math.ceil(max_seconds * 1000)

    async def get(self, key: Key) -> bytes | None:
        with self._errors():
            answer: bytes | None = await self._client.get(_name(key))
        return answer

    async def put(self, key: Key, answer: bytes, *, replace: bool = False) -> bytes | None:
        with self._errors():
            earlier: bytes | None = await self._client.set(
                _name(key), answer, px=self._max_ms, nx=not replace, get=True
            )
        return None if replace else earlier

    async def remove(self, keys: list[Key]) -> None:
        with self._errors():
            await self._client.unlink(*map(_name, keys))

    async def count(self) -> Counter[str]:
        with self._errors():
            return Counter(key.model for key in {key async for key in self._keys()})

    async def clear(self, model: str | None = None) -> int:
        with self._errors():
            names = [_name(key) async for key in self._keys() if model in (None, key.model)]
            batches = (names[at : at + 1000] for at in range(0, len(names), 1000))
            return sum([await self._client.unlink(*batch) for batch in batches])

    async def close(self) -> None:
        await self._client.aclose()

    async def _keys(self) -> AsyncIterator[Key]:
        async for name in self._client.scan_iter(f"{_PREFIX}*", count=1000):
            digest, _, model = name.decode(errors="replace").removeprefix(_PREFIX).partition(":")
            yield Key(model, digest)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (valkey.ValkeyError, OSError) as error:
            raise StoreError(f"the answer store at {self._name} failed: {error}") from None


def _name(key: Key) -> str:
    return f"{_PREFIX}{key.digest}:{key.model}"
