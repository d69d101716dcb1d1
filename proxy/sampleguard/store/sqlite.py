"""Pinned answers in one SQLite file, which several proxies may share.

One worker thread owns the connection. It opens on first use and closes on a database or OS error,
so the next call reconnects. Another program's database, or another format, is refused. Reads ignore
expired rows. Each write is one transaction, which deletes expired rows and then the oldest until
the data fits the size limit. Without `replace`, the first answer stored for a key wins.

The thread never waits for a lock. A call that meets one sleeps on the event loop and tries again,
so calls wait side by side, and reads go on while a write waits. Each call first checks that the
path still names the open file, so a store that was deleted or replaced is opened again.
"""

import asyncio
import json
import os
import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from sampleguard.store.base import FORMAT, Key, StoreError

T = TypeVar("T")

_LOCK_WAIT = 5
_KNOWN_LOCK_WAIT = 0.2
"""Seconds to wait for a lock that an earlier call has already waited for in vain."""

_APPLICATION_ID = int.from_bytes(b"smgd")
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS answers (
    digest TEXT PRIMARY KEY, model TEXT NOT NULL, stored REAL NOT NULL, answer BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS by_age ON answers (stored);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_IDENTITY = """
SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
FROM pragma_application_id, pragma_user_version
"""
_BYTES_IN_USE = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_DROP_OLDEST = """
DELETE FROM answers
WHERE rowid = (SELECT rowid FROM answers WHERE digest != ? ORDER BY stored LIMIT 1)
"""


class Sqlite:
    def __init__(self, path: Path, max_seconds: float, max_bytes: int) -> None:
        self._path = path
        self._max_seconds = max_seconds
        self._max_bytes = max_bytes
        self._thread = ThreadPoolExecutor(1)
        self._connection: sqlite3.Connection | None = None
        self._file: os.stat_result | None = None
        self._locked_out: set[str] = set()
        """Which of "read" and "write" last failed on a lock."""

    async def get(self, key: Key) -> bytes | None:
        return await self._run("read", lambda db: self._find(db, key))

    async def put(self, key: Key, answer: bytes, *, replace: bool = False) -> bytes | None:
        def write(db: sqlite3.Connection) -> bytes | None:
            with db:
                db.execute("BEGIN IMMEDIATE")
                if not replace and (earlier := self._find(db, key)) is not None:
                    return earlier
                db.execute("DELETE FROM answers WHERE stored < ?", [self._expiry])
                row = [key.digest, key.model, time.time(), answer]
                db.execute("REPLACE INTO answers VALUES (?, ?, ?, ?)", row)
                while db.execute(_BYTES_IN_USE).fetchone()[0] > self._max_bytes:
                    if not db.execute(_DROP_OLDEST, [key.digest]).rowcount:
                        raise self._error("this answer is larger than --store-max-mib")
            return None

        return await self._run("write", write)

    async def remove(self, keys: list[Key]) -> None:
        query = "DELETE FROM answers WHERE digest IN (SELECT value FROM json_each(?))"
        digests = json.dumps([key.digest for key in keys])
        await self._run("write", lambda db: db.execute(query, [digests]))

    async def count(self) -> Counter[str]:
        self._must_exist()
        query = "SELECT model, count(*) FROM answers WHERE stored >= ? GROUP BY model"
        return await self._run("read", lambda db: Counter(dict(db.execute(query, [self._expiry]))))

    async def clear(self, model: str | None = None) -> int:
        self._must_exist()
        query = "DELETE FROM answers WHERE model = coalesce(?, model)"
        return await self._run("write", lambda db: db.execute(query, [model]).rowcount)

    async def close(self) -> None:
        if self._connection:
            await asyncio.wrap_future(self._thread.submit(self._disconnect))
        self._thread.shutdown(wait=False)

    @property
    def _expiry(self) -> float:
        return time.time() - self._max_seconds

    def _must_exist(self) -> None:
        if not os.access(self._path, os.F_OK):
            raise StoreError(f"there is no answer store at {self._path}; give the proxy's --store")

    def _find(self, db: sqlite3.Connection, key: Key) -> bytes | None:
        query = "SELECT CAST(answer AS BLOB) FROM answers WHERE digest = ? AND stored >= ?"
        row = db.execute(query, [key.digest, self._expiry]).fetchone()
        return row[0] if row else None

    async def _run(self, access: str, work: Callable[[sqlite3.Connection], T]) -> T:
        wait = _KNOWN_LOCK_WAIT if access in self._locked_out else _LOCK_WAIT
        deadline, pause = time.monotonic() + wait, 0.001
        while True:
            try:
                result = await asyncio.wrap_future(self._thread.submit(self._attempt, work))
            except (sqlite3.Error, OSError) as error:
                failure = self._error(getattr(error, "strerror", None) or str(error))
                if getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY:
                    raise failure from None
                if (left := deadline - time.monotonic()) <= 0:
                    self._locked_out.add(access)
                    raise failure from None
                await asyncio.sleep(min(pause, left))  # A call that met a lock changed nothing.
                pause = min(2 * pause, 0.1)
            else:
                self._locked_out.discard(access)
                return result

    def _attempt(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            if not self._is_same_file():
                self._disconnect()
            return work(self._connection or self._connect())
        except (sqlite3.Error, OSError):
            self._disconnect()  # The next request opens whichever file is there by then.
            raise

    def _is_same_file(self) -> bool:
        try:
            return self._file is not None and os.path.samestat(self._file, self._path.stat())
        except FileNotFoundError:
            return False

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._path.exists():  # SQLite gives its journal the same mode.
            os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
        self._file = self._path.stat()
        db = self._connection = sqlite3.connect(self._path, timeout=0, isolation_level=None)
        owner, version, tables = db.execute(_IDENTITY).fetchone()
        if tables and owner != _APPLICATION_ID:
            raise sqlite3.DatabaseError("the file is another program's database")
        if tables and version != FORMAT:
            raise sqlite3.DatabaseError(f"it has format {version}, and this version reads {FORMAT}")
        if not tables:
            self._path.chmod(0o600)
            db.executescript(_SCHEMA)
        # No write-ahead log: turning it on fails at once if another proxy holds a lock.
        db.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;")
        return db

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _error(self, cause: str) -> StoreError:
        return StoreError(f"the answer store at {self._path} failed: {cause}")
