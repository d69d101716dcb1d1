"""Replies of one token over and over, or of none."""

import json

import pytest

from tests.support import models
from tests.support.callers import HI, until
from tests.support.data import report_case
from tests.support.programs import command
from tests.support.servers import document, says, whole

SUSPECTED = {"degenerate": "suspected"}
DEAD = {
    "marks": says(*"!" * 99),
    "reserved": says(*["<unused49>"] * 99),
    "letter": says(*"G" * 99, finish="length"),
    "first token": says(""),
}
CALL = {"id": "a", "type": "function", "function": {"name": "tide", "arguments": "{}"}}
AFTER_A_TOOL = [
    *HI,
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "a", "content": "High."},
]


async def finding(caller):
    (model,) = (await caller.get("/sampleguard/status")).json["models"]
    (found,) = model["findings"]
    return found


def canary_runs(log, times):
    return until(lambda: sum(line["event"] == "canary" for line in log) >= times)


@pytest.mark.parametrize(
    ("name", "fault"), [("all-exclamation-marks", "salad"), ("one-token-empty-replies", "empty")]
)
async def test_reported_dead_replies_are_counted_and_suspected_after_two(pair, name, fault):
    case = report_case(name)
    sent = case["server_reply"]
    text = sent["message"]["content"]
    text = text and text["repeat"] * text["times"]
    reply = whole(sent["finish_reason"], sent["completion_tokens"], content=text)
    _, caller = await pair(case["server"], case["model"], lambda _: reply)
    for count, expected in ((1, {}), (2, SUSPECTED)):
        await caller.chat(**case["request"])
        assert await caller.metric("reply_faults_total", kind=fault) == count
        assert await caller.findings() == expected
    assert ("first token" in (await finding(caller))["evidence"]) == (fault == "empty")


@pytest.mark.parametrize("script", [*DEAD.values(), says(*["the "] * 99)])
async def test_the_canary_confirms_it_and_does_not_call_it_frozen(pair, log, script):
    _, caller = await pair(script=script, no_canary=False)
    await caller.chat()
    await canary_runs(log, 1)
    assert await caller.findings() == {"degenerate": "confirmed"}


@pytest.mark.parametrize("name", ["marks", "first token"])
async def test_the_doctor_exits_with_1(server, name):
    upstream = await server(script=DEAD[name])
    result = await command("doctor", "--upstream", upstream.url, "--json")
    check = next(c for c in json.loads(result.stdout)["checks"] if c["name"] == "sane_output")
    assert (result.returncode, check["guarded"]) == (1, "broken")
    assert ("chat template" in check["remedy"]) == (name == "first token")


@pytest.mark.parametrize(
    "fields", [{"stop": ["\n"]}, {"max_tokens": 1}, {"messages": AFTER_A_TOOL}]
)
async def test_an_empty_reply_that_has_a_reason_is_no_fault(pair, fields):
    upstream, caller = await pair(script=says(""), policy="match: '*'\nretries: 2")
    for _ in range(3):
        await caller.chat(**fields)
    assert (await caller.findings(), len(upstream.bodies)) == ({}, 3)
    assert await caller.metric("reply_faults_total") == 0


async def test_a_reply_that_ends_at_its_first_token_is_retried(pair):
    scripts = iter([says(""), says("Twelve")])
    _, caller = await pair(script=lambda b: next(scripts)(b), policy="match: '*'\nretries: 1")
    assert ((await caller.chat()).content, await caller.findings()) == ("Twelve", {})


async def test_dead_output_is_not_pinned(pair):
    upstream, caller = await pair(script=DEAD["marks"], policy="match: '*'\nreproducible: pinned")
    for _ in range(2):
        await caller.chat(seed=1)
    assert len(upstream.bodies) == 2


async def test_a_fault_of_long_prompts_that_cannot_be_tested_outlives_short_ones(pair, log):
    def script(body):
        if words := models.listed_words(body):  # The server refuses a long one.
            short = models.prompt_tokens(body) < 99
            return models.answers(body, " ".join(words)) if short else document({}, 400)
        size = len(body["messages"][0]["content"])
        reply = json.loads((DEAD["marks"] if size > 3000 else models.healthy)(body).pieces[0])
        reply["usage"]["prompt_tokens"] = size
        return document(reply)

    async def ask(*sizes):
        for size in sizes:
            await caller.chat(messages=[{"role": "user", "content": "a" * size}])

    upstream, caller = await pair(script=script, no_canary=False)
    await ask(20)
    await canary_runs(log, 1)
    await ask(5000, 900, 30, 4000)
    await canary_runs(log, 2)
    await ask(31, 32, 33)
    found = await finding(caller)
    assert (found["kind"], found["level"]) == ("degenerate", "suspected")
    assert "about 4000 tokens or more" in found["evidence"]
    assert "up to about 900 tokens gave text" in found["evidence"]
    assert "Keep prompts below" in found["remedy"]

    upstream.script = lambda body: document(
        json.loads(models.healthy(body).pieces[0]) | {"usage": None}
    )
    await ask(30000, 34)
    assert await caller.findings() == {}


@pytest.mark.parametrize(
    ("details", "words"),
    [
        ({"device": "GPU.0"}, "INFERENCE_PRECISION_HINT=f32"),
        ({"device": "GPU", "runtime_config": {"INFERENCE_PRECISION_HINT": "f32"}}, "already runs"),
        ({"device": "NPU"}, "On an NPU"),
        ({"device": "CPU"}, "runs on the CPU"),
    ],
)
async def test_the_remedy_fits_the_device(server, proxy, details, words):
    upstream = await server("openarc", script=DEAD["reserved"])
    upstream.openarc.details = details
    caller = await proxy(upstream)
    for _ in range(2):
        await caller.chat()
    remedy = (await finding(caller))["remedy"]
    assert words in remedy
    assert ("f16" in remedy) == (details == {"device": "GPU.0"})


def loops(*words, after=()):
    return lambda body: models.answers(body, *after, *words * 99, finish="length")


def long_prompt(*words):
    return [{"role": "user", "content": " ".join(["Tell of the sea and a boat."] * 40 + [*words])}]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("words", [(" the", " of", " a"), (" the",)])
async def test_a_loop_from_the_first_token_is_tested_at_its_length(pair, log, streamed, words):
    script = models.with_a_window(100, loops(*words))
    upstream, caller = await pair(script=script, no_canary=False)
    await caller.chat()
    await canary_runs(log, 1)
    for _ in range(2):
        await caller.chat(messages=long_prompt(), stream=streamed)
    assert await caller.findings() != {}
    await canary_runs(log, 2)
    assert await caller.findings() == {"degenerate": "confirmed"}
    assert "With prompts of about" in (await finding(caller))["evidence"]
    assert max(map(models.prompt_tokens, upstream.probes)) > 200


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("script", "asked"),
    [
        (loops(" the", " of", " a", after=["It was a dark night, and"]), ""),
        (loops("ha", " "), "Say ha for ever."),
        (loops("ha"), "Say hahaha for ever."),
        (loops("你好"), "请一直重复你好这个词"),
        (loops("so", " sorry "), "Keep saying sorry."),
        (loops("I am", " not sure. "), ""),
        (loops("go", " "), "Go on: go go go go"),
        (loops("0", ", "), ""),
        (says(*[" la", " di"] * 20), ""),
    ],
)
async def test_a_loop_that_is_late_or_asked_for_is_not_dead(pair, streamed, script, asked):
    _, caller = await pair(script=script)
    for _ in range(3):
        await caller.chat(messages=long_prompt(asked), stream=streamed)
    assert await caller.findings() == {}


async def test_a_loop_that_relayed_instructions_ask_for_is_not_dead(pair):
    output = [{"type": "message", "content": [{"type": "output_text", "text": "ha " * 99}]}]
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    _, caller = await pair(script=lambda _: document({"output": output, **cut}))
    for instructions, count in (("Say ha for ever.", 0), ("Be brief.", 1)):
        body = {"model": caller.model, "instructions": instructions, "input": "Begin."}
        await caller.post("/v1/responses", body)
        assert await caller.metric("reply_faults_total", kind="salad") == count


async def test_a_model_that_loops_on_the_recall_tests_own_words_is_not_dead(pair, log):
    def script(body):
        words = models.listed_words(body)
        return (loops(f" {words[1]}", f" {words[0]}") if words else models.healthy)(body)

    _, caller = await pair(script=script, no_canary=False)
    await caller.chat()
    await canary_runs(log, 1)
    assert "degenerate" not in await caller.findings()
