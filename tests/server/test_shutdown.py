"""SIGTERM, sent to the real command."""

import asyncio
import signal

import pytest
from aiohttp import web

from tests.support.callers import Caller, until
from tests.support.programs import serving
from tests.support.servers import DONE, chunk, stream


async def terminate(proxy):
    proxy.process.send_signal(signal.SIGTERM)
    await until(lambda: any("finishing" in line["event"] for line in proxy.log))


async def test_it_takes_no_more_work_and_closes_each_connection_after_its_reply(server, session):
    gate = asyncio.Event()
    upstream = await server(script=lambda _: stream(chunk(content="A"), gate, chunk("stop"), DONE))
    with serving(upstream.url, "--no-canary") as proxy:
        caller = Caller(session, proxy.url)
        running = asyncio.create_task(caller.chat())
        await until(lambda: upstream.busy)
        # These leave two idle connections, on which the next two requests are sent.
        await asyncio.gather(*(caller.get("/sampleguard/readyz") for _ in range(2)))
        await terminate(proxy)
        with pytest.raises(ConnectionRefusedError):
            await asyncio.open_connection("127.0.0.1", proxy.port)
        ready, refused = await caller.get("/sampleguard/readyz"), await caller.chat()
        gate.set()
        answer = await running
        assert (ready.status, refused.error["code"], answer.content) == (503, "shutting_down", "A")
        assert [each.headers["Connection"] for each in (ready, refused, answer)] == ["close"] * 3
        assert (await asyncio.to_thread(proxy.process.wait, 20), len(upstream.bodies)) == (0, 1)


async def test_at_the_deadline_a_stream_gets_an_error_event_and_the_others_503(server, session):
    never = asyncio.Event()

    async def silent(_):
        await never.wait()
        return web.Response()

    upstream = await server("openarc", script=lambda _: stream(chunk(content="A"), never))
    upstream.routes["/v1/embeddings"] = silent
    with serving(upstream.url, "--no-canary", "--shutdown-timeout", "0.5") as proxy:
        caller = Caller(session, proxy.url)
        fields = {"stream": True, "chat_template_kwargs": {"enable_thinking": False}}
        streaming = asyncio.create_task(caller.chat(**fields))
        await until(lambda: upstream.busy)
        others = asyncio.gather(caller.chat(), caller.post("/v1/embeddings", {}))
        await until(lambda: caller.metric("requests_waiting"))
        await until(lambda: any(each.path == "/v1/embeddings" for each in upstream.requests))
        await terminate(proxy)
        answers = [await streaming, *await others]
        assert [answer.status for answer in answers] == [200, 503, 503]
        assert [answer.error["code"] for answer in answers] == ["shutting_down"] * 3
        assert await asyncio.to_thread(proxy.process.wait, 20) == 0


async def test_at_the_deadline_both_ends_of_a_websocket_are_told_that_it_goes_away(server, session):
    codes = []

    async def listen(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        codes.append((await socket.receive()).data)
        return socket

    upstream = await server()
    upstream.routes["/v1/realtime"] = listen
    with serving(upstream.url, "--no-canary", "--shutdown-timeout", "0.2") as proxy:
        async with session.ws_connect(f"{proxy.url}/v1/realtime") as socket:
            await terminate(proxy)
            codes.append((await socket.receive()).data)
        assert await asyncio.to_thread(proxy.process.wait, 20) == 0
    assert codes == [1001, 1001]
