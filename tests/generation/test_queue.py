import asyncio

import pytest

from tests.support.callers import until
from tests.support.servers import CUT, DONE, Reply, chunk, document, gated, says, stream


async def waiting(caller, count):
    async def reached():
        return await caller.metric("requests_waiting") == count

    await until(reached)


@pytest.mark.parametrize(
    ("kind", "settings", "at_once"),
    [("openarc", {}, 1), ("generic", {"concurrency": 2}, 2), ("generic", {}, 5)],
)
async def test_concurrency_is_limited_and_first_come_is_first_served(pair, kind, settings, at_once):
    gate = asyncio.Event()
    upstream, caller = await pair(kind, script=gated(gate), **settings)
    calls = []
    for seed in range(5):
        calls.append(asyncio.create_task(caller.chat(seed=seed)))
        await until(lambda: upstream.busy == min(len(calls), at_once))
        await waiting(caller, max(len(calls) - at_once, 0))
    gate.set()
    await asyncio.gather(*calls)
    assert upstream.most_busy == at_once
    assert at_once > 1 or [body["seed"] for body in upstream.bodies] == [0, 1, 2, 3, 4]


async def test_each_model_has_its_own_limit(server, proxy):
    gate = asyncio.Event()
    upstream = await server("openarc", ["a", "b"], gated(gate))
    caller = await proxy(upstream)
    calls = asyncio.gather(*(caller.chat(model=model) for model in "aab"))
    await until(lambda: upstream.busy == 2)
    assert sorted(body["model"] for body in upstream.bodies) == ["a", "b"]
    gate.set()
    await calls


async def test_a_caller_who_leaves_while_waiting_costs_nothing(pair):
    gate = asyncio.Event()
    upstream, caller = await pair("openarc", script=gated(gate))
    first = asyncio.create_task(caller.chat(seed=1))
    await until(lambda: upstream.busy)
    leaver = asyncio.create_task(caller.chat(seed=2))
    await waiting(caller, 1)
    leaver.cancel()
    await waiting(caller, 0)
    gate.set()
    await first
    await caller.chat(seed=3)
    assert [body["seed"] for body in upstream.bodies] == [1, 3]
    assert await caller.metric("requests_total", code="499") == 1


async def test_a_full_queue_refuses_at_once(pair):
    gate = asyncio.Event()
    _, caller = await pair("openarc", script=gated(gate), max_waiting=2)
    calls = asyncio.gather(*(caller.chat() for _ in range(3)))
    await waiting(caller, 2)
    refused = await caller.chat()
    assert (refused.status, refused.error["code"]) == (503, "queue_full")
    gate.set()
    assert [answer.status for answer in await calls] == [200] * 3


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_caller_who_leaves_cancels_the_generation(pair, streamed):
    never = asyncio.Event()
    script = (lambda _: stream(chunk(content="A"), never)) if streamed else gated(never)
    upstream, caller = await pair(script=script)
    call = asyncio.create_task(caller.chat(stream=streamed))
    await until(lambda: upstream.busy)
    call.cancel()
    await until(lambda: upstream.cancelled)
    assert await caller.metric("requests_running") == 0


@pytest.mark.parametrize("streamed", [False, True])
async def test_on_openarc_the_reply_is_drained_and_keeps_its_slot(pair, streamed):
    gate = asyncio.Event()
    slow = (
        (lambda _: stream(chunk(content="A"), gate, chunk("stop"), DONE))
        if streamed
        else gated(gate)
    )
    upstream, caller = await pair("openarc", script=slow)
    leaver = asyncio.create_task(caller.chat(stream=streamed))
    await until(lambda: upstream.busy)
    leaver.cancel()
    await until(lambda: caller.metric("requests_total", code="499"))
    second = asyncio.create_task(caller.chat(stream=streamed))
    await waiting(caller, 1)
    gate.set()
    assert (await second).status == 200
    assert (upstream.cancelled, upstream.most_busy) == (0, 1)


async def test_when_the_model_goes_its_caller_and_all_waiters_are_told_how_to_load_it(pair):
    gate = asyncio.Event()

    async def fatal(_):
        await gate.wait()
        upstream.openarc.fail("smol")
        return document({"detail": "Generation failed: bad template"}, 500)

    upstream, caller = await pair("openarc", script=fatal)
    calls = asyncio.gather(*(caller.chat() for _ in range(3)))
    await waiting(caller, 2)
    gate.set()
    for answer in [*await calls, await caller.chat(stream=True)]:
        assert (answer.status, answer.error["code"]) == (503, "model_unloaded")
        assert "openarc load smol" in answer.error["message"]
    assert len(upstream.bodies) == 1
    assert await caller.findings() == {"model_unloaded": "confirmed"}


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_request_that_unloaded_the_model_cannot_do_it_again(pair, streamed):
    def script(body):
        if "poison" not in body:
            return says("A")(body)
        upstream.openarc.fail("smol")
        return stream() if streamed else document({"detail": "Generation failed"}, 500)

    upstream, caller = await pair("openarc", script=script)
    assert (await caller.chat(poison=1, stream=streamed)).status == 503
    upstream.openarc.load("smol")
    retry = await caller.chat(poison=1)
    assert (retry.status, retry.error["code"]) == (400, "request_unloads_model")
    assert (await caller.chat()).status == 200
    assert await caller.findings() == {}


@pytest.mark.slow
async def test_a_request_that_hangs_behind_an_operators_unload_is_ended(pair):
    upstream, caller = await pair("openarc", script=gated(asyncio.Event()))
    calls = asyncio.gather(caller.chat(), caller.chat())
    await until(lambda: upstream.busy)
    await waiting(caller, 1)
    upstream.openarc.unload("smol")
    assert [answer.error["code"] for answer in await calls] == ["model_unloaded"] * 2
    assert await caller.findings() == {}


async def test_an_exclusive_request_runs_alone_and_nobody_passes_it(server, proxy):
    gates = {seed: asyncio.Event() for seed in (None, 1)}
    upstream = await server("vllm", ["a", "b"], lambda body: gated(gates[body.get("seed")])(body))
    caller = await proxy(upstream, 'match: "*"\nreproducible: exclusive')
    before = asyncio.gather(caller.chat(model="a"), caller.chat(model="b"))
    await until(lambda: upstream.busy == 2)
    alone = asyncio.create_task(caller.chat(model="a", seed=1))
    await waiting(caller, 1)
    after = asyncio.create_task(caller.chat(model="b"))
    await waiting(caller, 2)
    gates[None].set()
    await before
    await until(lambda: len(upstream.bodies) == 3)
    assert (upstream.bodies[2]["seed"], await caller.metric("requests_waiting")) == (1, 1)
    gates[1].set()
    assert [answer.status for answer in await asyncio.gather(alone, after)] == [200, 200]


async def test_a_request_that_unloads_the_model_after_its_caller_left_is_barred_too(pair):
    gate = asyncio.Event()

    def fatal(_):
        upstream.openarc.fail("smol")
        return document({"detail": "It broke"}, 500)

    upstream, caller = await pair("openarc", script=gated(gate, fatal))
    leaver = asyncio.create_task(caller.chat())
    await until(lambda: upstream.busy)
    leaver.cancel()
    await until(lambda: caller.metric("requests_total", code="499"))
    waiter = asyncio.create_task(caller.chat(user="next"))
    await waiting(caller, 1)
    gate.set()
    assert (await waiter).error["code"] == "model_unloaded"
    upstream.openarc.load("smol")
    assert (await caller.chat()).error["code"] == "request_unloads_model"
    assert len(upstream.bodies) == 1


@pytest.mark.slow
async def test_an_unload_that_cuts_one_connection_ends_the_other_requests_too(pair):
    def script(body):
        if "user" not in body:
            return asyncio.Event().wait()
        upstream.openarc.fail("smol")
        return Reply([b"{", CUT])

    upstream, caller = await pair("openarc", script=script, concurrency=2)
    other = asyncio.create_task(caller.chat())
    await until(lambda: upstream.busy)
    await caller.chat(user="fatal")
    assert (await asyncio.wait_for(other, 30)).error["code"] == "model_unloaded"


async def test_a_leg_waits_for_the_drain_of_the_one_before(pair):
    gate = asyncio.Event()
    reply = stream(chunk(content="A, B"), gate, chunk("stop"), DONE)
    settings = {"backend": "genai", "concurrency": 1, "on_disconnect": "drain"}
    upstream, caller = await pair(script=lambda _: reply, **settings)
    async with caller.open(n=2, stop=",") as response:
        await response.content.readline()
        await asyncio.sleep(0.2)
        gate.set()
        await response.read()
    assert (len(upstream.bodies), upstream.most_busy) == (2, 1)
