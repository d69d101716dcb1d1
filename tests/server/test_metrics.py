import itertools

from tests.support.servers import document, says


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


async def test_a_caller_cannot_mint_labels(server, proxy):
    caller = await proxy(await server(models=[f"m{number}" for number in range(70)]))
    for model in ("m0", "m63", "m64", "made-up"):
        await caller.chat(model=model)
    assert await caller.metric("requests_total", model="unknown") == 2
    assert b"made-up" not in (await caller.get("/metrics")).body


async def test_where_the_list_is_locked_a_model_is_named_once_it_has_answered(server, proxy):
    upstream = await server(
        script=lambda b: says("A")(b) if b["model"] == "smol" else document({}, 404)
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
