"""Tokens a second from the real pipeline, bare and guarded: python -m tests.bench.pipeline"""

import asyncio
import time
from statistics import median

import aiohttp

from sampleguard.demo.engine import Engine
from sampleguard.demo.model import default_model
from tests.bench.tables import row, table
from tests.support import pipelines
from tests.support.callers import Caller
from tests.support.programs import serving

ASKED = {
    "messages": [{"role": "user", "content": "Tell me a long story about a boat."}],
    "max_tokens": 128,
    "temperature": 0.7,
    "seed": 1,
    "stream": True,
    "stream_options": {"include_usage": True},
}


async def speed(caller):
    began = time.perf_counter()
    answer = await caller.chat(**ASKED)
    return answer.usage["completion_tokens"] / (time.perf_counter() - began)


async def main():
    async with pipelines.serve(Engine(default_model())) as url, aiohttp.ClientSession() as session:
        with serving(url, "--backend", "genai", "--no-canary") as proxy:
            callers = {"bare": Caller(session, url), "guarded": Caller(session, proxy.url)}
            runs = [[await speed(caller) for caller in callers.values()] for _ in range(21)]
    table("", "Median tokens a second", "Lowest", "Highest")
    for name, speeds in zip(callers, zip(*runs[1:], strict=True), strict=True):
        row(name, *(f"{pick(speeds):.1f}" for pick in (median, min, max)))


if __name__ == "__main__":
    asyncio.run(main())
