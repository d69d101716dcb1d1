import json

import pytest

from sampleguard.models.chat_template import ChatTemplate, TemplateError
from sampleguard.models.template_facts import facts_of
from sampleguard.policy.schema import PolicyFile
from sampleguard.sampling.conversation import fitting as conversation
from tests.support.callers import HI
from tests.support.conversations import ASK, EVERYDAY, TITLE, TOOLS, calls, talk
from tests.support.templates import renderer, write_model

QWEN, GEMMA = "Qwen3.5-4B-int4-ov", "gemma-3-4b-it"
CUT, KEPT = '{"title":"shop', json.dumps({"invalid_arguments": '{"title":"shop'})
MARKUP = (
    "<|channel|>analysis<|message|>A greeting.<|end|>"
    "<|start|>assistant<|channel|>final<|message|>Hello."
)


@pytest.fixture
def with_files(pair, tmp_path):
    """A pair whose model has a real template, by name, or the one that is written out."""

    async def start(template, kind="openarc"):
        if "{" in template:
            (tmp_path / "m").mkdir()
            (tmp_path / "m" / "chat_template.jinja").write_text(template)
            return await pair(kind, "m", models=tmp_path)
        write_model(tmp_path / "m", template)
        upstream, caller = await pair(kind, "m", models=tmp_path)
        upstream.openarc.templates["m"] = renderer(template)
        return upstream, caller

    return start


async def sent_for(upstream, caller, messages, **fields):
    answer = await caller.chat(messages=messages, **fields)
    sent = upstream.bodies[-1]["messages"]
    assert answer.status == 200
    assert ("messages=mended" in answer.headers.get("X-Sampleguard-Changes", "")) == (
        sent != messages
    )
    return sent


@pytest.mark.parametrize(
    ("kind", "model", "asked", "sent"),
    [
        ("openarc", "m", talk("developer:a", "user:b"), talk("system:a", "user:b")),
        ("openarc", "m", talk("system:a", "system:b", "user:c"), talk("system:a\n\nb", "user:c")),
        ("openarc", QWEN, talk("user:a", "system:b"), talk("user:a", "user:b")),
        ("openarc", QWEN, talk("system:a"), talk("system:a", "user:")),
        ("openarc", "m", ASK + calls(""), ASK + calls("{}")),
        ("openarc", "m", ASK + calls('{"a": "\\ud83d"}'), ASK + calls('{"a": "\\ufffd"}')),
        ("openarc", GEMMA, talk("user:a", "user:b"), talk("user:a\n\nb")),
        ("openarc", GEMMA, talk("assistant:a", "user:b"), talk("user:", "assistant:a", "user:b")),
        ("openarc", "m", talk("user:a", "null:b", "x:c"), talk("user:a", "assistant:b", "x:c")),
        ("llama.cpp", "Qwen3.8-27B", ASK + calls(CUT), ASK + calls(KEPT)),
        ("ollama", "m", ASK + calls(CUT), ASK + calls(KEPT)),
        ("vllm", QWEN, talk("user:a", "system:b", "x:c"), talk("user:a", "user:b", "x:c")),
        ("vllm", "m", talk("developer:a", "system:b"), talk("developer:a", "system:b")),
        ("vllm", GEMMA, ASK + calls(TITLE), ASK + calls(TITLE)),
        ("vllm", QWEN, ["hi"], ["hi"]),
        ("ollama", "qwen3.5:9b", talk("user:a", "system:b"), talk("user:a", "system:b")),
        (
            "ollama",
            "qwen3.5:9b",
            ASK + calls(TITLE, reasoning_content="Look."),
            ASK + calls(TITLE, reasoning_content="Look.", reasoning="Look."),
        ),
        ("generic", "m", ASK + calls(CUT, reasoning="a"), ASK + calls(CUT, reasoning="a")),
    ],
)
async def test_without_the_template_the_rules_choose_the_repairs(pair, kind, model, asked, sent):
    assert await sent_for(*await pair(kind, model), asked) == sent


@pytest.mark.parametrize(
    ("model", "messages", "cause"),
    [
        (QWEN, talk("user:a", "critic:b"), "messages[1] has a role"),
        ("smol", [], "at least one"),
        ("smol", None, "at least one"),
        ("smol", ["hi"], "must be an object"),
        ("smol", [{"content": "a"}], "needs a role"),
        ("smol", [{"role": 1, "content": "a"}], "needs a role"),
        ("smol", talk("null:a"), "needs a role"),
    ],
)
async def test_what_has_no_plain_meaning_is_refused(pair, model, messages, cause):
    upstream, caller = await pair("openarc", model)
    answer = await caller.chat(messages=messages)
    assert (answer.status, answer.error["param"], upstream.bodies) == (400, "messages", [])
    assert cause in answer.error["message"]


@pytest.mark.parametrize("kind", ["openarc", "vllm"])
@pytest.mark.parametrize(
    ("template", "asked", "sent"),
    [
        ("smollm2", talk("developer:a", "system:b"), talk("developer:a", "system:b")),
        ("qwen3_8", talk("user:a", "system:b"), talk("user:a", "user:b")),
        ("qwen3_8", ASK + calls(CUT, TITLE), ASK + calls(KEPT, TITLE)),
        ("gemma", talk("system:a", "user:b"), talk("user:a\n\nb")),
        (
            "gptoss",
            ASK + talk(f"assistant:{MARKUP}") + ASK,
            [*ASK, {"role": "assistant", "content": "Hello.", "thinking": "A greeting."}, *ASK],
        ),
    ],
)
async def test_with_the_template_only_the_needed_repairs_are_made(
    with_files, kind, template, asked, sent
):
    assert await sent_for(*await with_files(template, kind), asked) == sent


@pytest.mark.parametrize("template", ["gemma", "llama3_1", "mistral_medium_3_5", "qwen3_8"])
async def test_a_growing_conversation_loses_no_text_and_keeps_its_start(with_files, template):
    upstream, caller = await with_files(template)
    messages, before = talk("developer:Be brief.", "user:Hi"), []
    for turn in (
        calls(TITLE, CUT),
        talk("system:Hurry."),
        talk("assistant:", "user:Well?"),
        calls(""),
    ):
        messages = messages + turn
        sent = await sent_for(upstream, caller, messages, tools=TOOLS)
        assert sent[: len(before)] == before
        before = sent[:-1]  # The next message may be joined to the last one.
    assert all(text in str(sent) for text in ("Be brief.", "Hurry.", "Well?", "shopping", "eggs"))


async def test_a_repair_that_was_tried_in_vain_is_not_kept(with_files):
    turn, first, second = calls(TITLE, TITLE)
    one, two = (turn | {"tool_calls": [call]} for call in turn["tool_calls"])
    sent = await sent_for(*await with_files("llama3_1"), [*ASK, turn, first, second])
    assert sent == [*ASK, one, first, two | {"content": ""}, second]  # The ids are still long.


async def test_call_ids_are_shortened_and_still_match(pair):
    upstream, caller = await pair("openarc", "Mistral-Nemo-Instruct-2407-int4-ov")
    _, turn, *results = await sent_for(upstream, caller, ASK + calls(TITLE, TITLE), tools=TOOLS)
    ids = [call["id"] for call in turn["tool_calls"]]
    assert ids == [result["tool_call_id"] for result in results]
    assert [len(each) for each in set(ids) if each.isalnum()] == [9, 9]


@pytest.mark.parametrize(
    ("template", "key"), [("gptoss", "reasoning_content"), ("qwen3_8", "reasoning")]
)
async def test_past_reasoning_reaches_the_prompt(with_files, template, key):
    sent = await sent_for(*await with_files(template), ASK + calls({"a": 1}, **{key: "MARK"}))
    assert "MARK" in renderer(template)(messages=[each | {"content": ""} for each in sent])


@pytest.mark.parametrize(
    ("path", "system", "field"),
    [("/v1/messages", "system", "messages"), ("/v1/responses", "instructions", "input")],
)
async def test_a_late_system_message_is_repaired_on_other_apis(pair, path, system, field):
    upstream, caller = await pair("llama.cpp", "Qwen3.8-27B")
    late = talk("user:Hi", "system:Be brief.")
    greedy = {"model": caller.model, "max_tokens": 4, "temperature": 0}  # So it is relayed.
    await caller.post(path, greedy | {system: "Help.", field: late})
    body = upstream.bodies[0]
    assert (body[system], body[field]) == ("Help.", talk("user:Hi", "user:Be brief."))


async def test_what_no_repair_helps_is_refused_only_where_it_harms(with_files, pair, tmp_path, log):
    upstream, caller = await with_files("mistral_medium_3_5")
    answer = await caller.chat(messages=talk("user:a", "s3cret:b"))
    assert (answer.status, upstream.bodies) == (400, [])
    assert "s3cret" in answer.error["message"]
    assert "s3cret" not in f"{log}{answer.headers}{(await caller.get('/sampleguard/status')).body}"
    asked = talk("developer:a", "s3cret:b")
    assert await sent_for(*await pair("vllm", "m", models=tmp_path), asked) == asked


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ nothing }}", "empty prompt"),
        ("{{ 'ab' * count }}", "repeated too many times"),
        ("{{ messages.pop() }}", "unsafe"),
        (
            "a{% for _ in range(count // 10**5) %}{% for _ in range(99999) %}"
            "{% set role = messages[0].role %}{% endfor %}{% endfor %}",
            "too long",
        ),
    ],
)
async def test_rendering_has_limits(with_files, monkeypatch, template, cause):
    monkeypatch.setattr(conversation, "_SECONDS", 0.5)
    _, caller = await with_files(template)
    answer = await caller.chat(chat_template_kwargs={"count": 10**9})
    assert (answer.status, cause in answer.error["message"]) == (400, True)
    PolicyFile.model_validate(facts_of(ChatTemplate(template)))


@pytest.mark.parametrize(("template", "ignored"), [("gemma", True), ("qwen3", False)])
async def test_tools_that_the_template_drops_are_reported(with_files, template, ignored):
    _, caller = await with_files(template)
    answer = await caller.chat(**EVERYDAY["a required call"])
    assert answer.status == 200
    assert ("tools" in answer.headers.get("X-Sampleguard-Ignored", "")) == ignored


async def test_a_request_with_tools_is_checked_against_the_template_for_tools(pair, tmp_path):
    named = {"default": "a", "tool_use": "{{ raise_exception('No tools today') }}"}
    config = {"chat_template": [{"name": name, "template": text} for name, text in named.items()]}
    (tmp_path / "m").mkdir()
    (tmp_path / "m" / "tokenizer_config.json").write_text(json.dumps(config))
    _, caller = await pair("openarc", "m", models=tmp_path)
    assert (await caller.chat()).status == 200
    assert "No tools today" in (await caller.chat(tools=TOOLS)).error["message"]


def test_a_template_that_does_not_compile_says_why():
    with pytest.raises(TemplateError, match="endif"):
        ChatTemplate("{% if a %}")


@pytest.mark.parametrize("known", ["files", "name", "nothing"])
async def test_a_choice_whose_default_is_not_text(with_files, pair, known):
    if known == "files":
        upstream, caller = await with_files("gptoss")
    else:
        upstream, caller = await pair("openarc", "gpt-oss-20b" if known == "name" else "m")
        upstream.openarc.templates[caller.model] = renderer("gptoss")
    properties = {
        "level": {"enum": [1, 2], "default": 1, "description": "How deep."},
        "sort": {"oneOf": [{"type": "string"}], "default": None},
        "unit": {"enum": ["m", "ft"], "default": "m"},
        "limit": {"type": "integer", "default": 5},
        "extra": True,
    }
    function = {"name": "f", "description": "", "parameters": {"properties": properties}}
    await sent_for(upstream, caller, ASK, tools=[{"type": "function", "function": function}])
    assert upstream.bodies[-1]["tools"][0]["function"]["parameters"]["properties"] == properties | {
        "level": {"enum": [1, 2], "description": "How deep. Default: 1"},
        "sort": {"oneOf": [{"type": "string"}], "description": "Default: null"},
    }


LIKE_SMOLLM3 = "{{ tools }}{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"


@pytest.mark.parametrize("drops_calls", [True, False])
async def test_past_calls_that_the_template_would_drop_are_written_out(pair, tmp_path, drops_calls):
    folder = write_model(tmp_path / "SmolLM3-3B", "qwen3")
    if drops_calls:
        (folder / "chat_template.jinja").write_text(LIKE_SMOLLM3)
    upstream, caller = await pair("openarc", "SmolLM3-3B", models=tmp_path)
    function = {"name": "note", "arguments": '{"days": 7}'}
    turn = {"role": "assistant", "content": "On it.", "tool_calls": [{"function": function}]}
    await caller.chat(messages=[*HI, turn, {"role": "tool", "content": "Done"}])
    text = 'On it.\n\n<tool_call>\n{"name": "note", "arguments": {"days": 7}}\n</tool_call>'
    expected = {"role": "assistant", "content": text} if drops_calls else turn
    assert upstream.bodies[0]["messages"][1] == expected
    result = upstream.bodies[0]["messages"][2]["content"]
    assert result == ("<tool_response>\nDone\n</tool_response>" if drops_calls else "Done")


async def test_a_tool_choice_whose_function_is_only_a_name_is_refused(pair):
    upstream, caller = await pair("openarc")
    answer = await caller.chat(tools=TOOLS, tool_choice={"type": "function", "function": "note"})
    assert (answer.status, answer.error["param"], upstream.bodies) == (400, "tool_choice", [])
