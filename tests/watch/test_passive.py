"""What callers' traffic alone can show. The canary is off."""

import itertools

import pytest

from sampleguard.watch import passive
from sampleguard.watch.findings import Finding, Findings
from tests.support import models
from tests.support.callers import until
from tests.support.data import recordings
from tests.support.servers import CUT, Reply, chunk, counting, says, stream, whole


def asks(text):
    return [{"role": "user", "content": text}]


@pytest.mark.parametrize("observe", [False, True])
async def test_five_identical_replies_are_suspected_and_never_confirmed(pair, log, observe):
    _, caller = await pair(script=models.always_greedy, observe=observe)
    for sent in range(1, 21):
        streamed = {"stream": True, "stream_options": {"include_usage": True}} if sent % 2 else {}
        await caller.chat(temperature=0.7, max_tokens=40, **streamed)
        assert await caller.findings() == ({"frozen": "suspected"} if sent >= 5 else {})
    assert await caller.metric("finding", kind="frozen", level="suspected") == 1
    (said,) = (line for line in log if line["event"] == "finding")
    assert "4 sampled replies" in said["evidence"]
    assert ("without a seed" in said["remedy"]) == observe


@pytest.mark.parametrize("fields", [{"temperature": 0.1}, {"max_tokens": 2}, {"seed": 1}])
async def test_repeats_that_are_cold_short_or_seeded_are_no_cause_for_suspicion(pair, fields):
    _, caller = await pair(script=models.always_greedy)
    for _ in range(30):
        await caller.chat(**{"temperature": 0.7} | fields)
    assert await caller.findings() == {}


@pytest.mark.parametrize("kind", ["generic", "openarc"])
@pytest.mark.parametrize("cut", ["smol", "other"])
async def test_a_cut_connection_wipes_no_models_evidence(server, proxy, kind, cut):
    def script(body):
        return Reply([b"{", CUT]) if "user" in body else models.always_greedy(body)

    caller = await proxy(await server(kind, ["smol", "other"], script))
    for _ in range(4):
        await caller.chat(temperature=0.7, max_tokens=40)
    assert (await caller.chat(model=cut, user="cut")).status == 502
    await caller.chat(temperature=0.7, max_tokens=40)
    assert await caller.findings() == {"frozen": "suspected"}


async def test_varied_settings_count_for_more(pair):
    _, caller = await pair(script=models.always_greedy)
    for temperature in (0.7, 0.8, 0.9):
        await caller.chat(temperature=temperature, max_tokens=40)
    assert await caller.findings() == {"frozen": "suspected"}


async def test_variety_clears_a_suspicion_and_counts_against_the_next(pair):
    upstream, caller = await pair(script=models.always_greedy)
    for script, expected in (
        (models.always_greedy, {"frozen": "suspected"}),
        (models.healthy, {}),
        (models.always_greedy, {}),
    ):
        upstream.script = script
        for _ in range(5):
            await caller.chat(temperature=0.7, max_tokens=40)
        assert await caller.findings() == expected


async def test_the_recorded_repeats_of_a_healthy_model_raise_nothing(pair, log):
    upstream, caller = await pair()
    for each in recordings("healthy-repeats"):
        for reply in each["replies"]:
            upstream.script = lambda _, r=reply: whole(tokens=len(r) // 4, content=r)
            await caller.chat(messages=asks(each["prompt"]), temperature=each["temperature"])
    assert await caller.metric("repeats_total", outcome="identical") > 50
    assert not [line for line in log if line["event"] == "finding"]


async def test_reasoning_is_part_of_a_reply_and_ids_are_not(pair):
    numbers = itertools.count()

    def call(_):
        function = {"name": "f", "arguments": "{}"}
        return whole("tool_calls", tool_calls=[{"id": f"c{next(numbers)}", "function": function}])

    def think(_):
        return whole(reasoning_content=f"Thought {next(numbers)}", content="Two.")

    for script, outcome in ((call, "identical"), (think, "different")):
        _, caller = await pair(script=script)
        for _ in range(2):
            await caller.chat()
        assert await caller.metric("repeats_total", outcome=outcome) == 1


async def test_a_broken_reply_is_no_evidence(pair):
    _, caller = await pair(script=lambda _: stream(chunk(content="Half"), CUT))
    for _ in range(3):
        await caller.chat(stream=True)
    assert await caller.metric("repeats_total") == 0


@pytest.mark.parametrize(
    ("fields", "runs", "expected"),
    [
        ({"seed": 1}, 2, {"seed_ignored": "suspected"}),
        ({"temperature": 0}, 2, {"greedy_drift": "suspected"}),
        ({"temperature": 0}, 4, {"greedy_drift": "confirmed"}),
    ],
)
async def test_reruns_that_differ_point_to_the_seed_or_to_drift(pair, fields, runs, expected):
    _, caller = await pair(script=counting())
    for _ in range(runs):
        await caller.chat(**fields)
    assert await caller.findings() == expected


async def test_a_seeded_reply_that_parts_late_is_drift_and_not_a_dead_seed(pair):
    upstream, caller = await pair()
    for ending in ("one", "two"):
        upstream.script = says("The same for a good long while, and then ", ending)
        await caller.chat(seed=1)
    assert await caller.findings() == {"greedy_drift": "suspected"}


async def test_a_seed_that_has_repeated_may_part_once_without_being_blamed(pair):
    upstream, caller = await pair(script=models.healthy)
    for _ in range(2):
        await caller.chat(seed=1)
    upstream.script = models.ignores_seeds
    await caller.chat(seed=1)
    assert await caller.findings() == {"greedy_drift": "suspected"}
    await caller.chat(seed=1)
    assert "seed_ignored" in await caller.findings()


async def test_tokens_without_text_are_suspected_until_text_comes(pair):
    upstream, caller = await pair(script=models.nan_logits)
    for script, expected in ((models.nan_logits, {"degenerate": "suspected"}), (says("Hi"), {})):
        upstream.script = script
        await caller.chat(temperature=0, max_tokens=20 + len(expected))
        await caller.chat()
        assert await caller.findings() == expected


async def test_memory_is_bounded(pair, monkeypatch):
    monkeypatch.setattr(passive, "MAX_PROMPTS", 8)
    _, caller = await pair()
    for prompt in [*range(9), 0, 8]:
        await caller.chat(messages=asks(str(prompt)))
    assert await caller.metric("repeats_total") == 1


async def test_a_fault_in_the_watch_fails_no_request(pair, monkeypatch, log):
    monkeypatch.setattr(passive.PassiveDetector, "see", lambda *_: 1 / 0)
    _, caller = await pair()
    assert (await caller.chat()).content == "Twelve."
    assert "the watch failed" in [line["event"] for line in log]
    log.clear()


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ({"device": "GPU.0"}, {"degenerate": "suspected"}),
        ({"device": "GPU.0", "runtime_config": {"INFERENCE_PRECISION_HINT": "f32"}}, {}),
        ({"device": "CPU"}, {}),
    ],
)
async def test_gemma_3_on_a_gpu_is_named_before_any_request(server, proxy, log, details, expected):
    upstream = await server("openarc", ["gemma-3-12b-it-int4-ov"])
    upstream.openarc.details = details
    caller = await proxy(upstream)
    await until(lambda: any(line["event"] == "model" for line in log))
    assert await caller.findings() == expected


async def test_an_ovms_too_old_for_seeds_is_named_and_its_callers_are_told(server, proxy):
    caller = await proxy(await server("ovms", version="2026.1.0.abc"))
    answer = await caller.chat(seed=1)
    assert await caller.findings() == {"seed_ignored": "confirmed"}
    assert answer.headers["X-Sampleguard-Ignored"] == "seed"
    assert "X-Sampleguard-Seed" not in answer.headers


@pytest.mark.parametrize(("level", "life"), [("suspected", 3600), ("confirmed", 86400)])
def test_a_finding_that_nothing_renews_expires(level, life):
    now = 0
    findings = Findings("smol", str, lambda: now)
    findings.report(Finding("frozen", level, "Evidence."))
    now = life
    assert findings.get("frozen")
    now += 1
    assert not findings.get("frozen")
