import itertools

import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from tests.support import models
from tests.support.servers import Reply, document, says


async def model_labels(caller):
    families = text_string_to_metric_families((await caller.get("/metrics")).body.decode())
    samples = (sample for family in families for sample in family.samples)
    return {sample.labels["model"] for sample in samples if "model" in sample.labels}


async def repeat_until_suspect(caller, **fields):
    for _ in range(5):
        await caller.chat(temperature=0.7, max_tokens=40, **fields)


async def test_a_request_is_counted_timed_and_logged_once(pair, log):
    _, caller = await pair("openarc", "SmolLM2-135M-Instruct")
    await caller.chat(stream=True)
    await caller.chat(top_p=2)
    model = {"model": "SmolLM2-135M-Instruct"}
    assert await caller.metric("requests_total", api="chat", code="200", **model) == 1
    assert await caller.metric("requests_total", api="chat", code="400", **model) == 1
    assert await caller.metric("errors_total", reason="invalid_value", **model) == 1
    assert await caller.metric("tokens_total", kind="prompt", **model) == 9
    assert await caller.metric("tokens_total", kind="completion", **model) == 2
    assert await caller.metric("request_duration_seconds_count", **model) == 1
    assert await caller.metric("time_to_first_token_seconds_count", **model) == 1
    assert [line["status"] for line in log if line["event"] == "request"] == [200, 400]


async def test_repeats_are_sampled_prompts_seen_again_under_another_seed(pair):
    texts = iter(["A", "A", "A", "B", "A", "A", "A", "A"])
    _, caller = await pair(script=lambda body: says(next(texts))(body))
    await caller.chat(seed=1)
    await caller.chat(seed=1)
    await caller.chat(stream=True, temperature=1.5, logit_bias={"1": 1})
    await caller.chat(seed=2)
    await caller.chat(temperature=0)
    await caller.chat(temperature=0)
    await caller.chat(messages=[{"role": "user", "content": "Another"}])
    assert await caller.metric("repeats_total", outcome="identical") == 1
    assert await caller.metric("repeats_total", outcome="different") == 1


async def test_a_caller_cannot_mint_labels(pair):
    _, caller = await pair()
    for model in ("smol", "made-up"):
        await caller.chat(model=model)
    assert await caller.metric("requests_total", model="unknown") == 1
    assert b"made-up" not in (await caller.get("/metrics")).body


async def test_the_65th_model_is_watched_though_the_metrics_have_64_labels(server, proxy):
    names = [f"m{number:02}" for number in range(70)]
    caller = await proxy(await server("generic", names, models.always_greedy), model=names[64])
    for name in names[:64] + names[65:]:
        await caller.chat(model=name)
    await repeat_until_suspect(caller)
    assert await caller.findings() == {"frozen": "suspected"}
    assert len(await model_labels(caller) - {"unknown"}) == 64
    assert await caller.metric("requests_total") == 69 + 5


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("repeats_name", "watched_as"), [(False, "real"), (True, "unknown")])
@pytest.mark.slow
async def test_with_no_list_of_models_a_callers_name_never_becomes_a_label(
    server, proxy, repeats_name, watched_as, streamed
):
    def script(body):
        reply = models.always_greedy(body)
        name = f'"model": "{body["model"] if repeats_name else "real"}"'.encode()
        pieces = [piece.replace(b'"model": "m"', name) for piece in reply.pieces]
        return Reply(pieces, headers=reply.headers)

    async def no_list(_):
        return web.Response(status=404)

    upstream = await server(script=script)
    upstream.routes["/v1/models"] = no_list
    caller = await proxy(upstream, model=watched_as)
    for number in range(70):
        await caller.chat(model=f"made-up-{number}", temperature=0, stream=streamed)
    await repeat_until_suspect(caller, model="made-up-again", stream=streamed)
    assert await model_labels(caller) | {"unknown"} == {watched_as, "unknown"}
    assert b"made-up" not in (await caller.get("/sampleguard/status")).body
    assert await caller.findings() == {"frozen": "suspected"}


@pytest.mark.parametrize("kind", ["vllm", "ovms", "ollama"])
async def test_where_unknown_names_are_refused_a_model_is_named_once_it_has_answered(
    server, proxy, kind
):
    upstream = await server(
        kind, script=lambda b: says("A")(b) if b["model"] == "smol" else document({}, 404)
    )
    upstream.key = "secret"
    caller = await proxy(upstream)
    for model in ("smol", "made-up"):
        await caller.chat(model=model, headers={"Authorization": "Bearer secret"})
    assert await caller.metric("requests_total", model="smol") == 1
    assert await caller.metric("requests_total", model="unknown") == 1


async def test_no_prompt_reply_key_or_error_body_is_kept(pair, log):
    replies = itertools.cycle([says("SECRET"), lambda _: document({"detail": "SECRET"}, 500)])
    _, caller = await pair("openarc", script=lambda body: next(replies)(body))
    secrets = {"messages": [{"role": "user", "content": "SECRET"}], "stop": "SECRET!"}
    for more in ({}, {}, {"model": "SECRET"}, {"SECRET": float("nan")}, {"SECRET": "\ud83d"}):
        await caller.chat(headers={"Authorization": "Bearer SECRET"}, **secrets, **more)
    shown = [line for line in log if line["log_level"] != "debug"]
    pages = [(await caller.get(path)).body for path in ("/metrics", "/sampleguard/status")]
    assert "SECRET" not in repr([shown, pages])
