"""No caller takes the proxy from the others: by stalling, by a path, or with no key."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.callers import Caller, until
from tests.support.programs import serving
from tests.support.servers import DONE, chunk, gated, says, stream


async def send(caller, target, body=b"", length=None):
    """A request as no HTTP library would send it. Returns the connection."""
    reader, writer = await asyncio.open_connection(*caller.url[7:].split(":"))
    head = f"POST {target} HTTP/1.1\r\nHost: x\r\nContent-Length: {length or len(body)}\r\n\r\n"
    writer.write(head.encode() + body)
    return reader, writer


async def status_of(connection):
    reader, writer = connection
    line = await asyncio.wait_for(reader.readline(), 20)
    writer.close()
    return int(line.split()[1])


@pytest.mark.parametrize("flags", [[], ["--observe"]])
async def test_a_stalled_upload_gives_up_its_place(server, session, flags):
    upstream = await server()
    limits = ["--no-canary", "--max-requests", "1", "--caller-timeout", "0.3"]
    with serving(upstream.url, *limits, *flags) as proxy:
        caller = Caller(session, proxy.url)
        assert await status_of(await send(caller, "/v1/files", b"{", length=99)) == 408
        assert (await caller.chat()).content == "Twelve."


@pytest.mark.parametrize("begun", [False, True])
@pytest.mark.parametrize(("path", "observe"), [("/api/chat", False), ("/v1/completions", True)])
async def test_a_relayed_request_times_out_on_a_silent_server(pair, path, observe, begun):
    never = asyncio.Event()
    script = (lambda _: stream(chunk(content="A"), never)) if begun else gated(never)
    upstream, caller = await pair(script=script, max_timeout=0.3, observe=observe)
    reader, writer = await send(caller, path, b"{}")
    async with asyncio.timeout(20):
        reply = await (reader.read() if begun else reader.readline())
    writer.close()
    assert reply.split()[1] == (b"200" if begun else b"504")
    assert not reply.endswith(b"0\r\n\r\n")  # A cut reply must not look whole.
    await until(lambda: upstream.cancelled)


async def test_a_caller_who_stops_reading_holds_no_slot_and_loses_nothing(server, session):
    text = [f"{at:9} " * 400 for at in range(3000)]
    long = stream(*(chunk(content=each) for each in text), chunk("stop"), DONE)
    upstream = await server("openarc", ["Qwen2.5-7B"], lambda _: long)
    with serving(upstream.url, "--no-canary") as proxy:
        caller = Caller(session, proxy.url, "Qwen2.5-7B")
        async with caller.open() as response:
            upstream.script = says("Next")
            assert (await asyncio.wait_for(caller.chat(), 40)).content == "Next"
            lines = (await response.read()).split(b"\n\n")[:-2]
    deltas = [json.loads(line[6:])["choices"][0]["delta"] for line in lines]
    assert "".join(delta.get("content", "") for delta in deltas) == "".join(text)


@pytest.mark.parametrize("ending", ["#x", "?a=b#x", "%0A", "/."])
async def test_no_spelling_of_a_path_gets_past_the_rules(pair, ending):
    upstream, caller = await pair("openarc")
    body = json.dumps(caller.body(temperature=0)).encode()
    assert await status_of(await send(caller, f"/v1/chat/completions{ending}", body)) == 200
    assert upstream.bodies[0]["top_k"] == 1


@pytest.mark.parametrize(
    "path", ["/../other/", "/a/%2e%2E/../other/", "/..%2Fother", "/..;/other", "/..\\other", "/.."]
)
async def test_no_path_leaves_the_servers_own_on_a_gateway(server, proxy, path):
    async def found(_):
        return web.Response()

    gateway = await server()
    gateway.routes["/llm/a..b"] = found
    caller = await proxy(f"{gateway.url}/llm")
    assert await status_of(await send(caller, path)) == 400
    assert await status_of(await send(caller, "/a..b?up=/../")) == 200
    assert [each.path for each in gateway.requests if each.method == "POST"] == ["/llm/a..b"]


@pytest.mark.parametrize("flags", [[], ["--upstream-key", "key"]])
async def test_callers_with_no_key_take_no_place_in_the_queue(server, session, flags):
    gate, keyed = asyncio.Event(), {"Authorization": "Bearer key"}
    upstream = await server("openarc", script=gated(gate))
    upstream.key = "key"
    with serving(upstream.url, "--no-canary", "--max-waiting", "1", *flags) as proxy:
        caller = Caller(session, proxy.url)
        running = asyncio.create_task(caller.chat(keyed))
        await until(lambda: upstream.busy)
        async with asyncio.timeout(20):
            strangers = await asyncio.gather(*(caller.chat() for _ in range(5)))
        counting = await caller.post("/v1/messages/count_tokens", caller.body())
        assert {answer.status for answer in (*strangers, counting)} == {401}
        waiting = asyncio.create_task(caller.chat(keyed))
        await until(lambda: caller.metric("requests_waiting"))
        gate.set()
        assert [(await call).status for call in (running, waiting)] == [200, 200]
