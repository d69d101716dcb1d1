"""Real programs, started for a test."""

import asyncio
import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.request import urlopen

import pytest

SAMPLEGUARD = [sys.executable, "-m", "sampleguard"]
_PORTS = iter(range(20_000 + os.getpid() % 24 * 500, 32_768))


def missing(what):
    """A developer may lack it. CI may not."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing")
    pytest.skip(f"{what} is missing")


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or missing(names[0])


def output_of(name, *arguments, **options):
    """All that a program prints. It must succeed."""
    line = [program(name), *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def free_port():
    """Each test process has a range of its own, below those that the system hands out."""
    for port in _PORTS:
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no port is free")


def sampleguard(*arguments, **options):
    command = [*SAMPLEGUARD, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


async def command(*arguments, **options):
    """`sampleguard`, for a test whose servers must go on answering meanwhile."""
    return await asyncio.to_thread(sampleguard, *arguments, **options)


@dataclass
class Running:
    process: subprocess.Popen
    port: int
    output: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return [json.loads(line) for line in self.output.read_text().splitlines()]


@contextlib.contextmanager
def started(command, port, ready=None, **options):
    """Runs a server until the block ends. Yields once its port is open, and `ready` answers."""
    with tempfile.NamedTemporaryFile() as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
        try:
            deadline = time.monotonic() + 120
            while True:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    if ready:
                        urlopen(f"http://127.0.0.1:{port}{ready}").close()
                    break
                alive = process.poll() is None and time.monotonic() < deadline
                assert alive, Path(output.name).read_text()
                time.sleep(0.05)
            yield Running(process, port, Path(output.name))
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()
            process.wait()


def valkey_server(folder, *flags, port=None):
    port, valkey = port or free_port(), program("valkey-server", "redis-server")
    return started([valkey, "--bind", "127.0.0.1", "--port", port, *flags], port, cwd=folder)


def nginx_server(folder, site, port):
    """`site` goes in the http block, and listens on `port`."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {kind}; " for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}}\n"
        f"http {{ access_log off; {scratch}\n{site} }}"
    )
    nginx = program("nginx", "/usr/sbin/nginx")
    return started([nginx, "-p", folder, "-e", "stderr", "-c", "nginx.conf"], port)


def serving(upstream, *flags, command=SAMPLEGUARD, **options):
    """`sampleguard serve`, as an operator runs it."""
    port = free_port()
    arguments = ["serve", "--upstream", upstream, "--listen", f"127.0.0.1:{port}", *flags]
    return started([*command, *arguments], port, **options)
