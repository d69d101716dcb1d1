"""Cached tokens keep their count in every API, and a document keeps its labels."""

import pytest

from sampleguard.apis import CHAT, MESSAGES, RESPONSES
from tests.support.data import recordings
from tests.support.servers import DONE, chunk, document, event, recorded, stream

COUNTS = {"prompt_tokens": 37, "completion_tokens": 6}
COUNTS |= {"prompt_tokens_details": {"cached_tokens": 36}}
both_ways = pytest.mark.parametrize("streamed", [False, True])


def mostly_cached(body):
    if body.get("stream"):
        usage = event({"choices": [], "usage": COUNTS})
        return stream(chunk(role="assistant", content="Twelve."), chunk("stop"), usage, DONE)
    choice = {"index": 0, "message": {"content": "Twelve."}, "finish_reason": "stop"}
    return document({"choices": [choice], "usage": COUNTS})


@pytest.mark.parametrize(
    ("api", "usage"),
    [
        (CHAT, COUNTS),
        (RESPONSES, {"input_tokens": 37, "input_tokens_details": {"cached_tokens": 36}}),
        (MESSAGES, {"input_tokens": 1, "cache_read_input_tokens": 36}),
        (
            MESSAGES,
            {"input_tokens": 0, "cache_read_input_tokens": 36, "cache_creation_input_tokens": 1},
        ),
    ],
)
def test_the_prompt_counts_its_cached_tokens(api, usage):
    read = api.read({"usage": usage}, b"", whole=True).usage
    assert (read.prompt, read.cached) == (37, 36)


@both_ways
async def test_relayed_messages_count_the_whole_prompt(pair, streamed):
    exchange = next(
        each
        for each in recordings("llama.cpp")
        if '"cache_read_input_tokens":36' in each["response"]["body"]
        and bool(each["request"]["json"].get("stream")) == streamed
    )
    _, caller = await pair("llama.cpp", script=lambda _: recorded(exchange))
    await caller.post("/v1/messages", caller.body(max_tokens=9, stream=streamed))
    assert await caller.metric("tokens_total", kind="prompt") == 37


@both_ways
async def test_translated_usage_has_the_cached_count(pair, streamed):
    _, caller = await pair("ovms", script=mostly_cached)
    answer = await caller.post("/v1/messages", caller.body(max_tokens=9, stream=streamed))
    usage = (answer.events[-2] if streamed else answer.json)["usage"]
    assert usage == {"input_tokens": 1, "cache_read_input_tokens": 36, "output_tokens": 6}
    answer = await caller.post("/v1/responses", {"model": "smol", "input": "A", "stream": streamed})
    usage = (answer.events[-1]["response"] if streamed else answer.json)["usage"]
    assert (usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]) == (37, 36)


@both_ways
async def test_the_cached_counts_of_several_generations_are_added(pair, streamed):
    _, caller = await pair("ovms", script=mostly_cached)
    options = {"stream": True, "stream_options": {"include_usage": True}} if streamed else {}
    usage = (await caller.chat(n=2, **options)).usage
    assert (usage["prompt_tokens"], usage["prompt_tokens_details"]) == (74, {"cached_tokens": 72})


@both_ways
@pytest.mark.parametrize("in_result", [False, True])
async def test_a_documents_title_and_context_reach_the_model(pair, in_result, streamed):
    upstream, caller = await pair("ovms")
    source = {"type": "text", "media_type": "text/plain", "data": "High at six."}
    block = {"type": "document", "source": source, "title": "Tides", "context": "From May."}
    block["citations"] = {"enabled": True}
    if in_result:
        block = {"type": "tool_result", "tool_use_id": "a", "content": [block]}
    body = caller.body(messages=[{"role": "user", "content": [block]}], stream=streamed)
    answer = await caller.post("/v1/messages", body)
    assert answer.headers["X-Sampleguard-Ignored"] == "citations"
    said = upstream.bodies[0]["messages"][-1]["content"]
    assert said == "Title: Tides\n\nContext: From May.\n\nHigh at six."
