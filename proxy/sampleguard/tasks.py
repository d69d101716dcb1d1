"""Restarts a background task that fails, and cancels tasks at shutdown."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

import structlog

log = structlog.get_logger()

_RESTART_AFTER = 1


async def keep_running(name: str, work: Callable[[], Awaitable[None]]) -> None:
    """Run `work` until it is cancelled. If it fails, log that and start it again."""
    while True:
        try:
            await work()
        except Exception:
            log.exception("a background task failed, and is started again", task=name)
        await asyncio.sleep(_RESTART_AFTER)


async def cancel_all(tasks: Iterable[asyncio.Task[object] | None]) -> None:
    running = [task for task in tasks if task]
    for task in running:
        task.cancel()
    await asyncio.gather(*running, return_exceptions=True)
