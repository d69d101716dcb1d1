"""What a Responses or Messages request becomes in chat, and what is refused or reported."""

import asyncio
import copy
import json
import re

import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from sampleguard.apis import MESSAGES, RESPONSES, api_at
from sampleguard.errors import ApiError
from tests.support.callers import HI, until
from tests.support.data import recordings
from tests.support.servers import (
    CUT,
    DONE,
    chunk,
    counting,
    gated,
    openarc_says,
    says,
    stream,
    whole,
)

BODIES = {"responses": {"input": "Hi"}, "messages": {"messages": HI, "max_tokens": 500}}
PNG = "data:image/png;base64,AAAA"
PICTURE = {"type": "image_url", "image_url": {"url": PNG}}


async def ask(caller, api, headers=None, **fields):
    body = {"model": caller.model, **BODIES[api], **fields}
    return await caller.post(f"/v1/{api}", body, headers=headers)


def calling(name, arguments="{}", finish="tool_calls"):
    call = {"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}}
    return lambda _: whole(finish, tool_calls=[call])


@pytest.mark.parametrize(
    ("kind", "version", "settings", "api", "path"),
    [
        ("ovms", "2026.3.0", {}, "messages", "/v3/chat/completions"),
        ("ovms", "2026.3.0", {}, "responses", "/v3/chat/completions"),
        ("ovms", "2026.1.0", {}, "responses", "/v3/chat/completions"),
        ("ollama", "", {}, "messages", "/v1/messages"),
        ("ollama", "", {"translate": True}, "messages", "/v1/chat/completions"),
        ("generic", "", {"translate": True}, "responses", "/v1/chat/completions"),
    ],
)
async def test_the_servers_own_route_is_used_if_it_has_one(
    server, proxy, kind, version, settings, api, path
):
    upstream = await server(kind, version=version)
    answer = await ask(await proxy(upstream, **settings), api)
    assert [each.path for each in upstream.requests if each.method == "POST"][-1] == path
    translated = "api=chat (translated)" in answer.headers.get("X-Sampleguard-Changes", "")
    assert translated == ("chat" in path)


async def test_responses_in_the_chat_form(pair):
    upstream, caller = await pair(translate=True)
    image = {"type": "input_image", "image_url": PNG}
    answer = await ask(
        caller,
        "responses",
        instructions="Help.",
        input=[{"role": "user", "content": [image]}],
        text={"format": {"type": "json_schema", "name": "n", "schema": {"type": "object"}}},
        tools=[{"type": "web_search_preview"}],
        tool_choice="auto",
        max_output_tokens=1,
        seed=5,
        store=False,
    )
    assert upstream.bodies == [
        {
            "model": "smol",
            "messages": [
                {"role": "system", "content": "Help."},
                {"role": "user", "content": [PICTURE]},
            ],
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "n", "schema": {"type": "object"}},
            },
            "max_tokens": 1,
            "seed": 5,
        }
    ]
    assert answer.headers["X-Sampleguard-Ignored"] == "tools.web_search"
    assert answer.json["incomplete_details"] == {"reason": "max_output_tokens"}


async def test_a_namespace_is_flattened_and_restored(pair):
    upstream, caller = await pair(script=calling("goals__get"), translate=True)
    tools = [{"type": "namespace", "name": "goals", "tools": [{"type": "function", "name": "get"}]}]
    (call,) = (await ask(caller, "responses", tools=tools)).json["output"]
    assert (call["namespace"], call["name"]) == ("goals", "get")
    await ask(caller, "responses", tools=tools, input=[*HI, call])
    sent = upstream.bodies[1]
    assert sent["tools"][0]["function"]["name"] == "goals__get"
    assert sent["messages"][1]["tool_calls"][0]["function"]["name"] == "goals__get"


async def answered(caller, **fields):
    """The one item of a streamed reply, whose events must all be of the SDK's own types."""
    events = (await ask(caller, "responses", stream=True, **fields)).events
    for event in events:
        TypeAdapter(ResponseStreamEvent).validate_python(event)
    (item,) = events[-1]["response"]["output"]
    return item


def streaming_call(name, arguments):
    call = {"index": 0, "id": "c", "function": {"name": name, "arguments": arguments}}
    return lambda _: stream(chunk(tool_calls=[call]), chunk("tool_calls"), DONE)


@pytest.mark.parametrize(
    ("arguments", "text"), [('{"input":"a\\n\\"b\\""}', 'a\n"b"'), ('{"patch":1}', '{"patch":1}')]
)
async def test_a_custom_tool_is_a_function_of_one_string(pair, arguments, text):
    upstream, caller = await pair(script=streaming_call("code__run", arguments), translate=True)
    tool = {"type": "custom", "name": "run", "format": {"type": "grammar", "definition": "a: B"}}
    space = {"type": "namespace", "name": "code", "tools": [tool]}
    items = [{"type": "additional_tools", "role": "developer", "tools": [space]}, *HI]
    call = await answered(caller, input=items)
    named = [call[key] for key in ("type", "namespace", "name", "input")]
    assert named == ["custom_tool_call", "code", "run", text]
    result = {"type": "custom_tool_call_output", "call_id": call["call_id"], "output": "Done."}
    await answered(caller, input=[*items, call, result, items[0]])
    (offered,), (_, turn, output) = upstream.bodies[1]["tools"], upstream.bodies[1]["messages"]
    assert offered["function"]["description"].endswith("a: B")
    assert offered["function"]["parameters"]["required"] == ["input"]
    assert json.loads(turn["tool_calls"][0]["function"]["arguments"]) == {"input": text}
    assert output == {"role": "tool", "tool_call_id": "c", "content": "Done."}


async def test_what_the_callers_tool_search_finds_is_offered(pair):
    script = streaming_call("tool_search", '{"query":"tide"}')
    upstream, caller = await pair(script=script, translate=True)
    tools = [{"type": "tool_search", "execution": "client"}]
    call = await answered(caller, tools=tools)
    assert (call["type"], call["arguments"]) == ("tool_search_call", {"query": "tide"})
    found = {"type": "tool_search_output", "call_id": "c", "execution": "client"}
    found["tools"] = [{"type": "function", "name": "tide"}]
    await answered(caller, tools=tools, input=[*HI, call, found])
    sent = upstream.bodies[1]
    assert [tool["function"]["name"] for tool in sent["tools"]] == ["tool_search", "tide"]
    assert sent["messages"][1]["tool_calls"][0]["function"]["arguments"] == '{"query":"tide"}'
    assert sent["messages"][2]["content"] == "Tools found: tide."
    hosted = await ask(caller, "responses", tools=[{"type": "tool_search"}], stream=True)
    assert hosted.headers["X-Sampleguard-Ignored"] == "tools.tool_search"


@pytest.mark.parametrize("store", [None, False])
async def test_an_answer_can_be_referred_to_unless_store_was_false(pair, store):
    upstream, caller = await pair("openarc", "Qwen3-8B", openarc_says("Hm", "</think>", "Twelve."))
    first = await ask(caller, "responses", stream=True, store=store)
    items = first.events[-1]["response"]["output"]
    references = [{"type": "item_reference", "id": item["id"]} for item in items]
    second = await ask(caller, "responses", input=[*HI, *references, *HI])
    if store is False:
        assert (second.status, "`store: false`" in second.error["message"]) == (400, True)
    else:
        assert upstream.bodies[1]["messages"][1] == {"role": "assistant", "content": "Twelve."}


@pytest.mark.parametrize("caller_leaves", [False, True])
async def test_half_an_answer_can_be_referred_to(pair, caller_leaves):
    ending = asyncio.Event() if caller_leaves else CUT
    half = chunk(content="Half")
    upstream, caller = await pair(script=lambda _: stream(half, ending), translate=True)
    asked = {"model": "smol", "input": "Hi", "stream": True}
    async with caller.sdk() as sdk, await sdk.responses.create(**asked) as events:
        while (event := await anext(events)).type != "response.output_text.delta":
            pass
        if not caller_leaves:
            with pytest.raises(openai.APIError):
                await anext(events)
    await until(lambda: not upstream.busy)
    upstream.script = says("Twelve.")
    reference = {"type": "item_reference", "id": event.item_id}
    key = {"Authorization": "Bearer none"}
    assert (await ask(caller, "responses", key, input=[*HI, reference, *HI])).status == 200
    assert upstream.bodies[-1]["messages"][1] == {"role": "assistant", "content": "Half"}


async def test_messages_in_the_chat_form(pair):
    upstream, caller = await pair(translate=True)
    source = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
    result = {
        "type": "tool_result",
        "tool_use_id": "a",
        "content": [{"type": "image", "source": source}],
    }
    system = ["x-anthropic-billing-header: cch=1f3;", "Help.", "Be brief."]
    await ask(
        caller,
        "messages",
        {"x-api-key": "secret"},
        system=[{"type": "text", "text": text} for text in system],
        messages=[
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look"}]},
            {"role": "user", "content": [{"type": "text", "text": "Well?"}, result]},
        ],
        tools=[{"name": "look", "input_schema": {"type": "object"}}],
        tool_choice={"type": "tool", "name": "look", "disable_parallel_tool_use": True},
    )
    sent, function = upstream.bodies[0], {"name": "look", "arguments": "{}"}
    calls = [{"id": "a", "type": "function", "function": function}]
    assert sent["messages"] == [
        {"role": "system", "content": "Help.\n\nBe brief."},
        {"role": "assistant", "content": "", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": [PICTURE]},
        {"role": "user", "content": "Well?"},
    ]
    assert (sent["tool_choice"]["function"], sent["parallel_tool_calls"]) == (
        {"name": "look"},
        False,
    )
    assert upstream.requests[-1].headers["Authorization"] == "Bearer secret"


@pytest.mark.parametrize(
    ("api", "fields", "thinks"),
    [
        (
            "messages",
            {"thinking": {"type": "disabled"}, "output_config": {"effort": "high"}},
            False,
        ),
        ("messages", {"thinking": {"type": "adaptive"}}, True),
        ("responses", {"reasoning": {"effort": "none"}}, False),
    ],
)
async def test_the_thinking_switch_reaches_the_template(pair, api, fields, thinks):
    upstream, caller = await pair("openarc", "Qwen3-8B")
    await ask(caller, api, **fields)
    assert upstream.bodies[0]["chat_template_kwargs"] == {"enable_thinking": thinks}


async def test_the_callers_thinking_budget_ends_the_thinking(pair):
    def script(body):
        thinks = body["chat_template_kwargs"]["enable_thinking"]
        return openarc_says(*(["Hm. "] * 99 if thinks else ["Twelve."]))(body)

    _, caller = await pair("openarc", "qwen3.8-27b", script)
    answer = await ask(caller, "messages", thinking={"type": "enabled", "budget_tokens": 3})
    thought, text = answer.json["content"]
    assert (thought["thinking"].count("Hm."), text["text"]) == (3, "Twelve.")


async def test_a_stop_sequence_is_named(pair):
    _, caller = await pair("openarc", "Qwen2.5-7B", openarc_says("One", " and", " two"))
    message = (await ask(caller, "messages", stop_sequences=["x", " and"])).json
    assert message["content"] == [{"type": "text", "text": "One"}]
    assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", " and")


async def test_a_cut_call_is_left_out_of_a_message(pair):
    _, caller = await pair(script=calling("look", '{"at": "th', "length"), translate=True)
    message = (await ask(caller, "messages", tools=[{"name": "look"}])).json
    assert (message["content"], message["stop_reason"]) == ([], "max_tokens")


@pytest.mark.parametrize("api", BODIES)
async def test_a_pin_serves_a_stream_and_a_whole_reply(pair, api):
    policy = "match: '*'\nreproducible: pinned"
    upstream, caller = await pair(script=counting(), policy=policy, translate=True)
    for streamed in (False, True):
        assert b"1 socks" in (await ask(caller, api, temperature=0, stream=streamed)).body
    assert len(upstream.bodies) == 1


@pytest.mark.parametrize(
    ("api", "fields", "named"),
    [
        ("responses", {"previous_response_id": "resp_1"}, "send the whole conversation"),
        ("responses", {"tools": [{"type": "shell"}]}, "'tools[0]' has the type 'shell'"),
        ("responses", {"input": [{"role": "user", "content": 5}]}, "'input[0].content' must be"),
        ("responses", {"input": []}, "'input' must hold"),
        ("responses", {"tool_choice": "required"}, "none can be offered"),
        ("messages", {"tools": [{"type": "bash_20250124"}]}, "'bash_20250124'"),
        ("messages", {"messages": [*HI, {"role": "assistant", "content": "{"}]}, "'messages[1]'"),
        ("messages", {"tool_choice": {"type": "tool", "name": "a"}}, "'tool_choice' names"),
    ],
)
async def test_what_chat_cannot_express_is_refused_by_name(pair, api, fields, named):
    upstream, caller = await pair("openarc")
    answer = await ask(caller, api, **fields)
    assert (answer.status, upstream.bodies) == (400, [])
    assert named in answer.error["message"]


AGENTS = [each for each in recordings("agent-requests") if "count" not in each["path"]]


@given(st.sampled_from(AGENTS), st.data())
def test_any_field_of_any_type_is_translated_or_refused(recorded, data):
    holder = body = copy.deepcopy(recorded["json"])
    while True:
        keys = list(holder) if isinstance(holder, dict) else range(len(holder))
        inner = holder[key := data.draw(st.sampled_from(keys))]
        if not (inner and isinstance(inner, dict | list) and data.draw(st.integers(0, 3))):
            break
        holder = inner
    holder[key] = data.draw(st.sampled_from([None, 1, "", "x", [], [1], [{}], {}, {"type": 1}]))
    api = api_at(recorded["path"].partition("?")[0])
    assert api in (MESSAGES, RESPONSES)
    try:
        outcome = bool(api.translate(body).body["messages"])
    except ApiError as error:
        outcome = error.status == 400
    assert outcome


async def test_a_stream_that_breaks_raises_in_each_sdk(pair):
    _, caller = await pair(script=lambda _: stream(chunk(content="Half"), CUT), translate=True)
    async with caller.sdk() as gpt, caller.anthropic() as claude:
        events = await gpt.responses.create(model="smol", input="Hi", stream=True)
        with pytest.raises(openai.APIError, match="broke the connection"):
            [event async for event in events]
        events = await claude.messages.create(model="smol", **BODIES["messages"], stream=True)
        with pytest.raises(anthropic.APIStatusError, match="broke the connection"):
            [event async for event in events]


async def test_an_overflow_is_worded_as_each_agent_needs_it(pair):
    _, caller = await pair("openarc", policy="match: '*'\ncontext: 100")
    long = [{"role": "user", "content": "word " * 900}]
    message = (await ask(caller, "messages", messages=long)).error["message"]
    assert re.match(r"prompt is too long: \d{3,} tokens > 100 maximum", message)
    answer = await ask(caller, "responses", {"User-Agent": "codex_exec/1"}, input=long, stream=True)
    assert (answer.status, answer.error["param"]) == (400, "input")
    assert answer.error["code"] == "context_length_exceeded"


async def test_counting_tokens_takes_no_slot(pair):
    gate = asyncio.Event()
    upstream, caller = await pair("openarc", script=gated(gate))
    running = asyncio.create_task(caller.chat())
    await until(lambda: upstream.busy)
    async with asyncio.timeout(20), caller.anthropic() as sdk:
        short = await sdk.messages.count_tokens(model="smol", messages=HI)
        long = await sdk.messages.count_tokens(model="smol", messages=HI, system="word " * 100)
    assert 100 <= long.input_tokens - short.input_tokens <= 150
    gate.set()
    await running


async def test_an_alias_reaches_its_model_unless_the_server_has_that_name(server, proxy):
    upstream = await server("openarc", ["claude-own", "Qwen3-8B"], says("Twelve."))
    caller = await proxy(upstream, "match: qwen3-*\naliases: ['claude-*', gpt-5-mini]")
    answer = await ask(caller, "messages", model="claude-haiku-4-5")
    assert answer.json["model"] == "claude-haiku-4-5"
    assert "model=renamed (alias)" in answer.headers["X-Sampleguard-Changes"]
    await caller.chat(model="claude-own")
    assert [body["model"] for body in upstream.bodies] == ["Qwen3-8B", "claude-own"]
    listed = [model["id"] for model in (await caller.get("/v1/models")).json["data"]]
    assert listed == ["claude-own", "Qwen3-8B", "gpt-5-mini"]
