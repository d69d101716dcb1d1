"""JSON answers from a server that does not enforce a format."""

import json

import pytest

from sampleguard.reply.schemas import violates
from tests.support.servers import openarc_says, says

VALUE = '{"a": "}\\"```", "b": [1, {}]}'


def format_of(schema):
    return {"type": "json_schema", "json_schema": {"name": "it", "schema": schema}}


async def invalid(caller):
    return await caller.metric("reply_faults_total", kind="invalid_json")


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("text", "content"),
    [
        (f"{VALUE}\nHope that helps!", VALUE),
        (f"```json\n{VALUE}\n```\nHope that helps!", VALUE),
        (f"As [1] says, use {{braces}}: {VALUE} Done.", VALUE),
        (f"Here:\n```json\n{VALUE}\n```\nDone.", VALUE),
        ("Here:\n```json\n42\n```\nDone.", "42"),
        (f'Not {{"a": oops}}, but {VALUE}', VALUE),
        (" [1, 2]\n", "[1, 2]"),
        ("I cannot do that [1].", None),
        ('Here: {"a": oops, "b": {"c": 1}}', None),
        ('Here: [{"a": 1}, oops, {"a": 2}', None),
    ],
)
async def test_the_json_comes_alone_or_else_the_text(pair, streamed, text, content):
    _, caller = await pair("openarc", script=openarc_says(*text))
    answer = await caller.chat(stream=streamed, response_format={"type": "json_object"})
    assert (answer.content, await invalid(caller)) == (content or text, 0 if content else 1)


@pytest.mark.parametrize(
    ("schema", "value", "misses"),
    [
        ({"required": ["a"]}, {"a": 1}, 0),
        ({"required": ["a"]}, {"b": 1}, 1),
        ({"items": {"pattern": "^(a+)+$"}}, ["a" * 200 + "!"], 1),
        ({"items": {"pattern": "^(?!a)"}}, ["a"], 1),
        ({"patternProperties": {"^(a+)+$": False}}, {"a" * 200 + "!": 1}, 0),
        ({"type": "array", "items": {"$ref": "#"}}, [[[1]]], 1),
        ({"$ref": "#"}, {}, 0),
        ({"type": 7}, {}, 0),
    ],
)
async def test_an_answer_is_delivered_and_a_miss_is_counted(pair, schema, value, misses):
    _, caller = await pair("openarc", script=openarc_says(json.dumps(value)))
    answer = await caller.chat(response_format=format_of(schema))
    assert (json.loads(answer.content), await invalid(caller)) == (value, misses)


@pytest.mark.parametrize("dialect", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
def test_validation_gives_up_on_a_schema_with_endless_branches(dialect):
    levels = {f"d{n}": dialect | {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}
    schema = {"$defs": levels | {"d60": {"type": "string"}}}
    assert violates(1, schema | {"$ref": "#/$defs/d58"})
    assert not violates(1, schema | {"$ref": "#/$defs/d0"})


async def test_a_remote_reference_is_not_fetched(pair, server):
    elsewhere = await server()
    _, caller = await pair("openarc", script=openarc_says('{"a": 1}'))
    answer = await caller.chat(response_format=format_of({"$ref": f"{elsewhere.url}/schema.json"}))
    assert (answer.content, await invalid(caller), elsewhere.requests) == ('{"a": 1}', 0, [])


@pytest.mark.parametrize("kind", ["llama.cpp", "vllm", "ovms"])
async def test_a_server_that_enforces_the_schema_is_left_alone(pair, kind):
    text, wanted = ' {"eos_token": "<eos>"}\n', format_of({"type": "object"})
    upstream, caller = await pair(kind, script=says(*text))
    assert (await caller.chat(response_format=wanted)).content == text
    assert upstream.bodies[0]["response_format"] == wanted
    shown_the_schema = kind == "ovms"
    assert upstream.bodies[0]["messages"][shown_the_schema:] == caller.body()["messages"]
