"""Models that write words, and are computed wrongly."""

import json
import shlex

import pytest

from tests.support import models
from tests.support.callers import until
from tests.support.data import report_case
from tests.support.servers import document, says, whole


def by_form(raw, chat):
    return lambda body: (raw if "prompt" in body else chat)(body)


def no_route(_):
    return document({"detail": "Not Found"}, 404)


def only_thinks(_):
    return whole("length", 64, reasoning_content="The user wants a list, so let me see")


def without_spaces(body):
    return models.answers(body, *(models.listed_words(body) or ["Yournotelistsmilkandeggs"]))


@pytest.fixture
def tested(pair, log):
    """A caller, after its first request and the canary's first run."""

    async def start(script, kind="generic", **settings):
        upstream, caller = await pair(kind, script=script, no_canary=False, **settings)
        await caller.chat()
        await runs(log, 1)
        return upstream, caller

    return start


def runs(log, times):
    return until(lambda: sum(line["event"] == "canary" for line in log) >= times)


async def finding(caller):
    return (await caller.get("/sampleguard/status")).json["models"][0]["findings"][0]


@pytest.mark.parametrize(
    ("raw", "chat", "level"),
    [
        (models.miscomputed, models.healthy, None),
        (models.healthy, models.miscomputed, None),
        (no_route, models.healthy, None),
        (no_route, only_thinks, None),
        (models.miscomputed, models.miscomputed, "confirmed"),
        (no_route, models.miscomputed, "suspected"),
        (lambda body: models.answers(body, ""), models.miscomputed, "confirmed"),
        (models.miscomputed, only_thinks, "suspected"),
    ],
)
async def test_either_form_is_a_pass_and_only_both_confirm(tested, raw, chat, level):
    _, caller = await tested(by_form(raw, chat))
    assert (await caller.findings()).get("miscomputed") == level


async def test_one_missed_list_is_no_fault(tested):
    scripts = iter([models.healthy, models.miscomputed])
    upstream, caller = await tested(lambda body: next(scripts, models.healthy)(body))
    assert (await caller.findings(), len(upstream.probes)) == ({}, 7)
    assert upstream.probes[0]["repetition_penalty"] == 1


async def test_the_finding_has_its_evidence_and_the_whole_command(tested, tmp_path):
    (config := tmp_path / "my config.json").write_text(json.dumps({"models": {}}))
    upstream, caller = await tested(models.miscomputed, "openarc", model="a b", models=config)
    found = await finding(caller)
    assert "0 of 12 words came back, from each of 4 lists" in found["evidence"]
    program, *words = shlex.split(found["remedy"].split("`")[1])
    assert program.endswith("sampleguard")
    flags = ["--upstream", upstream.url, "--model", "a b", "--models", str(config)]
    assert words == ["doctor", "--cure", *flags]
    assert await caller.metric("finding", kind="miscomputed", level="confirmed") == 1


async def test_words_without_spaces_are_the_detokenizers_fault(tested):
    _, caller = await tested(without_spaces)
    found = await finding(caller)
    assert "without their spaces" in found["evidence"]
    assert "detokenizer" in found["remedy"]
    assert "--cure" not in found["remedy"]


async def test_dead_chat_is_found_though_raw_text_is_sound(tested):
    _, caller = await tested(by_form(models.healthy, says("")))
    assert await caller.findings() == {"degenerate": "confirmed"}


@pytest.mark.parametrize(
    ("beyond", "expected"),
    [(models.only_marks, {"degenerate": "confirmed"}), (models.healthy, {})],
)
async def test_a_suspicion_from_long_prompts_is_tested_at_their_length(
    tested, log, beyond, expected
):
    def script(body):
        callers = "user" in body
        return models.with_a_window(700, models.only_marks if callers else beyond)(body)

    upstream, caller = await tested(script)
    for _ in range(2):
        await caller.chat(messages=[{"role": "user", "content": "word " * 900}], user="u")
    await runs(log, 2)
    await caller.chat()
    assert await caller.findings() == expected
    lengths = list(map(models.prompt_tokens, upstream.probes))
    assert 850 < max(lengths) <= 900
    if expected:
        tested_at = next(each for each in lengths if each > 850)
        assert f"With prompts of about {tested_at} tokens" in (await finding(caller))["evidence"]


@pytest.mark.parametrize("policy", [None, "match: '*'\nstop_loops: true"])
async def test_a_sound_start_that_turns_to_marks_is_dead_output(pair, policy):
    text = report_case("sound-start-then-exclamation-marks")["model_output"]
    script = says(text["start"], *text["repeat"] * text["times"] * 3)
    _, caller = await pair(script=script, policy=policy)
    for _ in range(2):
        await caller.chat()
    assert await caller.metric("reply_faults_total", kind="salad") == 2
    assert await caller.metric("reply_faults_total") == 2
    assert await caller.findings() == {"degenerate": "suspected"}


@pytest.mark.parametrize("text", ["We won" + "!" * 20, "A banner:\n" + "!" * 80])
async def test_a_shout_is_not_dead_output(pair, text):
    _, caller = await pair(script=says(text))
    await caller.chat()
    assert await caller.metric("reply_faults_total") == 0


async def test_ollama_has_no_raw_text_so_a_failure_there_is_only_suspected(tested):
    _, caller = await tested(models.miscomputed, "ollama")
    assert await caller.findings() == {"miscomputed": "suspected"}
