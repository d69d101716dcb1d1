"""The status JSON's account of a model and of a request."""

import asyncio
import contextlib
import json
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from sampleguard.policy import Library
from sampleguard.policy.architectures import _POLICIES, policies_for
from sampleguard.server import handler
from sampleguard.watch.service import Reply, Service
from tests.support import models, servers
from tests.support.callers import until
from tests.support.data import recordings
from tests.support.servers import (
    CUT,
    DONE,
    chunk,
    document,
    recorded,
    says,
    stream,
    usage_of,
    whole,
)
from tests.support.templates import write_model

QWEN = "qwen3.8-27b"


async def status(caller):
    return (await caller.get("/sampleguard/status")).json


def values(settings):
    return {each["field"]: each["value"] for each in settings}


async def test_a_card_has_variants_and_every_repair(pair):
    policy = f"""
        match: {QWEN}
        reasoning: {{budget: 50, default: false}}
        reproducible: pinned
        retries: 1
        stop_loops: false
        variants: {{cold: {{force: {{temperature: 0.1}}}}}}
    """
    _, caller = await pair("openarc", QWEN, policy=policy)
    await caller.chat(model=f"{QWEN}:cold")
    shown = await status(caller)
    (card,), (request,) = shown["models"], shown["recent_requests"]
    expected = {"reasoning.budget": "50", "reproducible": "pinned", "retries": "1"}
    assert values(card["settings"]).items() >= (expected | {"stop_loops": "false"}).items()
    assert values(card["variants"]["cold"])["temperature"] == "0.1"
    assert next(it["value"] for it in card["facts"] if it["fact"] == "thinks") == "on request"
    assert request["variant"] == "cold"
    assert "forced, from the variant cold" in [each["why"] for each in request["explained"]]


async def test_under_observe_nothing_is_said_to_be_in_force(pair):
    _, caller = await pair("openarc", QWEN, observe=True)
    text = (await caller.get("/sampleguard/")).body.decode()
    assert ("would apply" in text, "in force" in text) == (True, False)


async def test_every_model_has_fresh_values(server, proxy, tmp_path):
    names = [f"m{number}" for number in range(20)]
    for name in names:
        config = write_model(tmp_path / name, "qwen2_5") / "generation_config.json"
        config.write_text('{"do_sample": true, "temperature": 0.4}')
    upstream = await server("openarc", names)
    caller = await proxy(upstream, "match: '*'", models=tmp_path)
    await caller.chat()
    upstream.openarc.unload("m1")
    await caller.proxy.core.monitor.look_afresh()
    Path(caller.proxy.core.settings.policies, "mine.yaml").write_text(
        "match: '*'\nforce: {top_k: 7}"
    )
    await caller.proxy.reload_policies()
    for _ in range(20):  # Each look waits for a second at most.
        await status(caller)
    shown = await status(caller)
    for card in shown["models"]:
        assert values(card["settings"]).items() >= {"temperature": "0.4", "top_k": "7"}.items()
    whys = [each["why"] for each in shown["recent_requests"][0]["explained"]]
    assert "default, from generation_config.json" in whys


async def test_the_servers_own_speed_is_used_and_no_other_gets_its_label(pair):
    exchange = next(
        it
        for it in recordings("openarc")
        if "decode_through" in it["response"]["body"] and not it["request"]["json"].get("stream")
    )
    speed = json.loads(exchange["response"]["body"])["metrics"]["decode_throughput (tokens/s)"]
    upstream, caller = await pair("openarc", script=lambda _: recorded(exchange))
    await caller.chat()
    upstream.script = says("A", "B")
    await caller.chat()
    shown = await status(caller)
    assert [it["tokens_per_second"] for it in shown["recent_requests"]] == [None, round(speed, 1)]
    assert shown["recent_requests"][0]["overall_tokens_per_second"] > 0
    assert shown["models"][0]["health"]["tokens_per_second"] == round(speed, 1)
    assert await caller.metric("time_per_output_token_seconds_sum") == pytest.approx(1 / speed)


async def test_lengths_finishes_and_cached_tokens_are_counted(pair):
    usage = usage_of(5) | {"prompt_tokens_details": {"cached_tokens": 4}}
    reply = json.loads(whole("length", content="A").pieces[0]) | {"usage": usage}
    _, caller = await pair(script=lambda _: document(reply))
    await caller.chat()
    names = ("request_prompt_tokens_sum", "request_generation_tokens_sum", "cached_tokens_total")
    assert [await caller.metric(name) for name in names] == [9, 5, 4]
    assert await caller.metric("finishes_total", reason="length") == 1


async def test_a_renamed_field_is_one_entry(pair):
    _, caller = await pair("ollama")
    changes = (await caller.chat(max_completion_tokens=5, seed=1)).headers["X-Sampleguard-Changes"]
    assert changes == "max_tokens=5 (renamed)"


async def test_the_list_of_models_gives_the_context_under_each_name(server, proxy):
    upstream = await server("vllm")
    upstream.listed = {"smol": {"max_model_len": 4096}}
    caller = await proxy(upstream, "match: smol\ncontext: 2000")
    await caller.chat()
    (entry,) = (await caller.get("/v1/models")).json["data"]
    assert (entry["context_length"], entry["max_model_len"]) == (2000, 4096)


async def test_a_model_with_no_policy_is_told_which_fit_its_config(pair, tmp_path):
    config = write_model(tmp_path / "granite", "qwen2_5") / "config.json"
    config.write_text('{"architectures": ["GraniteMoeHybridForCausalLM"]}')
    _, caller = await pair("openarc", "granite", models=tmp_path)
    await caller.chat()
    assert (await status(caller))["models"][0]["advice"][-1].endswith("fits granite4.0.")
    assert all(policies_for(f"{each}ForCausalLM", Library()) for each in _POLICIES)


@pytest.mark.parametrize(
    ("speed", "limit", "seconds"),
    [(None, 4000, 60), (100, 500, 60), (10, 990, 300), (10, None, 156.6)],
)
def test_silence_is_expected_for_a_minute_or_thrice_what_the_speed_needs(speed, limit, seconds):
    service = Service()
    service.see(Reply(20, speed, None, None, False))
    values = {"max_tokens": limit} if limit else {}
    plan = SimpleNamespace(sampling=SimpleNamespace(values=values), asks_for_stream=False)
    assert service.silence_expected(400, plan) == pytest.approx(seconds)


async def reset(request):
    request.transport.abort()
    return web.Response()


FAILURES = {
    "cut": stream(chunk(content="A"), CUT),
    "error": stream(chunk(content="A"), servers.event({"error": {"message": "Broken"}})),
    "empty": stream(),
    "reset": None,
    "500": document({"error": "Broken"}, 500),
}


@pytest.mark.parametrize("observe", [False, True])
@pytest.mark.parametrize("how", FAILURES)
async def test_each_way_of_failing_counts_once_and_as_no_reply(pair, how, observe):
    upstream, caller = await pair(script=lambda _: FAILURES[how], observe=observe)
    if how == "reset":
        upstream.routes["/v1/chat/completions"] = reset
    for _ in range(3):
        with contextlib.suppress(aiohttp.ClientPayloadError):
            await caller.chat(stream=True)
    health = (await status(caller))["models"][0]["health"]
    assert (health["failing"], health["failures"], health["replies"]) == (True, 3, 0)


async def test_under_observe_a_caller_who_leaves_is_no_failure(pair):
    _, caller = await pair(
        script=lambda _: stream(chunk(content="A"), asyncio.Event()), observe=True
    )
    for _ in range(10):
        async with caller.open() as response:
            await response.content.readline()
    await until(lambda: not caller.proxy.core.monitor.models["smol"].in_flight)
    assert [each["error"] for each in (await status(caller))["recent_requests"]] == [None] * 10


async def test_one_request_that_an_sdk_tries_thrice_raises_no_alert_if_a_test_passes(pair):
    def script(body):
        return document({}, 500) if "socks" in json.dumps(body) else models.healthy(body)

    async def says_so():
        return b"A test has passed since" in (await caller.get("/sampleguard/")).body

    _, caller = await pair(script=script, no_canary=False)
    for _ in range(3):
        await caller.chat()
    await until(says_so, 5)
    assert (await status(caller))["models"][0]["health"]["failing"]
    assert await caller.metric("model_failing") == 0
    await caller.chat()
    assert (await caller.metric("model_failing"), await says_so()) == (1, False)


@pytest.mark.parametrize("observe", [False, True])
async def test_nothing_is_sent_to_a_server_that_is_down(pair, observe):
    upstream, caller = await pair("openarc", observe=observe)
    await caller.chat(stream=True)
    await upstream.stop()
    await caller.chat(stream=True)
    assert [each["sent"] for each in (await status(caller))["recent_requests"]] == [False, True]


@pytest.mark.parametrize(
    ("choices", "pause", "known"), [(1, 0.2, True), (2, 0.2, False), (1, 0, False)]
)
async def test_writing_is_timed_only_for_one_choice_that_came_bit_by_bit(
    pair, choices, pause, known
):
    def script(_):
        asyncio.get_running_loop().call_later(pause, (later := asyncio.Event()).set)
        first, last = (
            b"".join(chunk(finish, at, content="A") for at in range(choices))
            for finish in (None, "stop")
        )
        return stream(first, later, last + DONE) if pause else stream(first + last + DONE)

    _, caller = await pair("vllm", script=script)
    await caller.chat(stream=True, n=choices)
    assert bool((await status(caller))["models"][0]["health"]["tokens_per_second"]) == known


@pytest.mark.parametrize("observe", [False, True])
async def test_callers_who_give_up_on_a_hung_server_count_as_failures(pair, observe, monkeypatch):
    monkeypatch.setattr(handler, "_LONG_UNANSWERED", 0)
    upstream, caller = await pair("vllm", script=lambda _: stream(asyncio.Event()), observe=observe)
    for sent in (1, 2, 3):
        asking = asyncio.create_task(caller.chat())
        await until(lambda sent=sent: len(upstream.bodies) == sent)
        asking.cancel()
    await until(lambda: caller.metric("model_failing"), 5)
    assert "left" in (await status(caller))["models"][0]["health"]["failed_with"]


async def test_failures_outlast_the_reload_of_a_dropped_model(pair):
    _, caller = await pair("openarc")
    await caller.chat()
    model = caller.proxy.core.monitor.models["smol"]
    for _ in range(3):
        model.failed("smol", "status 500")
        model.enter("dropped")
        model.begin_load(model.load.backend)
    assert (await status(caller))["models"][0]["health"]["failing"]
    model.begin_load(model.load.backend)
    assert not (await status(caller))["models"][0]["health"]["failing"]


async def test_a_model_that_is_loading_gets_no_advice(pair):
    _, caller = await pair("openarc")
    await caller.chat()
    assert (await status(caller))["models"][0]["advice"]
    caller.proxy.core.monitor.models["smol"].enter("loading")
    assert not (await status(caller))["models"][0]["advice"]
