"""From a reply's id to what produced it, in the log and the status."""

import asyncio
import gc
import re

import pytest

from sampleguard.errors import ApiError
from sampleguard.sampling import Plan
from sampleguard.status.clients import kind_of_client
from tests.support import models
from tests.support.callers import until
from tests.support.servers import CUT, chunk, document, gated, says, stream

ID = "X-Sampleguard-Request-Id"
POLICY = "match: '*'\ndefaults: {top_p: 0.9}"


async def listed(caller):
    return (await caller.get("/sampleguard/status")).json["recent_requests"]


async def trace(caller, answer):
    (found,) = [each for each in await listed(caller) if each["id"] == answer.headers[ID]]
    return found


@pytest.mark.parametrize("streamed", [False, True])
async def test_an_id_leads_to_the_values_and_the_seed(pair, log, streamed):
    upstream, caller = await pair(script=says("A", "B", "C"), policy=POLICY)
    usage = {"stream": True, "stream_options": {"include_usage": True}} if streamed else {}
    agent = {"User-Agent": "curl/8.5"}
    answer = await caller.chat(agent, temperature=0.4, seed=0, max_tokens=2, **usage)
    found = await trace(caller, answer)
    assert found["values"] == {"temperature": 0.4, "top_p": 0.9, "max_tokens": 2}
    assert found["values"].items() <= upstream.bodies[0].items()
    assert found["changes"] == [{"field": "top_p", "value": "0.9", "reason": "default"}]
    facts = {"id": answer.headers[ID], "seed": 0, "finish": "length", "client": "curl"}
    facts |= {"prompt_tokens": 9, "tokens": 2, "wait_ms": 0}
    (line,) = [line for line in log if line["event"] == "request"]
    assert facts.items() <= found.items()
    assert facts.items() <= line.items()
    assert ("first_token_ms" in line, found["first_token_ms"] is not None) == (streamed, streamed)


@pytest.mark.parametrize("observe", [False, True])
async def test_every_kind_of_reply_has_its_own_id(pair, observe):
    scripts = {"fail": lambda _: document({}, 500)}
    upstream, caller = await pair(
        script=lambda body: scripts.get(body.get("user"), says("A"))(body), observe=observe
    )
    answers = [await caller.chat(**fields) for fields in ({}, {"stream": True}, {"top_p": "x"})]
    answers += [await caller.chat(user="fail")]
    answers += [await caller.send("POST", "/v1/chat/completions", data=b"{")]
    await upstream.stop()
    answers += [await caller.chat()]
    told = [(answer.headers[ID], answer.status) for answer in answers]
    assert [(each["id"], each["status"]) for each in await listed(caller)] == told[::-1]
    assert len(dict(told)) == 6
    assert len({frozenset(each) for each in await listed(caller)}) == 1
    page = (await caller.get("/sampleguard/")).body.decode()
    assert all(f'id="{each}"' in page for each, _ in told)


async def test_the_page_gives_the_reason_for_a_value_that_the_server_spells_otherwise(pair):
    policy = "match: '*'\ndefaults: {repetition_penalty: 1.25}"
    upstream, caller = await pair("llama.cpp", policy=policy)
    await caller.chat()
    assert upstream.bodies[0]["repeat_penalty"] == 1.25
    text = re.sub(r"(\s*<[^>]*>\s*)+", " ", (await caller.get("/sampleguard/")).body.decode())
    assert "repetition_penalty 1.25 default" in text


async def test_under_observe_the_values_are_the_callers(pair):
    _, caller = await pair(policy=POLICY, observe=True)
    found = await trace(caller, await caller.chat(temperature=0.4))
    assert (found["values"], found["seed"]) == ({"temperature": 0.4}, None)
    assert {change["field"] for change in found["changes"]} == {"top_p", "seed"}


async def test_after_a_retry_the_seed_is_that_of_the_reply(pair):
    upstream, caller = await pair(script=says("No", "."), policy="match: '*'\nretries: 1")
    found = await trace(caller, await caller.chat(seed=7, response_format={"type": "json_object"}))
    assert found["seed"] == upstream.bodies[1]["seed"] != 7
    assert found["retries"] == found["faults"] == ["invalid_json"]


async def test_a_limit_that_was_taken_out_again_is_not_shown_as_sent(pair):
    def script(body):
        too_long = document({"error": {"message": "max_tokens is too large"}}, 400)
        return too_long if "max_tokens" in body else says("A")(body)

    _, caller = await pair("vllm", script=script, policy="match: '*'\ndefaults: {max_tokens: 99}")
    found = await trace(caller, await caller.chat(top_p=0.5))
    assert (found["status"], found["values"]) == (200, {"top_p": 0.5})


async def test_the_wait_is_that_of_the_request_that_queued(pair):
    gate = asyncio.Event()
    _, caller = await pair("openarc", script=gated(gate))
    both = asyncio.gather(caller.chat(), caller.chat())
    await until(lambda: caller.metric("requests_waiting"))
    await asyncio.sleep(0.01)
    gate.set()
    await both
    assert sorted(each["wait_ms"] > 0 for each in await listed(caller)) == [False, True]


@pytest.mark.parametrize("policy", [None, "match: '*'\nreproducible: pinned"])
async def test_identical_replies_name_each_other_streamed_or_replayed(pair, policy):
    _, caller = await pair(script=models.healthy, policy=policy)
    asked = ({"seed": 1}, {"seed": 2}, {"seed": 1, "stream": True}, {"top_p": 9}, {"top_p": 9})
    answers = [await caller.chat(**fields) for fields in asked]
    ids = [answer.headers[ID] for answer in answers]
    alike = [(await trace(caller, answer))["identical_to"] for answer in answers]
    assert alike == [[ids[2]], [], [ids[0]], [], []]


async def test_replies_that_were_cut_are_not_called_identical(pair):
    _, caller = await pair(script=lambda _: stream(chunk(content="A"), CUT))
    for _ in range(2):
        await caller.chat(stream=True)
    assert [(bool(r["error"]), r["identical_to"]) for r in await listed(caller)] == [(True, [])] * 2


async def test_only_100_are_kept_and_none_keeps_its_plan_or_error(pair):
    def alive():
        gc.collect()
        return sum(type(each) in (Plan, ApiError) for each in gc.get_objects())

    _, caller = await pair()
    before = alive()
    ids = [(await caller.chat(top_p=1 + n % 2 * 8)).headers[ID] for n in range(103)]
    assert [each["id"] for each in await listed(caller)] == ids[:2:-1]
    assert alive() - before < 5


async def test_no_text_of_a_caller_or_a_server_is_shown(pair, log):
    _, caller = await pair(script=says("SECRET", finish="SECRET"))
    found = await trace(caller, await caller.chat({"User-Agent": "SECRET/1", ID: "SECRET"}))
    assert (found["client"], found["finish"]) == ("other", "other")
    assert "SECRET" not in repr([log, found, (await caller.get("/sampleguard/")).body])


@pytest.mark.parametrize(
    ("user_agent", "kind"),
    [
        ("AsyncOpenAI/Python 3.76.1", "openai-python"),
        ("OpenAI/JS 6.49.0", "openai-js"),
        ("Agents/Python 0.28.0", "openai-agents"),
        ("ai-sdk/openai/3.0.141 ai-sdk/provider-utils/4.0.66 runtime/node.js/v20.20.2", "ai-sdk"),
        ("claude-cli/2.1.358 (external, sdk-cli)", "claude-code"),
        ("codex_exec/0.177.3", "codex"),
        ("pydantic-ai/2.82.0", "pydantic-ai"),
        ("", "unknown"),
    ],
)
def test_recorded_clients_are_told_apart(user_agent, kind):
    assert kind_of_client(user_agent) == kind
