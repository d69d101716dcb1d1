"""A value takes effect, by another route if need be, or the caller is told that it does not."""

import json

import pytest

from tests.support.callers import HI
from tests.support.servers import completes, document, says

IGNORED, SEED = "X-Sampleguard-Ignored", "X-Sampleguard-Seed"
PINNED = 'match: "*"\nreproducible: pinned\n'
RAW = "{{ messages[0]['content'] }}"


def either(body):
    return (completes if "prompt" in body else says)("Twelve")(body)


def write_files(folder, before=(), after=(), config='{"do_sample": true}'):
    """A model whose tokenizer puts these tokens around a text."""
    ids = {"?": 0, "<s>": 1, "</s>": 2}
    text = {"Sequence": {"id": "A", "type_id": 0}}
    first, last = ([{"SpecialToken": {"id": t, "type_id": 0}} for t in s] for s in (before, after))
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [*first, text, *last],
            "pair": [text, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {t: {"id": t, "ids": [ids[t]], "tokens": [t]} for t in ids},
        },
        "model": {"type": "WordLevel", "vocab": ids, "unk_token": "?"},
    }
    folder.mkdir()
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text('{"bos_token": "<s>"}')
    (folder / "generation_config.json").write_text(config)


@pytest.mark.parametrize(
    ("model", "added", "policy", "template"),
    [
        ("coder", {}, None, RAW),
        ("coder", {"before": ["<s>"]}, None, "{{ bos_token }}" + RAW),
        ("Qwen3-8B", {"before": ["<s>"]}, None, "{{ bos_token }}" + RAW),
        ("coder", {"before": ["<s>"]}, "match: coder\ntemplate: {bos: false}", RAW),
        ("coder", {"before": ["</s>"]}, None, None),
        ("coder", {"before": ["<s>"], "after": ["</s>"]}, None, None),
        ("gemma-3-4b-it", None, None, "{{ bos_token }}" + RAW),
        ("granite-4.0-350m", None, None, RAW),
        ("coder", None, None, None),
    ],
)
async def test_a_raw_prompt_varies_or_the_seed_is_reported(
    pair, tmp_path, model, added, policy, template
):
    if added is not None:
        write_files(tmp_path / model, **added)
    upstream, caller = await pair("openarc", model, either, models=tmp_path, policy=policy)
    answer = await caller.complete(temperature=0.8)
    assert upstream.bodies[0].get("chat_template_kwargs", {}).get("chat_template") == template
    assert answer.content == "Twelve"
    assert SEED in answer.headers if template else answer.headers[IGNORED] == "seed"
    assert IGNORED not in (await caller.complete(temperature=0)).headers


@pytest.mark.parametrize(
    ("fields", "replay"),
    [
        ({"temperature": 0}, "hit"),
        ({"temperature": 0, "seed": 7}, "hit"),
        ({"temperature": 0, "seed": -1}, "hit"),
        ({"temperature": 0, "presence_penalty": 1}, "miss"),
        ({"seed": 7}, "miss"),
    ],
)
async def test_learning_the_bos_keeps_a_pin_unless_the_model_is_asked_something_else(
    server, proxy, tmp_path, fields, replay
):
    upstream, store = await server("openarc", ["coder"], either), str(tmp_path / "pins.sqlite")
    await (await proxy(upstream, PINNED, store=store)).complete(**fields)
    later = await proxy(upstream, PINNED + "template: {bos: false}", store=store)
    assert (await later.complete(**fields)).headers["X-Sampleguard-Replay"] == replay


@pytest.mark.parametrize("kind", ["openarc", "llama.cpp"])
@pytest.mark.parametrize(
    ("fields", "ignored"),
    [
        ({"top_p": 0.9}, "top_p"),
        ({"top_k": 20, "seed": 7}, "top_k, seed"),
        ({"temperature": 0.7, "top_k": 1}, "temperature"),
        ({"temperature": 0, "top_p": 1, "top_k": -1, "seed": 7}, None),
        ({"temperature": 0.7, "top_p": 0.9, "seed": 7}, None),
    ],
)
async def test_what_greedy_decoding_makes_void_is_reported(pair, kind, fields, ignored):
    _, caller = await pair(kind, "granite-4.0-350m")
    assert (await caller.chat(**fields)).headers.get(IGNORED) == ignored


async def test_files_that_rule_out_sampling_hide_the_seed_before_any_check(pair, tmp_path):
    write_files(tmp_path / "smol", config="{}")
    _, caller = await pair("openarc", models=tmp_path)
    answer = await caller.chat(temperature=0.7, rng_seed=7)
    assert (answer.headers.get(SEED), answer.headers[IGNORED]) == (None, "rng_seed, temperature")


@pytest.mark.parametrize(
    ("kind", "model", "top_k"),
    [
        ("openarc", "coder", ["50"]),
        ("ollama", "coder", ["40"]),
        ("llama.cpp", "coder", ["33"]),
        ("openarc", "Qwen3-8B", ["20"]),
        ("openarc", "granite-4.0-350m", ["1 (greedy)"]),
        ("vllm", "coder", []),
    ],
)
async def test_the_page_shows_a_servers_hidden_default(server, proxy, kind, model, top_k):
    upstream = await server(kind, [model])
    upstream.told = {"model_path": "", "default_generation_settings": {"params": {"top_k": 33}}}
    await (caller := await proxy(upstream)).chat()
    settings = (await caller.get("/sampleguard/status")).json["models"][0]["settings"]
    assert [each["value"] for each in settings if each["field"] == "top_k"] == top_k


MESSAGES = "/v1/messages", {"messages": HI, "max_tokens": 50}
RESPONSES = "/v1/responses", {"input": "Hi"}
EDITS = {"context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}}
PREFILL = [*HI, {"role": "assistant", "content": "There are"}]


@pytest.mark.parametrize(
    ("kind", "api", "model", "fields", "kept"),
    [
        ("llama.cpp", MESSAGES, "Qwen3.5-9B", {}, {"presence_penalty": 1.5}),
        ("vllm", MESSAGES, "Qwen3.5-9B", {}, {"presence_penalty": 1.5}),
        ("ollama", MESSAGES, "Qwen3.5-9B", {}, {"presence_penalty": 1.5}),
        ("ollama", RESPONSES, "Qwen3.5-9B", {}, {"presence_penalty": 1.5}),
        ("ollama", RESPONSES, "coder", {"stop": ["x"]}, {"stop": ["x"]}),
        ("llama.cpp", MESSAGES, "coder", {"seed": 7}, {"seed": 7}),
        ("llama.cpp", MESSAGES, "coder", {"min_p": 0}, {"min_p": 0}),  # Its own is 0.05.
        ("vllm", RESPONSES, "coder", {"min_p": 0.1}, {"min_p": 0.1}),
        ("llama.cpp", MESSAGES, "Qwen3.5-9B", EDITS, {"presence_penalty": 1.5}),
        ("vllm", MESSAGES, "Qwen3.5-9B", EDITS, {"presence_penalty": 1.5}),
        ("ollama", MESSAGES, "Qwen3.5-9B", EDITS, {"presence_penalty": 1.5}),
        # Nothing is lost.
        ("vllm", RESPONSES, "Qwen3.5-9B", {}, None),
        ("vllm", MESSAGES, "coder", {"min_p": 0, "presence_penalty": 0}, None),
        ("llama.cpp", MESSAGES, "coder", {}, None),
        ("llama.cpp", RESPONSES, "Qwen3.5-9B", {"seed": 7}, None),
        ("llama.cpp", MESSAGES, "Qwen3.5-9B", {"temperature": 0, "seed": 7, "min_p": 0.1}, None),
        # Translation would refuse it, or ignore a part.
        ("llama.cpp", MESSAGES, "Qwen3.5-9B", {"messages": PREFILL}, None),
        ("llama.cpp", MESSAGES, "Qwen3.5-9B", {"container": "c1", **EDITS}, None),
        ("generic", MESSAGES, "coder", {"seed": 7, **EDITS}, None),
        ("vllm", MESSAGES, "coder", {"presence_penalty": 5}, None),
        ("ollama", MESSAGES, "Qwen3.5-9B", {"top_k": 5}, None),
        ("ollama", RESPONSES, "Qwen3.5-9B", {"previous_response_id": "resp_1"}, None),
    ],
)
async def test_a_request_is_translated_only_to_keep_a_value(pair, kind, api, model, fields, kept):
    script = says("Twelve") if kept else lambda _: document({"content": [], "output": []})
    upstream, caller = await pair(kind, model, script)
    path, body = api
    answer = await caller.post(path, {"model": model} | body | fields)
    assert answer.status == 200
    assert upstream.requests[-1].path == ("/v1/chat/completions" if kept else path)
    if kept:
        assert kept.items() <= upstream.bodies[0].items()
        assert b"Twelve" in answer.body
        assert "choices" not in answer.json


async def test_a_value_that_the_server_applies_itself_is_no_reason_to_translate(server, proxy):
    upstream = await server("ollama", ["coder"], lambda _: document({"content": []}))
    upstream.told = {"parameters": "seed 7\npresence_penalty 1.5"}
    await (await proxy(upstream)).post(MESSAGES[0], {"model": "coder"} | MESSAGES[1])
    assert upstream.requests[-1].path == MESSAGES[0]


@pytest.mark.parametrize("model", ["gemma-3-4b-it", "coder"])
async def test_a_vision_pipeline_adds_its_own_bos_on_either_route(server, proxy, model):
    upstream = await server("openarc", [model], either)
    loaded = {"model_name": model, "model_type": "vlm", "status": "loaded"}
    upstream.answers["/openarc/status"] = {"models": [loaded]}
    await (await proxy(upstream)).complete()
    assert upstream.bodies[0]["chat_template_kwargs"]["chat_template"] == RAW
