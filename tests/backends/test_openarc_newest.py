"""OpenArc since config.yaml."""

import asyncio
import json

import pytest

from tests.support.callers import HI, until
from tests.support.programs import sampleguard
from tests.support.servers import chunk, gated, says, stream
from tests.support.templates import write_model

QWEN = "qwen3.8-27b"
CONFIG = """
server: {port: 8000}
models:
  qwen3.8-27b:
    load_config:
      model_path: ${ARC_MODELS}/qwen
      device: ${ARC_DEVICE:-GPU.1}
      vlm_type: old
      runtime_config: {A: in load_config}
    runtime_config: {A: beside it}
    sampler_config:
      temperature: 0.25
      chat_template_kwargs: {enable_thinking: false}
"""
SAMPLER = {"temperature": 0.25, "chat_template_kwargs": {"enable_thinking": False}}


@pytest.fixture
def newest(server, proxy):
    async def start(script=None, model=QWEN, details=None, **settings):
        upstream = await server("openarc", [model], script or says('{"a": "x"}'))
        upstream.openarc.newest = True
        upstream.openarc.details = {"tool_call_parser": "hermes"} | (details or {})
        return upstream, await proxy(upstream, **settings)

    return start


@pytest.fixture
def home(tmp_path, monkeypatch):
    """OpenArc's own folder."""
    monkeypatch.setenv("ARC_MODELS", "weights")
    write_model(tmp_path / "weights" / "qwen", "qwen3_8")
    (tmp_path / "config.yaml").write_text(CONFIG)
    return tmp_path


@pytest.mark.parametrize("file", ["config.yaml", ""])
async def test_a_model_is_loaded_again_from_config_yaml(newest, home, file):
    in_force = {"runtime_config": {"A": "beside it"}}
    upstream, caller = await newest(details=in_force, models=home / file, reload_unloaded=True)
    await caller.chat()
    upstream.openarc.fail(QWEN)
    await until(lambda: upstream.openarc.loaded)
    load = {"model_name": QWEN, "model_path": str(home / "weights" / "qwen"), "device": "GPU.1"}
    load |= in_force | {"model_config_blocks": {"sampler_config": SAMPLER}}
    assert upstream.openarc.operations == [("load", load)]


async def test_the_operators_sampler_config_counts_in_the_plan(newest):
    upstream, caller = await newest(details={"model_config_blocks": {"sampler_config": SAMPLER}})
    answer = await caller.chat()
    assert answer.headers["X-Sampleguard-Policy"].endswith("non-thinking")
    assert upstream.bodies[0].items() >= (SAMPLER | {"presence_penalty": 1.5}).items()
    await caller.chat(think=True)
    assert upstream.bodies[1]["chat_template_kwargs"] == {"enable_thinking": True}


def test_and_in_explain(home):
    done = sampleguard("explain", QWEN, "--backend", "openarc", "--models", home, "--json")
    assert json.loads(done.stdout)["request"].items() >= SAMPLER.items()


def as_format(schema):
    schema = {"type": "object", "properties": {"a": schema}}
    return {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}


@pytest.mark.parametrize("pattern", [r"^(?=.*\d).+$", r"\by\b", r"^\p{Lu}+$"])
async def test_a_keyword_with_no_grammar_is_left_out_and_still_checked(newest, pattern):
    upstream, caller = await newest()
    answer = await caller.chat(response_format=as_format({"type": "string", "pattern": pattern}))
    assert (answer.content, upstream.openarc.failures) == ('{"a": "x"}', 0)
    assert "response_format=without_pattern (grammar)" in answer.headers["X-Sampleguard-Changes"]
    assert await caller.metric("reply_faults_total", kind="invalid_json") == 1


@pytest.mark.parametrize(
    "wanted",
    [
        as_format({"enum": []}),
        as_format({"$ref": "#/nothing"}),
        as_format({"type": "text"}),
        as_format({"minimum": 2, "maximum": 1}),
        {"type": "json_schema", "json_schema": {"schema": {"$ref": "#"}}},
        {"type": "json_schema", "json_schema": "{"},
        {"type": "json_schema"},
        {"type": "regex"},
        {"type": []},
    ],
)
async def test_an_invalid_format_is_refused(newest, wanted):
    upstream, caller = await newest()
    answer = await caller.chat(response_format=wanted)
    assert (answer.status, answer.error["param"], upstream.bodies) == (400, "response_format", [])


@pytest.mark.parametrize("kind", ["openarc", "ovms"])
async def test_a_thinking_model_gives_json_and_is_shown_its_schema(newest, pair, kind):
    wanted, script = as_format({"type": "string", "pattern": "^[a-z]+$"}), says('{"a": "x"}')
    upstream, caller = await (newest() if kind == "openarc" else pair(kind, QWEN, script))
    answer = await caller.chat(response_format=wanted, reasoning_effort="high")
    assert answer.parts() == ("", '{"a": "x"}', "stop")
    (body,) = upstream.bodies
    assert body["chat_template_kwargs"] == {"enable_thinking": False}
    assert body["response_format"] == wanted
    assert "[a-z]+" in body["messages"][0]["content"]


async def test_a_model_that_cannot_stop_thinking_gets_no_grammar(newest):
    script = says("Hm.</think>", '```json\n{"a": 1}\n```')
    upstream, caller = await newest(script, "Qwen3-4B-Thinking-2507", {"tool_call_parser": None})
    answer = await caller.chat(response_format={"type": "json_object"})
    assert answer.parts() == ("Hm.", '{"a": 1}', "stop")
    assert "response_format" not in upstream.bodies[0]


def endless(body):
    if body["messages"] != HI:
        return says("Next.")(body)
    assert body["stream"], "only a stream can be cancelled"
    return stream(*(chunk(content=word) for word in ("One", " END", " two")), asyncio.Event())


async def test_a_stop_string_cancels_the_generation(newest):
    upstream, caller = await newest(endless, "smol")
    assert (await caller.chat(stop=" END")).content == "One"
    assert (await caller.chat(messages=[{"role": "user", "content": "And?"}])).content == "Next."
    assert upstream.cancelled == 1


async def test_an_unstreamed_caller_who_leaves_frees_it_once_it_writes(newest):
    upstream, caller = await newest(gated(gate := asyncio.Event(), endless), "smol")
    leaving = asyncio.create_task(caller.chat())
    await until(lambda: upstream.busy)
    leaving.cancel()
    await until(lambda: caller.metric("requests_total"))
    assert (upstream.cancelled, caller.proxy.core.queue.running) == (0, 1)
    gate.set()
    await until(lambda: upstream.cancelled and not caller.proxy.core.queue.running)


async def test_no_request_follows_one_that_failed_as_it_was_cancelled(newest):
    def script(body):
        asyncio.current_task().add_done_callback(lambda _: upstream.openarc.fail("smol"))
        return endless(body)

    upstream, caller = await newest(gated(gate := asyncio.Event(), script), "smol")
    both = asyncio.gather(caller.chat(stop=" END"), caller.chat(stop=" END"))
    await until(lambda: caller.proxy.core.queue.waiting)
    gate.set()
    assert sorted(answer.status for answer in await both) == [200, 503]
    assert len(upstream.bodies) == 1


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("path", ["chat/completions", "responses", "messages"])
async def test_a_reply_that_finishes_as_error_is_an_error(newest, path, streamed):
    _, caller = await newest(says("Half", finish="error"), "smol")
    body = {"input": "Hi"} if path == "responses" else {"messages": HI}
    answer = await caller.post(f"/v1/{path}", {"model": "smol", "stream": streamed} | body)
    assert b"the generation failed" in answer.body
    assert answer.status == (200 if streamed else 502)


async def test_the_batching_engine_gets_requests_side_by_side(newest):
    upstream, caller = await newest(
        gated(gate := asyncio.Event()), details={"engine": "ovgenai_cb"}
    )
    both = asyncio.gather(caller.chat(), caller.chat())
    await until(lambda: upstream.busy == 2)
    gate.set()
    assert [answer.status for answer in await both] == [200, 200]


async def test_muse_is_told_which_parser_it_needs(newest, log):
    _, caller = await newest(model="Muse-Glimmer-30B")
    await caller.chat()
    assert any("`tool_call_parser: museglimmer`" in line["event"] for line in log)


async def test_the_list_of_models_gives_each_known_context(newest):
    _, caller = await newest(policy=f"match: {QWEN}\ncontext: 8192\nvariants: {{big: {{}}}}")
    listed = (await caller.get("/v1/models")).json["data"]
    assert [each["context_window"] for each in listed] == [8192, 8192]
