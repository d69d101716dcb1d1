"""Prompts that cannot fit, on a server that would try them anyway."""

import json
import threading

import openai
import pytest

from sampleguard.sampling import tokens
from tests.support.callers import HI
from tests.support.images import data_url, image_bytes, image_part, user

POLICY = "match: smol\ncontext: 100"
# One token for each word. Its truncation must not hide a long prompt.
TOKENIZER = json.dumps(
    {
        "version": "1.0",
        "added_tokens": [],
        "truncation": {"max_length": 8, "strategy": "LongestFirst", "stride": 0},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"},
    }
)


@pytest.fixture
def files(tmp_path):
    def write(tokenizer):
        (folder := tmp_path / "smol").mkdir()
        (folder / "generation_config.json").write_text('{"do_sample": true}')
        (folder / "config.json").write_text('{"max_position_embeddings": 100}')
        (folder / "tokenizer.json").write_text(tokenizer)
        return tmp_path

    return write


def saying(text):
    return [{"role": "user", "content": text}]


async def test_the_sdk_gets_the_error_on_which_agents_compact(pair):
    upstream, caller = await pair("openarc", policy=POLICY)
    with pytest.raises(openai.BadRequestError) as refused:
        await caller.sdk().chat.completions.create(model="smol", messages=saying("sea " * 200))
    assert refused.value.code == "context_length_exceeded"
    wording = (
        "This model's maximum context length is 100 tokens. However, your messages resulted in"
    )
    assert wording in refused.value.body["message"]
    for text in ("sea " * 200, "海" * 900):
        assert (await caller.complete(prompt=text)).error["code"] == "context_length_exceeded"
    assert not upstream.bodies


async def test_what_may_fit_is_sent(pair):
    upstream, caller = await pair("openarc", policy=POLICY)
    thought = {"role": "assistant", "content": "<think>" + "sea " * 200 + "</think>Yes."}
    tools = [{"type": "function", "function": {"name": "f", "description": "sea " * 200}}]
    for fields in (
        {"messages": saying("internationalization " * 90)},
        {"messages": saying("=" * 2000 + " " * 2000)},
        {"messages": [*HI, thought, *HI]},
        {"tools": tools},
    ):
        assert (await caller.chat(**fields)).status == 200
    assert len(upstream.bodies) == 4


async def test_a_server_that_checks_is_left_to_do_it(pair):
    _, caller = await pair("vllm", policy=POLICY)
    assert (await caller.chat(messages=saying("sea " * 200))).status == 200


async def test_the_tokenizer_counts_exactly_and_off_the_event_loop(pair, files, monkeypatch):
    threads, count = [], tokens.count
    monkeypatch.setattr(
        tokens, "count", lambda *given: threads.append(threading.current_thread()) or count(*given)
    )
    _, caller = await pair("openarc", models=files(TOKENIZER))
    assert (await caller.complete(prompt="- " * 100)).status == 200
    assert "resulted in 101 tokens" in (await caller.complete(prompt="- " * 101)).error["message"]
    assert threading.current_thread() not in threads


async def test_a_cut_tokenizer_costs_one_warning(pair, files, log):
    _, caller = await pair("openarc", models=files(TOKENIZER[:60]))
    answers = [await caller.chat(messages=saying("sea " * words)) for words in (50, 200, 50)]
    assert [answer.status for answer in answers] == [200, 400, 200]
    assert [line["log_level"] for line in log if "estimated" in line["event"]] == ["warning"]


def test_a_count_says_whether_it_is_exact(files):
    tokenizer = files(TOKENIZER) / "smol" / "tokenizer.json"
    body = {"messages": HI}
    assert tokens.count(body, "user: How many socks?", tokenizer) == (4, 4, True)
    assert not tokens.count(body, None, tokenizer).exact
    assert not tokens.count(body, "user: How many socks?", None).exact
    part = image_part(data_url(image_bytes()))
    count = tokens.count({"messages": [user(part)]}, json.dumps(part), None)
    assert count.at_least < 10 < count.tokens
    assert not count.exact
