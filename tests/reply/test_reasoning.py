import asyncio

import pytest

from tests.support.data import reasoning_cases
from tests.support.servers import DONE, chunk, openarc_says, says, stream, whole

QWEN = "qwen3.8-27b-int4"
BOTH_WAYS = pytest.mark.parametrize("streamed", [False, True])


@pytest.mark.parametrize("case", reasoning_cases(), ids=lambda case: case["name"])
@pytest.mark.slow
async def test_each_agreed_case_passes_cut_at_every_point(pair, case):
    upstream, caller = await pair(model=case["model"])
    raw, finish = case["raw"], "length" if case["cut"] else "stop"
    switch = {} if case["thinking"] is None else {"enable_thinking": case["thinking"]}
    ways = [(False, [raw]), (True, raw), *((True, [raw[:at], raw[at:]]) for at in range(len(raw)))]
    for streamed, pieces in ways:
        upstream.script = says(*pieces, finish=finish)
        answer = await caller.chat(stream=streamed, chat_template_kwargs=switch)
        assert answer.parts() == (case["reasoning"] or "", case["content"], finish)


@BOTH_WAYS
@pytest.mark.parametrize(("kind", "script"), [("openarc", openarc_says), ("genai", says)])
async def test_thinking_cut_at_the_limit_is_reasoning_with_no_answer(pair, kind, script, streamed):
    _, caller = await pair(
        kind,
        QWEN,
        script(*["Hm. "] * 4001),
        backend=kind,
        policy=f"match: {QWEN}\nstop_loops: false",
    )
    answer = await caller.chat(max_tokens=4000, stream=streamed)
    assert answer.parts() == (("Hm. " * 4000).strip(), "", "length")
    assert await caller.metric("reply_faults_total", kind="unanswered") == 1


@BOTH_WAYS
async def test_a_reply_that_skips_its_thinking_on_openarc_is_an_answer(pair, streamed):
    _, caller = await pair("openarc", QWEN, openarc_says("</think>", "\n\n", "Twelve."))
    assert (await caller.chat(stream=streamed)).parts() == ("", "Twelve.", "stop")


@BOTH_WAYS
@pytest.mark.parametrize("kind", ["vllm", "llama.cpp"])
async def test_where_the_server_turned_thinking_off_the_answer_still_reaches_content(
    pair, kind, streamed
):
    _, caller = await pair(kind, QWEN, says("Twelve", "."))
    reasoning, content, _ = (await caller.chat(stream=streamed)).parts()
    assert content == "Twelve."
    assert reasoning == ("Twelve." if streamed and kind == "vllm" else "")


async def test_a_correct_split_keeps_its_bytes(pair):
    frames = [
        b": ping\n\n",
        chunk(role="assistant", reasoning_content="Use </think>"),
        chunk(content="<think> is a tag", extra=1),
        chunk("stop"),
        DONE,
    ]
    _, caller = await pair("llama.cpp", QWEN, lambda _: stream(*frames))
    assert (await caller.chat(stream=True)).body == b"".join(frames)


@BOTH_WAYS
async def test_reasoning_under_another_name_is_moved_and_tidied(pair, streamed):
    thought, answer = {"reasoning": "<think>\nSix.\n"}, {"content": "\n\nTwelve."}
    reply = (
        stream(chunk(**thought), chunk("stop", **answer), DONE)
        if streamed
        else whole(**thought, **answer)
    )
    _, caller = await pair("vllm", QWEN, lambda _: reply)
    answer = await caller.chat(stream=streamed)
    assert answer.parts() == ("Six.", "Twelve.", "stop")
    assert b'"reasoning"' not in answer.body


@BOTH_WAYS
@pytest.mark.parametrize(
    ("keys", "parts"),
    [
        ("deliver: field", ("Six.", "Twelve.")),
        ("deliver: tags", ("", "<think>\nSix.\n</think>\n\nTwelve.")),
        ("deliver: drop", ("", "Twelve.")),
    ],
)
async def test_a_policy_gives_its_own_delimiters_and_says_where_reasoning_goes(
    pair, keys, parts, streamed
):
    policy = f"match: smol\nreasoning: {{when: always, delimiters: [◁, ▷], {keys}}}"
    _, caller = await pair(script=says("◁", "Six.", "▷", "Twelve."), policy=policy)
    assert (await caller.chat(stream=streamed)).parts()[:2] == parts


@BOTH_WAYS
async def test_where_the_boundary_was_destroyed_no_text_is_lost_and_the_operator_is_told(
    pair, log, streamed
):
    _, caller = await pair("openarc", "gemma4-31b", openarc_says("thought\n", "Six.", "Twelve."))
    for _ in range(2):
        assert (await caller.chat(think=True, stream=streamed)).content == "thought\nSix.Twelve."
    assert sum("special tokens" in line["event"] for line in log) == 1


async def first_text(upstream, caller, *tokens):
    """The first delta with text, read while the server has yet to finish."""
    gate = asyncio.Event()
    upstream.script = lambda body: stream(
        *(p := openarc_says(*tokens)(body).pieces)[:1], gate, *p[1:]
    )
    async with caller.open() as response:
        line = await response.content.readline()
        gate.set()
        await response.read()
    return line


async def test_on_openarc_a_model_with_no_policy_is_held_until_it_shows_that_it_does_not_think(
    pair,
):
    upstream, caller = await pair("openarc", script=openarc_says("Twelve", "."))
    assert (await caller.chat(stream=True, max_tokens=1)).parts() == ("", "Twelve", "length")
    assert b"Twelve" not in await first_text(upstream, caller, "Twelve", ".")
    assert b'"content":"Twelve"' in await first_text(upstream, caller, "Twelve", ".")
    assert not any("chat_template_kwargs" in body for body in upstream.bodies)

    upstream.script = openarc_says("Six.", "</think>", "Twelve.")
    assert "Twelve." in (await caller.chat(stream=True)).content
    assert b'"reasoning_content":"Six."' in await first_text(
        upstream, caller, "Six.", "</think>", "A"
    )


@BOTH_WAYS
async def test_on_openarc_a_model_with_no_policy_that_thinks_is_split_from_the_first(
    pair, streamed
):
    upstream, caller = await pair(
        "openarc", script=openarc_says("Six.\n", "</think>", "\n\nTwelve.")
    )
    assert (await caller.chat(stream=streamed)).parts() == ("Six.", "Twelve.", "stop")
    assert (await caller.chat(stream=streamed, max_tokens=1)).parts() == ("Six.", "", "length")
    upstream.script = openarc_says("Twelve.")
    assert (await caller.chat(stream=streamed)).content == "Twelve."


@BOTH_WAYS
@pytest.mark.parametrize(
    ("model", "row"), [("gemma4-31b", "| :--- | :--- |"), ("smol", "| :--- | own |")]
)
async def test_a_broken_divider_is_counted_and_mended_only_by_policy(pair, model, row, streamed):
    _, caller = await pair(model=model, script=says(*"| a | b |\n| :--- | own |\n| 1 | 2 |"))
    assert (await caller.chat(stream=streamed)).content == f"| a | b |\n{row}\n| 1 | 2 |"
    assert await caller.metric("reply_faults_total", kind="broken_table") == 1
