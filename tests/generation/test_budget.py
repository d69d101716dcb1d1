import asyncio

import pytest

from tests.generation.test_emulation import BOTH_WAYS, QWEN
from tests.support.callers import until
from tests.support.servers import chunk, openarc_says, says, stream

BUDGET = f"match: {QWEN}\nreasoning: {{budget: 4}}"


def model(speak, *thinking):
    def script(body):
        off = body.get("chat_template_kwargs", {}).get("enable_thinking") is False
        return speak(*(("Twelve", ".") if off else thinking))(body)

    return script


@BOTH_WAYS
async def test_endless_thinking_on_openarc_ends_in_an_answer(pair, how):
    upstream, caller = await pair("openarc", QWEN, model(openarc_says, *"abcdefgh"), policy=BUDGET)
    answer = await caller.chat(max_tokens=100, **how)
    assert answer.parts() == ("abcd", "Twelve.", "stop")
    assert answer.usage == {"prompt_tokens": 18, "completion_tokens": 6, "total_tokens": 24}
    assert answer.body.count(b'"stop"') == 1
    assert b'"length"' not in answer.body

    first, second = upstream.bodies
    assert [(body["max_tokens"], body["temperature"]) for body in (first, second)] == [
        (4, 1),
        (96, 0.7),
    ]
    assert first["seed"] == second["seed"] == int(answer.headers["X-Sampleguard-Seed"])
    (message,) = second["messages"]
    assert message["content"].startswith("How many socks?")
    assert "\nabcd\n" in message["content"]
    assert await caller.metric("reply_faults_total") == 0


@BOTH_WAYS
async def test_an_answer_that_the_budget_cut_is_asked_for_again(pair, how):
    script = model(openarc_says, "a", "</think>", "Ele", "ven", "!")
    _, caller = await pair("openarc", QWEN, script, policy=BUDGET)
    assert (await caller.chat(**how)).parts() == ("a", "Twelve.", "stop")


@BOTH_WAYS
@pytest.mark.parametrize(
    ("kind", "speak", "words"), [("openarc", openarc_says, 1), ("ovms", says, 9)]
)
async def test_thinking_within_the_budget_takes_one_request(pair, kind, speak, words, how):
    upstream, caller = await pair(
        kind, QWEN, model(speak, "a", "</think>", *"b" * words), policy=BUDGET
    )
    answer = await caller.chat(**how)
    assert (answer.parts(), len(upstream.bodies)) == (("a", "b" * words, "stop"), 1)
    assert answer.usage["completion_tokens"] == words + 2


@BOTH_WAYS
async def test_a_server_that_can_cancel_is_cancelled_at_the_budget(pair, how):
    def script(body):
        endless = stream(
            chunk(role="assistant"), *(chunk(content=c) for c in "abcdefgh"), asyncio.Event()
        )
        thinks = body["chat_template_kwargs"]["enable_thinking"]
        return endless if thinks else says("Twelve", ".")(body)

    upstream, caller = await pair("ovms", QWEN, script, policy=BUDGET)
    answer = await caller.chat(max_tokens=100, **how)
    assert (answer.parts(), answer.usage["completion_tokens"]) == (("abcd", "Twelve.", "stop"), 6)
    assert upstream.bodies[1]["max_tokens"] == 96
    await until(lambda: upstream.cancelled)


@BOTH_WAYS
async def test_where_generations_are_drained_the_budget_is_the_first_requests_limit(pair, how):
    script = model(says, *"abcdefgh")
    upstream, caller = await pair("ovms", QWEN, script, policy=BUDGET, on_disconnect="drain")
    answer = await caller.chat(max_tokens=100, **how)
    assert [body["max_tokens"] for body in upstream.bodies] == [4, 96]
    assert answer.parts() == ("abcd", "Twelve.", "stop")


async def test_a_small_limit_still_leaves_room_for_the_answer(pair):
    upstream, caller = await pair("openarc", QWEN, model(openarc_says, *"abcdefgh"), policy=BUDGET)
    await caller.chat(max_tokens=6)
    assert [body["max_tokens"] for body in upstream.bodies] == [3, 3]


async def test_a_servers_own_budget_is_preferred(pair):
    upstream, caller = await pair("llama.cpp", QWEN, policy=BUDGET)
    await caller.chat()
    await caller.chat(think=False)
    assert [body.get("thinking_budget_tokens") for body in upstream.bodies] == [4, None]


@BOTH_WAYS
async def test_the_same_request_gets_its_answer_again(pair, how):
    _, caller = await pair("openarc", QWEN, model(openarc_says, *"abcdefgh"), policy=BUDGET)
    for _ in range(3):
        assert (await caller.chat(**how)).parts() == ("abcd", "Twelve.", "stop")
