"""Each stated limit, at its edge. Those on `n`, stop strings and the queue are tested with them."""

import asyncio
import gzip
import json

import pytest

from sampleguard.apis import reading
from sampleguard.codec import MAX_DEPTH
from tests.support.callers import until
from tests.support.servers import DONE, Reply, chunk, gated, stream, whole

CHAT = "/v1/chat/completions"


@pytest.mark.parametrize("way", ["plain", "gzip", "chunked"])
async def test_the_body_is_measured_after_decompression(pair, way):
    upstream, caller = await pair(max_body_mib=1)

    async def pieces(data):
        yield data

    for size, status in ((1 << 20, 200), ((1 << 20) + 1, 413)):
        data, headers = json.dumps(caller.body()).encode().ljust(size), {}
        if way == "gzip":
            data, headers = gzip.compress(data), {"Content-Encoding": "gzip"}
        sent = pieces(data) if way == "chunked" else data
        answer = await caller.send("POST", CHAT, data=sent, headers=headers)
        assert answer.status == status
    assert ("--max-body-mib" in answer.error["message"], len(upstream.bodies)) == (True, 1)


async def test_a_body_that_is_announced_as_too_large_is_refused_unread(pair):
    _, caller = await pair()
    reader, writer = await asyncio.open_connection(*caller.url[7:].split(":"))
    writer.write(b"POST /completions HTTP/1.1\r\nHost: x\r\nContent-Length: 67108865\r\n\r\n")
    assert b" 413 " in await reader.readline()
    writer.close()


@pytest.mark.parametrize(
    ("depth", "status"), [(MAX_DEPTH, 200), (MAX_DEPTH + 1, 400), (1_000_000, 400)]
)
async def test_nesting(pair, depth, status):
    _, caller = await pair()
    data = '{"extra": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"
    assert (await caller.send("POST", CHAT, data=data.encode())).status == status


async def test_requests_under_way(pair):
    gate = asyncio.Event()
    upstream, caller = await pair(script=gated(gate), max_requests=3)
    calls = asyncio.gather(*(caller.chat() for _ in range(3)))
    await until(lambda: upstream.busy == 3)
    refused = await caller.chat()
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    assert await caller.metric("errors_total", reason="overloaded") == 1
    gate.set()
    assert [answer.status for answer in await calls] == [200] * 3


async def test_the_size_of_one_event(pair):
    upstream, caller = await pair()
    room = reading.MAX_EVENT_BYTES - len(chunk(content=""))
    upstream.script = lambda _: stream(chunk(content="a" * room), chunk("stop"), DONE)
    assert len((await caller.chat(stream=True)).content) == room
    endless = b"data: ".ljust(reading.MAX_EVENT_BYTES + 1, b"a")
    upstream.script = lambda _: stream(endless, asyncio.Event())
    assert (await caller.chat(stream=True)).error["code"] == "reply_too_large"


async def test_the_size_of_a_reply(pair, monkeypatch):
    monkeypatch.setattr(reading, "MAX_REPLY_BYTES", 1 << 20)
    upstream, caller = await pair()
    for size, status in ((1 << 20, 200), ((1 << 20) + 1, 502)):
        upstream.script = lambda _, size=size: Reply([whole(content="A").pieces[0].ljust(size)])
        assert (await caller.chat()).status == status
