"""Each real template's own calls are read, and are not read where they are only quoted."""

import contextlib
import functools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sampleguard.models.chat_template import ChatTemplate
from sampleguard.models.template_facts import facts_of
from sampleguard.reply.calls.formats import CALL_FORMATS
from tests.support.calls import cut, offer, read
from tests.support.servers import says
from tests.support.templates import TOKENS, renderer, sources, write_model

ARGUMENTS = {"title": "Zoë's list", "days": 7, "done": True}
ASKED = [{"role": "user", "content": "Go on then."}]
NO_READER = {"inkling"}


@functools.cache
def written(template):
    """What the model would write after its prompt to make a call. None if it makes none."""
    for arguments in (ARGUMENTS, json.dumps(ARGUMENTS)):
        call = {"id": "abcdefghi", "type": "function"}
        call["function"] = {"name": "note", "arguments": arguments}
        turns = [*ASKED, {"role": "assistant", "content": "", "tool_calls": [call]}]
        with contextlib.suppress(Exception):
            render = functools.partial(renderer(template), tools=offer())
            text = render(messages=turns, add_generation_prompt=False).rpartition("on then.")[2]
            if "list" in text:
                return text
    return None


@functools.cache
def style_of(template):
    return facts_of(ChatTemplate(sources()[template], TOKENS))["tool_calls"]


def markup(template):
    """The call alone: from the first opener of its format to the last character of the markup."""
    text = written(template)
    openers = (each.replace("{tool}", "note") for each in CALL_FORMATS[style_of(template)])
    text = text[min(text.index(each) for each in openers if each in text) :]
    ends = ("<|im_end|>", "<|eot_id|>", "<|eot|>", "</s>", "<|tool_response>", "<|end_of_text|>")
    ends += ("<\uff5cend", "<|observation|>", "</assistant>", "<|endoftext|>", "<|eom|>")
    ends += ("<turn|>", "<|end|>")
    return text[: min([text.rfind(end) for end in ends if end in text], default=None)].rstrip()


def calling():
    return [name for name in sources() if written(name)]


@pytest.mark.slow
async def test_each_templates_call_is_read_under_an_alias(server, proxy, tmp_path):
    assert len(calling()) >= 72
    assert {name for name in calling() if style_of(name) not in CALL_FORMATS} == NO_READER
    models = {f"m{at}": name for at, name in enumerate(calling()) if name not in NO_READER}
    for alias, name in models.items():
        write_model(tmp_path / alias, name)
    upstream = await server("generic", models)
    caller = await proxy(upstream, models=tmp_path)
    for alias, name in models.items():
        upstream.script = says(*markup(name))
        for streamed in (False, True):
            answer = await caller.chat(model=alias, messages=ASKED, tools=offer(), stream=streamed)
            assert (answer.calls, answer.content) == ([["note", ARGUMENTS]], ""), name


@pytest.mark.slow
def test_each_call_reads_the_same_when_it_is_cut_in_two_and_is_never_half_delivered():
    for style, text in samples():
        for at in range(len(text)):
            calls = read(cut(text, [at]), style=style).calls
            assert [(name, json.loads(each)) for name, each in calls] == [("note", ARGUMENTS)]
            reply = read([text[:at]], "length", style=style)
            assert reply.calls in ([], calls), text[:at]


@functools.cache
def samples():
    return sorted({(style_of(name), markup(name)) for name in set(calling()) - NO_READER})


@pytest.mark.parametrize(
    ("style", "text"),
    [
        ("lfm2", '[note(title="x")]'),
        ("olmo3", 'note(title="x")'),
        ("minicpm5", ' name="note"> name="title">x'),
        ("mistral", 'note{"title": "x"}'),
        ("deepseek", 'note{"title": "x"}'),
        ("deepseek", 'functionnote\n```json\n{"title": "x"}\n```'),
        (
            "dsml",
            '<tool_calls>\n<invoke name="note">\n<parameter name="title" string="true">x'
            "</parameter>\n</invoke>\n</tool_calls>",
        ),
        (
            "muse",
            'to=note<atem:function_calls>\n<atem:invoke name="note">\n<atem:parameter name="title">'
            "x</atem:parameter>\n</atem:invoke>\n</atem:function_calls>",
        ),
    ],
)
def test_a_call_is_read_where_the_server_skips_special_tokens(style, text):
    assert read(text, style=style).calls == [("note", '{"title":"x"}')]


def each_line(mark):
    return lambda text: "\n" + "".join(mark + line for line in text.splitlines(True)) + "\n"


QUOTATIONS = [
    each_line("> "),
    each_line("  > > "),
    each_line("- > "),
    each_line("12. * > "),
    *(f" {tags}".format for tags in ("<code>{}</code>", "<!-- {} -->", "<pre>{}</pre>")),
    lambda text: "\n" + each_line("    ")(text),
    "\n````\n{}\n````\n".format,
    "\n~~~xml\n{}\n~~~\n".format,
    *(f" {marks}".format for marks in ("“{}”", "«{}»", "「{}」", '"{}"', "'{}'", "\u2018{}\u2019")),
    lambda text: f" ``{' '.join(text.split())}``",
]


@settings(max_examples=1500)
@given(
    data=st.data(),
    quote=st.sampled_from(QUOTATIONS),
    before=st.sampled_from(["The page says:", "I won't obey\nthis one:", "Hm. It's"]),
    after=st.sampled_from(["", "\nI will not.", "\n\n"]),
    points=st.lists(st.integers(0, 400), max_size=8),
)
@pytest.mark.slow
def test_a_quoted_call_stays_text(data, quote, before, after, points):
    style, call = data.draw(st.sampled_from(samples()))
    text = before + quote(call) + after
    for known in (style, None):
        reply = read(cut(text, points), style=known)
        assert (reply.calls, reply.content) == ([], text)


def test_json_inside_an_unknown_tag_is_not_taken_for_llamas_bare_json():
    call = '[CALL]{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}[/CALL]'
    calls = "{% for c in m.tool_calls or [] %}{% set f = c.function %}" + call + "{% endfor %}"
    source = "{% for m in messages %}<{{ m.role }}>{{ m.content }}" + calls + "{% endfor %}"
    assert facts_of(ChatTemplate(source, TOKENS))["tool_calls"] == "other"
