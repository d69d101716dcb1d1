"""What llama.cpp, vLLM and Ollama tell of the model behind a name."""

import json

import pytest

from tests.support.callers import HI
from tests.support.data import DATA

SHOWN = json.loads((DATA / "ollama-show.json").read_text())
QWEN3_IN_LIBRARY = "repeat_penalty 1\ntemperature 0.6\ntop_k 20\ntop_p 0.95"


@pytest.fixture
def behind(server, proxy):
    """A server whose one model is served as `coder`, and a proxy in front of it."""

    async def start(kind, told=None, listed=None, **settings):
        upstream = await server(kind, ["coder"])
        upstream.told, upstream.listed = told or {}, {"coder": listed or {}}
        return upstream, await proxy(upstream, **settings)

    return start


async def policy_of(caller, **fields):
    return (await caller.chat(**fields)).headers["X-Sampleguard-Policy"].partition(";")[0]


async def profile_of(caller, model="coder"):
    core = caller.proxy.core
    return await core.profiles.of(await core.monitor.refresh(), model)


@pytest.mark.parametrize(
    ("kind", "told", "listed", "policy"),
    [
        ("llama.cpp", {"model_path": "/m/gemma-3-4b-it-Q4_K_M.gguf"}, {}, "gemma3"),
        ("llama.cpp", {}, {"status": {"args": ["x", "--model", "/m/Qwen3-8B.gguf"]}}, "qwen3"),
        ("vllm", {}, {"root": "Qwen/Qwen3-Coder-30B-A3B-Instruct"}, "qwen3-coder"),
        ("ollama", {"details": {"parent_model": "qwen3.5:2b"}}, {}, "qwen3.5-small"),
        ("ollama", {"details": {"family": "gptoss"}}, {}, "gpt-oss"),
        (
            "ollama",
            {"details": {"family": "qwen3moe"}, "renderer": "qwen3-coder"},
            {},
            "qwen3-coder",
        ),
        ("ollama", {"model_info": {"general.basename": "Llama-3.2"}}, {}, "llama3"),
    ],
)
async def test_an_alias_gets_its_familys_policy(behind, kind, told, listed, policy):
    _, caller = await behind(kind, told, listed)
    assert await policy_of(caller) == policy


async def test_a_lora_adapter_gets_the_policy_and_the_context_of_its_base(server, proxy):
    upstream = await server("vllm", ["base", "sql"])
    upstream.listed = {
        "base": {"root": "google/gemma-3-4b-it", "max_model_len": 4096},
        "sql": {"root": "/adapters/sql", "parent": "base"},
    }
    policy = (await profile_of(await proxy(upstream), "sql")).policy
    assert (policy.name, policy.settings.context) == ("gemma3", 4096)


@pytest.mark.parametrize(("kind", "told"), [("llama.cpp", {}), ("ollama", SHOWN)])
async def test_the_context_is_the_one_that_the_model_is_served_with(behind, kind, told):
    profile = await profile_of((await behind(kind, told))[1])
    assert (profile.policy.settings.context, profile.sees_images) == (1024, False)


@pytest.mark.parametrize(
    ("kind", "told", "listed"),
    [
        ("llama.cpp", {"model_path": "gemma-3-4b-it.gguf"}, {}),
        ("vllm", {}, {"root": "google/gemma-3-4b-it"}),
        ("ollama", {"details": {"family": "gemma3"}}, {"created": 2}),
    ],
)
async def test_a_model_replaced_under_its_name_gets_a_new_profile(behind, kind, told, listed):
    upstream, caller = await behind(kind)
    assert (await profile_of(caller)).policy.name is None
    upstream.told, upstream.listed = told, {"coder": listed}
    assert (await profile_of(caller)).policy.name == "gemma3"


@pytest.mark.parametrize("kind", ["llama.cpp", "vllm"])
async def test_a_field_that_changes_with_each_poll_is_no_new_model(behind, kind):
    upstream, caller = await behind(kind, listed={"created": 1})
    first = await profile_of(caller)
    upstream.listed, upstream.told = {"coder": {"created": 2}}, {"is_sleeping": True}
    assert await profile_of(caller) is first


@pytest.mark.parametrize("junk", [None, 7, "x", [[]], {"x": []}])
@pytest.mark.parametrize("kind", ["llama.cpp", "vllm", "ollama"])
async def test_answers_of_the_wrong_shape_cost_no_request(behind, kind, junk):
    names = [*SHOWN, "renderer", "model_path", "modalities", "default_generation_settings"]
    listed = dict.fromkeys(["root", "parent", "max_model_len", "status", "created"], junk)
    _, caller = await behind(kind, dict.fromkeys(names, junk), listed)
    assert (await caller.chat()).status == 200


async def test_a_modelfiles_temperature_0_is_restored_unless_the_caller_has_one(behind):
    upstream, caller = await behind("ollama", SHOWN)
    answer = await caller.chat()
    await caller.chat(temperature=0.9)
    assert upstream.bodies[0] == caller.body(temperature=0)
    assert "temperature=0" in answer.headers["X-Sampleguard-Changes"]
    assert (upstream.bodies[1]["temperature"], upstream.bodies[1]["top_p"]) == (0.9, 0.5)
    assert "top_k" not in upstream.bodies[1]


@pytest.mark.parametrize(
    ("parameters", "policy", "temperatures"),
    [
        (QWEN3_IN_LIBRARY, None, [0.6, 0.7]),
        (QWEN3_IN_LIBRARY.replace("0.6", "0"), None, [0, 0]),
        (QWEN3_IN_LIBRARY.replace("0.6", "0.7"), None, [0.7, 0.7]),
        ("temperature 0", "match: coder\ndefaults: {temperature: 0.3}", [0.3, 0.3]),
        ("temperature NaN\ntop_p", None, [0.6, 0.7]),
    ],
)
async def test_only_an_operators_modelfile_beats_presets(behind, parameters, policy, temperatures):
    told = {"details": {"family": "qwen3"}, "parameters": parameters}
    upstream, caller = await behind("ollama", told, policy=policy)
    await caller.chat()
    await caller.chat(think=False)
    assert [body["temperature"] for body in upstream.bodies] == temperatures


async def test_a_modelfiles_seed_is_not_replaced_by_a_random_one(behind):
    upstream, caller = await behind("ollama", {"parameters": "seed   1.234567e+06"})
    await caller.chat()
    assert upstream.bodies[0]["seed"] == 1234567


@pytest.mark.parametrize("family", ["llama", "qwen3"])
async def test_ollama_is_not_asked_for_thinking_that_it_would_refuse(behind, family):
    upstream, caller = await behind("ollama", SHOWN | {"details": {"family": family}})
    answer = await caller.chat(reasoning_effort="high")
    assert answer.headers["X-Sampleguard-Ignored"] == "reasoning_effort"
    assert upstream.bodies == [{"model": "coder", "messages": HI, "temperature": 0}]
