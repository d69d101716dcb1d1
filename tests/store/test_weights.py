"""A pin belongs to the weights that wrote it."""

import pytest

from tests.support.servers import counting
from tests.support.templates import write_model

PINNED = "match: '*'\nreproducible: pinned"


async def replays(*callers):
    return [(await each.chat(seed=1)).headers["X-Sampleguard-Replay"] for each in callers]


@pytest.fixture
def serving(server, proxy, tmp_path_factory):
    """A server whose model `smol` has these weights, which it keeps under `home`."""

    async def start(kind, weights, home="/models", **settings):
        upstream = await server(kind, script=counting())
        upstream.told = {
            "model_path": f"{home}/{weights}/model.gguf",
            "modelfile": f"FROM {home}/blobs/sha256-{weights}\n",
        }
        upstream.listed = {"smol": {"root": f"{home}/{weights}"}}
        if kind == "openarc":
            folder = write_model(tmp_path_factory.mktemp("models") / "smol", "qwen2_5")
            (folder / "openvino_model.bin").write_text(weights * 9999)
            settings["models"] = folder.parent
        return await proxy(upstream, PINNED, **settings)

    return start


@pytest.mark.parametrize("kind", ["llama.cpp", "vllm", "ollama", "openarc"])
async def test_other_weights_miss_and_replicas_hit(serving, store, kind):
    small, large = [await serving(kind, each, store=store) for each in ("qwen3b", "qwen9b")]
    assert await replays(small, large, small, large) == ["miss", "miss", "hit", "hit"]
    replicas = [await serving(kind, each, "/mnt", store=store) for each in ("qwen3b", "qwen9b")]
    assert await replays(*replicas) == ["hit", "hit"]


async def test_a_refresh_replaces_only_its_own_weights_answer(serving):
    small, large = [await serving("vllm", each) for each in ("qwen3b", "qwen9b")]
    before = [(await each.chat(seed=1)).content for each in (small, large)]
    fresh = (await large.chat({"X-Sampleguard-Replay": "refresh"}, seed=1)).content
    assert [(await each.chat(seed=1)).content for each in (small, large)] == [before[0], fresh]
    assert fresh != before[1]


async def test_with_nothing_known_the_default_store_goes_by_the_servers_address(serving, tmp_path):
    one, other = [await serving("generic", "unknown") for _ in range(2)]
    assert await replays(one, other, one, other) == ["miss", "miss", "hit", "hit"]
    replicas = [await serving("generic", "unknown", store=str(tmp_path / "s")) for _ in range(2)]
    assert await replays(*replicas) == ["miss", "hit"]
