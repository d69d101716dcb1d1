"""What every store does."""

from collections import Counter
from typing import NamedTuple, Protocol

from sampleguard.errors import SetupError

FORMAT = 1
"""The version of the store's layout, the encoding of answers and the derivation of keys."""


class StoreError(SetupError):
    """The store is down, full or corrupt. The text names it, and holds no password."""


class Key(NamedTuple):
    model: str
    digest: str


class Store(Protocol):
    async def get(self, key: Key) -> bytes | None: ...

    async def put(self, key: Key, answer: bytes, *, replace: bool = False) -> bytes | None:
        """Without `replace`, an earlier answer stays and is returned."""

    async def remove(self, keys: list[Key]) -> None: ...

    async def count(self) -> Counter[str]:
        """The number of answers for each model."""

    async def clear(self, model: str | None = None) -> int:
        """Returns the number of answers removed."""

    async def close(self) -> None: ...
