"""Fields that OVMS and vLLM read in a way of their own."""

import json

import pytest

from sampleguard.backends.vllm import Vllm
from tests.support.calls import offer
from tests.support.refusals import prompt_tokens
from tests.support.servers import completes, document, says, vllm_thinks

CHANGES = "X-Sampleguard-Changes"
LONG = [{"role": "user", "content": "sock " * 4000}]
both_ways = pytest.mark.parametrize("streamed", [False, True])


def text(words):
    return {"type": "text", "text": words}


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
TWO = [text("Red."), text("Blue.")]


@both_ways
@pytest.mark.parametrize(
    ("role", "parts", "seen"),
    [
        ("user", TWO, [text("Red.\nBlue.")]),
        ("system", TWO, [text("Red.\nBlue.")]),
        ("user", [TWO[0], IMAGE, TWO[1]], [IMAGE, text("Red.\nBlue.")]),
    ],
)
async def test_old_ovms_shows_the_model_every_text_part(server, proxy, role, parts, seen, streamed):
    upstream = await server("ovms", version="2026.1.0")
    upstream.script = lambda body: says(json.dumps(body["messages"][0]["content"]))(body)
    messages = [{"role": role, "content": parts}, {"role": "user", "content": "Which?"}]
    answer = await (await proxy(upstream)).chat(messages=messages, stream=streamed)
    assert json.loads(answer.content) == seen
    assert "messages=joined (respelled)" in answer.headers[CHANGES]


@pytest.mark.parametrize(("version", "parts"), [("2026.2.0", TWO), ("2026.1.0", [TWO[0], IMAGE])])
async def test_parts_that_ovms_keeps_are_left_alone(server, proxy, version, parts):
    upstream = await server("ovms", version=version)
    await (await proxy(upstream)).chat(messages=[{"role": "user", "content": parts}])
    assert upstream.bodies[0]["messages"][0]["content"] == parts


SCHEMA = {"type": "object", "properties": {"socks": {"type": "integer"}}}
FORMAT = {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}
JSON = '{"socks": 12}'


@both_ways
@pytest.mark.parametrize("model", ["qwen3.5-4b", "coder"])
@pytest.mark.parametrize(
    "grammar",
    [
        FORMAT,
        {"structured_outputs": {"json": SCHEMA}},
        {"tools": offer(), "tool_choice": "required"},
    ],
)
async def test_the_proxy_drops_reasoning_under_a_grammar(pair, model, grammar, streamed):
    _, caller = await pair("vllm", model, vllm_thinks("Count them.", JSON))
    answer = await caller.chat(include_reasoning=False, stream=streamed, **grammar)
    assert answer.parts() == ("", JSON, "stop")
    assert b"Count" not in answer.body
    assert "include_reasoning=applied (proxy)" in answer.headers[CHANGES]
    assert (await caller.chat(stream=streamed, **grammar)).parts()[0] == "Count them."


@both_ways
@pytest.mark.parametrize("grammar", [FORMAT, {"structured_outputs": {"json": SCHEMA}}])
async def test_json_from_vllm_with_no_parser_is_not_dropped_as_reasoning(pair, grammar, streamed):
    _, caller = await pair("vllm", "qwen3.5-4b", says(JSON))
    answer = await caller.chat(include_reasoning=False, stream=streamed, **grammar)
    assert answer.parts() == ("", JSON, "stop")


@both_ways
async def test_a_model_keeps_its_policy_when_reasoning_is_dropped(pair, streamed):
    _, caller = await pair("vllm", "qwen3.5-4b", says("Count them.", "</think>", JSON))
    answer = await caller.chat(include_reasoning=False, stream=streamed, **FORMAT)
    assert answer.parts() == ("", JSON, "stop")


@both_ways
@pytest.mark.parametrize("kind", ["ovms", "vllm"])
async def test_a_prompt_can_be_scored_without_generating(pair, kind, streamed):
    prompt = "the sea " * 300
    upstream, caller = await pair(kind, script=completes(prompt))
    answer = await caller.complete(prompt=prompt, echo=True, max_tokens=0, stream=streamed)
    assert answer.content == prompt
    assert [body["max_tokens"] for body in upstream.bodies] == [0]
    assert await caller.metric("reply_faults_total") == 0  # The model wrote none of it.
    assert (await caller.complete(max_tokens=0)).error["param"] == "max_tokens"
    assert (await caller.chat(echo=True, max_tokens=0)).error["param"] == "max_tokens"


@pytest.mark.parametrize("kind", ["openarc", "genai"])
async def test_a_limit_of_0_never_reaches_a_pipeline(pair, kind):
    upstream, caller = await pair(kind, backend=kind)
    assert ((await caller.complete(echo=True, max_tokens=0)).status, upstream.bodies) == (400, [])


@both_ways
@pytest.mark.parametrize("asked", [8192, 32000])
async def test_a_limit_is_lowered_to_just_below_that_of_the_graph(pair, asked, streamed):
    upstream, caller = await pair("ovms")
    upstream.max_tokens_limit = 8192
    assert (await caller.chat(max_tokens=asked, stream=streamed)).content == "Twelve."
    assert [body["max_tokens"] for body in upstream.bodies] == [asked, 8191]


@both_ways
@pytest.mark.parametrize("rule", ["", "clamp: {max_tokens: [1, 4000]}"])
async def test_the_graphs_limit_fails_no_prompt_that_fits(pair, rule, streamed):
    upstream, caller = await pair("ovms", policy=f"match: smol\n{rule}")
    upstream.context = upstream.max_tokens_limit = 8192
    answer = await caller.chat(messages=LONG, stream=streamed)
    room = 8192 - prompt_tokens({"messages": LONG})
    assert (answer.status, upstream.bodies[-1].get("max_tokens")) == (200, room)
    assert f"max_tokens={room} (context)" in answer.headers[CHANGES]


async def test_a_server_that_refuses_every_limit_is_not_asked_for_ever(pair):
    cause = "Number of prompt tokens: 9 + max tokens value: 99 exceeds model max length: 17"
    upstream, caller = await pair("ovms", script=lambda _: document({"error": cause}, 400))
    assert (await caller.chat()).status == 400
    assert [body.get("max_tokens") for body in upstream.bodies] == [None, 8, 4, 2, 1]


async def test_a_pin_made_while_min_p_was_sent_to_vllms_responses_still_hits(pair, monkeypatch):
    item = {"type": "message", "content": [{"type": "output_text", "text": "Twelve."}]}
    policy = "match: smol\nreproducible: pinned\ndefaults: {min_p: 0}"
    reply = document({"status": "completed", "output": [item]})
    upstream, caller = await pair("vllm", script=lambda _: reply, policy=policy)
    body = {"model": "smol", "input": "Hi", "seed": 7}
    with monkeypatch.context() as patch:
        patch.setitem(Vllm.ignores, "responses", frozenset({"n"}))
        await caller.post("/v1/responses", body)
    assert upstream.bodies[0]["min_p"] == 0
    assert (await caller.post("/v1/responses", body)).headers["X-Sampleguard-Replay"] == "hit"
