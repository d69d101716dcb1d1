"""The proxy cures a model by itself."""

import asyncio
import json
import signal

import pytest

from sampleguard.checks import canary
from sampleguard.recovery import keeper
from sampleguard.recovery.record import Record
from tests.support.callers import until
from tests.support.programs import serving
from tests.support.sick import F16, F32, OWN, SDPA


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(keeper, "IDLE", 0.1)
    monkeypatch.setattr(canary, "FIRST_RETEST", 0.2)


@pytest.fixture
def guard(proxy):
    return lambda model, **more: proxy(
        model.upstream, **{"models": model.config, "no_canary": False} | more
    )


async def texts(caller):
    return {(await caller.chat(temperature=1)).content for _ in range(3)}


async def test_the_first_caller_gets_a_cured_model_that_samples(sick, guard, log):
    model = await sick(F16, samples=False)
    before = model.config.read_bytes(), model.generation_config.read_bytes()
    caller = await guard(model)
    assert len(await texts(caller)) == 3
    assert [each["runtime_config"] for each in model.loads] == [OWN | SDPA, OWN | F16]
    assert len(model.upstream.bodies) == 3
    assert (model.config.read_bytes(), model.generation_config.read_bytes()) == before

    (card,) = (await caller.get("/sampleguard/status")).json["models"]
    (said,) = (line["cure"] for line in log if line["event"] == "model cured")
    assert (card["findings"], card["cure"]) == ([], said)
    assert '"KV_CACHE_PRECISION": "f16"' in said
    assert '"do_sample": true' in said
    assert "never sample" not in str(card["advice"])
    assert b"KV_CACHE_PRECISION" in (await caller.get("/sampleguard/")).body
    assert await caller.metric("cures_total", outcome="cured") == 1


async def test_a_cure_is_tried_first_after_a_restart_and_outlives_a_reload(sick, guard):
    model = await sick(F16, samples=False)
    first = await guard(model)
    await first.chat()
    cured = model.loaded
    await first.proxy.core.keeper.close()
    model.load()
    caller = await guard(model)
    assert (len(await texts(caller)), model.loads) == (3, [cured])
    model.openarc.fail("smol")
    await caller.proxy.core.monitor.look_afresh()
    assert (len(await texts(caller)), model.loads) == (3, [cured] * 2)


async def test_if_nothing_helps_it_restores_and_searches_again_only_after_a_change(sick, guard):
    model = await sick(F32)
    caller = await guard(model)
    assert (await caller.chat()).error["code"] == "model_broken"
    assert (model.loaded, model.upstream.bodies) == (model.entry, [])
    assert not any(each["device"] == "CPU" or "f32" in str(each) for each in model.loads)
    searched, probes = len(model.loads), len(model.upstream.probes)
    await until(lambda: len(model.upstream.probes) > probes + 21)  # It was tested three more times.
    assert len(model.loads) == searched
    model.needs = SDPA
    (model.folder / "openvino_model.bin").write_text("other weights")
    await until(lambda: caller.metric("cures_total", outcome="cured"))


@pytest.mark.parametrize(
    ("load", "settings", "status"),
    [
        ({"device": "GPU.0"}, {}, 503),
        ({"runtime_config": OWN | F16}, {}, 503),
        ({}, {"reload_unloaded": False}, 503),
        ({}, {"models": None}, 503),
        ({}, {"observe": True}, 200),
        ({}, {"no_canary": True}, 200),
        ({}, {"policy": "match: smol\nserve_when_broken: true"}, 200),
    ],
)
async def test_what_it_must_leave_alone(sick, guard, load, settings, status):
    model = await sick(SDPA, samples=False)
    model.load(**load)
    caller = await guard(model, **settings)
    if not settings.get("no_canary"):
        await until(caller.findings)
    assert ((await caller.chat()).status, model.openarc.operations) == (status, [])


async def test_a_sound_model_is_tested_at_its_load_and_never_reloaded(sick, guard, log):
    model = await sick({})
    caller = await guard(model)
    await until(lambda: any(line["event"] == "canary" for line in log))
    assert (len(await texts(caller)), len(model.upstream.probes), model.loads) == (3, 6, [])


@pytest.mark.parametrize("links_load", [True, False])
async def test_do_sample_is_cured_only_after_a_caller_asks_for_sampling(sick, guard, links_load):
    model = await sick({}, samples=False)
    caller = await guard(model)
    await until(caller.findings)
    await caller.chat(temperature=0)
    await asyncio.sleep(0.8)  # Time for a proxy that would load it to do so.
    assert model.loads == []
    model.openarc.failing_loads = int(not links_load)
    await caller.chat(temperature=1)
    await until(lambda: caller.metric("cures_total"))
    assert len(await texts(caller)) == (3 if links_load else 1)
    if not links_load:
        await until(caller.findings)
        await asyncio.sleep(0.8)
        assert (model.loaded, len(model.loads)) == (model.entry, 2)


async def test_no_links_are_given_to_a_server_that_cannot_be_seen_to_read_them(
    sick, guard, monkeypatch
):
    monkeypatch.setattr("psutil.Process.exe", lambda _: "/usr/bin/docker-proxy")
    model = await sick(SDPA, samples=False)
    assert (await (await guard(model)).chat()).status == 200
    assert model.loads == [model.entry | {"runtime_config": OWN | SDPA}]


@pytest.mark.parametrize("operation", ["unload", "load"])
async def test_an_operators_load_or_unload_ends_the_search(sick, guard, operation):
    model, gate = await sick(F16), asyncio.Event()
    model.stick_in_first_trial(gate)
    caller = await guard(model)
    await until(lambda: model.loads and model.upstream.busy)
    model.load(device="NPU") if operation == "load" else model.openarc.unload("smol")
    model.openarc.operations.clear()
    await until(lambda: not caller.proxy.core.monitor.model("smol").recovery.at_work)
    assert model.openarc.operations == []


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGKILL])
async def test_the_original_comes_back_at_a_stop_or_after_a_crash(sick, sent):
    model = await sick(F16)
    model.stick_in_first_trial(asyncio.Event())
    with serving(model.upstream.url, "--models", model.config) as running:
        await until(lambda: model.loads and model.upstream.busy)
        running.process.send_signal(sent)
        await asyncio.to_thread(running.process.wait, 60)
    assert (model.loaded == model.entry) == (sent == signal.SIGTERM)
    with serving(model.upstream.url, "--models", model.config, "--no-canary"):
        await until(lambda: model.openarc.loaded and model.loaded == model.entry)
    assert len(model.loads) == 2


async def test_an_unset_variable_in_its_entry_unloads_nothing(sick, guard, log):
    model = await sick(SDPA)
    entry = model.entry | {"model_path": "${NOT_SET_HERE}/smol"}
    model.config.write_text(json.dumps({"models": {"smol": entry}}))
    assert ((await (await guard(model)).chat()).status, model.openarc.operations) == (503, [])
    assert "${NOT_SET_HERE}" in next(line for line in log if line["event"] == "not cured")["cause"]


async def test_loads_that_failed_do_not_rule_out_a_cure_after_a_restart(sick, guard):
    model = await sick(SDPA)
    model.openarc.failing_loads = 5  # Every trial, but not the restore.
    first = await guard(model)
    assert (await first.chat()).error["code"] == "model_broken"
    probes = len(model.upstream.probes)
    await until(lambda: len(model.upstream.probes) > probes + 14)  # It was tested twice more.
    assert len(model.loads) == 6
    await first.proxy.core.keeper.close()
    assert (await (await guard(model)).chat()).status == 200


async def test_a_setting_that_the_entry_has_is_not_reported_as_the_proxys_cure(sick, guard, log):
    model = await sick(SDPA, samples=False, runtime_config=SDPA)
    caller = await guard(model)
    await caller.chat(temperature=1)
    await until(lambda: caller.metric("cures_total"))
    (said,) = (line["cure"] for line in log if line["event"] == "model cured")
    assert ("do_sample" in said, "SDPA" in said) == (True, False)


async def test_a_doctor_that_was_killed_does_not_stop_reloads(sick, guard):
    model = await sick({})
    caller = await guard(model)
    await caller.chat()
    core = caller.proxy.core
    Record("smol", original=model.entry).write(core.loader.state)
    model.openarc.fail("smol")
    await core.monitor.look_afresh()
    assert ((await caller.chat()).status, model.loads) == (200, [model.entry])


async def test_an_unload_that_finds_the_model_gone_does_not_strand_it(sick, guard):
    """An interrupted trial's unload may finish just before the restore's own arrives."""
    model = await sick(SDPA)
    operate = model.openarc.operate

    def late(path, body):
        if path.endswith("/unload"):
            model.openarc.unload("smol")
        return operate(path, body)

    model.openarc.operate = late
    assert (await (await guard(model)).chat()).status == 200
