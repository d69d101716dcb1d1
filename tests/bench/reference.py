"""The checks `reference` and `sampler` on real pipelines, with fresh prompts and seeds each run.

python -m tests.bench.reference FOLDER PART ... [--runs N] [--only NAME ...]

FOLDER holds the exported models that docs/evidence.md lists. The parts are `damaged`, `sound`,
`sampler` and `quantised`.
"""

import argparse
import asyncio
import contextlib
import resource
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

import numpy as np
import openvino_genai
from structlog.testing import capture_logs

from sampleguard.checks.subject import Result, Subject
from sampleguard.checks.table import CHECKS
from sampleguard.core import Core
from sampleguard.demo.engine import Engine, generation_config
from sampleguard.doctor.examine import reach
from sampleguard.doctor.subject import Guarded
from sampleguard.events import Usage
from sampleguard.policy import Library
from sampleguard.settings import Settings
from tests.bench.tables import row, table
from tests.support import exports

SDPA = {"ATTENTION_BACKEND": "SDPA"}
SOUND = {"smol8": {}, "smol4": {}, "smol360": {}, "granite": SDPA, "vision": {}, "smollm3": {}}
ROPE = "rotary_emb/aten::to/Convert"


def scale_of(projection):
    return f"layers.10.{projection}._openvino_orig_weight/scale"


DAMAGE = {
    "attention": (scale_of("self_attn.o_proj"), lambda values: values * 0),
    "rope": (ROPE, lambda values: values**0.8),  # A theta of 10,000 for 100,000.
    "mlp": (scale_of("mlp.down_proj"), lambda values: values * 0),
    "mlp-half": (scale_of("mlp.down_proj"), lambda values: values / 2),
    "mlp-80%": (scale_of("mlp.down_proj"), lambda values: values * 0.8),
    "rope-half": (ROPE, lambda values: values ** (np.log(5e4) / np.log(1e5))),
}


class VisionEngine:
    def __init__(self, folder):
        self._pipeline = openvino_genai.VLMPipeline(str(folder), "CPU")

    def generate(self, body, write):
        config = generation_config(body, self._pipeline.get_generation_config())
        config.apply_chat_template = False
        prompt = self._pipeline.get_tokenizer().apply_chat_template(body["messages"], True)
        result = self._pipeline.generate(prompt, generation_config=config)
        write(result.texts[0])
        counts = result.perf_metrics
        return Usage(counts.get_num_input_tokens(), counts.get_num_generated_tokens())


class SwitchedEngine(Engine):
    """Passes the thinking switch on to the template, which the demo's server does not."""

    def generate(self, body, write):
        extra = body.get("chat_template_kwargs", {})
        prompt = self._tokenizer.apply_chat_template(body["messages"], True, extra_context=extra)
        raw = {name: value for name, value in body.items() if name != "messages"}
        return super().generate(raw | {"prompt": prompt}, write)


@contextlib.asynccontextmanager
async def served(engine, folder, name, alter=dict, policy=None):
    with tempfile.TemporaryDirectory() as policies:
        if policy:
            Path(policies, "mine.yaml").write_text(f"match: {name}\n{policy}")
        async with exports.serve(engine, name, alter) as url:
            settings = Settings(upstream=url, backend="genai", models=folder, no_canary=True)
            async with Core(settings, Library.load(Path(policies))) as core:
                yield await reach(core, name), core.pipeline.probe


async def verdicts(title, engine, folder, name, runs):
    results, seconds = [], []
    async with served(engine, folder, name) as arguments:
        for _ in range(runs):
            began = time.monotonic()
            results.append(await CHECKS["reference"].run(Subject(*arguments)))
            seconds.append(time.monotonic() - began)
            print(title, results[-1].verdict, results[-1].measured, file=sys.stderr)
    assert all(each.measured for each in results), [each.evidence for each in results]
    shares, count = (
        [each.measured["worse"] for each in results],
        Counter(r.verdict for r in results),
    )
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    counts = (count[verdict] for verdict in ("works", "inconclusive", "broken"))
    row(
        title,
        *counts,
        f"{min(shares):.1%} to {max(shares):.1%}",
        f"{median(seconds):.0f}",
        f"{peak:.1f}",
    )


def headings(first):
    table(
        first,
        "Works",
        "Inconclusive",
        "Broken",
        "Clearly worse tokens",
        "Seconds",
        "Most GB so far",
    )


async def damaged(folder, runs, only):
    headings("Damage")
    for name in only or [*DAMAGE, "granite"]:
        if name == "granite":
            await verdicts(name, Engine(folder / name), folder, name, runs)
            continue
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            broken = exports.damaged(folder / "smol8", Path(scratch, name), *DAMAGE[name])
            await verdicts(name, Engine(broken), folder, "smol8", runs)


async def sound(folder, runs, only):
    headings("Sound model")
    for name in only or SOUND:
        path = folder / name
        engine = VisionEngine(path) if name == "vision" else SwitchedEngine(path, **SOUND[name])
        await verdicts(name, engine, folder, name, runs)


async def sampler(folder, runs, only):
    table("Asked for", "The server adds", "Right", "Broken", "Measured")
    cases = {
        "0.3": (0.3, {}),
        "0.7": (0.7, {}),
        "1.2": (1.2, {}),
        "top_k": (0.7, {"top_k": 20}),
        "penalty": (0.7, {"repetition_penalty": 1.1}),
        "top_p": (1, {"top_p": 0.8}),
    }
    engine = Engine(folder / "smol8")
    for temperature, hidden in (cases[name] for name in only or cases):
        ((name, true),) = (hidden or {"temperature": temperature}).items()
        policy, results = f"defaults: {{temperature: {temperature}}}", []
        async with served(engine, folder, "smol8", lambda b, h=hidden: b | h, policy) as arguments:
            for _ in range(runs):
                subject = Guarded(*arguments, bare=Subject(*arguments))
                subject.results["reference"] = Result("works", "")
                results.append(await CHECKS["sampler"].run(subject))
                print(hidden, results[-1].verdict, results[-1].evidence, file=sys.stderr)
        figures = [each.measured[name] for each in results]
        most_off = 0.15 if name == "temperature" else 0.01
        right = sum(each is not None and abs(each / true - 1) <= most_off for each in figures)
        broken = sum(each.verdict == "broken" for each in results)
        row(temperature, hidden or "top_k 50", f"{right} of {runs}", broken, figures)


async def quantised(folder, runs, only):
    table("Served", "Read under", "Equal first choices")
    async with served(Engine(folder / "smol4"), folder, "smol4") as arguments:
        subjects = [Subject(*arguments, other_export=folder / "smol8") for _ in range(runs)]
        shares = [(await CHECKS["reference"].run(it)).measured["agreement"] for it in subjects]
    row("smol4", "smol8", f"{min(shares):.1%} to {max(shares):.1%}")


async def main(asked):
    with capture_logs():
        for part in asked.parts:
            await PARTS[part](asked.folder, asked.runs, asked.only)


PARTS = {each.__name__: each for each in (damaged, sound, sampler, quantised)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--only", nargs="*", help="names of rows")
    asyncio.run(main(parser.parse_args()))
