"""A server that costs next to nothing: python -m tests.bench.upstream PORT OWNER

A request's `max_tokens` is the length of its stream, and its `user` the seconds between events.
It fails the recall test, so a proxy in front of it needs --no-canary.
"""

import asyncio
import itertools
import sys

import msgspec
import uvloop
from aiohttp import web

from tests.support.servers import DONE, chunk, usage_of, whole

MODEL = "Qwen3.5-4B-int4-ov"
WORDS = (" The", " tide", " goes", " out", ",", " and", " the", " boats", " lie", " still", ".\n")
TOKENS = [chunk(content=word) for word in WORDS]
REPLY = whole(tokens=200, content="{} " + " ".join(f"word {at}," for at in range(100))).pieces[0]
NUMBERS = itertools.count()


class Asked(msgspec.Struct):
    stream: bool = False
    max_tokens: int = 200
    user: str = "0"


async def handle(request):
    if request.method == "GET":
        return web.json_response({"data": [{"id": MODEL, "owned_by": sys.argv[2]}]})
    asked = msgspec.json.decode(await request.content.read(), type=Asked)
    if not asked.stream:
        body = REPLY.replace(b"{}", b"%d" % next(NUMBERS))
        return web.Response(body=body, content_type="application/json")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    try:
        await response.prepare(request)
        await response.write(chunk(role="assistant", content=str(next(NUMBERS))))
        for token in itertools.islice(itertools.cycle(TOKENS), asked.max_tokens):
            await asyncio.sleep(float(asked.user))
            await response.write(token)
        await response.write_eof(chunk("stop", usage=usage_of(asked.max_tokens)) + DONE)
    except ConnectionError:
        pass
    return response


async def serve(handler, port):
    runner = web.ServerRunner(web.Server(handler, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", int(port), backlog=2048).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(serve(handle, sys.argv[1]))
