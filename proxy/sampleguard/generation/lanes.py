"""Threads for work whose cost a caller controls, shared so that no caller can take them all.

A job starts in a lane with a small allowance of CPU time. If it overruns that, it starts again in
the next lane, so it never holds up quicker jobs for long. Each lane runs one job at a time for each
caller. A job whose caller leaves is stopped at its next check.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakValueDictionary

from sampleguard import cpu

T = TypeVar("T")


class Lane:
    def __init__(self, threads: int, seconds: float, then: "Lane | None" = None) -> None:
        self._threads = ThreadPoolExecutor(threads)
        self._seconds, self._then = seconds, then
        self._turns: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def run(self, caller: Hashable, work: Callable[[], T]) -> T:
        if not self._then:
            return await self._run(caller, work)
        with contextlib.suppress(cpu.OverAllowance):
            return await self._run(caller, work)
        return await self._then.run(caller, work)

    async def _run(self, caller: Hashable, work: Callable[[], T]) -> T:
        allowance, loop = cpu.Allowance(self._seconds), asyncio.get_running_loop()

        def job() -> T:
            allowance.began = time.thread_time()
            cpu.allowance.set(allowance)
            cpu.check()
            return work()

        def end_turn(done: asyncio.Future[T]) -> None:
            done.exception()  # Nobody else may be left to read it.
            turn.release()

        turn = self._turns.setdefault((loop, caller), asyncio.Lock())
        await turn.acquire()
        running = loop.run_in_executor(self._threads, job)
        running.add_done_callback(end_turn)
        try:
            return await asyncio.shield(running)
        finally:
            allowance.seconds = -math.inf


SLOW = Lane(2, math.inf)
_MIDDLE = Lane(2, 1, then=SLOW)
"""A photograph or an agent's conversation, which should not wait behind work of many seconds."""
QUICK = Lane(2, 0.05, then=_MIDDLE)
LARGE_BODIES = Lane(1, 0.25, then=_MIDDLE)
"""Work on a large body makes copies of it, so this has one thread."""
