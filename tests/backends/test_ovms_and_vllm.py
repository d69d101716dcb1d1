"""Where OVMS, vLLM and llama.cpp differ from what a client expects of them."""

import asyncio
import json

import pytest

from sampleguard.checks import canary
from tests.support import models
from tests.support.callers import HI, until
from tests.support.calls import offer
from tests.support.data import recordings, report_case
from tests.support.refusals import prompt_tokens
from tests.support.servers import DONE, INVOICE, chunk, document, says, stream, whole

QWEN = "qwen3.8-27b"
LONG = [{"role": "user", "content": "sock " * 4000}]


async def test_ovms_answers_every_recorded_agent_request_with_no_flag(pair):
    def script(body):
        return says(*["Hm.", "</think>"] * ("response_format" not in body), INVOICE)(body)

    upstream, caller = await pair("ovms", "qwen3.8-27b-int4", script)
    upstream.context = 32768
    for recorded in recordings("agent-requests"):
        answer = await caller.post(recorded["path"], recorded["json"], headers=recorded["headers"])
        assert answer.status == 200, answer.body
        assert b"High tide." in answer.body or "count_tokens" in recorded["path"]
        if instructions := recorded["json"].get("instructions"):
            assert instructions in upstream.bodies[-1]["messages"][0]["content"]


@pytest.mark.parametrize("path", ["chat/completions", "messages"])
@pytest.mark.parametrize(("kind", "share"), [("ovms", 1), ("vllm", 0.5)])
async def test_a_callers_limit_that_does_not_fit_is_lowered(pair, kind, share, path):
    upstream, caller = await pair(kind)
    upstream.context = 8192
    answer = await caller.post(f"/v1/{path}", caller.body(messages=LONG, max_tokens=32000))
    sent = upstream.bodies[-1]
    room = 8192 - prompt_tokens(sent)
    assert (answer.status, room * share <= sent["max_tokens"] <= room) == (200, True)
    header = answer.headers["X-Sampleguard-Changes"]
    assert f"max_tokens={sent['max_tokens']} (context)" in header
    assert header.count("max_tokens") == 1


async def test_a_prompt_that_is_too_long_for_ovms_is_an_overflow(pair):
    upstream, caller = await pair("ovms")
    upstream.context = 4096
    answer = await caller.chat(messages=LONG, max_tokens=10)
    assert (answer.status, answer.error["code"]) == (400, "context_length_exceeded")
    answer = await caller.post("/v1/messages", caller.body(messages=LONG, max_tokens=10))
    size = prompt_tokens(upstream.bodies[-1])
    assert answer.error["message"].startswith(f"prompt is too long: {size} tokens > 4096 maximum")


CALL = {"id": "a", "type": "function", "function": {"name": "note", "arguments": '{"days": 7}'}}
HISTORY = [*HI, {"role": "assistant", "content": "", "tool_calls": [CALL]}]
HISTORY += [{"role": "tool", "tool_call_id": "a", "content": "Done."}]
TEMPLATE = """{{ tools }}{% for m in messages %}{{ m.content }}{% if m.tool_calls %}
{{ m.tool_calls[0].function.arguments | FILTER }}{% endif %}{% endfor %}"""


@pytest.mark.parametrize("name", ["from_json", "unheard_of"])
@pytest.mark.parametrize("kind", ["ovms", "openarc"])
async def test_a_filter_that_the_proxy_lacks_changes_a_conversation_only_where_it_fails(
    pair, tmp_path, kind, name
):
    (folder := tmp_path / "graphs" / "weights").mkdir(parents=True)
    (folder / "chat_template.jinja").write_text(TEMPLATE.replace("FILTER", name))
    (tmp_path / "graphs" / "graph.pbtxt").write_text('node { models_path: "./weights" }')
    config = {"model_config_list": [{"config": {"name": "smol", "base_path": "graphs"}}]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    upstream, caller = await pair(kind, models=tmp_path / "config.json")
    await caller.chat(messages=HISTORY, tools=offer())
    assert (upstream.bodies[0]["messages"] == HISTORY) == (kind == "ovms")
    (model,) = (await caller.get("/sampleguard/status")).json["models"]
    assert {"fact": "chat template", "value": "known", "source": str(folder)} in model["facts"]


async def test_a_stop_string_ends_a_thinking_models_generation_on_ovms(pair):
    words = (chunk(content=each) for each in ("Hm.", "</think>", "One", " END", " two"))
    upstream, caller = await pair("ovms", QWEN, lambda _: stream(*words, asyncio.Event(), DONE))
    assert (await caller.chat(stop=" END")).parts() == ("Hm.", "One", "stop")
    await until(lambda: upstream.cancelled)


async def test_beam_search_gets_no_penalty_from_the_policy(pair):
    _, caller = await pair("ovms", QWEN)
    assert (await caller.chat(best_of=2, think=False)).status == 200


async def test_thinking_that_ovms_cut_and_split_stays_reasoning(pair):
    _, caller = await pair("ovms", QWEN, lambda _: whole("length", reasoning_content="Hm"))
    assert (await caller.chat()).parts() == ("Hm", "", "length")


async def test_ovms_with_no_model_is_not_ready(server, proxy):
    upstream = await server("ovms", [])
    upstream.answers["/v2/health/ready"] = {}
    assert (await (await proxy(upstream)).get("/sampleguard/readyz")).status == 503


async def test_the_canary_does_not_wake_a_model_that_made_way(server, proxy, monkeypatch, log):
    monkeypatch.setattr(canary, "_WAIT_FOR_IDLE", 0)
    upstream = await server("ovms", ["a", "b"], models.healthy, version="2026.4.0")
    caller = await proxy(upstream, no_canary=False)
    await caller.chat(model="a")
    await caller.chat(model="b")
    upstream.probes.clear()
    await until(lambda: any(line["event"] == "canary" and line["model"] == "b" for line in log))
    assert [probe["model"] for probe in upstream.probes[1:]].count("a") == 0


@pytest.mark.parametrize("kind", ["ovms", "vllm"])
async def test_special_tokens_that_a_caller_asked_for_stay(pair, kind):
    _, caller = await pair(kind, "qwen2.5-7b", says("Hi.<|im_end|>"))
    assert (await caller.chat(skip_special_tokens=False)).content == "Hi.<|im_end|>"


async def test_vllms_own_default_cannot_turn_thinking_off_unseen(pair):
    def script(body):
        thinks = body.get("chat_template_kwargs", {}).get("enable_thinking", False)
        return says(*["Hm.", "</think>"] * thinks, "Twel", finish="length")(body)

    _, caller = await pair("vllm", QWEN, script)
    assert (await caller.chat()).parts() == ("Hm.", "Twel", "length")


async def test_a_budget_needs_no_reasoning_parser_on_vllm(pair):
    def script(body):
        thinks = body["chat_template_kwargs"]["enable_thinking"]
        return says(*("abcdefgh" if thinks else ["Twelve."]))(body)

    _, caller = await pair("vllm", QWEN, script, policy=f"match: {QWEN}\nreasoning: {{budget: 4}}")
    assert (await caller.chat()).parts() == ("abcd", "Twelve.", "stop")


@pytest.mark.parametrize("kind", ["vllm", "ollama"])
async def test_the_effort_on_messages_is_one_that_the_template_takes(pair, kind):
    upstream, caller = await pair(kind, QWEN, lambda _: document({"content": []}))
    await caller.post("/v1/messages", caller.body(output_config={"effort": "high"}))
    assert upstream.bodies[0]["output_config"] == {"effort": "xhigh"}


@pytest.mark.parametrize(("model", "sent"), [("qwen2.5-7b", (0.3, 20)), ("unheard", (None, None))])
async def test_llama_servers_flags_come_before_a_bundled_policy(server, proxy, model, sent):
    upstream = await server("llama.cpp", [model])
    params = {"temperature": 0.30000001192092896, "top_k": 40, "top_p": 0.949999988079071}
    upstream.told = {"default_generation_settings": {"params": params}, "model_path": model}
    await (await proxy(upstream)).chat()
    assert tuple(map(upstream.bodies[0].get, ("temperature", "top_k"))) == sent


async def test_a_bound_too_large_for_llama_cpp_is_left_out_and_still_checked(pair):
    arguments = json.dumps({"title": "x" * 100_001})
    call = CALL | {"function": {"name": "read_note", "arguments": arguments}}
    upstream, caller = await pair("llama.cpp", script=lambda _: whole(tool_calls=[call]))
    answer = await caller.chat(**report_case("large-max-length-in-a-tool")["request"])
    assert "maxLength" not in json.dumps(upstream.bodies)
    assert "tools=without_maxLength (grammar)" in answer.headers["X-Sampleguard-Changes"]
    assert await caller.metric("reply_faults_total", kind="invalid_call") == 1
