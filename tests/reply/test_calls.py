"""Tool calls and control tokens, as a caller of the proxy gets them."""

import json

import pytest

from tests.support.calls import offer
from tests.support.data import DATA
from tests.support.servers import DONE, chunk, openarc_says, says, stream, whole

pytestmark = pytest.mark.parametrize("streamed", [False, True])

CALL = '<tool_call>{"name": "note", "arguments": {"title": "x"}}</tool_call>'
INTEGER, STRING = {"type": "integer"}, {"type": "string"}


def replies(message, finish):
    def script(body):
        if not body.get("stream"):
            return whole(finish, **message)
        calls = [{"index": at, **call} for at, call in enumerate(message.get("tool_calls", ()))]
        return stream(chunk(**message | {"tool_calls": calls}), chunk(finish), DONE)

    return script


def calls_with(arguments, finish="tool_calls"):
    call = {"id": "a1", "type": "function", "function": {"name": "note", "arguments": arguments}}
    return replies({"tool_calls": [call]}, finish)


async def ask(caller, streamed, **fields):
    """The content, the calls and the finish reason."""
    answer = await caller.chat(**fields | {"stream": streamed})
    choices = [choice for each in answer.events or [answer.json] for choice in each["choices"]]
    messages = [choice.get("delta") or choice.get("message") or {} for choice in choices]
    calls = [call for message in messages for call in message.get("tool_calls") or ()]
    assert all(call["id"] for call in calls)
    named = [(call["function"]["name"], call["function"]["arguments"]) for call in calls]
    return answer.content, named, answer.parts()[2]


async def faults(caller):
    kinds = ("invalid_call", "call_as_text", "control_token")
    counts = {kind: await caller.metric("reply_faults_total", kind=kind) for kind in kinds}
    return {kind: count for kind, count in counts.items() if count}


def reported():
    cases = json.loads((DATA / "report-cases.json").read_text())
    kinds = ("a call left as text", "call arguments that are not JSON")
    kinds += ("control text in the answer",)
    cases = cases["cases"] if isinstance(cases, dict) else cases
    return [
        pytest.param(case, id=case["name"])
        for case in cases
        if case["kind"] in kinds and "model" in case
    ]


@pytest.mark.parametrize("case", reported())
async def test_replies_that_users_reported(pair, streamed, case):
    if reply := case.get("server_reply"):
        script = replies(reply["message"], reply["finish_reason"])
    else:
        before, closer, after = case["model_output"].partition("</think>")
        script = openarc_says(*before, *filter(None, [closer]), *after)
    _, caller = await pair(case["server"], case["model"], script)
    got = await ask(caller, streamed, **case["request"])
    if case["kind"] == "control text in the answer":
        assert (got, await faults(caller)) == (("Hello there.", [], "stop"), {"control_token": 1})
    else:
        assert got == ("", [("read_note", '{"title":"shopping"}')], "tool_calls")
        assert await faults(caller) == {}


@pytest.mark.parametrize(
    ("text", "fields", "counted"),
    [
        (CALL.replace("note", "other"), {}, {"call_as_text": 1}),
        ("<function=other></function>", {}, {"call_as_text": 1}),
        (CALL.replace('"x"', "x y"), {}, {"call_as_text": 1}),
        ("<function=note><parameter=title>never closed", {}, {"call_as_text": 1}),
        (CALL, {"tool_choice": "none"}, {}),
        (CALL, {"tools": None}, {}),
        (f"```\n{CALL}\n<eos>\n```", {}, {}),
        ("Qwen writes <tool_call>, and Mistral [TOOL_CALLS], before `<|im_end|>`.", {}, {}),
    ],
)
async def test_text_that_is_no_call_is_delivered_whole(pair, streamed, text, fields, counted):
    _, caller = await pair(script=says(*text))
    assert await ask(caller, streamed, **{"tools": offer()} | fields) == (text, [], "stop")
    assert await faults(caller) == counted


async def test_a_call_with_no_opening_tag_is_found(pair, streamed):
    _, caller = await pair(script=says(*"On it.\n<function=note><parameter=days>7</function>"))
    got = await ask(caller, streamed, tools=offer())
    assert got == ("On it.", [("note", '{"days":7}')], "tool_calls")


@pytest.mark.parametrize(("before", "calls"), [("", []), (CALL, [("note", '{"title":"x"}')])])
async def test_a_call_cut_by_the_limit_finishes_as_length(pair, streamed, before, calls):
    _, caller = await pair(script=says("On it.\n", before, CALL[:50], CALL[50:]))
    assert await ask(caller, streamed, tools=offer(), max_tokens=3) == ("On it.", calls, "length")


async def test_a_closing_think_tag_in_an_argument_survives_openarc(pair, streamed):
    call = ("<tool_call><function=note><parameter=title>a", "</think>", "b</parameter></function>")
    _, caller = await pair("openarc", "qwen3.8-27b", openarc_says("Hm.", "</think>", *call))
    got = await ask(caller, streamed, tools=offer())
    assert got == ("", [("note", '{"title":"a</think>b"}')], "tool_calls")


async def test_arguments_get_the_types_of_their_schema(pair, streamed):
    cases = [
        (INTEGER, "7", 7),
        (STRING, "7", "7"),
        (STRING, 7, "7"),
        ({"type": "boolean"}, "True", True),
        ({"enum": [1, 2]}, "2", 2),
        ({"anyOf": [INTEGER, {"type": "null"}]}, "7", 7),
        ({"anyOf": [INTEGER, {"type": "null"}]}, "None", None),
        ({"anyOf": [INTEGER, STRING]}, "7", "7"),
        ({"$ref": "#/$defs/tree"}, '{"n": "1", "next": {"n": "2"}}', {"n": 1, "next": {"n": 2}}),
        ({"type": "array", "items": INTEGER}, '["1", 2]', [1, 2]),
        ({}, 7, 7),
        ({"type": "object", "additionalProperties": {}}, {"a": True}, {"a": True}),
        ({"$ref": "#/$defs/absent"}, 7, 7),
    ]
    schemas, given, right = ({f"p{n}": c[at] for n, c in enumerate(cases)} for at in range(3))
    tree = {"type": "object", "properties": {"n": INTEGER, "next": {"$ref": "#/$defs/tree"}}}
    tools = offer({"note": {"properties": schemas, "$defs": {"tree": tree}}})
    _, caller = await pair(script=calls_with(json.dumps(given)))
    _, [(_, arguments)], _ = await ask(caller, streamed, tools=tools)
    assert arguments == json.dumps(right, separators=(",", ":"))


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "number"}, "1.50"),
        ({"anyOf": [STRING, {"description": "Anything"}]}, "7"),
        ({"prefixItems": [INTEGER], "items": STRING}, '[1, "a"]'),
        ({"patternProperties": {"^n": INTEGER}, "additionalProperties": STRING}, '{"n": 1}'),
    ],
)
async def test_arguments_that_are_right_keep_their_text(pair, streamed, schema, value):
    arguments = f'{{ "a": {value} }}'
    _, caller = await pair(script=calls_with(arguments))
    got = await ask(caller, streamed, tools=offer({"note": {"properties": {"a": schema}}}))
    assert (got, await faults(caller)) == (("", [("note", arguments)], "tool_calls"), {})


@pytest.mark.parametrize(
    ("given", "delivered"),
    [
        ('{"title": "}"', '{"title":"}"}'),
        ('{"title": "x"}}\n', '{"title":"x"}'),
        ('"{\\"days\\": 7}"', '{"days":7}'),
        ("", "{}"),
        ('{"title": "x', None),
        ('{"title": "x"}{"title": "y"}', None),
        ('{"days": "soon"}', None),
        pytest.param("[" * 5000, None, id="deep"),
    ],
)
async def test_arguments_are_repaired_or_else_counted(pair, streamed, given, delivered):
    _, caller = await pair(script=calls_with(given))
    assert (await ask(caller, streamed, tools=offer()))[1] == [("note", delivered or given)]
    assert await faults(caller) == ({} if delivered else {"invalid_call": 1})


async def test_arguments_cut_by_the_limit_are_not_closed(pair, streamed):
    _, caller = await pair(script=calls_with('{"days": 1', "length"))
    assert await ask(caller, streamed, tools=offer()) == ("", [("note", '{"days": 1')], "length")


@pytest.mark.parametrize(
    ("text", "content"),
    [
        ("One<channel|> two.<turn|>\n", "One two."),
        ('He said "no"<|im_end|>', 'He said "no"'),
        ('He said "no<|im_end|>\n', 'He said "no'),
        ("```\ncode\n```<|im_end|>", "```\ncode\n```"),
        ("Run:\n\n    ls<|im_end|>", "Run:\n\n    ls"),
    ],
)
async def test_control_tokens_are_removed_and_counted(pair, streamed, text, content):
    _, caller = await pair(model="gemma4" if "turn|" in text else "qwen2.5", script=says(*text))
    assert await ask(caller, streamed) == (content, [], "stop")
    assert await faults(caller) == {"control_token": 1}
