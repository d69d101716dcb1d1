"""A stream that waits, is held or is pinned gets its API's empty events, which SDKs pass over."""

import asyncio

import pytest

from sampleguard.server import stream
from tests.support.callers import HI, until
from tests.support.servers import document, gated, openarc_says

TOOLS = [{"type": "function", "function": {"name": "weather"}}]


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    monkeypatch.setattr(stream, "TICK", 0.02)


@pytest.mark.parametrize(
    ("why", "policy", "fields"),
    [
        ("reading its prompt", None, {}),
        ("queued", None, {}),
        ("held", None, {"tools": TOOLS}),
        ("pinned", "match: '*'\nextends: qwen2.5\nreproducible: pinned", {"seed": 1}),
    ],
)
async def test_the_sdk_gets_empty_events_and_then_the_reply(pair, why, policy, fields):
    gate = asyncio.Event()
    script = gated(gate, openarc_says("Twelve", "."))
    upstream, caller = await pair("openarc", "Qwen2.5-7B-Instruct", script, policy=policy)
    if why == "queued":
        ahead = asyncio.create_task(caller.chat())
        await until(lambda: upstream.busy)
    async with (
        asyncio.timeout(20),
        caller.sdk() as sdk,
        sdk.chat.completions.stream(model=caller.model, messages=HI, **fields) as events,
    ):
        ids = []
        async for event in events:
            if event.type == "chunk":
                ids.append(event.chunk.id)
            if len(ids) == 3:
                gate.set()
        (choice,) = events.current_completion_snapshot.choices
    assert (choice.message.role, choice.message.content) == ("assistant", "Twelve.")
    assert (choice.finish_reason, len(set(ids))) == ("stop", 1)
    if why == "queued":
        await ahead


async def test_a_failure_is_an_http_error_until_the_first_empty_event(pair, monkeypatch):
    gate = asyncio.Event()
    _, caller = await pair(script=gated(gate, lambda _: document({"error": "No."}, 400)))
    async with asyncio.timeout(20), caller.open() as response:
        assert (await response.content.readline()).startswith(b"data: {")
        gate.set()
        assert (response.status, b'"message":"No."' in await response.read()) == (200, True)
    monkeypatch.setattr(stream, "TICK", 60)
    assert (await caller.chat(stream=True)).status == 400
