"""The stand-in OpenArc, with no proxy in front of it, against the recordings of the real one."""

import asyncio
import json
from datetime import UTC, datetime

import pytest

from tests.support.callers import Caller, until
from tests.support.data import recording, recordings
from tests.support.openarc import qwen3_5_template
from tests.support.servers import gated

GENERATIONS = [each for each in recordings("openarc") if "model_loaded_afterwards" in each]


@pytest.fixture
async def bare(server, session):
    upstream = await server("openarc")
    return upstream, Caller(session, upstream.url)


async def replay(caller, exchange):
    request = exchange["request"]
    method = "GET" if request.get("json") is None else "POST"
    return await caller.send(method, request["path"], json=request.get("json"))


@pytest.mark.parametrize("exchange", GENERATIONS, ids=lambda each: each["about"])
async def test_each_recorded_request_leaves_the_model_loaded_or_not_as_recorded(bare, exchange):
    upstream, caller = bare
    upstream.openarc.load("qwen3.5-template")
    upstream.openarc.templates["qwen3.5-template"] = qwen3_5_template
    answer, real = await replay(caller, exchange), exchange["response"]
    assert (answer.status, bool(answer.body)) == (real["status"], bool(real["body"]))
    missing = [] if exchange["model_loaded_afterwards"] else [exchange["request"]["json"]["model"]]
    assert (await caller.get("/readyz")).json["missing_models"] == missing


@pytest.mark.parametrize("route", ["the next request", "models", "readyz", "status"])
async def test_after_a_failure_it_answers_as_recorded(bare, route):
    _, caller = bare
    await caller.chat(temperature=0)
    exchange = recording("openarc", f"{route} after an unload")
    answer, real = await replay(caller, exchange), exchange["response"]
    assert (answer.status, answer.json) == (real["status"], json.loads(real["body"]))


async def test_a_loading_model_is_listed_and_has_the_time_at_which_its_load_began(bare):
    upstream, caller = bare

    async def entry():
        (model,) = (await caller.get("/openarc/status")).json["models"]
        return model["status"], datetime.fromisoformat(model["time_loaded"])

    _, first = await entry()
    upstream.openarc.fail("smol")
    upstream.openarc.begin_load("smol")
    status, began = await entry()
    assert status == "loading"
    assert first < began <= datetime.now(UTC).replace(tzinfo=None)
    assert (await caller.get("/v1/models")).json["data"][0]["id"] == "smol"
    assert (await caller.chat()).status == 400
    upstream.openarc.load("smol")
    assert await entry() == ("loaded", began)


async def test_an_operators_unload_leaves_nothing_missing_and_hangs_the_generation(bare):
    upstream, caller = bare
    gate = asyncio.Event()
    upstream.script = gated(gate)
    hung = asyncio.create_task(caller.chat())
    await until(lambda: upstream.busy)
    upstream.openarc.unload("smol")
    ready = (await caller.get("/readyz")).json
    assert ready == {"ready": False, "expected_models": [], "missing_models": []}
    upstream.openarc.load("smol")
    gate.set()
    assert (await caller.chat()).status == 200
    assert (hung.done(), upstream.busy) == (False, 1)
    hung.cancel()
