"""Finding tasks that outlive their work, without knowing the name or the file of any."""

import asyncio
import contextlib

from tests.support.callers import until


@contextlib.asynccontextmanager
async def no_new_tasks(timeout=20):
    """Fails unless every task that starts within the block ends soon after it.

    An open connection has a task in the server, so callers must not keep theirs alive.
    """
    before = asyncio.all_tasks()
    yield
    try:
        await until(lambda: asyncio.all_tasks() <= before, timeout)
    except TimeoutError:
        raise AssertionError(f"Tasks were left running: {asyncio.all_tasks() - before}") from None
