"""A log that fails costs only lines. Each test runs the real command."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys

import aiohttp
import pytest

from tests.support.callers import Caller, until
from tests.support.programs import SAMPLEGUARD, free_port
from tests.support.servers import says, stream

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")

# On SIGUSR1, this writes to standard error in each way that a library does.
NOISY = """
import asyncio, logging, signal, warnings
from sampleguard.cli import main

def noise():
    logging.getLogger("library").error("by logging")
    warnings.warn("by warnings")
    for _ in range(60):
        logging.getLogger("library").error("x" * 100_000)
    raise RuntimeError("by asyncio")

signal.signal(signal.SIGUSR1, lambda *_: asyncio.get_running_loop().call_soon_threadsafe(noise))
main()
"""


@pytest.fixture
def pipe(stack):
    """A pipe with no room left, as (reader, writer). It holds blank lines."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, b"\n" * 4096)
    os.set_blocking(writing, True)
    ends = os.fdopen(reading, "rb"), os.fdopen(writing, "wb")
    return [stack.enter_context(end) for end in ends]


@pytest.fixture
def serve(stack):
    async def start(upstream, stderr, *flags, command=SAMPLEGUARD):
        address = f"127.0.0.1:{free_port()}"
        line = [*command, "serve", "--upstream", upstream.url, "--listen", address, "--no-canary"]
        process = await asyncio.to_thread(subprocess.Popen, [*line, *flags], stderr=stderr)
        stack.callback(process.wait)
        stack.callback(process.kill)
        session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10))
        caller = Caller(await stack.enter_async_context(session), f"http://{address}")

        async def answers():
            assert process.poll() is None
            with contextlib.suppress(aiohttp.ClientConnectorError):
                return await caller.send("GET", "/sampleguard/healthz")

        await until(answers)
        return process, caller

    return start


async def stops(process):
    process.terminate()
    assert await asyncio.to_thread(process.wait, 10) == 0


@pytest.mark.parametrize("fault", ["unread", "reader gone", "full disk", "no descriptor"])
async def test_requests_reloads_time_outs_and_sigterm_go_on(fault, serve, server, pipe, tmp_path):
    reader, stderr = pipe
    command = SAMPLEGUARD
    if fault == "reader gone":
        reader.close()
    elif fault == "full disk":
        os.dup2(full := os.open("/dev/full", os.O_WRONLY), stderr.fileno())
        os.close(full)
    elif fault == "no descriptor":
        command = ["sh", "-c", 'exec "$@" 2>&-', "sh", *SAMPLEGUARD]

    def script(body):
        return stream(asyncio.Event()) if body.get("user") == "stall" else says("A")(body)

    flags = ["--policies", tmp_path, "--timeout", "1", "--max-timeout", "1"]
    process, caller = await serve(await server(script=script), stderr, *flags, command=command)
    assert (await caller.chat()).content == "A"
    (tmp_path / "a.yaml").write_text('match: "*"\nforce: {top_k: 5}')

    async def reloaded():
        return "top_k=5 " in (await caller.chat()).headers.get("X-Sampleguard-Changes", "")

    await until(reloaded)
    assert (await caller.chat(user="stall")).status == 504

    async def dropped():
        return await caller.metric("log_lines_dropped_total")

    if fault in ("reader gone", "full disk"):
        await until(dropped)
    else:
        assert await dropped() == 0
    await stops(process)


@pytest.mark.parametrize("blocking", [True, False])
async def test_a_reader_who_is_late_gets_every_line_even_at_exit(blocking, serve, server, pipe):
    reader, writer = pipe
    os.set_blocking(writer.fileno(), blocking)
    process, caller = await serve(await server(), writer)
    writer.close()
    for _ in range(200):
        await caller.chat()
    process.terminate()
    lines = (await asyncio.to_thread(reader.read)).splitlines()
    assert [json.loads(line)["event"] for line in lines if line].count("request") == 200


async def test_what_libraries_write_does_not_block_and_is_not_kept_without_bound(
    serve, server, pipe
):
    reader, writer = pipe
    process, caller = await serve(await server(), writer, command=[sys.executable, "-c", NOISY])
    writer.close()
    process.send_signal(signal.SIGUSR1)
    for _ in range(2):
        assert (await caller.chat()).status == 200
    dropped = await caller.metric("log_lines_dropped_total")
    process.terminate()
    written = await asyncio.to_thread(reader.read)
    assert all(b"by " + way in written for way in (b"logging", b"warnings", b"asyncio"))
    assert 0 < dropped == 60 - written.count(b"x" * 100_000)


def test_a_start_up_error_keeps_its_exit_status_when_it_cannot_be_written(pipe):
    line = [*SAMPLEGUARD, "serve", "--upstream", "ftp://host"]
    assert subprocess.run(line, stderr=pipe[1], timeout=20).returncode == 2
