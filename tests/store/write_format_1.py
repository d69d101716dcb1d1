"""Writes a release's pins to tests/data/format-1/, and must run on the source of that commit:

PYTHONPATH=OLD_CHECKOUT/proxy python -m tests.store.write_format_1 COMMIT
"""

import asyncio
import contextlib
import json
import sqlite3
import sys
import tempfile

import aiohttp

from sampleguard.server.app import running
from sampleguard.settings import Settings
from tests.support.callers import HI, Caller
from tests.support.data import DATA, recording
from tests.support.servers import Server, completes, openarc_says, recorded, says, whole

FOLDER = DATA / "format-1"
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
SMOL, QWEN, HOUSE = "SmolLM2-135M-Instruct", "qwen3.5-4b", "House-Model-7B"
SYSTEM = [{"role": "system", "content": "Be brief."}, {"role": "system", "content": "Be kind."}]
SCHEMA = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object"}}}
STRICT = SCHEMA | {"json_schema": SCHEMA["json_schema"] | {"strict": True}}
TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}}}]
CALL = {"id": "call_1", "type": "function", "function": {"name": "tide", "arguments": "{}"}}
STREAM = {"stream": True, "stream_options": {"include_usage": True}}
THINKS = openarc_says("Six pairs.", "</think>", "Twelve", ", I think.")
FENCED = openarc_says("Count.", "</think>", '```json\n{"socks": 12}\n```')


def endless(speak):
    def script(body):
        off = body.get("chat_template_kwargs", {}).get("enable_thinking") is False
        return speak(*(("Twelve", ".") if off else "abcdefgh"))(body)

    return script


def chat(about, kind, model, script, **fields):
    return about, kind, CHAT, {"model": model, "messages": HI, "seed": 7, **fields}, script


def raw(about, kind, model, script, **fields):
    return about, kind, COMPLETIONS, {"model": model, "prompt": "The sea", **fields}, script


def on_llama_cpp(about):
    exchange = recording("llama.cpp", about)
    body = exchange["request"]["json"] | {"temperature": 0}
    return about, "llama.cpp", exchange["request"]["path"], body, lambda _: recorded(exchange)


CASES = [
    chat("greedy", "openarc", SMOL, openarc_says("Twelve."), temperature=0, seed=None),
    chat("streamed, with reasoning", "openarc", QWEN, THINKS, **STREAM),
    chat("n and stop", "openarc", QWEN, THINKS, n=2, stop=","),
    chat("JSON, no system message", "openarc", QWEN, FENCED, response_format=SCHEMA),
    chat(
        "JSON, one system message",
        *("openarc", QWEN, FENCED),
        messages=SYSTEM[:1] + HI,
        response_format={"type": "json_object"},
    ),
    chat(
        "JSON, two system messages",
        *("openarc", QWEN, FENCED),
        messages=SYSTEM + HI,
        response_format=SCHEMA,
    ),
    chat(
        "tools, streamed",
        *("openarc", SMOL, lambda _: whole("tool_calls", content=None, tool_calls=[CALL])),
        tools=TOOLS,
        **STREAM,
    ),
    chat("a budget", "openarc", "document-parser", endless(openarc_says)),
    raw("a seeded prompt", "openarc", SMOL, openarc_says(" is wide."), seed=7),
    raw("two prompts", "openarc", "smol", openarc_says(" is."), prompt=["A", "B"], temperature=0),
    chat("a budget", "ovms", "invoices-2026", endless(says), max_tokens=100, **STREAM),
    chat("stop", "ovms", "smol", says("Twelve", "END"), stop=["END"]),
    chat("policy values", "llama.cpp", HOUSE, says("<ponder>", "Six.", "</ponder>", "12"), top_p=0),
    chat("a budget", "llama.cpp", "document-parser", says("Twelve."), **STREAM),
    *map(on_llama_cpp, ["responses", "responses, streamed", "messages", "messages, streamed"]),
    chat("streamed", "generic", "smol", says("Twelve", "."), **STREAM),
    raw("stop", "generic", "smol", completes(" is wide", ".", " It"), temperature=0, stop="."),
    raw("echo and stop", "generic", "smol", completes("The sea is"), seed=7, echo=True, stop="."),
    *(chat("Gemma 4", kind, "gemma-4-31B-it", says("Twelve.")) for kind in ("llama.cpp", "ollama")),
    chat("a family that had no policy", "vllm", "K2-Horizon-3.7B", says("12"), temperature=0),
    chat("a strict schema", "openarc", SMOL, openarc_says("{}"), response_format=STRICT),
    raw(
        "a family that had no BOS rule",
        "openarc",
        "Phi-4-mini",
        openarc_says(" is."),
        temperature=0,
    ),
]


async def pin(session, store, about, kind, path, body, script):
    upstream = await Server(kind, [body["model"]], script).start()
    settings = Settings(
        upstream=upstream.url,
        listen="127.0.0.1:0",
        no_canary=True,
        policies=FOLDER / "policies",
        store=store,
    )
    headers = {"Authorization": "Bearer one"} if kind == "ovms" else {}
    async with running(settings) as proxy:
        for expected in ("miss", "hit"):
            answer = await Caller(session, proxy.url).post(path, body, headers=headers)
            assert answer.headers.get("X-Sampleguard-Replay") == expected, (about, answer)
    await upstream.stop()
    request = {"path": path, "headers": headers, "json": body}
    return {"about": about, "kind": kind, "request": request, "answer": answer.body.decode()}


async def main(commit):
    with tempfile.TemporaryDirectory() as folder:
        store = f"{folder}/answers.sqlite"
        async with aiohttp.ClientSession() as session:
            lines = [json.dumps(await pin(session, store, *case)) for case in CASES]
        with contextlib.closing(sqlite3.connect(store)) as db:
            dump = list(db.iterdump())
            for name in ("application_id", "user_version"):
                dump.append(f"PRAGMA {name} = {db.execute(f'PRAGMA {name}').fetchone()[0]};")
    (FOLDER / f"{commit}.jsonl").write_text("\n".join([*lines, ""]))
    (FOLDER / f"{commit}.sql").write_text("\n".join([*dump, ""]))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
