"""What a proxy costs, beside its peers.

python -m tests.bench.cost [--vllm-router PROGRAM] [--litellm PROGRAM]
"""

import argparse
import asyncio
import contextlib
import json
import os
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import aiohttp
import psutil
import uvloop

from tests.bench import loads
from tests.bench.tables import row, table
from tests.bench.upstream import MODEL
from tests.support.programs import free_port, nginx_server, serving, started

YARDSTICK = "aiohttp, doing nothing"
COLUMNS = ("µs a request", "µs a token", "µs a token of reasoning", "ms a 4 MB image")
IN_FRONT_OF_OPENARC = "sampleguard, in front of OpenArc"
TOOL = {"name": "tide", "parameters": {"type": "object", "properties": {}}}
TOOLS = {
    "chat/completions": {"type": "function", "function": TOOL},
    "responses": {"type": "function", **TOOL},
    "messages": {"name": TOOL["name"], "input_schema": TOOL["parameters"]},
}


def proxies(options, server, openarc, folder):
    """Each one's name, the context that runs it, and how much less of the load it gets."""
    port = free_port()
    command = [sys.executable, "-m", "tests.bench.do_nothing", port, server.url]
    yield YARDSTICK, started(command, port), 1
    yield "sampleguard", serving(server.url, "--no-canary"), 1
    yield IN_FRONT_OF_OPENARC, serving(openarc.url, "--no-canary", "--concurrency", "0"), 1

    port = free_port()
    site = f"""upstream u {{ server 127.0.0.1:{server.port}; keepalive 32; }}
        server {{ listen 127.0.0.1:{port}; client_max_body_size 64m; client_body_buffer_size 8m;
        location / {{ proxy_pass http://u; proxy_http_version 1.1; proxy_buffering off;
        proxy_set_header Connection ""; }} }}"""
    yield "nginx", nginx_server(folder, site, port), 1

    if options.vllm_router:
        port = free_port()
        flags = ["--host", "127.0.0.1", "--port", port, "--worker-urls", server.url]
        flags += ["--policy", "round_robin", "--log-level", "warning"]
        flags += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
        yield "vllm-router", started([options.vllm_router, *flags], port), 1
    if options.litellm:
        route = {"model": f"openai/{MODEL}", "api_base": f"{server.url}/v1", "api_key": "none"}
        config = {"model_list": [{"model_name": MODEL, "litellm_params": route}]}
        (folder / "litellm.yaml").write_text(json.dumps(config))
        port, its_own = free_port(), {"LITELLM_MASTER_KEY": loads.KEY}
        its_own |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        flags = ["--host", "127.0.0.1", "--port", port, "--config", folder / "litellm.yaml"]
        yield "LiteLLM", started([options.litellm, *flags], port, env=os.environ | its_own), 10


async def one_round(proxy, server, less):
    requests, tokens, images = 800 // less, 200 // less, 10 // less
    asked = [loads.chat(f"{number} {loads.PROSE * 12}") for number in range(requests)]
    costs = [await loads.cpu_of(proxy, asked, 8) / requests * 1e6]
    for thinks in (False, True):
        streams = [loads.stream(tokens, 0.004, thinks=thinks)] * 6
        costs += [await loads.cpu_of(proxy, streams, 6) / (6 * tokens) * 1e6]
    costs += [await loads.cpu_of(proxy, [loads.image()] * images) / images * 1e3]
    waits = [median(await loads.send(each.url, asked[:60])) for each in (proxy, server)]
    return [*costs, (waits[0] - waits[1]) * 1e3]


def stream_in(route, tokens, **fields):
    body = json.loads(loads.stream(tokens, 0.004, **fields))
    system, user = body.pop("messages")
    if route == "responses":
        body["max_output_tokens"] = body.pop("max_tokens")
        return body | {"input": [system, user]}
    return body | {"messages": [system, user]}


async def first_token(session, url, body):
    """Reads a stream to its end. Returns the seconds until its first word."""
    began, seconds = time.perf_counter(), None
    async with session.post(url, json=body) as response:
        async for data in response.content.iter_any():
            assert b"event: error" not in data, data
            if seconds is None and b"The" in data:
                seconds = time.perf_counter() - began
    assert seconds, response.status
    return seconds


async def one_api(route, running):
    """The cost of a token and of a token of reasoning, and the wait with a tool offered."""
    url, costs, tokens = f"{running.url}/v1/{route}", [], 200
    async with aiohttp.ClientSession() as session:
        for thinks in (False, True):
            body, before = stream_in(route, tokens, thinks=thinks), loads.cpu_seconds(running)
            await asyncio.gather(*(first_token(session, url, body) for _ in range(6)))
            costs += [(loads.cpu_seconds(running) - before) / (6 * tokens) * 1e6]
        body = stream_in(route, 20, tools=[TOOLS[route]])
        waits = [await first_token(session, url, body) for _ in range(5)]
    return [*costs, median(waits) * 1e3]


async def compare_apis(proxy, openarc, count):
    """On OpenArc the proxy splits out the reasoning, so it rewrites each chat token of that."""
    rounds = defaultdict(list)
    for _ in range(count):
        rounds["bare"].append(await one_api("chat/completions", openarc))
        for route in TOOLS:
            rounds[route].append(await one_api(route, proxy))
    results = {name: list(map(median, zip(*each, strict=True))) for name, each in rounds.items()}
    rewritten = results["chat/completions"][1]
    table("On OpenArc (times a rewritten chat token)", *COLUMNS[1:3], "ms to a token, with tools")
    row("chat/completions, with no proxy", "", "", f"{results.pop('bare')[-1]:.1f}")
    for route, (*costs, wait) in results.items():
        row(route, *(f"{cost:.1f} ({cost / rewritten:.2f})" for cost in costs), f"{wait:.1f}")


async def main(options):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server, openarc = (stack.enter_context(loads.upstream(o)) for o in ("OVMS", "OpenArc"))
        running = {
            name: (stack.enter_context(context), less)
            for name, context, less in proxies(options, server, openarc, folder)
        }
        # The proxy under test has one core to itself. The callers and the servers share another.
        first, *_, last = psutil.Process().cpu_affinity() * 2
        for pid in (os.getpid(), server.process.pid, openarc.process.pid):
            loads.confine(pid, first)
        for proxy, _ in running.values():
            loads.confine(proxy.process.pid, last)
        rounds, idle = defaultdict(list), {}
        for name, (proxy, _) in running.items():
            await loads.send(proxy.url, [loads.chat(), loads.stream(10)] * 20)
            idle[name] = loads.megabytes(proxy)
        for _ in range(options.rounds):
            for name, (proxy, less) in running.items():
                rounds[name].append(await one_round(proxy, server, less))
        await compare_apis(running[IN_FRONT_OF_OPENARC][0], openarc, options.rounds)

    table("Proxy", *COLUMNS, "ms of added latency", "MB at rest")
    results = {name: list(map(median, zip(*each, strict=True))) for name, each in rounds.items()}
    for name, (*costs, latency) in results.items():
        pairs = zip(costs, results[YARDSTICK], strict=False)
        cells = (f"{cost:,.{int(cost < 30)}f} ({cost / base:.2f})" for cost, base in pairs)
        row(name, *cells, f"{latency:.2f}", f"{idle[name]:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vllm-router")
    parser.add_argument("--litellm")
    parser.add_argument("--rounds", type=int, default=15)
    uvloop.run(main(parser.parse_args()))
