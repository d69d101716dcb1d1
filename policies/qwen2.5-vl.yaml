# The example's top_p of 0.001 is left out: with it, a caller's temperature would do nothing.
# The chat template has no tools.
family: qwen2.5-vl
source: "QwenLM/Qwen2.5-VL README of February 2025, for vLLM (publisher's example, grade A)"
defaults: {temperature: 0.1, repetition_penalty: 1.05}
reasoning: {when: never}
template: {bos: false}
