"""Servers and callers that misbehave, met by `sampleguard serve` itself."""

import asyncio
import contextlib
import json

import aiohttp
import psutil
import pytest

from tests.support.callers import Caller, until
from tests.support.programs import serving
from tests.support.servers import CUT, DONE, Reply, chunk, gated, says, stream, whole
from tests.support.tasks import no_new_tasks

HALF = whole(content="Twelve socks").pieces[0][:60]
LONG = "sock " * 4_000_000


@pytest.fixture
async def upstream(server):
    return await server("llama.cpp")


@pytest.fixture
async def running(upstream, stack):
    """A proxy with one slot. After each test it must hold nothing, and still serve."""
    flags = ["--no-canary", "--concurrency", "1", "--timeout", "2", "--caller-timeout", "0.5"]
    with serving(upstream.url, *flags, "--max-timeout", "3") as proxy:
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True))
        caller = Caller(await stack.enter_async_context(session), proxy.url)
        caller.port, process = proxy.port, psutil.Process(proxy.process.pid)
        yield caller

        def sockets():
            return [each for each in process.net_connections() if each.raddr]

        await until(lambda: not sockets(), timeout=60)
        upstream.script = says("Well")
        assert (await caller.chat()).content == "Well"
        assert await caller.metric("requests_running") == 0
        assert not [line for line in proxy.log if "exception" in line]


@pytest.fixture
def closing_pair(pair, stack):
    """As `pair`, but the proxy has found its server, and the caller keeps no connection open."""

    async def start(*arguments, **options):
        upstream, caller = await pair(*arguments, **options)
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True))
        caller.session = await stack.enter_async_context(session)
        await caller.get("/sampleguard/readyz")
        return upstream, caller

    return start


@contextlib.asynccontextmanager
async def raw(port, *pieces):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.writelines(pieces)
    try:
        async with asyncio.timeout(60):
            yield reader
    finally:
        writer.transport.abort()


def post(body, *headers, path=b"/v1/chat/completions", promise=0):
    data = json.dumps(body).encode()
    head = [b"POST %s HTTP/1.1" % path, b"Host: x", b"Content-Length: %d" % (len(data) + promise)]
    return b"\r\n".join([*head, *headers, b"", data])


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_server_that_dies_before_its_headers_is_not_asked_twice(
    upstream, running, streamed
):
    def die(_):
        upstream.requests[-1].transport.abort()
        return asyncio.Event().wait()

    upstream.script = die
    answer = await running.chat(stream=streamed)
    assert (answer.status, answer.error["code"]) == (502, "upstream_disconnected")
    assert len(upstream.bodies) == 1


async def test_a_cut_stays_a_cut_mid_body_and_mid_event(upstream, running):
    upstream.script = lambda _: Reply([HALF, CUT])
    assert (await running.chat()).status == 502
    upstream.script = lambda _: stream(chunk(content="Twelve"), chunk(content="!")[:40], CUT)
    answer = await running.chat(stream=True)
    assert (answer.content, answer.error["code"]) == ("Twelve", "upstream_disconnected")
    assert (b"[DONE]" in answer.body, len(upstream.bodies)) == (False, 2)


@pytest.mark.parametrize("begun", [False, True])
async def test_a_server_that_hangs_is_stalled_until_it_answers(upstream, running, begun):
    never = asyncio.Event()
    upstream.script = (lambda _: stream(chunk(content="A"), never)) if begun else gated(never)
    answer = await running.chat(stream=True)
    assert (answer.status, answer.error["code"]) == (200 if begun else 504, "stalled")
    assert await running.findings() == {"stalled": "confirmed"}
    upstream.script = says("A")
    await running.chat()
    assert await running.findings() == {}


@pytest.mark.parametrize("opening", [b"", chunk(role="assistant")])
@pytest.mark.slow
async def test_a_long_prompt_is_given_longer(pair, opening):
    read = asyncio.Event()
    reply = stream(opening, read, chunk("stop", content="A"), DONE)
    upstream, caller = await pair(script=lambda _: reply, timeout=0.1)
    prompt = [{"role": "user", "content": "Hi " * 2000}]
    long = asyncio.create_task(caller.chat(messages=prompt, stream=True))
    await until(lambda: upstream.busy)
    assert (await caller.chat(stream=True)).error["code"] == "stalled"
    read.set()
    assert (await long).content == "A"


async def test_others_answers_do_not_keep_a_hung_request_past_the_longest_silence(pair):
    hang = gated(asyncio.Event())
    _, caller = await pair(script=lambda b: (hang if "user" in b else says("A"))(b), max_timeout=1)
    hung = asyncio.create_task(caller.chat(user="hangs"))
    async with asyncio.timeout(30):
        while not hung.done():
            await caller.chat()
    assert hung.result().status == 504


@pytest.mark.slow
async def test_a_slow_caller_is_not_taken_for_a_silent_server(pair):
    _, caller = await pair(script=says(*[LONG[:100_000]] * 200), timeout=1)
    async with caller.open() as response:
        await asyncio.sleep(3)
        assert (await response.read()).endswith(DONE)


async def test_a_server_that_closes_idle_connections_fails_nobody(upstream, running):
    for _ in range(5):
        assert (await running.chat()).status == 200
        for request in upstream.requests:
            if request.transport:
                request.transport.close()
        await running.get("/sampleguard/healthz")
    assert len(upstream.bodies) == 5


async def test_a_server_that_restarts_as_openarc_gets_no_temperature_0(upstream, running):
    await running.chat(temperature=0)
    await upstream.stop()
    await asyncio.sleep(1.1)
    upstream.kind = "openarc"
    await upstream.start()
    await running.chat(temperature=0)
    assert [body["temperature"] for body in upstream.bodies] == [0, 1]


async def test_a_caller_who_stops_sending_is_let_go(upstream, running):
    async with raw(running.port, post(running.body(), promise=1)) as reader:
        assert b" 408 " in await reader.readline()
    async with raw(running.port, b"POST /v1/chat/completions HTTP/1.1\r\nHos") as reader:
        assert await reader.read() == b""
    assert not upstream.bodies


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_caller_who_stops_reading_is_let_go(upstream, running, streamed):
    upstream.script = says(*[LONG[:100_000]] * 200)
    async with raw(running.port, post(running.body(stream=streamed))):
        await until(lambda: running.metric("requests_total", code="499"))


async def test_a_long_reply_reaches_a_caller_who_reads_it(upstream, running):
    upstream.script = says(LONG)
    assert (await running.chat()).content == LONG


async def test_callers_who_leave_at_any_moment_leave_nothing_behind(upstream, running):
    upstream.script = lambda _: stream(chunk(content="A"), asyncio.Event())
    for pause in range(30):
        async with raw(running.port, post(running.body(stream=bool(pause % 2), seed=pause))):
            await asyncio.sleep(pause / 2000)
    await until(lambda: not upstream.busy)
    seeds = [body["seed"] for body in upstream.bodies]
    assert len(seeds) == len(set(seeds)) > 0


@pytest.mark.parametrize("path", [b"/v1/chat/completions", b"/v1/embeddings"])
async def test_a_header_that_is_not_utf_8_fails_nothing(upstream, running, path):
    async with raw(running.port, post(running.body(), b"X-User: Ren\xe9", path=path)) as reader:
        assert b" 200 " in await reader.readline()
    assert upstream.requests[-1].headers["X-User"] == "René"


async def test_http_1_0_gets_its_stream(running):
    request = post(running.body(stream=True)).replace(b"HTTP/1.1", b"HTTP/1.0")
    async with raw(running.port, request) as reader:
        assert (await reader.read()).endswith(DONE)


@pytest.mark.parametrize("kind", ["openarc", "llama.cpp"])
@pytest.mark.slow
async def test_no_task_outlives_its_request(closing_pair, kind):
    gate = asyncio.Event()
    upstream, caller = await closing_pair(kind, policy='match: "*"\nreproducible: pinned')
    async with no_new_tasks():
        for script in (says("A", "B"), lambda _: Reply([HALF, CUT]), gated(gate)):
            upstream.script = script
            for fields in ({"stream": True}, {"seed": 1, "n": 2}, {"stop": "A"}):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(caller.chat(**fields), 0.4)
        gate.set()
    assert await caller.metric("requests_running") == 0
    assert await caller.metric("requests_waiting") == 0
    assert len(upstream.bodies) >= 7


async def test_a_task_that_outlives_its_request_is_noticed(closing_pair):
    leaked = []

    def leaking(body):
        leaked.append(asyncio.create_task(asyncio.Event().wait(), name="the leak"))
        return says("A")(body)

    _, caller = await closing_pair("openarc", script=leaking)
    with pytest.raises(AssertionError, match="the leak"):
        async with no_new_tasks(timeout=0.1):
            await caller.chat()
    leaked[0].cancel()
