"""--reload-unloaded, and what is kept of the cause of an unload."""

import asyncio
import json

import pytest
from aiohttp import web

from sampleguard.backends.causes import cause_of
from sampleguard.errors import ApiError
from sampleguard.recovery import keeper
from tests.support.callers import until
from tests.support.servers import document, says

LOAD = {"model_name": "smol", "model_path": "/models/smol", "device": "GPU.1"}
FATAL = [{"role": "user", "content": "A secret."}]


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(keeper, "FIRST_PAUSE", 0.2)


@pytest.fixture
def start(pair, tmp_path):
    """A request with FATAL fails once the gate is set, and drops the model."""
    (config := tmp_path / "openarc_config.json").write_text(json.dumps({"models": {"smol": LOAD}}))

    async def start(model="smol", **settings):
        async def script(body):
            if body["messages"] != FATAL:
                return says("Twelve.")(body)
            await gate.wait()
            upstream.openarc.fail(model)
            return document({"detail": "Generation failed: [GPU] out of memory: A secret."}, 500)

        gate, settings = asyncio.Event(), {"models": config, "reload_unloaded": True} | settings
        upstream, caller = await pair("openarc", model, script, **settings)
        return upstream, caller, gate

    return start


async def test_a_dropped_model_comes_back_and_waiters_keep_their_place(start):
    upstream, caller, gate = await start()
    fatal = asyncio.create_task(caller.chat(messages=FATAL))
    await until(lambda: upstream.busy)
    waiters = []
    for seed in (1, 2):
        waiters.append(asyncio.create_task(caller.chat(seed=seed)))
        await until(lambda count=seed: caller.proxy.core.queue.waiting == count)
    gate.set()
    assert (await fatal).error["code"] == "model_unloaded"
    assert [(await each).content for each in waiters] == ["Twelve."] * 2
    assert [body["seed"] for body in upstream.bodies[1:]] == [1, 2]
    assert upstream.openarc.operations == [("load", LOAD)]
    assert await caller.metric("reloads_total", outcome="loaded") == 1

    again = await caller.chat(messages=FATAL)
    assert (again.error["code"], len(upstream.bodies)) == ("request_unloads_model", 3)
    assert "out_of_memory" in again.error["message"]


async def test_a_look_that_began_during_the_load_does_not_turn_a_waiter_away(start):
    upstream, caller, _ = await start()
    looks = []

    async def load(_):
        upstream.openarc.begin_load("smol")
        await caller.proxy.core.monitor.refresh()
        upstream.get_gate, before = asyncio.Event(), len(upstream.gets)
        caller.proxy.core.monitor.connection_failed(OSError())  # So that it asks all at once.
        looks.append(asyncio.create_task(caller.proxy.core.monitor.refresh()))
        await until(lambda: "/openarc/status" in upstream.gets[before:])
        upstream.openarc.load("smol")
        asyncio.get_running_loop().call_later(0.2, upstream.get_gate.set)
        return web.json_response({})

    await caller.chat()
    upstream.routes["/openarc/load"] = load
    upstream.openarc.fail("smol")
    await caller.proxy.core.monitor.refresh()
    assert (await caller.chat()).content == "Twelve."


async def test_a_caller_who_arrives_during_the_load_is_planned_for_the_models_parser(start):
    upstream, caller, _ = await start()
    upstream.openarc.details = {"tool_call_parser": None}
    loaded, tools = asyncio.Event(), [{"type": "function", "function": {"name": "tide"}}]
    upstream.script = lambda _: document({"detail": "No tool_call_parser."}, 400)

    async def load(_):
        upstream.openarc.begin_load("smol")
        await loaded.wait()
        upstream.openarc.load("smol")
        return web.json_response({})

    upstream.routes["/openarc/load"] = load
    await caller.proxy.core.monitor.look_afresh()
    before = await caller.chat(tools=tools, stream=True, seed=1)
    upstream.openarc.fail("smol")
    await caller.proxy.core.monitor.look_afresh()
    during = asyncio.create_task(caller.chat(tools=tools, stream=True, seed=1))
    await until(lambda: caller.proxy.core.queue.running or during.done())
    loaded.set()
    assert "--tool-call-parser" in before.error["message"]
    assert (await during).error == before.error


async def test_if_the_server_refuses_the_proxys_key_callers_are_given_the_command(start):
    upstream, caller, gate = await start()
    upstream.key, key = "k", {"Authorization": "Bearer k"}
    gate.set()
    await caller.chat(key, messages=FATAL)
    await until(lambda: caller.metric("reloads_total", outcome="failed"))
    assert "`openarc load smol`" in (await caller.chat(key)).error["message"]


async def test_a_hung_model_is_unloaded_and_loaded(start):
    upstream, caller, _ = await start(max_timeout=0.3)
    assert (await caller.chat(messages=FATAL)).error["code"] == "stalled"
    assert (await caller.chat()).content == "Twelve."
    assert [name for name, _ in upstream.openarc.operations] == ["unload", "load"]
    assert (await caller.chat(messages=FATAL)).error["code"] == "request_unloads_model"


async def test_a_load_that_passed_through_the_proxy_is_repeated(start):
    upstream, caller, gate = await start(models=None)
    gate.set()
    for path in ("/openarc/unload", "/openarc/load"):
        assert (await caller.post(path, LOAD)).status == 200
    assert (await caller.post("/openarc/load", LOAD | {"device": "NPU"})).status == 400
    await caller.chat(messages=FATAL)
    assert (await caller.chat()).content == "Twelve."
    assert upstream.openarc.operations[3:] == [("load", LOAD)]


async def test_a_failed_load_is_tried_again_after_longer_and_longer_pauses(start, log):
    upstream, caller, gate = await start()
    upstream.openarc.failing_loads = 2
    gate.set()
    await caller.chat(messages=FATAL)
    await until(lambda: caller.metric("reloads_total", outcome="loaded"))
    assert [line["pause"] for line in log if line["event"] == "reload failed"] == [0.2, 0.4]
    assert (await caller.chat()).content == "Twelve."


@pytest.mark.parametrize("after_a_failed_load", [False, True])
@pytest.mark.slow
async def test_an_operators_unload_is_never_undone(start, monkeypatch, after_a_failed_load):
    monkeypatch.setattr(keeper, "FIRST_PAUSE", 1)
    upstream, caller, gate = await start()
    await caller.chat()
    if after_a_failed_load:
        upstream.openarc.failing_loads = 1
        gate.set()
        await caller.chat(messages=FATAL)
        await until(lambda: caller.metric("reloads_total", outcome="failed"))
    upstream.openarc.unload("smol")
    await caller.chat()
    await asyncio.sleep(1.5)  # Time for a proxy that would load it to do so.
    assert (upstream.openarc.loaded, len(upstream.openarc.operations)) == ([], after_a_failed_load)


async def test_without_the_flag_all_are_told_the_cause_and_the_command(start, log):
    upstream, caller, gate = await start("my model", reload_unloaded=False)
    gate.set()
    await caller.chat(messages=FATAL)
    message = (await caller.chat()).error["message"]
    (finding,) = (await caller.get("/sampleguard/status")).json["models"][0]["findings"]
    for text in (message, finding["evidence"] + finding["remedy"]):
        assert "out_of_memory" in text
        assert "`openarc load 'my model'`" in text
    assert [line["cause"] for line in log if "took the model" in line["event"]] == ["out_of_memory"]
    shown = [line for line in log if line["log_level"] != "debug"]
    assert "secret" not in f"{message}{finding}{shown}"
    assert upstream.openarc.operations == []


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ("[GPU] clEnqueueNDRangeKernel, error code: -5 CL_OUT_OF_RESOURCES", "out_of_memory"),
        ("[GPU] clWaitForEvents, error code: -14", "device_error"),
        ("Check 'temperature > 0' failed at src/generation_config.cpp:344", "sampling_value"),
        ("System message must be at the beginning.", "chat_template"),
        ("cannot identify image file", "image"),
        ("list index out of range", "other"),
    ],
)
def test_the_class_of_a_cause(said, cause):
    assert cause_of(ApiError(500, f"Generation failed: {said}", code="upstream_error")) == cause


async def test_a_reload_keeps_a_cure(start):
    upstream, caller, gate = await start()
    cured = LOAD | {"runtime_config": {"ATTENTION_BACKEND": "SDPA"}}
    upstream.openarc.unload("smol")
    upstream.openarc.operate("/openarc/load", cured)
    await caller.proxy.core.monitor.look_afresh()
    gate.set()
    await caller.chat(messages=FATAL)
    assert (await caller.chat()).content == "Twelve."
    assert upstream.openarc.operations == [("load", cured)] * 2
