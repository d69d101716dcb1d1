import json

import pytest

from tests.support.programs import sampleguard
from tests.support.servers import says

QWEN = "Qwen3.5-4B-int4-ov"
QUICK = 'match: "*"\nvariants: {quick: {reasoning: {default: false}, defaults: {top_p: 0.5}}}'


async def listed(caller):
    async with caller.sdk() as sdk:
        return [model.id async for model in sdk.models.list()]


@pytest.mark.parametrize("kind", ["openarc", "ovms", "llama.cpp"])
async def test_a_variant_is_listed_and_reaches_its_model_with_its_own_values(pair, kind):
    upstream, caller = await pair(kind, QWEN, policy=QUICK)
    assert await listed(caller) == [QWEN, f"{QWEN}:quick"]
    await caller.chat(model=f"{QWEN}:quick", n=2)
    await caller.chat()
    quick, *_, plain = upstream.bodies
    assert (quick["model"], quick["top_p"], quick["temperature"]) == (QWEN, 0.5, 0.7)
    assert quick["chat_template_kwargs"] == {"enable_thinking": False}
    assert (plain["top_p"], plain["temperature"]) == (0.95, 1)
    assert await caller.metric("requests_total", model=QWEN) == 2


async def test_a_name_that_the_server_has_wins(server, proxy):
    upstream = await server("ollama", [QWEN, f"{QWEN}:quick"])
    caller = await proxy(upstream, QUICK)
    assert (await listed(caller)).count(f"{QWEN}:quick") == 1
    await caller.chat(model=f"{QWEN}:quick")
    assert (upstream.bodies[0]["model"], upstream.bodies[0]["top_p"]) == (f"{QWEN}:quick", 0.95)


async def test_bundled_variants_work_and_are_listed_only_on_request(pair):
    upstream, caller = await pair("openarc", QWEN)
    await caller.chat(model=f"{QWEN}:coding")
    assert (upstream.bodies[0]["temperature"], upstream.bodies[0]["presence_penalty"]) == (0.6, 0)
    assert await listed(caller) == [QWEN]
    assert (await caller.chat(model=f"{QWEN}:other")).status == 400

    asks = 'match: "*"\nlist_variants: true\nvariants: {coding: null}'
    _, caller = await pair("openarc", QWEN, policy=asks)
    assert await listed(caller) == [QWEN, f"{QWEN}:no-thinking"]


async def test_the_list_still_needs_the_servers_key(pair):
    upstream, caller = await pair("openarc", QWEN, policy=QUICK)
    upstream.key = "secret"
    assert (await caller.get("/v1/models")).status == 401


def test_explain_takes_a_variant_and_check_finds_a_slip_in_one(tmp_path):
    shown = json.loads(sampleguard("explain", f"{QWEN}:no-thinking", "--json").stdout)
    assert (shown["thinking"], shown["request"]["model"]) == (False, QWEN)
    (tmp_path / "a.yaml").write_text("match: a\nvariants:\n  quick: {default: {top_p: 1}}")
    fault = sampleguard("policy", "check", tmp_path).stderr
    assert "a.yaml:3: unknown key 'variants.quick.default'" in fault


async def test_a_variant_may_hold_retries_and_stop_loops(pair):
    policy = "match: smol\nvariants: {careful: {retries: 1, stop_loops: true}}"
    upstream, caller = await pair(script=says(*["Round we go. "] * 400), policy=policy)
    assert ((await caller.chat()).parts()[2], len(upstream.bodies)) == ("stop", 1)
    answer = await caller.chat(model="smol:careful")
    assert (answer.parts()[2], answer.headers["X-Sampleguard-Retries"]) == ("length", "1")
