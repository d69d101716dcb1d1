import pytest
from aiohttp import web

from tests.support.callers import HI
from tests.support.servers import whole

QWEN = "qwen3.8-27b-int4"
OFF = [
    {"chat_template_kwargs": {"enable_thinking": False}},
    {"chat_template_kwargs": {"enable_thinking": "false"}},
    {"chat_template_kwargs": {"thinking": False}},
    {"enable_thinking": False},
    {"think": False},
    {"thinking": {"type": "disabled"}},
    {"thinking": {"type": "between_tools"}},
    {"reasoning_effort": "none"},
    {"reasoning": {"effort": "none"}},
    {"reasoning": {"enabled": False}},
]


def policy(**reasoning):
    keys = "".join(f"  {key}: {value}\n" for key, value in reasoning.items())
    return f"match: smol\nreasoning:\n{keys}"


@pytest.mark.parametrize("off", OFF)
async def test_every_spelling_of_off_is_written_as_the_template_reads_it(pair, off):
    upstream, caller = await pair("openarc", QWEN)
    answer = await caller.chat(**off)
    (body,) = upstream.bodies
    assert body["chat_template_kwargs"]["enable_thinking"] is False
    assert (body["temperature"], body["presence_penalty"]) == (0.7, 1.5)
    assert answer.headers["X-Sampleguard-Policy"] == "qwen3.8; mode=non-thinking"


@pytest.mark.parametrize("off", OFF)
async def test_ollama_is_told_by_effort(pair, off):
    upstream, caller = await pair("ollama", QWEN, strict=True)
    await caller.chat(**off)
    (body,) = upstream.bodies
    assert body.get("reasoning", {"effort": body.get("reasoning_effort")})["effort"] == "none"


async def test_with_no_switch_the_models_own_mode_picks_the_defaults(pair):
    upstream, caller = await pair("openarc", QWEN)
    await caller.chat()
    (body,) = upstream.bodies
    assert (body["temperature"], body["top_p"], body["presence_penalty"]) == (1, 0.95, 0)
    assert body["chat_template_kwargs"] == {"enable_thinking": True}


@pytest.mark.parametrize(
    ("asked", "sent"), [("minimal", "low"), ("high", "xhigh"), ("?", "medium")]
)
async def test_an_effort_becomes_the_nearest_that_the_template_takes(pair, asked, sent):
    upstream, caller = await pair("openarc", QWEN)
    await caller.chat(reasoning_effort=asked)
    kwargs = upstream.bodies[0]["chat_template_kwargs"]
    assert kwargs == {"reasoning_effort": sent, "enable_thinking": True}


@pytest.mark.parametrize(
    ("reasoning", "kwargs"),
    [
        ({"switch": "thinking"}, {"thinking": False}),
        ({"switch": "thinking_budget"}, {"thinking_budget": 0}),
        (
            {"switch": "reasoning_effort", "efforts": "[no_think, high]"},
            {"reasoning_effort": "no_think"},
        ),
    ],
)
async def test_each_model_gets_its_own_switch(pair, reasoning, kwargs):
    upstream, caller = await pair("ovms", policy=policy(when="by_default", **reasoning))
    await caller.chat(think=False)
    assert upstream.bodies[0]["chat_template_kwargs"] == kwargs


@pytest.mark.parametrize(
    ("switch", "words"), [("slash", "/no_think"), ("system_prompt", "detailed thinking off")]
)
async def test_a_switch_that_is_text_goes_in_the_system_message(pair, switch, words):
    upstream, caller = await pair(policy=policy(when="by_default", switch=switch))
    await caller.chat(reasoning_effort="none")
    assert upstream.bodies[0]["messages"] == [{"role": "system", "content": words}, *HI]


@pytest.mark.parametrize(("slash", "mode"), [("anywhere", "non-thinking"), ("system", "thinking")])
async def test_no_think_counts_only_where_the_model_honours_it(pair, slash, mode):
    _, caller = await pair(policy=policy(when="by_default", slash=slash))
    answer = await caller.chat(messages=[{"role": "user", "content": "Hi /no_think"}])
    assert answer.headers["X-Sampleguard-Policy"] == f"mine; mode={mode}"


async def test_a_policy_can_choose_the_mode_for_callers_who_do_not(pair):
    upstream, caller = await pair(policy=policy(when="by_default", default="false"))
    await caller.chat()
    await caller.chat(think=True)
    switches = [body["chat_template_kwargs"]["enable_thinking"] for body in upstream.bodies]
    assert switches == [False, True]


async def test_a_wish_that_the_model_cannot_grant_is_reported_and_harms_nothing(pair):
    upstream, caller = await pair("ollama", policy=policy(when="never"))
    answer = await caller.chat(reasoning_effort="high")
    assert answer.headers["X-Sampleguard-Ignored"] == "reasoning_effort"
    assert "reasoning_effort" not in upstream.bodies[0]


async def test_a_required_tool_means_no_thinking_on_openarc(pair):
    _, caller = await pair("openarc", QWEN)
    answer = await caller.chat(tools=[{"type": "function"}], tool_choice="required")
    assert answer.headers["X-Sampleguard-Policy"] == "qwen3.8; mode=non-thinking"


@pytest.mark.parametrize("model", ["gemma-4-31b", "qwen3.5-2b"])
@pytest.mark.parametrize(
    ("kind", "mode"), [("ollama", "thinking"), ("llama.cpp", "thinking"), ("vllm", "non-thinking")]
)
async def test_some_servers_turn_thinking_on_when_nobody_asks(pair, kind, mode, model):
    _, caller = await pair(kind, model)
    assert (await caller.chat()).headers["X-Sampleguard-Policy"].endswith(f"mode={mode}")
    off = await caller.chat(think=False)
    assert off.headers["X-Sampleguard-Policy"].endswith("mode=non-thinking")


@pytest.mark.parametrize("kind", ["ollama", "llama.cpp"])
async def test_thinking_that_nobody_asked_for_is_not_made_the_answer(pair, kind):
    _, caller = await pair(kind, "gemma-4-31b", lambda _: whole(reasoning="Hm", content=""))
    assert (await caller.chat()).parts() == ("Hm", "", "stop")


@pytest.mark.parametrize(
    ("model", "engine", "mode"),
    [
        ("qwen3.5-2b", "vlm", "thinking"),
        ("qwen3.5-2b", "llm", "non-thinking"),
        ("gemma-4-31b", "vlm", "non-thinking"),
    ],
)
async def test_openarcs_vision_engine_makes_qwen_think(server, proxy, model, engine, mode):
    async def status(_):
        return web.json_response({"models": [{"model_name": model, "model_type": engine}]})

    upstream = await server("openarc", [model])
    upstream.routes["/openarc/status"] = status
    answer = await (await proxy(upstream)).chat()
    assert answer.headers["X-Sampleguard-Policy"].endswith(f"mode={mode}")


@pytest.mark.parametrize(
    ("kind", "model", "asked", "sent"),
    [
        ("vllm", QWEN, {"effort": "high"}, {"effort": "xhigh"}),
        ("vllm", "gpt-oss-20b", {"effort": "none"}, {"effort": "low"}),
        ("vllm", "qwen3-8b", {"effort": "none"}, {"effort": "none"}),
        ("llama.cpp", "qwen3-8b", {"effort": "none", "enabled": True}, {"enabled": True}),
    ],
)
async def test_the_effort_that_responses_reads_itself_is_fitted(pair, kind, model, asked, sent):
    upstream, caller = await pair(kind, model)
    await caller.post("/v1/responses", {"model": model, "input": "Hi", "reasoning": asked})
    assert upstream.bodies[0].get("reasoning") == sent


async def test_ollamas_messages_is_told_off_in_the_one_word_that_it_knows(pair):
    upstream, caller = await pair("ollama", QWEN)
    relayed = caller.body(thinking={"type": "between_tools"}, temperature=0)
    await caller.post("/v1/messages", relayed)
    assert upstream.bodies[0]["thinking"] == {"type": "disabled"}
