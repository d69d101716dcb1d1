"""Large and hostile bodies: how long they stall another stream, and the memory that they take.

python -m tests.bench.bodies [alone | crowd] [--only PATTERN ...]

`--only` keeps the rows whose shape and setting match each pattern. The proxy is killed if its
resident memory passes the limit in deploy/kubernetes, as a container would be.
"""

import argparse
import asyncio
import contextlib
import functools
import gzip
import json
import re
import sys
import tempfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web

from tests.bench import loads
from tests.bench.tables import row, table
from tests.bench.upstream import MODEL, TOKENS, serve
from tests.support.data import ROOT
from tests.support.images import data_url, image_bytes, image_part
from tests.support.programs import free_port, serving, started
from tests.support.servers import Server, whole
from tests.support.templates import write_model

SIZE = 60_000_000
VALUES = 499_000
CHAT = "/v1/chat/completions"
OTHER = "other"  # The model of the stream that is timed, so that it has its own slot.
DEPLOYMENT = (ROOT / "deploy/kubernetes/base/deployment.yaml").read_text()
CAP = int(re.search(r"limits: \{memory: (\d+)Gi", DEPLOYMENT)[1]) << 30
STALL = "Longest stall, s (in the proxy's CPU time)"
SERVERS = contextlib.ExitStack()
SETTINGS = {  # The kind of server, the route, and flags.
    "generic chat": ("generic", CHAT),
    "generic pinned": ("generic", CHAT, "--policies", "pinned"),
    "OpenArc chat": ("openarc", CHAT),
    "OpenArc Responses": ("openarc", "/v1/responses"),
    "OpenArc Messages": ("openarc", "/v1/messages"),
    "OpenArc count_tokens": ("openarc", "/v1/messages/count_tokens"),
    "OpenArc --observe": ("openarc", CHAT, "--observe"),
}


def said(*contents):
    return [{"role": "user", "content": content} for content in contents]


def body(path, messages, extra=b"0", **options):
    field = "input" if path.endswith("responses") else "messages"
    fields = {"model": MODEL, "max_tokens": 9, "seed": 1, field: messages}
    text = json.dumps(fields, separators=(",", ":"), **options)
    return text[:-1].encode(errors="surrogatepass") + b',"extra":' + extra + b"}"


def repeated(path, value, times, messages=None):
    return body(path, messages or said("Hi"), b"[" + (value + b",") * times + b"0]")


def prose(size=SIZE):
    return loads.PROSE * (size // len(loads.PROSE))


def picture(path):
    url = data_url(image_bytes(size=(2000, 2500)))
    if path.endswith("responses"):
        return body(path, said([{"type": "input_image", "image_url": url}]))
    source = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
    part = image_part(url) if path == CHAT else {"type": "image", "source": source}
    return body(path, said([part]))


def past_call(path):
    function = {"name": "f", "arguments": '{"a":[' + "{}," * (SIZE // 3) + "0]}"}
    call = {"role": "assistant", "tool_calls": [{"id": "a", "function": function}]}
    return body(path, [*said("Hi"), call])


SHAPES = {
    "a 20 MB image": picture,
    "a 10 MB table": lambda path: body(path, said('12,"a b",3.5\n' * 625_000)),
    "60 MB of prose": lambda path: body(path, said(prose())),
    "60 MB of {}": lambda path: repeated(path, b"{}", SIZE // 3),
    "60 MB of 0, one surrogate": lambda path: repeated(path, b"0", SIZE // 2, said("\ud800")),
    "60 MB of {} in arguments": past_call,
    "60 MB of long numbers": lambda path: repeated(path, b"9" * 4000, SIZE // 4000),
    "60 MB of <": lambda path: body(path, said("<" * SIZE)),
    "60 MB of quotes": lambda path: body(path, said('"' * (SIZE // 2))),
    "60 MB of prose, one surrogate": lambda path: body(path, said(prose() + "\ud800")),
    "60 MB of prose, one emoji": lambda path: body(path, said(prose() + "\N{SOCKS}")),
    "60 MB of prose, an emoji apart": lambda path: body(path, said(prose(), "\N{SOCKS}")),
    "60 MB of surrogates": lambda path: body(
        path, said("\ud800" * (SIZE // 3)), ensure_ascii=False
    ),
    "60 MB of UTF-16": lambda path: body(path, said(prose(SIZE // 2))).decode().encode("utf-16"),
    "most values: lists": lambda path: repeated(path, b"[[[[0]]]]", VALUES // 5),
    "most values: floats": lambda path: repeated(path, b"2.2250738585072011e-308", VALUES),
    "most values: messages": lambda path: body(path, said("Hi") * (VALUES // 3)),
}


async def upstream(kind, port):
    """The stand-in's GETs, and replies that come without decoding the request."""
    server = Server(kind, [MODEL, OTHER])
    server.openarc.details = {"model_type": "vlm"}

    async def generate(request):
        data = await request.content.read()
        if len(data) > 1000 or b'"stream"' not in data:
            await asyncio.sleep(0.3 if len(data) > 10_000 else 0)
            return web.Response(body=whole(content="A").pieces[0], content_type="application/json")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            while True:
                await response.write(TOKENS[int(time.monotonic() * 997) % len(TOKENS)])
                await asyncio.sleep(0.01)
        return response

    server.routes[CHAT] = generate
    await serve(server._handle, port)


@functools.cache
def server_of(kind):
    line = [sys.executable, "-m", "tests.bench.bodies", "--serve", kind, port := free_port()]
    return SERVERS.enter_context(started(line, port))


def memory(proxy, name):
    status = Path(f"/proc/{proxy.process.pid}/status").read_text()
    found = re.search(rf"{name}:\s*(\d+)", status)
    return int(found[1]) << 10 if found else CAP


async def measure(setting, bodies, rounds=1):
    """Returns the statuses, the longest stall, the memory at rest, and its peak."""
    kind, path, *flags = SETTINGS[setting]
    statuses, ticks, peak = Counter(), [], 0

    async def post(data):
        try:
            async with session.post(path, data=data, headers={"Content-Encoding": "gzip"}) as reply:
                await reply.read()
                statuses[reply.status] += 1
        except aiohttp.ClientError:
            statuses["cut"] += 1

    async def listen(stream):
        async with stream:
            async for _ in stream.content.iter_any():
                tick()

    def tick():
        threads = Path(f"/proc/{proxy.process.pid}/task").glob("*/schedstat")
        used = sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9
        ticks.append((time.monotonic(), used))

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_model(folder / "models" / MODEL, "qwen3")
        (folder / "pinned").mkdir()
        (folder / "pinned/pin.yaml").write_text(f'match: "{MODEL}"\nreproducible: pinned')
        flags += ["--no-canary", "--models", "models", "--store", "pins", "--shutdown-timeout", 0]
        proxy = stack.enter_context(serving(server_of(kind).url, *flags, cwd=folder))
        async with aiohttp.ClientSession(
            proxy.url, connector=aiohttp.TCPConnector(limit=0)
        ) as session:
            await post(gzip.compress(body(path, said("Hi"))))
            statuses.clear()
            asked = {"model": OTHER, "messages": said("Hi"), "stream": True}
            asked["chat_template_kwargs"] = {"enable_thinking": False}
            listening = asyncio.create_task(listen(await session.post(CHAT, json=asked)))
            await asyncio.sleep(0.3)
            assert len(ticks) > 3, "the timed stream does not flow"
            rest = memory(proxy, "VmRSS")
            for _ in range(rounds):
                work = asyncio.gather(*map(post, bodies))
                while not work.done():
                    await asyncio.wait([work], timeout=0.01)
                    if (peak := memory(proxy, "VmHWM")) >= CAP:
                        proxy.process.kill()
            await asyncio.sleep(0.2)
            assert peak >= CAP or not listening.done(), "the timed stream ended"
            tick()
            listening.cancel()
            await asyncio.gather(listening, return_exceptions=True)
        proxy.process.kill()
    stall, busy = (max(b - a for a, b in pairwise(each)) for each in zip(*ticks, strict=True))
    shown = ", ".join(f"{count} of {status}" for status, count in statuses.items())
    return "killed" if peak >= CAP else shown, f"{stall:.2f} ({busy:.2f})", rest, peak


async def alone(wanted):
    table("Body", "Setting", "Status", STALL, "Peak MB over rest", "Times its size")
    for shape, make in SHAPES.items():
        for setting in (each for each in SETTINGS if wanted(shape, each)):
            data = make(SETTINGS[setting][1])
            status, stall, rest, peak = await measure(setting, [gzip.compress(data, 1)])
            taken = peak - rest
            row(shape, setting, status, stall, f"{taken / 1e6:.0f}", f"{taken / len(data):.1f}")


async def crowd(wanted):
    table("Crowd, sent twice", "Setting", "Statuses", STALL, "Peak MB")
    crowds = {f"12 times {shape}": [make] * 12 for shape, make in SHAPES.items()}
    crowds["3 of every shape"] = [*SHAPES.values()] * 3
    crowds["500 times 1 MB of {}"] = [lambda path: repeated(path, b"{}", VALUES // 2)] * 500
    for name, makers in crowds.items():
        for setting in (each for each in ("generic chat", "OpenArc chat") if wanted(name, each)):
            zipped = {make: gzip.compress(make(CHAT), 1) for make in set(makers)}
            statuses, stall, _, peak = await measure(setting, [zipped[each] for each in makers], 2)
            row(name, setting, statuses, stall, f"{peak / 1e6:.0f}")


async def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--only", nargs="*", default=[])
    parser.add_argument("--serve", nargs=2)
    given = parser.parse_args()
    if given.serve:
        await upstream(*given.serve)
    for each in (alone, crowd):
        if each.__name__ in given.names or not given.names:
            await each(lambda *row: all(re.search(text, " ".join(row)) for text in given.only))


if __name__ == "__main__":
    with SERVERS:
        uvloop.run(main())
