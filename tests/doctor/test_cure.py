"""The doctor's checks of how a model is computed, and --cure."""

import asyncio
import base64
import io
import json
import signal
import subprocess

import pytest
from PIL import Image

from tests.support import models
from tests.support.callers import until
from tests.support.programs import SAMPLEGUARD, command

LOAD = {"model_name": "smol", "model_path": "/models/smol", "device": "GPU.1"}
OWN = {"CACHE_MODE": "OPTIMIZE_SPEED"}
SDPA, F16 = {"ATTENTION_BACKEND": "SDPA"}, {"KV_CACHE_PRECISION": "f16"}


async def checks_of(upstream, *flags):
    result = await command("doctor", "--upstream", upstream.url, "--json", *flags)
    assert "] recall\n" in result.stderr
    return result.returncode, {each["name"]: each for each in json.loads(result.stdout)["checks"]}


@pytest.mark.parametrize(
    ("script", "flags", "verdicts", "words"),
    [
        (models.healthy, [], ["works", "works"], "up to 4,0"),
        (models.miscomputed, [], ["broken", "inconclusive"], "does not pass"),
        (models.with_a_window(600), [], ["works", "broken"], "fails at 1,0"),
        (models.with_a_window(600), ["--recall-tokens", 590], ["works", "works"], "up to 5"),
    ],
)
async def test_recall_short_and_long(server, script, flags, verdicts, words):
    code, checks = await checks_of(await server(script=script), *flags)
    assert [checks[name]["guarded"] for name in ("recall", "long_recall")] == verdicts
    assert words in checks["long_recall"]["evidence"]
    assert (code, "sight" in checks) == ("broken" in verdicts, False)


@pytest.mark.parametrize(
    ("details", "limit"),
    [
        ({"device": "NPU"}, 1024),
        ({"device": "NPU", "runtime_config": {"MAX_PROMPT_LEN": 2000}}, 2000),
        ({"context_window": 700}, 700),
    ],
)
async def test_no_probe_passes_the_context_or_an_npus_limit(server, details, limit):
    upstream = await server("openarc", script=models.healthy)
    upstream.openarc.details = details
    _, checks = await checks_of(upstream)
    assert checks["long_recall"]["guarded"] == "works"
    assert limit - 100 < max(map(models.prompt_tokens, upstream.probes)) < limit - 24


@pytest.mark.parametrize("sees", [True, False])
async def test_a_vision_model_must_tell_images_apart(server, sees):
    def script(body):
        if "prompt" in body or isinstance(parts := body["messages"][0]["content"], str):
            return models.healthy(body)
        data = base64.b64decode(parts[0]["image_url"]["url"].partition(",")[2])
        lit = tuple(value > 99 for value in Image.open(io.BytesIO(data)).getpixel((0, 0)))
        names = {(1, 0, 0): "Red.", (0, 1, 0): "Green.", (0, 0, 1): "Blue.", (1, 1, 0): "Yellow."}
        return models.answers(body, names[lit] if sees else "Blue.")

    upstream = await server("openarc", script=script)
    upstream.openarc.details = {"model_type": "vlm"}
    code, checks = await checks_of(upstream)
    assert (code, checks["sight"]["guarded"]) == ((0, "works") if sees else (1, "broken"))


@pytest.fixture
def sick(server, tmp_path):
    """OpenArc with a model that is right only if its load has all of `needs`, and --cure's line."""
    (config := tmp_path / "config.json").write_text(json.dumps({"models": {"smol": LOAD}}))

    async def start(needs, fault=models.miscomputed):
        def script(body):
            load = loaded(upstream)
            has = load["runtime_config"] | {"device": load["device"]}
            return (models.healthy if needs.items() <= has.items() else fault)(body)

        upstream = await server("openarc", script=script)
        upstream.openarc.unload("smol")
        upstream.openarc.operate("/openarc/load", LOAD | {"runtime_config": OWN})
        upstream.openarc.operations.clear()
        return upstream, ["doctor", "--cure", "--upstream", upstream.url, "--models", str(config)]

    return start


def loaded(upstream):
    (model,) = upstream.openarc.status()["models"]
    assert model["status"] == "loaded"
    return {key: model[key] for key in ("device", "runtime_config")}


@pytest.mark.parametrize(
    ("needs", "fault", "loads"),
    [
        ({}, None, 0),
        (SDPA, models.miscomputed, 1),
        (F16, models.with_a_window(2000), 2),
        ({"INFERENCE_PRECISION_HINT": "f32"}, models.only_marks, 5),
    ],
)
async def test_it_stops_at_the_first_cure_and_leaves_that_loaded(
    sick, tmp_path, needs, fault, loads
):
    upstream, line = await sick(needs, fault)
    before = (tmp_path / "config.json").read_bytes()
    result = await command(*line)
    assert (result.returncode, len(upstream.openarc.operations)) == (0, 2 * loads)
    assert loaded(upstream) == {"device": "GPU.1", "runtime_config": OWN | needs}
    assert "callers will be interrupted" in result.stderr.splitlines()[0]
    assert (tmp_path / "config.json").read_bytes() == before
    if needs:
        assert json.loads(f"{{{result.stdout.splitlines()[-1]}}}") == {
            "runtime_config": OWN | needs
        }
        assert "tokens a second before" in result.stdout


async def test_several_cures_are_tried_together_and_a_failed_load_is_passed_over(sick):
    upstream, line = await sick(SDPA | F16)
    upstream.openarc.failing_loads = 1
    result = await command(*line)
    assert (result.returncode, "failed with HTTP 500" in result.stdout) == (0, True)
    assert "INFERENCE_PRECISION_HINT" not in loaded(upstream)["runtime_config"]


async def test_the_cpu_is_a_diagnosis_and_the_original_load_comes_back(sick):
    upstream, line = await sick({"device": "CPU"})
    result = await command(*line)
    assert (result.returncode, loaded(upstream)) == (1, {"device": "GPU.1", "runtime_config": OWN})
    assert "| on the CPU | works" in result.stdout
    assert "plugin or driver" in result.stdout


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
async def test_an_interrupted_cure_leaves_the_model_as_it_was(sick, sent):
    async def fault(body):
        if len(upstream.openarc.operations) == 2:
            await asyncio.Event().wait()
        return models.miscomputed(body)

    upstream, line = await sick(F16, fault)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
    with subprocess.Popen([*SAMPLEGUARD, *line], stdout=subprocess.PIPE, text=True) as process:
        await until(lambda: upstream.openarc.operations and upstream.busy)
        process.send_signal(sent)
        shown, _ = await asyncio.to_thread(process.communicate, timeout=60)
    assert (process.returncode, "interrupted" in shown) == (1, True)
    assert loaded(upstream) == {"device": "GPU.1", "runtime_config": OWN}


async def test_if_it_cannot_restore_the_load_it_prints_the_command_that_does(sick):
    upstream, line = await sick(F16)
    upstream.openarc.failing_loads = 99
    result = await command(*line)
    assert (result.returncode, upstream.openarc.loaded) == (1, [])
    upstream.openarc.failing_loads = 0
    pasted = next(each for each in result.stderr.splitlines() if each.startswith("curl"))
    pasted = pasted.replace("sleep 5", "true")
    await asyncio.to_thread(subprocess.run, pasted, shell=True, capture_output=True)
    assert loaded(upstream) == {"device": "GPU.1", "runtime_config": OWN}


async def test_without_a_load_request_it_changes_nothing(sick):
    upstream, line = await sick(SDPA)
    result = await command(*line[:-2])
    assert (result.returncode, upstream.openarc.operations) == (2, [])
    assert "give --models" in result.stderr


@pytest.mark.parametrize(
    ("kind", "setting"), [("ovms", "--pipeline_type LM"), ("llama.cpp", "--flash-attn off")]
)
async def test_other_servers_get_the_settings_in_their_own_spelling(server, kind, setting):
    upstream = await server(kind, script=models.miscomputed)
    result = await command("doctor", "--cure", "--upstream", upstream.url)
    assert (result.returncode, setting in result.stdout) == (1, True)
    assert all("completions" in r.path for r in upstream.requests if r.method == "POST")
