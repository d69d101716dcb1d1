"""OpenArc's models are unloaded and loaded again, by failures and by operators."""

import asyncio

import pytest

from tests.support.callers import until
from tests.support.openarc import gemma2_template
from tests.support.servers import DONE, chunk, document, gated, says, stream

UNLOADED = "model_unloaded"


@pytest.mark.parametrize("begun", [False, True], ids=["silent", "streaming"])
@pytest.mark.slow
async def test_a_quick_reload_ends_the_generation_that_it_killed_and_frees_its_slot(pair, begun):
    never = asyncio.Event()
    dead = (lambda _: stream(chunk(content="A"), never)) if begun else gated(never)
    upstream, caller = await pair("openarc", script=dead)
    call = asyncio.create_task(caller.chat(stream=begun))
    await until(lambda: upstream.busy)
    upstream.openarc.reload("smol")
    upstream.script = says("B")
    answer = await asyncio.wait_for(call, 20)
    assert (answer.status, answer.error["code"]) == (200 if begun else 503, UNLOADED)
    assert (await asyncio.wait_for(caller.chat(), 20)).content == "B"
    assert await caller.findings() == {}


@pytest.mark.slow
async def test_a_quick_reload_ends_a_drain_too(pair):
    upstream, caller = await pair("openarc", script=gated(asyncio.Event()))
    await leave_a_generation(upstream, caller)
    upstream.openarc.reload("smol")
    upstream.script = says("B")
    await until(lambda: idle(caller))
    assert (await caller.chat()).content == "B"


@pytest.mark.slow
async def test_a_silent_request_sent_just_after_an_idle_reload_is_not_ended(pair):
    gate = asyncio.Event()
    upstream, caller = await pair("openarc")
    await caller.chat()
    upstream.openarc.reload("smol")
    looks = upstream.gets.count("/openarc/status")
    upstream.script = gated(gate, says("B"))
    call = asyncio.create_task(caller.chat())
    await until(lambda: upstream.gets.count("/openarc/status") > looks)
    await asyncio.wait([call], timeout=3.5)  # Time for a proxy that would end it to do so.
    gate.set()
    answer = await call
    assert answer.status == 200, answer.error
    assert answer.content == "B"


async def test_a_model_is_served_as_soon_as_it_has_loaded(pair):
    upstream, caller = await pair("openarc")
    upstream.openarc.templates["smol"] = gemma2_template
    await caller.chat(messages=[{"role": "system", "content": "The template refuses this."}])
    upstream.openarc.begin_load("smol")
    refused = await caller.chat()
    assert (refused.status, refused.error["code"]) == (503, UNLOADED)
    upstream.openarc.load("smol")
    assert (await caller.chat()).status == 200
    assert await caller.findings() == {}


async def test_the_slot_is_held_until_the_check_for_an_unload_ends_though_the_caller_left(pair):
    """OpenArc lists a model for a moment after the failure, and a request sent then hangs."""
    fail, look = asyncio.Event(), asyncio.Event()

    def fatal(_):
        upstream.script, upstream.get_gate = gated(asyncio.Event()), look
        upstream.requests.clear()
        return document({"detail": "Generation failed"}, 500)

    upstream, caller = await pair("openarc", script=gated(fail, fatal))
    leaver = asyncio.create_task(caller.chat(user="fatal"))
    await until(lambda: upstream.busy)
    waiter = asyncio.create_task(caller.chat(user="next"))
    await until(lambda: caller.metric("requests_waiting"))
    fail.set()
    await until(lambda: upstream.get_gate and upstream.gets)
    leaver.cancel()
    await until(lambda: caller.metric("requests_total", code="499"))
    upstream.openarc.fail("smol")
    look.set()  # The answer that was held back still lists the model.

    answer = await asyncio.wait_for(waiter, 20)
    assert [body["user"] for body in upstream.bodies] == ["fatal"]
    assert (answer.status, answer.error["code"]) == (503, UNLOADED)


async def test_a_fatal_request_is_barred_though_its_caller_left_during_the_check(pair):
    look = asyncio.Event()

    def fatal(_):
        upstream.openarc.fail("smol")
        upstream.script, upstream.get_gate = says("A"), look
        upstream.requests.clear()
        return document({"detail": "Generation failed"}, 500)

    upstream, caller = await pair("openarc", script=fatal)
    leaver = asyncio.create_task(caller.chat(user="fatal"))
    await until(lambda: upstream.get_gate and upstream.gets)
    leaver.cancel()
    await until(lambda: caller.metric("requests_total", code="499"))
    look.set()
    await until(caller.findings)
    await until(lambda: idle(caller))
    upstream.openarc.load("smol")
    await until(lambda: serves(caller))
    retry = await caller.chat(user="fatal")
    assert retry.status == 400
    assert retry.error["code"] == "request_unloads_model"


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.slow
async def test_an_operators_unload_during_a_drain_bars_nothing(pair, streamed):
    never = asyncio.Event()
    slow = (lambda _: stream(chunk(content="A"), never, DONE)) if streamed else gated(never)
    upstream, caller = await pair("openarc", script=slow)
    await leave_a_generation(upstream, caller, stream=streamed)
    upstream.openarc.unload("smol")
    await until(lambda: idle(caller))
    upstream.script = says("B")
    upstream.openarc.load("smol")
    await until(lambda: serves(caller))
    assert (await caller.chat()).status == 200


async def test_a_failure_that_meets_an_operators_unload_bars_nothing(pair):
    def interrupted(_):
        upstream.openarc.unload("smol")
        return document({"detail": "Generation failed"}, 500)

    upstream, caller = await pair("openarc", script=interrupted)
    answer = await caller.chat()
    assert (answer.status, answer.error["code"]) == (503, UNLOADED)
    upstream.script = says("B")
    upstream.openarc.load("smol")
    await until(lambda: serves(caller))
    assert (await caller.chat()).status == 200


async def test_healthy_requests_do_not_each_cost_a_get(pair):
    upstream, caller = await pair("openarc")
    await caller.chat()
    upstream.requests.clear()
    for at in range(40):
        assert (await caller.chat(stream=bool(at % 2))).status == 200
    assert len(upstream.gets) < 10  # The proxy's regular looks at the server may fall in between.


async def leave_a_generation(upstream, caller, **fields):
    leaver = asyncio.create_task(caller.chat(**fields))
    await until(lambda: upstream.busy)
    leaver.cancel()
    await until(lambda: caller.metric("requests_total", code="499"))


async def idle(caller):
    return await caller.metric("requests_running") == 0


async def serves(caller):
    return (await caller.chat(user="someone else")).status == 200
