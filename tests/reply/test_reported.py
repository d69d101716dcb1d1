"""Replies of the kinds that users report. The expected values are model-labelled."""

import json
import threading

import pytest

from sampleguard.reply.choices import Choices
from tests.reply.test_calls import CALL, ask, calls_with, faults, replies
from tests.support.calls import offer
from tests.support.servers import DONE, chunk, says, stream, whole

pytestmark = pytest.mark.parametrize("streamed", [False, True])

QWEN, GEMMA, LFM = "Qwen2.5-7B-Instruct", "gemma-4-e4b-it", "LFM2-1.2B"
LLAMA = "Llama-3.1-8B-Instruct"
NOTE = '{"name": "note", "arguments": {"title": "x"}}'
CALLED = ("", [("note", '{"title":"x"}')], "tool_calls")
INVENTED = "<|im_end|>\n<|im_start|>user\nWrite more.<|im_end|>\n<|im_start|>assistant\n"
AS_JSON = {"type": "json_schema", "json_schema": {"name": "it", "schema": {"type": "object"}}}


@pytest.mark.parametrize(
    ("model", "text", "arguments"),
    [
        (
            GEMMA,
            """call:note{tags:['n17'],place:{"mode": "fast"}}""",
            {"tags": ["n17"], "place": {"mode": "fast"}},
        ),
        (
            GEMMA,
            r"""<|tool_call>call:note{days:7, "title": "a, \"b\"}", body:'7'}<tool_call|>""",
            {"days": 7, "title": 'a, "b"}', "body": "7"},
        ),
        (GEMMA, 'call:note{"title": "x", "days": 7}', {"title": "x", "days": 7}),
        (GEMMA, """<|tool_call>call:note{title:<|"|>'x'<|"|>}<tool_call|>""", {"title": "'x'"}),
        (GEMMA, """call:note{tags:['Tis so,"a" b]}""", {"tags": ["'Tis so", '"a" b']}),
        (GEMMA, "<|tool_call>call:note{body:'it's ok'}<tool_call|>", {"body": "it's ok"}),
        (GEMMA, r"call:note{tags:['C:\users\new','\d\b']}", {"tags": [r"C:\users\new", r"\d\b"]}),
        (GEMMA, r'call:note{tags:["a\n\\d\u00e9"]}', {"tags": ["a\n\\dé"]}),
        ("qwen3-coder", '<function=note><parameter="days">7</parameter></function>', {"days": 7}),
        (LFM, "[note(body='It's f('a') :)', days=7)]", {"body": "It's f('a') :)", "days": 7}),
        (LFM, r"[note(body='f(\'a', days=7)]", {"body": "f('a", "days": 7}),
    ],
)
async def test_quotes_delimit_or_belong_to_a_value(pair, streamed, model, text, arguments):
    _, caller = await pair(model=model, script=says(*text))
    assert (await caller.chat(stream=streamed, tools=offer())).calls == [["note", arguments]]


@pytest.mark.parametrize(
    ("model", "text"),
    [
        *(
            (LFM, f"<|tool_call_start|>[note(body='{file}')]<|tool_call_end|>")
            for file in (
                "httpx.post('/x', body='hi')\nx = 1\n",
                "httpx.post('/x', title='hi')\nx = 1\n",
                "rows = [f('a')]\nx = 1\n",
                "a = 'b', title='c'\n",
            )
        ),
        (
            "qwen3-coder",
            "<function=note><parameter=body>a</parameter><parameter=body>b</parameter></function>",
        ),
    ],
)
async def test_an_ambiguous_call_is_not_read_in_part(pair, streamed, model, text):
    _, caller = await pair(model=model, script=says(*text))
    assert await ask(caller, streamed, tools=offer()) == (text, [], "stop")
    assert await faults(caller) == {"call_as_text": 1}


@pytest.mark.parametrize(
    ("model", "text", "reply"),
    [
        (QWEN, f"A red barn.{INVENTED}Hay.", ("A red barn.", [], "stop")),
        (QWEN, f"A red barn.{INVENTED}{CALL}", ("A red barn.", [], "stop")),
        (QWEN, "A red barn.<|endoftext|>Human: More.", ("A red barn.", [], "stop")),
        (QWEN, CALL + INVENTED + CALL.replace('"x"', '"y"'), CALLED),
        (GEMMA, "A red barn.<turn|>\n<|turn>user\nMore.", ("A red barn.", [], "stop")),
        (QWEN, f"Paris{INVENTED}Hay.", ("Paris", [], "stop")),
        (QWEN, f"{CALL}<|endoftext|>Human: More.\n{CALL}", CALLED),
        (QWEN, f"Wait.\n{CALL}{INVENTED}{CALL}", ("Wait.\n", *CALLED[1:])),
        (GEMMA, "A list\n<turn|>\n<|turn>user\nMore.", ("A list\n", [], "stop")),
        (LLAMA, "Paris<|eot_id|><|start_header_id|>user", ("Paris", [], "stop")),
        ("unheard-of", f"Hi.{INVENTED}Hay.", (f"Hi.{INVENTED}Hay.", [], "stop")),
    ],
)
async def test_the_models_own_end_token_ends_its_reply(pair, streamed, model, text, reply):
    _, caller = await pair(model=model, script=says(*text))
    assert await ask(caller, streamed, tools=offer()) == reply
    if CALL not in text and "tool_call" not in text:
        assert await ask(caller, streamed) == reply


@pytest.mark.parametrize(
    ("model", "text"),
    [
        (QWEN, "It ends at <|im_end|>\nSee?"),
        (QWEN, "The token is <|im_end|>"),
        (QWEN, "<|im_end|> ends a turn, and <|im_start|> begins one."),
        (QWEN, "A mark (<|im_end|>) ends it."),
        (QWEN, "So:\n<|im_start|>Hi.<|im_end|>\n<|im_start|>user\nSee?"),
        (QWEN, "This is it.\n\n<|im_end|>\n\nIt ends a turn."),
        (QWEN, "They are:\n<|im_end|>\n<|im_start|>\nNo more."),
        (QWEN, "1.<|im_end|>\n2.<|endoftext|>\nNo more."),
        (QWEN, "模型用<|im_end|>结束一轮对话。"),
        (QWEN, "<td><|im_end|></td><td>ends</td>"),
        (QWEN, "eos=<|im_end|>\npad=0"),
        (QWEN, "Join them as one<|endoftext|>two for training."),
        (GEMMA, "It starts with <bos> and ends with <eos>."),
        (LLAMA, "<|start_header_id|>user<|end_header_id|>\nHi!<|eot_id|><|start_header_id|>See?"),
    ],
)
async def test_an_answer_about_control_tokens_is_whole(pair, streamed, model, text):
    upstream, caller = await pair(model=model)
    for pieces, fields in ((text, {}), ([text], {"tools": offer()})):
        upstream.script = says(*pieces)
        assert await ask(caller, streamed, **fields) == (text, [], "stop")
    assert await faults(caller) == {}


async def test_a_mention_is_whole_beside_the_servers_own_call(pair, streamed):
    call = {"id": "a", "type": "function", "function": {"name": "note", "arguments": "{}"}}
    message = {"content": (text := "I set it to <|im_end|>\nSee?"), "tool_calls": [call]}
    _, caller = await pair(model=QWEN, script=replies(message, "tool_calls"))
    assert await ask(caller, streamed, tools=offer()) == (text, [("note", "{}")], "tool_calls")


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("note<|channel|>commentary", "note"),
        ("functions.note", "note"),
        ("other<|channel|>commentary", "other<|channel|>commentary"),
        ("note.all", "note.all"),
    ],
)
async def test_markup_is_taken_out_of_a_name(pair, streamed, given, name):
    call = {"id": "a", "type": "function", "function": {"name": given, "arguments": "{}"}}
    _, caller = await pair(script=replies({"tool_calls": [call]}, "tool_calls"))
    assert (await ask(caller, streamed, tools=offer()))[1] == [(name, "{}")]


@pytest.mark.parametrize(("before", "counted"), [("a", 1), ("<function=f><parameter=b>a", 0)])
async def test_an_argument_that_holds_the_next_call_is_a_fault(pair, streamed, before, counted):
    body = f"{before}</parameter>\n</function>\n<function=note>\n<parameter=body>b"
    _, caller = await pair(script=calls_with(json.dumps({"body": body})))
    assert (await caller.chat(stream=streamed, tools=offer())).calls == [["note", {"body": body}]]
    assert await caller.metric("reply_faults_total", kind="invalid_call") == counted


FAMILIES = {
    "Phi-4-mini-instruct": [
        f"functools[{NOTE}]",
        f"<|tool_call|>[{NOTE}]<|/tool_call|>",
        f"[{NOTE}]",
        CALL,
    ],
    "granite-3.3-8b-instruct": [
        f"<|tool_call|>[{NOTE}]",
        f"<tool_call>[{NOTE}]",
        '<|tool_call|>[{"arguments": {"title": "x"}, "name": "note"}]',
        f"[{NOTE}]",
    ],
    "Llama-4-Scout-17B-16E-Instruct": [
        '[note(title="x")]',
        '<|python_start|>[note(title="x")]<|python_end|>',
        NOTE,
    ],
    "NVIDIA-Nemotron-Nano-9B-v2": [f"</think><TOOLCALL>[{NOTE}]</TOOLCALL>"],
    "Hunyuan-A13B-Instruct": [f"<tool_calls>[{NOTE}]</tool_calls>"],
    "Seed-OSS-36B-Instruct": [
        "<seed:tool_call>\n<function=note>\n<parameter=title>x</parameter>\n</function>\n"
        "</seed:tool_call>"
    ],
    "Qwen2.5-Coder-7B-Instruct": [f"```\n{NOTE}\n```", f"```xml\n{NOTE}\n```"],
}


@pytest.mark.parametrize("model", FAMILIES)
async def test_each_familys_ways_to_call_are_read_unless_quoted(pair, streamed, model):
    upstream, caller = await pair(model=model)
    for text in FAMILIES[model]:
        upstream.script = says(*text)
        assert await ask(caller, streamed, tools=offer()) == CALLED, text
        thinking, closer, call = text.rpartition("</think>")
        upstream.script = says(*thinking, closer, *(quoted := f"````\n{call}\n````"))
        assert await ask(caller, streamed, tools=offer()) == (quoted, [], "stop")


@pytest.mark.parametrize("text", [f"functools[{NOTE}]", f"```\n{NOTE}\n```"])
async def test_another_familys_untagged_call_is_text(pair, streamed, text):
    for model in (QWEN, "unheard-of"):
        _, caller = await pair(model=model, script=says(*text))
        assert await ask(caller, streamed, tools=offer()) == (text, [], "stop")


@pytest.mark.parametrize(
    ("arguments", "limit", "reply"),
    [
        ('{"days": "7"}', 99, ("", [("note", '{"days":7}')], "tool_calls")),
        ('{"title": "x', 99, ("", [("note", '{"title": "x')], "length")),
        (None, 99, ("Hi", [], "stop")),
        (None, 1, ("Hi", [], "length")),
    ],
)
async def test_a_whole_reply_gets_a_finish_reason(pair, streamed, arguments, limit, reply):
    call = {"index": 0, "id": "a", "function": {"name": "note", "arguments": arguments}}
    message = {"tool_calls": [call]} if arguments else {"content": "Hi"}
    sent = stream(chunk(**message), DONE) if streamed else whole(None, **message)
    _, caller = await pair(script=lambda _: sent)
    assert await ask(caller, streamed, tools=offer(), max_tokens=limit) == reply


@pytest.mark.parametrize(
    ("reasoning", "content", "finish", "answer"),
    [
        ('{"a": 1}', "", "stop", '{"a": 1}'),
        ('{"a": 1}', "</think>", "stop", '{"a": 1}'),
        ("Hm.", '---\n{"a": 1}', "stop", '{"a": 1}'),
        ("", '</think>\n{"a": 1}', "stop", '{"a": 1}'),
        ('{"a": 1}', '{"a": "---"}', "stop", '{"a": "---"}'),
        ('{"a": 1}', "", "length", ""),
        ('Say {"a": 1}', "", "stop", ""),
        ("Hm.", "-5", "stop", "-5"),
    ],
)
async def test_json_survives_a_wrong_split(pair, streamed, reasoning, content, finish, answer):
    pieces = [
        *(chunk(reasoning_content=c) for c in reasoning),
        *(chunk(content=c) for c in content),
    ]
    sent = whole(finish, reasoning_content=reasoning, content=content)
    sent = stream(*pieces, chunk(finish), DONE) if streamed else sent
    _, caller = await pair("vllm", "Qwen3-8B", lambda _: sent)
    assert (await caller.chat(stream=streamed, response_format=AS_JSON)).content == answer


@pytest.mark.parametrize(("reasoning", "content"), [("{}", ""), ("Hm.", "</think>")])
async def test_thinking_or_a_stray_tag_is_no_answer(pair, streamed, reasoning, content):
    message = {"reasoning_content": reasoning, "content": content}
    _, caller = await pair("vllm", "Qwen3-8B", replies(message, "stop"))
    assert (await caller.chat(stream=streamed)).parts() == (reasoning, "", "stop")


@pytest.mark.parametrize("is_call", [False, True])
async def test_a_large_reply_is_read_off_the_event_loop(pair, streamed, monkeypatch, is_call):
    place = {"rows": [{"name": "note", "arguments": {"title": "<tool_call>"}}] * 2000}
    text = json.dumps({"name": "note", "arguments": {"place": place}} if is_call else place)
    threads, feed = set(), Choices.feed

    def watched(self, event):
        if any(delta.content or delta.finish for delta in event.deltas):
            threads.add(threading.current_thread())
        return feed(self, event)

    monkeypatch.setattr(Choices, "feed", watched)
    _, caller = await pair(model=QWEN, script=says(text))
    answer = await caller.chat(stream=streamed, tools=offer())
    expected = ("", [["note", {"place": place}]]) if is_call else (text, [])
    assert (answer.content, answer.calls) == expected
    assert threads
    assert threading.current_thread() not in threads
