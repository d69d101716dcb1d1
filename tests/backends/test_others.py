"""OVMS, llama.cpp, vLLM and Ollama: their spellings, what they ignore, and how they fail."""

import pytest
from aiohttp import web

from sampleguard.backends import KINDS
from tests.support.data import recordings
from tests.support.servers import DONE, chunk, completes, event, recorded, says, stream, whole

POSTS = [
    pytest.param(kind, exchange, id=f"{kind}: {exchange['about']}")
    for kind in ("llama.cpp", "ollama")
    for exchange in recordings(kind)
    if exchange["request"]["method"] == "POST" and exchange["response"]["status"] == 200
]


@pytest.mark.parametrize(("kind", "exchange"), POSTS)
async def test_a_sound_reply_reaches_the_caller_byte_for_byte(pair, kind, exchange):
    _, caller = await pair(kind, script=lambda _: recorded(exchange))
    answer = await caller.post(exchange["request"]["path"], exchange["request"]["json"])
    assert answer.body.decode() == exchange["response"]["body"]
    assert await caller.metric("tokens_total", kind="completion") in (6, 8)


@pytest.mark.parametrize(
    ("kind", "asked", "sent"),
    [
        ("llama.cpp", {"repetition_penalty": 1.1}, {"repeat_penalty": 1.1}),
        ("llama.cpp", {"max_completion_tokens": 9}, {"max_tokens": 9}),
        ("vllm", {"repeat_penalty": 1.1}, {"repetition_penalty": 1.1}),
        ("ollama", {"max_completion_tokens": 9}, {"max_tokens": 9}),
    ],
)
async def test_a_field_is_sent_under_the_name_that_the_server_reads(pair, kind, asked, sent):
    upstream, caller = await pair(kind)
    await caller.chat(temperature=0, **asked)
    assert upstream.bodies == [caller.body(temperature=0, **sent)]


async def test_ollamas_callers_are_told_what_it_ignores(pair):
    _, caller = await pair("ollama")
    answer = await caller.chat(top_k=5, min_p=0.1, logit_bias={"1": 1}, top_p=0.5)
    assert answer.headers["X-Sampleguard-Ignored"] == "top_k, min_p, logit_bias"


@pytest.mark.parametrize("kind", ["vllm", "ollama"])
async def test_reasoning_under_their_name_arrives_under_the_usual_one(pair, kind):
    def script(body):
        if not body.get("stream"):
            return whole(reasoning="Hm.", content="Two.")
        return stream(chunk(reasoning="Hm."), chunk(content="Two."), chunk("stop"), DONE)

    _, caller = await pair(kind, "qwen3.5-4b", script)
    for streamed in (False, True):
        assert (await caller.chat(stream=streamed)).parts() == ("Hm.", "Two.", "stop")


@pytest.mark.parametrize(
    ("kind", "ending", "message"),
    [
        ("llama.cpp", [event({"error": {"code": 500, "message": "No room"}})], "No room"),
        ("vllm", [event({"error": {"code": 400, "message": "No room"}}), DONE], "No room"),
        ("ollama", [chunk(content="")], "stopped before the reply was over"),
        ("ovms", [b'{"error": "No room"}'], "No room"),
    ],
)
async def test_each_servers_way_of_failing_mid_stream_ends_in_an_error(pair, kind, ending, message):
    _, caller = await pair(kind, script=lambda _: stream(chunk(content="Half"), *ending))
    answer = await caller.chat(stream=True)
    assert answer.content == "Half"
    assert message in answer.error["message"]
    assert b"[DONE]" not in answer.body


async def test_ollamas_native_routes_pass_through(pair):
    upstream, caller = await pair("ollama")
    body = caller.body(options={"temperature": 0.7})
    answer = await caller.post("/api/chat", body)
    assert upstream.bodies == [body]
    assert "X-Sampleguard-Policy" not in answer.headers


@pytest.mark.parametrize(("kind", "path"), [("llama.cpp", ""), ("vllm", "/v1")])
async def test_completions_with_no_prefix_is_llama_cpps_native_route(pair, kind, path):
    upstream, caller = await pair(kind, script=completes("B"))
    answer = await caller.post("/completions", {"prompt": "A", "n_predict": 1})
    assert [r.path for r in upstream.requests if r.method == "POST"] == [f"{path}/completions"]
    assert ("X-Sampleguard-Changes" in answer.headers) == bool(path)


async def test_the_proxy_is_ready_only_when_ovms_is(pair):
    upstream, caller = await pair("ovms")
    for status in (503, 200):

        async def ready(_, status=status):
            return web.Response(status=status)

        upstream.routes["/v2/health/ready"] = ready
        assert (await caller.get("/sampleguard/readyz")).status == status


@pytest.mark.parametrize("fields", [{"logprobs": True}, {"best_of": 2}, {"logprobs": False}])
async def test_ovms_is_not_asked_for_a_stream_that_it_would_refuse(pair, fields):
    upstream, caller = await pair("ovms", "qwen3-8b", says("One", ".", " Two"))
    assert (await caller.chat(stop=".", **fields)).content == "One"
    assert upstream.bodies[0].get("stream", False) == (not any(fields.values()))


@pytest.mark.parametrize(
    ("kind", "fields", "ignored"),
    [
        ("ollama", {"min_p": 0.1}, "min_p"),
        ("vllm", {"text": {"format": {"type": "json_schema"}}, "min_p": 0.1}, None),
    ],
)
async def test_what_responses_ignores_is_reported(pair, kind, fields, ignored):
    _, caller = await pair(kind)
    answer = await caller.post("/v1/responses", {"model": "smol", "input": "Hi", **fields})
    assert answer.headers.get("X-Sampleguard-Ignored") == ignored


@pytest.mark.parametrize("streamed", [False, True])
async def test_an_answer_whose_reasoning_vllm_left_out_is_content(pair, streamed):
    _, caller = await pair("vllm", "qwen3.5-4b", says("Two", " and", finish="length"))
    answer = await caller.chat(include_reasoning=False, stream=streamed)
    assert answer.parts() == ("", "Two and", "length")


async def test_vllm_gets_no_temperature_above_2(pair):
    upstream, caller = await pair("vllm", policy="match: smol\ndefaults: {temperature: 3}")
    assert (await caller.chat(temperature=2.5)).error["param"] == "temperature"
    await caller.chat()
    assert upstream.bodies == [caller.body()]


@pytest.mark.parametrize(("kind", "most"), [("vllm", 4), ("ovms", 16)])
async def test_the_proxy_applies_more_stop_strings_than_the_server_takes(pair, kind, most):
    upstream, caller = await pair(kind, script=says("One", ".", " Two"))
    stops = [f"<{number}>" for number in range(most)]
    await caller.chat(stop=stops)
    assert (await caller.chat(stop=[*stops, "."])).content == "One"
    assert [body.get("stop") for body in upstream.bodies] == [stops, None]


async def test_a_thinking_budget_holds_where_ovms_cannot_stream(pair):
    policy = "match: qwen3-8b\nreasoning: {budget: 3}"
    upstream, caller = await pair("ovms", "qwen3-8b", says("<think>", *"abcdef"), policy=policy)
    await caller.chat(logprobs=True)
    assert (upstream.bodies[0].get("stream"), upstream.bodies[0].get("max_tokens")) == (None, 3)


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/completion"])
async def test_llama_servers_connection_is_not_used_again_after_a_stream(pair, path):
    """It closes the connection just after each stream, though it has said that it keeps it."""
    upstream, caller = await pair("llama.cpp")
    connections = []

    def script(body):
        connections.append(upstream.requests[-1].protocol)
        return says("A")(body)

    upstream.script = script
    await caller.post(path, caller.body(stream=True))
    await caller.chat()
    assert connections[0] is not connections[1]


async def test_a_kind_of_server_that_lists_only_chat_still_has_completions(pair, monkeypatch):
    monkeypatch.setattr(KINDS["vllm"], "ignores", {"chat": frozenset()})
    _, caller = await pair("vllm", script=completes("Two."))
    answer = await caller.post("/v1/completions", {"model": caller.model, "prompt": "One."})
    assert (answer.status, answer.json["choices"][0]["text"]) == (200, "Two.")
