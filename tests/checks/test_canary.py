import asyncio
import math

import pytest

from sampleguard.checks import canary
from tests.support import models
from tests.support.callers import until
from tests.support.servers import document, gated


@pytest.fixture
def watched(pair):
    return lambda script, kind="generic", **more: pair(kind, script=script, no_canary=False, **more)


@pytest.fixture
def runs(log):
    """Waits until the canary has run this often."""

    def count():
        return sum(line["event"].startswith("canary") for line in log)

    return lambda times: until(lambda: count() >= times)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (models.healthy, {}),
        (models.needs_a_seed, {}),
        (models.sure_of_itself, {}),
        (models.always_greedy, {"frozen": "confirmed"}),
        (models.fixed_seed, {"frozen": "confirmed"}),
        (models.ignores_seeds, {"seed_ignored": "confirmed"}),
        (models.nan_logits, {"degenerate": "confirmed"}),
        (models.miscomputed, {"miscomputed": "confirmed"}),
    ],
)
async def test_one_callers_request_is_enough_for_a_verdict(watched, runs, script, expected):
    upstream, caller = await watched(script)
    await caller.chat()
    await runs(1)
    assert await caller.findings() == expected
    assert len(upstream.probes) <= (10 if expected else 6)
    assert max(probe["max_tokens"] for probe in upstream.probes) <= (64 if expected else 24)


async def test_callers_are_told_of_the_settings_that_are_dead(watched, runs):
    _, caller = await watched(models.always_greedy)
    await caller.chat()
    await runs(1)
    answer = await caller.chat(temperature=1.5, seed=1, max_tokens=9)
    assert answer.headers["X-Sampleguard-Ignored"] == "seed, temperature"
    assert "X-Sampleguard-Seed" not in answer.headers


async def test_the_policy_does_not_reach_the_probes(watched, runs):
    policy = 'match: "*"\nforce: {temperature: 0}\nreproducible: pinned'
    upstream, caller = await watched(models.healthy, "openarc", model="qwen3.5-4b", policy=policy)
    await caller.chat(chat_template_kwargs={"enable_thinking": False})
    await runs(1)
    assert await caller.findings() == {}
    assert [probe["temperature"] for probe in upstream.probes] == [1, 1, 2, 2, 2, 2]
    assert not any(each["chat_template_kwargs"]["enable_thinking"] for each in upstream.probes[1:])


async def test_a_false_suspicion_is_cleared_and_its_prompt_does_not_raise_it_again(
    watched, runs, log
):
    upstream, caller = await watched(models.sure_of_itself)
    await caller.chat(temperature=0.7)
    await runs(1)
    for _ in range(4):
        await caller.chat(temperature=0.7)
    await runs(2)
    for _ in range(20):
        await caller.chat(temperature=0.7)
    assert await caller.findings() == {}
    assert [line["certainty"] for line in log if line["event"] == "finding"] == ["suspected"]
    assert len(upstream.probes) == 12


async def test_under_observe_it_probes_as_the_traffic_goes(watched, runs):
    upstream, caller = await watched(models.needs_a_seed, observe=True)
    await caller.chat()
    await runs(1)
    assert await caller.findings() == {"frozen": "confirmed"}
    assert not any("seed" in probe for probe in upstream.probes)


async def test_it_leaves_unused_and_unlisted_models_alone(server, proxy, runs):
    upstream = await server("generic", ["used", "idle"], models.healthy)
    caller = await proxy(upstream, no_canary=False)
    for model in ("made-up", "used"):
        await caller.chat(model=model)
    await runs(1)
    assert {probe["model"] for probe in upstream.probes} == {"used"}


async def test_it_never_borrows_a_callers_key(watched, runs, log):
    upstream, caller = await watched(models.healthy)
    upstream.key = "theirs"
    await caller.chat({"Authorization": "Bearer theirs"})
    await runs(1)
    assert not upstream.probes
    assert "--upstream-key" in next(x for x in log if x["event"] == "canary failed")["remedy"]


async def test_it_prefers_an_idle_server_but_does_not_wait_for_ever(watched, runs, monkeypatch):
    monkeypatch.setattr(canary, "_WAIT_FOR_IDLE", 0.1)
    stuck = gated(asyncio.Event())
    upstream, caller = await watched(lambda b: stuck(b) if "user" in b else models.healthy(b))
    long = asyncio.create_task(caller.chat(user="slow"))
    await until(lambda: upstream.busy)
    await caller.chat()
    await runs(1)
    assert not long.done()
    long.cancel()


async def test_a_reload_is_probed_in_full_until_the_budget_is_spent(watched, runs):
    upstream, caller = await watched(models.always_greedy, "openarc")
    await caller.chat()
    await runs(1)
    upstream.script = models.healthy

    async def ready(status):
        await caller.chat(model="unlisted")  # A name that it does not know makes the proxy look.
        return (await caller.get("/sampleguard/readyz")).status == status

    for probes in (8 + 6, 16, 17):
        upstream.openarc.unload("smol")
        await until(lambda: ready(503))
        upstream.openarc.load("smol")
        await until(lambda: ready(200))
        await until(lambda probes=probes: len(upstream.probes) >= probes)
        await caller.chat()
    assert await caller.findings() == {}
    assert len(upstream.probes) == 17  # Beyond 16, only the recall test is sent.


@pytest.mark.slow
async def test_a_routine_run_waits_for_a_pause_and_stops_when_a_caller_comes(
    watched, runs, monkeypatch
):
    monkeypatch.setattr(canary, "ROUTINE", 0)
    monkeypatch.setattr(canary, "PAUSE", 0.6)
    upstream, caller = await watched(models.healthy, "openarc")
    await caller.chat()
    await runs(1)
    for _ in range(8):  # An agent at work.
        await caller.chat()
        await asyncio.sleep(0.1)
    assert len(upstream.probes) == 6
    upstream.script = gated(gate := asyncio.Event(), models.healthy)
    await until(lambda: upstream.busy)
    call = asyncio.create_task(caller.chat())
    await until(lambda: caller.proxy.core.queue.waiting)
    gate.set()
    await call
    for _ in range(3):
        await caller.chat()
    assert len(upstream.probes) == 7
    await runs(2)


async def test_only_the_check_that_confirmed_a_finding_clears_it(watched, runs):
    def script(body):
        return models.with_a_window(700, beyond)(body)

    async def test_again(times):
        model = caller.proxy.core.monitor.model("smol")
        await until(lambda: not model.load.canary.task)
        model.probed.clear()
        model.load.canary.due = -math.inf
        await runs(times)
        return await caller.findings()

    beyond = models.only_marks
    _, caller = await watched(script)
    await caller.chat()
    await runs(1)
    for _ in range(2):
        await caller.chat(messages=[{"role": "user", "content": "word " * 900}])
    await runs(2)
    beyond = lambda body: document({}, 400)  # noqa: E731
    assert await test_again(3) == {"degenerate": "confirmed"}
    beyond = models.healthy
    assert await test_again(4) == {}


async def test_traffic_does_not_clear_what_a_check_confirmed(watched, runs):
    upstream, caller = await watched(models.always_greedy)
    await caller.chat()
    await runs(1)
    upstream.script = models.healthy
    for _ in range(3):
        await caller.chat(temperature=1)
    assert await caller.findings() == {"frozen": "confirmed"}
