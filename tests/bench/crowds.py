"""How long a crowd of costly requests delays another caller: python -m tests.bench.crowds

The other caller sends an 80 KB request again and again, to a model with Gemma 4's template. The
proxy is killed if its memory passes the limit in deploy/kubernetes.
"""

import asyncio
import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

import aiohttp
from aiohttp import web

from tests.bench.bodies import CAP, CHAT, memory, picture, prose, said
from tests.bench.tables import row, table
from tests.bench.upstream import MODEL, serve
from tests.support.images import data_url, image_bytes, image_part
from tests.support.programs import free_port, serving, started
from tests.support.servers import Server, whole
from tests.support.templates import write_model

RESPONSES = "/v1/responses"
CROWD = {"Authorization": "Bearer key", "User-Agent": "OpenAI/Python"}
OTHER = {"Authorization": "Bearer key", "User-Agent": "Mozilla/5.0"}
TURNS = [{"role": ("user", "assistant")[at % 2], "content": "Two words"} for at in range(2001)]


async def upstream(port):
    server = Server("openarc", [MODEL])
    server.key, server.openarc.details = "key", {"model_type": "vlm"}

    async def generate(request):
        data = await request.content.read()
        await asyncio.sleep(0.1)
        text = prose(200_000) if b"at length" in data[:500] else "A"
        return web.Response(body=whole(content=text).pieces[0], content_type="application/json")

    server.routes[CHAT] = generate
    await serve(server._handle, port)


def asking(field, value):
    return json.dumps({"model": MODEL, field: value}).encode()


async def crowds(session):
    """Each one's name, route, headers and bodies."""
    many = [asking("messages", TURNS)] * 6
    yield "6 of 2,001 messages, with a wrong key", CHAT, {"Authorization": "Bearer no"}, many
    yield "6 of 2,001 messages", CHAT, CROWD, many
    made = await session.post(RESPONSES, data=asking("input", "Write at length."), headers=CROWD)
    reference = {"type": "item_reference", "id": (await made.json())["output"][0]["id"]}
    for times in (300, 1000):
        bodies = [asking("input", [*said("Hi"), *[reference] * times])] * 12
        yield f"12 of {times:,} references to 200 KB", RESPONSES, CROWD, bodies
    thin = (image_part(data_url(image_bytes(size=(100_000 + n, 1)))) for n in range(12))
    bodies = [asking("messages", said([part])) for part in thin]
    yield "12 images of 100,000 by 1 pixels", CHAT, CROWD, bodies
    yield "12 images of 20 MB", CHAT, CROWD, [picture(CHAT) for _ in range(12)]
    yield "A batch of 16", CHAT, CROWD, [asking("messages", said("Hi"))] * 16


async def measure(proxy, session):
    async def post(path, headers, data):
        async with session.post(path, data=data, headers=headers) as reply:
            await reply.read()
            return reply.status

    async def ordinary():
        began = time.monotonic()
        assert await post(CHAT, OTHER, asking("messages", said(prose(80_000)))) == 200
        return time.monotonic() - began

    alone = median([await ordinary() for _ in range(5)])
    table("Crowd", "Its statuses", "Longest delay to another caller, s", "Peak MB so far")
    async for name, path, headers, bodies in crowds(session):
        crowd, longest = asyncio.gather(*(post(path, headers, each) for each in bodies)), 0
        while not crowd.done():
            longest = max(longest, await ordinary() - alone)
            if memory(proxy, "VmHWM") >= CAP:
                proxy.process.kill()
            await asyncio.sleep(0.05)
        statuses = ", ".join(f"{count} of {code}" for code, count in Counter(await crowd).items())
        row(name, statuses, f"{longest:.2f}", f"{memory(proxy, 'VmHWM') / 1e6:.0f}")


async def main():
    line = [sys.executable, "-m", "tests.bench.crowds", port := free_port()]
    with tempfile.TemporaryDirectory() as folder, started(line, port) as server:
        write_model(Path(folder) / MODEL, "gemma4")
        with serving(
            server.url, "--models", folder, "--upstream-key", "key", "--no-canary"
        ) as proxy:
            async with aiohttp.ClientSession(proxy.url) as session:
                await measure(proxy, session)


if __name__ == "__main__":
    asyncio.run(upstream(sys.argv[1]) if sys.argv[1:] else main())
