"""Bodies that cost far more to decode than to send, and the total of those that are held."""

import asyncio
import gzip
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sampleguard import codec
from tests.support.callers import until
from tests.support.servers import DONE, chunk, gated, says, stream
from tests.support.templates import write_model

CHAT = "/v1/chat/completions"
COUNT = "/v1/messages/count_tokens"
GZIP = {"Content-Encoding": "gzip"}
MOST = 500_000
MIB = 1 << 20


def padded(caller, size, **fields):
    return json.dumps(caller.body(**fields)).encode().ljust(size)


async def post(caller, data, path=CHAT, *, zipped=True):
    data, headers = (gzip.compress(data, 1), GZIP) if zipped else (data, {})
    return await caller.send("POST", path, data=data, headers=headers)


def waiting(caller):
    return len(caller.proxy._bodies._waiting)


def calling(arguments):
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": arguments}}
    result = {"role": "tool", "tool_call_id": "a", "content": "Done"}
    return [{"role": "assistant", "tool_calls": [call]}, result]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.slow
async def test_the_number_of_values_at_its_edge(pair, encoding):
    upstream, caller = await pair()
    for values, status in ((MOST, 200), (MOST + 1, 400)):
        # In UTF-16 and UTF-32, one byte of this character is that of a quotation mark.
        body = {"model": "smol", "user": "\u2200", "prompt": [0] * (values - 4)}
        data = json.dumps(body, ensure_ascii=False).encode(encoding)
        answer = await post(caller, data, "/v1/completions")
        assert answer.status == status
    assert (answer.error["code"], len(upstream.bodies)) == ("too_many_values", 1)


@pytest.mark.parametrize("path", [CHAT, "/v1/responses", "/v1/messages", COUNT])
async def test_values_are_counted_on_every_route_before_decoding(pair, path):
    _, caller = await pair("openarc")
    answer = await post(caller, b'{"x": [' + b"{}," * MOST + b"not JSON", path)
    assert (answer.status, "500,000 JSON values" in answer.error["message"]) == (400, True)


async def test_values_in_the_arguments_of_past_calls_count_together(pair):
    _, caller = await pair("openarc")
    messages = calling(json.dumps({"rows": [0] * (MOST // 2)})) * 2
    assert (await caller.chat(messages=messages)).error["code"] == "too_many_values"


async def test_very_long_numbers_count_by_their_digits(pair):
    _, caller = await pair()
    assert (await caller.chat(extra=[10**4000] * 200)).error["code"] == "too_many_values"


async def test_punctuation_and_digits_in_text_do_not_count(pair):
    upstream, caller = await pair()
    table = ('1,"a,[{\\",' + "7" * 40 + "\n") * (MOST // 3)
    messages = [{"role": "user", "content": table}, *calling(json.dumps({"file": table}))]
    assert (await caller.chat(messages=messages)).status == 200
    assert upstream.bodies[0]["messages"] == messages


TEXT = st.text('"\\,[{:a\u2200\ud800')
VALUES = st.recursive(
    st.none() | st.integers(-9, 9) | TEXT,
    lambda inner: st.lists(inner, min_size=1) | st.dictionaries(TEXT, inner, min_size=1),
)


@given(VALUES, st.integers(1, 9), st.sampled_from(["utf-8", "utf-16", "utf-32"]))
@pytest.mark.slow
def test_the_count_is_right_wherever_the_body_is_cut(value, size, encoding):
    def count(value):
        inner = value.values() if isinstance(value, dict) else value
        return 1 + (sum(map(count, inner)) if isinstance(value, dict | list) else 0)

    data = json.dumps([value], ensure_ascii=False).encode(encoding, "surrogatepass")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(codec, "_SLICE", size)
        assert codec.count_values(data) == count([value])


async def test_a_lone_surrogate_far_into_a_large_body_is_mended(pair):
    upstream, caller = await pair()
    text = "é" * MIB
    assert (
        await caller.chat(messages=[{"role": "user", "content": text + "\ud83d"}])
    ).status == 200
    assert upstream.bodies[0]["messages"][0]["content"] == text + "\ufffd"


async def test_a_flood_of_raw_surrogates_is_refused(pair):
    _, caller = await pair()
    answer = await post(caller, b'{"user": "' + b"\xed\xa0\x80" * (MOST + 1) + b'"}')
    assert (answer.status, answer.error["code"]) == (400, "invalid_json")


@pytest.mark.parametrize(("kind", "status"), [("openarc", 400), ("generic", 200)])
async def test_text_that_no_context_could_hold_is_not_rendered(pair, tmp_path, kind, status):
    write_model(tmp_path / "smol", "qwen3")
    _, caller = await pair(kind, models=tmp_path)
    text = [{"role": "user", "content": " " * 16_000_001}]
    answer = await post(caller, padded(caller, 0, messages=text))
    assert (answer.status, b"16,000,000 characters" in answer.body) == (status, status == 400)


@pytest.mark.parametrize("way", ["plain", "gzip", "values", "wide text", "count_tokens"])
async def test_large_bodies_share_a_total_and_small_ones_still_pass(pair, way):
    gate = asyncio.Event()
    upstream, caller = await pair(script=gated(gate), max_total_body_mib=10, translate=True)
    data = {
        "values": padded(caller, 0, extra=[0] * 25_000),
        "wide text": padded(caller, 0, user="a" * 700_000 + "\N{SOCKS}"),
    }.get(way, padded(caller, 3 * MIB))

    def send(path=CHAT):
        return asyncio.create_task(post(caller, data, path, zipped=way != "plain"))

    held = [send(), send()]
    await until(lambda: upstream.busy == 2)
    held.append(send(COUNT if way == "count_tokens" else CHAT))
    await until(lambda: waiting(caller) == 1)
    held.append(asyncio.create_task(caller.chat()))
    await until(lambda: upstream.busy == 3)
    assert waiting(caller) == 1
    gate.set()
    assert [answer.status for answer in await asyncio.gather(*held)] == [200] * 4
    assert [answer.status for answer in await asyncio.gather(send(), send())] == [200] * 2


@pytest.mark.parametrize(("size", "values"), [(600_000, 0), (0, 4500), (20_000, 4500)])
async def test_small_bodies_are_bounded_too(pair, size, values):
    gate = asyncio.Event()
    upstream, caller = await pair(script=gated(gate), max_total_body_mib=2)
    data = padded(caller, size, extra=[0] * values)
    calls = [asyncio.create_task(post(caller, data)) for _ in range(4)]
    await until(lambda: upstream.busy + waiting(caller) == 4)
    assert 1 <= upstream.busy <= 3
    gate.set()
    assert [answer.status for answer in await asyncio.gather(*calls)] == [200] * 4


@pytest.mark.parametrize("zipped", [False, True])
async def test_a_crowd_of_large_bodies_is_answered_in_turn(pair, zipped):
    _, caller = await pair(max_total_body_mib=8)
    data = padded(caller, 0, user=os.urandom(MIB).hex())
    answers = await asyncio.gather(*(post(caller, data, zipped=zipped) for _ in range(12)))
    assert [answer.status for answer in answers] == [200] * 12


@pytest.mark.parametrize("way", ["gzip", "chunked", "values"])
async def test_half_read_bodies_do_not_wait_for_a_stream_to_end(pair, way):
    endless = stream(chunk(content="A"), asyncio.Event())
    upstream, caller = await pair(
        script=lambda body: endless if body.get("stream") else says("A")(body),
        max_total_body_mib=20,
        timeout=5,
    )
    streaming = asyncio.create_task(post(caller, padded(caller, 1_200_000, stream=True)))
    await until(lambda: upstream.busy)
    data = padded(caller, 3 * MIB, extra=[0] * 30_000 * (way == "values"))

    async def pieces():
        for at in range(0, len(data), 1 << 16):
            yield data[at : at + (1 << 16)]
            await asyncio.sleep(0)

    crowd = (
        post(caller, pieces() if way == "chunked" else data, zipped=way == "gzip")
        for _ in range(12)
    )
    assert [answer.status for answer in await asyncio.gather(*crowd)] == [200] * 12
    assert not streaming.done()
    streaming.cancel()


@pytest.mark.parametrize(("size", "generations"), [(1_200_000, 0), (6 * MIB, 1)])
async def test_room_is_given_by_turns(server, proxy, size, generations):
    ends = asyncio.Semaphore(0)

    async def script(body):
        if body["model"] == "smol":
            await ends.acquire()
        return says("A")(body)

    upstream = await server("generic", ["smol", "idle"], script)
    caller = await proxy(upstream, max_total_body_mib=10, concurrency=1)
    batch = asyncio.gather(*(post(caller, padded(caller, 2_600_000)) for _ in range(12)))
    await until(lambda: upstream.busy and waiting(caller) + caller.proxy.core.queue.waiting == 11)
    data, headers = padded(caller, size, model="idle"), {"Authorization": "Bearer other"}
    before = waiting(caller)
    other = asyncio.create_task(caller.send("POST", CHAT, data=data, headers=headers))
    await until(lambda: other.done() or waiting(caller) > before)
    for _ in range(generations):
        ends.release()
    await until(other.done)
    for _ in range(12):
        ends.release()
    assert [answer.status for answer in [await other, *await batch]] == [200] * 13


async def test_a_large_body_that_waits_is_not_passed_by_later_ones(pair):
    gate = asyncio.Event()
    upstream, caller = await pair(script=gated(gate), max_total_body_mib=10)
    calls = []
    for seed, size in enumerate((2, 7, 2)):
        data = padded(caller, size * MIB, seed=seed)
        calls.append(asyncio.create_task(post(caller, data, zipped=False)))
        await until(lambda: upstream.busy + waiting(caller) == len(calls))
    assert upstream.busy == 1
    gate.set()
    assert [answer.status for answer in await asyncio.gather(*calls)] == [200] * 3


async def test_a_body_over_the_total_fits_alone_and_beside_small_ones(pair):
    gate = asyncio.Event()
    upstream, caller = await pair(script=gated(gate), max_body_mib=4, max_total_body_mib=1)
    calls = []
    for size in (0, 4 * MIB, 0):
        calls.append(asyncio.create_task(post(caller, padded(caller, size))))
        await until(lambda: upstream.busy == len(calls))
    gate.set()
    assert [answer.status for answer in await asyncio.gather(*calls)] == [200] * 3


async def test_an_upload_counts_as_it_arrives_until_its_caller_leaves(pair):
    _, caller = await pair(max_total_body_mib=5, timeout=1)

    async def gets(status):
        answer = await post(caller, padded(caller, 3 * MIB))
        if answer.status == 503:
            assert answer.headers["Retry-After"] == "1"
            assert "--max-total-body-mib" in answer.error["message"]
        return answer.status == status

    _, writer = await asyncio.open_connection(*caller.url[7:].split(":"))
    writer.write(b"POST /completions HTTP/1.1\r\nHost: x\r\nContent-Length: 60000000\r\n\r\n")
    assert await gets(200)
    writer.write(b" " * (20 * MIB))
    await writer.drain()
    await until(lambda: gets(503), 5)
    writer.close()
    await until(lambda: gets(200))


async def test_a_body_counts_while_its_generation_is_drained(pair, log):
    gate = asyncio.Event()
    upstream, caller = await pair("openarc", script=gated(gate), max_total_body_mib=5)
    data = padded(caller, 3 * MIB)
    leaving = asyncio.create_task(post(caller, data))
    await until(lambda: upstream.busy)
    leaving.cancel()
    await until(lambda: any(line.get("status") == 499 for line in log))
    later = asyncio.create_task(post(caller, data))
    await until(lambda: waiting(caller))
    gate.set()
    assert (await later).status == 200


async def test_a_reply_that_is_held_counts(pair):
    gate = asyncio.Event()
    reply = stream(*[chunk(content="1234 " * 2000)] * 200, gate, chunk("stop"), DONE)
    _, caller = await pair(script=lambda _: reply, max_total_body_mib=5)
    first = asyncio.create_task(caller.chat(stop="never"))
    await until(lambda: caller.proxy._bodies._held[True] > 4 * MIB)
    later = asyncio.create_task(post(caller, padded(caller, 2 * MIB), zipped=False))
    await until(lambda: waiting(caller))
    gate.set()
    assert [(await each).status for each in (first, later)] == [200, 200]


async def test_observe_relays_what_it_does_not_decode(pair):
    upstream, caller = await pair(observe=True)
    answer = await caller.chat(extra=[0] * MOST)
    assert (answer.status, len(upstream.bodies[0]["extra"])) == (200, MOST)
    assert "body=refused" in str(answer.headers)
