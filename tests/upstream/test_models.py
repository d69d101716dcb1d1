"""What is known of a model belongs to one load of it, and goes with that."""

import asyncio
import random

import pytest

from sampleguard.upstream import monitor, profiles
from tests.support import models
from tests.support.callers import until
from tests.support.servers import DONE, chunk, gated, says, stream
from tests.support.templates import write_model

GEMMA = "gemma-3-12b-it-int4-ov"


async def look(caller):
    await caller.proxy.core.monitor.look_afresh()


async def found(caller, expected):
    async def has_them():
        return await caller.findings() == expected

    await until(has_them, 5)


async def freeze(caller):
    for _ in range(5):
        await caller.chat(temperature=0.7, max_tokens=40)
    assert await caller.findings() == {"frozen": "suspected"}


async def test_a_standing_suspicion_does_not_keep_the_canary_from_a_real_one(server, proxy, log):
    upstream = await server("openarc", [GEMMA], models.healthy)
    upstream.openarc.details = {"device": "GPU.0"}
    caller = await proxy(upstream, no_canary=False)
    await caller.chat()
    await until(lambda: any(line["event"] == "canary" for line in log))
    assert await caller.findings() == {"degenerate": "suspected"}
    upstream.script = says(*"!" * 99)
    for _ in range(2):
        await caller.chat()
    await found(caller, {"degenerate": "confirmed"})


@pytest.mark.parametrize("operation", ["reload", "unload"])
async def test_a_finding_goes_with_its_load(pair, log, operation):
    upstream, caller = await pair("openarc", script=models.always_greedy)
    await freeze(caller)
    getattr(upstream.openarc, operation)("smol")
    await look(caller)
    assert await caller.findings() == {}
    assert await caller.metric("finding") == 0
    assert [line["kind"] for line in log if line["event"] == "finding cleared"] == ["frozen"]


async def test_a_restart_is_a_new_load_on_a_server_that_shows_none(pair):
    upstream, caller = await pair("vllm", script=models.always_greedy)
    await freeze(caller)
    await upstream.stop()
    assert (await caller.chat()).status == 502
    await upstream.start()
    await look(caller)
    assert await caller.findings() == {}


@pytest.mark.parametrize("cure", ["precision", "policy"])
async def test_a_standing_finding_goes_with_its_cause(server, proxy, tmp_path, cure):
    upstream = await server("openarc", [GEMMA])
    upstream.openarc.details = {"device": "GPU.0"}
    caller = await proxy(upstream, policies=tmp_path)
    await found(caller, {"degenerate": "suspected"})
    if cure == "policy":
        (tmp_path / "mine.yaml").write_text("match: gemma*\nfails_at_f16: false")
        await caller.proxy.reload_policies()
    else:
        upstream.openarc.details["runtime_config"] = {"INFERENCE_PRECISION_HINT": "f32"}
        await look(caller)
    await found(caller, {})


async def test_an_alias_works_before_its_models_profile_is_made(server, proxy, tmp_path):
    folder = write_model(tmp_path / "House-7B", "qwen2_5")
    (config := tmp_path / "config.json").write_text(
        f'{{"models": {{"smol": {{"model_path": "{folder}"}}}}}}'
    )
    upstream = await server("openarc")
    caller = await proxy(upstream, "match: House-7B\naliases: [helper]", models=config)
    for _ in range(2):
        assert (await caller.chat(model="helper")).status == 200
        await caller.proxy.reload_policies()
    assert [body["model"] for body in upstream.bodies] == ["smol"] * 2


async def test_a_profile_that_failed_is_made_again(pair, monkeypatch, log):
    with monkeypatch.context() as patch:
        patch.setattr(profiles, "make_profile", lambda *_: 1 / 0)
        upstream, caller = await pair("vllm")
        upstream.listed["smol"] = {"root": "Qwen/Qwen3-8B"}
        assert (await caller.chat()).status == 200
    assert (await caller.chat()).headers["X-Sampleguard-Policy"].startswith("qwen3;")
    log.clear()


@pytest.fixture
async def impatient(pair, monkeypatch):
    monkeypatch.setattr(monitor, "PATIENCE", 0.3)
    monkeypatch.setattr(monitor, "POLL_IDLY", 0.1)
    upstream, caller = await pair()
    await caller.chat()
    return upstream, caller


async def is_ready(caller):
    ready = (await caller.get("/sampleguard/readyz")).status == 200
    assert await caller.metric("upstream_up") == ready
    return ready


def test_a_silent_server_is_down_within_30_seconds():
    assert monitor.POLL_IDLY + monitor.PATIENCE < 29


@pytest.mark.parametrize("mid_stream", [False, True])
async def test_a_server_that_answers_nothing_is_down_until_it_does(impatient, mid_stream):
    upstream, caller = impatient
    thaw = asyncio.Event()
    if mid_stream:
        upstream.script = lambda _: stream(chunk(content="A"), thaw, chunk("stop"), DONE)
        response = await caller.open()
    upstream.get_gate, upstream.script = thaw, says("B")
    await until(lambda: not caller.proxy.core.monitor.reachable, 5)
    assert not await is_ready(caller)
    thaw.set()
    await until(lambda: caller.proxy.core.monitor.reachable, 5)
    assert await is_ready(caller)
    if mid_stream:
        assert (await response.read()).endswith(DONE)


async def test_a_server_that_is_busy_with_a_prompt_is_not_down(impatient, log):
    upstream, caller = impatient
    upstream.script = gated(done := asyncio.Event())
    call = asyncio.create_task(caller.chat())
    await until(lambda: upstream.busy)
    upstream.get_gate, looks = done, len(upstream.gets)
    await until(lambda: len(upstream.gets) > looks + 2)
    assert await is_ready(caller)
    done.set()
    assert (await call).status == 200
    assert "server unreachable" not in [line["event"] for line in log]


STEPS = {
    "loaded": ["reload", "unload", "fail"],
    "loading": ["load"],
    "unloaded": ["begin_load", "load"],
    "dropped": ["begin_load", "load", "unload"],
}
LEADS_TO = {"begin_load": "loading", "unload": "unloaded", "fail": "dropped"}


@pytest.mark.parametrize("seed", range(4))
async def test_a_model_walks_through_its_states_while_requests_are_under_way(
    server, proxy, monkeypatch, seed
):
    monkeypatch.setattr("sampleguard.generation.slots.inflight._ABORT_AFTER", 0.05)
    monkeypatch.setattr("sampleguard.upstream.served._LONGEST_UNSEEN_LOAD", 0)
    rng = random.Random(seed)

    async def script(body):
        await asyncio.sleep(rng.random() / 50)
        return models.healthy(body)

    upstream = await server("openarc", ["smol", "other"], script)
    caller = await proxy(upstream, no_canary=False)
    await caller.chat()
    state, calls, close = "loaded", [], {"Connection": "close"}
    model, other = (caller.proxy.core.monitor.models[name] for name in ("smol", "other"))
    loads, others_load = [model.load], other.load
    for _ in range(25):
        for name in rng.choices(["smol", "smol", "other"], k=3):
            fields = {"model": name, "user": f"{rng.random()}", "stream": rng.random() < 0.5}
            calls.append((name, asyncio.create_task(caller.chat(close, **fields))))
        await asyncio.sleep(rng.random() / 50)
        if rng.random() < 0.3:
            calls.pop()[1].cancel()
        getattr(upstream.openarc, step := rng.choice(STEPS[state]))("smol")
        await look(caller)
        state = LEADS_TO.get(step, "loaded")
        assert model.state == state
        if state == "loaded":
            assert model.load not in loads
            loads.append(model.load)
        if state != "loading":
            lost = {"model_unloaded": "confirmed"} if state == "dropped" else {}
            assert await caller.findings() == lost

    for name, call in calls:
        answer = await asyncio.wait_for(call, 20)
        if answer.status != 200 or b'"error"' in answer.body:
            assert name == "smol"
            assert answer.error["code"] in ("model_unloaded", "model_not_found", "upstream_error")
    await until(lambda: not caller.proxy.core.queue.running and not model.in_flight)
    assert other.load is others_load
    assert not any(load.canary.task for load in loads if load is not model.load)
    upstream.openarc.reload("smol")
    await look(caller)
    assert (await caller.chat()).status == 200
