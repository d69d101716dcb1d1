import pytest

from sampleguard.events import Delta
from sampleguard.watch.faults import faults_of
from tests.support.data import recordings
from tests.support.servers import says

AGAIN = "Wait, let me count the socks again to be sure. "


def faults(text, tokens=None, **fields):
    reply = Delta(content=text, **{"finish": "stop"} | fields)
    return faults_of(reply, tokens or len(text) // 4, {})


@pytest.mark.parametrize(
    "text", [AGAIN * 8, "So. " + AGAIN * 8 + "Wait, let", "the " * 80, f"{AGAIN}\n\n" * 9]
)
def test_prose_that_ends_going_round_is_a_loop(text):
    assert faults(text) == ["loop"]


@pytest.mark.parametrize(
    "text",
    [
        "| a | b |\n|---|---|\n" + "| none | none |\n" * 40,
        "- not applicable\n" * 20,
        "```python\n" + "print('hello, world')\n" * 40,
        "```\n" + "hello again world\n" * 40 + "```",
        '[{"a": null}' + ', {"a": null}' * 60,
        "=" * 400,
        "0, " * 200,
        AGAIN * 8 + "But then it went on to give a good answer of some length, and so it ended.",
        "".join(f"{n} bottles of beer on the wall. " for n in range(99, 60, -1)),
    ],
)
def test_tables_short_lists_code_and_counting_are_not_loops(text):
    assert faults(text) == []


@pytest.mark.parametrize(
    ("text", "tokens", "expected"),
    [
        ("$!.02A&8:841", 12, ["salad"]),
        ("", 24, ["empty"]),
        ("", 1, []),
        ("!" * 24, 24, ["salad"]),
        ("<pad><pad><pad>", 3, ["salad"]),
        ("<pad>", 3, []),
        ("!!!", 2, []),
        ("3.14159265358", 13, []),
        ("(12+30)*4=168", 13, []),
        ("P@ssw0rd!#2024", 8, []),
    ],
)
def test_the_marks_of_nan_logits_are_told_from_numbers(text, tokens, expected):
    assert faults(text, tokens) == expected


def test_no_recorded_healthy_reply_has_the_marks_of_nan_logits():
    replies = [reply for each in recordings("healthy-repeats") for reply in each["replies"]]
    assert len(replies) == 384
    assert not {"empty", "salad"} & {fault for reply in replies for fault in faults(reply)}


async def test_thinking_that_loops_to_the_limit_is_counted_twice(pair):
    _, caller = await pair(model="qwen3.8-27b", script=says(*[AGAIN] * 20))
    await caller.chat(max_tokens=10, stream=True)
    for kind in ("loop", "unanswered"):
        assert await caller.metric("reply_faults_total", kind=kind) == 1
