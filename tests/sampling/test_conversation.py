import base64

import pytest

QWEN, GEMMA = "Qwen3.5-4B-int4-ov", "gemma-3-4b-it"


def talk(*turns):
    pairs = (turn.split(":") for turn in turns)
    return [{"role": None if role == "null" else role, "content": text} for role, text in pairs]


def called(arguments):
    call = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": arguments}}
    return [*talk("user:a"), {"role": "assistant", "content": None, "tool_calls": [call]}]


def pictured(data):
    part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    return [{"role": "user", "content": [part]}]


PNG = pictured(base64.b64encode(b"\x89PNG\r\n\x1a\n").decode())


@pytest.mark.parametrize(
    ("model", "asked", "sent"),
    [
        (QWEN, talk("developer:a", "user:b"), talk("system:a", "user:b")),
        (QWEN, talk("system:a", "system:b", "user:c"), talk("system:a\n\nb", "user:c")),
        (QWEN, talk("user:a", "system:b"), talk("system:b", "user:a")),
        (QWEN, called(""), called("{}")),
        (QWEN, called('{"a": "\\ud83d"}'), called('{"a": "\\ufffd"}')),
        (GEMMA, talk("user:a", "user:b", "assistant:c"), talk("user:a\n\nb", "assistant:c")),
        (GEMMA, talk("assistant:a", "user:b"), talk("user:", "assistant:a", "user:b")),
        (
            GEMMA,
            PNG + talk("user:b"),
            [PNG[0] | {"content": [*PNG[0]["content"], {"type": "text", "text": "b"}]}],
        ),
        ("smol", talk("user:a", "null:b", "user:c"), talk("user:a", "assistant:b", "user:c")),
        ("smol", talk("user:a", "system:b", "critic:c"), talk("user:a", "system:b", "critic:c")),
    ],
)
async def test_what_has_a_plain_meaning_is_mended(pair, model, asked, sent):
    upstream, caller = await pair("openarc", model)
    answer = await caller.chat(messages=asked)
    assert upstream.bodies[0]["messages"] == sent
    assert ("messages=mended" in answer.headers["X-Sampleguard-Changes"]) == (asked != sent)


@pytest.mark.parametrize(
    ("model", "messages", "cause"),
    [
        (QWEN, talk("system:a"), "needs a user message"),
        (QWEN, talk("user:<tool_response>a</tool_response>"), "needs a user message"),
        (QWEN, talk("user:a", "critic:b"), "messages[1] has a role"),
        (QWEN, called('{"cut": '), "must be a JSON object"),
        ("smol", [], "at least one"),
        ("smol", None, "at least one"),
        ("smol", ["hi"], "must be an object"),
        ("smol", [{"content": "a"}], "needs a role"),
        ("smol", [{"role": 1, "content": "a"}], "needs a role"),
        ("smol", talk("null:a"), "needs a role"),
        ("smol", pictured("aGVsbG8="), "is not a PNG"),
        ("smol", pictured("iVBORw0KG"), "not valid base64"),
    ],
)
async def test_the_rest_is_refused(pair, model, messages, cause):
    upstream, caller = await pair("openarc", model)
    answer = await caller.chat(messages=messages)
    assert (answer.status, answer.error["param"], upstream.bodies) == (400, "messages", [])
    assert cause in answer.error["message"]


async def test_a_server_that_a_template_cannot_harm_gets_the_conversation_as_it_was(pair):
    upstream, caller = await pair("vllm", QWEN)
    await caller.chat(messages=talk("developer:a", "system:b"))
    assert upstream.bodies[0]["messages"] == talk("developer:a", "system:b")
