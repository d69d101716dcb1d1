"""The recall test on real models: whether it finds wrong ones, and never blames sound ones.

python -m tests.bench.recall FOLDER [--runs N] [--only NAME ...]

FOLDER holds the exported models that docs/evidence.md lists. Any that is missing is passed over.
"""

import argparse
import asyncio
import contextlib
import time
from collections import Counter
from pathlib import Path
from statistics import median

from structlog.testing import capture_logs

from sampleguard.checks.recall import doubling
from sampleguard.checks.subject import Subject
from sampleguard.checks.table import CHECKS
from sampleguard.core import Core
from sampleguard.demo.engine import Engine
from sampleguard.demo.model import default_model
from sampleguard.doctor.examine import reach
from sampleguard.policy import Library
from sampleguard.settings import Settings
from tests.bench.detection import requests_to_find
from tests.bench.tables import row, table
from tests.support import pipelines
from tests.support.programs import free_port, program, started

# Each one's folder, its pipeline's properties, and its share of the runs.
SOUND = {
    "SmolLM2-135M, f16 GGUF": (None, {}, 0.15),
    "SmolLM2-135M, int8": ("smol8", {}, 0.2),
    "SmolLM2-135M, int4": ("smol4", {}, 0.3),
    "SmolLM2-360M, int8": ("smol360", {}, 0.1),
    "granite-4.0-350m, int8, SDPA": ("granite", {"ATTENTION_BACKEND": "SDPA"}, 0.08),
    "SmolLM3-3B, int4 (it thinks)": ("smollm3", {}, 0.02),
    "SmolLM2-135M on llama-server": ("", {}, 0.15),
}


@contextlib.asynccontextmanager
async def served(folder, name, **properties):
    if name == "":
        port = free_port()
        line = [program("llama-server"), "-m", default_model(), "--port", port, "-c", 1024]
        with started(line, port, "/health") as server:
            yield Settings(upstream=server.url, no_canary=True)
        return
    engine = Engine(folder / name if name else default_model(), **properties)
    async with pipelines.serve(engine) as url:
        yield Settings(upstream=url, backend="genai", no_canary=True)


async def wrong(folder):
    table("Wrong model", "Callers' requests until confirmed", "`recall`", "`long_recall`")
    for name in ("granite", "window"):
        if not (folder / name).exists():
            continue
        async with served(folder, name) as settings, Core(settings, Library()) as core:
            subject = Subject(await reach(core, None), core.pipeline.probe, lengths=doubling(4096))
            results = [await CHECKS[check].run(subject) for check in ("recall", "long_recall")]
            count = "-"
            if results[0].verdict == "broken":
                count = await requests_to_find(settings.upstream, "miscomputed", canary=True)
        row(name, count, *(f"{each.verdict}: {each.evidence}" for each in results))


async def sound(folder, runs, only):
    table("Sound model", "Runs", "By the lists needed", "Suspected", "Confirmed", "Median seconds")
    for title, (name, properties, share) in SOUND.items():
        if (name and not (folder / name).exists()) or (only and name not in only):
            continue
        lists, levels, seconds = Counter(), Counter(), []
        async with served(folder, name, **properties) as at, Core(at, Library()) as core:
            subject = Subject(await reach(core, None), core.pipeline.probe)
            for _ in range(round(runs * share)):
                began, result = time.monotonic(), await CHECKS["recall"].run(subject)
                seconds.append(time.monotonic() - began)
                lists[result.measured["lists"]] += 1
                levels[result.finding and result.finding.level] += 1
        needed = ", ".join(f"{count}: {lists[count]}" for count in sorted(lists))
        alarms = levels["suspected"], levels["confirmed"]
        row(title, len(seconds), needed, *alarms, f"{median(seconds):.2f}")


async def main(asked):
    with capture_logs():
        if not asked.only:
            await wrong(asked.folder)
        await sound(asked.folder, asked.runs, asked.only)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--only", nargs="*", help="folders of sound models")
    asyncio.run(main(parser.parse_args()))
