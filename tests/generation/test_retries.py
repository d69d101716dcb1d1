"""`retries` in a policy."""

import pytest

from tests.generation.test_emulation import QWEN
from tests.support.servers import DONE, chunk, document, openarc_says, says, stream, whole

POLICY = "match: '*'\nretries: 2"
JSON = {"response_format": {"type": "json_object"}}
LOOP = ["I will check it again. "] * 50
TOOLS = {"tools": [{"type": "function", "function": {"name": "tide"}}]}


def in_turn(*scripts):
    left = list(scripts)
    return lambda body: (left.pop(0) if len(left) > 1 else left[0])(body)


def call(arguments):
    calls = [{"index": 0, "id": "a", "function": {"name": "tide", "arguments": arguments}}]
    return lambda _: stream(chunk(tool_calls=calls), chunk("tool_calls"), DONE)


@pytest.mark.parametrize(
    ("fault", "bad", "fields"),
    [
        ("invalid_json", says("No", "."), JSON),
        ("loop", says(*LOOP), {}),
        ("empty", lambda _: whole("length", 50, content=""), {}),
    ],
)
async def test_a_faulty_reply_is_sampled_again_under_a_new_seed(pair, fault, bad, fields):
    upstream, caller = await pair(script=in_turn(bad, says("{", "}")), policy=POLICY)
    answer = await caller.chat(seed=7, **fields)
    first, second = (body["seed"] for body in upstream.bodies)
    assert (answer.content, first, second != 7) == ("{}", 7, True)
    assert answer.headers["X-Sampleguard-Seed"] == str(second)
    assert (answer.headers["X-Sampleguard-Retries"], answer.usage["prompt_tokens"]) == ("1", 18)
    assert await caller.metric("retries_total", kind=fault) == 1
    assert await caller.metric("reply_faults_total") == 0


async def test_the_last_try_is_delivered_with_its_fault(pair):
    upstream, caller = await pair(script=says("No", "."), policy=POLICY)
    answer = await caller.chat(**JSON)
    assert (answer.content, answer.usage["completion_tokens"]) == ("No.", 6)
    assert len({body["seed"] for body in upstream.bodies}) == 3
    assert await caller.metric("reply_faults_total", kind="invalid_json") == 1


async def test_a_stream_of_nothing_but_an_invalid_call_is_tried_again(pair):
    _, caller = await pair(script=in_turn(call("port"), call("{}")), policy=POLICY)
    answer = await caller.chat(stream=True, **TOOLS)
    assert (answer.calls, answer.headers["X-Sampleguard-Retries"]) == ([["tide", {}]], "1")


@pytest.mark.parametrize(
    ("policy", "fields"), [(None, {}), (POLICY, {"temperature": 0}), (POLICY, {"stream": True})]
)
async def test_no_retry_by_default_if_greedy_or_once_text_was_sent(pair, policy, fields):
    upstream, caller = await pair(script=says("No", "."), policy=policy)
    answer = await caller.chat(**JSON, **fields)
    assert (answer.content, len(upstream.bodies)) == ("No.", 1)
    assert "X-Sampleguard-Retries" not in answer.headers
    assert await caller.metric("reply_faults_total", kind="invalid_json") == 1


async def test_a_reply_that_was_right_at_its_second_try_is_pinned(pair):
    script = in_turn(says("No"), says("{}"))
    upstream, caller = await pair(script=script, policy=POLICY + "\nreproducible: pinned")
    assert [(await caller.chat(seed=1, **JSON)).content for _ in range(2)] == ["{}", "{}"]
    assert len(upstream.bodies) == 2


@pytest.mark.parametrize("streamed", [False, True])
async def test_if_a_retry_fails_the_caller_gets_the_reply_before_it(pair, log, streamed):
    script = in_turn(call("port"), lambda _: document({"error": "Busy."}, 503))
    upstream, caller = await pair(script=script, policy=POLICY)
    answer = await caller.chat(seed=7, stream=streamed, **TOOLS)
    assert (answer.status, len(upstream.bodies)) == (200, 2)
    assert (answer.calls, answer.headers["X-Sampleguard-Seed"]) == ([["tide", "port"]], "7")
    assert "X-Sampleguard-Retries" not in answer.headers
    assert await caller.metric("reply_faults_total", kind="invalid_call") == 1
    assert [line["status"] for line in log if line["event"] == "a retry failed"] == [503]


@pytest.mark.parametrize(("answer", "generations"), [(["Twelve."], 2), (LOOP, 3)])
async def test_a_loop_in_the_thinking_is_no_reason_once_it_has_a_sound_answer(
    pair, answer, generations
):
    sound = openarc_says("Hm.", "</think>", "Twelve.")
    script = in_turn(openarc_says(*LOOP), openarc_says(*answer), sound)
    upstream, caller = await pair("openarc", QWEN, script, policy=POLICY + "\nstop_loops: true")
    assert ((await caller.chat()).content, len(upstream.bodies)) == ("Twelve.", generations)


async def test_a_stream_that_is_held_for_its_pin_is_tried_again(pair):
    policy = POLICY + "\nreproducible: pinned\nstop_loops: true"
    upstream, caller = await pair(script=in_turn(says(*LOOP), says("Twelve.")), policy=policy)
    answers = [await caller.chat(seed=1, stream=True) for _ in range(2)]
    assert [answer.content for answer in answers] == ["Twelve."] * 2
    assert [answer.headers["X-Sampleguard-Replay"] for answer in answers] == ["miss", "hit"]
    assert upstream.bodies[0]["stream"]
