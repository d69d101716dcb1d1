import asyncio
import gzip

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from tests.support.callers import until
from tests.support.servers import document, stream


async def echo(request):
    return web.Response(body=await request.content.read())


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"])
async def test_every_method_passes_with_its_body(pair, method):
    upstream, caller = await pair()
    upstream.routes["/admin"] = echo
    answer = await caller.send(method, "/admin", data=b"\x00\xff not json")
    assert (answer.body, upstream.requests[-1].method) == (b"\x00\xff not json", method)


@pytest.mark.parametrize("target", ["/a%2Fb/%7e?q=%20+%zz&q", "//other.invalid/x", "/a/../b/./"])
async def test_the_target_is_not_respelled(pair, session, target):
    upstream, caller = await pair()
    async with session.get(URL(caller.url + target, encoded=True)):
        assert target in [request.raw_path for request in upstream.requests]


async def test_headers_cross_both_ways_but_for_those_of_one_hop(pair):
    upstream, caller = await pair()

    async def handler(_):
        cookies = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]
        return web.Response(status=418, headers=[*cookies, ("Connection", "X-Hop"), ("X-Hop", "1")])

    upstream.routes["/x"] = handler
    sent = [("Authorization", "Bearer k"), ("X-Twice", "1"), ("X-Twice", "2")]
    automatic = ["Accept", "Accept-Encoding", "User-Agent"]
    hop = [("Connection", "X-Mine"), ("X-Mine", "1")]
    answer = await caller.get("/x", headers=sent + hop, skip_auto_headers=automatic)

    (request,) = (request for request in upstream.requests if request.path == "/x")
    assert [
        pair for pair in request.headers.items() if pair[0] not in ("Host", "Connection")
    ] == sent
    assert answer.status == 418
    assert answer.headers.getall("Set-Cookie") == ["a=1", "b=2"]
    assert "X-Hop" not in answer.headers


async def test_compressed_bodies_stay_compressed(pair):
    upstream, caller = await pair()
    packed, encoding = gzip.compress(b"x" * 1000), {"Content-Encoding": "gzip"}

    async def handler(request):
        return web.Response(body=await request.content.read(), headers=encoding)

    upstream.routes["/x"] = handler
    answer = await caller.send("POST", "/x", data=packed, headers=encoding, auto_decompress=False)
    assert answer.body == packed


async def test_an_upload_streams_and_is_not_held_to_the_generation_limit(pair):
    upstream, caller = await pair(max_body_mib=1)
    begun = asyncio.Event()

    async def handler(request):
        await request.content.readexactly(5)
        begun.set()
        return web.Response(text=str(len(await request.content.read())))

    async def upload():
        yield b"first"
        await begun.wait()
        yield bytes(3 << 20)

    upstream.routes["/v1/audio/transcriptions"] = handler
    answer = await caller.send("POST", "/v1/audio/transcriptions", data=upload(), expect100=True)
    assert int(answer.body) == 3 << 20


async def test_a_caller_who_stops_reading_holds_the_server_back_and_is_dropped(pair, session):
    upstream, caller = await pair(caller_timeout=0.3)
    written, dropped = 0, asyncio.Event()

    async def endless(request):
        nonlocal written
        response = web.StreamResponse()
        await response.prepare(request)
        try:
            while written < 1024:
                await response.write(bytes(1 << 20))
                written += 1
        finally:
            dropped.set()

    upstream.routes["/big"] = endless
    async with session.get(f"{caller.url}/big"):
        await until(dropped.is_set)
    assert written < 64


async def test_a_reply_that_is_cut_stays_cut(pair):
    upstream, caller = await pair()

    async def handler(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"half")
        request.transport.close()
        return response

    upstream.routes["/x"] = handler
    with pytest.raises(aiohttp.ClientPayloadError):
        await caller.get("/x")


async def test_a_redirect_is_not_followed_and_does_not_lead_around_the_proxy(pair):
    upstream, caller = await pair()

    async def handler(_):
        return web.Response(status=307, headers={"Location": f"{upstream.url}/y?z"})

    upstream.routes["/x"] = handler
    answer = await caller.get("/x", allow_redirects=False)
    assert (answer.status, answer.headers["Location"]) == (307, "/y?z")


async def test_a_websocket_is_tunnelled(pair, session):
    upstream, caller = await pair()

    async def handler(request):
        socket = web.WebSocketResponse(protocols=["realtime"])
        await socket.prepare(request)
        await socket.send_str((await socket.receive_str()).upper())
        await socket.send_bytes(b"\x00")
        await socket.close(code=4000)
        return socket

    upstream.routes["/live"] = handler
    async with session.ws_connect(f"{caller.url}/live", protocols=["realtime"]) as socket:
        await socket.send_str("hi")
        assert [message.data async for message in socket] == ["HI", b"\x00"]
        assert (socket.protocol, socket.close_code) == ("realtime", 4000)


@pytest.mark.parametrize("sender", ["caller", "compressing caller", "server"])
@pytest.mark.parametrize("extra", [-1, 1])
async def test_a_websocket_message_has_the_limit_of_a_body(pair, session, sender, extra):
    upstream, caller = await pair(max_body_mib=1)
    message, accepted, done = bytes((1 << 20) + extra), asyncio.Future(), asyncio.Event()

    async def handler(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        accepted.set_result(socket)
        await done.wait()
        return socket

    upstream.routes["/live"] = handler
    compress = 15 if sender == "compressing caller" else 0
    async with session.ws_connect(f"{caller.url}/live", compress=compress) as socket:
        source, sink = (await accepted, socket) if sender == "server" else (socket, await accepted)
        _, received = await asyncio.gather(
            source.send_bytes(message), sink.receive(10), return_exceptions=True
        )
        done.set()
    outcome = len(received.data) if received.type is web.WSMsgType.BINARY else received.data
    assert outcome == (1009 if extra > 0 else len(message))


async def test_a_browser_may_read_our_headers_where_the_server_allows_it_in(pair):
    reply = document({"choices": []})
    reply.headers["Access-Control-Allow-Origin"] = "*"
    _, caller = await pair(script=lambda _: reply)
    headers = (await caller.chat()).headers
    assert headers["Access-Control-Allow-Origin"] == "*"
    assert "X-Sampleguard-Seed" in headers["Access-Control-Expose-Headers"]


async def test_the_servers_own_metrics_have_a_route_of_their_own(pair):
    upstream, caller = await pair()

    async def handler(_):
        return web.Response(text="theirs 1\n")

    upstream.routes["/metrics"] = handler
    assert (await caller.get("/sampleguard/upstream/metrics")).body == b"theirs 1\n"
    assert b"theirs" not in (await caller.get("/metrics")).body


async def test_admin_listen_takes_our_routes_off_the_public_port(pair, session):
    _, caller = await pair(admin_listen="127.0.0.1:0")
    for path in ("/metrics", "/sampleguard/status", "/sampleguard/healthz", "/sampleguard/readyz"):
        assert (await caller.get(path)).status == 404
        async with session.get(caller.proxy.admin_url + path) as response:
            assert response.status == 200
    async with session.get(f"{caller.proxy.admin_url}/v1/models") as response:
        assert response.status == 404


@pytest.mark.parametrize("streamed", [False, True])
async def test_observe_changes_nothing_and_says_what_it_would(pair, streamed):
    reply = stream(b"data: not json\r\n\r\n") if streamed else document({"detail": "no"}, 500)
    upstream, caller = await pair("openarc", script=lambda _: reply, observe=True)
    upstream.openarc.validates = False  # Under --observe, fatal values reach the server.
    body = b'{ "model":"smol", "temperature": 0.0, "messages": [{"role": "user"}] }'
    answer = await caller.send("POST", "/v1/chat/completions", data=body)
    assert (upstream.raw, answer.status, answer.body) == (body, reply.status, reply.pieces[0])
    assert answer.headers["X-Sampleguard-Changes"] == "temperature=1 (greedy), top_k=1 (greedy)"
    assert await caller.metric("changes_total", field="top_k", reason="greedy") == 1


async def test_observe_refuses_nothing_and_claims_no_seed(pair):
    upstream, caller = await pair("openarc", observe=True, strict=True)
    upstream.openarc.validates = False  # Under --observe, fatal values reach the server.
    refused, seedless = await caller.chat(top_p=7), await caller.chat(min_p=0.1)
    assert [body.get("seed") for body in upstream.bodies] == [None, None]
    assert refused.headers["X-Sampleguard-Changes"] == "top_p=refused (invalid_value)"
    assert "X-Sampleguard-Seed" not in seedless.headers
    assert await caller.metric("repeats_total", outcome="identical") == 1
    mistyped = await caller.chat(temperature="hot")
    assert mistyped.headers["X-Sampleguard-Changes"] == "temperature=refused (invalid_type)"
    assert (mistyped.status, await caller.metric("errors_total")) == (200, 0)
