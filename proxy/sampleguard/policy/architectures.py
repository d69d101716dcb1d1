"""The bundled policies that could be a model's, by the architecture in its config.json."""

import re
from fnmatch import fnmatchcase

from sampleguard.policy.library import Library

_POLICIES = {
    "DeepseekV3": "deepseek-r1* deepseek-v3* kimi-k2*",
    "Exaone4": "exaone4*",
    "Gemma2": "gemma2",
    "Gemma3": "gemma3",
    "Gemma3n": "gemma3n",
    "Gemma4": "gemma4",
    "Glm4Moe": "glm4*",
    "GptOss": "gpt-oss",
    "Granite": "granite3* granite4.2",
    "GraniteMoeHybrid": "granite4.0",
    "Lfm2": "lfm2 lfm2.5 lfm2.5-thinking",
    "Llama": "llama3 smollm2 hermes4",
    "Llama4": "llama4",
    "Mistral": "mistral mistral-v0.2 devstral-2505 magistral-2506",
    "Mistral3": "mistral-small* ministral3* magistral devstral-small2",
    "NemotronH": "nemotron*",
    "Olmo3": "olmo3*",
    "Phi3": "phi4 phi4-reasoning phi4-mini-reasoning",
    "Qwen2": "qwen2.5 qwen2.5-coder qwq",
    "Qwen2_5_VL": "qwen2.5-vl",
    "Qwen3": "qwen3 qwen3-*-2507",
    "Qwen3Moe": "qwen3 qwen3-*-2507 qwen3-coder",
    "Qwen3Next": "qwen3-*next*",
    "Qwen3VL": "qwen3-vl*",
    "Qwen3_5": "qwen3.[568]*",
    "Qwen3_5Moe": "qwen3.[568]*",
    "SmolLM3": "smollm3",
}


def policies_for(architecture: str | None, library: Library) -> list[str]:
    globs = _POLICIES.get(re.sub(r"For[A-Z]\w*$", "", architecture or ""), "").split()
    return [name for name in library.bundled if any(fnmatchcase(name, each) for each in globs)]
