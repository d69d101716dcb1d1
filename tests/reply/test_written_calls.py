"""Tool calls in a model's text: cut anywhere, they read the same, and other text is left alone."""

import json
import re
from functools import partial
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sampleguard.events import Delta
from sampleguard.reply.calls import finder as text_calls
from sampleguard.reply.calls.formats import CALL_FORMATS
from tests.support import calls as calls_support
from tests.support.calls import WORDS, cut, offer, read
from tests.support.templates import renderer

HERMES = '<tool_call>\n{"name": "note", "arguments": {"title": "x"}}\n</tool_call>'
XML = "<tool_call>\n<function=note>\n<parameter=title>\nx\n</parameter>\n</function>\n</tool_call>"
NOTE = [("note", '{"title":"x"}')]
CUTS = st.lists(st.integers(0, 400), max_size=20)
ANY_STYLE = st.sampled_from([None, *CALL_FORMATS])

# By template: its reasoning format, what precedes and ends the model's text, and whether the
# template writes several calls in a turn.
TEMPLATES = {
    "qwen2_5": ("think", "<|im_start|>assistant\n", "<|im_end|>\n", True),
    "qwen3": ("think", "<|im_start|>assistant\n", "<|im_end|>\n", True),
    "qwen3_8": ("think", "<|im_start|>assistant\n", "<|im_end|>\n", True),
    "qwen3_coder": ("think", "<|im_start|>assistant\n", "<|im_end|>\n", True),
    "gemma4": ("gemma4", "<|turn>model\n", "<|tool_response>", True),
    "gptoss": ("harmony", "<|start|>assistant", "", False),
    "llama3_1": ("think", "assistant<|end_header_id|>\n\n", "<|eot_id|>", False),
    "mistral_medium_3_5": ("mistral", "[/INST]", "</s>", True),
}
STYLES = {"gemma4": "gemma4", "gptoss": "harmony", "llama3_1": "llama3", "qwen2_5": "hermes"}
STYLES = dict.fromkeys(TEMPLATES, "xml") | STYLES | {"mistral_medium_3_5": "mistral"}
SPECIAL = re.compile(r"<\|[\w\"]+\|?>|<\w+\|>|\[TOOL_CALLS\]|\[ARGS\]")
KINDS = [(name, True) for name in TEMPLATES]
KINDS += [(name, False) for name in ("gemma4", "gptoss", "mistral_medium_3_5")]
AWKWARD = ["a", "7", "true", " ", "\n", "🧦", '"', "\\", "{", "}", "]", ",", ":", "```", "<"]
AWKWARD += ["</think>", "<tool_call>", "</tool_call>", "</function>", "<eos>", '{"name": "note"']


def written(template, special, calls):
    _, start, end, _ = TEMPLATES[template]
    functions = [{"name": name, "arguments": arguments} for name, arguments in calls]
    made = [{"id": "abcdefghi", "type": "function", "function": each} for each in functions]
    turns = [{"role": "user", "content": "Go"}, {"role": "assistant", "content": ""}]
    turns[1]["tool_calls"] = made
    prompt = renderer(template)(messages=turns, tools=offer(), add_generation_prompt=False)
    text = prompt.rpartition(start)[2].removesuffix(end)
    return text if special else SPECIAL.sub("", text)


def calls_of(template, special):
    text = item = st.lists(st.sampled_from(AWKWARD), max_size=6).map("".join)
    if template == "gemma4" and not special:  # Without quotes, a comma in a list is ambiguous.
        item = st.sampled_from(["a", "a b", "7", "🧦"])
    place = st.fixed_dictionaries({"floor": st.integers(-9, 9)})
    values = {"title": text, "body": text, "days": st.integers(), "done": st.booleans()}
    values |= {"tags": st.lists(item, max_size=3), "place": place}
    call = st.tuples(
        st.sampled_from(["note", "note_all"]), st.fixed_dictionaries({}, optional=values)
    )
    return st.lists(call, min_size=1, max_size=3 if TEMPLATES[template][3] else 1)


@pytest.mark.parametrize(("template", "special"), KINDS)
@settings(max_examples=60)
@given(data=st.data(), points=CUTS)
@pytest.mark.slow
def test_calls_written_by_a_real_template_are_read_back(template, special, data, points):
    calls = data.draw(calls_of(template, special))
    text = written(template, special, calls)
    for pieces in ([text], text, cut(text, points)):
        reply = read(pieces, form=TEMPLATES[template][0], style=STYLES[template])
        assert [(name, json.loads(given)) for name, given in reply.calls] == calls, text
        assert reply._replace(calls=[]) == ("", "", [], "tool_calls", set())


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_call_cut_by_the_limit_at_any_point_leaks_no_markup(template):
    text = written(template, True, [("note", {"title": "x y", "days": 7})])
    text = text.removeprefix("<think>\n\n</think>\n\n")
    # Until these have come, the text could be an ordinary answer.
    first = {"llama3_1": '{"name": "', "gptoss": " to=functions."}.get(template, "<t")
    for end in range(len(first), len(text)):
        reply = read(text[:end], "length", TEMPLATES[template][0], style=STYLES[template])
        assert reply.content == "", text[:end]
        whole = [("note", {"title": "x y", "days": 7})]
        calls = [(name, json.loads(given)) for name, given in reply.calls]
        assert (calls, reply.finish) in (([], "length"), (whole, "tool_calls")), text[:end]


@settings(max_examples=600)
@given(
    st.lists(st.sampled_from(WORDS), max_size=12),
    st.sampled_from(["stop", "length"]),
    CUTS,
    ANY_STYLE,
)
@pytest.mark.slow
def test_broken_markup_reads_the_same_however_it_is_cut_and_loses_nothing(
    words, finish, points, style
):
    read = partial(calls_support.read, style=style)
    text = "".join(words)
    reply = read([text], finish)
    assert read(text, finish) == read(cut(text, points), finish) == reply
    if finish == "stop" and not (
        reply.calls or "<think>" in text or "control_token" in reply.faults
    ):
        assert reply.content == text


ANSWERS = [
    "I could use note or clock. Say the word, and I will call: note {today}.\n",
    "note is the tool for that.",
    "Qwen puts a call between <tool_call> and </tool_call>.",
    "A call begins with <function=note>",
    'Send {"name": "note", "arguments": {"title": "x"}} to the server.',
    '{"name": "note", "arguments": {"title": "x"}} is what a call looks like.',
    '{"name": "Ada", "arguments": ["first", "second"]}',
    '{"name": "note", "description": "Writes a note", "parameters": {}}',
    '[{"name": "note", "description": "Writes a note"}, {"name": "clock"}]',
    '[{"name": "note"}, {"name": "clock"}]',
    "note{color: red}",
    "clock{} is an empty struct.",
    f"Like this:\n```xml\n{HERMES}\n```\nThat is all.",
    f"~~~\n{XML}\n~~~",
    f"````md\n```\n{XML}\n```\n````",
    f"```md\nAn example:\n```xml\n{XML}\n```\n```",
    f'```python\nFENCE = "```"\nCALL = """\n{HERMES}\n"""\n```',
    f"A turn:\n```\n<think>\nHm.\n</think>\n\n{HERMES}\n```",
    "Like this:\n\n    <function=clock>\n    </function>\n\n    <eos>\n\nThat is all.",
    "Write `<function=clock></function>` or ``call:clock{}``.",
    '{"example": "<function=clock></function>"}',
    "End with `<|im_end|>`, or:\n```\n<end_of_turn>\n```",
    '{"eos_token": "<eos>", "template": "<bos><|im_start|>a \\"b\\"<|im_end|>\\n"}',
    "EOS = '<eos>'\n",
    "if (a < b) { return [{}]; }  \n\n",
]


@pytest.mark.parametrize("text", ANSWERS)
def test_an_answer_that_only_looks_like_markup_is_left_alone(text):
    for pieces, style in product(([text], text), [None, *CALL_FORMATS]):
        reply = read(pieces, style=style)
        assert (reply.content, reply.calls, reply.finish) == (text, [], "stop")


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "note", "description": "Writes a no',
        '[{"name": "note", "description": "Writes a no',
        'Send {"name": "note", "arguments": {"ti',
        "note{color: re",
        "```html\n<table><t",
        "I will call",
    ],
)
def test_an_answer_cut_by_the_limit_keeps_its_end(text):
    assert read(text, "length") == read([text], "length") == ("", text, [], "length", set())


@pytest.mark.parametrize(
    ("text", "content"),
    [
        (XML.removeprefix("<tool_call>\n"), ""),
        (HERMES.removeprefix("<tool_call>\n"), ""),
        ("Sure.\n" + HERMES.removeprefix("<tool_call>\n"), "Sure."),
        (HERMES.removesuffix("</tool_call>"), ""),
        (HERMES.replace("}}", "}"), ""),
        (HERMES.replace("}}", "}}}"), ""),
        (f"{XML}\n\nAfter.", "\n\nAfter."),
        (f"Before.\n\n{XML}\nAfter.", "Before.\n\nAfter."),
        (f"```\ncode\n```\n{XML}", "```\ncode\n```"),
        (f"```\ncode```\n{XML}", "```\ncode```"),
        (f"Run:\n\n    ls\n\n{XML}", "Run:\n\n    ls"),
        (f'A 5" disk, "new". {XML}', 'A 5" disk, "new".'),
        (f"<think>An open ``` fence</think>{XML}", ""),
        ('[TOOL_CALLS][{"name": "note", "arguments": {"title": "x"}, "id": "abcdefghi"}]', ""),
        ('[{"name": "note", "arguments": {"title": "x"}}]', ""),
        ('[TOOL_CALLS]note[CALL_ID]abcdefghi[ARGS]{"title": "x"}', ""),
        ('<|python_tag|>{"type": "function", "name": "note", "parameters": {"title": "x"}}', ""),
    ],
)
def test_a_call_is_taken_out_of_the_text_around_it(text, content):
    style = "mistral" if text[0] == "[" else "llama3" if "python" in text else "xml"
    for pieces in ([text], text):
        assert read(pieces, style="hermes" if '"name"' in text and style == "xml" else style)[
            1:
        ] == (content, NOTE, "tool_calls", set())


@pytest.mark.parametrize("special", [True, False])
def test_harmony_thinks_and_then_calls(special):
    text = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary "
    text += 'to=functions.note <|constrain|>json<|message|>{"title": "x"}<|call|>'
    reply = read(text if special else SPECIAL.sub("", text), form="harmony", style="harmony")
    assert reply == ("Hm.", "", NOTE, "tool_calls", set())


def test_a_fence_left_open_in_prefilled_thinking_does_not_hide_a_call():
    assert read(f"```\nHm.</think>{XML}", prefilled=True).calls == NOTE


def test_a_think_tag_in_an_answers_code_is_quoted_when_the_server_split_the_reply():
    text = f"```\n</think>\n{XML}\n```"
    assert read([Delta(reasoning="Hm."), text], prefilled=True)[:3] == ("Hm.", text, [])


def test_a_closing_think_tag_in_an_argument_ends_nothing():
    reply = read("Hm.\n" + XML.replace("\nx\n", "\na</think>b\n"), prefilled=True)
    assert reply[:3] == ("Hm.", "", [("note", '{"title":"a</think>b"}')])


def test_a_call_in_the_thinking_stays_there_if_an_answer_follows():
    assert read(f"<think>Maybe {XML} No.</think>Hi")[:3] == (f"Maybe {XML} No.", "Hi", [])


def test_a_draft_that_the_model_replaces_is_not_called():
    draft = XML.replace("\nx\n", "\nwrong\n")
    reply = read(f"<think>Maybe {draft} No, rather: {XML}\n{HERMES}</think>")
    assert (reply.reasoning, reply.calls) == (f"Maybe {draft} No, rather:", NOTE * 2)


@pytest.mark.parametrize(
    ("start", "unit"),
    [
        ('<tool_call>{"name": "note", "arguments": {"body": "', "word "),
        ("<function=note><parameter=body>", "</parameter> a"),
        ("<|tool_call>call:note{body:", "word "),
        ("<tool_call>", "["),
        ("<tool_call>", " "),
        ("", "<tool_call>"),
    ],
)
def test_the_text_that_is_read_again_grows_only_in_step_with_the_reply(monkeypatch, start, unit):
    sizes, cursor = [], text_calls.Cursor
    monkeypatch.setattr(
        text_calls, "Cursor", lambda text, *rest: sizes.append(len(text)) or cursor(text, *rest)
    )
    pieces = [start, *[unit] * 4000]
    assert read(pieces, style=None).content == "".join(pieces)
    assert 0 < sum(sizes) < 15 * len("".join(pieces))
