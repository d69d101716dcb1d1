"""Both SDKs, and the doctor, on a real llama-server."""

import json

import pytest

from tests.support.callers import HI, Caller
from tests.support.programs import command, free_port, output_of, program, started

pytestmark = pytest.mark.real

MODEL = "coder"
KEY = {"Authorization": "Bearer none"}
UNCACHED = {"cache_prompt": False}  # A cached prompt gives slightly other logits.


@pytest.fixture(scope="module")
def llama(smollm2, tmp_path_factory):
    # Without F16C instructions, llama.cpp runs this four times as fast as the f16 file.
    port, model = free_port(), tmp_path_factory.mktemp("llama") / f"{smollm2.stem}-Q8_0.gguf"
    output_of("llama-quantize", smollm2, model, "Q8_0")
    flags = ["--port", port, "--alias", MODEL, "--api-key", "none", "-c", 2048, "-np", 2, "-t", 1]
    with started([program("llama-server"), "-m", model, *flags], port, ready="/health") as server:
        yield server.url


@pytest.fixture
async def caller(llama, proxy):
    return await proxy(llama, model=MODEL, upstream_key="none")


@pytest.fixture
async def sdk(caller):
    async with caller.sdk() as client:
        yield client


async def test_chat_gets_its_policy_and_a_seed_that_repeats_it(sdk):
    asked = {"model": MODEL, "messages": HI, "max_tokens": 6, "temperature": 2}
    asked["extra_body"] = UNCACHED
    first = await sdk.chat.completions.with_raw_response.create(**asked)
    assert "top_p=0.9 (default)" in first.headers["X-Sampleguard-Changes"]
    seed = int(first.headers["X-Sampleguard-Seed"])
    async with sdk.chat.completions.stream(**asked, seed=seed) as again:
        chunks = [each.delta async for each in again if each.type == "content.delta"]
    assert "".join(chunks) == first.parse().choices[0].message.content != ""


async def test_completions_gets_more_choices_than_the_server_has_slots(sdk):
    reply = await sdk.completions.create(model=MODEL, prompt="The sea is", max_tokens=2, n=3)
    assert [choice.index for choice in reply.choices] == [0, 1, 2]
    assert reply.usage.completion_tokens == 6


async def test_responses_is_greedy_at_temperature_0_streamed_or_not(sdk):
    asked = {"model": MODEL, "input": "Name a fish.", "max_output_tokens": 6, "temperature": 0}
    asked["extra_body"] = UNCACHED
    events = await sdk.responses.create(**asked, stream=True)
    deltas = [each.delta async for each in events if each.type == "response.output_text.delta"]
    assert "".join(deltas) == (await sdk.responses.create(**asked)).output_text != ""


async def test_messages_is_greedy_at_temperature_0_streamed_or_not(caller):
    asked = {"model": MODEL, "messages": HI, "max_tokens": 6, "extra_body": {"temperature": 0}}
    async with caller.anthropic() as client:
        await client.messages.create(**asked)  # So that the next two both find the prompt cached.
        reply = await client.messages.create(**asked)
        async with client.messages.stream(**asked) as streamed:
            assert await streamed.get_final_text() == reply.content[0].text != ""
    assert await caller.metric("tokens_total", kind="completion") == 18


async def test_exclusive_bypasses_the_prompt_cache(llama, proxy):
    caller = await proxy(llama, 'match: "*"\nreproducible: exclusive', MODEL)
    for fields, cached in (({"temperature": 0}, False), ({}, True)):
        for _ in range(2):
            answer = await caller.chat(KEY, max_tokens=1, **fields)
        assert bool(answer.json["timings"]["cache_n"]) == cached


async def test_a_pin_is_no_way_past_its_key(llama, proxy, session, tmp_path):
    options = {"policy": 'match: "*"\nreproducible: pinned', "store": f"{tmp_path}/s"}
    for replay in ("miss", "hit"):
        caller = await proxy(llama, model=MODEL, **options)
        answer = await caller.chat(KEY, temperature=0, max_tokens=2)
        assert answer.headers["X-Sampleguard-Replay"] == replay
    # This is the request by which the proxy checks a key again.
    assert (await Caller(session, llama).get("/v1/chat/completions")).status == 401


async def test_the_doctor_finds_that_its_sampling_works(llama):
    result = await command("doctor", "--upstream", llama, "--upstream-key", "none", "--json")
    report = json.loads(result.stdout)
    checks = {check["name"]: (check["bare"], check["guarded"]) for check in report["checks"]}
    assert (result.returncode, report["backend"]) == (0, "llama.cpp"), checks
    assert checks["repetition_penalty"] == ("broken", "works")
    assert {checks[name] for name in ("randomness", "temperature", "stop")} == {("works", "works")}


async def test_an_alias_is_known_by_its_file_and_its_template(caller):
    core = caller.proxy.core
    backend = await core.monitor.refresh()
    profile = await core.profiles.of(backend, MODEL)
    assert (profile.policy.name, profile.policy.settings.context) == ("smollm2", 1024)
    assert "<|im_start|>" in profile.template.source
    await caller.chat(KEY, max_tokens=1)
    assert await core.monitor.refresh() is backend


async def test_its_native_completions_keeps_its_own_reply(caller):
    answer = await caller.post("/completions", {"prompt": "A", "n_predict": 1}, headers=KEY)
    assert answer.json["tokens_predicted"] == 1
