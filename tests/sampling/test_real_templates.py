"""Everyday conversations on real chat templates. The counts in docs/evidence.md come from here."""

import functools
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sampleguard.apis import CHAT
from sampleguard.backends.openarc import OpenArc
from sampleguard.errors import ApiError
from sampleguard.models.chat_template import ChatTemplate
from sampleguard.models.profile import Profile
from sampleguard.models.template_facts import facts_of
from sampleguard.policy import NO_POLICY
from sampleguard.policy.schema import PolicyFile
from sampleguard.sampling.conversation.fitting import fit_template
from sampleguard.sampling.draft import Draft
from tests.support import openarc
from tests.support.callers import Caller
from tests.support.conversations import EVERYDAY, FURTHER, TITLE, TOOLS, calls
from tests.support.templates import TOKENS, renderer, sources, write_model

# Each template, with a model that ships it.
MODELS = {
    "cohere2": "tiny-aya-earth",
    "deepseek_r1_distill": "DeepSeek-R1-Distill-Qwen-7B",
    "deepseekv3_v2": "DeepSeek-R1-0528-Qwen3-8B",
    "gemma": "gemma-2-9b-it",
    "gemma3": "gemma-3-4b-it",
    "gemma4_v5": "gemma-4-E2B-it",
    "gemma4_v10": "gemma-4-31B-it",
    "glm4moe": "GLM-4.5-Air",
    "glm4_7": "GLM-4.7-Flash",
    "gptoss": "gpt-oss-20b",
    "lfm2": "LFM2-1.2B",
    "lfm2_2_5_vl": "LFM2.5-VL-3B",
    "llama3": "Meta-Llama-3-8B-Instruct",
    "llama3_1": "Llama-3.1-8B-Instruct",
    "llama3_2": "Llama-3.2-3B-Instruct",
    "mistral": "Mistral-7B-Instruct-v0.2",
    "mistral_medium_3_5": "Mistral-Medium-3.5-128B",
    "muse_glimmer": "Muse-Glimmer-30B",
    "nemotron_3_nano": "NVIDIA-Nemotron-3-Nano-30B-A3B",
    "nemotron_3_super": "NVIDIA-Nemotron-3-Super-120B-A12B",
    "olmo3_instruct": "Olmo-3-7B-Instruct",
    "olmo3_think": "Olmo-3-7B-Think",
    "phi3_5": "Phi-3.5-mini-instruct",
    "phi4": "phi-4",
    "phi4_mini": "Phi-4-mini-instruct",
    "qwen2_5": "Qwen2.5-7B-Instruct",
    "qwen2_5_vl": "Qwen2.5-VL-7B-Instruct",
    "qwen3": "Qwen3-8B",
    "qwen3_5_nothink": "Qwen3.5-2B",
    "qwen3_5_think": "Qwen3.5-9B",
    "qwen3_6": "Qwen3.6-35B-A3B",
    "qwen3_8": "Qwen3.8-27B",
    "qwen3_coder": "Qwen3-Coder-30B-A3B-Instruct",
    "qwen3_instruct_2507": "Qwen3-4B-Instruct-2507",
    "qwen3_vl": "Qwen3-VL-8B-Instruct",
    "smollm2": "SmolLM2-1.7B-Instruct",
}
ALIASES = {template: f"model-{at}" for at, template in enumerate(MODELS)}
# Under these names, each model gets the bundled policy of another.
WRONG_NAMES = dict(zip(MODELS, reversed(MODELS.values()), strict=True))


@pytest.mark.parametrize(
    ("conversations", "known", "names", "fatal", "answered"),
    [
        (EVERYDAY, "no proxy", MODELS, (0.08, 1), 0),
        (EVERYDAY, "files", ALIASES, (0, 0), 0.95),
        (EVERYDAY, "files", WRONG_NAMES, (0, 0), 0.95),
        (EVERYDAY, "name", MODELS, (0, 0), 0.95),
        (EVERYDAY, "nothing", ALIASES, (0, 0.0499), 0.95),
        (FURTHER, "no proxy", MODELS, (0.08, 1), 0),
        (FURTHER, "files", ALIASES, (0, 0), 0.95),
        (FURTHER, "name", MODELS, (0, 0), 0.95),
        (FURTHER, "nothing", ALIASES, (0, 0.06), 0.94),
    ],
)
@pytest.mark.slow
async def test_everyday_conversations(
    server, proxy, session, tmp_path, conversations, known, names, fatal, answered
):
    assert (len({sources()[template] for template in names}), len(EVERYDAY)) == (36, 25)
    upstream = await server("openarc", names.values())
    upstream.openarc.stays_loaded = True
    for template, name in names.items():
        upstream.openarc.templates[name] = renderer(template)
        write_model(tmp_path / name, template)
    if known == "no proxy":
        caller = Caller(session, upstream.url)
    else:
        caller = await proxy(upstream, **({"models": tmp_path} if known == "files" else {}))

    statuses, failed = Counter(), []
    for template, name in names.items():
        for about, fields in conversations.items():
            before = upstream.openarc.failures
            statuses[(await caller.chat(model=name, **fields)).status] += 1
            failed += [f"{template}: {about}"] * (upstream.openarc.failures > before)
    print(f"{known}: {len(failed)} fatal and {statuses[200]} answered, of {statuses.total()}")
    assert fatal[0] <= len(failed) / statuses.total() <= fatal[1], failed
    assert statuses[200] / statuses.total() >= answered


@pytest.mark.parametrize(
    ("template", "model"),
    [
        ("cohere", "aya-expanse-8b"),
        ("mistral", "Mixtral-8x7B-Instruct-v0.1"),
        ("mistral_v2", "Mistral-7B-Instruct-v0.1"),
        ("mistral_medium_3_5_v2", "Mistral-Medium-3.5-128B"),
        ("mistral_large_4", "Mistral-Large-4-1T-A52B"),
        ("mistral_large_4_v2", "Mistral-Large-4-1T-A52B"),
    ],
)
@pytest.mark.slow
async def test_a_name_is_enough_for_further_strict_templates(pair, template, model):
    upstream, caller = await pair("openarc", model)
    upstream.openarc.templates[model] = renderer(template)
    for about, fields in (EVERYDAY | FURTHER).items():
        assert (await caller.chat(**fields)).status == 200, about


ANY_JSON = st.recursive(
    st.sampled_from([None, True, 0, 1.5, "", "a", "\0", "<|channel|>final<|message|>a"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "text", "content", "name"]), inner, max_size=2)
    ),
    max_leaves=3,
)
ARGUMENTS = st.sampled_from([TITLE, "", "[1]", '{"a', '{"a": "\\ud83d"}', "9" * 5000, "[" * 5000])
MESSAGES = st.fixed_dictionaries(
    {"role": st.sampled_from(["system", "developer", "user", "user", "assistant", "tool", "x"])},
    optional={
        "content": ANY_JSON,
        "reasoning": ANY_JSON,
        "tool_calls": st.none()
        | st.lists(ARGUMENTS | ANY_JSON, max_size=2).map(lambda a: calls(*a)[0]["tool_calls"]),
    },
)
BODIES = st.fixed_dictionaries(
    {"model": st.just("m"), "messages": st.lists(MESSAGES, min_size=1, max_size=4)},
    optional={
        "tools": st.just(TOOLS) | ANY_JSON.map(lambda function: [{"function": function}]),
        "tool_choice": st.sampled_from(["none", "auto", "required"]),
        "parallel_tool_calls": st.booleans(),
        "chat_template_kwargs": st.dictionaries(
            st.sampled_from(["enable_thinking", "reasoning_effort"]), ANY_JSON
        ),
    },
)


@settings(max_examples=60)
@given(BODIES)
@pytest.mark.slow
def test_whatever_a_caller_sends_is_refused_or_renders(body):
    for name in MODELS:
        profile = Profile(template=template_named(name), sees_images=False)
        draft, fake = Draft(CHAT, body, OpenArc(), NO_POLICY, profile), renderer(name)
        try:
            fit_template(draft)
        except ApiError as error:
            refused = error.status
        else:
            refused = None
            openarc.check_chat(draft.body, fake)
        assert refused in (None, 400)


@functools.cache
def template_named(name):
    return ChatTemplate(sources()[name], TOKENS)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("qwen3", {"when": "by_default", "prefilled": False, "switch": "enable_thinking"}),
        ("qwen3_5_nothink", {"when": "on_request", "prefilled": True}),
        (
            "qwen3_8",
            {"when": "by_default", "prefilled": True, "efforts": ["low", "medium", "xhigh"]},
        ),
        ("deepseek_r1_distill", {"when": "always", "prefilled": True}),
        ("deepseekv3_v5", {"when": "on_request", "switch": "thinking"}),
        ("gemma4_v10", {"when": "on_request", "format": "gemma4", "prefilled": "after_tool"}),
        ("gptoss", {"when": "always", "format": "harmony", "reasoning_key": "thinking"}),
        ("mistral_medium_3_5", {"switch": "reasoning_effort", "efforts": ["none", "high"]}),
        ("glm5_3", {"when": "always", "efforts": ["low", "high", "max"]}),
        ("llama3_1", {"when": "never", "single_call": True}),
        ("gemma", {"roles": ["user", "assistant"], "alternate": True}),
        ("qwen3_6", {"system": "first", "needs_user": True, "tool_arguments": "object"}),
    ],
)
def test_facts_are_found_by_rendering(name, expected):
    facts = facts_of(template_named(name))
    PolicyFile.model_validate(facts)
    found = facts["reasoning"] | facts["template"]
    assert {key: found.get(key) for key in expected} == expected
