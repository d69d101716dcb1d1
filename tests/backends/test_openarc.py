"""OpenArc's recorded replies, through the openai SDK."""

import json

import pytest

from tests.support.callers import Answer
from tests.support.data import recordings
from tests.support.servers import openarc_says, recorded, whole

EXCHANGES = recordings("openarc-thinking")
TOOLS = next(
    each["request"]["json"]["tools"] for each in EXCHANGES if "tools" in each["request"]["json"]
)

# For each pair of exchanges, unstreamed then streamed: reasoning, content and finish reason.
EXPECTED = [
    ("Count them.", "Twelve.", "stop"),
    ("We need to count the", "", "length"),
    ("Count them.", "", "length"),
    ("Count them.", "Twelve.", "stop"),
    ("", "Twelve.", "stop"),
    ("", "Type </think> to finish.", "stop"),
    ("Count them.", "Twelve.", "stop"),
    ("Need tides.", "", "tool_calls"),
    ("", "", "tool_calls"),
    ("Need tides.", "", "tool_calls"),
    ("", "", "tool_calls"),
    ("", "", "tool_calls"),
]


@pytest.mark.parametrize("at", range(len(EXCHANGES)), ids=[each["about"] for each in EXCHANGES])
@pytest.mark.slow
async def test_each_recorded_exchange_gives_the_right_reply(pair, at):
    asked = dict(EXCHANGES[at]["request"]["json"])
    twins = EXCHANGES[at - at % 2 :]
    _, caller = await pair("openarc", asked["model"], lambda body: recorded(twins[body["stream"]]))
    asked["extra_body"] = {"chat_template_kwargs": asked.pop("chat_template_kwargs", {})}

    async def ask(sdk):
        if not asked["stream"]:
            return (await sdk.chat.completions.create(**asked)).choices[0]
        async with sdk.chat.completions.stream(
            **{k: v for k, v in asked.items() if k != "stream"}
        ) as stream:
            for delta in [
                c.delta async for e in stream if e.type == "chunk" for c in e.chunk.choices
            ]:
                assert not (delta.tool_calls and delta.content)
            return stream.current_completion_snapshot.choices[0]

    async with caller.sdk() as sdk:
        choice, again = await ask(sdk), await ask(sdk)
    message = choice.message
    reasoning = getattr(message, "reasoning_content", "")
    assert (reasoning, message.content or "", choice.finish_reason) == EXPECTED[at // 2]
    assert message.role == "assistant"
    if choice.finish_reason == "tool_calls":
        (call,) = message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == (
            "tide",
            {"port": "Brest"},
        )
        assert call.id != again.message.tool_calls[0].id


@pytest.mark.parametrize("exchange", EXCHANGES[:14], ids=lambda each: each["about"])
def test_the_stand_in_treats_text_as_openarc_was_recorded_to(exchange):
    reply = openarc_says(*exchange["scripted_model_output"])(exchange["request"]["json"])
    ours, real = (
        Answer(200, {}, b"".join(reply.pieces)),
        Answer(200, {}, exchange["response"]["body"].encode()),
    )
    assert (ours.parts(), ours.usage) == (real.parts(), real.usage)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("kind", "said", "arguments", "finish"),
    [
        ("openarc", "tool_calls", '{"port": "Br', "length"),
        ("openarc", "tool_calls", "{}", "length"),
        ("openarc", "tool_calls", '{"port": "Brest"}', "tool_calls"),
        ("ovms", "stop", '{"port": "Brest"}', "tool_calls"),
    ],
)
async def test_a_call_at_the_limit_finishes_by_whether_it_is_whole(
    pair, kind, said, arguments, finish, streamed
):
    calls = [{"type": "function", "function": {"name": "tide", "arguments": arguments}}]
    _, caller = await pair(
        kind, script=lambda _: whole(said, 5, content="Checking.", tool_calls=calls)
    )
    answer = await caller.chat(tools=TOOLS, max_tokens=5, stream=streamed)
    assert answer.parts() == ("", "Checking.", finish)
    assert b'"id":"call_' in answer.body
    assert not any(
        {"content", "tool_calls"} <= event["choices"][0]["delta"].keys() for event in answer.events
    )


async def test_a_raw_prompt_takes_the_chat_route_only_where_the_policy_knows_about_bos(
    server, proxy
):
    upstream = await server(
        "openarc", ["SmolLM2-135M-Instruct", "other"], openarc_says("a", "</think>", "b")
    )
    caller = await proxy(upstream)
    for streamed in (False, True):
        answer = await caller.complete(prompt="The sea", seed=5, stream=streamed)
        assert (answer.content, answer.headers["X-Sampleguard-Seed"]) == ("a</think>b", "5")
        assert (answer.events or [answer.json])[0]["object"] == "text_completion"
    sent = upstream.bodies[0]
    assert (sent["messages"], sent["seed"]) == ([{"role": "user", "content": "The sea"}], 5)
    assert sent["chat_template_kwargs"]["chat_template"] == "{{ messages[0]['content'] }}"

    answer = await caller.complete(model="other", seed=5)
    assert upstream.requests[-1].path == "/v1/completions"
    assert answer.headers["X-Sampleguard-Ignored"] == "seed"
    assert "X-Sampleguard-Seed" not in answer.headers


@pytest.mark.parametrize("prompt", ["", "\x04", [], ["a", ""], [1, 2], None])
async def test_a_prompt_that_may_have_no_tokens_is_refused(pair, prompt):
    upstream, caller = await pair("openarc")
    answer = await caller.complete(prompt=prompt)
    assert (answer.status, answer.error["param"], upstream.bodies) == (400, "prompt", [])


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_right_split_stays_when_the_opener_is_missing(pair, streamed):
    _, caller = await pair("openarc", "Qwen3-8B", openarc_says("Hm", "</think>", "Twelve."))
    assert (await caller.chat(stream=streamed)).parts() == ("Hm", "Twelve.", "stop")
