"""How soon the watch finds each fault on a real pipeline, and how often it cries wolf.

python -m tests.bench.detection [PART ...] [--trials N] [--runs N] [--requests N]
    [--fault NAME] [--healthy NAME]
"""

import argparse
import asyncio
import contextlib
import random
import tempfile
from collections import Counter
from functools import cache, partial
from pathlib import Path

import aiohttp
from structlog.testing import capture_logs

from sampleguard.demo.engine import Engine
from sampleguard.demo.model import default_model
from sampleguard.server.app import running
from sampleguard.settings import Settings
from tests.bench import false_cuts
from tests.bench.tables import row, table
from tests.support import pipelines
from tests.support.callers import Caller, until
from tests.support.data import recordings

PARTS = ("sampling", "dead", "long", "loops", "canary", "traffic", "cuts")
PROMPTS = sorted({each["prompt"] for each in recordings("healthy-repeats")})
COUNT = "Count from 1 to 20, separated by commas."
TALES = [f"Tell me a long story about a {n}." for n in ("boat", "dog", "king", "storm", "clock")]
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
async def guarded(upstream, *, canary, **more):
    settings = Settings(
        upstream=upstream, listen="127.0.0.1:0", backend="genai", no_canary=not canary, **more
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


async def detection(faults, trials, names):
    table("Fault", "Finding", "Requests until confirmed", "Canary off: until suspected")
    for name, engine, fault, kind in faults:
        if names and name not in names:
            continue
        async with pipelines.serve(engine(), fault) as url:
            counts = [
                ", ".join([await requests_to_find(url, kind, canary=on) for _ in range(trials)])
                for on in (True, False)
            ]
        row(name, f"`{kind}`", *counts)


async def long_prompts(engine):
    """Long and short prompts alternate, after the canary's first run has passed."""
    table("Long prompts until suspected", "After the canary's second run", "Evidence")
    with capture_logs() as log:
        async with pipelines.serve(engine) as url, guarded(url, canary=True) as caller:
            await caller.chat(max_tokens=8)
            await canary_done(log)
            log.clear()
            count = 0
            while count < 20 and not findings(log, "suspected")["degenerate"]:
                count += 1
                await caller.chat(**said(f"Sum up. {INVOICE * (12 + count)}", max_tokens=16))
                await caller.chat(max_tokens=8)
            await canary_done(log)
            (model,) = (await caller.get("/sampleguard/status")).json["models"]
            row(count, await caller.findings(), *(f["evidence"] for f in model["findings"]))


async def loops(engine, folder, trials):
    """A repetition penalty below 1 makes the real model loop."""
    table("Prompt", "Tokens, of 400", "Finish", "Counted as `loop`", "The reply's end")
    (folder / "policies").mkdir()
    (folder / "policies" / "all.yaml").write_text("match: '*'\nstop_loops: true")
    async with pipelines.serve(engine) as url:
        for prompt in TALES[:trials]:
            async with guarded(url, canary=False, policies=folder / "policies") as caller:
                fields = said(prompt, max_tokens=400, temperature=0, repetition_penalty=0.7)
                answer = await caller.chat(**fields)
                counted = int(await caller.metric("reply_faults_total", kind="loop"))
            tokens, ending = answer.usage["completion_tokens"], repr(answer.content[-60:])
            row(prompt, tokens, answer.parts()[2], counted, ending)


async def canary_alarms(models, runs):
    table("Healthy model", "Canary runs", "Refuted `frozen`", "Confirmed findings")
    for name, engine in models.items():
        alarms, refuted = Counter(), 0
        async with pipelines.serve(engine) as url:
            for _ in range(runs):
                with capture_logs() as log:
                    async with guarded(url, canary=True) as caller:
                        await caller.chat(max_tokens=1)
                        await canary_done(log)
                alarms += findings(log, "confirmed")
                refuted += any("frozen" in line.get("refuted", ()) for line in log)
        row(name, runs, refuted, listed(alarms))


async def traffic_alarms(models, requests):
    """A proxy with no canary stands before one that has, so both judge the same replies."""
    suspected = f"Canary off: requests of {requests} under a finding"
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
                    for _ in range(requests):
                        assert (await caller.chat(**make(rng))).status == 200
                        standing.update(list(await caller.findings()))
                    identical = await caller.metric("repeats_total", outcome="identical")
            row(name, load, int(identical), listed(standing), listed(findings(log, "confirmed")))


async def main(folder, asked):
    healthy = cache(lambda: Engine(default_model()))
    only = cache(partial(pipelines.with_one_token, folder))
    makers = {"SmolLM2": healthy, "sharpened": cache(partial(pipelines.with_sharp_logits, folder))}
    sampling = [
        ("always greedy", healthy, "always greedy", "frozen"),
        ("a fixed seed", healthy, "a fixed seed", "frozen"),
        ("a seed ignored", healthy, "a seed ignored", "seed_ignored"),
    ]
    dead = [
        (name, engine, "healthy", "degenerate")
        for name, engine in {
            "NaN logits": partial(pipelines.with_nan_logits, folder),
            "only `!`": partial(only, "!"),
            "one reserved token": partial(pipelines.with_one_token, folder, "<empty_output>"),
            "an end at the first token": partial(pipelines.with_one_token, folder, "<|im_end|>"),
        }.items()
    ]

    def models():
        return {name: makers[name]() for name in asked.healthy or makers}

    parts = {
        "sampling": lambda: detection(sampling, asked.trials, asked.fault),
        "dead": lambda: detection(dead, asked.trials, asked.fault),
        "long": lambda: long_prompts(pipelines.DeadWhenLong(healthy(), only("!"))),
        "loops": lambda: loops(healthy(), folder, asked.trials),
        "canary": lambda: canary_alarms(models(), asked.runs),
        "traffic": lambda: traffic_alarms(models(), asked.requests),
        "cuts": lambda: asyncio.to_thread(false_cuts.main),
    }
    for part in asked.parts or PARTS:
        with capture_logs():
            await parts[part]()


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--trials", type=int, default=5, help="for each fault")
    parser.add_argument("--runs", type=int, default=150, help="of the canary, on a healthy model")
    parser.add_argument("--requests", type=int, default=200, help="in each healthy load")
    parser.add_argument("--fault", action="append", help="only this row of the table of faults")
    parser.add_argument("--healthy", action="append", choices=("SmolLM2", "sharpened"))
    asked = parser.parse_args()
    if unknown := set(asked.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    return asked


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch), arguments()))
