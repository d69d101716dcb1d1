"""What every store does."""

from collections import Counter
from typing import NamedTuple, Protocol

FORMAT = 1
"""Covers the layout of a store, the encoding of an answer and the making of a key."""


class StoreError(Exception):
    """The store is down, full or corrupt. The text names it, and holds no password."""


class Key(NamedTuple):
    model: str
    digest: str


class Store(Protocol):
    async def get(self, key: Key) -> bytes | None: ...

    async def put(self, key: Key, answer: bytes, *, replace: bool = False) -> bytes | None:
        """Without `replace`, an earlier answer stays and is returned."""

    async def count(self) -> Counter[str]:
        """The answers of each model."""

    async def clear(self, model: str | None = None) -> int:
        """Returns how many went."""

    async def close(self) -> None: ...
