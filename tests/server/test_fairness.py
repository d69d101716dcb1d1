"""No caller can stall, starve, unload or read the others."""

import asyncio
import base64
import io
import json
import time

import pytest
from PIL import Image

from sampleguard.models.chat_template import ChatTemplate
from sampleguard.sampling.conversation import fitting
from tests.support.callers import HI, until
from tests.support.images import data_url, image_bytes, image_part
from tests.support.servers import counting, gated, says
from tests.support.templates import write_model

BATCH, CHAT = {"User-Agent": "OpenAI/Python"}, {"User-Agent": "Mozilla/5.0"}
MANY = [{"role": ("user", "assistant")[at % 2], "content": "Two words"} for at in range(2001)]


@pytest.fixture
def renders(monkeypatch):
    """The number of messages in each render of a caller's conversation."""
    sizes, render = [], ChatTemplate.render

    def counted(self, variables, *given, **options):
        sizes.append(len(variables["messages"]))
        return render(self, variables, *given, **options)

    monkeypatch.setattr(ChatTemplate, "render", counted)
    return sizes


async def test_a_wrong_key_is_refused_before_anything_is_rendered(server, proxy, tmp_path, renders):
    write_model(tmp_path / "smol", "gemma4")
    upstream = await server("openarc")
    upstream.key = "right"
    caller = await proxy(upstream, models=tmp_path)
    answer = await caller.chat({"Authorization": "Bearer wrong"}, messages=MANY)
    assert (answer.status, len(MANY) in renders) == (401, False)


@pytest.mark.parametrize("messages", [MANY, MANY[:999]])
async def test_costly_requests_leave_a_thread_for_others(pair, tmp_path, renders, messages):
    write_model(tmp_path / "smol", "gemma4")
    _, caller = await pair("openarc", models=tmp_path)
    crowd = [asyncio.create_task(caller.chat(BATCH, messages=messages)) for _ in range(6)]
    await until(lambda: len(messages) in renders)
    ordinary = await caller.chat(CHAT, messages=[{"role": "user", "content": "sock " * 16_000}])
    assert (ordinary.status, any(each.done() for each in crowd)) == (200, False)
    for each in crowd:
        each.cancel()


@pytest.mark.slow
async def test_two_costly_callers_do_not_hold_up_a_photograph(server, proxy, tmp_path, renders):
    write_model(tmp_path / "smol", "gemma4")
    upstream = await server("openarc")
    upstream.openarc.details = {"model_type": "vlm"}
    caller = await proxy(upstream, models=tmp_path)
    photograph = image_part(data_url(image_bytes(size=(1920, 1080))))
    crowd = [asyncio.create_task(caller.chat(each, messages=MANY)) for each in (BATCH, CHAT)]
    await until(lambda: renders.count(len(MANY)) == 2)
    answer = await caller.chat(messages=[{"role": "user", "content": [photograph]}])
    assert (answer.status, any(each.done() for each in crowd)) == (200, False)
    for each in crowd:
        each.cancel()


async def test_time_that_others_took_is_not_counted_against_a_render(pair, tmp_path, monkeypatch):
    write_model(tmp_path / "smol", "qwen3")
    _, caller = await pair("openarc", models=tmp_path)
    await caller.chat()
    render = ChatTemplate.render
    monkeypatch.setattr(fitting, "_SECONDS", 0.2)
    monkeypatch.setattr(
        ChatTemplate,
        "render",
        lambda *given, **options: time.sleep(0.3) or render(*given, **options),
    )
    assert (await caller.chat()).status == 200


async def test_a_long_conversation_is_not_rendered_for_each_repair(pair, tmp_path, renders):
    write_model(tmp_path / "smol", "qwen3_8")
    upstream, caller = await pair("openarc", models=tmp_path)
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{cut"}}
    turn = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Done"}]
    late = [{"role": "developer", "content": "Be brief."}, {"role": "system", "content": "Yes."}]
    answer = await caller.chat(messages=[*HI, *turn * 600, *late, *HI])
    assert (answer.status, len(upstream.bodies[0]["messages"]) > 1200) == (200, True)
    assert sum(size > 1000 for size in renders) == 2


async def refer(caller, times, made_by, asked_by, **more):
    asked = {"model": "smol", "input": "Hi"}
    made = await caller.post("/v1/responses", asked, headers={"Authorization": made_by})
    items = [{"type": "item_reference", "id": made.json["output"][0]["id"], **more}] * times
    asked["input"] = [*HI, *items, *HI]
    return await caller.post("/v1/responses", asked, headers={"Authorization": asked_by})


@pytest.mark.parametrize(("times", "status"), [(3, 200), (1000, 413)])
@pytest.mark.parametrize("more", [{}, {"role": "assistant"}])
async def test_what_a_request_refers_to_counts_towards_its_size(pair, times, status, more):
    _, caller = await pair("openarc", script=says("sock " * 40_000))
    assert (await refer(caller, times, "Bearer a", "Bearer a", **more)).status == status


async def test_an_answer_cannot_be_referred_to_under_another_key(pair):
    upstream, caller = await pair("openarc", script=says("A secret."))
    assert (await refer(caller, 1, "Bearer a", "Bearer b")).status == 400
    assert "secret" not in json.dumps(upstream.bodies)


async def test_a_thin_image_does_not_become_a_huge_one(server, proxy):
    upstream = await server("openarc")
    upstream.openarc.details = {"model_type": "vlm"}
    caller = await proxy(upstream)
    thin = image_part(data_url(image_bytes(size=(100_000, 1))))
    await caller.chat(messages=[{"role": "user", "content": [thin]}])
    url = upstream.bodies[0]["messages"][0]["content"][0]["image_url"]["url"]
    assert Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).size == (4096, 21)


SCHEMA = {"type": ["string", "null"], "title": "Socks"}


@pytest.mark.parametrize("kind", ["llm", "vlm"])
@pytest.mark.parametrize(
    "content",
    [SCHEMA, [SCHEMA], [{"type": {}, "text": "Socks"}], {"result": {"output": [SCHEMA]}}],
)
async def test_content_whose_type_is_no_string_unloads_nothing(server, proxy, kind, content):
    upstream = await server("openarc")
    upstream.openarc.details = {"model_type": kind}
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    turns = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": content}]
    answer = await (await proxy(upstream)).chat(messages=[*HI, *turns])
    assert (answer.status, upstream.openarc.failures) == (200, 0)
    assert "Socks" in json.dumps(upstream.bodies)


async def queued(caller, headers, seeds):
    tasks, queue = [], caller.proxy.core.queue
    for seed in seeds:
        count = queue.running + queue.waiting
        tasks.append(asyncio.create_task(caller.chat(headers, seed=seed)))
        await until(lambda n=count: queue.running + queue.waiting > n or any(map(done, tasks)))
    return tasks


def done(task):
    return task.done()


@pytest.mark.parametrize("other", [CHAT, BATCH | {"Authorization": "Bearer other"}])
async def test_callers_take_turns_each_in_its_own_order(pair, other):
    upstream, caller = await pair("openarc", script=gated(gate := asyncio.Event(), counting()))
    batch = await queued(caller, BATCH, range(1, 17))
    chats = await queued(caller, other, (101, 102))
    gate.set()
    first, *_ = await asyncio.gather(*batch, *chats)
    assert [body["seed"] for body in upstream.bodies] == [1, 101, 2, 102, *range(3, 17)]
    rows = (await caller.get("/sampleguard/status")).json["recent_requests"]
    behind = {row["seed"]: row["behind"] for row in rows}
    assert (behind[1], behind[101]) == ([], [first.headers["X-Sampleguard-Request-Id"]])


async def test_a_withdrawn_request_costs_no_turn(pair):
    upstream, caller = await pair("openarc", script=gated(gate := asyncio.Event(), counting()))
    batch = await queued(caller, BATCH, range(1, 9))
    (edit,) = await queued(caller, CHAT, [100])
    for seed in range(101, 106):
        old, (edit,) = edit, await queued(caller, CHAT, [seed])
        old.cancel()
        await until(lambda: caller.proxy.core.queue.waiting == 8)
    gate.set()
    await asyncio.gather(*batch, edit)
    assert [body["seed"] for body in upstream.bodies] == [1, 105, *range(2, 9)]


async def test_a_request_to_another_model_does_not_undo_the_turns(server, proxy):
    held = gated(gate := asyncio.Event(), counting())

    async def script(body):
        return await held(body) if body["model"] == "smol" else says("A")(body)

    caller = await proxy(upstream := await server("openarc", ["smol", "other"], script))
    batch = await queued(caller, BATCH, range(1, 6))
    for _ in range(8):
        await caller.chat(BATCH, model="other")
    chat = await queued(caller, CHAT, [101])
    gate.set()
    await asyncio.gather(*batch, *chat)
    seeds = [body["seed"] for body in upstream.bodies if body["model"] == "smol"]
    assert seeds == [1, 101, 2, 3, 4, 5]


async def test_a_batch_that_fills_the_queue_does_not_shut_others_out(pair):
    _, caller = await pair("openarc", script=gated(gate := asyncio.Event()), max_waiting=3)
    batch = await queued(caller, BATCH, range(1, 5))
    chat = asyncio.create_task(caller.chat(CHAT))
    assert (await batch[-1]).error["code"] == "queue_full"
    gate.set()
    assert [each.status for each in await asyncio.gather(chat, *batch[:-1])] == [200] * 4


@pytest.mark.parametrize("policy", [None, "match: qwen2.5-7b\nstop_loops: true"])
async def test_a_reply_that_the_proxy_cuts_reports_its_prompt(pair, policy):
    script = says(*["Round we go. "] * 400, "END", "More.")
    _, caller = await pair("openarc", "qwen2.5-7b", script, policy=policy)
    answer = await caller.chat(stop="END", messages=[{"role": "user", "content": "sock " * 1000}])
    assert 900 < answer.usage["prompt_tokens"] < 1400
