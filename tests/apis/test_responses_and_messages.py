"""Responses and Messages on a server's own routes: requests are planned, and replies relayed."""

import anthropic
import openai
import pytest

from tests.support.callers import HI
from tests.support.data import recording
from tests.support.servers import CUT, document, recorded, stream

BODIES = {"responses": {"input": "Hi"}, "messages": {"messages": HI, "max_tokens": 50}}


def as_recorded(api):
    return lambda body: recorded(recording("llama.cpp", api + ", streamed" * ("stream" in body)))


async def ask(caller, api, **fields):
    return await caller.post(f"/v1/{api}", {"model": caller.model, **BODIES[api], **fields})


async def test_responses_gets_the_policy_and_a_seed(pair):
    policy = 'match: "*"\nclamp: {max_tokens: [1, 20]}'
    upstream, caller = await pair(
        "llama.cpp", "gemma-4-31b", as_recorded("responses"), policy=policy
    )
    answer = await ask(caller, "responses")
    sent = upstream.bodies[0]
    assert (sent["top_k"], sent["max_output_tokens"], "max_tokens" in sent) == (64, 20, False)
    assert answer.headers["X-Sampleguard-Seed"] == str(sent["seed"])


async def test_messages_gets_the_policy_and_no_seed_that_would_be_dropped(pair):
    upstream, caller = await pair("llama.cpp", "gemma-4-31b", as_recorded("messages"))
    answer = await ask(caller, "messages", stop_sequences=["."])
    sent = upstream.bodies[0]
    assert (sent["top_k"], sent["stop_sequences"], "seed" in sent) == (64, ["."], False)
    assert "X-Sampleguard-Seed" not in answer.headers
    relayed = await ask(caller, "messages", seed=1, container="a")  # Chat has no container.
    assert relayed.headers["X-Sampleguard-Ignored"] == "seed"


async def test_greedy_is_safe_on_vllms_responses(pair):
    upstream, caller = await pair("vllm", script=as_recorded("responses"))
    await ask(caller, "responses", top_p=0)
    assert upstream.requests[-1].path == "/v1/responses"
    assert (upstream.bodies[0]["temperature"], upstream.bodies[0]["top_p"]) == (0, 1)


@pytest.mark.parametrize("api", BODIES)
async def test_the_watch_reads_a_reply_the_same_streamed_or_not(pair, api):
    _, caller = await pair("llama.cpp", script=as_recorded(api))
    for fields in ({}, {}, {"stream": True}, {"stream": True}):
        await ask(caller, api, **fields)
    assert await caller.metric("repeats_total", outcome="identical") >= 2
    assert await caller.metric("requests_total", api=api, code="200") == 4


def half_of(api):
    frames = recording("llama.cpp", f"{api}, streamed")["response"]["body"].split("\n\n")
    return lambda _: stream("\n\n".join([*frames[:5], ""]).encode(), CUT)


async def test_a_broken_responses_stream_raises_in_the_openai_sdk(pair):
    _, caller = await pair("llama.cpp", script=half_of("responses"))
    async with caller.sdk() as sdk:
        events = await sdk.responses.create(model="smol", input="Hi", stream=True)
        with pytest.raises(openai.APIError, match="broke the connection"):
            [event async for event in events]


async def test_messages_errors_raise_in_the_anthropic_sdk(pair):
    upstream, caller = await pair("llama.cpp", script=half_of("messages"))
    asked = {"model": "smol", **BODIES["messages"]}
    async with caller.anthropic() as sdk:
        events = await sdk.messages.create(**asked, stream=True)
        with pytest.raises(anthropic.APIStatusError, match="broke the connection"):
            [event async for event in events]

        upstream.script = lambda _: document({"error": {"message": "Too long", "code": 400}}, 400)
        with pytest.raises(anthropic.BadRequestError) as refused:
            await sdk.messages.create(**asked)
    error = {"type": "invalid_request_error", "message": "Too long"}
    assert refused.value.body == {"type": "error", "error": error}
