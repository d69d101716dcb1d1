"""Agents on a server that has only chat: their recorded requests, and tool loops in the SDKs."""

import asyncio
import json

import pytest

from sampleguard.server import stream
from tests.support import templates
from tests.support.callers import HI
from tests.support.data import recordings
from tests.support.servers import INVOICE, gated, openarc_says

MODEL = "qwen3.8-27b-int4"
REQUESTS = recordings("agent-requests")
SCHEMA = {"type": "object", "properties": {"days": {"type": "integer"}}}
CALL = "<tool_call>\n<function=tide>\n<parameter=days>\n7\n</parameter>\n</function>\n</tool_call>"


def calls_then_answers(body):
    answered = body["messages"][-1]["role"] == "tool"
    return openarc_says("Hm.", "</think>", "High tide." if answered else CALL)(body)


@pytest.fixture
async def qwen(server, proxy, tmp_path):
    """OpenArc with Qwen3.8's real template, a caller, and the prompts that were rendered."""
    prompts, render = [], templates.renderer("qwen3_8")
    upstream = await server("openarc", [MODEL], calls_then_answers)
    upstream.openarc.details = {"model_type": "vlm"}
    upstream.openarc.templates[MODEL] = lambda **given: prompts.append(render(**given))
    templates.write_model(tmp_path / "models" / MODEL, "qwen3_8")
    return upstream, await proxy(upstream, models=tmp_path / "models"), prompts


async def replay(caller, recorded):
    return await caller.post(recorded["path"], recorded["json"], headers=recorded["headers"])


async def test_every_recorded_request_is_answered(qwen):
    upstream, caller, _ = qwen
    upstream.script = openarc_says("Hm.", "</think>", INVOICE)
    for recorded in REQUESTS:
        answer = await replay(caller, recorded)
        assert answer.status == 200, answer.body
        if "count_tokens" in recorded["path"]:
            assert answer.json["input_tokens"] > 0
        else:
            assert b"High tide." in answer.body
            assert answer.headers["X-Sampleguard-Seed"] == str(upstream.bodies[-1]["seed"])
    assert (len(upstream.bodies), upstream.openarc.failures) == (21, 0)


@pytest.mark.parametrize("client", ["codex", "claude-code", "agents-sdk", "pydantic-ai", "ai-sdk"])
async def test_the_second_turns_prompt_starts_as_the_first_did(qwen, client):
    _, caller, prompts = qwen
    turns = [each for each in REQUESTS if each["client"] == client and "count" not in each["path"]]
    for recorded in turns[:2]:
        await replay(caller, recorded)
    first, second = prompts
    assert second.startswith(first)
    assert ("I will use a tool." in second) == (client != "ai-sdk")


async def test_the_openai_sdk_runs_a_tool_loop(qwen):
    _, caller, prompts = qwen
    tool = {"type": "function", "name": "tide", "parameters": SCHEMA}
    asked = {"model": MODEL, "tools": [tool], "input": list(HI)}
    async with caller.sdk() as sdk:
        async with sdk.responses.stream(**asked) as events:
            first = await events.get_final_response()
        thought, call = first.output
        assert (thought.content[0].text, call.name) == ("Hm.", "tide")
        assert json.loads(call.arguments) == {"days": 7}
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "At noon."}
        asked["input"] += [*first.output, result]
        async with sdk.responses.stream(**asked) as events:
            second = await events.get_final_response()
    assert (second.output_text, second.usage.output_tokens) == ("High tide.", 3)
    assert all(text in prompts[1] for text in ("Hm.", CALL, "At noon."))


async def test_the_anthropic_sdk_runs_a_tool_loop_with_its_key(qwen):
    upstream, caller, prompts = qwen
    await caller.get("/sampleguard/readyz")
    upstream.key = "none"
    tool = {"name": "tide", "input_schema": SCHEMA}
    asked = {"model": MODEL, "tools": [tool], "messages": list(HI), "max_tokens": 99}
    async with caller.anthropic() as sdk:
        async with sdk.messages.stream(**asked) as events:
            first = await events.get_final_message()
        thought, call = first.content
        assert (thought.thinking, call.input, first.stop_reason) == ("Hm.", {"days": 7}, "tool_use")
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "At noon."}
        asked["messages"] += [
            {"role": "assistant", "content": first.content},
            {"role": "user", "content": [result]},
        ]
        async with sdk.messages.stream(**asked) as events:
            second = await events.get_final_message()
    assert (second.content[1].text, second.usage.input_tokens) == ("High tide.", 9)
    assert all(text in prompts[1] for text in ("Hm.", CALL, "At noon."))


async def test_both_stream_helpers_wait_through_empty_events(qwen, monkeypatch):
    monkeypatch.setattr(stream, "TICK", 0.02)
    upstream, caller, _ = qwen
    upstream.script = gated(gate := asyncio.Event(), openarc_says("</think>", "Twelve."))
    async with (
        asyncio.timeout(20),
        caller.sdk() as gpt,
        caller.anthropic() as claude,
        gpt.responses.stream(model=MODEL, input="Hi") as response,
        claude.messages.stream(model=MODEL, messages=HI, max_tokens=9) as message,
    ):
        kinds = [(await anext(response)).type for _ in range(3)]
        gate.set()
        assert (await response.get_final_response()).output_text == "Twelve."
        assert await message.get_final_text() == "Twelve."
    assert kinds == ["response.created", "response.in_progress", "response.in_progress"]
