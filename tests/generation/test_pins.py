"""`reproducible: pinned`, on each kind of store."""

import asyncio
import json

import pytest
from aiohttp import web

from sampleguard.upstream import credentials
from tests.support.callers import until
from tests.support.data import recording
from tests.support.images import data_url, image_part, user
from tests.support.servers import (
    CUT,
    Reply,
    chunk,
    counting,
    document,
    gated,
    recorded,
    says,
    stream,
    whole,
)

PINNED = 'match: "*"\nreproducible: pinned'
REPLAY = "X-Sampleguard-Replay"
FIRST, SECOND = "1 socks, I think.", "2 socks, I think."


@pytest.fixture
def pinned(store, pair):
    async def start(kind="llama.cpp", script=None, policy=PINNED, **settings):
        return await pair(kind, script=script or counting(), policy=policy, store=store, **settings)

    return start


def told(answer):
    return answer.content, answer.headers.get(REPLAY)


@pytest.mark.parametrize("fields", [{"temperature": 0}, {"seed": 7}])
@pytest.mark.parametrize("streamed_first", [False, True])
async def test_the_first_answer_stays_streamed_or_not(pinned, proxy, store, fields, streamed_first):
    upstream, caller = await pinned()
    assert told(await caller.chat(stream=streamed_first, **fields)) == (FIRST, "miss")
    restarted = await proxy(upstream, PINNED, store=store)
    for streamed in ({}, {"stream": True, "stream_options": {"include_usage": True}}):
        answer = await restarted.chat(**fields, **streamed)
        assert told(answer) == (FIRST, "hit")
        assert (answer.parts()[2], answer.usage["completion_tokens"]) == ("stop", 2)
    assert len(upstream.bodies) == 1
    assert await restarted.metric("replays_total", outcome="hit") == 2
    assert await restarted.metric("tokens_total") == 0


async def test_what_the_proxy_does_in_the_servers_place_is_pinned_too(pinned):
    upstream, caller = await pinned("genai", backend="genai")
    fields = {"seed": 1, "n": 2, "stop": ","}
    first, again = await caller.chat(**fields), await caller.chat(**fields, stream=True)
    assert [again.parts(at) for at in (0, 1)] == [first.parts(at) for at in (0, 1)]
    assert (again.parts(1), len(upstream.bodies)) == (("", "2 socks", "stop"), 2)
    assert told(await caller.chat(**fields | {"stop": "I"})) == ("3 socks, ", "miss")


async def test_a_request_that_left_the_seed_to_us_is_not_pinned(pinned):
    _, caller = await pinned()
    answers = [await caller.chat(temperature=0.7, seed=seed) for seed in (None, -1)]
    assert list(map(told, answers)) == [(FIRST, None), (SECOND, None)]


def picture(data):
    return [user(image_part(data_url(data)))]


async def test_whatever_can_affect_the_answer_is_in_the_key(pinned):
    _, caller = await pinned()
    asked = {"seed": 1, "messages": picture(b"\x89PNG one")}
    for other in (
        {},
        {"seed": 2},
        {"messages": picture(b"\x89PNG two")},
        {"max_tokens": 50},
        {"a_field_of_the_servers": 1},
        {"response_format": {"type": "json_schema", "schema": {"a": 1, "b": 2}}},
        {"response_format": {"type": "json_schema", "schema": {"b": 2, "a": 1}}},
        {"headers": {"Authorization": "Bearer a"}},
        {"headers": {"Authorization": "Bearer b"}},
        {"headers": {"X-Their-Own-Token": "a"}},
    ):
        assert (await caller.chat(**asked | other)).headers[REPLAY] == "miss", other
    by_query = await caller.post("/v1/chat/completions?key=a", caller.body(**asked))
    assert by_query.headers[REPLAY] == "miss"


async def test_what_cannot_affect_the_answer_is_not_in_the_key(pinned):
    _, caller = await pinned()
    await caller.chat(temperature=0, max_tokens=9)
    headers = {"X-Request-Id": "2", "User-Agent": "other", "X-Stainless-Retry-Count": "1"}
    again = await caller.chat(headers, max_completion_tokens=9, temperature=0.0)
    assert told(again) == (FIRST, "hit")


async def test_a_change_of_policy_is_a_new_answer(pinned, proxy, store):
    upstream, caller = await pinned()
    await caller.chat(seed=1)
    other = await proxy(upstream, PINNED + "\nforce: {top_p: 0.5}", store=store)
    assert told(await other.chat(seed=1)) == (SECOND, "miss")


async def test_a_caller_can_ask_afresh(pinned):
    upstream, caller = await pinned()
    await caller.chat(seed=1)
    assert told(await caller.chat({REPLAY: "refresh"}, seed=1)) == (SECOND, "miss")
    assert told(await caller.chat(seed=1)) == (SECOND, "hit")
    assert not any(REPLAY in request.headers for request in upstream.requests)
    mistyped = await caller.chat({REPLAY: "refrsh"}, seed=1)
    assert (mistyped.status, "`refresh`" in mistyped.error["message"]) == (400, True)


async def test_identical_requests_share_a_generation_that_outlives_its_leader(pinned):
    gate = asyncio.Event()
    upstream, caller = await pinned(script=gated(gate, counting()), concurrency=1, max_waiting=0)
    leader = asyncio.create_task(caller.chat(seed=1))
    await until(lambda: upstream.busy)
    waiters = asyncio.gather(*(caller.chat(seed=1, stream=bool(at % 2)) for at in range(4)))
    await asyncio.sleep(0.3)  # Nothing that the proxy shows counts those who share a generation.
    leader.cancel()
    await until(lambda: caller.metric("requests_total", code="499"))
    gate.set()
    assert set(map(told, await waiters)) == {(FIRST, "hit")}
    assert (len(upstream.bodies), upstream.cancelled) == (1, 0)


async def test_when_all_leave_the_generation_is_cancelled_and_nothing_is_pinned(pinned):
    gate = asyncio.Event()
    upstream, caller = await pinned(script=gated(gate))
    leaver = asyncio.create_task(caller.chat(seed=1))
    await until(lambda: upstream.busy)
    leaver.cancel()
    await until(lambda: upstream.cancelled)
    gate.set()
    assert told(await caller.chat(seed=1)) == ("A", "miss")


async def test_two_proxies_that_race_deliver_the_answer_stored_first(pinned, server, proxy, store):
    gate = asyncio.Event()
    slow, one = await pinned(script=gated(gate, says("Slow")))
    other = await proxy(await server("llama.cpp", script=says("Quick")), PINNED, store=store)
    loser = asyncio.create_task(one.chat(seed=1))
    await until(lambda: slow.busy)
    assert told(await other.chat(seed=1)) == ("Quick", "miss")
    gate.set()
    assert told(await loser) == ("Quick", "hit")


@pytest.mark.parametrize(
    "reply",
    [
        document({"error": {"message": "out of memory"}}, 500),
        stream(chunk(content="Half"), CUT),
        whole("abort", content="Half"),
        whole("length", 24, content=""),
        whole("length", 12, content="$!.02A&8:841"),
        whole("length", 24, reasoning_content="Let me see", content=""),
        whole("length", 400, content="I will check it again. " * 50),
    ],
    ids=["error", "cut", "aborted", "empty", "salad", "no answer", "loop"],
)
async def test_a_bad_reply_is_never_pinned(pinned, reply):
    upstream, caller = await pinned(script=lambda _: reply)
    await caller.chat(seed=1)
    upstream.script = says("Good")
    assert told(await caller.chat(seed=1)) == ("Good", "miss")


async def test_json_is_pinned_only_if_it_follows_the_schema(pinned):
    upstream, caller = await pinned(script=says('{"socks": "many"}'))
    schema = {"properties": {"socks": {"type": "integer"}}}
    asked = {"type": "json_schema", "json_schema": {"name": "count", "schema": schema}}
    await caller.chat(seed=1, response_format=asked)
    upstream.script = says('{"socks": 12}')
    for outcome in ("miss", "hit"):
        assert told(await caller.chat(seed=1, response_format=asked)) == ('{"socks": 12}', outcome)


@pytest.mark.parametrize("kind", ["openarc", "llama.cpp", "vllm", "generic"])
async def test_a_pin_is_no_way_past_the_servers_key(pinned, monkeypatch, kind):
    upstream, caller = await pinned(kind, upstream_key="old")
    upstream.key, old = "old", {"Authorization": "Bearer old"}
    await caller.chat(old, seed=1)
    assert (await caller.chat(seed=1)).status == 401

    monkeypatch.setattr(credentials, "GOOD_FOR", 0)
    assert told(await caller.chat(old, seed=1)) == (FIRST, "hit")
    upstream.key = "new"
    revoked = await caller.chat(old, seed=1)
    assert (revoked.status, revoked.error["message"]) == (401, "Invalid API key")


async def test_a_key_that_only_generation_asks_for_is_checked_too(pinned, monkeypatch):
    upstream, caller = await pinned("generic")
    await caller.chat(seed=1)
    monkeypatch.setattr(credentials, "GOOD_FOR", 0)
    upstream.script = lambda _: document({"detail": "Invalid API key"}, 401)
    assert (await caller.chat(seed=1)).status == 401
    assert upstream.probes == [{}]


@pytest.mark.parametrize(("status", "told"), [(302, 401), (400, 400), (500, 500)])
async def test_a_gateway_may_turn_a_caller_away_in_any_words(pinned, monkeypatch, status, told):
    async def gateway(request):
        if "Cookie" in request.headers:
            return web.Response(status=status)
        return web.json_response({"data": [{"id": "smol"}]})

    upstream, caller = await pinned("generic")
    await caller.chat({"Cookie": "old"}, seed=1)
    monkeypatch.setattr(credentials, "GOOD_FOR", 0)
    upstream.routes["/v1/models"] = gateway
    assert (await caller.chat({"Cookie": "old"}, seed=1)).status == told


async def test_a_browser_can_read_a_replay(pinned):
    body = whole(content="A").pieces
    headers = {"Content-Type": "application/json", "Access-Control-Allow-Origin": "http://app"}
    _, caller = await pinned(script=lambda _: Reply(body, headers=headers))
    for _ in range(2):
        answer = await caller.chat({"Origin": "http://app"}, seed=1)
    assert answer.headers[REPLAY] == "hit"
    assert answer.headers["Access-Control-Allow-Origin"] == "http://app"


@pytest.mark.parametrize(
    "about", ["responses", "responses, streamed", "messages", "messages, streamed"]
)
async def test_responses_and_messages_are_replayed_byte_for_byte(pinned, about):
    exchange = recording("llama.cpp", about)
    upstream, caller = await pinned(script=lambda _: recorded(exchange))
    path, body = exchange["request"]["path"], exchange["request"]["json"] | {"temperature": 0}
    answers = [await caller.post(path, body) for _ in range(2)]
    assert [answer.headers[REPLAY] for answer in answers] == ["miss", "hit"]
    assert {answer.body.decode() for answer in answers} == {exchange["response"]["body"]}
    assert len(upstream.bodies) == 1


class Batcher:
    """Reads an invoice's VAT, with a last digit that depends on how full its batch was."""

    def __init__(self):
        self.running = self.overlaps = 0

    async def __call__(self, body):
        scan = body["messages"][1]["content"][0]["image_url"]["url"]
        self.running += 1
        await asyncio.sleep(0.005)
        shared, self.running = self.running > 1, self.running - 1
        self.overlaps += shared
        return whole(content=json.dumps({"scan": scan[-8:], "vat": 1200 + shared * self.overlaps}))


async def invoices(caller):
    slots = asyncio.Semaphore(12)

    async def read(number):
        system = {"role": "system", "content": "Извлеки данные из счёта. Только JSON."}
        async with slots:
            answer = await caller.chat(
                messages=[system, *picture(b"\x89PNG scan %02d" % number)],
                chat_template_kwargs={"enable_thinking": False},
                temperature=0,
                top_k=1,
                seed=42,
            )
        return json.loads(answer.content)

    return await asyncio.gather(*map(read, range(37)))


ALIAS = "match: document-parser\nextends: qwen3.5\nreproducible: "


async def test_37_invoices_drift_under_batching_and_the_drift_is_named(pair):
    _, caller = await pair("vllm", "document-parser", Batcher(), policy=ALIAS)
    assert await invoices(caller) != await invoices(caller)
    assert await caller.findings() == {"greedy_drift": "confirmed"}


async def test_37_invoices_read_the_same_when_exclusive(pair):
    upstream, caller = await pair("vllm", "document-parser", Batcher(), policy=ALIAS + "exclusive")
    assert await invoices(caller) == await invoices(caller)
    assert upstream.most_busy == 1
    assert len({body["cache_salt"] for body in upstream.bodies}) == 74
    assert await caller.findings() == {}


async def test_37_invoices_read_the_same_from_two_proxies_that_share_a_store(store, pair):
    options = {"policy": ALIAS + "pinned", "store": store}
    upstream, one = await pair("vllm", "document-parser", Batcher(), **options)
    _, other = await pair("vllm", "document-parser", Batcher(), **options)
    runs = [*await asyncio.gather(invoices(one), invoices(other)), await invoices(one)]
    assert runs[0] == runs[1] == runs[2]
    assert len({invoice["scan"] for invoice in runs[0]}) == 37
    assert upstream.most_busy > 1
