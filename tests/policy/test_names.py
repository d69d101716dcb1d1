import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sampleguard.policy import Library
from tests.support.data import reasoning_cases

LIBRARY = Library()
HASH = "6a9e13bd" * 5

RELEASES = {
    "aya": "tiny-aya-earth aya-expanse-8b",
    "bonsai2-27b": "Ternary-Bonsai-2-27B Ternary-Bonsai-2-27B-mlx-2bit",
    "bonsai2-small": "Ternary-Bonsai-2-2B Ternary-Bonsai-2-4B-PTQ1_0 Bonsai-2-9B",
    "deepseek-r1": "DeepSeek-R1 DeepSeek-R1-Distill-Qwen-1.5B DeepSeek-R1-Distill-Llama-8B",
    "deepseek-r1-0528": "DeepSeek-R1-0528 DeepSeek-R1-0528-Qwen3-8B",
    "deepseek-v3-0324": "DeepSeek-V3-0324",
    "deepseek-v3.1": "DeepSeek-V3.1 DeepSeek-V3.1-Terminus",
    "deepseek-v3.2": "DeepSeek-V3.2 DeepSeek-V3.2-Exp",
    "deepseek-v4": "DeepSeek-V4-Flash",
    "deepseek-v4.1-flash": "DeepSeek-V4.1-Flash DeepSeek-V4.1-Flash-1017",
    "devstral-2505": "Devstral-Small-2505",
    "devstral-small2": "Devstral-Small-2-24B-Instruct-2512 Devstral-Small-2512",
    "exaone4.0": "EXAONE-4.0-32B EXAONE-4.0-1.2B EXAONE-4.0.1-32B",
    "gemma2": "gemma-2-2b-it gemma-2-9b-it",
    "gemma3": "gemma-3-4b-it gemma-3-270m-it gemma-3-27b-it-qat",
    "gemma3n": "gemma-3n-E4B-it",
    "gemma4": "gemma-4-31B-it gemma-4-E2B-it gemma-4-26B-A4B-it gemma4-31b",
    "glm4.5": "GLM-4.5 GLM-4.5-Air",
    "glm4.6": "GLM-4.6",
    "glm4.7": "GLM-4.7 GLM-4.7-Flash",
    "glm5.3-flash": "GLM-5.3-Flash GLM-5.3-Flash-BF16",
    "gpt-oss": "gpt-oss-20b gpt-oss-120b",
    "granite3.2": "granite-3.2-2b-instruct",
    "granite3.3": "granite-3.3-8b-instruct",
    "granite4.0": "granite-4.0-h-micro granite-4.0-1b",
    "granite4.2": "granite-4.2-8b",
    "hermes4": "Hermes-4-14B Hermes-4.3-36B Hermes-4-Llama-3.1-405B",
    "hunyuan-a13b": "Hunyuan-A13B-Instruct",
    "hunyuan-hy3": "Hy3 Hy3-preview",
    "k2-horizon": "K2-Horizon-3.7B K2-Horizon-4B K2-Horizon-7B K2-Horizon-MoVA-36B-A4B",
    "k2-horizon-0.9b": "K2-Horizon-0.9B K2-Horizon-1B",
    "kimi-k2": "Kimi-K2-Instruct Kimi-K2-Instruct-0905",
    "kimi-k2-thinking": "Kimi-K2-Thinking",
    "kimi-k2.5": "Kimi-K2.5",
    "lfm2": "LFM2-350M LFM2-1.2B LFM2-2.6B LFM2-8B-A1B",
    "lfm2.5": "LFM2.5-1.2B-Instruct LFM2.5-350M",
    "lfm2.5-8b": "LFM2.5-8B-A1B",
    "lfm2.5-thinking": "LFM2.5-1.2B-Thinking",
    "lfm2.5-vl": "LFM2.5-VL-1.6B",
    "lfm3": "LFM3-1.7B",
    "llama-nemotron-super": "Llama-3_3-Nemotron-Super-49B-v1",
    "llama3": "Meta-Llama-3-8B-Instruct Llama-3.1-8B-Instruct Llama-3.2-1B-Instruct",
    "llama4": "Llama-4-Scout-17B-16E-Instruct",
    "magistral": "Magistral-Small-2509 Magistral-Small-2509-Text-Only",
    "magistral-2506": "Magistral-Small-2506",
    "minicpm5-2b": "MiniCPM5-2B",
    "minimax-m2": "MiniMax-M2 MiniMax-M2.5",
    "ministral3": "Ministral-3-3B-Instruct-2512",
    "ministral3-8b-reasoning": "Ministral-3-8B-Reasoning-2512",
    "ministral3-reasoning": "Ministral-3-14B-Reasoning-2512",
    "mistral": """
        Mistral-7B-Instruct-v0.3 Mistral-Nemo-Instruct-2407 Mixtral-8x22B-Instruct-v0.1
        Ministral-8B-Instruct-2410 Devstral-Small-2507 Devstral-2-123B-Instruct-2512
    """,
    "mistral-large4": "Mistral-Large-4-1T-A52B",
    "mistral-medium3.5": "Mistral-Medium-3.5-128B",
    "mistral-v0.2": "Mistral-7B-Instruct-v0.2 Mistral-7B-Instruct-v0.1 Mixtral-8x7B-Instruct-v0.1",
    "mistral-small3.2": "Mistral-Small-3.2-24B-Instruct-2506",
    "mistral-small4": "Mistral-Small-4-119B-2603",
    "muse-glimmer": "Muse-Glimmer-30B",
    "nemotron-nano-v2": "NVIDIA-Nemotron-Nano-9B-v2",
    "nemotron3-nano": "NVIDIA-Nemotron-3-Nano-30B-A3B",
    "nemotron3-nano-4b": "NVIDIA-Nemotron3-Nano-4B",
    "nemotron3-super": "NVIDIA-Nemotron-3-Super-120B-A12B",
    "olmo3": "Olmo-3-7B-Instruct",
    "olmo3-think": "Olmo-3-32B-Think",
    "phi4": "phi-4 Phi-4-mini-instruct",
    "phi4-mini-flash-reasoning": "Phi-4-mini-flash-reasoning",
    "phi4-mini-reasoning": "Phi-4-mini-reasoning",
    "phi4-reasoning": "Phi-4-reasoning Phi-4-reasoning-plus",
    "qwen2.5": "Qwen2.5-0.5B-Instruct Qwen2.5-7B-Instruct",
    "qwen2.5-coder": "Qwen2.5-Coder-7B-Instruct Qwen2.5-Coder-32B-Instruct",
    "qwen2.5-vl": "Qwen2.5-VL-7B Qwen2.5-VL-3B-Instruct Qwen2.5-VL-72B-Instruct",
    "qwen3": "Qwen3-0.6B Qwen3-1.7B Qwen3-8B Qwen3-30B-A3B Qwen3-32B-Instruct",
    "qwen3-coder": "Qwen3-Coder-30B-A3B-Instruct",
    "qwen3-coder-next": "Qwen3-Coder-Next",
    "qwen3-instruct-2507": "Qwen3-4B-Instruct-2507",
    "qwen3-next": "Qwen3-Next-80B-A3B-Instruct",
    "qwen3-next-thinking": "Qwen3-Next-80B-A3B-Thinking",
    "qwen3-thinking-2507": "Qwen3-4B-Thinking-2507",
    "qwen3-vl": "Qwen3-VL-2B-Instruct qwen3-vl-8b",
    "qwen3-vl-thinking": "Qwen3-VL-8B-Thinking",
    "qwen3.5": "Qwen3.5-4B Qwen3.5-122B-A10B qwen3.5-template",
    "qwen3.5-small": "Qwen3.5-0.8B Qwen3.5-2B",
    "qwen3.6": "Qwen3.6-35B-A3B",
    "qwen3.6-27b": "Qwen3.6-27B Qwen3.6-27B-MTP",
    "qwen3.8": "Qwen3.8-27B Qwen3.8-Flash-Next",
    "qwq": "QwQ-32B",
    "seed-oss": "Seed-OSS-36B-Instruct",
    "smollm2": "SmolLM2-135M-Instruct SmolLM2-1.7B-Instruct",
    "smollm3": "SmolLM3-3B",
    "spark-x2.5": "Spark-X2.5-1.7B Spark-X2.5-4B",
    None: """
        Qwen3-Embedding-0.6B Qwen3-Reranker-4B Qwen3-VL-Embedding-2B Qwen3-ASR-1.7B Qwen3-TTS-12Hz
        Qwen3-8B-Base Qwen3.5-2B-Base gemma-3-4b-pt Qwen3Guard-Gen-8B Llama-Guard-3-8B
        embeddinggemma-300m Qwen3.7-27B Qwen3.10-8B Qwen3.8-4B Qwen4-8B Qwen2-7B Qwen2-VL-7B
        Qwen3-Omni-30B-A3B-Thinking Qwen3-4B-2507 gemma-2b gemma-5-9b Llama-2-7b Phi-3.5-mini
        GLM-4.5V GLM-4-9B GLM-5 Kimi-K2.6 granite-4.1-8b granite-guardian-3.3-8b LFM2-VL-1.6B
        DeepSeek-R2-Distill-Qwen3-8B Acme-Distill-Llama-3.1-8B Qwen2.5-7B-Reasoning
        Llama-3.1-Nemotron-Nano-8B-v1 Llama-3_3-Nemotron-Super-49B-v1_5
        Ternary-Bonsai-27B Ternary-Bonsai-4B Bonsai-2.5-27B DeepSeek-V4.1-Flash-Base GLM-5.3
        K2-Horizon-32B K2-Horizon-375B-A23B
        LFM3-1.7B-Base LFM3-VL-2B MiniCPM5-1B MiniCPM-2B MiniCPM-V-4.7-1B Spark-X2.6-4B Muse-Spark
        TinyLlama-1.1B document-parser strata
    """,
}
PAIRS = [(name, policy) for policy, names in RELEASES.items() for name in names.split()]

WRAPPINGS = [
    "OpenVINO/{}-int4-ov",
    "Echo9Zulu/{}-int4_sym-awq-ov",
    "{}-int4",
    "{}-4bit",
    "{}-exl2-4.65bpw",
    "{}-UD-Q4_K_XL.gguf",
    "{}.Q8_0.GGUF",
    "ibm-granite_{}-Q5_K_L.gguf",
    "{}:latest",
    "hf.co/unsloth/{}-GGUF:Q4_K_M",
    "{}-Q4_K_M-00001-of-00003.gguf",
    "~/models/qwen3.8/megakernel/{}-UD-Q4_K_M.gguf",
    "C:\\models\\qwen3\\{}-int4-ov\\",
    "/srv/base/gemma-3/{}/INT4_compressed_weights/openvino_model.xml",
    "/models/{}/1/",
    "/models/{}/ggml-model-f16.gguf",
    f"~/.cache/huggingface/hub/models--gemma3-fans--{{}}/snapshots/{HASH}",
    f"D:\\hub\\models--unsloth--{{}}-GGUF\\snapshots\\{HASH}\\UD-Q4_K_XL\\",
]
SPELLINGS = [
    str,
    str.lower,
    str.upper,
    lambda name: name.replace("-", "_"),
    lambda name: name.replace("-", " "),
    lambda name: name.replace("-", "."),
    lambda name: name.replace(".", "_"),
    lambda name: re.sub(r"[-.]", "_", name),
    lambda name: re.sub(r"[_.]", "-", name),
    lambda name: re.sub(r"-(?=[\d.]+[bB])", ":", name, count=1),
    lambda name: re.sub(r"(?<=[a-zA-Z]{2})-(?=\d[-.])", "", name),
]


def policy(name):
    return LIBRARY.policy_for(name).name


def test_every_bundled_policy_has_a_release_that_gets_it():
    assert set(RELEASES) - {None} == set(LIBRARY.bundled)


@pytest.mark.parametrize(("release", "expected"), PAIRS)
@pytest.mark.slow
def test_a_release_gets_its_policy_however_it_is_spelled_and_stored(release, expected):
    spelled = [spell(release) for spell in SPELLINGS]
    pick = random.Random(release).choice
    names = spelled + [wrapping.format(pick(spelled)) for wrapping in WRAPPINGS]
    assert {name: policy(name) for name in names if policy(name) != expected} == {}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("qwen3:8b", "qwen3"),
        ("qwen3:4b-thinking", "qwen3-thinking-2507"),
        ("qwen3.5:2b", "qwen3.5-small"),
        ("qwen3.8", "qwen3.8"),
        ("qwen3.8:latest", "qwen3.8"),
        ("qwen3.8:4b", None),
        ("qwen3-coder:30b", "qwen3-coder"),
        ("gemma4:e4b", "gemma4"),
        ("gemma3n:e2b", "gemma3n"),
        ("ministral-3:3b", "ministral3"),
        ("mistral:latest", "mistral"),
        ("granite4:micro", "granite4.0"),
        ("phi4-mini-reasoning:3.8b", "phi4-mini-reasoning"),
        ("deepseek-r1:1.5b", "deepseek-r1"),
        ("llama4:16x17b", "llama4"),
        ("llama3.1:8b-text-q4_0", None),
        ("Qwen3VL-8B-Instruct-Q8_0.gguf", "qwen3-vl"),
        ("qwen2.5vl:7b", "qwen2.5-vl"),
        ("devstral-small-2:24b", "devstral-small2"),
        ("spark25", "spark-x2.5"),
        ("gptoss20b", "gpt-oss"),
        ("smol-lm2", "smollm2"),
        ("qwen35-9b", "qwen3.5"),
        ("qwen3p5-9b", "qwen3.5"),
        ("qwen38b", None),
        ("Qwen3-5.4B-pruned", "qwen3"),
        ("Qwen3.5-27B-Reasoning-Distilled", "qwen3.5"),
        ("/models/qwen3/invoices.gguf", None),
        ("/models/qwen3/model-gemma3.gguf", "gemma3"),
        ("", None),
    ],
)
def test_tags_and_short_forms_get_their_policy(name, expected):
    assert policy(name) == expected


def test_each_model_of_the_reasoning_cases_can_think():
    for case in reasoning_cases():
        when = LIBRARY.policy_for(case["model"]).settings.reasoning.when
        assert when in ("on_request", "by_default", "always"), case["model"]


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_files_never_decides(seed):
    shuffled = Library()
    documents = list(shuffled.bundled.items())
    random.Random(seed).shuffle(documents)
    shuffled.bundled = dict(documents)
    assert [(name, shuffled.policy_for(name).name) for name, _ in PAIRS] == PAIRS


@given(st.text(), st.sampled_from(PAIRS), st.sampled_from("/\\"))
def test_the_folder_of_a_model_never_decides(folder, pair, separator):
    assert policy(folder + separator + pair[0]) == pair[1]
