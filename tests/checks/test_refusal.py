"""A model that is confirmed broken is not served."""

import asyncio

import pytest

from sampleguard.checks import canary
from tests.support import models
from tests.support.callers import until
from tests.support.servers import document, gated

PINNED = "match: '*'\nreproducible: pinned\nserve_when_broken: true"


def words(count):
    return [{"role": "user", "content": "word " * count}]


async def ready(caller):
    return (await caller.get("/sampleguard/readyz")).status == 200


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("script", [models.miscomputed, models.only_marks])
async def test_on_openarc_even_the_first_caller_is_refused(pair, script, stream):
    upstream, caller = await pair("openarc", script=script, no_canary=False)
    answer = await caller.chat(stream=stream)
    assert (answer.status, answer.error["code"], upstream.bodies) == (503, "model_broken", [])
    (found,) = (await caller.get("/sampleguard/status")).json["models"][0]["findings"]
    for text in (found["evidence"], found["remedy"], "serve_when_broken: true"):
        assert text in answer.error["message"]


async def test_a_caller_waits_for_the_recall_test_alone(pair):
    gate = asyncio.Event()
    upstream, caller = await pair("openarc", script=gated(gate, models.healthy), no_canary=False)
    call = asyncio.create_task(caller.chat())
    await until(lambda: upstream.probes and caller.proxy.core.queue.running)
    assert upstream.bodies == []
    gate.set()
    assert (await call).status == 200
    assert [r.headers["User-Agent"][:11] for r in upstream.requests if r.method == "POST"][
        1
    ] != "sampleguard"


async def test_an_inconclusive_test_lets_callers_through(pair):
    def script(body):
        return document({}, 429) if models.listed_words(body) else models.miscomputed(body)

    _, caller = await pair("openarc", script=script, no_canary=False)
    assert (await caller.chat()).status == 200


async def test_other_kinds_of_model_are_not_tested(server, proxy):
    upstream = await server("openarc")
    upstream.openarc.details = {"model_type": "emb"}
    await proxy(upstream, no_canary=False)
    await asyncio.sleep(0.6)  # Time for a proxy that would test it to do so.
    assert upstream.probes == []


async def test_a_probe_that_unloaded_the_model_is_not_sent_again(sick, proxy):
    def fault(body):
        if "prompt" not in body:
            return models.healthy(body)
        model.openarc.fail("smol")
        return document({"detail": "Generation failed"}, 500)

    model = await sick({"nothing": "helps"}, fault)
    caller = await proxy(model.upstream, models=model.config, no_canary=False)
    assert (await caller.chat()).status == 200
    assert (sum("prompt" in each for each in model.upstream.probes), len(model.loads)) == (1, 1)


@pytest.mark.parametrize(
    ("name", "script", "status"),
    [
        ("GLM-OCR", models.miscomputed, 200),
        ("Qwen3Guard-Gen-4B", models.miscomputed, 200),
        ("GLM-OCR", models.only_marks, 503),
        ("socrates", models.miscomputed, 503),
    ],
)
async def test_only_dead_output_refuses_a_model_that_is_not_for_chat(pair, name, script, status):
    _, caller = await pair("openarc", name, script, no_canary=False)
    assert (await caller.chat()).status == status


@pytest.mark.parametrize(
    ("length", "beyond", "status"),
    [
        (900, models.miscomputed, 503),
        (5000, models.miscomputed, 200),
        (5000, models.only_marks, 503),
    ],
)
async def test_a_fault_of_long_prompts_refuses_only_those(pair, log, length, beyond, status):
    def script(body):
        return models.with_a_window(700, models.only_marks if "user" in body else beyond)(body)

    _, caller = await pair("openarc", script=script, no_canary=False)
    await until(lambda: any(line["event"] == "canary" for line in log))
    for _ in range(2):
        await caller.chat(messages=words(length), user="u")
    await until(lambda: any("With prompts of" in line.get("evidence", "") for line in log))
    assert (await caller.chat(messages=words(length))).status == status
    assert ((await caller.chat(messages=words(300))).status, await ready(caller)) == (200, True)


@pytest.mark.parametrize("kind", ["openarc", "llama.cpp"])
async def test_a_repair_by_hand_is_noticed(pair, monkeypatch, kind):
    monkeypatch.setattr(canary, "FIRST_RETEST", 0.1)
    monkeypatch.setattr(canary, "_IN_USE_FOR", 1)
    upstream, caller = await pair(kind, script=models.miscomputed, no_canary=False)
    await caller.chat()
    await until(lambda: len(upstream.probes) > 21)  # More than the budget.
    assert ((await caller.chat()).status, await ready(caller)) == (503, False)
    upstream.script = models.healthy
    await until(lambda: ready(caller))
    assert ((await caller.chat()).status, await caller.findings()) == (200, {})


async def test_it_is_ready_while_one_chat_model_is_not_refused(server, proxy):
    upstream = await server("vllm", ["smol", "untested", "an-embedding"], models.miscomputed)
    caller = await proxy(upstream, no_canary=False)
    await caller.chat()
    await until(caller.findings)
    assert await ready(caller)
    await caller.chat(model="untested")
    await until(lambda: caller.metric("finding", model="untested"))
    assert not await ready(caller)


async def test_a_broken_loads_pins_go_and_an_earlier_loads_stay(server, proxy, store):
    upstream = await server(script=models.healthy)
    earlier = await proxy(upstream, PINNED, store=store)
    await earlier.chat(seed=1)
    upstream.script = models.miscomputed
    caller = await proxy(upstream, PINNED, store=store, no_canary=False)
    await caller.chat(seed=2)
    await until(caller.findings)

    async def replay(seed):
        return (await caller.chat(seed=seed)).headers["X-Sampleguard-Replay"]

    await until(lambda: not caller.proxy.core.monitor.model("smol").load.pinned)
    assert [await replay(seed) for seed in (1, 2, 2)] == ["hit", "miss", "miss"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("loading", [False, True])
async def test_a_caller_who_meets_a_reload_gets_503(pair, stream, loading):
    upstream, caller = await pair("openarc")
    await caller.chat()
    upstream.openarc.unload("smol")
    if loading:
        upstream.openarc.begin_load("smol")
    answer = await caller.chat(stream=stream)
    assert (answer.status, answer.error["code"]) == (503, "model_unloaded")
