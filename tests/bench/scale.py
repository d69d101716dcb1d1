"""Start-up, many streams, growth with size, replay, and the watch.

python -m tests.bench.scale [NAME ...]
"""

import asyncio
import contextlib
import sqlite3
import sys
import tempfile
import time
import timeit
import tracemalloc
from pathlib import Path
from statistics import median, quantiles

import uvloop

from sampleguard.apis import CHAT
from sampleguard.codec import decode
from sampleguard.core import Core
from sampleguard.events import Delta, Event, Usage
from sampleguard.generation import watching
from sampleguard.generation.middleware import Facts
from sampleguard.generation.watching import Transcript
from sampleguard.policy import Library
from sampleguard.sampling import make_plan
from sampleguard.settings import Settings
from tests.bench import loads
from tests.bench.tables import row, table
from tests.support.programs import output_of, serving, valkey_server


async def start(server, _):
    table("Seconds to listen", "of which loading policies", "MB at rest")
    runs = []
    for _ in range(5):
        began = time.monotonic()
        with serving(server.url, "--no-canary") as proxy:
            runs.append((time.monotonic() - began, loads.megabytes(proxy)))
    timing = "from sampleguard.policy import Library as L; from timeit import timeit as t"
    loading = float(output_of(sys.executable, "-c", f"{timing}; print(t(L, number=1))"))
    seconds, megabytes = map(median, zip(*runs, strict=True))
    row(f"{seconds:.2f}", f"{loading:.3f}", f"{megabytes:.0f}")


async def streams(server, _):
    table("Streams at once", "Peak MB")
    with serving(server.url, "--no-canary") as proxy:
        work = loads.send(proxy.url, [loads.stream(200, 0.2)] * 1000, 1000)
        row(1000, f"{await loads.peak_megabytes(proxy, work):.0f}")


async def growth(server, _):
    table("Load", "CPU ms", "at ten times", "Peak MB over rest", "at ten times")
    turn = {"role": "user", "content": loads.PROSE}
    for name, make in (
        ("a 4 MB image", lambda times: loads.image(4 * times)),
        ("2,000 messages", lambda times: loads.chat(messages=[turn] * 2000 * times)),
        ("a stream of 5,000 tokens", lambda times: loads.stream(5000 * times, thinks=True)),
    ):
        costs = []
        for times in (1, 10):
            with serving(server.url, "--no-canary") as proxy:
                await loads.send(proxy.url, [loads.chat()])
                rest, bodies = loads.megabytes(proxy), [make(times)] * (20 // times)
                work = asyncio.ensure_future(loads.cpu_of(proxy, bodies))
                peak = await loads.peak_megabytes(proxy, work)
                costs.append((work.result() / len(bodies) * 1e3, peak - rest))
        row(name, *(f"{cost:.0f}" for pair in zip(*costs, strict=True) for cost in pair))


async def replay(server, folder):
    table("Store", "Answers", "Median ms", "99th percentile")
    (folder / "pin.yaml").write_text('match: "*"\nreproducible: pinned')
    asked = [loads.chat(f"{number} {loads.PROSE}", temperature=0) for number in range(100)]

    def fill_file(place):
        with contextlib.closing(sqlite3.connect(place)) as db, db:
            db.execute("""
                WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 999)
                INSERT INTO answers
                SELECT lower(hex(randomblob(32))), model, stored, answer FROM answers, n""")

    def fill_valkey(_):
        output_of("valkey-cli", "-p", valkey.port, "debug", "populate", 99_900, "sampleguard", 500)

    with valkey_server(folder, "--enable-debug-command", "local") as valkey:
        for name, place, fill in (
            ("SQLite", folder / "answers.sqlite", fill_file),
            ("Valkey", f"valkey://127.0.0.1:{valkey.port}", fill_valkey),
        ):
            with serving(
                server.url, "--no-canary", "--policies", folder, "--store", place
            ) as proxy:
                await loads.send(proxy.url, asked)
                for stored in (100, 100_000):
                    ms = [seconds * 1e3 for seconds in await loads.send(proxy.url, asked * 20)]
                    row(name, f"{stored:,}", f"{median(ms):.2f}", f"{quantiles(ms, n=100)[-1]:.2f}")
                    if stored == 100:
                        fill(place)


async def watch(server, _):
    table("µs to judge a reply of 200 tokens", "MB after 100,000 prompts, each seen 4 times")
    async with Core(Settings(upstream=server.url, no_canary=True), Library()) as core:
        request = await core.pipeline.request(CHAT, decode(loads.chat()))
        plans, numbers = [make_plan(request) for _ in range(4)], iter(range(10**9))

        def judge():
            number, transcript = next(numbers), Transcript()
            plan = plans[number % 4]
            plan.body["messages"][0]["content"] = str(number // 4)
            text = f"{number} {loads.PROSE * 10}"
            transcript.add(Event((Delta(content=f"{text}{number}", finish="stop"),), Usage(9, 200)))
            watching.judge(core.monitor.watched(request.model), plan, transcript, Facts())

        tracemalloc.start()
        for _ in range(400_000):
            judge()
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        row(f"{timeit.timeit(judge, number=20_000) / 20_000 * 1e6:.0f}", f"{held / 1e6:.1f}")


async def main(names):
    with loads.upstream() as server:
        for each in (start, streams, growth, replay, watch):
            if each.__name__ in names or not names:
                with tempfile.TemporaryDirectory() as folder:
                    await each(server, Path(folder))


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1:]))
