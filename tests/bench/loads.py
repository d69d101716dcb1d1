"""What the benchmarks send, and how they read a process's cost."""

import asyncio
import json
import os
import secrets
import sys
import time
from pathlib import Path

import aiohttp
import psutil

from tests.bench.upstream import MODEL
from tests.support.images import data_url, image_bytes, image_part
from tests.support.programs import free_port, started

KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM does not start without one.
PROSE = "A boat came in on the evening tide, and the harbour master wrote down her name. "


def upstream(owner="OVMS"):
    port = free_port()
    return started([sys.executable, "-m", "tests.bench.upstream", port, owner], port)


def chat(content=PROSE * 12, *, thinks=False, **fields):
    body = {
        "model": MODEL,
        "messages": [{"role": "system", "content": PROSE}, {"role": "user", "content": content}],
        "temperature": 0.7,
        "chat_template_kwargs": {"enable_thinking": thinks},
    }
    return json.dumps(body | fields).encode()


def stream(tokens, pause=0, **fields):
    return chat(stream=True, max_tokens=tokens, user=str(pause), **fields)


def image(megabytes=4):
    return chat([image_part(data_url(image_bytes(size=(500, 500 * megabytes))))])


async def send(url, bodies, at_once=1):
    """Returns the seconds that each took. Every one must succeed."""
    bodies, seconds = iter(bodies), []
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}

    async def caller(session):
        for body in bodies:
            began = time.perf_counter()
            async with session.post(f"{url}/v1/chat/completions", data=body) as response:
                reply = await response.read()
            assert b'"finish_reason"' in reply, reply[-300:]
            seconds.append(time.perf_counter() - began)

    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
        await asyncio.gather(*(caller(session) for _ in range(at_once)))
    return seconds


def confine(pid, core):
    for thread in psutil.Process(pid).threads():
        os.sched_setaffinity(thread.id, {core})


def _family(running):
    process = psutil.Process(running.process.pid)
    return [process, *process.children(recursive=True)]


def cpu_seconds(running):
    """From Linux's scheduler, which counts nanoseconds where `times` counts hundredths."""
    threads = (t for p in _family(running) for t in Path(f"/proc/{p.pid}/task").iterdir())
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def megabytes(running):
    return sum(process.memory_info().rss for process in _family(running)) / 1e6


async def cpu_of(running, bodies, at_once=1):
    before = cpu_seconds(running)
    await send(running.url, bodies, at_once)
    return cpu_seconds(running) - before


async def peak_megabytes(running, work):
    task, peak = asyncio.ensure_future(work), 0
    while not task.done():
        peak = max(peak, megabytes(running))
        await asyncio.wait([task], timeout=0.01)
    await task
    return peak
