"""How a crowd of costly requests affects another caller: python -m tests.bench.crowds

The other caller sends an 80 KB request again and again, unless the row says otherwise, to a model
with Gemma 4's template. Its wait is the most of the crowd's generations that ended between the
sending of a request and the start of its generation. Those already running count as one.
A stall is the longest that the proxy took to answer its health check. Each row has a new proxy,
which is killed if its memory passes the limit in deploy/kubernetes. An argument keeps only the
rows whose names contain it.
"""

import asyncio
import contextlib
import gzip
import json
import random
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import aiohttp
from aiohttp import web

from tests.bench.bodies import CAP, CHAT, memory, picture, prose, said
from tests.bench.tables import row, table
from tests.bench.upstream import MODEL, serve
from tests.support.images import data_url, image_bytes, image_part
from tests.support.programs import free_port, serving, started
from tests.support.servers import DONE, SSE, Server, chunk, usage_of, whole
from tests.support.templates import write_model

RESPONSES = "/v1/responses"
CROWD = {"Authorization": "Bearer key", "User-Agent": "OpenAI/Python"}
OTHER = {"Authorization": "Bearer key", "User-Agent": "Mozilla/5.0"}
TURNS = [{"role": ("user", "assistant")[at % 2], "content": "Two words"} for at in range(2001)]
IDLE, STREAMING = "idle", "streaming"
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]


async def upstream(port):
    """It takes its orders from the start of a prompt, and counts the crowd's generations."""
    server, counts = Server("openarc", [MODEL, IDLE, STREAMING]), Counter(begun=0, ended=0)
    server.key, server.openarc.details = "key", {"model_type": "vlm"}
    words = random.Random(0).choices(prose(10_000).split(), k=8000)
    tokens = [chunk(content=f" {word}") for word in words]
    rows = json.dumps([{"id": at, "name": f"sock {at}"} for at in range(30_000)])

    async def generate(request):
        order, before = (await request.content.read())[:500], json.dumps(counts)
        counts["begun"] += (crowd := request.headers["User-Agent"] == CROWD["User-Agent"])
        if b"for ever" in order or b"8,000 tokens" in order:
            response = web.StreamResponse(headers={"Content-Type": SSE})
            await response.prepare(request)
            with contextlib.suppress(ConnectionError):
                for at in range(0, 8000, 10):
                    await response.write(b"".join(tokens[at : at + 10]))
                    await asyncio.sleep(1 if b"for ever" in order else 0.025)
                await response.write(chunk("stop", usage=usage_of(8000)) + DONE)
        else:
            await asyncio.sleep(0.25)
            text = prose(200_000) if b"at length" in order else rows if b"as JSON" in order else "A"
            reply = whole(content=text).pieces[0]
            response = web.Response(body=reply, content_type="application/json")
            response.headers["X-Counts"] = before
        counts["ended"] += crowd
        return response

    async def count(_):
        return web.json_response(counts)

    server.routes |= {CHAT: generate, "/counts": count}
    await serve(server._handle, port)


def asking(field, value, model=MODEL, **more):
    return json.dumps({"model": model, field: value, **more}).encode()


def saying(text, size=0, **more):
    """A body of at least this size. The padding is in a field that no template reads."""
    return asking("messages", said(text), **more, **({"padding": prose(size)} if size else {}))


@dataclass
class Run:
    """One row: the requests to its proxy, and what came of them."""

    session: aiohttp.ClientSession
    server: str
    statuses: Counter
    waited: int = 0
    stall: float = 0

    async def post(self, data, headers=CROWD, path=CHAT):
        async with self.session.post(path, data=data, headers=headers) as reply:
            self.statuses[reply.status] += 1
            return reply.headers, await reply.read()

    async def other(self, data):
        async with aiohttp.request("GET", f"{self.server}/counts") as answer:
            before = await answer.json()
        headers, body = await self.post(data, OTHER)
        assert "X-Counts" in headers, body
        since = Counter(json.loads(headers["X-Counts"])) - Counter(before)
        self.waited = max(self.waited, min(since["ended"], since["begun"] + 1))

    async def crowd(self, bodies, headers=CROWD, path=CHAT, other=None):
        crowd = asyncio.gather(*(self.post(each, headers, path) for each in bodies))
        while not crowd.done():
            await self.other(other or saying(prose(80_000)))
            await asyncio.sleep(0.05)
        await crowd

    async def watch(self, proxy):
        while memory(proxy, "VmHWM") < CAP:
            began = time.monotonic()
            async with self.session.get("/sampleguard/healthz"):
                self.stall = max(self.stall, time.monotonic() - began)
            await asyncio.sleep(0.02)
        proxy.process.kill()


async def references(run, times):
    _, made = await run.post(asking("input", "Write at length."), path=RESPONSES)
    reference = {"type": "item_reference", "id": json.loads(made)["output"][0]["id"]}
    await run.crowd([asking("input", [*said("Hi"), *[reference] * times])] * 12, path=RESPONSES)


async def beside_a_stream(run):
    endless = saying("Write for ever.", 1_200_000, model=STREAMING, stream=True)
    bodies = [gzip.compress(saying("Hi", 8_000_000), 1)] * 24
    async with run.session.post(CHAT, data=endless, headers=OTHER) as stream:
        assert stream.status == 200
        await run.crowd(bodies, CROWD | {"Content-Encoding": "gzip"})


async def replacing(run):
    """Only the last request is wanted. The batch must outlast the replacing."""
    batch = asyncio.gather(*(run.post(saying("Hi")) for _ in range(32)))
    await asyncio.sleep(0.3)
    edits = []
    for _ in range(31):
        edits.append(asyncio.create_task(run.other(saying("Hi"))))
        await asyncio.sleep(0.02)
        for each in edits[:-1]:
            each.cancel()
    await asyncio.gather(batch, edits[-1])


def crowds():
    """Each one's name, what it does, and further flags."""

    def of(bodies, **how):
        return lambda run: run.crowd(bodies, **how)

    many, wrong = [asking("messages", TURNS)] * 6, {"Authorization": "Bearer no"}
    yield "6 of 2,001 messages, with a wrong key", of(many, headers=wrong)
    yield "6 of 2,001 messages", of(many)
    for times in (300, 1000):
        yield f"12 of {times:,} references to 200 KB", partial(references, times=times)
    thin = (image_part(data_url(image_bytes(size=(100_000 + n, 1)))) for n in range(12))
    yield "12 images of 100,000 by 1 pixels", of([saying([part]) for part in thin])
    yield "12 images of 20 MB", lambda run: run.crowd([picture(CHAT)] * 12)
    yield "A batch of 16", of([saying("Hi")] * 16)
    yield "24 gzip bodies of 8 MB, beside a stream", beside_a_stream, "--timeout", 20
    long = [saying("Write 8,000 tokens.", stop="never")] * 32
    flags = "--concurrency", 64, "--backend", "genai"  # With a stop string, it asks for a stream.
    yield "32 unstreamed replies of 8,000 tokens", of(long), *flags
    other = saying("Hi", 1_200_000, model=IDLE)
    yield "60 of 4 MB; 1.2 MB to an idle model", of([saying("Hi", 4_000_000)] * 60, other=other)
    yield "A batch of 32; a request replaced 30 times", replacing
    yield "2 JSON answers of 1 MB, with tools", of([saying("Answer as JSON.", tools=TOOLS)] * 2)


async def main(wanted=""):
    line = [sys.executable, "-m", "tests.bench.crowds", "--serve", port := free_port()]
    with tempfile.TemporaryDirectory() as folder, started(line, port) as server:
        write_model(Path(folder) / MODEL, "gemma4")
        always = "--models", folder, "--upstream-key", "key", "--no-canary"
        table("Crowd", "Statuses", "Generations waited for", "Longest stall, s", "Peak MB")
        for name, crowd, *flags in (each for each in crowds() if wanted in each[0]):
            with serving(server.url, *always, *flags) as proxy:
                connector = aiohttp.TCPConnector(limit=0)
                async with aiohttp.ClientSession(proxy.url, connector=connector) as session:
                    run = Run(session, server.url, Counter())
                    await run.other(saying(prose(80_000)))  # The first request loads libraries.
                    watching = asyncio.create_task(run.watch(proxy))
                    await crowd(run)
                    assert watching.cancel(), "the health check failed"
                shown = ", ".join(f"{count} of {code}" for code, count in run.statuses.items())
                row(name, shown, run.waited, f"{run.stall:.2f}", memory(proxy, "VmHWM") // 10**6)
                proxy.process.kill()


if __name__ == "__main__":
    asyncio.run(upstream(sys.argv[2]) if "--serve" in sys.argv else main(*sys.argv[1:]))
