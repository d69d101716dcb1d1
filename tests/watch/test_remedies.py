"""A remedy works when it is pasted."""

import json
import re
import subprocess

import pytest

from tests.support import models
from tests.support.callers import until
from tests.support.templates import write_model


@pytest.mark.parametrize("config", ['{"do_sample": false, "top_k": 5}', None])
async def test_the_remedy_for_a_frozen_model_has_every_step(pair, tmp_path, config):
    file = write_model(tmp_path / "my models" / "smol", "qwen2_5") / "generation_config.json"
    file.write_text(config) if config else file.unlink()
    _, caller = await pair(
        "openarc", script=models.always_greedy, no_canary=False, models=file.parents[1]
    )
    await caller.chat()
    await until(caller.findings)
    (model,) = (await caller.get("/sampleguard/status")).json["models"]
    (pasted,) = re.findall("`(.*?)`", model["findings"][0]["remedy"])
    stand_ins = 'openarc() { echo "$@"; }; sleep() { :; }; '
    said = subprocess.check_output(["bash", "-c", stand_ins + pasted], text=True)
    assert said == "unload smol\nload smol\n"
    assert json.loads(file.read_text()) == json.loads(config or "{}") | {"do_sample": True}


@pytest.mark.parametrize("given", [False, True])
async def test_nothing_asks_for_models_when_that_was_given(pair, tmp_path, log, given):
    _, caller = await pair("openarc", models=tmp_path if given else None)
    await caller.chat()
    said = (await caller.get("/sampleguard/status")).body.decode() + repr(log)
    assert ("give --models" in said.lower()) != given


async def test_advice_to_load_from_the_config_file_says_how_to_keep_a_cure(server, proxy):
    upstream = await server("openarc")
    upstream.openarc.details = {"runtime_config": {"ATTENTION_BACKEND": "SDPA"}}
    caller = await proxy(upstream)
    await caller.chat()
    upstream.openarc.fail("smol")
    await caller.proxy.core.monitor.look_afresh()
    assert "must first have ATTENTION_BACKEND: SDPA" in (await caller.chat()).error["message"]
