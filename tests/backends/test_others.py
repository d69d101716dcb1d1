"""llama.cpp, vLLM and Ollama: their spellings, what they ignore, and how they fail."""

import pytest

from tests.support.data import recordings
from tests.support.servers import DONE, chunk, event, recorded, stream, whole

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
