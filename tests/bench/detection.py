"""How soon the watch finds each fault on a real pipeline, and how often it cries wolf.

python -m tests.bench.detection
"""

import asyncio
import contextlib
import random
import tempfile
from collections import Counter
from pathlib import Path

import aiohttp
from structlog.testing import capture_logs

from sampleguard.demo.engine import Engine
from sampleguard.demo.model import default_model
from sampleguard.server.app import running
from sampleguard.settings import Settings
from tests.bench.tables import row, table
from tests.support import pipelines
from tests.support.callers import Caller, until
from tests.support.data import recordings

TRIALS, CANARY_RUNS, REQUESTS_A_LOAD = 5, 150, 200
PROMPTS = sorted({each["prompt"] for each in recordings("healthy-repeats")})
COUNT = "Count from 1 to 20, separated by commas."
INVOICE = "Invoice 2291, from Harbour Supplies Ltd, 14 March: 12 ropes at 8.50, VAT 20.40."


def said(prompt, **fields):
    return {"messages": [{"role": "user", "content": prompt}], "max_tokens": 48, **fields}


def one_word(rng):
    question = rng.choice(["Is ice cold?", "What colour is grass?", "What is 2 + 2?"])
    return said(f"Answer in one word. {question}", temperature=0.7, max_tokens=3)


def reruns(rng):
    fields = rng.choice([{"temperature": 0}, {"temperature": 1, "seed": rng.randrange(3)}])
    return said(rng.choice(PROMPTS), max_tokens=24, **fields)


LOADS = {
    "16 prompts, temperature 0.7": lambda rng: said(rng.choice(PROMPTS), temperature=0.7),
    "16 prompts, temperature 0.1": lambda rng: said(rng.choice(PROMPTS), temperature=0.1),
    "one-word answers": one_word,
    "one extraction, temperature 0.7": lambda _: said(f"As JSON: {INVOICE}", temperature=0.7),
    "one prompt with one answer, temperature 0.7": lambda _: said(COUNT, temperature=0.7),
    "greedy and seeded reruns": reruns,
}


@contextlib.asynccontextmanager
async def guarded(upstream, *, canary):
    settings = Settings(
        upstream=upstream, listen="127.0.0.1:0", backend="genai", no_canary=not canary
    )
    async with running(settings) as proxy, aiohttp.ClientSession() as session:
        yield Caller(session, proxy.url)


async def canary_done(log):
    await until(lambda: any(line["event"].startswith("canary") for line in log), timeout=600)


def findings(log, level):
    return Counter(line["kind"] for line in log if line.get("certainty") == level)


def listed(counts):
    return ", ".join(f"{count} `{kind}`" for kind, count in counts.items()) or 0


async def requests_to_find(upstream, kind, *, canary):
    """A caller asks for one story again and again, for `seed_ignored` with one seed."""
    seed = {"seed": 1} if kind == "seed_ignored" else {}
    with capture_logs() as log:
        async with guarded(upstream, canary=canary) as caller:
            for count in range(1, 21):
                await caller.chat(**said("Tell me a story about a boat.", temperature=0.7, **seed))
                if canary:
                    await canary_done(log)
                if findings(log, "confirmed" if canary else "suspected")[kind]:
                    return str(count)
    return "over 20"


async def detection(healthy, nan):
    table("Fault", "Finding", "Requests until confirmed", "Canary off: until suspected")
    for name, engine, fault, kind in (
        ("always greedy", healthy, "always greedy", "frozen"),
        ("a fixed seed", healthy, "a fixed seed", "frozen"),
        ("a seed ignored", healthy, "a seed ignored", "seed_ignored"),
        ("NaN logits", nan, "healthy", "degenerate"),
    ):
        async with pipelines.serve(engine, fault) as url:
            counts = [
                ", ".join([await requests_to_find(url, kind, canary=on) for _ in range(TRIALS)])
                for on in (True, False)
            ]
        row(name, f"`{kind}`", *counts)


async def canary_alarms(models):
    table("Healthy model", "Canary runs", "Refuted `frozen`", "Confirmed findings")
    for name, engine in models.items():
        alarms, refuted = Counter(), 0
        async with pipelines.serve(engine) as url:
            for _ in range(CANARY_RUNS):
                with capture_logs() as log:
                    async with guarded(url, canary=True) as caller:
                        await caller.chat(max_tokens=1)
                        await canary_done(log)
                alarms += findings(log, "confirmed")
                refuted += any("frozen" in line.get("refuted", ()) for line in log)
        row(name, CANARY_RUNS, refuted, listed(alarms))


async def traffic_alarms(models):
    """A proxy with no canary stands before one that has, so both judge the same replies."""
    suspected = f"Canary off: requests of {REQUESTS_A_LOAD} under a finding"
    table("Healthy model", "Load", "Identical repeats", suspected, "Confirmed")
    for name, engine in models.items():
        for load, make in LOADS.items():
            rng, standing = random.Random(1), Counter()
            with capture_logs() as log:
                async with (
                    pipelines.serve(engine) as url,
                    guarded(url, canary=True) as inner,
                    guarded(inner.url, canary=False) as caller,
                ):
                    for _ in range(REQUESTS_A_LOAD):
                        assert (await caller.chat(**make(rng))).status == 200
                        standing.update(list(await caller.findings()))
                    identical = await caller.metric("repeats_total", outcome="identical")
            row(name, load, int(identical), listed(standing), listed(findings(log, "confirmed")))


async def main(folder):
    healthy = Engine(default_model())
    await detection(healthy, pipelines.with_nan_logits(folder))
    models = {"SmolLM2": healthy, "sharpened": pipelines.with_sharp_logits(folder)}
    await canary_alarms(models)
    await traffic_alarms(models)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
