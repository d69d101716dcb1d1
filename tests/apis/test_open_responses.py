"""A response object has every field that the Open Responses specification requires."""

import asyncio
import json
from types import NoneType

import pytest

from sampleguard.server import stream as streaming
from tests.support.servers import CUT, chunk, gated, says, stream

TYPES = {
    (str,): "id object status model truncation service_tier",
    (int,): "created_at top_logprobs",
    (int, float): "temperature top_p presence_penalty frequency_penalty",
    (bool,): "parallel_tool_calls store background",
    (list,): "output tools",
    (dict,): "text metadata",
    (str, dict): "tool_choice",
    (str, NoneType): "previous_response_id instructions safety_identifier prompt_cache_key",
    (int, NoneType): "completed_at max_output_tokens max_tool_calls",
    (dict, NoneType): "incomplete_details error reasoning usage",
}
REQUIRED = {name: types for types, names in TYPES.items() for name in names.split()}
TIDE = {"type": "function", "name": "tide"}
SCHEMA = {"type": "object", "properties": {"days": {"type": "integer"}}}


def check(response):
    assert [name for name in REQUIRED if name not in response] == []
    assert [name for name, types in REQUIRED.items() if type(response[name]) not in types] == []
    assert (response["completed_at"] is not None) == (response["status"] == "completed")
    return response


async def last_response(caller, **fields):
    """Every response object of the reply is checked."""
    answer = await caller.post("/v1/responses", {"model": caller.model, "input": "Hi", **fields})
    assert answer.status == 200, answer.body
    found = [event["response"] for event in answer.events if "response" in event] or [answer.json]
    return [check(response) for response in found][-1]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({}, "completed"),
        ({name: None for name in REQUIRED if name != "model"}, "completed"),
        ({"metadata": 1, "prompt_cache_key": 1, "parallel_tool_calls": "no"}, "completed"),
        ({"max_output_tokens": 1}, "incomplete"),
    ],
)
async def test_every_required_field_is_there(pair, streamed, fields, status):
    _, caller = await pair(translate=True)
    assert (await last_response(caller, stream=streamed, **fields))["status"] == status


async def test_a_failed_response_has_them_too(pair):
    _, caller = await pair(script=lambda _: stream(chunk(content="Half"), CUT), translate=True)
    assert (await last_response(caller, stream=True))["status"] == "failed"


async def test_so_has_the_event_that_keeps_a_relayed_stream_alive(pair, monkeypatch):
    monkeypatch.setattr(streaming, "TICK", 0.02)
    _, caller = await pair("llama.cpp", script=gated(asyncio.Event()))
    body = {"model": caller.model, "input": "Hi", "stream": True}
    async with (
        asyncio.timeout(20),
        caller.session.post(f"{caller.url}/v1/responses", json=body) as reply,
    ):
        frame = await reply.content.readuntil(b"\n\n")
    check(json.loads(frame.partition(b"data: ")[2])["response"])


async def test_what_is_whole_is_echoed_as_it_came(pair):
    _, caller = await pair(script=says("{}"), translate=True)
    fields = {
        "instructions": "Help.",
        "tools": [
            TIDE | {"description": "When?", "parameters": SCHEMA, "strict": False},
            {"type": "custom", "name": "run"},
        ],
        "tool_choice": TIDE,
        "parallel_tool_calls": False,
        "text": {"format": {"type": "json_object"}},
        "reasoning": {"effort": "low", "summary": "auto"},
        "temperature": 0,
        "top_p": 0.5,
        "presence_penalty": 0.25,
        "frequency_penalty": 1,
        "max_output_tokens": 50,
        "metadata": {"a": "b"},
        "safety_identifier": "someone",
        "prompt_cache_key": "key",
    }
    response = await last_response(caller, **fields)
    assert {name: response[name] for name in fields} == fields


@pytest.mark.parametrize(
    ("name", "sent", "echoed"),
    [
        ("tools", [TIDE], [TIDE | {"description": None, "parameters": None, "strict": None}]),
        ("tool_choice", "", "auto"),
        (
            "tool_choice",
            {"type": "allowed_tools", "tools": [TIDE]},
            {"type": "allowed_tools", "tools": [TIDE], "mode": "auto"},
        ),
        ("text", {"verbosity": "low"}, {"format": {"type": "text"}}),
        (
            "text",
            {"format": {"type": "json_schema", "name": "n", "schema": SCHEMA}},
            {
                "format": {"type": "json_schema", "name": "n", "strict": False}
                | {"description": None, "schema": SCHEMA}
            },
        ),
        ("reasoning", {"effort": "high"}, {"effort": "high", "summary": None}),
        ("reasoning", {"effort": "minimal", "summary": []}, {"effort": None, "summary": None}),
        ("store", True, False),
        ("truncation", "auto", "disabled"),
    ],
)
async def test_the_rest_is_given_the_specifications_shape(pair, name, sent, echoed):
    _, caller = await pair(script=says("{}"), translate=True)
    assert (await last_response(caller, **{"tools": [TIDE], name: sent}))[name] == echoed
