"""The demo itself: the same requests, sent bare and guarded."""

import asyncio
import json
from pathlib import Path

import aiohttp
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sampleguard.codec import Json
from sampleguard.demo import model as smollm2
from sampleguard.demo.bare import BareServer
from sampleguard.demo.engine import Engine
from sampleguard.server import process
from sampleguard.server.app import running
from sampleguard.settings import Settings

_PROMPT = [{"role": "user", "content": "Tell me a story about a boat."}]


async def demo(model: Path | None, device: str, listen: str, *, once: bool) -> None:
    console = Console(highlight=False)
    path = model or smollm2.default_model()
    name = path.resolve().name.removesuffix(".gguf")
    with console.status(Text(f"Loading {name} on {device}")):
        engine = await asyncio.to_thread(Engine, path, device)
    async with (
        BareServer(engine, name).running() as bare,
        running(Settings(upstream=bare, backend="genai", listen=listen)) as proxy,
    ):
        console.print(Text(f"{name} in an OpenVINO GenAI pipeline on {device}\n", "bold"))
        with console.status("Asking"):
            table = await _compare(name, bare, proxy.url)
        console.print(table)
        if once:
            return
        body = json.dumps({"model": name, "messages": _PROMPT, "temperature": 0, "max_tokens": 40})
        console.print(
            f"\nStill serving; Ctrl-C stops it. The bare server is at {bare}. Try:\n\n"
            f"curl -i {proxy.url}/v1/chat/completions -d '{body}'\n",
            markup=False,
            soft_wrap=True,
        )
        await process.until_stopped(proxy, process.listen_for_signals())


async def _compare(model: str, *urls: str) -> Table:
    table = Table("", "Bare", "Behind sampleguard", box=box.SIMPLE_HEAD, show_edge=False)
    async with aiohttp.ClientSession() as session:
        for title, values, times in (
            ("temperature 0.9", {"temperature": 0.9}, 5),
            ("seed 7", {"temperature": 0.9, "seed": 7}, 2),
            ("temperature 0", {"temperature": 0}, 1),
        ):
            body = {"model": model, "messages": _PROMPT, "max_tokens": 32, **values}
            columns = [[await _ask(session, url, body) for _ in range(times)] for url in urls]
            table.add_row(title, *map(_column, columns), end_section=True)
    return table


async def _ask(session: aiohttp.ClientSession, url: str, body: Json) -> str:
    async with session.post(f"{url}/v1/chat/completions", json=body) as response:
        reply = await response.json()
    if not response.ok:
        cause = reply.get("detail") or reply["error"]["message"]
        return f"HTTP {response.status}: {cause.strip().splitlines()[-1]}"
    message = reply["choices"][0]["message"]
    return " ".join(f"{message.get('reasoning_content', '')} {message['content']}".split())


def _column(replies: list[str]) -> Text:
    if len(replies) == 1:
        return Text(replies[0])
    lines = "".join(f"{reply[:37]}…\n" for reply in replies)
    return Text.assemble(lines, (f"{len(set(replies))} distinct of {len(replies)}", "bold"))
