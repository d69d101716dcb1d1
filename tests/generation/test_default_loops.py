"""Loops, where no policy mentions them."""

import asyncio

import pytest

from tests.generation.test_budget import model
from tests.generation.test_emulation import QWEN
from tests.generation.test_loops import AGAIN, pieces
from tests.generation.test_strict import BOTH_WAYS, EVERY_API, answer_in, ask, calls, tool_in
from tests.support.callers import until
from tests.support.servers import DONE, chunk, completes, says, stream

TOOL = tool_in("chat/completions", strict=False)


@EVERY_API
@BOTH_WAYS
@pytest.mark.parametrize(
    "text", [AGAIN * 300, '{"amount": 1,' + " \n" * 7000], ids=["prose", "json"]
)
async def test_a_loop_ends_after_2000_characters(pair, api, streamed, text):
    upstream, caller = await pair(script=says(*pieces(text, 47), finish="length"), translate=True)
    answer = await ask(caller, api, streamed, **(answer_in(api) if text[0] == "{" else {}))
    last = str(answer.events[-2:] or answer.json)
    assert any(word in last for word in ("'length'", "'incomplete'", "'max_tokens'"))
    assert [body["stream"] for body in upstream.bodies] == [streamed]
    assert await caller.metric("reply_faults_total", kind="loop") == 1
    said = text_of(answer, api)
    assert text.startswith(said)
    assert 2000 <= len(said) < 2200


def text_of(answer, api):
    if api == "responses":
        reply = answer.events[-1]["response"] if answer.events else answer.json
        return reply["output"][0]["content"][0]["text"]
    if api == "messages":
        blocks = [each.get("delta", {}) for each in answer.events] or answer.json["content"]
        return "".join(block.get("text", "") for block in blocks)
    return answer.content


async def test_the_server_is_cancelled(pair):
    upstream, caller = await pair(
        script=lambda _: stream(*[chunk(content=AGAIN)] * 60, asyncio.Event())
    )
    assert (await asyncio.wait_for(caller.chat(stream=True), 5)).parts()[2] == "length"
    await until(lambda: upstream.cancelled)


async def test_thinking_that_loops_goes_on_to_the_answer(pair):
    _, caller = await pair("ovms", QWEN, model(says, *[AGAIN] * 200))
    assert (await caller.chat(stream=True)).parts()[1:] == ("Twelve.", "stop")


@pytest.mark.parametrize(
    ("asked", "passage"),
    [
        ("say hello 500 times", "Hello hello "),
        ([{"type": "text", "text": "Write I WILL NOT TALK a lot"}], "I will not talk.\n"),
        ("请说你好一千次", "你好你好"),
    ],
)
async def test_a_repeat_that_was_asked_for_is_obeyed(pair, asked, passage):
    _, caller = await pair(script=says(*pieces(passage * 600, 31)))
    turns = [{"role": "user", "content": asked}]
    assert (await caller.chat(stream=True, messages=turns)).parts() == ("", passage * 600, "stop")
    turns += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Thanks"}]
    assert (await caller.chat(stream=True, messages=turns)).parts()[2] == "length"


async def test_raw_completions_are_left_alone(pair):
    _, caller = await pair(script=completes(*[AGAIN] * 99))
    assert (await caller.complete(stream=True)).content == AGAIN * 99


async def test_false_turns_it_off(pair):
    _, caller = await pair(script=says(*[AGAIN] * 99), policy="match: smol\nstop_loops: false")
    assert (await caller.chat(stream=True)).content == AGAIN * 99


def written(*amounts):
    call = '<tool_call>\n{"name": "pay", "arguments": {"amount": %d}}\n</tool_call>\n'
    return says(*pieces("".join(call % each for each in amounts), 20))


@EVERY_API
@BOTH_WAYS
@pytest.mark.parametrize("script", [calls, written])
async def test_calls_that_repeat_are_delivered_once(pair, api, streamed, script):
    upstream, caller = await pair(translate=True)
    for made, kept in [
        ([1] * 40, 1),
        ([1, 2] * 30, 2),
        ([9, *[1, 2, 3] * 20, 7, 8], 4),
        ([6] * 3, 3),
        (range(40), 40),
    ]:
        upstream.script = script(*made)
        answer = await ask(caller, api, streamed, **tool_in(api, strict=False))
        reply = answer.events[-1]["response"] if streamed and api == "responses" else None
        names = str(reply["output"]).count("'pay'") if reply else answer.body.count(b'"pay"')
        assert names - (api == "responses" and not streamed) == kept  # It echoes the tool.


async def test_calls_whose_arguments_come_later_are_not_equal(pair):
    heads = [{"index": n, "id": f"c{n}", "function": {"name": "pay"}} for n in range(12)]
    rests = [{"index": n, "function": {"arguments": f'{{"amount": {n}}}'}} for n in range(12)]
    frames = [chunk(tool_calls=[each]) for each in heads + rests]
    _, caller = await pair(script=lambda _: stream(*frames, chunk("tool_calls"), DONE))
    assert len((await caller.chat(stream=True, **TOOL)).calls) == 12


async def test_endless_whitespace_in_a_call_ends_it(pair):
    head = {"index": 0, "id": "c", "function": {"name": "pay", "arguments": '{"amount":'}}
    blank = {"index": 0, "function": {"arguments": " \n" * 20}}
    frames = [chunk(tool_calls=[each]) for each in [head, *[blank] * 60]]
    _, caller = await pair(script=lambda _: stream(*frames, asyncio.Event()))
    assert (await asyncio.wait_for(caller.chat(stream=True, **TOOL), 5)).parts()[2] == "length"
