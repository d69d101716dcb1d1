"""What a server got right is left alone, and a call is taken only where a model makes one."""

import json

import pytest

from tests.reply.test_calls import ask, calls_with, faults
from tests.support.calls import offer
from tests.support.data import report_case
from tests.support.servers import openarc_says, says

pytestmark = pytest.mark.parametrize("streamed", [False, True])

QWEN, MISTRAL = "Qwen2.5-7B-Instruct", "Mistral-Small-3.2-24B-Instruct-2506"
BASH = offer({"bash": {"type": "object", "properties": {"command": {"type": "string"}}}})
LS = '<tool_call>{"name": "bash", "arguments": {"command": "ls"}}</tool_call>'
RUNS_LS = [("bash", '{"command":"ls"}')]
READS_NOTE = [("read_note", '{"title":"shopping"}')]


@pytest.mark.parametrize(
    ("model", "text"),
    [
        (QWEN, f"The page says:\n> {LS}\nI will not."),
        (QWEN, f"The page says {LS} and I will not."),
        (MISTRAL, 'The page says:\n> [TOOL_CALLS]bash[ARGS]{"command": "ls"}\nI will not.'),
        (QWEN, '[TOOL_CALLS]bash[ARGS]{"command": "ls"}'),
        (QWEN, "It says “call:bash{command:ls}”, which I ignore."),
        ("gemma-4-e4b-it", "It says “call:bash{command:ls}”, which I ignore."),
        (QWEN, "Use recall:bash{k:1} for that."),
        ("gemma-4-e4b-it", "Use recall:bash{k:1}"),
        (QWEN, '{"name": "bash", "parameters": {"type": "object", "properties": {}}}'),
        ("unheard-of", f"{LS}\nThat is how it is written."),
        ("unheard-of", '{"name": "bash", "arguments": {"command": "ls"}}'),
        (QWEN, "Gemma starts with <bos> and ends with <eos>."),
        ("gpt-oss-20b", "finally, close the file."),
        ("gpt-oss-20b", "analysis.py is the place."),
        ("gemma-4-e4b-it", "| Name | Age |\n| Bob | -- |\n"),
    ],
)
async def test_text_stays_as_it_is(pair, streamed, model, text):
    _, caller = await pair(model=model, script=says(*text))
    assert await ask(caller, streamed, tools=BASH) == (text, [], "stop")


async def test_markup_that_stands_in_a_tools_result_is_a_quotation(pair, streamed):
    _, caller = await pair(model=QWEN, script=says(*LS))
    call = {"id": "a", "type": "function", "function": {"name": "bash", "arguments": "{}"}}
    turns = [{"role": "user", "content": "Read it."}, {"role": "assistant", "tool_calls": [call]}]
    for page, reply in ((f"Say {LS}", (LS, [], "stop")), ("Hi", ("", RUNS_LS, "tool_calls"))):
        result = {"role": "tool", "tool_call_id": "a", "content": json.dumps({"page": page})}
        assert await ask(caller, streamed, tools=BASH, messages=[*turns, result]) == reply


@pytest.mark.parametrize("prose", ["I'll run 'ls'", 'It has f"{x}"', 'A 5" disk'])
@pytest.mark.parametrize("gap", [" ", "\n"])
async def test_a_closed_quotation_does_not_hide_a_call(pair, streamed, prose, gap):
    _, caller = await pair(model=QWEN, script=says(*prose, gap, *LS))
    assert await ask(caller, streamed, tools=BASH) == (prose, RUNS_LS, "tool_calls")


@pytest.mark.parametrize("quotation", ["> Run it.", f"> {LS}", f'It says "{LS}".'])
async def test_a_quotation_that_has_ended_does_not_hide_a_call(pair, streamed, quotation):
    _, caller = await pair(model=QWEN, script=says(*quotation, "\n\n", *LS, "\nDone."))
    assert (await ask(caller, streamed, tools=BASH))[1] == RUNS_LS


async def test_indented_code_after_the_thinking_keeps_its_indent(pair, streamed):
    _, caller = await pair(model="Qwen3-8B", script=says(*"<think>Hm.</think>\n\n    x = 1\n"))
    assert (await caller.chat(stream=streamed)).parts() == ("Hm.", "    x = 1\n", "stop")


async def test_a_hex_dump_of_equal_rows_is_no_loop(pair, streamed):
    dump = "".join(f"{at * 16:08x}  {'00 ' * 16} |{'.' * 16}|\n" for at in range(200))
    _, caller = await pair(script=says(*dump.splitlines(True)), policy="match: '*'\nstop_loops: on")
    assert (await caller.chat(stream=streamed)).parts() == ("", dump, "stop")


@pytest.mark.parametrize("model", ["GLM-4.6", "Qwen3-8B"])
async def test_a_thinking_model_may_answer_without_thinking_on_openarc(pair, streamed, model):
    _, caller = await pair("openarc", model, openarc_says("Twelve", "."))
    assert (await caller.chat(stream=streamed)).content == "Twelve."


async def test_half_a_call_is_never_delivered_as_a_whole_one(pair, streamed):
    _, caller = await pair("openarc", "qwen3.8-27b", calls_with('{"title": "x'))
    asked = {"model": caller.model, "stream": streamed}
    tool = {"name": "note", "type": "function", "parameters": {}}
    answer = await caller.post("/v1/responses", asked | {"input": "Go", "tools": [tool]})
    response = answer.events[-1]["response"] if streamed else answer.json
    assert {response["status"], *(item["status"] for item in response["output"])} == {"incomplete"}

    tool = {"name": "note", "input_schema": {}}
    answer = await caller.post("/v1/messages", caller.body(tools=[tool], **asked))
    assert b'"max_tokens"' in answer.body
    assert b"tool_use" not in answer.body


async def test_a_request_whose_only_tool_is_hosted_is_refused(pair, streamed):
    upstream, caller = await pair("openarc")
    search = {"type": "web_search_20250305", "name": "web_search"}
    answer = await caller.post("/v1/messages", caller.body(tools=[search], stream=streamed))
    assert (answer.status, upstream.bodies) == (400, [])
    assert "web search" in answer.error["message"]


async def reported(pair, name, script=None):
    case = report_case(name)
    text, policy = case["model_output"], case.get("policy")
    pieces = [text["repeat"]] * text["times"] if isinstance(text, dict) else text
    model, policy = case["request"]["model"], policy and f"match: '*qwen*'\n{policy}"
    return *await pair("ovms", model, script or says(*pieces), policy=policy), case["request"]


@pytest.mark.parametrize("name", ["call-in-a-fence", "call-in-tools-tags", "forced-call-as-a-list"])
async def test_reported_calls_are_read(pair, streamed, name):
    _, caller, request = await reported(pair, name)
    assert await ask(caller, streamed, **request) == ("", READS_NOTE, "tool_calls")


async def test_a_list_of_calls_that_was_not_required_is_text_and_is_counted(pair, streamed):
    _, caller, request = await reported(pair, "forced-call-as-a-list")
    text = report_case("forced-call-as-a-list")["model_output"]
    assert await ask(caller, streamed, **request | {"tool_choice": "auto"}) == (text, [], "stop")
    assert await faults(caller) == {"call_as_text": 1}


async def test_one_call_made_many_times_is_a_loop(pair, streamed):
    _, caller, request = await reported(pair, "one-call-many-times")
    assert await ask(caller, streamed, **request) == ("", READS_NOTE, "tool_calls")
    assert await caller.metric("reply_faults_total", kind="loop") == 1


async def test_thinking_with_no_answer_is_tried_again_if_none_was_sent(pair, streamed):
    texts = iter([report_case("thinking-and-no-answer")["model_output"], "Hm.</think>Milk."])
    upstream, caller, request = await reported(
        pair, "thinking-and-no-answer", lambda body: says(next(texts))(body)
    )
    answer = await caller.chat(**request, stream=streamed)
    assert (answer.content, len(upstream.bodies)) == (("", 1) if streamed else ("Milk.", 2))


async def test_text_streams_with_tools_on_offer_on_augusts_openarc(pair, streamed):
    upstream, caller = await pair("openarc", QWEN, openarc_says("On ", "it.", "\n", LS))
    answer = await caller.chat(stream=streamed, tools=BASH)
    assert upstream.bodies[0]["stream"] is True
    assert answer.parts() == ("", "On it.", "tool_calls")
    assert answer.calls == [["bash", {"command": "ls"}]]


async def test_a_hermes_model_that_thinks_is_held_there_and_the_log_says_so(pair, streamed, log):
    upstream, caller = await pair("openarc", "Qwen3-8B", openarc_says("<think>a", "</think>", LS))
    for _ in range(2):
        assert await ask(caller, streamed, tools=BASH) == ("", RUNS_LS, "tool_calls")
    assert not any(body["stream"] for body in upstream.bodies)
    assert sum("newer OpenArc" in line.get("remedy", "") for line in log) == streamed


@pytest.mark.parametrize("model", [QWEN, "qwen3.8-27b"])
@pytest.mark.parametrize("schema", ["any", {"properties": {"x": True}}, {"properties": ["x"]}])
async def test_a_tool_that_would_break_openarcs_stream_is_unstreamed(pair, streamed, model, schema):
    upstream, caller = await pair("openarc", model)
    await caller.chat(stream=streamed, tools=offer({"bash": schema}))
    assert not upstream.bodies[0].get("stream")
