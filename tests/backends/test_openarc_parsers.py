"""OpenArc since September 2026: each recorded exchange, bare and behind the proxy."""

import json

import pytest

from tests.support.callers import Answer, until
from tests.support.data import recording, recordings
from tests.support.servers import recorded, whole

EXCHANGES = [each for each in recordings("openarc-parsers") if "right" in each]
TOOLS = [{"type": "function", "function": {"name": "weather"}}]


def name_of(exchange):
    return f"{exchange['parser']}, {exchange['template']}: {exchange['about']}"


# The server has destroyed the text that the right reply needs.
LOST = {
    "None, gemma4_v10: thinking, then an answer",
    "None, gemma4_v10: thinking, then an answer (streamed)",
    "gemma4, gemma4_v10: thinking cut by max_tokens (streamed)",
    "gemma4, gemma4_v10: thinking after a tool result, where the template opened the channel"
    " (streamed)",
    *(
        f"gemma4, gemma4_v10: {about}{form}"
        for about in (
            "a string argument with a newline, quotes, a comma and angle brackets",
            "arguments that are not strings",
        )
        for form in ("", " (streamed)")
    ),
}


def right_parts(answer, right):
    """The parts of `right` that this answer has."""
    failed = answer.status != 200 or "error" in (answer.events or [{}])[-1]
    if "error" in right or "refused" in right:
        return set(right) if failed else set()
    reasoning, content, finish = answer.parts()
    got = {
        "reasoning": reasoning.strip(),
        "content": content.strip(),
        "calls": answer.calls,
        "finish": finish,
        "cut_call": not content.strip() and not reasoning.strip(),
    }
    return {part for part, value in right.items() if got[part] == value}


async def behind_the_proxy(server, proxy, exchange, *, status=None):
    asked, at = exchange["request"]["json"], EXCHANGES.index(exchange)
    twins = EXCHANGES[at - at % 2 :]
    upstream = await server("openarc", [asked["model"]], lambda b: recorded(twins[b["stream"]]))
    parser = {"tool_call_parser": exchange["parser"], "model_type": exchange["served_as"]}
    upstream.openarc.details = parser | (status or {})
    return await (await proxy(upstream)).post("/v1/chat/completions", asked)


def bare(exchange):
    return Answer(exchange["response"]["status"], {}, exchange["response"]["body"].encode())


@pytest.mark.parametrize("exchange", EXCHANGES, ids=name_of)
@pytest.mark.slow
async def test_each_exchange_is_right_or_at_least_no_worse_than_bare(server, proxy, exchange):
    right = exchange["right"]
    ours = right_parts(await behind_the_proxy(server, proxy, exchange), right)
    assert ours >= right_parts(bare(exchange), right)
    assert (ours == set(right)) == (name_of(exchange) not in LOST)


@pytest.mark.parametrize("exchange", [each for each in EXCHANGES if each["parser"]], ids=name_of)
@pytest.mark.slow
async def test_with_an_unknown_parser_no_exchange_is_worse_than_bare(server, proxy, exchange):
    answer = await behind_the_proxy(server, proxy, exchange, status={"tool_call_parser": "new"})
    assert right_parts(answer, exchange["right"]) >= right_parts(bare(exchange), exchange["right"])


@pytest.mark.parametrize(
    ("model", "details", "streamed"),
    [
        ("qwen3.8-27b-int4", {}, True),
        ("Qwen3-8B", {}, False),  # August's OpenArc destroys a streamed JSON call.
        ("Qwen3-8B", {"tool_call_parser": "hermes"}, True),
    ],
)
async def test_tools_turn_streaming_off_only_where_it_destroys_calls(
    server, proxy, model, details, streamed
):
    upstream = await server("openarc", [model])
    upstream.openarc.details = details
    await (await proxy(upstream)).chat(tools=TOOLS, stream=True)
    assert upstream.bodies[0]["stream"] is streamed


@pytest.mark.parametrize(
    ("model", "has", "needs"),
    [("qwen3.8-27b-int4", None, "qwen35"), ("gemma4-31b", "hermes", "gemma4")],
)
async def test_the_operator_is_told_which_parser_to_set(server, proxy, log, model, has, needs):
    refusal = recorded(recording("openarc-parsers", "tools with no parser configured"))
    upstream = await server("openarc", [model], lambda _: refusal)
    upstream.openarc.details = {"tool_call_parser": has}
    caller, flag = await proxy(upstream), f"--tool-call-parser {needs}"
    await until(lambda: any(flag in line["event"] for line in log))
    answer = await caller.chat(tools=TOOLS)
    assert (answer.status, flag in answer.error["message"]) == (400, True)


async def test_openarcs_own_defaults_come_before_the_bundled_ones(server, proxy):
    upstream = await server("openarc", ["Qwen3-8B"], lambda _: whole(content="Twelve."))
    own = {"sampler_config": {"temperature": 0.25}}
    upstream.openarc.details = {"tool_call_parser": "hermes", "model_config_blocks": own}
    await (await proxy(upstream)).chat()
    assert (upstream.bodies[0]["temperature"], upstream.bodies[0]["top_k"]) == (0.25, 20)


@pytest.mark.parametrize("enforces", [False, True])
async def test_json_is_left_to_a_version_that_enforces_it(server, proxy, enforces):
    about = "GET /openapi.json, cut down to the request schemas"
    schemas = json.loads(recording("openarc-parsers", about)["response"]["body"])
    if enforces:
        chat = schemas["components"]["schemas"]["OpenAIChatCompletionRequest"]
        chat["properties"]["response_format"] = {}
    upstream = await server("openarc")
    upstream.answers["/openapi.json"] = schemas
    answer = await (await proxy(upstream)).chat(response_format={"type": "json_object"})
    assert ("(not_enforced)" in answer.headers["X-Sampleguard-Changes"]) != enforces
