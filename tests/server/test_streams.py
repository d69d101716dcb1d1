import asyncio

import openai
import pytest

from tests.support.callers import HI, Answer, until
from tests.support.servers import CUT, DONE, Reply, chunk, event, stream

QWEN = "qwen3.8-27b-int4"
BEGUN = [chunk(content="Six <"), chunk(content="/thi")]


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ([], "stream_cut"),
        ([CUT], "upstream_disconnected"),
        ([b'data: {"choices": [{"del'], "stream_cut"),
        ([b'data: {"choices": [{"del', CUT], "upstream_disconnected"),
        ([b'{"error": "It broke"}'], "upstream_error"),
        ([event({"error": {"message": "It broke"}})], "upstream_error"),
        ([event({"error": {"message": "It broke"}}), DONE], "upstream_error"),
        ([b"data: not json\n\n", chunk("length"), DONE], "invalid_reply"),
    ],
)
async def test_a_stream_that_breaks_gives_all_its_text_then_an_error_and_no_done(
    pair, ending, code
):
    upstream, caller = await pair(model=QWEN, script=lambda _: stream(*BEGUN, *ending))
    answer = await caller.chat(stream=True)
    assert (answer.status, answer.parts()[0], answer.error["code"]) == (200, "Six </thi", code)
    assert b"[DONE]" not in answer.body
    assert len(upstream.bodies) == await caller.metric("errors_total", reason=code) == 1


async def test_the_sdk_raises_on_a_stream_that_just_stops(pair):
    _, caller = await pair(script=lambda _: stream(*BEGUN))
    async with caller.sdk() as sdk:
        chunks = await sdk.chat.completions.create(model="smol", messages=HI, stream=True)
        with pytest.raises(openai.APIError, match="stopped before the reply was over"):
            _ = [each async for each in chunks]


@pytest.mark.parametrize(
    "reply", [stream(), stream(CUT), stream(event({"error": "x"})), Reply([b'{"a', CUT])]
)
async def test_a_failure_before_the_first_event_is_a_plain_error(pair, reply):
    _, caller = await pair(script=lambda _: reply)
    answer = await caller.chat(stream=True)
    assert (answer.status, answer.json["error"]["type"]) == (502, "api_error")


async def test_text_goes_out_as_it_comes(pair):
    gate = asyncio.Event()
    _, caller = await pair(
        model=QWEN, script=lambda _: stream(chunk(content="Six"), gate, chunk("length"), DONE)
    )
    async with caller.open() as response:
        assert b'"reasoning_content":"Six"' in await response.content.readline()
        assert response.headers["X-Accel-Buffering"] == "no"
        gate.set()
        assert (await response.read()).endswith(DONE)


async def test_interleaved_choices_are_split_apart(pair):
    pieces = [(0, "a</"), (1, "b"), (1, "</think>B"), (0, "think>A")]
    frames = [chunk(index=index, content=text) for index, text in pieces]
    reply = stream(*frames, chunk("stop", 1), chunk("stop", 0), DONE)
    _, caller = await pair(model=QWEN, script=lambda _: reply)
    answer = await caller.chat(stream=True, n=2)
    assert [answer.parts(0), answer.parts(1)] == [("a", "A", "stop"), ("b", "B", "stop")]
    assert answer.body.count(b'"role"') == 2


async def test_done_ends_the_reply_even_if_the_server_leaves_the_connection_open(pair):
    _, caller = await pair(
        script=lambda _: stream(chunk("stop", content="A"), DONE, asyncio.Event())
    )
    assert (await caller.chat(stream=True)).body.endswith(DONE)


async def test_text_that_arrived_before_the_connection_broke_reaches_a_slow_caller(pair):
    """Once a connection has broken, aiohttp's reads raise, though it still holds some bytes."""
    more_than_sockets_hold, blocked = "sock " * 2_400_000, asyncio.Event()
    reply = stream(chunk(content=more_than_sockets_hold), blocked, chunk(content="Twelve."), CUT)
    upstream, caller = await pair("llama.cpp", script=lambda _: reply)
    async with caller.open() as response:
        first = await response.content.readany()
        blocked.set()
        await until(lambda: not upstream.busy)
        await asyncio.sleep(0.1)  # The proxy meets the break while it waits for the caller.
        answer = Answer(response.status, response.headers, first + await response.read())
    assert answer.content.removeprefix(more_than_sockets_hold)[:100] == "Twelve."
    assert answer.error["code"] == "upstream_disconnected"
