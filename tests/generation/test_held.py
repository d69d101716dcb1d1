"""A reply that is held back is merged as it comes, and is still the same reply."""

import asyncio
import gc
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sampleguard.events import Call, Delta, Event, Held, gather
from sampleguard.generation.watching import Transcript
from tests.support.callers import until
from tests.support.servers import DONE, chunk, stream, usage_of

WORDS = [f" {at * 7919 % 10007}" for at in range(3000)]
TEXT = f'"{"".join(WORDS)}"'
SCHEMA = {"name": "a", "strict": True, "schema": {"type": "string"}}
STRICT = {"response_format": {"type": "json_schema", "json_schema": SCHEMA}}
WAYS = {  # The policy, the proxy's settings, and the request's fields.
    "unstreamed": ("", {}, {"stop": "never"}),
    "watched": ("", {}, {"stream": True}),
    "pinned": ("reproducible: pinned", {}, {"stream": True, "seed": 1}),
    "retried": ("retries: 1", {}, {"stop": "never"}),
    "strict": ("", {}, {"stream": True, **STRICT}),
    "budget": (
        "reasoning: {budget: 5000}",
        {"backend": "genai", "on_disconnect": "drain"},
        {"stream": True},
    ),
}


def deltas_alive():
    return sum(type(each) is Delta for each in gc.get_objects())


@pytest.mark.parametrize("way", WAYS)
async def test_a_long_reply_is_not_kept_token_by_token(pair, monkeypatch, way):
    policy, settings, fields = WAYS[way]
    tokens = [chunk(content=word) for word in ('"', *WORDS, '"')]
    ending = chunk("stop", usage=usage_of(3002)), DONE
    reply = stream(chunk(reasoning_content="Hm"), *tokens, gate := asyncio.Event(), *ending)
    model, policy = "qwen3-8b", f"match: qwen3-8b\n{policy}"
    _, caller = await pair("generic", model, lambda _: reply, policy=policy, **settings)
    seen, add = [], Transcript.add
    monkeypatch.setattr(Transcript, "add", lambda *given: seen.append(add(*given)))
    gc.collect()
    before = deltas_alive()
    asking = asyncio.create_task(caller.chat(**fields))
    await until(lambda: len(seen) > 2900)
    kept = deltas_alive() - before
    gate.set()
    assert json.loads((await asking).content) == json.loads(TEXT)
    assert kept < 1000


async def test_merged_tokens_count_where_the_server_sends_no_usage(pair):
    reply = stream(*(chunk(content=word) for word in WORDS[:500]), chunk("stop"), DONE)
    counts = []
    for retries in (0, 1):
        policy = f"match: '*'\nretries: {retries}"
        _, caller = await pair("ollama", script=lambda _: reply, policy=policy)
        counts.append((await caller.chat(n=2, stop="never")).usage["completion_tokens"])
    assert counts[0] == counts[1] >= 1000


KINDS = st.sampled_from(
    [
        Delta(),
        Delta(content="a", raw_json={"logprobs": {"content": [1]}}),
        Delta(1, content="b"),
        Delta(reasoning="c"),
        Delta(calls=(Call(0, "id", "f", "d"),)),
        Delta(finish="stop"),
    ]
)


@given(st.lists(st.tuples(KINDS, st.integers(1, 300)), max_size=6))
def test_merging_loses_nothing(runs):
    deltas = [delta for delta, times in runs for _ in range(times)]
    given = [Event((delta,), raw=b"%d," % at) for at, delta in enumerate(deltas)]
    given.insert(
        0, opening := Event((Delta(),), raw_json={"type": "response.created"}, raw=b"Open")
    )
    held = Held(keep_raw=True)
    for event in given:
        held.add(event)
    assert gather(held) == gather(given)
    assert b"".join(each.raw for each in held) == b"".join(each.raw for each in given)
    assert held[0] is opening
    assert len(held) <= 130 + len(given) // 100
