"""The stages as pure machines: cut anywhere, they give the same result, and lose nothing."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sampleguard.events import Delta, join
from sampleguard.reply.formats import FORMATS
from sampleguard.reply.json_answer import JsonAlone
from sampleguard.reply.reasoning import Fold, Split
from sampleguard.reply.stop import Stop
from sampleguard.reply.tables import Dividers, has_stray_cell
from tests.support.calls import cut

CUTS = st.lists(st.integers(0, 120), max_size=12)


def run(stage, pieces, finish="length"):
    deltas = [stage.feed(Delta(content=piece), last=False) for piece in pieces]
    reply = join([*deltas, stage.feed(Delta(finish=finish), last=True)])
    return reply.reasoning, reply.content


def split(name, prefilled=False):
    return Split(FORMATS[name], prefilled=prefilled, thinks=True, whole=False)


@st.composite
def marked_text(draw):
    name = draw(st.sampled_from(sorted(FORMATS)))
    markers = sorted({marker for state in FORMATS[name].table.values() for marker in state.markers})
    # What is dropped by design is the name of a constraint, which these words never follow.
    markers = [marker for marker in markers if "constrain" not in marker]
    words = st.sampled_from(markers) | st.sampled_from(
        ["1", "2", "🧦", " ", "\n", "<", markers[0][:-1]]
    )
    return name, "".join(draw(st.lists(words, max_size=12)))


@settings(max_examples=2000)
@given(marked_text(), st.booleans(), CUTS)
@pytest.mark.slow
def test_streamed_equals_unstreamed_and_no_text_is_lost(marked, prefilled, points):
    name, text = marked
    whole = split(name, prefilled).feed(Delta(content=text, finish="length"), last=True)
    assert run(split(name, prefilled), cut(text, points)) == (whole.reasoning, whole.content)
    assert run(split(name, prefilled), text) == (whole.reasoning, whole.content)
    for word in "12🧦":
        assert (whole.reasoning + whole.content).count(word) == text.count(word)


@pytest.mark.parametrize(
    ("name", "text", "reasoning", "content"),
    [
        ("think", "  No tags.\n", "", "  No tags.\n"),
        ("think", "<think>a</think>b</think>c <think>d", "a", "b</think>c <think>d"),
        ("think", "Sure. <think>a</think> b", "", "Sure. <think>a</think> b"),
        ("think", "<think>a <tool_call>b", "a", "<tool_call>b"),
        ("think", "<think>a</thi", "a</thi", ""),
        ("granite3.3", "<think>a</think>\n<response>b</response>", "a", "b"),
        ("hunyuan", "<think>\na\n</think>\n<answer>\nb\n</answer>", "a", "b"),
        ("harmony", "finalb", "", "b"),
        ("harmony", "analysis A assistant final b", "A", "b"),
        (
            "harmony",
            "analysisaassistantcommentary to=functions.f json{}",
            "a",
            "to=functions.f json{}",
        ),
        (
            "harmony",
            "<|channel|>analysis<|message|>a<|end|><|start|>assistant"
            "<|channel|>commentary to=functions.f<|message|>{}<|call|>",
            "a",
            "commentary to=functions.f<|message|>{}<|call|>",
        ),
        ("harmony", "<|channel|>final <|constrain|>json<|message|>{}<|return|>", "", "{}"),
    ],
)
def test_disputed_cases_lose_no_text(name, text, reasoning, content):
    assert run(split(name), text) == (reasoning, content)


def test_only_what_could_be_a_delimiter_is_held_back():
    stage = split("think", prefilled=True)
    out = [stage.feed(Delta(content=piece), last=False) for piece in ("a <", "b", "</think>c <\n")]
    assert [(delta.reasoning, delta.content) for delta in out] == [
        ("a", ""),
        (" <b", ""),
        ("", "c <\n"),
    ]


@given(
    st.text("ab \n", max_size=30),
    st.lists(st.text("ab \n", min_size=1, max_size=4), min_size=1),
    CUTS,
)
def test_an_answer_ends_where_its_first_stop_string_begins(text, stops, points):
    end = min((text.index(stop) for stop in stops if stop in text), default=None)
    assert run(Stop(stops), cut(text, points)) == ("", text[:end])


@pytest.mark.parametrize(
    ("text", "bare"),
    [
        ('```json\n{"a": "```"}\n```\n', '{"a": "```"}'),
        ("\n```\n[1,\n 2]\n```", "[1,\n 2]"),
        ('{"a": 1}\n', '{"a": 1}'),
        ('```json\n{"cut', '{"cut'),
    ],
)
def test_a_fence_comes_off(text, bare):
    assert run(JsonAlone(), text) == run(JsonAlone(), [text]) == ("", bare)


def test_folding_closes_the_tag_even_when_no_answer_came():
    folded = Fold(drop=False).feed(Delta(reasoning="a", finish="length"), last=True)
    assert (folded.reasoning, folded.content) == ("", "<think>\na\n</think>\n\n")


HEADER = "Intro\n| a | b | c |\n"


@pytest.mark.parametrize(
    ("text", "mended"),
    [
        (
            f"{HEADER}| :--- | :--- | own |\n| 1 | --- | 3 |",
            f"{HEADER}| :--- | :--- | :--- |\n| 1 | --- | 3 |",
        ),
        (f"{HEADER}| :--- | :--- | : own |\r\n", f"{HEADER}| :--- | :--- | :--- |\r\n"),
        ("| a | b |\n| :--- | ---: | own |", "| a | b |\n| :--- | ---: |"),
        (f"```\n```\n{HEADER}|---|x|---|\n", f"```\n```\n{HEADER}|---|---|---|\n"),
        (f"{HEADER}| --- | :-: | --: |\n| --- | --- | n/a |\n", None),
        (f"{HEADER}| 1 | - | 3 |\n", None),
        ("| Name | Age |\n| Bob | -- |\n", None),
        (f"{HEADER}| Bob | --- | --- |\n", None),
        (f"````md\n```\n{HEADER}| :--- | :--- | own |\n````", None),
        ("    | a | b |\n    | --- | own |\n", None),
        ("Text\n| --- | own |\n", None),
        ("| a |\n  not a row", None),
    ],
)
def test_only_a_divider_row_with_a_stray_cell_is_mended(text, mended):
    assert has_stray_cell(text) == (mended is not None)
    for pieces in [text, *(cut(text, [at]) for at in range(len(text)))]:
        assert run(Dividers(lambda: None), pieces, "stop") == ("", mended or text)
