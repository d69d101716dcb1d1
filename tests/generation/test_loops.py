"""`stop_loops` in a policy."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sampleguard.watch.loops import LoopDetector, looping_passage
from tests.generation.test_budget import model
from tests.generation.test_emulation import BOTH_WAYS, QWEN
from tests.support.callers import until
from tests.support.data import report_case
from tests.support.servers import DONE, chunk, openarc_says, says, stream

POLICY = f"match: [smol, {QWEN}]\nstop_loops: true"
AGAIN = "Wait, let me count the socks again to be sure. "
LOOPS = [
    AGAIN * 40,
    "- not applicable\n" * 80,
    "1. Check the first file.\n2. Check it again.\n" * 40,
    "    *   Wait, is `x` the count?\n\n    *   Yes, it is.\n\n" * 40,
    "Wait.\n" * 200,
    "等等。让我再检查一下。" * 100,
    "```\ncode\n```\n" + AGAIN * 40,
    "So far so good" + "!" * 900,
]
SOUND = [
    "-" * 2000,
    "0, " * 700,
    "0x00, 0xff, " * 200,
    "nan nan " * 200,
    "null, " * 300,
    '"not set", ' * 200,
    "A" * 2000,
    "| not set | not set |\n" * 99,
    "north wing,not set,open\n" * 99,
    "print('hello again world')\n" * 99,
    "```text\n" + AGAIN * 40,
    "~~~\n" + AGAIN * 40,
    "".join(f"- Check file {n} again.\n" for n in range(200)),
    "".join(f"{n}. I will not talk in class.\n" for n in range(200)),
]


def pieces(text, size=4):
    return [text[at : at + size] for at in range(0, len(text), size)]


@settings(max_examples=15)
@given(st.integers(1, 40))
def test_however_it_is_split_a_loop_is_cut_and_the_rest_is_not(size):
    for text in LOOPS + SOUND:
        detector, sent = LoopDetector(), ""
        for piece in pieces(text, size):
            sent += piece
            if detector.feed(piece):
                break
        assert (len(sent) < 700) == bool(looping_passage(sent)) == (text in LOOPS), text[:60]


@BOTH_WAYS
async def test_a_looping_reply_ends_at_once_and_the_server_is_cancelled(pair, how):
    endless = stream(*[chunk(content=AGAIN)] * 40, asyncio.Event())
    upstream, caller = await pair(script=lambda _: endless, policy=POLICY)
    answer = await caller.chat(**how)
    assert (answer.parts(), answer.usage["completion_tokens"]) == (("", AGAIN * 12, "length"), 12)
    assert await caller.metric("reply_faults_total", kind="loop") == 1
    await until(lambda: upstream.cancelled)


@BOTH_WAYS
async def test_on_openarc_the_caller_does_not_wait_for_the_drain(pair, how):
    gate = asyncio.Event()
    slow = stream(*[chunk(content=AGAIN)] * 40, gate, chunk("stop"), DONE)
    upstream, caller = await pair("openarc", QWEN, lambda _: slow, policy=POLICY)
    assert (await caller.chat(think=False, **how)).parts() == ("", AGAIN * 12, "length")
    assert upstream.busy
    gate.set()
    await until(lambda: not upstream.busy)
    assert not upstream.cancelled


@BOTH_WAYS
@pytest.mark.parametrize("more", ["", "\nreasoning: {budget: 600}"])
@pytest.mark.parametrize(("kind", "speak"), [("openarc", openarc_says), ("ovms", says)])
async def test_thinking_that_loops_as_a_list_goes_on_to_the_answer(pair, kind, speak, more, how):
    case = report_case("loop-written-as-a-list")
    output = case["model_output"]
    text = output["start"] + output["repeat"] * output["times"] + output["end"]
    policy = f"match: {case['model']}\nstop_loops: true{more}"
    upstream, caller = await pair(kind, case["model"], model(speak, *pieces(text)), policy=policy)
    answer = await caller.chat(**case["request"], **how)
    thinking, *rest = answer.parts()
    assert (text.startswith(thinking), len(thinking) < 600, rest) == (
        True,
        True,
        ["Twelve.", "stop"],
    )
    assert b'"length"' not in answer.body
    _, second = upstream.bodies
    assert second["messages"][-1]["content"].count("Wait, check it") == 1
    assert 120 < answer.usage["completion_tokens"] < 150
    assert upstream.most_busy == 1 or kind != "openarc"
    assert await caller.metric("reply_faults_total", kind="loop") == 1
    assert await caller.metric("reply_faults_total") == 1


async def test_without_the_key_a_loop_is_only_counted(pair):
    upstream, caller = await pair(script=says(*pieces(LOOPS[2])))
    assert (await caller.chat()).content == LOOPS[2]
    assert "stream" not in upstream.bodies[0]
    assert await caller.metric("reply_faults_total", kind="loop") == 1


@BOTH_WAYS
async def test_a_sound_reply_is_left_alone(pair, how):
    script = model(openarc_says, "Hm", "</think>", *pieces(SOUND[-2], 40))
    upstream, caller = await pair("openarc", QWEN, script, policy=POLICY)
    assert (await caller.chat(**how)).parts() == ("Hm", SOUND[-2], "stop")
    assert len(upstream.bodies) == 1


async def test_only_the_choice_that_loops_is_cut(pair):
    both = [chunk(index=i, content=(AGAIN, f"{n} ")[i]) for n in range(20) for i in (0, 1)]
    reply = stream(*both, chunk("stop", index=1), asyncio.Event())
    _, caller = await pair(script=lambda _: reply, policy=POLICY)
    answer = await caller.chat(n=2)
    assert answer.parts(0) == ("", AGAIN * 12, "length")
    assert answer.parts(1) == ("", "".join(f"{n} " for n in range(20)), "stop")


@pytest.mark.parametrize(("name", "generations"), [("smol", 2), (QWEN, 4)])
async def test_a_reply_that_was_cut_is_not_pinned(pair, name, generations):
    policy = POLICY + "\nreproducible: pinned"
    upstream, caller = await pair("ovms", name, model(says, *[AGAIN] * 40), policy=policy)
    for _ in range(2):
        assert (await caller.chat(seed=1)).headers["X-Sampleguard-Replay"] == "miss"
    assert len(upstream.bodies) == generations


async def test_a_reply_that_was_cut_is_retried(pair):
    scripts = iter([says(*[AGAIN] * 40), says("Twelve")])
    _, caller = await pair(script=lambda body: next(scripts)(body), policy=POLICY + "\nretries: 1")
    assert (await caller.chat()).parts() == ("", "Twelve", "stop")
