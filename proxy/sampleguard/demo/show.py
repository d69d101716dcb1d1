"""The demo itself: the doctor's experiments, on a pipeline of our own."""

import asyncio
import json
import shlex
from dataclasses import replace
from pathlib import Path

from rich.table import Table

from sampleguard.checks.subject import PROMPTS
from sampleguard.demo import model as smollm2
from sampleguard.demo.bare import BareServer
from sampleguard.demo.engine import Engine
from sampleguard.doctor import display
from sampleguard.doctor.examine import Report
from sampleguard.server import process
from sampleguard.server.app import running
from sampleguard.settings import Settings


async def demo(model: Path | None, device: str, listen: str, *, once: bool) -> None:
    console = display.plain_console()
    path = model or smollm2.default_model()
    name = path.resolve().name.removesuffix(".gguf")
    with console.status(f"Loading the model on {device}"):
        engine = await asyncio.to_thread(Engine, path, device)
    async with BareServer(engine, name).running() as bare:
        settings = Settings(upstream=bare, backend="genai")
        async with running(replace(settings, listen=listen)) as proxy:
            # This server outlives a failed request, so the pipeline's own error can be shown.
            report = await display.run_doctor(settings, name, 256, spare=False)
            console.print(f'Five times, at temperature 2: "{PROMPTS[0]}"\n', style="bold")
            console.print(_samples(report))
            console.line()
            display.show(report)
            if once:
                return
            body = {
                "model": name,
                "messages": [{"role": "user", "content": "Hi"}],
                "temperature": 0,
            }
            curl = f"curl -i {proxy.url}/v1/chat/completions -d {shlex.quote(json.dumps(body))}"
            still = f"Still serving; Ctrl-C stops it. The bare server is at {bare}. Try:"
            console.print(f"\n{still}\n\n{curl}\n", soft_wrap=True)
            await process.until_stopped(proxy, process.listen_for_signals())


def _samples(report: Report) -> Table:
    (check,) = (check for check in report.checks if check.name == "randomness")
    table = Table("Bare", "Behind sampleguard", box=None)
    for pair in zip(check.bare.replies, check.guarded.replies, strict=False):
        table.add_row(*(" ".join(reply.split()) + "…" for reply in pair))
    return table
