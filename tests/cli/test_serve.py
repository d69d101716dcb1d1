import asyncio
import os
import socket

import pytest

from tests.support.callers import Caller, until
from tests.support.programs import SAMPLEGUARD, free_port, sampleguard, serving, started
from tests.support.servers import chunk, stream

UPSTREAM = ["--upstream", "127.0.0.1:1"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "--upstream"),
        (["--upstream", "ftp://host"], "must be a URL"),
        (["--upstream", "host:port"], "must be a URL"),
        (["--upstream", "http://me:secret@host"], "--upstream-key"),
        ([*UPSTREAM, "--bakend", "genai"], "--backend"),
        ([*UPSTREAM, "--port", "9000"], "--listen HOST:PORT"),
        ([*UPSTREAM, "--host=localhost"], "--listen HOST:PORT"),
        ([*UPSTREAM, "--backend", "tgi"], "openarc"),
        ([*UPSTREAM, "--listen", "localhost"], "HOST:PORT"),
        ([*UPSTREAM, "--concurrency", "-1"], "--concurrency"),
        ([*UPSTREAM, "--policies", "no-such-folder"], "no-such-folder"),
    ],
)
def test_a_wrong_flag_gives_one_clear_line(arguments, cause):
    result = sampleguard("serve", *arguments)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert cause in line


def test_the_doctor_has_no_listen_flag_so_a_port_belongs_in_upstream():
    result = sampleguard("doctor", *UPSTREAM, "--port", "8000")
    assert "--upstream HOST:PORT" in result.stderr


def test_a_wrong_policy_file_gives_one_clear_line(tmp_path):
    (tmp_path / "mine.yaml").write_text("match: a\ndefaults:\n  temprature: 1\n")
    result = sampleguard("serve", *UPSTREAM, "--policies", tmp_path)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert "mine.yaml:3" in line


def test_a_port_in_use_gives_one_clear_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = sampleguard("serve", *UPSTREAM, "--listen", address)
    assert result.returncode == 2
    assert result.stderr == f"sampleguard: cannot listen on {address}: address already in use\n"


def test_a_proxy_pointed_at_itself_does_not_start():
    port = free_port()
    result = sampleguard("serve", "--upstream", f"localhost:{port}", "--listen", f":{port}")
    assert result.returncode == 2
    assert "own address" in result.stderr


async def test_flags_can_come_from_the_environment_and_the_log_is_json(server, session):
    upstream, port = await server(), free_port()
    environment = os.environ | {
        "SAMPLEGUARD_UPSTREAM": upstream.url,
        "SAMPLEGUARD_LISTEN": f"127.0.0.1:{port}",
        "SAMPLEGUARD_BACKEND": "genai",
        "SAMPLEGUARD_NO_CANARY": "1",
        "SAMPLEGUARD_PORT": "tcp://10.0.0.1:8400",  # Kubernetes sets this for a Service's name.
    }
    with started([*SAMPLEGUARD, "serve"], port, env=environment) as proxy:
        await Caller(session, proxy.url).chat(temperature=0)
        assert upstream.bodies[0]["top_k"] == 1
        assert await until(lambda: [line for line in proxy.log if line["event"] == "request"])


async def test_a_caller_who_leaves_cancels_through_the_real_entry_point(server, session):
    upstream = await server(script=lambda _: stream(chunk(content="A"), asyncio.Event()))
    with serving(upstream.url, "--no-canary") as proxy:
        async with Caller(session, proxy.url).open() as response:
            assert b'"A"' in await response.content.readline()
        await until(lambda: upstream.cancelled)
