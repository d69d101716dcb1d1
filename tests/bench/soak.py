"""Mixed traffic for a long time, with reloads, policy edits and callers who leave.

python -m tests.bench.soak [MINUTES]

The server is the stand-in OpenArc, whose model is loaded again every 20 s, and dropped every ten
minutes. After each tenth of the time the callers pause, and a row shows what the proxy holds.
"""

import asyncio
import contextlib
import itertools
import json
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
import psutil

from sampleguard.recovery.keeper import LONGEST_PAUSE
from tests.bench import loads
from tests.bench.tables import row, table
from tests.bench.upstream import MODEL
from tests.support.callers import Caller, until
from tests.support.calls import offer
from tests.support.programs import serving
from tests.support.servers import Server, openarc_says
from tests.support.templates import write_model

CALL = "<tool_call><function=note><parameter=days>7</parameter></function></tool_call>"


def requests(rng):
    def said(text):
        return {"model": MODEL, "messages": [{"role": "user", "content": text}]}

    chat = "chat/completions"
    for n in itertools.count():
        text = f"{n} {loads.PROSE * rng.choice([1, 1, 1, 400])}"
        path, body = rng.choice(
            [
                (chat, said(text) | {"temperature": rng.random() + 0.01}),
                (chat, said(f"{n % 500}") | {"seed": n % 7}),
                (chat, said(text) | {"model": f"model-{n}"}),
                (chat, said(text) | {"n": 2, "stop": "boats"}),
                (chat, said(text) | {"top_k": "?"}),
                (chat, said(text) | {"tools": offer()}),
                ("messages", said(text)),
                ("responses", {"model": MODEL, "input": text}),
            ]
        )
        yield f"/v1/{path}", body | {"stream": rng.random() < 0.5}


async def soak(folder, minutes):
    rng, statuses = random.Random(1), Counter()
    bodies, end = requests(rng), 0

    async def script(body):
        upstream.requests.clear()
        upstream.bodies.clear()
        await asyncio.sleep(0.01)
        answer = [CALL] if body.get("tools") else [f"{rng.random()}", " boats", " lie still."]
        return openarc_says("Hm.", "</think>", *answer)(body)

    async def call(session, number):
        headers = {"Authorization": f"Bearer {number % 3}"}
        while time.monotonic() < end:
            (path, body), patience = next(bodies), rng.choice([0.02, 0.05, 60, 60, 60, 60])
            try:
                async with asyncio.timeout(patience):
                    async with session.post(path, json=body, headers=headers) as reply:
                        await reply.read()
                statuses[reply.status] += 1
            except TimeoutError:
                statuses["left" if patience < 1 else "HUNG"] += 1
            await asyncio.sleep(0.4)

    async def disturb():
        for turn in itertools.count():
            await asyncio.sleep(10)
            policy = f'match: "*"\nreproducible: pinned\ndefaults: {{top_k: {turn % 50 + 2}}}'
            (folder / "policies" / "all.yaml").write_text(policy)
            # The proxy waits longer for each reload that comes soon after another.
            if turn % (LONGEST_PAUSE // 10 + 1) == 0:
                upstream.openarc.fail(MODEL)
            elif turn % 2 and MODEL in upstream.openarc.loaded:
                upstream.openarc.reload(MODEL)

    upstream = await Server("openarc", [MODEL], script).start()
    write_model(folder / MODEL, "qwen3_8")
    (folder / "policies").mkdir()
    (folder / "config.yaml").write_text(json.dumps({"models": {MODEL: {"model_path": MODEL}}}))
    flags = ["--no-canary", "--policies", "policies", "--models", ".", "--store", "pins"]
    table("Minutes", "Requests", "MB", "Open files", "Running", "Waiting")
    with contextlib.ExitStack() as stack:
        proxy = await asyncio.to_thread(
            stack.enter_context, serving(upstream.url, *flags, cwd=folder)
        )
        disturbing = asyncio.create_task(disturb())
        async with aiohttp.ClientSession(proxy.url) as session:
            caller = Caller(session, "")

            async def queue():
                return (await caller.get("/sampleguard/status")).json["queue"]

            async def is_idle():
                return not any((await queue()).values())

            for tenth in range(1, 11):
                end = time.monotonic() + minutes * 6
                await asyncio.gather(*(call(session, number) for number in range(12)))
                with contextlib.suppress(TimeoutError):
                    await until(is_idle, 10)
                held = psutil.Process(proxy.process.pid).num_fds(), *(await queue()).values()
                row(tenth * minutes / 10, statuses.total(), f"{loads.megabytes(proxy):.1f}", *held)
            print(dict(statuses), "reloads by the proxy:", await caller.metric("reloads_total"))
        disturbing.cancel()
        print("tracebacks in the log:", proxy.output.read_text().count("Traceback"))
    await upstream.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(soak(Path(scratch), float(sys.argv[1]) if sys.argv[1:] else 30))
