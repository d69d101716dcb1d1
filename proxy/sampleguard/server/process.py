"""The proxy as a process: its event loop and its signals."""

import asyncio
import contextlib
import gc
import signal
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

from sampleguard.server.app import Proxy, running
from sampleguard.settings import Settings
from sampleguard.status import logs

T = TypeVar("T")


def run(main: Coroutine[Any, Any, T], log_level: str) -> T:
    writer = logs.configure(log_level)
    try:
        return asyncio.run(main) if sys.platform == "win32" else _run_on_unix(main)
    finally:
        writer.drain()  # So that the log comes before whatever the command prints next.


def _run_on_unix(main: Coroutine[Any, Any, T]) -> T:
    import resource

    import uvloop

    # A stream takes two sockets, and many systems start a process with room for 1,024.
    with contextlib.suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return uvloop.run(main)


async def serve(settings: Settings) -> None:
    signals = listen_for_signals()
    async with running(settings) as proxy:
        gc.freeze()  # Later collections can then skip all that start-up made.
        sys.setswitchinterval(0.001)  # The event loop waits this long for a busy thread, each time.
        await until_stopped(proxy, signals)


def listen_for_signals() -> asyncio.Queue[str]:
    signals: asyncio.Queue[str] = asyncio.Queue()
    if sys.platform != "win32":
        for each in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(each, signals.put_nowait, each.name)
    return signals


async def until_stopped(proxy: Proxy, signals: asyncio.Queue[str]) -> None:
    while await signals.get() == "SIGHUP":
        await proxy.reload_policies()
    if sys.platform != "win32":
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C does not wait.
