# The model decides for itself whether to think, and has no switch.
family: lfm2.5 * 8b
source: "vllm-project/recipes, LFM2.5-8B-A1B (second-hand, grade B)"
defaults: {temperature: 0.2, top_k: 80, repetition_penalty: 1.05}
tool_calls: lfm2
reasoning: {format: think, when: always}
template: {bos: true}
