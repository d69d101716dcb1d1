"""What the proxy does for a server that ignores it."""

import asyncio

import pytest

from tests.support.callers import HI, until
from tests.support.openarc import gemma2_template
from tests.support.servers import (
    DONE,
    chunk,
    completes,
    event,
    openarc_says,
    says,
    stream,
    usage_of,
)

SMOL, QWEN = "SmolLM2-135M-Instruct", "qwen3.8-27b-int4"
USAGE = {"stream_options": {"include_usage": True}}
BOTH_WAYS = pytest.mark.parametrize(
    "how", [{}, {"stream": True, **USAGE}], ids=["whole", "streamed"]
)


@BOTH_WAYS
@pytest.mark.parametrize("stop", ["END", ["never", "END", ""]])
async def test_a_stop_string_ends_the_answer_and_not_the_reasoning(pair, stop, how):
    upstream, caller = await pair(
        "openarc", QWEN, openarc_says("END?", "</think>", "Twelve E", "ND", "!")
    )
    assert (await caller.chat(stop=stop, **how)).parts() == ("END?", "Twelve ", "stop")
    assert "stop" not in upstream.bodies[0]


@BOTH_WAYS
@pytest.mark.parametrize(("kind", "cancelled"), [("genai", 1), ("openarc", 0)])
async def test_at_a_stop_string_the_reply_ends_at_once(pair, kind, cancelled, how):
    never = asyncio.Event()
    script = lambda _: stream(chunk(content="a"), chunk(content="END"), never)  # noqa: E731
    upstream, caller = await pair(kind, SMOL, script, backend=kind)
    answer = await caller.chat(stop="END", **how)
    assert (answer.parts(), answer.usage["completion_tokens"]) == (("", "a", "stop"), 2)
    await until(lambda: upstream.cancelled == cancelled)
    assert await caller.metric("requests_running") == 1 - cancelled


async def test_ovms_stops_by_itself_and_its_echo_is_taken_out(pair):
    upstream, caller = await pair("ovms", script=says("a", "EN", "D"))
    answer = await caller.chat(stop="END", stream=True, **USAGE)
    assert (answer.parts(), answer.usage) == (("", "a", "stop"), usage_of(3))
    assert upstream.bodies[0]["stop"] == "END"
    assert answer.body.count(b'"stop"') == 1


@BOTH_WAYS
async def test_n_choices_have_seeds_derived_from_one_and_one_usage(pair, how):
    upstream, caller = await pair(
        "openarc", SMOL, lambda body: openarc_says(str(body["seed"]), "!")(body)
    )
    answer = await caller.chat(n=3, **how)
    texts = [answer.parts(index)[1] for index in range(3)]
    assert len(set(texts)) == 3
    assert answer.usage == {"prompt_tokens": 27, "completion_tokens": 6, "total_tokens": 33}
    assert upstream.most_busy == 1
    again = await caller.chat(n=3, seed=int(answer.headers["X-Sampleguard-Seed"]))
    assert [again.parts(index)[1] for index in range(3)] == texts


async def test_n_is_bounded_and_left_to_a_server_that_takes_it(pair):
    _, caller = await pair("openarc")
    assert [(await caller.chat(n=n)).status for n in (16, 17)] == [200, 400]
    upstream, caller = await pair("vllm")
    await caller.chat(n=17)
    await caller.chat(n=2, temperature=0)
    assert [body.get("n") for body in upstream.bodies] == [17, None, None]


@BOTH_WAYS
async def test_each_of_several_prompts_is_answered(pair, how):
    _, caller = await pair(
        "openarc", SMOL, lambda body: openarc_says(body["messages"][0]["content"])(body)
    )
    answer = await caller.complete(prompt=["a", "b"], n=2, **how)
    assert [answer.parts(index)[1] for index in range(4)] == ["a", "a", "b", "b"]


async def test_usage_is_streamed_only_when_asked_for_and_then_in_an_event_of_its_own(pair):
    _, caller = await pair("openarc", SMOL)
    assert b"usage" not in (await caller.chat(stream=True)).body
    first, *_, last = (await caller.chat(stream=True, **USAGE)).events
    assert first["choices"][0]["delta"]["role"] == "assistant"
    assert (last["choices"], last["usage"]) == ([], usage_of(2))


@BOTH_WAYS
async def test_a_schema_goes_in_the_system_message_and_the_fence_comes_off(pair, how):
    upstream, caller = await pair(
        "openarc", SMOL, openarc_says("``", "`json\n", '{"a": 1}', "\n```")
    )
    wanted = {"type": "json_schema", "json_schema": {"name": "A", "schema": {"required": ["a"]}}}
    messages = [{"role": "system", "content": "Be brief."}, *HI]
    answer = await caller.chat(response_format=wanted, messages=messages, **how)
    system, _ = upstream.bodies[0]["messages"]
    assert system["content"].startswith("Be brief.\n\n")
    assert system["content"].endswith('{"required":["a"]}')
    assert answer.content == '{"a": 1}'
    assert (
        "response_format=in_system_message (not_enforced)"
        in answer.headers["X-Sampleguard-Changes"]
    )
    assert "X-Sampleguard-Ignored" not in answer.headers
    assert await caller.metric("reply_faults_total") == 0


async def test_an_answer_that_should_be_json_and_is_not_is_counted(pair):
    _, caller = await pair("ovms", script=says('{"colour": "'))
    await caller.chat(response_format={"type": "json_object"})
    assert await caller.metric("reply_faults_total", kind="invalid_json") == 1


async def test_logprobs_and_unknown_fields_survive_being_gathered(pair):
    def piece(text, finish=None):
        choice = {
            "index": 0,
            "delta": {"content": text},
            "logprobs": {"content": [text]},
            "finish_reason": finish,
        }
        return event({"id": "c1", "timings": {"last": text}, "choices": [choice]})

    _, caller = await pair(
        "llama.cpp", QWEN, lambda _: stream(piece("a"), piece("b", "stop"), DONE)
    )
    reply = (await caller.chat(stop="END", logprobs=True)).json
    assert reply["choices"][0]["logprobs"] == {"content": ["a", "b"]}
    assert (reply["object"], reply["timings"]) == ("chat.completion", {"last": "b"})


@pytest.mark.parametrize("more", [{}, {"n": 2}], ids=["one choice", "two choices"])
@pytest.mark.parametrize("system", [[], [{"role": "system", "content": "Be brief."}]])
async def test_the_json_instruction_fits_a_template_that_takes_no_system_message(
    pair, system, more
):
    upstream, caller = await pair("openarc", "gemma-2-9b-it", openarc_says("{}"))
    upstream.openarc.templates["gemma-2-9b-it"] = gemma2_template
    wanted = {"type": "json_object"}
    answer = await caller.chat(messages=system + HI, response_format=wanted, **more)
    assert upstream.openarc.loaded == ["gemma-2-9b-it"]
    assert (answer.status, answer.content) == (200, "{}")
    assert all("JSON" in body["messages"][0]["content"] for body in upstream.bodies)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("kind", "ending"), [("generic", ""), ("ovms", "\n")])
async def test_a_stop_string_in_an_echoed_prompt_does_not_end_the_reply(
    pair, kind, ending, streamed
):
    _, caller = await pair(kind, script=completes("Q: Socks?\n", "A:", " Twelve", ending))
    answer = await caller.complete(prompt="Q: Socks?\nA:", echo=True, stop="\n", stream=streamed)
    assert answer.parts() == ("", "Q: Socks?\nA: Twelve", "stop")


async def test_where_echo_is_ignored_a_stop_string_counts_from_the_first_token(pair):
    _, caller = await pair("openarc", script=completes("12", "\n", "Q: And how many shoes?"))
    answer = await caller.complete(prompt="Q: Socks?\nA:", echo=True, stop="\n")
    assert answer.content == "12"
